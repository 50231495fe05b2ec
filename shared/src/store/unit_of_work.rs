//! The items that one transaction has read, and the writes that it has staged.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::{
    change::{AuditSpec, Change},
    item::{Item, ItemExt, Key, Tenant, number_value, string_value},
    record::{CounterCell, IndexSpec, Job, Record, format_change_partition},
    tables::{BY_CHANGE, BY_DUE, BY_GROUP, TTL_ATTRIBUTE, WAITING},
};
use crate::prelude::*;

pub const MAX_TRANSACTION_ITEMS: usize = 100;
/// Half of DynamoDB's 4 MB. The rest is for audit records and projections.
const MAX_STAGED_BYTES: usize = 2_000_000;
/// An item holds 400 KB. The rest is for keys and index attributes.
const MAX_RECORD_BYTES: usize = 390_000;

#[derive(Default)]
pub struct UnitOfWork {
    /// Each item as it was read, or `None` if it did not exist.
    reads: HashMap<Key, Option<Item>>,
    pub(crate) staged: StagedWrites,
    /// For a dry run: by record, a JSON object of the fields that differ from the stored ones.
    overlay: HashMap<Key, Box<str>>,
}

#[derive(Clone, Default)]
pub struct StagedWrites {
    pub(super) records: IndexMap<Key, Arc<RecordWrite>>,
    pub(super) projections: HashMap<Key, ProjectionWrite>,
    pub(crate) pointers: HashSet<Key>,
    /// By counter key prefix and shard count: the delta of each attribute.
    pub(super) counter_deltas: HashMap<(Key, u32), BTreeMap<String, i64>>,
    /// A partition with `COUNTER_SHARD_COUNT` possible items, which must be empty at the commit.
    pub(crate) empty_partition: Option<String>,
}

pub struct RecordWrite {
    pub item: Item,
    /// The revision that must still be stored, or `None` if the item must not exist.
    pub expected_revision: Option<i64>,
    change: Option<Change>,
}

#[derive(Clone, Default)]
pub struct ProjectionWrite {
    /// `None` deletes the item.
    pub body: Option<Arc<str>>,
    /// A new projection requires a free key, so two writers cannot both take it.
    pub is_new: bool,
}

impl StagedWrites {
    /// The number of transaction items, without audit records and pointers.
    pub(super) fn count_items(&self) -> usize {
        self.records.len()
            + self.projections.len()
            + self.counter_deltas.len()
            + usize::from(self.empty_partition.is_some())
    }

    pub(crate) fn list_changes(&self) -> impl Iterator<Item = &Change> {
        self.records
            .values()
            .filter_map(|write| write.change.as_ref())
    }

    /// Whether these writes and `audit_item_count` audit records and payloads fit one transaction.
    pub(crate) fn fits_transaction(&self, audit_item_count: usize) -> bool {
        let byte_count: usize = self
            .records
            .values()
            .flat_map(|write| write.item.values())
            .filter_map(|value| value.as_s().ok())
            .map(String::len)
            .sum();
        self.count_items() + audit_item_count <= MAX_TRANSACTION_ITEMS
            && byte_count <= MAX_STAGED_BYTES
    }

    /// Stages the counter deltas, projections and pointers that take the record `id` from `before` to `after`.
    fn stage_derived(
        &mut self,
        tenant: &Tenant,
        kind: &str,
        id: &str,
        before: IndexSpec,
        after: IndexSpec,
    ) {
        let list_cells = |spec: &IndexSpec| -> HashSet<CounterCell> {
            let own_cell = spec
                .list_attributes
                .map(|attributes| attributes.build_counter_cell(kind));
            spec.counter_cells.iter().cloned().chain(own_cell).collect()
        };
        let old_cells = list_cells(&before);
        let new_cells = list_cells(&after);
        for cell in old_cells.symmetric_difference(&new_cells) {
            let counter = (
                tenant.build_key(&cell.partition, &cell.sort_prefix),
                cell.shard_count,
            );
            let delta = self
                .counter_deltas
                .entry(counter)
                .or_default()
                .entry(cell.attribute.clone())
                .or_default();
            *delta += if new_cells.contains(cell) { 1 } else { -1 };
        }
        for (key, _) in before
            .projections
            .iter()
            .filter(|projection| !after.projections.contains(projection))
        {
            self.projections
                .entry(key.resolve(tenant))
                .or_default()
                .body = None;
        }
        for (key, body) in after
            .projections
            .into_iter()
            .filter(|projection| !before.projections.contains(projection))
        {
            let write = self
                .projections
                .entry(key.resolve(tenant))
                .or_insert(ProjectionWrite {
                    body: None,
                    is_new: true,
                });
            write.body = Some(body.into());
        }
        let added = after
            .pointers
            .iter()
            .filter(|pointer| !before.pointers.contains(pointer));
        self.pointers
            .extend(added.map(|pointer| tenant.build_key(pointer, id)));
    }
}

impl UnitOfWork {
    /// The staged or read item at `key`. The outer `None` means that it has not been read.
    pub fn get_item(&self, key: &Key) -> Option<Option<&Item>> {
        let staged = self.staged.records.get(key).map(|write| Some(&write.item));
        staged.or_else(|| self.reads.get(key).map(Option::as_ref))
    }

    pub fn track_read(&mut self, key: Key, mut item: Option<Item>) -> Result<()> {
        if let Some((item, patch)) = item.as_mut().zip(self.overlay.get(&key)) {
            let mut fields: Map<String, Value> = item.parse_body()?;
            fields.extend(serde_json::from_str::<Map<String, Value>>(patch)?);
            fields.retain(|_, value| !value.is_null());
            item.insert(
                "body".to_owned(),
                string_value(serde_json::to_string(&fields)?),
            );
        }
        self.reads.entry(key).or_insert(item);
        Ok(())
    }

