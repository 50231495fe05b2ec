use std::collections::BTreeSet;

use proptest::{
    collection::{btree_set, vec},
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use serde_json::{Value, json};

use crate::{
    build_log, build_result,
    files::{list_all_files, list_json_files},
    merge_json, parse_bytes, parse_identities,
};

fn list_pointers(value: &Value, prefix: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| (name.clone(), field))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(index, item)| (index.to_string(), item))
            .collect(),
        _ => Vec::new(),
    };
    let descendants = children
        .into_iter()
        .flat_map(|(name, child)| list_pointers(child, &format!("{prefix}/{name}")));
    descendants.chain([prefix.to_owned()]).collect()
}

/// Parsing may fail, but a successful result must be valid for storage.
fn check_report(file: impl AsRef<[u8]>) -> Result<(), TestCaseError> {
    if let Ok((_, report)) = parse_bytes(file) {
        let identities: BTreeSet<_> = report
            .observations
            .iter()
            .map(|observation| &observation.identity)
            .collect();
        prop_assert_eq!(identities.len(), report.observations.len());
        prop_assert!(
            report.observations.iter().all(
                |observation| !observation.title.is_empty() && !observation.identity.is_empty()
            )
        );
        prop_assert!(report.series.iter().all(|series| !series.tool.is_empty()));
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

    #[test]
    fn mutated_bytes_yield_an_error_or_a_valid_report(
        file in select(list_all_files()),
        mutations in vec(any::<(Index, u8)>(), 0..4),
        end: Index,
    ) {
        let mut file = file.into_bytes();
        for (index, byte) in mutations {
            *index.get_mut(&mut file) = byte;
        }
        check_report(&file)?;
        check_report(&file[..end.index(file.len())])?;
    }

    #[test]
    fn a_mutated_value_yields_an_error_or_a_valid_report(
        file in select(list_json_files().to_vec()),
        index: Index,
        value_index: Index,
        text in "[{}0é:/ ()#\\[\\]a]{0,12}",
    ) {
        let mut file: Value = serde_json::from_str(&file).unwrap();
        let values = [json!(null), json!(-1), json!(1e300), json!([]), json!({}), json!([text]), json!(text), json!(text)];
        let pointers = list_pointers(&file, "");
        *file.pointer_mut(index.get::<String>(&pointers)).unwrap() = value_index.get(&values).clone();
        check_report(file.to_string())?;
    }

    #[test]
    fn identities_are_stable_under_inserted_lines_new_levels_and_reordering(
        locations in btree_set((0..2_u8, 1..40_u32), 1..12).prop_map(Vec::from_iter).prop_shuffle(),
        inserted_at in 1..40_u32,
        inserted_count in 0..500_u32,
        rotation: Index,
    ) {
        let build_result_at = |file: u8, line| build_result(&format!("{file}.js"), line);
        let before: Vec<_> = locations.iter().map(|&(file, line)| build_result_at(file, line)).collect();
        let build_moved_result = |&(file, line): &(u8, u32)| {
            build_result_at(file, if line < inserted_at { line } else { line + inserted_count })
        };
        let mut after: Vec<_> = locations.iter().map(build_moved_result)
            .map(|result| merge_json(result, json!({"level": "error"}))).collect();
        let mut expected = parse_identities(&build_log(json!([]), before));
        prop_assert_eq!(BTreeSet::from_iter(&expected).len(), locations.len());
        after.rotate_left(rotation.index(locations.len()));
        expected.rotate_left(rotation.index(locations.len()));
        prop_assert_eq!(parse_identities(&build_log(json!([]), after)), expected);
    }
}
