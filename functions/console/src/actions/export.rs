//! `GET /console/frameworks/{id}/{file}`: a framework's controls, as a CSV file that can be uploaded again.

use api::export::{CONTROL_COLUMNS, CONTROL_TEMPLATE_COLUMNS, format_csv};
use domain::frameworks::{FrameworkId, GET_FRAMEWORK};

use crate::{forms::fetch_all_controls, prelude::*};

pub async fn handle_export(
    context: PageContext,
    Path((framework_id, file_name)): Path<(String, String)>,
) -> PageResult {
    let columns = match file_name.as_str() {
        "controls.csv" => CONTROL_COLUMNS,
        "template.csv" => CONTROL_TEMPLATE_COLUMNS,
        _ => return Err(PageError::not_found()),
    };
    let slug = context
        .invoke(&GET_FRAMEWORK, FrameworkId { framework_id })
        .await?
        .slug;
    let controls = fetch_all_controls(&context, &slug).await?;
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()),
        (
            header::CONTENT_DISPOSITION,
            format!("attachment; filename=\"{slug}-{file_name}\""),
        ),
    ];
    Ok((headers, format_csv(columns, &controls, true)?).into_response())
}
