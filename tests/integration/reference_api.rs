//! Compatibility with the reference API, tested over HTTP.

use std::{fs, process::Stdio, time::Duration};

use axum::{Router, response::Html};
use harness::{
    assert_has,
    json::as_string,
    network::{build_http_client, find_free_port, serve_on_loopback},
    paths::{get_reference_path, get_repository_root},
    process::{ChildGuard, Server, build_command},
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::BINARY;

/// The first JSON value after `marker`.
fn parse_json_after(page: &str, marker: &str) -> Value {
    let rest = &page[page
        .find(marker)
        .unwrap_or_else(|| panic!("{marker} is not on the page"))
        + marker.len()..];
    serde_json::Deserializer::from_str(&rest[rest.find('{').unwrap()..])
        .into_iter()
        .next()
        .unwrap()
        .unwrap()
}

/// Asserts that `actual` has every field of `expected`, with the same type, and with the same value
/// for the fields in `exact_fields`.
fn assert_same_shape(actual: &Value, expected: &Value, exact_fields: &[&str]) {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            for (name, expected) in expected {
                let actual = actual
                    .get(name)
                    .unwrap_or_else(|| panic!("`{name}` is missing from {actual:?}"));
                assert_same_shape(actual, expected, exact_fields);
                assert!(
                    !exact_fields.contains(&name.as_str()) || actual == expected,
                    "`{name}` is {actual}, not {expected}"
                );
            }
        }
        (Value::Array(actual), Value::Array(expected)) => {
            assert_same_shape(&actual[0], &expected[0], exact_fields)
        }
        _ => assert_eq!(
            std::mem::discriminant(actual),
            std::mem::discriminant(expected),
            "{actual} has a different type from {expected}"
        ),
    }
}

struct ApiClient {
    http: reqwest::Client,
    url: String,
    token: String,
}

impl ApiClient {
    async fn send(
        &self,
        method: &str,
        path: &str,
        key: Option<&str>,
        body: Option<&Value>,
    ) -> (u16, Value) {
        let request = self.http.request(
            method.parse().unwrap(),
            format!("{}/api/v1{path}", self.url),
        );
        let request = key.map_or_else(
            || request.try_clone().unwrap().bearer_auth(&self.token),
            |key| request.try_clone().unwrap().header("X-API-Key", key),
        );
        let response = body
            .into_iter()
            .fold(request, |request, body| request.json(body))
            .send()
            .await
            .unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }

    async fn send_as_admin(&self, method: &str, path: &str, body: Option<&Value>) -> Value {
        let (status, response) = self.send(method, path, None, body).await;
        assert_eq!(
            status,
            if (method, path) == ("POST", "/agents") {
                201
            } else {
                200
            },
            "{response}"
        );
        response
    }

    async fn send_message(&self, key: &str, body: &Value) -> Value {
        let (status, response) = self
            .send("POST", "/mcp/message", Some(key), Some(body))
            .await;
        assert_eq!(status, 200, "{response}");
        response
    }
}

async fn check_page_examples(url: &str, token: &str) {
    let pages = get_reference_path("reference-api");
    let api = ApiClient {
        http: build_http_client(),
        url: url.into(),
        token: token.into(),
    };
    let scanner_id = check_registration_examples(
        &api,
        &fs::read_to_string(pages.join("registering-agents.txt")).unwrap(),
    )
    .await;
    check_tool_examples(
        &api,
        &fs::read_to_string(pages.join("mcp-tools.txt")).unwrap(),
        &scanner_id,
    )
    .await;
}

