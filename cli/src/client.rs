//! The REST client. It derives each request from the route of an operation.

use std::{collections::BTreeMap, env};

use api::http::{BASE_PATH, REQUEST_ID_HEADER};
use model::{objects::UploadForm, text::to_plain_text};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url, header, redirect::Policy};
use serde_json::Map;
use shared::{
    engine::{Route, TypedOperation},
    paging::Page,
};

use crate::{
    prelude::*,
    workload::{REQUEST_URL_VARIABLE, fetch_workload_token},
};

/// The largest `limit` that a list operation accepts.
pub const MAX_PAGE_ITEMS: usize = 200;
const DEFAULT_URL: &str = "http://127.0.0.1:9000";
const REQUEST_TIMEOUT: Duration = Duration::from_mins(2);
const TRANSFER_TIMEOUT: Duration = Duration::from_hours(6);
/// An access token lasts 15 minutes.
const WORKLOAD_TOKEN_TTL: Duration = Duration::from_mins(10);
const MAX_ATTEMPTS: usize = 10;

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base_url: Url,
    /// `None` in GitHub Actions, where `workload_token` is used.
    token: Option<String>,
    workload_token: std::sync::Arc<secrets::Cached<String>>,
}

/// `COUNTERSIGN_URL`, without the API's path.
pub fn read_root_url() -> String {
    let url = env::var("COUNTERSIGN_URL").unwrap_or_else(|_| DEFAULT_URL.to_owned());
    url.trim()
        .trim_end_matches('/')
        .trim_end_matches(BASE_PATH)
        .to_owned()
}

/// The `error` object of a response.
#[derive(Debug, Deserialize, thiserror::Error)]
#[error("{message} ({code}){request_id_suffix}")]
pub struct ApiError {
    code: String,
    message: String,
    #[serde(skip)]
    request_id_suffix: String,
}

impl Client {
    pub fn from_env() -> Result<Self> {
        let root_url = read_root_url();
        let base_url = Url::parse(&format!("{root_url}{BASE_PATH}"))
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .with_context(|| format!("COUNTERSIGN_URL must be a URL such as {DEFAULT_URL}"))?;
        let token = env::var("COUNTERSIGN_TOKEN")
            .ok()
            .map(|token| token.trim().to_owned())
            .filter(|token| !token.is_empty());
        ensure!(
            token.is_some() || env::var_os(REQUEST_URL_VARIABLE).is_some(),
            "set COUNTERSIGN_TOKEN to the output of `countersign token` or `countersign login`, or to an agent's key; a GitHub Actions job needs only the permission `id-token: write`"
        );
        let mut builder = reqwest::Client::builder()
            .redirect(Policy::none())
            .timeout(REQUEST_TIMEOUT);
        if base_url.scheme() == "http" {
            // Loading the system's root certificates would dominate a command's run time.
            builder = builder.tls_certs_only([]);
        }
        Ok(Self {
            http: builder.build()?,
            base_url,
            token,
            workload_token: Default::default(),
        })
    }

    /// Returns a client for the same server that authenticates with `token`, a JWT or an API key.
    pub fn with_token(&self, token: &str) -> Self {
        Self {
            token: Some(token.to_owned()),
            ..self.clone()
        }
    }

    async fn get_token(&self) -> Result<String> {
        if let Some(token) = &self.token {
            return Ok(token.clone());
        }
        let origin = self.origin();
        self.workload_token
            .get_or_load(WORKLOAD_TOKEN_TTL, || fetch_workload_token(&origin))
            .await
    }

    pub fn origin(&self) -> String {
        self.base_url.origin().ascii_serialization()
    }

    pub async fn call<I: Serialize, O: DeserializeOwned>(
        &self,
        operation: &TypedOperation<I, O>,
        input: &I,
    ) -> Result<O> {
        deserialize_output(
            self.call_untyped(operation, serde_json::to_value(input)?)
                .await?,
        )
    }

