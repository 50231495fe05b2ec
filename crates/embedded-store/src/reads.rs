//! `GetItem`, `BatchGetItem`, `Query` and `Scan`. A stored item's JSON goes into the response as it is.

use std::collections::HashMap;

use itertools::Itertools;
use rusqlite::{Connection, OptionalExtension, params_from_iter, types::ValueRef};
use serde::Deserialize;

use crate::{
    error::{Result, require},
    item::{Item, Value, project_item},
    request::{Request, reject_expression, split_tokens},
    schema::{Table, format_column, list_key_attributes},
};

const MAX_BATCH_KEYS: usize = 100;
const MAX_PAGE_BYTES: usize = 1 << 20;
/// Sorts after every byte of UTF-8.
const MAX_BYTE: &[u8] = &[0xff];

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Batch<T> {
    /// By table name.
    pub request_items: HashMap<String, T>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct BatchKeys {
    keys: Vec<Item>,
}

pub fn load_json(
    connection: &Connection,
    table: Table,
    key: &[String; 2],
) -> Result<Option<String>> {
    let sql = format!(
        r#"SELECT item FROM "{}" WHERE pk = ? AND sk = ?"#,
        table.name
    );
    let mut statement = connection.prepare_cached(&sql)?;
    Ok(statement
        .query_row(params_from_iter(key), |row| row.get(0))
        .optional()?)
}

pub fn get_item(connection: &Connection, request: Request) -> Result<String> {
    let table = Table::find(&request.table_name)?;
    let json = load_json(connection, table, &table.validate_keys(&request.item)?)?;
    Ok(json.map_or("{}".to_owned(), |json| format!(r#"{{"Item":{json}}}"#)))
}

pub fn batch_get_items(connection: &Connection, batch: Batch<BatchKeys>) -> Result<String> {
    // Without a transaction, each statement would lock the file.
    let transaction = connection.unchecked_transaction()?;
    let mut responses = Vec::new();
    for (table_name, BatchKeys { keys }) in batch.request_items {
        let table = Table::find(&table_name)?;
        let keys: Vec<_> = keys
            .iter()
            .map(|key| table.validate_keys(key))
            .try_collect()?;
        require(
            (1..=MAX_BATCH_KEYS).contains(&keys.len()) && keys.iter().all_unique(),
            "a batch must have 1 to 100 distinct keys",
        )?;
        let items: Vec<_> = keys
            .iter()
            .map(|key| load_json(&transaction, table, key))
            .flatten_ok()
            .try_collect()?;
        responses.push(format!(r#""{table_name}":[{}]"#, items.join(",")));
    }
    Ok(format!(r#"{{"Responses":{{{}}}}}"#, responses.join(",")))
}

/// The partition of a query, and its sort keys from the lower bound to below the upper bound.
fn parse_key_condition(request: &Request, attributes: &[&str]) -> Result<[Vec<u8>; 3]> {
    let expression = &request.key_condition_expression;
    let get_bytes = |token, suffix: &[u8]| match request.resolve_value(token)? {
        Value::S(text) if !text.is_empty() => Ok([text.as_bytes(), suffix].concat()),
        _ => reject_expression(expression),
    };
    let is_key = |token, index: usize| {
        request
            .resolve_name(token)
            .is_ok_and(|name| name == attributes[index])
    };
    let tokens = split_tokens(expression);
    let [partition_key, "=", partition, ref sort_condition @ ..] = tokens[..] else {
        return reject_expression(expression);
    };
    require(
        is_key(partition_key, 0),
        "a query must name the partition key",
    )?;
    let (low, high) = match *sort_condition {
        [] => (Vec::new(), MAX_BYTE.to_vec()),
        ["AND", "begins_with", name, prefix] if is_key(name, 1) => {
            (get_bytes(prefix, &[])?, get_bytes(prefix, MAX_BYTE)?)
        }
        ["AND", name, "BETWEEN", low, "AND", high] if is_key(name, 1) => {
            (get_bytes(low, &[])?, get_bytes(high, &[0])?)
        }
        _ => return reject_expression(expression),
    };
    require(low < high, "the bounds of BETWEEN are reversed")?;
    Ok([get_bytes(partition, &[])?, low, high])
}

/// Returns the SQL that follows `WHERE`, and its parameters. A scan has no key condition.
fn build_selection(request: &Request, attributes: &[&str]) -> Result<(String, Vec<Vec<u8>>)> {
    let columns = attributes.iter().copied().map(format_column).collect_vec();
    let is_descending = request.scan_index_forward == Some(false);
    let (operator, direction) = if is_descending {
        ("<", " DESC")
    } else {
        (">", "")
    };
    let mut start_key = Vec::new();
    if let Some(key) = &request.exclusive_start_key {
        let get_bytes = |name: &&str| key.get_string(name).map(String::into_bytes);
        start_key = attributes.iter().map(get_bytes).try_collect()?;
    }
    let mut sql = "TRUE".to_owned();
    let mut parameters = Vec::new();
    let mut sort_columns = &columns[..];
    if !request.key_condition_expression.is_empty() {
        let [partition, mut low, mut high] = parse_key_condition(request, attributes)?;
        if let Some(sort_key) = start_key.get(1) {
            require(
                start_key[0] == partition && (&low..&high).contains(&sort_key),
                "the start key is outside the query's range",
            )?;
            // The seek uses only these bounds.
            match is_descending {
                true => high = [&sort_key[..], &[0]].concat(),
                false => low = sort_key.clone(),
            }
            start_key.remove(0);
        }
        sql = format!("{} = ? AND {1} >= ? AND {1} < ?", columns[0], columns[1]);
        parameters = vec![partition, low, high];
        sort_columns = &columns[1..];
    }
    if !start_key.is_empty() {
        let placeholders = vec!["?"; start_key.len()].join(", ");
        sql += &format!(
            " AND ({}) {operator} ({placeholders})",
            sort_columns.join(", ")
        );
        parameters.extend(start_key);
    }
    let mut order = sort_columns
        .iter()
        .map(|column| format!("{column}{direction}"));
    Ok((format!("{sql} ORDER BY {}", order.join(", ")), parameters))
}

/// Runs a query or a scan.
pub fn read_page(connection: &Connection, request: Request) -> Result<String> {
    request.validate_expressions()?;
    require(request.limit != Some(0), "the limit is 0")?;
    let table = Table::find(&request.table_name)?;
    let index = request
        .index_name
        .as_ref()
        .map(|name| table.find_index(name))
        .transpose()?;
    require(
        index.is_none() || !request.consistent_read,
        "an index has no consistent reads",
    )?;
    let attributes = list_key_attributes(index);
    let (selection, parameters) = build_selection(&request, &attributes)?;
    let sql = format!(r#"SELECT item FROM "{}" WHERE {selection}"#, table.name);
    let mut statement = connection.prepare_cached(&sql)?;
    let texts = parameters.iter().map(|bytes| ValueRef::Text(bytes));
    let mut rows = statement.query(params_from_iter(texts))?;

    let mut items = Vec::new();
    let mut read_count = 0;
    let mut byte_count = 0;
    let mut continuation = String::new();
    while let Some(row) = rows.next()? {
        let json: String = row.get(0)?;
        read_count += 1;
        byte_count += json.len();
        if Some(read_count) == request.limit || byte_count >= MAX_PAGE_BYTES {
            let key = project_item(&json, |name| attributes.contains(&name))?;
            continuation = format!(r#","LastEvaluatedKey":{key}"#);
        }
        let json = match index {
            Some(index) => project_item(&json, |name| {
                attributes.contains(&name) || index.includes.contains(&name)
            })?,
            None => json,
        };
        if request.condition_expression.is_empty()
            || request.evaluate_condition(&serde_json::from_str(&json)?)?
        {
            items.push(json);
        }
        if !continuation.is_empty() {
            break;
        }
    }
    let count = items.len();
    Ok(match request.select {
        Some(_) => format!(r#"{{"Count":{count}{continuation}}}"#),
        None => format!(
            r#"{{"Count":{count},"Items":[{}]{continuation}}}"#,
            items.join(",")
        ),
    })
}
