//! Checks `template.yaml` and the routes of `cargo lambda watch` against the code. `stack.rs`
//! checks the roles.

use std::{collections::BTreeSet, fs, path::Path};

use api::{http::BASE_PATH, registry::REGISTRY, routes::RestFunction};
use countersign::local::TABLE_PREFIX;
use harness::{
    assert_has,
    client::Client,
    json::{as_string, list_values, pluck_field},
    paths::get_repository_root,
    template::{TEMPLATE, Template, format_table_arn},
};
use serde_json::{Value, json};
use shared::store::Tables;

#[test]
fn the_template_defines_and_retains_the_tables_of_the_code() {
    let tables = Tables::with_prefix(TABLE_PREFIX);
    let deployed: Vec<_> = TEMPLATE.list_resources("AWS::DynamoDB::Table").collect();
    assert_eq!(deployed.len(), tables.definitions().len());
    for ((name, indexes), (id, table)) in tables.definitions().into_iter().zip(deployed) {
        let list_key_names =
            |definition: &Value| pluck_field(&definition["KeySchema"], "AttributeName");
        assert_eq!(
            (&table["TableName"], list_key_names(&table)),
            (&json!(name), vec![json!("pk"), json!("sk")])
        );
        let describe_index = |index: &Value| {
            json!([
                index["IndexName"],
                list_key_names(index),
                index["Projection"]["NonKeyAttributes"]
            ])
        };
        let expected_indexes: Vec<_> = indexes
            .iter()
            .map(|index| json!([index.name, [index.name, index.sort_key], index.includes]))
            .collect();
        assert_eq!(
            list_values(&table["GlobalSecondaryIndexes"])
                .into_iter()
                .map(describe_index)
                .collect::<Vec<_>>(),
            expected_indexes
        );
        let index_keys = indexes
            .iter()
            .flat_map(|index| [index.name, index.sort_key]);
        let mut defined = pluck_field(&table["AttributeDefinitions"], "AttributeName");
        defined.sort_by_key(as_string);
        assert_eq!(
            defined,
            Vec::from_iter(BTreeSet::from_iter(index_keys.chain(["pk", "sk"])))
        );
        assert_eq!(
            table["TimeToLiveSpecification"]["AttributeName"].as_str(),
            (name == tables.records).then_some(shared::store::tables::TTL_ATTRIBUTE)
        );
        assert_has!(
            table,
            {
                "DeletionProtectionEnabled": true,
                "PointInTimeRecoverySpecification": { "PointInTimeRecoveryEnabled": true },
            }
        );
        assert_has!(
            TEMPLATE.source["Resources"][id],
            { "DeletionPolicy": "Retain", "UpdateReplacePolicy": "Retain" }
        );
    }
}

#[test]
fn each_route_goes_to_the_function_that_serves_it() {
    let mut expected = vec![
        ("mcp-message", "POST", api::message::PATH.to_owned()),
        ("mcp", "POST", api::mcp::PATH.to_owned()),
        ("gateway", "POST", api::mcp::gateway::PATH.to_owned()),
        ("gateway", "DELETE", api::mcp::gateway::PATH.to_owned()),
        ("import", "POST", api::upload::PATH.to_owned()),
        ("admin", "GET", "/healthz".to_owned()),
        ("admin", "GET", format!("{BASE_PATH}/openapi.json")),
    ];
    for (operation, route) in REGISTRY
        .operations()
        .filter_map(|operation| Some((operation, operation.route.as_ref()?)))
    {
        let function = match RestFunction::from_operation(operation.name) {
            RestFunction::Register => "register",
            RestFunction::RotateKey => "rotate-key",
            RestFunction::Update => "update",
            RestFunction::Discover => "discover",
            RestFunction::Import => "import",
            RestFunction::GatewayAdmin => "gateway-admin",
            RestFunction::Admin => "admin",
        };
        expected.push((
            function,
            route.method.as_str(),
            format!("{BASE_PATH}{}", route.path),
        ));
    }
    for (function, method, path) in expected {
        assert_eq!(
            TEMPLATE.find_function_for_route(method, &path).name,
            function,
            "{method} {path}"
        );
        let with_slash = &TEMPLATE
            .find_function_for_route(method, &format!("{path}/"))
            .name;
        assert!(
            [function, "fallback"].contains(&with_slash.as_str()),
            "{method} {path}/ goes to {with_slash}"
        );
    }
}

