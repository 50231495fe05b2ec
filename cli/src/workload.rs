//! In GitHub Actions, exchanges the job's OIDC token for an agent's access token.

use std::env;

use crate::prelude::*;

pub const REQUEST_URL_VARIABLE: &str = "ACTIONS_ID_TOKEN_REQUEST_URL";

/// `origin` is the deployment's URL, and the audience.
pub async fn fetch_workload_token(origin: &str) -> Result<String> {
    let http = reqwest::Client::builder()
        .timeout(Duration::from_secs(30))
        .build()?;
    let mut url: url::Url = env::var(REQUEST_URL_VARIABLE)?.parse()?;
    url.query_pairs_mut().append_pair("audience", origin);
    let request = http
        .get(url)
        .bearer_auth(env::var("ACTIONS_ID_TOKEN_REQUEST_TOKEN")?);
    let response: Value = async { request.send().await?.error_for_status()?.json().await }
        .await
        .context("GitHub did not issue the job's OIDC token")?;
    let form = url::form_urlencoded::Serializer::new(String::new())
        .append_pair("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer")
        .append_pair("assertion", response["value"].as_str().unwrap_or_default())
        .extend_pairs(env::var("COUNTERSIGN_AGENT_ID").map(|id| ("client_id", id)))
        .finish();
    let response: Value = http
        .post(format!("{origin}/oauth/token"))
        .header("content-type", "application/x-www-form-urlencoded")
        .body(form)
        .send()
        .await?
        .json()
        .await?;
    match response["access_token"].as_str() {
        Some(token) => Ok(token.to_owned()),
        None => bail!(
            "the job's OIDC token was rejected: {}",
            response["error_description"]
        ),
    }
}
