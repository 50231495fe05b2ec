//! Audit packages: their contents, their verification, and their job.

use std::{
    collections::BTreeMap,
    io::{Cursor, Read, Write},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use audit_package::Replay;
use calamine::{Reader, Xlsx};
use countersign::{local::Workers, verify::verify_package};
use harness::{
    assert_has,
    client::Client,
    fault_injector::Fault,
    json::{as_string, merge_json, pluck_field},
    test_app::TestApp,
};
use model::time::{DAY, HOUR, MINUTE, SECOND, Time};
use rand::{
    RngExt, SeedableRng,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};
use serde_json::{Value, json};
use shared::store::Queue;

use crate::evidence_files::{add_accepted_evidence, count_copies};

type Files = BTreeMap<String, Vec<u8>>;

pub fn verify_bytes(log: &str, keys: &str, package: &[u8]) -> Result<String, String> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(package).unwrap();
    verify_package(log.as_bytes(), keys, None, file).map_err(|error| format!("{error:#}"))
}

fn extract_files(package: &[u8]) -> Files {
    let mut archive = zip::ZipArchive::new(Cursor::new(package)).unwrap();
    let read_entry = |index| {
        let mut entry = archive.by_index(index).unwrap();
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).unwrap();
        (String::from_utf8(entry.name_raw().to_vec()).unwrap(), bytes)
    };
    (0..zip::ZipArchive::new(Cursor::new(package)).unwrap().len())
        .map(read_entry)
        .collect()
}

fn build_archive(files: &Files) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        writer
            .start_file(name, zip::write::SimpleFileOptions::default())
            .unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

async fn request_package(app: &TestApp, fields: Value) -> String {
    app.clock.advance(SECOND);
    let request = merge_json(
        json!({ "framework_id": "soc2", "from": "2020-01-01", "to": "2100-01-01" }),
        fields,
    );
    let id = as_string(
        &app.admin
            .post("/audit/packages", request)
            .await
            .expect_success()["id"],
    );
    app.seal_audit_log().await;
    id
}

async fn build_package(app: &TestApp, fields: Value) -> (String, Vec<u8>) {
    let id = request_package(app, fields).await;
    app.run_due_jobs().await;
    let bytes = app
        .admin
        .download_file(&format!("/audit/packages/{id}/download"))
        .await;
    (id, bytes.into())
}

/// The server's score, its counts, and each control's status and score.
pub async fn fetch_state(admin: &Client, slug: &str) -> Value {
    let score = admin.get_json(&format!("/score?framework_id={slug}")).await;
    let controls = admin
        .list_all_pages(&format!("/frameworks/{slug}/controls"), "controls")
        .await;
    summarize_state(&merge_json(score, json!({ "controls": controls })))
}

fn summarize_state(state: &Value) -> Value {
    let controls = ["status", "worth", "reason"].map(|name| pluck_field(&state["controls"], name));
    json!([
        state["score"],
        state["total_controls"],
        state["compliant_controls"],
        state["evidenced_controls"],
        controls
    ])
}

/// As `fetch_state`, from `log` alone.
pub async fn replay_log(log: &str, admin: &Client, slug: &str, end: Time) -> Value {
    let mut replay = Replay::new(slug, end);
    let mut lines: Vec<_> = log
        .lines()
        .filter(|line| line.starts_with("{\"seq\""))
        .collect();
    lines.shuffle(&mut StdRng::seed_from_u64(1));
    lines
        .iter()
        .for_each(|line| replay.apply_line(line.as_bytes()).unwrap());
    let controls = admin
        .list_all_pages(&format!("/frameworks/{slug}/controls"), "controls")
        .await;
    summarize_state(&json!(
        replay
            .compute_state(
                controls
                    .iter()
                    .map(|control| as_string(&control["id"]))
                    .collect()
            )
            .unwrap()
    ))
}

