//! Serves every tool at `POST /api/v1/mcp/message`, in the envelope `{session_id, method, params}`.

use std::sync::LazyLock;

use model::text::is_printable;
use schemars::JsonSchema;
use shared::{
    engine::{
        Outcome,
        schema::generate_input_schema,
        validation::{deserialize_input, validate_input},
    },
    telemetry,
};
use uuid::Uuid;

use crate::{
    credentials::authenticate_agent,
    http::{build_error_response, read_body},
    prelude::*,
};

pub const PATH: &str = "/api/v1/mcp/message";
pub static ENVELOPE_SCHEMA: LazyLock<Value> = LazyLock::new(generate_input_schema::<Envelope>);

#[derive(Deserialize, JsonSchema)]
struct Envelope {
    /// Groups calls in the audit log, and grants nothing: `mcp_` and up to 124 printable characters. Generated if absent.
    #[schemars(extend("x-token" = true))]
    session_id: Option<String>,
    /// The tool's name, such as `grc.list_frameworks`.
    method: String,
    /// The tool's parameters.
    #[serde(default)]
    params: Value,
}

pub fn build_routes() -> Router<App> {
    let reject_method = || async {
        let error = Error::NotFound("this path takes only POST".to_owned());
        let body = build_envelope(&generate_session_id(), Value::Null, error.to_json());
        (
            StatusCode::METHOD_NOT_ALLOWED,
            build_error_response(&error, body),
        )
    };
    Router::new().route(PATH, post(handle_message).fallback(reject_method))
}

async fn handle_message(State(app): State<App>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let body = read_body(body, MEGABYTE)
        .await
        .and_then(|bytes| parse_json(&bytes));
    let session_id = body
        .as_ref()
        .ok()
        .and_then(|body| body["session_id"].as_str())
        .filter(|id| is_session_id(id))
        .map_or_else(generate_session_id, str::to_owned);
    let error = match call_tool(&app, &parts, &session_id, body).await {
        Ok(outcome) => {
            return Json(build_envelope(
                &session_id,
                outcome.into_response(),
                Value::Null,
            ))
            .into_response();
        }
        Err(error) => error,
    };
    telemetry::record_error(&error);
    let body = build_envelope(&session_id, Value::Null, error.to_json());
    // An error of the request has its HTTP status. An error of the tool call has status 200.
    match error {
        Error::Unauthorized(_)
        | Error::Malformed(_)
        | Error::TooLarge(_)
        | Error::RateLimited { .. } => build_error_response(&error, body),
        _ => Json(body).into_response(),
    }
}

async fn call_tool(
    app: &App,
    request: &Parts,
    session_id: &str,
    body: Result<Value>,
) -> Result<Outcome> {
    let caller = authenticate_agent(app, request).await?;
    match body
        .clone()
        .and_then(|body| parse_envelope(app, &caller, body))
    {
        Ok((tool, params)) => {
            app.invoke(
                &caller,
                Invocation {
                    session_id: Some(session_id),
                    ..Invocation::new(tool, Ok(params))
                },
            )
            .await
        }
        Err(error) => {
            let mut audit = AuditContext::new("message").with_session(Some(session_id));
            if let Ok(envelope) = &body {
                audit = audit.with_arguments(&caller, envelope);
            }
            Err(app.reject_request(&caller, audit, error).await)
        }
    }
}

fn parse_envelope(app: &App, caller: &Caller, body: Value) -> Result<(&'static Operation, Value)> {
    if !body.is_object() {
        bail_invalid!("body", "must be a JSON object with `method` and `params`");
    }
    if body.get("jsonrpc").is_some() {
        bail_invalid!(
            "jsonrpc",
            "is not a field of this envelope; standard MCP is served at /api/v1/mcp"
        );
    }
    let envelope: Envelope = deserialize_input(validate_input(&ENVELOPE_SCHEMA, body)?)?;
    if envelope.session_id.is_some_and(|id| !is_session_id(&id)) {
        bail_invalid!(
            "session_id",
            "must be `mcp_` and up to 124 printable characters, or be left out"
        );
    }
    Ok((
        app.registry().find_tool(&envelope.method, Some(caller))?,
        envelope.params,
    ))
}

fn build_envelope(session_id: &str, result: Value, error: Value) -> Value {
    Value::from_iter([
        ("session_id", session_id.into()),
        ("result", result),
        ("error", error),
    ])
}

fn generate_session_id() -> String {
    format!("mcp_{}", Uuid::new_v4().simple())
}

fn is_session_id(text: &str) -> bool {
    text.starts_with("mcp_") && is_printable(text, 128)
}
