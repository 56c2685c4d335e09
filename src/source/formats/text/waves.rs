//! Goes through the blocks of all files, a few at a time.

use std::sync::Arc;

use rayon::prelude::*;

use super::blocks::TextBlock;
use super::grammar::Grammar;
use crate::error::Result;
use crate::source::storage::listing::FoundFile;

/// About how many bytes of text are parsed together: enough for each thread, and few enough to stay in the caches.
const THREAD_BYTES: usize = 2 << 20;
const MAX_WAVE_BYTES: usize = 8 << 20;
/// How many files are opened together. More are, if they are so small that they fit in a wave.
const LARGE_FILES: usize = 8;
const SMALL_FILES: usize = 128;

/// A block with what it takes to read it.
pub(super) struct FileBlock<G: Grammar> {
    /// The number of its file.
    pub file: usize,
    pub header: Arc<G::Header>,
    pub block: TextBlock,
}

/// Consecutive blocks. Only the last of all can be an error, which names its file.
pub(super) type Wave<G> = Vec<Result<FileBlock<G>>>;

/// Gives `take` each wave in order, while the next is read.
pub(super) fn each_wave<G: Grammar>(
    grammar: &G,
    files: &[&FoundFile],
    mut take: impl FnMut(Wave<G>) -> Result<()> + Send,
) -> Result<()> {
    let mut unopened = 0..files.len();
    let opened = std::iter::from_fn(|| {
        let count = Some(opened_together(&files[unopened.clone()])).filter(|&count| count > 0)?;
        let some: Vec<usize> = unopened.by_ref().take(count).collect();
        Some(some.into_par_iter().map(|file| (file, grammar.open(files[file]))).collect::<Vec<_>>())
    });
    let mut blocks = opened.flatten().flat_map(|(file, opened)| {
        let (opened, failure) = match opened {
            Ok((header, blocks)) => (Some((Arc::new(header), blocks)), None),
            Err(error) => (None, Some(Err(error))),
        };
        let own = opened.into_iter().flat_map(move |(header, blocks)| {
            blocks.map(move |block| block.map(|block| FileBlock::<G> { file, header: header.clone(), block }))
        });
        own.chain(failure).map(move |block| block.map_err(|error| error.in_file(&files[file].name)))
    });
    let mut wave = next_wave(&mut blocks);
    while let Some(last) = wave.last() {
        let has_failed = last.is_err();
        let (taken, next) = rayon::join(|| take(wave), || if has_failed { Vec::new() } else { next_wave(&mut blocks) });
        taken?;
        wave = next;
    }
    Ok(())
}

fn opened_together(files: &[&FoundFile]) -> usize {
    let mut bytes = 0;
    let small = files.iter().take(SMALL_FILES).take_while(|file| {
        bytes += file.blob.size();
        bytes <= MAX_WAVE_BYTES as u64
    });
    small.count().max(LARGE_FILES).min(files.len())
}

fn next_wave<G: Grammar>(blocks: &mut impl Iterator<Item = Result<FileBlock<G>>>) -> Wave<G> {
    let mut wave = Vec::new();
    let mut bytes = 0;
    let enough = MAX_WAVE_BYTES.min(THREAD_BYTES * rayon::current_num_threads());
    while bytes < enough
        && let Some(next) = blocks.next()
    {
        bytes += next.as_ref().map_or(enough, |next| next.block.text.len());
        wave.push(next);
    }
    wave
}
