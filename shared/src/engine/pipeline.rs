//! The request pipeline. The transport has read the body and authenticated the caller. Then:
//!
//! rate limit → authorize → validate → approval → handler → commit with audit record → response

use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture, Shared, join3, try_join},
};

use super::{
    app::App,
    context::OperationContext,
    idempotency::run_idempotent,
    operation::{Effect, Handler, Operation, Outcome, TypedOperation},
    validation::{reject_unknown_agent_field, validate_input},
};
use crate::{audit::AuditContext, auth::Caller, prelude::*, telemetry};

/// The timeout for writing the audit record of a store failure.
const FAILURE_AUDIT_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs in the operation's transaction, before its handler. An error rejects the call.
pub type Precondition =
    Box<dyn Fn(OperationContext) -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// A rate-limit permit that is being acquired.
type PendingPermit<'a> = Shared<BoxFuture<'a, Result<()>>>;

pub struct Invocation<'a> {
    pub operation: &'static Operation,
    /// Holds the error if the body could not be parsed, because a denial is reported first.
    pub arguments: Result<Value>,
    pub session_id: Option<&'a str>,
    pub precondition: Option<Precondition>,
}

impl Invocation<'_> {
    pub fn new(operation: &'static Operation, arguments: Result<Value>) -> Self {
        Self {
            operation,
            arguments,
            session_id: None,
            precondition: None,
        }
    }
}

