//! The embedded store: DynamoDB's limits, its file's upgrade, and its agreement with moto.

use std::sync::Arc;

use countersign::local::{self, EmbeddedStore};
use harness::{capacity::send_store_request, stack::Aws, template::Template};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};
use shared::store::connection;
use tempfile::TempDir;

const TABLE: &str = "countersign-records";
/// Among them are prefixes of each other, escaped characters, and the highest character.
const KEYS: [&str; 8] = [
    "a",
    "a\0",
    "a\0b",
    "ab",
    "b\"",
    "é",
    "é\u{10ffff}",
    "é\u{10ffff}z",
];

fn open_store() -> (EmbeddedStore, TempDir) {
    let directory = TempDir::new().unwrap();
    (
        EmbeddedStore::open(&directory.path().join("store"))
            .unwrap()
            .0,
        directory,
    )
}

fn build_key(partition: &str, sort: &str) -> Value {
    json!({ "pk": { "S": partition }, "sk": { "S": sort } })
}

fn build_put(sort: &str, name: &str, value: Value) -> Value {
    let mut item = build_key("p", sort);
    item[name] = value;
    json!({ "TableName": TABLE, "Item": item })
}

fn build_random_action(rng: &mut StdRng, sort: &str) -> (&'static str, Value) {
    let mut key = build_key("p", sort);
    let number = json!({ "N": rng.random_range(-2..12).to_string() });
    let text = json!({ "S": KEYS.choose(rng) });
    let (kind, mut request) = match rng.random_range(0..6) {
        0 => ("Delete", json!({ "Key": key })),
        1 => (
            "Update",
            json!({
                "Key": key, "UpdateExpression": "SET body = :text ADD #count :number REMOVE listed",
                "ExpressionAttributeNames": { "#count": "rev" },
                "ExpressionAttributeValues": { ":text": text, ":number": number },
            }),
        ),
        _ => {
            // moto leaves the order of equal index keys to chance, as DynamoDB does.
            key["id"] = json!({ "S": format!("{}{sort}", KEYS.choose(rng).unwrap().repeat(3)) });
            key["listed"] = json!({ "S": KEYS[..2].choose(rng) });
            key["rev"] = number.clone();
            key["body"] = text.clone();
            key["text"] = text;
            ("Put", json!({ "Item": key }))
        }
    };
    let conditions = [
        "attribute_not_exists(pk)",
        "rev = :limit",
        "attribute_not_exists(rev) OR rev <= :limit",
        "rev <= :limit AND attribute_not_exists(listed)",
    ];
    if let Some(condition) = conditions.get(rng.random_range(0..8)) {
        request["ConditionExpression"] = json!(condition);
        if condition.contains(":limit") {
            request["ExpressionAttributeValues"][":limit"] =
                json!({ "N": rng.random_range(0..12).to_string() });
        }
    }
    request["TableName"] = TABLE.into();
    (kind, request)
}

fn build_random_query(rng: &mut StdRng) -> Value {
    let mut query = json!({ "TableName": TABLE, "Limit": rng.random_range(1..6), "ScanIndexForward": rng.random_bool(0.5) });
    let (partition_key, sort_key, partition) = match rng.random_bool(0.5) {
        true => ("pk", "sk", "p"),
        false => {
            query["IndexName"] = "listed".into();
            ("listed", "id", *KEYS[..2].choose(rng).unwrap())
        }
    };
    let mut bounds = [0; 2].map(|_| *KEYS.choose(rng).unwrap());
    bounds.sort_unstable();
    let mut values = json!({ ":p": { "S": partition }, ":low": { "S": bounds[0] } });
    let range = match rng.random_range(0..3) {
        0 => format!(" AND begins_with({sort_key}, :low)"),
        1 => {
            values[":high"] = json!({ "S": bounds[1] });
            format!(" AND {sort_key} BETWEEN :low AND :high")
        }
        _ => {
            query["FilterExpression"] = "body <= :low".into();
            String::new()
        }
    };
    query["KeyConditionExpression"] = format!("{partition_key} = :p{range}").into();
    query["ExpressionAttributeValues"] = values;
    query
}

async fn read_all_pages(mut query: Value, send: impl AsyncFn(&Value) -> Value) -> Vec<Value> {
    let mut items = Vec::new();
    loop {
        let mut page = send(&query).await;
        items.extend(
            page["Items"]
                .as_array()
                .unwrap_or_else(|| panic!("{query}: {page}"))
                .clone(),
        );
        query["ExclusiveStartKey"] = page["LastEvaluatedKey"].take();
        if query["ExclusiveStartKey"].is_null() {
            return items;
        }
    }
}

