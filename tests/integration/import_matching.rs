//! A finding stays the same finding across reports, and one that is still reported is never resolved.

use std::{collections::HashMap, fs};

use harness::{
    assert_has,
    client::Client,
    json::{as_string, merge_json, pluck_field},
    paths::get_reference_path,
    samples::{build_sarif, build_sarif_result},
    test_app::TestApp,
};
use model::time::DAY;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

fn build_result(path: &str, line: usize, message: &str, snippet: Option<&str>) -> Value {
    let region = json!({ "startLine": line, "snippet": { "text": snippet } });
    let location =
        json!({ "physicalLocation": { "artifactLocation": { "uri": path }, "region": region } });
    json!({ "ruleId": "rule-1", "message": { "text": message }, "locations": [location] })
}

async fn import_results(
    client: &Client,
    query: &str,
    results: impl IntoIterator<Item = Value>,
) -> Value {
    client
        .post(&format!("/imports?{query}"), build_sarif("linter", results))
        .await
        .expect_success()
}

async fn list_findings(app: &TestApp, query: &str) -> Vec<Value> {
    app.admin
        .list_all_pages(&format!("/findings?{query}"), "findings")
        .await
}

async fn update_finding(app: &TestApp, finding: &Value, fields: Value) {
    app.admin
        .put(&format!("/findings/{}", as_string(&finding["id"])), fields)
        .await
        .expect_success();
}

async fn dismiss_at(app: &TestApp, location: &str) {
    let findings = list_findings(app, "status=open").await;
    let finding = findings
        .iter()
        .find(|finding| finding["location"] == location)
        .unwrap();
    update_finding(app, finding, json!({ "resolution": "false_positive" })).await;
}

async fn list_open_locations(app: &TestApp) -> Vec<Value> {
    pluck_field(&json!(list_findings(app, "status=open").await), "location")
}

fn build_acceptance(app: &TestApp) -> Value {
    json!({ "status": "accepted", "accepted_until": app.clock.now() + DAY, "note": "n" })
}

#[tokio::test]
async fn a_false_positive_does_not_pass_to_an_alike_result() {
    for (numbers_occurrences, remaining_line) in [(false, 49), (false, 10), (true, 49), (true, 10)]
    {
        let app = TestApp::without_workers().await;
        let build_twin = |(occurrence, line): (usize, usize)| {
            let fingerprint =
                numbers_occurrences.then(|| format!("7c1de0a4b2f39e11:{}", occurrence + 1));
            merge_json(
                build_result("a.py", line, "m", None),
                json!({ "partialFingerprints": { "hash": fingerprint } }),
            )
        };
        import_results(
            &app.admin,
            "source=ci",
            [10, 50].into_iter().enumerate().map(build_twin),
        )
        .await;
        dismiss_at(&app, "a.py:10").await;
        for _ in 0..2 {
            import_results(&app.admin, "source=ci", [build_twin((0, remaining_line))]).await;
            assert_eq!(
                list_open_locations(&app).await,
                [format!("a.py:{remaining_line}")]
            );
        }
    }
}

#[tokio::test]
async fn a_false_positive_follows_its_result_among_alike_ones() {
    let app = TestApp::without_workers().await;
    let import_lines = async |lines: &[usize]| {
        import_results(
            &app.admin,
            "source=ci",
            lines
                .iter()
                .map(|&line| build_result("a.py", line, "m", None)),
        )
        .await
    };
    import_lines(&[10, 50]).await;
    dismiss_at(&app, "a.py:50").await;
    assert_has!(import_lines(&[22, 62]).await, { "unchanged": 2 });
    assert_has!(import_lines(&[61]).await, { "unchanged": 1, "resolved": 1 });
    assert_has!(import_lines(&[61]).await, { "unchanged": 1, "resolved": 0 });
    assert!(list_open_locations(&app).await.is_empty());
}

