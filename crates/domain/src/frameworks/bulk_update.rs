//! Sets the statuses of many controls in one transaction.

use model::frameworks::RowPosition;

use super::{
    catalog::prefetch_catalogs,
    control_id::{ControlIdResolver, normalize_slug},
    details::{DetailsBucket, DetailsUpdate, list_bucket_ids, update_details},
    record::find_framework,
    score_snapshot::load_frameworks,
    states::ControlStates,
};
use crate::prelude::*;

/// Each framework uses five of a transaction's 100 items: its `ControlStates`, and four replicas of
/// the score projection.
const MAX_FRAMEWORK_COUNT: usize = 19;
const MAX_REPORTED_ROW_COUNT: usize = 50;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct BulkControlUpdate {
    /// The default framework, by id or slug, for rows without `framework`.
    pub framework_id: Option<String>,
    #[schemars(length(max = 10_000))]
    pub controls: Vec<ControlRow>,
    /// Rows that the client could not parse. If there are any, the update is rejected, and the
    /// error lists them with the other invalid rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub unreadable: Vec<InvalidRow>,
    /// The number of rows that the client skipped. The result repeats it.
    #[serde(default)]
    #[schemars(range(min = 0, max = 1_000_000_000))]
    pub skipped: usize,
    /// The client's notes on the file. The result repeats them.
    #[serde(default)]
    #[schemars(length(max = 1000), inner(length(max = 1000)))]
    pub notes: Vec<String>,
    /// Returns the result, and changes nothing.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct InvalidRow {
    #[schemars(length(max = 200))]
    pub sheet: Option<String>,
    #[schemars(range(min = 0, max = 1_000_000_000))]
    pub line: u64,
    #[schemars(length(max = 1000))]
    pub cause: String,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct ControlRow {
    /// The row's sheet in its workbook, for error messages.
    #[schemars(length(max = 200))]
    pub sheet: Option<String>,
    /// The row's number in its file, for error messages.
    #[schemars(range(min = 0, max = 1_000_000_000))]
    pub line: Option<u64>,
    /// A framework's slug.
    pub framework: Option<String>,
    /// The control's id within its framework.
    #[schemars(length(max = 200))]
    pub control: String,
    pub status: Option<ControlStatus>,
    #[serde(flatten)]
    pub details: DetailsUpdate,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BulkUpdateResult {
    /// The number of controls whose status, owner, note or review interval changed.
    pub changed: usize,
    pub unchanged: usize,
    /// Section rows, and rows without a status.
    pub skipped: usize,
    /// The slugs of the frameworks that the rows name.
    pub frameworks: Vec<String>,
    /// The controls whose status changed.
    pub changes: Vec<ControlChange>,
    pub notes: Vec<String>,
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ControlChange {
    pub control_id: String,
    pub from: ControlStatus,
    pub to: ControlStatus,
    /// Whether the earlier status rested on evidence, which no longer counts.
    pub drops_evidence: bool,
}

pub async fn set_controls(
    context: OperationContext,
    input: BulkControlUpdate,
) -> Result<BulkUpdateResult> {
    let frameworks = group_rows_by_framework(&context, &input).await?;
    if frameworks.len() > MAX_FRAMEWORK_COUNT {
        bail_invalid!(
            "controls",
            "may name {MAX_FRAMEWORK_COUNT} frameworks, not {}; split the table",
            frameworks.len()
        );
    }
    let mut changes = Vec::new();
    let mut changed_count = 0;
    let mut notes = input.notes.clone();
    for (slug, rows) in &frameworks {
        let mut states = ControlStates::load(&context, slug).await?;
        // An unchanged status is not an admin's decision: the evidence stays, and agents may
        // still change the status with new evidence.
        let new_statuses: BTreeMap<_, _> = rows
            .iter()
            .filter_map(|(id, (_, row))| {
                Some((
                    id,
                    row.status
                        .filter(|&status| status != states.get_status(id))?,
                ))
            })
            .collect();
        let updates = rows
            .iter()
            .map(|(id, (_, row))| (id.as_str(), &row.details, new_statuses.contains_key(id)))
            .collect();
        let mut changed_ids = update_details(&context, slug, updates).await?;
        let detail_ids = itertools::sorted(&changed_ids)
            .filter(|id| !new_statuses.contains_key(id))
            .join(", ");
        if !detail_ids.is_empty() {
            notes.push(format!(
                "Controls of {slug} with only a new owner, note or review: {detail_ids}."
            ));
        }
        for (&id, &status) in &new_statuses {
            changed_ids.insert(id.clone());
            changes.push(ControlChange {
                control_id: format!("{slug}:{id}"),
                from: states.get_status(id),
                to: status,
                drops_evidence: states.get_evidence(id).is_some(),
            });
            states.set_by_admin(id, status);
        }
        changed_count += changed_ids.len();
        if !new_statuses.is_empty() {
            context.put(&states)?;
        }
    }
    if !context.fits_transaction() {
        bail_invalid!(
            "controls",
            "changes too many frameworks for one transaction; split the table"
        );
    }
    if input.dry_run {
        context.discard_changes();
    }
    Ok(BulkUpdateResult {
        changed: changed_count,
        unchanged: frameworks.values().map(BTreeMap::len).sum::<usize>() - changed_count,
        skipped: input.skipped,
        frameworks: frameworks.into_keys().collect(),
        changes,
        notes,
        dry_run: input.dry_run,
    })
}

/// Maps each slug and control id to its row and status. If any row is invalid, the error lists the
/// position and cause of each.
async fn group_rows_by_framework<'a>(
    context: &OperationContext,
    input: &'a BulkControlUpdate,
) -> Result<BTreeMap<String, BTreeMap<String, (RowPosition, &'a ControlRow)>>> {
    let frameworks = load_frameworks(context).await?;
    let default_slug = input
        .framework_id
        .as_ref()
        .map(|name| find_framework(&frameworks, name))
        .transpose()?
        .map(|framework| framework.slug.as_str());
    let row_slugs: HashSet<_> = input
        .controls
        .iter()
        .map(|row| {
            row.framework
                .as_deref()
                .or(default_slug)
                .map(normalize_slug)
        })
        .collect();
    let is_candidate = |slug: &String| {
        row_slugs.contains(&Some(slug.clone()))
            || (row_slugs.contains(&None) && BuiltIn::find_by_slug(slug).is_some())
    };
    let slugs: Vec<_> = frameworks
        .iter()
        .map(|framework| framework.slug.clone())
        .filter(is_candidate)
        .collect();
    let bucket_ids: Vec<_> = slugs
        .iter()
        .flat_map(|slug| list_bucket_ids(slug))
        .collect();
    try_join!(
        context.prefetch::<DetailsBucket>(&bucket_ids),
        prefetch_catalogs(context, slugs.iter().cloned()),
        context.prefetch::<ControlStates>(&slugs)
    )?;
    let mut resolver = ControlIdResolver::new(context);
    let mut rows_by_slug = BTreeMap::<_, BTreeMap<_, _>>::new();
    let build_position = |sheet: &Option<String>, number| RowPosition {
        sheet: sheet.clone(),
        number,
    };
    let mut invalid_rows: Vec<_> = input
        .unreadable
        .iter()
        .map(|row| (build_position(&row.sheet, row.line), row.cause.clone()))
        .collect();
    for (row, row_number) in input.controls.iter().zip(1..) {
        let position = build_position(&row.sheet, row.line.unwrap_or(row_number));
        match resolver
            .resolve_row(row.framework.as_deref().or(default_slug), &row.control)
            .await?
        {
            Ok((slug, id)) => {
                let earlier = rows_by_slug
                    .entry(slug)
                    .or_default()
                    .insert(id, (position.clone(), row));
                if let Some((earlier_position, _)) = earlier.filter(|(_, earlier)| {
                    (earlier.status, &earlier.details) != (row.status, &row.details)
                }) {
                    invalid_rows.push((
                        position,
                        format!("it sets the control that {earlier_position} sets to other values"),
                    ));
                }
            }
            Err(cause) => invalid_rows.push((position, cause)),
        }
    }
    if invalid_rows.is_empty() {
        return Ok(rows_by_slug);
    }
    invalid_rows.sort();
    let lines: String = invalid_rows
        .iter()
        .take(MAX_REPORTED_ROW_COUNT)
        .map(|(position, cause)| format!("\n{position}: {cause}"))
        .collect();
    let message = format!(
        "no control was set; bad rows: {}{lines}",
        invalid_rows.len()
    );
    let is_ambiguous = lines.contains("name the framework");
    Err(Error::Validation(if is_ambiguous {
        append_hint(&message, "CLI: `--framework SLUG`")
    } else {
        message
    }))
}
