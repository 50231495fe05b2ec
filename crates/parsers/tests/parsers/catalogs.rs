use parsers::{Catalog, CatalogControl, Contents};
use serde_json::{Value, json};

use crate::{assert_rejected, build_catalog, parse_bytes};

fn parse_controls(controls: Value) -> Vec<CatalogControl> {
    parse_catalog(build_catalog(controls).to_string()).controls
}

fn parse_ids(controls: Value) -> Vec<String> {
    parse_controls(controls)
        .into_iter()
        .map(|control| control.id)
        .collect()
}

#[test]
fn nested_controls_are_included_unless_withdrawn() {
    let withdrawn = json!({"id": "ac-2.2", "props": [{"name": "status", "value": "Withdrawn"}]});
    assert_eq!(
        parse_ids(json!([{"id": "ac-2", "controls": [{"id": "ac-2.1"}, withdrawn]}])),
        ["AC-2", "AC-2(1)"]
    );
}

#[test]
fn an_id_comes_from_the_label_unless_it_is_a_duplicate() {
    let build_labelled_control = |id, label| {
        let padded = json!({"name": "label", "value": "X-00", "class": "padded"});
        json!({"id": id, "props": [padded, {"name": "label", "value": label}]})
    };
    let labels = [
        ("ac-2.1", "AC-2 (1)"),
        ("doc_03.01", "Access (03.01)"),
        ("a-1", "1"),
        ("b-1", "1"),
    ];
    assert_eq!(
        parse_ids(
            labels
                .map(|(id, label)| build_labelled_control(id, label))
                .into()
        ),
        ["AC-2(1)", "03.01", "1", "b-1"]
    );
}

#[test]
fn the_text_is_the_statement_with_its_parameters() {
    let item = json!({"name": "item", "props": [{"name": "label", "value": "a."}], "prose": "{{ insert: param, how }}."});
    let [control] = &parse_controls(json!([{
        "id": "x-1",
        "title": "X-1",
        "params": [
            {"id": "who", "values": ["admins"]},
            {"id": "time", "label": "time period"},
            {"id": "how", "select": {"how-many": "one-or-more", "choice": ["lock for {{ insert: param, time }} ", "warn"]}},
        ],
        "parts": [
            {"name": "statement", "prose": "Under [X-2](#x-2), {{ insert: param, who }} must:", "parts": [item]},
            {"name": "guidance", "prose": "Not a part of it."},
        ],
    }]))[..] else {
        panic!("expected one control")
    };
    assert_eq!(control.title, "Under X-2, admins must:");
    let item = "a. [Selection (one or more): lock for [Assignment: time period]; warn].";
    assert_eq!(control.text, format!("Under X-2, admins must:\n  {item}"));
}

#[test]
fn a_recursive_parameter_terminates() {
    let inserts = "{{ insert: param, p }}".repeat(50);
    let parts = json!([{"name": "statement", "prose": inserts}]);
    let controls = parse_controls(
        json!([{"id": "x-1", "params": [{"id": "p", "values": [inserts]}], "parts": parts}]),
    );
    assert!(controls[0].text.starts_with("[Assignment: p]"));
}

