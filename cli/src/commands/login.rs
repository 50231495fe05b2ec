//! `countersign login`: the console posts a session's id to a loopback port.

use std::net::Ipv4Addr;

use api::http::Service;
use axum::{Router, body::Bytes, http::StatusCode, routing::post};
use tokio::{sync::mpsc, time::timeout};

use super::prelude::*;
use crate::{client::read_root_url, local::server};

const LOGIN_TIMEOUT: Duration = Duration::from_mins(5);

#[derive(Args)]
pub struct LoginCommand {
    /// Only print the link
    #[arg(long)]
    no_browser: bool,
}

impl LoginCommand {
    pub async fn run(self) -> Result<()> {
        let (listener, _) = server::bind_listener((Ipv4Addr::LOCALHOST, 0).into()).await?;
        let state = secrets::generate_secret();
        let link = format!(
            "{}/console/cli-login?port={}&state={state}",
            read_root_url(),
            listener.local_addr()?.port()
        );
        eprintln!("Sign in at {link}");
        if !self.no_browser {
            // The link is printed, so a computer without a browser is no error.
            let _ = open::that_detached(&link);
        }
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let receive_token = async move |body: Bytes| {
            let fields: std::collections::HashMap<_, _> =
                url::form_urlencoded::parse(&body).into_owned().collect();
            match fields
                .get("token")
                .filter(|_| fields.get("state") == Some(&state))
                .map(|token| sender.send(token.clone()))
            {
                Some(_) => (
                    StatusCode::OK,
                    "The command line is signed in. You can close this page.",
                ),
                None => (
                    StatusCode::BAD_REQUEST,
                    "This page is from another `countersign login`.",
                ),
            }
        };
        let token = tokio::select! {
            token = timeout(LOGIN_TIMEOUT, receiver.recv()) => token.ok().flatten(),
            _ = server::serve_until_interrupted(listener, Service::new(Router::new().route("/", post(receive_token)))) => None,
        };
        // The connection's task still has to write the response.
        tokio::time::sleep(Duration::from_millis(200)).await;
        print_line(token.context("the sign-in was not completed")?)
    }
}
