//! The function binaries on moto, configured by `template.yaml`.

use std::{collections::BTreeSet, fs, time::Duration};

use api::registry::REGISTRY;
use axum::http::Request;
use base64::prelude::{BASE64_STANDARD, Engine};
use harness::{
    api_gateway::ClientCertificate,
    assert_has,
    cases::{build_cases, call_by_message, call_by_rest},
    client::{Client, TestResponse},
    json::{as_string, list_values, merge_json},
    process::{Server, expect_stdout},
    samples::{build_large_sarif, build_sarif},
    stack::Stack,
    template::{Permission, Template},
    upstream::{Dialect, MockUpstream, build_result, build_tool, expect_tool_error},
};
use serde_json::{Value, json};
use shared::telemetry;
use tempfile::TempDir;

use crate::{
    BINARY,
    console_pages::{SECTION_PATHS, load_console_page, submit_console_form},
};

/// The actions that AWS checks against a function's role without a request for them by the function.
const IMPLICIT_ACTIONS: [&str; 8] = [
    "s3:ListBucket",
    "logs:CreateLogStream",
    "logs:PutLogEvents",
    "sqs:SendMessage",
    "dynamodb:DescribeStream",
    "dynamodb:GetRecords",
    "dynamodb:GetShardIterator",
    "dynamodb:ListStreams",
];
/// One filter for each index or partition that lists findings.
const FINDING_FILTERS: [&str; 8] = [
    "",
    "query=words",
    "status=open",
    "severity=high",
    "status=open&severity=high",
    "source=ci",
    "awaiting_countersign=true",
    "control_id=soc2:CC6.1",
];
const USER_TEXT: &str = "words of a user's own";

pub async fn deploy_stack() -> Stack {
    let role = "arn:aws:iam::111122223333:role/countersign-scan";
    Stack::deploy(
        BINARY,
        Template::with_parameters(
            json!({ "ScanNetworks": "*=127.0.0.0/8", "ScanRoles": format!("acme={role}") }),
        ),
    )
    .await
}

