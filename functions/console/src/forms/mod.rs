//! Forms. `catalog` declares each one that invokes an operation.

mod agent_fields;
mod catalog;
mod control_picker;
mod definition;
mod field;
mod form;
mod server_fields;
mod upload;

pub use catalog::*;
pub use control_picker::{fetch_all_controls, render_control_picker};
pub use definition::{AnyForm, TypedForm};
pub use field::Field;
pub use upload::render_upload_form;
