//! Who a caller is: users, their sessions, and the identity of the current request.

mod session;
mod user;

pub use session::{end_session, start_session, verify_user_credential};
pub use user::{UserAccess, UserProfile, UserStatus, hash_sub};

use crate::prelude::*;

define_operations! {
    WHO_AM_I: NoInput => Identity =
        Operation::read("who_am_i", get_identity,
            "Get the caller's identity and permissions.")
            .get("/auth/me")
            .allow_api_keys(RequiredCapability::None)
        .allow_all_roles();
}

pub fn build_feature() -> Feature {
    Feature::new(list_operations())
        .with_kind::<UserProfile>()
        .with_kind::<UserAccess>()
        .with_kind::<session::Session>()
        .with_hooks(&user::UserHooks)
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    #[serde(flatten)]
    pub actor: Actor,
    pub org_id: String,
    /// Null for an agent.
    pub sub: Option<String>,
    /// Null for an agent.
    pub role: Option<Role>,
    /// Null for a user.
    pub capabilities: Option<Vec<String>>,
    pub clearance: Classification,
}

async fn get_identity(context: OperationContext, _: NoInput) -> Result<Identity> {
    let actor = context.caller.actor();
    let capabilities = context
        .caller
        .agent()
        .map(|agent| agent.capabilities.clone());
    Ok(Identity {
        sub: actor.is_user().then(|| actor.id.clone()),
        actor,
        org_id: context.caller.org().to_owned(),
        role: context.caller.role(),
        capabilities,
        clearance: context.caller.clearance(),
    })
}
