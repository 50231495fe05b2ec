//! Runs the jobs that are due: recalls, approved calls, audit packages, expiries, checks of MCP servers, and the delivery of alerts.

use std::sync::Arc;

use api::lambda::{self, Error};
use async_trait::async_trait;
use domain::{
    alerts::{AlertMessage, PublicUrl, TopicPublisher, WebhookSender},
    packages::PackageBuilder,
};
use secrets::Source;
use shared::store::{Queue, connection::load_config};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let key_source = Source::from_env("GATEWAY_KEY", &load_config("SECRETS_MANAGER")?)?;
    let mut app = lambda::init_app()?
        .with_service(secrets::build_credential_key(key_source))
        .with_service(mcp_client::build_client())
        .with_service(object_store::load_from_env(&load_config("S3")?)?)
        .with_service::<dyn PackageBuilder>(Arc::new(audit_package::Builder))
        .with_service::<dyn WebhookSender>(Arc::new(job_worker::HttpWebhookSender));
    if let Ok(url) = std::env::var("PUBLIC_URL") {
        app = app.with_service(Arc::new(PublicUrl(url)));
    }
    if let Ok(arn) = std::env::var("ALERT_TOPIC_ARN") {
        let client = aws_sdk_sns::Client::new(&load_config("SNS")?);
        app = app.with_service::<dyn TopicPublisher>(Arc::new(SnsTopic { client, arn }));
    }
    lambda::run_worker(app, Queue::DEFAULT).await
}

struct SnsTopic {
    client: aws_sdk_sns::Client,
    arn: String,
}

#[async_trait]
impl TopicPublisher for SnsTopic {
    async fn publish(&self, message: &AlertMessage) -> shared::Result<()> {
        self.client
            .publish()
            .topic_arn(&self.arn)
            .subject("Countersign alert")
            .message(&message.body)
            .send()
            .await?;
        Ok(())
    }
}
