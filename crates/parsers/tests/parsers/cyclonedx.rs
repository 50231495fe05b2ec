//! CycloneDX vulnerabilities.

use model::observation::{Cwe, Series, Severity};
use serde_json::{Value, json};

use crate::{
    assert_rejected, merge_json, parse_identities, parse_report, parse_single_observation,
};

fn build_bom(overrides: Value) -> Value {
    merge_json(
        json!({"bomFormat": "CycloneDX", "specVersion": "1.6", "version": 1}),
        overrides,
    )
}

/// A BOM with one vulnerability. `vulnerabilities` precedes `components`, which a streaming parser must allow.
fn build_vulnerable_bom(vulnerability_overrides: Value) -> Value {
    let vulnerability = json!({"id": "CVE-2026-1000", "affects": [{"ref": "c1"}]});
    build_bom(json!({
        "vulnerabilities": [merge_json(vulnerability, vulnerability_overrides)],
        "components": [{"bom-ref": "c1", "name": "parser", "version": "1.2.0"}],
    }))
}

fn build_image_bom(image: &str, bom_ref: &str, version: &str) -> Value {
    build_bom(json!({
        "metadata": {
            "tools": {"components": [{"group": "aquasecurity", "name": "trivy"}]},
            "component": {"type": "container", "name": image},
        },
        "components": [{
            "bom-ref": bom_ref,
            "group": "org.acme",
            "name": "core",
            "version": version,
            "purl": format!("pkg:maven/org.acme/core@{version}"),
            "properties": [{"name": "aquasecurity:trivy:FilePath", "value": format!("lib/core-{version}.jar")}],
        }],
        "vulnerabilities": [{
            "id": "CVE-2026-1000",
            "ratings": [
                {"method": "CVSSv2", "score": 8.5, "severity": "high"},
                {"method": "CVSSv31", "score": 7.5, "severity": "high"},
            ],
            "cwes": [502, 20],
            "description": "Untrusted data is deserialized.",
            "recommendation": "Upgrade to 2.0.0",
            "advisories": [{"url": "https://example.com/advisory"}],
            "affects": [{"ref": bom_ref}],
        }],
    }))
}

#[test]
fn a_vulnerability_becomes_an_observation() {
    let observation = parse_single_observation(&build_image_bom("acme/api:7", "c1", "1.2.0"));
    assert_eq!(observation.tool, "trivy");
    assert_eq!(observation.category, "acme/api");
    assert_eq!(observation.title, "CVE-2026-1000 in org.acme:core");
    assert_eq!(
        observation.description,
        "Untrusted data is deserialized.\n\nInstalled version: 1.2.0\n\nUpgrade to 2.0.0\n\nhttps://example.com/advisory"
    );
    assert_eq!(observation.rule_id.as_deref(), Some("CVE-2026-1000"));
    assert_eq!(observation.package.as_deref(), Some("org.acme:core"));
    assert_eq!(observation.resource.as_deref(), Some("acme/api:7"));
    assert_eq!(observation.location.as_deref(), Some("lib/core-1.2.0.jar"));
    assert_eq!(observation.severity, Severity::High);
    assert_eq!(observation.cvss_score, Some(7.5));
    assert_eq!(observation.cwe_id, Some(Cwe(502)));
}

#[test]
fn the_identity_excludes_the_bom_ref_version_and_image_tag() {
    assert_eq!(
        parse_identities(&build_image_bom("acme/api:7", "c1", "1.2.0")),
        parse_identities(&build_image_bom("acme/api:8", "c2", "1.3.0"))
    );
}

#[test]
fn each_image_has_its_own_series() {
    let report = parse_report(&[
        &build_image_bom("acme/api:7", "c1", "1.2.0"),
        &build_image_bom("acme/worker:7", "c1", "1.2.0"),
    ]);
    assert_eq!(report.series.len(), 2);
    assert_eq!(report.observations.len(), 2);
}

#[test]
fn two_versions_of_a_package_are_distinct_and_duplicates_are_skipped() {
    let build_vulnerability = |bom_ref: &str, target: &str| json!({"bom-ref": bom_ref, "id": "CVE-2026-1000", "affects": [{"ref": target}]});
    let report = parse_report(&[&build_bom(json!({"vulnerabilities": [
        build_vulnerability("v1", "pkg:npm/parser@1.0.0"),
        build_vulnerability("v2", "pkg:npm/parser@2.0.0"),
        build_vulnerability("v3", "pkg:npm/parser@2.0.0"),
    ]}))]);
    assert_eq!(report.observations.len(), 2);
    assert_ne!(
        report.observations[0].identity,
        report.observations[1].identity
    );
    assert_eq!(report.skipped_count, 1);
}

