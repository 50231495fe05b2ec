//! Resolves `template.yaml` as CloudFormation does, and evaluates its IAM policies.

use std::{collections::BTreeSet, fs, sync::LazyLock};

use countersign::local::TABLE_PREFIX;
use saphyr::{LoadableYamlNode, Scalar, Yaml};
use serde_json::{Map, Value, json};

use crate::{
    json::{as_string, list_values},
    paths::get_repository_root,
};

pub const ACCOUNT: &str = "123456789012";
pub const REGION: &str = "us-east-1";

/// The template with default parameter values.
pub static TEMPLATE: LazyLock<Template> = LazyLock::new(|| Template::with_parameters(json!({})));

pub const BUCKET: &str = "countersign-files";

/// An IAM action and a resource ARN.
pub type Permission = (String, String);

pub struct Template {
    pub source: Value,
    parameters: Value,
    pub functions: Vec<Function>,
}

pub struct Function {
    /// The name of its directory under `functions/`.
    pub name: String,
    pub logical_id: String,
    pub variables: Map<String, Value>,
    pub grants: BTreeSet<Permission>,
    /// Methods and paths. The default route has neither.
    pub routes: Vec<Option<(String, String)>>,
    pub is_scheduled: bool,
}

/// A tag such as `!Ref` becomes an object with that one field.
fn to_json(node: &Yaml) -> Value {
    match node {
        Yaml::Tagged(tag, inner) => json!({ format!("!{}", tag.suffix): to_json(inner) }),
        Yaml::Sequence(items) => items.iter().map(to_json).collect(),
        Yaml::Mapping(fields) => fields
            .iter()
            .map(|(name, value)| (name.as_str().unwrap(), to_json(value)))
            .collect(),
        Yaml::Value(Scalar::Boolean(flag)) => json!(flag),
        Yaml::Value(Scalar::Integer(number)) => json!(number),
        other => other.as_str().into(),
    }
}

impl Template {
    pub fn with_parameters(parameters: Value) -> Self {
        let yaml = fs::read_to_string(get_repository_root().join("template.yaml")).unwrap();
        let mut template = Self {
            source: to_json(&Yaml::load_from_str(&yaml).unwrap()[0]),
            parameters,
            functions: vec![],
        };
        template.functions = template
            .list_resources("AWS::Serverless::Function")
            .map(|(id, properties)| template.read_function(id, &properties))
            .collect();
        template
    }

    /// Each resource's logical id and resolved properties.
    pub fn list_resources(&self, resource_type: &str) -> impl Iterator<Item = (&str, Value)> {
        let resources = self.source["Resources"].as_object().unwrap().iter();
        resources
            .filter(move |(_, resource)| resource["Type"] == resource_type)
            .map(|(id, _)| (id.as_str(), self.resolve_properties(id)))
    }

    pub fn resolve_properties(&self, logical_id: &str) -> Value {
        self.resolve(&self.source["Resources"][logical_id]["Properties"])
    }

    pub fn find_function(&self, name: &str) -> Option<&Function> {
        self.functions.iter().find(|function| function.name == name)
    }

    /// Routes as API Gateway does: the match with the fewest path variables wins, then the default route.
    pub fn find_function_for_route(&self, method: &str, path: &str) -> &Function {
        let count_path_variables = |route: &Option<(String, String)>| {
            let Some((route_method, pattern)) = route else {
                return Some(usize::MAX);
            };
            let pattern: Vec<_> = pattern.split('/').collect();
            let path: Vec<_> = path.split('/').collect();
            let is_length_match = if pattern.last() == Some(&"{proxy+}") {
                path.len() >= pattern.len()
            } else {
                path.len() == pattern.len()
            };
            let is_segment_match = pattern.iter().zip(&path).all(|(pattern_segment, segment)| {
                pattern_segment == segment
                    || (pattern_segment.starts_with('{') && !segment.is_empty())
            });
            (is_length_match
                && is_segment_match
                && [method, "ANY"].contains(&route_method.as_str()))
            .then(|| {
                pattern
                    .iter()
                    .filter(|pattern_segment| pattern_segment.starts_with('{'))
                    .count()
            })
        };
        let matches = self.functions.iter().filter_map(|function| {
            Some((
                function
                    .routes
                    .iter()
                    .filter_map(count_path_variables)
                    .min()?,
                function,
            ))
        });
        matches
            .min_by_key(|(variable_count, _)| *variable_count)
            .unwrap()
            .1
    }

