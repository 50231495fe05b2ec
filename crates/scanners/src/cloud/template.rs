//! Loads the resources of a CloudFormation template.

use super::resource::Resource;
use crate::{Request, prelude::*};

/// CloudFormation's own limit.
const MAX_RESOURCE_COUNT: usize = 500;

pub async fn fetch_resources(request: &Request) -> Result<(Collector, Vec<Resource>), String> {
    if !request
        .target
        .trim()
        .to_ascii_lowercase()
        .starts_with("http")
    {
        return Err("the target must be an ARN, a name such as aws:ec2:instance:i-0abc, or a template's URL".to_owned());
    }
    let (site, first_page) = Site::open(request).await?;
    let result = match (
        &site.certificate_error,
        site.follow_redirects(first_page, |_| {}).await,
    ) {
        (Some(error), _) => Err(format!("its server's certificate is not valid: {error}")),
        (_, None) => Err("its redirects could not be followed".to_owned()),
        (_, Some(page)) if page.get_redirect_url().is_some() => {
            Err("it redirects outside the target's origin".to_owned())
        }
        (_, Some(page)) if !page.is_success() => {
            Err(format!("it returned {}", page.response.status))
        }
        (_, Some(page)) if page.response.is_truncated => Err("it is too large".to_owned()),
        (_, Some(page)) => document::parse(page.body())
            .and_then(|template| parse_resources(&site.collector, template)),
    };
    match result {
        Ok(resources) => Ok((site.collector, resources)),
        Err(cause) => Err(format!(
            "the template at {} cannot be read: {}",
            sanitize_text(&site.target),
            sanitize_text(cause)
        )),
    }
}

pub fn parse_resources(
    collector: &Collector,
    mut template: Value,
) -> Result<Vec<Resource>, String> {
    let Some(Value::Object(declarations)) = template.get_mut("Resources").map(Value::take) else {
        return Err("it has no Resources".to_owned());
    };
    if declarations.len() > MAX_RESOURCE_COUNT {
        collector.record_skipped(
            "Further resources",
            format_args!("a template may have at most {MAX_RESOURCE_COUNT}"),
        );
    }
    let mut resources = Vec::new();
    for (name, mut resource) in declarations.into_iter().take(MAX_RESOURCE_COUNT) {
        let Some(resource_type) = resource["Type"].as_str().map(String::from) else {
            collector.record_skipped(name, "it has no Type; loops and macros are not expanded");
            continue;
        };
        resources.push(Resource {
            resource_type,
            name,
            properties: resource["Properties"].take(),
            is_live: false,
        });
    }
    // SAM's `Globals.Function` is evaluated once, as a resource of its own.
    if let Some(properties) = template.pointer_mut("/Globals/Function").map(Value::take) {
        resources.push(Resource {
            resource_type: "AWS::Serverless::Function".to_owned(),
            name: "Globals".to_owned(),
            properties,
            is_live: false,
        });
    }
    Ok(resources)
}
