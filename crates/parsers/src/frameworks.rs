//! The names that scanners and spreadsheets use for the built-in frameworks.

use model::frameworks::built_in::{BUILT_IN, BuiltIn};

use crate::text::normalize_name;

/// `names` and `editions` are in the form of `normalize_name`.
struct Alias {
    slug: &'static str,
    names: &'static [&'static str],
    editions: &'static [&'static str],
    /// Whether an older edition that is still in use assigns the same ids to different controls.
    is_renumbered: bool,
}

const REVISION_5: &[&str] = &["r5", "rev5", "revision5", "v5", "5", "v500"];

#[rustfmt::skip]
const ALIASES: [Alias; 12] = [
    Alias { slug: "soc2", names: &["soc2", "aicpasoc2"], editions: &["2017"], is_renumbered: false },
    Alias { slug: "iso-27001", names: &["iso27001", "isoiec27001"], editions: &["2022"], is_renumbered: true },
    Alias { slug: "iso-42001", names: &["iso42001", "isoiec42001"], editions: &["2023"], is_renumbered: false },
    Alias { slug: "eu-ai-act", names: &["euaiact"], editions: &["2024"], is_renumbered: false },
    Alias { slug: "nist-ai-rmf", names: &["nistairmf", "airmf"], editions: &["10"], is_renumbered: false },
    Alias { slug: "nist-800-53", names: &["nist80053", "nistsp80053", "sp80053", "80053"], editions: REVISION_5, is_renumbered: true },
    Alias { slug: "nist-csf", names: &["nistcsf", "csf"], editions: &["20", "v20", "2", "v2"], is_renumbered: true },
    Alias { slug: "owasp-llm", names: &["owaspllm", "owaspllmtop10"], editions: &["2025"], is_renumbered: true },
    Alias { slug: "cmmc", names: &["cmmc"], editions: &["20", "2", "l2", "level2"], is_renumbered: false },
    // CMMC Level 2 is the 110 requirements of this revision, under their numbers.
    Alias { slug: "cmmc", names: &["nist800171", "nistsp800171"], editions: &["r2", "rev2", "revision2", "v200"], is_renumbered: true },
    Alias { slug: "fedramp-moderate", names: &["fedrampmoderate"], editions: REVISION_5, is_renumbered: true },
    Alias { slug: "hipaa", names: &["hipaa"], editions: &[], is_renumbered: false },
];

/// For a name in a scanner report. If the framework `is_renumbered`, `name` must include the built-in edition.
pub fn find_by_scanner_name(name: &str) -> Option<&'static BuiltIn> {
    let name = normalize_name(name);
    let matches_alias = |alias: &&Alias| {
        alias
            .names
            .iter()
            .filter_map(|alias_name| name.strip_prefix(alias_name))
            .any(|edition| {
                alias.editions.contains(&edition) || (edition.is_empty() && !alias.is_renumbered)
            })
    };
    BuiltIn::find_by_slug(ALIASES.iter().find(matches_alias)?.slug)
}

/// For a name that a user wrote. A name without an edition means the built-in edition.
pub fn find_by_user_name(name: &str) -> Option<&'static BuiltIn> {
    let name = normalize_name(name);
    let matches_name = |framework: &&BuiltIn| {
        let alias = ALIASES.iter().find(|alias| alias.slug == framework.slug);
        normalize_name(framework.name) == name
            || alias.is_some_and(|alias| alias.names.contains(&name.as_str()))
    };
    BUILT_IN
        .iter()
        .find(matches_name)
        .or_else(|| find_by_scanner_name(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_framework_is_found_by_slug_or_name() {
        for framework in &BUILT_IN {
            for name in [framework.slug, framework.name] {
                assert_eq!(
                    find_by_user_name(name).map(|matched| matched.slug),
                    Some(framework.slug),
                    "{name}"
                );
            }
        }
    }

    #[test]
    fn other_editions_are_not_matched() {
        for name in [
            "ISO 27001:2013",
            "NIST CSF 1.1",
            "NIST 800-53 Rev. 4",
            "NIST 800-171",
            "NIST 800-171 r3",
        ] {
            assert!(find_by_user_name(name).is_none(), "{name}");
        }
    }
}
