//! Importing spreadsheets of controls, and previewing an import. The `parsers` crate tests the layouts.

use std::fs;

use harness::{
    assert_has, browser::HtmlForm, client::Client, json::as_string, paths::get_reference_path,
    process::Server, samples::build_large_sarif, test_app::TestApp,
};
use serde_json::json;
use tempfile::TempDir;

use crate::{
    BINARY,
    command_line::{expect_failure, write_file},
};

async fn get_status(admin: &Client, control_id: &str) -> String {
    as_string(&admin.get_json(&format!("/controls/{control_id}")).await["status"])
}

async fn submit_upload(admin: &Client, form: HtmlForm) -> String {
    as_string(&admin.submit_multipart(&form).await.body)
}

#[tokio::test]
async fn a_dry_run_of_each_kind_of_file_returns_the_real_result_and_changes_nothing() {
    let app = TestApp::without_workers().await;
    let catalog = json!({ "catalog": { "metadata": { "title": "House" }, "controls": [{ "id": "h-1", "title": "Lock" }] } });
    for file in [
        &catalog.to_string(),
        "control,status\nsoc2:CC6.1,met",
        "soc2,hipaa\nCC6.1,164.312(b)",
    ] {
        let import = async |path| {
            app.admin
                .send("POST", path, file.to_owned())
                .await
                .expect_success()
        };
        let mut preview = import("/imports?dry_run=true").await;
        assert_eq!(import("/imports?dry_run=true").await, preview);
        assert_eq!(preview["dry_run"].take(), true);
        preview["dry_run"] = false.into();
        assert_eq!(import("/imports").await, preview);
        assert_ne!(import("/imports").await, preview);
    }
}

#[test]
fn the_command_line_maps_unknown_statuses_and_lists_the_changes() {
    let directory = TempDir::new().unwrap();
    let server = Server::start(BINARY, "serve", &directory.path().join("data"));
    let file = write_file(
        &directory,
        "soa.csv",
        "Ref,Status\n5.1,All set\n5.2,all set\n5.3,",
    );
    let arguments = ["import", &file, "--framework", "iso-27001"];
    let error = expect_failure(server.build_command(&arguments));
    assert!(
        error.contains("\"All set\" (2 rows)") && error.contains("--status-map 'All set'=STATUS"),
        "{error}"
    );
    assert_eq!(
        server.run_command(&[&arguments[..], &["--status-map", "All set=partial"]].concat()),
        "changed 2, unchanged 0\nFrameworks: iso-27001\n  iso-27001:A.5.1: not_implemented -> partial\n  \
         iso-27001:A.5.2: not_implemented -> partial\nSkipped section rows and rows without a status: 1."
    );
}

#[tokio::test]
async fn the_console_asks_for_the_meaning_of_each_unknown_status() {
    let app = TestApp::without_workers().await;
    let form = app
        .admin
        .load_form("/console/frameworks/iso-27001", "/console/upload")
        .await;
    let page = submit_upload(
        &app.admin,
        form.set("file", "Ref,Status\n5.1,a=<b>\n5.2,Gap"),
    )
    .await;
    let form = HtmlForm::parse(&page, "/console/upload");
    assert_eq!(form.get_values("status_map").len(), 2);
    submit_upload(
        &app.admin,
        form.set("status_map", "a=<b>=implemented")
            .add("status_map", "Gap=partial"),
    )
    .await;
    assert_eq!(
        get_status(&app.admin, "iso-27001:A.5.1").await,
        "implemented"
    );
    assert_eq!(get_status(&app.admin, "iso-27001:A.5.2").await, "partial");
}

#[tokio::test]
async fn the_console_previews_an_upload_that_resolves_findings_again_if_it_would_resolve_more() {
    let app = TestApp::without_workers().await;
    let admin = &app.admin;
    let count_open = async || admin.get_json("/findings?status=open").await["total"].take();
    admin
        .post("/imports?source=ci", build_large_sarif(3))
        .await
        .expect_success();
    let form = admin
        .load_form("/console/findings", "/console/upload")
        .await;
    let mut page = submit_upload(
        admin,
        form.set("source", "ci")
            .set("file", &build_large_sarif(2).to_string()),
    )
    .await;
    assert!(page.contains("Preview") && page.contains("Problem module_2"));
    admin
        .post("/imports?source=ci", build_large_sarif(4))
        .await
        .expect_success();
    for expected_count in [4, 2] {
        page = submit_upload(admin, HtmlForm::parse(&page, "/console/upload")).await;
        assert_eq!(count_open().await, expected_count);
    }
}

