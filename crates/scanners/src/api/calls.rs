//! Calls each GET operation without a credential, with forged credentials, and with probe payloads.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use egress::Request;
use serde_json::json;

use super::openapi::{Operation, Scheme};
use crate::{
    prelude::*,
    web,
    web::{checks::*, exposed::NONEXISTENT_PATH, passive, probes},
};

const FORGED_CREDENTIAL: &str = "countersign-made-up-credential";
const MAX_LEAKED_FIELD_COUNT: usize = 100;

/// Some APIs report an authentication error with HTTP 200.
const ERROR_BODY_PATTERN: &str = r#"(?i)\A\s*\{[^\[{]{0,200}("errors?"\s*:\s*["{\[]|"(ok|success)"\s*:\s*false|unauthori[sz]ed|unauthenticated)"#;

pub async fn check_operations(site: &Site, operations: &[&Operation]) {
    let safe_operations = operations
        .iter()
        .filter(|operation| site.is_safe_to_request(&operation.url));
    run_concurrently(
        safe_operations
            .clone()
            .map(|operation| check_authentication(site, operation))
            .collect(),
    )
    .await;
    run_concurrently(
        safe_operations
            .map(|operation| probe_input(site, operation))
            .collect(),
    )
    .await;
}

/// Runs the checks for a successful response that is not HTML.
pub fn inspect_data_response(site: &Site, page: &Page) {
    let field_pattern = compile_once!(r#""([\w-]+)"\s*:\s*"([^"\\]+)""#);
    if !page.is_success() || page.is_html() {
        return;
    }
    passive::inspect_document(&site.collector, page);
    // `inspect_response` has already reported the secrets that have a known format.
    let leaked_fields = field_pattern
        .captures_iter(page.body())
        .filter_map(|field| {
            let [name, value] = field.extract().1.map(String::from_utf8_lossy);
            let is_caller_credential =
                name == "token" || name.to_ascii_lowercase().starts_with("sess");
            let is_secret = secrets::is_plausible_secret(&value)
                && secrets::is_credential_name(name.trim_end_matches("_hash"));
            (is_secret
                && !is_caller_credential
                && secrets::find_secret_kinds(value.as_bytes())
                    .next()
                    .is_none())
            .then_some(name)
        });
    for name in leaked_fields.take(MAX_LEAKED_FIELD_COUNT) {
        site.collector.record_finding(
            SECRET,
            &name,
            &page.url,
            format_args!("the field {name} has the value [masked]"),
        );
    }
}

async fn check_authentication(site: &Site, operation: &Operation) -> Option<()> {
    let anonymous_request = Request {
        headers: operation.headers.clone(),
        ..Request::get(operation.url.clone())
    };
    let record_finding = |check, evidence: &str| {
        site.collector
            .record_finding(check, &operation.name, &operation.url, evidence)
    };
    let (status, accepted_body) = send_and_inspect(site, anonymous_request.clone()).await?;
    if status >= 500 {
        site.collector
            .record_obstacle(format_args!("{} answered {status}", operation.name));
    }
    if operation.schemes.is_empty() {
        return None;
    }
    if let Some(body) = accepted_body {
        let mut baseline_request = anonymous_request.clone();
        baseline_request
            .url
            .set_path(&format!("/{NONEXISTENT_PATH}"));
        // If a nonexistent path returns the same body, the operation did not run.
        if send_and_inspect(site, baseline_request).await?.1 != Some(body) {
            record_finding(
                NO_CREDENTIAL,
                &format!("it returned {status} to a request with no credential"),
            );
        }
        return None;
    }
    if !matches!(status, 200..=399 | 401 | 403) {
        site.collector.record_note(format_args!(
            "{} returned {status} for sample values, so its authentication was not verified",
            operation.name
        ));
    }
    for (check, credential, request) in operation
        .schemes
        .iter()
        .flat_map(|scheme| build_forged_requests(scheme, &anonymous_request))
        .collect_vec()
    {
        if let (accepted_status, Some(_)) = send_and_inspect(site, request).await? {
            record_finding(
                check,
                &format!(
                    "it returned {status} with no credential, and {accepted_status} with {credential}"
                ),
            );
            break;
        }
    }
    Some(())
}

/// Returns the status and, if the request was accepted, the first 4 KB of the body.
async fn send_and_inspect(site: &Site, request: Request) -> Option<(u16, Option<Vec<u8>>)> {
    let page = site.send(request).await?;
    passive::inspect_response(&site.collector, &page);
    inspect_data_response(site, &page);
    let is_accepted = page.is_success()
        && !page.is_html()
        && !compile_once!(ERROR_BODY_PATTERN).is_match(page.body());
    Some((
        page.status(),
        is_accepted.then(|| page.body().iter().take(4096).copied().collect()),
    ))
}

fn build_forged_requests(
    scheme: &Scheme,
    anonymous_request: &Request,
) -> Vec<(&'static Check, &'static str, Request)> {
    let build_bearer_request = |token: &str| {
        anonymous_request
            .clone()
            .header("authorization", format!("Bearer {token}"))
    };
    let key_request = match scheme {
        Scheme::Bearer => {
            return vec![
                (
                    UNSIGNED_JWT,
                    "a JWT whose algorithm is `none`",
                    build_bearer_request(&build_unsigned_jwt("none")),
                ),
                (
                    UNSIGNED_JWT,
                    "an HS256 JWT with no signature",
                    build_bearer_request(&build_unsigned_jwt("HS256")),
                ),
                (
                    ANY_CREDENTIAL,
                    "a forged bearer token",
                    build_bearer_request(FORGED_CREDENTIAL),
                ),
            ];
        }
        Scheme::Header(name) => anonymous_request.clone().header(name, FORGED_CREDENTIAL),
        Scheme::Cookie(name) => anonymous_request
            .clone()
            .header("cookie", format!("{name}={FORGED_CREDENTIAL}")),
        Scheme::Query(name) => {
            let mut request = anonymous_request.clone();
            request
                .url
                .query_pairs_mut()
                .append_pair(name, FORGED_CREDENTIAL);
            request
        }
        Scheme::Other => return Vec::new(),
    };
    vec![(ANY_CREDENTIAL, "a forged key", key_request)]
}

fn build_unsigned_jwt(algorithm: &str) -> String {
    let now = jiff::Timestamp::now().as_second();
    [
        json!({"alg": algorithm, "typ": "JWT"}),
        json!({"sub": "countersign-scan", "iat": now, "exp": now + 300}),
    ]
    .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()) + ".")
    .concat()
}

async fn probe_input(site: &Site, operation: &Operation) {
    web::cors::probe_origins(site, &operation.url).await;
    if let Some(probe_url) = &operation.sql_probe_url {
        probes::probe_sql_injection(site, &operation.name, &operation.url, probe_url).await;
    }
    for (name, sample) in &operation.query {
        let mut url = operation.url.clone();
        if !url.query_pairs().any(|(key, _)| key == *name) {
            url.query_pairs_mut().append_pair(name, sample);
        }
        probes::probe_parameter(site, &url, name).await;
    }
}
