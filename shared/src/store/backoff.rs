//! The one retry policy, for what the SDK does not retry itself.

use tokio::time::{Instant, sleep};

use super::connection::STORE_TIMEOUT;
use crate::prelude::*;

/// Exponential backoff with full jitter, for up to `STORE_TIMEOUT`.
pub struct Backoff {
    action: &'static str,
    deadline: Instant,
    attempt_count: u32,
}

impl Backoff {
    /// `action` names what is retried, for the error.
    pub fn new(action: &'static str) -> Self {
        Self {
            action,
            deadline: Instant::now() + STORE_TIMEOUT,
            attempt_count: 0,
        }
    }

    /// Sleeps 0 to `4 << min(attempt_count, 6)` ms, or fails if the deadline has passed.
    pub async fn wait(&mut self) -> Result<()> {
        let attempt_count = self.attempt_count;
        if Instant::now() >= self.deadline {
            return Err(Error::unavailable(format!(
                "{} failed {} times: conflict or throttling",
                self.action,
                attempt_count + 1
            )));
        }
        self.attempt_count += 1;
        sleep(Duration::from_millis(rand::random_range(
            0..=4 << attempt_count.min(6),
        )))
        .await;
        Ok(())
    }
}
