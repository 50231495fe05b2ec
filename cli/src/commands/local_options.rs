//! The options that `serve` and `store` share.

use model::egress_policy::EgressPolicy;
use shared::telemetry;
use tracing::Level;
use user_auth::Issuer;

use super::{aws::load_aws_config, prelude::*};
use crate::{
    backup::reject_incomplete_restore,
    local::{Workers, build_app},
};

#[derive(Args)]
pub struct LocalOptions {
    /// The directory for the database and the secrets
    #[arg(long, value_name = "DIR", default_value = ".countersign")]
    pub data: PathBuf,
    /// A non-public network that scans, webhooks, MCP servers and the OIDC issuer may be on, such as 127.0.0.0/8; may be repeated
    #[arg(long, value_name = "CIDR")]
    scan_network: Vec<String>,
    /// A read-only AWS role that cloud_config scans may assume with your AWS credentials; may be repeated
    #[arg(long, value_name = "ARN")]
    scan_role: Vec<String>,
    /// Log every request, not only failures
    #[arg(long)]
    verbose: bool,
}

impl LocalOptions {
    pub fn init_logging(&self) {
        let max_level = if self.verbose {
            Level::INFO
        } else {
            Level::WARN
        };
        telemetry::init_logging(io::stderr, max_level, None);
    }

    /// Returns the values of `SCAN_NETWORKS` and `SCAN_ROLES`, for every organisation.
    pub fn format_egress_variables(&self) -> [String; 2] {
        let format_entry = |value| format!("*={value}");
        [&self.scan_network, &self.scan_role]
            .map(|values| values.iter().map(format_entry).join(","))
    }

    pub fn parse_egress_policy(&self) -> Result<EgressPolicy> {
        let [networks, roles] = self.format_egress_variables();
        EgressPolicy::parse(&networks, &roles).map_err(anyhow::Error::msg)
    }

    pub async fn build_workers(
        &self,
        store_config: &SdkConfig,
        directory: &DataDirectory,
        issuer: Option<Issuer>,
    ) -> Result<Workers> {
        let aws_config = if self.scan_role.is_empty() {
            None
        } else {
            Some(load_aws_config().await?)
        };
        let policy = self.parse_egress_policy()?;
        let app = build_app(store_config, directory, Arc::default(), policy, issuer)
            .await
            .context("cannot create the tables")?;
        reject_incomplete_restore(&app.store).await?;
        Ok(Workers::new(app, directory, aws_config))
    }
}
