//! Erases the free text and the payload of an audit record. Its sealed line does not change.

use super::{
    payload::build_payload_key,
    record::{SESSION_POINTER, build_record_key, load_audit_items},
    texts::{TEXT_ATTRIBUTE, Texts},
};
use crate::{
    auth::Caller,
    prelude::*,
    store::{Store, string_value, tables::BY_SESSION},
};

/// Erases the texts whose pointers satisfy `is_erased`. Fails with `Error::Conflict` after a concurrent erasure.
pub async fn erase_texts(
    store: &Store,
    caller: &Caller,
    id: Uuid,
    is_erased: impl Fn(&str) -> bool,
) -> Result<()> {
    let item = load_audit_items(store, caller, &[id])
        .await?
        .pop()
        .unwrap_or_default();
    let mut texts = Texts::from_item(&item)?;
    let Some(stored) = item
        .get(TEXT_ATTRIBUTE)
        .filter(|_| texts.0.keys().any(|pointer| is_erased(pointer)))
    else {
        return Ok(());
    };
    texts.0.retain(|pointer, _| !is_erased(pointer));
    let removal = if is_erased(SESSION_POINTER) {
        format!(" REMOVE {}", BY_SESSION.name)
    } else {
        String::new()
    };
    let update = store
        .client
        .update_item()
        .table_name(&store.tables.interactions)
        .set_key(Some(build_record_key(caller, id).to_attributes()))
        .condition_expression("#text = :stored")
        .update_expression(format!("SET #text = :remaining{removal}"))
        .expression_attribute_names("#text", TEXT_ATTRIBUTE)
        .expression_attribute_values(":stored", stored.clone())
        .expression_attribute_values(":remaining", string_value(serde_json::to_string(&texts)?));
    Store::ignore_failed_condition(update.send().await)?
        .map(drop)
        .ok_or(Error::Conflict)
}

pub async fn erase_payload(store: &Store, caller: &Caller, id: Uuid) -> Result<()> {
    let key = build_payload_key(caller, id).to_attributes();
    store
        .client
        .delete_item()
        .table_name(&store.tables.records)
        .set_key(Some(key))
        .send()
        .await?;
    Ok(())
}

/// Whether an update of an audit record's item only erased texts. Each function reads a string attribute.
pub fn is_erasure<'a>(
    get_old: impl Fn(&str) -> Option<&'a str>,
    get_new: impl Fn(&str) -> Option<&'a str>,
) -> bool {
    let parse_texts = |json: Option<&str>| serde_json::from_str::<Texts>(json?).ok();
    let texts = parse_texts(get_old(TEXT_ATTRIBUTE)).zip(parse_texts(get_new(TEXT_ATTRIBUTE)));
    get_old("body") == get_new("body")
        && texts.is_some_and(|(old, new)| new != old && new.is_subset(&old))
}
