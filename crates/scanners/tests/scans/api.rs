//! A vulnerable API and a hardened one, described in each OpenAPI version.

use axum::response::Response;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use scanners::{Request, ScanReport, ScanType};
use serde_json::json;

use crate::support::*;

pub const EXPECTED_FINDINGS: &str = "
    api-any-credential GET /reports
    api-no-credential GET /users/{id}
    api-unsigned-jwt GET /orders
    credential-in-url api_key
    csp-weak
    graphql-introspection
    secret-leak password
    sql-error GET /users/{id}
    stack-trace Java";

const SWAGGER_DOCUMENT: &str = "
swagger: '2.0'
basePath: /v1
security: [token: []]
securityDefinitions:
  token: {type: apiKey, in: header, name: Authorization}
  key: {type: apiKey, in: KEY_LOCATION, name: api_key}
paths:
  /users/{id}:
    parameters: [{in: path, name: id, type: integer, default: 7}]
    get: {}
    delete: {}
  /orders: {get: {}}
  /soft: {get: {}}
  /reports: {get: {security: [key: []]}}
  /status:
    get: {security: [], parameters: [{in: query, name: depth, type: integer}]}
";

fn build_document(version: &str, key_location: &str) -> String {
    if version == "2.0" {
        return SWAGGER_DOCUMENT.replace("KEY_LOCATION", key_location);
    }
    let id = json!({"in": "path", "name": "id", "schema": {"type": "integer", "default": 7}});
    let document = json!({
        "openapi": version,
        "servers": [{"url": "https://production.invalid/v1"}],
        "security": [{"token": []}],
        "components": {
            "parameters": {"id": id},
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer"},
                "key": {"type": "apiKey", "in": key_location, "name": "api_key"},
            },
        },
        "paths": {
            "/users/{id}": {"parameters": [{"$ref": "#/components/parameters/id"}], "get": {}, "delete": {}},
            "/orders": {"get": {}},
            "/soft": {"get": {}},
            "/reports": {"get": {"security": [{"key": []}]}},
            "/status": {"get": {"security": [{}], "parameters": [{"in": "query", "name": "depth"}]}},
        },
    });
    document.to_string()
}

fn build_json(status: u16, body: &'static str) -> Response {
    build_response(status, "application/json", body)
}

