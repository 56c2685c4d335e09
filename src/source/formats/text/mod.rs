//! Reads plain text, JSON Lines and CSV. The types of the last two depend on all rows of all files.
//!
//! One pass infers the types, and decodes the rows with the types inferred so far. A second pass decodes everything
//! again only if a later row changes a type.

mod block_groups;
mod blocks;
mod csv;
mod digits;
mod file_line;
mod format;
mod json;
mod masks;
mod numbers;
mod plain_text;
mod store;
mod totals;

use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use rayon::prelude::*;

use self::block_groups::{FileBlock, for_each_group};
pub(crate) use self::csv::{is_null as is_null_cell, unformatted_number};
use self::format::TextFormat;
pub(in crate::source) use self::json::{JsonDocuments, without_json_text};
pub(in crate::source) use self::store::Decoded;
use self::store::RowStore;
use self::totals::Totals;
use crate::error::{Result, bail, error};
use crate::source::digest::hash_of;
use crate::source::request::format::Format;
use crate::source::request::options::OpenOptions;
use crate::source::storage::cache::Cache;
use crate::source::storage::listing::FoundFile;

/// Returns one fragment for each of `files`, all with the same schema.
pub(in crate::source) fn open(
    files: &[&FoundFile],
    format: Format,
    cache: &Cache,
    options: &OpenOptions,
) -> Result<Decoded> {
    // Other files could have the same sizes and modification times.
    let paths: Vec<_> = files.iter().map(|file| &file.path).collect();
    let key = hash_of(&(format, options.specs.entries(), &options.names, paths));
    match (store::find(cache, key, files), format) {
        (Some(cached), _) => Ok(cached),
        (None, Format::Csv(csv)) => read(&csv::Csv { csv, options }, files, (cache, key)),
        (None, Format::Text(text)) => read(&plain_text::PlainText(text), files, (cache, key)),
        (None, Format::Json(json)) => read(&json::Json { json, options, files }, files, (cache, key)),
        (None, other) => bail!(Bug, "{other} is not a format of text"),
    }
}

fn read<F: TextFormat>(format: &F, files: &[&FoundFile], cache_entry: (&Cache, u64)) -> Result<Decoded> {
    let stored_bytes = files.iter().map(|file| file.blob.size()).sum();
    let mut stats = F::TypeStats::default();
    let mut text_bytes = 0;
    let mut speculative = None::<Output>;
    let mut speculation_failed = false;
    for_each_group(format, files, |group| {
        let infer_block = |block| {
            let split = Split::new(format, block, files)?;
            let FileBlock { file, header, block } = &split.block;
            let own = format.infer(header, block, &split.rows, *file);
            Ok((own.map_err(|error| error.in_file(&files[*file].name))?, split))
        };
        let mut blocks = Vec::new();
        for inferred in group.into_par_iter().map(infer_block).collect::<Vec<Result<_>>>() {
            let (own, split) = inferred?;
            format.merge(&mut stats, own);
            text_bytes += split.block.block.text.len() as u64;
            blocks.push(split);
        }
        if !speculation_failed {
            // An error may be due to types that are not final. Otherwise the second pass raises it again.
            speculative = Types::resolve(format, stats.clone(), files).ok().and_then(|types| {
                let mut output =
                    speculative.take().unwrap_or_else(|| Output::new(&types, files, stored_bytes, cache_entry));
                (output.matches(&types) && output.add(&types, &blocks, files).is_ok()).then_some(output)
            });
            speculation_failed = speculative.is_none();
        }
        Ok(())
    })?;
    format.check(&stats, files)?;
    let types = Types::resolve(format, stats, files)?;
    let output = match speculative.filter(|speculative| speculative.store.is_right_for(text_bytes)) {
        Some(speculative) => speculative,
        None => decode_all(&types, files, Output::new(&types, files, text_bytes, cache_entry))?,
    };
    for file in files {
        file.blob.check_unchanged().map_err(|error| error.in_file(&file.name))?;
    }
    output.totals.map_or(Ok(()), |totals| totals.check(files))?;
    output.store.finish(files, format.warnings(&types.stats, files), format.decimal_commas(&types.stats))
}

fn decode_all<'a, F: TextFormat>(types: &Types<F>, files: &[&FoundFile], mut output: Output<'a>) -> Result<Output<'a>> {
    for_each_group(types.format, files, |group| {
        let blocks: Vec<_> = group.into_par_iter().map(|block| Split::new(types.format, block, files)).collect();
        output.add(types, &blocks.into_iter().collect::<Result<Vec<_>>>()?, files)
    })?;
    Ok(output)
}

/// A block that has been split into rows.
struct Split<F: TextFormat> {
    block: FileBlock<F>,
    rows: F::Rows,
}

impl<F: TextFormat> Split<F> {
    fn new(format: &F, block: Result<FileBlock<F>>, files: &[&FoundFile]) -> Result<Self> {
        let block = block?;
        let rows = format
            .rows(&block.header, &block.block, block.file)
            .map_err(|error| error.in_file(&files[block.file].name))?;
        Ok(Self { block, rows })
    }
}

/// The resolved schema, with all else that decoding needs.
struct Types<'a, F: TextFormat> {
    format: &'a F,
    stats: F::TypeStats,
    schema: SchemaRef,
}

impl<'a, F: TextFormat> Types<'a, F> {
    fn resolve(format: &'a F, mut stats: F::TypeStats, files: &[&FoundFile]) -> Result<Self> {
        let schema = Arc::new(Schema::new(format.fields(&mut stats, files)?));
        if schema.fields().is_empty() {
            return Err(error!(Damaged, "the file is empty, or has no columns").in_file(&files[0].name));
        }
        Ok(Self { format, stats, schema })
    }
}

/// The rows decoded so far, all with the same types and choices.
struct Output<'a> {
    schema: SchemaRef,
    choices: Vec<bool>,
    store: RowStore<'a>,
    totals: Option<Totals>,
}

impl<'a> Output<'a> {
    fn new<F: TextFormat>(
        types: &Types<F>,
        files: &[&FoundFile],
        expected_bytes: u64,
        cache_entry: (&'a Cache, u64),
    ) -> Self {
        Self {
            schema: types.schema.clone(),
            choices: types.format.choices(&types.stats),
            store: RowStore::new(&types.schema, files.len(), expected_bytes, cache_entry),
            totals: types.format.totals(),
        }
    }

    fn matches<F: TextFormat>(&self, types: &Types<F>) -> bool {
        self.schema == types.schema && self.choices == types.format.choices(&types.stats)
    }

    fn add<F: TextFormat>(&mut self, types: &Types<F>, blocks: &[Split<F>], files: &[&FoundFile]) -> Result<()> {
        let decode = |Split { block, rows }: &Split<F>| {
            let batch = types.format.decode(&block.header, &block.block, rows, &types.stats, &self.schema)?;
            Ok((types.format.as_written(&block.header, &block.block, &types.stats, &batch)?, batch))
        };
        let batches: Vec<Result<_>> = blocks.par_iter().map(decode).collect();
        for (Split { block: FileBlock { file, block, .. }, .. }, batch) in blocks.iter().zip(batches) {
            let added = batch.and_then(|(written, batch)| {
                self.totals.iter_mut().try_for_each(|totals| totals.add(*file, &batch))?;
                written.iter().for_each(|written| self.store.add_written(*file, written));
                self.store.add(*file, batch, block.text.len() as u64)
            });
            added.map_err(|error| error.in_file(&files[*file].name))?;
        }
        Ok(())
    }
}
