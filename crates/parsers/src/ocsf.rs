//! The findings of the Open Cybersecurity Schema Framework.

use crate::{
    json::{Entry, get_items, get_strings, parse_number},
    prelude::*,
    text::join_distinct,
};

/// The `activity_id` of a finding that has been closed.
const CLOSE_ACTIVITY_ID: f64 = 3.0;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Finding {
    class_uid: Value,
    activity_id: Value,
    metadata: Metadata,
    /// Named `finding` before OCSF 1.1.
    #[serde(alias = "finding")]
    finding_info: Info,
    message: String,
    severity_id: Value,
    severity: String,
    status_id: Value,
    status: String,
    status_code: String,
    status_detail: String,
    /// The name of `status` before OCSF 1.1.
    state: String,
    compliance: Compliance,
    remediation: Value,
    resources: Vec<Resource>,
    resource: Option<Resource>,
    device: Option<Resource>,
    cloud: Value,
    vulnerabilities: Vec<Value>,
    unmapped: Unmapped,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with a `product`")]
struct Metadata {
    product: Value,
    event_code: String,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with a `uid` and a `title`")]
struct Info {
    uid: String,
    title: String,
    desc: String,
    types: Value,
    analytic: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with a `status`")]
struct Compliance {
    status: String,
    status_id: Value,
    control: String,
    standards: Vec<String>,
    requirements: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with a `uid`")]
struct Resource {
    uid: String,
    name: String,
    hostname: String,
    region: String,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
struct Unmapped {
    /// Prowler's lists of requirements, by standard.
    compliance: Value,
}

pub fn add_finding(entry: &Entry, report: &mut ReportBuilder) -> Result<(), String> {
    let finding: Finding = entry.parse()?;
    // An extension's classes are numbered from a multiple of 100,000.
    if let Some(class) = parse_number(&finding.class_uid)
        .filter(|class| !(2000.0..3000.0).contains(&(class % 100_000.0)))
    {
        return Err(format!(
            "class_uid: {class} is an OCSF event, not a finding (2001 to 2999)"
        ));
    }
    let info = &finding.finding_info;
    let title = find_non_blank([info.title.as_str(), &finding.message, &info.desc, &info.uid])
        .ok_or("an OCSF finding needs `finding_info` with a `uid` or a `title`")?;
    let vulnerability = finding.get_vulnerability();
    let cve = &vulnerability["cve"];
    let scores = get_items(&cve["cvss"]);
    let remediation = get_string(&finding.remediation["desc"]);
    let observation = Observation {
        tool: finding.get_tool_name().to_owned(),
        package: finding.get_package().map(str::to_owned),
        description: join_paragraphs([
            &finding.status_detail,
            &finding.message,
            &info.desc,
            remediation,
        ]),
        rule_id: finding.find_rule_id().map(str::to_owned),
        location: finding.format_location(),
        resource: join_distinct(finding.list_resources().map(Resource::get_id)),
        cwe_id: [
            &vulnerability["cwe"]["uid"],
            &cve["cwe"]["uid"],
            &cve["related_cwes"][0]["uid"],
            &cve["cwe_uid"],
        ]
        .into_iter()
        .find_map(rating::parse_cwe_field),
        cvss_score: rating::select_cvss_score(
            scores
                .iter()
                .map(|cvss| (&cvss["version"], &cvss["base_score"])),
        ),
        control_ids: report
            .control_resolver
            .resolve_controls(finding.list_requirements()),
        ..Observation::new(title.to_owned(), finding.resolve_severity())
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
        find_non_blank(
            ["name", "uid", "vendor_name"].map(|name| get_string(&self.metadata.product[name])),
        )
        .unwrap_or_default()
    }

    fn get_vulnerability(&self) -> &Value {
        self.vulnerabilities.first().unwrap_or(&Value::Null)
    }

    fn list_resources(&self) -> impl Iterator<Item = &Resource> {
        self.resources
            .iter()
            .chain(&self.resource)
            .chain(&self.device)
    }

    fn get_status(&self) -> &str {
        // Prowler writes incorrect `status_id` values, so it is used only if no status string is set.
        find_non_blank([self.state.as_str(), &self.status, &self.status_code]).unwrap_or(
            match parse_number(&self.status_id) {
                Some(3.0) => "Suppressed",
                Some(4.0) => "Resolved",
                Some(5.0 | 6.0) => "Archived",
                _ => "",
            },
        )
    }

    fn classify_status(&self) -> EntryStatus {
        let check_status =
            match find_non_blank([self.status_code.as_str(), &self.compliance.status]) {
                None if parse_number(&self.compliance.status_id) == Some(1.0) => "Pass",
                check_status => check_status.unwrap_or_default(),
            };
        if matches_any_keyword(self.get_status(), &["Archived", "Deleted"]) {
            EntryStatus::Removed
        } else if matches_any_keyword(check_status, &["Pass", "Passed"])
            || matches_any_keyword(&self.compliance.status, &["Success"])
            || matches_any_keyword(self.get_status(), &["Resolved"])
            || parse_number(&self.activity_id) == Some(CLOSE_ACTIVITY_ID)
        {
            EntryStatus::Passed
        } else if matches_any_keyword(self.get_status(), &["Suppressed", "Muted"]) {
            EntryStatus::Suppressed
        } else {
            EntryStatus::Active
        }
    }

    fn resolve_severity(&self) -> Severity {
        match parse_number(&self.severity_id) {
            _ if matches_any_keyword(&self.status_code, &["MANUAL"]) => Severity::Info,
            Some(1.0) => Severity::Info,
            Some(2.0) => Severity::Low,
            Some(3.0) => Severity::Medium,
            Some(4.0) => Severity::High,
            Some(5.0 | 6.0) => Severity::Critical,
            _ => rating::parse_severity(&self.severity).unwrap_or(Severity::Medium),
        }
    }

    fn find_rule_id(&self) -> Option<&str> {
        let info = &self.finding_info;
        let cve = get_string(&self.get_vulnerability()["cve"]["uid"]);
        let analytic = get_string(&info.analytic["uid"]);
        find_non_blank([
            &self.metadata.event_code,
            &self.compliance.control,
            cve,
            analytic,
            get_string(&info.types[0]),
        ])
    }

    fn get_file(&self) -> Option<&str> {
        let file = &self.get_vulnerability()["affected_code"][0]["file"];
        find_non_blank([get_string(&file["path"]), get_string(&file["name"])])
    }

    fn get_package(&self) -> Option<&str> {
        let packages = self.get_vulnerability()["affected_packages"].as_array()?;
        packages
            .iter()
            .filter_map(|package| package["name"].as_str())
            .min()
    }

    fn format_location(&self) -> Option<String> {
        match (
            self.get_file(),
            parse_number(&self.get_vulnerability()["affected_code"][0]["start_line"]),
        ) {
            (Some(file), Some(line)) => Some(format!("{file}:{line}")),
            (file, _) => find_non_blank(file.or(self.get_package())).map(str::to_owned),
        }
    }

    fn list_requirements(&self) -> Vec<String> {
        let Compliance {
            standards,
            requirements,
            control,
            ..
        } = &self.compliance;
        let mut all_requirements = requirements.clone();
        // With several `standards`, the standard of an unqualified id is ambiguous.
        if let [standard] = standards.as_slice() {
            all_requirements.extend(
                requirements
                    .iter()
                    .chain([control])
                    .map(|id| format!("{standard} {id}")),
            );
        }
        for (standard, ids) in self.unmapped.compliance.as_object().into_iter().flatten() {
            all_requirements.push(
                [standard.as_str()]
                    .into_iter()
                    .chain(get_strings(ids))
                    .join(" "),
            );
        }
        all_requirements
    }

    /// `uid` is not unique: Prowler derives it from the resource's name, which may repeat.
    fn compute_key(&self, title: &str) -> IdentityKey {
        let resource = self
            .list_resources()
            .map(|resource| (resource.get_id(), resource.region.as_str()))
            .min();
        let (resource, region) = resource.unwrap_or_default();
        let uid = find_non_blank([self.finding_info.uid.as_str()]).unwrap_or(title);
        let account = get_string(&self.cloud["account"]["uid"]);
        let details = [self.find_rule_id(), self.get_file(), self.get_package()]
            .map(Option::unwrap_or_default);
        IdentityKey::from_components(
            ["ocsf", self.get_tool_name(), uid, account, resource, region]
                .into_iter()
                .chain(details),
        )
    }
}

impl Resource {
    fn get_id(&self) -> &str {
        find_non_blank([self.uid.as_str(), &self.name, &self.hostname]).unwrap_or_default()
    }
}