fn respond_hardened(request: &RecordedRequest) -> Response {
    match request.url.path() {
        "/v1/status" => build_json(
            200,
            r#"{"ok": true, "password": "Password", "next_page_token": "a1b2c3d4"}"#,
        ),
        "/v1/soft" => build_json(200, r#"{"error": "Sign in first"}"#),
        "/graphql" => build_json(
            400,
            r#"{"errors": [{"message": "__schema is not allowed"}]}"#,
        ),
        path if path.starts_with("/v1/") => build_json(401, "{}"),
        _ => build_not_found(),
    }
}

fn respond_vulnerable(request: &RecordedRequest) -> Response {
    let jwt_header = request
        .header("authorization")
        .trim_start_matches("Bearer ")
        .split('.')
        .next()
        .unwrap();
    let is_unsigned = BASE64_URL_SAFE_NO_PAD
        .decode(jwt_header)
        .is_ok_and(|json| json.starts_with(br#"{"alg":"none""#));
    match request.url.path() {
        "/docs" => with_headers(
            build_html("<redoc></redoc>"),
            &[("content-security-policy", "frame-ancestors 'none'")],
        ),
        "/v1/users/7" => build_json(200, r#"{"name": "Ada", "password": "s3cr3t"}"#),
        "/v1/users/7%27%22" => {
            build_json(500, r#"{"error": "unterminated quoted string at or near"}"#)
        }
        "/v1/orders" if is_unsigned => build_json(200, "[]"),
        "/v1/reports" if !request.query_value("api_key").is_empty() => build_json(200, "[]"),
        "/v1/status" if request.query_value("depth").len() > 1 => {
            build_json(500, r#""\tat shop.Status.get(Status.java:9)""#)
        }
        "/graphql" if request.body.contains("__schema") => {
            build_json(200, r#"{"data": {"__schema": {"types": []}}}"#)
        }
        _ => respond_hardened(request),
    }
}

async fn serve_api(
    path: &'static str,
    document: String,
    respond: fn(&RecordedRequest) -> Response,
) -> MockServer {
    MockServer::start(move |request| {
        if request.url.path() == path {
            build_response(200, "text/plain", document.clone())
        } else {
            respond(request)
        }
    })
    .await
}

async fn scan_with_document(server: &MockServer, openapi_url: &str) -> Result<ScanReport, String> {
    run_scan(Request {
        openapi_url: Some(openapi_url.into()),
        ..build_request(ScanType::Api, &server.url)
    })
    .await
}

const DOCUMENT_PATHS: [(&str, &str); 3] = [
    ("2.0", "/swagger.yaml"),
    ("3.0.3", "/v3/api-docs"),
    ("3.1.0", "/openapi.json"),
];

#[tokio::test]
async fn every_vulnerability_is_found_with_read_only_requests() {
    for (version, path) in DOCUMENT_PATHS {
        let server = serve_api(path, build_document(version, "query"), respond_vulnerable).await;
        let report = server.scan(ScanType::Api).await;
        assert_eq!(
            list_findings(&report),
            parse_line_set(EXPECTED_FINDINGS),
            "{version}"
        );
        assert_eq!(report.not_reached, [""; 0]);
        assert!(!format!("{report:?}").contains("s3cr3t"));
        assert!(
            report
                .notes
                .iter()
                .any(|note| note.contains("may change data: 1"))
        );
        assert!(
            server
                .list_requests()
                .iter()
                .all(|request| request.method == "GET" || request.url.path() == "/graphql")
        );
    }
}

#[tokio::test]
async fn the_hardened_api_has_no_finding_above_info() {
    for (version, path) in DOCUMENT_PATHS {
        let server = serve_api(path, build_document(version, "header"), respond_hardened).await;
        assert_eq!(
            list_findings(&server.scan(ScanType::Api).await),
            parse_line_set(""),
            "{version}"
        );
    }
}

#[tokio::test]
async fn a_catch_all_response_is_not_an_authentication_bypass() {
    let server = serve_api("/openapi.json", build_document("3.1.0", "header"), |_| {
        build_json(200, r#"{"up": true}"#)
    })
    .await;
    assert_eq!(
        list_findings(&server.scan(ScanType::Api).await),
        parse_line_set("")
    );
}

#[tokio::test]
async fn a_document_at_a_custom_path_requires_openapi_url() {
    let server = serve_api(
        "/private/spec",
        build_document("3.1.0", "query"),
        respond_vulnerable,
    )
    .await;
    let report = server.scan(ScanType::Api).await;
    assert_eq!(
        list_findings(&report),
        parse_line_set("csp-weak\ngraphql-introspection")
    );
    assert!(report.notes[0].starts_with("No OpenAPI document was found"));

    let report = scan_with_document(&server, "/private/spec").await.unwrap();
    assert_eq!(list_findings(&report), parse_line_set(EXPECTED_FINDINGS));
}

#[tokio::test]
async fn an_unusable_openapi_url_fails_the_scan() {
    let server = MockServer::start(respond_hardened).await;

    assert!(
        scan_with_document(&server, "/missing")
            .await
            .unwrap_err()
            .contains("it returned 404")
    );
    assert!(
        scan_with_document(&server, "/v1/status")
            .await
            .unwrap_err()
            .contains("no `openapi` or `swagger` field")
    );
    let other_server = MockServer::start(respond_hardened).await;
    assert!(
        scan_with_document(&server, &other_server.url)
            .await
            .unwrap_err()
            .contains("must be on the target's origin")
    );
    assert!(other_server.list_requests().is_empty());
}
