//! Evidence with files, and for several controls.

use std::{fs, path::Path};

use harness::{
    assert_has,
    client::Client,
    json::{as_string, merge_json, pluck_field},
    process::Server,
    test_app::TestApp,
};
use model::{text::sha256_hex, time::DAY};
use serde_json::{Value, json};

use crate::BINARY;

pub async fn submit_evidence(author: &Client, fields: Value) -> Value {
    let defaults = json!({ "control_id": "soc2:CC6.1", "title": "Access review", "proposed_status": "implemented" });
    author
        .post("/evidence", merge_json(defaults, fields))
        .await
        .expect_success()
}

/// Returns the id of the evidence, which `admin` submits and accepts.
pub async fn add_accepted_evidence(admin: &Client, fields: Value) -> String {
    let id = as_string(&submit_evidence(admin, fields).await["id"]);
    admin
        .put(&format!("/evidence/{id}"), json!({ "decision": "accept" }))
        .await
        .expect_success();
    id
}

/// The number of files at or below `path` that contain `text`.
pub fn count_copies(path: &Path, text: &str) -> usize {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .map(|entry| count_copies(&entry.unwrap().path(), text))
            .sum(),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap())
            .contains(text)
            .into(),
    }
}

#[tokio::test]
async fn a_file_is_verified_pinned_and_served_as_an_attachment() {
    let app = TestApp::without_workers().await;
    let [author, other] = app.admin.register_agents().await;
    let upload = author
        .post("/evidence/uploads", json!({}))
        .await
        .expect_success();
    let path = format!("/evidence/uploads/{}", as_string(&upload["file_id"]));
    author
        .put(&path, json!({}))
        .await
        .assert_error("validation_error", "has not been uploaded");
    assert_eq!(
        author
            .post_file(&upload, "../<b>.html", b"<script>first")
            .await,
        204
    );
    author
        .put(&path, json!({ "sha256": sha256_hex("other") }))
        .await
        .assert_error("invalid_params", "differs");
    assert_eq!(other.put(&path, json!({})).await.status, 404);
    let evidence = json!({ "control_id": "soc2:CC6.1", "title": "t", "proposed_status": "partial", "files": [upload["file_id"]] });
    author
        .call_tool("submit_evidence", evidence.clone())
        .await
        .assert_error("validation_error", "not finished");
    let file = author.put(&path, json!({})).await.expect_success();
    assert_has!(file, { "name": "../<b>.html", "size": 13, "sha256": sha256_hex("<script>first") });

    assert_eq!(author.post_file(&upload, "b", b"second").await, 204);
    assert_eq!(author.put(&path, json!({})).await.expect_success(), file);
    other
        .call_tool("submit_evidence", evidence.clone())
        .await
        .assert_error("validation_error", "no upload");
    let submitted = author
        .call_tool("submit_evidence", evidence.clone())
        .await
        .expect_success();
    assert_eq!(submitted["files"], json!([file]));
    author
        .call_tool("submit_evidence", evidence)
        .await
        .assert_error("validation_error", "already belongs");

    let url = as_string(
        &other
            .get_json(&format!(
                "/evidence/{}/files/{}",
                as_string(&submitted["id"]),
                as_string(&file["id"])
            ))
            .await["url"],
    );
    let (_, headers, body) = other.send_to_signed_url("GET", &url, Vec::new()).await;
    assert_eq!(body, "<script>first");
    assert_eq!(headers["content-type"], "application/octet-stream");
    assert!(
        headers["content-disposition"]
            .to_str()
            .unwrap()
            .starts_with("attachment; filename=\"__b_.html\";")
    );
    assert_eq!(
        other
            .send_to_signed_url("GET", &url.replacen("?W", "?X", 1), Vec::new())
            .await
            .0,
        403
    );
    assert!(
        app.export_audit_log()
            .await
            .contains(&as_string(&file["sha256"]))
    );

    author.upload_file("c", b"abandoned").await;
    app.advance_time_and_run_jobs(DAY).await;
    assert_eq!(
        ["first", "second", "abandoned"].map(|text| count_copies(&app.data.files_path(), text)),
        [1, 0, 0]
    );
}

#[tokio::test]
async fn a_file_above_the_limit_or_the_clearance_is_rejected() {
    let app = TestApp::without_workers().await;
    let admin = &app.admin;
    let upload = admin
        .post("/evidence/uploads", json!({}))
        .await
        .expect_success();
    assert_eq!(
        admin
            .post_file(&upload, "a", &vec![0; (50 << 20) + 1])
            .await,
        413
    );
    let too_many = json!({ "control_id": "soc2:CC6.1", "title": "t", "proposed_status": "partial", "files": vec![&upload["file_id"]; 21] });
    admin
        .post("/evidence", too_many)
        .await
        .assert_error("invalid_params", "20");

    let file_id = admin.upload_file("empty", b"").await;
    let id = as_string(
        &submit_evidence(
            admin,
            json!({ "files": [file_id], "classification": "confidential" }),
        )
        .await["id"],
    );
    let path = format!("/evidence/{id}/files/{file_id}");
    assert_eq!(
        admin
            .register_agent(json!({}))
            .await
            .get(&path)
            .await
            .status,
        404
    );
    let gated = admin.register_agent(json!({ "data_classifications": ["confidential"], "approval_required": ["grc.list_evidence"] })).await;
    assert_eq!(gated.get(&path).await.status, 403);
    let cleared = admin
        .register_agent(json!({ "data_classifications": ["confidential"] }))
        .await;
    assert_eq!(cleared.download_file(&path).await, "");
    assert_has!(admin.get_json(&cleared.agent_path()).await, { "highest_shown": "confidential" });
    assert_has!(admin.get_json(&format!("/audit?disclosed_id={id}")).await["records"][0], { "operation": "download_evidence_file" });
}

