//! ASFF and OCSF.

use model::{
    frameworks::built_in::BuiltIn,
    observation::{Cwe, Severity},
};
use serde_json::json;

use crate::{
    assert_rejected, build_asff, build_ocsf, parse_bytes, parse_report, parse_single_observation,
};

#[test]
fn a_skipped_entry_still_registers_its_tool() {
    for (entry, is_suppressed) in [
        (
            build_asff(json!({"Compliance": {"Status": "PASSED"}})),
            false,
        ),
        (
            build_asff(
                json!({"Compliance": {"Status": "PASSED"}, "Workflow": {"Status": "SUPPRESSED"}}),
            ),
            false,
        ),
        (
            build_asff(json!({"Compliance": {"Status": "NOT_AVAILABLE"}})),
            true,
        ),
        (build_asff(json!({"RecordState": "ARCHIVED"})), false),
        (
            build_asff(json!({"Workflow": {"Status": "RESOLVED"}})),
            false,
        ),
        (
            build_asff(json!({"Workflow": {"Status": "suppressed"}})),
            true,
        ),
        (build_ocsf(json!({"status_code": "PASS"})), false),
        (build_ocsf(json!({"compliance": {"status": "Pass"}})), false),
        (build_ocsf(json!({"status": "Resolved"})), false),
        (build_ocsf(json!({"status": "Archived"})), false),
        (
            build_ocsf(json!({"status": "Suppressed", "status_code": "FAIL"})),
            true,
        ),
        (build_ocsf(json!({"status_id": 3})), true),
    ] {
        let report = parse_report(&[&entry]);
        assert_eq!(
            (
                report.observations.len(),
                report.skipped_count,
                report.series.len()
            ),
            (0, 1, 1),
            "{entry}"
        );
        assert_eq!(
            report.suppressed.len(),
            usize::from(is_suppressed),
            "{entry}"
        );
    }
}

#[test]
fn severity_follows_each_format() {
    let with_normalized_score = |score| build_asff(json!({"Severity": {"Normalized": score}}));
    for (entry, severity) in [
        (
            build_asff(json!({"Severity": {"Label": "INFORMATIONAL", "Normalized": 95}})),
            Severity::Info,
        ),
        (
            build_asff(json!({"Compliance": {"Status": "WARNING"}})),
            Severity::Info,
        ),
        (with_normalized_score(0), Severity::Info),
        (with_normalized_score(39), Severity::Low),
        (with_normalized_score(40), Severity::Medium),
        (with_normalized_score(70), Severity::High),
        (with_normalized_score(90), Severity::Critical),
        (build_ocsf(json!({"status_code": "MANUAL"})), Severity::Info),
        (build_ocsf(json!({"severity_id": "6"})), Severity::Critical),
        (
            build_ocsf(json!({"severity_id": 99, "severity": "Low"})),
            Severity::Low,
        ),
        (
            build_ocsf(json!({"status": "New", "status_id": 3})),
            Severity::High,
        ),
    ] {
        assert_eq!(
            parse_single_observation(&entry).severity,
            severity,
            "{entry}"
        );
    }
}

#[test]
fn every_envelope_yields_the_same_entries() {
    for entry in [build_asff(json!({})), build_ocsf(json!({}))] {
        let event = json!({"detail-type": "Security Hub Findings - Imported", "detail": {"findings": [entry]}});
        for file in [
            json!([entry]),
            json!({"Findings": [entry]}),
            json!({"findings": [entry]}),
            event,
        ] {
            assert_eq!(
                parse_single_observation(&file),
                parse_single_observation(&entry)
            );
        }
    }
    let [first, second] = ["1", "2"].map(|id| build_asff(json!({"Id": id})));
    let pages = format!(
        "{}\n{}",
        json!({"Findings": [first], "NextToken": "t"}),
        json!({"Findings": [second]})
    );
    for file in [format!("{first}\r\n\r\n{second}\r\n"), pages] {
        assert_eq!(
            parse_bytes(file).unwrap().1,
            parse_report(&[&json!([first, second])])
        );
    }
}

#[test]
fn an_empty_list_registers_no_tool() {
    assert!(
        parse_report(&[&json!([]), &json!({"Findings": []})])
            .series
            .is_empty()
    );
}

