use std::collections::BTreeSet;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{cloud::resource::Resource, document};

/// Each line is a rule id, a path in the hardened template, and a value at that path that violates the rule.
const VIOLATIONS: &str = r#"
s3-public-access-block Bucket/PublicAccessBlockConfiguration/BlockPublicPolicy false
s3-public-access-block-unstated Bucket/PublicAccessBlockConfiguration !Ref AWS::NoValue
s3-public-read-acl Bucket/AccessControl PublicRead
s3-public-write-acl Bucket/AccessControl PublicReadWrite
s3-public-policy BucketPolicy/PolicyDocument/Statement/0/Effect Allow
s3-tls BucketPolicy/Bucket another
s3-tls BucketPolicy/PolicyDocument/Statement/0/Condition null
s3-versioning Bucket/VersioningConfiguration/Status Suspended
s3-logging Bucket/LoggingConfiguration null
s3-kms Bucket/BucketEncryption null
cloudtrail-logging Trail/IsLogging false
cloudtrail-multi-region Trail/IsMultiRegionTrail null
cloudtrail-validation Trail/EnableLogFileValidation "false"
cloudtrail-kms Trail/KMSKeyId ""
cloudtrail-cloudwatch Trail/CloudWatchLogsLogGroupArn null
ec2-imdsv2 Instance/MetadataOptions/HttpTokens optional
ec2-imdsv2 LaunchTemplate/LaunchTemplateData/MetadataOptions null
ec2-public-ip LaunchTemplate/LaunchTemplateData/NetworkInterfaces/0/AssociatePublicIpAddress true
ec2-user-data-secret Instance/UserData !Base64 "psql postgres://app:s3cr3t@db"
ec2-disk-encryption Instance/BlockDeviceMappings/0/Ebs/Encrypted false
ebs-encryption Volume/Encrypted null
lambda-runtime Function/Runtime python3.7
lambda-environment-secret Function/Environment/Variables/DB_SECRET s3cr3t
lambda-public Permission/Principal "*"
lambda-any-source Permission/Principal s3.amazonaws.com
lambda-url-auth Url/AuthType NONE
lambda-tracing Function/TracingConfig null
sg-open-ssh Group/SecurityGroupIngress/0/CidrIp !Sub 0.0.0.0/0
sg-open-ssh Group/SecurityGroupIngress/2/IpProtocol -1
sg-open-ssh Group/SecurityGroupIngress/0/CidrIp 192.168.1.0/0
sg-open-rdp Ingress/CidrIpv6 "::/0"
sg-open-risky-port Group/SecurityGroupIngress/1/ToPort 445
sg-open-other-port Group/SecurityGroupIngress/1/ToPort 444
subnet-public-ip Subnet/MapPublicIpOnLaunch true
iam-admin-policy Role/Policies/0/PolicyDocument/Statement/0/Action "*"
iam-service-wildcard Role/Policies/0/PolicyDocument/Statement/0/Action/0 "s3:*"
iam-decrypt-any-key Role/Policies/0/PolicyDocument/Statement/0/Action/0 KMS:decrypt
iam-administrator-access Role/ManagedPolicyArns [!Sub "arn:${AWS::Partition}:iam::aws:policy/AdministratorAccess"]
iam-public-role Role/AssumeRolePolicyDocument/Statement/Principal {AWS: ["*"]}
iam-public-role Role/AssumeRolePolicyDocument '{"Statement": [{"Effect": "Allow", "Principal": "*"}]}'
iam-user-policy User/ManagedPolicyArns [!Ref Policy]
iam-literal-password User/LoginProfile/Password s3cr3t
kms-rotation Key/EnableKeyRotation null
kms-public Key/KeyPolicy/Statement/0/Condition null
rds-public Database/PubliclyAccessible true
rds-encryption Database/StorageEncrypted null
rds-backups Database/BackupRetentionPeriod 6
rds-multi-az Database/MultiAZ no
rds-deletion-protection Database/DeletionProtection null
rds-minor-upgrades Database/AutoMinorVersionUpgrade false
rds-iam-authentication Database/EnableIAMDatabaseAuthentication null
rds-log-exports Database/EnableCloudwatchLogsExports []
rds-monitoring Database/MonitoringInterval 0
rds-default-admin Database/MasterUsername postgres
rds-literal-password Database/MasterUserPassword s3cr3t
dynamodb-recovery Table/PointInTimeRecoverySpecification null
dynamodb-deletion-protection Table/DeletionProtectionEnabled false
dynamodb-kms Table/SSESpecification null
dynamodb-public Table/ResourcePolicy {PolicyDocument: {Statement: {Effect: Allow, Principal: "*"}}}
sqs-encryption Queue/SqsManagedSseEnabled false
sqs-public QueuePolicy/PolicyDocument/Statement/0/Principal "*"
sns-encryption Topic/KmsMasterKeyId null
sns-public TopicPolicy/PolicyDocument/Statement/0/Principal/AWS "*"
sns-plain-http Topic/Subscription/0/Protocol http
"#;

