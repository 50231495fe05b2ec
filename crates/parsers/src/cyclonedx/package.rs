//! The package that a vulnerability affects.

use model::observation::{MAX_LOCATION_CHARS, MAX_TITLE_CHARS};
use percent_encoding::percent_decode_str;

use crate::prelude::*;

/// The purl types whose namespace is a Linux distribution, which is not part of the package's name.
const DISTRIBUTION_TYPES: [&str; 4] = ["alpm", "apk", "deb", "rpm"];

/// The fields are truncated, because they are cloned for each vulnerability.
#[derive(Clone, Default)]
pub struct Package {
    /// Includes the group: `org.acme:core` or `@acme/core`. Empty if the package is unknown.
    pub name: String,
    pub version: String,
    pub path: Option<String>,
}

impl Package {
    /// `purl` only selects the separator between `group` and `name`, and may be empty.
    pub fn new(
        purl: &str,
        group: Option<&str>,
        name: &str,
        version: &str,
        path: Option<&str>,
    ) -> Self {
        let name = match group {
            Some(group) if purl.starts_with("pkg:maven/") => format!("{group}:{name}"),
            Some(group) => format!("{group}/{name}"),
            None => name.to_owned(),
        };
        Self {
            name: truncate_chars(&name, MAX_TITLE_CHARS),
            version: truncate_chars(version.trim(), MAX_TITLE_CHARS),
            path: path.map(|path| truncate_chars(path, MAX_LOCATION_CHARS)),
        }
    }

    /// Parses `pkg:TYPE/NAMESPACE/NAME@VERSION?QUALIFIERS#SUBPATH`.
    pub fn from_purl(purl: &str) -> Option<Self> {
        let coordinates = purl.strip_prefix("pkg:")?.split(['?', '#']).next()?;
        let (purl_type, coordinates) = coordinates.split_once('/')?;
        let (namespace, name) = coordinates.rsplit_once('/').unwrap_or(("", coordinates));
        let (name, version) = name.split_once('@').unwrap_or((name, ""));
        let [namespace, name, version] =
            [namespace, name, version].map(|text| percent_decode_str(text).decode_utf8_lossy());
        let group =
            find_non_blank([&*namespace]).filter(|_| !DISTRIBUTION_TYPES.contains(&purl_type));
        let name = find_non_blank([&*name])?;
        Some(Self::new(purl, group, name, &version, None))
    }

    /// `path` without `version`, which file names such as `core-1.2.jar` contain.
    pub fn format_unversioned_path(&self) -> String {
        self.path
            .as_deref()
            .unwrap_or_default()
            .replace(self.version.as_str(), "")
    }
}