async fn wait_until(description: &str, condition: impl AsyncFn() -> bool) {
    for _ in 0..600 {
        if condition().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    panic!("timed out after 60 s waiting until {description}");
}

async fn call_mcp_tool(agent: &Client, tool: &str, arguments: &Value) -> Value {
    let call = json!({
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": { "name": tool, "arguments": arguments },
    });
    let result = agent.post("/mcp", call).await.expect_success()["result"].take();
    assert_ne!(result["isError"], true, "{tool}: {result}");
    result["structuredContent"].clone()
}

/// Calls every operation, then exercises each remaining permission of each function.
async fn exercise_all_permissions(stack: &Stack) {
    let admin = &stack.sign_in_admin("acme");
    let agent = &admin.register_agent(json!({})).await;
    for (name, arguments) in build_cases(admin, agent, stack.invoke_scheduled_functions()).await {
        let operation = REGISTRY.find_operation(name).unwrap();
        match call_by_message(agent, operation, &arguments).await {
            Some(response) => response.expect_success(),
            None => call_by_rest(admin, operation, &arguments)
                .await
                .unwrap()
                .expect_success(),
        };
    }
    for report in [build_large_sarif(5), build_sarif("linter", [])] {
        admin
            .post("/imports?source=ci&control_id=soc2:CC6.1", report)
            .await
            .expect_success();
    }
    agent
        .post("/imports?source=agent", build_large_sarif(1))
        .await
        .expect_success();
    let supervised_agent = admin
        .register_agent(json!({ "approval_required": ["grc.list_findings", "grc.create_finding"] }))
        .await;
    let controls = [
        "soc2:CC6.1",
        "soc2:CC6.2",
        "soc2:CC6.3",
        "soc2:CC6.4",
        "soc2:CC6.5",
    ];
    let finding = json!({ "title": USER_TEXT, "severity": "high", "control_id": controls });
    let list_calls = FINDING_FILTERS.map(|query| {
        (
            "list_findings",
            url::form_urlencoded::parse(query.as_bytes()).collect::<Value>(),
        )
    });
    for (tool, arguments) in [("create_finding", finding)].into_iter().chain(list_calls) {
        agent
            .call_tool(tool, arguments.clone())
            .await
            .expect_success();
        call_mcp_tool(agent, &format!("grc_{tool}"), &arguments).await;
        let approval = as_string(
            &supervised_agent
                .call_tool(tool, arguments)
                .await
                .expect_success()["approval_id"],
        );
        assert_has!(
            admin.post(&format!("/approvals/{approval}/approve"), json!({})).await.expect_success(),
            { "status": "completed" }
        );
    }
    let audit_paths = [
        format!("/audit?agent_id={}", agent.id),
        "/audit?session_id=s".into(),
        format!("/audit?record_id={}", agent.id),
    ];
    for path in FINDING_FILTERS
        .map(|query| format!("/findings?{query}"))
        .into_iter()
        .chain(audit_paths)
    {
        admin.get_json(&path).await;
        load_console_page(admin, &path).await;
    }
    for path in SECTION_PATHS.split(' ') {
        load_console_page(admin, path).await;
    }
    for capabilities in [json!([]), json!(["grc.list_findings"])] {
        agent
            .post("/agents/discover", json!({ "capabilities": capabilities }))
            .await
            .expect_success();
    }
    let labels = json!({ "capabilities": ["a", "b", "c", "d", "e"] });
    admin.register_agent(labels.clone()).await;
    admin
        .put(&supervised_agent.agent_path(), labels)
        .await
        .expect_success();
    let rotation = format!("{}/rotate-key", supervised_agent.agent_path());
    for path in ["/agents/discover", &rotation] {
        assert_eq!(
            supervised_agent
                .post(path, json!({ "capabilities": [] }))
                .await
                .status,
            403
        );
    }
    admin.post(&rotation, json!({})).await.expect_success();
    admin
        .post(
            "/findings",
            json!({ "title": "t", "severity": "low", "control_id": controls }),
        )
        .await
        .expect_success();
    for (operation, form) in [
        ("rotate_key", format!("agent_id={}", supervised_agent.id)),
        (
            "register_agent",
            "name=n&agent_type=audit&capabilities[]=a%0Ab%0Ac%0Ad%0Ae".into(),
        ),
    ] {
        assert!(
            as_string(
                &submit_console_form(admin, &format!("/do/{operation}"), &form)
                    .await
                    .body
            )
            .contains("cgrc_")
        );
    }
    assert_eq!(
        submit_console_form(admin, "/do/grc.get_compliance_score", "")
            .await
            .status,
        303
    );
    submit_console_form(admin, "/do/export_audit", "").await;
    admin
        .post(
            &format!("{}/recall", supervised_agent.agent_path()),
            json!({ "since": "2020-01-01" }),
        )
        .await
        .expect_success();

    admin
        .put(
            "/settings",
            json!({ "scan_targets": ["arn:aws:s3:::logs"] }),
        )
        .await
        .expect_success();
    for _ in 0..2 {
        let scan = agent
            .call_tool(
                "trigger_scan",
                json!({ "target": "arn:aws:s3:::logs", "scan_type": "cloud_config" }),
            )
            .await
            .expect_success();
        assert!(
            scan["status"] == "completed"
                && scan["findings"]["created"] != scan["findings"]["unchanged"],
            "{scan}"
        );
    }
    exercise_gateway(stack, admin).await;
    exercise_files(stack, admin).await;
    exercise_access_tokens(stack, admin).await;
    redact_finding(admin, agent).await;
    move_finding_identities(agent).await;
    resume_import_in_worker(stack, admin, agent).await;
    trigger_tampering_and_daily_alerts(stack, admin).await;
    stack.run_operator_command(&["rotate", "audit-key"]);
    let is_sealed = async || admin.export_audit_log("").await.contains("new_audit_key");
    wait_until("the new audit key has signed the log", async || {
        stack.stop_function_processes();
        stack.invoke_scheduled_functions().await;
        is_sealed().await
    })
    .await;
}

/// Uploads through the API and the console, builds and verifies a package, and redacts the files.
async fn exercise_files(stack: &Stack, admin: &Client) {
    let content: Vec<u8> = (0..6 << 20).map(|index| (index % 251) as u8).collect();
    let form = admin.load_form("/console/evidence/new", "file").await;
    let upload = json!({ "url": form.action, "fields": form.fields.iter().filter(|(name, _)| !["file", "success_action_redirect"].contains(&name.as_str())).cloned().collect::<Value>() });
    let console_file_id = form.get_values("key")[0].rsplit('/').next().unwrap();
    assert!(
        admin
            .post_file(&upload, "a.txt", b"first")
            .await
            .is_success()
    );
    let page = admin
        .send_request(
            admin.build_console_request(
                "GET",
                &format!("/console/evidence/new?file={console_file_id}"),
            ),
            "",
        )
        .await;
    assert!(
        page.headers["content-security-policy"]
            .to_str()
            .unwrap()
            .contains(&format!(
                "form-action 'self' {};",
                form.action.rsplitn(3, '/').last().unwrap()
            ))
    );
    assert!(
        admin
            .post_file(&upload, "a.txt", b"second")
            .await
            .is_success()
    );

    let files = [
        admin.upload_file("large.bin", &content).await,
        console_file_id.to_owned(),
    ];
    let evidence = json!({ "title": "t", "proposed_status": "implemented", "control_id": "soc2:CC8.1", "files": files });
    let id = as_string(&admin.post("/evidence", evidence).await.expect_success()["id"]);
    admin
        .put(&format!("/evidence/{id}"), json!({ "decision": "accept" }))
        .await
        .expect_success();
    assert!(
        admin
            .download_file(&format!("/evidence/{id}/files/{}", files[0]))
            .await
            == content
    );
    let download_by_console = async |path: String| {
        let redirect = admin
            .send_request(admin.build_console_request("GET", &path), "")
            .await;
        admin
            .send_to_signed_url(
                "GET",
                redirect.headers["location"].to_str().unwrap(),
                Vec::new(),
            )
            .await
            .2
    };
    assert_eq!(
        download_by_console(format!("/console/evidence/{id}/files/{console_file_id}")).await,
        "first"
    );

    let request = json!({ "framework_id": "soc2", "from": "2020-01-01", "to": "2100-01-01" });
    let package_id = as_string(
        &admin
            .post("/audit/packages", request)
            .await
            .expect_success()["id"],
    );
    let get_status = async || {
        admin
            .get_json(&format!("/audit/packages/{package_id}"))
            .await["status"]
            .take()
    };
    wait_until("the package is sealed", async || {
        stack.invoke_scheduled_functions().await;
        get_status().await == "completed"
            && admin
                .export_audit_log("")
                .await
                .matches("manifest_sha256")
                .count()
                == 4
    })
    .await;
    let package = download_by_console(format!("/console/packages/{package_id}/download")).await;
    let keys = as_string(&admin.get_json("/audit/key").await["public_keys"][0]);
    crate::packages::verify_bytes(&admin.export_audit_log("").await, &keys, &package).unwrap();

    admin
        .post("/redactions", json!({ "record_id": id, "reason": "r" }))
        .await
        .expect_success();
    wait_until("every version is erased", async || {
        let versions = stack.aws.list_object_versions().await;
        files
            .iter()
            .chain([&package_id])
            .all(|id| !versions.contains(id))
    })
    .await;
    assert_eq!(get_status().await, "erased");
}

async fn exercise_access_tokens(stack: &Stack, admin: &Client) {
    let issuer = harness::oauth::MockIssuer::start().await;
    let agent = admin
        .register_agent(json!({ "trusted_identities": [issuer.build_rule()] }))
        .await;
    assert_eq!(
        admin
            .connect_client(&agent, "/mcp")
            .await
            .0
            .get_mcp_status()
            .await,
        200
    );
    let audience = as_string(
        &stack
            .functions
            .template
            .find_function("console")
            .unwrap()
            .variables["PUBLIC_URL"],
    );
    let tokens = admin
        .request_tokens(harness::oauth::build_assertion_grant(
            &issuer.sign_token(&audience, json!({})),
        ))
        .await
        .expect_success();
    let workload = agent.with_credential(&as_string(&tokens["access_token"]));
    workload
        .post("/imports?source=workload", build_large_sarif(1))
        .await
        .expect_success();
    assert_eq!(
        workload
            .post(&format!("{}/rotate-key", agent.agent_path()), json!({}))
            .await
            .status,
        403
    );
    admin
        .put(
            &agent.agent_path(),
            json!({ "keyless": true, "trusted_identities": [] }),
        )
        .await
        .expect_success();
}

async fn exercise_gateway(stack: &Stack, admin: &Client) {
    let upstream = MockUpstream::start(Dialect::Stateful).await;
    upstream
        .register(
            admin,
            "shop",
            json!({ "oauth": upstream.build_oauth_client(false) }),
        )
        .await
        .expect_success();
    admin.put_amount_limit_policy().await;
    let agent = admin
        .register_agent(json!({ "capabilities": ["shop.*"], "approval_required": ["shop.refund"] }))
        .await;
    assert_eq!(agent.get("/mcp-servers").await.status, 403);
    let tools = agent
        .send_to_gateway("shop", "tools/list", json!({}))
        .await
        .body;
    assert_eq!(tools["result"]["tools"], json!(upstream.lock().tools));
    let arguments = json!({ "amount": 1, "text": USER_TEXT });
    assert_eq!(
        agent
            .call_gateway_tool("shop.search", arguments.clone())
            .await,
        build_result(&arguments)
    );
    expect_tool_error(
        &agent
            .call_gateway_tool("shop.search", json!({ "amount": 101 }))
            .await,
        "forbidden",
    );
    expect_tool_error(
        &agent.call_gateway_tool("shop.refund", arguments).await,
        "approval",
    );
    assert_eq!(
        submit_console_form(admin, "/do/refresh_mcp_server", "name=shop")
            .await
            .status,
        303
    );

    upstream.lock().tools.push(build_tool("added"));
    make_record_due(stack, "acme#mcp_servers", "shop").await;
    assert_eq!(admin.get_json("/mcp-servers/shop").await["review_count"], 1);
}

/// Moves the due time of a record to the past, and runs the workers.
async fn make_record_due(stack: &Stack, partition: &str, sort_key: &str) {
    let table = "countersign-records";
    let request =
        json!({ "TableName": table, "Key": { "pk": { "S": partition }, "sk": { "S": sort_key } } });
    let item = stack
        .aws
        .call_api("dynamodb", "DynamoDB_20120810.GetItem", request)
        .await["Item"]
        .take();
    let item: Value = serde_json::from_str(
        &item
            .to_string()
            .replace(&as_string(&item["due"]["S"]), "2020-01-01T00:00:00.000Z"),
    )
    .unwrap();
    stack
        .aws
        .call_api(
            "dynamodb",
            "DynamoDB_20120810.PutItem",
            json!({ "TableName": table, "Item": item }),
        )
        .await;
    stack.invoke_scheduled_functions().await;
}

/// The audit worker sees the erasure in its stream, and must not report it as tampering.
async fn redact_finding(admin: &Client, agent: &Client) {
    let id = agent.create_finding(json!({ "title": "A secret" })).await;
    admin
        .post("/redactions", json!({ "record_id": id, "reason": "r" }))
        .await
        .expect_success();
    let is_erased = async || {
        !admin
            .get_json(&format!("/audit/{id}"))
            .await
            .to_string()
            .contains("A secret")
    };
    wait_until(
        "the redaction has erased the audit record's text",
        is_erased,
    )
    .await;
    let later_id = agent.create_finding(json!({})).await;
    wait_until("a later record is sealed", async || {
        admin.export_audit_log("").await.contains(&later_id)
    })
    .await;
    assert_eq!(
        admin.get_json("/alerts?kind=audit_record_changed").await["total"],
        0
    );
}

/// An import, and then a rescan, report a scanned finding under a new identity.
async fn move_finding_identities(agent: &Client) {
    let scan_arguments = json!({ "target": "arn:aws:s3:::logs", "scan_type": "cloud_config" });
    let scan = agent
        .call_tool("trigger_scan", scan_arguments.clone())
        .await
        .expect_success();
    let query = json!({ "source": scan["source"], "include_description": true });
    let finding = agent
        .call_tool("list_findings", query)
        .await
        .expect_success()["findings"][0]
        .take();
    let fields = [
        "tool",
        "title",
        "description",
        "severity",
        "rule_id",
        "location",
        "resource",
    ];
    let observation: Value = fields
        .iter()
        .map(|&name| (name, finding[name].clone()))
        .collect();
    let observations = [merge_json(observation, json!({ "identity": "moved" }))];
    let report = json!({ "source": scan["source"], "tools": [finding["tool"]], "observations": observations });
    assert_eq!(
        agent.post("/imports/parts", report).await.expect_success()["created"],
        0
    );
    assert_eq!(
        agent
            .call_tool("trigger_scan", scan_arguments)
            .await
            .expect_success()["findings"]["created"],
        0
    );
}

/// Stores the state of an import that timed out, and lets the worker finish it.
async fn resume_import_in_worker(stack: &Stack, admin: &Client, agent: &Client) {
    let observations = [json!({ "identity": "late", "title": "t", "severity": "low" })];
    let id = as_string(
        &agent
            .post(
                "/imports/parts",
                json!({ "source": "agent", "more": true, "observations": observations }),
            )
            .await
            .expect_success()["assessment_id"],
    );
    let key = json!({ "pk": { "S": format!("acme#assessment#{id}") }, "sk": { "S": "-" } });
    let request = json!({ "TableName": "countersign-records", "Key": key });
    let mut item = stack
        .aws
        .call_api("dynamodb", "DynamoDB_20120810.GetItem", request)
        .await["Item"]
        .take();
    let body = serde_json::from_str(&as_string(&item["body"]["S"])).unwrap();
    let due = "2020-01-01T00:00:00.000Z";
    item["body"]["S"] = merge_json(body, json!({ "resume_at": due }))
        .to_string()
        .into();
    item["due"]["S"] = due.into();
    stack
        .aws
        .call_api(
            "dynamodb",
            "DynamoDB_20120810.PutItem",
            json!({ "TableName": "countersign-records", "Item": item }),
        )
        .await;
    stack.invoke_scheduled_functions().await;
    assert_eq!(
        admin.get_json(&format!("/assessments/{id}")).await["counts"]["created"],
        1
    );
}

/// Causes two events that no API call can: an audit record is deleted, and daily maintenance is due.
async fn trigger_tampering_and_daily_alerts(stack: &Stack, admin: &Client) {
    let call_dynamodb = async |operation: &str, request| {
        stack
            .aws
            .call_api(
                "dynamodb",
                &format!("DynamoDB_20120810.{operation}"),
                request,
            )
            .await
    };
    let table = "countersign-agent_interactions";
    let record =
        call_dynamodb("Scan", json!({ "TableName": table, "Limit": 1 })).await["Items"][0].take();
    call_dynamodb(
        "DeleteItem",
        json!({ "TableName": table, "Key": { "pk": record["pk"], "sk": record["sk"] } }),
    )
    .await;
    make_record_due(stack, "#organisations", "acme").await;
    for kind in ["audit_record_changed", "checkpoint", "approval_waiting"] {
        let is_published = async || {
            stack
                .aws
                .messages
                .lock()
                .unwrap()
                .iter()
                .any(|(_, message)| message.contains(&format!(r#""type":"{kind}""#)))
        };
        wait_until(&format!("a {kind} alert is published"), is_published).await;
        assert_ne!(
            admin.get_json(&format!("/alerts?kind={kind}")).await["total"],
            0
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs moto_server, and `cargo build --workspace`"]
async fn each_role_grants_exactly_what_its_function_uses() {
    let stack = deploy_stack().await;
    exercise_all_permissions(&stack).await;
    let permissions = stack.aws.used_permissions.lock().unwrap().clone();
    let mut mismatches = Vec::new();
    for function in &stack.functions.template.functions {
        let name = &function.name;
        let permissions = &permissions.get(&function.name).cloned().unwrap_or_default();
        let used_grants: BTreeSet<_> = permissions
            .iter()
            .filter_map(|permission| function.find_grant(permission))
            .collect();
        let is_unused = |grant: &&Permission| {
            !used_grants.contains(grant) && !IMPLICIT_ACTIONS.contains(&grant.0.as_str())
        };
        mismatches.extend(
            permissions
                .iter()
                .filter(|permission| function.find_grant(permission).is_none())
                .map(|permission| format!("{name} lacks {permission:?}")),
        );
        mismatches.extend(
            function
                .grants
                .iter()
                .filter(is_unused)
                .map(|grant| format!("{name} never uses {grant:?}")),
        );
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
    assert!(!stack.read_logs().contains("ERROR") && !stack.read_logs().contains(USER_TEXT));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs moto_server, and `cargo build --workspace`"]
async fn requests_survive_api_gateways_event_format() {
    let stack = deploy_stack().await;
    let admin = stack.sign_in_admin("acme");
    let agent = admin
        .register_agent(json!({ "certificate_fingerprint": model::text::sha256_hex("ours") }))
        .await;
    let call =
        json!({ "method": "grc.create_finding", "params": { "title": "Zażółć 🔑", "severity": "low" } }).to_string();
    for (certificate, content_type, status) in [
        (Some("ours"), "application/json", 200),
        (Some("ours"), "application/octet-stream", 200),
        (Some("another"), "application/json", 401),
        (None, "application/json", 401),
    ] {
        let mut request = agent
            .build_request("POST", "/mcp/message")
            .header("content-type", content_type);
        if let Some(der) = certificate {
            let pem = format!(
                "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
                BASE64_STANDARD.encode(der)
            );
            request = request.extension(ClientCertificate(pem));
        }
        let response = agent.send_request(request, call.clone()).await;
        assert!(
            response.status == status
                && (status == 401 || response.body["result"]["title"] == "Zażółć 🔑"),
            "{response:?}"
        );
    }
    let redirect = admin.post("/mcp/?a=b%20c", json!({})).await;
    assert_eq!(
        (
            redirect.status,
            redirect.headers["location"].to_str().unwrap()
        ),
        (308, "/api/v1/mcp?a=b%20c")
    );
    let utf16: Vec<u8> = format!("\u{feff}{}", build_large_sarif(2))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let upload = |content_type| {
        admin.send_request(
            admin
                .build_request("POST", "/imports")
                .header("content-type", content_type),
            utf16.clone(),
        )
    };
    upload("application/json")
        .await
        .assert_error("invalid_params", "application/octet-stream");
    assert_has!(upload("application/octet-stream").await.expect_success(), { "created": 2 });
    admin
        .post(
            "/frameworks",
            json!({ "title": "House", "controls": [{ "id": "A/1 (b) #2" }] }),
        )
        .await
        .expect_success();
    let framework = load_console_page(&admin, "/frameworks/house").await;
    let link = framework
        .split("href=\"/console")
        .find(|link| link.starts_with("/controls/"))
        .unwrap()
        .split('"')
        .next()
        .unwrap();
    assert!(load_console_page(&admin, link).await.contains("A/1 (b) #2"));

    let sign_in = Request::post("/console/sign-in")
        .header("content-type", "application/x-www-form-urlencoded");
    let response = admin
        .send_request(sign_in, format!("token={}", admin.credential))
        .await;
    let cookies: Vec<_> = response
        .headers
        .get_all("set-cookie")
        .iter()
        .map(|cookie| cookie.to_str().unwrap())
        .collect();
    assert!(
        cookies
            .iter()
            .any(|cookie| cookie.starts_with(console::SESSION_COOKIE) && cookie.contains("Secure")),
        "{response:?}"
    );
    // No schedule has run, so only the stream can have sealed the log.
    wait_until("the audit log is sealed", async || {
        admin.get_json("/audit/checkpoint").await["seq"] == admin.get_json("/audit").await["total"]
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs moto_server, and `cargo build --workspace`"]
async fn logs_are_structured_and_contain_no_user_data() {
    let stack = deploy_stack().await;
    let admin = stack.sign_in_admin(USER_TEXT);
    let agent = admin.register_agent(json!({ "name": USER_TEXT })).await;
    let initialize_params = json!({
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": { "name": USER_TEXT, "version": "1" },
    });
    let build_rpc = |method: &str, params: Value| {
        json!({
            "jsonrpc": "2.0",
            "id": USER_TEXT,
            "method": method,
            "params": params,
        })
    };
    let responses = [
        (
            agent
                .call_tool(
                    "create_finding",
                    json!({ "title": USER_TEXT, "severity": "low" }),
                )
                .await,
            json!({ "operation": "grc.create_finding", "agent_id": agent.id, "Refusals": 0 }),
        ),
        (
            agent
                .call_tool(
                    "create_finding",
                    json!({ "title": "t", "severity": USER_TEXT }),
                )
                .await,
            json!({ "status": 200, "error": "invalid_params", "Refusals": 1 }),
        ),
        (
            agent
                .post("/mcp", build_rpc("initialize", initialize_params))
                .await,
            json!({ "status": 200 }),
        ),
        (
            agent
                .post(
                    "/mcp",
                    build_rpc("tools/call", json!({ "name": USER_TEXT })),
                )
                .await,
            json!({ "error": "method_not_found" }),
        ),
        (
            agent
                .post(
                    "/mcp",
                    build_rpc("tools/call", json!({ "name": "grc_list_findings" })),
                )
                .await,
            json!({ "operation": "grc.list_findings" }),
        ),
        (
            agent.with_credential(USER_TEXT).get("/agents").await,
            json!({ "status": 401, "error": "unauthorized" }),
        ),
        (
            admin
                .get(&format!("/{}", USER_TEXT.replace(' ', "%20")))
                .await,
            json!({ "status": 404 }),
        ),
    ];
    wait_until("the audit log is sealed", async || {
        stack.read_logs().contains("SealingDelay")
    })
    .await;
    for operation in ["UpdateTable", "DeleteTable"] {
        let table =
            json!({ "TableName": "countersign-sealed_log", "DeletionProtectionEnabled": false });
        stack
            .aws
            .call_api("dynamodb", &format!("DynamoDB_20120810.{operation}"), table)
            .await;
    }
    let failure = admin
        .get("/audit/checkpoint")
        .await
        .assert_error("upstream_error", "try again");

    let log = stack.read_logs();
    assert!(
        ["user's", "cgrc_", "eyJ"]
            .iter()
            .all(|secret| !log.contains(secret)),
        "{log}"
    );
    let lines: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let find_log_line = |response: &TestResponse| {
        let id = response.headers["x-request-id"]
            .to_str()
            .unwrap()
            .to_owned();
        lines.iter().find(|line| line["request_id"] == id).unwrap()
    };
    for (response, expected) in &responses {
        expected
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(name, value)| {
                assert_eq!(
                    &find_log_line(response)[name],
                    value,
                    "{}",
                    find_log_line(response)
                )
            });
    }
    assert!(
        find_log_line(&failure)["Failures"] == 1
            && as_string(&find_log_line(&failure)["cause"]).contains("ResourceNotFound")
    );
    let mut emitted_metrics = BTreeSet::new();
    for line in &lines {
        let directive = &line["_aws"]["CloudWatchMetrics"][0];
        assert_has!(directive, { "Namespace": telemetry::NAMESPACE, "Dimensions": [["Stack"]] });
        assert!(line["_aws"]["Timestamp"].is_u64() && line["Stack"] == "countersign");
        let names: Vec<_> = list_values(&directive["Metrics"])
            .iter()
            .map(|metric| as_string(&metric["Name"]))
            .collect();
        assert!(
            !names.is_empty() && names.iter().all(|name| line[name].is_number()),
            "{line}"
        );
        emitted_metrics.extend(names);
    }
    assert_eq!(emitted_metrics.len(), telemetry::METRICS.len());
    for (_, alarm) in stack
        .functions
        .template
        .list_resources("AWS::CloudWatch::Alarm")
        .filter(|(_, alarm)| alarm["Namespace"] == telemetry::NAMESPACE)
    {
        assert!(
            emitted_metrics.contains(&as_string(&alarm["MetricName"]))
                && alarm["Dimensions"] == json!([{ "Name": "Stack", "Value": "countersign" }])
        );
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
#[ignore = "needs moto_server, and `cargo build --workspace`"]
async fn a_local_deployment_migrates_to_the_stack_and_back() {
    let stack = deploy_stack().await;
    let directory = TempDir::new().unwrap();
    let build_path = |name: &str| directory.path().join(name).to_str().unwrap().to_owned();
    let local_server = Server::start(BINARY, "serve", build_path("local").as_ref());
    let key = local_server.run_command(&[
        "agent",
        "register",
        "mover",
        "--type",
        "audit",
        "--capabilities",
        "*",
    ]);
    fs::write(build_path("report"), build_large_sarif(30).to_string()).unwrap();
    local_server.run_command(&["import", &build_path("report"), "--source", "ci"]);
    wait_until("the audit log is sealed", async || {
        local_server
            .run_command(&["audit", "export", "--with-text"])
            .matches("Problem")
            .count()
            >= 30
    })
    .await;
    fs::write(
        build_path("kept"),
        local_server.run_command(&["audit", "checkpoint"]),
    )
    .unwrap();
    let evidence_id = local_server.run_command(&[
        "evidence",
        "add",
        &build_path("report"),
        "--control",
        "soc2:CC6.1",
        "--title",
        "t",
        "--status",
        "partial",
    ]);
    local_server.run_command(&[
        "backup",
        &build_path("from-local"),
        "--data",
        &build_path("local"),
    ]);
    stack.run_operator_command(&[
        "restore",
        &build_path("from-local"),
        "--bucket",
        harness::template::BUCKET,
    ]);

    let admin = stack.sign_in_admin("default");
    let run_with_token = |token: &str, arguments: &[&str]| {
        expect_stdout(
            stack
                .build_command(arguments)
                .env("COUNTERSIGN_TOKEN", token)
                .output()
                .unwrap(),
        )
    };
    assert_has!(
        admin.with_credential(&key).call_tool("list_findings", json!({})).await.expect_success(),
        { "total": 30 }
    );
    assert!(
        run_with_token(
            &admin.credential,
            &["import", &build_path("report"), "--source", "ci"]
        )
        .starts_with("created 0, unchanged 30")
    );

    run_with_token(
        &admin.credential,
        &[
            "evidence",
            "download",
            &evidence_id,
            "--output",
            &build_path("files"),
        ],
    );
    assert_eq!(
        fs::read(build_path("files/report")).unwrap(),
        fs::read(build_path("report")).unwrap()
    );

    stack.run_operator_command(&["rotate", "jwt"]);
    stack.run_operator_command(&["rotate", "audit-key"]);
    let report = run_with_token(&stack.sign_in_admin("doctor").credential, &["doctor"]);
    assert!(
        report.lines().count() == 16
            && report
                .lines()
                .all(|line| line.starts_with("ok") && !line.contains("skipped")),
        "{report}"
    );
    for (name, command) in [("log", "export"), ("keys", "key")] {
        fs::write(
            build_path(name),
            run_with_token(&admin.credential, &["audit", command]),
        )
        .unwrap();
    }
    assert!(
        run_with_token(
            "",
            &[
                "audit",
                "verify",
                &build_path("log"),
                "--key",
                &build_path("keys"),
                "--checkpoint",
                &build_path("kept")
            ]
        )
        .starts_with("Whole")
    );

    let try_backup = async || {
        stack
            .build_command(&[
                "backup",
                &build_path("from-stack"),
                "--bucket",
                harness::template::BUCKET,
                "--stack",
                "countersign",
            ])
            .status()
            .unwrap()
            .success()
    };
    wait_until("a backup of the stack succeeds", try_backup).await;
    local_server.run_command(&[
        "restore",
        &build_path("from-stack"),
        "--data",
        &build_path("again"),
        "--org",
        "default",
    ]);
    let restored_server = Server::start(BINARY, "serve", build_path("again").as_ref());
    assert_eq!(
        restored_server.run_command(&["export", "findings"]),
        local_server.run_command(&["export", "findings"])
    );
}
