//! Attaches `highest_shown` and trust to the request pipeline.

use super::{caller_checks::raise_highest_shown, trust::record_violation};
use crate::prelude::*;

pub struct AgentHooks;

#[async_trait]
impl Hooks for AgentHooks {
    async fn before_commit(&self, context: &OperationContext) -> Result<()> {
        raise_highest_shown(context, context.get_max_disclosed()).await
    }

    async fn on_rejection(&self, context: &OperationContext, error: &Error) -> Result<()> {
        record_violation(context, error).await
    }
}
