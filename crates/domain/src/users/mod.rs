//! Lists and disables users, and hands over their agents.

use crate::{
    agents::{Agent, format_user_partition},
    identity::{UserAccess, UserProfile, UserStatus, hash_sub},
    prelude::*,
};

const MAX_LISTED_AGENT_COUNT: usize = 100;

define_operations! {
    LIST_USERS: Paging => UserList =
        Operation::read("list_users", list_users,
            "List the users who have signed in, with the agents that they own or created.")
        .get("/users");

    UPDATE_USER: UserUpdate => User =
        Operation::external("update_user", stage_status, hand_over_agents,
            "Disable or enable a user, and optionally stop or reassign their agents.")
        .put("/users/{sub}");
}

pub fn build_feature() -> Feature {
    Feature::new(list_operations())
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct User {
    pub sub: String,
    pub name: Option<String>,
    pub email: Option<String>,
    /// As of the last sign-in.
    pub role: Option<Role>,
    pub status: UserStatus,
    pub signed_in_at: Option<Time>,
    /// The newest 100 of the agents that the user owns or created.
    pub agents: Vec<UserAgent>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UserAgent {
    pub id: Uuid,
    pub name: String,
    pub status: AgentStatus,
    pub owner: Option<String>,
}

define_list!(UserList { users: User });

/// Newest first.
pub async fn load_user_agents(
    context: &OperationContext,
    sub: &str,
    max_count: usize,
) -> Result<Vec<Agent>> {
    let query = context
        .build_query(&format_user_partition(sub))
        .descending();
    let mut pointers = context.merge_queries([query]);
    let mut agents = Vec::new();
    while agents.len() < max_count {
        let batch = pointers.take_items(MAX_LISTED_AGENT_COUNT).await?;
        let ids = batch
            .iter()
            .map(Item::get_sort_key)
            .collect::<Result<Vec<_>>>()?;
        let is_owned_or_created = |agent: &Agent| {
            agent.owner.as_deref() == Some(sub)
                || agent
                    .created_by
                    .as_ref()
                    .is_some_and(|actor| actor.id == sub)
        };
        agents.extend(
            context
                .batch_get_untracked::<Agent>(&ids)
                .await?
                .into_iter()
                .filter(is_owned_or_created),
        );
        if batch.len() < MAX_LISTED_AGENT_COUNT {
            break;
        }
    }
    agents.truncate(max_count);
    Ok(agents)
}

async fn build_user(
    context: &OperationContext,
    sub: String,
    profile: Option<UserProfile>,
) -> Result<User> {
    let (access, agents) = try_join!(
        UserAccess::load(context, &sub),
        load_user_agents(context, &sub, MAX_LISTED_AGENT_COUNT)
    )?;
    let agents = agents
        .into_iter()
        .map(|agent| UserAgent {
            id: agent.id,
            name: agent.name,
            status: agent.status,
            owner: agent.owner,
        })
        .collect();
    let (name, email, role, signed_in_at) = profile.map_or_default(|profile| {
        (
            profile.name,
            profile.email,
            profile.role,
            Some(profile.signed_in_at),
        )
    });
    Ok(User {
        sub,
        name,
        email,
        role,
        status: access.status,
        signed_in_at,
        agents,
    })
}

async fn list_users(context: OperationContext, paging: Paging) -> Result<UserList> {
    let Page { items, info } = context
        .list::<UserProfile>(ListFilter::default(), &paging)
        .await?;
    let users: Vec<_> = items
        .into_iter()
        .map(|profile| build_user(&context, profile.sub.clone(), Some(profile)))
        .collect();
    Ok(UserList {
        users: try_join_all(users).await?,
        page: info,
    })
}

/// A user's agents are those that they own, and those without an owner that they created.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UserUpdate {
    /// The user need not have signed in yet.
    #[schemars(length(min = 1, max = 255))]
    pub sub: String,
    pub status: Option<UserStatus>,
    /// Stops the user's agents.
    #[serde(default)]
    pub stop_agents: bool,
    /// Makes this the owner of the user's agents.
    #[schemars(length(max = 255), extend("x-token" = true))]
    pub reassign_agents_to: Option<String>,
}

async fn stage_status(context: OperationContext, input: UserUpdate) -> Result<UserUpdate> {
    if let Some(owner) = &input.reassign_agents_to
        && UserAccess::load(&context, owner).await?.status == UserStatus::Disabled
    {
        bail_invalid!("reassign_agents_to", "must not be a disabled user");
    }
    let access = UserAccess::load(&context, &input.sub).await?;
    if let Some(status) = input.status.filter(|&status| status != access.status) {
        if input.sub == context.caller.actor().id {
            bail!(
                Validation,
                "you cannot disable yourself; another admin must"
            );
        }
        context.put(&UserAccess {
            status,
            epoch: access.epoch + 1,
            ..access
        })?;
    }
    Ok(input)
}

/// Each agent has its own transaction, so a repeat finishes an interrupted call.
async fn hand_over_agents(context: OperationContext, input: UserUpdate) -> Result<User> {
    let UserUpdate {
        sub,
        stop_agents,
        reassign_agents_to,
        ..
    } = &input;
    let is_owned = |agent: &Agent| agent.owner.as_ref().is_none_or(|owner| owner == sub);
    if *stop_agents || reassign_agents_to.is_some() {
        for id in load_user_agents(&context, sub, usize::MAX)
            .await?
            .into_iter()
            .map(|agent| agent.id)
        {
            let stage_handover = |context: OperationContext| async move {
                let Some(mut agent) = context.find_unchecked::<Agent>(id).await?.filter(is_owned)
                else {
                    return Ok(());
                };
                if *stop_agents && agent.status != AgentStatus::Inactive {
                    agent.stop(&context)?;
                }
                agent.set_owner(reassign_agents_to.clone().or(agent.owner.clone()));
                context.put(&Agent {
                    updated_at: context.now,
                    ..agent
                })
            };
            context
                .app
                .run_transaction(
                    &context.caller,
                    &context.derive_audit("update_user"),
                    stage_handover,
                )
                .await?;
        }
    }
    build_user(
        &context,
        sub.clone(),
        context.find_unchecked(hash_sub(sub)).await?,
    )
    .await
}
