//! Rules for S3 and for CloudTrail, which writes to it.

use crate::cloud::{
    policy,
    property::{Property, Violation},
    resource::Resource,
};

const BUCKET: &[&str] = &["S3::Bucket"];
const TRAIL: &[&str] = &["CloudTrail::Trail"];
const PUBLIC_ACCESS_BLOCK: &str = "PublicAccessBlockConfiguration";

super::rule::rules! {
    ("s3-public-access-block", High, 284, Access, "A bucket does not block public access",
        "Set all four settings of PublicAccessBlockConfiguration to true.")
        for BUCKET, Custom(check_public_access_block);
    ("s3-public-access-block-unstated", Low, 1188, Access, "A bucket leaves blocking public access to AWS's default",
        "State all four settings of PublicAccessBlockConfiguration, so that a change to them shows as drift.")
        for BUCKET, Custom(|bucket| bucket.get(PUBLIC_ACCESS_BLOCK).require_set().filter(|_| !bucket.is_live));
    ("s3-public-read-acl", Critical, 732, Access, "A bucket's ACL lets anyone read",
        "Remove AccessControl, and grant access by policy.")
        for BUCKET, Forbid("AccessControl", &["PublicRead", "PublicReadWrite", "AuthenticatedRead"]);
    ("s3-public-write-acl", Critical, 732, Access, "A bucket's ACL lets anyone write",
        "Remove AccessControl, and grant access by policy.")
        for BUCKET, Forbid("AccessControl", &["PublicReadWrite"]);
    ("s3-public-policy", Critical, 732, Access, "A bucket's policy allows anyone",
        "Name the principals, or limit the statement with a condition.")
        for &["S3::BucketPolicy"], ForbidPublicPolicy("PolicyDocument");
    ("s3-tls", Medium, 319, Transit, "A bucket accepts requests without TLS",
        "Add a bucket policy that denies requests in which aws:SecureTransport is false.")
        for BUCKET, CustomWithResources(check_tls_policy);
    ("s3-versioning", Low, 693, Backups, "A bucket keeps no versions",
        "Set VersioningConfiguration.Status to Enabled.")
        for BUCKET, Require("VersioningConfiguration.Status", "Enabled");
    ("s3-logging", Low, 778, Logging, "A bucket keeps no access log",
        "Set LoggingConfiguration.")
        for BUCKET, RequireSet("LoggingConfiguration");
    ("s3-kms", Info, 311, Storage, "A bucket is encrypted with S3's own keys, not with KMS",
        "Set the SSEAlgorithm of BucketEncryption to aws:kms.")
        for BUCKET, Custom(check_kms_encryption);
    ("cloudtrail-logging", High, 778, Logging, "A trail is not logging",
        "Set IsLogging to true.")
        for TRAIL, Forbid("IsLogging", &["false"]);
    ("cloudtrail-multi-region", Medium, 778, Logging, "A trail covers only one region",
        "Set IsMultiRegionTrail to true.")
        for TRAIL, Require("IsMultiRegionTrail", "true");
    ("cloudtrail-validation", Low, 354, Logging, "A trail's files cannot be verified",
        "Set EnableLogFileValidation to true.")
        for TRAIL, Require("EnableLogFileValidation", "true");
    ("cloudtrail-kms", Medium, 311, Storage, "A trail is not encrypted with KMS",
        "Set KMSKeyId.")
        for TRAIL, RequireSet("KMSKeyId");
    ("cloudtrail-cloudwatch", Low, 778, Logging, "A trail is not sent to CloudWatch Logs",
        "Set CloudWatchLogsLogGroupArn and CloudWatchLogsRoleArn.")
        for TRAIL, RequireSet("CloudWatchLogsLogGroupArn");
}

/// A new bucket blocks public access by default, so a template may omit the configuration.
fn check_public_access_block(bucket: &Resource) -> Violation {
    let block = Some(bucket.get(PUBLIC_ACCESS_BLOCK))
        .filter(|block| bucket.is_live || !block.is_absent())?;
    let settings = [
        "BlockPublicAcls",
        "BlockPublicPolicy",
        "IgnorePublicAcls",
        "RestrictPublicBuckets",
    ];
    settings
        .iter()
        .filter_map(|name| block.get(name).require_value("true"))
        .reduce(|joined, evidence| format!("{joined}; {evidence}"))
}

fn check_kms_encryption(bucket: &Resource) -> Violation {
    let settings = bucket.get("BucketEncryption.ServerSideEncryptionConfiguration");
    let check_algorithm = |item: Property| {
        item.get("ServerSideEncryptionByDefault.SSEAlgorithm")
            .forbid_value("AES256")
    };
    settings
        .require_set()
        .or_else(|| settings.iter_items().find_map(check_algorithm))
}

fn check_tls_policy(bucket: &Resource, resources: &[Resource]) -> Violation {
    let may_apply_to_bucket = |policy: &&Resource| {
        let bucket_reference = policy.get("Bucket");
        match resources.iter().find(|other| {
            other.resource_type == bucket.resource_type && bucket_reference.raw["Ref"] == other.name
        }) {
            Some(other) => other.name == bucket.name,
            None => {
                bucket_reference.is_unknown()
                    || bucket_reference
                        .to_text()
                        .is_some_and(|name| bucket.get("BucketName").may_equal(&name))
            }
        }
    };
    let mut policies = resources
        .iter()
        .filter(|other| other.resource_type == "AWS::S3::BucketPolicy")
        .filter(may_apply_to_bucket);
    let is_denied =
        policies.any(|resource| policy::may_deny_plain_http(&resource.get("PolicyDocument")));
    (!is_denied)
        .then(|| "no policy denies requests in which aws:SecureTransport is false".to_owned())
}
