//! The layout of a page for an authenticated user.

use crate::prelude::*;

/// The message for the `done` query parameter, which an action's redirect sets.
fn get_notice(done: &str) -> Option<&'static str> {
    Some(match done {
        "saved" => "Saved.",
        "signed" => "Signed.",
        "rejected" => "Rejected.",
        "unchanged" => "Nothing was edited, so nothing was saved.",
        "implied" => {
            "Saved, but the agent can still call a tool that you unticked. \"Can also call\" below says why."
        }
        "nothing" => "No item was selected.",
        _ => return None,
    })
}

impl PageContext {
    pub fn render_page(&self, title: &str, content: Html) -> PageResult {
        let notice = self.get_query_parameter("done").and_then(get_notice);
        let role = format_label(self.caller.role());
        let body = html! {
            body.app {
                a.skip href="#content" { "Skip to the content" }
                header {
                    (render_brand())
                    (self.render_navigation())
                    form.account method="post" action="/console/sign-out" {
                        (render_hidden_input("csrf", &self.csrf_token))
                        span {
                            strong { (render_name(&self.user_name)) }
                            small { (role) " of " (render_name(self.caller.org())) }
                        }
                        button { "Sign out" }
                    }
                }
                main #content {
                    h1 { bdi { (title) } }
                    @if let Some(notice) = notice { p.notice role="status" { (notice) } }
                    (content)
                }
            }
        };
        Ok(render_document(title, body))
    }

    /// Links to each section that the user can read.
    fn render_navigation(&self) -> Html {
        let segment = self.path.split('/').nth(2).unwrap_or_default();
        let sections = self
            .site_map
            .iter()
            .filter(|section| self.can_invoke(section.operation))
            .collect_vec();
        html! {
            nav aria-label="Sections" {
                @for group in sections.chunk_by(|left, right| left.group == right.group) {
                    @if !group[0].group.is_empty() { span.group { (group[0].group) } }
                    @for section in group {
                        @let is_current = section.routes.iter().any(|route| route.split('/').nth(1) == Some(segment));
                        a href={ "/console" (section.routes[0].trim_end_matches('/')) } aria-current=[is_current.then_some("page")] { (section.name) }
                    }
                }
            }
        }
    }
}
