//! The production routers and workers on an embedded store.

use std::{sync::Arc, time::Duration};

use audit_worker::LogKey;
use aws_types::SdkConfig;
use countersign::local::{self, DataDirectory, EmbeddedStore, Workers};
use model::{egress_policy::EgressPolicy, time::SignedDuration, user::UserClaims};
use secrets::Source;
use serde_json::Value;
use shared::{clock::Clock, engine::App};
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::{
    client::Client,
    fault_injector::{Fault, FaultInjector},
    json::as_string,
};

pub const PUBLIC_URL: &str = "http://localhost";

pub struct TestApp {
    pub store: EmbeddedStore,
    pub data: DataDirectory,
    pub clock: Arc<Clock>,
    /// The instance that `admin` and `workers` use.
    pub instance: App,
    pub workers: Workers,
    /// An admin of the organisation `acme`.
    pub admin: Client,
    _worker_tasks: Option<JoinSet<()>>,
    _directory: TempDir,
}

/// An egress policy that lets every organisation reach loopback addresses.
pub fn build_loopback_policy() -> EgressPolicy {
    EgressPolicy::parse("*=127.0.0.0/8", "").unwrap()
}

impl TestApp {
    pub async fn new() -> Self {
        Self::start(true, async |store| {
            EmbeddedStore::build_sdk_config(FaultInjector::new(store, |_, _| Fault::None))
        })
        .await
    }

    /// Starts no background tasks: the test seals the audit log and runs jobs explicitly.
    pub async fn without_workers() -> Self {
        Self::start(false, async |store| {
            EmbeddedStore::build_sdk_config(FaultInjector::new(store, |_, _| Fault::None))
        })
        .await
    }

    /// The routers and workers reach the store through a loopback proxy, which injects the faults
    /// that `rule` returns.
    pub async fn behind_proxy(rule: impl FnMut(&str, &Value) -> Fault + Send + 'static) -> Self {
        Self::start(true, async |store| {
            FaultInjector::new(store, rule).serve().await
        })
        .await
    }

    async fn start(
        has_workers: bool,
        connect: impl AsyncFnOnce(&EmbeddedStore) -> SdkConfig,
    ) -> Self {
        let _ = tracing_subscriber::fmt()
            .with_test_writer()
            .with_max_level(tracing::Level::WARN)
            .try_init();
        let directory = TempDir::new().unwrap();
        let data = DataDirectory::open(directory.path()).unwrap();
        let clock = Arc::<Clock>::default();
        let (store, streams) = EmbeddedStore::open(&data.database_path()).unwrap();
        local::open_tables(&store.sdk_config()).await.unwrap();
        let config = connect(&store).await;
        let instance =
            local::build_app(&config, &data, clock.clone(), build_loopback_policy(), None)
                .await
                .unwrap();
        let instance =
            instance.with_service(Arc::new(domain::alerts::PublicUrl(PUBLIC_URL.to_owned())));
        let workers = Workers::new(instance.clone(), &data, None);
        let worker_tasks =
            has_workers.then(|| workers.clone().start(Some((store.clone(), streams))));
        let token = issue_token(&data, "acme", "ada", "admin").await;
        Self {
            admin: Client::new(&instance, "ada", &token),
            store,
            data,
            clock,
            instance,
            workers,
            _worker_tasks: worker_tasks,
            _directory: directory,
        }
    }

    /// Returns a client for a user of `org` who has `role`, and is named after it.
    pub async fn sign_in_user(&self, org: &str, role: &str) -> Client {
        let token = issue_token(&self.data, org, role, role).await;
        Client::new(&self.instance, role, &token)
    }

    /// Builds another instance on the same store and clock, with its own caches. `rule` selects the
    /// fault for each of its store requests.
    pub async fn spawn_instance(
        &self,
        rule: impl FnMut(&str, &Value) -> Fault + Send + 'static,
    ) -> App {
        let config = EmbeddedStore::build_sdk_config(FaultInjector::new(&self.store, rule));
        local::build_app(
            &config,
            &self.data,
            self.clock.clone(),
            build_loopback_policy(),
            None,
        )
        .await
        .unwrap()
    }

    /// Imports `report` while each transaction takes 4 s, so that a worker must finish it. Returns the response.
    pub async fn start_slow_import(&self, report: Value) -> Value {
        let clock = self.clock.clone();
        let instance = self.spawn_instance(move |operation, _| {
            if operation == "TransactWriteItems" {
                clock.advance(SignedDuration::from_secs(4));
            }
            Fault::None
        });
        let admin = self.admin.on_instance(&instance.await);
        let result = admin
            .post("/imports?source=ci", report)
            .await
            .expect_success();
        assert_eq!(result["status"], "running");
        result
    }

    pub async fn run_due_jobs(&self) {
        for queue in local::QUEUES {
            self.workers.sweep_queue(queue).await.unwrap();
        }
    }

    pub async fn advance_time_and_run_jobs(&self, duration: SignedDuration) {
        self.clock.advance(duration);
        self.run_due_jobs().await;
    }

    pub async fn seal_audit_log(&self) {
        self.workers.reconcile_log().await.unwrap();
    }

    /// Seals any unsealed records, then exports the audit log of `acme`.
    pub async fn export_audit_log(&self) -> String {
        self.seal_audit_log().await;
        self.admin.export_audit_log("").await
    }

    /// Exports the audit log, asserts that it verifies, and returns its records.
    pub async fn load_verified_log(&self) -> Vec<Value> {
        let export = self.export_audit_log().await;
        countersign::verify::verify_export(export.as_bytes(), &self.get_public_keys().await, None)
            .unwrap();
        export
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|line| line.get("seq").is_some())
            .collect()
    }

    /// Returns the audit log's public keys in the key file's format, one per line.
    pub async fn get_public_keys(&self) -> String {
        let response = self.admin.get_json("/audit/key").await;
        let keys = response["public_keys"].as_array().unwrap();
        keys.iter().map(as_string).collect::<Vec<_>>().join("\n")
    }

    pub async fn load_log_key(&self) -> Arc<LogKey> {
        self.workers
            .audit_worker
            .load_key(&self.instance)
            .await
            .unwrap()
    }
}

/// Issues a user token that is valid for one hour.
pub async fn issue_token(data: &DataDirectory, org: &str, sub: &str, role: &str) -> String {
    let claims = UserClaims {
        sub: sub.into(),
        org_id: org.into(),
        role: role.into(),
        ..UserClaims::default()
    };
    let secret = Source::File(data.jwt_secret_path()).read().await.unwrap();
    user_auth::issue_token(&secret, claims, Duration::from_hours(1)).unwrap()
}
