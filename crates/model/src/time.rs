//! Instants and durations.

use std::{
    fmt,
    ops::{Add, Sub},
    str::FromStr,
};

pub use jiff::SignedDuration;
use jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::impl_json_schema;

pub const SECOND: SignedDuration = SignedDuration::from_secs(1);
pub const MINUTE: SignedDuration = SignedDuration::from_mins(1);
pub const HOUR: SignedDuration = SignedDuration::from_hours(1);
pub const DAY: SignedDuration = SignedDuration::from_hours(24);

/// An instant with millisecond precision, written as RFC 3339 in UTC. The default is 1970.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(try_from = "String", into = "String")]
pub struct Time(Timestamp);

impl_json_schema!(Time, { "type": "string", "format": "date-time" });

impl Time {
    pub const EPOCH: Self = Self(Timestamp::UNIX_EPOCH);
    pub const MAX: Self = Self(Timestamp::MAX);

    /// Saturates at `EPOCH` and `MAX`.
    pub fn from_millis(milliseconds: i64) -> Self {
        Timestamp::from_millisecond(milliseconds.max(0)).map_or(Self::MAX, Self)
    }

    /// The creation time of a UUIDv7.
    pub fn from_uuid(id: Uuid) -> Self {
        Self::from_millis((id.as_u128() >> 80) as i64)
    }

    /// Blank `text` means no time.
    pub fn parse_optional(text: &str) -> Result<Option<Self>, &'static str> {
        (!text.trim().is_empty()).then(|| text.parse()).transpose()
    }

    pub fn as_millis(self) -> i64 {
        self.0.as_millisecond()
    }

    pub fn as_secs(self) -> i64 {
        self.0.as_second()
    }

    /// Rounds down to a multiple of `unit` since 1970.
    pub fn truncate(self, unit: SignedDuration) -> Self {
        Self::from_millis(self.as_millis() - self.as_millis() % unit.as_millis() as i64)
    }

    /// Whether this due time has passed at `now`. A date alone is due by the end of that day.
    pub fn is_overdue_at(self, now: Self) -> bool {
        if self == self.truncate(DAY) {
            self + DAY <= now
        } else {
            self < now
        }
    }

    /// The day in UTC, as `2027-01-31`.
    pub fn format_date(self) -> String {
        self.0.strftime("%F").to_string()
    }

    /// The lowest UUIDv7 of this instant.
    pub fn to_min_uuid(self) -> Uuid {
        Uuid::from_u128((self.as_millis() as u128) << 80)
    }
}

impl Add<SignedDuration> for Time {
    type Output = Self;

    fn add(self, duration: SignedDuration) -> Self {
        Self::from_millis(self.as_millis() + duration.as_millis() as i64)
    }
}

impl Sub<SignedDuration> for Time {
    type Output = Self;

    fn sub(self, duration: SignedDuration) -> Self {
        self + -duration
    }
}

impl Sub for Time {
    type Output = SignedDuration;

    fn sub(self, earlier: Self) -> SignedDuration {
        self.0.duration_since(earlier.0)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", self.0)
    }
}

impl FromStr for Time {
    type Err = &'static str;

    /// A date alone is its midnight in UTC. A time of day requires an offset.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let instant = if text.len() == "2027-01-31".len() {
            text.parse::<Date>()
                .and_then(|date| date.to_zoned_datetime(TimeZone::UTC))
                .map(|day| day.timestamp())
        } else {
            text.parse()
        };
        let milliseconds = instant
            .ok()
            .map(Timestamp::as_millisecond)
            .filter(|&milliseconds| milliseconds >= 0);
        milliseconds.map(Self::from_millis).ok_or(
            "must be a time after 1970 with its offset, such as 2027-01-31T09:00:00Z, or a date such as 2027-01-31",
        )
    }
}

impl TryFrom<String> for Time {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Time> for String {
    fn from(time: Time) -> Self {
        time.to_string()
    }
}
