//! The audit record, and its item in the interactions table.

use model::{policy::PolicyMatch, string_enum};

use super::{
    payload::{MAX_PAYLOAD_BYTES, Payload},
    texts::{TEXT_ATTRIBUTE, Texts},
};
use crate::{
    auth::{Actor, Caller, GrantReference},
    clock::Clock,
    prelude::*,
    store::{
        tables::{BY_ACTOR, BY_SESSION, BY_SUBJECT},
        *,
    },
};

/// A partition takes 1,000 writes a second.
pub const SHARD_COUNT: u128 = 16;
/// Set on an audit record that has the id of the record that it created. Such a record is found by
/// its key, which saves a write to the subject index.
pub const CREATED_ID_ATTRIBUTE: &str = "made";
pub const ARGUMENTS_POINTER: &str = "/arguments_sha256";
pub const RESULT_POINTER: &str = "/result_sha256";
const POLICIES_POINTER: &str = "/policies";
pub const SESSION_POINTER: &str = "/session_id";
/// A record must fit an item of the sealed log, and one of the interactions table together with its texts.
const MAX_RECORD_BYTES: usize = 340_000;

/// What an audit record's call may have changed. The actor index can filter by it.
#[derive(Clone, Copy, PartialEq)]
pub enum ChangeScope {
    Records,
    /// Another system.
    External,
}

impl ChangeScope {
    pub const ATTRIBUTE: &str = "changed";

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Records => "y",
            Self::External => "external",
        }
    }
}

string_enum!(ExternalEffect { Write, Read });

/// The fields that only the records of a call to another system have.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct ExternalCallFields {
    /// Set on the intent record, which is written before the call is sent. `read` means that the tool declares itself read-only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<ExternalEffect>,
    /// Set on the result record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub intent_id: Option<Uuid>,
    /// The SHA-256 of the result's JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result_sha256: Option<String>,
    /// The policies that matched the call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<PolicyMatch>,
}

/// The fields of an audit record that are known before its transaction runs.
#[derive(Clone, Default)]
pub struct AuditContext {
    pub operation: &'static str,
    /// Replaces `operation` in the record, for a tool of another system.
    pub external_operation: Option<String>,
    pub external: ExternalCallFields,
    pub session_id: Option<String>,
    pub arguments_sha256: Option<String>,
    pub payload: Option<Payload>,
    pub outcome: &'static str,
    /// For a rejection, whose transaction names no subject.
    pub subject: Option<Uuid>,
    pub count: Option<u64>,
    pub approval_id: Option<Uuid>,
    /// Writes a record even if nothing changed.
    pub always_record: bool,
    /// Writes one record for each changed record, so that each has its own history.
    pub records_each_change: bool,
}

/// The fields of an audit record that are known once its handler has run.
#[derive(Default)]
pub struct TransactionSummary {
    /// Without a subject here or in the `AuditContext`, the first changed record is the subject.
    pub subject: Option<String>,
    pub changes: Vec<Change>,
    pub disclosures: Vec<Disclosure>,
    /// Stores no text of the old values in `changes`, because they are being redacted.
    pub erases_old_values: bool,
    /// Replaces the transaction's `AuditContext`.
    pub audit: Option<AuditContext>,
}