#[tokio::test]
async fn the_console_previews_an_upload_that_drops_evidence() {
    let app = TestApp::without_workers().await;
    let evidence = json!({ "control_id": "soc2:CC6.1", "title": "t", "content": "c", "proposed_status": "implemented" });
    let agent = app.admin.register_agent(json!({})).await;
    let id = as_string(
        &agent
            .call_tool("submit_evidence", evidence)
            .await
            .expect_success()["id"],
    );
    app.admin
        .put(&format!("/evidence/{id}"), json!({ "decision": "accept" }))
        .await
        .expect_success();
    let form = app
        .admin
        .load_form("/console/frameworks/soc2", "/console/upload")
        .await;
    let page = submit_upload(&app.admin, form.set("file", "id,status\nCC6.1,partial")).await;
    assert!(page.contains("Its evidence stops counting"));
    assert_eq!(get_status(&app.admin, "soc2:CC6.1").await, "implemented");
    submit_upload(&app.admin, HtmlForm::parse(&page, "/console/upload")).await;
    assert_eq!(get_status(&app.admin, "soc2:CC6.1").await, "partial");
}

#[tokio::test]
async fn the_consoles_export_and_template_can_be_imported() {
    let app = TestApp::without_workers().await;
    let import = async |file: String| {
        app.admin
            .send("POST", "/imports", file)
            .await
            .expect_success()
    };
    let export = app
        .admin
        .load_page("/console/frameworks/nist-800-53/controls.csv")
        .await;
    assert_has!(import(export).await, { "changed": 0, "unchanged": 287 });
    let template = app
        .admin
        .load_page("/console/frameworks/soc2/template.csv")
        .await;
    assert_has!(import(template.replacen(",\"\"\n", ",met\n", 1)).await, { "changed": 1, "unchanged": 0 });
}

#[tokio::test]
#[ignore = "reads ../shared"]
async fn reference_data_spreadsheets_have_their_expected_states() {
    let read_case = |name: &str| fs::read(get_reference_path(&format!("cases/{name}"))).unwrap();
    for (name, slug, expected) in [
        (
            "states-read-as-mapping",
            "iso-27001",
            "A.5.1 implemented,A.5.15 partial",
        ),
        (
            "applicable-no",
            "iso-27001",
            "A.5.1 implemented,A.7.4 not_applicable",
        ),
        ("id-column", "iso-27001", "A.5.1 implemented,A.5.3 partial"),
        (
            "header-words",
            "cmmc",
            "AC.L2-3.1.1 implemented,AU.L2-3.3.1 not_implemented,AC.L2-3.1.16 not_applicable",
        ),
        (
            "status-words",
            "iso-27001",
            "A.5.1 implemented,A.5.7 partial,A.7.4 not_applicable",
        ),
    ] {
        let app = TestApp::without_workers().await;
        let path = format!("/imports?framework={slug}");
        app.admin
            .send("POST", &path, read_case(&format!("{name}.csv")))
            .await
            .expect_success();
        for (id, status) in expected
            .split(',')
            .map(|state| state.split_once(' ').unwrap())
        {
            let control = app.admin.get_json(&format!("/controls/{slug}:{id}")).await;
            assert_has!(control, { "status": status, "related": [] });
        }
    }
    let app = TestApp::without_workers().await;
    let import = async |path, name| app.admin.send("POST", path, read_case(name)).await;
    import("/imports?framework=iso-27001", "public/soa-addressed.csv")
        .await
        .assert_error(
            "validation_error",
            "\"Addressed\" (89 rows), \"Gap\" (1 row).",
        );
    let path = "/imports?framework=iso-27001&status_map=Addressed=implemented&status_map=Gap=not_implemented";
    assert_has!(import(path, "public/soa-addressed.csv").await.expect_success(), { "changed": 92, "unchanged": 1 });
    assert_has!(import("/imports", "oscal-form.xml").await.expect_success(), { "controls": 1 });
}