#[tokio::test(flavor = "multi_thread")]
async fn the_replayed_score_of_any_day_equals_the_score_that_the_server_gave() {
    for seed in 0..3 {
        let mut random = StdRng::seed_from_u64(seed);
        let app = TestApp::new().await;
        let admin = &app.admin;
        let mut agents: [Client; 2] = admin.register_agents().await;
        let mut finding_ids = vec![agents[0].create_finding(json!({})).await];
        let mut days = Vec::new();
        for _ in 0..15 {
            for _ in 0..8 {
                let control_ids: Vec<_> =
                    ["soc2:CC1.1", "soc2:CC1.2", "soc2:CC1.3", "iso-27001:A.5.1"]
                        .sample(&mut random, 2)
                        .collect();
                let status = [
                    "implemented",
                    "implemented",
                    "implemented",
                    "partial",
                    "not_applicable",
                ]
                .choose(&mut random);
                let severity = ["low", "high"].choose(&mut random);
                let expires_at = app.clock.now() + random.random_range(1..6) * DAY + 7 * HOUR;
                let finding_id = finding_ids.choose(&mut random).unwrap().clone();
                let index = random.random_range(0..2);
                let agent = agents[index].clone();
                // The server rejects some of these calls, which is part of the test.
                match random.random_range(0..14) {
                    0 => drop(admin.put(&format!("/controls/{}", control_ids[0]), json!({ "status": status })).await),
                    1..=5 => {
                        let evidence = json!({ "control_id": control_ids, "title": "t", "proposed_status": status, "expires_at": random.random_bool(0.9).then_some(expires_at) });
                        let id = as_string(&admin.post("/evidence", evidence).await.expect_success()["id"]);
                        if random.random_bool(0.7) {
                            agent.call_tool("review_evidence", json!({ "evidence_id": id, "decision": "accept" })).await;
                        } else {
                            admin.put(&format!("/evidence/{id}"), json!({ "decision": (["accept", "reject"].choose(&mut random)) })).await;
                        }
                    }
                    6 => finding_ids.push(agent.create_finding(json!({ "severity": severity, "control_id": control_ids[0] })).await),
                    7..=9 => drop(agent.update_finding(&finding_id, json!({ "status": "resolved" })).await),
                    10 | 11 => drop(admin.put(&format!("/findings/{finding_id}"), json!({ "severity": severity, "control_id": control_ids[0] })).await),
                    12 => drop(admin.put(&format!("/findings/{finding_id}"), json!({ "status": "accepted", "accepted_until": expires_at, "note": "n" })).await),
                    _ => {
                        admin.post(&format!("{}/recall", agent.agent_path()), json!({ "since": "2020-01-01" })).await.expect_success();
                        agents[index] = admin.register_agent(json!({})).await;
                    }
                }
            }
            app.clock.advance(SECOND);
            days.push((app.clock.now(), fetch_state(admin, "soc2").await));
            app.advance_time_and_run_jobs(DAY).await;
        }
        let log = app.export_audit_log().await;
        assert!(
            days.iter().any(|(_, state)| state[3] != 0)
                && days.iter().any(|(_, state)| state[0] != days[0].1[0])
        );
        for (end, expected) in days {
            assert_eq!(
                replay_log(&log, admin, "soc2", end).await,
                expected,
                "seed {seed} at {end}"
            );
        }
    }
}

