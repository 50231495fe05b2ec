//! `countersign policy`.

use domain::policies::*;
use model::policy::PolicyMode;

use super::{prelude::*, text_file::read_text_file};

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Create or replace a policy from a Cedar file
    Set {
        name: String,
        file: PathBuf,
        /// enforce or log_only [default: its current mode, or enforce]
        #[arg(long)]
        mode: Option<PolicyMode>,
    },
    /// List the policies
    List,
    /// Print a policy's Cedar text
    Show { name: String },
    /// Delete a policy
    Remove { name: String },
}

impl PolicyCommand {
    pub async fn run(self) -> Result<()> {
        let client = Client::from_env()?;
        print_line(match self {
            Self::Set { name, file, mode } => {
                let policy = client
                    .call(
                        &PUT_POLICY,
                        &NewPolicy {
                            name,
                            cedar: read_text_file(&file)?.replace("\r\n", "\n"),
                            mode,
                        },
                    )
                    .await?;
                format!("{} is saved, in mode {}.", policy.name, policy.mode)
            }
            Self::List => match client.list_all(&LIST_POLICIES, &Paging::default()).await? {
                policies if policies.is_empty() => "There is no policy.".to_owned(),
                policies => format_table(&policies, &columns!(Policy: name, mode, updated.at)),
            },
            Self::Show { name } => client.call(&GET_POLICY, &PolicyName { name }).await?.cedar,
            Self::Remove { name } => format!(
                "{} is deleted.",
                client
                    .call(&DELETE_POLICY, &PolicyName { name })
                    .await?
                    .name
            ),
        })
    }
}
