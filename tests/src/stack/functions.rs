//! The stack's Lambda functions, each as a pool of local processes.

use std::{
    collections::HashMap,
    convert::Infallible,
    fs::{self, File},
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex},
};

use api::http::Service;
use axum::{extract::Request, response::Response};
use serde_json::Value;
use tempfile::TempDir;

use crate::{api_gateway, json::as_string, runtime::Lambda, template::Template};

pub struct Functions {
    pub template: Arc<Template>,
    pub(super) aws_endpoint: String,
    binary_directory: PathBuf,
    log_directory: TempDir,
    /// By function name.
    idle_instances: Mutex<HashMap<String, Vec<Lambda>>>,
}

impl Functions {
    pub(super) fn new(
        template: Arc<Template>,
        binary_directory: PathBuf,
        aws_endpoint: String,
    ) -> Self {
        Self {
            template,
            aws_endpoint,
            binary_directory,
            log_directory: TempDir::new().unwrap(),
            idle_instances: Mutex::default(),
        }
    }

    /// Like Lambda, starts a new instance if none is idle.
    pub async fn invoke(&self, name: &str, event: &Value) -> Result<Value, String> {
        let idle_instance = self
            .idle_instances
            .lock()
            .unwrap()
            .entry(name.to_owned())
            .or_default()
            .pop();
        let mut lambda = match idle_instance {
            Some(lambda) => lambda,
            None => Lambda::start(self.build_command(name)).await,
        };
        let response = lambda.invoke(event).await;
        self.idle_instances
            .lock()
            .unwrap()
            .entry(name.to_owned())
            .or_default()
            .push(lambda);
        response
    }

    fn build_command(&self, name: &str) -> Command {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.log_directory.path().join(name))
            .unwrap();
        let variables = &self.template.find_function(name).unwrap().variables;
        let mut command = Command::new(self.binary_directory.join(name));
        command
            .env_clear()
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        command.envs(
            variables
                .iter()
                .map(|(name, value)| (name, as_string(value))),
        );
        command.envs([
            ("AWS_ACCESS_KEY_ID", name),
            ("AWS_SECRET_ACCESS_KEY", "unused"),
            ("AWS_SESSION_TOKEN", "unused"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_ENDPOINT_URL", &self.aws_endpoint),
        ]);
        command
    }

    async fn handle_request(self: Arc<Self>, request: Request) -> Result<Response, Infallible> {
        let (parts, body) = request.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        let event = api_gateway::build_event(&parts, &body);
        let function = self
            .template
            .find_function_for_route(parts.method.as_str(), parts.uri.path());
        let payload = self.invoke(&function.name, &event).await.unwrap();
        Ok(api_gateway::parse_response(&payload))
    }

    /// Routes each request to its function, as API Gateway does.
    pub(super) fn build_service(self: &Arc<Self>) -> Service {
        let functions = self.clone();
        Service::new(tower::service_fn(move |request| {
            functions.clone().handle_request(request)
        }))
    }

    pub(super) fn stop_idle_instances(&self) {
        self.idle_instances.lock().unwrap().clear();
    }

    pub(super) fn read_logs(&self) -> String {
        let files = fs::read_dir(self.log_directory.path()).unwrap();
        files
            .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
            .collect()
    }
}
