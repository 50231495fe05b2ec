//! A value that is loaded on first use, and again after a TTL, so that a rotation takes effect.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;

pub struct Cached<T>(Mutex<Option<(Instant, T)>>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Cached<T> {
    pub async fn get_or_load<E, F: Future<Output = Result<T, E>>>(
        &self,
        ttl: Duration,
        load: impl Fn() -> F,
    ) -> Result<T, E> {
        let mut cached = self.0.lock().await;
        if let Some((_, value)) = cached
            .as_ref()
            .filter(|(loaded_at, _)| loaded_at.elapsed() < ttl)
        {
            return Ok(value.clone());
        }
        Ok(cached.insert((Instant::now(), load().await?)).1.clone())
    }
}