#[test]
fn a_vulnerability_sets_rule_score_cwe_and_location() {
    let asff_finding = build_asff(json!({"Vulnerabilities": [{
        "Id": "CVE-2020-1",
        "Cvss": [{"Version": "2.0", "BaseScore": 9}, {"Version": "3.1", "BaseScore": 7.5}],
        "CodeVulnerabilities": [{"Cwes": ["CWE-22"], "FilePath": {"FilePath": "app.py", "StartLine": 4}}],
    }]}));
    let ocsf_finding = build_ocsf(json!({"metadata": {}, "vulnerabilities": [{
        "cve": {"uid": "CVE-2020-1", "cvss": [{"version": "3.1", "base_score": 7.5}]},
        "cwe": {"uid": "22"},
        "affected_code": [{"file": {"path": "app.py"}, "start_line": 4}],
    }]}));
    for observation in [
        parse_single_observation(&asff_finding),
        parse_single_observation(&ocsf_finding),
    ] {
        assert_eq!(
            (
                observation.rule_id.as_deref(),
                observation.location.as_deref()
            ),
            (Some("CVE-2020-1"), Some("app.py:4"))
        );
        assert_eq!(
            (observation.cvss_score, observation.cwe_id),
            (Some(7.5), Some(Cwe(22)))
        );
        assert_eq!(observation.resource.as_deref(), Some("arn:aws:s3:::logs"));
    }
}

#[test]
fn named_controls_are_linked() {
    let by_standard = json!({"NIST-800-53-Revision-5": ["ac_2_4"], "ISO27001-2013": ["A.8.1"]});
    for entry in [
        build_asff(
            json!({"Compliance": {"RelatedRequirements": ["NIST.800-53.r5 AC-2(4)", "PCI DSS v3.2.1/11.4"]}}),
        ),
        build_ocsf(json!({"unmapped": {"compliance": by_standard}})),
        build_ocsf(
            json!({"compliance": {"standards": ["standards/nist-800-53/v/5.0.0"], "requirements": ["NIST.800-53.r5 AC-2(4)"]}}),
        ),
        build_ocsf(
            json!({"compliance": {"standards": ["NIST SP 800-53 Rev. 5"], "control": "AC-2(4)"}}),
        ),
    ] {
        assert_eq!(
            parse_single_observation(&entry).control_ids,
            ["nist-800-53:AC-2(4)"],
            "{entry}"
        );
    }
}

#[test]
fn an_id_truncated_by_prowler_is_not_linked() {
    let truncated = &"NIST-800-53-Revision-5 ac_2_1 ac_2_2 ac_2_3 ac_2_4 ac_2_13 sc_28"[..63];
    let parse_control_ids = |tool| {
        parse_single_observation(&build_asff(
            json!({"ProductName": tool, "Compliance": {"RelatedRequirements": [truncated]}}),
        ))
        .control_ids
    };
    assert_eq!(
        (
            parse_control_ids("Other").len(),
            parse_control_ids("Prowler").len()
        ),
        (6, 5)
    );
}

#[test]
fn an_oversized_control_list_is_truncated() {
    let ids: Vec<_> = BuiltIn::find_by_slug("nist-800-53")
        .unwrap()
        .controls()
        .map(|(id, _)| id)
        .collect();
    let compliance = json!({"NIST-800-53-Revision-5": ids, "SOC2": ["cc_6_1"]});
    let report = parse_report(&[&build_ocsf(json!({"unmapped": {"compliance": compliance}}))]);
    let controls = &report.observations[0].control_ids;
    assert_eq!(
        (
            controls.len(),
            controls.last().unwrap().as_str(),
            report.truncated_count
        ),
        (64, "soc2:CC6.1", 1)
    );
}

#[test]
fn an_invalid_entry_is_rejected_with_its_location() {
    let valid_entry = build_asff(json!({}));
    assert_rejected(
        format!("{valid_entry}\n{}", build_asff(json!({"Severity": "HIGH"}))),
        &["line 2", "entry 2", "Severity"],
    );
    assert_rejected(
        format!("[{valid_entry}, {{\"name\": 1}}]"),
        &["entry 2", "neither ASFF"],
    );
    assert_rejected(
        build_asff(json!({"Severity": {"Label": "HUGE"}})).to_string(),
        &["entry 1", "\"HUGE\""],
    );
    assert_rejected(
        build_ocsf(json!({"class_uid": 6003})).to_string(),
        &["6003", "not a finding"],
    );
    assert_rejected(
        format!("{{\"Findings\": []}}\n{valid_entry}"),
        &["line 2", "missing field `Findings`"],
    );
}
