//! The flags for dataset options.

use std::path::{Path, PathBuf};

use super::step_flags::StepFlags;
use super::{choice, given, keyed, number, parsed, variant};
use crate::error::{Result, error};
use crate::source::as_url;
use crate::{
    Dataset, DatasetBuilder, Duplicates, Every, Format, Missing, Round, SortFiles, Spec, SpecType, Vocabulary, Word,
};

#[derive(clap::Args)]
pub(super) struct DataFlags {
    /// Files, folders, globs or URLs
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// Read the source as a LeRobot dataset, with one row per episode
    #[cfg(feature = "media")]
    #[arg(long, help_heading = "Data", conflicts_with_all = ["format", "split", "sort_files"])]
    lerobot: bool,
    /// The indices of the episodes to keep
    #[cfg(feature = "media")]
    #[arg(long, help_heading = "Data", value_name = "NUMBERS", value_delimiter = ',', requires = "lerobot")]
    episodes: Option<Vec<i64>>,
    /// The columns to keep; NAME=PATH renames a column
    #[arg(long, help_heading = "Data", value_name = "PATHS", value_delimiter = ',')]
    columns: Vec<String>,
    /// Keep the rows that satisfy a SQL condition, such as "stars >= 4"
    #[arg(long = "where", help_heading = "Data", value_name = "CONDITION", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Cast and validate a column, such as state=float32[4] or stars=int8:1:5
    #[arg(long, help_heading = "Data", value_name = "PATH=DTYPE[SHAPE]:MIN:MAX", value_parser = |text: &str| keyed(text, spec))]
    spec: Vec<(String, Spec)>,
    /// Encode a categorical column as integer codes, using the listed values or else all of its values
    #[arg(long, help_heading = "Data", value_name = "PATH[=VALUES]")]
    vocabulary: Vec<String>,
    /// Reserve this many codes at the start of each vocabulary
    #[arg(long, help_heading = "Data", value_name = "N", requires = "vocabulary")]
    reserved: Option<u32>,
    /// The code for out-of-vocabulary values
    #[arg(long, help_heading = "Data", value_name = "CODE", requires = "vocabulary", allow_negative_numbers = true)]
    unknown: Option<i64>,
    /// Hash out-of-vocabulary values into this many codes
    #[arg(long, help_heading = "Data", value_name = "N", requires = "vocabulary")]
    buckets: Option<u32>,
    /// Keep only the values that occur at least this many times
    #[arg(long, help_heading = "Data", value_name = "N", requires = "vocabulary")]
    min_count: Option<u64>,
    /// Keep only the N most frequent values
    #[arg(long, help_heading = "Data", value_name = "N", requires = "vocabulary")]
    max_size: Option<usize>,
    /// Group the rows with the same keys into one row
    #[arg(long, help_heading = "Data", value_name = "PATHS", value_delimiter = ',')]
    group_by: Vec<String>,
    /// Sort the rows of each group; without --group-by, the whole table is one series
    #[arg(long, help_heading = "Data", value_name = "PATHS", value_delimiter = ',')]
    order_by: Vec<String>,
    /// Treat the whole table as one series, in file order
    #[arg(long, help_heading = "Data", conflicts_with = "group_by")]
    one_series: bool,
    /// The time step, such as 1d, 1b or 15min; missing steps are inserted. With row, each row is one step
    #[arg(long, help_heading = "Data", value_name = "INTERVAL", requires = "order_by")]
    every: Option<String>,
    /// How to handle rows with the same time: error, first, last, sum, mean or keep
    #[arg(long, help_heading = "Data", value_name = "RULE", requires = "order_by", value_parser = parsed::<Duplicates>)]
    duplicates: Option<Duplicates>,
    /// With down, move each time to the start of its --every interval
    #[arg(long, help_heading = "Data", value_name = "DIRECTION", requires = "every", value_parser = variant::<Round>)]
    round: Option<Round>,
    /// Columns that have one value per group
    #[arg(long = "static", help_heading = "Data", value_name = "PATHS", value_delimiter = ',')]
    constants: Vec<String>,
    /// parquet, arrow, json, csv, tsv, text, npy, tokens, webdataset, coco, images, audio or videos [default: from the
    /// file names]
    #[arg(long, help_heading = "Data", value_parser = parsed::<Format>)]
    format: Option<Format>,
    /// The split to read from a folder laid out like the Hugging Face Hub, such as train
    #[arg(long, help_heading = "Data", value_name = "NAME")]
    split: Option<String>,
    /// The config to use from a dataset card
    #[arg(long, help_heading = "Data", value_name = "NAME")]
    config: Option<String>,
    /// The version of a Delta table, or the snapshot id of an Iceberg table
    #[arg(long, help_heading = "Data", value_name = "N")]
    version: Option<i64>,
    /// The column names for CSV files that have no header
    #[arg(long, help_heading = "Data", value_name = "NAMES", value_delimiter = ',')]
    names: Option<Vec<String>>,
    /// Add a column of this name with each row's file path
    #[arg(long, help_heading = "Data", value_name = "NAME")]
    file_column: Option<String>,
    /// The file order: name, number (part.2 before part.10) or listed
    #[arg(long, help_heading = "Data", value_name = "ORDER", value_parser = sort_files)]
    sort_files: Option<SortFiles>,
    /// For a column missing from some files, or a key missing from a joined table: error or null
    #[arg(long, help_heading = "Data", value_parser = variant::<Missing>)]
    missing: Option<Missing>,
    /// A setting for the object store
    #[arg(long, help_heading = "Data", value_name = "KEY=VALUE", alias = "storage-options")]
    storage_option: Vec<String>,
    /// Cache the results of scans in this folder
    #[arg(long, help_heading = "Data", value_name = "DIR")]
    cache: Option<PathBuf>,
    #[command(flatten)]
    pub steps: StepFlags,
}

