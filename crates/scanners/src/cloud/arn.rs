//! Parses an ARN, or a short name such as `aws:ec2:instance:i-0abc`, into the parameters of a Cloud Control request.

use itertools::Itertools;

use crate::collector::sanitize_text;

/// The service, the resource type as written in an ARN or a short name, and the CloudFormation type.
const RESOURCE_TYPES: [(&str, &str, &str); 17] = [
    ("cloudtrail", "trail", "AWS::CloudTrail::Trail"),
    ("dynamodb", "table", "AWS::DynamoDB::Table"),
    ("ec2", "instance", "AWS::EC2::Instance"),
    ("ec2", "security-group", "AWS::EC2::SecurityGroup"),
    ("ec2", "subnet", "AWS::EC2::Subnet"),
    ("ec2", "volume", "AWS::EC2::Volume"),
    ("iam", "group", "AWS::IAM::Group"),
    ("iam", "policy", "AWS::IAM::ManagedPolicy"),
    ("iam", "role", "AWS::IAM::Role"),
    ("iam", "user", "AWS::IAM::User"),
    ("kms", "key", "AWS::KMS::Key"),
    ("lambda", "function", "AWS::Lambda::Function"),
    ("rds", "cluster", "AWS::RDS::DBCluster"),
    ("rds", "db", "AWS::RDS::DBInstance"),
    ("s3", "bucket", "AWS::S3::Bucket"),
    ("sns", "topic", "AWS::SNS::Topic"),
    ("sqs", "queue", "AWS::SQS::Queue"),
];

#[derive(Debug, PartialEq)]
pub struct ResourceLocator {
    pub role: String,
    pub region: String,
    pub resource_type: &'static str,
    /// The primary identifier in the type's schema.
    pub identifier: String,
}

pub fn parse_target(
    target: &str,
    roles: &[String],
    default_region: &str,
) -> Result<ResourceLocator, String> {
    let build_syntax_error = || {
        format!(
            "`{}` is neither an ARN nor a name such as aws:ec2:instance:i-0abc",
            sanitize_text(target)
        )
    };
    let (service, region, account, (arn_type, name)) = match target.splitn(6, ':').collect_vec()[..]
    {
        ["aws", service, arn_type, name] => (service, "", "", (arn_type, name)),
        ["arn", _, service, region, account, resource] => {
            let type_and_name = match service {
                "s3" => ("bucket", resource),
                "sns" => ("topic", resource),
                "sqs" => ("queue", resource),
                _ => resource
                    .split_once(['/', ':'])
                    .ok_or_else(build_syntax_error)?,
            };
            (service, region, account, type_and_name)
        }
        _ => return Err(build_syntax_error()),
    };
    let region = if region.is_empty() {
        default_region
    } else {
        region
    };
    // The region becomes part of a host name.
    if name.is_empty()
        || !region
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    {
        return Err(build_syntax_error());
    }
    let Some(&(.., resource_type)) = RESOURCE_TYPES
        .iter()
        .find(|entry| (entry.0, entry.1) == (service, arn_type))
    else {
        let supported = RESOURCE_TYPES
            .map(|(service, arn_type, _)| format!("{service}:{arn_type}"))
            .join(", ");
        return Err(format!(
            "{} resources cannot be scanned; supported types: {supported}",
            sanitize_text(format_args!("{service}:{arn_type}"))
        ));
    };
    let role = select_role(account, roles)?;
    let partition = get_arn_field(role, 1);
    let account = get_arn_field(role, 4);
    let identifier = match (service, arn_type) {
        ("iam", "policy") => format!("arn:{partition}:iam::{account}:policy/{name}"),
        ("iam", _) => name.rsplit('/').next().unwrap_or(name).to_owned(),
        ("lambda", _) => get_arn_field(name, 0).to_owned(),
        ("sns", _) => format!("arn:{partition}:sns:{region}:{account}:{name}"),
        ("sqs", _) => format!("https://sqs.{region}.amazonaws.com/{account}/{name}"),
        _ if name.contains(['/', ':', '{']) => return Err(build_syntax_error()),
        _ => name.to_owned(),
    };
    if identifier.is_empty() {
        return Err(build_syntax_error());
    }
    Ok(ResourceLocator {
        role: role.to_owned(),
        region: region.to_owned(),
        resource_type,
        identifier,
    })
}

