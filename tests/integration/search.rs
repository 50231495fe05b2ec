//! Searches, filters, sorts and summaries, with and without the search index.

use harness::{
    assert_has,
    client::Client,
    fault_injector::Fault,
    json::{as_string, pluck_field},
    samples::{build_large_sarif, build_sarif, build_sarif_result},
    test_app::TestApp,
};
use itertools::Itertools;
use model::time::{DAY, MINUTE, SECOND};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

const SEVERITIES: [&str; 5] = ["info", "low", "medium", "high", "critical"];
const WORDS: [&str; 5] = ["sql", "token", "Überlauf", "cache", "v2"];
const ASSIGNEES: [&str; 3] = ["ada", "Grace", ""];

/// Follows the cursors of `grc.list_findings`, and returns the ids and the first page's total.
async fn list_ids(agent: &Client, mut query: Value) -> (Vec<Value>, Value) {
    let mut ids = Vec::new();
    let mut total = None;
    loop {
        let mut page = agent
            .call_tool("list_findings", query.clone())
            .await
            .expect_success();
        ids.extend(pluck_field(&page["findings"], "id"));
        let total = total.get_or_insert(page["total"].take());
        query["cursor"] = page["next_cursor"].take();
        if query["cursor"].is_null() {
            return (ids, total.take());
        }
    }
}

async fn change_findings(app: &TestApp, random: &mut StdRng, round: usize) {
    let build_result = |index| {
        let mut result = build_sarif_result(
            &format!("f{round}_{index}"),
            SEVERITIES.choose(random).unwrap(),
            1,
        );
        result["message"]["text"] = WORDS.sample(random, 2).join("-").into();
        result["ruleId"] = format!("R{}", random.random_range(0..3)).into();
        result
    };
    let report = build_sarif(["grype", "bandit"][round % 2], (0..290).map(build_result));
    let classification = ["internal", "public", "confidential"][round % 3];
    app.admin
        .post(
            &format!(
                "/imports?source=s{}&partial=true&classification={classification}",
                round % 2
            ),
            report,
        )
        .await
        .expect_success();
    let findings = app
        .admin
        .list_all_pages("/findings?fields=id", "findings")
        .await;
    for finding in findings.sample(random, 25) {
        let changes = [
            json!({ "assignee": ASSIGNEES.choose(random) }),
            json!({ "resolution": "false_positive" }),
            json!({ "status": "in_progress", "severity": SEVERITIES.choose(random) }),
            json!({ "title": WORDS.choose(random), "classification": (["public", "restricted"].choose(random)) }),
        ];
        app.admin
            .put(
                &format!("/findings/{}", as_string(&finding["id"])),
                changes.choose(random).unwrap().clone(),
            )
            .await
            .expect_success();
    }
}

fn build_query(random: &mut StdRng, findings: &[Value]) -> Value {
    let sample = findings.choose(random).unwrap();
    let conditions = [
        ("query", json!(WORDS.choose(random).unwrap().to_uppercase())),
        (
            "query",
            json!(format!(
                "{} {}",
                as_string(&sample["location"]),
                as_string(&sample["rule_id"])
            )),
        ),
        (
            "severity",
            json!(SEVERITIES.sample(random, 2).collect_vec()),
        ),
        (
            "status",
            json!(
                ["open", "in_progress", "resolved"]
                    .sample(random, 2)
                    .collect_vec()
            ),
        ),
        ("resolution", json!("false_positive")),
        ("assignee", json!(["ada", "Grace"].choose(random))),
        ("overdue", json!(random.random_bool(0.5))),
        ("updated_since", sample["updated_at"].clone()),
        ("rule_id", sample["rule_id"].clone()),
        ("tool", sample["tool"].clone()),
        ("source", sample["source"].clone()),
        ("assessment_id", sample["assessment_id"].clone()),
    ];
    let count = random.random_range(0..4);
    conditions.sample(random, count).cloned().collect()
}

/// The rule of `docs/findings.md`, on the API's own JSON.
fn matches_query(finding: &Value, query: &Value, now: &str) -> bool {
    let list_words = |text: String| {
        text.to_lowercase()
            .split(|character: char| !character.is_alphanumeric())
            .map(String::from)
            .collect_vec()
    };
    query
        .as_object()
        .unwrap()
        .iter()
        .all(|(name, expected)| match name.as_str() {
            "query" => {
                let words = list_words(
                    ["title", "rule_id", "location"]
                        .map(|field| as_string(&finding[field]))
                        .join(" "),
                );
                list_words(as_string(expected))
                    .iter()
                    .all(|word| words.contains(word))
            }
            "severity" | "status" => expected.as_array().unwrap().contains(&finding[name]),
            "overdue" => {
                *expected
                    == (finding["status"] != "resolved"
                        && finding["due_at"]
                            .as_str()
                            .is_some_and(|due_at| due_at < now))
            }
            "updated_since" => finding["updated_at"].as_str() >= expected.as_str(),
            _ => finding[name] == *expected,
        })
}

