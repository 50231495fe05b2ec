//! Evaluates an organisation's policies, which each instance compiles once for each revision.

use model::policy::{CompiledPolicies, PolicyCompiler, PolicyMatch, PolicyRequest};

use super::record::{Policy, PolicyRevision, load_policies};
use crate::prelude::*;

define_cache! {
    /// By organisation and revision.
    CompiledCache: (String, Uuid) => Arc<dyn CompiledPolicies>, 64
}

pub async fn find_policy_matches(
    context: &OperationContext,
    request: &PolicyRequest<'_>,
) -> Result<Vec<PolicyMatch>> {
    let revision = PolicyRevision::load(context).await?;
    if revision.policy_count == 0 {
        return Ok(Vec::new());
    }
    let compile = async {
        let sources = load_policies(context)
            .await?
            .iter()
            .map(Policy::to_source)
            .collect_vec();
        context
            .app
            .get_service::<dyn PolicyCompiler>()?
            .compile(&sources)
            .map_err(|_| Error::internal("a stored policy is invalid"))
    };
    let cache = &context.app.get_state::<CompiledCache>().0;
    let policies = cache
        .get_or_insert_async(&(context.caller.org().to_owned(), revision.id), compile)
        .await?;
    policies.find_matches(request).map_err(|_| {
        Error::Validation("the policies cannot be evaluated on these arguments".to_owned())
    })
}
