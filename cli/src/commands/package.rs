//! `countersign audit package`.

use domain::packages::*;

use super::{prelude::*, time_arguments::parse_time};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct PackageCommand {
    #[arg(long, value_name = "SLUG")]
    framework: String,
    /// The first day of the period (UTC), or a time
    #[arg(long, value_name = "DATE", value_parser = parse_time)]
    from: Time,
    /// The last day of the period (UTC), or a time
    #[arg(long, value_name = "DATE")]
    to: String,
    /// The highest classification to include
    #[arg(long, default_value = "internal")]
    classification: Classification,
    /// The zip file to write, which must not exist
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
}

impl PackageCommand {
    /// Returns when the package is saved.
    pub async fn run(self, client: &Client) -> Result<()> {
        let name = self.output.display();
        let directory = std::path::absolute(&self.output)?.with_file_name("");
        ensure!(
            !self.output.exists(),
            "{name} exists; pass a different --output"
        );
        ensure!(
            directory.is_dir(),
            "the directory {} does not exist",
            directory.display()
        );
        let request = NewPackage {
            framework_id: self.framework,
            from: self.from,
            to: self.to,
            classification: Some(self.classification),
        };
        let mut package = client.call(&CREATE_PACKAGE, &request).await?;
        let id = PackageId {
            package_id: package.id,
        };
        while package.status == PackageStatus::Running {
            tokio::time::sleep(POLL_INTERVAL).await;
            package = client.call(&GET_PACKAGE, &id).await.with_context(|| {
                format!(
                    "the server continues the package {}; download it from the console",
                    package.id
                )
            })?;
        }
        ensure!(
            package.status == PackageStatus::Completed,
            "the package is {}: {}",
            package.status,
            package.reason.unwrap_or_default()
        );
        let partial_file = client
            .download_file(&client.call(&DOWNLOAD_PACKAGE, &id).await?.url, &directory)
            .await?;
        ensure!(
            Some(partial_file.as_file().metadata()?.len()) == package.size,
            "the download was interrupted"
        );
        partial_file.persist_noclobber(&self.output)?;
        print_line(format!(
            "Wrote {name}, which describes {} at {}. Records left out because they are above {}: {}.",
            package.framework,
            package.to,
            package.classification,
            package.omitted_count.unwrap_or_default()
        ))
    }
}
