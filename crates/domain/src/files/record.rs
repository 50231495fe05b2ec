//! The record of an uploaded file, and the deletion of the versions that it does not pin.

use model::{
    files::Checksums,
    objects::{ObjectStore, ObjectVersion},
};

use crate::prelude::*;

/// An upload that no evidence uses is erased after this time.
const UPLOAD_LIFETIME: SignedDuration = DAY;

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredFile {
    pub id: Uuid,
    pub(super) uploaded_by: Actor,
    pub name: String,
    /// The verified version. `None` before `finish_upload`, and after an erasure.
    pub object: Option<ObjectVersion>,
    pub checksums: Option<Checksums>,
    pub evidence_id: Option<Uuid>,
    pub is_erased: bool,
    /// When a worker deletes every version but `object`. The upload form has expired by then.
    pub(super) cleanup_at: Option<Time>,
}

impl StoredFile {
    pub(super) fn new(context: &OperationContext) -> Self {
        Self {
            id: context.audit_record_id,
            uploaded_by: context.caller.actor(),
            name: String::new(),
            object: None,
            checksums: None,
            evidence_id: None,
            is_erased: false,
            cleanup_at: Some(context.now + UPLOAD_LIFETIME),
        }
    }

    fn into_erased(self) -> Self {
        Self {
            name: String::new(),
            object: None,
            is_erased: true,
            ..self
        }
    }
}

impl Record for StoredFile {
    const KIND: &str = "file";
    const AUDIT: Option<AuditSpec> = Some(AuditSpec {
        is_plain: |_| true,
        omitted: &["uploaded_by", "name", "object", "cleanup_at"],
        ..AuditSpec::DEFAULT
    });

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        Ok(IndexSpec::default().with_due_time(self.cleanup_at))
    }
}

impl RecordKind for StoredFile {
    const ON_DUE: OnDue = OnDue::Run(|app, system, id| Box::pin(clean_up_upload(app, system, id)));
    const ON_UNDO: OnUndo = OnUndo::Keep;
}

/// The object key of the organisation's record `id` of `kind`. It holds no user's text.
pub fn format_object_key(caller: &Caller, kind: &str, id: impl std::fmt::Display) -> String {
    format!("{kind}/{}/{id}", &sha256_hex(caller.org())[..32])
}

async fn clean_up_upload(app: &App, system: &Caller, id: &str) -> Result<()> {
    let audit = AuditContext::new("expire");
    let stage_expiry = |context: OperationContext| async move {
        match context.find_if_due::<StoredFile>(id).await? {
            Some(file) if file.evidence_id.is_none() && !file.is_erased => {
                context.put(&file.into_erased()).map(|()| Some(None))
            }
            file => Ok(file.map(|file| file.object)),
        }
    };
    let Some(kept) = app.run_transaction(system, &audit, stage_expiry).await? else {
        return Ok(());
    };
    app.get_service::<dyn ObjectStore>()?
        .delete_versions(
            &format_object_key(system, StoredFile::KIND, id),
            kept.as_ref(),
        )
        .await?;
    let stage_completion = |context: OperationContext| async move {
        context.put(&StoredFile {
            cleanup_at: None,
            ..context.fetch_referenced(id).await?
        })
    };
    app.run_transaction(system, &audit, stage_completion).await
}

/// Erases the name and every version of the file `id`, for a redaction. It is idempotent.
pub async fn erase_file(app: &App, system: &Caller, id: Uuid) -> Result<()> {
    let stage_erasure = |context: OperationContext| async move {
        context.put(
            &context
                .fetch_referenced::<StoredFile>(id)
                .await?
                .into_erased(),
        )
    };
    app.run_transaction(system, &AuditContext::new("redact"), stage_erasure)
        .await?;
    Ok(app
        .get_service::<dyn ObjectStore>()?
        .delete_versions(&format_object_key(system, StoredFile::KIND, id), None)
        .await?)
}
