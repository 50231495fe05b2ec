//! The framework record.

use super::score_projection::build_projection_spec;
use crate::prelude::*;

string_enum!(FrameworkStatus { Active, Inactive });

/// Stored for each imported framework, and for a built-in one once an admin has changed it.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Framework {
    pub id: Uuid,
    pub slug: String,
    pub name: String,
    pub version: String,
    pub standard_body: String,
    pub status: FrameworkStatus,
    pub description: String,
    pub control_count: usize,
    /// A removed framework is in no list.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_removed: bool,
}

impl Record for Framework {
    const KIND: &str = "framework";
    const AUDIT: Option<AuditSpec> = Some(AuditSpec {
        is_plain: |name| name == "status",
        ..AuditSpec::DEFAULT
    });

    fn id(&self) -> String {
        self.slug.clone()
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        if self.is_removed {
            return Ok(IndexSpec::default());
        }
        build_projection_spec(&format!("framework#{}", self.slug), self)
    }
}

impl_passive_kind!(Framework);

impl From<&BuiltIn> for Framework {
    fn from(built_in: &BuiltIn) -> Self {
        Self {
            id: built_in.id,
            slug: built_in.slug.to_owned(),
            name: built_in.name.to_owned(),
            version: built_in.version.to_owned(),
            standard_body: built_in.standard_body.to_owned(),
            status: FrameworkStatus::Active,
            description: built_in.description.to_owned(),
            control_count: built_in.control_count,
            is_removed: false,
        }
    }
}

/// Finds a framework by its id or its slug.
pub fn find_framework<'a>(frameworks: &'a [Framework], name: &str) -> Result<&'a Framework> {
    let normalize_name = |slug: &str| slug.to_lowercase().replace(['-', '_', ' '], "");
    let slug = normalize_name(name.trim());
    let id = Uuid::try_parse(name.trim()).ok();
    if id.is_none() && (slug.is_empty() || !slug.chars().all(char::is_alphanumeric)) {
        bail_invalid!(
            "framework_id",
            "must be a framework's UUID, or its slug such as `soc2`"
        );
    }
    let exact_match = frameworks
        .iter()
        .find(|framework| Some(framework.id) == id || framework.slug == name);
    exact_match
        .or_else(|| {
            frameworks
                .iter()
                .find(|framework| normalize_name(&framework.slug) == slug)
        })
        .ok_or_else(|| {
            let slugs = frameworks
                .iter()
                .map(|framework| &framework.slug)
                .join(", ");
            Error::UnknownName {
                field: "framework_id",
                problem: format!("names no framework; the slugs are {slugs}"),
            }
        })
}
