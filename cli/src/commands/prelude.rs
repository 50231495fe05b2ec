//! The imports that most commands need.

pub use clap::{Args, Subcommand};

pub(super) use crate::{
    client::{Client, MAX_PAGE_ITEMS},
    local::DataDirectory,
    prelude::*,
    table::{columns, format_table},
    terminal::{escape_control_chars, print_fields, print_line},
};
