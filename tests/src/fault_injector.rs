//! An HTTP connector in front of the embedded store. It injects the faults that a test selects,
//! and checks each request against the calling function's IAM role in `template.yaml`.

use std::{
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture},
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
};
use aws_smithy_types::body::SdkBody;
use aws_types::SdkConfig;
use axum::{
    Router,
    body::{Body, Bytes},
    extract::DefaultBodyLimit,
    http::{HeaderMap, StatusCode},
};
use countersign::local::EmbeddedStore;
use serde_json::{Value, json};
use shared::{store::connection, telemetry::Trace};

use crate::{
    network::{build_http_client, serve_on_loopback},
    template::{REGION, TEMPLATE, list_required_permissions},
};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    None,
    Throttle,
    ServerError,
    Unreachable,
    /// Applies the request after this delay, even if the client has timed out.
    Delay(Duration),
    /// Cancels a transaction with `TransactionConflict`.
    Conflict,
    /// Applies the request, then resets the connection.
    DropResponse,
    /// A batch processes only its first item, and a query returns one item per page.
    PartialBatch,
    /// Never applies the request and never responds, as if the process had crashed before sending it.
    HangBeforeWrite,
    /// Applies the request and never responds, as if the process had crashed after sending it.
    HangAfterWrite,
}

/// Tells the proxy which function makes a request, so that it can check that function's role.
const FUNCTION_HEADER: &str = "x-test-function";

#[derive(Debug)]
struct ProxyConnector(reqwest::Client);

impl HttpConnector for ProxyConnector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let request = self
            .0
            .post(request.uri())
            .header(
                "x-amz-target",
                request.headers().get("x-amz-target").unwrap(),
            )
            .header(FUNCTION_HEADER, Trace::current().request_id())
            .body(request.body().bytes().unwrap().to_vec());
        HttpConnectorFuture::new(async move {
            let to_connector_error = |error: reqwest::Error| ConnectorError::io(error.into());
            let response = request.send().await.map_err(to_connector_error)?;
            let status = response.status().into();
            Ok(HttpResponse::new(
                status,
                response.bytes().await.map_err(to_connector_error)?.into(),
            ))
        })
    }
}

type FaultRule = Box<dyn FnMut(&str, &Value) -> Fault + Send>;

#[derive(Clone)]
pub struct FaultInjector {
    store: EmbeddedStore,
    rule: Arc<Mutex<FaultRule>>,
}

impl FaultInjector {
    /// `rule` receives each request's DynamoDB operation name and body, and returns the fault to inject.
    pub fn new(
        store: &EmbeddedStore,
        rule: impl FnMut(&str, &Value) -> Fault + Send + 'static,
    ) -> Self {
        Self {
            store: store.clone(),
            rule: Arc::new(Mutex::new(Box::new(rule))),
        }
    }

    /// Serves the injector as a loopback proxy, and returns an SDK configuration that uses it.
    pub async fn serve(self) -> SdkConfig {
        let handler = move |headers: HeaderMap, body: Bytes| {
            let injector = self.clone();
            let target = headers["x-amz-target"].to_str().unwrap().to_owned();
            let function_name = headers
                .get(FUNCTION_HEADER)
                .map_or("", |name| name.to_str().unwrap())
                .to_owned();
            // A separate task continues after the client disconnects.
            let task = tokio::spawn(async move {
                injector
                    .handle_request(&function_name, &target, &body)
                    .await
            });
            async {
                let abort_response = |reset| {
                    (
                        StatusCode::OK,
                        Body::from_stream(futures::stream::iter([Err::<Bytes, _>(reset)])),
                    )
                };
                task.await
                    .unwrap()
                    .map_or_else(abort_response, |(status, json)| (status, json.into()))
            }
        };
        let url = serve_on_loopback(
            Router::new()
                .fallback(handler)
                .layer(DefaultBodyLimit::disable()),
        )
        .await;
        connection::build_config(
            REGION.to_owned(),
            None,
            Some(url),
            connection::wrap_connector(ProxyConnector(build_http_client())),
        )
    }

