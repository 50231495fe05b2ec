//! A vulnerable site, a hardened one, and sites that return 200 for every path.

use std::sync::atomic::{AtomicBool, Ordering};

use axum::response::Response;
use scanners::ScanType;

use crate::support::*;

pub const EXPECTED_FINDINGS: &str = "
    cookie-not-httponly sid
    cookie-not-samesite sid
    cookie-not-secure sid
    cors-credentials
    cors-open
    credential-in-url password
    csp-missing
    csp-weak
    debug-page phpinfo
    directory-listing
    exposed-backup /app.js~
    exposed-backup /backup.sql
    exposed-backup /shop/cart.php.bak
    exposed-repository /.git/
    exposed-settings /shop/.env
    form-without-csrf-token /transfer
    framing-allowed
    nosniff-missing
    open-redirect next at /go
    referrer-unsafe
    reflected-markup q at /search
    secret-leak database URL
    sql-error id at /item
    stack-trace Python
    version-leak server
    version-leak x-powered-by";

const HOME_PAGE: &str = r#"<a href="/item?id=1&amp;view=full">Item</a> <a href="go?next=/">Go</a> <a href="/broken">Broken</a>
    <a href="/shop/cart.php#top">Cart</a> <a href="/api/me">Me</a> <a href="/api/news">News</a> <a href="/logout">Out</a>
    <a href="/item?id=1&action=delete">Delete</a> <a href="https://other.invalid/">Other</a> <img src="/files/logo.png">
    <script src="/app.js"></script> <script src="https://cdn.invalid/library.js"></script>
    <form action="/search"><input name="q"></form>"#;

fn escape_html(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('"', "&quot;")
}

fn respond_hardened(request: &RecordedRequest) -> Response {
    let page = match request.url.path() {
        "/" => build_html(HOME_PAGE),
        "/robots.txt" => build_response(200, "text/plain", "User-agent: *\nDisallow: /account\n"),
        "/account" => build_html(
            r#"<form method="post" action="/transfer"><input name="to"><input type="hidden" name="csrf" value="a"></form>"#,
        ),
        "/search" => build_html(format!(
            r#"<input value="{0}"><p>Nothing for {0}</p>"#,
            escape_html(&request.query_value("q"))
        )),
        "/item" => build_html(
            "<p>How to read a Traceback (most recent call last): an Index of /errors</p>",
        ),
        "/go" => build_redirect(&format!(
            "/?from={}",
            request.url.query().unwrap_or_default().len().min(1)
        )),
        "/broken" => build_response(500, "text/html", "Something went wrong"),
        "/shop/cart.php" => build_html("<p>Cart</p>"),
        "/app.js" => build_response(200, "text/javascript", "start();\nconnect(settings.url);\n"),
        "/api/me" | "/api/news" => with_headers(
            build_response(200, "application/json", "{}"),
            &[
                ("access-control-allow-origin", "https://app.invalid"),
                ("access-control-allow-credentials", "true"),
            ],
        ),
        "/.env" | "/.git/HEAD" | "/files/" => build_response(403, "text/plain", "Forbidden"),
        _ => build_not_found(),
    };
    with_headers(
        page,
        &[("set-cookie", "sid=s3cr3t; Secure; HttpOnly; SameSite=Lax")],
    )
}

