//! The three workers as tasks. Channels and timers replace the streams and schedules of AWS.

use audit_worker::AuditWorker;
use domain::{
    alerts::WebhookSender,
    packages::PackageBuilder,
    scans::{SCAN_QUEUE, Scanner},
};
use embedded_store::{EmbeddedStore, StreamReceivers};
use futures::TryFutureExt;
use job_worker::HttpWebhookSender;
use scan_worker::BuiltInScanner;
use shared::{
    audit::reconciliation::ReconcileScope,
    engine::jobs,
    store::{Job, Queue},
    telemetry::{Trace, log_error},
};
use tokio::{
    sync::{Semaphore, mpsc::UnboundedReceiver},
    task::JoinSet,
    time::sleep,
};

use super::data_directory::DataDirectory;
use crate::prelude::*;

pub const QUEUES: [Queue; 2] = [Queue::DEFAULT, SCAN_QUEUE];
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// Audit records that arrive within this time share a segment.
const SEALING_DELAY: Duration = Duration::from_millis(100);
const JOB_CONCURRENCY: usize = 64;

#[derive(Clone)]
pub struct Workers {
    pub app: App,
    pub audit_worker: Arc<AuditWorker>,
}

impl Workers {
    /// `aws` has the credentials for `cloud_config` scans.
    pub fn new(app: App, data_directory: &DataDirectory, aws: Option<SdkConfig>) -> Self {
        let app = app
            .with_service::<dyn PackageBuilder>(Arc::new(audit_package::Builder))
            .with_service::<dyn WebhookSender>(Arc::new(HttpWebhookSender))
            .with_service::<dyn Scanner>(Arc::new(BuiltInScanner { aws }));
        let audit_key = Source::File(data_directory.audit_key_path());
        let audit_worker = Arc::new(AuditWorker::new(audit_key));
        Self { app, audit_worker }
    }

    /// The tasks run until the set is dropped. A store that is not `embedded` has no stream, and is polled.
    pub fn start(self, embedded: Option<(EmbeddedStore, StreamReceivers)>) -> JoinSet<()> {
        let mut tasks = JoinSet::new();
        let reconcile_interval = if embedded.is_some() {
            Duration::from_mins(1)
        } else {
            2 * SWEEP_INTERVAL
        };
        tasks.spawn(self.clone().reconcile_periodically(reconcile_interval));
        for queue in QUEUES {
            tasks.spawn(self.clone().sweep_periodically(queue));
        }
        if let Some((store, streams)) = embedded {
            let sealing = self.clone().seal_stream(streams.audit_records);
            tasks.spawn(Trace::new("audit-worker").scope(sealing));
            tasks.spawn(self.run_job_stream(streams.jobs));
            tasks.spawn(truncate_log_periodically(store.clone()));
            tasks.spawn(delete_expired_periodically(store));
        }
        tasks
    }

    pub async fn sweep_queue(&self, queue: Queue) -> shared::Result<()> {
        build_trace(queue.0)
            .scope(jobs::sweep_queue(&self.app, queue).inspect_err(log_error))
            .await
    }

    pub async fn reconcile_log(&self) -> shared::Result<()> {
        let reconcile = self
            .audit_worker
            .reconcile_log(&self.app, ReconcileScope::All);
        Trace::new("audit-worker")
            .scope(reconcile.inspect_err(log_error))
            .await
    }

    // Failed work stays due, so these loops ignore errors.
    async fn sweep_periodically(self, queue: Queue) {
        loop {
            let _ = self.sweep_queue(queue).await;
            sleep(SWEEP_INTERVAL).await;
        }
    }

    async fn reconcile_periodically(self, interval: Duration) {
        loop {
            let _ = self.reconcile_log().await;
            sleep(interval).await;
        }
    }

    async fn seal_stream(self, mut stream: UnboundedReceiver<String>) {
        while let Some(first_body) = stream.recv().await {
            sleep(SEALING_DELAY).await;
            let bodies = std::iter::once(first_body)
                .chain(std::iter::from_fn(|| stream.try_recv().ok()))
                .collect();
            let _ = self
                .audit_worker
                .seal_records(&self.app, bodies)
                .await
                .inspect_err(log_error);
        }
    }

    async fn run_job_stream(self, mut stream: UnboundedReceiver<(String, Job)>) {
        let mut tasks = JoinSet::new();
        let permits = Arc::new(Semaphore::new(JOB_CONCURRENCY));
        while let Some((queue, job)) = stream.recv().await
            && let Ok(permit) = permits.clone().acquire_owned().await
        {
            while tasks.try_join_next().is_some() {}
            let app = self.app.clone();
            tasks.spawn(async move {
                build_trace(&queue)
                    .scope(jobs::run_jobs(&app, vec![job]))
                    .await;
                drop(permit);
            });
        }
    }
}

/// A worker's log lines have its name as their request id.
fn build_trace(queue_name: &str) -> Trace {
    Trace::new(if queue_name == SCAN_QUEUE.0 {
        "scan-worker"
    } else {
        "job-worker"
    })
}

/// Removes redacted text from the write-ahead log.
async fn truncate_log_periodically(store: EmbeddedStore) {
    loop {
        if let Err(error) = store.truncate_log().await {
            tracing::error!(%error, "the write-ahead log was not truncated");
        }
        sleep(Duration::from_mins(1)).await;
    }
}

async fn delete_expired_periodically(store: EmbeddedStore) {
    loop {
        sleep(Duration::from_hours(1)).await;
        if let Err(error) = store.delete_expired_items().await {
            tracing::error!(%error, "expired items were not deleted");
        }
    }
}
