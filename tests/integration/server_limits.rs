//! `serve` closes idle connections, bounds its memory, and keeps a user's files.

use std::{fs, time::Duration};

use harness::{
    network::build_http_client,
    process::{Server, build_command, expect_stdout},
    samples::build_large_sarif,
};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::BINARY;

async fn connect(server: &Server) -> TcpStream {
    TcpStream::connect(server.url.trim_start_matches("http://"))
        .await
        .unwrap()
}

#[tokio::test]
async fn an_idle_connection_is_closed() {
    let data = TempDir::new().unwrap();
    let server = Server::start(BINARY, "serve", data.path());
    let is_closed_after = async |request: &str| {
        let mut stream = connect(&server).await;
        stream.write_all(request.as_bytes()).await.unwrap();
        tokio::time::timeout(Duration::from_secs(60), stream.read_to_end(&mut Vec::new()))
            .await
            .is_ok()
    };
    let closed = tokio::join!(
        is_closed_after(""),
        is_closed_after("GET /healthz HT"),
        is_closed_after("GET /healthz HTTP/1.1\r\nhost: a\r\n\r\n")
    );
    assert_eq!(closed, (true, true, true));
}

#[tokio::test]
async fn an_interrupted_upload_is_not_reported_as_too_large() {
    let data = TempDir::new().unwrap();
    let server = Server::start(BINARY, "serve", data.path());
    let mut stream = connect(&server).await;
    let request = format!(
        "POST /api/v1/imports HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {}\r\ncontent-length: 100\r\n\r\n{{",
        server.token
    );
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.shutdown().await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    assert!(
        response.starts_with("HTTP/1.1 400") && response.contains("interrupted"),
        "{response}"
    );
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn concurrent_large_reports_queue_within_512_mb() {
    let data = TempDir::new().unwrap();
    let server = Server::start(BINARY, "serve", data.path());
    // An unknown control rejects each report after it has been parsed, so that the test need not store it.
    let report = axum::body::Bytes::from(build_large_sarif(19_000).to_string());
    assert!(report.len() > 3_800_000);
    let client = build_http_client();
    let uploads = (0..200).map(|_| {
        let request = client.post(format!(
            "{}/api/v1/imports?control_id=soc2:none",
            server.url
        ));
        request
            .bearer_auth(&server.token)
            .body(report.clone())
            .send()
    });
    let statuses = futures::future::join_all(uploads)
        .await
        .into_iter()
        .map(|response| response.unwrap().status().as_u16());
    let statuses: Vec<_> = statuses.collect();
    assert!(
        statuses.contains(&422) && statuses.iter().all(|status| [422, 429].contains(status)),
        "{statuses:?}"
    );
    let status = fs::read_to_string(format!("/proc/{}/status", server.process.0.id())).unwrap();
    let peak_kilobytes: u64 = status
        .split("VmHWM:")
        .nth(1)
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap()
        .parse()
        .unwrap();
    assert!(peak_kilobytes < 512 * 1024, "{peak_kilobytes} KB");
}

#[test]
fn git_ignores_a_new_or_existing_data_directory() {
    for existing_rules in [None, Some("notes.txt")] {
        let work_tree = TempDir::new().unwrap();
        let data = work_tree.path().join("data");
        fs::create_dir(&data).unwrap();
        existing_rules.inspect(|rules| fs::write(data.join(".gitignore"), rules).unwrap());
        let _server = Server::start(BINARY, "store", &data);
        let run_git = |arguments: &[&str]| {
            expect_stdout(
                build_command("git")
                    .current_dir(&work_tree)
                    .args(arguments)
                    .output()
                    .unwrap(),
            )
        };
        run_git(&["init", "--quiet"]);
        run_git(&["add", "-A"]);
        assert_eq!(
            run_git(&["ls-files"]),
            existing_rules.map_or("", |_| "data/.gitignore")
        );
    }
}

#[test]
fn exactly_one_of_several_concurrent_backups_succeeds() {
    let data = TempDir::new().unwrap();
    let server = Server::start(BINARY, "serve", data.path());
    server.run_command(&["agent", "register", "a", "--type", "audit"]);
    fs::create_dir(data.path().join("scratch")).unwrap();
    let user_files = ["scratch/notes", "backup.partial"].map(|name| data.path().join(name));
    user_files
        .iter()
        .for_each(|path| fs::write(path, "mine").unwrap());
    let backup = data.path().join("backup");
    let start_backup = |_| {
        build_command(BINARY)
            .arg("backup")
            .arg(&backup)
            .arg("--data")
            .arg(data.path())
            .spawn()
            .unwrap()
    };
    let success_count = [0; 4]
        .map(start_backup)
        .iter_mut()
        .map(|child| child.wait().unwrap())
        .filter(|status| status.success())
        .count();
    assert_eq!(success_count, 1);
    countersign::backup::validate_backup(fs::read(&backup).unwrap().as_slice()).unwrap();
    user_files
        .iter()
        .for_each(|path| assert_eq!(fs::read_to_string(path).unwrap(), "mine"));
}