/// Returns the id of an active agent that is registered as in the page's example.
async fn check_registration_examples(api: &ApiClient, page: &str) -> String {
    let mut registration = parse_json_after(page, "-d '");
    registration
        .as_object_mut()
        .unwrap()
        .remove("certificate_fingerprint");
    let issued = api
        .send_as_admin("POST", "/agents", Some(&registration))
        .await;
    assert_same_shape(&issued, &parse_json_after(page, "\nResponse\n"), &[]);
    let path = format!("/agents/{}", as_string(&issued["agent_id"]));
    let first_key = as_string(&issued["api_key"]);
    assert!(first_key.len() == 45 && first_key.starts_with("cgrc_"));

    let rotated = api
        .send_as_admin("POST", &format!("{path}/rotate-key"), None)
        .await;
    assert_same_shape(&rotated, &parse_json_after(page, "\nResponse:"), &[]);
    let key = as_string(&rotated["api_key"]);
    let list_request = json!({ "method": "grc.list_findings" });
    assert_eq!(
        api.send(
            "POST",
            "/mcp/message",
            Some(&first_key),
            Some(&list_request)
        )
        .await
        .0,
        401
    );
    assert_eq!(
        api.send_message(&key, &list_request).await["error"],
        Value::Null
    );

    let update = parse_json_after(&page[page.find("Updating Agents").unwrap()..], "-d '");
    let updated = api.send_as_admin("PUT", &path, Some(&update)).await;
    assert_eq!(updated["capabilities"], update["capabilities"]);
    assert_eq!(
        updated["metadata"],
        json!({ "version": "2.2.0", "runtime": "python-3.13", "owner_team": "security-engineering" })
    );
    assert_same_shape(
        &api.send_as_admin("GET", "/agents?status=active", None)
            .await,
        &parse_json_after(page, "# Response"),
        &["status", "limit", "offset"],
    );

    let discovering_agent = api
        .send_as_admin(
            "POST",
            "/agents",
            Some(&json!({ "name": "seeker", "agent_type": "audit", "capabilities": ["grc.discover_agents"] })),
        )
        .await;
    let search = parse_json_after(&page[page.find("Agent Discovery").unwrap()..], "-d '");
    let (status, discovered) = api
        .send(
            "POST",
            "/agents/discover",
            discovering_agent["api_key"].as_str(),
            Some(&search),
        )
        .await;
    assert_eq!(
        (status, &discovered["total"], &discovered["agents"][0]["id"]),
        (200, &json!(1), &issued["agent_id"])
    );

    assert_eq!(
        api.send_as_admin("DELETE", &path, None).await["status"],
        "inactive"
    );
    assert_eq!(
        api.send("POST", "/mcp/message", Some(&key), Some(&list_request))
            .await
            .0,
        401
    );
    as_string(
        &api.send_as_admin("POST", "/agents", Some(&registration))
            .await["agent_id"],
    )
}

async fn check_tool_examples(api: &ApiClient, page: &str, scanner_id: &str) {
    let site_url = serve_on_loopback(Router::new().fallback(|| async { Html("<p>hello") })).await;
    api.send_as_admin(
        "PUT",
        "/settings",
        Some(&json!({ "scan_targets": [site_url] })),
    )
    .await;
    let key = as_string(
        &api.send_as_admin(
            "POST",
            "/agents",
            Some(&json!({ "name": "all", "agent_type": "audit", "capabilities": ["*"] })),
        )
        .await["api_key"],
    );
    let mut substitutions = json!({ "target": site_url, "target_agent_id": scanner_id });
    let sections: Vec<_> = page
        .split("\n---\n")
        .filter(|section| section.trim_start().starts_with("grc."))
        .collect();
    assert_eq!(sections.len(), 8);
    for section in sections {
        let mut example = parse_json_after(section, "\nExample\n");
        let expected = parse_json_after(section, "\nResponse\n");
        example["session_id"] = "mcp_reference".into();
        for (name, value) in example["params"].as_object_mut().unwrap() {
            *value = substitutions.get(name).unwrap_or(value).clone();
        }
        let response = api.send_message(&key, &example).await;
        assert_eq!(
            (&response["session_id"], &response["error"]),
            (&example["session_id"], &Value::Null)
        );
        let exact_fields: &[&str] = match example["method"].as_str().unwrap() {
            "grc.list_frameworks" => {
                substitutions["framework_id"] = response["result"]["frameworks"][0]["id"].clone();
                assert_eq!(
                    response["result"]["frameworks"].as_array().unwrap().len(),
                    5
                );
                &["name", "version", "standard_body", "status", "total"]
            }
            "grc.create_finding" => {
                substitutions["finding_id"] = response["result"]["id"].clone();
                &["title", "severity", "status"]
            }
            "grc.trigger_scan" => {
                assert_eq!(response["result"]["status"], "completed");
                &[]
            }
            _ => &[
                "title",
                "severity",
                "status",
                "cwe_id",
                "cvss_score",
                "name",
                "agent_type",
            ],
        };
        assert_same_shape(&response, &expected, exact_fields);
    }
    let rejection = api
        .send_message(&key, &json!({ "method": "grc.nothing" }))
        .await;
    assert_same_shape(
        &rejection,
        &parse_json_after(page, "consistent format"),
        &["result"],
    );
    assert_eq!(rejection["error"]["code"], "method_not_found");
}

