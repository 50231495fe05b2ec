//! `countersign finding`.

use api::export::Column;
use domain::{findings::*, ownership::Ownership};
use model::observation::Severity;

use super::{finding_filter::FindingFilterArguments, list_options::ListOptions, prelude::*};
use crate::table::format_rows;

const MAX_BULK_ID_COUNT: usize = 100;

#[derive(Args)]
pub struct FindingCommand {
    #[command(subcommand)]
    action: Action,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Search and filter findings
    List {
        #[command(flatten)]
        filter: FindingFilterArguments,
        /// created_at, severity or due_at
        #[arg(long)]
        sort: Option<FindingSort>,
        #[command(flatten)]
        options: ListOptions,
    },
    /// Count findings by rule_id, source, severity or assignee
    Summary {
        #[arg(long, value_name = "FIELD")]
        group_by: GroupBy,
        #[command(flatten)]
        filter: FindingFilterArguments,
    },
    /// Show a finding, with its notes
    Show { id: Uuid },
    /// Make the same change to one or more findings
    Update(Update),
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true).args([
    "status", "resolution", "duplicate_of", "severity", "assignee", "external_url", "note", "accepted_until", "confirm_claim", "reject_claim",
]))]
struct Update {
    #[arg(required = true, value_name = "ID")]
    ids: Vec<Uuid>,
    /// open, in_progress, resolved or accepted
    #[arg(long)]
    status: Option<FindingStatus>,
    /// fixed, false_positive or duplicate
    #[arg(long)]
    resolution: Option<RequestedResolution>,
    #[arg(long, value_name = "ID")]
    duplicate_of: Option<Uuid>,
    #[arg(long)]
    severity: Option<Severity>,
    #[command(flatten)]
    ownership: OwnershipArguments,
    #[arg(long)]
    note: Option<String>,
    /// With --status accepted and a --note: the date on which they reopen
    #[arg(long, value_name = "DATE")]
    accepted_until: Option<Time>,
    /// Countersign all their pending claims
    #[arg(long, requires = "as_of")]
    confirm_claim: bool,
    /// Reject their pending claims
    #[arg(long)]
    reject_claim: bool,
    /// With --confirm-claim or --reject-claim: the time that `inbox` printed; the update fails if a claim is newer
    #[arg(long, value_name = "TIME")]
    as_of: Option<Time>,
}

#[derive(Args, Clone)]
pub struct OwnershipArguments {
    /// Who works on it; an empty string clears it
    #[arg(long)]
    assignee: Option<String>,
    /// Where the work is tracked; an empty string clears it
    #[arg(long, value_name = "URL")]
    external_url: Option<String>,
}

impl From<OwnershipArguments> for Ownership {
    fn from(
        OwnershipArguments {
            assignee,
            external_url,
        }: OwnershipArguments,
    ) -> Self {
        Self {
            assignee,
            external_url,
        }
    }
}

impl FindingCommand {
    pub async fn run(self) -> Result<()> {
        let client = Client::from_env()?;
        match self.action {
            Action::List {
                filter,
                sort,
                options,
            } => {
                let query = FindingQuery {
                    filter: filter.into(),
                    sort,
                    ..FindingQuery::default()
                };
                let default_fields = [
                    "severity",
                    "status",
                    "resolution",
                    "rule_id",
                    "assignee",
                    "location",
                    "resource",
                    "title",
                ];
                options
                    .print_list(
                        &client,
                        &LIST_FINDINGS,
                        json!(query),
                        &default_fields,
                        self.json,
                    )
                    .await
            }
            Action::Summary { group_by, filter } => {
                let query = GroupQuery {
                    group_by,
                    filter: filter.into(),
                    paging: Paging::first(MAX_PAGE_ITEMS),
                };
                let groups = client.list_all(&SUMMARIZE_FINDINGS, &query).await?;
                let total: u64 = groups.iter().map(|group| group.count).sum();
                print_line(match self.json {
                    true => json!({ "total": total, "groups": groups }).to_string(),
                    false if groups.is_empty() => "Nothing matches.".to_owned(),
                    false => format_table(&groups, &columns!(FindingGroup: count, value)),
                })
            }
            Action::Show { id } => match client
                .call(&GET_FINDING, &FindingId { finding_id: id })
                .await?
            {
                finding if self.json => print_line(json!(finding)),
                finding => print_finding(finding),
            },
            Action::Update(update) => update.send(&client, self.json).await,
        }
    }
}

pub fn format_claim(finding: &FindingView, claim: &ClaimView) -> String {
    let value = &claim.value;
    match (claim.field, finding.duplicate_of) {
        (ClaimedField::Status, Some(original_id)) => format!("resolve as {value} of {original_id}"),
        (ClaimedField::Status, None) => format!("resolve as {value}"),
        (ClaimedField::Severity, _) => {
            format!("change severity from {} to {value}", finding.severity)
        }
        (ClaimedField::ControlId, _) => format!("unlink {value}"),
    }
}

fn print_finding(mut finding: FindingView) -> Result<()> {
    let notes = finding.notes.take().unwrap_or_default();
    let claims = std::mem::take(&mut finding.claims);
    let claim_rows = claims.iter().map(|claim| {
        vec![
            format_claim(&finding, claim),
            claim.made.by.id.clone(),
            claim.made.at.to_string(),
        ]
    });
    let claim_table = format_rows(&["change", "by", "at"], claim_rows);
    print_fields(json!(FindingView {
        note: None,
        ..finding
    }))?;
    if !claims.is_empty() {
        print_line(format!("\nClaims:\n{claim_table}"))?;
    }
    for note in notes {
        print_line(format!(
            "\nNote by {}, {}:\n{}",
            escape_control_chars(&note.by.id),
            note.at,
            note.text
        ))?;
    }
    Ok(())
}

impl Update {
    async fn send(self, client: &Client, is_json: bool) -> Result<()> {
        let mut results = Vec::new();
        for ids in self.ids.chunks(MAX_BULK_ID_COUNT) {
            let update = FindingUpdate {
                target: FindingIds {
                    finding_ids: ids.to_vec(),
                },
                status: self.status,
                resolution: self.resolution,
                duplicate_of: self.duplicate_of,
                severity: self.severity,
                ownership: self.ownership.clone().into(),
                note: self.note.clone(),
                accepted_until: self.accepted_until,
                confirm_claim: self.confirm_claim,
                reject_claim: self.reject_claim,
                as_of: self.as_of,
                ..FindingUpdate::default()
            };
            results.extend(client.call(&UPDATE_FINDINGS, &update).await?.results);
        }
        let failed_count = results
            .iter()
            .filter(|result| result.error.is_some())
            .count();
        if is_json {
            print_line(json!(FindingResults {
                results,
                failed_count
            }))?;
        } else {
            let error = Column {
                name: "error",
                format_cell: |result: &FindingResult| {
                    result
                        .error
                        .as_ref()
                        .map_or_default(|error| error.message.clone())
                },
            };
            let [id, outcome, status] = columns!(FindingResult: finding_id, outcome, status);
            print_line(format_table(&results, &[id, outcome, status, error]))?;
        }
        ensure!(failed_count == 0, "{failed_count} of the updates failed");
        Ok(())
    }
}