fn select_role<'a>(account: &str, roles: &'a [String]) -> Result<&'a str, String> {
    const HINT: &str = "the operator can grant a read-only role";
    match roles {
        [] => Err(format!(
            "no AWS role is granted to this organisation; {HINT}"
        )),
        [role] if account.is_empty() => Ok(role),
        _ if account.is_empty() => Err(
            "several AWS roles are granted, so the target must be an ARN that names its \
            account; for a bucket, write arn:aws:s3:REGION:ACCOUNT:NAME"
                .to_owned(),
        ),
        _ if let Some(role) = roles.iter().find(|role| get_arn_field(role, 4) == account) => {
            Ok(role)
        }
        _ => Err(format!(
            "no role in account {} is granted to this organisation; {HINT}",
            sanitize_text(account)
        )),
    }
}

fn get_arn_field(arn: &str, index: usize) -> &str {
    arn.split(':').nth(index).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn build_roles(accounts: &[&str]) -> Vec<String> {
        accounts
            .iter()
            .map(|account| format!("arn:aws:iam::{account}:role/read"))
            .collect()
    }

    #[test]
    fn a_target_resolves_to_its_primary_identifier() {
        for (target, region, identifier) in [
            ("aws:ec2:instance:i-1", "home", "i-1"),
            ("arn:aws:s3:::logs", "home", "logs"),
            ("arn:aws:rds:eu-west-1:1:db:main", "eu-west-1", "main"),
            ("arn:aws:iam::1:role/team/app", "home", "app"),
            (
                "arn:aws:iam::1:policy/team/p",
                "home",
                "arn:aws:iam::1:policy/team/p",
            ),
            (
                "arn:aws:lambda:eu-west-1:1:function:f:live",
                "eu-west-1",
                "f",
            ),
            (
                "arn:aws:sqs:eu-west-1:1:jobs",
                "eu-west-1",
                "https://sqs.eu-west-1.amazonaws.com/1/jobs",
            ),
            ("aws:sns:topic:news", "home", "arn:aws:sns:home:1:news"),
        ] {
            let locator = parse_target(target, &build_roles(&["1"]), "home").unwrap();
            assert_eq!(
                (locator.region.as_str(), locator.identifier.as_str()),
                (region, identifier)
            );
        }
    }

    #[test]
    fn an_invalid_target_is_rejected_with_its_cause() {
        for (target, accounts, expected) in [
            ("aws:ec2:instance:i-1", &[][..], "no AWS role"),
            ("aws:ec2:instance:i-1", &["1", "2"], "several AWS roles"),
            (
                "arn:aws:ec2:eu-west-1:3:instance/i-1",
                &["1"],
                "no role in account 3",
            ),
            (
                "arn:aws:ec2:other.test/:1:instance/i-1",
                &["1"],
                "neither an ARN",
            ),
            ("arn:aws:s3:::logs/object", &["1"], "neither an ARN"),
            ("arn:aws:iam::1:role/team/", &["1"], "neither an ARN"),
            ("aws:lambda:function:", &["1"], "neither an ARN"),
            (
                "arn:aws:lambda:eu-west-1:1:function::live",
                &["1"],
                "neither an ARN",
            ),
            (
                "aws:glue:job:a",
                &["1"],
                "supported types: cloudtrail:trail",
            ),
        ] {
            let error = parse_target(target, &build_roles(accounts), "home").unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    proptest! {
        #![proptest_config(crate::test_support::build_proptest_config())]

        #[test]
        fn only_the_role_of_the_named_account_is_used(account in "[123]{1,2}", name in "[a-z:/]{1,8}") {
            let target = format!("arn:aws:sns:eu-west-1:{account}:{name}");
            let locator = parse_target(&target, &build_roles(&["1", "12"]), "home");
            let expected = ["1", "12"].contains(&account.as_str()).then(|| build_roles(&[&account]).concat());
            prop_assert_eq!(locator.ok().map(|locator| locator.role), expected);
        }
    }
}
