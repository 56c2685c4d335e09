//! Writes a dataset's rows as one Parquet file, with its column metadata.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use ahash::AHashSet;
use arrow::compute::{CastOptions, cast_with_options};
use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_data::ArrayData;
use arrow_schema::{DataType, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use parquet::arrow::arrow_writer::{ArrowColumnWriter, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;

use super::Dataset;
use super::operator::Operator;
use super::ops::columns::Label;
use crate::column::{Names, item_field, with_item};
use crate::error::{Error, Result, bail, error};
use crate::meaning::Meaning;
use crate::memory::{Threads, try_map};
use crate::panics::catch_bug;
use crate::source::{Format, NOTE_PREFIX, WHOLE_SECONDS, decoded_bytes, expanded, table_containing};

/// A row group ends once it has this much decoded data, which bounds the memory of writing and of reading it again.
const ROW_GROUP_BYTES: u64 = 64 << 20;
/// A column of numbers with more distinct values than this, estimated from a sample of this size, has no dictionary.
const MAX_DICTIONARY_ENTRIES: usize = 1 << 16;
const SAMPLED_VALUES: usize = 1 << 12;

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(cause) if cause.is::<std::io::Error>() => error!(Io, "{cause}"),
            other => error!(Type, "the rows cannot be written as Parquet: {other}"),
        }
    }
}

