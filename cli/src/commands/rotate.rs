//! `countersign rotate`.

use super::{
    deployment::{Deployment, SecretKind},
    prelude::*,
    time_arguments::parse_duration,
};

const DEFAULT_GRACE_PERIOD: Duration = Duration::from_hours(24);

#[derive(Args)]
pub struct RotateCommand {
    secret: SecretKind,
    #[command(flatten)]
    deployment: Deployment,
    /// For jwt: how long earlier tokens remain valid; use 0s after a leak [default: 24h]
    #[arg(long, value_parser = parse_duration)]
    grace: Option<Duration>,
}

impl RotateCommand {
    pub async fn run(self) -> Result<()> {
        let source = self.deployment.locate_secret(self.secret).await?;
        let explain_error = |error| self.deployment.explain_error(error);
        match self.secret {
            SecretKind::Jwt => {
                let grace_period = self.grace.unwrap_or(DEFAULT_GRACE_PERIOD);
                user_auth::rotate_secret(&source, grace_period)
                    .await
                    .map_err(explain_error)?;
                print_line(format!(
                    "New tokens are signed with a new secret. Earlier tokens expire within {}.",
                    humantime::format_duration(grace_period.max(user_auth::KEY_CACHE_TTL))
                ))
            }
            SecretKind::AuditKey if self.grace.is_some() => {
                bail!("--grace applies only to jwt; earlier checkpoints always verify")
            }
            SecretKind::AuditKey => {
                source
                    .replace(&generate_secret().into())
                    .await
                    .map_err(explain_error)?;
                print_line(
                    "The new key will sign every log within three minutes. Then send auditors the output of `countersign audit key`.",
                )
            }
        }
    }
}
