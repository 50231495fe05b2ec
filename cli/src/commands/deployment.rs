//! The deployment that an operator command accesses directly: a data directory or a stack.

use model::objects::ObjectStore;
use shared::store::{Store, Tables};

use super::{aws::load_aws_config, prelude::*};

#[derive(Args)]
pub struct Deployment {
    /// The data directory of `serve` or `store`
    #[arg(long, value_name = "DIR", default_value = ".countersign")]
    pub data: PathBuf,
    /// A deployed stack, accessed with your AWS credentials
    #[arg(long, value_name = "NAME", conflicts_with = "data")]
    pub stack: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum SecretKind {
    /// Signs user tokens
    Jwt,
    /// Signs the audit log's checkpoints
    AuditKey,
}

impl Deployment {
    /// Fails if `data` does not exist, so that a mistyped path does not create a deployment.
    pub fn open_existing_directory(&self) -> Result<DataDirectory> {
        ensure!(
            DataDirectory::exists(&self.data),
            "{} is not a data directory; pass --data or --stack",
            self.data.display()
        );
        DataDirectory::open(&self.data)
    }

    /// Replaces the generic message for API callers with the cause, which an operator may see.
    pub fn explain_error(&self, error: impl Into<anyhow::Error>) -> anyhow::Error {
        let error = error.into();
        let cause = error
            .downcast_ref()
            .map_or_default(shared::Error::format_sources);
        match &self.stack {
            _ if cause.is_empty() => error,
            Some(stack) => anyhow!(
                "the stack {stack:?} cannot be used; check its name, your region and your permissions: {cause}"
            ),
            None => anyhow!("{} cannot be used: {cause}", self.data.display()),
        }
    }

    /// Returns `None` for a stack without `bucket`.
    pub async fn open_object_store(
        &self,
        bucket: Option<&str>,
    ) -> Result<Option<Arc<dyn ObjectStore>>> {
        Ok(match (&self.stack, bucket) {
            (None, _) => Some(self.open_existing_directory()?.open_object_store()),
            (_, Some(bucket)) => Some(Arc::new(object_store::S3Store::new(
                &load_aws_config().await?,
                bucket,
            )?)),
            (_, None) => None,
        })
    }

    pub async fn locate_secret(&self, kind: SecretKind) -> Result<Source> {
        let Some(stack) = &self.stack else {
            let directory = self.open_existing_directory()?;
            return Ok(Source::File(match kind {
                SecretKind::Jwt => directory.jwt_secret_path(),
                SecretKind::AuditKey => directory.audit_key_path(),
            }));
        };
        let secret_id = match kind {
            SecretKind::Jwt => format!("{stack}/jwt"),
            SecretKind::AuditKey => format!("{stack}/audit-key"),
        };
        Ok(Source::from_secret_id(&load_aws_config().await?, secret_id))
    }
}

pub async fn connect_to_stack(stack: &str) -> Result<Store> {
    let aws_config = load_aws_config().await?;
    Ok(Store::new(&aws_config, Tables::with_prefix(stack)))
}
