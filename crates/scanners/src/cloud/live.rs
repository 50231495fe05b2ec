//! Reads a resource, and the related resources that its rules depend on, through the Cloud Control API.

use aws_credential_types::Credentials;
use aws_sdk_cloudcontrol::{
    Client,
    config::{BehaviorVersion, IdentityCache, Region},
    error::{DisplayErrorContext, ProvideErrorMetadata},
};
use aws_types::SdkConfig;

use super::{arn, arn::ResourceLocator, resource::Resource};
use crate::{Request, deadline::Deadline, prelude::*};

const TIMEOUT_MESSAGE: &str = "the AWS request timed out";

pub async fn read_resources(
    request: &Request,
    deadline: Deadline,
    collector: &Collector,
) -> Result<Vec<Resource>, String> {
    let target = request.target.trim();
    let default_region = request
        .aws
        .as_ref()
        .and_then(SdkConfig::region)
        .map_or("us-east-1", Region::as_ref);
    let locator = arn::parse_target(target, &request.allowlist.roles, default_region)?;
    let config = request
        .aws
        .as_ref()
        .ok_or("this server has no AWS credentials with which to assume a role")?;
    let client = deadline
        .run_bounded(build_client(config, &locator, collector))
        .await
        .ok_or(TIMEOUT_MESSAGE)??;

    let ResourceLocator {
        resource_type,
        identifier,
        region,
        ..
    } = &locator;
    let target_resource = deadline
        .run_bounded(get_resource(&client, resource_type, identifier, collector))
        .await
        .ok_or(TIMEOUT_MESSAGE)?
        .map_err(|cause| format!("{} could not be read: {cause}", sanitize_text(target)))?;
    // IAM looks a name up under any path, but an entry of `scan_targets` may be limited to one path.
    let matches_target = |target_resource: &Resource| {
        let is_iam_arn = resource_type.starts_with("AWS::IAM::") && target.starts_with("arn:");
        !is_iam_arn
            || target_resource
                .get("Arn")
                .to_text()
                .is_none_or(|arn| arn == target)
    };
    let target_resource = target_resource
        .filter(matches_target)
        .ok_or_else(|| format!("{} does not exist in {region}", sanitize_text(target)))?;

    let mut resources = Vec::new();
    for (resource_type, identifier) in list_related_resources(&target_resource) {
        match deadline
            .run_bounded(get_resource(&client, resource_type, &identifier, collector))
            .await
            .unwrap_or_else(|| Err(TIMEOUT_MESSAGE.to_owned()))
        {
            Ok(resource) => resources.extend(resource),
            Err(cause) => {
                collector.record_skipped(format_args!("{resource_type} {identifier}"), cause);
                // An unreadable resource has unknown properties, which rules treat differently from absent ones.
                let properties = serde_json::json!({ "Fn::Unread": null });
                resources.push(Resource {
                    resource_type: resource_type.to_owned(),
                    name: identifier,
                    properties,
                    is_live: true,
                });
            }
        }
    }
    resources.push(target_resource);
    Ok(resources)
}

fn list_related_resources(resource: &Resource) -> Vec<(&'static str, String)> {
    let list_references = |resource_type, list_path: &str, field: Option<&str>| {
        resource
            .get(list_path)
            .iter_items()
            .filter_map(|item| field.map_or(item.to_text(), |field| item.get(field).to_text()))
            .map(|id| (resource_type, id))
            .collect_vec()
    };
    match resource.resource_type.as_str() {
        "AWS::S3::Bucket" => vec![("AWS::S3::BucketPolicy", resource.name.clone())],
        "AWS::SQS::Queue" => vec![("AWS::SQS::QueueInlinePolicy", resource.name.clone())],
        "AWS::SNS::Topic" => vec![("AWS::SNS::TopicInlinePolicy", resource.name.clone())],
        "AWS::Lambda::Function" => [
            list_references("AWS::Lambda::Url", "Arn", None),
            list_references("AWS::Lambda::ResourcePolicy", "Arn", None),
        ]
        .concat(),
        "AWS::RDS::DBInstance" => {
            list_references("AWS::EC2::SecurityGroup", "VPCSecurityGroups", None)
        }
        "AWS::RDS::DBCluster" => {
            list_references("AWS::EC2::SecurityGroup", "VpcSecurityGroupIds", None)
        }
        "AWS::EC2::Instance" => [
            list_references("AWS::EC2::SecurityGroup", "SecurityGroupIds", None),
            list_references("AWS::EC2::Volume", "Volumes", Some("VolumeId")),
        ]
        .concat(),
        _ => Vec::new(),
    }
}

async fn build_client(
    config: &SdkConfig,
    locator: &ResourceLocator,
    collector: &Collector,
) -> Result<Client, String> {
    collector.try_count_request(u32::MAX);
    let sts_config = aws_sdk_sts::config::Builder::from(config)
        .behavior_version(BehaviorVersion::latest())
        .build();
    let response = aws_sdk_sts::Client::from_conf(sts_config)
        .assume_role()
        .role_arn(&locator.role)
        .role_session_name("countersign-scan")
        .duration_seconds(900)
        .send()
        .await
        .map_err(|error| {
            format!(
                "the role {} could not be assumed: {}",
                locator.role,
                describe_error(&error)
            )
        })?;
    let session = response.credentials.ok_or("STS returned no credentials")?;
    let credentials = Credentials::new(
        session.access_key_id,
        session.secret_access_key,
        Some(session.session_token),
        None,
        "STS",
    );
    let builder = aws_sdk_cloudcontrol::config::Builder::from(config)
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new(locator.region.clone()))
        .identity_cache(IdentityCache::no_cache())
        // `GetResource` makes many downstream calls, and the scan's deadline already bounds it.
        .timeout_config(aws_sdk_cloudcontrol::config::timeout::TimeoutConfig::disabled())
        .credentials_provider(credentials);
    Ok(Client::from_conf(builder.build()))
}

async fn get_resource(
    client: &Client,
    resource_type: &str,
    identifier: &str,
    collector: &Collector,
) -> Result<Option<Resource>, String> {
    collector.try_count_request(u32::MAX);
    let response = match client
        .get_resource()
        .type_name(resource_type)
        .identifier(identifier)
        .send()
        .await
    {
        Err(error) if error.code() == Some("ResourceNotFoundException") => return Ok(None),
        response => response.map_err(|error| describe_error(&error))?,
    };
    let text = response
        .resource_description
        .and_then(|description| description.properties)
        .ok_or("the response has no properties")?;
    let properties = document::parse(text.as_bytes())?;
    Ok(Some(Resource {
        resource_type: resource_type.to_owned(),
        name: identifier.to_owned(),
        properties,
        is_live: true,
    }))
}

fn describe_error(error: &(impl ProvideErrorMetadata + std::error::Error)) -> String {
    match error.code() {
        Some(code) => sanitize_text(format_args!(
            "{code}: {}",
            error.message().unwrap_or_default()
        )),
        None => sanitize_text(
            DisplayErrorContext(error)
                .to_string()
                .split(" (")
                .next()
                .unwrap_or_default(),
        ),
    }
}