fn list_cases() -> Vec<(&'static str, &'static str, Value)> {
    let parse_case = |line: &'static str| {
        let (rule, rest) = line.split_once(' ')?;
        let (path, value) = rest.split_once(' ')?;
        Some((rule, path, document::parse(value.as_bytes()).unwrap()))
    };
    VIOLATIONS.lines().filter_map(parse_case).collect()
}

fn load_hardened_template() -> Vec<Resource> {
    let template =
        document::parse(include_bytes!("../../../tests/fixtures/hardened.yaml")).unwrap();
    crate::cloud::template::parse_resources(&Default::default(), template).unwrap()
}

fn set_property(resources: &mut [Resource], path: &str, value: Value) {
    let mut segments = path.split('/');
    let name = segments.next().unwrap();
    let root = &mut resources
        .iter_mut()
        .find(|resource| resource.name == name)
        .unwrap()
        .properties;
    *segments.fold(root, |parent, segment| match segment.parse::<usize>() {
        Ok(index) => &mut parent[index],
        Err(_) => &mut parent[segment],
    }) = value;
}

fn collect_evidence(rule: &Rule, resources: &[Resource]) -> String {
    let applicable = resources
        .iter()
        .filter(|resource| rule.applies_to(&resource.resource_type));
    applicable
        .filter_map(|resource| rule.find_violation(resource, resources))
        .collect()
}

fn list_violated_rules(resources: &[Resource]) -> BTreeSet<&'static str> {
    list_rules()
        .filter(|rule| !collect_evidence(rule, resources).is_empty())
        .map(|rule| rule.check.id)
        .collect()
}

#[test]
fn the_hardened_template_violates_no_rule() {
    assert_eq!(
        list_violated_rules(&load_hardened_template()),
        BTreeSet::new()
    );
}

#[test]
fn each_violation_is_reported_with_secrets_masked() {
    for (rule, path, value) in list_cases() {
        let mut resources = load_hardened_template();
        set_property(&mut resources, path, value);
        assert!(
            list_violated_rules(&resources).contains(rule),
            "{rule} at {path}"
        );
        assert!(
            list_rules().all(|rule| !collect_evidence(rule, &resources).contains("s3cr3t")),
            "{path}"
        );
    }
}

#[test]
fn every_rule_has_a_test_case() {
    let tested_ids: BTreeSet<_> = list_cases().iter().map(|case| case.0).collect();
    assert_eq!(tested_ids, list_rules().map(|rule| rule.check.id).collect());
}

#[test]
fn an_unknown_value_violates_no_rule() {
    for (_, path, value) in list_cases() {
        let ancestors = path.match_indices('/').map(|(end, _)| &path[..end]);
        for path in ancestors.chain([path]) {
            for unknown in [
                json!({"Ref": "Given"}),
                json!({"Fn::If": ["C", "a", "b"]}),
                json!("{{resolve:ssm:a}}"),
            ] {
                let mut resources = load_hardened_template();
                set_property(&mut resources, path, unknown);
                assert_eq!(
                    list_violated_rules(&resources),
                    BTreeSet::new(),
                    "{path}, instead of {value}"
                );
            }
        }
    }
}

#[test]
fn a_policy_that_refers_to_one_bucket_does_not_cover_another() {
    let mut resources = load_hardened_template();
    set_property(
        &mut resources,
        "BucketPolicy/Bucket",
        json!({"Ref": "Bucket"}),
    );
    assert_eq!(list_violated_rules(&resources), BTreeSet::new());
    let properties = resources[0].properties.clone();
    resources.push(Resource {
        resource_type: "AWS::S3::Bucket".into(),
        name: "Other".into(),
        properties,
        is_live: false,
    });
    assert_eq!(list_violated_rules(&resources), ["s3-tls"].into());
}

proptest! {
    #![proptest_config(crate::test_support::build_proptest_config())]

    #[test]
    fn ssh_is_reported_only_if_the_range_contains_port_22(from in 0..50_u16, length in 0..50_u16, as_text: bool) {
        let mut resources = load_hardened_template();
        for (name, port) in [("FromPort", from), ("ToPort", from + length)] {
            let port = if as_text { json!(port.to_string()) } else { json!(port) };
            set_property(&mut resources, &format!("Group/SecurityGroupIngress/1/{name}"), port);
        }
        prop_assert_eq!(list_violated_rules(&resources).contains("sg-open-ssh"), from <= 22 && 22 <= from + length);
    }

    #[test]
    fn no_rule_panics_on_a_value_of_another_property(
        path_case in prop::sample::select(list_cases()),
        value_case in prop::sample::select(list_cases()),
    ) {
        let mut resources = load_hardened_template();
        set_property(&mut resources, path_case.1, value_case.2);
        list_violated_rules(&resources);
    }
}
