//! Redirects to the signed URL of a file.

use domain::{
    evidence::{DOWNLOAD_EVIDENCE_FILE, EvidenceFileId},
    packages::{DOWNLOAD_PACKAGE, PackageId},
};

use crate::prelude::*;

pub async fn download_evidence_file(
    context: PageContext,
    Path((evidence_id, file_id)): Path<(String, String)>,
) -> PageResult {
    let (evidence_id, file_id) = evidence_id
        .parse()
        .ok()
        .zip(file_id.parse().ok())
        .ok_or_else(PageError::not_found)?;
    let download = context
        .invoke(
            &DOWNLOAD_EVIDENCE_FILE,
            EvidenceFileId {
                evidence_id,
                file_id,
            },
        )
        .await?;
    redirect_to(&download.url)
}

pub async fn download_package(context: PageContext, RecordId(package_id): RecordId) -> PageResult {
    let download = context
        .invoke(&DOWNLOAD_PACKAGE, PackageId { package_id })
        .await?;
    redirect_to(&download.url)
}
