//! Cedar policies on the arguments of gateway calls. They only forbid, or require approval.

mod cache;
mod record;

pub use cache::find_policy_matches;
use model::{
    policy::{PolicyCompiler, PolicyMode},
    text::is_slug,
};
use record::load_policies;
pub use record::{Policy, PolicyRevision};

use crate::prelude::*;

const MAX_POLICY_COUNT: usize = 200;

define_operations! {
    PUT_POLICY: NewPolicy => Policy =
        Operation::update("put_policy", put_policy,
            "Create or replace a policy. It applies from the next gateway call.")
            .put("/policies/{name}");
    LIST_POLICIES: Paging => PolicyList =
        Operation::read("list_policies", list_policies,
            "List policies, by name.")
            .get("/policies");
    GET_POLICY: PolicyName => Policy =
        Operation::read("get_policy", get_policy,
            "Get a policy. `GET /audit?policy=NAME` lists the calls that it matched.")
            .get("/policies/{name}");
    DELETE_POLICY: PolicyName => Policy =
        Operation::update("delete_policy", delete_policy,
            "Delete a policy.")
            .delete("/policies/{name}");
}

pub fn build_feature() -> Feature {
    Feature::new(list_operations())
        .with_kind::<Policy>()
        .with_kind::<PolicyRevision>()
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewPolicy {
    /// Up to 64 lower-case letters, digits, hyphens and underscores.
    pub name: String,
    /// One or more `forbid` statements.
    #[schemars(length(min = 1), extend("x-max-bytes" = 16_384))]
    pub cedar: String,
    /// Defaults to the policy's current mode, or to `enforce`. With `log_only`, a match is only recorded.
    pub mode: Option<PolicyMode>,
}

async fn put_policy(context: OperationContext, input: NewPolicy) -> Result<Policy> {
    let NewPolicy { name, cedar, mode } = input;
    if !is_slug(&name, 64) {
        bail_invalid!(
            "name",
            "must be up to 64 lower-case letters, digits, hyphens and underscores"
        );
    }
    let previous = context
        .find_unchecked::<Policy>(&name)
        .await?
        .filter(|policy| !policy.deleted);
    let mode = mode
        .or(previous.as_ref().map(|policy| policy.mode))
        .unwrap_or(PolicyMode::Enforce);
    let policy = Policy {
        name,
        cedar,
        mode,
        updated: context.attribution(),
        deleted: false,
    };
    let compiled = context
        .app
        .get_service::<dyn PolicyCompiler>()?
        .compile(&[policy.to_source()]);
    compiled.map_err(|problem| Error::invalid("cedar", format!("is invalid at {problem}")))?;
    store_policy(&context, &policy, isize::from(previous.is_none())).await?;
    Ok(policy)
}

async fn store_policy(
    context: &OperationContext,
    policy: &Policy,
    count_change: isize,
) -> Result<()> {
    let policy_count = PolicyRevision::load(context)
        .await?
        .policy_count
        .saturating_add_signed(count_change);
    if policy_count > MAX_POLICY_COUNT {
        bail!(
            Validation,
            "an organisation may have at most {MAX_POLICY_COUNT} policies"
        );
    }
    context.put(policy)?;
    context.put(&PolicyRevision {
        id: context.audit_record_id,
        policy_count,
    })
}

define_list!(PolicyList { policies: Policy });

async fn list_policies(context: OperationContext, paging: Paging) -> Result<PolicyList> {
    let page = paging.slice(load_policies(&context).await?)?;
    Ok(page
        .truncate_to_page_bytes(|policy| policy.cedar.len())
        .into())
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PolicyName {
    #[schemars(length(max = 200))]
    pub name: String,
}

async fn get_policy(context: OperationContext, input: PolicyName) -> Result<Policy> {
    context
        .find_unchecked::<Policy>(&input.name)
        .await?
        .filter(|policy| !policy.deleted)
        .ok_or(Error::record_not_found("name", Policy::KIND))
}

async fn delete_policy(context: OperationContext, input: PolicyName) -> Result<Policy> {
    let policy = Policy {
        deleted: true,
        updated: context.attribution(),
        ..get_policy(context.clone(), input).await?
    };
    store_policy(&context, &policy, -1).await.map(|()| policy)
}
