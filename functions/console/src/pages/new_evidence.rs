//! The page that submits evidence. Its query holds the controls, and the files that have been uploaded. A browser posts
//! each file to the object store, which redirects back with `file`.

use domain::{
    files::*,
    frameworks::{ControlId, GET_CONTROL},
};

use crate::{forms, forms::EvidenceDraft, prelude::*, security_policy::build_security_policy};

const MAX_CONTROL_COUNT: usize = 30;

/// Returns the finished uploads, and the errors of the others.
async fn finish_uploads(context: &PageContext) -> (Vec<FileInfo>, Vec<Error>) {
    let ids = ["files", "file"]
        .map(|name| context.split_query_parameter(name))
        .concat();
    let finish_upload = |file_id| {
        context.invoke(
            &FINISH_UPLOAD,
            UploadCompletion {
                file_id,
                name: None,
                sha256: None,
            },
        )
    };
    let requests = ids
        .iter()
        .filter_map(|id| id.parse().ok())
        .unique()
        .take(MAX_FILE_COUNT)
        .map(finish_upload)
        .collect_vec();
    futures::future::join_all(requests)
        .await
        .into_iter()
        .partition_result()
}

/// Offers the controls of the query, and then those that are related to them.
async fn build_draft(context: &PageContext, file_ids: Vec<Uuid>) -> Result<EvidenceDraft> {
    let ids = context
        .split_query_parameter("control_id")
        .into_iter()
        .unique()
        .take(MAX_CONTROL_COUNT);
    let selected = futures::future::try_join_all(
        ids.map(|control_id| context.invoke(&GET_CONTROL, ControlId { control_id }))
            .collect_vec(),
    )
    .await?;
    let mut controls = selected
        .iter()
        .map(|control| {
            let id = &control.control_id;
            (
                id.clone(),
                format!("{id} {}", truncate_chars(&control.title, 80)),
            )
        })
        .collect_vec();
    let format_suggestion = |control_id: &String, source| {
        let (slug, id) = control_id.split_once(':').unwrap_or_default();
        let title = BuiltIn::find_by_slug(slug)
            .and_then(|built_in| built_in.controls().find(|(other, _)| *other == id));
        (
            control_id.clone(),
            format!(
                "{control_id} {} ({source})",
                title.map_or("", |(_, title)| title)
            ),
        )
    };
    for control in &selected {
        for (ids, source) in [
            (&control.related, "related"),
            (&control.model_labelled_related, "related, model-labelled"),
        ] {
            controls.extend(ids.iter().map(|id| format_suggestion(id, source)));
        }
    }
    Ok(EvidenceDraft {
        file_ids,
        controls: controls
            .into_iter()
            .unique_by(|(id, _)| id.clone())
            .collect(),
        selected_ids: selected
            .into_iter()
            .map(|control| control.control_id)
            .collect(),
    })
}

pub async fn show_new_evidence(context: PageContext) -> PageResult {
    context.require_writer()?;
    let (files, errors) = finish_uploads(&context).await;
    let draft = build_draft(&context, files.iter().map(|file| file.id).collect()).await?;
    let build_url = |removed_id: Option<Uuid>| {
        let file_ids = files
            .iter()
            .map(|file| file.id)
            .filter(|&id| Some(id) != removed_id)
            .join(",");
        // S3 adds `bucket`, `key` and `etag` to its redirect.
        context.build_url(&[
            ("files", &file_ids),
            ("file", ""),
            ("bucket", ""),
            ("key", ""),
            ("etag", ""),
        ])
    };
    let request = NewUpload {
        redirect_url: Some(format!("{}{}", context.origin, build_url(None))),
    };
    let upload = context.invoke(&START_UPLOAD, request).await?.form;
    let picker = forms::render_control_picker(
        &context,
        &draft
            .controls
            .iter()
            .map(|(id, _)| id.clone())
            .collect_vec(),
    )
    .await?;
    let fields = forms::SUBMIT_EVIDENCE_FORM
        .build(&Some(draft))
        .with_markup_after("control_id[]", picker)
        .render(None);
    let file_section = html! {
        @for error in &errors { (render_error(error)) }
        (render_table(["File", "Bytes", "Remove"], &files, |file| [
            render_excerpt(&file.name), render_count(file.size), html! { a href=(build_url(Some(file.id))) { "Remove" } },
        ]))
        @if files.len() < MAX_FILE_COUNT {
            form method="post" action=(upload.url) enctype="multipart/form-data" {
                @for (name, value) in &upload.fields { (render_hidden_input(name, value)) }
                label.wide { "Up to 20 files of up to 50 MB, one at a time. Upload them before you fill in the details." input type="file" name="file" required; }
                div.buttons { button { "Upload the file" } button type="reset" { "Cancel" } }
            }
        }
    };
    let content = html! {
                div.upload { (render_card("1. Files (optional)", file_section)) }
        div { (render_card("2. Details", context.render_operation_form(&forms::SUBMIT_EVIDENCE_FORM.definition, &build_url(None), fields))) }
    };
    let upload_origin = url::Url::parse(&upload.url)
        .ok()
        .map(|url| url.origin().ascii_serialization());
    Ok((
        [build_security_policy(upload_origin.as_deref())],
        context.render_page("Submit evidence", content),
    )
        .into_response())
}
