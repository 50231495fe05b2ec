//! Login and logout. An `HttpOnly` cookie holds the id of a session that the server stores.

use std::{collections::HashMap, sync::Mutex};

use axum::{
    Extension,
    extract::State,
    http::{Uri, request::Parts},
    response::AppendHeaders,
};
use model::user::UserClaims;
use user_auth::{Issuer, LoginAttempt};

use crate::{
    cookies::{OIDC_ATTEMPT_COOKIE, RETURN_TO_COOKIE, SESSION_COOKIE, build_cookie, get_cookie},
    origin::{get_origin, require_same_origin, sanitize_return_path},
    prelude::*,
};

pub struct LoginState {
    issuer: Option<Issuer>,
    /// The tokens of unused login links, by the SHA-256 of the link's code.
    link_tokens: Mutex<HashMap<String, String>>,
}

type Login = Extension<Arc<LoginState>>;

impl LoginState {
    pub fn new(issuer: Option<Issuer>) -> Self {
        Self {
            issuer,
            link_tokens: Mutex::default(),
        }
    }

    /// Returns the path of a single-use link that logs in with `token`. `code` must be random.
    pub fn create_link(&self, code: &str, token: String) -> String {
        if let Ok(mut link_tokens) = self.link_tokens.lock() {
            link_tokens.insert(sha256_hex(code), token);
        }
        format!("/console/enter?code={code}")
    }

    fn redeem_link(&self, code: &str) -> Option<String> {
        self.link_tokens.lock().ok()?.remove(&sha256_hex(code))
    }

    fn require_issuer(&self) -> Result<&Issuer> {
        let build_error = || Error::NotFound("No OIDC issuer is configured.".to_owned());
        self.issuer.as_ref().ok_or_else(build_error)
    }
}

pub fn build_routes() -> Router<App> {
    let show_login = async |login: Login| render_login_page(&login, None);
    Router::new()
        .route("/sign-in", get(show_login).post(log_in_with_token))
        .route("/enter", get(log_in_with_link))
        .route("/oidc", get(redirect_to_issuer))
        .route("/callback", get(handle_oidc_callback))
        .route("/sign-out", post(log_out))
}

fn render_login_page(login: &LoginState, error: Option<&Error>) -> Response {
    let content = html! {
        (error.map_or_default(render_error))
        @let token_form = html! {
            form method="post" action="/console/sign-in" {
                label { "Token" input type="password" name="token" required autocomplete="off" autofocus[login.issuer.is_none()]; }
                p.hint { code { "countersign token --sub YOUR_NAME" @if login.issuer.is_some() { " --org YOUR_ORGANISATION --break-glass" } } " prints one." }
                button.primary { "Sign in" }
            }
        };
        @if login.issuer.is_some() {
            a.button.primary href="/console/oidc" { "Sign in with your organisation" }
            details { summary { "If the issuer has failed" } (token_form) }
        } @else {
            (token_form)
        }
    };
    render_standalone_page(error.map_or_default(Error::status), "Sign in", content)
}

/// Starts a session if `claims` were verified. Otherwise shows the login page with the error.
async fn start_session(
    app: &App,
    login: &LoginState,
    headers: &HeaderMap,
    claims: Result<UserClaims>,
) -> Response {
    let token = match async { domain::identity::start_session(app, &claims?).await }.await {
        Ok(token) => token,
        Err(error) => return render_login_page(login, Some(&error)),
    };
    let cookies = AppendHeaders([
        build_cookie(headers, SESSION_COOKIE, &token),
        build_cookie(headers, OIDC_ATTEMPT_COOKIE, ""),
        build_cookie(headers, RETURN_TO_COOKIE, ""),
    ]);
    let return_path = get_cookie(headers, RETURN_TO_COOKIE);
    let redirect = Redirect::to(sanitize_return_path(return_path.as_deref()));
    (cookies, redirect).into_response()
}

async fn log_in_with_token(app: State<App>, login: Login, request: Parts, body: Bytes) -> Response {
    let form_data = FormData::parse(&body);
    let token = form_data.get("token").unwrap_or_default().trim().to_owned();
    let claims = require_same_origin(&request.headers).and(app.verify_user_token(&token).await);
    start_session(&app, &login, &request.headers, claims).await
}

fn get_query_parameter(uri: &Uri, name: &str) -> Option<String> {
    let parameters = FormData::parse(uri.query()?.as_bytes());
    parameters.get(name).map(str::to_owned)
}

async fn log_in_with_link(app: State<App>, login: Login, request: Parts) -> Response {
    let message = "That link has been used, or the server has restarted since it was created.";
    let token = get_query_parameter(&request.uri, "code")
        .and_then(|code| login.redeem_link(&code))
        .ok_or_else(|| Error::Unauthorized(message.to_owned()));
    let claims = async { app.verify_user_token(&token?).await }.await;
    start_session(&app, &login, &request.headers, claims).await
}

fn build_redirect_uri(headers: &HeaderMap) -> String {
    format!("{}/console/callback", get_origin(headers))
}

async fn redirect_to_issuer(login: Login, headers: HeaderMap) -> PageResult {
    let attempt = LoginAttempt::new(build_redirect_uri(&headers));
    let url = login
        .require_issuer()?
        .build_authorization_url(&attempt)
        .await?;
    let cookie = build_cookie(&headers, OIDC_ATTEMPT_COOKIE, &attempt.secret);
    Ok(([cookie], Redirect::to(&url)).into_response())
}

async fn handle_oidc_callback(app: State<App>, login: Login, request: Parts) -> Response {
    let claims = fetch_claims(&login, &request.headers, &request.uri).await;
    start_session(&app, &login, &request.headers, claims).await
}

/// Exchanges the authorization code in `uri` for the user's claims.
async fn fetch_claims(login: &LoginState, headers: &HeaderMap, uri: &Uri) -> Result<UserClaims> {
    let message = "The issuer did not sign you in from this browser. Try again.";
    let build_error = || Error::Unauthorized(message.to_owned());
    let state = get_query_parameter(uri, "state").ok_or_else(build_error)?;
    let code = get_query_parameter(uri, "code").ok_or_else(build_error)?;
    let attempt = LoginAttempt {
        secret: get_cookie(headers, OIDC_ATTEMPT_COOKIE).ok_or_else(build_error)?,
        redirect_uri: build_redirect_uri(headers),
    };
    let issuer = login.require_issuer()?;
    Ok(issuer.exchange_code(&attempt, &state, &code).await?)
}

async fn log_out(context: PageContext, headers: HeaderMap, body: Bytes) -> PageResult {
    context.check_csrf_token(&FormData::parse(&body))?;
    domain::identity::end_session(
        &context.app,
        &context.caller,
        &get_cookie(&headers, SESSION_COOKIE).unwrap_or_default(),
    )
    .await?;
    let cookie = build_cookie(&headers, SESSION_COOKIE, "");
    Ok(([cookie], Redirect::to("/console/sign-in")).into_response())
}
