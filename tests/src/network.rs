//! HTTP servers and clients on the loopback interface.

use axum::{Router, serve::ListenerExt};

/// Serves `routes` on a free loopback port, and returns the base URL.
pub async fn serve_on_loopback(routes: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let listener = listener.tap_io(|connection| connection.set_nodelay(true).unwrap());
    tokio::spawn(async { axum::serve(listener, routes).await });
    url
}

/// A client for loopback servers: it uses no proxy and trusts no certificate.
pub fn build_http_client() -> reqwest::Client {
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .unwrap()
}

/// For a server that cannot listen on port 0.
pub fn find_free_port() -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port().to_string()
}