    /// Calls `visit` with each page of a paginated operation, in order, while it fetches the next.
    pub async fn for_each_page<I: Serialize, O: DeserializeOwned>(
        &self,
        operation: &'static TypedOperation<I, O>,
        query: &I,
        mut visit: impl FnMut(O) -> Result<()>,
    ) -> Result<()> {
        #[derive(Deserialize)]
        struct PageEnd {
            next_cursor: Option<String>,
        }
        let route = get_route(operation)?;
        let mut arguments = serde_json::to_value(query)?;
        let spawn_request = |arguments| {
            let client = self.clone();
            tokio::spawn(async move {
                client
                    .request_text(&route.method, route.path, arguments)
                    .await
            })
        };
        let mut next_request = Some(spawn_request(arguments.clone()));
        while let Some(request) = next_request {
            let page = request.await??;
            arguments["cursor"] = parse_response::<PageEnd>(&page)?.next_cursor.into();
            next_request =
                (!arguments["cursor"].is_null()).then(|| spawn_request(arguments.clone()));
            visit(deserialize_output(parse_response(&page)?)?)?;
        }
        Ok(())
    }

    /// Concatenates the items of every page.
    pub async fn list_all<
        I: Serialize,
        O: DeserializeOwned + Into<Page<Item, Total>>,
        Item,
        Total,
    >(
        &self,
        operation: &'static TypedOperation<I, O>,
        query: &I,
    ) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        let append_page = |page: O| {
            items.extend(page.into().items);
            Ok(())
        };
        self.for_each_page(operation, query, append_page).await?;
        Ok(items)
    }

    /// Like `call`, for an `operation` that is selected at run time.
    pub async fn call_untyped(&self, operation: &Operation, arguments: Value) -> Result<Value> {
        let route = get_route(operation)?;
        self.request_json(&route.method, route.path, arguments)
            .await
    }

    pub async fn request_json(
        &self,
        method: &Method,
        path: &str,
        arguments: Value,
    ) -> Result<Value> {
        parse_response(&self.request_text(method, path, arguments).await?)
    }

    /// Sends a request to `path` under `BASE_PATH`, and retries it after HTTP 429.
    async fn request_text(&self, method: &Method, path: &str, arguments: Value) -> Result<String> {
        let Value::Object(fields) = arguments else {
            bail!("the arguments for {path} must be a JSON object");
        };
        for _ in 0..MAX_ATTEMPTS {
            let request = self
                .build_request(method, path, &fields)?
                .bearer_auth(self.get_token().await?);
            let response = self.send_request(request).await?;
            if response.status() != StatusCode::TOO_MANY_REQUESTS {
                return read_response(response).await;
            }
            let seconds = response
                .headers()
                .get(header::RETRY_AFTER)
                .and_then(|value| value.to_str().ok()?.parse().ok());
            tokio::time::sleep(Duration::from_secs(seconds.unwrap_or(1))).await;
        }
        bail!("request failed with HTTP 429 after {MAX_ATTEMPTS} attempts")
    }

    /// Fetches a `path` outside the API, with the token as the console's session cookie.
    pub async fn get_page(&self, path: &str) -> Result<String> {
        let cookie = format!("{}={}", console::SESSION_COOKIE, self.get_token().await?);
        let request = self.http.get(self.base_url.join(&format!("..{path}"))?);
        let response = self
            .send_request(request.header(header::COOKIE, cookie))
            .await?;
        let status = response.status();
        ensure!(
            status.is_success(),
            "{path} returned {status}{}",
            format_request_id_suffix(&response)
        );
        Ok(response.text().await?)
    }

    /// Posts the file at `path` to a signed form.
    pub async fn upload_file(&self, form: UploadForm, path: &std::path::Path) -> Result<()> {
        let fields = form
            .fields
            .into_iter()
            .fold(reqwest::multipart::Form::new(), |body, (name, value)| {
                body.text(name, value)
            });
        let body = fields.part(
            "file",
            reqwest::multipart::Part::file(path)
                .await?
                .file_name("file"),
        );
        self.send_transfer(
            self.http
                .post(self.base_url.join(&form.url)?)
                .multipart(body),
        )
        .await
        .map(drop)
    }

    /// Saves a signed URL's content as a temporary file in `directory`.
    pub async fn download_file(
        &self,
        url: &str,
        directory: &std::path::Path,
    ) -> Result<tempfile::NamedTempFile> {
        let mut file = tempfile::NamedTempFile::new_in(directory)
            .with_context(|| format!("cannot write in {}", directory.display()))?;
        let mut response = self
            .send_transfer(self.http.get(self.base_url.join(url)?))
            .await?;
        while let Some(chunk) = response
            .chunk()
            .await
            .map_err(reqwest::Error::without_url)?
        {
            std::io::Write::write_all(&mut file, &chunk)?;
        }
        Ok(file)
    }

    /// Sends no token, because the URL is signed and may be on another host.
    async fn send_transfer(&self, request: RequestBuilder) -> Result<Response> {
        let response = request
            .timeout(TRANSFER_TIMEOUT)
            .send()
            .await
            .map_err(reqwest::Error::without_url)?;
        let status = response.status();
        ensure!(
            status.is_success(),
            "the file store returned {status}: {}",
            model::text::truncate_chars(&response.text().await?, 300)
        );
        Ok(response)
    }

    /// Substitutes `fields` for each `{name}` in `path`. The other fields become the query of a
    /// GET, or the body of any other request.
    fn build_request(
        &self,
        method: &Method,
        path: &str,
        fields: &Map<String, Value>,
    ) -> Result<RequestBuilder> {
        let mut fields: BTreeMap<&str, &Value> = fields
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| (name.as_str(), value))
            .collect();
        let segments = path.split('/').skip(1).map(|segment| {
            segment
                .strip_circumfix('{', '}')
                .map_or(segment.to_owned(), |name| {
                    fields.remove(name).map_or_default(to_plain_text)
                })
        });
        let mut url = self.base_url.clone();
        url.path_segments_mut()
            .map_err(|()| anyhow!("COUNTERSIGN_URL has no path"))?
            .extend(segments);
        if method == Method::GET {
            for (name, value) in fields
                .iter()
                .filter(|(_, value)| value.as_array().is_none_or(|items| !items.is_empty()))
            {
                let text = value.as_str().map_or(value.to_string(), str::to_owned);
                url.query_pairs_mut().append_pair(name, &text);
            }
            return Ok(self.http.get(url));
        }
        Ok(self.http.request(method.clone(), url).json(&fields))
    }

    async fn send_request(&self, request: RequestBuilder) -> Result<Response> {
        request.send().await.with_context(|| {
            let origin = self.origin();
            format!(
                "no response from {origin}; check COUNTERSIGN_URL, and that the server is running"
            )
        })
    }
}