#[tokio::test(flavor = "multi_thread")]
async fn any_query_paged_to_the_end_equals_filtering_in_memory() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let random = &mut StdRng::seed_from_u64(22);
    for round in 0..4 {
        change_findings(&app, random, round).await;
        // The first and last rounds leave changes that the index lacks.
        match round {
            1 => app.advance_time_and_run_jobs(10 * DAY).await,
            2 => app.advance_time_and_run_jobs(20 * SECOND).await,
            _ => {}
        }
        let mut findings = app.admin.list_all_pages("/findings", "findings").await;
        findings.retain(|finding| {
            finding["classification"] == "public" || finding["classification"] == "internal"
        });
        for _ in 0..12 {
            let mut query = build_query(random, &findings);
            let now = app.clock.now().to_string();
            let mut expected = findings
                .iter()
                .filter(|finding| matches_query(finding, &query, &now))
                .collect_vec();
            let group_by = *["rule_id", "source", "severity", "assignee"]
                .choose(random)
                .unwrap();
            let mut summary_query = query.clone();
            summary_query["group_by"] = group_by.into();
            let summary = agent
                .call_tool("summarize_findings", summary_query)
                .await
                .expect_success();
            let counts = summary["groups"]
                .as_array()
                .unwrap()
                .iter()
                .map(|group| (&group["value"], group["count"].as_u64().unwrap() as usize));
            assert_eq!(
                expected.iter().counts_by(|finding| &finding[group_by]),
                counts.collect(),
                "{query} by {group_by}"
            );

            query["sort"] = json!(["created_at", "severity", "due_at"].choose(random));
            query["limit"] = json!(expected.len() / 3 % 200 + 1);
            match query["sort"].as_str() {
                Some("severity") => expected.sort_by_key(|finding| {
                    SEVERITIES
                        .iter()
                        .rev()
                        .position(|severity| finding["severity"] == *severity)
                }),
                Some("due_at") => expected.sort_by_key(|finding| {
                    (
                        finding["due_at"].as_str().unwrap_or("never"),
                        finding["id"].as_str(),
                    )
                }),
                _ => {}
            }
            let (ids, total) = list_ids(&agent, query.clone()).await;
            assert!(
                ids.iter().eq(expected.iter().map(|finding| &finding["id"])),
                "{query}: {} of {}",
                ids.len(),
                expected.len()
            );
            assert!(
                total == expected.len() || (total.is_null() && query["query"].is_string()),
                "{query}: {total}"
            );
        }
    }
}

#[tokio::test]
async fn a_search_reads_only_the_segment_that_has_its_word() {
    let app = TestApp::without_workers().await;
    app.admin
        .post("/imports", build_large_sarif(1600))
        .await
        .expect_success();
    app.advance_time_and_run_jobs(5 * MINUTE).await;
    let (sender, requests) = std::sync::mpsc::channel();
    let instance = app
        .spawn_instance(move |_, request| {
            sender.send(request.to_string()).unwrap();
            Fault::None
        })
        .await;
    let page = app
        .admin
        .on_instance(&instance)
        .get_json("/findings?query=module_1200.py")
        .await;
    assert_eq!(
        pluck_field(&page["findings"], "location"),
        ["src/module_1200.py:301"]
    );
    assert_eq!(
        requests
            .try_iter()
            .filter(|request| request.contains("finding_segments"))
            .count(),
        1
    );
}

#[tokio::test]
async fn a_count_raises_highest_shown_to_what_it_counted() {
    let app = TestApp::without_workers().await;
    let cleared = json!({ "data_classifications": ["restricted"] });
    let author = app.admin.register_agent(cleared.clone()).await;
    author
        .create_finding(json!({ "title": "merger plan", "classification": "confidential" }))
        .await;
    author.create_finding(json!({ "title": "open plan" })).await;
    for (tool, query, expected) in [
        (
            "list_findings",
            json!({ "query": "plan", "limit": 1 }),
            "confidential",
        ),
        ("list_findings", json!({ "query": "open" }), "internal"),
        (
            "summarize_findings",
            json!({ "group_by": "severity" }),
            "confidential",
        ),
    ] {
        let agent = app.admin.register_agent(cleared.clone()).await;
        agent.call_tool(tool, query).await.expect_success();
        assert_has!(app.admin.get_json(&agent.agent_path()).await, { "highest_shown": expected });
    }
}

#[tokio::test]
async fn redacted_text_is_not_found_even_before_the_index_follows() {
    let app = TestApp::without_workers().await;
    let result = app
        .admin
        .post("/imports", build_large_sarif(1))
        .await
        .expect_success();
    app.advance_time_and_run_jobs(5 * MINUTE).await;
    assert_has!(app.admin.get_json("/findings?query=module").await, { "total": 1 });
    app.admin
        .post(
            "/redactions",
            json!({ "record_id": result["findings"][0]["finding_id"], "reason": "a secret" }),
        )
        .await
        .expect_success();
    assert_has!(app.admin.get_json("/findings?query=module").await, { "total": 0 });
    assert_has!(app.admin.get_json("/findings/groups?group_by=rule_id").await, { "groups": [{ "value": "[redacted]", "count": 1 }] });
}

