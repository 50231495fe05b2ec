//! An in-process HTTP client, and assertions on its responses.

use axum::{
    body::Body,
    http::{HeaderMap, Request, request::Builder},
};
use countersign::local;
use serde_json::{Value, json};
use shared::engine::App;
use tower::ServiceExt;

use crate::{
    json::{as_string, merge_json},
    template::TEMPLATE,
};

/// Sends requests to one instance with one credential.
#[derive(Clone)]
pub struct Client {
    service: api::http::Service,
    /// An agent's id, or a user's name.
    pub id: String,
    pub credential: String,
}

#[derive(Debug)]
pub struct TestResponse {
    pub status: u16,
    pub headers: HeaderMap,
    /// A body that is not JSON is held as a string.
    pub body: Value,
}

impl Client {
    pub fn new(instance: &App, id: &str, credential: &str) -> Self {
        let routes = local::build_routes(console::LoginState::new(None));
        Self::from_service(
            api::http::build_service(routes, instance.clone()),
            id,
            credential,
        )
    }

    pub fn from_service(service: api::http::Service, id: &str, credential: &str) -> Self {
        Self {
            service,
            id: id.to_owned(),
            credential: credential.to_owned(),
        }
    }

    pub fn on_instance(&self, instance: &App) -> Self {
        Self::new(instance, &self.id, &self.credential)
    }

    pub fn with_credential(&self, credential: &str) -> Self {
        Self {
            credential: credential.to_owned(),
            ..self.clone()
        }
    }

    /// `path` is relative to `/api/v1`. An empty credential sends no `Authorization` header.
    pub fn build_request(&self, method: &str, path: &str) -> Builder {
        let request = Request::builder()
            .method(method)
            .uri(format!("/api/v1{path}"));
        if self.credential.is_empty() {
            request
        } else {
            request.header("authorization", format!("Bearer {}", self.credential))
        }
    }

    pub async fn send_request(&self, request: Builder, body: impl Into<Body>) -> TestResponse {
        let (status, headers, bytes) = self.send_for_bytes(request, body).await;
        let body = serde_json::from_slice(&bytes)
            .unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        TestResponse {
            status: status.as_u16(),
            headers,
            body,
        }
    }

    pub async fn send_for_bytes(
        &self,
        request: Builder,
        body: impl Into<Body>,
    ) -> (axum::http::StatusCode, HeaderMap, axum::body::Bytes) {
        let mut request = request.body(body.into()).unwrap();
        request
            .headers_mut()
            .entry("host")
            .or_insert("localhost".parse().unwrap());
        // The request id is the function's name, so that `FaultInjector` can check its IAM role.
        let function = TEMPLATE.find_function_for_route(
            request.method().as_str(),
            request.uri().path().trim_end_matches('/'),
        );
        request
            .extensions_mut()
            .insert(api::http::RequestId(function.name.clone()));
        let response = self.service.clone().oneshot(request).await.unwrap();
        let (parts, body) = response.into_parts();
        (
            parts.status,
            parts.headers,
            axum::body::to_bytes(body, usize::MAX).await.unwrap(),
        )
    }

    pub async fn send(&self, method: &str, path: &str, body: impl Into<Body>) -> TestResponse {
        self.send_request(self.build_request(method, path), body)
            .await
    }

    pub async fn get(&self, path: &str) -> TestResponse {
        self.send("GET", path, "").await
    }

    /// Asserts that `GET path` succeeds, and returns its body.
    pub async fn get_json(&self, path: &str) -> Value {
        self.get(path).await.expect_success()
    }

    pub async fn post(&self, path: &str, body: Value) -> TestResponse {
        self.send("POST", path, body.to_string()).await
    }

    pub async fn put(&self, path: &str, body: Value) -> TestResponse {
        self.send("PUT", path, body.to_string()).await
    }

    /// Calls `grc.<tool>` at the message endpoint.
    pub async fn call_tool(&self, tool: &str, params: Value) -> TestResponse {
        let message = json!({ "method": format!("grc.{tool}"), "params": params });
        self.post("/mcp/message", message).await
    }

