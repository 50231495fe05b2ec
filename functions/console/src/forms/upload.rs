//! The file upload form. It names no operation, because the file's format selects one.

use model::frameworks::built_in::BUILT_IN;

use crate::prelude::*;

/// `form_data` has the initial values. Renders nothing unless the user is an admin.
pub fn render_upload_form(context: &PageContext, form_data: &FormData) -> Html {
    let render_option = |label, name| render_input(label, name, form_data.get(name));
    html! {
        @if context.is_admin() {
            form method="post" action="/console/upload" enctype="multipart/form-data" {
                (context.render_form_tokens())
                label.wide {
                    "A SARIF, ASFF, OCSF or CycloneDX report, an OSCAL catalog, or a CSV or .xlsx file of controls; up to 4 MB"
                    input type="file" name="file" required;
                }
                (render_option("Source, such as ci/api (optional)", "source"))
                (render_option("Category within the source (optional)", "category"))
                (render_hidden_input("control_id", form_data.get("control_id").unwrap_or_default()))
                @let framework = form_data.get("framework").unwrap_or_default();
                label {
                    "Framework, for a catalog or spreadsheet"
                    select name="framework" {
                        option value="" { "Detect it" }
                        @if !framework.is_empty() && BuiltIn::find_by_slug(framework).is_none() { option selected { (framework) } }
                        @for built_in in &BUILT_IN { option value=(built_in.slug) selected[built_in.slug == framework] { (built_in.name) } }
                    }
                }
                label.checkbox.wide {
                    input type="checkbox" name="partial" value="true" checked[form_data.get("partial") == Some("true")];
                    "Partial report: do not resolve the findings that it omits"
                }
                div.buttons { button.primary { "Upload" } button name="preview" value="true" { "Preview" } }
            }
        }
    }
}
