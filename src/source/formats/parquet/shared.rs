//! State that files opened together share, so that many small files take little memory and time.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use parquet::schema::types::SchemaDescPtr;

use super::schema::Columns;
use crate::memory::lock;

/// Bounds the schema cache, since metadata such as pandas' may differ in every file.
const MAX_SCHEMAS: usize = 256;
/// The approximate memory limit for parsed footers that would be cheap to read again.
const CACHED_FOOTER_BYTES: usize = 8 << 20;

/// A file's schema, as it is stored and as it is read.
#[derive(Clone)]
pub(super) struct FileSchema {
    pub stored: SchemaDescPtr,
    pub columns: Arc<Columns>,
}

#[derive(Default)]
pub(crate) struct SharedFooters {
    schemas: Mutex<HashMap<Vec<u8>, FileSchema>>,
    cached_bytes: AtomicUsize,
}

impl SharedFooters {
    pub(super) fn find(&self, description: &[u8]) -> Option<FileSchema> {
        lock(&self.schemas).get(description).cloned()
    }

    pub(super) fn remember(&self, description: &[u8], schema: &FileSchema) {
        let mut schemas = lock(&self.schemas);
        if schemas.len() < MAX_SCHEMAS {
            schemas.insert(description.to_vec(), schema.clone());
        }
    }

    /// Whether one more footer of this size may stay in memory. The first always may.
    pub(super) fn has_room_for(&self, bytes: usize) -> bool {
        self.cached_bytes.fetch_add(bytes, Relaxed) < CACHED_FOOTER_BYTES
    }
}
