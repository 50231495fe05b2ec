//! Removes an imported framework that no record refers to.

use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    evidence::load_control_evidence,
    findings::format_control_partition,
    frameworks::{Framework, FrameworkId, get_framework, list_control_ids, remove_catalog},
    prelude::*,
    tickets::Ticket,
};

define_operations! {
    REMOVE_FRAMEWORK: FrameworkId => Framework =
        Operation::update("remove_framework", remove_framework,
            "Remove an imported framework whose controls have no status, owner, note, evidence, finding or ticket.")
        .delete("/frameworks/{framework_id}");
}

pub fn build_feature() -> Feature {
    Feature::new(list_operations())
}

fn build_in_use_error(control_id: &str, kind: &str) -> Error {
    Error::Validation(format!(
        "{control_id} has {kind}, so the framework cannot be removed; deactivate it instead"
    ))
}

async fn reject_if_linked(context: &OperationContext, control_id: String) -> Result<()> {
    let counter_name = format_control_partition(&control_id);
    match try_join!(
        context.load_counter(&counter_name),
        load_control_evidence(context, &control_id)
    )? {
        (findings, _) if findings.sum(ListFilter::default()) > 0 => {
            Err(build_in_use_error(&control_id, "a finding"))
        }
        (_, evidence) if !evidence.is_empty() => Err(build_in_use_error(&control_id, "evidence")),
        _ => Ok(()),
    }
}

async fn remove_framework(context: OperationContext, input: FrameworkId) -> Result<Framework> {
    let framework = get_framework(context.clone(), input).await?;
    if BuiltIn::find_by_slug(&framework.slug).is_some() {
        bail!(
            Validation,
            "a built-in framework cannot be removed; deactivate it instead"
        );
    }
    let prefix = format!("{}:", framework.slug);
    let checks: Vec<_> = list_control_ids(&context, &framework.slug)
        .await?
        .into_iter()
        .map(|id| reject_if_linked(&context, format!("{prefix}{id}")))
        .collect();
    stream::iter(checks)
        .buffer_unordered(16)
        .try_collect::<()>()
        .await?;

    let mut linked_id = None;
    let visit = |ticket: Ticket| {
        linked_id = linked_id
            .take()
            .or(ticket.control_id.filter(|id| id.starts_with(&prefix)))
    };
    context
        .for_each_record(
            context.build_list_queries::<Ticket>(ListFilter::default(), &KeyRange::All),
            visit,
        )
        .await?;
    if let Some(control_id) = linked_id {
        return Err(build_in_use_error(&control_id, "a ticket"));
    }
    remove_catalog(&context, framework).await
}
