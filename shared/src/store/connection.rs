//! The AWS SDK's settings, chosen for a fast cold start.

use std::{env, time::Duration};

use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use aws_sdk_dynamodb::config::{
    BehaviorVersion, IdentityCache, Region, StalledStreamProtectionConfig, retry::RetryConfig,
    timeout::TimeoutConfig,
};
use aws_smithy_async::{rt::sleep::TokioSleep, time::SystemTimeSource};
use aws_smithy_runtime_api::client::{
    http::{
        HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
    },
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
};
use aws_smithy_types::body::SdkBody;
use aws_types::SdkConfig;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect},
    rt::TokioExecutor,
};
use rustls::{ClientConfig, RootCertStore};
use rustls_pki_types::{CertificateDer, pem::PemObject};

/// The SDK sets no timeout itself, and a caller should get an error within 10 s.
pub(crate) const STORE_TIMEOUT: Duration = Duration::from_secs(7);

/// Reads the region and credentials that Lambda puts in the environment. No other provider is used, so nothing
/// goes to the metadata address. `AWS_ENDPOINT_URL_<service>` or `AWS_ENDPOINT_URL` names another endpoint.
pub fn load_config(service: &str) -> Result<SdkConfig, String> {
    let id = require_variable("AWS_ACCESS_KEY_ID")?;
    let secret = require_variable("AWS_SECRET_ACCESS_KEY")?;
    let credentials = Credentials::new(
        id,
        secret,
        env::var("AWS_SESSION_TOKEN").ok(),
        None,
        "environment",
    );
    Ok(build_config(
        require_variable("AWS_REGION")?,
        Some(credentials),
        find_endpoint(service),
        build_https_client()?,
    ))
}

fn find_endpoint(service: &str) -> Option<String> {
    env::var(format!("AWS_ENDPOINT_URL_{service}"))
        .or_else(|_| env::var("AWS_ENDPOINT_URL"))
        .ok()
}

pub fn is_behind_tls(service: &str) -> bool {
    find_endpoint(service).is_none_or(|url| url.starts_with("https:"))
}

pub fn require_variable(name: &str) -> Result<String, String> {
    env::var(name).map_err(|_| format!("the environment variable {name} is not set"))
}

/// With no credentials, requests are not signed.
pub fn build_config(
    region: String,
    credentials: Option<Credentials>,
    endpoint: Option<String>,
    http: SharedHttpClient,
) -> SdkConfig {
    let timeouts = TimeoutConfig::builder()
        .operation_attempt_timeout(Duration::from_secs(3))
        .operation_timeout(STORE_TIMEOUT);
    let mut builder = SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new(region))
        .identity_cache(IdentityCache::no_cache())
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
        .timeout_config(timeouts.build())
        .retry_config(RetryConfig::standard())
        .sleep_impl(TokioSleep::new())
        .time_source(SystemTimeSource::new())
        .http_client(http);
    builder
        .set_credentials_provider(credentials.map(SharedCredentialsProvider::new))
        .set_endpoint_url(endpoint);
    builder.build()
}

/// A client whose root certificates are compiled in: the SDK's own parses the system's at every start.
pub fn build_https_client() -> Result<SharedHttpClient, String> {
    let mut tcp = connect::HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let tls = build_tls_config()
        .map_err(|error| format!("TLS cannot be set up; is AWS_CA_BUNDLE a PEM file? {error}"))?;
    let tls = HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http()
        .enable_http1()
        .wrap_connector(tcp);
    Ok(wrap_connector(Https(
        Client::builder(TokioExecutor::new()).build(tls),
    )))
}

/// As in AWS's own tools, `AWS_CA_BUNDLE` names a file of root certificates to use instead of the built-in ones.
fn build_tls_config() -> Result<ClientConfig, Box<dyn std::error::Error>> {
    let mut roots = RootCertStore::empty();
    match env::var_os("AWS_CA_BUNDLE") {
        Some(bundle) => drop(roots.add_parsable_certificates(
            CertificateDer::pem_file_iter(bundle)?.collect::<Result<Vec<_>, _>>()?,
        )),
        None => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
    }
    let builder =
        ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    Ok(builder
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth())
}

pub fn wrap_connector(connector: impl HttpConnector + 'static) -> SharedHttpClient {
    let connector = SharedHttpConnector::new(connector);
    http_client_fn(move |_, _| connector.clone())
}

#[derive(Debug)]
struct Https(Client<HttpsConnector<connect::HttpConnector>, SdkBody>);

impl HttpConnector for Https {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let client = self.0.clone();
        HttpConnectorFuture::new(async move {
            let request = request
                .try_into_http1x()
                .map_err(|error| ConnectorError::user(error.into()))?;
            let response = client
                .request(request)
                .await
                .map_err(|error| ConnectorError::io(error.into()))?;
            HttpResponse::try_from(response.map(SdkBody::from_body_1_x))
                .map_err(|error| ConnectorError::other(error.into(), None))
        })
    }
}
