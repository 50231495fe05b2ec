//! The AWS Security Finding Format.

use crate::{
    json::{Entry, parse_number},
    prelude::*,
    text::join_distinct,
};

/// Prowler truncates a requirement string to this length, even in the middle of an id.
const PROWLER_MAX_REQUIREMENT_BYTES: usize = 63;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Finding {
    id: String,
    product_arn: String,
    product_name: String,
    product_fields: Value,
    generator_id: String,
    aws_account_id: Value,
    types: Vec<String>,
    title: String,
    description: String,
    severity: Rating,
    finding_provider_fields: ProviderFields,
    remediation: Value,
    resources: Vec<Resource>,
    vulnerabilities: Vec<Vulnerability>,
    compliance: Compliance,
    workflow: Workflow,
    record_state: String,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    rename_all = "PascalCase",
    expecting = "an object with a `Label`"
)]
struct Rating {
    label: String,
    normalized: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", expecting = "an object")]
struct ProviderFields {
    severity: Rating,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    rename_all = "PascalCase",
    expecting = "an object with an `Id`"
)]
struct Resource {
    id: String,
    region: String,
    details: Details,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", expecting = "an object")]
struct Details {
    /// Trivy stores the package, the CVE and the score here.
    other: Value,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    rename_all = "PascalCase",
    expecting = "an object with an `Id`"
)]
struct Vulnerability {
    id: String,
    cvss: Vec<Value>,
    vulnerable_packages: Vec<Value>,
    code_vulnerabilities: Value,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    rename_all = "PascalCase",
    expecting = "an object with a `Status`"
)]
struct Compliance {
    status: String,
    security_control_id: String,
    related_requirements: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    rename_all = "PascalCase",
    expecting = "an object with a `Status`"
)]
struct Workflow {
    status: String,
}

pub fn add_finding(entry: &Entry, report: &mut ReportBuilder) -> Result<(), String> {
    let finding: Finding = entry.parse()?;
    let title = find_non_blank([finding.title.as_str(), &finding.description, &finding.id])
        .ok_or("an ASFF finding needs an `Id` and a `Title`")?;
    let recommendation = &finding.remediation["Recommendation"];
    let code = finding
        .vulnerabilities
        .first()
        .map_or(&Value::Null, |vulnerability| {
            &vulnerability.code_vulnerabilities[0]
        });
    let scores = finding
        .vulnerabilities
        .iter()
        .flat_map(|vulnerability| &vulnerability.cvss);
    let observation = Observation {
        tool: finding.get_tool_name().to_owned(),
        package: finding.get_package().map(str::to_owned),
        description: join_paragraphs([
            &finding.description,
            get_string(&recommendation["Text"]),
            get_string(&recommendation["Url"]),
        ]),
        rule_id: finding.find_rule_id().map(str::to_owned),
        location: finding.format_location(&code["FilePath"]),
        resource: join_distinct(
            finding
                .resources
                .iter()
                .map(|resource| resource.id.as_str()),
        ),
        cwe_id: rating::parse_cwe_field(&code["Cwes"]),
        cvss_score: rating::select_cvss_score(
            scores.map(|cvss| (&cvss["Version"], &cvss["BaseScore"])),
        )
        .or_else(|| {
            ["NvdCvssScoreV3", "NvdCvssScoreV2"]
                .iter()
                .find_map(|name| rating::parse_cvss_score(finding.get_other_detail(name)))
        }),
        control_ids: report
            .control_resolver
            .resolve_controls(finding.list_requirements()),
        ..Observation::new(title.to_owned(), finding.resolve_severity()?)
    };
    report.add_entry(ParsedEntry {
        observation,
        status: finding.classify_status(),
        key: finding.compute_key(title),
        position: Position::default(),
        content_hash: entry.compute_hash(),
    })
}

impl Finding {
    fn get_tool_name(&self) -> &str {
        let fields = [
            "aws/securityhub/ProductName",
            "ProviderName",
            "Product Name",
        ];
        let field_names = fields.map(|name| get_string(&self.product_fields[name]));
        let arn_name = self.product_arn.rsplit('/').next();
        find_non_blank(
            [self.product_name.as_str()]
                .into_iter()
                .chain(field_names)
                .chain(arn_name),
        )
        .unwrap_or_default()
    }

    fn get_other_detail(&self, name: &str) -> &Value {
        self.resources
            .first()
            .map_or(&Value::Null, |resource| &resource.details.other[name])
    }

