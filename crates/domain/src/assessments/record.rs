//! The assessment record.

use crate::prelude::*;

string_enum!(AssessmentType {
    Manual,
    Import,
    Scan
});
string_enum!(AssessmentStatus {
    Running,
    Completed,
    Failed
});

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Assessment {
    pub id: Uuid,
    pub name: String,
    pub description: String,
    #[serde(rename = "type")]
    pub kind: AssessmentType,
    /// An import is `running` until its last part has arrived and the findings that it lacks have
    /// been resolved.
    pub status: AssessmentStatus,
    pub source: Option<String>,
    pub classification: Classification,
    pub counts: ImportCounts,
    /// How many parts of the report have arrived.
    pub parts: u32,
    /// Whether any part stated that the report covers only some of its source.
    pub partial: bool,
    /// How many chunks of the report are stored, until it is applied.
    #[serde(default)]
    pub chunk_count: usize,
    /// A dry run changes no finding. It is not listed, and is deleted after a day.
    #[serde(default)]
    pub dry_run: bool,
    /// The tools whose missing findings are not yet resolved.
    pub closing: Vec<String>,
    /// When a worker continues the import, if the request has not finished it.
    pub resume_at: Option<Time>,
    /// The deadline for the next part, if one is expected. After it, the import fails.
    pub expires_at: Option<Time>,
    pub created_by: Actor,
    pub created_at: Time,
}

/// How long a running assessment waits for its next part.
pub const PART_TIMEOUT: SignedDuration = SignedDuration::from_mins(15);

impl Assessment {
    /// The operation that produces its findings.
    pub fn operation_name(&self) -> &'static str {
        if self.kind == AssessmentType::Scan {
            "grc.trigger_scan"
        } else {
            "grc.import_findings"
        }
    }

    /// For a scan: the scanner of its target, which is the same whoever triggers it.
    pub fn find_scanner(&self) -> Option<Actor> {
        (self.kind == AssessmentType::Scan).then(|| Actor {
            kind: ActorKind::System,
            id: format!("scan:{}", &sha256_hex(&self.name)[..12]),
        })
    }

    pub fn list_reporters(&self) -> impl Iterator<Item = Actor> {
        std::iter::once(self.created_by.clone()).chain(self.find_scanner())
    }

    pub fn finish(&mut self, status: AssessmentStatus) {
        self.status = status;
        self.closing.clear();
        self.resume_at = None;
        self.expires_at = None;
    }

    fn get_deadline(&self) -> Option<Time> {
        let is_waiting = self.status == AssessmentStatus::Running && self.resume_at.is_none();
        is_waiting.then(|| self.expires_at.unwrap_or(self.created_at + PART_TIMEOUT))
    }

    pub fn new(
        context: &OperationContext,
        kind: AssessmentType,
        name: String,
        classification: Classification,
    ) -> Self {
        Self {
            id: context.generate_id(),
            name,
            description: String::new(),
            kind,
            status: AssessmentStatus::Running,
            source: None,
            classification,
            counts: ImportCounts::default(),
            parts: 0,
            partial: false,
            chunk_count: 0,
            dry_run: false,
            closing: Vec::new(),
            resume_at: None,
            expires_at: None,
            created_by: context.caller.actor(),
            created_at: context.now,
        }
    }
}

/// `imports` implements its `RecordKind`, because a due assessment continues an import.
impl Record for Assessment {
    const KIND: &str = "assessment";
    const AUDIT: Option<AuditSpec> = Some(AuditSpec {
        is_plain: |name| matches!(name, "type" | "status" | "classification" | "counts"),
        omitted: &[
            "created_by",
            "created_at",
            "chunk_count",
            "resume_at",
            "expires_at",
        ],
        hashed: &["description"],
        ..AuditSpec::DEFAULT
    });
    const IS_CLASSIFIED: bool = true;

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn classification(&self) -> Classification {
        self.classification
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        if self.dry_run {
            return Ok(IndexSpec::expiring_at(self.created_at + DAY));
        }
        Ok(IndexSpec::listed(self.classification, self.kind)
            .with_due_time(self.resume_at.or(self.get_deadline())))
    }

    fn apply_expiry(&mut self, now: Time) {
        if self.get_deadline().is_some_and(|deadline| deadline <= now) {
            self.status = AssessmentStatus::Failed;
            self.expires_at = None;
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ImportCounts {
    pub created: u64,
    pub unchanged: u64,
    pub reopened: u64,
    pub resolved: u64,
    pub skipped: u64,
    /// Findings that an agent's report would close, lower or unlink, and that now await a second
    /// signature.
    pub claimed: u64,
    /// Findings that this report created, reopened or raised as critical.
    pub critical: u64,
}

impl std::ops::Add for ImportCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            created: self.created + other.created,
            unchanged: self.unchanged + other.unchanged,
            reopened: self.reopened + other.reopened,
            resolved: self.resolved + other.resolved,
            skipped: self.skipped + other.skipped,
            claimed: self.claimed + other.claimed,
            critical: self.critical + other.critical,
        }
    }
}