impl App {
    /// Boxed, so that the pipeline is compiled once and not for each transport.
    pub fn invoke<'a>(
        &'a self,
        caller: &'a Caller,
        invocation: Invocation<'a>,
    ) -> BoxFuture<'a, Result<Outcome>> {
        self.run_pipeline(caller, invocation)
            .map(|result| result.inspect_err(telemetry::record_error))
            .boxed()
    }

    /// `invoke` with the operation's own types, for a user. Users' calls never wait for approval.
    pub async fn invoke_typed<I: Serialize, O: DeserializeOwned>(
        &self,
        caller: &Caller,
        operation: &'static TypedOperation<I, O>,
        input: I,
    ) -> Result<O> {
        let invocation = Invocation::new(operation, Ok(serde_json::to_value(input)?));
        Ok(serde_json::from_value(
            self.invoke(caller, invocation).await?.into_response(),
        )?)
    }

    async fn run_pipeline(&self, caller: &Caller, invocation: Invocation<'_>) -> Result<Outcome> {
        let Invocation {
            operation,
            arguments,
            session_id,
            precondition,
        } = invocation;
        telemetry::record_call(caller.agent_id(), operation.name);
        let subject = arguments.as_ref().ok().and_then(find_first_id);
        let mut audit = AuditContext {
            always_record: caller.is_agent()
                || caller.is_break_glass()
                || operation.effect != Effect::Read,
            records_each_change: operation.records_each_change,
            ..AuditContext::new(operation.name).with_session(session_id)
        };
        if let Ok(arguments) = &arguments {
            audit = audit.with_arguments(caller, &operation.select_logged_arguments(arguments));
        }

        // The permit's write overlaps the handler's reads. Nothing is committed without it.
        let authorization = operation.authorize(caller);
        let capability = authorization.as_ref().ok().copied().flatten();
        let permit = self.apply_rate_limit(caller, capability).boxed().shared();
        let call = async {
            authorization?;
            let arguments = arguments?;
            if caller.is_agent() {
                reject_unknown_agent_field(operation.input_schema(), &arguments)?;
            }
            let arguments = validate_input(operation.input_schema(), arguments)?;
            self.dispatch_call(
                caller,
                operation,
                &arguments,
                precondition.as_ref(),
                &audit,
                &permit,
            )
            .await
        };
        let result = call.await;
        permit.await?;

        match (result, &operation.post_commit) {
            (Ok(Outcome::Completed(response)), Some(post_commit)) => {
                post_commit(OperationContext::new(self, caller), response)
                    .await
                    .map(Outcome::Completed)
            }
            (Ok(outcome), _) => Ok(outcome),
            (Err(error), _) => Err(self
                .audit_rejection(caller, AuditContext { subject, ..audit }, error)
                .await),
        }
    }

    /// Acquires a rate-limit permit, and records the use of the key and of `capability`.
    pub async fn apply_rate_limit(&self, caller: &Caller, capability: Option<&str>) -> Result<()> {
        // Fills the cache for the commit.
        let retention =
            OptionFuture::from(caller.agent().map(|_| self.load_payload_retention(caller)));
        join3(
            self.acquire_permit(caller),
            self.record_usage(caller, capability),
            retention,
        )
        .await
        .0
    }

    async fn dispatch_call(
        &self,
        caller: &Caller,
        operation: &'static Operation,
        arguments: &Value,
        precondition: Option<&Precondition>,
        audit: &AuditContext,
        permit: &PendingPermit<'_>,
    ) -> Result<Outcome> {
        let approval_gate = self.registry().find_approval_gate(caller, operation);
        if operation.is_external() && approval_gate.is_none() {
            let response = self
                .run_external(caller, operation, arguments, audit, || permit.clone())
                .await?;
            return Ok(Outcome::Completed(response));
        }
        let stage_call = |context: OperationContext, arguments: Value| async move {
            if let Some(precondition) = precondition {
                precondition(context.clone()).await?;
            }
            let Some(gate) = approval_gate else {
                return operation
                    .run_handler(context, arguments)
                    .await
                    .map(Outcome::Completed);
            };
            (operation.try_deserialize_input)(arguments.clone())?;
            gate.stage_request(&context, operation, arguments)
                .map(Outcome::PendingApproval)
        };
        let attempt = |context| {
            try_join(
                permit.clone(),
                run_idempotent(context, operation, arguments.clone(), stage_call),
            )
        };
        Ok(self.run_transaction(caller, audit, attempt).await?.1)
    }

    /// Commits the intent of an external handler, once `acquire_permit` has succeeded, and then executes it.
    pub async fn run_external<F: Future<Output = Result<()>>>(
        &self,
        caller: &Caller,
        operation: &Operation,
        arguments: &Value,
        audit: &AuditContext,
        acquire_permit: impl Fn() -> F,
    ) -> Result<Value> {
        let Handler::External(stage_intent) = &operation.handler else {
            return Err(Error::internal(format!(
                "{} has no external handler",
                operation.name
            )));
        };
        let attempt =
            |context| try_join(acquire_permit(), stage_intent(context, arguments.clone()));
        let ((), execute) = self.run_transaction(caller, audit, attempt).await?;
        execute(OperationContext::for_attempt(self, caller, audit, false)).await
    }

    /// Rate-limits and audits a request that names no valid operation. Returns the error to respond with.
    pub async fn reject_request(
        &self,
        caller: &Caller,
        audit: AuditContext,
        error: Error,
    ) -> Error {
        telemetry::record_call(caller.agent_id(), audit.operation);
        let error = match self.apply_rate_limit(caller, None).await {
            Ok(()) => self.audit_rejection(caller, audit, error).await,
            Err(rate_limit_error) => rate_limit_error,
        };
        telemetry::record_error(&error);
        error
    }

    /// Returns `error`, or the error that prevented its audit record.
    pub async fn audit_rejection(
        &self,
        caller: &Caller,
        audit: AuditContext,
        error: Error,
    ) -> Error {
        let audit = AuditContext {
            outcome: error.code(),
            always_record: true,
            ..audit
        };
        let error = &error;
        let write = self.run_transaction(caller, &audit, |context| async move {
            for hooks in self.registry().hooks() {
                hooks.on_rejection(&context, error).await?;
            }
            Ok(())
        });
        if matches!(error, Error::Unavailable(_)) {
            let _ = tokio::time::timeout(FAILURE_AUDIT_TIMEOUT, write).await;
            return error.clone();
        }
        write.await.err().unwrap_or_else(|| error.clone())
    }
}

/// The first UUID in a field of `arguments` whose name ends in `_id`.
fn find_first_id(arguments: &Value) -> Option<Uuid> {
    arguments
        .as_object()?
        .iter()
        .filter(|(name, _)| name.ends_with("_id"))
        .find_map(|(_, id)| id.as_str()?.trim().parse().ok())
}
