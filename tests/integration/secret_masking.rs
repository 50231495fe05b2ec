//! No import stores a secret's value.

use harness::{assert_has, json::pluck_field, samples::build_sarif, test_app::TestApp};
use serde_json::{Value, json};

fn build_result(rule_id: &str, message: &str, snippet: &str, tags: &[&str]) -> Value {
    let region = json!({ "startLine": 3, "snippet": { "text": snippet } });
    json!({
        "ruleId": rule_id,
        "message": { "text": message },
        "properties": { "tags": tags },
        "locations": [{ "physicalLocation": { "artifactLocation": { "uri": "app.py" }, "region": region } }],
    })
}

#[tokio::test]
async fn reported_secrets_reach_neither_findings_nor_the_audit_log() {
    let app = TestApp::without_workers().await;
    let token = format!("ghp_hunter{}", "0".repeat(30));
    for (tool, result) in [
        (
            "Bandit",
            build_result(
                "B105",
                "Possible hardcoded password: 'a hunter\n'2'",
                "",
                &[],
            ),
        ),
        (
            "gitleaks",
            build_result(
                "generic-api-key",
                "Detected hunter2 in app.py",
                "hunter2",
                &[],
            ),
        ),
        (
            "Semgrep",
            build_result(
                "python.db",
                "The literal hunter2 is passed",
                "connect('hunter2')",
                &["CWE-798: Use"],
            ),
        ),
        (
            "Trivy",
            build_result(
                "db-url",
                "Artifact: app.py\nMatch: db hunter2",
                "",
                &["secret"],
            ),
        ),
        (
            "Checkov",
            build_result("CKV_SECRET_6", "High entropy string \"hunter2\"", "", &[]),
        ),
        (
            "linter",
            build_result(
                "long-line",
                &format!("{} {token}", "x".repeat(480)),
                "",
                &[],
            ),
        ),
    ] {
        assert_has!(
            app.admin.post("/imports", build_sarif(tool, [result])).await.expect_success(),
            { "created": 1 }
        );
    }
    let observation = json!({
        "identity": "a",
        "title": "Password 'hunter2'",
        "severity": "low",
        "cwe_id": 259,
        "location": "https://me:hunter2@example.com/",
    });
    app.admin
        .post("/imports/parts", json!({ "observations": [observation] }))
        .await
        .expect_success();

    let findings = app
        .admin
        .get_json("/findings?include_description=true")
        .await;
    assert!(
        pluck_field(&findings["findings"], "description").len() == 7
            && findings.to_string().contains("[masked]")
    );
    assert!(!findings.to_string().contains("hunter"), "{findings}");
    assert!(!app.export_audit_log().await.contains("hunter"));
}

#[tokio::test]
async fn two_different_secrets_stay_two_findings() {
    let app = TestApp::without_workers().await;
    let build_report = |secrets: &[&str]| {
        let messages = secrets
            .iter()
            .map(|secret| format!("Possible hardcoded password: '{secret}'"));
        build_sarif(
            "Bandit",
            messages.map(|message| build_result("B105", &message, "", &[])),
        )
    };
    assert_has!(
        app.admin
            .post("/imports?source=ci", build_report(&["one1", "two2"]))
            .await
            .expect_success(),
        { "created": 2 }
    );
    let second = app
        .admin
        .post("/imports?source=ci", build_report(&["two2"]))
        .await
        .expect_success();
    assert_has!(second, { "created": 0, "unchanged": 1, "resolved": 1 });
}