#[tokio::test]
async fn categories_are_separate_series() {
    let app = TestApp::without_workers().await;
    for name in ["a", "b"] {
        let result = import_results(
            &app.admin,
            &format!("source=ci&category={name}"),
            [build_sarif_result(name, "low", 1)],
        )
        .await;
        assert_has!(result, { "created": 1, "resolved": 0, "notes": [] });
    }
    assert_has!(import_results(&app.admin, "source=ci&category=a", []).await, { "resolved": 1 });
    assert_eq!(list_open_locations(&app).await, ["src/b.py:1"]);
}

#[tokio::test]
async fn the_report_that_started_last_wins() {
    let app = TestApp::without_workers().await;
    let [kept, fixed] = ["kept", "fixed"]
        .map(|name| json!({ "tool": "t", "identity": name, "title": name, "severity": "low" }));
    let send_part = async |part| {
        app.admin
            .post("/imports/parts", part)
            .await
            .expect_success()
    };
    send_part(json!({ "source": "ci", "tools": ["t"], "observations": [kept, fixed] })).await;
    let older = send_part(json!({ "source": "ci", "more": true, "observations": [fixed] })).await;
    send_part(json!({ "source": "ci", "tools": ["t"], "observations": [kept] })).await;
    let result =
        send_part(json!({ "assessment_id": older["assessment_id"], "part": 1, "tools": ["t"] }))
            .await;
    assert_has!(result, { "resolved": 0, "reopened": 0 });
    assert!(result["notes"].to_string().contains("started later"));
    assert_eq!(
        pluck_field(&json!(list_findings(&app, "status=open").await), "title"),
        ["kept"]
    );
}

#[tokio::test]
async fn notes_count_the_findings_of_an_absent_tool_and_of_another_importer() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    import_results(&app.admin, "source=ci", [build_sarif_result("a", "low", 1)]).await;
    let notes = import_results(&agent, "source=ci", []).await["notes"].to_string();
    assert!(
        notes.contains("1 finding left open, because only another importer"),
        "{notes}"
    );
    let result = app
        .admin
        .post("/imports?source=ci", build_sarif("other", []))
        .await
        .expect_success();
    assert!(
        result["notes"]
            .to_string()
            .contains("1 finding of linter left open"),
        "{result}"
    );
    assert_has!(app.admin.post("/imports?source=ci&tool=linter", build_sarif("other", [])).await.expect_success(), { "resolved": 1 });
}

#[tokio::test]
async fn an_accepted_finding_that_is_no_longer_reported_is_resolved_or_claimed() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    for (client, source, count) in [
        (&app.admin, "source=admin", "resolved"),
        (&agent, "source=agent", "claimed"),
    ] {
        import_results(client, source, [build_sarif_result("a", "low", 1)]).await;
        update_finding(
            &app,
            &list_findings(&app, source).await[0],
            build_acceptance(&app),
        )
        .await;
        assert_eq!(import_results(client, source, []).await[count], 1);
    }
}

#[tokio::test]
async fn an_admins_severity_survives_until_the_reported_one_changes() {
    let app = TestApp::without_workers().await;
    import_results(
        &app.admin,
        "source=ci",
        [build_sarif_result("a", "high", 1)],
    )
    .await;
    update_finding(
        &app,
        &list_findings(&app, "").await[0],
        json!({ "severity": "low" }),
    )
    .await;
    for (reported, line, expected) in [("high", 2, "low"), ("critical", 2, "critical")] {
        import_results(
            &app.admin,
            "source=ci",
            [build_sarif_result("a", reported, line)],
        )
        .await;
        assert_has!(list_findings(&app, "").await[0], { "severity": expected });
    }
}

#[tokio::test]
async fn a_source_is_the_same_in_any_letter_case() {
    let app = TestApp::without_workers().await;
    import_results(
        &app.admin,
        "source=CI/api",
        [build_sarif_result("a", "low", 1)],
    )
    .await;
    assert_has!(import_results(&app.admin, "source=ci/api", []).await, { "resolved": 1 });
    assert_eq!(list_findings(&app, "source=ci/API").await.len(), 1);
}

