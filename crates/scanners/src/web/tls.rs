//! Checks the connection for plain HTTP and certificate errors.

use jiff::{SignedDuration, Timestamp};
use rustls::{
    CertificateError,
    client::verify_server_name,
    pki_types::{CertificateDer, ServerName},
    server::ParsedCertificate,
};
use x509_cert::{Certificate, der::Decode};

use super::checks::*;
use crate::prelude::*;

const RENEWAL_MARGIN: SignedDuration = SignedDuration::from_hours(14 * 24);

pub fn inspect_connection(site: &Site, first_page: &Page) {
    let record_finding = |check, evidence: String| {
        site.collector
            .record_finding(check, "", &site.target, evidence)
    };
    let Some(der) = first_page.response.certificate.as_deref() else {
        if first_page
            .get_redirect_url()
            .is_none_or(|next_url| next_url.scheme() != "https")
        {
            record_finding(
                select_plain_http_check(&site.target),
                format!("it returned {} over plain HTTP", first_page.status()),
            );
        }
        return;
    };
    // The verifier stops at the first error, so the validity period and the name are read from the certificate itself.
    let now = Timestamp::now();
    let validity = parse_validity_period(der);
    let has_invalid_dates = validity.is_some_and(|(from, until)| !(from..until).contains(&now));
    if let Some((from, until)) = validity {
        let evidence = format!("it is valid from {from} until {until}");
        if has_invalid_dates {
            record_finding(CERTIFICATE_DATES, evidence);
        } else if now.duration_until(until) < RENEWAL_MARGIN.min(from.duration_until(until) / 4) {
            record_finding(CERTIFICATE_EXPIRING, evidence);
        }
    }
    if let Some(error) = find_name_mismatch(der, &site.target) {
        record_finding(CERTIFICATE_NAME, error.to_string());
    }
    match &site.certificate_error {
        None | Some(CertificateError::NotValidForNameContext { .. }) => {}
        Some(
            CertificateError::ExpiredContext { .. } | CertificateError::NotValidYetContext { .. },
        ) if has_invalid_dates => {}
        Some(error) => record_finding(
            CERTIFICATE_UNTRUSTED,
            format!("verifying its chain gave {error}"),
        ),
    }
}

/// Loopback traffic does not leave the host, and browsers treat it as a secure context.
fn select_plain_http_check(url: &Url) -> &'static Check {
    if model::egress_policy::is_loopback(url) {
        PLAIN_LOOPBACK
    } else {
        PLAIN_HTTP
    }
}

fn parse_validity_period(der: &[u8]) -> Option<(Timestamp, Timestamp)> {
    let validity = *Certificate::from_der(der)
        .ok()?
        .tbs_certificate()
        .validity();
    let from = validity.not_before.to_system_time().try_into().ok()?;
    let until = validity.not_after.to_system_time().try_into().ok()?;
    Some((from, until))
}

fn find_name_mismatch(der: &[u8], url: &Url) -> Option<rustls::Error> {
    let name = ServerName::try_from(url.host_str()?.trim_matches(['[', ']'])).ok()?;
    verify_server_name(
        &ParsedCertificate::try_from(&CertificateDer::from(der)).ok()?,
        &name,
    )
    .err()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_on_loopback_is_a_separate_check() {
        for (host, check) in [
            ("example.com", PLAIN_HTTP),
            ("10.0.0.1", PLAIN_HTTP),
            ("[::1]", PLAIN_LOOPBACK),
        ] {
            assert_eq!(
                select_plain_http_check(&format!("http://{host}").parse().unwrap()).id,
                check.id
            );
        }
    }
}
