//! `POST /console/bulk/{collection}`: makes one change to the selected findings or tickets.

use domain::{
    findings::{FindingResults, UPDATE_FINDINGS},
    ownership::UNASSIGNED,
    tickets::UPDATE_TICKET,
};
use serde_json::Map;

use super::{
    idempotency::run_idempotent,
    retry::{render_confirmation, render_retry},
};
use crate::{pages::referenced_records::render_reference, prelude::*};

const MAX_ID_COUNT: usize = 100;

pub async fn handle_bulk_update(
    context: PageContext,
    Path(collection): Path<String>,
    body: Bytes,
) -> PageResult {
    let form_data = FormData::parse(&body);
    if context.check_csrf_token(&form_data).is_err() {
        return render_confirmation(&context, None, &form_data).await;
    }
    run_idempotent(
        &context,
        &body,
        update_records(&context, &collection, &form_data),
    )
    .await
}

fn build_arguments(form_data: &FormData) -> Map<String, Value> {
    let get_text = |name| {
        form_data
            .get(name)
            .map(str::trim)
            .filter(|text| !text.is_empty())
    };
    let assignee = get_text("assignee").map(|name| {
        (
            "assignee",
            if name.eq_ignore_ascii_case(UNASSIGNED) {
                ""
            } else {
                name
            },
        )
    });
    let fields = [
        get_text("change").and_then(|change| change.split_once('=')),
        assignee,
        get_text("note").map(|note| ("note", note)),
    ];
    fields
        .into_iter()
        .flatten()
        .map(|(name, value)| (name.to_owned(), value.into()))
        .collect()
}

async fn update_records(
    context: &PageContext,
    collection: &str,
    form_data: &FormData,
) -> PageResult {
    let return_path = form_data.get_return_path();
    let ids = form_data.get_all("id").take(MAX_ID_COUNT).collect_vec();
    let mut arguments = build_arguments(form_data);
    if ids.is_empty() || arguments.is_empty() {
        let notice = if ids.is_empty() {
            "nothing"
        } else {
            "unchanged"
        };
        return redirect_to(&append_notice(return_path, notice));
    }
    let mut failures = Vec::new();
    match collection {
        "findings" => {
            arguments.insert("finding_ids".to_owned(), json!(ids));
            let output = match context
                .invoke_json(&UPDATE_FINDINGS, arguments.into())
                .await
            {
                Ok(output) => serde_json::from_value::<FindingResults>(output)?,
                Err(error) => return Ok(render_retry(context, None, form_data, &error).await),
            };
            let results = output.results.into_iter();
            failures.extend(results.filter_map(|result| {
                Some((
                    "finding_id",
                    result.finding_id.to_string(),
                    Error::Validation(result.error?.message),
                ))
            }));
        }
        "tickets" => {
            for &id in &ids {
                arguments.insert("ticket_id".to_owned(), id.into());
                let result = context
                    .invoke_json(&UPDATE_TICKET, arguments.clone().into())
                    .await;
                failures.extend(
                    result
                        .err()
                        .map(|error| ("ticket_id", id.to_owned(), error)),
                );
            }
        }
        _ => return Err(PageError::not_found()),
    }
    if failures.is_empty() {
        return redirect_to(&append_notice(return_path, "saved"));
    }
    let content = html! {
        p { (ids.len() - failures.len()) " of " (ids.len()) " were saved." }
        @for (argument, id, error) in &failures {
            section.card { h2 { (render_reference(context, argument, id).await) } (render_error(error)) }
        }
        p { a href=(return_path) { "Back to the list" } }
    };
    context.render_page("Results", content)
}
