//! Scans of servers that the tests start on loopback.
#![expect(clippy::unwrap_used, reason = "test helpers fail by panicking")]

mod api;
mod cloud;
mod dast;
mod egress;
mod hostile;
mod manual;
mod support;
mod tls;
