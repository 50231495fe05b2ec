//! The options that select findings.

use domain::findings::{FindingFilter, FindingStatus, Resolution};
use model::observation::Severity;

use super::{prelude::*, time_arguments::parse_time};

#[derive(Args)]
pub struct FindingFilterArguments {
    /// Words of the title, rule, CWE, location or resource, such as a CVE or a file name
    #[arg(long, short, value_name = "WORDS")]
    query: Option<String>,
    /// Such as critical,high
    #[arg(long, value_delimiter = ',')]
    severity: Vec<Severity>,
    /// Any of open, in_progress, resolved and accepted
    #[arg(long, value_delimiter = ',')]
    status: Vec<FindingStatus>,
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    #[arg(long, value_name = "ID")]
    control: Option<String>,
    #[arg(long, value_name = "ID", alias = "rule-id")]
    rule: Option<String>,
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    #[arg(long, value_name = "ID", alias = "assessment-id")]
    assessment: Option<Uuid>,
    /// fixed, false_positive, duplicate, no_longer_reported or recalled
    #[arg(long)]
    resolution: Option<Resolution>,
    /// An assignee, or none
    #[arg(long)]
    assignee: Option<String>,
    /// Only findings that are open after their due date
    #[arg(long)]
    overdue: bool,
    /// A time, a date (UTC), or a duration before now, such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    updated_since: Option<Time>,
    /// Only findings with a claim that awaits a second signature
    #[arg(long)]
    awaiting_countersign: bool,
}

impl From<FindingFilterArguments> for FindingFilter {
    fn from(arguments: FindingFilterArguments) -> Self {
        Self {
            query: arguments.query,
            severity: arguments.severity,
            status: arguments.status,
            source: arguments.source,
            control_id: arguments.control,
            rule_id: arguments.rule,
            tool: arguments.tool,
            assessment_id: arguments.assessment,
            resolution: arguments.resolution,
            assignee: arguments.assignee,
            overdue: arguments.overdue.then_some(true),
            updated_since: arguments.updated_since,
            awaiting_countersign: arguments.awaiting_countersign,
            alerted_in: None,
        }
    }
}
