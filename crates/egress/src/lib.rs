//! An HTTP client for user-supplied URLs: scan targets, webhooks, MCP servers and the OIDC issuer.
//!
//! It connects only to addresses in the organisation's [`EgressAllowlist`], follows no redirect and uses no proxy. Each
//! request has a timeout and a maximum response size.

mod error;
mod guard;

use std::{env, sync::LazyLock, time::Duration};

pub use error::Error;
use guard::Guard;
use model::egress_policy::EgressAllowlist;
use reqwest::{Method, StatusCode, header::HeaderMap, redirect::Policy, tls::TlsInfo};
use rustls::{
    ClientConfig, RootCertStore, client::Resumption, crypto::aws_lc_rs::default_provider,
};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::net::TcpStream;
use url::Url;

const USER_AGENT: &str = concat!("Countersign/", env!("CARGO_PKG_VERSION"));

/// Below the 5 s after which common servers close an idle connection, which could lose a request.
const IDLE_CONNECTION_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    guard: Guard,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: Vec<(String, String)>,
    pub body: Option<Vec<u8>>,
    /// Covers the entire request, from the DNS lookup to the last byte of the response.
    pub timeout: Duration,
    /// Applies to the decompressed response body. The remainder is not read.
    pub max_body_bytes: usize,
}

#[derive(Debug)]
pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Whether the body exceeded `Request::max_body_bytes`.
    pub is_truncated: bool,
    /// The server's certificate, as DER.
    pub certificate: Option<Vec<u8>>,
}

impl Request {
    pub fn get(url: Url) -> Self {
        Self {
            method: Method::GET,
            url,
            headers: Vec::new(),
            body: None,
            timeout: Duration::from_secs(10),
            max_body_bytes: 1 << 20,
        }
    }

    pub fn post(url: Url, body: impl Into<Vec<u8>>) -> Self {
        Self {
            method: Method::POST,
            body: Some(body.into()),
            ..Self::get(url)
        }
    }

    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }
}

fn build_tls_config() -> Result<ClientConfig, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?;
    // Lambda has only public roots, so the compiled-in list saves a cold start from parsing its files.
    let is_on_lambda = env::var_os("AWS_LAMBDA_RUNTIME_API").is_some();
    let builder = if is_on_lambda && env::var_os("SSL_CERT_FILE").is_none() {
        builder.with_root_certificates(RootCertStore::from_iter(
            webpki_roots::TLS_SERVER_ROOTS.to_vec(),
        ))
    } else {
        builder.with_platform_verifier()?
    };
    let mut config = builder.with_no_client_auth();
    // A resumed session would report the certificate of an earlier connection.
    config.resumption = Resumption::disabled();
    Ok(config)
}

impl Client {
    pub fn new(allowlist: EgressAllowlist) -> Result<Self, Error> {
        static TLS_CONFIG: LazyLock<Result<ClientConfig, rustls::Error>> =
            LazyLock::new(build_tls_config);
        let tls_config = TLS_CONFIG
            .clone()
            .map_err(|error| Error::Failed(error.to_string()))?;
        Self::build(
            allowlist,
            reqwest::Client::builder().tls_backend_preconfigured(tls_config),
        )
    }

    /// For scanning a site whose certificate is invalid. Never send a secret through this client.
    pub fn without_certificate_verification(allowlist: EgressAllowlist) -> Result<Self, Error> {
        Self::build(
            allowlist,
            reqwest::Client::builder().tls_danger_accept_invalid_certs(true),
        )
    }

    fn build(allowlist: EgressAllowlist, builder: reqwest::ClientBuilder) -> Result<Self, Error> {
        let guard = Guard(allowlist);
        let builder = builder
            .dns_resolver(guard.clone())
            .no_proxy()
            .pool_idle_timeout(IDLE_CONNECTION_TIMEOUT)
            .retry(reqwest::retry::never())
            .redirect(Policy::none());
        Ok(Self {
            http: builder.user_agent(USER_AGENT).tls_info(true).build()?,
            guard,
        })
    }

    pub async fn send(&self, request: Request) -> Result<Response, Error> {
        tokio::time::timeout(request.timeout, self.execute_request(request))
            .await
            .unwrap_or(Err(Error::Timeout))
    }

    /// Opens a TCP connection to the host and port of `url`, subject to the allowlist. The caller applies a timeout.
    pub async fn connect(&self, url: &Url) -> Result<TcpStream, Error> {
        self.guard.check_url(url)?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let addresses = self
            .guard
            .resolve_host(host, url.port_or_known_default().unwrap_or_default())
            .await?;
        TcpStream::connect(addresses.as_slice())
            .await
            .map_err(|error| Error::Failed(error.to_string()))
    }

    /// Returns once the headers have arrived. The caller limits the time and the size of the body.
    pub async fn send_streaming(&self, request: Request) -> Result<reqwest::Response, Error> {
        self.guard.check_url(&request.url)?;
        let mut builder = self.http.request(request.method, request.url);
        for (name, value) in request.headers {
            builder = builder.header(name, value);
        }
        if let Some(body) = request.body {
            builder = builder.body(body);
        }
        Ok(builder.send().await?)
    }

    async fn execute_request(&self, request: Request) -> Result<Response, Error> {
        let max_body_bytes = request.max_body_bytes;
        let mut http_response = self.send_streaming(request).await?;
        let mut response = Response {
            status: http_response.status(),
            headers: std::mem::take(http_response.headers_mut()),
            body: Vec::new(),
            is_truncated: false,
            certificate: http_response
                .extensions()
                .get()
                .and_then(TlsInfo::peer_certificate)
                .map(Vec::from),
        };
        while !response.is_truncated
            && let Some(chunk) = http_response.chunk().await?
        {
            let remaining_bytes = max_body_bytes - response.body.len();
            response.is_truncated = chunk.len() > remaining_bytes;
            response
                .body
                .extend_from_slice(&chunk[..chunk.len().min(remaining_bytes)]);
        }
        Ok(response)
    }
}
