//! WebDataset: tar archives in which the members `a.jpg` and `a.txt` are the columns `jpg` and `txt` of the row `a`.
//!
//! ```text
//! archive ────────▶ index ──────────────▶ store ───────────▶ infer ───────────▶ shard
//! parses the tar's  locates each key's    stores indexes,    infers the types   reads rows, with
//! headers           members               in `cache` or not  of all shards      `columns` and `arrays`
//! ```
//!
//! An index also stores the contents of small members, so a filter or a tokenizer never reads the shards again.

mod archive;
mod arrays;
mod columns;
mod index;
mod infer;
mod shard;
mod store;

use std::sync::Arc;

use self::columns::Columns;
use self::shard::ShardFile;
use super::context::{Contents, OpenContext};
use super::fragment::Fragment;
use super::sample::ByteSample;
use crate::error::Result;
use crate::memory::try_map;

/// The number of shards that are read concurrently on opening.
const SHARDS_AT_ONCE: usize = 32;

pub(super) fn open(context: &OpenContext) -> Result<Contents> {
    let shards = store::index_all(context)?;
    let columns = Arc::new(Columns::of(&shards, context)?);
    let schema = infer::schema(&shards, &columns, context)?;
    let fragments = try_map(Vec::from_iter(shards.into_iter().zip(context.files)), |(shard, file)| {
        let sample =
            ByteSample::of_opened(&file.blob, context.files.len()).map_err(|error| error.in_file(&file.name))?;
        let reader = Arc::new(ShardFile::new(shard, columns.clone(), schema.clone()));
        Ok(Fragment { sample: Some(sample), ..Fragment::new(Some(file.name.clone()), reader) })
    })?;
    Ok(Contents { fragments, ..Contents::default() })
}
