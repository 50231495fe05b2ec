//! Checkboxes for every control, so that no form needs a typed id.

use domain::frameworks::*;

use crate::prelude::*;

pub async fn fetch_all_controls(context: &PageContext, slug: &str) -> Result<Vec<Control>> {
    let mut controls = Vec::new();
    let mut cursor = None;
    loop {
        let query = ControlQuery {
            framework_id: slug.to_owned(),
            paging: Paging {
                cursor,
                ..Paging::first(200)
            },
            ..ControlQuery::default()
        };
        let list = context.invoke(&LIST_CONTROLS, query).await?;
        controls.extend(list.controls);
        cursor = list.page.next_cursor;
        if cursor.is_none() {
            return Ok(controls);
        }
    }
}

/// One collapsed list for each active framework, without the controls `shown_ids`. The checkboxes are named `control_id[]`.
pub async fn render_control_picker(context: &PageContext, shown_ids: &[String]) -> Result<Html> {
    let frameworks = context
        .invoke(&LIST_FRAMEWORKS, Paging::first(200))
        .await?
        .frameworks;
    let mut lists = Vec::new();
    for framework in frameworks {
        let controls: Vec<_> = match BuiltIn::find_by_slug(&framework.slug) {
            _ if framework.status == FrameworkStatus::Inactive => continue,
            Some(built_in) => built_in
                .controls()
                .map(|(id, title)| (id.to_owned(), title.to_owned()))
                .collect(),
            None => fetch_all_controls(context, &framework.slug)
                .await?
                .into_iter()
                .map(|control| (control.id, control.title))
                .collect(),
        };
        lists.push(html! {
            details {
                summary { (render_excerpt(&framework.name)) }
                @for (id, title) in controls {
                    @let control_id = format!("{}:{id}", framework.slug);
                    @if !shown_ids.contains(&control_id) {
                        label.checkbox { input type="checkbox" name="control_id[]" value=(control_id); bdi { (id) " " (truncate_chars(&title, 80)) } }
                    }
                }
            }
        });
    }
    Ok(html! { fieldset.picker.wide { legend { "Other controls" } @for list in lists { (list) } } })
}