#[tokio::test]
async fn fields_picks_the_columns_and_keeps_the_id() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let id = agent
        .create_finding(json!({ "description": "Details" }))
        .await;
    assert_has!(app.admin.get_json("/findings?fields=severity,description").await, {
        "findings": [{ "id": id, "description": "Details", "severity": "high" }]
    });
    agent
        .call_tool("list_findings", json!({ "fields": ["titel"] }))
        .await
        .assert_error("invalid_params", "must be one of id, title");
    app.admin
        .get("/findings?query=%2B%2B")
        .await
        .assert_error("invalid_params", "must have a letter or a digit");
}

#[tokio::test]
async fn an_invalid_time_filter_is_named_in_the_error() {
    let app = TestApp::without_workers().await;
    for path in ["/findings", "/findings/groups"] {
        app.admin
            .get(&format!("{path}?updated_since=yesterday"))
            .await
            .assert_error("invalid_params", "`updated_since` must be a time");
    }
}

#[tokio::test]
async fn tickets_are_searched_filtered_and_sorted() {
    let app = TestApp::without_workers().await;
    for ticket in [
        json!({ "title": "Rotate the key", "priority": "low", "due_at": "2020-01-02", "assignee": "Ada" }),
        json!({ "title": "Patch the KEY-store", "priority": "critical" }),
        json!({ "title": "Keyboard", "priority": "high", "due_at": "2020-01-01" }),
    ] {
        app.admin.post("/tickets", ticket).await.expect_success();
    }
    for (query, expected) in [
        ("query=key", vec!["critical", "low"]),
        ("sort=priority", vec!["critical", "high", "low"]),
        ("overdue=true&sort=due_at", vec!["high", "low"]),
        ("assignee=ada", vec!["low"]),
        ("assignee=none&priority=low,high", vec!["high"]),
    ] {
        assert_eq!(
            pluck_field(
                &app.admin.get_json(&format!("/tickets?{query}")).await["tickets"],
                "priority"
            ),
            expected,
            "{query}"
        );
    }
}

#[tokio::test]
async fn agents_are_searched_and_sorted() {
    let app = TestApp::without_workers().await;
    let used = app
        .admin
        .register_agent(json!({ "name": "ci-scanner", "owner": "ada@example.com" }))
        .await;
    app.admin
        .register_agent(json!({ "name": "Ada's helper" }))
        .await;
    app.admin.register_agent(json!({ "name": "idle" })).await;
    let id = used.create_finding(json!({})).await;
    used.update_finding(&id, json!({ "status": "resolved" }))
        .await
        .expect_success();
    app.admin
        .put(&format!("/findings/{id}"), json!({ "confirm_claim": true }))
        .await
        .expect_success();
    for (query, expected) in [
        ("query=ADA", vec!["Ada's helper", "ci-scanner"]),
        (
            "sort=trust_score",
            vec!["ci-scanner", "idle", "Ada's helper"],
        ),
        ("sort=last_used_at&limit=1", vec!["ci-scanner"]),
    ] {
        assert_eq!(
            pluck_field(
                &app.admin.get_json(&format!("/agents?{query}")).await["agents"],
                "name"
            ),
            expected,
            "{query}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "reads ../shared"]
async fn reference_data_one_small_search_finds_a_finding_by_its_rule_file_or_resource() {
    let app = TestApp::without_workers().await;
    let directory = harness::paths::get_repository_root().join("../shared/scans");
    let paths = [directory.clone()].into_iter().chain(
        std::fs::read_dir(&directory)
            .unwrap()
            .map(|entry| entry.unwrap().path()),
    );
    for entry in paths
        .filter(|path| path.is_dir())
        .flat_map(|path| std::fs::read_dir(path).unwrap())
    {
        // The directory also has files that are not reports.
        app.admin
            .send(
                "POST",
                "/imports",
                std::fs::read(entry.unwrap().path()).unwrap_or_default(),
            )
            .await;
    }
    app.advance_time_and_run_jobs(5 * MINUTE).await;
    let agent = app.admin.register_agent(json!({})).await;
    let findings = app.admin.list_all_pages("/findings", "findings").await;
    assert!(findings.len() > 300, "{}", findings.len());
    let mut max_bytes = 0;
    for finding in findings.iter().step_by(findings.len() / 60) {
        let texts = ["rule_id", "location", "resource"].map(|field| {
            finding[field]
                .as_str()
                .filter(|text| text.contains(char::is_alphanumeric))
        });
        for text in texts.iter().flatten() {
            assert!(
                list_ids(
                    &agent,
                    json!({ "query": text, "fields": "id", "limit": 200 })
                )
                .await
                .0
                .contains(&finding["id"]),
                "{text}"
            );
        }
        let check = json!({ "query": texts.iter().flatten().join(" "), "fields": ["title", "status"], "limit": 3 });
        max_bytes = max_bytes.max(
            agent
                .call_tool("list_findings", check)
                .await
                .expect_success()
                .to_string()
                .len(),
        );
    }
    println!(
        "{} findings; the largest duplicate check has {max_bytes} bytes",
        findings.len()
    );
    // JSON with ids has at least 2.5 bytes a token.
    assert!(max_bytes < 1250, "{max_bytes}");
}
