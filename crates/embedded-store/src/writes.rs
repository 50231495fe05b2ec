//! Every write is a transaction of actions.

use itertools::Itertools;
use rusqlite::{Connection, TransactionBehavior};
use serde::Deserialize;

use crate::{
    error::{Error, Result, require},
    item::Item,
    reads::{Batch, load_json},
    request::Request,
    schema::Table,
};

const MAX_ITEM_BYTES: usize = 400 << 10;
const MAX_TRANSACTION_BYTES: usize = 4 << 20;
const MAX_TRANSACTION_ACTIONS: usize = 100;

#[derive(Deserialize)]
pub enum Action {
    #[serde(alias = "PutRequest")]
    Put(Request),
    Update(Request),
    Delete(Request),
    ConditionCheck(Request),
}

/// The idempotency token is ignored, because every transaction has a condition that fails on a retry.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Transaction {
    transact_items: Vec<Action>,
}

pub fn parse_actions(operation: &str, body: &[u8]) -> Result<Vec<Action>> {
    Ok(match operation {
        "PutItem" => vec![Action::Put(serde_json::from_slice(body)?)],
        "UpdateItem" => vec![Action::Update(serde_json::from_slice(body)?)],
        "DeleteItem" => vec![Action::Delete(serde_json::from_slice(body)?)],
        "TransactWriteItems" => serde_json::from_slice::<Transaction>(body)?.transact_items,
        "BatchWriteItem" => {
            let batch: Batch<Vec<Action>> = serde_json::from_slice(body)?;
            let mut all_actions = Vec::new();
            for (table_name, actions) in batch.request_items {
                for mut action in actions {
                    if let Action::Put(request) = &mut action {
                        request.table_name.clone_from(&table_name);
                    }
                    all_actions.push(action);
                }
            }
            all_actions
        }
        _ => {
            return Err(Error::Validation(format!(
                "the embedded store does not support {operation}"
            )));
        }
    })
}

impl Action {
    fn get_request(&self) -> &Request {
        let (Self::Put(request)
        | Self::Update(request)
        | Self::Delete(request)
        | Self::ConditionCheck(request)) = self;
        request
    }
}

/// Whether `items` have at most `max_bytes`. Their JSON is longer, and quicker to measure.
fn is_within_size(items: &[&Item], max_bytes: usize) -> Result<bool> {
    let json_bytes: usize = items
        .iter()
        .flat_map(|item| &item.0)
        .map(|(name, json)| name.len() + json.get().len())
        .sum();
    Ok(json_bytes <= max_bytes
        || items
            .iter()
            .map(|item| item.count_bytes())
            .sum::<Result<usize>>()?
            <= max_bytes)
}

fn store_item(connection: &Connection, table: Table, item: &Item) -> Result<String> {
    require(
        is_within_size(&[item], MAX_ITEM_BYTES)?,
        "an item exceeds 400 KB",
    )?;
    let [partition, sort] = table.validate_keys(item)?;
    let json = serde_json::to_string(item)?;
    let sql = format!(r#"REPLACE INTO "{}" VALUES (?, ?, ?)"#, table.name);
    connection
        .prepare_cached(&sql)?
        .execute((partition, sort, &json))?;
    Ok(json)
}

/// Applies all of `actions`, or none.
pub fn run_actions(connection: &mut Connection, actions: &[Action]) -> Result<String> {
    let requests = actions.iter().map(Action::get_request).collect_vec();
    let find_target = |request: &&Request| {
        request.validate_expressions()?;
        Result::<_>::Ok((Table::find(&request.table_name)?, request.item.get_key()?))
    };
    let targets: Vec<_> = requests.iter().map(find_target).try_collect()?;
    require(
        (1..=MAX_TRANSACTION_ACTIONS).contains(&targets.len())
            && targets
                .iter()
                .map(|(table, key)| (table.name, key))
                .all_unique(),
        "a transaction must have 1 to 100 distinct items",
    )?;
    let items = requests.iter().map(|request| &request.item).collect_vec();
    require(
        is_within_size(&items, MAX_TRANSACTION_BYTES)?,
        "a transaction exceeds 4 MB",
    )?;

    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let mut results = Vec::new();
    let mut response = "{}".to_owned();
    for (action, (table, key)) in actions.iter().zip(targets) {
        let request = action.get_request();
        let mut stored = Item::default();
        if (!request.condition_expression.is_empty() || matches!(action, Action::Update(_)))
            && let Some(json) = load_json(&transaction, table, &key)?
        {
            stored = serde_json::from_str(&json)?;
        }
        results.push(request.evaluate_condition(&stored)?);
        match action {
            _ if results.contains(&false) => {}
            Action::Put(_) => drop(store_item(&transaction, table, &request.item)?),
            Action::Update(_) => {
                stored.0.extend(request.item.0.clone());
                request.apply_update(&mut stored)?;
                let json = store_item(&transaction, table, &stored)?;
                if request.return_values.is_some() {
                    response = format!(r#"{{"Attributes":{json}}}"#);
                }
            }
            Action::Delete(_) => {
                let sql = format!(r#"DELETE FROM "{}" WHERE pk = ? AND sk = ?"#, table.name);
                transaction
                    .prepare_cached(&sql)?
                    .execute((&key[0], &key[1]))?;
            }
            Action::ConditionCheck(_) => {}
        }
    }
    if results.contains(&false) {
        return Err(Error::Condition(results));
    }
    transaction.commit()?;
    Ok(response)
}
