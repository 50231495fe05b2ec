//! A request for one item or one page, and its expressions. Anything that is not implemented is rejected.

use std::{
    cmp::Ordering,
    collections::{HashMap, HashSet},
};

use itertools::Itertools;
use serde::Deserialize;

use crate::{
    error::{Error, Result, require},
    item::{Item, Value},
};

const MAX_EXPRESSION_BYTES: usize = 4096;

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default, deny_unknown_fields)]
pub struct Request {
    pub table_name: String,
    /// The whole item for a put, and otherwise its key.
    #[serde(alias = "Key")]
    pub item: Item,
    #[serde(alias = "FilterExpression")]
    pub condition_expression: String,
    pub update_expression: String,
    pub key_condition_expression: String,
    pub expression_attribute_names: HashMap<String, String>,
    pub expression_attribute_values: HashMap<String, Value>,
    pub return_values: Option<ReturnValues>,
    pub index_name: Option<String>,
    pub select: Option<Select>,
    pub limit: Option<usize>,
    pub exclusive_start_key: Option<Item>,
    pub scan_index_forward: Option<bool>,
    pub consistent_read: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ReturnValues {
    AllNew,
}

#[derive(Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Select {
    Count,
}

/// No supported expression depends on its parentheses or commas.
pub fn split_tokens(expression: &str) -> Vec<&str> {
    let tokens = expression.split([' ', ',', '(', ')']);
    tokens.filter(|token| !token.is_empty()).collect()
}

pub fn reject_expression<T>(expression: &str) -> Result<T> {
    Err(Error::Validation(format!(
        "the embedded store does not support the expression `{expression}`"
    )))
}

impl Request {
    /// As in DynamoDB, every placeholder must be used.
    pub fn validate_expressions(&self) -> Result<()> {
        let expressions = [
            &self.condition_expression,
            &self.update_expression,
            &self.key_condition_expression,
        ];
        let are_short = expressions
            .iter()
            .all(|expression| expression.len() <= MAX_EXPRESSION_BYTES);
        require(are_short, "an expression exceeds 4 KB")?;
        let tokens = expressions
            .map(|expression| split_tokens(expression))
            .concat();
        let names = self.expression_attribute_names.keys();
        let mut placeholders = names.chain(self.expression_attribute_values.keys());
        require(
            placeholders.all(|placeholder| tokens.contains(&placeholder.as_str())),
            "a placeholder is not used in any expression",
        )
    }

    pub fn resolve_name<'a>(&'a self, token: &'a str) -> Result<&'a str> {
        match self.expression_attribute_names.get(token) {
            Some(name) => Ok(name),
            None if token.starts_with(char::is_alphabetic) => Ok(token),
            None => reject_expression(token),
        }
    }

    pub fn resolve_value(&self, token: &str) -> Result<&Value> {
        let value = self.expression_attribute_values.get(token);
        value.map_or_else(|| reject_expression(token), Ok)
    }

    /// Supports `attribute_not_exists`, `=` and `<=`, joined by only `AND` or only `OR`.
    pub fn evaluate_condition(&self, item: &Item) -> Result<bool> {
        let expression = &self.condition_expression;
        let tokens = split_tokens(expression);
        let connective = if tokens.contains(&"OR") { "OR" } else { "AND" };
        let get_value = |name| item.get_value(self.resolve_name(name)?);
        let compare = |name, operand| -> Result<_> {
            let operand = self.resolve_value(operand)?;
            Ok(get_value(name)?.and_then(|value| value.compare(operand)))
        };
        let evaluate_term = |term: &[_]| match *term {
            [] if tokens.is_empty() => Ok(true),
            ["attribute_not_exists", name] => Ok(get_value(name)?.is_none()),
            [name, "=", operand] => Ok(compare(name, operand)?.is_some_and(Ordering::is_eq)),
            [name, "<=", operand] => Ok(compare(name, operand)?.is_some_and(Ordering::is_le)),
            _ => reject_expression(expression),
        };
        let terms = tokens.split(|&token| token == connective);
        let results: Vec<_> = terms.map(evaluate_term).try_collect()?;
        Ok(match connective {
            "OR" => results.contains(&true),
            _ => !results.contains(&false),
        })
    }

    /// Supports `SET name = :value`, `ADD name :integer` and `REMOVE name`.
    pub fn apply_update(&self, item: &mut Item) -> Result<()> {
        let tokens = split_tokens(&self.update_expression);
        let mut remaining = tokens.as_slice();
        let mut clause = "";
        let mut updated_names = HashSet::from(["pk", "sk"]);
        loop {
            let (name, value, rest) = match (clause, remaining) {
                (_, []) => return Ok(()),
                (_, [keyword @ ("SET" | "ADD" | "REMOVE"), rest @ ..]) => {
                    (clause, remaining) = (keyword, rest);
                    continue;
                }
                ("SET", [name, "=", operand, rest @ ..]) => {
                    (name, Some(self.resolve_value(operand)?.clone()), rest)
                }
                ("ADD", [name, operand, rest @ ..]) => {
                    let stored = item.get_value(self.resolve_name(name)?)?;
                    let sum = stored
                        .map_or(Ok(0), |value| value.parse_integer())?
                        .checked_add(self.resolve_value(operand)?.parse_integer()?);
                    let sum =
                        sum.ok_or_else(|| Error::Validation("a sum exceeds 64 bits".to_owned()))?;
                    (name, Some(Value::N(sum.to_string())), rest)
                }
                ("REMOVE", [name, rest @ ..]) => (name, None, rest),
                _ => return reject_expression(&self.update_expression),
            };
            let name = self.resolve_name(name)?;
            require(
                updated_names.insert(name),
                "an update names a key, or an attribute twice",
            )?;
            match value {
                Some(value) => item.set_value(name, &value)?,
                None => drop(item.0.remove(name)),
            }
            remaining = rest;
        }
    }
}
