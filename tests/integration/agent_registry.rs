use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::join_all;
use harness::{
    assert_has,
    client::Client,
    fault_injector::Fault,
    json::{as_string, merge_json, pluck_field},
    test_app::TestApp,
};
use lambda_http::request::RequestContext;
use model::time::{DAY, MINUTE, SECOND};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

async fn can_call_tool(agent: &Client) -> bool {
    agent
        .call_tool("list_frameworks", json!({}))
        .await
        .is_success()
}

#[tokio::test]
async fn an_update_merges_only_writable_fields() {
    let app = TestApp::without_workers().await;
    let fields = json!({
        "description": "d",
        "certificate_fingerprint": "ab".repeat(32),
        "metadata": { "a": { "b": 1, "c": 2 }, "keep": null },
    });
    let path = app.admin.register_agent(fields).await.agent_path();
    let before = app.admin.get_json(&path).await;
    assert_has!(
        before,
        {
            "status": "active",
            "trust_score": 0.7,
            "metadata": { "a": { "b": 1, "c": 2 }, "keep": null },
        }
    );

    let change = json!({
        "description": "",
        "certificate_fingerprint": "",
        "metadata": { "a": { "b": null } },
        "trust_score": 1,
        "agent_type": "audit",
    });
    let after = app
        .admin
        .put(&path, merge_json(before, change))
        .await
        .expect_success();
    assert_has!(after, {
        "name": "agent", "description": "", "certificate_fingerprint": null, "metadata": { "a": { "c": 2 }, "keep": null },
        "trust_score": 0.7, "agent_type": "security", "capabilities": ["*"],
    });
}

#[tokio::test]
async fn a_misspelled_field_or_capability_gets_a_suggestion() {
    let app = TestApp::without_workers().await;
    let path = app.admin.register_agent(json!({})).await.agent_path();
    app.admin
        .put(&path, json!({ "capabilitys": [] }))
        .await
        .assert_error("invalid_params", "Did you mean `capabilities`?");
    app.admin.put(&path, json!({ "capabilities": ["grc.list_finding"] })).await.assert_error(
        "invalid_params",
        "`capabilities[0]` is \"grc.list_finding\", which is not a capability. Did you mean `grc.list_findings`?",
    );
}

#[tokio::test]
async fn capability_names_are_normalized() {
    let app = TestApp::without_workers().await;
    let path = app.admin.register_agent(json!({})).await.agent_path();
    let updated = app
        .admin
        .put(
            &path,
            json!({ "capabilities": [" GRC.List_Findings", "grc_list_findings", "Triage"] }),
        )
        .await
        .expect_success();
    assert_eq!(
        updated["capabilities"],
        json!(["grc.list_findings", "Triage"])
    );
}

#[tokio::test]
async fn a_status_or_capability_change_applies_on_every_instance() {
    let app = TestApp::without_workers().await;
    let agent = app
        .admin
        .register_agent(json!({}))
        .await
        .on_instance(&app.spawn_instance(|_, _| Fault::None).await);
    for (change, is_allowed) in [
        (json!({ "capabilities": [] }), false),
        (json!({ "capabilities": ["grc.list_frameworks"] }), true),
        (json!({ "status": "inactive" }), false),
        (json!({ "status": "active" }), true),
        (json!({ "status": "flagged" }), false),
        (json!({ "status": "inactive" }), false),
    ] {
        app.admin
            .put(&agent.agent_path(), change.clone())
            .await
            .expect_success();
        assert_eq!(can_call_tool(&agent).await, is_allowed, "{change}");
    }
    app.admin
        .put(&agent.agent_path(), json!({ "status": "active" }))
        .await
        .assert_error("validation_error", "reinstate: true");
    app.admin
        .put(
            &agent.agent_path(),
            json!({ "status": "active", "reinstate": true }),
        )
        .await
        .expect_success();
    assert!(can_call_tool(&agent).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_rotations_leave_one_valid_key() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let path = format!("{}/rotate-key", agent.agent_path());
    for count in [2, 2, 2, 12] {
        let rotated = join_all((0..count).map(|_| app.admin.post(&path, json!({})))).await;
        let clients: Vec<_> = rotated
            .into_iter()
            .map(|response| {
                agent.with_credential(&as_string(&response.expect_success()["api_key"]))
            })
            .collect();
        assert_eq!(
            join_all(clients.iter().chain([&agent]).map(can_call_tool))
                .await
                .iter()
                .filter(|&&is_valid| is_valid)
                .count(),
            1
        );
    }
}

#[tokio::test]
async fn a_replaced_key_has_the_current_permissions_until_its_grace_period_ends() {
    let app = TestApp::without_workers().await;
    let old_client = app.admin.register_agent(json!({})).await;
    let rotated = app
        .admin
        .post(
            &format!("{}/rotate-key", old_client.agent_path()),
            json!({ "grace_seconds": 60 }),
        )
        .await
        .expect_success();
    assert!(can_call_tool(&old_client).await);
    app.admin
        .put(
            &old_client.agent_path(),
            json!({ "capabilities": ["grc.list_frameworks"] }),
        )
        .await
        .expect_success();
    old_client
        .call_tool("list_findings", json!({}))
        .await
        .assert_error("permission_denied", "grc.list_findings");
    app.clock.advance(61 * SECOND);
    assert!(
        !can_call_tool(&old_client).await
            && can_call_tool(&old_client.with_credential(&as_string(&rotated["api_key"]))).await
    );
}

#[tokio::test]
async fn no_key_is_stored_or_logged() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    agent.create_finding(json!({})).await;
    app.export_audit_log().await;
    let secret = agent.credential.trim_start_matches("cgrc_");
    assert_eq!(
        crate::evidence_files::count_copies(app.data.path(), secret),
        0
    );
    assert!(
        crate::evidence_files::count_copies(
            app.data.path(),
            &model::text::sha256_hex(&agent.credential)
        ) > 0
    );
}

