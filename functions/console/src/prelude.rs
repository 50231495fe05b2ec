//! The imports that most pages, forms and actions need.

pub use std::sync::Arc;

pub use api::registry::REGISTRY;
pub use axum::{
    Router,
    body::Bytes,
    extract::Path,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
pub use domain::agents::AgentView;
pub use futures::try_join;
pub use itertools::Itertools;
pub use maud::{Html, html};
pub use model::{
    frameworks::{ControlStatus, built_in::BuiltIn},
    observation::Severity,
    text::{sha256_hex, truncate_chars},
    time::Time,
};
pub use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub use serde_json::{Value, json};
pub use shared::{
    Error, Result,
    auth::{Actor, AgentStatus},
    engine::{App, NoInput, Operation, TypedOperation},
    paging::Paging,
};
pub use url::Url;
pub use uuid::Uuid;

pub use crate::{
    components::*,
    error::{PageError, PageResult},
    form_data::FormData,
    record_id::RecordId,
    redirect::{append_notice, redirect_to},
    session::PageContext,
    time::{render_absolute_time, render_date},
};