impl DataFlags {
    /// `seed` is the random seed for splits.
    pub fn open(&self, seed: u64) -> Result<Dataset> {
        let mut builder = self.source()?;
        builder = builder.group_by(self.group_by.clone()).static_columns(self.constants.clone());
        builder = if self.one_series { builder.one_series() } else { builder };
        builder = match self.every.as_deref() {
            Some("row") => builder.every_row(),
            every => given(builder, every.map(str::parse::<Every>).transpose()?, DatasetBuilder::every),
        };
        builder = given(builder, self.duplicates, DatasetBuilder::duplicates);
        builder = given(builder, self.round, DatasetBuilder::round);
        builder = given(builder, &self.columns, |builder, column| match column.split_once('=') {
            Some((name, path)) => builder.rename(name, path),
            None => builder.columns([column.as_str()]),
        });
        builder = given(builder, self.spec.clone(), |builder, (path, spec)| builder.spec(path, spec));
        builder = given(builder, self.order_by.clone(), DatasetBuilder::order_by);
        builder = given(builder, &self.filter, DatasetBuilder::filter);
        builder = given(builder, self.format, DatasetBuilder::format);
        builder = given(builder, &self.split, DatasetBuilder::split);
        builder = given(builder, &self.config, DatasetBuilder::config);
        builder = given(builder, self.version, DatasetBuilder::version);
        builder = given(builder, self.names.clone(), DatasetBuilder::names);
        builder = given(builder, &self.file_column, DatasetBuilder::file_column);
        builder = given(builder, self.sort_files, DatasetBuilder::sort_files);
        builder = given(builder, self.missing, DatasetBuilder::missing);
        builder = given(builder, &self.cache, DatasetBuilder::cache);
        for flag in &self.vocabulary {
            let (path, values) = flag.split_once('=').unwrap_or((flag, "auto"));
            let mut vocabulary = given(vocabulary(values), self.reserved, Vocabulary::reserved);
            vocabulary = given(vocabulary, self.buckets, Vocabulary::buckets);
            vocabulary = given(vocabulary, self.min_count, Vocabulary::min_count);
            vocabulary = given(vocabulary, self.max_size, Vocabulary::max_size);
            builder = builder.vocabulary(path, given(vocabulary, self.unknown, Vocabulary::unknown));
        }
        self.steps.apply(builder.open()?, |source| self.joined_table(source), self.missing, seed)
    }

