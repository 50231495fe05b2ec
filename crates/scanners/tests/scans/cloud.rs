//! Scans of templates by URL, and of live resources through a mock of STS and Cloud Control.

use std::time::Duration;

use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use aws_types::{SdkConfig, region::Region};
use axum::response::Response;
use scanners::{Request, ScanReport, ScanType};
use serde_json::{Value, json};

use crate::support::*;

const ROLE: &str = "arn:aws:iam::111122223333:role/read";
const HARDENED_TEMPLATE: &str = include_str!("../fixtures/hardened.yaml");
/// Each resource's first property is its primary identifier. `tests/peers/schemas.py` verifies that, and every property
/// name, against AWS's published schemas.
const ACCOUNT_RESOURCES: &str = include_str!("../fixtures/account.json");

const ASSUME_ROLE_RESPONSE: &str = "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>assumed</AccessKeyId>\
    <SecretAccessKey>dummy</SecretAccessKey><SessionToken>dummy</SessionToken>\
    <Expiration>2099-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>";
const ASSUME_ROLE_ERROR: &str =
    "<ErrorResponse><Error><Code>AccessDenied</Code><Message>No</Message></Error></ErrorResponse>";

fn respond_as_aws(request: &RecordedRequest) -> Response {
    if request.body.starts_with("Action=AssumeRole") {
        let is_trusted = request.body.contains("role%2Fread")
            && request.header("authorization").contains("=worker/");
        return if is_trusted {
            build_response(200, "text/xml", ASSUME_ROLE_RESPONSE)
        } else {
            build_response(403, "text/xml", ASSUME_ROLE_ERROR)
        };
    }
    assert_eq!(
        request.header("x-amz-target"),
        "CloudApiService.GetResource"
    );
    let input: Value = serde_json::from_str(&request.body).unwrap();
    let account: Value = serde_json::from_str(ACCOUNT_RESOURCES).unwrap();
    let resources = account[input["TypeName"].as_str().unwrap()]
        .as_array()
        .unwrap();
    let resource = resources.iter().find(|resource| {
        resource.as_object().unwrap().values().next() == Some(&input["Identifier"])
    });
    let is_allowed = request.header("authorization").contains("=assumed/")
        && input != json!({"TypeName": "AWS::S3::BucketPolicy", "Identifier": "locked"});
    let (status, body) = match resource {
        _ if !is_allowed => (
            400,
            json!({"__type": "AccessDeniedException", "Message": "No"}),
        ),
        None => (400, json!({"__type": "ResourceNotFoundException"})),
        Some(resource) => (
            200,
            json!({"ResourceDescription": {"Properties": resource.to_string()}}),
        ),
    };
    build_response(status, "application/x-amz-json-1.0", body.to_string())
}

fn build_live_request(server: &MockServer, role: &str, target: &str) -> Request {
    let config = SdkConfig::builder()
        .endpoint_url(&server.url)
        .region(Region::new("eu-west-1"))
        .credentials_provider(SharedCredentialsProvider::new(Credentials::new(
            "worker", "dummy", None, None, "test",
        )))
        .http_client(aws_smithy_http_client::Builder::new().build_http());
    let mut request = Request {
        aws: Some(config.build()),
        ..build_request(ScanType::CloudConfig, target)
    };
    request.allowlist.roles.push(role.to_owned());
    request
}

async fn scan_template(text: &str) -> Result<ScanReport, String> {
    let text = text.to_owned();
    let server = MockServer::start(move |_| build_response(200, "text/plain", text.clone())).await;
    run_scan(build_request(
        ScanType::CloudConfig,
        &format!("{}/stack.yaml?X-Amz-Signature=s3cr3t", server.url),
    ))
    .await
}

#[tokio::test]
async fn a_template_finding_names_its_resource_and_property() {
    assert_eq!(
        scan_template(HARDENED_TEMPLATE).await.unwrap().observations,
        []
    );
    let report = scan_template(&HARDENED_TEMPLATE.replace("10.0.0.0/8", "0.0.0.0/0"))
        .await
        .unwrap();
    let [observation] = &report.observations[..] else {
        panic!("{report:?}")
    };
    assert_eq!(
        observation.resource.as_deref(),
        Some("AWS::EC2::SecurityGroup Group")
    );
    assert!(
        observation
            .description
            .contains("SecurityGroupIngress[0].CidrIp is 0.0.0.0/0, for ports 22 to 22")
    );
    assert!(
        observation.control_ids.contains(&"soc2:CC6.6".to_owned())
            && !format!("{report:?}").contains("s3cr3t")
    );
}

