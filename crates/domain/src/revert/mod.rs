//! Reverts the fields of one change, from its audit record. Record kinds use it in their undo.

use shared::store::HASH_FIELD_SUFFIX;

use crate::prelude::*;

/// The field group of a kind whose fields are all reverted together.
pub const ALL_FIELDS: &str = "all";
pub const MODIFIED_BY_OTHERS: UndoOutcome = UndoOutcome::Skipped(
    "another caller has since decided on it, confirmed it or also reported it",
);

/// The field groups of one change that have been reverted. Reverting one twice could restore a
/// withdrawn claim.
#[derive(Clone, Serialize, Deserialize)]
pub struct RevertMarker {
    id: String,
    groups: Vec<String>,
}

impl_internal_record!(RevertMarker, kind: "put_back", id: id);

pub fn format_revert_marker_id(record: &AuditRecord, change: &Change) -> String {
    format!("{}#{}", record.id, change.id)
}

/// Restores the old values of each group of changed fields that still has the change's new values.
/// Decisions include their author and time, so equal values mean that no caller has changed them
/// since.
pub async fn revert_fields<R: RecordKind>(
    context: &OperationContext,
    mut record: R,
    UndoRequest {
        audit_record,
        change,
        ..
    }: UndoRequest<'_>,
    get_field_group: fn(&str) -> &str,
) -> Result<UndoOutcome> {
    let id = format_revert_marker_id(audit_record, change);
    let mut marker = context.find_unchecked(&id).await?.unwrap_or(RevertMarker {
        id,
        groups: Vec::new(),
    });
    let long_text = record.long_text_mut().map(std::mem::take);
    let Value::Object(mut fields) = serde_json::to_value(&record)? else {
        return Ok(UndoOutcome::NoChange);
    };
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    // The audit record has no value to restore for a hashed or redacted field.
    let is_revertible = |(name, new): &(&String, &Value)| {
        !name.ends_with(HASH_FIELD_SUFFIX)
            && *new != REDACTED
            && change.get_old_value(name) != REDACTED
    };
    change.new.iter().filter(is_revertible).for_each(|field| {
        groups
            .entry(get_field_group(field.0))
            .or_default()
            .push(field)
    });
    groups.retain(|group, _| !marker.groups.iter().any(|reverted| reverted == group));
    let group_count = groups.len();
    groups.retain(|_, group| {
        group
            .iter()
            .all(|(name, new)| fields.get(*name).unwrap_or(&Value::Null) == *new)
    });
    // A note explains its change, so it is kept if any other group is.
    if groups.len() < group_count {
        groups.remove("note");
    }
    if groups.is_empty() {
        return Ok(if group_count == 0 {
            UndoOutcome::NoChange
        } else {
            MODIFIED_BY_OTHERS
        });
    }
    marker.groups.extend(groups.keys().map(ToString::to_string));
    context.put(&marker)?;
    for (name, _) in groups.values().flatten() {
        match change.get_old_value(name) {
            Value::Null => fields.shift_remove(*name),
            old => fields.insert((*name).clone(), old.clone()),
        };
    }
    let mut record: R = serde_json::from_value(fields.into())?;
    if let Some((field, long_text)) = record.long_text_mut().zip(long_text) {
        *field = long_text;
    }
    context.put(&record)?;
    Ok(UndoOutcome::Reverted(if groups.len() == group_count {
        "its changes were reverted"
    } else {
        "some changes were reverted; the others were kept because they were modified later"
    }))
}

pub fn build_feature() -> Feature {
    Feature::default().with_kind::<RevertMarker>()
}