/// A record that a response contains.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Disclosure {
    pub kind: String,
    pub classification: Classification,
    pub id: Uuid,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct DisclosedGroup {
    pub kind: String,
    pub classification: Classification,
    pub count: usize,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct AuditRecord {
    /// The format's version.
    pub v: i64,
    pub id: Uuid,
    pub at: Time,
    pub org: String,
    pub actor: Actor,
    /// Set if the agent called with an access token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<GrantReference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_id: Option<String>,
    pub operation: String,
    /// The id of the record that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// `ok`, or the error's code.
    pub outcome: String,
    /// The SHA-256 of the arguments, as compact JSON with sorted keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments_sha256: Option<String>,
    /// How many requests it stands for, when they were rejected by the rate limit or by authentication.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The approval under which it ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_id: Option<Uuid>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// The id of each finding, ticket, piece of evidence, scan and call in the response to an agent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disclosed: Vec<Uuid>,
    /// The kinds and classifications of `disclosed`, in its order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disclosed_groups: Vec<DisclosedGroup>,
    #[serde(flatten)]
    pub external: ExternalCallFields,
}

impl AuditRecord {
    /// Reads an item of the interactions table, with its free text.
    pub fn decode(item: &Item) -> Result<Self> {
        let mut record: Value = item.parse_body()?;
        if record["v"] != 1 {
            Texts::from_item(item)?.restore(&mut record)?;
        }
        Ok(serde_json::from_value(record)?)
    }

    pub fn list_disclosures(&self) -> impl Iterator<Item = (&DisclosedGroup, Uuid)> {
        self.disclosed_groups
            .iter()
            .flat_map(|group| std::iter::repeat_n(group, group.count))
            .zip(self.disclosed.iter().copied())
    }

    /// The pointers that let a changed record's history find this one, which is indexed only by its subject.
    pub(crate) fn list_history_pointers(&self, caller: &Caller) -> impl Iterator<Item = Key> {
        let changes = self
            .changes
            .iter()
            .filter(|change| Some(&change.id) != self.subject.as_ref());
        let policies = self
            .external
            .policies
            .iter()
            .filter(|_| self.external.intent_id.is_none());
        let ids = changes
            .map(|change| change.id.clone())
            .chain(policies.map(|policy| format_policy_history_id(&policy.name)));
        ids.map(|id| {
            caller
                .tenant()
                .build_key(&format_history_partition(&id), self.id)
        })
    }

    /// Returns the JSON that is sealed, and the texts that it has salted hashes of.
    fn split_texts(&self) -> Result<(String, Texts)> {
        let mut pointers = [
            SESSION_POINTER,
            ARGUMENTS_POINTER,
            RESULT_POINTER,
            POLICIES_POINTER,
            "/grant/client",
        ]
        .map(String::from)
        .to_vec();
        for (index, change) in self.changes.iter().enumerate() {
            let is_plain = |name: &str| change.spec.is_some_and(|spec| (spec.is_plain)(name));
            for name in change.new.keys().filter(|name| !is_plain(name)) {
                let name = name.replace('~', "~0").replace('/', "~1");
                pointers
                    .extend(["old", "new"].map(|side| format!("/changes/{index}/{side}/{name}")));
            }
        }
        let mut body = serde_json::to_value(self)?;
        let mut texts = Texts::default();
        pointers
            .into_iter()
            .for_each(|pointer| texts.extract(&mut body, pointer));
        Ok((body.to_string(), texts))
    }

    pub(crate) fn build_item(&self, caller: &Caller, erases_old_values: bool) -> Result<Item> {
        let (body, mut texts) = self.split_texts()?;
        texts
            .0
            .retain(|pointer, _| !(erases_old_values && pointer.contains("/old/")));
        let texts = (!texts.0.is_empty())
            .then(|| serde_json::to_string(&texts))
            .transpose()?;
        if body.len() + texts.as_ref().map_or(0, String::len) > MAX_RECORD_BYTES {
            bail!(
                TooLarge,
                "this change is too large for one audit record; make it in parts"
            );
        }
        let index_value = |name: &str| string_value(caller.tenant().format_partition(name));
        let mut attributes = vec![
            ("body", string_value(body)),
            (BY_ACTOR.name, index_value(&format_actor_key(&self.actor))),
        ];
        attributes.extend(texts.map(|texts| (TEXT_ATTRIBUTE, string_value(texts))));
        attributes.extend(
            self.session_id
                .as_ref()
                .map(|session_id| (BY_SESSION.name, index_value(session_id))),
        );
        attributes.extend(self.subject.as_ref().map(|subject| {
            match *subject == self.id.to_string() {
                true => (CREATED_ID_ATTRIBUTE, string_value(subject)),
                false => (BY_SUBJECT.name, index_value(subject)),
            }
        }));
        let change_scope = match self.external.effect.is_some() || self.external.intent_id.is_some()
        {
            true => Some(ChangeScope::External),
            false => (!self.changes.is_empty()).then_some(ChangeScope::Records),
        };
        attributes.extend(
            change_scope.map(|scope| (ChangeScope::ATTRIBUTE, string_value(scope.as_str()))),
        );
        Ok(build_record_key(caller, self.id).build_item(attributes))
    }
}

impl AuditContext {
    pub fn new(operation: &'static str) -> Self {
        Self {
            operation,
            outcome: "ok",
            ..Self::default()
        }
    }

    pub fn with_session(self, session_id: Option<&str>) -> Self {
        Self {
            session_id: session_id.map(str::to_owned),
            ..self
        }
    }

    /// Commits to `arguments` and, if `caller` is an agent, stores them.
    pub fn with_arguments(self, caller: &Caller, arguments: &Value) -> Self {
        let (payload, hash) = Payload::new(arguments, MAX_PAYLOAD_BYTES);
        Self {
            arguments_sha256: Some(hash),
            payload: caller.agent().map(|_| payload),
            ..self
        }
    }

    pub fn with_record_for_each_change(self) -> Self {
        Self {
            records_each_change: true,
            ..self
        }
    }

    pub(crate) fn build_record(
        &self,
        caller: &Caller,
        id: Uuid,
        summary: TransactionSummary,
    ) -> AuditRecord {
        let TransactionSummary {
            subject,
            changes,
            mut disclosures,
            ..
        } = summary;
        let subject = subject.or(self.subject.map(|id| id.to_string()));
        disclosures.sort();
        let groups = disclosures.chunk_by(|left, right| {
            (&left.kind, left.classification) == (&right.kind, right.classification)
        });
        let build_group = |group: &[Disclosure]| DisclosedGroup {
            kind: group[0].kind.clone(),
            classification: group[0].classification,
            count: group.len(),
        };
        AuditRecord {
            v: FORMAT_VERSION,
            id,
            at: Time::from_uuid(id),
            org: caller.org().to_owned(),
            actor: caller.actor(),
            grant: caller.agent().and_then(|agent| agent.grant.clone()),
            session_id: self.session_id.clone(),
            operation: self
                .external_operation
                .clone()
                .unwrap_or_else(|| self.operation.to_owned()),
            external: self.external.clone(),
            subject: subject.or_else(|| changes.first().map(|change| change.id.clone())),
            outcome: self.outcome.to_owned(),
            arguments_sha256: self.arguments_sha256.clone(),
            count: self.count,
            approval_id: self.approval_id,
            changes,
            disclosed: disclosures.iter().map(|disclosure| disclosure.id).collect(),
            disclosed_groups: groups.map(build_group).collect(),
        }
    }
}

/// Writes an audit record that accompanies no change.
pub async fn write_standalone_record(
    store: &Store,
    clock: &Clock,
    caller: &Caller,
    audit: &AuditContext,
) -> Result<()> {
    store
        .put_if_absent(
            &store.tables.interactions,
            audit
                .build_record(caller, clock.generate_id(), TransactionSummary::default())
                .build_item(caller, false)?,
        )
        .await
}

pub fn get_shard(id: Uuid) -> u128 {
    id.as_u128() % SHARD_COUNT
}

pub fn build_record_key(caller: &Caller, id: Uuid) -> Key {
    caller.tenant().build_key(&get_shard(id).to_string(), id)
}

/// The items of the audit records that exist, in the order of `ids`, which must be distinct.
pub async fn load_audit_items(store: &Store, caller: &Caller, ids: &[Uuid]) -> Result<Vec<Item>> {
    let keys = ids
        .iter()
        .map(|&id| build_record_key(caller, id))
        .collect_vec();
    let mut items = store.batch_get(&store.tables.interactions, &keys).await?;
    Ok(keys.iter().filter_map(|key| items.remove(key)).collect())
}

/// The partition of the records table that holds the history pointers of `record_id`.
pub fn format_history_partition(record_id: &str) -> String {
    format!("history#{record_id}")
}

/// The id under which history pointers list the calls that the policy `name` matched.
pub fn format_policy_history_id(name: &str) -> String {
    format!("matches#{name}")
}

pub fn format_actor_key(actor: &Actor) -> String {
    format!("{}:{}", actor.kind, actor.id)
}

/// The query of the shard that holds the audit record `id`.
pub fn build_shard_query(store: &Store, caller: &Caller, id: Uuid) -> Query {
    Query::on_table(
        &store.tables.interactions,
        caller.tenant().format_partition(&get_shard(id).to_string()),
    )
}

/// The queries that together return all audit records of the caller's organisation.
pub fn build_shard_queries(store: &Store, caller: &Caller) -> impl Iterator<Item = Query> {
    (0..SHARD_COUNT).map(|shard| build_shard_query(store, caller, Uuid::from_u128(shard)))
}