#[tokio::test]
async fn a_package_describes_the_end_of_its_period_and_any_change_fails_verification() {
    let app = TestApp::without_workers().await;
    let admin = &app.admin;
    let text = "=HYPERLINK(\"<script>\")";
    let agent = admin
        .register_agent(
            json!({ "name": text, "owner": "Grace", "data_classifications": ["restricted"] }),
        )
        .await;
    let finding_id = agent
        .create_finding(json!({ "title": text, "control_id": "soc2:CC6.2" }))
        .await;
    agent
        .create_finding(json!({ "title": "Withheld", "classification": "confidential" }))
        .await;
    admin
        .put(
            &format!("/findings/{finding_id}"),
            json!({ "status": "accepted", "accepted_until": "2100-01-01", "note": "Compensated" }),
        )
        .await
        .expect_success();
    admin
        .put(
            "/controls/soc2:CC6.1",
            json!({ "owner": "Ada", "note": text }),
        )
        .await
        .expect_success();
    let files = [
        admin.upload_file("../a.pdf", b"one").await,
        admin.upload_file("../A.pdf", b"two").await,
    ];
    add_accepted_evidence(
        admin,
        json!({ "title": text, "files": files, "control_id": ["soc2:CC6.1", "soc2:CC6.2"] }),
    )
    .await;
    let withheld = [admin.upload_file("Withheld", b"Withheld").await];
    add_accepted_evidence(admin, json!({ "title": "Withheld", "files": withheld, "control_id": "soc2:CC6.3", "classification": "restricted" })).await;
    admin
        .post(&format!("{}/rotate-key", agent.agent_path()), json!({}))
        .await
        .expect_success();
    app.clock.advance(SECOND);
    let (end, expected) = (app.clock.now(), fetch_state(admin, "soc2").await);
    app.clock.advance(DAY);
    admin
        .put(
            "/controls/soc2:CC6.1",
            json!({ "owner": "Later", "status": "partial" }),
        )
        .await
        .expect_success();
    admin
        .put(&agent.agent_path(), json!({ "owner": "Later" }))
        .await
        .expect_success();
    let log_before = app.export_audit_log().await;

    let (id, package) = build_package(&app, json!({ "to": end })).await;
    assert_has!(admin.get_json(&format!("/audit/packages/{id}")).await, { "omitted_count": 2, "size": package.len() });
    let files = extract_files(&package);
    let paths = [
        "CC6.1/1/2-_A.pdf",
        "CC6.1/1/_a.pdf",
        "CC6.2/1/2-_A.pdf",
        "CC6.2/1/_a.pdf",
    ]
    .map(|path| format!("evidence/{path}"));
    assert!(
        files.keys().eq(paths.iter().map(String::as_str).chain([
            "index.html",
            "manifest.json",
            "workbook.xlsx"
        ])),
        "{:?}",
        files.keys()
    );
    let manifest: Value = serde_json::from_slice(&files["manifest.json"]).unwrap();
    assert_eq!(summarize_state(&manifest["state"]), expected);
    let html = String::from_utf8_lossy(&files["index.html"]);
    assert!(
        ["Ada", "Grace", "&lt;script&gt;", "Supports CC6.1, CC6.3"]
            .iter()
            .all(|text| html.contains(text))
    );
    assert!(
        ["<script", "Later", "Withheld", "iso-27001"]
            .iter()
            .all(|text| !html.contains(text))
    );
    let mut workbook = Xlsx::new(Cursor::new(&files["workbook.xlsx"])).unwrap();
    for (sheet, row_count) in [
        ("Statement of Applicability", 61),
        ("Findings", 1),
        ("Accepted risks", 1),
        ("Agent inventory", 1),
        ("Key rotations", 1),
    ] {
        let cells = workbook.worksheet_range(sheet).unwrap();
        assert!(
            cells.height() == row_count + 2 && cells.cells().any(|(.., cell)| cell == text),
            "{sheet}"
        );
        assert!(workbook.worksheet_formula(sheet).unwrap().is_empty());
    }
    assert!(
        workbook
            .worksheet_range("Accepted risks")
            .unwrap()
            .cells()
            .any(|(.., cell)| cell == "Compensated")
    );

    let (log, keys) = (app.export_audit_log().await, app.get_public_keys().await);
    verify_bytes(&log, &keys, &package).unwrap();
    verify_bytes(&log, &keys, &build_archive(&files)).unwrap();
    assert!(
        verify_bytes(&log_before, &keys, &package)
            .unwrap_err()
            .contains("does not seal")
    );
    for name in files.keys().map(String::as_str).chain(["added.txt"]) {
        let mut changed = files.clone();
        changed.entry(name.to_owned()).or_default().push(b' ');
        assert!(
            verify_bytes(&log, &keys, &build_archive(&changed))
                .unwrap_err()
                .contains(name),
            "{name}"
        );
        changed.remove(name);
        assert!(
            name == "added.txt"
                || verify_bytes(&log, &keys, &build_archive(&changed))
                    .unwrap_err()
                    .contains(name),
            "{name}"
        );
    }
    let mut with_duplicate = files.clone();
    with_duplicate.insert("indeX.html".to_owned(), b"forged".to_vec());
    let mut bytes = build_archive(&with_duplicate);
    while let Some(offset) = bytes.windows(10).position(|window| window == b"indeX.html") {
        bytes[offset + 4] = b'x';
    }
    assert!(verify_bytes(&log, &keys, &bytes).is_err());

    // A dishonest server seals a manifest that its own log contradicts.
    for (pointer, value, expected_error) in [
        (
            "/state/controls/0/status",
            json!("implemented"),
            "\"CC1.1\" is implemented",
        ),
        ("/state/score", json!(99), "the score is 99"),
    ] {
        let mut forged = manifest.clone();
        *forged.pointer_mut(pointer).unwrap() = value;
        let mut changed = files.clone();
        changed.insert("manifest.json".to_owned(), forged.to_string().into());
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&build_archive(&changed)).unwrap();
        let mut verifier = audit_package::PackageVerifier::open(file).unwrap();
        let forged_log = log.replace(
            &model::text::sha256_hex(&files["manifest.json"]),
            &model::text::sha256_hex(forged.to_string()),
        );
        forged_log
            .lines()
            .filter(|line| line.starts_with("{\"seq\""))
            .for_each(|line| verifier.replay.apply_line(line.as_bytes()).unwrap());
        assert!(
            verifier
                .verify()
                .unwrap_err()
                .to_string()
                .contains(expected_error)
        );
    }
}

