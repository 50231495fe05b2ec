//! Parses the arguments that are instants or durations.

use super::prelude::*;

pub fn parse_duration(text: &str) -> Result<Duration> {
    humantime::parse_duration(text)
        .ok()
        .filter(|duration| duration.as_secs() < 1 << 32)
        .context("must be a duration such as 30m, 12h or 7d")
}

/// Accepts a timestamp, a date, or a duration before now.
pub fn parse_time(text: &str) -> Result<Time, String> {
    text.parse().or_else(|expected_format| {
        let age = parse_duration(text)
            .map_err(|_| format!("{expected_format}, or a duration before now, such as 2h"))?;
        let now_millis = Clock::default().now().as_millis();
        Ok(Time::from_millis(now_millis - age.as_millis() as i64))
    })
}
