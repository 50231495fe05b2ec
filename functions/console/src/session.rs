//! Authenticates a request by its session cookie.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use axum::{
    body::Bytes,
    extract::{FromRequestParts, OriginalUri},
    http::{Method, StatusCode, Uri, request::Parts},
    response::{IntoResponse, Response},
};
use domain::agents::AgentView;
use maud::{Html, html};
use model::{text::sha256_hex, time::Time, user::Role};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use shared::{
    Error, Result,
    auth::Caller,
    bail,
    engine::{App, Invocation, Operation, TypedOperation},
    paging::Paging,
};

use crate::{
    components::{format_value, render_hidden_input, render_resubmit_form, render_standalone_page},
    cookies::{RETURN_TO_COOKIE, SESSION_COOKIE, build_cookie, get_cookie},
    error::PageError,
    form_data::FormData,
    origin::{get_origin, require_same_origin},
};

/// Replaces the CSRF token on the session-expired page, which cannot know the next session's token.
/// It is never valid: it only leads to a confirmation page.
pub const EXPIRED_CSRF_TOKEN: &str = "expired";

/// The query parameters that apply only to the page that has them.
pub const TRANSIENT_PARAMETERS: [&str; 2] = ["done", "select"];

/// A link of the navigation.
pub struct Section {
    pub group: &'static str,
    pub name: &'static str,
    /// The link is shown to the users who can call it.
    pub operation: &'static Operation,
    /// The routes of its pages. The link leads to the first.
    pub routes: Vec<&'static str>,
}

pub type SiteMap = Arc<[Section]>;

/// One request by an authenticated user.
pub struct PageContext {
    pub app: App,
    pub caller: Caller,
    /// The user's name, email address or `sub`.
    pub user_name: String,
    /// Derived from the session token, which other sites cannot read.
    pub csrf_token: String,
    pub origin: String,
    pub path: String,
    /// The non-empty query parameters.
    pub query: Map<String, Value>,
    pub now: Time,
    pub site_map: SiteMap,
    /// Set by `prefetch_agents`. The key is the agent's id.
    pub agents: OnceLock<HashMap<String, AgentView>>,
}

impl FromRequestParts<App> for PageContext {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self, Response> {
        if request.method == Method::POST {
            require_same_origin(&request.headers)
                .map_err(|error| PageError::from(error).into_response())?;
        }
        let token = get_cookie(&request.headers, SESSION_COOKIE).unwrap_or_default();
        let original_uri = request.extensions.get::<OriginalUri>();
        let uri = original_uri.map_or(&request.uri, |original| &original.0);
        let authenticate = async {
            let claims = domain::identity::verify_user_credential(app, &token).await?;
            Ok((
                app.build_user_caller(&claims).await?,
                claims.name.or(claims.email).unwrap_or(claims.sub),
            ))
        };
        let (caller, user_name) = match authenticate.await {
            Ok(user) => user,
            Err(error) => return Err(build_rejection(request, uri, error)),
        };
        let mut query = api::parse_query(request);
        query.retain(|_, value| *value != "");
        Ok(Self {
            app: app.clone(),
            caller,
            user_name,
            csrf_token: sha256_hex(format!("csrf{token}")),
            origin: get_origin(&request.headers),
            path: uri.path().to_owned(),
            query,
            now: app.clock.now(),
            site_map: request.extensions.get().cloned().unwrap_or_default(),
            agents: OnceLock::new(),
        })
    }
}

/// The response when authentication fails. A GET resumes after login, and a POST keeps its input.
fn build_rejection(request: &Parts, uri: &Uri, error: Error) -> Response {
    // The consent page has no input worth keeping, and is shown again from its URL.
    let is_page = request.method == Method::GET || uri.path() == "/console/authorize";
    let is_submission =
        !is_page && request.method == Method::POST && uri.path() != "/console/sign-out";
    if is_submission && matches!(error, Error::Unauthorized(_)) {
        return render_expired_session(uri.path(), request.extensions.get());
    }
    let return_path = uri
        .path_and_query()
        .filter(|_| is_page)
        .map_or("", |path| path.as_str());
    let cookie = build_cookie(&request.headers, RETURN_TO_COOKIE, return_path);
    ([cookie], PageError::from(error)).into_response()
}

