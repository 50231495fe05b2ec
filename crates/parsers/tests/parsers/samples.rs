//! Public reports and catalogs, kept in `../shared` beside the repository.

use std::{collections::BTreeSet, fs, io::Cursor, path::PathBuf};

use model::{frameworks::built_in::BuiltIn, observation::Severity};
use parsers::{Contents, ReportBuilder};
use serde_json::{Map, Value};

use crate::parse_bytes;

fn read_sample(path: &str) -> Vec<u8> {
    fs::read(
        PathBuf::from(env!("CARGO_MANIFEST_DIR"))
            .join("../../../shared")
            .join(path),
    )
    .unwrap()
}

fn list_samples(directory: &str) -> impl Iterator<Item = (String, Vec<u8>, Value)> {
    let expected = read_sample(&format!("{directory}/expected.json"));
    let expected: Map<_, _> = serde_json::from_slice(&expected).unwrap();
    assert!(!expected.is_empty());
    expected.into_iter().map(move |(name, counts)| {
        (
            name.clone(),
            read_sample(&format!("{directory}/{name}")),
            counts,
        )
    })
}

#[test]
#[ignore = "reads ../shared"]
fn reference_data_every_report_has_the_expected_counts() {
    for (name, file, expected) in list_samples("scans") {
        let (_, report) = parse_bytes(&file).unwrap_or_else(|error| panic!("{name}: {error}"));
        let identities: BTreeSet<_> = report
            .observations
            .iter()
            .map(|observation| &observation.identity)
            .collect();
        assert_eq!(expected["findings"], report.observations.len(), "{name}");
        assert_eq!(expected["findings"], identities.len(), "{name}");
        assert_eq!(expected["skipped"], report.skipped_count, "{name}");
        for &severity in Severity::ALL {
            let count = report
                .observations
                .iter()
                .filter(|observation| observation.severity == severity)
                .count();
            assert_eq!(
                expected["by_severity"][severity.as_str()],
                count,
                "{name}: {severity}"
            );
        }
        assert!(!report.series.is_empty(), "{name}");
    }
}

#[test]
#[ignore = "reads ../shared"]
fn reference_data_a_duplicate_report_adds_no_observation() {
    for (name, file, expected) in list_samples("scans") {
        let mut twice = ReportBuilder::default();
        for _ in 0..2 {
            parsers::parse_file(Cursor::new(&file), &mut twice, &Default::default()).unwrap();
        }
        let twice = twice.finish();
        let once = parse_bytes(&file).unwrap().1;
        assert_eq!(twice.observations, once.observations, "{name}");
        assert_eq!(
            expected["entries"],
            twice.skipped_count - once.skipped_count,
            "{name}"
        );
    }
}

#[test]
#[ignore = "reads ../shared"]
fn reference_data_every_catalog_has_the_expected_controls() {
    for (name, file, expected) in list_samples("catalogs/oscal") {
        let Contents::Catalog(catalog) = parse_bytes(file).unwrap().0 else {
            panic!("{name} is not a catalog")
        };
        assert_eq!(expected["title"], catalog.title, "{name}");
        assert_eq!(expected["controls"], catalog.controls.len(), "{name}");
        assert!(
            catalog
                .controls
                .iter()
                .all(|control| !control.text.contains("{{")),
            "{name}"
        );
        let built_in = [("MODERATE", "nist-800-53"), ("CSF", "nist-csf")];
        for (_, slug) in built_in
            .into_iter()
            .filter(|(keyword, _)| name.contains(keyword))
        {
            for (id, _) in BuiltIn::find_by_slug(slug).unwrap().controls() {
                assert!(
                    catalog
                        .controls
                        .iter()
                        .any(|control| control.id == id && !control.text.is_empty()),
                    "{id}"
                );
            }
        }
    }
}

#[test]
#[ignore = "reads ../shared"]
fn reference_data_every_crosswalk_pair_is_parsed() {
    let file = read_sample("catalogs/csf-to-800-53.tsv");
    let Contents::Mapping(pairs) = parse_bytes(file).unwrap().0 else {
        panic!("the crosswalk is not a mapping")
    };
    assert_eq!(pairs.len(), 731);
    for pair in pairs {
        assert_eq!(pair.left.framework.as_deref(), Some("nist-csf"));
        assert_eq!(pair.right.framework.as_deref(), Some("nist-800-53"));
    }
}
