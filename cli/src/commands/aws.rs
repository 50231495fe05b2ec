//! The user's AWS credentials, for `--stack` and for `cloud_config` scans in local mode.

use aws_config::{
    BehaviorVersion,
    environment::{EnvironmentVariableCredentialsProvider, EnvironmentVariableRegionProvider},
    meta::{credentials::CredentialsProviderChain, region::RegionProviderChain},
    profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider},
    provider_config::ProviderConfig,
};
use aws_credential_types::provider::ProvideCredentials;
use shared::store::connection;

use super::prelude::*;

/// Reads the environment, then the profile. The SDK's default chain would also query the instance
/// metadata service.
pub async fn load_aws_config() -> Result<SdkConfig> {
    let http_client = connection::build_https_client().map_err(anyhow::Error::msg)?;
    let region = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
        .or_else(ProfileFileRegionProvider::new())
        .region()
        .await
        .context("no AWS region is set; set AWS_REGION, or a region in your AWS profile")?;
    let provider_config = ProviderConfig::without_region()
        .with_http_client(http_client.clone())
        .with_region(Some(region.clone()));
    let environment = EnvironmentVariableCredentialsProvider::new();
    let profile = ProfileFileCredentialsProvider::builder().configure(&provider_config);
    let credentials = CredentialsProviderChain::first_try("environment", environment)
        .or_else("profile", profile.build());
    credentials.provide_credentials().await.with_context(|| {
        let profile_name = std::env::var("AWS_PROFILE").unwrap_or_else(|_| "default".to_owned());
        format!("no AWS credentials are in the environment or in the profile {profile_name:?}")
    })?;
    Ok(aws_config::defaults(BehaviorVersion::latest())
        .region(region)
        .credentials_provider(credentials)
        .http_client(http_client)
        .load()
        .await)
}
