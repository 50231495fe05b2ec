//! `countersign token`.

use model::{
    text::is_printable,
    user::{BREAK_GLASS_PREFIX, Role, TokenKind, UserClaims},
};

use super::{
    deployment::{Deployment, SecretKind},
    prelude::*,
    time_arguments::parse_duration,
};

#[derive(Args)]
pub struct TokenCommand {
    #[command(flatten)]
    deployment: Deployment,
    /// The organisation, which is created on the token's first use
    #[arg(long, default_value = "default")]
    org: String,
    /// The user's name in the audit log [default: the role]
    #[arg(long, value_name = "NAME")]
    sub: Option<String>,
    /// admin, member, viewer or auditor
    #[arg(long, default_value = "admin")]
    role: Role,
    /// The token's lifetime, such as 30m, 12h or 7d [default: 12h, or 1h with --break-glass]
    #[arg(long, value_parser = parse_duration)]
    ttl: Option<Duration>,
    /// For when the OIDC issuer has failed. Its first use raises an alert, and each call is audited
    #[arg(long)]
    break_glass: bool,
}

impl TokenCommand {
    pub async fn run(self) -> Result<()> {
        let claims = UserClaims {
            sub: format!(
                "{}{}",
                if self.break_glass {
                    BREAK_GLASS_PREFIX
                } else {
                    ""
                },
                self.sub.unwrap_or_else(|| self.role.to_string())
            ),
            kind: self.break_glass.then_some(TokenKind::BreakGlass),
            org_id: self.org,
            role: self.role.to_string(),
            ..UserClaims::default()
        };
        let ttl = self
            .ttl
            .unwrap_or(Duration::from_hours(if self.break_glass { 1 } else { 12 }));
        ensure!(
            !self.break_glass || ttl <= Duration::from_hours(12),
            "a break-glass token may last at most 12h"
        );
        ensure!(
            is_printable(&claims.org_id, 128),
            "--org must be 1 to 128 printable characters"
        );
        ensure!(
            is_printable(&claims.sub, 255),
            "--sub must be 1 to 255 printable characters"
        );
        let deployment = self.deployment;
        if deployment.stack.is_none() && !DataDirectory::exists(&deployment.data) {
            DataDirectory::open(&deployment.data)?;
            eprintln!(
                "Created the data directory {0}: the token works only with `--data {0}`.",
                deployment.data.display()
            );
        }
        let secret = deployment
            .locate_secret(SecretKind::Jwt)
            .await?
            .read_key()
            .await
            .map_err(|error| deployment.explain_error(error))?;
        print_line(user_auth::issue_token(&secret, claims, ttl)?)
    }
}
