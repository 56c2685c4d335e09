//! `sheaf batch`: runs an epoch.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use arrow::ipc::writer::FileWriter;
use arrow_array::RecordBatch;
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use super::data_flags::DataFlags;
use super::loader_flags::LoaderFlags;
use super::{EarlyExit, counted, json, note, positive, write_tree};
use crate::column::{innermost, item_field};
use crate::error::{Error, Result, error};
use crate::{Batch, Spec, Stats, Values};

#[derive(clap::Args)]
pub(super) struct RunEpoch {
    /// Print each batch's values as one line of JSON
    #[arg(long)]
    json: bool,
    /// Write each batch as an Arrow file to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Draw the first batch's images or spectrograms in this PNG file; stops there unless --json, --out or --limit is
    /// set
    #[cfg(any(feature = "audio", feature = "media"))]
    #[arg(long, value_name = "FILE", requires = "decode")]
    sheet: Option<PathBuf>,
    /// Stop after this many batches
    #[arg(long, value_name = "N", value_parser = positive)]
    limit: Option<usize>,
    /// The epoch to run
    #[arg(long, value_name = "N", default_value_t = 0)]
    epoch: u64,
    #[command(flatten)]
    data: DataFlags,
    #[command(flatten)]
    loader: LoaderFlags,
}

impl RunEpoch {
    pub fn run(self, out: &mut dyn Write) -> Result<(), EarlyExit> {
        let started = Instant::now();
        // JSON lines would garble a progress bar on the same terminal.
        let bar = if self.json && std::io::stdout().is_terminal() { ProgressBar::hidden() } else { spinner() };
        let data = self.data.open(self.loader.seed)?;
        let loader = self.loader.build(&data)?;
        if let Some(folder) = &self.out {
            prepare_folder(folder)?;
        }
        let epoch = loader.epoch(self.epoch)?;
        let limit = self.limit;
        #[cfg(any(feature = "audio", feature = "media"))]
        let limit = limit.or((self.sheet.is_some() && !self.json && self.out.is_none()).then_some(1));
        let count = epoch.len().min(limit.unwrap_or(usize::MAX));
        bar.set_length(count as u64);
        bar.set_style(style("{wide_bar} {human_pos}/{human_len} batches, {eta} left"));

        for (number, batch) in epoch.take(count).enumerate() {
            let batch = batch?;
            if self.json {
                json::write_batch(out, &grouped_by_parent(&batch))?;
                out.flush()?;
            } else if number == 0 {
                bar.suspend(|| describe(out, &batch).and_then(|()| out.flush()))?;
            }
            #[cfg(any(feature = "audio", feature = "media"))]
            if let Some(path) = self.sheet.as_deref().filter(|_| number == 0) {
                super::sheet::write_sheet(path, &batch).map_err(|error| error.in_file(path.display()))?;
            }
            if let Some(folder) = &self.out {
                let digits = count.to_string().len().max(6);
                let path = folder.join(format!("batch-{number:0digits$}.arrow"));
                save(&path, &batch.into()).map_err(|error| error.in_file(path.display()))?;
            }
            bar.inc(1);
        }
        bar.finish_and_clear();

        let stats = loader.stats();
        if !self.json {
            write_summary(out, &stats, started.elapsed())?;
        }
        let losses = [
            (stats.rows_cut, "row was truncated", "rows were truncated"),
            (stats.pictures_damaged, "cell is masked as damaged", "cells are masked as damaged"),
            (stats.series_left_out, "series is too short for a window", "series are too short for a window"),
        ];
        for (count, one, many) in losses.into_iter().filter(|(count, ..)| *count > 0) {
            match self.json {
                true => note(counted(count, one, many)),
                false => writeln!(out, "{}", counted(count, one, many))?,
            }
        }
        Ok(())
    }
}

/// Shows a spinner on the terminal until the returned bar is dropped.
pub(super) fn spinner() -> ProgressBar {
    let bar = ProgressBar::new_spinner()
        .with_style(style("{spinner} reading, {elapsed}"))
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid")
}

/// The arrays in the order of a nested dict. In a batch, a span or a transform can add a struct's field after others.
fn grouped_by_parent(batch: &Batch) -> Vec<(&[String], &Values)> {
    let mut arrays: Vec<_> = batch.iter().collect();
    let mut first_seen = HashMap::new();
    for (position, &(path, _)) in arrays.iter().enumerate() {
        for depth in 0..path.len() {
            first_seen.entry(&path[..=depth]).or_insert(position);
        }
    }
    arrays.sort_by_cached_key(|&(path, _)| Vec::from_iter((0..path.len()).map(|depth| first_seen[&path[..=depth]])));
    arrays
}

fn describe(out: &mut dyn Write, batch: &Batch) -> std::io::Result<()> {
    let shape = |values: &Values| match values {
        Values::Tensor(tensor) => Spec::of(tensor, 0).to_string(),
        Values::Text(text) => {
            let lists = std::iter::successors(item_field(text.data_type()), |item| item_field(item.data_type()));
            let element = if innermost(text.data_type()).is_string() { "str" } else { "bytes" };
            format!("{element}[{}{}]", text.len(), ", None".repeat(lists.count()))
        }
    };
    writeln!(out, "First batch")?;
    write_tree(
        out,
        &grouped_by_parent(batch).into_iter().map(|(path, values)| (path, vec![shape(values)])).collect::<Vec<_>>(),
    )?;
    writeln!(out)
}

fn write_summary(out: &mut dyn Write, stats: &Stats, elapsed: Duration) -> std::io::Result<()> {
    let rows = counted(stats.rows, "row", "rows");
    let batches = counted(stats.batches, "batch", "batches");
    let rate = HumanCount((stats.rows as f64 / elapsed.as_secs_f64()) as u64);
    let padding = if stats.padding > 0.0 { format!(", {:.1}% padding", 100.0 * stats.padding) } else { String::new() };
    writeln!(out, "{rows} in {batches}{padding}, {:.2} s: {rate} rows/s", elapsed.as_secs_f64())
}

/// Rejects a folder that contains batches from an earlier run, which would get mixed with the new ones.
fn prepare_folder(folder: &Path) -> Result<()> {
    let is_batch = |name: &str| name.starts_with("batch-") && name.ends_with(".arrow");
    let entries = fs::create_dir_all(folder).and_then(|()| fs::read_dir(folder));
    match entries.map(|entries| entries.flatten().any(|entry| is_batch(&entry.file_name().to_string_lossy()))) {
        Ok(false) => Ok(()),
        Ok(true) => Err(error!(Value, "this folder already contains batches; remove them or choose another --out")),
        Err(cause) => Err(Error::from(cause)),
    }
    .map_err(|error| error.in_file(folder.display()))
}

/// Writes to a temporary file and renames it, so an interrupted run never leaves a truncated batch.
fn save(path: &Path, batch: &RecordBatch) -> Result<()> {
    let temporary = path.with_extension("part");
    let mut writer = FileWriter::try_new_buffered(File::create(&temporary)?, batch.schema_ref())?;
    writer.write(batch)?;
    writer.into_inner()?.flush()?;
    Ok(fs::rename(temporary, path)?)
}
