//! The HTML document around every page.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use maud::{DOCTYPE, Html, html};
use model::text::truncate_chars;

pub fn render_document(title: &str, body: Html) -> Response {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (truncate_chars(title, 60)) " · Countersign" }
                link rel="stylesheet" href="/console/style.css";
                link rel="icon" href="/console/icon.svg";
            }
            (body)
        }
    };
    axum::response::Html(document.into_string()).into_response()
}

pub fn render_brand() -> Html {
    html! { a.brand href="/console" { img src="/console/icon.svg" alt="" width="26" height="26"; "Countersign" } }
}

/// A page without navigation, which needs no session.
pub fn render_standalone_page(status: StatusCode, title: &str, content: Html) -> Response {
    let body =
        html! { body.standalone { main.card { (render_brand()) h1 { (title) } (content) } } };
    (status, render_document(title, body)).into_response()
}
