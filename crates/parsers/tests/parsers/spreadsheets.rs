//! Tables of control states in the forms that compliance teams keep them.

use model::frameworks::built_in::BuiltIn;
use parsers::{Contents, ParseError, StateTable, TableOptions};
use rust_xlsxwriter::{Format, Workbook};

use crate::{assert_rejected, parse_with_options};

fn parse_table(
    file: impl AsRef<[u8]>,
    framework: &str,
    status_map: &[&str],
) -> Result<StateTable, ParseError> {
    let options = TableOptions {
        framework: Some(framework.to_owned()),
        status_map: status_map
            .iter()
            .map(|mapping| mapping.parse().unwrap())
            .collect(),
    };
    match parse_with_options(file, &options)?.0 {
        Contents::ControlStates(table) => Ok(table),
        contents => panic!("not a table of states: {contents:?}"),
    }
}

fn format_states(table: &StateTable) -> String {
    let framework = BuiltIn::find_by_slug("iso-27001").unwrap();
    let states = table.rows.iter().map(|row| {
        assert!(
            row.framework
                .as_deref()
                .is_none_or(|slug| slug == "iso-27001")
        );
        format!(
            "{} {}",
            framework.find_control(&row.control).unwrap_or(&row.control),
            row.status.unwrap()
        )
    });
    states.collect::<Vec<_>>().join(", ")
}

#[track_caller]
fn read_states(file: impl AsRef<[u8]>) -> String {
    format_states(&parse_table(file, "iso-27001", &[]).unwrap())
}

/// Each sheet is a name and CSV text. A name that starts with a dot is hidden.
fn build_workbook(sheets: &[(&str, &str)]) -> Vec<u8> {
    let mut workbook = Workbook::new();
    for (name, text) in sheets {
        let sheet = workbook.add_worksheet().set_name(*name).unwrap();
        sheet.set_hidden(name.starts_with('.'));
        for (row_index, line) in (0..).zip(text.lines()) {
            for (column_index, cell) in (0..).zip(line.split(',')) {
                match cell.parse::<f64>() {
                    Ok(number) => sheet.write(row_index, column_index, number),
                    Err(_) => sheet.write(row_index, column_index, cell),
                }
                .unwrap();
            }
        }
    }
    workbook.save_to_buffer().unwrap()
}

#[test]
fn columns_are_found_by_headings_and_values() {
    for file in [
        "Area,Clause,Control,Status\nOrg,5.2,Roles,Done\nTech,8.7,Malware,In Progress",
        "ID,Annex reference,Compliance status\n1,A.5.2,Met\n2,A.8.7,Partial",
        "NIST 800-53,ISO 27001,Assessment result\nPM-2,A.5.2,Pass\nSI-3,A.8.7,Partly",
        "Requirement,Q4\nA.5.2 Roles and duties,Implemented\nA.8.7: Malware,Partial",
        "Ref,Evidence status,Implemented?\nA.5.2,Not started,Y\nA.8.7,Complete,Partially",
        "Ref,Implementation,Result\nA.5.2,We name owners,Compliant\nA.8.7,Laptops only,Underway",
        "Document status,Approved\nVersion,1.2\n\nRef,Status\nA.5.2,Done\nA.8.7,Partial",
        "Ref;Note;Status\nA.5.2;a, b, c;✅ Done\nA.8.7;d, e;Partial",
    ] {
        assert_eq!(
            read_states(file),
            "A.5.2 implemented, A.8.7 partial",
            "{file}"
        );
        assert_eq!(
            read_states(build_workbook(&[(
                "SoA",
                &file.replace(", ", " ").replace(';', ",")
            )])),
            read_states(file)
        );
    }
}

#[test]
fn a_control_that_is_not_applicable_has_that_status() {
    let file = "Ref,Applicable (Y/N),Status,Applicability reason\nA.5.2,Y,Done,Law\nA.7.1,N,Gap,No office\nA.7.2,No,,";
    assert_eq!(
        read_states(file),
        "A.5.2 implemented, A.7.1 not_applicable, A.7.2 not_applicable"
    );
    assert_eq!(
        read_states("Ref,In scope\nA.5.2,Yes\nA.7.1,No"),
        "A.7.1 not_applicable"
    );
}

#[test]
fn sections_blank_statuses_and_legends_are_skipped_and_counted() {
    let file = "Ref,Title,Status\nOrganisational\nA.5,Organisational,Partial\nA.5.2,Roles,Done\nA.5.3,Duties,\n\
        Ref,People,Status\nA.6.1,Screening,-\nA.6.2,Terms,Planned\n,Legend,Done";
    let table = parse_table(file, "iso-27001", &[]).unwrap();
    assert_eq!(
        format_states(&table),
        "A.5.2 implemented, A.6.2 not_implemented"
    );
    assert_eq!(table.skipped_count, 6);
}

