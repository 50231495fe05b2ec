//! The error page.

use axum::response::{IntoResponse, Redirect, Response};
use maud::html;
use shared::Error;

use crate::components::{render_error, render_standalone_page};

pub const ERROR_TITLE: &str = "The request failed";

pub struct PageError(Error);

pub type PageResult = Result<Response, PageError>;

impl PageError {
    pub fn not_found() -> Self {
        Self(Error::NotFound("There is no such page.".to_owned()))
    }
}

impl<E: Into<Error>> From<E> for PageError {
    fn from(error: E) -> Self {
        Self(match error.into() {
            Error::RecordNotFound { kind, .. } => {
                Error::NotFound(format!("There is no such {kind}."))
            }
            other => other,
        })
    }
}

impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        if matches!(self.0, Error::Unauthorized(_)) {
            return Redirect::to("/console/sign-in").into_response();
        }
        let content = html! {
            (render_error(&self.0))
            p { a href="/console" { "Overview" } " · " a href="/console/sign-in" { "Sign in as another user" } }
        };
        render_standalone_page(self.0.status(), ERROR_TITLE, content)
    }
}