    async fn handle_request(
        &self,
        function_name: &str,
        target: &str,
        body: &[u8],
    ) -> Result<(StatusCode, String), ConnectorError> {
        let operation = target.rsplit('.').next().unwrap();
        let mut request = serde_json::from_slice(body).unwrap();
        if let Some(function) = TEMPLATE.find_function(function_name) {
            for permission in list_required_permissions(operation, &request) {
                assert!(
                    function.find_grant(&permission).is_some(),
                    "the role of {} lacks {permission:?}",
                    function.name
                );
            }
        }
        let fault = (self.rule.lock().unwrap())(operation, &request);
        let reject_request = |body: Value| Ok((StatusCode::BAD_REQUEST, body.to_string()));
        let mut unprocessed = None;
        match (&fault, operation) {
            (Fault::Throttle, _) => {
                return reject_request(
                    json!({ "__type": "ProvisionedThroughputExceededException" }),
                );
            }
            (Fault::Conflict, "TransactWriteItems") => {
                return reject_request(json!({
                    "__type": "TransactionCanceledException",
                    "CancellationReasons": [{ "Code": "TransactionConflict" }],
                }));
            }
            (Fault::ServerError, _) => {
                return Ok((
                    StatusCode::INTERNAL_SERVER_ERROR,
                    json!({ "__type": "InternalServerError" }).to_string(),
                ));
            }
            (Fault::Unreachable, _) => {
                return Err(ConnectorError::io("the connection was refused".into()));
            }
            (Fault::Delay(delay), _) => tokio::time::sleep(*delay).await,
            (Fault::HangBeforeWrite, _) => std::future::pending().await,
            (Fault::PartialBatch, "Query") => request["Limit"] = 1.into(),
            (Fault::PartialBatch, "BatchGetItem" | "BatchWriteItem") => {
                unprocessed = split_batch(&mut request)
            }
            _ => {}
        }
        let (status, response) = self
            .store
            .handle_request(operation, request.to_string())
            .await;
        match (fault, unprocessed) {
            (Fault::DropResponse, _) => Err(ConnectorError::io("the connection was reset".into())),
            (Fault::HangAfterWrite, _) => std::future::pending().await,
            (_, Some(remaining_items)) => {
                let mut response: Value = serde_json::from_str(&response).unwrap();
                response[if operation == "BatchGetItem" {
                    "UnprocessedKeys"
                } else {
                    "UnprocessedItems"
                }] = remaining_items;
                Ok((status, response.to_string()))
            }
            _ => Ok((status, response)),
        }
    }
}

/// Truncates the batch in `request` to its first item, and returns the unprocessed items.
fn split_batch(request: &mut Value) -> Option<Value> {
    fn get_items(tables: &mut Value) -> &mut Vec<Value> {
        let table = tables.as_object_mut().unwrap().values_mut().next().unwrap();
        if table.is_array() {
            table.as_array_mut().unwrap()
        } else {
            table["Keys"].as_array_mut().unwrap()
        }
    }
    let mut remaining_items = request["RequestItems"].clone();
    get_items(&mut request["RequestItems"]).truncate(1);
    get_items(&mut remaining_items).remove(0);
    (!get_items(&mut remaining_items).is_empty()).then_some(remaining_items)
}

impl fmt::Debug for FaultInjector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FaultInjector")
    }
}

impl HttpConnector for FaultInjector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let injector = self.clone();
        HttpConnectorFuture::new(async move {
            let (status, json) = injector
                .handle_request(
                    Trace::current().request_id(),
                    request.headers().get("x-amz-target").unwrap(),
                    request.body().bytes().unwrap(),
                )
                .await?;
            Ok(HttpResponse::new(status.into(), SdkBody::from(json)))
        })
    }
}
