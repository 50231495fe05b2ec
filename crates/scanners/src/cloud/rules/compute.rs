//! Rules for EC2 instances and volumes, and for Lambda.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    cloud::{
        property::{Property, Violation},
        resource::Resource,
    },
    prelude::*,
};

const INSTANCES: &[&str] = &["EC2::Instance", "EC2::LaunchTemplate"];
const FUNCTIONS: &[&str] = &["Lambda::Function", "Serverless::Function"];
const PERMISSION: &[&str] = &["Lambda::Permission"];

/// The runtimes that AWS had deprecated by the end of 2026.
const DEPRECATED_RUNTIMES: &str = "dotnetcore1.0 dotnetcore2.0 dotnetcore2.1 dotnetcore3.1 dotnet6 dotnet8 dotnet9 \
    go1.x java8 nodejs nodejs4.3 nodejs4.3-edge nodejs6.10 nodejs8.10 nodejs10.x nodejs12.x nodejs14.x nodejs16.x \
    nodejs18.x nodejs20.x provided provided.al2 python2.7 python3.6 python3.7 python3.8 python3.9 python3.10 ruby2.5 \
    ruby2.7 ruby3.2";

super::rule::rules! {
    ("ec2-imdsv2", High, 918, Configuration, "An instance does not require IMDSv2",
        "Set MetadataOptions.HttpTokens to required.")
        for INSTANCES, Custom(check_imdsv2);
    ("ec2-public-ip", High, 668, Network, "An instance has a public address",
        "Put it in a private subnet, behind a load balancer or a NAT gateway.")
        for INSTANCES, Custom(|instance| get_setting(instance, "PublicIp").require_empty().or_else(|| {
            let mut interfaces = get_setting(instance, "NetworkInterfaces").iter_items();
            interfaces.find_map(|interface| interface.get("AssociatePublicIpAddress").forbid_value("true"))
        }));
    ("ec2-user-data-secret", High, 798, Credentials, "An instance's user data holds a secret",
        "Revoke the secret, and have the instance read it from Secrets Manager.")
        for INSTANCES, Custom(|instance| find_secret(&get_setting(instance, "UserData")));
    ("ec2-disk-encryption", Medium, 311, Storage, "An instance's disk is not set to be encrypted",
        "Set Ebs.Encrypted to true in each block device mapping.")
        for INSTANCES, Custom(|instance| get_setting(instance, "BlockDeviceMappings").iter_items()
            .map(|mapping| mapping.get("Ebs")).filter(|disk| !disk.is_absent())
            .find_map(|disk| check_encryption(&disk)));
    ("ebs-encryption", Medium, 311, Storage, "A volume is not set to be encrypted",
        "Set Encrypted to true.")
        for &["EC2::Volume"], Custom(|volume| check_encryption(&Property::from_root(&volume.properties)));
    ("lambda-runtime", Medium, 1104, Patching, "A function's runtime is deprecated",
        "Move to a runtime that still gets security updates.")
        for FUNCTIONS, Custom(|function| DEPRECATED_RUNTIMES.split_whitespace()
            .find_map(|runtime| function.get("Runtime").forbid_value(runtime)));
    ("lambda-environment-secret", High, 798, Credentials, "A function's environment holds a secret",
        "Revoke the secret, and have the function read it from Secrets Manager.")
        for FUNCTIONS, Custom(|function| find_secret_variable(&function.get("Environment.Variables")));
    ("lambda-public", Critical, 732, Access, "Anyone can invoke a function",
        "Name the Principal, or set SourceArn, SourceAccount or PrincipalOrgID.")
        for &["Lambda::Permission", "Lambda::ResourcePolicy"], Custom(|permission| permission.get("Principal")
            .forbid_value("*")
            .filter(|_| is_unrestricted(permission, &["FunctionUrlAuthType", "InvokedViaFunctionUrl"]))
            .or_else(|| crate::cloud::policy::find_public_grant(&permission.get("PolicyDocument"))));
    ("lambda-any-source", Medium, 441, Access, "A service can invoke a function for any account",
        "Set SourceArn or SourceAccount.")
        for PERMISSION, Custom(|permission| {
            let service = permission.get("Principal").to_text().filter(|name| name.ends_with(".amazonaws.com"))?;
            is_unrestricted(permission, &[])
                .then(|| format!("Principal is {service}, with no SourceArn or SourceAccount"))
        });
    ("lambda-url-auth", High, 306, Authentication, "A function's URL needs no credential",
        "Set AuthType to AWS_IAM, unless the function checks its callers itself.")
        for &["Lambda::Url"], Forbid("AuthType", &["NONE"]);
    ("lambda-tracing", Info, 778, Logging, "A function is not traced",
        "Set TracingConfig.Mode to Active.")
        for &["Lambda::Function"], Require("TracingConfig.Mode", "Active");
}

/// A launch template nests the instance properties under `LaunchTemplateData`.
fn get_setting<'a>(instance: &'a Resource, name: &str) -> Property<'a> {
    match instance.resource_type.as_str() {
        "AWS::EC2::LaunchTemplate" => instance.get("LaunchTemplateData").get(name),
        _ => instance.get(name),
    }
}

fn check_imdsv2(instance: &Resource) -> Violation {
    let tokens = get_setting(instance, "MetadataOptions.HttpTokens");
    let is_inherited = tokens.is_absent() && !instance.get("LaunchTemplate").is_absent();
    tokens.require_value("required").filter(|_| {
        !is_inherited
            && !get_setting(instance, "MetadataOptions.HttpEndpoint").may_equal("disabled")
    })
}

/// A volume that is created from a snapshot inherits its encryption.
fn check_encryption(disk: &Property) -> Violation {
    let encrypted = disk.get("Encrypted");
    encrypted
        .require_value("true")
        .filter(|_| !encrypted.is_absent() || disk.get("SnapshotId").is_absent())
}

/// Whether `permission` has no source restriction and none of `other_properties`.
fn is_unrestricted(permission: &Resource, other_properties: &[&str]) -> bool {
    ["SourceArn", "SourceAccount", "PrincipalOrgID"]
        .iter()
        .chain(other_properties)
        .all(|name| permission.get(name).is_absent())
}

/// Also searches the arguments of intrinsic functions, which may contain a literal secret.
fn find_secret(property: &Property) -> Violation {
    let decoded = property
        .to_text()
        .and_then(|text| BASE64_STANDARD.decode(text).ok())
        .unwrap_or_default();
    let raw_text = property.raw.to_string().replace("\\n", "\n");
    let kind = secrets::find_secret_kinds(raw_text.as_bytes())
        .chain(secrets::find_secret_kinds(&decoded))
        .next()?;
    Some(format!("{} holds: {kind} [masked]", property.path))
}

fn find_secret_variable(variables: &Property) -> Violation {
    let is_literal_secret = |name: &str| {
        variables
            .get(name)
            .to_text()
            .is_some_and(|value| secrets::is_plausible_secret(&value))
    };
    let secret_name = document::get_members(variables.raw)
        .map(|(name, _)| name)
        .find(|name| secrets::is_credential_name(name) && is_literal_secret(name));
    secret_name
        .map(|name| format!("{}.{name} is [masked]", variables.path))
        .or_else(|| find_secret(variables))
}