    /// Validated here, because clap's error would echo a value that may be a secret.
    fn storage_options(&self) -> Result<Vec<(&str, &str)>> {
        let settings: Option<_> = self.storage_option.iter().map(|option| option.split_once('=')).collect();
        settings.ok_or_else(|| error!(Value, "--storage-option takes KEY=VALUE, but one has no '='"))
    }

    fn joined_table(&self, source: &Path) -> Result<DatasetBuilder> {
        let builder = given(Dataset::builder(source.to_path_buf()), &self.cache, DatasetBuilder::cache);
        let stores: Vec<_> = self.sources.iter().map(PathBuf::as_path).filter_map(store_of).collect();
        // Another kind of store would reject the sources' options, and another web server must not get their token.
        if !stores.is_empty() && store_of(source).is_some_and(|store| !stores.contains(&store)) {
            return Ok(builder);
        }
        Ok(given(builder, self.storage_options()?, |builder, (key, value)| builder.storage_option(key, value)))
    }

    fn source(&self) -> Result<DatasetBuilder> {
        let settings = self.storage_options()?;
        #[cfg(feature = "media")]
        if self.lerobot {
            use crate::LeRobot;
            let [root] = &self.sources[..] else { return Err(error!(Value, "--lerobot takes one folder or URL")) };
            let mut lerobot = given(LeRobot::new(root), self.episodes.clone(), LeRobot::episodes);
            lerobot = given(lerobot, settings, |lerobot, (key, value)| lerobot.storage_option(key, value));
            return Ok(given(lerobot, &self.cache, LeRobot::cache).open()?.with_options());
        }
        let builder = match &self.sources[..] {
            [only] => Dataset::builder(only),
            several => Dataset::builder(several.to_vec()),
        };
        Ok(given(builder, settings, |builder, (key, value)| builder.storage_option(key, value)))
    }
}

/// A URL's scheme, followed by its host if it is on a web server. None for a local path.
fn store_of(location: &Path) -> Option<String> {
    let url = as_url(location)?.to_ascii_lowercase();
    let (scheme, rest) = url.split_once("://")?;
    let host = rest.split('/').next().filter(|_| scheme.starts_with("http"));
    Some(format!("{scheme}://{}", host.unwrap_or_default()))
}

fn sort_files(text: &str) -> Result<SortFiles, String> {
    choice(text, &[("name", SortFiles::Name), ("number", SortFiles::Number), ("listed", SortFiles::AsListed)])
}

/// Parses the values as integers if all of them are unquoted integers, and otherwise as strings.
fn vocabulary(values: &str) -> Vocabulary {
    let unquoted =
        |value: &str| Word::from(value.strip_prefix('\'').and_then(|open| open.strip_suffix('\'')).unwrap_or(value));
    match values.split(',').map(|value| value.parse().map(Word::Int)).collect::<Result<Vec<_>, _>>() {
        _ if values == "auto" => Vocabulary::auto(),
        Ok(integers) => Vocabulary::new(integers),
        Err(_) => Vocabulary::new(values.split(',').map(unquoted)),
    }
}

fn spec(text: &str) -> Result<Spec, String> {
    let (array, bounds) = text.split_once(':').map_or((text, None), |(array, bounds)| (array, Some(bounds)));
    let (element, axes) = match array.strip_suffix(']').and_then(|open| open.rsplit_once('[')) {
        Some(parts) if array.parse::<SpecType>().is_err() => parts,
        _ => (array, ""),
    };
    let axis = |size: &str| if size.trim() == "None" { Ok(None) } else { parsed(size).map(Some) };
    let shape = axes.split_terminator(',').map(axis).collect::<Result<Vec<_>, _>>()?;
    let spec = Spec::ragged(shape, parsed::<SpecType>(element)?);
    let Some(bounds) = bounds else { return Ok(spec) };
    let (minimum, maximum) = bounds.split_once(':').ok_or("bounds are written :MIN:MAX")?;
    spec.between(number(minimum)?, number(maximum)?).map_err(|error| error.to_string())
}
