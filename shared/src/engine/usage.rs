//! Records when an agent's key and each of its capabilities were last used.

use model::time::{HOUR, MINUTE};

use super::app::App;
use crate::{auth::Caller, define_cache, prelude::*, store::*, telemetry};

/// When the agent's current key was last used, in milliseconds.
const KEY_USE_ATTRIBUTE: &str = "key_used_at";
/// Replaces the `grc.` of a capability. The value is in hours.
const CAPABILITY_PREFIX: char = '~';

/// Precedes the name of a capability for another system's tools.
const EXTERNAL_CAPABILITY_PREFIX: char = '^';

/// An agent's usage item.
#[derive(Default)]
pub struct Usage(Item);

define_cache! {
    /// By agent, key creation time and attribute: when this instance must next write it.
    NextWrites: (Uuid, Option<Time>, String) => Time, 16_384
}

fn build_key(caller: &Caller, agent_id: Uuid) -> Key {
    caller.tenant().build_key(&format!("usage#{agent_id}"), "-")
}

impl Usage {
    /// Accurate to a minute.
    pub fn get_last_key_use(&self, key_created_at: Time) -> Option<Time> {
        let format_1_attribute = format!("!{:011x}", key_created_at.as_millis());
        let milliseconds = self
            .0
            .get_integer(KEY_USE_ATTRIBUTE)
            .or(self.0.get_integer(&format_1_attribute));
        milliseconds
            .map(Time::from_millis)
            .filter(|&used_at| used_at >= key_created_at)
    }

    /// When each capability last allowed a call. Accurate to an hour.
    pub fn list_capability_uses(&self) -> BTreeMap<String, Time> {
        let parse_attribute = |name: &String| {
            let used_at = Time::EPOCH + HOUR * self.0.get_integer(name)? as i32;
            let capability = match name.strip_prefix(CAPABILITY_PREFIX) {
                Some(name) => format!("grc.{name}"),
                None => name.strip_prefix(EXTERNAL_CAPABILITY_PREFIX)?.to_owned(),
            };
            Some((capability, used_at))
        };
        self.0.keys().filter_map(parse_attribute).collect()
    }
}

impl App {
    pub async fn load_usage(&self, caller: &Caller, agent_ids: &[Uuid]) -> Result<Vec<Usage>> {
        let keys: Vec<_> = agent_ids.iter().map(|&id| build_key(caller, id)).collect();
        let mut items = self.store.get_record_items(&keys).await?;
        Ok(keys
            .iter()
            .map(|key| Usage(items.remove(key).unwrap_or_default()))
            .collect())
    }

    /// A failure does not fail the call. The next call writes again.
    pub async fn record_usage(&self, caller: &Caller, capability: Option<&str>) {
        let Some(agent) = caller.agent() else { return };
        let now = caller.request_started_at.unwrap_or(self.clock.now());
        let key_use = agent
            .key_created_at
            .map(|_| (KEY_USE_ATTRIBUTE.to_owned(), now.as_millis(), now + MINUTE));
        let capability_use = capability.map(|capability| {
            (
                match capability.strip_prefix("grc.") {
                    Some(name) => format!("{CAPABILITY_PREFIX}{name}"),
                    None => format!("{EXTERNAL_CAPABILITY_PREFIX}{capability}"),
                },
                (now - Time::EPOCH).as_hours(),
                now.truncate(HOUR) + HOUR,
            )
        });
        let uses: Vec<_> = key_use.into_iter().chain(capability_use).collect();
        let next_writes = &self.get_state::<NextWrites>().0;
        let build_cache_key = |name: &String| (agent.agent_id, agent.key_created_at, name.clone());
        let is_due = |name| {
            next_writes
                .get(&build_cache_key(name))
                .is_none_or(|due_at| due_at <= now)
        };
        if !uses.iter().any(|(name, ..)| is_due(name)) {
            return;
        }
        let mut update = self.store.build_update(&build_key(caller, agent.agent_id));
        let mut expression = "SET v = :v".to_owned();
        for (index, (name, value, next_write_at)) in uses.iter().enumerate() {
            next_writes.insert(build_cache_key(name), *next_write_at);
            expression += &format!(", #{index} = :{index}");
            update = update
                .expression_attribute_names(format!("#{index}"), name)
                .expression_attribute_values(format!(":{index}"), number_value(*value));
        }
        let update = update
            .update_expression(expression)
            .expression_attribute_values(":v", number_value(FORMAT_VERSION));
        if let Err(error) = update.send().await {
            telemetry::log_error(&error.into());
            for (name, ..) in &uses {
                next_writes.remove(&build_cache_key(name));
            }
        }
    }
}
