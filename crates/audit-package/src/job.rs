//! The job that builds a package: first its documents, then the archive. Each commits its progress.

use async_trait::async_trait;
use domain::{
    files::format_object_key,
    packages::{PACKAGE_LIFETIME, Package, PackageBuilder, PackageStatus, PackageView},
};
use futures::TryStreamExt;
use model::objects::{MultipartUpload, ObjectVersion, ObjectWriter, PART_BYTES};
use shared::{
    Result,
    auth::Caller,
    bail,
    engine::{App, OperationContext},
    store::Record,
};
use uuid::Uuid;

use crate::{
    archive::{Entry, Segment, Workspace, list_segments},
    contents::build_contents,
    lease::Lease,
};

/// The ETags of this many parts fit the package's record.
const MAX_PART_COUNT: u64 = 8192;
const PARTS_PER_COMMIT: usize = 16;

pub struct Builder;

#[async_trait]
impl PackageBuilder for Builder {
    async fn resume_package(&self, app: &App, system: &Caller, id: Uuid) -> Result<()> {
        run_attempt(app, system, id).await
    }
}

async fn run_attempt(app: &App, system: &Caller, id: Uuid) -> Result<()> {
    let Some((lease, package)) = Lease::acquire(app, system, id).await? else {
        return Ok(());
    };
    let read_at = package.read_at;
    let workspace = Workspace {
        objects: app.get_service()?,
        prefix: format!(
            "{}/{}",
            format_object_key(system, Package::KIND, id),
            read_at.unwrap_or_default().as_millis()
        ),
    };
    let result = tokio::select! {
        result = build_package(&lease, &workspace, package) => result,
        result = lease.renew_periodically() => result,
    };
    let Err(error) = result else {
        return Ok(workspace
            .objects
            .delete_versions(&format!("{}/work", workspace.prefix), None)
            .await?);
    };
    tracing::warn!(
        error = error.code(),
        cause = error.format_sources(),
        "an attempt at a package failed"
    );
    let release = lease.release_after(&error).await;
    // After a redaction, this attempt may have written objects that hold the text.
    if OperationContext::new(app, system)
        .fetch_referenced::<Package>(id)
        .await?
        .read_at
        != read_at
    {
        return Ok(workspace
            .objects
            .delete_versions(&workspace.prefix, None)
            .await?);
    }
    release
}

async fn build_package(lease: &Lease<'_>, workspace: &Workspace, package: Package) -> Result<()> {
    let (entry_list, upload) = match package.progress {
        Some(progress) => progress,
        None => store_documents(lease, workspace, &package.view).await?,
    };
    let entries: Vec<Entry> =
        serde_json::from_slice(&workspace.objects.read_object(&entry_list).await?)?;
    let segments = list_segments(&entries, package.view.to);
    let size: u64 = segments.iter().map(Segment::size).sum();
    if size > MAX_PART_COUNT * PART_BYTES as u64 {
        bail!(
            TooLarge,
            "the package would exceed 40 GB; it holds a file once for each of its controls"
        );
    }

    let mut committed_count = upload.etags.len();
    let mut skip_bytes = (committed_count * PART_BYTES) as u64;
    let mut writer = ObjectWriter::resume(&*workspace.objects, upload);
    for segment in &segments {
        let offset = skip_bytes.min(segment.size());
        skip_bytes -= offset;
        match segment {
            _ if offset == segment.size() => {}
            Segment::Bytes(bytes) => writer.write_bytes(&bytes[offset as usize..]).await?,
            Segment::File(Entry { object, .. }) => {
                let mut reader = workspace
                    .objects
                    .open_object(&object.key, Some(&object.version), offset)
                    .await?;
                while let Some(chunk) = reader.chunks.try_next().await? {
                    writer.write_bytes(&chunk).await?;
                }
            }
        }
        if writer.upload.etags.len() >= committed_count + PARTS_PER_COMMIT {
            committed_count = writer.upload.etags.len();
            let record_progress = |package: &mut Package, _| {
                package.progress = Some((entry_list.clone(), writer.upload.clone()));
                package.attempt_count = 1;
            };
            lease.update_package(record_progress).await?;
        }
    }
    let archive = writer.finish().await?;
    lease
        .update_package(|package, now| {
            package.view.status = PackageStatus::Completed;
            package.view.manifest_sha256 = entries
                .last()
                .map(|manifest| manifest.checksums.sha256.clone());
            package.view.size = Some(size);
            package.archive = Some(archive.clone());
            package.due_at = Some(now + PACKAGE_LIFETIME);
            (package.lease_id, package.progress) = (None, None);
        })
        .await
}

/// Returns the new `Package::progress`.
async fn store_documents(
    lease: &Lease<'_>,
    workspace: &Workspace,
    package: &PackageView,
) -> Result<(ObjectVersion, MultipartUpload)> {
    workspace
        .objects
        .delete_versions(
            &format_object_key(lease.system, Package::KIND, package.id),
            None,
        )
        .await?;
    let contents = Box::pin(build_contents(
        &OperationContext::new(lease.app, lease.system),
        workspace,
        package,
    ))
    .await?;
    let id_bytes: Vec<u8> = contents
        .record_ids
        .into_iter()
        .flat_map(Uuid::into_bytes)
        .collect();
    let record_ids = workspace.put_object("ids", &id_bytes).await?;
    let entry_list = workspace
        .put_object("work/entries", &serde_json::to_vec(&contents.entries)?)
        .await?;
    let progress = (
        entry_list,
        workspace
            .objects
            .start_multipart(&format!("{}/archive", workspace.prefix))
            .await?,
    );
    lease
        .update_package(|package, _| {
            package.view.omitted_count = Some(contents.omitted_count);
            package.record_ids = Some(record_ids.clone());
            package.progress = Some(progress.clone());
        })
        .await?;
    Ok(progress)
}
