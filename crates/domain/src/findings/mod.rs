//! Findings: the record, and its operations.

mod bulk_update;
mod claims;
mod create;
mod dedup_entry;
mod deduplication;
mod earlier_notes;
mod lifecycle;
mod list;
mod note;
mod record;
mod search;
mod series;
mod signature;
mod summary;
mod update;
mod view;

pub use bulk_update::{FindingIds, FindingResult, FindingResults, UpdateOutcome};
use bulk_update::{TEXT_ARGUMENTS, check_bulk_update, update_findings};
pub use claims::{FindingUpdate, RequestedResolution};
pub use create::NewFinding;
use create::create_finding;
pub use dedup_entry::{DedupEntry, hash_observation};
pub use deduplication::MatchOutcome;
use earlier_notes::EarlierNotes;
use list::list_findings;
pub use list::{FindingList, FindingQuery, find_overdue_findings};
pub use note::Note;
pub use record::{
    Claim, Finding, FindingStatus, ReportedText, Resolution, format_control_partition,
};
pub use search::{
    FilterChoices, FindingFilter, FindingGroup, FindingGroups, FindingSort, GroupBy, GroupQuery,
    ensure_index,
};
use search::{IndexState, Segment, list_choices, summarize_findings};
pub use series::{SeriesRecord, find_stored_source, has_findings, hash_source, list_series};
pub use signature::{Signature, Traits, strip_ordinal};
use summary::count_findings_by_age;
pub use summary::{AgeCounts, FindingSummary};
use update::update_finding;
use view::get_finding;
pub use view::{ClaimView, ClaimedField, FindingId, FindingView};

use crate::prelude::*;

define_operations! {
    CREATE_FINDING: NewFinding => FindingView =
        Operation::create("grc.create_finding", create_finding,
            "Report a security or compliance problem. A critical or high finding caps the score \
             of its controls at 0.5 until it is resolved. To request the fix, create a ticket \
             with the finding's id.")
            .tool(RequiredCapability::SameName)
            .post("/findings")
        .allow_roles(&[Role::Member]);
    LIST_FINDINGS: FindingQuery => FindingList =
        Operation::read("grc.list_findings", list_findings,
            "Search and filter findings. To check for a duplicate, send `query` and a few `fields`. `total` \
             counts all that match, but can be null for a `query` with many matches.")
            .allow_field_selection()
            .tool(RequiredCapability::SameName)
            .get("/findings")
        .allow_all_roles();
    SUMMARIZE_FINDINGS: GroupQuery => FindingGroups =
        Operation::read("grc.summarize_findings", summarize_findings,
            "Count findings by rule, source, severity or assignee, with the filters of `grc.list_findings`.")
            .tool(RequiredCapability::AnyOf(&["grc.list_findings"]))
            .get("/findings/groups")
        .allow_all_roles();
    LIST_FILTER_CHOICES: NoInput => FilterChoices =
        Operation::read("list_filter_choices", list_choices,
            "List up to 200 sources and 200 controls that findings have.")
            .get("/findings/choices")
        .allow_all_roles();
    COUNT_FINDINGS_BY_AGE: NoInput => FindingSummary =
        Operation::read("summarise_findings", count_findings_by_age,
            "Count the open and in-progress findings by severity and age.")
            .get("/findings/summary");
    GET_FINDING: FindingId => FindingView =
        Operation::read("grc.get_finding", get_finding,
            "Get one finding, with its description, its notes and any pending claims.")
            .tool(RequiredCapability::AnyOf(&["grc.list_findings"]))
            .get("/findings/{finding_id}")
        .allow_all_roles();
    UPDATE_FINDING: FindingUpdate => FindingView =
        Operation::update("grc.update_finding", update_finding,
            "Change a finding's status, severity, controls or assignee, or add a note. When an agent \
             resolves it, lowers its severity or removes a control, that is only a claim: the \
             finding shows `awaiting_countersign` until an admin or another agent requests the \
             same change. Use this to confirm another agent's claim too.")
            .tool(RequiredCapability::SameName)
            .put("/findings/{finding_id}")
        .allow_roles(&[Role::Member]);
    UPDATE_FINDINGS: FindingUpdate<FindingIds> => FindingResults =
        Operation::external("grc.update_findings", check_bulk_update, update_findings,
            "Make the same change to up to 100 findings, under the rules of `grc.update_finding`. Each \
             succeeds or fails by itself.")
            .omit_arguments(TEXT_ARGUMENTS)
            .bulk_tool(&["grc.update_finding"])
            .put("/findings")
        .allow_roles(&[Role::Member]);
}

pub fn build_feature() -> Feature {
    Feature::new(list_operations())
        .with_kind::<Finding>()
        .with_kind::<SeriesRecord>()
        .with_kind::<EarlierNotes>()
        .with_kind::<IndexState>()
        .with_kind::<Segment>()
}
