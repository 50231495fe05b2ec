//! CycloneDX in JSON. `components` may follow `vulnerabilities`, so each is parsed in its own pass.

mod bom;
mod package;
mod vulnerability;

use bom::{Bom, BomContext};
use vulnerability::Vulnerability;

use crate::{json::PathSegment, prelude::*};

const VULNERABILITIES_PATH: [PathSegment; 2] = [
    PathSegment::OptionalField("vulnerabilities"),
    PathSegment::Items,
];

pub fn parse_bom(source: &mut Source, report: &mut ReportBuilder) -> Result<()> {
    let bom: Bom = {
        let mut deserializer = serde_json::Deserializer::from_reader(source.open_text()?);
        let bom = json::deserialize_document(&mut deserializer)?;
        deserializer.end()?;
        bom
    };
    check_spec_version(&bom.spec_version)?;
    let context = BomContext::from_bom(bom);
    report.register_series(&context.tool, &context.category);
    json::for_each_entry(source, &VULNERABILITIES_PATH, &mut |indexes, entry| {
        let index = indexes.first().copied().unwrap_or_default();
        entry
            .parse::<Vulnerability>()
            .and_then(|vulnerability| vulnerability.add_to_report(&context, report))
            .map_err(|cause| format!("vulnerabilities[{index}]: {cause}"))
    })
}

/// `vulnerabilities` was added in 1.4, so an older BOM would be parsed as a report with no findings.
fn check_spec_version(spec_version: &str) -> Result<()> {
    match spec_version
        .trim()
        .strip_prefix("1.")
        .map(str::parse::<u32>)
    {
        Some(Ok(4..)) => Ok(()),
        _ => Err(ParseError::invalid(
            "specVersion",
            format!(
                "only CycloneDX 1.4 or a later 1.x is supported, not {}",
                quote_truncated(spec_version)
            ),
        )),
    }
}
