//! Mock servers on loopback that record their requests, and helpers to scan them.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    http::{HeaderMap, Method},
    response::Response,
};
use model::{
    egress_policy::{EgressAllowlist, EgressPolicy},
    observation::Severity,
};
use scanners::{Request, ScanReport, ScanType};
use tokio::net::TcpListener;
use url::Url;

pub const SAFE_HEADERS: [(&str, &str); 3] = [
    (
        "content-security-policy",
        "default-src 'self'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("server", "nginx"),
];

#[derive(Clone, Debug)]
pub struct RecordedRequest {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: String,
}

impl RecordedRequest {
    pub fn query_value(&self, name: &str) -> String {
        self.url
            .query_pairs()
            .find(|(key, _)| key == name)
            .map_or_default(|(_, value)| value.into())
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }
}

pub struct MockServer {
    pub url: String,
    log: Arc<Mutex<Vec<RecordedRequest>>>,
}

impl MockServer {
    pub async fn start(
        respond: impl Fn(&RecordedRequest) -> Response + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            log: Arc::default(),
        };
        let origin = server.url.clone();
        let log = server.log.clone();
        let respond = Arc::new(respond);
        let handler = async move |method, uri: axum::http::Uri, headers, body| {
            let request = RecordedRequest {
                method,
                url: format!("{origin}{uri}").parse().unwrap(),
                headers,
                body,
            };
            log.lock().unwrap().push(request.clone());
            respond(&request)
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(handler)).into_future());
        server
    }

    pub fn list_requests(&self) -> Vec<RecordedRequest> {
        self.log.lock().unwrap().clone()
    }

    pub async fn scan(&self, scan_type: ScanType) -> ScanReport {
        run_scan(build_request(scan_type, &self.url)).await.unwrap()
    }
}

pub fn build_loopback_allowlist() -> EgressAllowlist {
    EgressPolicy::parse("*=127.0.0.1/32", "")
        .unwrap()
        .get_allowlist("any")
}

pub fn build_request(scan_type: ScanType, target: &str) -> Request {
    Request {
        target: target.to_owned(),
        scan_type,
        allowlist: build_loopback_allowlist(),
        aws: None,
        openapi_url: None,
        timeout: Duration::from_secs(45),
    }
}

/// `tokio::spawn` verifies that the future is `Send`.
pub async fn run_scan(request: Request) -> Result<ScanReport, String> {
    tokio::spawn(scanners::scan(request)).await.unwrap()
}

pub fn build_response(status: u16, media_type: &str, body: impl Into<Body>) -> Response {
    with_headers(
        Response::builder()
            .status(status)
            .header("content-type", media_type)
            .body(body.into())
            .unwrap(),
        &SAFE_HEADERS,
    )
}

pub fn build_html(body: impl Into<Body>) -> Response {
    build_response(200, "text/html", body)
}

pub fn build_not_found() -> Response {
    build_response(404, "text/plain", "Not found")
}

pub fn build_redirect(location: &str) -> Response {
    with_headers(
        build_response(302, "text/plain", ""),
        &[("location", location)],
    )
}

pub fn with_headers(mut response: Response, headers: &[(&'static str, &str)]) -> Response {
    for (name, value) in headers {
        response.headers_mut().insert(*name, value.parse().unwrap());
    }
    response
}

/// The rule id and subject of each finding above `info`, such as `cookie-not-secure sid`.
pub fn list_findings(report: &ScanReport) -> BTreeSet<String> {
    let format_finding = |observation: &model::observation::Observation| {
        let subject = observation
            .title
            .split_once(": ")
            .map_or("", |(_, subject)| subject);
        format!("{} {subject}", observation.rule_id.as_deref().unwrap())
            .trim()
            .to_owned()
    };
    let findings: Vec<_> = report
        .observations
        .iter()
        .filter(|observation| observation.severity > Severity::Info)
        .map(format_finding)
        .collect();
    assert_eq!(
        findings.len(),
        BTreeSet::from_iter(&findings).len(),
        "duplicate finding: {findings:?}"
    );
    findings.into_iter().collect()
}

pub fn parse_line_set(lines: &str) -> BTreeSet<String> {
    lines
        .lines()
        .map(|line| line.trim().to_owned())
        .filter(|line| !line.is_empty())
        .collect()
}

pub const CHILD_PROCESS_VARIABLE: &str = "SCANS_TEST_CHILD";

/// Reruns `test_name` in a child process with `variables` set, since a test cannot safely modify its own environment.
pub async fn rerun_with_env(test_name: &str, variables: &[(&str, &str)]) {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command
        .args(["--exact", test_name])
        .env(CHILD_PROCESS_VARIABLE, "1")
        .envs(variables.iter().copied());
    let output = tokio::task::spawn_blocking(move || command.output())
        .await
        .unwrap()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(stdout.contains("1 passed"), "{stdout}");
}
