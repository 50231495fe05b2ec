//! One directory for each feature: its records, rules, operations, expiry and undo.
//!
//! Each exports `build_feature`, which `api` registers. The features form no dependency cycle.

pub mod agents;
pub mod alerts;
pub mod approvals;
pub mod assessments;
pub mod audit_log;
pub mod call_results;
pub mod calls;
pub mod catalog_removal;
pub mod evidence;
pub mod external_calls;
pub mod files;
pub mod findings;
pub mod form_submissions;
pub mod frameworks;
pub mod gateway;
pub mod grants;
pub mod identity;
pub mod imports;
pub mod incident_reports;
pub mod maintenance;
pub mod migrations;
pub mod ownership;
pub mod packages;
pub mod policies;
mod prelude;
pub mod recall;
pub mod redactions;
pub mod revert;
pub mod scans;
pub mod settings;
pub mod tickets;
pub mod users;
