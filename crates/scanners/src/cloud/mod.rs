//! The `cloud_config` scan: one set of rules, for live resources and for CloudFormation templates.

mod arn;
mod live;
mod policy;
mod property;
mod resource;
pub mod rules;
mod template;

use resource::Resource;

use crate::{Request, deadline::Deadline, prelude::*};

pub async fn scan(request: &Request) -> Result<ScanReport, String> {
    let deadline = Deadline::from_timeout(request.timeout);
    let target = request.target.trim();
    let (collector, resources) = if model::scan_target::is_cloud_id(target) {
        let collector = Collector::default();
        let resources = live::read_resources(request, deadline, &collector).await?;
        (collector, resources)
    } else {
        template::fetch_resources(request).await?
    };
    if deadline
        .run_bounded(evaluate_rules(&collector, target, &resources))
        .await
        .is_none()
    {
        collector.record_skipped("The remaining resources", "the scan timed out");
    }
    Ok(collector.into_report())
}

async fn evaluate_rules(collector: &Collector, target: &str, resources: &[Resource]) {
    let mut types_without_rules = BTreeSet::new();
    for resource in resources {
        let resource_type = &resource.resource_type;
        let rules: Vec<_> = rules::list_rules()
            .filter(|rule| rule.applies_to(resource_type))
            .collect();
        if rules.is_empty() {
            types_without_rules.insert(resource_type.as_str());
        }
        for rule in rules {
            if let Some(evidence) = rule.find_violation(resource, resources) {
                collector.record_finding(
                    &rule.check,
                    &format!("{resource_type} {}", resource.name),
                    target,
                    evidence,
                );
            }
        }
        // Yields so that `run_bounded` can check the deadline.
        tokio::task::yield_now().await;
    }
    if !types_without_rules.is_empty() {
        collector.record_note(format_args!(
            "No rule applies to {}",
            types_without_rules.iter().join(", ")
        ));
    }
}
