//! A local deployment of the function binaries, with the routes, environment variables, roles,
//! streams and schedules of `template.yaml`.

mod aws;
mod functions;
mod s3;
mod streams;

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

pub use aws::Aws;
use axum::Router;
use countersign::local::TABLE_PREFIX;
pub use functions::Functions;
use serde_json::json;
use tokio::task::JoinSet;

use crate::{
    client::Client,
    network::serve_on_loopback,
    process::{build_command, expect_stdout},
    template::{ACCOUNT, REGION, Template},
};

pub struct Stack {
    pub functions: Arc<Functions>,
    pub aws: Aws,
    pub url: String,
    cli_binary: PathBuf,
    _event_source_tasks: JoinSet<()>,
}

impl Stack {
    /// The function binaries must be in the same directory as `cli_binary`.
    pub async fn deploy(cli_binary: impl AsRef<Path>, template: Template) -> Self {
        let cli_binary = cli_binary.as_ref().to_owned();
        let template = Arc::new(template);
        let aws = Aws::start(template.clone()).await;
        let binary_directory = cli_binary.with_file_name("");
        let functions = Arc::new(Functions::new(
            template,
            binary_directory,
            aws.serve().await,
        ));
        let url =
            serve_on_loopback(Router::new().fallback_service(functions.build_service())).await;
        let _event_source_tasks = streams::start_event_sources(&aws, &functions).await;
        Self {
            functions,
            aws,
            url,
            cli_binary,
            _event_source_tasks,
        }
    }

    /// Builds a `countersign` command whose AWS credentials have every permission.
    pub fn build_command(&self, arguments: &[&str]) -> Command {
        let mut command = build_command(&self.cli_binary);
        command
            .args(arguments)
            .env("AWS_ENDPOINT_URL", &self.functions.aws_endpoint)
            .env("AWS_REGION", REGION);
        command.env("COUNTERSIGN_URL", &self.url);
        command
    }

    /// Runs `countersign <arguments> --stack`, and returns its standard output.
    pub fn run_operator_command(&self, arguments: &[&str]) -> String {
        expect_stdout(
            self.build_command(arguments)
                .args(["--stack", TABLE_PREFIX])
                .output()
                .unwrap(),
        )
    }

    pub fn sign_in_admin(&self, org: &str) -> Client {
        Client::from_service(
            self.functions.build_service(),
            "admin",
            &self.run_operator_command(&["token", "--org", org]),
        )
    }

    /// Stops every idle instance, so that the next invocation starts with empty caches.
    pub fn stop_function_processes(&self) {
        self.functions.stop_idle_instances();
    }

    /// Sends one schedule event to each scheduled function.
    pub async fn invoke_scheduled_functions(&self) {
        let event = json!({
            "version": "0", "id": uuid::Uuid::new_v4(), "detail-type": "Scheduled Event", "source": "aws.events", "account": ACCOUNT,
            "time": "2027-01-31T09:00:00Z", "region": REGION, "resources": ["arn:aws:events:us-east-1:123456789012:rule/sweep"], "detail": {},
        });
        for function in self
            .functions
            .template
            .functions
            .iter()
            .filter(|function| function.is_scheduled)
        {
            self.functions.invoke(&function.name, &event).await.unwrap();
        }
    }

    /// Returns the standard output and error of all functions.
    pub fn read_logs(&self) -> String {
        self.functions.read_logs()
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.read_logs()
                .lines()
                .filter(|line| !line.contains("\"INFO\""))
                .for_each(|line| eprintln!("{line}"));
        }
    }
}
