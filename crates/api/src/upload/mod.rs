//! Imports a file that is sent as the body of `POST /api/v1/imports`.

mod request;

use std::{io::Cursor, sync::LazyLock};

use domain::imports::{IMPORT_FINDINGS, ImportOptions};
use parsers::{ParseError, ReportBuilder};
pub use request::{UploadOutput, UploadRequest, build_report_part, build_table_options};
use schemars::JsonSchema;
use shared::{
    append_hint,
    engine::{
        schema::generate_input_schema,
        validation::{check_depth, deserialize_input, validate_input},
    },
};

use crate::{
    credentials::authenticate_agent_or_user,
    http::{ApiError, read_body},
    prelude::*,
    rest::parse_query,
};

pub const PATH: &str = "/api/v1/imports";
const MAX_REPORT_BYTES: usize = 20 << 20;
pub static QUERY_SCHEMA: LazyLock<Value> = LazyLock::new(generate_input_schema::<UploadQuery>);

#[derive(Deserialize, JsonSchema)]
struct UploadQuery {
    #[serde(flatten)]
    options: ImportOptions,
    /// For a catalog or a table of controls: the framework, by id or slug, that it is about.
    #[schemars(extend("x-token" = true))]
    framework: Option<String>,
    /// For a table of controls: the meaning of a status in it, as `Addressed=implemented`.
    #[serde(default)]
    #[schemars(length(max = 100), inner(length(max = 500)), extend("x-or-one" = true))]
    status_map: Vec<String>,
}

pub struct UploadError {
    pub error: Error,
    /// Each status that `status_map` must explain, with its row count.
    pub unknown_statuses: Vec<(String, usize)>,
}

impl From<Error> for UploadError {
    fn from(error: Error) -> Self {
        Self {
            error,
            unknown_statuses: Vec::new(),
        }
    }
}

pub fn build_routes() -> Router<App> {
    Router::new().route(PATH, post(handle_upload))
}

async fn handle_upload(State(app): State<App>, request: Request) -> Result<Json<Value>, ApiError> {
    let (parts, body) = request.into_parts();
    let body = read_body(body, IMPORT_FINDINGS.max_body_bytes)
        .await
        .and_then(|body| check_content_type(&parts, body));
    let caller = authenticate_agent_or_user(&app, &parts).await?;
    let request = parse_upload(&caller, parse_query(&parts).into(), body).await;
    Ok(Json(
        invoke_upload(&app, &caller, request.map_err(|failure| failure.error)).await?,
    ))
}

/// Rejects a form upload, and a UTF-16 file that API Gateway has decoded as UTF-8 because of its content type.
fn check_content_type(request: &Parts, body: Bytes) -> Result<Bytes> {
    let content_type = request
        .headers
        .get(header::CONTENT_TYPE)
        .map_or(&[][..], |value| value.as_bytes());
    let problem = if content_type.to_ascii_lowercase().starts_with(b"multipart/") {
        "the body is a multipart form; send the file itself as the body, as `curl --data-binary @FILE` does"
    } else if body.starts_with("\u{fffd}\u{fffd}".as_bytes()) {
        "the body is UTF-16 that was damaged in transit; send it with `Content-Type: application/octet-stream`"
    } else {
        return Ok(body);
    };
    Err(Error::Malformed(problem.to_owned()))
}

/// Parses a `file` in any supported format. `query` has the fields of `QUERY_SCHEMA`.
pub async fn parse_upload(
    caller: &Caller,
    query: Value,
    file: Result<Bytes>,
) -> Result<UploadRequest, UploadError> {
    // Only an authorized caller's file is parsed.
    IMPORT_FINDINGS.authorize(caller)?;
    let file = file?;
    let query = deserialize_input(validate_input(&QUERY_SCHEMA, query)?)?;
    tokio::task::spawn_blocking(move || parse_file(query, file))
        .await
        .map_err(Error::internal)?
}

/// Runs `request`, or audits and returns its error.
pub async fn invoke_upload(
    app: &App,
    caller: &Caller,
    request: Result<UploadRequest>,
) -> Result<Value> {
    let invocation = match request {
        Ok(UploadRequest {
            operation,
            arguments,
        }) => Invocation::new(operation, Ok(arguments)),
        Err(error) => Invocation::new(&IMPORT_FINDINGS, Err(error)),
    };
    Ok(app.invoke(caller, invocation).await?.into_response())
}

fn parse_file(query: UploadQuery, file: Bytes) -> Result<UploadRequest, UploadError> {
    let UploadQuery {
        options,
        framework,
        status_map,
    } = query;
    let status_map = status_map
        .iter()
        .map(|mapping| mapping.parse())
        .collect::<Result<_, String>>();
    let status_map = status_map.map_err(|problem| Error::invalid("status_map", problem))?;
    let table_options = build_table_options(framework.as_deref(), status_map);
    let file = parsers::decode_text(Cursor::new(file)).map_err(Error::internal)?;
    let mut report = ReportBuilder::with_limit(MAX_REPORT_BYTES);
    let contents = parsers::parse_file(Cursor::new(&file), &mut report, &table_options)
        .map_err(|error| convert_parse_error(error, &report, &file))?;
    if let [b'{' | b'[', ..] = file.trim_ascii_start() {
        check_depth(&file)?;
    }
    Ok(
        match UploadRequest::from_controls(contents, framework, options.dry_run)? {
            Some(request) => request,
            None => UploadRequest::new(
                &IMPORT_FINDINGS,
                build_report_part(options, report.finish()),
            )?,
        },
    )
}

fn convert_parse_error(error: ParseError, report: &ReportBuilder, file: &[u8]) -> UploadError {
    let cause = error.to_string();
    match error {
        _ if report.is_over_limit() => Error::TooLarge(append_hint(
            "one upload may have about 25,000 results, and 20 MB of text when each result's rule is included",
            "CLI: `countersign import` sends a larger report in parts",
        )),
        ParseError::UnknownStatuses(unknown_statuses) => {
            let hint = "CLI: `--status-map WORD=STATUS`. REST: `status_map=WORD=STATUS`";
            let error = Error::Validation(append_hint(&cause, hint));
            return UploadError { error, unknown_statuses };
        }
        ParseError::UnknownFormat(_) if parse_json(file).is_err() => {
            Error::Malformed(format!("the body cannot be imported: {cause}"))
        }
        ParseError::Json { .. } => Error::Malformed(format!("the body cannot be read at {cause}")),
        _ => Error::invalid("body", format!("cannot be imported: {cause}")),
    }
    .into()
}
