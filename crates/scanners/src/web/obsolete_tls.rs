//! Probes for TLS 1.0 and 1.1.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::checks::OLD_TLS;
use crate::site::Site;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// rustls does not support TLS 1.0 or 1.1, so this sends a raw ClientHello and reads the ServerHello's version.
pub async fn probe_obsolete_versions(site: &Site) {
    const PHASE: &str = "The probe for old TLS versions";
    if site.target.scheme() != "https" {
        return;
    }
    let handshake = async {
        let mut stream = site.connect().await.ok()?;
        stream
            .write_all(&build_legacy_client_hello(site.target.domain()))
            .await
            .ok()?;
        // A server that rejects the version sends a shorter alert, or closes the connection.
        let mut response = [0; 11];
        Some(
            stream
                .read_exact(&mut response)
                .await
                .ok()
                .map(|_| response),
        )
    };
    match site
        .run_phase(PHASE, tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake))
        .await
    {
        Some(Ok(Some(Some(
            [
                HANDSHAKE,
                _,
                _,
                _,
                _,
                SERVER_HELLO,
                _,
                _,
                _,
                3,
                minor @ 1..=2,
            ],
        )))) => {
            site.collector.record_finding(
                OLD_TLS,
                "",
                &site.target,
                format_args!("the server agreed to TLS 1.{}", minor - 1),
            );
        }
        Some(Err(_) | Ok(None)) => site
            .collector
            .record_skipped(PHASE, "the server did not respond"),
        _ => {}
    }
}

const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_HELLO: u8 = 2;

/// A ClientHello that offers at most TLS 1.1 (RFC 4346, section 7.4.1.2).
fn build_legacy_client_hello(domain: Option<&str>) -> Vec<u8> {
    let prefix_length = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes(), bytes].concat();
    let cbc_suites = [
        0xc013_u16, 0xc014, 0xc009, 0xc00a, 0x33, 0x39, 0x2f, 0x35, 0x0a, 0xff,
    ]
    .map(u16::to_be_bytes);
    let curves_and_point_formats = [0, 10, 0, 8, 0, 6, 0, 29, 0, 23, 0, 24, 0, 11, 0, 2, 1, 0];
    let server_name = domain.map(|name| {
        [
            vec![0, 0],
            prefix_length(&prefix_length(
                &[vec![0], prefix_length(name.as_bytes())].concat(),
            )),
        ]
        .concat()
    });
    let extensions = prefix_length(
        &[
            server_name.unwrap_or_default(),
            curves_and_point_formats.into(),
        ]
        .concat(),
    );
    let version = [3, 2];
    let random = [7; 32];
    let no_session = [0];
    let no_compression = [1, 0];
    let hello = [
        &version[..],
        &random,
        &no_session,
        &prefix_length(&cbc_suites.concat()),
        &no_compression,
        &extensions,
    ];
    [
        vec![HANDSHAKE, 3, 1],
        prefix_length(&[vec![CLIENT_HELLO, 0], prefix_length(&hello.concat())].concat()),
    ]
    .concat()
}
