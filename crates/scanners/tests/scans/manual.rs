//! Compares the check tables with `docs/checks.md`, the built-in frameworks and the test cases.

use std::{collections::BTreeSet, env, fs};

use model::frameworks::built_in::BuiltIn;
use scanners::{Check, list_cloud_checks, list_web_checks};

fn format_table(checks: impl Iterator<Item = &'static Check>) -> String {
    let format_row =
        |Check {
             id,
             severity,
             cwe,
             topic,
             title,
             ..
         }: &Check| { format!("| `{id}` | {severity} | {cwe} | {topic:?} | {title} |\n") };
    format!(
        "| Check | Severity | CWE | Topic | Finding |\n| --- | --- | --- | --- | --- |\n{}\n",
        checks.map(format_row).collect::<String>()
    )
}

#[test]
fn the_manual_lists_every_check() {
    let topics: BTreeSet<_> = list_web_checks()
        .chain(list_cloud_checks())
        .map(|check| {
            format!(
                "| {:?} | {} |\n",
                check.topic,
                check.topic.list_control_ids().join(", ")
            )
        })
        .collect();
    let page = format!(
        "# Checks\n\nGenerated from the check tables of the [scanners](scans.md).\n\n\
        ## Web\n\n`api-*` and `graphql-introspection` run only in `api` scans.\n\n{}## Cloud\n\n{}\
        ## Controls\n\nA finding links to the controls of its check's topic. This mapping is Countersign's own.\n\n\
        | Topic | Controls |\n| --- | --- |\n{}",
        format_table(list_web_checks()),
        format_table(list_cloud_checks()),
        String::from_iter(topics)
    );
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/checks.md");
    if env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        fs::write(path, &page).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == page,
        "docs/checks.md is stale; run the tests with INSTA_UPDATE=always"
    );
}

#[test]
fn every_check_has_a_unique_id() {
    let mut ids = BTreeSet::new();
    for check in list_web_checks().chain(list_cloud_checks()) {
        assert!(ids.insert(check.id), "{}", check.id);
    }
}

#[test]
fn every_title_is_under_95_bytes() {
    for check in list_web_checks().chain(list_cloud_checks()) {
        assert!(check.title.len() < 95, "{}", check.id);
    }
}

#[test]
fn every_check_maps_to_existing_controls() {
    for check in list_web_checks().chain(list_cloud_checks()) {
        for control in check.topic.list_control_ids() {
            let (slug, id) = control.split_once(':').unwrap();
            assert_eq!(
                BuiltIn::find_by_slug(slug).unwrap().find_control(id),
                Some(id),
                "{control}"
            );
        }
    }
}

#[test]
fn every_web_check_has_a_test_case() {
    let ids_in_other_tests =
        "certificate-expired plain-http plain-http-loopback script-without-integrity";
    let tested_ids = [
        crate::dast::EXPECTED_FINDINGS,
        crate::api::EXPECTED_FINDINGS,
        crate::tls::EXPECTED_FINDINGS,
        ids_in_other_tests,
    ]
    .join(" ");
    for check in list_web_checks() {
        assert!(
            tested_ids.split_whitespace().any(|id| id == check.id),
            "{}",
            check.id
        );
    }
}
