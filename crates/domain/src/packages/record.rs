//! The record of an audit package, and its erasure.

use model::objects::{MultipartUpload, ObjectStore, ObjectVersion};

use crate::{files::format_object_key, prelude::*};

/// A finished package is erased after this time. It can be built again.
pub const PACKAGE_LIFETIME: SignedDuration = SignedDuration::from_hours(90 * 24);

string_enum!(PackageStatus {
    Running,
    Completed,
    Failed,
    Erased
});

/// Only the job worker has this service.
#[async_trait]
pub trait PackageBuilder: Send + Sync {
    /// Continues the running package `id`, unless another worker holds its lease.
    async fn resume_package(&self, app: &App, system: &Caller, id: Uuid) -> Result<()>;
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct PackageView {
    pub id: Uuid,
    pub status: PackageStatus,
    /// The framework's slug.
    pub framework: String,
    pub from: Time,
    /// The end of the period, exclusive.
    pub to: Time,
    /// The highest classification that it includes.
    pub classification: Classification,
    pub requested_by: Actor,
    /// The SHA-256 of `manifest.json`, which the audit log seals.
    pub manifest_sha256: Option<String>,
    /// The number of records that it omits, because they are above `classification`.
    pub omitted_count: Option<u64>,
    /// Of the zip file, in bytes.
    pub size: Option<u64>,
    /// Why it is `failed` or `erased`.
    pub reason: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Package {
    #[serde(flatten)]
    pub view: PackageView,
    /// Identifies the attempt that may change it, until `due_at`.
    pub lease_id: Option<Uuid>,
    pub due_at: Option<Time>,
    /// The number of attempts since the last progress.
    pub attempt_count: u32,
    /// When the attempt that read the records began.
    pub read_at: Option<Time>,
    /// The ids of the records whose text it has, 16 bytes each.
    pub record_ids: Option<ObjectVersion>,
    /// The list of the archive's entries, and the parts that are stored.
    pub progress: Option<(ObjectVersion, MultipartUpload)>,
    pub archive: Option<ObjectVersion>,
}

impl Record for Package {
    const KIND: &str = "package";
    const AUDIT: Option<AuditSpec> = Some(AuditSpec {
        is_plain: |name| name != "reason",
        omitted: &[
            "requested_by",
            "lease_id",
            "due_at",
            "attempt_count",
            "read_at",
            "record_ids",
            "progress",
            "archive",
        ],
        ..AuditSpec::DEFAULT
    });

    const IS_CLASSIFIED: bool = true;

    fn classification(&self) -> Classification {
        self.view.classification
    }

    fn id(&self) -> String {
        self.view.id.to_string()
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        Ok(
            IndexSpec::listed(self.view.classification, self.view.status)
                .with_due_time(self.due_at),
        )
    }
}

impl RecordKind for Package {
    const ON_DUE: OnDue = OnDue::Run(|app, system, id| Box::pin(process_package(app, system, id)));
    const ON_UNDO: OnUndo = OnUndo::Keep;
}

impl Package {
    /// Ends the lease, and drops what was built. The objects remain until they are deleted.
    pub fn reset(&mut self, now: Time) {
        (
            self.lease_id,
            self.read_at,
            self.record_ids,
            self.progress,
            self.archive,
        ) = Default::default();
        self.due_at = Some(now);
    }

    /// A worker then deletes its objects.
    pub fn abandon(&mut self, status: PackageStatus, reason: &str, now: Time) {
        self.reset(now);
        self.view.status = status;
        self.view.reason = Some(reason.to_owned());
    }
}

async fn process_package(app: &App, system: &Caller, id: &str) -> Result<()> {
    let context = OperationContext::new(app, system);
    let package: Package = context.fetch_referenced(id).await?;
    if package.due_at.is_none_or(|at| at > context.now) {
        return Ok(());
    }
    if package.view.status == PackageStatus::Running {
        return app
            .get_service::<dyn PackageBuilder>()?
            .resume_package(app, system, package.view.id)
            .await;
    }
    app.get_service::<dyn ObjectStore>()?
        .delete_versions(&format_object_key(system, Package::KIND, id), None)
        .await?;
    let stage_expiry = |context: OperationContext| async move {
        let mut package: Package = context.fetch_referenced(id).await?;
        if package.view.status == PackageStatus::Completed {
            package.abandon(
                PackageStatus::Erased,
                "packages are stored for 90 days",
                context.now,
            );
        }
        context.put(&Package {
            due_at: None,
            ..package
        })
    };
    app.run_transaction(system, &AuditContext::new("expire"), stage_expiry)
        .await
}

async fn holds_record(
    objects: &dyn ObjectStore,
    package: &Package,
    record_id: Uuid,
) -> Result<bool> {
    let Some(record_ids) = &package.record_ids else {
        return Ok(true);
    };
    match objects.read_object(record_ids).await {
        Ok(ids) => Ok(ids.as_chunks().0.contains(record_id.as_bytes())),
        // A restored package has no objects.
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(true),
        Err(error) => Err(error.into()),
    }
}

/// Erases each package that read `record_id` before `redacted_at`. One that is running starts again.
pub async fn erase_packages(
    context: &OperationContext,
    record_id: Uuid,
    redacted_at: Time,
) -> Result<()> {
    let has_read_text = |package: &Package| {
        package
            .read_at
            .is_some_and(|read_at| read_at <= redacted_at)
    };
    let mut packages = Vec::new();
    let queries = context.build_list_queries::<Package>(ListFilter::default(), &KeyRange::All);
    context
        .for_each_record(queries, |package: Package| {
            packages.extend(Some(package).filter(has_read_text))
        })
        .await?;
    for package in packages {
        let objects = context.app.get_service::<dyn ObjectStore>()?;
        if !holds_record(&*objects, &package, record_id).await? {
            continue;
        }
        let id = package.view.id;
        let stage_erasure = |context: OperationContext| async move {
            let mut package: Package = context.fetch_referenced(id).await?;
            match package.view.status {
                _ if !has_read_text(&package) => return Ok(false),
                // The next attempt starts by deleting the objects.
                PackageStatus::Running => package.reset(context.now),
                _ => package.abandon(
                    PackageStatus::Erased,
                    "a record in it was redacted",
                    context.now,
                ),
            }
            context
                .put(&package)
                .map(|()| package.view.status == PackageStatus::Erased)
        };
        if context
            .run_separate_transaction("redact", stage_erasure)
            .await?
        {
            objects
                .delete_versions(&format_object_key(&context.caller, Package::KIND, id), None)
                .await?;
        }
    }
    Ok(())
}
