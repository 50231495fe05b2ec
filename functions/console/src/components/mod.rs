//! HTML that does not depend on the request.

mod charts;
mod containers;
mod document;
mod inputs;
mod links;
mod text;

pub use charts::*;
pub use containers::*;
pub use document::*;
pub use inputs::*;
pub use links::*;
pub use text::*;