    /// Drops everything but the changed fields of stored records, which later reads still see.
    pub fn compact(&mut self) -> Result<()> {
        let mut overlay = std::mem::take(&mut self.overlay);
        for (key, write) in &self.staged.records {
            let Some(Some(stored)) = self.reads.get(key) else {
                continue;
            };
            let old: Map<String, Value> = stored.parse_body()?;
            let new: Map<String, Value> = write.item.parse_body()?;
            let mut patch: Map<String, Value> =
                serde_json::from_str(overlay.get(key).map_or("{}", |patch| patch))?;
            let changed = old
                .keys()
                .chain(new.keys())
                .filter(|name| old.get(*name) != new.get(*name));
            patch.extend(
                changed.map(|name| (name.clone(), new.get(name).cloned().unwrap_or_default())),
            );
            overlay.insert(key.clone(), serde_json::to_string(&patch)?.into());
        }
        *self = Self {
            overlay,
            ..Self::default()
        };
        Ok(())
    }

    /// Stages `record` as an update of the item that was read at its key, or else as a new item.
    pub fn stage_put<R: Record>(&mut self, tenant: &Tenant, now: Time, record: &R) -> Result<()> {
        let id = record.id();
        let key = R::storage_key(&id).resolve(tenant);
        let previous = self.get_item(&key).flatten().map(R::decode).transpose()?;
        let mut record = record.clone();
        let put = RecordPut {
            kind: R::KIND,
            id,
            is_in_change_feed: R::HAS_CHANGE_FEED && previous.is_some(),
            before: previous
                .as_ref()
                .map(R::build_index_spec)
                .transpose()?
                .unwrap_or_default(),
            after: record.build_index_spec()?,
            long_text: record.long_text_mut().map_or_default(std::mem::take),
            body: serde_json::to_value(record)?,
            audit_spec: R::AUDIT,
        };
        self.stage_item(tenant, now, key, put)
    }

    /// The part of `stage_put` that is not generic, and so is compiled once.
    fn stage_item(&mut self, tenant: &Tenant, now: Time, key: Key, put: RecordPut) -> Result<()> {
        let mut item = put.build_item(tenant, now, &key)?;
        let RecordPut { kind, id, .. } = put;
        self.staged
            .stage_derived(tenant, kind, &id, put.before, put.after);
        let Value::Object(mut fields) = put.body else {
            return Err(Error::internal(format!("a {kind} is not a JSON object")));
        };
        fields.retain(|_, value| !value.is_null());
        let body = serde_json::to_string(&fields)?;
        if body.len() + item.get_string("text").map_or(0, str::len) > MAX_RECORD_BYTES {
            bail!(TooLarge, "this {kind} would take more than 390 KB to store");
        }
        let stored = self.reads.get(&key).and_then(Option::as_ref);
        let expected_revision = stored.and_then(|item| item.get_integer("rev"));
        item.insert(
            "rev".to_owned(),
            number_value(expected_revision.unwrap_or(0) + 1),
        );
        item.insert("body".to_owned(), string_value(body));
        let change = match put.audit_spec {
            Some(spec) => Change::compute((kind.to_owned(), id), spec, stored, (&item, fields))?,
            None => None,
        };
        self.staged.records.insert(
            key,
            Arc::new(RecordWrite {
                item,
                expected_revision,
                change,
            }),
        );
        Ok(())
    }
}

/// The new version of a record, with its type erased.
struct RecordPut {
    kind: &'static str,
    id: String,
    is_in_change_feed: bool,
    before: IndexSpec,
    after: IndexSpec,
    long_text: String,
    body: Value,
    audit_spec: Option<AuditSpec>,
}

impl RecordPut {
    /// The item with its long text and index attributes, but no `body` or `rev`.
    fn build_item(&self, tenant: &Tenant, now: Time, key: &Key) -> Result<Item> {
        let Self {
            kind,
            id,
            after: spec,
            long_text,
            ..
        } = self;
        let shard = id.bytes().last().unwrap_or(0);
        let mut item =
            key.build_item((!long_text.is_empty()).then(|| ("text", string_value(long_text))));
        let mut partitions = spec
            .list_attributes
            .map_or_default(|attributes| attributes.list_partitions(kind));
        partitions.extend(spec.group.clone().map(|group| (&BY_GROUP, group)));
        partitions.extend(spec.is_waiting.then(|| (&WAITING, kind.to_string())));
        let mut set = |name: &str, value| item.insert(name.to_owned(), value);
        for (index, partition) in partitions {
            set(
                index.name,
                string_value(tenant.format_partition(&partition)),
            );
            set(index.sort_key, string_value(id));
        }
        if self.is_in_change_feed {
            let partition = format_change_partition(kind, shard);
            set(
                BY_CHANGE.name,
                string_value(tenant.format_partition(&partition)),
            );
            set(BY_CHANGE.sort_key, string_value(format!("{now}#{id}")));
        }
        if let Some((queue, due_at)) = spec.due {
            let job = Job {
                org: tenant.0.to_string(),
                kind: kind.to_string(),
                id: id.clone(),
            };
            set("job", string_value(serde_json::to_string(&job)?));
            set(BY_DUE.name, string_value(queue.format_partition(shard)));
            set(BY_DUE.sort_key, string_value(due_at));
            // The table's stream starts a worker for an item with this attribute.
            if due_at <= now {
                set("wake", string_value(queue.0));
            }
        }
        if let Some(expires_at) = spec.expires_at {
            set(TTL_ATTRIBUTE, number_value(expires_at.as_secs()));
        }
        Ok(item)
    }
}