#[tokio::test(flavor = "multi_thread")]
async fn evidence_counts_for_each_of_its_controls_until_it_is_recalled() {
    let app = TestApp::new().await;
    let admin = &app.admin;
    let [author, reviewer] = admin.register_agents().await;
    let control_ids = ["soc2:CC6.2", "iso-27001:A.5.18", "soc2:CC6.3"];
    let evidence = submit_evidence(
        &author,
        json!({ "control_id": control_ids, "collected_at": "2026-12-01" }),
    )
    .await;
    assert_has!(evidence, { "control_id": control_ids[0], "control_ids": control_ids, "collected_at": "2026-12-01T00:00:00.000Z" });
    assert!(
        evidence["suggested_controls"]
            .as_array()
            .unwrap()
            .contains(&json!({ "control_id": "nist-800-53:AC-2", "model_labelled": true }))
    );
    reviewer
        .call_tool(
            "review_evidence",
            json!({ "evidence_id": evidence["id"], "decision": "accept" }),
        )
        .await
        .expect_success();
    for id in control_ids {
        assert_eq!(
            pluck_field(
                &admin.get_json(&format!("/evidence?control_id={id}")).await["evidence"],
                "id"
            ),
            [evidence["id"].clone()]
        );
    }
    admin
        .put("/controls/soc2:CC1.1", json!({ "status": "implemented" }))
        .await
        .expect_success();
    assert_has!(admin.get_json("/score").await, { "compliant_controls": 4, "evidenced_controls": 3 });
    assert_has!(admin.get_json("/score?framework_id=nist-800-53").await, { "score": 0.0 });
    admin
        .post(
            &format!("{}/recall", reviewer.agent_path()),
            json!({ "since": "2020-01-01" }),
        )
        .await
        .expect_success();
    assert_has!(admin.get_json("/score").await, { "compliant_controls": 1, "evidenced_controls": 0 });
}

#[test]
fn the_command_line_adds_backs_up_and_packages_files() {
    let directory = tempfile::tempdir().unwrap();
    let build_path = |name: &str| directory.path().join(name).to_str().unwrap().to_owned();
    let content: Vec<u8> = (0..11 << 20).map(|index| (index % 251) as u8).collect();
    fs::write(build_path("Prüfung 1.pdf"), &content).unwrap();
    fs::write(build_path("empty"), "").unwrap();
    let server = Server::start(BINARY, "serve", build_path("data").as_ref());
    let id = server.run_command(&[
        "evidence",
        "add",
        &build_path("Prüfung 1.pdf"),
        &build_path("empty"),
        "--control",
        "soc2:CC6.1",
        "soc2:CC6.2",
        "--title",
        "t",
        "--status",
        "implemented",
    ]);
    server.run_command(&["evidence", "review", &id, "accept"]);
    server.run_command(&[
        "backup",
        &build_path("backup"),
        "--data",
        &build_path("data"),
    ]);
    let backup = fs::read_to_string(build_path("backup")).unwrap();
    fs::write(
        build_path("damaged"),
        backup.replacen("AAECAwQF", "AAECAwQG", 1),
    )
    .unwrap();
    let failure = server
        .build_command(&[
            "restore",
            &build_path("damaged"),
            "--data",
            &build_path("restored"),
        ])
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&failure.stderr).contains("missing or damaged"));
    server.run_command(&[
        "restore",
        &build_path("backup"),
        "--data",
        &build_path("restored"),
    ]);

    let restored = Server::start(BINARY, "serve", build_path("restored").as_ref());
    restored.run_command(&[
        "evidence",
        "download",
        &id,
        "--output",
        &build_path("output"),
    ]);
    assert!(
        fs::read(build_path("output/Prüfung 1.pdf")).unwrap() == content
            && fs::read(build_path("output/empty")).unwrap().is_empty()
    );
    server.run_command(&[
        "audit",
        "package",
        "--framework",
        "soc2",
        "--from",
        "2020-01-01",
        "--to",
        "2100-01-01",
        "--output",
        &build_path("a.zip"),
    ]);
    for (name, command) in [("log", "export"), ("key", "key")] {
        fs::write(build_path(name), server.run_command(&["audit", command])).unwrap();
    }
    let summary = server.run_command(&[
        "audit",
        "verify",
        &build_path("log"),
        "--key",
        &build_path("key"),
        "--package",
        &build_path("a.zip"),
    ]);
    assert!(
        summary.contains("its 6 files match") && summary.contains("the same score, 3.3,"),
        "{summary}"
    );
}
