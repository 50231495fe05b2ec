//! The policy record, and the revision of an organisation's policies.

use model::policy::{PolicyMode, PolicySource};

use crate::prelude::*;

const POLICY_PARTITION: &str = "policies";

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Policy {
    pub name: String,
    pub cedar: String,
    pub mode: PolicyMode,
    pub updated: Attribution,
    pub deleted: bool,
}

impl Policy {
    pub(super) fn to_source(&self) -> PolicySource {
        PolicySource {
            name: self.name.clone(),
            cedar: self.cedar.clone(),
            mode: self.mode,
        }
    }
}

impl Record for Policy {
    const KIND: &str = "policy";
    const AUDIT: Option<AuditSpec> = Some(AuditSpec {
        is_plain: |name| name == "mode",
        omitted: &["updated"],
        ..AuditSpec::DEFAULT
    });

    fn id(&self) -> String {
        self.name.clone()
    }

    fn storage_key(name: &str) -> RelativeKey {
        RelativeKey::new(POLICY_PARTITION, name)
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        Ok(IndexSpec {
            expires_at: self.deleted.then_some(self.updated.at + DAY),
            ..IndexSpec::default()
        })
    }
}

impl_passive_kind!(Policy);

pub async fn load_policies(context: &OperationContext) -> Result<Vec<Policy>> {
    let query = context.build_query(POLICY_PARTITION);
    let mut policies = context.query_records::<Policy>(query).await?;
    policies.retain(|policy| !policy.deleted);
    Ok(policies)
}

/// Changes with every policy. Each call reads it, so that a cached compilation is never stale.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PolicyRevision {
    pub(super) id: Uuid,
    pub(super) policy_count: usize,
}

impl PolicyRevision {
    pub(super) async fn load(context: &OperationContext) -> Result<Self> {
        Ok(context
            .find_unchecked(Self::KIND)
            .await?
            .unwrap_or_default())
    }
}

impl Record for PolicyRevision {
    const KIND: &str = "policy_revision";
    const AUDIT: Option<AuditSpec> = None;

    fn id(&self) -> String {
        Self::KIND.to_owned()
    }
}

impl_passive_kind!(PolicyRevision);