pub fn deserialize_output<O: DeserializeOwned>(output: Value) -> Result<O> {
    serde_json::from_value(output).context(
        "unexpected response; check that the server and this command have the same version",
    )
}

fn get_route(operation: &Operation) -> Result<&Route> {
    operation
        .route
        .as_ref()
        .with_context(|| format!("{} has no REST route", operation.name))
}

fn parse_response<T: DeserializeOwned>(body: &str) -> Result<T> {
    serde_json::from_str(body).context("the server returned a body that is not JSON")
}

async fn read_response(response: Response) -> Result<String> {
    let status = response.status();
    let request_id_suffix = format_request_id_suffix(&response);
    let body = response.text().await?;
    if status.is_success() {
        return Ok(body);
    }
    let body: Value = serde_json::from_str(&body)
        .with_context(|| format!("the server returned {status} with a body that is not JSON"))?;
    let Ok(mut error) = ApiError::deserialize(&body["error"]) else {
        bail!("the server returned {status}{request_id_suffix}");
    };
    error.request_id_suffix = request_id_suffix;
    Err(error.into())
}

/// For a 5xx `response`, names the request id under which the server logged the cause.
fn format_request_id_suffix(response: &Response) -> String {
    response
        .headers()
        .get(REQUEST_ID_HEADER)
        .filter(|_| response.status().is_server_error())
        .map_or_default(|id| format!("; its request id is {id:?}"))
}

impl ApiError {
    pub fn is_permission_denied(error: &anyhow::Error) -> bool {
        error
            .downcast_ref()
            .is_some_and(|error: &Self| error.code == "permission_denied")
    }
}
