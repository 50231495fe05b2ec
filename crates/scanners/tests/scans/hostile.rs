//! Targets that try to stall a scan, exhaust its memory, or redirect it to another origin.

use std::{
    io::{self, Write},
    time::{Duration, Instant},
};

use axum::{
    body::{Body, Bytes},
    response::Response,
};
use flate2::{Compression, write::GzEncoder};
use futures::stream;
use scanners::{Request, ScanReport, ScanType};

use crate::support::*;

const TIMEOUT: Duration = Duration::from_secs(4);

async fn scan_within_timeout(
    scan_type: ScanType,
    server: &MockServer,
    timeout: Duration,
) -> Result<ScanReport, String> {
    let started_at = Instant::now();
    let result = run_scan(Request {
        timeout,
        ..build_request(scan_type, &server.url)
    })
    .await;
    assert!(
        started_at.elapsed() < timeout + Duration::from_secs(2),
        "{:?}",
        started_at.elapsed()
    );
    result
}

async fn assert_not_reached(
    server: &MockServer,
    scan_types: &[ScanType],
    timeout: Duration,
    expected: &str,
) {
    for &scan_type in scan_types {
        let report = scan_within_timeout(scan_type, server, timeout)
            .await
            .unwrap();
        assert!(
            report
                .not_reached
                .iter()
                .any(|line| line.contains(expected)),
            "{scan_type:?}: {:?}",
            report.not_reached
        );
        assert!(report.not_reached.len() <= 51);
    }
}

fn build_slow_response() -> Response {
    build_html(Body::from_stream(stream::unfold((), async |()| {
        tokio::time::sleep(Duration::from_millis(100)).await;
        Some((io::Result::Ok(" "), ()))
    })))
}

#[tokio::test]
async fn a_slow_target_fails_within_the_timeout() {
    let server = MockServer::start(|_| build_slow_response()).await;
    for scan_type in [ScanType::Dast, ScanType::Api, ScanType::CloudConfig] {
        assert!(
            scan_within_timeout(scan_type, &server, TIMEOUT / 8)
                .await
                .unwrap_err()
                .contains("timed out")
        );
    }
}

#[tokio::test]
async fn slow_pages_time_out_with_at_most_six_requests_in_flight() {
    let links: String = (0..20)
        .map(|page| format!("<a href=/p{page}></a>"))
        .collect();
    let server = MockServer::start(move |request| {
        if request.url.path() == "/" {
            build_html(links.clone())
        } else {
            build_slow_response()
        }
    })
    .await;
    assert_not_reached(&server, &[ScanType::Dast], TIMEOUT, "scan timed out").await;
    assert_eq!(server.list_requests().len(), 1 + 6);
    assert_not_reached(&server, &[ScanType::Api], TIMEOUT / 2, "scan timed out").await;
}

#[tokio::test]
async fn an_infinite_crawl_stops_at_the_page_limits() {
    let server = MockServer::start(|request| {
        build_html(format!(
            "<a href=/day/{}></a>",
            request.url.path()[1..]
                .replace("day/", "")
                .parse()
                .unwrap_or(0)
                + 1
        ))
    })
    .await;
    assert_not_reached(
        &server,
        &[ScanType::Dast],
        10 * TIMEOUT,
        "at most 100 pages with this path template",
    )
    .await;
    let server =
        MockServer::start(|_| build_html("<a href=a/></a><a href='b/'></a><a href='c/'></a>"))
            .await;
    assert_not_reached(&server, &[ScanType::Dast], 10 * TIMEOUT, "at most 500").await;
}

#[tokio::test]
async fn an_oversized_body_is_truncated() {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(&vec![b' '; 5 << 20]).unwrap();
    let gzip_bomb = Bytes::from(encoder.finish().unwrap());
    assert!(gzip_bomb.len() * 1000 < 5 << 20);
    let serve_at_root = |respond: Box<dyn Fn() -> Response + Send + Sync>| {
        MockServer::start(move |request| {
            if request.url.path() == "/" {
                respond()
            } else {
                build_not_found()
            }
        })
    };
    let build_infinite_body = || {
        Body::from_stream(stream::repeat_with(|| {
            io::Result::Ok(Bytes::from_static(&[b' '; 1 << 16]))
        }))
    };
    for server in [
        serve_at_root(Box::new(move || {
            with_headers(
                build_response(200, "text/plain", gzip_bomb.clone()),
                &[("content-encoding", "gzip")],
            )
        }))
        .await,
        serve_at_root(Box::new(move || {
            build_response(200, "text/plain", build_infinite_body())
        }))
        .await,
    ] {
        assert_not_reached(
            &server,
            &[ScanType::Dast],
            10 * TIMEOUT,
            "only its first 4 MB",
        )
        .await;
        assert!(
            scan_within_timeout(ScanType::CloudConfig, &server, 10 * TIMEOUT)
                .await
                .unwrap_err()
                .contains("too large")
        );
    }
}

#[tokio::test]
async fn a_redirect_loop_is_reported() {
    let server = MockServer::start(|request| {
        build_redirect(if request.url.path() == "/a" {
            "/b"
        } else {
            "/a"
        })
    })
    .await;
    assert_not_reached(
        &server,
        &[ScanType::Dast, ScanType::Api],
        10 * TIMEOUT,
        "redirects in a loop",
    )
    .await;
}

#[tokio::test]
async fn a_scan_sends_no_request_to_another_origin() {
    let other_server = MockServer::start(|_| build_html("")).await;
    let other_url = other_server.url.clone();
    let redirecting_server = MockServer::start(move |_| build_redirect(&other_url)).await;
    assert_not_reached(
        &redirecting_server,
        &[ScanType::Dast, ScanType::Api],
        10 * TIMEOUT,
        "outside the target's origin",
    )
    .await;
    assert!(
        run_scan(build_request(
            ScanType::CloudConfig,
            &redirecting_server.url
        ))
        .await
        .unwrap_err()
        .contains("outside")
    );

    let other_url = other_server.url.clone();
    let linking_server = MockServer::start(move |request| match request.url.path() {
        "/" => build_html(format!(
            "<a href=/hop></a><a href='/.{0}/a.txt'></a><script src={other_url}></script><form action={other_url}><input name=q></form>
            <base href={other_url}><a href=page></a>",
            &other_url["http:".len()..]
        )),
        "/robots.txt" => build_response(200, "text/plain", format!("Sitemap: {other_url}/sitemap.xml")),
        "/openapi.json" => build_response(200, "text/yaml", format!("openapi: 3.0.0\nservers: [url: '{other_url}']\npaths: {{/a: {{get: {{}}}}}}")),
        "/hop" | "/a" | "/graphql" => build_redirect(&other_url),
        _ => build_html(""),
    })
    .await;
    assert!(
        linking_server
            .scan(ScanType::Dast)
            .await
            .notes
            .iter()
            .any(|note| note.contains("was not followed"))
    );
    linking_server.scan(ScanType::Api).await;
    assert!(other_server.list_requests().is_empty());
}
