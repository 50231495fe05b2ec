//! Reads the records table's stream, and publishes each due job to its queue's SNS topic. SNS invokes the worker
//! asynchronously, so a long job does not block the stream's shard.

use api::lambda::{self, Error, get_string_attribute};
use aws_lambda_events::dynamodb::EventRecord;
use domain::scans::SCAN_QUEUE;
use futures::{StreamExt, TryStreamExt, stream};
use shared::store::connection::{load_config, require_variable};

const PUBLISH_CONCURRENCY: usize = 16;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    lambda::init_logging()?;
    let client = aws_sdk_sns::Client::new(&load_config("SNS")?);
    let job_topic_arn = require_variable("JOB_TOPIC_ARN")?;
    let scan_topic_arn = require_variable("SCAN_TOPIC_ARN")?;
    let publish_job = async |record: EventRecord| {
        let get_attribute = |name| get_string_attribute(&record.change.new_image, name);
        if let Some((queue, job)) = get_attribute("wake").zip(get_attribute("job")) {
            let topic_arn = if queue == SCAN_QUEUE.0 {
                &scan_topic_arn
            } else {
                &job_topic_arn
            };
            client
                .publish()
                .topic_arn(topic_arn)
                .message(job)
                .send()
                .await?;
        }
        Ok(())
    };
    // A failed batch is delivered again, which is safe because jobs are idempotent.
    lambda::handle_events(|records| {
        stream::iter(records.unwrap_or_default())
            .map(Ok)
            .try_for_each_concurrent(PUBLISH_CONCURRENCY, &publish_job)
    })
    .await
}