fn respond_vulnerable(request: &RecordedRequest) -> Response {
    let build_text = |body: &'static str| build_response(200, "text/plain", body);
    let mut page = match request.url.path() {
        "/account" => build_html(
            r#"<meta http-equiv="Content-Security-Policy" content="script-src 'unsafe-inline'">
            <form method="POST" action="/transfer"><input name="to"></form>
            <form action="/in"><input name="password" type="password"></form>"#,
        ),
        "/search" => build_html(format!("<title>{}</title>", request.query_value("q"))),
        "/item" if request.query_value("id").contains('\'') => {
            build_response(500, "text/html", "You have an error in your SQL syntax")
        }
        "/go" => build_redirect(&request.query_value("next")),
        "/broken" => build_response(
            500,
            "text/plain",
            "Traceback (most recent call last):\n  File \"app.py\", line 3, in f",
        ),
        "/files/" => build_html("<title>Index of /files/</title>"),
        "/phpinfo.php" => build_html("<title>PHP 8.2.1 - phpinfo()</title>"),
        "/.git/HEAD" => build_text("ref: refs/heads/main\n"),
        "/.git/config" => build_text("[core]\n\tbare = false\n"),
        "/shop/.env" => build_text("# Settings\nDB_PASSWORD=s3cr3t\n"),
        "/backup.sql" => build_text("CREATE TABLE users (name text);"),
        "/shop/cart.php.bak" => build_text("<?php $password = 's3cr3t';"),
        "/app.js" | "/app.js~" => {
            build_text("start();\nconnect('postgres://app:s3cr3t@db/app');\n")
        }
        "/api/me" => with_headers(
            respond_hardened(request),
            &[("access-control-allow-origin", request.header("origin"))],
        ),
        "/api/news" => with_headers(
            respond_hardened(request),
            &[("access-control-allow-origin", "*")],
        ),
        _ => respond_hardened(request),
    };
    for (name, _) in SAFE_HEADERS {
        page.headers_mut().remove(name);
    }
    let insecure_headers = [
        ("set-cookie", "sid=s3cr3t; Path=/"),
        ("referrer-policy", "unsafe-url"),
    ];
    with_headers(
        with_headers(page, &insecure_headers),
        &[("server", "nginx/1.18.0"), ("x-powered-by", "PHP/8.2.1")],
    )
}

#[tokio::test]
async fn every_vulnerability_is_found_once() {
    let server = MockServer::start(respond_vulnerable).await;
    let report = server.scan(ScanType::Dast).await;
    assert_eq!(list_findings(&report), parse_line_set(EXPECTED_FINDINGS));
    assert_eq!(report.not_reached, [""; 0]);
    assert!(!format!("{report:?}").contains("s3cr3t"));
    assert_eq!(report.request_count as usize, server.list_requests().len());
}

#[tokio::test]
async fn a_repeated_scan_yields_the_same_observations() {
    let server = MockServer::start(respond_vulnerable).await;
    let report = server.scan(ScanType::Dast).await;
    assert_eq!(
        server.scan(ScanType::Dast).await.observations,
        report.observations
    );
}

#[tokio::test]
async fn a_scan_sends_no_state_changing_request() {
    let server = MockServer::start(respond_vulnerable).await;
    server.scan(ScanType::Dast).await;
    for request in server.list_requests() {
        assert_eq!(request.method, "GET");
        assert!(
            !["logout", "delete", "transfer"]
                .iter()
                .any(|keyword| request.url.as_str().contains(keyword)),
            "{request:?}"
        );
    }
}

#[tokio::test]
async fn the_hardened_site_has_no_finding_above_info() {
    let report = MockServer::start(respond_hardened)
        .await
        .scan(ScanType::Dast)
        .await;
    let rule_ids: Vec<_> = report
        .observations
        .iter()
        .flat_map(|observation| observation.rule_id.as_deref())
        .collect();
    assert_eq!(
        rule_ids,
        ["plain-http-loopback", "script-without-integrity"]
    );
    assert_eq!(report.not_reached, [""; 0]);
}

#[tokio::test]
async fn a_site_that_returns_200_for_every_path_has_no_finding_above_info() {
    let handlers: [fn(&RecordedRequest) -> Response; 4] = [
        |_| build_html(HOME_PAGE),
        |request| {
            build_html(format!(
                "{HOME_PAGE}\n<p>No page at {}</p>",
                escape_html(request.url.as_str())
            ))
        },
        |_| build_response(200, "text/plain", "STATUS=ok\n"),
        |request| {
            build_response(
                200,
                "application/json",
                format!("{{\"echo\": {:?}}}", request.query_value("query")),
            )
        },
    ];
    for handler in handlers {
        for scan_type in [ScanType::Dast, ScanType::Api] {
            assert_eq!(
                list_findings(&MockServer::start(handler).await.scan(scan_type).await),
                parse_line_set("")
            );
        }
    }
}

