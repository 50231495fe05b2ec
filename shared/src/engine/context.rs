//! One attempt at a transaction: its caller, its reads and its staged writes.

use std::{fmt::Display, ops::Deref, time::Instant};

use model::egress_policy::{EgressAllowlist, EgressPolicy};

use super::app::App;
use crate::{
    audit::{AuditContext, AuditRecord, Disclosure, TransactionSummary},
    auth::{Attribution, Author, Caller},
    prelude::*,
    store::*,
};

/// API Gateway times out at 30 s.
const RESPONSE_TIMEOUT: SignedDuration = SignedDuration::from_secs(25);

#[derive(Clone)]
pub struct OperationContext(Arc<ContextInner>);

pub struct ContextInner {
    pub app: App,
    pub caller: Caller,
    pub now: Time,
    /// The id of this transaction's audit record. A new record with this id saves an index write.
    pub audit_record_id: Uuid,
    /// Whether an earlier attempt ended in a conflict.
    pub is_retry: bool,
    records_each_change: bool,
    session_id: Option<String>,
    approval_id: Option<Uuid>,
    pub(super) unit_of_work: Mutex<UnitOfWork>,
    max_disclosed: Mutex<Classification>,
    pub(super) summary: Mutex<TransactionSummary>,
}

impl Deref for OperationContext {
    type Target = ContextInner;

    fn deref(&self) -> &ContextInner {
        &self.0
    }
}

impl OperationContext {
    /// A context that is never committed. `App::run_transaction` creates the others.
    pub fn new(app: &App, caller: &Caller) -> Self {
        Self::for_attempt(app, caller, &AuditContext::new(""), false)
    }

    pub(super) fn for_attempt(
        app: &App,
        caller: &Caller,
        audit: &AuditContext,
        is_retry: bool,
    ) -> Self {
        let audit_record_id = app.clock.generate_id();
        Self(Arc::new(ContextInner {
            app: app.clone(),
            caller: caller.clone(),
            now: Time::from_uuid(audit_record_id),
            audit_record_id,
            is_retry,
            records_each_change: audit.records_each_change,
            session_id: audit.session_id.clone(),
            approval_id: audit.approval_id,
            unit_of_work: Mutex::default(),
            max_disclosed: Mutex::new(Classification::Public),
            summary: Mutex::default(),
        }))
    }

    /// A context for the same caller, which has read nothing and is never committed.
    pub fn fork(&self) -> Self {
        Self::new(&self.app, &self.caller)
    }

    /// For a further transaction of the same call, which keeps its session and its approval.
    pub fn derive_audit(&self, operation: &'static str) -> AuditContext {
        AuditContext {
            approval_id: self.approval_id,
            ..AuditContext::new(operation).with_session(self.session_id.as_deref())
        }
    }

    pub fn generate_id(&self) -> Uuid {
        self.app.clock.generate_id()
    }

    /// The time until the response is due. For a worker it is always `RESPONSE_TIMEOUT`.
    pub fn get_remaining_time(&self) -> Duration {
        let elapsed = self
            .caller
            .request_started_at
            .map_or_default(|started_at| self.app.clock.now() - started_at);
        (RESPONSE_TIMEOUT - elapsed)
            .clamp(SignedDuration::ZERO, RESPONSE_TIMEOUT)
            .unsigned_abs()
    }

    /// The non-public networks and roles that the operator allows for the caller's organisation.
    pub fn get_egress_allowlist(&self) -> EgressAllowlist {
        self.app
            .get_state::<EgressPolicy>()
            .get_allowlist(self.caller.org())
    }

    pub fn author(&self) -> Author {
        Author {
            caller: self.caller.clone(),
            now: self.now,
        }
    }

    pub fn attribution(&self) -> Attribution {
        self.author().attribution()
    }

    /// A query of the organisation's `partition` in the records table.
    pub fn build_query(&self, partition: &str) -> Query {
        Query::on_table(
            &self.app.store.tables.records,
            self.caller.tenant().format_partition(partition),
        )
    }

    fn build_key<R: Record>(&self, id: impl Display) -> Key {
        R::storage_key(&id.to_string()).resolve(self.caller.tenant())
    }

