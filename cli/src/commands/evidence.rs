//! `countersign evidence`.

use std::{fs, fs::File};

use domain::{evidence::*, files::*};
use model::{
    files::{assign_file_names, compute_checksums},
    frameworks::ControlStatus,
};

use super::{list_options::ListOptions, prelude::*};
use crate::client::deserialize_output;

#[derive(Subcommand)]
pub enum EvidenceCommand {
    /// Submit evidence with up to 20 files of up to 50 MB each, and print its id
    Add(Box<AddArguments>),
    /// List evidence, newest first
    List {
        /// pending, accepted, rejected, expired or withdrawn
        #[arg(long)]
        status: Option<EvidenceStatus>,
        /// Such as soc2:CC6.1
        #[arg(long, value_name = "ID")]
        control: Option<String>,
        #[command(flatten)]
        options: ListOptions,
        /// Print JSON, for scripts
        #[arg(long)]
        json: bool,
    },
    /// Show a piece of evidence, with its text and files
    Show { id: Uuid },
    /// Accept or reject pending evidence
    Review {
        id: Uuid,
        /// accept or reject
        decision: ReviewDecision,
        #[arg(long)]
        reason: Option<String>,
    },
    /// Save the files of a piece of evidence, and check their hashes
    Download {
        id: Uuid,
        /// It is created if it is missing. No file in it is replaced
        #[arg(long, value_name = "DIR")]
        output: PathBuf,
    },
}

#[derive(Args)]
pub struct AddArguments {
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// One or more controls, such as soc2:CC6.1. Name the files before this option
    #[arg(long, value_name = "ID", required = true, num_args = 1.., value_delimiter = ',')]
    control: Vec<String>,
    #[arg(long)]
    title: String,
    /// The status that it supports: implemented, partial, not_implemented or not_applicable
    #[arg(long)]
    status: ControlStatus,
    /// The evidence as text, or a description of the files
    #[arg(long, default_value = "")]
    content: String,
    #[arg(long, value_name = "TIME")]
    collected_at: Option<Time>,
    #[arg(long, value_name = "TIME")]
    expires_at: Option<Time>,
    /// public, internal, confidential or restricted
    #[arg(long)]
    classification: Option<Classification>,
}

impl EvidenceCommand {
    pub async fn run(self) -> Result<()> {
        let client = Client::from_env()?;
        match self {
            Self::Add(arguments) => add_evidence(&client, *arguments).await,
            Self::List {
                status,
                control,
                options,
                json,
            } => {
                let query = EvidenceQuery {
                    status,
                    control_id: control,
                    ..EvidenceQuery::default()
                };
                options
                    .print_list(
                        &client,
                        &LIST_EVIDENCE,
                        json!(query),
                        &["status", "control_ids", "proposed_status", "title"],
                        json,
                    )
                    .await
            }
            Self::Show { id } => print_fields(json!(
                client
                    .call(&GET_EVIDENCE, &EvidenceId { evidence_id: id })
                    .await?
            )),
            Self::Review {
                id,
                decision,
                reason,
            } => {
                let evidence = client
                    .call(
                        &REVIEW_EVIDENCE,
                        &EvidenceReview {
                            evidence_id: id,
                            decision,
                            reason,
                        },
                    )
                    .await?;
                print_line(format!("The evidence is {}.", evidence.status))
            }
            Self::Download { id, output } => download_evidence(&client, id, &output).await,
        }
    }
}

fn validate_file(path: &Path) -> Result<()> {
    let metadata = fs::metadata(path)?;
    ensure!(metadata.is_file(), "it is not a file");
    ensure!(
        metadata.len() <= MAX_FILE_BYTES,
        "it has {} bytes, and a file may have at most {} MB",
        metadata.len(),
        MAX_FILE_BYTES >> 20
    );
    Ok(())
}

async fn upload_file(client: &Client, path: &Path) -> Result<Uuid> {
    let sha256 = compute_checksums(File::open(path)?)?.sha256;
    let Upload { file_id, form } = client.call(&START_UPLOAD, &NewUpload::default()).await?;
    client.upload_file(form, path).await?;
    let name = path
        .file_name()
        .map(|name| name.to_string_lossy().into_owned());
    Ok(client
        .call(
            &FINISH_UPLOAD,
            &UploadCompletion {
                file_id,
                name,
                sha256: Some(sha256),
            },
        )
        .await?
        .id)
}

async fn add_evidence(client: &Client, arguments: AddArguments) -> Result<()> {
    ensure!(
        arguments.files.len() <= MAX_FILE_COUNT,
        "a piece of evidence may have at most {MAX_FILE_COUNT} files"
    );
    for path in &arguments.files {
        validate_file(path).with_context(|| path.display().to_string())?;
    }
    let mut files = Vec::new();
    for path in &arguments.files {
        files.push(
            upload_file(client, path)
                .await
                .with_context(|| path.display().to_string())?,
        );
    }
    let evidence = NewEvidence {
        control_id: arguments.control,
        title: arguments.title,
        proposed_status: arguments.status,
        content: arguments.content,
        url: None,
        files,
        collected_at: arguments.collected_at,
        expires_at: arguments.expires_at,
        classification: arguments.classification,
    };
    let response = client
        .call_untyped(&SUBMIT_EVIDENCE, json!(evidence))
        .await?;
    if let Some(approval_id) = response["approval_id"].as_str() {
        bail!("the evidence is not submitted until an admin approves the request {approval_id}");
    }
    let SubmittedEvidence {
        evidence,
        suggested_controls,
    } = deserialize_output(response)?;
    let format_suggestion = |control: &SuggestedControl| {
        format!(
            "{}{}",
            control.control_id,
            if control.model_labelled { "*" } else { "" }
        )
    };
    if !suggested_controls.is_empty() {
        let suggestions =
            Vec::from_iter(suggested_controls.iter().map(format_suggestion)).join(", ");
        eprintln!(
            "It may also support these controls (* model-labelled): {}",
            crate::terminal::escape_control_chars(&suggestions)
        );
    }
    print_line(evidence.id)
}

async fn download_evidence(
    client: &Client,
    evidence_id: Uuid,
    output_directory: &Path,
) -> Result<()> {
    let files = client
        .call(&GET_EVIDENCE, &EvidenceId { evidence_id })
        .await?
        .files;
    ensure!(!files.is_empty(), "this evidence has no files");
    fs::create_dir_all(output_directory)
        .with_context(|| format!("cannot create {}", output_directory.display()))?;
    for (file, name) in files.iter().zip(assign_file_names(
        files.iter().map(|file| file.name.as_str()),
    )) {
        let path = output_directory.join(name);
        if let Ok(existing) = File::open(&path) {
            ensure!(
                compute_checksums(existing)?.sha256 == file.sha256,
                "{} exists with other content; pass a different --output",
                path.display()
            );
        } else {
            let download = client
                .call(
                    &DOWNLOAD_EVIDENCE_FILE,
                    &EvidenceFileId {
                        evidence_id,
                        file_id: file.id,
                    },
                )
                .await?;
            let partial_file = client
                .download_file(&download.url, output_directory)
                .await?;
            ensure!(
                compute_checksums(partial_file.reopen()?)?.sha256 == file.sha256,
                "the download of {} does not match its SHA-256",
                path.display()
            );
            partial_file.persist_noclobber(&path)?;
        }
        print_line(path.display())?;
    }
    Ok(())
}
