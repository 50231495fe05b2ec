//! The source of the current time and of time-ordered ids.

use std::sync::{
    OnceLock,
    atomic::{AtomicI64, Ordering},
};

use uuid::{ContextV7, Timestamp};

use crate::prelude::*;

#[derive(Default)]
pub struct Clock {
    /// Replaces the system time once it is set.
    frozen_at: OnceLock<jiff::Timestamp>,
    offset_millis: AtomicI64,
    id_context: Mutex<ContextV7>,
}

impl Clock {
    pub fn now(&self) -> Time {
        let system_time = self
            .frozen_at
            .get()
            .copied()
            .unwrap_or_else(jiff::Timestamp::now);
        Time::from_millis(system_time.as_millisecond() + self.offset_millis.load(Ordering::Relaxed))
    }

    /// From now on only `advance` moves the clock, so that a test does not depend on the machine's speed.
    pub fn freeze(&self) {
        self.frozen_at.get_or_init(jiff::Timestamp::now);
    }

    /// Moves the clock, so that tests and the demo need not wait.
    pub fn advance(&self, duration: SignedDuration) {
        self.offset_millis
            .fetch_add(duration.as_millis() as i64, Ordering::Relaxed);
    }

    /// A UUIDv7 that sorts after every earlier one from this clock.
    pub fn generate_id(&self) -> Uuid {
        let id_context = lock(&self.id_context);
        let elapsed = self.now() - Time::EPOCH;
        Uuid::new_v7(Timestamp::from_unix(
            &*id_context,
            elapsed.as_secs() as u64,
            elapsed.subsec_nanos() as u32,
        ))
    }
}
