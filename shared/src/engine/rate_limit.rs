//! Limits an agent's calls in any 60 s, across instances.
//!
//! One item counts the agent's permits by expiry time, and a condition on its running total keeps the
//! unexpired ones within the limit. A busy instance takes a small batch, which is valid for
//! `PERMIT_BATCH_TTL` and is counted that much longer. Its next write returns what it did not use.

use aws_sdk_dynamodb::types::ReturnValue;
use model::time::MINUTE;
use tokio::{sync::Mutex, time::timeout};

use super::{app::App, rejections::Rejection};
use crate::{
    auth::Caller,
    define_cache,
    prelude::*,
    store::{connection::STORE_TIMEOUT, *},
};

const PERMIT_BATCH_TTL: SignedDuration = SignedDuration::from_secs(1);
const MAX_BATCH_SIZE: i64 = 32;
/// Above this limit, expiry times are rounded up to `EXPIRY_STEP`, which keeps the item under 1 KB.
const MAX_EXACT_LIMIT: i64 = 40;
const EXPIRY_STEP: SignedDuration = SignedDuration::from_millis(1500);
/// Bounds the update expression.
const MAX_REMOVED_ATTRIBUTES: usize = 100;

define_cache!(Limiters: Uuid => Arc<Mutex<Limiter>>, 4096);

/// One agent's state at this instance.
#[derive(Default)]
struct Limiter {
    /// The item as last read: `total`, and a permit count for each expiry time in hex milliseconds.
    item: Item,
    batch: PermitBatch,
}

#[derive(Clone, Copy, Default)]
struct PermitBatch {
    size: i64,
    unused_count: i64,
    limit: i64,
    acquired_at: Time,
    counted_until: Time,
}

fn format_attribute(counted_until: Time) -> String {
    format!("{:x}", counted_until.as_millis())
}

impl Limiter {
    /// Each expiry time and its permit count, less this instance's unused permits.
    fn list_counts(&self) -> impl Iterator<Item = (Time, i64)> {
        self.item.keys().filter_map(|name| {
            let counted_until = Time::from_millis(i64::from_str_radix(name, 16).ok()?);
            let unused_count = if counted_until == self.batch.counted_until {
                self.batch.unused_count
            } else {
                0
            };
            Some((counted_until, self.item.get_integer(name)? - unused_count))
        })
    }

    fn count_available(&self, limit: i64, now: Time) -> i64 {
        limit
            - self
                .list_counts()
                .filter(|&(until, _)| until > now)
                .map(|(_, count)| count)
                .sum::<i64>()
    }

    fn compute_retry_after(&self, limit: i64, now: Time) -> i64 {
        let available_at = self
            .list_counts()
            .map(|(until, _)| until)
            .filter(|&until| self.count_available(limit, until) > 0)
            .min();
        ((available_at.unwrap_or(now) - now).as_secs_f64().ceil() as i64).max(1)
    }

    /// The batch to request, if the limit allows one. Its size doubles while the instance is busy.
    fn plan_batch(&self, limit: i64, now: Time) -> Option<PermitBatch> {
        let available_count = Some(self.count_available(limit, now)).filter(|&count| count > 0)?;
        let used_count = self.batch.size - self.batch.unused_count;
        let demand = match (now - self.batch.acquired_at).div_duration_f64(PERMIT_BATCH_TTL) {
            ..1.0 => 2 * used_count,
            ..2.0 => used_count,
            _ => 1,
        };
        let size = demand
            .min(MAX_BATCH_SIZE)
            .min(limit / 50)
            .min(available_count / 8)
            .max(1);
        let mut counted_until = now
            + MINUTE
            + if size > 1 {
                PERMIT_BATCH_TTL
            } else {
                SignedDuration::ZERO
            };
        if limit > MAX_EXACT_LIMIT {
            counted_until = counted_until.truncate(EXPIRY_STEP) + EXPIRY_STEP;
        }
        Some(PermitBatch {
            size,
            unused_count: size - 1,
            limit,
            acquired_at: now,
            counted_until,
        })
    }

    fn take_from_batch(&mut self, limit: i64, now: Time) -> bool {
        let batch = &mut self.batch;
        let is_available = batch.unused_count > 0
            && batch.limit == limit
            && now - batch.acquired_at < PERMIT_BATCH_TTL;
        batch.unused_count -= i64::from(is_available);
        is_available
    }

    /// Counts `batch` and uncounts the previous one's unused permits, if the limit still allows it.
    async fn write_batch(&mut self, store: &Store, key: &Key, batch: PermitBatch) -> Result<()> {
        let now = batch.acquired_at;
        let max_total = self.item.get_integer("total").unwrap_or(0)
            + self.count_available(batch.limit, now)
            - batch.size;
        let mut deltas = vec![
            ("total".to_owned(), batch.size),
            (format_attribute(batch.counted_until), batch.size),
        ];
        match self.batch {
            previous if previous.counted_until == batch.counted_until => {
                deltas[1].1 -= previous.unused_count
            }
            previous if previous.counted_until > now => deltas.push((
                format_attribute(previous.counted_until),
                -previous.unused_count,
            )),
            _ => {}
        }
        let mut update = store.build_update(key);
        let mut expression = "SET v = :v".to_owned();
        for (index, (name, delta)) in deltas.into_iter().enumerate() {
            expression += &format!(
                "{} #a{index} :a{index}",
                if index == 0 { " ADD" } else { "," }
            );
            update = update
                .expression_attribute_names(format!("#a{index}"), name)
                .expression_attribute_values(format!(":a{index}"), number_value(delta));
        }
        for (index, (until, _)) in self
            .list_counts()
            .filter(|&(until, _)| until <= now)
            .take(MAX_REMOVED_ATTRIBUTES)
            .enumerate()
        {
            expression += &format!("{} #r{index}", if index == 0 { " REMOVE" } else { "," });
            update =
                update.expression_attribute_names(format!("#r{index}"), format_attribute(until));
        }
        let update = update
            .update_expression(expression)
            .condition_expression("attribute_not_exists(#a0) OR #a0 <= :max_total")
            .expression_attribute_values(":v", number_value(FORMAT_VERSION))
            .expression_attribute_values(":max_total", number_value(max_total))
            .return_values(ReturnValue::AllNew);
        let updated =
            Store::ignore_failed_condition(update.send().await)?.ok_or(Error::Conflict)?;
        self.item = updated.attributes.unwrap_or_default();
        self.batch = batch;
        Ok(())
    }

