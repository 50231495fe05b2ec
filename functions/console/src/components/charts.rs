//! Charts, as inline SVG. Each has its values as adjacent text or in its `aria-label`.

use domain::frameworks::DayScore;
use itertools::Itertools;
use maud::{Html, html};
use model::time::Time;

use super::text::format_score;

/// A stacked bar. Each of `segments` is a CSS class and a percentage of the width.
pub fn render_bar(segments: impl IntoIterator<Item = (&'static str, f64)>) -> Html {
    let rectangles = segments.into_iter().scan(0.0, |offset, (class, width)| {
        Some((class, std::mem::replace(offset, *offset + width), width))
    });
    html! {
        svg.bar viewBox="0 0 100 8" preserveAspectRatio="none" aria-hidden="true" {
            rect.track width="100" height="8" {}
            @for (class, x, width) in rectangles {
                rect class=(class) x=(format!("{x:.2}")) width=(format!("{width:.2}")) height="8" {}
            }
        }
    }
}

pub fn render_meter(label: &str, percentage: Option<f64>) -> Html {
    html! { span.meter { strong { (label) } (render_bar(percentage.map(|width| ("fill", width)))) } }
}

pub fn render_score_meter(score: Option<f64>) -> Html {
    render_meter(&format_score(score), score)
}

/// A line chart of `get_score` over `days`. The y axis spans the minimum to the maximum score.
pub fn render_trend(
    days: &[DayScore],
    class: &str,
    get_score: impl Fn(&DayScore) -> Option<f64>,
) -> Html {
    let points: Vec<(Time, f64)> = days
        .iter()
        .filter_map(|day| day.date.parse().ok().zip(get_score(day)))
        .collect();
    let [(start, first), .., (end, last)] = points[..] else {
        return html! {};
    };
    let scores = points.iter().map(|&(_, score)| score);
    let min = scores.clone().fold(first, f64::min);
    let range = scores.fold(first, f64::max) - min;
    let format_point = |&(date, score): &(Time, f64)| {
        let x = (date - start).as_secs_f64() / (end - start).as_secs_f64();
        let y = if range > 0.0 {
            (score - min) / range
        } else {
            0.5
        };
        format!("{:.0},{:.0}", 600.0 * x, 92.0 - 84.0 * y)
    };
    let line = points.iter().map(format_point).join(" ");
    let start_date = start.format_date();
    html! {
        svg class={ "trend " (class) } viewBox="0 0 600 100" preserveAspectRatio="none" role="img"
            aria-label=(format!("From {first:.1} on {start_date} to {last:.1} today")) {
            polygon points={ "0,100 " (line) " 600,100" } {}
            polyline points=(line) {}
        }
    }
}
