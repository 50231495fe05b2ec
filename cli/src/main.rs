use std::{io, process::ExitCode};

use clap::Parser;
use countersign::{commands::Command, escape_multiline};

#[tokio::main]
async fn main() -> ExitCode {
    match Command::parse().run().await {
        Err(error) if !error.downcast_ref().is_some_and(is_broken_pipe) => {
            eprintln!("error: {}", escape_multiline(&format!("{error:#}")));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Whether the reader of stdout has closed it, as `head` does.
fn is_broken_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}
