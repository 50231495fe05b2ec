//! Parses each file and prints the result: `cargo run --example read -- [--summary] FILE...`

use std::{
    env,
    error::Error,
    fmt::Debug,
    fs::File,
    io::{self, Write},
    process::ExitCode,
};

use parsers::{Contents, ParseError, ReportBuilder};

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result<(), Box<dyn Error>> {
    let (summary_flags, paths): (Vec<_>, Vec<_>) = env::args()
        .skip(1)
        .partition(|argument| argument == "--summary");
    let mut builder = ReportBuilder::default();
    for path in paths {
        match parsers::parse_file(File::open(path)?, &mut builder, &Default::default())? {
            Contents::Report => {}
            Contents::Catalog(catalog) => {
                print_lines([[catalog.title, catalog.version, catalog.standard_body]])?;
                print_lines(catalog.controls)?;
            }
            Contents::ControlStates(table) if !table.errors.is_empty() => {
                return Err(ParseError::from_rows(table.errors).into());
            }
            Contents::ControlStates(table) => print_lines(
                table
                    .rows
                    .iter()
                    .map(|row| (&row.framework, &row.control, row.status)),
            )?,
            Contents::Mapping(rows) => print_lines(rows.iter().map(|row| (&row.left, &row.right)))?,
        }
    }
    let mut report = builder.finish();
    let observations = std::mem::take(&mut report.observations);
    if summary_flags.is_empty() {
        print_lines(&observations)?;
    }
    Ok(print_lines([(observations.len(), report)])?)
}

fn print_lines(lines: impl IntoIterator<Item = impl Debug>) -> io::Result<()> {
    lines
        .into_iter()
        .try_for_each(|line| writeln!(io::stdout(), "{line:?}"))
}