#[test]
fn cargo_lambda_watch_has_the_routes_of_the_template() {
    let manifest: toml::Table = fs::read_to_string(get_repository_root().join("Cargo.toml"))
        .unwrap()
        .parse()
        .unwrap();
    let mut watched = BTreeSet::new();
    for (path, target) in manifest["workspace"]["metadata"]["lambda"]["watch"]["router"]
        .as_table()
        .unwrap()
    {
        let path = path.replace("{*rest}", "{proxy+}");
        watched.extend(
            target
                .as_str()
                .map(|function| format!("{function} ANY {path}")),
        );
        watched.extend(target.as_array().into_iter().flatten().map(|route| {
            format!(
                "{} {} {path}",
                route["function"].as_str().unwrap(),
                route["method"].as_str().unwrap()
            )
        }));
    }
    let default_route = ("ANY".to_owned(), "/api/{proxy+}".to_owned());
    let deployed = TEMPLATE.functions.iter().flat_map(|function| {
        let routes = function
            .routes
            .iter()
            .map(|route| route.as_ref().unwrap_or(&default_route));
        routes.map(|(method, path)| format!("{} {method} {path}", function.name))
    });
    assert_eq!(watched, deployed.collect());
}

#[test]
fn the_default_routes_function_can_only_write_logs() {
    let function = TEMPLATE.find_function_for_route("POST", "/api/v1/mcp/");
    assert_eq!(function.name, "fallback");
    assert!(
        function
            .grants
            .iter()
            .all(|(action, _)| action.starts_with("logs:"))
    );
}

#[tokio::test]
async fn the_default_route_redirects_or_rejects() {
    for (method, path, status, location) in [
        ("POST", "/api/v1/mcp/?a=b", 308, Some("/api/v1/mcp?a=b")),
        ("GET", "/console/", 308, Some("/console")),
        ("GET", "/", 303, Some("/console")),
        ("GET", "//example.com/", 404, None),
        ("GET", "/api/v1/nothing", 404, None),
        ("PATCH", "/api/v1/agents", 405, None),
    ] {
        let client = Client::from_service(api::fallback::build_service(), "", "");
        let response = client
            .send_request(axum::http::Request::builder().method(method).uri(path), "")
            .await;
        let actual_location = response
            .headers
            .get("location")
            .map(|location| location.to_str().unwrap());
        assert_eq!(
            (response.status, actual_location),
            (status, location),
            "{method} {path}"
        );
    }
}

#[test]
fn a_new_stack_fits_default_service_quotas() {
    assert_eq!(
        TEMPLATE.source["Parameters"]["RequestsPerSecond"]["Default"],
        2500
    );
    assert_eq!(
        TEMPLATE.source["Resources"]["Interactions"]["DependsOn"],
        "Records"
    );
}

#[test]
fn each_functions_routes_fit_its_resource_policy() {
    for function in &TEMPLATE.functions {
        // Each route adds up to 450 bytes to a resource policy that holds 20 KB.
        assert!(function.routes.len() * 450 < 20_480, "{}", function.name);
    }
}

#[test]
fn each_stream_consumer_starts_at_the_oldest_record() {
    for function in &TEMPLATE.functions {
        let properties = TEMPLATE.resolve_properties(&function.logical_id);
        let streams = properties["Events"]
            .as_object()
            .unwrap()
            .values()
            .filter(|event| event["Type"] == "DynamoDB");
        streams
            .for_each(|event| assert_eq!(event["Properties"]["StartingPosition"], "TRIM_HORIZON"));
    }
}

fn read_sources(directory: &Path) -> String {
    let read_path = |path: &Path| {
        if path.is_dir() {
            read_sources(path)
        } else {
            fs::read_to_string(path).unwrap_or_default()
        }
    };
    let paths = fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .filter(|path| !path.ends_with("tests"))
        .map(|path| read_path(&path))
        .collect()
}

