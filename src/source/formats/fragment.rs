//! One of a dataset's opened files.

use std::sync::Arc;

use arrow_schema::Schema;

use super::sample::ByteSample;
use crate::error::Error;
use crate::source::rows::reader::FileReader;
use crate::source::storage::remote::RemoteFile;

/// One file, or some in-memory batches, which have no name.
pub(in crate::source) struct Fragment {
    pub name: Option<String>,
    pub reader: Arc<dyn FileReader>,
    /// Replaces the reader's fingerprint in a state of format 1, unless JSON fields of mixed types are read.
    pub plain_fingerprint: Option<u64>,
    /// Set if the reader's own fingerprint covers only metadata.
    pub sample: Option<ByteSample>,
    /// The file that the reader reads, if it is remote.
    pub remote: Option<Arc<RemoteFile>>,
}

impl Fragment {
    pub fn new(name: Option<String>, reader: Arc<dyn FileReader>) -> Self {
        Self { name, reader, plain_fingerprint: None, sample: None, remote: None }
    }

    pub fn has_rows(&self) -> bool {
        !self.reader.sections(&Schema::empty()).is_empty()
    }

    pub fn add_file_name(&self, error: Error) -> Error {
        match &self.name {
            Some(name) => error.in_file(name),
            None => error,
        }
    }
}