fn render_expired_session(path: &str, body: Option<&Bytes>) -> Response {
    let token = render_hidden_input("csrf", EXPIRED_CSRF_TOKEN);
    let content = html! {
        p.error role="alert" { "Your session has expired, so nothing was saved." }
        @if let Some(body) = body.filter(|_| path != "/console/upload") {
            p { a href="/console/sign-in" target="_blank" { "Sign in in a new tab" } ", then send the form again here." }
            (render_resubmit_form(path, &FormData::parse(body), token, "Send it again"))
        } @else {
            p { a href="/console/sign-in" { "Sign in" } ", then upload the file again." }
        }
    };
    render_standalone_page(StatusCode::UNAUTHORIZED, "Sign in again", content)
}

impl PageContext {
    pub async fn invoke<I: Serialize, O: DeserializeOwned>(
        &self,
        operation: &'static TypedOperation<I, O>,
        input: I,
    ) -> Result<O> {
        self.app.invoke_typed(&self.caller, operation, input).await
    }

    pub fn can_invoke(&self, operation: &Operation) -> bool {
        operation.authorize(&self.caller).is_ok()
    }

    /// For a part of a page that some roles may not read. They get an empty result.
    pub async fn invoke_if_allowed<I: Serialize, O: DeserializeOwned + Default>(
        &self,
        operation: &'static TypedOperation<I, O>,
        input: I,
    ) -> Result<O> {
        if self.can_invoke(operation) {
            self.invoke(operation, input).await
        } else {
            Ok(O::default())
        }
    }

    /// Whether the user is an admin or a member.
    pub fn can_write(&self) -> bool {
        matches!(self.caller.role(), Some(Role::Admin | Role::Member))
    }

    pub fn require_writer(&self) -> Result<()> {
        self.can_write().ok_or_else(|| {
            Error::PermissionDenied("only an admin or a member may submit a form".to_owned())
        })
    }

    /// For `arguments` that come from a form or a query string, and so are not yet validated.
    pub async fn invoke_json(
        &self,
        operation: &'static Operation,
        arguments: Value,
    ) -> Result<Value> {
        let invocation = Invocation::new(operation, Ok(arguments));
        let outcome = self.app.invoke(&self.caller, invocation).await?;
        Ok(outcome.into_response())
    }

    pub fn get_query_parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name)?.as_str()
    }

    /// The items of a parameter that is repeated or comma-separated.
    pub fn split_query_parameter(&self, name: &str) -> Vec<String> {
        let list = self.query.get(name).map_or_default(format_value);
        list.split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .map(str::to_owned)
            .collect()
    }

    /// Up to `limit` items, from the cursor in the query parameter `name`.
    pub fn build_paging(&self, name: &str, limit: usize) -> Paging {
        Paging {
            cursor: self.get_query_parameter(name).map(str::to_owned),
            ..Paging::first(limit)
        }
    }

    /// This page's URL, with each parameter of `changes` replaced or, if it is empty, removed.
    pub fn build_url(&self, changes: &[(&str, &str)]) -> String {
        let is_kept = |name: &str| {
            !TRANSIENT_PARAMETERS.contains(&name)
                && changes.iter().all(|(changed, _)| *changed != name)
        };
        let kept = self
            .query
            .iter()
            .filter(|(name, _)| is_kept(name))
            .map(|(name, value)| (name, format_value(value)));
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        match query
            .extend_pairs(kept)
            .extend_pairs(changes.iter().filter(|(_, value)| !value.is_empty()))
            .finish()
        {
            query if query.is_empty() => self.path.clone(),
            query => format!("{}?{query}", self.path),
        }
    }

    pub fn is_admin(&self) -> bool {
        self.caller.is_admin()
    }

    pub fn check_csrf_token(&self, form_data: &FormData) -> Result<()> {
        // Comparing hashes prevents a timing attack.
        if form_data.get("csrf").map(sha256_hex) == Some(sha256_hex(&self.csrf_token)) {
            return Ok(());
        }
        bail!(
            PermissionDenied,
            "This form is from an earlier session, so nothing was saved. Send it again."
        )
    }

    /// The CSRF token, and a nonce that distinguishes a duplicate submission from a second form with
    /// the same input.
    pub fn render_form_tokens(&self) -> Html {
        html! {
            (render_hidden_input("csrf", &self.csrf_token))
            (render_hidden_input("nonce", &self.app.clock.generate_id().to_string()))
        }
    }
}
