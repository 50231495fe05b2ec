//! The sources and controls that findings have, for the console's filters.

use super::index::IndexState;
use crate::{findings::record::Finding, prelude::*};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FilterChoices {
    pub sources: Vec<String>,
    pub control_ids: Vec<String>,
}

pub async fn list_choices(context: OperationContext, _: NoInput) -> Result<FilterChoices> {
    // The index may lack the newest findings.
    let paging = Paging::first(20);
    let (state, newest) = try_join!(
        context.find_unchecked::<IndexState>(IndexState::KIND),
        context.list::<Finding>(ListFilter::default(), &paging)
    )?;
    let mut state = state.unwrap_or_default();
    newest
        .items
        .iter()
        .for_each(|finding| state.add_choices(finding));
    let list_visible = |choices: BTreeMap<String, Classification>| {
        choices
            .into_iter()
            .filter(|&(_, classification)| classification <= context.caller.clearance())
            .map(|(name, _)| name)
            .collect()
    };
    Ok(FilterChoices {
        sources: list_visible(state.sources),
        control_ids: list_visible(state.control_ids),
    })
}