#[tokio::test]
async fn a_fixed_claim_and_an_absence_are_both_shown_in_either_order() {
    for is_claimed_first in [true, false] {
        let app = TestApp::without_workers().await;
        let [scanner, fixer] = app.admin.register_agents().await;
        import_results(&scanner, "source=ci", [build_sarif_result("a", "high", 1)]).await;
        let id = as_string(&list_findings(&app, "").await[0]["id"]);
        for is_claim in [is_claimed_first, !is_claimed_first] {
            match is_claim {
                true => fixer
                    .update_finding(&id, json!({ "status": "resolved" }))
                    .await
                    .expect_success(),
                false => import_results(&scanner, "source=ci", []).await,
            };
        }
        let finding = &list_findings(&app, "").await[0];
        assert!(
            finding["absent_since"].is_string() && finding["claims"][0]["value"] == "fixed",
            "{finding}"
        );
        import_results(&scanner, "source=ci", [build_sarif_result("a", "high", 1)]).await;
        assert_has!(list_findings(&app, "").await[0], { "absent_since": null });
    }
}

#[tokio::test]
async fn a_decision_survives_a_pairing_only_on_strong_evidence() {
    let build = |path, message, snippet| build_result(path, 4, message, snippet);
    for (old, new, is_kept) in [
        (
            build("a.py", "score is 3", Some("x()")),
            build("a.py", "score is 6", Some("x()")),
            true,
        ),
        (
            build("/one/app/a.py", "m", None),
            build("D:\\two\\app\\a.py", "m", None),
            true,
        ),
        (
            build("img", "Package: zlib\nVersion: 1", None),
            build("img", "Package: zlib\nVersion: 2", None),
            true,
        ),
        (
            build("a.py", "score is 3", None),
            build("a.py", "score is 6", None),
            false,
        ),
        (
            build("a.py", "m", Some("x()")),
            build("a.py", "m", Some("y()")),
            false,
        ),
    ] {
        let app = TestApp::without_workers().await;
        import_results(&app.admin, "source=ci", [old]).await;
        update_finding(
            &app,
            &list_findings(&app, "").await[0],
            build_acceptance(&app),
        )
        .await;
        assert_has!(import_results(&app.admin, "source=ci", [new.clone()]).await, { "created": 0, "resolved": 0 });
        assert_eq!(
            list_findings(&app, "").await[0]["status"],
            if is_kept { "accepted" } else { "open" },
            "{new}"
        );
    }
}

#[tokio::test]
async fn another_package_file_or_secret_is_another_finding() {
    let build_secret = |value| {
        merge_json(
            build_result("a.py", 4, "m", Some(value)),
            json!({ "ruleId": "B105" }),
        )
    };
    for (old, new) in [
        (
            build_result("img", 1, "Package: lib1", None),
            build_result("img", 1, "Package: lib2", None),
        ),
        (
            build_result("app/a.py", 1, "m", Some("x()")),
            build_result("tools/a.py", 1, "m", Some("x()")),
        ),
        (
            build_secret("password = 'first'"),
            build_secret("password = 'second'"),
        ),
    ] {
        let app = TestApp::without_workers().await;
        import_results(&app.admin, "source=ci", [old]).await;
        assert_has!(import_results(&app.admin, "source=ci", [new]).await, { "created": 1, "resolved": 1 });
    }
}

#[tokio::test]
async fn a_suppressed_result_keeps_its_finding_when_the_checkout_moves() {
    let app = TestApp::without_workers().await;
    import_results(
        &app.admin,
        "source=ci",
        [build_result("/one/a.py", 1, "m", None)],
    )
    .await;
    let suppressed = merge_json(
        build_result("/two/a.py", 1, "m", None),
        json!({ "suppressions": [{}] }),
    );
    assert_has!(import_results(&app.admin, "source=ci", [suppressed]).await, { "resolved": 0, "skipped": 1 });
}

