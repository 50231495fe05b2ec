//! The SQLite schema. An item is one row, and a secondary index is a partial index on its JSON.

use std::sync::LazyLock;

use itertools::Itertools;
use rusqlite::{Connection, TransactionBehavior};
use serde_json::json;
use shared::store::{
    Tables,
    tables::{Index, TTL_ATTRIBUTE},
};

use crate::{
    error::{Error, Result, require},
    item::Item,
};

pub const TABLE_PREFIX: &str = "countersign";
static TABLES: LazyLock<Tables> = LazyLock::new(|| Tables::with_prefix(TABLE_PREFIX));

#[derive(Clone, Copy)]
pub struct Table {
    pub name: &'static str,
    pub indexes: &'static [Index],
}

fn list_tables() -> [Table; 3] {
    let definitions = TABLES.definitions();
    definitions.map(|(name, indexes)| Table { name, indexes })
}

impl Table {
    pub fn find(name: &str) -> Result<Self> {
        let table = list_tables().into_iter().find(|table| table.name == name);
        table.ok_or_else(|| Error::Validation(format!("there is no table {name}")))
    }

    pub fn find_index(self, name: &str) -> Result<&'static Index> {
        let index = self.indexes.iter().find(|index| index.name == name);
        index.ok_or_else(|| Error::Validation(format!("there is no index {name}")))
    }

    /// Checks the keys of `item` against DynamoDB's limits, those of indexes too, and returns the table's.
    pub fn validate_keys(self, item: &Item) -> Result<[String; 2]> {
        let key_names = self
            .indexes
            .iter()
            .filter(|index| item.0.contains_key(index.name))
            .map(|index| [index.name, index.sort_key]);
        for (name, max_bytes) in key_names
            .chain([["pk", "sk"]])
            .flat_map(|names| names.into_iter().zip([2048, 1024]))
        {
            require(
                !item.0.contains_key(name)
                    || (1..=max_bytes).contains(&item.get_string(name)?.len()),
                "a key is empty or too long",
            )?;
        }
        item.get_key()
    }

    pub fn describe(self) -> String {
        let indexes = self.indexes.iter();
        let indexes = Vec::from_iter(indexes.map(|index| json!({ "IndexName": index.name })));
        json!({ "Table": { "TableStatus": "ACTIVE", "GlobalSecondaryIndexes": indexes } })
            .to_string()
    }
}

/// The attributes that order the entries of `index`, or else those of the table.
pub fn list_key_attributes(index: Option<&Index>) -> Vec<&'static str> {
    let index_keys = index
        .into_iter()
        .flat_map(|index| [index.name, index.sort_key]);
    index_keys.chain(["pk", "sk"]).unique().collect()
}

/// The SQL expression for the value of a key attribute.
pub fn format_column(attribute: &str) -> String {
    match attribute {
        "pk" | "sk" => attribute.to_owned(),
        _ => format!("(item ->> '$.{attribute}.S')"),
    }
}

fn format_expiry_column() -> String {
    format!("CAST(item ->> '$.{TTL_ATTRIBUTE}.N' AS INTEGER)")
}

/// Creates the missing tables and indexes, and moves the items of a version 0.1.0 file into them.
pub fn update_schema(connection: &mut Connection) -> rusqlite::Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let is_version_1 = transaction.table_exists(None, "_tables")?;
    for Table { name, indexes } in list_tables() {
        let has_old_table = is_version_1 && transaction.table_exists(None, name)?;
        let mut statements = Vec::new();
        if has_old_table {
            statements.push(format!(r#"ALTER TABLE "{name}" RENAME TO old_items"#));
            let drop_index =
                |index: &Index| format!(r#"DROP TABLE IF EXISTS "{name}::gsi::{}""#, index.name);
            statements.extend(indexes.iter().map(drop_index));
        }
        statements.push(format!(
            r#"CREATE TABLE IF NOT EXISTS "{name}" (pk TEXT NOT NULL, sk TEXT NOT NULL, item TEXT NOT NULL, PRIMARY KEY (pk, sk))"#
        ));
        if has_old_table {
            statements.push(format!(
                r#"INSERT INTO "{name}" SELECT item_json ->> '$.pk.S', item_json ->> '$.sk.S', item_json FROM old_items; DROP TABLE old_items"#
            ));
        }
        for index in indexes {
            let attributes = list_key_attributes(Some(index));
            statements.push(format!(
                r#"CREATE INDEX IF NOT EXISTS "{name}/{}" ON "{name}" ({}) WHERE {} IS NOT NULL"#,
                index.name,
                attributes.into_iter().map(format_column).join(", "),
                format_column(index.name)
            ));
        }
        transaction.execute_batch(&statements.join(";"))?;
    }
    // Version 0.1.0 rejects a file with this `schema_version`, and would otherwise treat it as empty.
    transaction.execute_batch(&format!(
        r#"CREATE INDEX IF NOT EXISTS by_expiry ON "{}" ({expiry}) WHERE {expiry} IS NOT NULL;
        DROP TABLE IF EXISTS _tables;
        DROP TABLE IF EXISTS _stream_records;
        CREATE TABLE IF NOT EXISTS _config (key TEXT PRIMARY KEY, value TEXT NOT NULL);
        REPLACE INTO _config VALUES ('schema_version', '1000')"#,
        TABLES.records,
        expiry = format_expiry_column()
    ))?;
    transaction.commit()
}

/// Deletes up to 1,000 of the items whose time to live has ended, and returns their count.
pub fn delete_expired_items(connection: &Connection) -> rusqlite::Result<usize> {
    let statement = format!(
        r#"DELETE FROM "{0}" WHERE rowid IN (SELECT rowid FROM "{0}" WHERE {1} < unixepoch() LIMIT 1000)"#,
        TABLES.records,
        format_expiry_column()
    );
    connection.execute(&statement, [])
}
