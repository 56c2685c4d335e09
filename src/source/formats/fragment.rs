//! An opened file, with what a table of many must know of it.

use std::sync::Arc;

use super::sample::ByteSample;
use crate::error::Error;
use crate::source::rows::reader::FileReader;
use crate::source::storage::remote::RemoteFile;

/// One file, or some batches in memory, which have no name.
pub(in crate::source) struct Fragment {
    pub name: Option<String>,
    pub reader: Arc<dyn FileReader>,
    /// What a state of format 1 holds in place of the part's fingerprint, unless JSON fields of mixed kinds are read.
    pub plain_fingerprint: Option<u64>,
    /// For a part whose own fingerprint covers only its metadata.
    pub sample: Option<ByteSample>,
    /// What the part reads, if that lies behind a network.
    pub remote: Option<Arc<RemoteFile>>,
}

impl Fragment {
    pub fn new(name: Option<String>, reader: Arc<dyn FileReader>) -> Self {
        Self { name, reader, plain_fingerprint: None, sample: None, remote: None }
    }

    pub fn add_file_name(&self, error: Error) -> Error {
        match &self.name {
            Some(name) => error.in_file(name),
            None => error,
        }
    }
}