    /// A consistent read with no clearance check. A later `put` fails if the record has changed.
    pub async fn find_unchecked<R: Record>(&self, id: impl Display) -> Result<Option<R>> {
        let key = self.build_key::<R>(id);
        // Boxed, so that the SDK's large future is not part of every handler's.
        Box::pin(self.load_item(&key)).await?;
        lock(&self.unit_of_work)
            .get_item(&key)
            .flatten()
            .map(|item| R::decode_at(item, self.now))
            .transpose()
    }

    async fn load_item(&self, key: &Key) -> Result<()> {
        if lock(&self.unit_of_work).get_item(key).is_some() {
            return Ok(());
        }
        let item = self.app.store.get_record_item(key).await?;
        lock(&self.unit_of_work).track_read(key.clone(), item)
    }

    /// Reads records in one round trip, so that later reads of them need none.
    pub async fn prefetch<R: Record>(&self, ids: &[impl Display]) -> Result<()> {
        Box::pin(
            self.prefetch_keys(
                ids.iter()
                    .map(|id| R::storage_key(&id.to_string()))
                    .collect(),
            ),
        )
        .await
    }

    /// As `prefetch`, for records of several kinds.
    pub async fn prefetch_keys(&self, keys: Vec<RelativeKey>) -> Result<()> {
        let keys: Vec<_> = keys
            .iter()
            .map(|key| key.resolve(self.caller.tenant()))
            .unique()
            .filter(|key| lock(&self.unit_of_work).get_item(key).is_none())
            .collect();
        let mut items = self.app.store.get_record_items(&keys).await?;
        let mut unit_of_work = lock(&self.unit_of_work);
        keys.into_iter()
            .try_for_each(|key| unit_of_work.track_read(key.clone(), items.remove(&key)))
    }

    /// Reads records that will not be changed, in the order of `ids`, which must be distinct.
    pub async fn batch_get_untracked<R: Record>(&self, ids: &[impl Display]) -> Result<Vec<R>> {
        let keys: Vec<_> = ids.iter().map(|id| self.build_key::<R>(id)).collect();
        let items = self.app.store.get_record_items(&keys).await?;
        self.decode_records(keys.iter().filter_map(|key| items.get(key)))
    }

