//! A resource property: set, absent, or unknown until deployment. An unknown value never violates a rule.

use crate::prelude::*;

/// The evidence, or `None` if the rule is satisfied.
pub type Violation = Option<String>;

#[derive(Clone)]
pub struct Property<'a> {
    pub path: String,
    /// The value with its intrinsic functions unevaluated.
    pub raw: &'a Value,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Set,
    Absent,
    Unknown,
}

impl<'a> Property<'a> {
    pub fn from_root(raw: &'a Value) -> Self {
        Self::new(String::new(), raw)
    }

    pub fn new(path: String, raw: &'a Value) -> Self {
        let function = raw
            .as_object()
            .filter(|object| object.len() == 1)
            .and_then(|object| object.iter().next());
        let state = match (
            raw,
            function.map(|(name, argument)| (name.as_str(), argument)),
        ) {
            (Value::Null, _) => State::Absent,
            (Value::String(text), _) if text.is_empty() => State::Absent,
            (Value::String(text), _) if text.contains("{{resolve:") => State::Unknown,
            (_, Some(("Ref", name))) if name == "AWS::NoValue" => State::Absent,
            (_, Some(("Fn::Sub", literal @ Value::String(text)))) if !text.contains("${") => {
                return Self::new(path, literal);
            }
            (_, Some((name, _))) if name == "Ref" || name.starts_with("Fn::") => State::Unknown,
            _ => State::Set,
        };
        Self { path, raw, state }
    }

    /// Returns the descendant at a dotted `path`, such as `MetadataOptions.HttpTokens`.
    pub fn get(&self, path: &str) -> Self {
        path.split('.').fold(self.clone(), |parent, name| {
            let path = if parent.path.is_empty() {
                name.to_owned()
            } else {
                format!("{}.{name}", parent.path)
            };
            let child = Self::new(path, &parent.raw[name]);
            // An `Fn::Transform` macro may add a property that the template omits.
            let is_unknown = parent.is_unknown()
                || (child.is_absent() && parent.raw.get("Fn::Transform").is_some());
            if is_unknown {
                Self {
                    state: State::Unknown,
                    ..child
                }
            } else {
                child
            }
        })
    }

    /// The items of a list. Any other present value is a single item, as in IAM policies.
    pub fn iter_items(&self) -> impl Iterator<Item = Self> + use<'a> {
        let path = self.path.clone();
        let list_items = document::get_array_items(self.raw).iter().enumerate();
        let single_item = (!self.raw.is_array()).then(|| self.clone());
        list_items
            .map(move |(index, raw)| Self::new(format!("{path}[{index}]"), raw))
            .chain(single_item)
            .filter(|item| !item.is_absent())
    }

    pub fn is_absent(&self) -> bool {
        self.state == State::Absent
    }

    pub fn is_unknown(&self) -> bool {
        self.state == State::Unknown
    }

    /// CloudFormation treats `true` and `"true"`, or `22` and `"22"`, as equal.
    pub fn to_text(&self) -> Option<String> {
        document::format_scalar(self.raw).filter(|_| self.state == State::Set)
    }

    pub fn to_integer(&self) -> Option<i64> {
        self.to_text()?.parse().ok()
    }

    pub fn equals(&self, expected: &str) -> bool {
        // Templates are YAML 1.1, in which `yes`, `on`, `no` and `off` are booleans.
        let aliases: &[&str] = match expected {
            "true" => &["true", "yes", "on"],
            "false" => &["false", "no", "off"],
            _ => &[expected],
        };
        self.to_text()
            .is_some_and(|text| aliases.iter().any(|alias| text.eq_ignore_ascii_case(alias)))
    }

    pub fn may_equal(&self, expected: &str) -> bool {
        self.is_unknown() || self.equals(expected)
    }

    pub fn report_if(&self, is_violation: bool) -> Violation {
        (is_violation && !self.is_unknown()).then(|| match self.to_text() {
            Some(text) => format!("{} is {text}", self.path),
            None if self.is_absent() => format!("{} is not set", self.path),
            None => format!("{} is set", self.path),
        })
    }

    pub fn require_value(&self, expected: &str) -> Violation {
        self.report_if(!self.equals(expected))
    }

    pub fn forbid_value(&self, forbidden: &str) -> Violation {
        self.report_if(self.equals(forbidden))
    }

    pub fn require_set(&self) -> Violation {
        self.report_if(self.iter_items().next().is_none())
    }

    pub fn require_empty(&self) -> Violation {
        self.iter_items().find_map(|item| item.report_if(true))
    }

    /// For a secret: the evidence omits the value.
    pub fn forbid_literal(&self) -> Violation {
        self.to_text().map(|_| format!("{} is [masked]", self.path))
    }

    pub fn require_at_least(&self, min: i64) -> Violation {
        self.report_if(self.to_integer().is_none_or(|number| number < min))
    }
}