#[tokio::test]
async fn a_pinned_agent_needs_its_certificate_from_api_gateway() {
    let app = TestApp::without_workers().await;
    let hex = model::text::sha256_hex("our certificate");
    let colon_separated = hex
        .as_bytes()
        .chunks(2)
        .map(|pair| String::from_utf8_lossy(pair).to_uppercase())
        .collect::<Vec<_>>()
        .join(":");
    let encode_pem = |der: &str| {
        format!(
            "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
            BASE64_STANDARD.encode(der)
        )
    };
    for fingerprint in [
        hex.clone(),
        format!("sha256:{colon_separated}"),
        format!("SHA256 Fingerprint={colon_separated}"),
    ] {
        let agent = app
            .admin
            .register_agent(json!({ "certificate_fingerprint": fingerprint }))
            .await;
        for (certificate, status) in [
            (Some("our certificate"), 200),
            (Some("another"), 401),
            (None, 401),
        ] {
            let authentication = certificate.map(
                |der| json!({ "clientCert": { "clientCertPem": encode_pem(der), "validity": {} } }),
            );
            let context = json!({ "http": { "method": "POST" }, "authentication": authentication });
            let event = lambda_http::http::Request::builder().extension(
                RequestContext::ApiGatewayV2(serde_json::from_value(context).unwrap()),
            );
            let mut request = agent
                .build_request("POST", "/mcp/message")
                .header("x-client-cert", BASE64_STANDARD.encode("our certificate"));
            *request.extensions_mut().unwrap() =
                api::lambda::convert_request(event.body(().into()).unwrap())
                    .into_parts()
                    .0
                    .extensions;
            assert_eq!(
                agent
                    .send_request(request, r#"{"method": "grc.list_frameworks"}"#)
                    .await
                    .status,
                status
            );
        }
    }
}

#[tokio::test]
async fn a_truncated_fingerprint_is_rejected() {
    let app = TestApp::without_workers().await;
    let registration =
        json!({ "name": "n", "agent_type": "audit", "certificate_fingerprint": "sha256:AB:CD..." });
    app.admin
        .post("/agents", registration)
        .await
        .assert_error("invalid_params", "`certificate_fingerprint`");
}

#[tokio::test]
async fn a_token_with_a_missing_or_invalid_claim_is_rejected() {
    let app = TestApp::without_workers().await;
    let secret = secrets::Source::File(app.data.jwt_secret_path())
        .read()
        .await
        .unwrap();
    let key = jsonwebtoken::EncodingKey::from_secret(secret.expose_secret().as_bytes()).unwrap();
    let now = jsonwebtoken::get_current_timestamp();
    let valid_claims = json!({
        "sub": "s",
        "org_id": "https://a.example/#ü",
        "role": "admin",
        "iss": "countersign",
        "aud": "countersign",
        "exp": now + 60,
    });
    let get_status = async |claims: Value| {
        let token = jsonwebtoken::encode(&Default::default(), &claims, &key).unwrap();
        app.admin
            .with_credential(&token)
            .get("/agents")
            .await
            .status
    };
    assert_eq!(get_status(valid_claims.clone()).await, 200);
    for invalid_claim in [
        json!({ "exp": now - 2 }),
        json!({ "iss": "x" }),
        json!({ "aud": "x" }),
        json!({ "org_id": "" }),
        json!({ "org_id": "a\n" }),
    ] {
        assert_eq!(
            get_status(merge_json(valid_claims.clone(), invalid_claim.clone())).await,
            401,
            "{invalid_claim}"
        );
    }
    for claim in ["sub", "org_id", "iss", "aud", "exp"] {
        let mut claims = valid_claims.clone();
        claims.as_object_mut().unwrap().remove(claim);
        assert_eq!(get_status(claims).await, 401, "{claim}");
    }
    let unsigned = format!(
        "eyJhbGciOiJub25lIn0.{}.",
        app.admin.credential.split('.').nth(1).unwrap()
    );
    assert_eq!(
        app.admin
            .with_credential(&unsigned)
            .get("/agents")
            .await
            .status,
        401
    );
}

#[tokio::test]
async fn discovery_returns_matching_agents_by_descending_trust() {
    let app = TestApp::without_workers().await;
    let register_agent = async |name: &str, capabilities: Value| {
        app.admin
            .register_agent(json!({ "name": name, "capabilities": capabilities }))
            .await
    };
    let discovering_agent = register_agent("all", json!(["*"])).await;
    let both = register_agent(
        "both",
        json!([
            "grc.trigger_scan",
            "grc.create_finding",
            "grc.update_finding",
            "pentest"
        ]),
    )
    .await;
    let former = register_agent("former", json!(["grc.trigger_scan", "grc.create_finding"])).await;
    let inactive = register_agent("gone", json!(["grc.trigger_scan"])).await;
    app.admin
        .put(
            &former.agent_path(),
            json!({ "capabilities": ["grc.trigger_scan"] }),
        )
        .await
        .expect_success();
    app.admin
        .send("DELETE", &inactive.agent_path(), "")
        .await
        .expect_success();
    let finding = both.create_finding(json!({})).await;
    both.update_finding(&finding, json!({ "status": "resolved" }))
        .await
        .expect_success();
    app.admin
        .put(
            &format!("/findings/{finding}"),
            json!({ "confirm_claim": true }),
        )
        .await
        .expect_success();
    for (search, expected_names) in [
        (
            json!({ "capabilities": ["grc.trigger_scan", "grc.create_finding"] }),
            json!(["both", "all"]),
        ),
        (
            json!({ "capabilities": ["grc.trigger_scan"], "min_trust_score": 0.705 }),
            json!(["both"]),
        ),
        (json!({ "capabilities": ["pentest"] }), json!(["both"])),
        (
            json!({ "capabilities": ["grc.trigger_scan"], "status": "inactive" }),
            json!(["gone"]),
        ),
        (
            json!({ "capabilities": [] }),
            json!(["both", "all", "former"]),
        ),
    ] {
        assert_eq!(
            json!(pluck_field(
                &discovering_agent
                    .post("/agents/discover/", search.clone())
                    .await
                    .expect_success()["agents"],
                "name"
            )),
            expected_names,
            "{search}"
        );
    }
}

#[tokio::test]
async fn an_agent_reports_its_key_and_capability_usage() {
    let app = TestApp::without_workers().await;
    let narrow_agent = app
        .admin
        .register_agent(json!({ "capabilities": ["grc.list_findings", "grc.create_finding", "grc.create_ticket", "label"] }))
        .await;
    let wildcard_agent = app.admin.register_agent(json!({})).await;
    assert_has!(
        app.admin.get_json(&narrow_agent.agent_path()).await,
        { "last_used_at": null, "key_age_days": 0 }
    );
    let finding = narrow_agent.create_finding(json!({})).await;
    app.advance_time_and_run_jobs(31 * DAY).await;
    for agent in [&narrow_agent, &wildcard_agent] {
        agent
            .call_tool("list_tickets", json!({}))
            .await
            .expect_success();
        agent
            .call_tool("get_finding", json!({ "finding_id": finding }))
            .await
            .expect_success();
    }
    let view = app.admin.get_json(&narrow_agent.agent_path()).await;
    assert_has!(
        view,
        {
            "unused_capabilities": ["grc.create_finding"],
            "suggested_capabilities": null,
            "key_age_days": 31,
        }
    );
    assert!(
        app.clock.now()
            - as_string(&view["last_used_at"])
                .parse::<model::time::Time>()
                .unwrap()
            < MINUTE
    );
    assert_has!(
        app.admin.get_json(&wildcard_agent.agent_path()).await,
        { "suggested_capabilities": ["grc.create_ticket", "grc.list_findings"] }
    );
}

#[tokio::test]
async fn discovery_indexes_more_capabilities_than_fit_one_transaction() {
    let app = TestApp::without_workers().await;
    let mut conflicts = 0..1;
    let conflict_once = move |operation: &str, _: &_| match operation {
        "TransactWriteItems" if conflicts.next().is_some() => Fault::Conflict,
        _ => Fault::None,
    };
    let discovering_agent = app.admin.register_agent(json!({})).await;
    let labels = Vec::from_iter((0..100).map(|index| format!("label-{index}")));
    let labelled_agent = app
        .admin
        .on_instance(&app.spawn_instance(conflict_once).await)
        .register_agent(json!({ "capabilities": labels }))
        .await;
    for label in labels {
        let discovered = discovering_agent
            .call_tool("discover_agents", json!({ "capabilities": [label] }))
            .await
            .expect_success();
        assert!(
            discovered.to_string().contains(&labelled_agent.id),
            "{label}: {discovered}"
        );
    }
}
