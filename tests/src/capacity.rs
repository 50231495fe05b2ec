//! The capacity units that DynamoDB would bill for a request, by its published rules.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use embedded_store::{EmbeddedStore, Item, TABLE_PREFIX};
use serde_json::{Value, json};
use shared::store::{Tables, tables::Index};

/// `item` is null if there is none.
pub fn count_item_bytes(item: &Value) -> usize {
    let item: Option<Item> = serde_json::from_str(&item.to_string()).unwrap();
    item.unwrap_or_default().count_bytes().unwrap()
}

/// Sends a request of the DynamoDB protocol, and returns the response or the error.
pub async fn send_store_request(store: &EmbeddedStore, operation: &str, request: &Value) -> Value {
    serde_json::from_str(&store.handle_request(operation, request.to_string()).await.1).unwrap()
}

async fn load_item(store: &EmbeddedStore, table: &Value, key: &Value) -> Value {
    let request = json!({ "TableName": table, "Key": { "pk": key["pk"], "sk": key["sk"] } });
    send_store_request(store, "GetItem", &request).await["Item"].take()
}

fn count_read_units(byte_count: usize, request: &Value) -> f64 {
    let factor = if request["ConsistentRead"] == true {
        1.0
    } else {
        0.5
    };
    byte_count.div_ceil(4096).max(1) as f64 * factor
}

fn count_write_units(old: &Value, new: &Value) -> usize {
    count_item_bytes(old)
        .max(count_item_bytes(new))
        .div_ceil(1024)
        .max(1)
}

fn count_index_units(index: &Index, old: &Value, new: &Value) -> usize {
    let key_names = [index.name, index.sort_key];
    let [old, new] = [old, new].map(|item| {
        let names = key_names.iter().chain(&["pk", "sk"]).chain(index.includes);
        let entry = BTreeMap::from_iter(names.filter_map(|name| Some((name, item.get(name)?))));
        json!(
            key_names
                .iter()
                .all(|name| entry.contains_key(name))
                .then_some(entry)
        )
    });
    if old == new {
        0
    } else if key_names.iter().all(|name| old[name] == new[name]) {
        count_write_units(&old, &new)
    } else {
        [old, new]
            .iter()
            .map(|entry| count_item_bytes(entry).div_ceil(1024))
            .sum()
    }
}

/// `operation` is `GetItem`, `BatchGetItem` or `Query`.
pub async fn measure_read_units(store: &EmbeddedStore, operation: &str, request: &Value) -> f64 {
    if operation == "Query" {
        // Items that a filter drops, or that are only counted, are billed too.
        let mut unfiltered = request.clone();
        unfiltered.as_object_mut().unwrap().remove("Select");
        if let Some(filter) = request["FilterExpression"].as_str() {
            unfiltered["FilterExpression"] =
                format!("{} OR #p = :p", filter.replace("AND", "OR")).into();
        }
        let response = send_store_request(store, operation, &unfiltered).await;
        let items = response["Items"].as_array().unwrap();
        return count_read_units(items.iter().map(count_item_bytes).sum(), request);
    }
    let single = json!({ "Keys": [request["Key"]], "ConsistentRead": request["ConsistentRead"] });
    let (table, batch) = match request["RequestItems"].as_object() {
        Some(tables) => tables
            .iter()
            .map(|(table, batch)| (json!(table), batch))
            .next()
            .unwrap(),
        None => (request["TableName"].clone(), &single),
    };
    let mut units = 0.0;
    for key in batch["Keys"].as_array().unwrap() {
        units += count_read_units(
            count_item_bytes(&load_item(store, &table, key).await),
            batch,
        );
    }
    units
}

/// Runs a write or a transaction, and returns its response and its units. No other write may overlap it.
pub async fn measure_write_units(
    store: &EmbeddedStore,
    operation: &str,
    request: &Value,
) -> ((StatusCode, String), f64) {
    let (actions, factor) = match request["TransactItems"].as_array() {
        Some(actions) => (
            actions
                .iter()
                .flat_map(|action| action.as_object().unwrap().values())
                .collect(),
            2,
        ),
        None => (vec![request], 1),
    };
    let load_target = async |action: &Value| {
        load_item(
            store,
            &action["TableName"],
            action.get("Item").unwrap_or(&action["Key"]),
        )
        .await
    };
    let mut old_items = Vec::new();
    for action in &actions {
        old_items.push(load_target(action).await);
    }
    let response = store.handle_request(operation, request.to_string()).await;
    let tables = Tables::with_prefix(TABLE_PREFIX);
    let mut units = 0;
    for (action, old) in actions.into_iter().zip(old_items) {
        let new = load_target(action).await;
        let (_, indexes) = tables
            .definitions()
            .into_iter()
            .find(|(name, _)| action["TableName"] == *name)
            .unwrap();
        units += factor * count_write_units(&old, &new);
        units += indexes
            .iter()
            .map(|index| count_index_units(index, &old, &new))
            .sum::<usize>();
    }
    (response, units as f64)
}
