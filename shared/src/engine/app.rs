//! The state that a process builds once and shares between requests.

use std::{any::type_name, ops::Deref};

use http::Extensions;

use crate::{clock::Clock, prelude::*, store::Store};

#[derive(Clone)]
pub struct App(Arc<AppInner>);

pub struct AppInner {
    pub store: Store,
    pub clock: Arc<Clock>,
    /// Services and caches of the layers above, by type.
    extensions: Mutex<Extensions>,
}

impl App {
    pub(super) fn from_parts(store: Store, clock: Arc<Clock>) -> Self {
        Self(Arc::new(AppInner {
            store,
            clock,
            extensions: Mutex::default(),
        }))
    }

    /// Provides a service that only some functions have, such as a token verifier.
    pub fn with_service<T: ?Sized + Send + Sync + 'static>(self, service: Arc<T>) -> Self {
        lock(&self.extensions).insert(service);
        self
    }

    pub fn get_service<T: ?Sized + Send + Sync + 'static>(&self) -> Result<Arc<T>> {
        lock(&self.extensions)
            .get::<Arc<T>>()
            .cloned()
            .ok_or_else(|| Error::internal(format!("this function has no {}", type_name::<T>())))
    }

    /// This instance's value of `T`, such as a cache. It is created on first use.
    pub fn get_state<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        lock(&self.extensions)
            .get_or_insert_default::<Arc<T>>()
            .clone()
    }
}

/// Declares a cache of up to `$capacity` entries, for `App::get_state`.
#[macro_export]
macro_rules! define_cache {
    ($(#[$meta:meta])* $name:ident: $key:ty => $value:ty, $capacity:literal) => {
        $(#[$meta])*
        struct $name(quick_cache::sync::Cache<$key, $value>);

        impl Default for $name {
            fn default() -> Self {
                Self(quick_cache::sync::Cache::new($capacity))
            }
        }
    };
}

impl Deref for App {
    type Target = AppInner;

    fn deref(&self) -> &AppInner {
        &self.0
    }
}
