//! The audit record, the sealer, and the verifier.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use audit_worker::LogKey;
use countersign::verify::verify_export;
use futures::future::join_all;
use harness::{
    assert_has,
    client::Client,
    fault_injector::Fault,
    json::{as_string, pluck_field},
    samples::build_stream_record,
    test_app::TestApp,
};
use model::{
    text::sha256_hex,
    time::{DAY, HOUR, MINUTE},
};
use proptest::{prelude::*, test_runner::TestRunner};
use serde_json::{Value, json};
use shared::{audit::sealing::Signer, engine::App};
use uuid::Uuid;

async fn make_calls(agent: &Client, call_count: usize) {
    for _ in 0..call_count {
        agent
            .call_tool("list_tickets", json!({}))
            .await
            .expect_success();
    }
}

/// Returns the stored audit records as stream inserts, oldest first.
async fn load_stream_records(app: &TestApp) -> Vec<Value> {
    let build_insert = |record: &Value| {
        let images = json!({ "NewImage": { "body": { "S": record.to_string() } } });
        build_stream_record("INSERT", images)
    };
    app.admin
        .list_all_pages("/audit", "records")
        .await
        .iter()
        .rev()
        .map(build_insert)
        .collect()
}

async fn deliver_records(instance: &App, app: &TestApp, records: &[Value]) {
    let parse_record = |record: &Value| serde_json::from_str(&record.to_string()).unwrap();
    app.workers
        .audit_worker
        .handle_event(instance, Some(records.iter().map(parse_record).collect()))
        .await
        .unwrap();
}

/// Asserts, without reconciling, that the sealed log verifies and holds each stored record once.
async fn assert_chain_is_complete(app: &TestApp) {
    let export = app.admin.export_audit_log("").await;
    let proof = verify_export(
        export.as_bytes(),
        &hex::encode(app.load_log_key().await.public_key()),
        None,
    )
    .unwrap();
    let sealed_ids: HashSet<_> = export
        .lines()
        .filter_map(|line| {
            serde_json::from_str::<Value>(line)
                .unwrap()
                .get("id")
                .map(as_string)
        })
        .collect();
    let stored_ids: HashSet<_> = app
        .admin
        .list_all_pages("/audit", "records")
        .await
        .iter()
        .map(|record| as_string(&record["id"]))
        .collect();
    assert_eq!(
        (proof.first_seq, proof.last_seq as usize, sealed_ids),
        (1, stored_ids.len(), stored_ids)
    );
}