    fn classify_status(&self) -> EntryStatus {
        if matches_any_keyword(&self.record_state, &["ARCHIVED"]) {
            EntryStatus::Removed
        } else if matches_any_keyword(&self.compliance.status, &["PASSED"])
            || matches_any_keyword(&self.workflow.status, &["RESOLVED"])
        {
            EntryStatus::Passed
        } else if matches_any_keyword(&self.compliance.status, &["NOT_AVAILABLE"])
            || matches_any_keyword(&self.workflow.status, &["SUPPRESSED"])
        {
            EntryStatus::Suppressed
        } else {
            EntryStatus::Active
        }
    }

    fn resolve_severity(&self) -> Result<Severity, String> {
        let label = self.severity.label.trim();
        match self
            .severity
            .to_severity()
            .or_else(|| self.finding_provider_fields.severity.to_severity())
        {
            _ if matches_any_keyword(&self.compliance.status, &["WARNING"]) => Ok(Severity::Info),
            Some(severity) => Ok(severity),
            None if matches_any_keyword(label, &["", "UNKNOWN", "UNTRIAGED"]) => {
                Ok(Severity::Medium)
            }
            None => Err(format!(
                "Severity.Label is {}; it must be INFORMATIONAL, LOW, MEDIUM, HIGH or CRITICAL",
                quote_truncated(label)
            )),
        }
    }

    fn find_rule_id(&self) -> Option<&str> {
        // GuardDuty's `GeneratorId` is the account's detector, which is the same for every finding type.
        let finding_type = self
            .types
            .first()
            .filter(|_| self.generator_id.contains(":detector/"));
        find_non_blank([
            self.compliance.security_control_id.as_str(),
            get_string(&self.product_fields["ControlId"]),
            self.vulnerabilities
                .first()
                .map_or("", |vulnerability| &vulnerability.id),
            get_string(self.get_other_detail("CVE ID")),
            finding_type.map_or("", String::as_str),
            &self.generator_id,
        ])
    }

    fn format_location(&self, code: &Value) -> Option<String> {
        let file_path = find_non_blank([
            get_string(&code["FilePath"]),
            get_string(self.get_other_detail("Filename")),
        ]);
        match (
            file_path,
            parse_number(&code["StartLine"])
                .or_else(|| parse_number(self.get_other_detail("StartLine"))),
        ) {
            (Some(file), Some(line)) if line > 0.0 => Some(format!("{file}:{line}")),
            (Some(file), _) => Some(file.to_owned()),
            (None, _) => join_distinct(
                self.list_packages()
                    .map(|package| get_string(&package["FilePath"]))
                    .chain([get_string(self.get_other_detail("PkgName"))]),
            ),
        }
    }

    fn list_requirements(&self) -> impl Iterator<Item = &str> {
        let is_prowler = self.get_tool_name().eq_ignore_ascii_case("prowler");
        self.compliance
            .related_requirements
            .iter()
            .map(move |requirement| match requirement.rsplit_once(' ') {
                Some((complete_ids, _))
                    if is_prowler && requirement.len() == PROWLER_MAX_REQUIREMENT_BYTES =>
                {
                    complete_ids
                }
                _ => requirement,
            })
    }

    fn list_packages(&self) -> impl Iterator<Item = &Value> {
        self.vulnerabilities
            .iter()
            .flat_map(|vulnerability| &vulnerability.vulnerable_packages)
    }

    fn get_package(&self) -> Option<&str> {
        let details = [self.get_other_detail("PkgName")];
        find_non_blank(
            self.list_packages()
                .map(|package| &package["Name"])
                .chain(details)
                .map(get_string),
        )
    }

    /// `Id` is not unique: Trivy repeats it for each package, and Prowler for resources with the same name.
    fn compute_key(&self, title: &str) -> IdentityKey {
        let resource = self
            .resources
            .iter()
            .map(|resource| (resource.id.as_str(), resource.region.as_str()))
            .min();
        let (resource, region) = resource.unwrap_or_default();
        let id = find_non_blank([self.id.as_str()]).unwrap_or(title);
        let package = ["PkgName", "Installed Package", "Filename"]
            .map(|name| get_string(self.get_other_detail(name)));
        let components = [
            "asff",
            self.get_tool_name(),
            id,
            &self.generator_id,
            get_string(&self.aws_account_id),
            resource,
            region,
        ];
        IdentityKey::from_components(components.into_iter().chain(package))
    }
}

impl Rating {
    fn to_severity(&self) -> Option<Severity> {
        rating::parse_severity(&self.label).or_else(|| {
            Some(
                rating::score_to_severity(parse_number(&self.normalized)? / 10.0)
                    .unwrap_or(Severity::Info),
            )
        })
    }
}
