//! Reads plain text, and JSON Lines and CSV, whose types depend on all rows of all files.
//!
//! One pass surveys the rows, and decodes them by the types that they have so far. Only if later rows change those does
//! a second pass decode them all anew.

mod blocks;
mod csv;
mod digits;
mod file_line;
mod grammar;
mod json;
mod kept;
mod marks;
mod numbers;
mod prose;
mod totals;
mod waves;

use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use rayon::prelude::*;

use self::grammar::Grammar;
pub(in crate::source) use self::json::{JsonDocuments, without_json_text};
use self::kept::{Decoded, Keeper};
use self::totals::Totals;
use self::waves::{FileBlock, each_wave};
use crate::error::{Result, bail, error};
use crate::source::digest::hash_of;
use crate::source::request::format::Format;
use crate::source::request::options::OpenOptions;
use crate::source::storage::cache::Cache;
use crate::source::storage::listing::FoundFile;

/// One member for each of `files`, all of one schema.
pub(in crate::source) fn open(
    files: &[&FoundFile],
    format: Format,
    cache: &Cache,
    options: &OpenOptions,
) -> Result<Decoded> {
    // Sizes and dates alone could be those of other text.
    let paths: Vec<_> = files.iter().map(|file| &file.path).collect();
    let key = hash_of(&(format, options.specs.entries(), &options.names, paths));
    match (kept::find(cache, key, files), format) {
        (Some(kept), _) => Ok(kept),
        (None, Format::Csv(csv)) => read(&csv::Csv { csv, options }, files, (cache, key)),
        (None, Format::Text(text)) => read(&prose::Prose(text), files, (cache, key)),
        (None, Format::Json(json)) => read(&json::Json { json, options, files }, files, (cache, key)),
        (None, other) => bail!(Bug, "{other} is not a format of text"),
    }
}

fn read<G: Grammar>(grammar: &G, files: &[&FoundFile], place: (&Cache, u64)) -> Result<Decoded> {
    let stored_bytes = files.iter().map(|file| file.blob.size()).sum();
    let mut survey = G::Survey::default();
    let mut text_bytes = 0;
    let mut early = None::<Output>;
    let mut is_early_wrong = false;
    each_wave(grammar, files, |wave| {
        let survey_one = |block| {
            let split = Split::new(grammar, block, files)?;
            let FileBlock { file, header, block } = &split.block;
            let own = grammar.survey(header, block, &split.rows, *file);
            Ok((own.map_err(|error| error.in_file(&files[*file].name))?, split))
        };
        let mut blocks = Vec::new();
        for surveyed in wave.into_par_iter().map(survey_one).collect::<Vec<Result<_>>>() {
            let (own, split) = surveyed?;
            grammar.merge(&mut survey, own);
            text_bytes += split.block.block.text.len() as u64;
            blocks.push(split);
        }
        if !is_early_wrong {
            // An error may be due to types that are not final. If it is not, the second pass meets it again.
            early = Types::settle(grammar, survey.clone(), files).ok().and_then(|types| {
                let mut output = early.take().unwrap_or_else(|| Output::new(&types, files, stored_bytes, place));
                (output.is_of(&types) && output.add(&types, &blocks, files).is_ok()).then_some(output)
            });
            is_early_wrong = early.is_none();
        }
        Ok(())
    })?;
    grammar.check(&survey, files)?;
    let types = Types::settle(grammar, survey, files)?;
    let output = match early.filter(|early| early.keeper.is_right_for(text_bytes)) {
        Some(early) => early,
        None => decode_all(&types, files, Output::new(&types, files, text_bytes, place))?,
    };
    for file in files {
        file.blob.check_unchanged().map_err(|error| error.in_file(&file.name))?;
    }
    output.totals.map_or(Ok(()), |totals| totals.check(files))?;
    output.keeper.finish(files, grammar.warnings(&types.survey, files))
}

fn decode_all<'a, G: Grammar>(types: &Types<G>, files: &[&FoundFile], mut output: Output<'a>) -> Result<Output<'a>> {
    each_wave(types.grammar, files, |wave| {
        let blocks: Vec<_> = wave.into_par_iter().map(|block| Split::new(types.grammar, block, files)).collect();
        output.add(types, &blocks.into_iter().collect::<Result<Vec<_>>>()?, files)
    })?;
    Ok(output)
}

/// A block whose rows have been found.
struct Split<G: Grammar> {
    block: FileBlock<G>,
    rows: G::Rows,
}

impl<G: Grammar> Split<G> {
    fn new(grammar: &G, block: Result<FileBlock<G>>, files: &[&FoundFile]) -> Result<Self> {
        let block = block?;
        let rows = grammar
            .rows(&block.header, &block.block, block.file)
            .map_err(|error| error.in_file(&files[block.file].name))?;
        Ok(Self { block, rows })
    }
}

/// How the rows of a survey are decoded.
struct Types<'a, G: Grammar> {
    grammar: &'a G,
    survey: G::Survey,
    schema: SchemaRef,
}

impl<'a, G: Grammar> Types<'a, G> {
    fn settle(grammar: &'a G, mut survey: G::Survey, files: &[&FoundFile]) -> Result<Self> {
        let schema = Arc::new(Schema::new(grammar.fields(&mut survey, files)?));
        if schema.fields().is_empty() {
            return Err(error!(Damaged, "the file is empty, or has no columns").in_file(&files[0].name));
        }
        Ok(Self { grammar, survey, schema })
    }
}

/// The rows that have been decoded, all in one way.
struct Output<'a> {
    schema: SchemaRef,
    readings: Vec<bool>,
    keeper: Keeper<'a>,
    totals: Option<Totals>,
}

impl<'a> Output<'a> {
    fn new<G: Grammar>(types: &Types<G>, files: &[&FoundFile], expected_bytes: u64, place: (&'a Cache, u64)) -> Self {
        Self {
            schema: types.schema.clone(),
            readings: types.grammar.readings(&types.survey),
            keeper: Keeper::new(&types.schema, files.len(), expected_bytes, place),
            totals: types.grammar.totals(),
        }
    }

    fn is_of<G: Grammar>(&self, types: &Types<G>) -> bool {
        self.schema == types.schema && self.readings == types.grammar.readings(&types.survey)
    }

    fn add<G: Grammar>(&mut self, types: &Types<G>, blocks: &[Split<G>], files: &[&FoundFile]) -> Result<()> {
        let decode = |Split { block, rows }: &Split<G>| {
            let batch = types.grammar.decode(&block.header, &block.block, rows, &types.survey, &self.schema)?;
            Ok((types.grammar.as_written(&block.header, &block.block, &types.survey, &batch)?, batch))
        };
        let batches: Vec<Result<_>> = blocks.par_iter().map(decode).collect();
        for (Split { block: FileBlock { file, block, .. }, .. }, batch) in blocks.iter().zip(batches) {
            let added = batch.and_then(|(written, batch)| {
                self.totals.iter_mut().try_for_each(|totals| totals.add(*file, &batch))?;
                written.iter().for_each(|written| self.keeper.add_written(*file, written));
                self.keeper.add(*file, batch, block.text.len() as u64)
            });
            added.map_err(|error| error.in_file(&files[*file].name))?;
        }
        Ok(())
    }
}