#[tokio::test]
async fn an_invalid_or_unexpanded_template_is_not_reported_as_clean() {
    assert!(
        scan_template("<html>Sign in</html>")
            .await
            .unwrap_err()
            .contains("no Resources")
    );
    assert!(
        scan_template("a: [")
            .await
            .unwrap_err()
            .contains("neither JSON nor YAML")
    );
    let report = scan_template(r#"{"Resources": {"Fn::ForEach::Queues": ["Id", ["A"], {}]}}"#)
        .await
        .unwrap();
    assert!(report.not_reached[0].contains("not expanded"));
}

#[tokio::test]
async fn each_resource_type_is_read_with_the_allowed_role() {
    let server = MockServer::start(respond_as_aws).await;
    for (target, rules) in [
        (
            "aws:ec2:instance:i-0abc",
            "ec2-imdsv2 ec2-public-ip sg-open-ssh ebs-encryption",
        ),
        ("aws:ec2:security-group:sg-0abc", "sg-open-ssh"),
        ("aws:ec2:volume:vol-0abc", "ebs-encryption"),
        (
            "arn:aws:ec2:eu-west-1:111122223333:subnet/subnet-0abc",
            "subnet-public-ip",
        ),
        (
            "arn:aws:s3:::reports",
            "s3-public-access-block s3-public-policy s3-tls",
        ),
        (
            "arn:aws:iam::111122223333:role/team/app",
            "iam-administrator-access",
        ),
        ("arn:aws:iam::111122223333:user/ada", "iam-user-policy"),
        (
            "arn:aws:iam::111122223333:group/staff",
            "iam-administrator-access",
        ),
        ("arn:aws:iam::111122223333:policy/all", "iam-admin-policy"),
        ("arn:aws:rds:eu-west-1:111122223333:db:main", "rds-public"),
        (
            "arn:aws:rds:eu-west-1:111122223333:cluster:shared",
            "rds-encryption",
        ),
        (
            "arn:aws:dynamodb:eu-west-1:111122223333:table/orders",
            "dynamodb-recovery",
        ),
        (
            "arn:aws:lambda:eu-west-1:111122223333:function:work",
            "lambda-runtime lambda-url-auth lambda-public",
        ),
        (
            "arn:aws:kms:eu-west-1:111122223333:key/0abc",
            "kms-rotation",
        ),
        (
            "arn:aws:sqs:eu-west-1:111122223333:jobs",
            "sqs-encryption sqs-public",
        ),
        (
            "arn:aws:sns:eu-west-1:111122223333:news",
            "sns-encryption sns-public",
        ),
        (
            "arn:aws:cloudtrail:us-west-2:111122223333:trail/all",
            "cloudtrail-logging",
        ),
    ] {
        let report = run_scan(build_live_request(&server, ROLE, target))
            .await
            .unwrap();
        assert_eq!(report.not_reached, [""; 0]);
        for rule in rules.split(' ') {
            assert!(
                report
                    .observations
                    .iter()
                    .any(|observation| observation.rule_id.as_deref() == Some(rule)),
                "{target}: {rule}"
            );
        }
    }
    assert!(
        server
            .list_requests()
            .last()
            .unwrap()
            .header("authorization")
            .contains("/us-west-2/cloudcontrolapi/")
    );
}

#[tokio::test]
async fn an_unreadable_policy_is_not_treated_as_absent() {
    let report = run_scan(build_live_request(
        &MockServer::start(respond_as_aws).await,
        ROLE,
        "arn:aws:s3:::locked",
    ))
    .await
    .unwrap();
    assert_eq!(
        report.not_reached,
        ["AWS::S3::BucketPolicy locked: AccessDeniedException: No"]
    );
    assert!(
        !list_findings(&report)
            .iter()
            .any(|finding| finding.starts_with("s3-tls"))
    );
}

#[tokio::test]
async fn a_resource_that_cannot_be_read_fails_the_scan() {
    let server = MockServer::start(respond_as_aws).await;
    for (role, target, expected) in [
        (
            ROLE,
            "aws:ec2:instance:i-none",
            "does not exist in eu-west-1",
        ),
        (
            ROLE,
            "arn:aws:iam::111122223333:role/elsewhere/app",
            "does not exist",
        ),
        (
            ROLE,
            "arn:aws:ec2:eu-west-1:999999999999:instance/i-0abc",
            "no role in account 999999999999",
        ),
        (
            "arn:aws:iam::111122223333:role/other",
            "aws:ec2:instance:i-0abc",
            "could not be assumed: AccessDenied",
        ),
    ] {
        let error = run_scan(build_live_request(&server, role, target))
            .await
            .unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    let expired_request = Request {
        timeout: Duration::ZERO,
        ..build_live_request(&server, ROLE, "aws:ec2:instance:i-0abc")
    };
    assert!(
        run_scan(expired_request)
            .await
            .unwrap_err()
            .contains("timed out")
    );
}