#[tokio::test]
async fn a_dry_run_returns_the_real_counts_and_changes_nothing() {
    let app = TestApp::without_workers().await;
    let build_results =
        |names: [&str; 2]| names.map(|name| build_sarif_result(name, "critical", 1));
    import_results(&app.admin, "source=ci", build_results(["a", "b"])).await;
    let load_state = async || {
        [
            app.admin.get_json("/findings").await,
            app.admin.get_json("/assessments").await,
            app.admin.get_json("/alerts").await,
        ]
    };
    let before = load_state().await;
    let preview = import_results(
        &app.admin,
        "source=ci&dry_run=true",
        build_results(["b", "c"]),
    )
    .await;
    assert_eq!(load_state().await, before);
    let real = import_results(&app.admin, "source=ci", build_results(["b", "c"])).await;
    for result in [preview, real] {
        assert_has!(result, { "created": 1, "unchanged": 1, "resolved": 1, "status": "completed" });
        assert_eq!(
            pluck_field(&result["findings"], "title"),
            ["Problem c", "Problem a"]
        );
    }
}

#[tokio::test]
async fn a_recall_restores_a_finding_whose_old_identity_is_taken() {
    let app = TestApp::new().await;
    let agent = app.admin.register_agent(json!({})).await;
    let build_score = |score| build_result("a.py", 1, &format!("score {score}"), None);
    import_results(&app.admin, "source=ci", [build_score(1)]).await;
    import_results(&agent, "source=ci", [build_score(2)]).await;
    import_results(&app.admin, "source=ci&partial=true", [build_score(1)]).await;
    let report = app
        .admin
        .post(
            &format!("{}/recall", agent.agent_path()),
            json!({ "since": "2020-01-01" }),
        )
        .await;
    assert_has!(report.expect_success(), { "status": "completed" });
}

/// A line of a generated file: a result with a unique id and one of a few kinds of code, or nothing.
type Line = Option<(u32, u8)>;

#[tokio::test(flavor = "multi_thread")]
async fn a_reported_result_is_open_or_has_its_own_decision_after_random_edits() {
    let mut kept_decision_count = 0;
    for seed in 0..6 {
        let app = TestApp::without_workers().await;
        let mut random = StdRng::seed_from_u64(seed);
        let mut files: [Vec<Line>; 3] = std::array::from_fn(|_| vec![None; 80]);
        let mut root = 0;
        let mut decided_ids = HashMap::new();
        for step in 0..25 {
            root += u32::from(random.random_bool(0.2));
            for (file_index, lines) in files.iter_mut().enumerate() {
                let index = random.random_range(0..lines.len());
                let results: Vec<_> = (0..lines.len())
                    .filter(|&index| lines[index].is_some())
                    .collect();
                match random.random_range(0..6) {
                    0 if !results.is_empty() => drop(lines.remove(results[index % results.len()])),
                    1 => drop(lines.splice(index..index, vec![None; random.random_range(1..6)])),
                    2 | 3 => lines.insert(
                        index,
                        Some((step * 3 + file_index as u32, random.random_range(0..2))),
                    ),
                    _ => {}
                }
            }
            let mut ids_by_location = HashMap::new();
            let mut results = Vec::new();
            for (file_index, lines) in files.iter().enumerate() {
                for (index, (id, kind)) in lines
                    .iter()
                    .enumerate()
                    .filter_map(|(index, line)| Some((index, (*line)?)))
                {
                    let path = format!("/build{root}/dir{file_index}/main.py");
                    let snippet = (seed % 2 == 0).then(|| format!("call{kind}()"));
                    results.push(build_result(
                        &path,
                        index + 1,
                        ["first", "second"][kind as usize],
                        snippet.as_deref(),
                    ));
                    ids_by_location.insert(format!("{path}:{}", index + 1), id);
                }
            }
            import_results(&app.admin, "source=ci", results).await;
            let findings = list_findings(&app, "").await;
            for (location, id) in &ids_by_location {
                let mut current = findings.iter().filter(|finding| {
                    finding["location"] == *location && finding["absent_since"].is_null()
                });
                let finding = current.next().unwrap_or_else(|| {
                    panic!("seed {seed}, step {step}: no finding at {location}")
                });
                assert!(current.next().is_none());
                if finding["status"] != "open" {
                    assert_eq!(
                        decided_ids.get(&as_string(&finding["id"])),
                        Some(id),
                        "seed {seed}, step {step}: {location}"
                    );
                    kept_decision_count += 1;
                } else if (id + step) % 5 == 0 {
                    update_finding(&app, finding, json!({ "resolution": "false_positive" })).await;
                    decided_ids.insert(as_string(&finding["id"]), *id);
                }
            }
        }
    }
    assert!(kept_decision_count > 300, "{kept_decision_count}");
}

