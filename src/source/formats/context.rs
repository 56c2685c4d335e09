//! The input and the output of a format's opener.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::fragment::Fragment;
use super::sample::ByteSample;
use crate::error::{Error, Result};
use crate::memory::try_map;
use crate::panics::catch_bug;
use crate::source::formats::wrong_type;
use crate::source::request::format::Format;
use crate::source::request::options::OpenOptions;
use crate::source::rows::reader::FileReader;
use crate::source::storage::blob::Blob;
use crate::source::storage::cache::Cache;
use crate::source::storage::listing::FoundFile;
use crate::warning::Warning;

/// The files of one format to open, with the dataset's options.
#[derive(Clone, Copy)]
pub(in crate::source) struct OpenContext<'a> {
    pub files: &'a [&'a FoundFile],
    pub format: Format,
    /// The folder that contains all the dataset's files.
    pub root: &'a str,
    pub annotations: &'a Annotations,
    pub cache: &'a Cache,
    pub options: &'a OpenOptions,
}

/// What the folder layout adds to the data files: class labels, metadata files and other splits.
#[derive(Default)]
pub(in crate::source) struct Annotations {
    /// The class of the files in each folder that has one, by [`FoundFile::folder`].
    pub labels: HashMap<String, String>,
    /// Files such as `metadata.csv`, or the indexes of token files.
    pub metadata: Vec<FoundFile>,
    /// The paths of the files of other splits.
    pub left_out: HashSet<String>,
}

#[derive(Default)]
pub(in crate::source) struct Contents {
    pub fragments: Vec<Fragment>,
    /// Warnings from reading. A warning about a column is emitted only if that column is selected.
    pub warnings: Vec<Warning>,
    /// The folder that the paths in cells are relative to, if it is not the data files' folder.
    pub folder: Option<String>,
    /// The columns whose numbers had a decimal comma.
    pub decimal_commas: Vec<String>,
}

impl OpenContext<'_> {
    pub fn open(&self) -> Result<Contents> {
        catch_bug(|| (self.format.entry().open)(self))
    }

    /// Opens each file as one fragment, which is read in place.
    pub fn each<P: FileReader + 'static>(&self, open: impl Fn(Arc<dyn Blob>) -> Result<P> + Sync) -> Result<Contents> {
        let open_one = |file: &&FoundFile| {
            let reader =
                catch_bug(|| open(file.blob.clone())).map_err(|error| wrong_type::explain(error, &*file.blob))?;
            let sample = ByteSample::of_opened(&file.blob, self.files.len())?;
            Ok(Fragment { sample: Some(sample), ..Fragment::new(Some(file.name.clone()), Arc::new(reader)) })
        };
        let fragments = try_map(self.files, |file| open_one(file).map_err(|error: Error| error.in_file(&file.name)))?;
        Ok(Contents { fragments, ..Contents::default() })
    }
}
