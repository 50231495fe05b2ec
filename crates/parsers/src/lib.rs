//! Parses the files that users import, detecting the format from the content. `docs/formats.md` has the rules.

mod asff;
mod contents;
mod controls;
mod cyclonedx;
mod detection;
mod error;
mod frameworks;
mod identity;
mod json;
mod ocsf;
mod oscal;
mod prelude;
mod rating;
mod report;
mod sarif;
mod source;
mod table;
mod text;

use std::io::{self, Read, Seek};

pub use contents::{Catalog, CatalogControl, Contents, ControlCell, PairRow, StateRow, StateTable};
pub use error::{ParseError, RowError};
pub use report::{ParsedReport, ReportBuilder};
use source::Source;
pub use table::{StatusMapping, TableOptions};

use crate::error::Result;

/// Decodes `file` as the parsers do: to UTF-8, without a byte-order mark.
pub fn decode_text(mut file: impl Read + Seek) -> io::Result<Vec<u8>> {
    Source::new(&mut file).read_prefix(usize::MAX)
}

/// Parses `file` from its start. After an error, `report` may contain part of the file and must be discarded.
pub fn parse_file(
    mut file: impl Read + Seek,
    report: &mut ReportBuilder,
    options: &TableOptions,
) -> Result<Contents> {
    if table::is_zip_archive(&mut file)? {
        return table::parse_workbook(&mut file, options);
    }
    let mut source = Source::new(&mut file);
    match source.read_first_byte()? {
        None => Err(ParseError::UnknownFormat("the file is empty".into())),
        Some(b'{') => detection::parse_object(&mut source, report),
        Some(b'[') => {
            detection::parse_cloud_findings(&mut source, &[json::PathSegment::Items], report)
        }
        Some(b'<') => detection::parse_xml(&mut source),
        Some(_) if oscal::yaml::is_oscal_yaml(&mut source)? => detection::parse_yaml(&mut source),
        Some(_) => table::parse_csv(&mut source, options),
    }
}
