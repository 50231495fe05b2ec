//! Calls every route and tool with no credential, an invalid one, insufficient permissions, and
//! another organisation's ids.

use std::collections::BTreeSet;

use api::registry::REGISTRY;
use harness::{
    cases::{build_cases, call_by_mcp, call_by_message, call_by_rest},
    client::{Client, TestResponse},
    json::as_string,
    samples::build_sarif,
    test_app::TestApp,
};
use model::user::Role;
use serde_json::json;
use shared::auth::RequiredCapability;

const COMMON_READS: &str = "who_am_i list_agents get_agent grc.get_scan list_scans list_assessments get_assessment get_settings \
    grc.list_findings grc.summarize_findings list_filter_choices grc.get_finding grc.list_tickets get_ticket grc.list_evidence \
    get_evidence download_evidence_file grc.list_frameworks get_framework grc.get_compliance_score score_history grc.list_controls \
    list_due_controls get_control";
const MEMBER_OPERATIONS: &str = "grc.create_finding grc.update_finding grc.update_findings grc.create_ticket grc.update_ticket \
    grc.submit_evidence start_upload finish_upload list_grants revoke_grant";
const AUDITOR_OPERATIONS: &str =
    "list_packages get_package download_package export_audit audit_checkpoint audit_key";

fn get_mcp_error_code(response: &TestResponse) -> Option<String> {
    let result = &response.body["result"];
    (result["isError"] == true).then(|| {
        as_string(&result["content"][0]["text"])
            .split(':')
            .next()
            .unwrap()
            .to_owned()
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn every_operation_admits_only_authorized_callers() {
    let app = TestApp::new().await;
    let admin = &app.admin;
    let agent = app.admin.register_agent(json!({})).await;
    let cases = build_cases(admin, &agent, app.seal_audit_log()).await;
    let names: BTreeSet<_> = cases.iter().map(|(name, _)| *name).collect();
    assert_eq!(
        names,
        REGISTRY
            .operations()
            .map(|operation| operation.name)
            .collect(),
        "each operation needs a case in tests/src/cases.rs"
    );

    let (revoked_token, _) = admin
        .connect_client(&admin.register_agent(json!({})).await, "/mcp")
        .await;
    admin
        .post(&format!("{}/stop", revoked_token.agent_path()), json!({}))
        .await
        .expect_success();
    let disabled_user = app.sign_in_user("acme", "admin").await;
    admin
        .put("/users/admin", json!({ "status": "disabled" }))
        .await
        .expect_success();
    let (mcp_token, _) = admin
        .connect_client(
            &admin.register_agent(json!({ "capabilities": [] })).await,
            "/mcp",
        )
        .await;
    let issuer = harness::oauth::MockIssuer::start().await;
    let workload = admin
        .register_agent(json!({ "capabilities": [], "trusted_identities": [issuer.build_rule()] }))
        .await;
    let grant = harness::oauth::build_assertion_grant(
        &issuer.sign_token(harness::test_app::PUBLIC_URL, json!({})),
    );
    let workload = workload.with_credential(&as_string(
        &admin.request_tokens(grant).await.expect_success()["access_token"],
    ));
    let foreign_token = TestApp::without_workers().await.admin.credential.clone();
    let unauthenticated_clients = [
        "",
        "cgrc_0000000000000000000000000000000000000000",
        "not-a-token",
        "cgrs_unknown",
        "cgrt_unknown.token",
        &revoked_token.credential,
        &disabled_user.credential,
        &foreign_token,
    ]
    .map(|credential| admin.with_credential(credential));
    let viewer = app.sign_in_user("acme", "viewer").await;
    let guest = app.sign_in_user("acme", "guest").await;
    let member = app.sign_in_user("acme", "member").await;
    let auditor = app.sign_in_user("acme", "auditor").await;

    for (name, arguments) in &cases {
        let operation = REGISTRY.find_operation(name).unwrap();
        let accepts_api_keys = operation
            .route
            .as_ref()
            .is_some_and(|route| route.accepts_api_keys);
        let needs_no_capability =
            matches!(operation.access.capability, Some(RequiredCapability::None));
        let is_allowed = |names: &str| {
            names
                .split_whitespace()
                .chain(COMMON_READS.split_whitespace())
                .any(|allowed| allowed == *name)
        };
        for (role, names) in [
            (Role::Member, MEMBER_OPERATIONS),
            (Role::Auditor, AUDITOR_OPERATIONS),
        ] {
            assert_eq!(
                operation.access.list_roles().any(|allowed| allowed == role),
                is_allowed(names),
                "{name}"
            );
        }
        let call_by_each_transport = async |client: &Client| {
            let rest_response = call_by_rest(client, operation, arguments).await;
            let message_response = call_by_message(client, operation, arguments).await;
            (
                rest_response,
                message_response,
                call_by_mcp(client, operation, arguments).await,
            )
        };
        for client in &unauthenticated_clients {
            let (rest_response, message_response, mcp_response) =
                call_by_each_transport(client).await;
            assert!(
                [rest_response, message_response, mcp_response]
                    .iter()
                    .flatten()
                    .all(|response| response.status == 401),
                "{name}"
            );
        }

        for user in [
            Some(&guest),
            (operation.access.min_role != Some(Role::Viewer)).then_some(&viewer),
            (!is_allowed(MEMBER_OPERATIONS)).then_some(&member),
            (!is_allowed(AUDITOR_OPERATIONS)).then_some(&auditor),
        ]
        .into_iter()
        .flatten()
        {
            let (rest_response, message_response, mcp_response) =
                call_by_each_transport(user).await;
            assert!(
                rest_response.is_none_or(|response| response.status
                    == if operation.access.min_role.is_some() {
                        403
                    } else {
                        401
                    }),
                "{name}"
            );
            assert!(
                [message_response, mcp_response]
                    .iter()
                    .flatten()
                    .all(|response| response.status == 401),
                "{name}"
            );
        }
        if !needs_no_capability {
            let (rest_response, message_response, mcp_response) =
                call_by_each_transport(&mcp_token).await;
            assert!(
                [rest_response, message_response]
                    .iter()
                    .flatten()
                    .all(|response| response.status == 401),
                "{name}"
            );
            assert!(
                mcp_response.is_none_or(|response| get_mcp_error_code(&response).is_some()),
                "{name}"
            );
        }
        let flagged = admin.register_agent(json!({})).await;
        admin
            .put(&flagged.agent_path(), json!({ "status": "flagged" }))
            .await
            .expect_success();
        let unprivileged = admin
            .register_agent(json!({ "capabilities": ["a-label"] }))
            .await;
        for client in [
            Some(&flagged),
            (!needs_no_capability).then_some(&unprivileged),
            (!needs_no_capability).then_some(&workload),
        ]
        .into_iter()
        .flatten()
        {
            let (rest_response, message_response, mcp_response) =
                call_by_each_transport(client).await;
            rest_response.inspect(|response| {
                assert_eq!(
                    (response.status, response.error_code()),
                    (403, Some("permission_denied")),
                    "{name}"
                )
            });
            message_response.inspect(|response| {
                assert_eq!(
                    (response.status, response.error_code()),
                    (200, Some("permission_denied")),
                    "{name}"
                )
            });
            mcp_response.inspect(|response| {
                assert_eq!(
                    get_mcp_error_code(response).as_deref(),
                    Some("permission_denied"),
                    "{name}"
                )
            });
        }
        let wildcard_response =
            call_by_rest(&admin.register_agent(json!({})).await, operation, arguments).await;
        assert!(
            accepts_api_keys || wildcard_response.is_none_or(|response| response.status == 403),
            "{name}"
        );

        let other_org_admin = app
            .sign_in_user(&format!("globex-{}", name.replace('.', "-")), "admin")
            .await;
        let other_org_agent = other_org_admin.register_agent(json!({})).await;
        let rest_response = call_by_rest(
            if operation.access.min_role.is_some() {
                &other_org_admin
            } else {
                &other_org_agent
            },
            operation,
            arguments,
        )
        .await;
        let responses = [
            rest_response,
            call_by_message(&other_org_agent, operation, arguments).await,
        ];
        let is_identified_by_name = operation
            .route
            .as_ref()
            .is_some_and(|route| route.has_parameter("name"))
            && *name != "put_policy";
        let references_record = is_identified_by_name
            || *name == "delete_webhook"
            || arguments
                .as_object()
                .unwrap()
                .keys()
                .any(|field| field.ends_with("_id") || field == "pairs" || field == "target");
        for response in responses.into_iter().flatten() {
            assert_eq!(
                response.is_success(),
                !references_record,
                "{name}: {response:?}"
            );
            assert!(
                response.status < 500 && !response.body.to_string().contains("acme"),
                "{name}: {response:?}"
            );
            assert!(
                !response.body.to_string().contains(&agent.id),
                "{name}: {response:?}"
            );
        }

        // An authorized caller succeeds, so the arguments did not cause the rejections above.
        let allowed = match call_by_message(&agent, operation, arguments).await {
            Some(response) => response,
            None => call_by_rest(admin, operation, arguments).await.unwrap(),
        };
        assert!(allowed.is_success(), "{name}: {allowed:?}");
    }

    let report = build_sarif("linter", []);
    for (client, status) in [
        (&unauthenticated_clients[0], 401),
        (&unauthenticated_clients[1], 401),
        (&viewer, 403),
        (
            &admin.register_agent(json!({ "capabilities": [] })).await,
            403,
        ),
        (&agent, 200),
    ] {
        assert_eq!(client.post("/imports", report.clone()).await.status, status);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_openapi_document_has_no_route_outside_the_matrix() {
    let app = TestApp::without_workers().await;
    let admin = &app.admin;
    let documented_count = admin.get_json("/openapi.json").await["paths"]
        .as_object()
        .unwrap()
        .values()
        .map(|path| path.as_object().unwrap().len())
        .sum::<usize>();
    assert_eq!(
        documented_count,
        REGISTRY
            .operations()
            .filter(|operation| operation.route.is_some())
            .count()
            + ["/imports", "/mcp/message"].len()
    );
}

#[tokio::test]
async fn another_organisations_id_is_indistinguishable_from_an_unknown_id() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    // These names would produce the storage keys of `acme` if they were not escaped.
    for org in ["globex", "acme#agent", "acme%23", "ACME", "acme "] {
        let other_org_admin = app.sign_in_user(org, "admin").await;
        let foreign = other_org_admin.get(&agent.agent_path()).await;
        let unknown = other_org_admin
            .get(&format!("/agents/{}", uuid::Uuid::new_v4()))
            .await;
        assert_eq!((foreign.status, &foreign.body), (404, &unknown.body));
        assert_eq!(other_org_admin.get_json("/agents").await["total"], 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_operation_succeeds_through_approval_mcp_and_the_console() {
    for entry_point in ["approval", "mcp", "console"] {
        let app = TestApp::new().await;
        let admin = &app.admin;
        let agent = app.admin.register_agent(json!({})).await;
        let cases = build_cases(admin, &agent, app.seal_audit_log()).await;
        let tools: Vec<_> = REGISTRY
            .tools()
            .map(|tool| tool.name)
            .filter(|_| entry_point == "approval")
            .collect();
        admin
            .put(&agent.agent_path(), json!({ "approval_required": tools }))
            .await
            .expect_success();
        for (name, arguments) in &cases {
            let operation = REGISTRY.find_operation(name).unwrap();
            // Only its caller can rate a call, and this one is the agent's.
            if entry_point == "console"
                && operation.access.min_role.is_some()
                && *name != "grc.rate_call"
            {
                let trace = shared::telemetry::Trace::new(entry_point);
                let user = app
                    .instance
                    .authenticate_user(&admin.credential)
                    .await
                    .unwrap();
                trace
                    .scope(app.instance.invoke(
                        &user,
                        shared::engine::Invocation::new(operation, Ok(arguments.clone())),
                    ))
                    .await
                    .expect(name);
            } else if entry_point == "mcp" {
                if let Some(response) = call_by_mcp(&agent, operation, arguments).await {
                    let result = &response.body["result"];
                    let is_success = response.status == 200 && result["isError"] == false;
                    assert!(
                        is_success && result["structuredContent"].is_object(),
                        "{name}: {response:?}"
                    );
                }
            } else if entry_point == "approval" && operation.is_tool && *name != "grc.get_approval"
            {
                let id = as_string(
                    &call_by_message(&agent, operation, arguments)
                        .await
                        .unwrap()
                        .expect_success()["approval_id"],
                );
                assert_eq!(
                    admin
                        .post(&format!("/approvals/{id}/approve"), json!({}))
                        .await
                        .expect_success()["status"],
                    "completed",
                    "{name}"
                );
            }
        }
    }
}
