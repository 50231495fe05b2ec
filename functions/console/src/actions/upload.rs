//! `POST /console/upload`: imports a report, a catalog or a table of controls. An upload that would
//! resolve findings or drop evidence is previewed first.

use api::upload::{UploadError, UploadOutput, UploadRequest, invoke_upload, parse_upload};
use domain::{frameworks::SET_CONTROLS, imports::IMPORT_FINDINGS};

use super::idempotency::run_idempotent;
use crate::{
    forms::render_upload_form,
    pages::import_result::{render_import_result, render_status_selects},
    prelude::*,
    upload_data::UploadData,
};

pub async fn handle_upload(context: PageContext, upload: UploadData) -> PageResult {
    if let Err(error) = context.check_csrf_token(&upload.fields) {
        return render_failure(&context, &upload, error.into());
    }
    let request = match parse_upload(&context.caller, upload.build_query(), upload.get_file()).await
    {
        Ok(request) => request,
        Err(failure) => {
            let error = invoke_upload(&context.app, &context.caller, Err(failure.error.clone()))
                .await
                .err()
                .unwrap_or(failure.error);
            return render_failure(&context, &upload, UploadError { error, ..failure });
        }
    };
    let is_preview_requested = upload.fields.get("preview").is_some();
    let has_source = upload
        .fields
        .get("source")
        .is_some_and(|source| !source.is_empty());
    let operation_name = request.operation.name;
    if is_preview_requested
        || operation_name == SET_CONTROLS.name
        || (operation_name == IMPORT_FINDINGS.name && has_source)
    {
        match run_request(&context, request.clone().into_dry_run()).await {
            // A preview from a stale page has confirmed only the losses that it showed.
            Ok(output)
                if is_preview_requested || count_losses(&output) > upload.get_confirmed_count() =>
            {
                return render_preview(&context, &upload, &output);
            }
            Ok(_) => {}
            Err(error) => return render_failure(&context, &upload, error.into()),
        }
    }
    let handler = async {
        match run_request(&context, request).await {
            Ok(output) => context.render_page("Imported", render_import_result(&output)),
            Err(error) => render_failure(&context, &upload, error.into()),
        }
    };
    // Duplicate submissions have different multipart boundaries, so the body cannot be the key.
    let content = json!([upload.fields.0, sha256_hex(&upload.file)]).to_string();
    run_idempotent(&context, content.as_bytes(), handler).await
}

async fn run_request(context: &PageContext, request: UploadRequest) -> Result<UploadOutput> {
    let output = invoke_upload(&context.app, &context.caller, Ok(request)).await?;
    Ok(serde_json::from_value(output)?)
}

/// The number of findings that are resolved, or of controls whose evidence is dropped.
fn count_losses(output: &UploadOutput) -> u64 {
    match output {
        UploadOutput::Report(result) => result.counts.resolved,
        UploadOutput::ControlStates(result) => result
            .changes
            .iter()
            .filter(|change| change.drops_evidence)
            .count() as u64,
        UploadOutput::Catalog(_) | UploadOutput::Mapping(_) => 0,
    }
}

fn render_preview(context: &PageContext, upload: &UploadData, output: &UploadOutput) -> PageResult {
    let confirmation = render_hidden_input("confirmed", &count_losses(output).to_string());
    let content = html! {
        p.notice.info role="status" { "Nothing has changed yet. This is what the file would do." }
        (render_import_result(output))
        section.card { (upload.render_resubmit_form(context, confirmation, "Import")?) }
    };
    context.render_page("Preview of the import", content)
}

fn render_failure(context: &PageContext, upload: &UploadData, failure: UploadError) -> PageResult {
    let UploadError {
        error,
        unknown_statuses,
    } = failure;
    let status_form = (!unknown_statuses.is_empty()).then(|| {
        upload.render_resubmit_form(
            context,
            render_status_selects(&unknown_statuses),
            "Continue",
        )
    });
    let page = match status_form {
        Some(Ok(form)) => context.render_page(
            "What do these statuses mean?",
            html! { section.card { (form) } },
        ),
        _ => {
            let form = render_card("Upload a file", render_upload_form(context, &upload.fields));
            context.render_page("The import failed", html! { (render_error(&error)) (form) })
        }
    };
    Ok((error.status(), page).into_response())
}