#[test]
fn the_template_sets_exactly_the_variables_that_the_code_reads() {
    let code = ["shared/src", "crates", "functions"]
        .map(|directory| read_sources(&get_repository_root().join(directory)))
        .concat();
    let mut read_variables = BTreeSet::new();
    for (call, suffix) in [
        ("variable(", ""),
        ("env::var(", ""),
        ("given(", ""),
        ("list(", ""),
        ("Source::from_env(", "_ID"),
    ] {
        let names = code
            .split(call)
            .skip(1)
            .filter_map(|rest| rest.trim_start().strip_prefix('"')?.split('"').next());
        let is_product_variable = |name: &&str| {
            let is_local = ["FILES_DIRECTORY", "FILES_ORIGIN"].contains(name);
            name.contains('_')
                && *name == name.to_uppercase()
                && !name.starts_with("AWS_")
                && !is_local
        };
        read_variables.extend(
            names
                .filter(is_product_variable)
                .map(|name| format!("{name}{suffix}")),
        );
    }
    assert_eq!(
        read_variables,
        TEMPLATE
            .functions
            .iter()
            .flat_map(|function| function.variables.keys().cloned())
            .collect()
    );
}

#[test]
fn each_function_has_its_own_role() {
    let secret = "arn:aws:secretsmanager:us-east-1:123456789012:secret:oidc";
    let template = Template::with_parameters(
        json!({ "OidcClientSecretArn": secret, "ScanSubnetIds": "subnet-1" }),
    );
    let roles = template
        .functions
        .iter()
        .map(|function| template.resolve_properties(&function.logical_id)["Role"].take());
    assert_eq!(
        itertools::Itertools::unique(roles).count(),
        fs::read_dir(get_repository_root().join("functions"))
            .unwrap()
            .count()
    );
}

#[test]
fn sensitive_permissions_are_granted_only_where_needed() {
    let secret = "arn:aws:secretsmanager:us-east-1:123456789012:secret:oidc";
    let template = Template::with_parameters(
        json!({ "OidcClientSecretArn": secret, "ScanSubnetIds": "subnet-1" }),
    );
    let list_grantees = |action: &str, resource: &str| -> Vec<_> {
        let permission = (action.to_owned(), resource.to_owned());
        template
            .functions
            .iter()
            .filter(|function| function.find_grant(&permission).is_some())
            .map(|function| function.name.as_str())
            .collect()
    };
    let sealed = format_table_arn("countersign-sealed_log");
    let interactions = format_table_arn("countersign-agent_interactions");
    assert_eq!(list_grantees("dynamodb:PutItem", &sealed), ["audit-worker"]);
    assert_eq!(
        list_grantees(
            "secretsmanager:GetSecretValue",
            &secret.replace("oidc", "countersign/audit-key")
        ),
        ["audit-worker"]
    );
    for action in [
        "dynamodb:UpdateItem",
        "dynamodb:DeleteItem",
        "dynamodb:BatchWriteItem",
    ] {
        assert!(list_grantees(action, &sealed).is_empty());
        let expected = Vec::from_iter((action == "dynamodb:UpdateItem").then_some("job-worker"));
        assert_eq!(list_grantees(action, &interactions), expected);
    }
    let statements = &template.source["Resources"]["JobWorkerRole"]["Properties"]["Policies"][0]["PolicyDocument"]
        ["Statement"];
    let update = list_values(statements)
        .into_iter()
        .find(|statement| statement["Action"] == "dynamodb:UpdateItem");
    assert_eq!(
        update.unwrap()["Condition"]["ForAllValues:StringEquals"]["dynamodb:Attributes"],
        json!(["pk", "sk", "text", "by_session"])
    );
    assert_eq!(
        list_grantees("secretsmanager:GetSecretValue", secret),
        ["console"]
    );
    assert_eq!(
        list_grantees("AWSLambdaVPCAccessExecutionRole", "*"),
        [
            "gateway",
            "gateway-admin",
            "console",
            "job-worker",
            "scan-worker"
        ]
    );
    assert_eq!(
        list_grantees(
            "secretsmanager:GetSecretValue",
            &secret.replace("oidc", "countersign/gateway-key")
        ),
        ["gateway", "gateway-admin", "console", "job-worker"]
    );
    assert!(
        list_grantees(
            "sts:AssumeRole",
            "arn:aws:iam::111122223333:role/countersign-scan"
        )
        .is_empty()
    );
}
