//! Lets datasets with the same settings share a client, and so its connections and its limit on requests.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use crate::error::Result;
use crate::memory::{PerProcess, lock};

/// The clients that are in use, by a hash of their settings.
pub(super) struct SharedClients<T: Send + Sync>(PerProcess<Mutex<HashMap<u64, Weak<T>>>>);

impl<T: Send + Sync> SharedClients<T> {
    pub const fn new() -> Self {
        Self(PerProcess::new())
    }

    pub fn get_or_make(&self, settings: u64, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut clients = lock(self.0.get_or_make(|| Ok(Mutex::default()))?);
        if let Some(client) = clients.get(&settings).and_then(Weak::upgrade) {
            return Ok(client);
        }
        let client = Arc::new(make()?);
        clients.retain(|_, client| client.strong_count() > 0);
        clients.insert(settings, Arc::downgrade(&client));
        Ok(client)
    }
}
