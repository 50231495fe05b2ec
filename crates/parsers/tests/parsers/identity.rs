use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    build_asff, build_log, build_ocsf, build_result, merge_json, parse_identities, parse_report,
};

fn parse_result_identities(results: impl Into<Value>) -> Vec<String> {
    parse_identities(&build_log(json!([]), results))
}

#[test]
fn results_with_the_same_fingerprint_are_not_merged() {
    let build_fingerprinted_result = |file, line| {
        merge_json(
            build_result(file, line),
            json!({"fingerprints": {"hash/v1": "same"}}),
        )
    };
    assert_eq!(
        BTreeSet::from_iter(parse_result_identities([
            build_fingerprinted_result("a.js", 1),
            build_fingerprinted_result("b.js", 1),
            build_fingerprinted_result("b.js", 2)
        ]))
        .len(),
        3
    );
}

#[test]
fn a_moved_line_and_a_new_severity_keep_the_identity() {
    let build_rated_result = |line, level, label| {
        merge_json(
            build_result("a.js", line),
            json!({"level": level, "message": {"text": format!("{label} risk on line {line}")}}),
        )
    };
    assert_eq!(
        parse_result_identities([build_rated_result(3, "note", "Low")]),
        parse_result_identities([build_rated_result(15, "error", "High")])
    );
    assert_eq!(
        parse_identities(&build_asff(json!({}))),
        parse_identities(&build_asff(json!({"Severity": {"Label": "LOW"}})))
    );
    assert_eq!(
        parse_identities(&build_ocsf(json!({}))),
        parse_identities(&build_ocsf(json!({"severity_id": 1, "time": 5})))
    );
}

#[test]
fn removing_a_distinguishable_result_keeps_the_other_identities() {
    let with_message = |line| {
        merge_json(
            build_result("a.js", line),
            json!({"message": {"text": format!("Port {line} is open")}}),
        )
    };
    let with_fingerprint = |line| {
        merge_json(
            build_result("a.js", line),
            json!({"partialFingerprints": {"hash": format!("{line}")}}),
        )
    };
    let with_region = |line, region| {
        let mut result = build_result("a.js", line);
        result["locations"][0]["physicalLocation"]["region"] =
            merge_json(json!({"startLine": line}), region);
        result
    };
    let with_snippet =
        |line| with_region(line, json!({"snippet": {"text": format!("eval(x{line})")}}));
    let with_width = |line| with_region(line, json!({"startColumn": 5, "endColumn": 10 + line}));
    let lines = [1, 2, 3];
    for results in [
        lines.map(with_message),
        lines.map(with_fingerprint),
        lines.map(with_snippet),
        lines.map(with_width),
    ] {
        assert_eq!(
            parse_result_identities(&results[1..]),
            parse_result_identities(&results[..])[1..]
        );
    }
}

#[test]
fn suppressing_a_result_changes_no_identity() {
    let before = parse_result_identities([build_result("a.js", 1), build_result("a.js", 9)]);
    let suppressed_result = merge_json(
        build_result("a.js", 1),
        json!({"suppressions": [{"kind": "inSource"}]}),
    );
    let after = parse_report(&[&build_log(
        json!([]),
        [suppressed_result, build_result("a.js", 10)],
    )]);
    assert_eq!(after.suppressed[0].identity, before[0]);
    assert_eq!(after.observations[0].identity, before[1]);
}

#[test]
fn identities_do_not_depend_on_file_order() {
    let first = build_log(
        json!([]),
        [build_result("a.js", 1), build_result("a.js", 5)],
    );
    let second = build_log(
        json!([]),
        [build_result("a.js", 3), build_result("a.js", 5)],
    );
    let [forward, backward] = [[&first, &second], [&second, &first]].map(|files| {
        let report = parse_report(&files);
        assert_eq!((report.observations.len(), report.skipped_count), (3, 1));
        BTreeSet::from_iter(
            report
                .observations
                .into_iter()
                .map(|observation| (observation.location, observation.identity)),
        )
    });
    assert_eq!(forward, backward);
}

#[test]
fn equal_results_in_different_subprojects_are_not_duplicates() {
    let [api, web] = ["api/", "web/"].map(|subproject| {
        let mut file = build_log(json!([]), [build_result("Dockerfile", 1)]);
        file["runs"][0]["automationDetails"] = json!({"id": subproject});
        file
    });
    assert_eq!(parse_report(&[&api, &web]).observations.len(), 2);
}

#[test]
fn one_check_on_two_resources_yields_independent_identities() {
    let asff_findings = ["a", "b"].map(|id| build_asff(json!({"Resources": [{"Id": id}]})));
    let ocsf_findings = ["a", "b"].map(|id| build_ocsf(json!({"resources": [{"uid": id}]})));
    for [first, second] in [asff_findings, ocsf_findings] {
        let separate_identities = [parse_identities(&first), parse_identities(&second)].concat();
        assert_ne!(separate_identities[0], separate_identities[1]);
        assert_eq!(
            parse_identities(&json!([first, second])),
            separate_identities
        );
    }
}