    pub fn decode_records<'a, R: Record>(
        &self,
        items: impl IntoIterator<Item = &'a Item>,
    ) -> Result<Vec<R>> {
        items
            .into_iter()
            .map(|item| R::decode_at(item, self.now))
            .collect()
    }

    /// The record that the input's `field` names, if it is within the caller's clearance.
    pub async fn fetch_visible<R: Record>(
        &self,
        field: &'static str,
        id: impl Display,
    ) -> Result<R> {
        self.find_unchecked::<R>(id)
            .await?
            .filter(|record| self.is_visible(record))
            .ok_or(Error::record_not_found(field, R::KIND))
    }

    /// As `fetch_visible`, for an optional `field`.
    pub async fn fetch_optional<R: Record>(
        &self,
        field: &'static str,
        id: Option<Uuid>,
    ) -> Result<Option<R>> {
        let Some(id) = id else { return Ok(None) };
        self.fetch_visible(field, id).await.map(Some)
    }

    /// A record that another record refers to, with no clearance check.
    pub async fn fetch_referenced<R: Record>(&self, id: impl Display) -> Result<R> {
        self.find_unchecked(id)
            .await?
            .ok_or_else(|| Error::internal(format!("a referenced {} is missing", R::KIND)))
    }

    /// As `fetch_visible`, for the record that the response shows and that the audit record is about.
    pub async fn fetch_for_response<R: Record>(
        &self,
        field: &'static str,
        id: impl Display,
    ) -> Result<R> {
        let record: R = self.fetch_visible(field, id).await?;
        self.disclose_record(&record);
        self.set_audit_subject(record.id());
        Ok(record)
    }

    pub fn is_visible<R: Record>(&self, record: &R) -> bool {
        record.classification() <= self.caller.clearance()
    }

    /// Notes that the response holds data of this `classification`.
    pub fn raise_max_disclosed(&self, classification: Classification) {
        let mut max_disclosed = lock(&self.max_disclosed);
        *max_disclosed = classification.max(*max_disclosed);
    }

    /// Notes that the response holds `record`, and data of its classification.
    pub fn disclose_record<R: Record>(&self, record: &R) {
        self.raise_max_disclosed(record.classification());
        self.add_disclosure(record);
    }

    /// Lists `record` in the audit record's `disclosed`. By itself, this suits a record that the caller wrote.
    pub fn add_disclosure<R: Record>(&self, record: &R) {
        if let Some(id) = record
            .id()
            .parse()
            .ok()
            .filter(|_| R::IS_CLASSIFIED && self.caller.is_agent())
        {
            let kind = R::KIND.to_owned();
            lock(&self.summary).disclosures.push(Disclosure {
                kind,
                classification: record.classification(),
                id,
            });
        }
    }

    pub fn list_disclosures(&self) -> Vec<Disclosure> {
        lock(&self.summary).disclosures.clone()
    }

    /// For a response that is stored, or that replaces the handler's. Returns the earlier list.
    pub fn replace_disclosures(&self, disclosures: Vec<Disclosure>) -> Vec<Disclosure> {
        std::mem::replace(&mut lock(&self.summary).disclosures, disclosures)
    }

    /// Stages the history pointers of an audit record of format 1, which was written without them.
    pub fn add_history_pointers(&self, record: &AuditRecord) {
        lock(&self.unit_of_work)
            .staged
            .pointers
            .extend(record.list_history_pointers(&self.caller));
    }

    pub fn get_max_disclosed(&self) -> Classification {
        *lock(&self.max_disclosed)
    }

    /// For a handler that determines the operation's name or outcome.
    pub fn replace_audit_context(&self, audit: AuditContext) {
        lock(&self.summary).audit = Some(audit);
    }

    /// The default subject is the first changed record.
    pub fn set_audit_subject(&self, subject: impl Display) {
        lock(&self.summary).subject = Some(subject.to_string());
    }

    /// Makes the commit fail with a conflict if the organisation's `partition` has items.
    pub fn require_empty_partition(&self, partition: &str) {
        lock(&self.unit_of_work).staged.empty_partition =
            Some(self.caller.tenant().format_partition(partition));
    }

    /// Frees the memory of a context that is never committed. Later reads still see its updates.
    pub fn compact(&self) -> Result<()> {
        lock(&self.unit_of_work).compact()
    }

    /// Whether the staged writes fit one transaction, together with an audit record and its payload.
    pub fn fits_transaction(&self) -> bool {
        lock(&self.unit_of_work).staged.fits_transaction(2)
    }

    /// Unstages every write. The audit record is still written.
    pub fn discard_changes(&self) {
        *lock(&self.unit_of_work) = UnitOfWork::default();
    }

    /// Folds `items` into `state` with `stage`, until one would exceed the transaction's capacity. That
    /// one is unstaged, unless it is the first. Returns how many were staged, and the state after them.
    pub async fn stage_while_fits<'a, T, S: Clone, F: Future<Output = Result<S>>>(
        &self,
        items: &'a [T],
        mut state: S,
        stage: impl Fn(S, &'a T) -> F,
    ) -> Result<(usize, S)> {
        for (index, item) in items.iter().enumerate() {
            let savepoint = lock(&self.unit_of_work).staged.clone();
            let next_state = stage(state.clone(), item).await?;
            let staged = &mut lock(&self.unit_of_work).staged;
            let audit_record_count = if self.records_each_change {
                staged.list_changes().count().max(1)
            } else {
                1
            };
            // One more item is for the payload.
            if index > 0 && !staged.fits_transaction(audit_record_count + 1) {
                *staged = savepoint;
                return Ok((index, state));
            }
            state = next_state;
        }
        Ok((items.len(), state))
    }
}

/// Repeats `read` in a new context until `is_done`, or until the response is due.
pub async fn poll_until<T, F: Future<Output = Result<T>>>(
    context: &OperationContext,
    read: impl Fn(OperationContext) -> F,
    is_done: impl Fn(&T) -> bool,
) -> Result<T> {
    let started_at = Instant::now();
    loop {
        let record = read(context.fork()).await?;
        if is_done(&record) || context.get_remaining_time().is_zero() {
            return Ok(record);
        }
        tokio::time::sleep(
            (started_at.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_millis(500)),
        )
        .await;
    }
}
