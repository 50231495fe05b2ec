//! Parses capability names.

use model::text::suggest_name;
use shared::engine::{Registry, strip_tool_prefix};

use crate::prelude::*;

/// Parses the input field `capabilities`, and removes duplicates.
pub fn parse_capabilities(registry: &Registry, texts: &[String]) -> Result<Vec<String>> {
    let parse_element = |(index, text): (usize, &String)| {
        parse_capability(registry, text)
            .map_err(|problem| Error::invalid(format!("capabilities[{index}]"), problem))
    };
    texts
        .iter()
        .enumerate()
        .map(parse_element)
        .process_results(|capabilities| capabilities.unique().collect())
}

/// Accepts `*`, a registered `grc.` capability, or a discovery label.
fn parse_capability(registry: &Registry, text: &str) -> Result<String, String> {
    let lowercase = text.trim().to_lowercase();
    // MCP clients show `grc_list_findings`, which must not become a label that grants nothing.
    match strip_tool_prefix(&lowercase) {
        Some("*") => Err("is `grc.*`, which is not a capability. Did you mean `*`?".to_owned()),
        Some(name)
            if let Some(capability) = registry
                .capabilities()
                .find(|capability| capability.strip_prefix("grc.") == Some(name)) =>
        {
            Ok(capability.to_owned())
        }
        Some(_) => Err(format!(
            "is {}, which is not a capability.{}",
            quote_truncated(text),
            suggest_name(&lowercase, registry.capabilities())
        )),
        None if is_printable(text.trim(), 200) => Ok(text.trim().to_owned()),
        None => Err("must be 1 to 200 printable characters".to_owned()),
    }
}