/// Checks the reference API's paths, defaults, response fields and error codes without reading its pages.
async fn check_contract(url: &str, token: &str) {
    let api = ApiClient {
        http: build_http_client(),
        url: url.into(),
        token: token.into(),
    };
    let site_url = serve_on_loopback(Router::new().fallback(|| async { Html("<p>hello") })).await;
    api.send_as_admin(
        "PUT",
        "/settings",
        Some(&json!({ "scan_targets": [site_url] })),
    )
    .await;
    let registration = json!({ "name": "contract", "agent_type": "audit", "capabilities": ["*"], "metadata": { "a": 1 } });
    let issued = api
        .send_as_admin("POST", "/agents", Some(&registration))
        .await;
    let path = format!("/agents/{}", as_string(&issued["agent_id"]));
    let key = as_string(
        &api.send_as_admin("POST", &format!("{path}/rotate-key"), None)
            .await["api_key"],
    );
    let updated = api
        .send_as_admin("PUT", &path, Some(&json!({ "metadata": { "b": 2 } })))
        .await;
    assert_has!(
        updated,
        { "status": "active", "trust_score": 0.7, "metadata": { "a": 1, "b": 2 } }
    );
    assert_has!(
        api.send_as_admin("GET", "/agents?status=active", None).await,
        { "total": 1, "limit": 50, "offset": 0 }
    );
    let search = json!({ "capabilities": ["grc.list_findings"], "min_trust_score": 0.5 });
    assert_eq!(
        api.send("POST", "/agents/discover", Some(&key), Some(&search))
            .await
            .1["agents"][0]["id"],
        issued["agent_id"]
    );

    for (tool, params, expected) in [
        (
            "list_frameworks",
            json!({ "limit": 2 }),
            json!({ "total": 11, "frameworks": [{ "id": "", "name": "", "standard_body": "" }] }),
        ),
        (
            "get_compliance_score",
            json!({}),
            json!({ "score": 0.0, "total_controls": 0, "compliant_controls": 0 }),
        ),
        (
            "create_finding",
            json!({ "title": "t", "severity": "high", "cwe_id": "CWE-79" }),
            json!({ "id": "", "status": "open", "created_at": "" }),
        ),
        (
            "list_findings",
            json!({ "severity": "high" }),
            json!({ "total": 1, "findings": [{ "id": "", "title": "", "cwe_id": "" }] }),
        ),
        (
            "create_ticket",
            json!({ "title": "t", "priority": "high" }),
            json!({ "id": "", "status": "open" }),
        ),
        (
            "trigger_scan",
            json!({ "target": site_url }),
            json!({ "scan_id": "", "status": "completed" }),
        ),
        (
            "discover_agents",
            search,
            json!({ "total": 1, "agents": [{ "id": "", "name": "", "trust_score": 0.7 }] }),
        ),
        (
            "call_agent",
            json!({ "target_agent_id": issued["agent_id"], "method": "m" }),
            json!({ "request_id": "", "status": "queued", "interaction_id": "" }),
        ),
    ] {
        let response = api
            .send_message(&key, &json!({ "session_id": "mcp_contract", "method": format!("grc.{tool}"), "params": params }))
            .await;
        let expected = json!({ "session_id": "mcp_contract", "result": expected, "error": null });
        assert_same_shape(
            &response,
            &expected,
            &["session_id", "status", "total", "trust_score"],
        );
    }
    for (method, code) in [
        ("grc.nothing", "method_not_found"),
        ("grc.create_finding", "invalid_params"),
    ] {
        assert_eq!(
            api.send_message(&key, &json!({ "method": method })).await["error"]["code"],
            code
        );
    }
    assert_has!(api.send_as_admin("DELETE", &path, None).await, { "status": "inactive" });
    for revoked_key in [&key, &as_string(&issued["api_key"])] {
        let call = json!({ "method": "grc.list_findings" });
        assert_eq!(
            api.send("POST", "/mcp/message", Some(revoked_key), Some(&call))
                .await
                .0,
            401
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn serve_keeps_the_reference_api_contract() {
    let data = TempDir::new().unwrap();
    let server = Server::start(BINARY, "serve", data.path());
    check_contract(&server.url, &server.token).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "reads ../shared"]
async fn reference_data_every_example_gets_its_documented_response() {
    let data = TempDir::new().unwrap();
    let server = Server::start(BINARY, "serve", data.path());
    check_page_examples(&server.url, &server.token).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs cargo-lambda, and builds every function"]
async fn cargo_lambda_watch_keeps_the_reference_api_contract() {
    let data = TempDir::new().unwrap();
    let store = Server::start(BINARY, "store", data.path());
    let port = find_free_port();
    let mut watch = build_command("cargo-lambda");
    watch.args([
        "lambda",
        "watch",
        "-A",
        "127.0.0.1",
        "-P",
        &port,
        "--disable-cors",
        "--ignore-changes",
        // The test build enables these features. Without them, Cargo compiles the dependents of both crates again.
        "--features=tokio/test-util,hyper-util/http2",
        "--env-file",
    ]);
    watch
        .arg(data.path().join("lambda.env"))
        .current_dir(get_repository_root())
        .stdin(Stdio::null());
    let mut watch = WatchGuard(ChildGuard(watch.spawn().unwrap()));
    while tokio::net::TcpStream::connect(format!("127.0.0.1:{port}"))
        .await
        .is_err()
    {
        assert_eq!(
            watch.0.0.try_wait().unwrap(),
            None,
            "cargo lambda watch exited before it listened"
        );
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    check_contract(&format!("http://127.0.0.1:{port}"), &store.token).await;
}

/// Sends SIGINT when dropped, so that `cargo lambda watch` stops its function processes.
struct WatchGuard(ChildGuard);

impl Drop for WatchGuard {
    fn drop(&mut self) {
        let _ = build_command("kill")
            .args(["-INT", &self.0.0.id().to_string()])
            .status();
        std::thread::sleep(Duration::from_secs(2));
    }
}
