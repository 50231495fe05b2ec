//! Behaviour that is common to all formats.

use serde_json::json;

use crate::{
    assert_rejected, build_asff, build_catalog, build_log, build_ocsf, build_result, merge_json,
    parse_bytes,
};

/// One small file of each JSON format.
pub fn list_json_files() -> [String; 4] {
    let rules = json!([{"id": "R1", "messageStrings": {"m": {"text": "{0} é"}}, "properties": {"tags": ["CWE-79"]}}]);
    let templated = merge_json(
        build_result("b.js", 2),
        json!({"message": {"id": "m", "arguments": ["x"]}}),
    );
    let statement = json!([{"name": "statement", "prose": "[é](#a) {{ insert: param, p }}"}]);
    [
        build_log(rules, [build_result("a.js", 1), templated]),
        json!({"Findings": [build_asff(json!({"Compliance": {"RelatedRequirements": ["NIST.800-53.r5 AC-2(a)"]}}))]}),
        json!([build_ocsf(json!({"message": "é"}))]),
        build_catalog(json!([{"id": "ac-2.1", "params": [{"id": "p", "label": "x"}], "parts": statement}])),
    ]
    .map(|file| format!("{file:#}"))
}

pub fn list_all_files() -> Vec<String> {
    let tables = [
        "control_id,title,status\nsoc2:CC6.1,\"é, a\",partial\n",
        "soc2\thipaa\nCC6.1\t164.312(b)\n",
    ];
    list_json_files()
        .into_iter()
        .chain(tables.map(String::from))
        .collect()
}

#[test]
fn a_bom_crlf_or_utf16_does_not_change_the_result() {
    for file in list_all_files() {
        let with_bom = format!("\u{feff}{}", file.replace('\n', "\r\n"));
        let [utf16_le, utf16_be] = [u16::to_le_bytes, u16::to_be_bytes]
            .map(|to_bytes| with_bom.encode_utf16().flat_map(to_bytes).collect());
        for encoded in [with_bom.into_bytes(), utf16_le, utf16_be] {
            assert_eq!(parse_bytes(encoded).unwrap(), parse_bytes(&file).unwrap());
        }
    }
}

#[test]
fn json_truncated_at_any_offset_is_rejected() {
    for file in list_json_files() {
        for end in 1..file.len() {
            assert_rejected(&file.as_bytes()[..end], &["line ", "truncated"]);
        }
    }
}

#[test]
fn an_unsupported_file_is_rejected_with_the_cause() {
    assert_rejected(" \n", &["empty"]);
    assert_rejected("<?xml version=\"1.0\"?>", &["XML"]);
    assert_rejected(b"PK\x03\x04\0\0", &["workbook"]);
    assert_rejected(
        r#"{"SchemaVersion": 2, "Results": []}"#,
        &["has no `runs`", "expected a SARIF"],
    );
    assert_rejected(
        "{\n\"runs\": [,]}",
        &["line 2, column 10", "not valid JSON"],
    );
    assert_rejected(b"[{\"Title\": \"caf\xe9\"}]", &["line 1", "UTF-8"]);
    assert_rejected(
        format!("{0}\n{0}", build_log(json!([]), json!([]))),
        &["line 2", "trailing"],
    );
    assert_rejected(
        format!("[{}", "{\"a\":".repeat(100_000)),
        &["recursion limit"],
    );
}
