//! The features of the product. A new feature is one more line here.

use std::sync::LazyLock;

use domain::*;
use model::egress_policy::EgressPolicy;
use shared::{clock::Clock, engine::Registry, store::Store};

use crate::prelude::*;

pub static REGISTRY: LazyLock<Arc<Registry>> = LazyLock::new(|| {
    Arc::new(Registry::new([
        agents::build_feature(),
        frameworks::build_feature(),
        catalog_removal::build_feature(),
        files::build_feature(),
        evidence::build_feature(),
        packages::build_feature(),
        findings::build_feature(),
        tickets::build_feature(),
        assessments::build_feature(),
        imports::build_feature(),
        scans::build_feature(),
        calls::build_feature(),
        approvals::build_feature(),
        gateway::build_feature(),
        policies::build_feature(),
        recall::build_feature(),
        redactions::build_feature(),
        incident_reports::build_feature(),
        migrations::build_feature(),
        alerts::build_feature(),
        audit_log::build_feature(),
        settings::build_feature(),
        identity::build_feature(),
        users::build_feature(),
        grants::build_feature(),
        call_results::build_feature(),
        form_submissions::build_feature(),
        maintenance::build_feature(),
        revert::build_feature(),
    ]))
});

pub fn build_app(store: Store, clock: Arc<Clock>, egress_policy: EgressPolicy) -> App {
    App::new(store, clock, REGISTRY.clone()).with_service(Arc::new(egress_policy))
}
