//! Converts a gateway call to a Cedar request.

use std::{
    collections::{HashMap, HashSet},
    error::Error,
};

use cedar_policy::{
    Context, Entities, Entity, EntityId, EntityTypeName, EntityUid, Request, RestrictedExpression,
};
use model::policy::PolicyRequest;
use serde_json::{Map, Value};

pub struct EntityTypes([EntityTypeName; 3]);

impl EntityTypes {
    pub fn new() -> Result<Self, Box<dyn Error>> {
        Ok(Self([
            "Agent".parse()?,
            "Action".parse()?,
            "Server".parse()?,
        ]))
    }

    pub fn build_request(
        &self,
        call: &PolicyRequest,
    ) -> Result<(Request, Entities), Box<dyn Error>> {
        let [agent_type, action_type, server_type] = &self.0;
        let build_uid = |entity_type: &EntityTypeName, id: &str| {
            EntityUid::from_type_name_and_id(entity_type.clone(), EntityId::new(id))
        };
        let agent = build_uid(agent_type, call.agent_id);
        let action = build_uid(action_type, &format!("{}.{}", call.server, call.tool));
        let build_string = |text: &str| RestrictedExpression::new_string(text.to_owned());
        let attributes = [
            ("name", build_string(call.agent_name)),
            ("type", build_string(call.agent_type)),
            (
                "trust",
                RestrictedExpression::new_long((100.0 * call.trust_score).round() as i64),
            ),
            ("highest_shown", build_string(call.highest_shown.as_str())),
        ];
        let attributes = HashMap::from(attributes.map(|(name, value)| (name.to_owned(), value)));
        let entities = Entities::from_entities(
            [Entity::new(agent.clone(), attributes, HashSet::new())?],
            None,
        )?;
        let context =
            Context::from_pairs([("arguments".to_owned(), convert_object(call.arguments))])?;
        Ok((
            Request::new(
                agent,
                action,
                build_uid(server_type, call.server),
                context,
                None,
            )?,
            entities,
        ))
    }
}

/// A statement whose result depends on an unknown value fails to evaluate.
fn build_unknown() -> RestrictedExpression {
    RestrictedExpression::new_unknown("unrepresentable")
}

fn convert_object(fields: &Map<String, Value>) -> RestrictedExpression {
    let fields = fields
        .iter()
        .map(|(name, value)| (name.clone(), convert_value(value)));
    RestrictedExpression::new_record(fields).unwrap_or_else(|_| build_unknown())
}

/// Does not use Cedar's own JSON format, in which the keys `__entity` and `__extn` are escapes.
fn convert_value(value: &Value) -> RestrictedExpression {
    match value {
        Value::Null => build_unknown(),
        Value::Bool(flag) => RestrictedExpression::new_bool(*flag),
        // Many clients write the integer 100 as 100.0.
        Value::Number(number) => number
            .as_str()
            .trim_suffix(".0")
            .parse()
            .map_or_else(|_| build_unknown(), RestrictedExpression::new_long),
        Value::String(text) => RestrictedExpression::new_string(text.clone()),
        Value::Array(items) => RestrictedExpression::new_set(items.iter().map(convert_value)),
        Value::Object(fields) => convert_object(fields),
    }
}
