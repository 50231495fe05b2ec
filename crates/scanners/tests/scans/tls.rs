//! HTTPS sites with valid and invalid certificates.

use std::{collections::BTreeSet, env, sync::Arc};

use jiff::{Timestamp, ToSpan, tz::TimeZone};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use scanners::ScanType;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::aws_lc_rs::default_provider},
};

use crate::support::*;

pub const EXPECTED_FINDINGS: &str = "
    certificate-expiring
    certificate-untrusted
    certificate-wrong-name
    hsts-missing
    mixed-content
    tls-old-version";

type Authority = CertifiedIssuer<'static, KeyPair>;

fn build_authority(key: KeyPair) -> Authority {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(DnType::CommonName, "Test authority");
    CertifiedIssuer::self_signed(params, key).unwrap()
}

fn build_acceptor(authority: &Authority, name: &str, days_until_expiry: i32) -> TlsAcceptor {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    let expiry_date = TimeZone::UTC.to_datetime(Timestamp::now()).date() + days_until_expiry.days();
    params.not_after = rcgen::date_time_ymd(
        expiry_date.year().into(),
        expiry_date.month() as u8,
        expiry_date.day() as u8,
    );
    let key = KeyPair::generate().unwrap();
    let chain = vec![params.signed_by(&key, authority).unwrap().into()];
    let config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions();
    Arc::new(
        config
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key.into())
            .unwrap(),
    )
    .into()
}

/// Scans `site` through a TLS proxy. rustls lacks TLS 1.1, so `supports_tls_1_1` sends a canned ServerHello.
async fn scan_through_tls(
    site: &MockServer,
    acceptor: TlsAcceptor,
    supports_tls_1_1: bool,
) -> BTreeSet<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let target = format!("https://{}", listener.local_addr().unwrap());
    let upstream_address = site.url.replace("http://", "");
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let acceptor = acceptor.clone();
            let upstream_address = upstream_address.clone();
            tokio::spawn(async move {
                let mut hello = [0; 512];
                stream.peek(&mut hello).await?;
                if supports_tls_1_1 && hello[9..11] == [3, 2] {
                    let _ = stream.read(&mut hello).await?;
                    return stream
                        .write_all(&[22, 3, 2, 0, 42, 2, 0, 0, 38, 3, 2])
                        .await;
                }
                let mut tls_stream = acceptor.accept(stream).await?;
                copy_bidirectional(
                    &mut tls_stream,
                    &mut TcpStream::connect(upstream_address).await?,
                )
                .await
                .map(drop)
            });
        }
    });
    let report = run_scan(build_request(ScanType::Dast, &target))
        .await
        .unwrap();
    assert_eq!(report.not_reached, [""; 0]);
    list_findings(&report)
}

#[tokio::test]
async fn every_tls_vulnerability_is_found() {
    let site = MockServer::start(|_| build_html("<img src=http://cdn.invalid/a.png>")).await;
    let acceptor = build_acceptor(
        &build_authority(KeyPair::generate().unwrap()),
        "other.invalid",
        3,
    );
    assert_eq!(
        scan_through_tls(&site, acceptor, true).await,
        parse_line_set(EXPECTED_FINDINGS)
    );
}

#[tokio::test]
async fn a_trusted_chain_yields_only_date_and_name_findings() {
    let Ok(key) = env::var("AUTHORITY_KEY") else {
        let authority = build_authority(KeyPair::generate().unwrap());
        let roots_file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&roots_file, authority.pem()).unwrap();
        let key = authority.key().serialize_pem();
        let variables = [
            ("SSL_CERT_FILE", roots_file.path().to_str().unwrap()),
            ("AUTHORITY_KEY", &key),
        ];
        return rerun_with_env(
            "tls::a_trusted_chain_yields_only_date_and_name_findings",
            &variables,
        )
        .await;
    };
    let authority = build_authority(KeyPair::from_pem(&key).unwrap());
    let page = "<a href=http://other.invalid/>A link is not mixed content</a>";
    let site = MockServer::start(move |_| {
        with_headers(
            build_html(page),
            &[("strict-transport-security", "max-age=31536000")],
        )
    })
    .await;
    for (name, days_until_expiry, expected) in [
        ("127.0.0.1", 90, ""),
        ("127.0.0.1", -1, "certificate-expired"),
        ("other.invalid", 90, "certificate-wrong-name"),
    ] {
        assert_eq!(
            scan_through_tls(
                &site,
                build_acceptor(&authority, name, days_until_expiry),
                false
            )
            .await,
            parse_line_set(expected)
        );
    }
}
