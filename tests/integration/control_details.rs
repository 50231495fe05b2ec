//! The owners, notes and due dates of controls, and changes to an imported catalog.

use harness::{
    assert_has,
    json::{as_string, pluck_field},
    test_app::TestApp,
};
use model::time::DAY;
use serde_json::json;

use crate::evidence_files::add_accepted_evidence;

#[tokio::test]
async fn details_are_imported_exported_filtered_and_kept_out_of_the_sealed_log() {
    let app = TestApp::without_workers().await;
    let admin = &app.admin;
    let table = "Control;Status;Control owner;Narrative;Review interval\nCC6.1;Implemented;Ada;\"=1+1\nsecond line\";Quarterly\nCC6.2;;Grace;;\nCC6.3;;;;\n";
    assert_has!(admin.send("POST", "/imports?framework=soc2", table).await.expect_success(), { "changed": 2, "skipped": 1 });
    assert_has!(admin.get_json("/controls/soc2:CC6.1").await, { "owner": "Ada", "note": "=1+1\nsecond line", "review_interval_days": 91 });
    let export = admin
        .load_page("/console/frameworks/soc2/controls.csv")
        .await;
    assert_has!(admin.send("POST", "/imports", export).await.expect_success(), { "changed": 0 });
    for (owner, total) in [("GRACE", 1), ("none", 59)] {
        assert_has!(admin.get_json(&format!("/frameworks/soc2/controls?owner={owner}")).await, { "total": total });
    }
    assert_has!(admin.put("/controls/soc2:CC6.2", json!({ "owner": "" })).await.expect_success(), { "owner": null, "status": "not_implemented" });
    assert_has!(admin.get_json("/controls/soc2:CC6.2/history").await, { "total": 2 });

    let latin_1 = &b"control,status,owner\nsoc2:CC7.1,partial,Ren\xe9\nsoc2:CC7.2,partial,Ada\nsoc2:CC7.2,,Grace"[..];
    let result = admin
        .send("POST", "/imports", latin_1)
        .await
        .expect_success();
    assert!(as_string(&result["notes"][0]).starts_with("In row 2, the owner is not UTF-8"));
    assert_has!(admin.get_json("/controls/soc2:CC7.1").await, { "owner": null, "status": "partial" });
    assert_has!(admin.get_json("/controls/soc2:CC7.2").await, { "owner": "Ada, Grace" });

    admin
        .post(
            "/frameworks",
            json!({ "title": "House", "controls": [{ "id": "A/1~" }] }),
        )
        .await
        .expect_success();
    admin
        .put("/controls/house:A-1", json!({ "note": "second line" }))
        .await
        .expect_success();
    assert!(!app.export_audit_log().await.contains("second line"));
}

#[tokio::test]
async fn a_control_is_due_by_its_review_or_its_evidence_with_one_alert() {
    let app = TestApp::without_workers().await;
    let admin = &app.admin;
    admin
        .put(
            "/controls/soc2:CC1.1",
            json!({ "review_interval_days": 10 }),
        )
        .await
        .expect_success();
    let id =
        add_accepted_evidence(admin, json!({ "expires_at": app.clock.now() + 20 * DAY })).await;
    let list_due = async |day_count| {
        let end = app.clock.now() + day_count * DAY;
        let ids = pluck_field(
            &admin
                .get_json(&format!("/controls/due?due_before={end}"))
                .await["controls"],
            "control_id",
        );
        assert_eq!(
            pluck_field(
                &admin
                    .get_json(&format!("/frameworks/soc2/controls?due_before={end}"))
                    .await["controls"],
                "control_id"
            ),
            ids
        );
        ids
    };
    assert_eq!(list_due(11).await, ["soc2:CC1.1"]);
    assert_eq!(list_due(21).await, ["soc2:CC1.1", "soc2:CC6.1"]);
    assert!(admin.load_page("/console").await.contains("New evidence"));
    for (day_count, alert_count) in [(5, 0), (1, 1), (3, 1)] {
        app.advance_time_and_run_jobs(day_count * DAY).await;
        let alerts = admin.get_json("/alerts?kind=evidence_expiring").await;
        assert_eq!(
            pluck_field(&alerts["alerts"], "subject_ids"),
            vec![json!([id]); alert_count]
        );
    }
    admin
        .put("/controls/soc2:CC1.1", json!({ "mark_reviewed": true }))
        .await
        .expect_success();
    assert!(list_due(9).await.is_empty());
}

#[tokio::test]
async fn an_imported_catalog_is_renamed_and_removed_while_unused() {
    let app = TestApp::without_workers().await;
    let admin = &app.admin;
    let import_catalog = async |title| {
        as_string(
            &admin
                .post(
                    "/frameworks",
                    json!({ "title": title, "controls": [{ "id": "1" }] }),
                )
                .await
                .expect_success()["framework"]["slug"],
        )
    };
    for (slug, method, path, record) in [
        ("a", "PUT", "/controls/a:1", json!({ "owner": "Ada" })),
        (
            "b",
            "POST",
            "/findings",
            json!({ "title": "t", "severity": "low", "control_id": "b:1" }),
        ),
        (
            "c",
            "POST",
            "/tickets",
            json!({ "title": "t", "priority": "low", "control_id": "c:1" }),
        ),
        (
            "d",
            "POST",
            "/evidence",
            json!({ "title": "t", "proposed_status": "partial", "control_id": ["soc2:CC1.1", "d:1"] }),
        ),
    ] {
        import_catalog(slug).await;
        admin
            .send(method, path, record.to_string())
            .await
            .expect_success();
        admin
            .send("DELETE", &format!("/frameworks/{slug}"), "")
            .await
            .assert_error("validation_error", &format!("{slug}:1 has"));
    }
    admin
        .send("DELETE", "/frameworks/soc2", "")
        .await
        .assert_error("validation_error", "built-in");

    import_catalog("unused").await;
    let pair = json!({ "left": { "framework": "unused", "control": "1" }, "right": { "control": "CC6.1" } });
    admin
        .post("/control-mappings", json!({ "pairs": [pair] }))
        .await
        .expect_success();
    assert_has!(admin.put("/frameworks/unused", json!({ "name": "New" })).await.expect_success(), { "name": "New", "slug": "unused" });
    admin
        .send("DELETE", "/frameworks/unused", "")
        .await
        .expect_success();
    assert_eq!(admin.get("/controls/unused:1").await.status, 404);
    assert_has!(admin.get_json("/controls/soc2:CC6.1").await, { "related": [] });
    assert_eq!(import_catalog("unused").await, "unused");
}
