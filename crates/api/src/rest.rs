//! The REST transport. A request's path, query and body together are the operation's arguments.

use axum::{
    extract::{FromRequestParts, RawPathParams},
    routing::{MethodFilter, on},
};
use serde_json::Map;
use shared::engine::Route;

use crate::{
    credentials::{authenticate_agent, authenticate_agent_or_user},
    http::{ApiError, BASE_PATH, read_body},
    prelude::*,
    registry::REGISTRY,
};

/// The routes of the operations for which `is_served` holds.
pub fn build_routes(is_served: impl Fn(&Operation) -> bool) -> Router<App> {
    let mut router = Router::new();
    for (operation, route) in REGISTRY
        .routes()
        .filter(|(operation, _)| is_served(operation))
    {
        let method = MethodFilter::try_from(route.method.clone()).unwrap_or(MethodFilter::GET);
        let handler = move |State(app), request| handle_request(app, operation, route, request);
        router = router.route(&format!("{BASE_PATH}{}", route.path), on(method, handler));
    }
    router
}

async fn handle_request(
    app: App,
    operation: &'static Operation,
    route: &Route,
    request: Request,
) -> Result<Response, ApiError> {
    let (mut parts, body) = request.into_parts();
    let body = read_body(body, operation.max_body_bytes).await;
    let caller = authenticate_request(&app, operation, route, &parts).await?;
    let arguments = collect_arguments(operation, &mut parts, body).await;
    let response = app
        .invoke(&caller, Invocation::new(operation, arguments))
        .await
        .map_err(|error| map_path_error_to_not_found(route, error))?
        .into_response();
    Ok((
        operation.success_status,
        [(header::CACHE_CONTROL, "no-store")],
        Json(response),
    )
        .into_response())
}

async fn authenticate_request(
    app: &App,
    operation: &Operation,
    route: &Route,
    request: &Parts,
) -> Result<Caller> {
    let caller = match operation.access.min_role {
        Some(_) => authenticate_agent_or_user(app, request).await?,
        None => authenticate_agent(app, request).await?,
    };
    if caller.is_agent() && operation.is_tool && !route.accepts_api_keys {
        let message = format!(
            "this route is for users; an agent calls {} at {BASE_PATH}/mcp/message",
            operation.name
        );
        return Err(app
            .reject_request(
                &caller,
                AuditContext::new(operation.name),
                Error::PermissionDenied(message),
            )
            .await);
    }
    Ok(caller)
}

async fn collect_arguments(
    operation: &Operation,
    request: &mut Parts,
    body: Result<Bytes>,
) -> Result<Value> {
    let body = body?;
    let Value::Object(mut fields) = parse_json(if body.trim_ascii().is_empty() {
        b"{}"
    } else {
        &body
    })?
    else {
        bail_invalid!("body", "must be a JSON object");
    };
    if operation.ignores_read_only_fields {
        let has_field = |schema: &Value, name: &str| schema["properties"].get(name).is_some();
        fields.retain(|name, _| {
            has_field(operation.input_schema(), name) || !has_field(operation.output_schema(), name)
        });
    }
    for (name, value) in parse_query(request) {
        if fields.insert(name.clone(), value).is_some() {
            bail_invalid!(name, "is in both the query and the body");
        }
    }
    let Ok(path) = RawPathParams::from_request_parts(request, &()).await else {
        bail!(NotFound, "the path is not UTF-8");
    };
    fields.extend(
        path.iter()
            .map(|(name, value)| (name.to_owned(), value.into())),
    );
    Ok(fields.into())
}

/// A repeated parameter becomes an array.
pub fn parse_query(request: &Parts) -> Map<String, Value> {
    let mut fields = Map::new();
    for (name, text) in
        url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes())
    {
        match fields.entry(name).or_insert(Value::Null) {
            Value::Array(earlier) => earlier.push(text.into()),
            absent @ Value::Null => *absent = text.into(),
            earlier => *earlier = json!([earlier, text]),
        }
    }
    fields
}

/// A malformed or unknown id in the path means that the path does not exist.
fn map_path_error_to_not_found(route: &Route, error: Error) -> Error {
    let field = match &error {
        Error::RecordNotFound { field, .. } | Error::UnknownName { field, .. } => field,
        Error::InvalidParams { field, .. } => field.as_str(),
        _ => return error,
    };
    if route.has_parameter(field) {
        Error::NotFound(error.to_string())
    } else {
        error
    }
}
