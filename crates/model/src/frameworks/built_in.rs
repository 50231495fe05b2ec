//! The eleven frameworks that every organisation has.

use std::{collections::HashMap, sync::OnceLock};

use uuid::{Uuid, uuid};

use super::control_id::normalize_control_id;

pub struct BuiltIn {
    pub id: Uuid,
    pub slug: &'static str,
    pub name: &'static str,
    pub version: &'static str,
    pub standard_body: &'static str,
    pub description: &'static str,
    pub control_count: usize,
    catalog: &'static str,
    ids_by_normalized_id: OnceLock<HashMap<String, &'static str>>,
}

macro_rules! built_in {
    ($id:literal, $slug:literal, $name:literal, $version:literal, $body:literal, $description:literal) => {
        BuiltIn {
            id: uuid!($id),
            slug: $slug,
            name: $name,
            version: $version,
            standard_body: $body,
            description: $description,
            control_count: const {
                count_lines(include_bytes!(concat!("../../catalog/", $slug, ".tsv")))
            },
            catalog: include_str!(concat!("../../catalog/", $slug, ".tsv")),
            ids_by_normalized_id: OnceLock::new(),
        }
    };
}

const fn count_lines(mut bytes: &[u8]) -> usize {
    let mut count = 0;
    while let [first, rest @ ..] = bytes {
        count += (*first == b'\n') as usize;
        bytes = rest;
    }
    count
}

#[rustfmt::skip]
pub static BUILT_IN: [BuiltIn; 11] = [
    built_in!("c5f00000-0000-4000-8000-000000000001", "soc2", "SOC 2 Type II", "2017", "AICPA",
        "Service Organization Control 2: criteria for security, availability, processing integrity, confidentiality and privacy."),
    built_in!("c5f00000-0000-4000-8000-000000000002", "iso-27001", "ISO/IEC 27001", "2022", "ISO/IEC",
        "The Annex A controls of an information security management system."),
    built_in!("c5f00000-0000-4000-8000-000000000003", "iso-42001", "ISO/IEC 42001", "2023", "ISO/IEC",
        "The Annex A controls of an AI management system."),
    built_in!("c5f00000-0000-4000-8000-000000000004", "eu-ai-act", "EU AI Act", "2024/1689", "European Union",
        "A selection of the articles that put duties on providers and deployers of AI."),
    built_in!("c5f00000-0000-4000-8000-000000000005", "nist-ai-rmf", "NIST AI Risk Management Framework", "1.0", "NIST",
        "Outcomes for governing, mapping, measuring and managing the risks of AI."),
    built_in!("c5f00000-0000-4000-8000-000000000006", "nist-800-53", "NIST SP 800-53 Moderate", "Rev. 5", "NIST",
        "The moderate baseline of security controls for information systems."),
    built_in!("c5f00000-0000-4000-8000-000000000007", "nist-csf", "NIST Cybersecurity Framework", "2.0", "NIST",
        "Cybersecurity outcomes, from governance to recovery."),
    built_in!("c5f00000-0000-4000-8000-000000000008", "owasp-llm", "OWASP Top 10 for LLM Applications", "2025", "OWASP",
        "The ten main risks of applications built on language models."),
    built_in!("c5f00000-0000-4000-8000-000000000009", "cmmc", "CMMC Level 2", "2.0", "US Department of Defense",
        "Requirements for contractors that hold controlled unclassified information."),
    built_in!("c5f00000-0000-4000-8000-00000000000a", "fedramp-moderate", "FedRAMP Moderate", "Rev. 5", "FedRAMP",
        "The moderate baseline for cloud services that US agencies use."),
    built_in!("c5f00000-0000-4000-8000-00000000000b", "hipaa", "HIPAA Security Rule", "45 CFR 164", "US HHS",
        "Safeguards for electronic health information."),
];

impl BuiltIn {
    pub fn find_by_slug(slug: &str) -> Option<&'static Self> {
        BUILT_IN.iter().find(|framework| framework.slug == slug)
    }

    /// Each control's id and title, in catalog order.
    pub fn controls(&self) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
        self.catalog
            .lines()
            .filter_map(|line| line.split_once('\t'))
    }

    /// The id of the control that `control_id` names, in any common format.
    pub fn find_control(&self, control_id: &str) -> Option<&'static str> {
        let build_index = || {
            self.controls()
                .map(|(id, _)| (normalize_control_id(self.slug, id), id))
                .collect()
        };
        self.ids_by_normalized_id
            .get_or_init(build_index)
            .get(&normalize_control_id(self.slug, control_id))
            .copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_control_is_found_by_its_own_id() {
        for framework in &BUILT_IN {
            for (id, title) in framework.controls() {
                assert_eq!(framework.find_control(&id.to_lowercase()), Some(id));
                assert!(!title.is_empty());
            }
        }
    }

    #[test]
    fn common_formats_name_the_same_control() {
        for (slug, control_id, id) in [
            ("nist-800-53", "ac-2.1", "AC-2(1)"),
            ("nist-800-53", "AC-02 (01)", "AC-2(1)"),
            ("nist-ai-rmf", "GOVERN 1.1", "GOVERN-1.1"),
            ("soc2", "cc_6_1", "CC6.1"),
            ("iso-27001", "5.10", "A.5.10"),
            ("eu-ai-act", "Article 9", "Art.9"),
            ("owasp-llm", "LLM01:2025", "LLM01"),
            ("cmmc", "AC.L1-3.1.1", "AC.L2-3.1.1"),
            ("cmmc", "3.13.10", "SC.L2-3.13.10"),
            ("hipaa", "45 CFR § 164.312(b)", "164.312(b)"),
            ("nist-csf", "gv.oc-1", "GV.OC-01"),
        ] {
            assert_eq!(
                BuiltIn::find_by_slug(slug)
                    .unwrap()
                    .find_control(control_id),
                Some(id),
                "{control_id}"
            );
        }
    }
}
