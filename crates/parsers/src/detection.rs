//! Detects the format of a JSON, XML or YAML file. For JSON, a first pass deserializes everything except the entries.

use serde::de::IgnoredAny;

use crate::{Contents, asff, cyclonedx, json::PathSegment, ocsf, oscal, prelude::*, sarif};

/// XML and YAML are parsed in memory, not streamed.
const MAX_DOCUMENT_BYTES: usize = 32 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
struct TopLevelFields {
    version: Value,
    /// The inner `None` is `null`, which SARIF allows.
    #[serde(deserialize_with = "deserialize_some")]
    runs: Option<Option<Vec<sarif::Run>>>,
    catalog: Option<oscal::Node>,
    profile: Option<IgnoredAny>,
    #[serde(rename = "bomFormat")]
    bom_format: Value,
    #[serde(alias = "Findings", deserialize_with = "deserialize_some")]
    findings: Option<IgnoredAny>,
    #[serde(rename = "detail-type")]
    event_type: Option<IgnoredAny>,
    #[serde(rename = "SchemaVersion")]
    asff_version: Value,
    #[serde(rename = "ProductArn")]
    asff_product: Option<IgnoredAny>,
    #[serde(rename = "class_uid")]
    ocsf_class: Option<IgnoredAny>,
    #[serde(rename = "finding_info")]
    ocsf_finding: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct YamlFields {
    catalog: Option<oscal::Node>,
    profile: Option<IgnoredAny>,
}

fn deserialize_some<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    field: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

pub fn parse_object(source: &mut Source, report: &mut ReportBuilder) -> Result<Contents> {
    let top_level = TopLevelFields::from_source(source)?;
    if let Some(runs) = top_level.runs {
        sarif::parse_log(source, &top_level.version, runs, report)?;
        Ok(Contents::Report)
    } else if let Some(catalog) = top_level.catalog {
        catalog.to_catalog().map(Contents::Catalog)
    } else if top_level.bom_format == "CycloneDX" {
        cyclonedx::parse_bom(source, report)?;
        Ok(Contents::Report)
    } else if top_level.is_cloud_finding() {
        parse_cloud_findings(source, &[], report)
    } else if top_level.findings.is_some() {
        parse_cloud_findings(
            source,
            &[PathSegment::Field("Findings"), PathSegment::Items],
            report,
        )
    } else if top_level.event_type.is_some() {
        parse_cloud_findings(
            source,
            &[
                PathSegment::Field("detail"),
                PathSegment::Field("findings"),
                PathSegment::Items,
            ],
            report,
        )
    } else if top_level.profile.is_some() {
        Err(build_profile_error())
    } else {
        let fields = "`runs`, `Findings`, `ProductArn`, `class_uid`, `bomFormat` or `catalog`";
        Err(ParseError::UnknownFormat(format!(
            "the top-level JSON object has no {fields}"
        )))
    }
}

pub fn parse_xml(source: &mut Source) -> Result<Contents> {
    let text = read_document(source)?;
    let document = oscal::xml::parse_document(&text)?;
    let root = document.root_element();
    match (root.tag_name().namespace(), root.tag_name().name()) {
        (None | Some(oscal::xml::NAMESPACE), "catalog") => {
            let catalog: oscal::Node =
                serde_path_to_error::deserialize(oscal::xml::convert_element(root))
                    .map_err(|error| ParseError::invalid("catalog", error.to_string()))?;
            catalog.to_catalog().map(Contents::Catalog)
        }
        (None | Some(oscal::xml::NAMESPACE), "profile") => Err(build_profile_error()),
        (_, "bom") => Err(ParseError::UnknownFormat(
            "the file is CycloneDX XML, so export it as JSON instead".into(),
        )),
        (_, name) => Err(ParseError::UnknownFormat(format!(
            "the file is XML or HTML, and its root element {} is not an OSCAL catalog",
            quote_truncated(name)
        ))),
    }
}

pub fn parse_yaml(source: &mut Source) -> Result<Contents> {
    let fields: YamlFields = oscal::yaml::parse_document(&read_document(source)?)?;
    if fields.catalog.is_none() && fields.profile.is_some() {
        return Err(build_profile_error());
    }
    fields
        .catalog
        .unwrap_or_default()
        .to_catalog()
        .map(Contents::Catalog)
}

fn read_document(source: &mut Source) -> Result<String> {
    let bytes = source.read_prefix(MAX_DOCUMENT_BYTES + 1)?;
    if bytes.len() > MAX_DOCUMENT_BYTES {
        return Err(ParseError::UnknownFormat(format!(
            "the file exceeds the {} MB limit for XML and YAML",
            MAX_DOCUMENT_BYTES >> 20
        )));
    }
    String::from_utf8(bytes).map_err(|_| {
        ParseError::UnknownFormat("the file is XML or YAML that is not valid UTF-8".into())
    })
}

fn build_profile_error() -> ParseError {
    ParseError::UnknownFormat(
        "the file is an OSCAL profile, which must first be resolved into a catalog".into(),
    )
}

impl TopLevelFields {
    fn from_source(source: &mut Source) -> Result<Self> {
        let mut deserializer = serde_json::Deserializer::from_reader(source.open_text()?);
        let top_level: Self = json::deserialize_document(&mut deserializer)?;
        if top_level.runs.is_some() || top_level.catalog.is_some() {
            deserializer.end()?;
        }
        Ok(top_level)
    }

    fn is_cloud_finding(&self) -> bool {
        // Trivy's own format has a `SchemaVersion` too, but a numeric one.
        self.asff_version.is_string()
            || self
                .asff_product
                .or(self.ocsf_class)
                .or(self.ocsf_finding)
                .is_some()
    }
}

/// Security Hub uses the same envelopes for ASFF and OCSF, so the format is detected per entry.
pub fn parse_cloud_findings(
    source: &mut Source,
    path: &[PathSegment],
    report: &mut ReportBuilder,
) -> Result<Contents> {
    let mut entry_number = 0_u64;
    json::for_each_entry(source, path, &mut |_, entry| {
        entry_number += 1;
        let result = if entry.has_any_field(&["class_uid", "finding_info"]) {
            ocsf::add_finding(&entry, report)
        } else if entry.has_any_field(&["ProductArn", "SchemaVersion", "GeneratorId"]) {
            asff::add_finding(&entry, report)
        } else {
            Err("neither ASFF (no `ProductArn`) nor OCSF (no `class_uid`)".into())
        };
        result.map_err(|cause| format!("entry {entry_number}: {cause}"))
    })?;
    Ok(Contents::Report)
}