    fn read_function(&self, logical_id: &str, properties: &Value) -> Function {
        let mut variables = self
            .resolve(&self.source["Globals"]["Function"]["Environment"]["Variables"])
            .as_object()
            .cloned()
            .unwrap();
        variables.extend(
            properties["Environment"]["Variables"]
                .as_object()
                .cloned()
                .unwrap_or_default(),
        );
        let list_events = |event_type: &'static str| {
            properties["Events"]
                .as_object()
                .unwrap()
                .values()
                .filter(move |event| event["Type"] == event_type)
        };
        let parse_route = |event: &Value| {
            event["Properties"]
                .get("Path")
                .map(|path| (as_string(&event["Properties"]["Method"]), as_string(path)))
        };
        Function {
            name: as_string(&properties["CodeUri"]).replace("functions/", ""),
            logical_id: logical_id.to_owned(),
            variables,
            grants: self.list_grants(&as_string(&properties["Role"])),
            routes: list_events("HttpApi").map(parse_route).collect(),
            is_scheduled: list_events("Schedule").count() > 0,
        }
    }

    /// Lists the permissions of `role`. An AWS managed policy appears as an action with the policy's name.
    pub fn list_grants(&self, role: &str) -> BTreeSet<Permission> {
        let role = self.resolve_properties(role);
        let mut grants = BTreeSet::new();
        let mut policies: Vec<_> = list_values(&role["Policies"])
            .into_iter()
            .cloned()
            .collect();
        for policy in list_values(&role["ManagedPolicyArns"])
            .into_iter()
            .map(as_string)
        {
            match policy.rsplit_once('/') {
                Some((_, name)) => drop(grants.insert((name.to_owned(), "*".to_owned()))),
                None => policies.push(self.resolve_properties(&policy)),
            }
        }
        for statement in policies
            .iter()
            .flat_map(|policy| list_values(&policy["PolicyDocument"]["Statement"]))
        {
            assert_eq!(statement["Effect"], "Allow");
            for action in list_values(&statement["Action"]) {
                grants.extend(
                    list_values(&statement["Resource"])
                        .into_iter()
                        .map(|resource| (as_string(action), as_string(resource))),
                );
            }
        }
        grants
    }

    fn resolve(&self, value: &Value) -> Value {
        let Value::Object(fields) = value else {
            return value.as_array().map_or_else(
                || value.clone(),
                |items| items.iter().map(|item| self.resolve(item)).collect(),
            );
        };
        match fields
            .iter()
            .next()
            .map(|(name, inner)| (name.as_str(), inner))
        {
            Some(("!Ref" | "!GetAtt", name)) => self.resolve_reference(&as_string(name)),
            Some(("!If", arguments)) => self.resolve(
                &arguments[if self.resolve(&self.source["Conditions"][as_string(&arguments[0])])
                    == true
                {
                    1
                } else {
                    2
                }],
            ),
            Some(("!Not", inner)) => json!(self.resolve(&inner[0]) == false),
            Some(("!Equals", pair)) => json!(self.resolve(&pair[0]) == self.resolve(&pair[1])),
            Some(("!Sub", pattern)) => {
                let substitute_variable = |fragment: &str| {
                    fragment
                        .split_once('}')
                        .map_or(fragment.to_owned(), |(name, rest)| {
                            as_string(&self.resolve_reference(name)) + rest
                        })
                };
                as_string(pattern)
                    .split("${")
                    .map(substitute_variable)
                    .collect::<String>()
                    .into()
            }
            _ => fields
                .iter()
                .map(|(name, inner)| (name, self.resolve(inner)))
                .collect(),
        }
    }

    /// Resolves a `!Ref` or `!GetAtt`. A resource that no function calls resolves to its logical id.
    fn resolve_reference(&self, name: &str) -> Value {
        let (id, attribute) = name.split_once('.').unwrap_or((name, ""));
        match (name, self.source["Resources"][id]["Type"].as_str()) {
            ("AWS::NoValue", _) => Value::Null,
            ("AWS::StackName", _) => TABLE_PREFIX.into(),
            ("AWS::StackId", _) => "stack".into(),
            ("AWS::Partition", _) => "aws".into(),
            ("AWS::Region", _) => REGION.into(),
            ("AWS::URLSuffix", _) => "amazonaws.com".into(),
            ("AWS::AccountId", _) => ACCOUNT.into(),
            (_, Some("AWS::DynamoDB::Table")) => {
                let stream = if attribute == "StreamArn" {
                    "/stream/*"
                } else {
                    ""
                };
                (format_table_arn(&as_string(&self.resolve_properties(id)["TableName"])) + stream)
                    .into()
            }
            (_, Some("AWS::SecretsManager::Secret")) => format!(
                "arn:aws:secretsmanager:{REGION}:{ACCOUNT}:secret:{}",
                as_string(&self.resolve_properties(id)["Name"])
            )
            .into(),
            (_, Some("AWS::S3::Bucket")) if attribute == "Arn" => {
                format!("arn:aws:s3:::{BUCKET}").into()
            }
            (_, Some("AWS::S3::Bucket")) => BUCKET.into(),
            (_, Some("AWS::SNS::Topic")) => format!("arn:aws:sns:{REGION}:{ACCOUNT}:{id}").into(),
            (_, Some(_)) => id.into(),
            (_, None) => self
                .parameters
                .get(name)
                .or(self.source["Parameters"][name].get("Default"))
                .unwrap()
                .clone(),
        }
    }
}