#[tokio::test]
async fn audit_records_are_searchable_by_agent_session_subject_and_time() {
    let app = TestApp::without_workers().await;
    let [agent, other] = app.admin.register_agents().await;
    let id = other.create_finding(json!({})).await;
    app.advance_time_and_run_jobs(HOUR).await;
    let from = app.clock.now();
    let params = json!({ "status": "in_progress", "finding_id": id });
    agent
        .post(
            "/mcp/message",
            json!({ "session_id": "mcp_one", "method": "grc.update_finding", "params": params }),
        )
        .await
        .expect_success();
    agent
        .post(
            "/mcp/message",
            json!({ "session_id": "mcp_one", "method": "grc.get_finding" }),
        )
        .await
        .assert_error("invalid_params", "");
    app.admin
        .send("DELETE", &other.agent_path(), "")
        .await
        .expect_success();
    other
        .call_tool("list_findings", json!({}))
        .await
        .assert_error("unauthorized", "inactive");
    app.seal_audit_log().await;

    let records = app
        .admin
        .get_json(&format!("/audit?agent_id={}", agent.id))
        .await["records"]
        .take();
    assert_eq!(pluck_field(&records, "outcome"), ["invalid_params", "ok"]);
    assert_has!(records[1], {
        "v": 2, "org": "acme", "actor": { "type": "agent", "id": agent.id }, "session_id": "mcp_one", "operation": "grc.update_finding",
        "subject": id, "arguments_sha256": sha256_hex(format!(r#"{{"finding_id":"{id}","status":"in_progress"}}"#)),
    });
    assert_eq!(
        (
            &records[1]["changes"][0]["old"]["status"],
            &records[1]["changes"][0]["new"]["status"]
        ),
        (&json!("open"), &json!("in_progress"))
    );
    for (query, total) in [
        (String::new(), 7),
        ("session_id=mcp_one".to_owned(), 2),
        (format!("record_id={id}"), 2),
        (
            format!("record_id={id}&agent_id={}&session_id=mcp_one", agent.id),
            1,
        ),
        (format!("agent_id={}&from={from}", other.id), 1),
        (format!("from={from}"), 4),
        (format!("to={from}"), 3),
    ] {
        let page = app.admin.get_json(&format!("/audit?{query}")).await;
        assert_eq!(
            (&page["total"], page["records"].as_array().unwrap().len()),
            (&json!(total), total),
            "{query}"
        );
        let page_without_total = app
            .admin
            .get_json(&format!("/audit?{query}&without_total=true"))
            .await;
        assert_has!(page_without_total, { "total": null, "records": page["records"] });
    }
}

#[tokio::test]
async fn a_search_by_record_id_includes_the_creating_call_under_every_filter() {
    let app = TestApp::without_workers().await;
    let [agent, other] = app.admin.register_agents().await;
    for (tool, params) in [
        ("create_finding", json!({ "title": "t", "severity": "low" })),
        ("create_ticket", json!({ "title": "t", "priority": "low" })),
        (
            "submit_evidence",
            json!({ "title": "t", "proposed_status": "partial", "control_id": "soc2:CC6.1" }),
        ),
        (
            "call_agent",
            json!({ "target_agent_id": other.id, "method": "m" }),
        ),
    ] {
        let message =
            json!({ "session_id": "mcp_one", "method": format!("grc.{tool}"), "params": params });
        let created = agent.post("/mcp/message", message).await.expect_success();
        let id = as_string(created.get("request_id").unwrap_or(&created["id"]));
        app.clock.advance(MINUTE);
        let split_time = app.clock.now();
        other
            .call_tool("get_finding", json!({ "finding_id": id }))
            .await;

        let create_operation = json!(format!("grc.{tool}"));
        let read_operation = json!("grc.get_finding");
        for (filter, expected) in [
            (
                String::new(),
                vec![read_operation.clone(), create_operation.clone()],
            ),
            (
                format!("agent_id={}&session_id=mcp_one", agent.id),
                vec![create_operation.clone()],
            ),
            (
                format!("agent_id={}", other.id),
                vec![read_operation.clone()],
            ),
            (format!("to={split_time}"), vec![create_operation.clone()]),
            (format!("from={split_time}"), vec![read_operation.clone()]),
        ] {
            let path = format!("/audit?record_id={}&{filter}&limit=1", id.to_uppercase());
            let mut page = app.admin.get_json(&path).await;
            assert_eq!(page["total"], expected.len(), "{tool}: {filter}");
            let mut operations = pluck_field(&page["records"], "operation");
            while let Some(cursor) = page["next_cursor"].as_str() {
                page = app.admin.get_json(&format!("{path}&cursor={cursor}")).await;
                operations.extend(pluck_field(&page["records"], "operation"));
            }
            assert_eq!(operations, expected, "{tool}: {filter}");
        }
        let other_org_admin = app.sign_in_user("other", "admin").await;
        assert_has!(
            other_org_admin.get_json(&format!("/audit?record_id={id}")).await,
            { "total": 0 }
        );
    }
}

#[tokio::test]
async fn a_search_by_record_id_matches_the_normalized_subject() {
    let app = TestApp::without_workers().await;
    app.admin
        .put(
            "/controls/nist-800-53:AC-2(1)",
            json!({ "status": "partial" }),
        )
        .await
        .expect_success();
    assert_has!(app.admin.get_json("/audit?record_id=NIST-800-53:ac-2.1").await, { "total": 1 });
    // An audit record's own id is not a subject.
    let audit_record_id = app.admin.get_json("/audit?limit=1").await["records"][0]["id"].take();
    assert_has!(
        app.admin.get_json(&format!("/audit?record_id={}", as_string(&audit_record_id))).await,
        { "total": 0 }
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_sealers_with_duplicate_and_reordered_batches_build_one_chain() {
    let app = TestApp::without_workers().await;
    make_calls(&app.admin.register_agent(json!({})).await, 120).await;
    let records = load_stream_records(&app).await;
    let batches = [
        records.chunks(7).collect::<Vec<_>>(),
        records.chunks(11).rev().collect(),
        records.chunks(7).collect(),
    ];
    let run_sealer = async |batches: &Vec<&[Value]>| {
        let instance = app.spawn_instance(|_, _| Fault::None).await;
        for batch in batches {
            deliver_records(&instance, &app, batch).await;
        }
    };
    tokio::join!(
        join_all(batches.iter().map(run_sealer)),
        app.seal_audit_log()
    );
    assert_chain_is_complete(&app).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sealer_that_fails_during_a_write_leaves_one_chain() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    for build_fault in [
        || Fault::HangBeforeWrite,
        || Fault::HangAfterWrite,
        || Fault::DropResponse,
        || Fault::Conflict,
    ] {
        make_calls(&agent, 10).await;
        let records = load_stream_records(&app).await;
        let mut is_first = true;
        let instance = app
            .spawn_instance(move |operation, _| {
                if operation == "TransactWriteItems" && std::mem::take(&mut is_first) {
                    build_fault()
                } else {
                    Fault::None
                }
            })
            .await;
        let _ = tokio::time::timeout(
            Duration::from_millis(500),
            deliver_records(&instance, &app, &records),
        )
        .await;
        deliver_records(&app.instance, &app, &records).await;
        assert_chain_is_complete(&app).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sealing_ten_thousand_records_takes_one_small_transaction_per_shard() {
    let app = TestApp::without_workers().await;
    let transaction_sizes = Arc::new(Mutex::new(Vec::new()));
    make_calls(&app.admin.register_agent(json!({})).await, 1).await;
    let mut record = app.admin.get_json("/audit?limit=1").await["records"][0].take();
    let mut shards = vec![Vec::new(); 16];
    for index in 0..10_000_u128 {
        let id = app.clock.generate_id();
        let id = Uuid::from_u128(
            (1_800_000_000_000 + index / 10) << 80 | id.as_u128() & ((1 << 80) - 1),
        );
        record["id"] = json!(id);
        record["arguments_sha256"] = json!(sha256_hex(id));
        record["session_id"] = json!(format!("mcp_{}", Uuid::new_v4().simple()));
        shards[(id.as_u128() % 16) as usize].push(record.to_string());
    }
    let recorder = transaction_sizes.clone();
    let instance = app.spawn_instance(move |operation, request| {
        recorder
            .lock()
            .unwrap()
            .extend((operation == "TransactWriteItems").then(|| request.to_string().len()));
        Fault::None
    });
    let instance = instance.await;
    for bodies in shards {
        app.workers
            .audit_worker
            .seal_records(&instance, bodies)
            .await
            .unwrap();
    }
    let transaction_sizes = transaction_sizes.lock().unwrap().clone();
    assert!(
        transaction_sizes.len() == 16 && transaction_sizes.iter().sum::<usize>() < 10_000 * 260,
        "{transaction_sizes:?}"
    );
    let proof = verify_export(
        app.admin.export_audit_log("").await.as_bytes(),
        &app.get_public_keys().await,
        None,
    )
    .unwrap();
    assert_eq!((proof.first_seq, proof.last_seq), (1, 10_000));
}

#[tokio::test]
async fn reconciliation_seals_a_day_that_the_stream_lost() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let mut days = Vec::new();
    for day in 0..4 {
        days.push(app.clock.now());
        make_calls(&agent, 5).await;
        let records = load_stream_records(&app).await;
        if day != 1 {
            deliver_records(&app.instance, &app, &records[records.len() - 5..]).await;
        }
        app.clock.advance(DAY);
    }
    for _ in 0..2 {
        app.workers
            .audit_worker
            .handle_event(&app.instance, None)
            .await
            .unwrap();
        assert_chain_is_complete(&app).await;
        assert_has!(app.admin.get_json("/audit").await, { "total": 21 });
    }
    for (day, from) in days.into_iter().enumerate().skip(1) {
        let export = app
            .admin
            .export_audit_log(&format!("from={from}&to={}", from + MINUTE))
            .await;
        let proof = verify_export(export.as_bytes(), &app.get_public_keys().await, None).unwrap();
        let expected = app
            .admin
            .list_all_pages(
                &format!("/audit?from={from}&to={}", from + MINUTE),
                "records",
            )
            .await;
        assert!(
            expected.len() == 5
                && expected
                    .iter()
                    .all(|record| export.contains(&as_string(&record["id"]))),
            "day {day}"
        );
        assert!(proof.first_seq > 1 && proof.last_seq - proof.first_seq < 6);
    }
}

#[tokio::test]
async fn a_tampered_record_raises_an_alert_and_the_log_keeps_the_original() {
    let app = TestApp::without_workers().await;
    app.admin
        .register_agent(json!({ "name": "true name" }))
        .await;
    let insert = load_stream_records(&app).await.remove(0);
    let image = &insert["dynamodb"]["NewImage"];
    let forged: Value =
        serde_json::from_str(&image.to_string().replace("true name", "forged")).unwrap();
    let modify = build_stream_record("MODIFY", json!({ "OldImage": image, "NewImage": forged }));
    let second_insert = build_stream_record("INSERT", json!({ "NewImage": forged }));
    deliver_records(
        &app.instance,
        &app,
        &[insert.clone(), modify, second_insert],
    )
    .await;
    assert_eq!(
        pluck_field(&app.admin.get_json("/alerts").await["alerts"], "kind"),
        ["audit_record_changed"]
    );
    let export = app.export_audit_log().await;
    assert!(export.contains("true name") && !export.contains("forged"));
}

/// Rebuilds the hash chain of `lines` and signs it with `key`, as a holder of that key could.
fn forge_export(lines: &[String], key: &LogKey) -> String {
    let mut hash = "0".repeat(64);
    let mut export = String::new();
    for line in lines {
        let hashed = &line[..line.rfind(",\"hash\"").unwrap()];
        hash = sha256_hex(format!("{hash}{hashed}"));
        export += &format!("{hashed},\"hash\":\"{hash}\"}}\n");
    }
    let signed = format!(
        r#"{{"checkpoint":{},"v":1,"org":"acme","at":"2027-01-01T00:00:00.000Z","hash":"{hash}""#,
        lines.len()
    );
    format!(
        "{export}{signed},\"signature\":\"{}\"}}\n",
        hex::encode(key.sign(signed.as_bytes()))
    )
}

#[tokio::test]
async fn verification_names_the_first_tampered_record() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    for _ in 0..4 {
        make_calls(&agent, 5).await;
        app.seal_audit_log().await;
    }
    let export = app.export_audit_log().await;
    let key = app.get_public_keys().await;
    let lines: Vec<_> = export.lines().map(str::to_owned).collect();
    let record_count = lines.len() - 1;
    let find_verification_error = |lines: &[String], checkpoint: Option<&str>| {
        verify_export(lines.join("\n").as_bytes(), &key, checkpoint)
            .err()
            .map(|error| format!("{error:#}"))
    };
    assert_eq!(find_verification_error(&lines, None), None);
    assert!(verify_export(export.replace('\n', "\r\n\r\n").as_bytes(), &key, None).is_ok());

    let tamperings = (
        0..4,
        0..lines.len(),
        0..lines.len(),
        any::<prop::sample::Index>(),
        "[ -~]",
    );
    let check_tampering = |(kind, line_index, other_line_index, character_index, character): (
        i32,
        usize,
        usize,
        prop::sample::Index,
        String,
    )| {
        let mut tampered = lines.clone();
        let character_index = character_index.index(lines[line_index].len());
        match kind {
            0 => tampered[line_index].replace_range(character_index..=character_index, &character),
            1 => drop(tampered.remove(line_index)),
            2 => tampered.insert(line_index, lines[other_line_index].clone()),
            _ => tampered.swap(line_index, other_line_index),
        }
        let Some(first_changed_index) =
            (0..=lines.len()).find(|&line| tampered.get(line) != lines.get(line))
        else {
            return Ok(());
        };
        let error = find_verification_error(&tampered, None).expect("the tampered export verified");
        let mentions_record = |sequence_number: usize| {
            [' ', ':']
                .iter()
                .any(|terminator| error.contains(&format!("record {sequence_number}{terminator}")))
        };
        prop_assert!(
            mentions_record(first_changed_index + 1)
                || (first_changed_index >= record_count
                    && (mentions_record(record_count) || mentions_record(record_count + 1))),
            "line {}: {error}",
            first_changed_index + 1
        );
        Ok(())
    };
    TestRunner::new(crate::build_proptest_config(1500))
        .run(&tamperings, check_tampering)
        .unwrap();

    let checkpoint = as_string(&app.admin.get_json("/audit/checkpoint").await["checkpoint"]);
    assert_eq!(find_verification_error(&lines, Some(&checkpoint)), None);
    for line_index in 1..record_count {
        let mut edited = lines[..record_count].to_vec();
        edited[line_index] = edited[line_index].replace("\"ok\"", "\"permission_denied\"");
        for (forged, expected_text) in [
            (&lines[..line_index], "the export has ended"),
            (&edited, "the hash differs from --checkpoint"),
        ] {
            let forged = [forge_export(forged, &*app.load_log_key().await)];
            assert_eq!(find_verification_error(&forged, None), None);
            assert!(
                find_verification_error(&forged, Some(&checkpoint))
                    .unwrap()
                    .contains(expected_text)
            );
        }
    }
    let unknown_key = LogKey::from(&"another secret".into());
    assert!(
        find_verification_error(&[forge_export(&lines[..record_count], &unknown_key)], None)
            .unwrap()
            .contains("signature")
    );
}