#[test]
fn each_form_of_reference_resolves_to_a_package() {
    let cases = [
        ("project", Some("storefront")),
        ("nested", Some("@acme/inner")),
        ("urn:cdx:0000/1#outer%20ref", Some("outer")),
        ("pkg:npm/%40acme/widgets@1.0.0", Some("@acme/widgets")),
        ("pkg:npm/@acme/unversioned", Some("@acme/unversioned")),
        ("pkg:deb/debian/zlib@1.3?distro=debian/13", Some("zlib")),
        (
            "urn:cdx:0000/1#pkg:maven/org.acme/core@1.0",
            Some("org.acme:core"),
        ),
        ("unknown-ref", None),
    ];
    let affects = cases.map(|(reference, _)| json!({"ref": reference}));
    let nested = json!({"bom-ref": "nested", "group": "@acme", "name": "inner"});
    let report = parse_report(&[&build_bom(json!({
        "metadata": {"component": {"bom-ref": "project", "type": "application", "name": "storefront"}},
        "components": [{"bom-ref": "outer ref", "name": "outer", "components": [nested]}],
        "vulnerabilities": [{"id": "CVE-2026-1000", "affects": affects}],
    }))]);
    let packages: Vec<_> = report
        .observations
        .iter()
        .map(|observation| observation.package.as_deref())
        .collect();
    assert_eq!(packages, cases.map(|(_, expected)| expected));
}

#[test]
fn a_vulnerability_without_affects_is_imported() {
    let observation = parse_single_observation(&build_vulnerable_bom(json!({"affects": null})));
    assert_eq!(observation.title, "CVE-2026-1000");
    assert_eq!(observation.package, None);
}

#[test]
fn severity_is_the_highest_rating_of_the_preferred_source() {
    let nvd_rating = json!({"source": {"name": "nvd"}, "severity": "critical"});
    for (ratings, expected) in [
        (json!([]), Severity::Medium),
        (
            json!([{"severity": "unknown"}, {"method": "other", "score": 0.03}]),
            Severity::Medium,
        ),
        (json!([{"severity": "none"}]), Severity::Info),
        (json!([{"method": "CVSSv4", "score": 7.1}]), Severity::High),
        (json!([{"severity": "low"}, nvd_rating]), Severity::Critical),
        (
            json!([{"source": {"name": "debian"}, "severity": "low"}, nvd_rating]),
            Severity::Low,
        ),
    ] {
        let bom = build_vulnerable_bom(json!({"source": {"name": "debian"}, "ratings": ratings}));
        assert_eq!(
            parse_single_observation(&bom).severity,
            expected,
            "{ratings}"
        );
    }
}

#[test]
fn the_analysis_state_selects_the_status() {
    for (state, observation_count, suppressed_count) in [
        ("exploitable", 1, 0),
        ("in_triage", 1, 0),
        ("not_affected", 0, 1),
        ("false_positive", 0, 1),
        ("resolved", 0, 0),
        ("resolved_with_pedigree", 0, 0),
    ] {
        let report = parse_report(&[&build_vulnerable_bom(json!({"analysis": {"state": state}}))]);
        assert_eq!(report.observations.len(), observation_count, "{state}");
        assert_eq!(report.suppressed.len(), suppressed_count, "{state}");
    }
}

#[test]
fn a_bom_without_vulnerabilities_covers_only_its_own_series() {
    let grype_metadata = json!({
        "tools": {"components": [{"name": "grype"}]},
        "component": {"type": "container", "name": "registry.example:5000/api", "version": "sha256:0a1b"},
    });
    for (metadata, tool, category) in [
        (json!(null), "CycloneDX", ""),
        (
            json!({"tools": [{"name": "cyclonedx-python-lib"}]}),
            "CycloneDX",
            "",
        ),
        (
            json!({"tools": [{"vendor": "OWASP", "name": "Dependency-Track"}]}),
            "Dependency-Track",
            "",
        ),
        (
            json!({"tools": {"services": [{"name": "scanner"}]}}),
            "scanner",
            "",
        ),
        (grype_metadata, "grype", "registry.example:5000/api"),
    ] {
        let report = parse_report(&[&build_bom(json!({"metadata": metadata}))]);
        let expected = Series {
            tool: tool.into(),
            category: category.into(),
        };
        assert_eq!(Vec::from_iter(report.series), [expected]);
        assert!(report.observations.is_empty());
        assert!(!report.run_failed);
    }
}

#[test]
fn an_invalid_bom_is_rejected() {
    for (overrides, expected) in [
        (json!({"specVersion": "1.3"}), "CycloneDX 1.4"),
        (json!({"components": [{"name": 1}]}), "components[0].name"),
        (json!({"vulnerabilities": [{}]}), "vulnerabilities[0]"),
        (json!({"vulnerabilities": {}}), "an array"),
    ] {
        assert_rejected(build_bom(overrides).to_string(), &[expected]);
    }
    assert_rejected(format!("{0}\n{0}", build_bom(json!({}))), &["trailing"]);
    assert_rejected(
        r#"<bom xmlns="http://cyclonedx.org/schema/bom/1.6"/>"#,
        &["CycloneDX XML", "export it as JSON"],
    );
}
