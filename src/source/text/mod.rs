//! Reads JSON Lines and CSV in two passes: one finds the types from all rows of all files, and one decodes.

mod blocks;
mod csv;
mod dates;
mod json;
mod numbers;

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Fields, Schema, SchemaRef};
use rayon::prelude::*;

use self::blocks::Block;
use super::cache::Cache;
use super::digest::{Digest, hash_of};
use super::find::Found;
use super::format::Format;
use super::ipc::IpcFile;
use super::part::Part;
use super::resident::Resident;
use super::spill::{MAX_HELD_BYTES, Spill};
use crate::error::{Error, Result, error};

/// How many files are opened together, and how many bytes of text are parsed together.
const WAVE_FILES: usize = 8;
const WAVE_BYTES: usize = 8 << 20;

/// A format of text.
trait Grammar: Sync {
    /// What the start of a file says of all its blocks.
    type Header: Send + Sync;
    /// What the rows seen so far allow each column to be.
    type Survey: Default + Send + Sync;

    fn open(&self, file: &Found) -> Result<(Self::Header, Blocks)>;

    fn survey(&self, header: &Self::Header, block: &Block, file: usize) -> Result<Self::Survey>;

    fn merge(&self, all: &mut Self::Survey, later: Self::Survey);

    /// Settles the types.
    fn fields(&self, survey: &mut Self::Survey, files: &[&Found]) -> Result<Fields>;

    fn decode(
        &self,
        header: &Self::Header,
        block: &Block,
        survey: &Self::Survey,
        schema: &SchemaRef,
    ) -> Result<RecordBatch>;
}

type Blocks = Box<dyn Iterator<Item = Result<Block>> + Send>;

/// Where something was first seen.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Spot {
    file: usize,
    line: u64,
}

impl Spot {
    fn error(self, files: &[&Found], message: impl std::fmt::Display) -> Error {
        error!(Value, "line {}: {message}", self.line).in_file(&files[self.file].name)
    }
}

/// One part for each of `files`, all of one schema.
pub(super) fn open(files: &[&Found], format: Format, cache: &Cache) -> Result<Vec<Arc<dyn Part>>> {
    match format {
        Format::Csv(options) => read(&csv::Csv(options), files, format, cache),
        _ => read(&json::Json, files, format, cache),
    }
}

fn read<G: Grammar>(grammar: &G, files: &[&Found], format: Format, cache: &Cache) -> Result<Vec<Arc<dyn Part>>> {
    // Sizes and dates alone could be those of other text.
    let key = hash_of(&(format, files.iter().map(|file| &file.path).collect::<Vec<_>>()));
    if let Some(parts) = Spill::find_file(cache, key).and_then(|spilled| excerpts(&spilled)) {
        return Ok(parts);
    }
    let (mut survey, mut bytes) = (G::Survey::default(), 0);
    let survey_one =
        |header: &G::Header, block: &Block, file| Ok((grammar.survey(header, block, file)?, block.text.len()));
    each_block(grammar, files, &survey_one, &mut |_, (later, len)| {
        grammar.merge(&mut survey, later);
        bytes += len as u64;
        Ok(())
    })?;
    let schema = Arc::new(Schema::new(grammar.fields(&mut survey, files)?));
    if schema.fields().is_empty() {
        return Err(error!(Damaged, "the file is empty, or has no columns").in_file(&files[0].name));
    }
    let decode = |header: &G::Header, block: &Block, _| grammar.decode(header, block, &survey, &schema);
    if bytes <= MAX_HELD_BYTES {
        let mut batches = vec![Vec::new(); files.len()];
        each_block(grammar, files, &decode, &mut |file, batch| {
            batches[file].push(batch);
            Ok(())
        })?;
        return Ok(batches.into_iter().map(|own| Arc::new(Resident::new(schema.clone(), own)) as _).collect());
    }
    let mut spill = Spill::create(cache, Some(key), &schema)?;
    let (mut contents, mut digest, mut current) = (vec![(Vec::new(), 0); files.len()], Digest::default(), 0);
    each_block(grammar, files, &decode, &mut |file, batch| {
        if std::mem::replace(&mut current, file) != file {
            digest = Digest::default();
        }
        digest.add(&batch);
        contents[file].0.extend(spill.write(&batch)?);
        contents[file].1 = digest.finish();
        Ok(())
    })?;
    let spilled = spill.into_file(&serde_json::json!(contents).to_string())?;
    excerpts(&spilled).ok_or_else(|| error!(Io, "the rewritten text cannot be read back"))
}

/// The note of a spilled file lists the sections and the fingerprint of each file of text.
fn excerpts(spilled: &IpcFile) -> Option<Vec<Arc<dyn Part>>> {
    let contents: Vec<(Vec<usize>, u64)> = serde_json::from_str(spilled.note()).ok()?;
    contents.iter().map(|(sections, hash)| Some(Arc::new(spilled.excerpt(sections, *hash)?) as _)).collect()
}

type Work<'a, G, T> = dyn Fn(&<G as Grammar>::Header, &Block, usize) -> Result<T> + Sync + 'a;

/// Does `work` on blocks in parallel, and gives the results to `take` in order, with their files' numbers.
fn each_block<G: Grammar, T: Send>(
    grammar: &G,
    files: &[&Found],
    work: &Work<G, T>,
    take: &mut dyn FnMut(usize, T) -> Result<()>,
) -> Result<()> {
    let named = |file: usize| move |error: Error| error.in_file(&files[file].name);
    let mut finish = |wave: Vec<(usize, Arc<G::Header>, Result<Block>)>| {
        let work_on = |(file, header, block): (usize, Arc<G::Header>, Result<Block>)| {
            (file, block.and_then(|block| work(&header, &block, file)))
        };
        let done: Vec<_> = wave.into_par_iter().map(work_on).collect();
        done.into_iter().try_for_each(|(file, result)| take(file, result.map_err(named(file))?))
    };
    for (some, first) in files.chunks(WAVE_FILES).zip((0..).step_by(WAVE_FILES)) {
        let (mut wave, mut bytes) = (Vec::new(), 0);
        let opened: Vec<_> = some.par_iter().map(|file| grammar.open(file)).collect();
        for (opened, file) in opened.into_iter().zip(first..) {
            let (header, blocks) = opened.map_err(named(file))?;
            let header = Arc::new(header);
            for block in blocks {
                // An error ends the wave, but one in an earlier block comes first.
                bytes += block.as_ref().map_or(WAVE_BYTES, |block| block.text.len());
                wave.push((file, header.clone(), block));
                if bytes >= WAVE_BYTES {
                    finish(std::mem::take(&mut wave))?;
                    bytes = 0;
                }
            }
        }
        finish(wave)?;
    }
    Ok(())
}
