use model::observation::{Cwe, Observation, Severity};
use serde_json::{Value, json};

use crate::{
    assert_rejected, build_log, build_log_from_run, build_result, merge_json, parse_report,
    parse_single_observation,
};

fn parse_result(rule: Value, overrides: Value) -> Observation {
    parse_single_observation(&build_log(
        json!([merge_json(json!({"id": "R1"}), rule)]),
        [merge_json(build_result("a.js", 3), overrides)],
    ))
}

#[test]
fn severity_precedence_is_score_then_label_then_level() {
    let error_by_default = json!({"defaultConfiguration": {"level": "error"}});
    let with_score = |score: Value| json!({"properties": {"security-severity": score}});
    for (rule, overrides, severity) in [
        (json!({}), json!({}), Severity::Medium),
        (error_by_default.clone(), json!({}), Severity::High),
        (
            error_by_default.clone(),
            json!({"level": "Note"}),
            Severity::Low,
        ),
        (
            error_by_default,
            json!({"kind": "informational"}),
            Severity::Info,
        ),
        (
            with_score(json!("9.8")),
            json!({"level": "warning"}),
            Severity::Critical,
        ),
        (
            with_score(json!("9.8")),
            with_score(json!(3.9)),
            Severity::Low,
        ),
        (
            with_score(json!("7")),
            json!({"properties": {"severity": "low"}}),
            Severity::High,
        ),
        (
            with_score(json!("0.0")),
            json!({"level": "error"}),
            Severity::High,
        ),
        (
            with_score(json!("NaN")),
            json!({"level": "note"}),
            Severity::Low,
        ),
        (
            json!({"properties": {"tags": ["LOW"]}}),
            json!({"level": "error"}),
            Severity::Low,
        ),
        (
            json!({"properties": {"tags": ["low"]}}),
            json!({"level": "error"}),
            Severity::High,
        ),
    ] {
        assert_eq!(
            parse_result(rule.clone(), overrides.clone()).severity,
            severity,
            "{rule} {overrides}"
        );
    }
}

#[test]
fn an_invocation_overrides_a_default_level() {
    let overrides = json!([{"descriptor": {"index": 0}, "configuration": {"level": "error"}}]);
    let mut file = build_log(
        json!([{"id": "R1", "defaultConfiguration": {"level": "note"}}]),
        [build_result("a.js", 3)],
    );
    file["runs"][0]["invocations"] = json!([{"ruleConfigurationOverrides": overrides}]);
    assert_eq!(parse_single_observation(&file).severity, Severity::High);
}

#[test]
fn a_rule_is_found_by_id_before_index() {
    let build_rule = |id, score| json!({"id": id, "properties": {"security-severity": score}});
    let rules = json!([
        build_rule("R0", 1),
        build_rule("R1", 5),
        build_rule("R1", 9)
    ]);
    for (reference, score) in [
        (json!({"ruleIndex": 0}), 5.0),
        (json!({"ruleIndex": 2}), 9.0),
        (json!({"ruleIndex": "2.0"}), 9.0),
        (json!({"ruleId": null, "ruleIndex": 0}), 1.0),
        (json!({"ruleId": "R0/md5", "ruleIndex": -1}), 1.0),
    ] {
        assert_eq!(
            parse_single_observation(&build_log(
                rules.clone(),
                [merge_json(build_result("a.js", 3), reference)]
            ))
            .cvss_score,
            Some(score)
        );
    }
}

#[test]
fn a_result_resolves_references_into_its_run() {
    let rule = json!({
        "id": "R7",
        "fullDescription": {"text": "Queries must be prepared."},
        "messageStrings": {"tainted": {"text": "{0} reaches a query"}},
        "relationships": [{"target": {"id": "89", "toolComponent": {"name": "CWE"}}}],
        "properties": {"tags": ["soc2:CC6.1"]},
    });
    let observation = parse_single_observation(&build_log_from_run(json!({
        "results": [{
            "rule": {"index": 0, "toolComponent": {"index": 0}},
            "message": {"id": "tainted", "arguments": ["name"]},
            "locations": [{"physicalLocation": {"artifactLocation": {"index": 0}, "region": {"startLine": 8}}}],
        }],
        "artifacts": [{"location": {"uri": "file:///build/17/src/db.js"}}],
        "invocations": [{"workingDirectory": {"uri": "file:///build/17/"}}],
        "tool": {"driver": {"name": "Lint"}, "extensions": [{"rules": [rule]}]},
    })));
    assert_eq!(observation.title, "name reaches a query");
    assert_eq!(
        observation.description,
        "name reaches a query\n\nQueries must be prepared."
    );
    assert_eq!(
        (
            observation.rule_id.as_deref(),
            observation.location.as_deref()
        ),
        (Some("R7"), Some("src/db.js:8"))
    );
    assert_eq!(
        (observation.cwe_id, observation.control_ids),
        (Some(Cwe(89)), vec!["soc2:CC6.1".to_owned()])
    );
}

