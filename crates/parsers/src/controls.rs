//! Resolves the requirements that a scanner names to built-in controls.

use std::collections::HashMap;

use model::frameworks::built_in::BuiltIn;

use crate::frameworks;

const MAX_CACHE_ENTRY_COUNT: usize = 10_000;
const MAX_FRAMEWORK_NAME_WORDS: usize = 6;

/// Caches results by requirement, since a report repeats a few requirements many times.
#[derive(Default)]
pub struct ControlResolver(HashMap<String, Vec<String>>);

impl ControlResolver {
    /// Returns `<slug>:<id>` for each control in requirements such as `NIST.800-53.r5 AC-2(4)` or `SOC2 cc_6_1 cc_7_2`.
    pub fn resolve_controls(
        &mut self,
        requirements: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Vec<String> {
        let mut controls = Vec::new();
        for requirement in requirements {
            let requirement = requirement.as_ref();
            if let Some(cached) = self.0.get(requirement) {
                controls.extend_from_slice(cached);
                continue;
            }
            let resolved = parse_requirement(requirement).unwrap_or_default();
            controls.extend_from_slice(&resolved);
            if self.0.len() < MAX_CACHE_ENTRY_COUNT {
                self.0.insert(requirement.to_owned(), resolved);
            }
        }
        controls
    }
}

fn parse_requirement(requirement: &str) -> Option<Vec<String>> {
    let qualified_id = requirement
        .split_once(':')
        .and_then(|(slug, id)| qualify_control_id(BuiltIn::find_by_slug(slug)?, id));
    if let Some(control) = qualified_id {
        return Some(vec![control]);
    }
    let requirement = requirement.replace(" (", "(");
    let words: Vec<_> = requirement
        .split([' ', ',', ':', '/'])
        .filter(|word| !word.is_empty())
        .collect();
    let (framework, ids) = (1..=MAX_FRAMEWORK_NAME_WORDS)
        .rev()
        .find_map(|word_count| {
            let (name, ids) = words.split_at_checked(word_count)?;
            Some((frameworks::find_by_scanner_name(&name.concat())?, ids))
        })?;
    // `ids` is either one id that contains a space, or a list.
    let joined_id = ids.join(" ");
    let ids = if framework.find_control(&joined_id).is_some() {
        &[joined_id.as_str()]
    } else {
        ids
    };
    Some(
        ids.iter()
            .filter_map(|id| qualify_control_id(framework, id))
            .collect(),
    )
}

fn qualify_control_id(framework: &BuiltIn, id: &str) -> Option<String> {
    let resolved = framework
        .find_control(id)
        .or_else(|| match framework.slug {
            "nist-800-53" | "fedramp-moderate" => framework.find_control(strip_statement_part(id)?),
            // Prowler also prefixes the criteria of the other categories with `cc_`.
            "soc2" => framework.find_control(id.strip_prefix("cc_")?),
            _ => None,
        })?;
    Some(format!("{}:{resolved}", framework.slug))
}

/// `ac_2_d_1` is a part of AC-2's statement, whereas `ac_2_1` is an enhancement.
fn strip_statement_part(id: &str) -> Option<&str> {
    let number_start = id.find(|character: char| character.is_ascii_digit())?;
    let part_offset = id[number_start..].find(|character: char| character.is_ascii_alphabetic())?;
    Some(&id[..number_start + part_offset])
}

/// Sorts and deduplicates `controls`, and keeps `max_count` of them, round-robin by framework. Returns whether any was
/// dropped.
pub fn limit_controls(controls: &mut Vec<String>, max_count: usize) -> bool {
    controls.sort_unstable();
    controls.dedup();
    let is_over_limit = controls.len() > max_count;
    if is_over_limit {
        let by_framework =
            controls.chunk_by(|left, right| left.split(':').next() == right.split(':').next());
        let mut round_robin: Vec<_> = by_framework
            .flat_map(|controls| controls.iter().cloned().enumerate())
            .collect();
        round_robin.sort_unstable();
        *controls = round_robin
            .into_iter()
            .take(max_count)
            .map(|(_, control)| control)
            .collect();
        controls.sort_unstable();
    }
    controls.shrink_to_fit();
    is_over_limit
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_requirement_resolves_only_for_the_built_in_edition() {
        for (requirement, expected) in [
            ("NIST.800-53.r5 AC-2(4)", "nist-800-53:AC-2(4)"),
            ("NIST SP 800-53 Rev. 5 AC-2 (4)", "nist-800-53:AC-2(4)"),
            (
                "NIST-800-53-Revision-5 ac_2_d_1 sc_28_1 si_19_4",
                "nist-800-53:AC-2 nist-800-53:SC-28(1)",
            ),
            ("NIST.800-171.r2 3.13.15", "cmmc:SC.L2-3.13.15"),
            ("SOC2: cc_6_1, cc_a_1_2", "soc2:CC6.1 soc2:A1.2"),
            ("HIPAA 164_308_a_1_ii_b", "hipaa:164.308(a)(1)(ii)(B)"),
            ("HIPAA 164_312_b", "hipaa:164.312(b)"),
            (
                "ISO27001-2022 A.8.1 A.5.10",
                "iso-27001:A.8.1 iso-27001:A.5.10",
            ),
            ("NIST AI RMF GOVERN 1.1", "nist-ai-rmf:GOVERN-1.1"),
            ("owasp-llm:LLM01", "owasp-llm:LLM01"),
            ("ISO27001-2013 A.8.1", ""),
            ("iso-27001:2013 A.8.1", ""),
            ("ISO27001 A.8.1", ""),
            ("NIST-CSF-1.1 ID.AM-1", ""),
            ("NIST-800-53-Revision-4 ac_2", ""),
            ("FedRamp-Moderate-Revision-4 ac-2", ""),
            ("PCI DSS v3.2.1/11.4", ""),
        ] {
            let mut resolver = ControlResolver::default();
            assert_eq!(
                resolver.resolve_controls([requirement]).join(" "),
                expected,
                "{requirement}"
            );
            assert_eq!(
                resolver.resolve_controls([requirement]).join(" "),
                expected,
                "{requirement}, cached"
            );
        }
    }

    #[test]
    fn a_truncated_list_keeps_every_framework() {
        let mut controls = ["a:1", "a:2", "a:3", "z:1", "a:1"]
            .map(String::from)
            .to_vec();
        assert!(limit_controls(&mut controls, 3));
        assert_eq!(controls, ["a:1", "a:2", "z:1"]);
    }
}
