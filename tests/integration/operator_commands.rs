//! The operator's commands in local mode: doctor, rotate, backup and restore.

use std::{collections::BTreeSet, fs, time::Duration};

use countersign::{backup, local};
use harness::{
    assert_has,
    fault_injector::Fault,
    process::{Server, build_command, expect_stdout},
    samples::build_large_sarif,
    test_app::{TestApp, issue_token},
};
use secrets::Source;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    BINARY,
    command_line::{expect_failure, write_file},
    invariants::assert_matches_recount,
};

#[test]
fn doctor_reports_exactly_the_checks_that_fail() {
    let data = TempDir::new().unwrap();
    let server = Server::start(BINARY, "serve", data.path());
    let run_doctor = |arguments: &[&str]| {
        let token = expect_stdout(
            build_command(BINARY)
                .args(["token", "--data"])
                .arg(data.path())
                .args(arguments)
                .output()
                .unwrap(),
        );
        let output = server
            .build_command(&["doctor"])
            .env("COUNTERSIGN_TOKEN", token)
            .output()
            .unwrap();
        (
            output.status.success(),
            String::from_utf8(output.stdout).unwrap(),
        )
    };
    let (is_healthy, report) = run_doctor(&["--org", "doctor"]);
    assert!(
        is_healthy
            && report.contains("scanned this deployment's API")
            && report.contains("sealed, and verify"),
        "{report}"
    );
    let (is_healthy, report) = run_doctor(&["--role", "viewer"]);
    assert!(
        !is_healthy && report.contains("FAILED  token         this is a viewer's token"),
        "{report}"
    );

    let settings =
        json!({ "webhooks": [{ "url": format!("{}/no-such-hook", server.url) }] }).to_string();
    let mut curl = build_command("curl");
    curl.args([
        "-sf",
        "--noproxy",
        "*",
        "-X",
        "PUT",
        "--oauth2-bearer",
        &server.token,
        "-d",
        &settings,
        &format!("{}/api/v1/settings", server.url),
    ]);
    expect_stdout(curl.output().unwrap());
    let (is_healthy, report) = run_doctor(&[]);
    assert!(
        !is_healthy
            && report.matches("FAILED").count() == 1
            && report.contains("responded with 404"),
        "{report}"
    );
    assert!(report.contains("skipped: it changes the scan scope"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_stays_valid_after_secret_rotation_until_the_grace_period_ends() {
    let app = TestApp::without_workers().await;
    let source = Source::File(app.data.jwt_secret_path());
    let foreign_token = TestApp::without_workers().await.admin.credential.clone();
    let rotation = tokio::spawn(async move {
        user_auth::rotate_secret(&source, Duration::from_hours(1))
            .await
            .map(|()| source)
    });
    let mut is_rotated = false;
    while !is_rotated {
        is_rotated = rotation.is_finished();
        // An invalid token makes the instance reload the secret as often as it allows.
        assert_eq!(
            app.admin
                .with_credential(&foreign_token)
                .get("/auth/me")
                .await
                .status,
            401
        );
        app.admin.get_json("/auth/me").await;
        app.admin
            .with_credential(&issue_token(&app.data, "acme", "ada", "admin").await)
            .get_json("/auth/me")
            .await;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let intermediate_admin = app.sign_in_user("acme", "admin").await;
    user_auth::rotate_secret(&rotation.await.unwrap().unwrap(), Duration::ZERO)
        .await
        .unwrap();
    let new_instance = app.spawn_instance(|_, _| Fault::None).await;
    for (client, status) in [
        (&app.admin, 401),
        (&intermediate_admin, 401),
        (&app.sign_in_user("acme", "admin").await, 200),
    ] {
        assert_eq!(
            client
                .on_instance(&new_instance)
                .get("/auth/me")
                .await
                .status,
            status
        );
    }
}

#[test]
fn an_idle_log_is_signed_with_the_new_audit_key_after_rotation() {
    let directory = TempDir::new().unwrap();
    let data = directory.path().join("data");
    let server = Server::start(BINARY, "serve", &data);
    server.run_command(&["agent", "register", "before", "--type", "audit"]);
    let wait_until_sealed = |server: &Server, operation: &str| {
        let is_sealed = |_| server.run_command(&["audit", "export"]).contains(operation);
        assert!((0..1000).any(is_sealed), "{operation} was not sealed");
    };
    wait_until_sealed(&server, "register_agent");
    let old_key = write_file(&directory, "old", server.run_command(&["audit", "key"]));
    let checkpoint = write_file(
        &directory,
        "kept",
        server.run_command(&["audit", "checkpoint"]),
    );
    server.run_command(&["rotate", "audit-key", "--data", data.to_str().unwrap()]);
    drop(server);
    let server = Server::start(BINARY, "serve", &data);
    wait_until_sealed(&server, "new_audit_key");
    let keys = write_file(&directory, "keys", server.run_command(&["audit", "key"]));
    let log = write_file(&directory, "log", server.run_command(&["audit", "export"]));
    assert!(
        server
            .run_command(&[
                "audit",
                "verify",
                &log,
                "--key",
                &keys,
                "--checkpoint",
                &checkpoint
            ])
            .starts_with("Whole: records 1 to 2")
    );
    assert!(
        expect_failure(server.build_command(&["audit", "verify", &log, "--key", &old_key]))
            .contains("matches no key in --key")
    );
}

#[test]
fn only_an_intact_backup_is_restored() {
    let directory = TempDir::new().unwrap();
    let build_path = |name: &str| directory.path().join(name).to_str().unwrap().to_owned();
    let server = Server::start(BINARY, "serve", build_path("data").as_ref());
    server.run_command(&[
        "import",
        &write_file(&directory, "report", build_large_sarif(300)),
        "--source",
        "ci",
    ]);
    assert!(
        server
            .run_command(&[
                "backup",
                &build_path("backup"),
                "--data",
                &build_path("data")
            ])
            .ends_with(r#"Organisations: "default"."#)
    );
    assert!(
        expect_failure(server.build_command(&[
            "backup",
            &build_path("backup"),
            "--data",
            &build_path("data")
        ]))
        .contains("exists")
    );
    assert!(
        expect_failure(server.build_command(&[
            "backup",
            &build_path("other"),
            "--data",
            &build_path("mistyped")
        ]))
        .contains("is not a data directory")
    );

    let contents = fs::read_to_string(build_path("backup")).unwrap();
    let without_last_line = &contents[..contents.trim_end().rfind('\n').unwrap()];
    for (damaged, cause) in [
        (without_last_line, "truncated"),
        (&contents[..contents.len() - 20], "truncated"),
        (
            &contents.replacen("module_7", "module_8", 1),
            "edited or damaged",
        ),
        (
            &contents.replacen(r#""v":2"#, r#""v":3"#, 1),
            "a newer countersign",
        ),
        (&contents.repeat(2), "one backup"),
        ("", "not a backup"),
        ("{\"seq\":1}", "not a backup"),
    ] {
        let error = expect_failure(server.build_command(&[
            "restore",
            &write_file(&directory, "damaged", damaged),
            "--data",
            &build_path("new"),
        ]));
        assert!(
            error.contains(cause) && !directory.path().join("new").exists(),
            "{error}"
        );
    }
    let resaved = write_file(
        &directory,
        "resaved",
        format!("\u{feff}{}\r\n", contents.replace('\n', "\r\n")),
    );
    server.run_command(&["restore", &resaved, "--data", &build_path("new")]);
    assert!(
        expect_failure(server.build_command(&["restore", &resaved, "--data", &build_path("new")]))
            .contains("is in use in the target")
    );
    let restored = Server::start(BINARY, "serve", build_path("new").as_ref());
    assert_eq!(
        restored.run_command(&["export", "findings"]),
        server.run_command(&["export", "findings"])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_interrupted_restore_admits_no_agent_until_it_is_retried() {
    let source = TestApp::without_workers().await;
    let target = TestApp::without_workers().await;
    let agent = source.admin.register_agent(json!({})).await;
    agent
        .post(
            "/imports?source=ci&control_id=soc2:CC6.1",
            build_large_sarif(400),
        )
        .await
        .expect_success();
    source
        .sign_in_user("globex#%23", "admin")
        .await
        .register_agent(json!({}))
        .await;
    source.seal_audit_log().await;
    let mut file = Vec::new();
    let contents = backup::write_backup(&source.instance.store, None, &mut file)
        .await
        .unwrap();
    assert_eq!(
        Vec::from_iter(&contents.organisations),
        ["acme", "globex#%23"]
    );

    let selected_orgs = BTreeSet::from(["acme".to_owned()]);
    let mut allowed_writes = 0..30;
    let fail_later_writes = move |operation: &str, _: &Value| match operation == "BatchWriteItem"
        && allowed_writes.next().is_none()
    {
        true => Fault::Unreachable,
        false => Fault::None,
    };
    assert!(
        backup::restore_backup(
            &target.spawn_instance(fail_later_writes).await.store,
            None,
            &file[..],
            &contents,
            &selected_orgs
        )
        .await
        .is_err()
    );
    let error = backup::write_backup(&target.instance.store, None, std::io::sink())
        .await
        .err()
        .unwrap()
        .to_string();
    assert!(error.contains("was interrupted"), "{error}");
    let agent = agent.on_instance(&target.instance);
    agent
        .call_tool("list_findings", json!({}))
        .await
        .assert_error("unauthorized", "unknown");
    backup::restore_backup(
        &local::open_tables(&target.store.sdk_config())
            .await
            .unwrap(),
        None,
        &file[..],
        &contents,
        &selected_orgs,
    )
    .await
    .unwrap();
    assert_has!(
        agent.call_tool("list_findings", json!({})).await.expect_success(),
        { "total": 400 }
    );
    assert_has!(
        target.sign_in_user("globex#%23", "admin").await.get_json("/agents").await,
        { "total": 0 }
    );
    assert_matches_recount(&target, &target.admin).await;
    // The two extra records are the agent's call and the target's new audit key.
    assert_eq!(
        target.load_verified_log().await.len(),
        source.load_verified_log().await.len() + 2
    );
}