#[test]
fn a_long_message_is_truncated_only_in_the_title() {
    let message = "é".repeat(2000);
    let report = parse_report(&[&build_log(
        json!([]),
        [json!({"message": {"text": message}})],
    )]);
    assert_eq!(report.observations[0].title.chars().count(), 500);
    assert_eq!(report.observations[0].description, message);
    assert_eq!(report.truncated_count, 1);
}

#[test]
fn every_oversized_field_is_truncated() {
    let long_text = "é".repeat(70_000);
    let oversized_result = merge_json(
        build_result(&long_text, 1),
        json!({"ruleId": long_text, "message": {"text": long_text}}),
    );
    let report = parse_report(&[&build_log_from_run(
        json!({"tool": {"driver": {"name": long_text}}, "results": [oversized_result]}),
    )]);
    let Observation {
        tool,
        description,
        rule_id,
        location,
        ..
    } = report.observations[0].clone();
    assert!(report.series.iter().any(|series| series.tool == tool));
    assert_eq!(
        [tool, rule_id.unwrap(), location.unwrap()].map(|text| text.chars().count()),
        [200, 500, 2048]
    );
    assert!((65_530..=65_536).contains(&description.len()));
}

#[test]
fn only_an_accepted_suppression_is_listed_as_suppressed() {
    let overrides = [
        json!({"kind": "pass"}),
        json!({"kind": "notApplicable"}),
        json!({"baselineState": "absent"}),
        json!({"suppressions": [{"kind": "inSource"}]}),
        json!({"suppressions": [{"kind": "external", "status": "rejected"}]}),
    ];
    let report = parse_report(&[&build_log(
        json!([]),
        overrides.map(|fields| merge_json(build_result("a.js", 1), fields)),
    )]);
    assert_eq!(
        (
            report.observations.len(),
            report.skipped_count,
            report.suppressed.len()
        ),
        (1, 4, 1)
    );
}

#[test]
fn an_empty_run_reports_whether_its_tool_failed() {
    let empty_run = json!({"tool": {"driver": {"name": "Lint"}}, "results": []});
    let with_notification =
        |level| json!({"invocations": [{"toolExecutionNotifications": [{"level": level}]}]});
    for (overrides, has_failed) in [
        (json!({}), false),
        (with_notification("warning"), false),
        (with_notification("error"), true),
        (
            json!({"invocations": [{"executionSuccessful": false}]}),
            true,
        ),
        (json!({"results": null}), true),
    ] {
        let report = parse_report(&[&build_log_from_run(merge_json(
            empty_run.clone(),
            overrides.clone(),
        ))]);
        assert_eq!(
            (report.run_failed, report.series.len()),
            (has_failed, 1),
            "{overrides}"
        );
    }
    assert!(parse_report(&[&json!({"version": "2.1.0", "runs": null})]).run_failed);
}

#[test]
fn a_run_without_a_tool_name_registers_no_tool() {
    assert!(
        parse_report(&[&build_log_from_run(
            json!({"results": [build_result("a.js", 1)]})
        )])
        .series
        .is_empty()
    );
}

#[test]
fn an_invalid_log_is_rejected_with_the_error_location() {
    let assert_log_rejected = |file: Value, expected_fragments: &[&str]| {
        assert_rejected(file.to_string(), expected_fragments)
    };
    assert_log_rejected(
        json!({"version": "1.0.0", "runs": []}),
        &["version", "1.0.0"],
    );
    assert_log_rejected(
        build_log(json!([]), [build_result("a.js", 1), json!({"message": 5})]),
        &["runs[0].results[1]", "message", "line 1"],
    );
    assert_log_rejected(
        build_log(json!([]), [json!({})]),
        &["runs[0].results[0]", "needs a `message`"],
    );
    assert_log_rejected(
        build_log(
            json!([]),
            [merge_json(
                build_result("a.js", 1),
                json!({"level": "eror"}),
            )],
        ),
        &["results[0]", "\"eror\""],
    );
    assert_log_rejected(build_log(json!([]), json!({})), &["expected an array"]);
    assert_log_rejected(
        build_log(json!([{"id": []}]), json!([])),
        &["runs[0].tool.driver.rules[0].id"],
    );
    assert_log_rejected(
        build_log_from_run(json!({"externalPropertyFileReferences": {"results": [{}]}})),
        &["in other files"],
    );
}