async fn import_case(app: &TestApp, name: &str, edit: impl Fn(String) -> String) -> Value {
    let report = edit(fs::read_to_string(get_reference_path("cases").join(name)).unwrap());
    app.admin
        .send("POST", "/imports?source=ci&control_id=soc2:CC7.1", report)
        .await
        .expect_success()
}

#[tokio::test]
#[ignore = "reads ../shared"]
async fn reference_data_consecutive_reports_have_their_expected_counts() {
    for (name, expected) in [
        ("matrix-jobs.sarif", [1, 0, 0]),
        ("image-rebuilt.sarif", [0, 1, 0]),
        ("package-bumped.sarif", [0, 2, 0]),
        ("checkout-moved.sarif", [0, 2, 0]),
        ("message-drifts.sarif", [0, 1, 1]),
        ("same-fingerprint.sarif", [0, 1, 0]),
        ("product-gone.json", [0, 1, 0]),
        ("accepted-then-fixed.sarif", [0, 0, 1]),
        ("decision-moves.sarif", [0, 1, 0]),
    ] {
        let app = TestApp::without_workers().await;
        import_case(&app, &name.replace('.', ".1."), |report| report).await;
        for finding in list_findings(&app, "").await {
            if finding["resource"] == "acme/batch:latest" {
                update_finding(&app, &finding, json!({ "resolution": "false_positive" })).await;
            } else if name.starts_with("accepted") {
                update_finding(&app, &finding, build_acceptance(&app)).await;
            }
        }
        let result = import_case(&app, &name.replace('.', ".2."), |report| report).await;
        assert_eq!(
            ["created", "unchanged", "resolved"].map(|count| result[count].clone()),
            expected,
            "{name}"
        );
        assert_eq!(
            result["notes"]
                .to_string()
                .contains("1 finding of Inspector"),
            name == "product-gone.json"
        );
        if name.starts_with("decision") {
            assert_has!(list_findings(&app, "status=open").await[0], { "resource": "acme/storefront:latest" });
        }
    }
}

#[tokio::test]
#[ignore = "reads ../shared"]
async fn reference_data_public_reports_keep_their_findings_after_an_edit() {
    for (name, old, new) in [
        ("grype-image", "user-input@", "user-input:2@"),
        ("scorecard8", "score is 5", "score is 6"),
        ("roslyn", "C:/Projects", "D:/a/1/s"),
    ] {
        let app = TestApp::without_workers().await;
        let name = format!("public/{name}.sarif");
        let first = import_case(&app, &name, |report| report).await;
        assert_has!(import_case(&app, &name, |report| report.replace(old, new)).await, { "created": 0, "resolved": 0, "unchanged": first["created"] });
    }
}

#[tokio::test]
#[ignore = "reads ../shared"]
async fn reference_data_titles_name_the_vulnerability_and_the_root_is_no_location() {
    let app = TestApp::without_workers().await;
    for name in ["bare-titles.sarif", "root-location.sarif"] {
        import_case(&app, name, |report| report).await;
    }
    let findings = list_findings(&app, "").await;
    assert_has!(findings[0], { "location": null });
    assert_has!(findings[2], { "title": "[GO-2026-0001] Header smuggling in net/http" });
}
