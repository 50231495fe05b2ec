//! Audit packages: a zip file of one framework at the end of a period. The `audit-package` crate builds them.

use model::objects::ObjectStore;

use crate::{
    files::{DOWNLOAD_URL_TTL, Download},
    frameworks::load_framework,
    prelude::*,
};

mod record;

pub use record::{
    PACKAGE_LIFETIME, Package, PackageBuilder, PackageStatus, PackageView, erase_packages,
};

define_operations! {
    CREATE_PACKAGE: NewPackage => PackageView =
        Operation::create("create_package", create_package,
            "Start a job that builds an audit package.")
        .post("/audit/packages")
        .starts_job();

    LIST_PACKAGES: Paging => PackageList =
        Operation::read("list_packages", list_packages, "List audit packages, newest first.")
        .get("/audit/packages")
        .allow_roles(&[Role::Auditor]);

    GET_PACKAGE: PackageId => PackageView =
        Operation::read("get_package", get_package, "Get an audit package's status.")
        .get("/audit/packages/{package_id}")
        .allow_roles(&[Role::Auditor]);

    DOWNLOAD_PACKAGE: PackageId => Download =
        Operation::read("download_package", download_package,
            "Get a signed URL for a completed audit package.")
        .get("/audit/packages/{package_id}/download")
        .allow_roles(&[Role::Auditor]);
}

pub fn build_feature() -> Feature {
    Feature::new(list_operations()).with_kind::<Package>()
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewPackage {
    /// A framework's id or slug.
    pub framework_id: String,
    /// The start of the period.
    pub from: Time,
    /// The end of the period: a time, or a date, which includes that day in UTC. A future end means now.
    #[schemars(length(max = 100))]
    pub to: String,
    /// The highest classification to include. Defaults to `internal`.
    pub classification: Option<Classification>,
}

async fn create_package(context: OperationContext, input: NewPackage) -> Result<PackageView> {
    let end: Time = input
        .to
        .parse()
        .map_err(|problem| Error::invalid("to", problem))?;
    let to = context.now.min(if input.to.trim() == end.format_date() {
        end + DAY
    } else {
        end
    });
    if input.from >= to {
        bail_invalid!("from", "must be before `to`, and in the past");
    }
    let view = PackageView {
        id: context.audit_record_id,
        status: PackageStatus::Running,
        framework: load_framework(&context, &input.framework_id).await?.slug,
        from: input.from,
        to,
        classification: input.classification.unwrap_or(Classification::Internal),
        requested_by: context.caller.actor(),
        manifest_sha256: None,
        omitted_count: None,
        size: None,
        reason: None,
    };
    let package = Package {
        view,
        lease_id: None,
        due_at: Some(context.now),
        attempt_count: 0,
        read_at: None,
        record_ids: None,
        progress: None,
        archive: None,
    };
    context.put(&package).map(|()| package.view)
}

define_list!(PackageList {
    packages: PackageView
});

async fn list_packages(context: OperationContext, paging: Paging) -> Result<PackageList> {
    Ok(context
        .list::<Package>(ListFilter::default(), &paging)
        .await?
        .map(|package| package.view)
        .into())
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PackageId {
    pub package_id: Uuid,
}

async fn get_package(context: OperationContext, input: PackageId) -> Result<PackageView> {
    Ok(context
        .fetch_for_response::<Package>("package_id", input.package_id)
        .await?
        .view)
}

async fn download_package(context: OperationContext, input: PackageId) -> Result<Download> {
    let Package { view, archive, .. } = context
        .fetch_for_response("package_id", input.package_id)
        .await?;
    let archive = archive.ok_or_else(|| {
        Error::Validation(format!(
            "this package is {}, so it has no file",
            view.status
        ))
    })?;
    let objects = context.app.get_service::<dyn ObjectStore>()?;
    objects
        .open_object(&archive.key, Some(&archive.version), 0)
        .await
        .map_err(|error| match Error::from(error) {
            Error::NotFound(_) => Error::NotFound(
                "this package's file is missing, because backups omit packages; build it again"
                    .to_owned(),
            ),
            other => other,
        })?;
    let name = format!(
        "{}-{}.zip",
        view.framework,
        (view.to - SECOND).format_date()
    );
    Ok(Download {
        url: objects
            .sign_download(&archive, &name, DOWNLOAD_URL_TTL)
            .await?,
    })
}
