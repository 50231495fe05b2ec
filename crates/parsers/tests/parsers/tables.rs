use model::frameworks::{ControlStatus, RowPosition, built_in::BuiltIn};
use parsers::{Contents, ControlCell, ParseError, StateRow};

use crate::{assert_rejected, parse_bytes};

fn parse_states(file: impl AsRef<[u8]>) -> Vec<StateRow> {
    let Contents::ControlStates(table) = parse_bytes(file).unwrap().0 else {
        panic!("not a table of states")
    };
    table.rows
}

fn parse_pairs(file: &str) -> Vec<String> {
    let Contents::Mapping(rows) = parse_bytes(file).unwrap().0 else {
        panic!("not a mapping")
    };
    let format_cell =
        |cell: ControlCell| format!("{}:{}", cell.framework.unwrap_or_default(), cell.control);
    rows.into_iter()
        .map(|row| {
            format!(
                "{} {} {}",
                row.position.number,
                format_cell(row.left),
                format_cell(row.right)
            )
        })
        .collect()
}

fn build_state(number: u64, framework: &str, control: &str, status: ControlStatus) -> StateRow {
    StateRow {
        position: RowPosition {
            sheet: None,
            number,
        },
        framework: Some(framework.into()),
        control: control.into(),
        status: Some(status),
        owner: None,
        note: None,
        review_interval_days: None,
    }
}

#[test]
fn an_exported_table_is_parsed() {
    let export = "control_id,title,status,worth,reason\n\
        soc2:CC6.1,\"Access, logical\",implemented,0.5,\"'=open\nfinding\"\n\
        house:-1,'@risk,not_applicable,,\n\
        owasp-llm:LLM01:2025,Injection,not_implemented,0,\n";
    let expected = [
        build_state(2, "soc2", "CC6.1", ControlStatus::Implemented),
        build_state(3, "house", "-1", ControlStatus::NotApplicable),
        build_state(4, "owasp-llm", "LLM01:2025", ControlStatus::NotImplemented),
    ];
    assert_eq!(parse_states(export), expected);
    assert_eq!(
        parse_states("control_id,status\n'-1,partial")[0].control,
        "-1"
    );
}

#[test]
fn common_formats_yield_the_same_control_and_status() {
    for row in [
        "ac-2.1,Not Applicable",
        "AC-02 (01),N/A",
        "AC-2(1),not_applicable",
    ] {
        let state = parse_states(format!("control,status\n{row}")).remove(0);
        assert_eq!(
            BuiltIn::find_by_slug("nist-800-53")
                .unwrap()
                .find_control(&state.control),
            Some("AC-2(1)")
        );
        assert_eq!(
            (state.framework, state.status),
            (None, Some(ControlStatus::NotApplicable))
        );
    }
}

#[test]
fn spreadsheet_dialects_yield_the_same_row() {
    let files: [(&[u8], u64); 6] = [
        (b"Framework;Control ID;Status\r\nSOC 2;CC6.1;Partially implemented\r\n", 2),
        (b"sep=;\r\nOur controls;;\r\n;;\r\n\r\nSTATUS;ID\r\n\r\n PARTIAL ; \"SOC2:CC6.1\"\r\n;;\r\n", 6),
        (b"id\tControl\tState\tNote\r7\tsoc2:CC6.1\tpartial\tcaf\xe9\r", 2),
        (b"SOC 2 control|status\n=\"CC6.1\"|partial", 2),
        (b"control,status\n# reviewed in May\nsoc2:CC6.1,partial\ncontrol,status\nsoc2:cc6.1,partial", 3),
        (b"\xef\xbb\xbf\"control\",\"status\"\nsoc2:CC6.1,partial", 2),
    ];
    for (file, line) in files {
        assert_eq!(
            parse_states(file),
            [build_state(line, "soc2", "CC6.1", ControlStatus::Partial)]
        );
    }
}

#[test]
fn each_invalid_row_is_reported() {
    let file =
        "framework,control,status\nsoc2,,partial\nsoc2,hipaa:1,met\nsoc2,CC1.3,met\nsoc2,cc1.3,no";
    assert_rejected(
        file,
        &[
            "row 2: the control is missing",
            "row 3: the framework is \"soc2\", but the control's prefix is \"hipaa\"",
            "row 5: row 4 gives \"cc1.3\" another status",
        ],
    );
}

#[test]
fn only_the_first_20_invalid_rows_are_listed() {
    let error =
        parse_bytes(format!("control,status\nA,no\n{}", "A,yes\n".repeat(1000))).unwrap_err();
    std::assert_matches!(&error, ParseError::InvalidRows { rows, total_count: 1000 } if rows.len() == 20);
    assert!(error.to_string().ends_with("and 980 more invalid rows"));
}

#[test]
fn a_malformed_or_ambiguous_table_is_rejected() {
    assert_rejected(
        "control,status,note\nA,met,\"open\nB,met,x\n",
        &["row 2", "never closed"],
    );
    assert_rejected("control,status,Status\nA,met,no", &["row 1", "two columns"]);
    assert_rejected("control,status\n", &["no row with a status follows"]);
    assert_rejected("soc2:CC6.1,implemented\n", &["row 1", "needs the header"]);
    assert_rejected("name,age\nAda,36\n", &["`control_id` and `status`"]);
    assert_rejected(
        "soc2,hipaa\nCC6.1,\nCC6.2,164.312(b),164.312(d)",
        &["row 2: the control in column 2", "row 3: 3 cells"],
    );
    assert_rejected(
        "from,to\nsoc2:CC6.1,\nsoc2:CC6.2,hipaa:164.312(b)",
        &["row 2: the control in column 2"],
    );
}

#[test]
fn a_mapping_takes_its_frameworks_from_headings_or_prefixes() {
    for (file, line) in [
        ("nist-csf\tnist-800-53\nGV.OC-01\tPM-11", 2),
        (
            "Crosswalk\n\nNote,CSF 2.0 Subcategory,NIST SP 800-53 Rev. 5 control\nx,GV.OC-01,PM-11",
            4,
        ),
        ("from,to\nnist-csf:GV.OC-01,nist-800-53:PM-11", 2),
        (
            "why,from,to\nsame aim,nist-csf:GV.OC-01,nist-800-53:PM-11",
            2,
        ),
        ("nist-csf:GV.OC-01;nist-800-53:PM-11", 1),
    ] {
        assert_eq!(
            parse_pairs(file),
            [format!("{line} nist-csf:GV.OC-01 nist-800-53:PM-11")]
        );
    }
    assert_eq!(
        parse_pairs("ours,soc2\nH-1,\"CC6.1, CC6.2\""),
        ["2 :H-1 soc2:CC6.1", "2 :H-1 soc2:CC6.2"]
    );
}
