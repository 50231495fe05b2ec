//! Sums an agent's rejected requests in memory, so that a flood writes few audit records.

use super::app::App;
use crate::{
    audit::{AuditContext, write_standalone_record},
    auth::Caller,
    define_cache,
    prelude::*,
};

const REJECTION_FLUSH_INTERVAL: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Rejection {
    RateLimit,
    Authentication,
}

#[derive(Default)]
struct Counter {
    unrecorded_count: u64,
    recorded_at: Time,
}

define_cache!(Counters: (Uuid, Rejection) => Arc<Mutex<Counter>>, 4096);

impl App {
    /// Counts one request, and writes the sum at most every `REJECTION_FLUSH_INTERVAL`.
    pub(super) async fn count_rejection(
        &self,
        caller: &Caller,
        rejection: Rejection,
    ) -> Result<()> {
        let key = (caller.agent_id().unwrap_or_default(), rejection);
        let counter = self
            .get_state::<Counters>()
            .0
            .get_or_insert_with(&key, || Result::<_>::Ok(Arc::default()))?;
        lock(&counter).unrecorded_count += 1;
        self.flush_counter(caller, rejection, &counter, REJECTION_FLUSH_INTERVAL)
            .await
    }

    /// Writes the remaining sums, when the agent is admitted again.
    pub(super) async fn flush_rejections(&self, caller: &Caller) -> Result<()> {
        let counters = self.get_state::<Counters>();
        for (rejection, min_interval) in [
            (Rejection::RateLimit, SignedDuration::ZERO),
            (Rejection::Authentication, REJECTION_FLUSH_INTERVAL),
        ] {
            if let Some(counter) = counters
                .0
                .get(&(caller.agent_id().unwrap_or_default(), rejection))
            {
                self.flush_counter(caller, rejection, &counter, min_interval)
                    .await?;
            }
        }
        Ok(())
    }

    async fn flush_counter(
        &self,
        caller: &Caller,
        rejection: Rejection,
        counter: &Mutex<Counter>,
        min_interval: SignedDuration,
    ) -> Result<()> {
        let now = self.clock.now();
        let count = {
            let mut counter = lock(counter);
            if counter.unrecorded_count == 0 || now - counter.recorded_at < min_interval {
                return Ok(());
            }
            counter.recorded_at = now;
            std::mem::take(&mut counter.unrecorded_count)
        };
        let (operation, outcome) = match rejection {
            Rejection::RateLimit => ("rate_limit", "rate_limited"),
            Rejection::Authentication => ("authenticate", "unauthorized"),
        };
        let audit = AuditContext {
            outcome,
            count: Some(count),
            ..AuditContext::new(operation)
        };
        write_standalone_record(&self.store, &self.clock, caller, &audit)
            .await
            .inspect_err(|_| lock(counter).unrecorded_count += count)
    }
}
