//! The points at which features attach to the pipeline.

use async_trait::async_trait;
use model::user::UserClaims;

use super::{app::App, context::OperationContext, operation::Operation};
use crate::{auth::Caller, prelude::*};

#[async_trait]
pub trait Hooks: Sync {
    async fn after_user_authentication(
        &self,
        _app: &App,
        _caller: &Caller,
        _claims: &UserClaims,
    ) -> Result<()> {
        Ok(())
    }

    /// Stages the same raise for the records that derive their classification from the record `id`.
    async fn on_classification_raise(
        &self,
        _context: &OperationContext,
        _id: Uuid,
        _classification: Classification,
    ) -> Result<()> {
        Ok(())
    }

    /// Runs after the handler. It may stage writes.
    async fn before_commit(&self, _context: &OperationContext) -> Result<()> {
        Ok(())
    }

    /// Runs in the transaction that writes a rejection's audit record. It may stage writes.
    async fn on_rejection(&self, _context: &OperationContext, _error: &Error) -> Result<()> {
        Ok(())
    }
}

pub trait ApprovalGate: Sync {
    fn is_required(&self, caller: &Caller, operation: &Operation) -> bool;

    /// Stages a request for approval in place of the call, and returns the response.
    fn stage_request(
        &self,
        context: &OperationContext,
        operation: &Operation,
        arguments: Value,
    ) -> Result<Value>;
}