#[tokio::test]
async fn a_redaction_erases_every_version_of_a_file_and_the_packages_that_hold_it() {
    let app = TestApp::without_workers().await;
    let admin = &app.admin;
    let upload = admin
        .post("/evidence/uploads", json!({}))
        .await
        .expect_success();
    for content in ["a secret", "a secret again"] {
        admin
            .post_file(&upload, "secret.txt", content.as_bytes())
            .await;
    }
    let file_id = as_string(&upload["file_id"]);
    admin
        .put(&format!("/evidence/uploads/{file_id}"), json!({}))
        .await
        .expect_success();
    let id = add_accepted_evidence(admin, json!({ "files": [file_id] })).await;
    let (holding_id, holding) = build_package(&app, json!({})).await;
    let (other_id, _) = build_package(&app, json!({ "framework_id": "hipaa" })).await;

    admin
        .post(
            "/redactions",
            json!({ "record_id": id, "fields": "files", "reason": "r" }),
        )
        .await
        .expect_success();
    admin
        .get(&format!("/evidence/{id}/files/{file_id}"))
        .await
        .assert_error("not_found", "redaction");
    app.run_due_jobs().await;
    let (rebuilt_id, rebuilt) = build_package(&app, json!({})).await;
    app.advance_time_and_run_jobs(2 * MINUTE).await;
    assert_eq!(count_copies(&app.data.files_path(), "secret"), 0);
    for (id, status) in [
        (holding_id, "erased"),
        (other_id, "completed"),
        (rebuilt_id, "completed"),
    ] {
        assert_has!(admin.get_json(&format!("/audit/packages/{id}")).await, { "status": status });
    }
    assert!(
        !admin
            .export_audit_log("with_text=true")
            .await
            .contains("secret.txt")
    );
    for package in [holding, rebuilt] {
        verify_bytes(
            &app.export_audit_log().await,
            &app.get_public_keys().await,
            &package,
        )
        .unwrap();
    }
    app.advance_time_and_run_jobs(90 * DAY).await;
    assert_eq!(count_copies(&app.data.files_path(), "manifest.json"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_package_resumes_from_its_last_stored_part() {
    let app = TestApp::without_workers().await;
    let content: Vec<u8> = (0..(45 << 20) + 1)
        .map(|index| (index % 251) as u8)
        .collect();
    let files = [app.admin.upload_file("large.bin", &content).await];
    add_accepted_evidence(
        &app.admin,
        json!({ "files": files, "control_id": ["soc2:CC6.1", "soc2:CC6.2", "soc2:CC6.3"] }),
    )
    .await;
    let id = request_package(&app, json!({})).await;

    // The worker is dropped as soon as it has committed some parts.
    let commit_count = Arc::new(AtomicUsize::new(0));
    let counter = commit_count.clone();
    let instance = app.spawn_instance(move |_, request| {
        let has_parts = request.to_string().contains(r#"etags\":[\""#);
        counter.fetch_add(has_parts.into(), Ordering::Relaxed);
        Fault::None
    });
    let workers = Workers::new(instance.await, &app.data, None);
    let task = tokio::spawn(async move { workers.sweep_queue(Queue::DEFAULT).await });
    while commit_count.load(Ordering::Relaxed) == 0 {
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
    }
    tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    task.abort();
    let _ = task.await;
    assert_has!(app.admin.get_json(&format!("/audit/packages/{id}")).await, { "status": "running" });

    let instance = app.spawn_instance(|_, request| {
        assert!(
            !request.to_string().contains("segments#"),
            "the log was read again"
        );
        Fault::None
    });
    app.clock.advance(MINUTE);
    Workers::new(instance.await, &app.data, None)
        .sweep_queue(Queue::DEFAULT)
        .await
        .unwrap();
    let package = app
        .admin
        .download_file(&format!("/audit/packages/{id}/download"))
        .await;
    verify_bytes(
        &app.export_audit_log().await,
        &app.get_public_keys().await,
        &package,
    )
    .unwrap();
}
