#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "test helpers fail by panicking"
)]

mod catalogs;
mod cloud;
mod cyclonedx;
mod files;
mod identity;
mod properties;
mod samples;
mod sarif;
mod spreadsheets;
mod tables;

use std::io::Cursor;

use model::observation::Observation;
use parsers::{Contents, ParseError, ParsedReport, ReportBuilder, TableOptions};
use serde_json::{Value, json};

fn parse_bytes(file: impl AsRef<[u8]>) -> Result<(Contents, ParsedReport), ParseError> {
    parse_with_options(file, &TableOptions::default())
}

fn parse_with_options(
    file: impl AsRef<[u8]>,
    options: &TableOptions,
) -> Result<(Contents, ParsedReport), ParseError> {
    let mut builder = ReportBuilder::default();
    match parsers::parse_file(Cursor::new(file), &mut builder, options)? {
        Contents::ControlStates(table) if !table.errors.is_empty() => {
            Err(ParseError::from_rows(table.errors))
        }
        contents => Ok((contents, builder.finish())),
    }
}

fn parse_report(files: &[&Value]) -> ParsedReport {
    let mut builder = ReportBuilder::default();
    for file in files {
        assert_eq!(
            parsers::parse_file(
                Cursor::new(file.to_string()),
                &mut builder,
                &TableOptions::default()
            )
            .unwrap(),
            Contents::Report
        );
    }
    builder.finish()
}

#[track_caller]
fn parse_single_observation(file: &Value) -> Observation {
    let [observation] = parse_report(&[file]).observations.try_into().unwrap();
    observation
}

fn parse_identities(file: &Value) -> Vec<String> {
    parse_report(&[file])
        .observations
        .into_iter()
        .map(|observation| observation.identity)
        .collect()
}

#[track_caller]
fn assert_rejected(file: impl AsRef<[u8]>, expected_fragments: &[&str]) {
    let message = parse_bytes(file).unwrap_err().to_string();
    for fragment in expected_fragments {
        assert!(message.contains(fragment), "{message:?} lacks {fragment:?}");
    }
}

/// Sets the top-level fields of `overrides` on `base`.
fn merge_json(mut base: Value, overrides: Value) -> Value {
    let Value::Object(overrides) = overrides else {
        panic!("`overrides` must be an object")
    };
    base.as_object_mut().unwrap().extend(overrides);
    base
}

fn build_log_from_run(run: Value) -> Value {
    json!({"version": "2.1.0", "runs": [run]})
}

/// `results` precedes `tool`, which is the harder order for a streaming parser.
fn build_log(rules: Value, results: impl Into<Value>) -> Value {
    build_log_from_run(
        json!({"results": results.into(), "tool": {"driver": {"name": "Lint", "rules": rules}}}),
    )
}

fn build_result(file: &str, line: u32) -> Value {
    json!({
        "ruleId": "R1",
        "message": {"text": "Unsafe call"},
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": file}, "region": {"startLine": line}}}],
    })
}

fn build_asff(overrides: Value) -> Value {
    let finding = json!({
        "SchemaVersion": "2018-10-08",
        "Id": "finding-1",
        "ProductArn": "arn:aws:securityhub:eu-west-1::product/acme/checker",
        "GeneratorId": "bucket-open",
        "Title": "A bucket is public",
        "Severity": {"Label": "HIGH"},
        "Resources": [{"Id": "arn:aws:s3:::logs"}],
    });
    merge_json(finding, overrides)
}

fn build_ocsf(overrides: Value) -> Value {
    let finding = json!({
        "class_uid": 2004,
        "metadata": {"event_code": "bucket_open", "product": {"name": "Checker"}},
        "finding_info": {"uid": "finding-1", "title": "A bucket is public"},
        "severity_id": 4,
        "resources": [{"uid": "arn:aws:s3:::logs"}],
    });
    merge_json(finding, overrides)
}

fn build_catalog(controls: Value) -> Value {
    json!({"catalog": {"metadata": {"title": "House rules", "version": "3"}, "groups": [{"controls": controls}]}})
}
