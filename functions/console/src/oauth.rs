//! OAuth 2.1 for MCP clients and workloads: metadata, registration and the token endpoint. They need no session.

use api::http::{ApiError, get_origin, read_body};
use axum::{Json, body::Body, extract::State, http::Uri};
use domain::grants::*;
use shared::telemetry;

use crate::{
    oauth_client::{ClientMetadata, is_resource_path, parse_resource},
    prelude::*,
};

const RESOURCE_METADATA_PATH: &str = "/.well-known/oauth-protected-resource";
const JWT_BEARER: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";
const MAX_BODY_BYTES: usize = 1 << 20;

pub fn build_routes() -> Router<App> {
    Router::new()
        .route(RESOURCE_METADATA_PATH, get(get_resource_metadata))
        .route(
            &format!("{RESOURCE_METADATA_PATH}/{{*path}}"),
            get(get_resource_metadata),
        )
        .route(
            "/.well-known/oauth-authorization-server",
            get(get_server_metadata),
        )
        .route("/oauth/register", post(register_client))
        .route("/oauth/token", post(handle_token_request))
}

async fn get_resource_metadata(uri: Uri, headers: HeaderMap) -> Result<Json<Value>, ApiError> {
    let origin = get_origin(&headers);
    let path = match uri.path().trim_prefix(RESOURCE_METADATA_PATH) {
        "" => api::mcp::PATH,
        path if is_resource_path(path) => path,
        _ => return Err(Error::NotFound("this path is not an MCP endpoint".to_owned()).into()),
    };
    Ok(Json(
        json!({ "resource": format!("{origin}{path}"), "authorization_servers": [origin], "bearer_methods_supported": ["header"] }),
    ))
}

async fn get_server_metadata(headers: HeaderMap) -> Json<Value> {
    let origin = get_origin(&headers);
    Json(json!({
        "issuer": origin,
        "authorization_endpoint": format!("{origin}/console/authorize"),
        "token_endpoint": format!("{origin}/oauth/token"),
        "registration_endpoint": format!("{origin}/oauth/register"),
        "response_types_supported": ["code"],
        "grant_types_supported": ["authorization_code", "refresh_token", JWT_BEARER],
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["none"],
        "client_id_metadata_document_supported": true,
        "authorization_response_iss_parameter_supported": true,
    }))
}

fn build_response(status: StatusCode, body: Value) -> Response {
    (status, [(header::CACHE_CONTROL, "no-store")], Json(body)).into_response()
}

fn build_error_response(error: &Error, code: &str) -> Response {
    telemetry::record_error(error);
    let (status, code) = if error.status().is_server_error() {
        (error.status(), "temporarily_unavailable")
    } else {
        (StatusCode::BAD_REQUEST, code)
    };
    build_response(
        status,
        json!({ "error": code, "error_description": error.to_string() }),
    )
}

async fn register_client(body: Body) -> Response {
    let parse_metadata = |body: Bytes| {
        serde_json::from_slice(&body)
            .map_err(|_| Error::invalid("body", "must be a JSON object with `redirect_uris`"))
    };
    match read_body(body, MAX_BODY_BYTES)
        .await
        .and_then(parse_metadata)
        .and_then(ClientMetadata::register)
    {
        Ok(client) => {
            let mut body = json!(client);
            body["token_endpoint_auth_method"] = "none".into();
            body["grant_types"] = json!(["authorization_code", "refresh_token"]);
            body["response_types"] = json!(["code"]);
            build_response(StatusCode::CREATED, body)
        }
        Err(error) => build_error_response(&error, "invalid_client_metadata"),
    }
}

async fn handle_token_request(State(app): State<App>, headers: HeaderMap, body: Body) -> Response {
    let error = match issue_tokens(&app, &get_origin(&headers), body).await {
        Ok(tokens) => return build_response(StatusCode::OK, json!(tokens)),
        Err(error) => error,
    };
    let code = match &error {
        Error::Unauthorized(_) => "invalid_grant",
        Error::MethodNotFound(_) => "unsupported_grant_type",
        Error::InvalidParams { field, .. } if field == "resource" => "invalid_target",
        _ => "invalid_request",
    };
    build_error_response(&error, code)
}

async fn issue_tokens(app: &App, origin: &str, body: Body) -> Result<TokenResponse> {
    let form = FormData::parse(&read_body(body, MAX_BODY_BYTES).await?);
    let require_field = |name| {
        form.get(name)
            .ok_or_else(|| Error::invalid(name, "is required"))
    };
    let build_request = |name| {
        Result::<_>::Ok(TokenRequest {
            credential: require_field(name)?,
            client_id: form.get("client_id"),
            resource: form
                .get("resource")
                .map(|resource| parse_resource(resource, origin))
                .transpose()?,
        })
    };
    match require_field("grant_type")? {
        "authorization_code" => {
            let proof = CodeProof {
                code_verifier: require_field("code_verifier")?,
                redirect_uri: form.get("redirect_uri"),
            };
            redeem_secret(app, &build_request("code")?, Some(&proof)).await
        }
        "refresh_token" => redeem_secret(app, &build_request("refresh_token")?, None).await,
        JWT_BEARER => exchange_assertion(app, &build_request("assertion")?).await,
        _ => Err(Error::MethodNotFound(
            "this `grant_type` is not supported".to_owned(),
        )),
    }
}
