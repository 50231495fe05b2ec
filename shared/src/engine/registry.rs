//! Every operation, record kind and hook of the product.

use futures::future::BoxFuture;
use model::text::{quote_truncated, suggest_name};

use super::{
    app::App,
    context::OperationContext,
    hooks::{ApprovalGate, Hooks},
    idempotency::IdempotencyRecord,
    operation::{Operation, Route},
    record_kind::{KindEntry, RecordKind},
};
use crate::{auth::Caller, clock::Clock, prelude::*, store::Store};

type RetentionFn = fn(OperationContext) -> BoxFuture<'static, Result<SignedDuration>>;

type CapabilityFilterFn =
    fn(OperationContext, Vec<String>) -> BoxFuture<'static, Result<Vec<String>>>;

/// What one feature registers.
#[derive(Default)]
pub struct Feature {
    pub operations: Vec<&'static Operation>,
    pub record_kinds: Vec<KindEntry>,
    pub hooks: Vec<&'static dyn Hooks>,
    pub approval_gate: Option<&'static dyn ApprovalGate>,
    /// Returns how long payloads are stored. Every call of an agent needs it, so it must be cached.
    pub load_payload_retention: Option<RetentionFn>,
    /// Returns those of the given names that are capabilities for another system's tools.
    pub filter_external_capabilities: Option<CapabilityFilterFn>,
}

impl Feature {
    pub fn new(operations: Vec<&'static Operation>) -> Self {
        Self {
            operations,
            ..Self::default()
        }
    }

    pub fn with_kind<R: RecordKind>(mut self) -> Self {
        self.record_kinds.push(KindEntry::new::<R>());
        self
    }

    pub fn with_hooks(mut self, hooks: &'static dyn Hooks) -> Self {
        self.hooks.push(hooks);
        self
    }
}

#[derive(Default)]
pub struct Registry(Feature);

impl Registry {
    pub fn new(features: impl IntoIterator<Item = Feature>) -> Self {
        let mut all = Feature::default().with_kind::<IdempotencyRecord>();
        for feature in features {
            all.operations.extend(feature.operations);
            all.record_kinds.extend(feature.record_kinds);
            all.hooks.extend(feature.hooks);
            all.approval_gate = all.approval_gate.or(feature.approval_gate);
            all.load_payload_retention = all
                .load_payload_retention
                .or(feature.load_payload_retention);
            all.filter_external_capabilities = all
                .filter_external_capabilities
                .or(feature.filter_external_capabilities);
        }
        Self(all)
    }

    pub fn operations(&self) -> impl Iterator<Item = &'static Operation> {
        self.0.operations.iter().copied()
    }

    pub fn routes(&self) -> impl Iterator<Item = (&'static Operation, &'static Route)> {
        self.operations()
            .filter_map(|operation| Some((operation, operation.route.as_ref()?)))
    }

    pub fn tools(&self) -> impl Iterator<Item = &'static Operation> {
        self.operations().filter(|operation| operation.is_tool)
    }

    /// Every `grc.` capability that an agent can hold.
    pub fn capabilities(&self) -> impl Iterator<Item = &'static str> {
        self.operations()
            .map(|operation| operation.name)
            .filter(|name| name.starts_with("grc."))
    }

    pub fn hooks(&self) -> &[&'static dyn Hooks] {
        &self.0.hooks
    }

    /// The gate, if this call must wait for an approval.
    pub fn find_approval_gate(
        &self,
        caller: &Caller,
        operation: &Operation,
    ) -> Option<&'static dyn ApprovalGate> {
        self.0
            .approval_gate
            .filter(|gate| gate.is_required(caller, operation))
    }

    pub fn find_operation(&self, name: &str) -> Result<&'static Operation> {
        self.operations()
            .find(|operation| operation.name == name)
            .ok_or_else(|| {
                Error::MethodNotFound(format!("there is no operation {}", quote_truncated(name)))
            })
    }

    /// For an unknown `name`, the error suggests only tools that `caller` may call.
    pub fn find_tool(&self, name: &str, caller: Option<&Caller>) -> Result<&'static Operation> {
        self.tools()
            .find(|tool| strip_tool_prefix(tool.name) == strip_tool_prefix(name))
            .ok_or_else(|| {
                let allowed = self
                    .tools()
                    .filter(|tool| caller.is_none_or(|caller| tool.authorize(caller).is_ok()));
                let suggestion = suggest_name(name, allowed.map(|tool| tool.name));
                Error::MethodNotFound(format!(
                    "there is no tool {}.{suggestion}",
                    quote_truncated(name)
                ))
            })
    }

    pub fn record_kinds(&self) -> &[KindEntry] {
        &self.0.record_kinds
    }

    pub fn find_kind(&self, name: &str) -> Result<KindEntry> {
        self.record_kinds()
            .iter()
            .copied()
            .find(|kind| kind.name == name)
            .ok_or_else(|| Error::internal(format!("the record kind {name:?} is not registered")))
    }
}

/// Removes `grc.`, or the `grc_` that MCP clients show.
pub fn strip_tool_prefix(name: &str) -> Option<&str> {
    name.trim().strip_prefix("grc")?.strip_prefix(['.', '_'])
}

impl App {
    pub fn new(store: Store, clock: Arc<Clock>, registry: Arc<Registry>) -> Self {
        Self::from_parts(store, clock).with_service(registry)
    }

    pub async fn load_payload_retention(&self, caller: &Caller) -> Result<SignedDuration> {
        match self.registry().0.load_payload_retention {
            Some(load) => load(OperationContext::new(self, caller)).await,
            None => Ok(SignedDuration::ZERO),
        }
    }

    pub async fn filter_external_capabilities(
        &self,
        caller: &Caller,
        mut names: Vec<String>,
    ) -> Result<Vec<String>> {
        names.retain(|name| name.contains('.') && strip_tool_prefix(name).is_none());
        match self.registry().0.filter_external_capabilities {
            Some(filter) if !names.is_empty() => {
                filter(OperationContext::new(self, caller), names).await
            }
            _ => Ok(Vec::new()),
        }
    }

    pub fn registry(&self) -> Arc<Registry> {
        self.get_state()
    }
}
