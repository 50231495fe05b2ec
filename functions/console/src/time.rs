//! Times, absolute or relative to the time of the request.

use maud::{Html, html};
use model::time::{DAY, Time};

use crate::session::PageContext;

/// Renders `2027-01-31 09:00:00 UTC`.
pub fn render_absolute_time(time: Time) -> Html {
    let text = time.to_string();
    html! { time.absolute datetime=(time) { (time.format_date()) " " (text.get(11..19).unwrap_or_default()) " UTC" } }
}

/// Renders the day in UTC.
pub fn render_date(time: Time) -> Html {
    html! { time datetime=(time) { (time.format_date()) } }
}

impl PageContext {
    /// Renders `3 h ago` or `in 2 days`, with the exact time as a tooltip.
    pub fn render_time(&self, time: impl Into<Option<Time>>) -> Html {
        let Some(time) = time.into() else {
            return html! {};
        };
        let duration = (self.now - time).abs();
        let amount = match duration.as_mins() {
            0 => None,
            minutes @ ..60 => Some(format!("{minutes} min")),
            _ if duration < 2 * DAY => Some(format!("{} h", duration.as_hours())),
            _ => Some(format!("{} days", (duration.as_hours() + 12) / 24)),
        };
        let label = match amount {
            None => "just now".to_owned(),
            Some(amount) if time < self.now => format!("{amount} ago"),
            Some(amount) => format!("in {amount}"),
        };
        html! { time datetime=(time) title=(time) { (label) } }
    }

    pub fn render_due_date(&self, due_at: Option<Time>) -> Html {
        html! { @if let Some(due_at) = due_at { span.overdue[due_at.is_overdue_at(self.now)] { (render_date(due_at)) } } }
    }
}
