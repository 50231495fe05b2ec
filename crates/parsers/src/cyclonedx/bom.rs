//! A BOM, without its vulnerabilities.

use model::{
    observation::{MAX_LOCATION_CHARS, MAX_TOOL_CHARS, strip_image_version},
    text::get_array_items,
};
use percent_encoding::percent_decode_str;

use super::package::Package;
use crate::prelude::*;

/// The tool of a BOM that names none, such as pip-audit's.
const DEFAULT_TOOL: &str = "CycloneDX";
/// Older releases of pip-audit list only this library in `metadata.tools`.
const SERIALIZER_LIBRARY: &str = "cyclonedx-python-lib";
/// The component properties in which Trivy and Grype write a package's file path.
const PATH_PROPERTIES: [&str; 2] = ["aquasecurity:trivy:FilePath", "syft:location:0:path"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Bom {
    pub spec_version: String,
    #[serde(deserialize_with = "null_as_default")]
    metadata: Metadata,
    #[serde(deserialize_with = "null_as_default")]
    components: Vec<Component>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
struct Metadata {
    /// An array, or since 1.5 an object with `components` and `services`.
    tools: Value,
    component: Option<Component>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case", expecting = "a component object")]
struct Component {
    bom_ref: Option<String>,
    r#type: Option<String>,
    group: Option<String>,
    name: Option<String>,
    version: Option<String>,
    purl: Option<String>,
    #[serde(deserialize_with = "null_as_default")]
    properties: Vec<Property>,
    #[serde(deserialize_with = "null_as_default")]
    components: Vec<Component>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with a `name` and a `value`")]
struct Property {
    name: String,
    value: Option<String>,
}

/// The BOM-level data that vulnerabilities refer to.
pub struct BomContext {
    pub tool: String,
    /// The scanned image, with its tag or digest.
    pub image: Option<String>,
    /// `image` without its tag or digest, or empty.
    pub category: String,
    packages_by_ref: HashMap<String, Package>,
}

impl BomContext {
    pub fn from_bom(bom: Bom) -> Self {
        let tool = truncate_chars(bom.metadata.get_tool_name(), MAX_TOOL_CHARS);
        let subject = bom.metadata.component;
        let image = subject.as_ref().and_then(Component::format_image_name);
        let category = strip_image_version(image.as_deref().unwrap_or_default()).to_owned();
        let mut packages_by_ref = HashMap::new();
        let mut pending_components = bom.components;
        pending_components.extend(subject);
        while let Some(component) = pending_components.pop() {
            let package = component.to_package();
            packages_by_ref.extend(component.bom_ref.zip(package));
            pending_components.extend(component.components);
        }
        Self {
            tool,
            image,
            category,
            packages_by_ref,
        }
    }

    /// `reference` is a `bom-ref`, a purl, or a BOM-Link (`urn:cdx:SERIAL/VERSION#REF`) to either.
    pub fn resolve_package(&self, reference: &str) -> Option<Package> {
        let find_package = |bom_ref: &str| self.packages_by_ref.get(bom_ref).cloned();
        let target = reference
            .strip_prefix("urn:cdx:")
            .and_then(|link| link.split_once('#'))
            .map_or(reference, |(_, fragment)| fragment);
        let decoded_target = percent_decode_str(target).decode_utf8_lossy();
        find_package(reference)
            .or_else(|| find_package(target))
            .or_else(|| find_package(&decoded_target))
            .or_else(|| Package::from_purl(target))
            .or_else(|| Package::from_purl(&decoded_target))
    }
}

impl Metadata {
    fn get_tool_name(&self) -> &str {
        let names = [
            &self.tools,
            &self.tools["components"],
            &self.tools["services"],
        ]
        .into_iter()
        .flat_map(get_array_items)
        .map(|tool| get_string(&tool["name"]))
        .filter(|&name| name != SERIALIZER_LIBRARY);
        find_non_blank(names).unwrap_or(DEFAULT_TOOL)
    }
}

impl Component {
    /// Trivy includes the tag in `name`. Grype writes the tag or digest in `version`.
    fn format_image_name(&self) -> Option<String> {
        let is_container = self.r#type.as_deref() == Some("container");
        let name = find_non_blank(self.name.as_deref()).filter(|_| is_container)?;
        let version = find_non_blank(self.version.as_deref());
        let image = match version.filter(|_| strip_image_version(name) == name) {
            Some(digest) if digest.starts_with("sha256:") => format!("{name}@{digest}"),
            Some(tag) if !tag.contains([':', '/']) => format!("{name}:{tag}"),
            _ => name.to_owned(),
        };
        Some(truncate_chars(&image, MAX_LOCATION_CHARS))
    }

    fn to_package(&self) -> Option<Package> {
        let purl = self.purl.as_deref().unwrap_or_default();
        let Some(name) = find_non_blank(self.name.as_deref()) else {
            return Package::from_purl(purl);
        };
        let paths = self
            .properties
            .iter()
            .filter(|property| PATH_PROPERTIES.contains(&property.name.as_str()))
            .filter_map(|property| property.value.as_deref());
        Some(Package::new(
            purl,
            find_non_blank(self.group.as_deref()),
            name,
            self.version.as_deref().unwrap_or_default(),
            find_non_blank(paths),
        ))
    }
}
