//! The gateway as a process: killed under load, and as a Lambda function between official SDKs.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    time::Duration,
};

use futures::future::join_all;
use harness::{
    network::build_http_client,
    paths::get_repository_root,
    process::{ChildGuard, Server, build_command, expect_stdout},
    upstream::{Dialect, MockUpstream},
};
use itertools::Itertools;
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::{BINARY, stack::deploy_stack};

const PYTHON_WITH_SDK_1: &str = "../../.venv-mcp1/bin/python";

#[tokio::test(flavor = "multi_thread")]
async fn after_sigkills_each_call_was_sent_at_most_once_and_has_an_intent() {
    let data = TempDir::new().unwrap();
    let upstream = MockUpstream::start(Dialect::Stateless).await;
    let mut server = Server::start(BINARY, "serve", data.path());
    server.run_command(&["mcp-server", "add", "shop", &upstream.url]);
    let key = server.run_command(&["agent", "register", "a", "--capabilities", "shop.*"]);
    for round in 1..=8 {
        let url = format!("{}/api/v1/gateway/shop", server.url);
        let call_until_killed = async |_| {
            let http = build_http_client();
            loop {
                let params =
                    json!({ "name": "refund", "arguments": { "text": uuid::Uuid::new_v4() } });
                let call =
                    json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
                if http
                    .post(&url)
                    .bearer_auth(&key)
                    .json(&call)
                    .send()
                    .await
                    .is_err()
                {
                    break;
                }
            }
        };
        let kill_server = async {
            for _ in 0..10_000 {
                if upstream.lock().calls.len() >= 9 * round {
                    break;
                }
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            drop(server);
        };
        futures::join!(join_all((0..4).map(call_until_killed)), kill_server);
        server = Server::start(BINARY, "serve", data.path());
    }
    let markers = upstream
        .lock()
        .calls
        .iter()
        .map(|(_, params)| params["arguments"]["text"].as_str().unwrap().to_owned())
        .collect_vec();
    assert!(markers.len() >= 72 && markers.iter().all_unique());
    let export = server.run_command(&["audit", "export", "--with-text"]);
    let intent_texts = export
        .lines()
        .tuple_windows()
        .filter(|(record, _)| record.contains(r#""effect":"write""#))
        .map(|(_, texts)| texts)
        .join("\n");
    assert_eq!(
        markers
            .iter()
            .find(|marker| !intent_texts.contains(*marker)),
        None
    );
}

fn build_client_command(arguments: &[&str]) -> Command {
    let directory = get_repository_root().join("tests/clients");
    let mut command = match arguments[0] {
        "node" => build_command("node"),
        program => build_command(directory.join(program)),
    };
    command.args(&arguments[1..]).current_dir(directory);
    command
}

/// Also returns the first line that the process prints.
fn start_upstream(arguments: &[&str]) -> (ChildGuard, String) {
    let mut process = ChildGuard(
        build_client_command(arguments)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let line = BufReader::new(process.0.stdout.as_mut().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    (process, line)
}

/// Returns each tool and its result, by name.
fn call_every_tool(driver: &[&str], url: &str, key: &str) -> Vec<Value> {
    let input = NamedTempFile::new().unwrap();
    fs::write(&input, json!({ "count_first": {}, "count_second": {}, "draw": { "color": "red" }, "fail": {}, "who_am_i": {} }).to_string()).unwrap();
    let output = build_client_command(driver)
        .args([url, key])
        .stdin(input.reopen().unwrap())
        .output()
        .unwrap();
    let pairs: Vec<Value> = serde_json::from_str(&expect_stdout(output)).unwrap();
    pairs
        .into_iter()
        .sorted_by_key(|pair| pair[0]["name"].to_string())
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs what `.ci/run` installs, and `cargo build --workspace`"]
async fn official_sdks_reach_real_servers_through_the_stack() {
    let stack = deploy_stack().await;
    let admin = stack.sign_in_admin("acme");
    let drivers = [
        &[PYTHON_WITH_SDK_1, "drive_python_1.py"][..],
        &["node", "drive_typescript.js", "2"],
    ];
    let add_server = async |server: Value| {
        let name = server["name"].as_str().unwrap().to_owned();
        admin.post("/mcp-servers", server).await.expect_success();
        let agent = admin
            .register_agent(json!({ "capabilities": [format!("{name}.*")] }))
            .await;
        drivers.map(|driver| {
            call_every_tool(
                driver,
                &format!("{}/api/v1/gateway/{name}", stack.url),
                &agent.credential,
            )
        })
    };
    for mode in ["stateful", "stateless"] {
        let (_process, port) = start_upstream(&[PYTHON_WITH_SDK_1, "sdk_upstream.py", mode]);
        let url = format!("http://127.0.0.1:{port}/mcp");
        assert_eq!(
            add_server(json!({ "name": mode, "url": url })).await,
            drivers.map(|driver| call_every_tool(driver, &url, "unused"))
        );
    }
    let (_process, url) = start_upstream(&["node", "oauth_upstream.js"]);
    let oauth = json!({ "token_url": format!("{url}/token"), "client_id": "gateway", "client_secret": "a secret: with/symbols+", "scope": "tools" });
    for pairs in
        add_server(json!({ "name": "protected", "url": format!("{url}/mcp"), "oauth": oauth }))
            .await
    {
        assert_eq!(pairs[0][1]["content"][0]["text"], "gateway");
    }

    let mut functions = stack.functions.template.functions.iter();
    let gateway = functions
        .find(|function| function.name == "gateway")
        .unwrap();
    let used_permissions = stack.aws.used_permissions.lock().unwrap()["gateway"].clone();
    assert_eq!(
        used_permissions
            .iter()
            .find(|permission| gateway.find_grant(permission).is_none()),
        None
    );
}