impl Dataset {
    /// Streams the rows to a local Parquet file, with their vocabularies, scales and other column metadata.
    ///
    /// The write is atomic, and replaces any existing file. Overwriting a file that the dataset reads is an error,
    /// and so is a path inside a Delta or Iceberg table.
    ///
    /// ```
    /// let data = sheaf::Dataset::open("data/reviews.parquet")?.encode(["user.country"], &sheaf::Vocabulary::auto())?;
    /// let path = std::env::temp_dir().join(format!("reviews-{}.parquet", std::process::id()));
    /// data.write(&path)?;
    /// assert_eq!(sheaf::Dataset::open(&path)?.vocabulary()?, data.vocabulary()?);
    /// # std::fs::remove_file(path)?;
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        // A URL may contain a secret, so the error leaves it out.
        if path.to_string_lossy().contains("://") {
            bail!(Value, "write takes a local path; write the file there, and upload it");
        }
        let path = expanded(path);
        let named = |error: Error| error.in_file(path.display());
        self.check_target(&path).map_err(named)?;
        let folder = path.parent().filter(|own| !own.as_os_str().is_empty()).unwrap_or(Path::new("."));
        std::fs::create_dir_all(folder).map_err(|cause| named(cause.into()))?;
        // Datasets skip hidden files. `create_new` gives the file default permissions, unlike a temporary file's.
        let temporary =
            tempfile::Builder::new().prefix(".sheaf-").make_in(folder, |temporary| File::create_new(temporary));
        let temporary = temporary.map_err(|cause| named(cause.into()))?;
        Threads::shared()
            .run(|| catch_bug(|| write_rows(self.reader()?, &self.schema_with_notes()?, temporary.as_file())))?;
        let finished = temporary.as_file().sync_all().and_then(|()| temporary.persist(&path).map_err(|own| own.error));
        finished.map(drop).map_err(|cause| named(cause.into()))
    }

    fn check_target(&self, path: &Path) -> Result<()> {
        if path.is_dir() || path.file_name().is_none() || path.to_string_lossy().ends_with('/') {
            bail!(
                Value,
                "write creates one Parquet file, but this is a folder; pass a file name, such as data.parquet"
            );
        }
        // The rename would replace a device such as /dev/null, and reading the start of a pipe would block.
        if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            bail!(Value, "write would replace a device, a pipe or a socket; pass a file name, such as data.parquet");
        }
        if Format::of_file(path).is_some_and(|format| format != Format::Parquet) {
            bail!(Value, "write creates a Parquet file, but this suffix is for another format; use .parquet");
        }
        // The table would ignore a new file until a cleanup deletes it, and be damaged by a replaced one.
        if let Some(table) = table_containing(path) {
            bail!(
                Value,
                "write cannot change the Delta or Iceberg table '{}'; write to a path outside its folder",
                table.display()
            );
        }
        let Ok(target) = path.canonicalize() else { return Ok(()) };
        let is_read = self.fold(|_| false, &mut |data, inputs: Vec<bool>| {
            Ok(inputs.contains(&true) || matches!(data.operator(), Operator::Scan(own) if own.files.reads(&target)))
        })?;
        if is_read {
            bail!(Value, "write would overwrite a file that this dataset reads; write to another path");
        }
        // The dataset may read such a file through another library, as it does with h5py.
        if Format::of_file(path).is_none() && has_other_format(path) {
            bail!(Value, "write would overwrite a file that is not Parquet; write to a path that ends in .parquet");
        }
        Ok(())
    }

    /// The schema, with metadata for each column that has a vocabulary, a scale or ordered categories.
    fn schema_with_notes(&self) -> Result<SchemaRef> {
        let schema = self.schema();
        // This fits all vocabularies in one pass.
        self.vocabulary()?;
        let Label { classes, encoded, scaled } = Label::of_copy(self)?;
        let mut notes = std::collections::BTreeMap::<String, Label>::new();
        // The codes of a stacked column are stored in the stack.
        let storing_column = |path: &Names| {
            let contains_path = |field: &&FieldRef| Meaning::of(field).stacked.contains(&path.join("."));
            let own = schema.fields().find(&path[0]).map(|(_, field)| field);
            own.or_else(|| schema.fields().iter().find(contains_path)).map(|field| field.name().clone())
        };
        for (all, are_classes) in [(classes, true), (encoded, false)] {
            for (path, vocabulary) in all {
                let Some(column) = storing_column(&path) else { continue };
                let label = notes.entry(column).or_default();
                if are_classes { &mut label.classes } else { &mut label.encoded }.push((path, vocabulary));
            }
        }
        for (path, linear) in scaled {
            notes.entry(path[0].clone()).or_default().scaled.push((path, linear));
        }
        // The source's own metadata is dropped, since it describes the columns before any step.
        let mut metadata = arrow_schema::Metadata::default();
        for (column, label) in notes {
            let text = serde_json::to_string(&label)
                .map_err(|cause| error!(Bug, "a vocabulary cannot be written: {cause}"))?;
            metadata.insert(format!("{NOTE_PREFIX}{column}"), text);
        }
        Ok(Arc::new(Schema::new_with_metadata(self.fields_with_categories()?, metadata)))
    }

    /// A source with the vocabularies and scales that [`Self::write`] stored in its files.
    pub(super) fn with_notes(self) -> Result<Self> {
        let Operator::Scan(scanned) = self.operator() else { return Ok(self) };
        let mut all = Label::default();
        // A note that cannot be parsed is ignored, since another release may have written it.
        for own in scanned.files.notes().iter().filter_map(|text| serde_json::from_str::<Label>(text).ok()) {
            all.classes.extend(own.classes);
            all.encoded.extend(own.encoded);
            all.scaled.extend(own.scaled);
        }
        if all.is_empty() { Ok(self) } else { self.then(all) }
    }
}

/// Whether the file at `path` has contents that are not Parquet.
fn has_other_format(path: &Path) -> bool {
    let mut magic = [0; 4];
    File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic != *b"PAR1"
}

/// Parquet has no unit of seconds, and other tools would see such times as integers.
fn in_milliseconds(field: &FieldRef) -> FieldRef {
    let data_type = match (field.data_type(), item_field(field.data_type())) {
        (DataType::Timestamp(TimeUnit::Second, zone), _) => DataType::Timestamp(TimeUnit::Millisecond, zone.clone()),
        (DataType::Time32(TimeUnit::Second), _) => DataType::Time32(TimeUnit::Millisecond),
        (DataType::Struct(fields), _) => DataType::Struct(fields.iter().map(in_milliseconds).collect()),
        (list, Some(item)) => with_item(list, in_milliseconds(item)),
        _ => return field.clone(),
    };
    let mut metadata = field.metadata().clone();
    if data_type.is_temporal() {
        metadata.insert(WHOLE_SECONDS, "true");
    }
    Arc::new(field.as_ref().clone().with_data_type(data_type).with_metadata(metadata))
}

