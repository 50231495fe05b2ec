//! A function's process behind a loopback Lambda Runtime API.

use std::{
    process::Command,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use axum::{
    Router,
    extract::{DefaultBodyLimit, Path},
    routing::{get, post},
};
use serde_json::Value;
use tokio::sync::{
    Mutex,
    mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
};
use uuid::Uuid;

use crate::{network::serve_on_loopback, process::ChildGuard, template::REGION};

/// Lambda's limit for both requests and responses.
const MAX_PAYLOAD_BYTES: usize = 6 << 20;

pub struct Lambda {
    process: ChildGuard,
    pub started_at: Instant,
    ready_at: Arc<OnceLock<Instant>>,
    event_sender: UnboundedSender<(Uuid, String)>,
    response_receiver: UnboundedReceiver<(String, String)>,
}

impl Lambda {
    /// Spawns `command` with the environment variables that Lambda sets.
    pub async fn start(mut command: Command) -> Self {
        let (event_sender, event_receiver) = unbounded_channel::<(Uuid, String)>();
        let (response_sender, response_receiver) = unbounded_channel();
        let event_receiver = Arc::new(Mutex::new(event_receiver));
        let ready_at = Arc::<OnceLock<Instant>>::default();
        let first_polled_at = ready_at.clone();
        let send_next_event = move || {
            first_polled_at.get_or_init(Instant::now);
            let event_receiver = event_receiver.clone();
            async move {
                let (request_id, event) =
                    event_receiver.lock().await.recv().await.unwrap_or_default();
                let headers = [
                    ("lambda-runtime-deadline-ms", "9999999999999"),
                    (
                        "lambda-runtime-invoked-function-arn",
                        "arn:aws:lambda:us-east-1:123456789012:function:test",
                    ),
                    ("content-type", "application/json"),
                ];
                (
                    headers,
                    [("lambda-runtime-aws-request-id", request_id.to_string())],
                    event,
                )
            }
        };
        let receive_response = move |Path((_, outcome)): Path<(String, String)>, body: String| {
            let _ = response_sender.send((outcome, body));
            std::future::ready(axum::http::StatusCode::ACCEPTED)
        };
        let routes = Router::new()
            .route("/2018-06-01/runtime/invocation/next", get(send_next_event))
            .route(
                "/2018-06-01/runtime/invocation/{id}/{outcome}",
                post(receive_response),
            );
        let runtime_api_url =
            serve_on_loopback(routes.layer(DefaultBodyLimit::max(MAX_PAYLOAD_BYTES))).await;
        command.envs([
            (
                "AWS_LAMBDA_RUNTIME_API",
                runtime_api_url.trim_start_matches("http://"),
            ),
            ("AWS_LAMBDA_FUNCTION_NAME", "test"),
            ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "256"),
            ("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST"),
            ("AWS_REGION", REGION),
            ("AWS_DEFAULT_REGION", REGION),
        ]);
        Self {
            started_at: Instant::now(),
            process: ChildGuard(command.spawn().unwrap()),
            ready_at,
            event_sender,
            response_receiver,
        }
    }

    /// The time from the process's start to its first poll for an event.
    pub fn init_duration(&self) -> Duration {
        *self.ready_at.get().unwrap() - self.started_at
    }

    pub fn process_id(&self) -> u32 {
        self.process.0.id()
    }

    /// Returns the function's response, or the error that it reported.
    pub async fn invoke(&mut self, event: &Value) -> Result<Value, String> {
        let event = event.to_string();
        assert!(event.len() <= MAX_PAYLOAD_BYTES);
        self.event_sender.send((Uuid::new_v4(), event)).unwrap();
        let response =
            tokio::time::timeout(Duration::from_secs(120), self.response_receiver.recv()).await;
        match response
            .expect("the function did not respond within 120 s")
            .unwrap()
        {
            (outcome, json) if outcome == "response" => Ok(serde_json::from_str(&json).unwrap()),
            (_, error) => Err(error),
        }
    }
}
