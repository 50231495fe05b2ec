//! Policies on the arguments of gateway calls. The `policy` crate evaluates them.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::classification::Classification;

crate::string_enum!(PolicyMode { Enforce, LogOnly });
crate::string_enum!(PolicyEffect {
    RequireApproval,
    Forbid
});

pub struct PolicySource {
    pub name: String,
    pub cedar: String,
    pub mode: PolicyMode,
}

/// A statement of a policy that matched a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PolicyMatch {
    pub name: String,
    pub effect: PolicyEffect,
    pub mode: PolicyMode,
    /// The statement's `@reason`.
    pub reason: Option<String>,
    /// Whether it counts as matched because it could not be evaluated.
    pub failed: bool,
}

pub struct PolicyRequest<'a> {
    pub agent_id: &'a str,
    pub agent_name: &'a str,
    pub agent_type: &'a str,
    /// From 0 to 1.
    pub trust_score: f64,
    pub highest_shown: Classification,
    pub server: &'a str,
    pub tool: &'a str,
    pub arguments: &'a Map<String, Value>,
}

pub trait CompiledPolicies: Send + Sync {
    fn find_matches(&self, request: &PolicyRequest) -> Result<Vec<PolicyMatch>, String>;
}

pub trait PolicyCompiler: Send + Sync {
    /// The error names the line of the first invalid statement.
    fn compile(&self, sources: &[PolicySource]) -> Result<Arc<dyn CompiledPolicies>, String>;
}
