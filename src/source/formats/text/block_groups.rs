//! Iterates over the blocks of all files, in groups that are parsed in parallel.

use std::sync::Arc;

use rayon::prelude::*;

use super::blocks::TextBlock;
use super::format::TextFormat;
use crate::error::Result;
use crate::source::storage::listing::FoundFile;

/// The approximate size of a group: enough text for each thread, and little enough to stay in the CPU's caches.
const THREAD_BYTES: usize = 2 << 20;
const MAX_GROUP_BYTES: usize = 8 << 20;
/// The number of files opened together. More are opened if they all fit in one group.
const LARGE_FILES: usize = 8;
const SMALL_FILES: usize = 128;

/// A block, with its file's header.
pub(super) struct FileBlock<F: TextFormat> {
    /// The index of its file.
    pub file: usize,
    pub header: Arc<F::Header>,
    pub block: TextBlock,
}

/// Consecutive blocks. Only the very last can be an error, which names its file.
pub(super) type BlockGroup<F> = Vec<Result<FileBlock<F>>>;

/// Calls `take` with each group in order, while the next group is read.
pub(super) fn for_each_group<F: TextFormat>(
    format: &F,
    files: &[&FoundFile],
    mut take: impl FnMut(BlockGroup<F>) -> Result<()> + Send,
) -> Result<()> {
    let mut unopened = 0..files.len();
    let opened = std::iter::from_fn(|| {
        let count = Some(opened_together(&files[unopened.clone()])).filter(|&count| count > 0)?;
        let some: Vec<usize> = unopened.by_ref().take(count).collect();
        Some(some.into_par_iter().map(|file| (file, format.open(files[file]))).collect::<Vec<_>>())
    });
    let mut blocks = opened.flatten().flat_map(|(file, opened)| {
        let (opened, failure) = match opened {
            Ok((header, blocks)) => (Some((Arc::new(header), blocks)), None),
            Err(error) => (None, Some(Err(error))),
        };
        let own = opened.into_iter().flat_map(move |(header, blocks)| {
            blocks.map(move |block| block.map(|block| FileBlock::<F> { file, header: header.clone(), block }))
        });
        own.chain(failure).map(move |block| block.map_err(|error| error.in_file(&files[file].name)))
    });
    let mut group = next_group(&mut blocks);
    while let Some(last) = group.last() {
        let has_failed = last.is_err();
        let (taken, next) =
            rayon::join(|| take(group), || if has_failed { Vec::new() } else { next_group(&mut blocks) });
        taken?;
        group = next;
    }
    Ok(())
}

fn opened_together(files: &[&FoundFile]) -> usize {
    let mut bytes = 0;
    let small = files.iter().take(SMALL_FILES).take_while(|file| {
        bytes += file.blob.size();
        bytes <= MAX_GROUP_BYTES as u64
    });
    small.count().max(LARGE_FILES).min(files.len())
}

fn next_group<F: TextFormat>(blocks: &mut impl Iterator<Item = Result<FileBlock<F>>>) -> BlockGroup<F> {
    let mut group = Vec::new();
    let mut bytes = 0;
    let enough = MAX_GROUP_BYTES.min(THREAD_BYTES * rayon::current_num_threads());
    while bytes < enough
        && let Some(next) = blocks.next()
    {
        bytes += next.as_ref().map_or(enough, |next| next.block.text.len());
        group.push(next);
    }
    group
}