#[test]
fn each_unknown_status_is_listed_once_until_it_is_mapped() {
    let file =
        "Ref,Status,Action\nA.5.1,Covered,Done\nA.5.2,COVERED,Done\nA.5.3,#N/A,Done\nA.5.4,✓,Done";
    let message = parse_table(file, "iso-27001", &[]).unwrap_err().to_string();
    assert!(
        message.contains(r##""Covered" (2 rows), "#N/A" (1 row), "✓" (1 row)."##),
        "{message}"
    );
    let table = parse_table(
        file,
        "iso-27001",
        &["covered=Partial", "#N/A=not implemented", "✓=implemented"],
    )
    .unwrap();
    assert_eq!(
        format_states(&table),
        "A.5.1 partial, A.5.2 partial, A.5.3 not_implemented, A.5.4 implemented"
    );
}

#[test]
fn equally_likely_columns_are_rejected() {
    assert_rejected(
        "Ref,Status 2026,Status 2027\nA.5.1,Planned,Done",
        &["row 1", "\"Status 2026\" and \"Status 2027\""],
    );
    assert_rejected(
        "ISO 27001,NIST 800-53,Status\nA.5.1,PL-1,Done",
        &["name the framework"],
    );
}

#[test]
fn an_imported_catalog_has_its_id_column_found() {
    let table = parse_table(
        "Rule,Key,Status\nLock the screen when away,H-1,Done",
        "house",
        &[],
    )
    .unwrap();
    assert_eq!(table.rows[0].control, "H-1");
}

#[test]
fn an_id_that_lost_its_trailing_zero_is_restored_or_rejected() {
    let workbook = build_workbook(&[("SoA", "Ref,Status\n5.1,Done\n5.9,Done\n5.10,Planned")]);
    assert_eq!(
        read_states(workbook),
        "A.5.1 implemented, A.5.9 implemented, A.5.10 not_implemented"
    );
    let error = parse_table("Ref,Status\n5.1,Done\n5.1,Done", "iso-27001", &[]).unwrap_err();
    assert!(error.to_string().contains("may stand for 5.10"), "{error}");

    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet();
    sheet
        .write_row(0, 0, ["Ref", "Status"])
        .unwrap()
        .write(1, 1, "Done")
        .unwrap();
    sheet
        .write_with_format(1, 0, 5.2, &Format::new().set_num_format("0.00"))
        .unwrap();
    assert_eq!(
        read_states(workbook.save_to_buffer().unwrap()),
        "A.5.20 implemented"
    );
}

#[test]
fn the_sheets_of_a_workbook_are_selected_by_content() {
    let workbook = build_workbook(&[
        ("Cover", "Version,Status\n1.0,Approved"),
        ("Clauses", "Clause,Status\n5.1,Planned"),
        ("Organisation", "Ref,Status\nA.5.1,Done\nA.5.2,Done\nA.5.3,"),
        ("People", "Title\n\nRef,Status\nA.6.1,Partial"),
        (
            ".Last year",
            "Ref,Status\nA.5.1,Planned\nA.5.2,Planned\nA.5.3,Planned",
        ),
    ]);
    let table = parse_table(workbook, "iso-27001", &[]).unwrap();
    assert_eq!(
        format_states(&table),
        "A.5.1 implemented, A.5.2 implemented, A.6.1 partial"
    );
    assert_eq!(table.rows[2].position.to_string(), "row 4 of \"People\"");
    assert_eq!(
        table.notes,
        ["The sheet \"Clauses\" was ignored in favour of \"Organisation\"."]
    );
}

#[test]
fn an_unusable_workbook_is_rejected_with_its_cause() {
    let sheet = "Ref,Status\nA.5.1,Done";
    assert_rejected(
        build_workbook(&[("2026", sheet), ("2027", sheet)]),
        &["\"2026\" and \"2027\""],
    );
    assert_rejected(
        build_workbook(&[("People", "Name,Age\nAda,36")]),
        &["no visible sheet"],
    );
    assert_rejected(
        &build_workbook(&[("SoA", sheet)])[..500],
        &["cannot be read as an .xlsx workbook"],
    );
    let repeated_string = format!("{}\n", "x".repeat(30_000)).repeat(2500);
    assert_rejected(
        build_workbook(&[("SoA", &repeated_string)]),
        &["exceeds 64 MB"],
    );
}

#[test]
fn yes_below_a_heading_of_exclusion_means_not_applicable() {
    for heading in ["Out of scope?", "Not applicable", "Excluded"] {
        let file = format!(
            "Ref,{heading},Status\nA.5.2,Yes,\nA.5.3,No,Done\nA.5.4,,Done\nA.5.5,Excluded,Planned"
        );
        assert_eq!(
            read_states(file),
            "A.5.2 not_applicable, A.5.3 implemented, A.5.4 implemented, A.5.5 not_applicable"
        );
    }
}

#[test]
fn a_merged_status_applies_to_each_of_its_rows() {
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet();
    sheet
        .write_column(0, 0, ["Control", "A.5.2", "A.5.3", "A.5.4"])
        .unwrap()
        .write(0, 1, "Status")
        .unwrap();
    sheet
        .merge_range(1, 1, 2, 1, "Implemented", &Format::new())
        .unwrap();
    assert_eq!(
        read_states(workbook.save_to_buffer().unwrap()),
        "A.5.2 implemented, A.5.3 implemented"
    );
}