/// The error's name, and the code of each action.
fn summarize_outcome(response: &Value) -> (&str, Vec<&Value>) {
    let name = response["__type"]
        .as_str()
        .unwrap_or_default()
        .rsplit('#')
        .next()
        .unwrap();
    let reasons = response["CancellationReasons"]
        .as_array()
        .into_iter()
        .flatten();
    (name, reasons.map(|reason| &reason["Code"]).collect())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs moto_server"]
async fn random_requests_give_the_same_results_on_moto() {
    let (store, _directory) = open_store();
    let aws = Aws::start(Arc::new(Template::with_parameters(json!({})))).await;
    let send_to_moto = async |operation: &str, request: &Value| {
        aws.send_request(
            "dynamodb",
            &format!("DynamoDB_20120810.{operation}"),
            request,
        )
        .await
        .1
    };
    // `--dynamodb-url` must create the table, and then the index that this deletes.
    send_to_moto("DeleteTable", &json!({ "TableName": TABLE })).await;
    let credentials =
        aws_credential_types::Credentials::new("unused", "unused", None, None, "test");
    let config = connection::build_config(
        "us-east-1".to_owned(),
        Some(credentials),
        Some(aws.serve().await),
        connection::build_https_client().unwrap(),
    );
    local::open_tables(&config).await.unwrap();
    let deletion = json!({ "TableName": TABLE, "GlobalSecondaryIndexUpdates": [{ "Delete": { "IndexName": "listed" } }] });
    assert!(send_to_moto("UpdateTable", &deletion).await["TableDescription"].is_object());
    local::open_tables(&config).await.unwrap();

    let mut rng = StdRng::seed_from_u64(1);
    let mut failure_count = 0;
    let mut item_count = 0;
    for _ in 0..400 {
        let sorts: Vec<_> = KEYS.sample(&mut rng, 3).collect();
        let mut actions: Vec<_> = sorts
            .iter()
            .map(|sort| build_random_action(&mut rng, sort))
            .collect();
        let (operation, request) = if rng.random_bool(0.5) {
            let (kind, request) = actions.remove(0);
            (format!("{kind}Item"), request)
        } else {
            let actions = Vec::from_iter(
                actions
                    .into_iter()
                    .map(|(kind, request)| json!({ kind: request })),
            );
            (
                "TransactWriteItems".to_owned(),
                json!({ "TransactItems": actions }),
            )
        };
        let actual = send_store_request(&store, &operation, &request).await;
        let expected = send_to_moto(&operation, &request).await;
        assert_eq!(
            summarize_outcome(&actual),
            summarize_outcome(&expected),
            "{request}"
        );
        failure_count += usize::from(actual["__type"].is_string());

        let query = build_random_query(&mut rng);
        let actual = read_all_pages(query.clone(), async |query| {
            send_store_request(&store, "Query", query).await
        })
        .await;
        let expected = read_all_pages(query.clone(), async |query| {
            send_to_moto("Query", query).await
        })
        .await;
        assert_eq!(actual, expected, "{query}");
        item_count += actual.len();
    }
    assert!(
        (50..350).contains(&failure_count) && item_count > 300,
        "{failure_count} {item_count}"
    );
}

#[tokio::test]
async fn a_request_beyond_a_limit_of_dynamodb_is_rejected_and_writes_nothing() {
    let (store, _directory) = open_store();
    let build_text_put = |sort: usize, bytes: usize| {
        build_put(
            &sort.to_string(),
            "text",
            json!({ "S": "\"".repeat(bytes) }),
        )
    };
    let build_transaction = |puts: Vec<Value>| json!({ "TransactItems": Vec::from_iter(puts.into_iter().map(|put| json!({ "Put": put }))) });
    let add_fields = |fields| harness::json::merge_json(build_text_put(0, 1), fields);
    for (operation, request, cause) in [
        ("PutItem", build_text_put(0, 400 << 10), "400 KB"),
        (
            "PutItem",
            build_put("", "v", json!({ "N": "1" })),
            "empty or too long",
        ),
        (
            "PutItem",
            build_put("s", "listed", json!({ "S": "k".repeat(2049) })),
            "empty or too long",
        ),
        (
            "PutItem",
            add_fields(json!({ "ExpressionAttributeNames": { "#unused": "a" } })),
            "not used",
        ),
        (
            "PutItem",
            add_fields(json!({ "ConditionExpression": "size(pk) > 1" })),
            "does not support",
        ),
        (
            "PutItem",
            add_fields(json!({ "Expected": {} })),
            "unknown field",
        ),
        (
            "TransactWriteItems",
            build_transaction((0..101).map(|sort| build_text_put(sort, 1)).collect()),
            "1 to 100",
        ),
        (
            "TransactWriteItems",
            build_transaction(vec![build_text_put(0, 1); 2]),
            "distinct",
        ),
        (
            "TransactWriteItems",
            build_transaction(
                (0..11)
                    .map(|sort| build_text_put(sort, 390 << 10))
                    .collect(),
            ),
            "4 MB",
        ),
        (
            "TransactWriteItems",
            build_transaction(vec![build_text_put(0, 1), build_text_put(1, 400 << 10)]),
            "400 KB",
        ),
    ] {
        let response = send_store_request(&store, operation, &request).await;
        assert_eq!(response["__type"], "ValidationException", "{cause}");
        assert!(
            response["message"].to_string().contains(cause),
            "{cause}: {response}"
        );
    }
    let scan = json!({ "TableName": TABLE });
    assert_eq!(send_store_request(&store, "Scan", &scan).await["Count"], 0);
    // The limit applies to the text, not to its longer JSON.
    assert_eq!(
        send_store_request(&store, "PutItem", &build_text_put(0, 399 << 10)).await,
        json!({})
    );
}

#[tokio::test]
async fn paging_an_index_returns_each_of_several_equal_keys_once() {
    let (store, _directory) = open_store();
    for sort in KEYS {
        let mut put = build_put(sort, "listed", json!({ "S": "all" }));
        put["Item"]["id"] = json!({ "S": "equal" });
        send_store_request(&store, "PutItem", &put).await;
    }
    for is_ascending in [true, false] {
        let query = json!({
            "TableName": TABLE, "IndexName": "listed", "Limit": 3, "ScanIndexForward": is_ascending,
            "KeyConditionExpression": "listed = :p", "ExpressionAttributeValues": { ":p": { "S": "all" } },
        });
        let items = read_all_pages(query, async |query| {
            send_store_request(&store, "Query", query).await
        })
        .await;
        let mut sorts = Vec::from_iter(items.iter().map(|item| item["sk"]["S"].as_str().unwrap()));
        sorts.sort_unstable();
        assert_eq!(sorts, KEYS);
    }
}

#[tokio::test]
async fn only_expired_items_are_deleted() {
    let (store, _directory) = open_store();
    for (sort, name, seconds) in [
        ("past", "expires", "1700000000"),
        ("future", "expires", "99999999999"),
        ("never", "rev", "1"),
    ] {
        send_store_request(
            &store,
            "PutItem",
            &build_put(sort, name, json!({ "N": seconds })),
        )
        .await;
    }
    store.delete_expired_items().await.unwrap();
    let page = send_store_request(&store, "Scan", &json!({ "TableName": TABLE })).await;
    let sorts = page["Items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| &item["sk"]["S"]);
    assert_eq!(Vec::from_iter(sorts), ["future", "never"]);
}

#[test]
fn a_snapshot_does_not_upgrade_the_file_of_an_earlier_version() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("store");
    let sample =
        std::fs::read(harness::paths::get_repository_root().join("tests/formats/1/store.sqlite"))
            .unwrap();
    std::fs::write(&path, &sample).unwrap();
    EmbeddedStore::open_snapshot(&path, &directory.path().join("snapshot")).unwrap();
    assert!(std::fs::read(&path).unwrap() == sample);
}

#[tokio::test]
async fn an_addition_that_overflows_is_rejected_and_keeps_the_value() {
    let (store, _directory) = open_store();
    let largest = json!({ "N": i64::MAX.to_string() });
    send_store_request(&store, "PutItem", &build_put("s", "total", largest.clone())).await;
    let item_request = json!({ "TableName": TABLE, "Key": build_key("p", "s") });
    let addition = json!({ "UpdateExpression": "ADD total :one", "ExpressionAttributeValues": { ":one": { "N": "1" } } });
    let update = harness::json::merge_json(item_request.clone(), addition);
    let response = send_store_request(&store, "UpdateItem", &update).await;
    assert!(
        response.to_string().contains("exceeds 64 bits"),
        "{response}"
    );
    let stored = send_store_request(&store, "GetItem", &item_request).await;
    assert_eq!(stored["Item"]["total"], largest);
}