    async fn acquire(&mut self, app: &App, key: &Key, limit: u32) -> Result<()> {
        // A write removes only the expired attributes that this instance has read.
        let mut is_stale = self.item.is_empty();
        while !self.take_from_batch(limit.into(), app.clock.now()) {
            if is_stale {
                self.item = app.store.get_record_item(key).await?.unwrap_or_default();
            }
            let now = app.clock.now();
            let Some(batch) = self.plan_batch(limit.into(), now) else {
                return Err(Error::RateLimited {
                    limit,
                    retry_after_seconds: self.compute_retry_after(limit.into(), now),
                });
            };
            match self.write_batch(&app.store, key, batch).await {
                Err(Error::Conflict) => is_stale = true,
                result => return result,
            }
        }
        Ok(())
    }
}

impl App {
    /// Takes a rate-limit permit for one request. Users are not limited.
    pub(super) async fn acquire_permit(&self, caller: &Caller) -> Result<()> {
        let Some(agent) = caller.agent() else {
            return Ok(());
        };
        let limiter = self
            .get_state::<Limiters>()
            .0
            .get_or_insert_with(&agent.agent_id, || Result::<_>::Ok(Arc::default()))?;
        let key = caller
            .tenant()
            .build_key(&format!("rate#{}", agent.agent_id), "-");
        // The timeout includes the lock, so that queued calls do not each wait for an unavailable store.
        let acquire = async {
            limiter
                .lock()
                .await
                .acquire(self, &key, agent.rate_limit_per_minute)
                .await
        };
        match timeout(STORE_TIMEOUT, acquire)
            .await
            .map_err(Error::unavailable)?
        {
            Ok(()) => self.flush_rejections(caller).await,
            Err(error @ Error::RateLimited { .. }) => self
                .count_rejection(caller, Rejection::RateLimit)
                .await
                .and(Err(error)),
            Err(error) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use model::time::SECOND;

    use super::*;

    const START: Time = Time::EPOCH;

    fn build_limiter(counts: &[(i32, i64)]) -> Limiter {
        let attributes = counts.iter().map(|&(seconds, count)| {
            (
                format_attribute(START + seconds * SECOND),
                number_value(count),
            )
        });
        Limiter {
            item: attributes.collect(),
            ..Limiter::default()
        }
    }

    #[test]
    fn a_full_window_yields_no_batch_until_permits_expire() {
        let limiter = build_limiter(&[(20, 4), (50, 6)]);
        assert!(limiter.plan_batch(10, START + 19 * SECOND).is_none());
        assert!(limiter.plan_batch(10, START + 20 * SECOND).is_some());
    }

    #[test]
    fn retry_after_is_the_time_until_a_permit_is_available() {
        let limiter = build_limiter(&[(20, 4), (50, 6)]);
        assert_eq!(limiter.compute_retry_after(10, START), 20);
        assert_eq!(limiter.compute_retry_after(5, START), 50);
    }

    #[test]
    fn only_a_busy_instance_takes_more_than_one_permit() {
        let limiter = Limiter {
            batch: PermitBatch {
                size: 4,
                ..PermitBatch::default()
            },
            ..Limiter::default()
        };
        assert_eq!(limiter.plan_batch(1200, START).unwrap().size, 8);
        assert_eq!(
            limiter.plan_batch(1200, START + 2 * SECOND).unwrap().size,
            1
        );
        assert_eq!(limiter.plan_batch(99, START).unwrap().size, 1);
    }

    #[test]
    fn a_batch_is_counted_for_a_minute_after_its_last_possible_use() {
        let limiter = Limiter {
            batch: PermitBatch {
                size: 4,
                ..PermitBatch::default()
            },
            ..Limiter::default()
        };
        assert!(
            limiter.plan_batch(1200, START).unwrap().counted_until
                >= START + PERMIT_BATCH_TTL + MINUTE
        );
    }

    #[test]
    fn a_batch_is_unusable_after_its_ttl_or_under_another_limit() {
        let batch = PermitBatch {
            size: 4,
            unused_count: 3,
            limit: 1200,
            ..PermitBatch::default()
        };
        let mut limiter = Limiter {
            batch,
            ..Limiter::default()
        };
        assert!(
            !limiter.take_from_batch(1200, START + PERMIT_BATCH_TTL)
                && !limiter.take_from_batch(600, START)
        );
        assert!(limiter.take_from_batch(1200, START));
    }
}