/// Adds, for each leaf of `data`, whether it has few enough distinct values for a dictionary, judging by a sample.
///
/// The writer would find that out by filling a dictionary in each row group, which takes longer than writing the values.
fn check_cardinality(data: &ArrayData, is_low: &mut Vec<bool>) {
    if data.data_type().is_nested() {
        return data.child_data().iter().for_each(|child| check_cardinality(child, is_low));
    }
    let Some(width) = data.data_type().primitive_width() else { return is_low.push(true) };
    let rows = (0..data.len()).step_by((data.len() / SAMPLED_VALUES).max(1)).filter(|&row| data.is_valid(row));
    let sample = Vec::from_iter(rows.map(|row| &data.buffers()[0][(data.offset() + row) * width..][..width]));
    let repeats = sample.len() - AHashSet::from_iter(&sample).len();
    // Among `n` draws of `k` values, about `n^2 / 2k` are repeats.
    is_low.push(sample.len().pow(2) <= 2 * MAX_DICTIONARY_ENTRIES * repeats);
}

fn write_rows(mut rows: impl RecordBatchReader + Send, schema: &SchemaRef, file: &File) -> Result<()> {
    let fields: Fields = schema.fields().iter().map(in_milliseconds).collect();
    let schema = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
    let columns = ArrowSchemaConverter::new().convert(&schema)?;
    let mut chunks = next_group(&mut rows)?;
    let mut has_dictionary = Vec::new();
    for column in chunks.iter().max_by_key(|chunk| chunk.num_rows()).map_or(&[][..], RecordBatch::columns) {
        check_cardinality(&column.to_data(), &mut has_dictionary);
    }
    let mut properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
    for (leaf, has_dictionary) in columns.columns().iter().zip(has_dictionary) {
        properties = properties.set_column_dictionary_enabled(leaf.path().clone(), has_dictionary);
    }
    let (mut writer, factory) =
        ArrowWriter::try_new(file, schema.clone(), Some(properties.build()))?.into_serialized_writer()?;
    let mut leaves_of_columns = vec![0; schema.fields().len()];
    (0..columns.num_columns()).for_each(|leaf| leaves_of_columns[columns.get_column_root_idx(leaf)] += 1);
    while !chunks.is_empty() {
        let mut leaves = factory.create_column_writers(writer.flushed_row_groups().len())?.into_iter();
        let by_column = leaves_of_columns.iter().map(|&count| leaves.by_ref().take(count).collect::<Vec<_>>());
        let encode = |(column, mut leaves): (usize, Vec<ArrowColumnWriter>)| {
            let field = schema.field(column);
            for chunk in &chunks {
                let strict = CastOptions { safe: false, ..Default::default() };
                let values = cast_with_options(chunk.column(column), field.data_type(), &strict);
                let values = values.map_err(|cause| Error::from(cause).in_column(field.name()))?;
                leaves.iter_mut().zip(&compute_leaves(field, &values)?).try_for_each(|(leaf, own)| leaf.write(own))?;
            }
            Ok(leaves.into_iter().map(ArrowColumnWriter::close).collect::<Result<Vec<_>, _>>()?)
        };
        let encoded = try_map(by_column.enumerate().collect::<Vec<_>>(), encode)?;
        chunks.clear();
        // Flush one row group to disk while the next is read.
        let store = || -> Result<()> {
            let mut group = writer.next_row_group()?;
            encoded.into_iter().flatten().try_for_each(|leaf| leaf.append_to_row_group(&mut group))?;
            group.close()?;
            Ok(file.sync_data()?)
        };
        let (next, stored) = rayon::join(|| next_group(&mut rows), store);
        chunks = stored.and(next)?;
    }
    Ok(writer.close().map(drop)?)
}

/// The chunks of the next row group, or none at the end.
fn next_group(rows: &mut impl RecordBatchReader) -> Result<Vec<RecordBatch>> {
    let mut chunks = Vec::new();
    let mut bytes = 0;
    while bytes < ROW_GROUP_BYTES
        && let Some(chunk) = rows.next().transpose()?
    {
        bytes += decoded_bytes(&chunk).max(chunk.num_rows() as u64);
        chunks.extend((chunk.num_rows() > 0).then_some(chunk));
    }
    Ok(chunks)
}