#[test]
fn an_invalid_catalog_is_rejected() {
    assert_rejected(build_catalog(json!([])).to_string(), &["no control"]);
    assert_rejected(
        build_catalog(json!([{"id": "a"}, {"title": "B"}])).to_string(),
        &["control 2", "no `id`"],
    );
    assert_rejected(
        build_catalog(json!([{"id": "a"}, {"id": "a"}])).to_string(),
        &["control 2", "earlier control"],
    );
    assert_rejected(
        build_catalog(json!([{"id": 1}])).to_string(),
        &["catalog.groups[0].controls[0].id"],
    );
    assert_rejected(r#"{"profile": {}}"#, &["OSCAL profile"]);
}

const XML_CATALOG: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<!-- A comment before the root. -->
<catalog xmlns="http://csrc.nist.gov/ns/oscal/1.0">
  <metadata>
    <title>Rules &amp; duties</title>
    <version>1.10</version>
    <revisions><revision><title>Draft</title><version>0.1</version></revision></revisions>
    <party uuid="p1" type="organization"><name>Printer</name></party>
    <party uuid="p2" type="organization"><name>Acme</name></party>
    <responsible-party role-id="publisher"><party-uuid>p2</party-uuid></responsible-party>
  </metadata>
  <group>
    <control id="x-1">
      <title>Sessions</title>
      <param id="who"><value>admins</value><value>owners</value></param>
      <param id="time"><label>time period</label></param>
      <param id="how">
        <select how-many="one-or-more">
          <choice>lock for <insert type="param" id-ref="time"/></choice>
          <choice>warn</choice>
        </select>
      </param>
      <part name="statement">
        <part name="item">
          <prop name="label" value="1"/>
          <p><insert type="param" id-ref="who"/> must
            <insert type="param" id-ref="how"/>.</p>
        </part>
      </part>
      <control id="x-1.1"><prop name="status" value="withdrawn"/></control>
    </control>
  </group>
</catalog>"#;

const YAML_CATALOG: &str = r#"catalog:
  metadata:
    title: Rules & duties
    version: 1.10
    parties:
      - {uuid: p1, type: organization, name: Printer}
      - {uuid: p2, type: organization, name: Acme}
    responsible-parties:
      - {role-id: publisher, party-uuids: [p2]}
  groups:
    - controls:
        - id: x-1
          title: Sessions
          params:
            - {id: who, values: [admins, owners]}
            - {id: time, label: time period}
            - id: how
              select:
                how-many: one-or-more
                choice: ["lock for {{ insert: param, time }}", warn]
          parts:
            - name: statement
              parts:
                - name: item
                  props: [{name: label, value: 1}]
                  prose: >
                    {{ insert: param, who }} must
                    {{ insert: param, how }}.
          controls:
            - {id: x-1.1, props: [{name: status, value: withdrawn}]}
"#;

#[track_caller]
fn parse_catalog(file: impl AsRef<[u8]>) -> Catalog {
    let Contents::Catalog(catalog) = parse_bytes(file).unwrap().0 else {
        panic!("not a catalog")
    };
    catalog
}

fn build_xml_catalog(controls: &str) -> String {
    format!("<catalog><metadata><title>Rules</title></metadata>{controls}</catalog>")
}

#[test]
fn xml_and_yaml_yield_the_same_catalog() {
    let expected = Catalog {
        title: "Rules & duties".into(),
        version: "1.10".into(),
        standard_body: "Acme".into(),
        controls: vec![CatalogControl {
            id: "X-1".into(),
            title: "Sessions".into(),
            text: "1 admins, owners must [Selection (one or more): lock for [Assignment: time period]; warn].".into(),
        }],
    };
    assert_eq!(parse_catalog(XML_CATALOG), expected);
    let utf16_xml: Vec<_> = format!("\u{feff}{XML_CATALOG}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(parse_catalog(utf16_xml), expected);
    for prefix in [
        "",
        "\u{feff}",
        "---\n",
        "# a, b\n\n%YAML 1.2\n--- # c\n",
        "$schema: catalog.json\n",
    ] {
        let file = format!("{prefix}{YAML_CATALOG}");
        assert_eq!(parse_catalog(&file), expected, "{prefix:?}");
        assert_eq!(
            parse_catalog(file.replace('\n', "\r\n")),
            expected,
            "{prefix:?}"
        );
    }
}

#[test]
fn xml_markup_yields_the_same_text_as_json_prose() {
    for (markup, prose) in [
        (
            "<p>One\n  line.</p> <!-- c --> <p>Two.</p>",
            "One line.\n\nTwo.",
        ),
        (
            "<title>Ignored</title><p><em>a</em> <strong>b</strong> <code>c</code> <q>d</q></p>",
            "*a* **b** `c` \"d\"",
        ),
        (
            r##"<p><a href="#x-2">X-2</a>, <a href="https://example.com">site</a></p>"##,
            "[X-2](#x-2), [site](https://example.com)",
        ),
        (
            "<p>Do:</p><ol> <li>a<ul><li>b</li></ul></li> <li><p>c</p></li> </ol><p>End.</p>",
            "Do:\n\n1. a\n  * b\n1. c\n\nEnd.",
        ),
        (
            "<h2>Code</h2><pre>a\n  b</pre>",
            "## Code\n\n```\na\n  b\n```",
        ),
        (
            "<table><tr><th>a</th><th>b</th></tr><tr><td>1</td><td>2</td></tr></table>",
            "| a | b |\n| --- | --- |\n| 1 | 2 |",
        ),
    ] {
        let xml = build_xml_catalog(&format!(
            r#"<control id="x-1"><part name="statement">{markup}</part></control>"#
        ));
        let expected = parse_controls(
            json!([{"id": "x-1", "parts": [{"name": "statement", "prose": prose}]}]),
        );
        assert_eq!(parse_catalog(xml).controls, expected);
    }
}

#[test]
fn a_profile_has_the_same_error_in_every_form() {
    let expected = parse_bytes(r#"{"profile": {}}"#).unwrap_err().to_string();
    for file in [
        r#"<profile xmlns="http://csrc.nist.gov/ns/oscal/1.0"/>"#,
        "---\nprofile:\n  uuid: p1\n",
    ] {
        assert_eq!(parse_bytes(file).unwrap_err().to_string(), expected);
    }
}

#[test]
fn a_csv_title_row_is_not_detected_as_yaml() {
    let file = "profile: moderate\ncontrol_id,status\nsoc2:CC6.1,implemented\n";
    assert!(matches!(
        parse_bytes(file).unwrap().0,
        Contents::ControlStates(..)
    ));
}

#[test]
fn invalid_xml_or_yaml_is_rejected() {
    assert_rejected(&XML_CATALOG[..300], &["XML", "cannot be parsed"]);
    assert_rejected("<html/>", &["XML or HTML", "\"html\""]);
    assert_rejected(build_xml_catalog(""), &["no control"]);
    assert_rejected("catalog:\n  controls: 5\n", &["YAML", "line 2"]);
    assert_rejected("catalog:\n", &["needs a `title`"]);
}

#[test]
fn entities_depth_and_aliases_are_bounded() {
    assert_rejected(
        format!(
            r#"<!DOCTYPE catalog [<!ENTITY a "b">]>{}"#,
            build_xml_catalog("&a;")
        ),
        &["DTD"],
    );
    let groups = "<group>".repeat(10_000) + &"</group>".repeat(10_000);
    assert_rejected(build_xml_catalog(&groups), &["64 levels"]);
    assert_rejected(
        format!("catalog:\n  links:\n    {}x\n", "- ".repeat(100)),
        &["YAML"],
    );
    let long_text = "x".repeat(1 << 20);
    let aliases = "*text, ".repeat(40);
    assert_rejected(
        format!("catalog:\n  title: &text {long_text}\n  links: [{aliases}]\n"),
        &["YAML"],
    );
}
