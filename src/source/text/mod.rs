//! Reads JSON Lines and CSV in two passes: one finds the types from all rows of all files, and one decodes.

mod blocks;
mod csv;
mod dates;
mod json;
mod kept;
mod numbers;

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Fields, Schema, SchemaRef};
use rayon::prelude::*;

use self::blocks::Block;
use self::csv::Totals;
pub(super) use self::json::without_json_text;
use self::kept::{Decoded, Keeper};
use super::cache::Cache;
use super::digest::hash_of;
use super::find::Found;
use super::format::Format;
use super::options::OpenOptions;
use super::spill::{MAX_HELD_BYTES, Spill};
use crate::error::{Error, Result, error};
use crate::warning::{Warning, WarningKind};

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

    /// What is doubtful in the files, given a `total` row if one was found.
    fn warnings(&self, survey: &Self::Survey, files: &[&Found], total: Option<Warning>) -> Vec<Warning>;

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

    fn warning(self, files: &[&Found], cause: impl std::fmt::Display, cure: &str) -> Warning {
        Warning::new(WarningKind::Data, format_args!("line {}: {cause}", self.line), cure)
            .in_file(&files[self.file].name)
    }
}

/// One member for each of `files`, all of one schema.
pub(super) fn open(files: &[&Found], format: Format, cache: &Cache, options: &OpenOptions) -> Result<Decoded> {
    // Sizes and dates alone could be those of other text.
    let key = hash_of(&(format, &options.specs, files.iter().map(|file| &file.path).collect::<Vec<_>>()));
    match (kept::find(cache, key, files), format) {
        (Some(kept), _) => Ok(kept),
        (None, Format::Csv(csv)) => read(&csv::Csv { csv, options }, files, Some(Totals::default()), (cache, key)),
        (None, _) => read(&json::Json { options }, files, None, (cache, key)),
    }
}

fn read<G: Grammar>(
    grammar: &G,
    files: &[&Found],
    mut totals: Option<Totals>,
    (cache, key): (&Cache, u64),
) -> Result<Decoded> {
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
    let spill = (bytes > MAX_HELD_BYTES).then(|| Spill::create(cache, Some(key), &schema)).transpose()?;
    let mut keeper = Keeper::new(&schema, files.len(), spill);
    each_block(grammar, files, &decode, &mut |file, batch| {
        totals.iter_mut().try_for_each(|totals| totals.add(file, &batch))?;
        keeper.add(file, batch)
    })?;
    for file in files {
        file.blob.check_unchanged().map_err(|error| error.in_file(&file.name))?;
    }
    keeper.finish(files, grammar.warnings(&survey, files, totals.and_then(|totals| totals.warning(files))))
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
