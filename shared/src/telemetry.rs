//! JSON log lines, with the request id and CloudWatch embedded metrics.
//!
//! No line holds a key, a token or a user's text. Other crates' events may quote a request, so they
//! are not logged.

use std::fmt;

use tracing::{Event, Level, Subscriber};
use tracing_serde::fields::AsMap;
use tracing_subscriber::{
    filter::Targets,
    fmt::{FmtContext, FormatEvent, FormatFields, MakeWriter, format::Writer},
    prelude::*,
    registry::LookupSpan,
};

use crate::{clock::Clock, prelude::*};

pub const NAMESPACE: &str = "Countersign";
/// The log fields that are metrics, with their units.
pub const METRICS: [(&str, &str); 6] = [
    ("Requests", "Count"),
    ("Refusals", "Count"),
    ("Latency", "Milliseconds"),
    ("Failures", "Count"),
    ("SealedRecords", "Count"),
    ("SealingDelay", "Milliseconds"),
];
/// The library names of the crates that log.
const LOG_TARGETS: [&str; 4] = ["shared", "domain", "api", "countersign"];

tokio::task_local! {
    static CURRENT_TRACE: Trace;
}

/// The id and the log summary of one request or event.
#[derive(Clone, Default)]
pub struct Trace {
    request_id: Arc<str>,
    summary: Arc<Mutex<Summary>>,
}

#[derive(Default)]
struct Summary {
    agent_id: Option<Uuid>,
    operation: Option<&'static str>,
    error: Option<Error>,
}

impl Trace {
    pub fn new(request_id: &str) -> Self {
        Self {
            request_id: request_id.into(),
            summary: Arc::default(),
        }
    }

    pub fn current() -> Self {
        CURRENT_TRACE.try_with(Self::clone).unwrap_or_default()
    }

    pub fn request_id(&self) -> &str {
        &self.request_id
    }

    /// Makes this the current trace while `future` runs.
    pub fn scope<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        CURRENT_TRACE.scope(self, future)
    }
}

pub fn record_call(agent_id: Option<Uuid>, operation: &'static str) {
    let trace = Trace::current();
    let mut summary = lock(&trace.summary);
    summary.agent_id = agent_id;
    summary.operation.get_or_insert(operation);
}

/// Keeps the request's first error for `log_response`. A server error replaces a client error.
pub fn record_error(error: &Error) {
    let is_server_error = |error: &Error| error.status().is_server_error();
    let trace = Trace::current();
    let mut summary = lock(&trace.summary);
    if summary
        .error
        .as_ref()
        .is_none_or(|first| is_server_error(error) && !is_server_error(first))
    {
        summary.error = Some(error.clone());
    }
}

/// Logs `error` if it is the server's. Call it only where the error is not passed on.
pub fn log_error(error: &Error) {
    match error {
        Error::Unavailable(_) => {
            tracing::error!(cause = error.format_sources(), "upstream failure")
        }
        Error::Internal(_) => tracing::error!(cause = error.format_sources(), "internal error"),
        Error::Conflict => tracing::warn!("write conflicts lasted until the retry timeout"),
        _ => {}
    }
}

/// Logs the current request's summary line, after its server error if it had one.
pub fn log_response(status: u16, latency: Duration) {
    let Summary {
        agent_id,
        operation,
        error,
    } = std::mem::take(&mut *lock(&Trace::current().summary));
    error.iter().for_each(log_error);
    tracing::info!(
        status,
        operation,
        error = error.as_ref().map(Error::code),
        agent_id = agent_id.map(tracing::field::display),
        Requests = 1,
        Refusals = u8::from(error.is_some_and(|error| error.status().is_client_error())),
        Latency = latency.as_micros() as f64 / 1e3,
        "answered",
    );
}

/// Logs events from `level` up. With a `stack`, CloudWatch reads the metrics under that name.
pub fn init_logging<W: for<'a> MakeWriter<'a> + Send + Sync + 'static>(
    writer: W,
    level: Level,
    stack: Option<String>,
) {
    let lines = tracing_subscriber::fmt::layer()
        .event_format(JsonFormat { stack })
        .with_writer(writer);
    let targets = Targets::new().with_targets(LOG_TARGETS.map(|target| (target, level)));
    tracing_subscriber::registry()
        .with(lines)
        .with(targets)
        .init();
}

struct JsonFormat {
    stack: Option<String>,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static>
    FormatEvent<S, N> for JsonFormat
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let now = Clock::default().now();
        let level = *event.metadata().level();
        let mut line = json!({ "timestamp": now, "level": level.as_str() });
        let _ = CURRENT_TRACE.try_with(|trace| line["request_id"] = trace.request_id().into());
        if let Ok(Value::Object(fields)) = serde_json::to_value(event.field_map()) {
            fields
                .into_iter()
                .for_each(|(name, value)| line[name] = value);
        }
        if level == Level::ERROR {
            line["Failures"] = 1.into();
        }
        if let Some(stack) = &self.stack {
            let metrics: Vec<_> = METRICS
                .iter()
                .filter(|(name, _)| line.get(name).is_some())
                .map(|(name, unit)| json!({ "Name": name, "Unit": unit }))
                .collect();
            let directive =
                json!({ "Namespace": NAMESPACE, "Dimensions": [["Stack"]], "Metrics": metrics });
            line["Stack"] = stack.as_str().into();
            line["_aws"] =
                json!({ "Timestamp": now.as_millis(), "CloudWatchMetrics": [directive] });
        }
        writeln!(writer, "{line}")
    }
}