pub fn format_table_arn(name: &str) -> String {
    format!("arn:aws:dynamodb:{REGION}:{ACCOUNT}:table/{name}")
}

impl Function {
    /// Finds a grant that allows `action` on `resource`. A `*` in a grant's resource is a wildcard.
    pub fn find_grant(&self, (action, resource): &Permission) -> Option<&Permission> {
        let matches_resource = |pattern: &str| {
            let mut fragments = pattern.split('*');
            let rest = resource.strip_prefix(fragments.next().unwrap());
            let rest = rest.and_then(|rest| {
                fragments.try_fold(rest, |rest, fragment| Some(rest.split_once(fragment)?.1))
            });
            rest.is_some_and(|rest| rest.is_empty() || pattern.ends_with('*'))
        };
        self.grants
            .iter()
            .find(|(granted_action, pattern)| granted_action == action && matches_resource(pattern))
    }
}

/// The IAM permissions that a DynamoDB request requires. A transaction requires those of its items.
pub fn list_required_permissions(operation: &str, request: &Value) -> Vec<Permission> {
    let build_permission =
        |action: &str, table: &str| (format!("dynamodb:{action}"), format_table_arn(table));
    let build_item_permission = |item: &Value| {
        let (kind, write) = item.as_object().unwrap().iter().next().unwrap();
        build_permission(&format!("{kind}Item"), &as_string(&write["TableName"]))
    };
    match (
        &request["TransactItems"],
        &request["RequestItems"],
        request["IndexName"].as_str(),
    ) {
        (Value::Array(items), ..) => items.iter().map(build_item_permission).collect(),
        (_, Value::Object(tables), _) => tables
            .keys()
            .map(|table| build_permission(operation, table))
            .collect(),
        (.., Some(index)) => vec![build_permission(
            operation,
            &format!("{}/index/{index}", as_string(&request["TableName"])),
        )],
        _ => vec![build_permission(
            operation,
            &as_string(&request["TableName"]),
        )],
    }
}
