//! A scan's deadline.

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use tokio::time::{Instant, timeout_at};

#[derive(Clone, Copy)]
pub struct Deadline {
    midpoint: Instant,
    expires_at: Instant,
}

impl Deadline {
    /// Expires at 90% of `timeout`, which leaves time to build the report.
    pub fn from_timeout(timeout: Duration) -> Self {
        let now = Instant::now();
        Self {
            midpoint: now + timeout / 2,
            expires_at: now + timeout.mul_f32(0.9),
        }
    }

    pub fn is_half_elapsed(self) -> bool {
        Instant::now() >= self.midpoint
    }

    /// Returns `None` on expiry. Unlike `timeout_at` alone, does not poll `future` once the deadline has passed.
    pub async fn run_bounded<T>(self, future: impl Future<Output = T>) -> Option<T> {
        let mut future = pin!(future);
        let guarded = poll_fn(|context| {
            if Instant::now() < self.expires_at {
                future.as_mut().poll(context)
            } else {
                Poll::Pending
            }
        });
        timeout_at(self.expires_at, guarded).await.ok()
    }
}
