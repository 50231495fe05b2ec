//! `countersign user`.

use domain::{identity::UserStatus, users::*};

use super::prelude::*;

#[derive(Subcommand)]
pub enum UserCommand {
    /// List the users who have signed in
    List,
    /// Reject a user's tokens, sessions and OAuth grants, and list their agents
    Disable {
        sub: String,
        /// Also stop their agents
        #[arg(long)]
        stop_agents: bool,
        /// Also give their agents this owner
        #[arg(long, value_name = "SUB")]
        reassign_agents_to: Option<String>,
    },
    /// Let a disabled user sign in again
    Enable { sub: String },
}

impl UserCommand {
    pub async fn run(self) -> Result<()> {
        let client = Client::from_env()?;
        let update = match self {
            Self::List => {
                let users = client.list_all(&LIST_USERS, &Paging::default()).await?;
                return print_line(format_table(
                    &users,
                    &columns!(User: sub, name, email, role, status, signed_in_at),
                ));
            }
            Self::Disable {
                sub,
                stop_agents,
                reassign_agents_to,
            } => UserUpdate {
                sub,
                status: Some(UserStatus::Disabled),
                stop_agents,
                reassign_agents_to,
            },
            Self::Enable { sub } => UserUpdate {
                sub,
                status: Some(UserStatus::Active),
                stop_agents: false,
                reassign_agents_to: None,
            },
        };
        let user = client.call(&UPDATE_USER, &update).await?;
        if user.signed_in_at.is_none() {
            eprintln!(
                "Warning: nobody has signed in as {:?}. `countersign user list` shows each user's sub.",
                user.sub
            );
        }
        print_line(format!("The user is {}.", user.status))?;
        if let Some(owner) = &update.reassign_agents_to {
            print_line(format!(
                "Their agents now have the owner {owner:?}. Rotate each key that they had."
            ))?;
        }
        if user.agents.is_empty() {
            return Ok(());
        }
        if user.status == UserStatus::Disabled
            && !update.stop_agents
            && update.reassign_agents_to.is_none()
        {
            eprintln!(
                "Their agents still run. Repeat this with --stop-agents or --reassign-agents-to."
            );
        }
        print_line(format_table(
            &user.agents,
            &columns!(domain::users::UserAgent: id, name, status, owner),
        ))
    }
}
