use model::{
    classification::Classification,
    policy::{PolicyMatch, PolicyMode, PolicyRequest, PolicySource},
};
use serde_json::{Value, json};

fn find_matches(cedar: &str, arguments: Value) -> Result<Vec<PolicyMatch>, String> {
    let source = PolicySource {
        name: "p".to_owned(),
        cedar: cedar.to_owned(),
        mode: PolicyMode::Enforce,
    };
    crate::build_compiler()
        .compile(&[source])?
        .find_matches(&PolicyRequest {
            agent_id: "1",
            agent_name: "clerk",
            agent_type: "general",
            trust_score: 0.7,
            highest_shown: Classification::Internal,
            server: "shop",
            tool: "refund",
            arguments: arguments.as_object().unwrap(),
        })
}

fn is_matched(condition: &str, arguments: Value) -> bool {
    let cedar =
        format!("forbid (principal, action, resource == Server::\"shop\") when {{ {condition} }};");
    !find_matches(&cedar, arguments).unwrap().is_empty()
}

#[test]
fn a_value_that_cedar_cannot_represent_or_compare_counts_as_matched() {
    let condition = "context.arguments has amount && context.arguments.amount > 100";
    for amount in [
        "101",
        "5.5",
        "1e3",
        "null",
        "\"5\"",
        "[5]",
        "99999999999999999999",
        r#"{"__extn":{"fn":"decimal","arg":"1.0"}}"#,
    ] {
        assert!(
            is_matched(
                condition,
                json!({ "amount": amount.parse::<Value>().unwrap() })
            ),
            "{amount}"
        );
    }
    assert!(is_matched("context.arguments.amount > 100", json!({})));
    assert!(is_matched(
        "context.arguments.amount == 5",
        json!({ "amount": 5.5 })
    ));
    assert!(is_matched(
        "context.arguments.ids.contains(5)",
        json!({ "ids": [1, 5.5] })
    ));
    assert!(is_matched(
        "context.arguments.a.b != 1",
        json!({ "a": { "b": null } })
    ));
}

#[test]
fn a_value_that_a_policy_does_not_read_has_no_effect() {
    let condition = "context.arguments has amount && context.arguments.amount > 100";
    for arguments in [
        json!({ "amount": 100.0, "note": null, "rate": { "a": 0.5 } }),
        json!({ "note": null }),
    ] {
        assert!(!is_matched(condition, arguments.clone()), "{arguments}");
    }
}

#[test]
fn the_principal_has_the_agents_attributes() {
    let condition = r#"principal.name == "clerk" && principal.type == "general" && principal.trust == 70 && principal.highest_shown == "internal""#;
    assert!(is_matched(condition, json!({})) && !is_matched(&format!("!({condition})"), json!({})));
}

#[test]
fn an_invalid_policy_is_rejected_with_its_line() {
    let valid = "forbid (principal, action, resource);\n";
    for (invalid, expected) in [
        (
            "\nforbid (principal, action, resource) when { 1 > };",
            "line 3",
        ),
        (
            "permit (principal, action, resource);",
            "line 2: only `forbid`",
        ),
        (
            "forbid (principal == ?principal, action, resource);",
            "line 2",
        ),
        (&"(".repeat(5000), "operators"),
        (
            r#"forbid (principal, action == Action::"shop.*", resource);"#,
            "line 2: `Action",
        ),
        (
            r#"forbid (principal == Agent::"clerk", action, resource);"#,
            "never matches",
        ),
        (
            "@require_aproval forbid (principal, action, resource);",
            "`@require_aproval`",
        ),
    ] {
        let error = find_matches(&format!("{valid}{invalid}"), json!({})).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
