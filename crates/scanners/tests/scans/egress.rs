//! The egress client, as webhook deliveries use it.

use egress::{Client, Error, Request};
use model::egress_policy::EgressAllowlist;

use crate::support::*;

#[tokio::test]
async fn a_post_is_sent_once_without_following_a_redirect() {
    let server = MockServer::start(|_| build_redirect("/next")).await;
    let request = Request::post(server.url.parse().unwrap(), "event").header("webhook-id", "1");
    assert_eq!(
        Client::new(build_loopback_allowlist())
            .unwrap()
            .send(request)
            .await
            .unwrap()
            .status,
        302
    );
    let [received] = &server.list_requests()[..] else {
        panic!("expected one request")
    };
    assert_eq!(
        (
            received.method.as_str(),
            received.header("webhook-id"),
            received.body.as_str()
        ),
        ("POST", "1", "event")
    );
}

#[tokio::test]
async fn a_server_outside_the_allowlist_is_not_contacted() {
    let server = MockServer::start(|_| build_html("")).await;
    let client = Client::new(EgressAllowlist::default()).unwrap();
    for url in [
        server.url.clone(),
        server.url.replace("127.0.0.1", "localhost"),
    ] {
        let url = url.parse().unwrap();
        assert!(matches!(client.connect(&url).await, Err(Error::Denied(_))));
        assert!(matches!(
            client.send(Request::get(url)).await,
            Err(Error::Denied(_))
        ));
    }
    assert!(server.list_requests().is_empty());
}

#[tokio::test]
async fn proxy_variables_are_ignored() {
    if std::env::var_os(CHILD_PROCESS_VARIABLE).is_none() {
        let proxy = MockServer::start(|_| build_html("")).await;
        let variables = [
            ("http_proxy", proxy.url.as_str()),
            ("HTTP_PROXY", &proxy.url),
            ("no_proxy", ""),
            ("NO_PROXY", ""),
        ];
        return rerun_with_env("egress::proxy_variables_are_ignored", &variables).await;
    }
    let server = MockServer::start(|_| build_html("")).await;
    Client::new(build_loopback_allowlist())
        .unwrap()
        .send(Request::get(server.url.parse().unwrap()))
        .await
        .unwrap();
    assert_eq!(server.list_requests().len(), 1);
}
