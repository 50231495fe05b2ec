//! Runs a function on Lambda.

use aws_lambda_events::sns::SnsRecord;
use axum::{Router, body::Body, extract::Request};
use lambda_http::request::RequestContext;
pub use lambda_runtime::Error;
use lambda_runtime::LambdaEvent;
use model::egress_policy::EgressPolicy;
use rustls_pki_types::{CertificateDer, pem::PemObject};
use serde::{Deserialize, de::DeserializeOwned};
use shared::{
    auth::Fingerprint,
    engine::{App, jobs},
    store::{Queue, Store, Tables, connection},
    telemetry::{self, Trace},
};
use tower::ServiceExt;

use crate::{
    http::{RequestId, Service, build_service},
    registry::build_app,
};

/// Returns the stack's name.
pub fn init_logging() -> Result<String, Error> {
    let stack = connection::require_variable("TABLE_PREFIX")?;
    telemetry::init_logging(std::io::stdout, tracing::Level::INFO, Some(stack.clone()));
    Ok(stack)
}

/// Starts logging, and builds the app from the environment.
pub fn init_app() -> Result<App, Error> {
    let store = Store::new(
        &connection::load_config("DYNAMODB")?,
        Tables::with_prefix(&init_logging()?),
    );
    Ok(build_app(
        store,
        Default::default(),
        EgressPolicy::from_env()?,
    ))
}

/// Responds to API Gateway's events.
pub async fn serve_routes(routes: Router<App>, app: App) -> Result<(), Error> {
    if connection::is_behind_tls("DYNAMODB") {
        app.store.warm_connections().await;
    }
    run_service(build_service(routes, app)).await
}

pub async fn run_service(service: Service) -> Result<(), Error> {
    lambda_http::run(service.map_request(convert_request)).await
}

/// Adds Lambda's request id and the fingerprint of the client certificate as extensions.
pub fn convert_request(mut request: lambda_http::Request) -> Request {
    if let Some(request_id) = request
        .extensions()
        .get::<lambda_runtime::Context>()
        .map(|context| context.request_id.clone())
    {
        request.extensions_mut().insert(RequestId(request_id));
    }
    if let Some(fingerprint) = hash_client_certificate(&request) {
        request.extensions_mut().insert(fingerprint);
    }
    request.map(Body::new)
}

/// Only API Gateway can put a certificate in the request context. No header is read.
fn hash_client_certificate(request: &lambda_http::Request) -> Option<Fingerprint> {
    let RequestContext::ApiGatewayV2(context) = request.extensions().get()? else {
        return None;
    };
    let pem = context
        .authentication
        .as_ref()?
        .client_cert
        .as_ref()?
        .client_cert_pem
        .as_ref()?;
    CertificateDer::from_pem_slice(pem.as_bytes())
        .ok()
        .map(|der| Fingerprint::from_der(&der))
}

#[derive(Deserialize)]
struct Event<R> {
    #[serde(rename = "Records")]
    records: Option<Vec<R>>,
}

/// Runs `handler` on the records of each stream or SNS event, and on `None` for a schedule's event.
pub async fn handle_events<R: DeserializeOwned, F: Future<Output = shared::Result<()>>>(
    handler: impl Fn(Option<Vec<R>>) -> F,
) -> Result<(), Error> {
    let handler = &handler;
    let service = lambda_runtime::service_fn(|event: LambdaEvent<Event<R>>| {
        let handle = async {
            handler(event.payload.records)
                .await
                .inspect_err(telemetry::log_error)
                .map_err(Error::from)
        };
        Trace::new(&event.context.request_id).scope(Box::pin(handle))
    });
    lambda_runtime::run(service).await
}

/// Runs the jobs in each SNS event. On the schedule's event, runs all that are due in `queue`.
pub async fn run_worker(app: App, queue: Queue) -> Result<(), Error> {
    handle_events(async |records: Option<Vec<SnsRecord>>| {
        let Some(records) = records else {
            return jobs::sweep_queue(&app, queue).await;
        };
        let jobs = records
            .iter()
            .map(|record| serde_json::from_str(&record.sns.message));
        jobs::run_jobs(&app, jobs.collect::<Result<_, _>>()?).await;
        Ok(())
    })
    .await
}

/// Reads an attribute of an item in a stream record.
pub fn get_string_attribute<'a>(image: &'a serde_dynamo::Item, name: &str) -> Option<&'a str> {
    match image.get(name)? {
        serde_dynamo::AttributeValue::S(text) => Some(text),
        _ => None,
    }
}
