//! The error type, and its mapping to a code and an HTTP status.

use std::{error::Error as StdError, iter::successors, sync::Arc};

use aws_sdk_dynamodb::error::{BuildError, ProvideErrorMetadata, SdkError};
use http::StatusCode;
use itertools::Itertools;
use model::user::TokenError;
use serde_json::{Value, json};

pub type Result<T, E = Error> = std::result::Result<T, E>;

type BoxError = Box<dyn StdError + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ViolationKind {
    ForbiddenOperation,
    TargetOutOfScope,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Unauthorized(String),
    #[error("{0}")]
    PermissionDenied(String),
    /// A denial that is the agent's own doing. `attempt` is equal for repeats of one request.
    #[error("{message}")]
    PolicyViolation {
        message: String,
        kind: ViolationKind,
        attempt: String,
    },
    #[error("{0}")]
    MethodNotFound(String),
    #[error("{0}")]
    Malformed(String),
    #[error("`{field}` {problem}")]
    InvalidParams { field: String, problem: String },
    /// The id is absent, belongs to another organisation, or is above the caller's clearance.
    #[error("`{field}` names no {kind} that you can see")]
    RecordNotFound {
        field: &'static str,
        kind: &'static str,
    },
    /// Unlike an id, a name is not secret, so `problem` may list the valid ones.
    #[error("`{field}` {problem}")]
    UnknownName {
        field: &'static str,
        problem: String,
    },
    #[error("{0}")]
    Validation(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    TooLarge(String),
    #[error(
        "this agent is at its rate limit of {limit} a minute; try again in {retry_after_seconds} s"
    )]
    RateLimited {
        limit: u32,
        retry_after_seconds: i64,
    },
    #[error("the server is handling too many large requests; try again in a few seconds")]
    Overloaded,
    /// A record changed between its read and the commit. The transaction is retried.
    #[error("too many concurrent changes to the same record; nothing was changed, so try again")]
    Conflict,
    /// A dependency failed, and a retry may succeed. Callers are not shown the source.
    #[error("a service that Countersign depends on failed; try again")]
    Unavailable(#[source] Arc<dyn StdError + Send + Sync>),
    /// A defect or corrupt data, so a retry will fail too. Callers are not shown the source.
    #[error("internal error; give the operator the x-request-id of this response")]
    Internal(#[source] Arc<dyn StdError + Send + Sync>),
}

/// Returns `Error::$variant`, with a message that is formatted as by `format!`.
#[macro_export]
macro_rules! bail {
    ($variant:ident, $($message:tt)+) => {
        return Err($crate::Error::$variant(format!($($message)+)))
    };
}

/// Returns `Error::InvalidParams` for `$field`, with a problem that is formatted as by `format!`.
#[macro_export]
macro_rules! bail_invalid {
    ($field:expr, $($problem:tt)+) => {
        return Err($crate::Error::invalid($field, format!($($problem)+)))
    };
}

/// Adds a `hint` that starts with `API: ` or `CLI: `, and that the console omits.
pub fn append_hint(message: &str, hint: &str) -> String {
    format!("{message}. {hint}")
}

impl Error {
    pub fn invalid(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::InvalidParams {
            field: field.into(),
            problem: problem.into(),
        }
    }

    pub fn record_not_found(field: &'static str, kind: &'static str) -> Self {
        Self::RecordNotFound { field, kind }
    }

    pub fn unavailable(source: impl Into<BoxError>) -> Self {
        Self::Unavailable(source.into().into())
    }

    pub fn internal(source: impl Into<BoxError>) -> Self {
        Self::Internal(source.into().into())
    }

    pub fn code(&self) -> &'static str {
        self.get_code_and_status().0
    }

    pub fn status(&self) -> StatusCode {
        self.get_code_and_status().1
    }

    /// Whether the same request may succeed when it is retried.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Conflict | Self::Unavailable(_))
    }

    pub fn to_json(&self) -> Value {
        json!({ "code": self.code(), "message": self.to_string() })
    }

    /// The message without the hint of `append_hint`.
    pub fn format_without_hint(&self) -> String {
        let mut message = self.to_string();
        let hint_start = [". API: ", ". CLI: "]
            .into_iter()
            .find_map(|label| message.rfind(label));
        message.truncate(hint_start.unwrap_or(message.len()));
        message
    }

    /// The chain of sources, for the log.
    pub fn format_sources(&self) -> String {
        format_error_chain(self.source())
    }

    fn get_code_and_status(&self) -> (&'static str, StatusCode) {
        match self {
            Self::Unauthorized(_) => ("unauthorized", StatusCode::UNAUTHORIZED),
            Self::PermissionDenied(_) | Self::PolicyViolation { .. } => {
                ("permission_denied", StatusCode::FORBIDDEN)
            }
            Self::MethodNotFound(_) => ("method_not_found", StatusCode::NOT_FOUND),
            Self::Malformed(_) => ("invalid_params", StatusCode::BAD_REQUEST),
            Self::InvalidParams { .. } => ("invalid_params", StatusCode::UNPROCESSABLE_ENTITY),
            Self::RecordNotFound { .. } | Self::UnknownName { .. } | Self::Validation(_) => {
                ("validation_error", StatusCode::UNPROCESSABLE_ENTITY)
            }
            Self::NotFound(_) => ("not_found", StatusCode::NOT_FOUND),
            Self::TooLarge(_) => ("too_large", StatusCode::PAYLOAD_TOO_LARGE),
            Self::RateLimited { .. } | Self::Overloaded => {
                ("rate_limited", StatusCode::TOO_MANY_REQUESTS)
            }
            Self::Conflict | Self::Unavailable(_) => {
                ("upstream_error", StatusCode::SERVICE_UNAVAILABLE)
            }
            Self::Internal(_) => ("upstream_error", StatusCode::INTERNAL_SERVER_ERROR),
        }
    }
}

fn format_error_chain(first: Option<&dyn StdError>) -> String {
    successors(first, |&error| error.source()).join(": ")
}

/// Only for our own types. Users' JSON goes through `engine::validation`.
impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        // The error's message can quote a stored value, which must not be logged.
        Self::internal(format!(
            "unexpected JSON ({:?}, column {})",
            error.classify(),
            error.column()
        ))
    }
}

impl<E: StdError + ProvideErrorMetadata + 'static, R: std::fmt::Debug> From<SdkError<E, R>>
    for Error
{
    fn from(error: SdkError<E, R>) -> Self {
        match error.code() {
            // The messages of these can quote the rejected value.
            Some(code @ ("ValidationException" | "TransactionCanceledException")) => {
                Self::internal(code)
            }
            Some(code) => {
                Self::unavailable(format!("{code}: {}", error.message().unwrap_or_default()))
            }
            None => Self::unavailable(format_error_chain(Some(&error))),
        }
    }
}

/// For the object store.
impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::NotFound => {
                Self::NotFound("the file is not in the object store".to_owned())
            }
            _ => Self::unavailable(error),
        }
    }
}

impl From<BuildError> for Error {
    fn from(error: BuildError) -> Self {
        Self::internal(error)
    }
}

impl From<TokenError> for Error {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::Rejected(message) => Self::Unauthorized(message),
            TokenError::Unavailable(source) => Self::unavailable(source),
        }
    }
}
