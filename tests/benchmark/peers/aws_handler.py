"""A score tool on AWS's Python MCP handler, with the store requests of a Countersign call: two reads and one write."""

import hashlib
import json
import uuid
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

import boto3  # type: ignore[import-untyped, import-not-found, unused-ignore]
from awslabs.mcp_lambda_handler import MCPLambdaHandler  # type: ignore[import-untyped, import-not-found, unused-ignore]

RECORDS = "countersign-records"
INTERACTIONS = "countersign-agent_interactions"
CONTROL_HASH_LENGTH = 8

dynamodb = boto3.client("dynamodb")
mcp = MCPLambdaHandler(name="peer")
# The library passes a tool only its arguments, so the caller's key record is passed in this variable.
caller: ContextVar[dict[str, Any]] = ContextVar("caller")


def grc_get_compliance_score(framework_id: str) -> str:
    """Get a framework's compliance score from 0 to 100, with counts of controls."""
    key = caller.get()
    items = dynamodb.query(
        TableName=RECORDS,
        KeyConditionExpression="pk = :pk",
        ExpressionAttributeValues={":pk": {"S": f"{key['org']}#score#0"}},
        ConsistentRead=True,
    )["Items"]
    projections = [json.loads(item["body"]["S"]) for item in items if item["sk"]["S"] == f"states#{framework_id}"]
    counts = [
        (status, len(control_hashes) // CONTROL_HASH_LENGTH)
        for projection in projections
        for status, _, control_hashes in projection
    ]
    total = sum(count for _, count in counts)
    compliant = sum(count for status, count in counts if status == "implemented")
    record = {
        "id": str(uuid.uuid4()),
        "agent_id": key["authority"]["agent_id"],
        "tool": "grc.get_compliance_score",
        "outcome": "success",
        "at": datetime.now(UTC).isoformat(),
    }
    dynamodb.put_item(
        TableName=INTERACTIONS,
        Item={"pk": {"S": f"{key['org']}#0"}, "sk": {"S": record["id"]}, "body": {"S": json.dumps(record)}},
        ConditionExpression="attribute_not_exists(pk)",
    )
    score = round(100 * compliant / total, 1) if total else None
    return json.dumps({"score": score, "total_controls": total, "compliant_controls": compliant})


mcp.tool()(grc_get_compliance_score)


def handler(event: dict[str, Any], context: object) -> Any:
    token = event["headers"].get("authorization", "").removeprefix("Bearer ")
    item_key = {"pk": {"S": f"#key#{hashlib.sha256(token.encode()).hexdigest()}"}, "sk": {"S": "-"}}
    item = dynamodb.get_item(TableName=RECORDS, Key=item_key, ConsistentRead=True).get("Item")
    if item is None:
        return {"statusCode": 401, "body": json.dumps({"error": "Unknown key."})}
    caller.set(json.loads(item["body"]["S"]))
    return mcp.handle_request(event, context)