#[tokio::test]
async fn an_sql_error_in_the_baseline_response_is_not_reported() {
    let server = MockServer::start(|_| {
        build_html("<a href='/?id=1'>You have an error in your SQL syntax</a>")
    })
    .await;
    assert_eq!(
        list_findings(&server.scan(ScanType::Dast).await),
        parse_line_set("")
    );
}

#[tokio::test]
async fn the_stack_trace_of_each_language_is_detected() {
    for (language, trace) in [
        (
            "Python",
            r#"{"error": "Traceback (most recent call last):\n  File \"/app/a.py\", line 1"}"#,
        ),
        (
            "Java",
            "java.lang.NullPointerException\n\tat com.shop.Cart.total(Cart.java:42)",
        ),
        (
            ".NET",
            "   at Shop.Cart.Total(Int32 id) in C:\\shop\\Cart.cs:line 42",
        ),
        (
            "Node.js",
            "TypeError: x\n    at Object.<anonymous> (/srv/app/cart.js:42:7)",
        ),
        (
            "PHP",
            "<b>Warning</b>:  Undefined variable $a in <b>/var/www/cart.php</b> on line <b>42</b>",
        ),
        ("Ruby", "app/models/cart.rb:42:in `total'"),
        ("Go", "panic: nil map\n\ngoroutine 7 [running]:"),
    ] {
        let report = MockServer::start(move |_| build_response(500, "text/plain", trace))
            .await
            .scan(ScanType::Dast)
            .await;
        assert_eq!(
            list_findings(&report),
            parse_line_set(&format!("stack-trace {language}"))
        );
    }
}

#[tokio::test]
async fn a_throttled_request_is_retried_after_the_delay() {
    let was_throttled = AtomicBool::new(false);
    let server = MockServer::start(move |request| match request.url.path() {
        "/" if !was_throttled.swap(true, Ordering::Relaxed) => with_headers(
            build_response(429, "text/plain", ""),
            &[("retry-after", "1")],
        ),
        "/" => build_html(""),
        _ => build_not_found(),
    })
    .await;
    let started_at = std::time::Instant::now();
    assert_eq!(server.scan(ScanType::Dast).await.not_reached, [""; 0]);
    assert!(started_at.elapsed().as_secs() >= 1);
}

#[tokio::test]
async fn an_unavailable_page_is_reported_as_not_reached() {
    let server = MockServer::start(|request| match request.url.path() {
        "/" => build_html("<a href=/down>Down</a>"),
        "/down" => build_response(502, "text/plain", ""),
        _ => build_not_found(),
    })
    .await;
    assert_eq!(
        server.scan(ScanType::Dast).await.not_reached,
        [format!("{}/down: it returned 502 Bad Gateway", server.url)]
    );
}

#[tokio::test]
async fn a_target_that_cannot_be_scanned_fails_with_the_cause() {
    let unavailable_server = MockServer::start(|_| build_response(503, "text/plain", "")).await;
    let closed_socket = tokio::net::TcpSocket::new_v4().unwrap();
    closed_socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    for (target, expected) in [
        (
            format!("http://{}", closed_socket.local_addr().unwrap()),
            "could not be reached",
        ),
        (unavailable_server.url.clone(), "returned 503"),
        (
            unavailable_server.url.replace("//", "//me:s3cr3t@"),
            "a user name or password",
        ),
        ("shop".to_owned(), "must start with http:// or https://"),
    ] {
        let error = run_scan(build_request(ScanType::Dast, &target))
            .await
            .unwrap_err();
        assert!(
            error.contains(expected) && !error.contains("s3cr3t"),
            "{error}"
        );
    }
}
