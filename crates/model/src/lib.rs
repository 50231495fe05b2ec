//! Plain types and pure functions that every other crate may use. Nothing here does I/O.

pub mod classification;
pub mod egress_policy;
pub mod escaping;
pub mod files;
pub mod frameworks;
mod macros;
pub mod masking;
pub mod objects;
pub mod observation;
pub mod policy;
pub mod scan_target;
pub mod search;
pub mod text;
pub mod time;
pub mod upstream;
pub mod user;
