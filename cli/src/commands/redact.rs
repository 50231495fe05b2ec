//! `countersign redact`.

use domain::redactions::*;

use super::prelude::*;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct RedactCommand {
    /// The id of a finding, ticket, piece of evidence, call, approval, scan, assessment, agent, redaction or audit record
    record_id: Uuid,
    /// The fields to redact, such as title,note [default: all of its text]
    #[arg(long, value_delimiter = ',')]
    fields: Vec<String>,
    /// It is stored, so it should not repeat the text
    #[arg(long)]
    reason: String,
}

impl RedactCommand {
    pub async fn run(self) -> Result<()> {
        let client = Client::from_env()?;
        let Self {
            record_id,
            fields,
            reason,
        } = self;
        let mut redaction = client
            .call(
                &REDACT,
                &NewRedaction {
                    record_id,
                    fields,
                    reason,
                },
            )
            .await?;
        while redaction.status == RedactionStatus::Running {
            tokio::time::sleep(POLL_INTERVAL).await;
            redaction = client
                .call(
                    &GET_REDACTION,
                    &RedactionId {
                        redaction_id: redaction.id,
                    },
                )
                .await?;
        }
        print_line(format!(
            "Redacted in the {} {record_id}: {}.\nThe redaction's id is {}. It does not reach:\n  {}",
            redaction.record_kind.replace('_', " "),
            redaction.fields.join(", "),
            redaction.id,
            redaction.not_reached.join("\n  ")
        ))
    }
}
