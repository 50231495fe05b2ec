//! Frameworks, their controls, and the score.

mod bulk_update;
mod catalog;
mod control_id;
mod controls;
mod details;
mod due;
mod history;
mod import;
mod record;
mod related;
mod score;
mod score_projection;
mod score_rules;
mod score_snapshot;
mod states;

use bulk_update::set_controls;
pub use bulk_update::{BulkControlUpdate, BulkUpdateResult, ControlChange, ControlRow, InvalidRow};
use catalog::TextPage;
pub use catalog::{Catalog, ControlText, list_control_ids, load_control_texts};
pub use control_id::{ControlIdResolver, prefetch_named_catalogs, resolve_control_ids};
pub use controls::{Control, ControlId, ControlList, ControlQuery, ControlUpdate};
use controls::{get_control, list_controls, set_control};
pub use details::{ControlDetails, DetailsBucket, DetailsUpdate, format_bucket_id};
use due::list_due_controls;
pub use due::{DueControl, DueControlList, DueQuery};
use history::get_score_history;
pub use history::{DayScore, HistoryQuery, ScoreHistory, store_day_score};
use import::import_catalog;
pub use import::{ImportedCatalog, NewCatalog, NewControl, remove_catalog};
use record::find_framework;
pub use record::{Framework, FrameworkStatus};
use related::relate_controls;
pub use related::{ControlMapping, ControlPair, ControlRef, MappingResult, RelatedControls};
use score::get_score;
pub use score::{FrameworkScore, Score, ScoreQuery};
pub use score_projection::build_serious_cells;
pub use score_rules::{ControlScore, ScoreTotals, round_to_tenths, score_control, sum_scores};
use score_snapshot::load_frameworks;
pub use states::{ControlState, ControlStates, EvidenceRef};

use crate::prelude::*;

define_operations! {
    LIST_FRAMEWORKS: Paging => FrameworkList =
        Operation::read("grc.list_frameworks", list_frameworks,
            "List the organisation's compliance frameworks, such as SOC 2 and ISO 27001, with the \
             id and slug that other tools take as `framework_id`.")
            .tool(RequiredCapability::SameName)
            .get("/frameworks")
        .allow_all_roles();
    GET_FRAMEWORK: FrameworkId => Framework =
        Operation::read("get_framework", get_framework,
            "Get a framework.")
            .get("/frameworks/{framework_id}")
        .allow_all_roles();
    UPDATE_FRAMEWORK: FrameworkUpdate => Framework =
        Operation::update("update_framework", update_framework,
            "Activate or deactivate a framework, or rename an imported one.")
            .put("/frameworks/{framework_id}");
    IMPORT_CATALOG: NewCatalog => ImportedCatalog =
        Operation::create("import_catalog", import_catalog,
            "Add a framework, or import the official text of an existing one.")
            .post("/frameworks")
            .allow_large_body();
    GET_COMPLIANCE_SCORE: ScoreQuery => Score =
        Operation::read("grc.get_compliance_score", get_score,
            "Get the compliance score from 0 to 100, overall or for one framework, with counts of \
             controls. For the reasons behind a score, list that framework's controls.")
            .tool(RequiredCapability::SameName)
            .get("/score")
        .allow_all_roles();
    SCORE_HISTORY: HistoryQuery => ScoreHistory =
        Operation::read("score_history", get_score_history,
            "Get each day's stored score, oldest first, then today's current score.")
            .get("/score/history")
        .allow_all_roles();
    LIST_CONTROLS: ControlQuery => ControlList =
        Operation::read("grc.list_controls", list_controls,
            "List a framework's controls: each one's `control_id`, its status, its score \
             (`worth`) and the reason for it, its owner, note and due date, and related controls in other frameworks.")
            .allow_field_selection()
            .tool(RequiredCapability::AnyOf(&["grc.list_frameworks"]))
            .get("/frameworks/{framework_id}/controls")
        .allow_all_roles();
    LIST_DUE_CONTROLS: DueQuery => DueControlList =
        Operation::read("list_due_controls", list_due_controls,
            "List the controls of all active frameworks that need a review or new evidence, earliest first.")
        .get("/controls/due")
        .allow_all_roles();

    GET_CONTROL: ControlId => Control =
        Operation::read("get_control", get_control,
            "Get a control.")
            .get("/controls/{control_id}")
        .allow_all_roles();
    SET_CONTROL: ControlUpdate => Control =
        Operation::update("set_control", set_control,
            "Set a control's status, owner, note or review interval.")
            .put("/controls/{control_id}");
    SET_CONTROLS: BulkControlUpdate => BulkUpdateResult =
        Operation::update("set_controls", set_controls,
            "Set the statuses, owners, notes and review intervals of many controls atomically.")
            .put("/controls")
            .allow_large_body();
    RELATE_CONTROLS: ControlMapping => MappingResult =
        Operation::update("relate_controls", relate_controls,
            "Add pairs of related controls.")
            .post("/control-mappings")
            .allow_large_body();
}

pub fn build_feature() -> Feature {
    Feature::new(list_operations())
        .with_kind::<Framework>()
        .with_kind::<Catalog>()
        .with_kind::<TextPage>()
        .with_kind::<ControlStates>()
        .with_kind::<RelatedControls>()
        .with_kind::<DayScore>()
        .with_kind::<DetailsBucket>()
}

define_list!(FrameworkList {
    frameworks: Framework
});

async fn list_frameworks(context: OperationContext, paging: Paging) -> Result<FrameworkList> {
    Ok(paging.slice(load_frameworks(&context).await?)?.into())
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FrameworkId {
    /// A framework's id or slug.
    pub framework_id: String,
}

pub async fn get_framework(context: OperationContext, input: FrameworkId) -> Result<Framework> {
    load_framework(&context, &input.framework_id).await
}

/// `name` is a framework's id or slug.
pub async fn load_framework(context: &OperationContext, name: &str) -> Result<Framework> {
    find_framework(&load_frameworks(context).await?, name).cloned()
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FrameworkUpdate {
    /// A framework's id or slug.
    pub framework_id: String,
    /// An inactive framework is excluded from the overall score.
    pub status: Option<FrameworkStatus>,
    /// A new name for an imported framework. Its slug does not change.
    #[schemars(length(min = 1, max = 500))]
    pub name: Option<String>,
}

async fn update_framework(context: OperationContext, input: FrameworkUpdate) -> Result<Framework> {
    let listed = load_framework(&context, &input.framework_id).await?;
    let mut framework = context
        .find_unchecked::<Framework>(&listed.slug)
        .await?
        .unwrap_or(listed);
    if input.name.is_some() && BuiltIn::find_by_slug(&framework.slug).is_some() {
        bail_invalid!("name", "can be set only for an imported framework");
    }
    framework.status = input.status.unwrap_or(framework.status);
    framework.name = input.name.unwrap_or(framework.name);
    context.put(&framework)?;
    Ok(framework)
}