    /// Registers an agent and returns its client. Unless `fields` overrides them, it has the
    /// capability `*` and a rate limit of 60,000.
    pub async fn register_agent(&self, fields: Value) -> Self {
        let defaults = json!({
            "name": "agent",
            "agent_type": "security",
            "capabilities": ["*"],
            "rate_limit_per_minute": 60_000,
        });
        let response = self.post("/agents", merge_json(defaults, fields)).await;
        let registration = response.expect_success();
        Self {
            id: as_string(&registration["agent_id"]),
            ..self.with_credential(&as_string(&registration["api_key"]))
        }
    }

    pub async fn register_agents<const COUNT: usize>(&self) -> [Self; COUNT] {
        let registrations = (0..COUNT).map(|_| self.register_agent(json!({})));
        let agents = futures::future::join_all(registrations).await;
        agents.try_into().unwrap_or_else(|_| unreachable!())
    }

    /// Adds the policy `limit`, which forbids a gateway call whose `amount` is above 100.
    pub async fn put_amount_limit_policy(&self) {
        let cedar = "forbid (principal, action, resource) when { context.arguments.amount > 100 };";
        self.put("/policies/limit", json!({ "cedar": cedar }))
            .await
            .expect_success();
    }

    /// The REST path of this client's agent.
    pub fn agent_path(&self) -> String {
        format!("/agents/{}", self.id)
    }

    /// Creates a finding as an agent, and returns its id. Its default severity is `high`.
    pub async fn create_finding(&self, fields: Value) -> String {
        let params = merge_json(json!({ "title": "A finding", "severity": "high" }), fields);
        let response = self.call_tool("create_finding", params).await;
        as_string(&response.expect_success()["id"])
    }

    pub async fn update_finding(&self, finding_id: &str, fields: Value) -> TestResponse {
        let params = merge_json(json!({ "finding_id": finding_id }), fields);
        self.call_tool("update_finding", params).await
    }

    /// Follows the cursors of a REST list, and concatenates the array `items_field` of each page.
    pub async fn list_all_pages(&self, path: &str, items_field: &str) -> Vec<Value> {
        let separator = if path.contains('?') { '&' } else { '?' };
        let mut items = Vec::new();
        let mut cursor = String::new();
        loop {
            let page = self
                .get_json(&format!("{path}{separator}limit=200&cursor={cursor}"))
                .await;
            items.extend(page[items_field].as_array().unwrap().clone());
            match page["next_cursor"].as_str() {
                Some(next_cursor) => cursor = next_cursor.to_owned(),
                None => return items,
            }
        }
    }

    /// Concatenates the pages of `/audit/export?<query>`.
    pub async fn export_audit_log(&self, query: &str) -> String {
        let mut lines = String::new();
        let mut cursor = String::new();
        loop {
            let page = self
                .get_json(&format!("/audit/export?{query}&cursor={cursor}"))
                .await;
            lines += page["lines"].as_str().unwrap();
            match page["next_cursor"].as_str() {
                Some(next_cursor) => cursor = next_cursor.to_owned(),
                None => return lines,
            }
        }
    }
}

impl TestResponse {
    pub fn is_success(&self) -> bool {
        self.status < 300 && self.error_code().is_none()
    }

    /// The code of a REST error, or of an error in a message envelope.
    pub fn error_code(&self) -> Option<&str> {
        self.body["error"]["code"]
            .as_str()
            .filter(|_| self.status >= 300 || self.body.get("session_id").is_some())
    }

    /// Asserts success, and returns the body or, for a message envelope, its `result`.
    #[track_caller]
    pub fn expect_success(mut self) -> Value {
        assert!(self.is_success(), "{} {}", self.status, self.body);
        if self.body.get("session_id").is_some() && self.body.get("operation").is_none() {
            self.body["result"].take()
        } else {
            self.body
        }
    }

    /// Asserts an error with `code`, whose message contains `expected_text`.
    #[track_caller]
    pub fn assert_error(self, code: &str, expected_text: &str) -> Self {
        assert_eq!(
            self.error_code(),
            Some(code),
            "{} {}",
            self.status,
            self.body
        );
        assert!(
            as_string(&self.body["error"]["message"]).contains(expected_text),
            "the error message does not contain {expected_text:?}: {}",
            self.body
        );
        self
    }
}
