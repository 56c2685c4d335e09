//! Writes a dataset's rows as one Parquet file, with what its columns mean.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{Schema, SchemaRef};
use parquet::arrow::arrow_writer::{ArrowColumnWriter, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, Type};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;

use super::Dataset;
use super::operator::Operator;
use super::ops::columns::Label;
use crate::column::Names;
use crate::error::{Error, Result, bail, error};
use crate::meaning::Meaning;
use crate::memory::{Threads, try_map};
use crate::panics::catch_bug;
use crate::source::{NOTE_PREFIX, decoded_bytes};

/// A row group ends once it has this much decoded data, which bounds the memory of writing and of reading it again.
const ROW_GROUP_BYTES: u64 = 64 << 20;

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(cause) if cause.is::<std::io::Error>() => error!(Io, "{cause}"),
            other => error!(Type, "the rows cannot be written as Parquet: {other}"),
        }
    }
}

impl Dataset {
    /// Streams its rows to a local Parquet file, with their vocabularies, scales and what else the columns mean.
    ///
    /// The file appears whole or not at all, in the place of any that was there. One that the dataset reads is refused.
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
        // A URL may hold a secret, so it is not named.
        if path.to_string_lossy().contains("://") {
            bail!(Value, "write takes a local path; write the file there, and upload it");
        }
        let path = match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(below), Some(home)) => home.join(below),
            _ => path.to_owned(),
        };
        let named = |error: Error| error.in_file(path.display());
        self.check_target(&path).map_err(named)?;
        let folder = path.parent().filter(|own| !own.as_os_str().is_empty()).unwrap_or(Path::new("."));
        std::fs::create_dir_all(folder).map_err(|cause| named(cause.into()))?;
        // Datasets pass over a name that starts with a dot. It gets the permissions of any new file.
        let draft = tempfile::Builder::new().prefix(".sheaf-").make_in(folder, |draft| File::create_new(draft));
        let draft = draft.map_err(|cause| named(cause.into()))?;
        Threads::shared().run(|| catch_bug(|| write_rows(self.reader()?, &self.noted()?, draft.as_file())))?;
        let finished = draft.as_file().sync_all().and_then(|()| draft.persist(&path).map_err(|own| own.error));
        finished.map(drop).map_err(|cause| named(cause.into()))
    }

    fn check_target(&self, path: &Path) -> Result<()> {
        if path.is_dir() || path.file_name().is_none() || path.to_string_lossy().ends_with('/') {
            bail!(
                Value,
                "write makes one Parquet file, and this is a folder; give the file's name, such as data.parquet"
            );
        }
        if crate::source::Format::of_file(path).is_some_and(|format| format != crate::source::Format::Parquet) {
            bail!(Value, "write makes a Parquet file, and this name is of another format; end it in .parquet");
        }
        let Ok(target) = path.canonicalize() else { return Ok(()) };
        let is_read = self.fold(|_| false, &mut |data, inputs: Vec<bool>| {
            Ok(inputs.contains(&true) || matches!(data.operator(), Operator::Scan(own) if own.files.reads(&target)))
        })?;
        if is_read {
            bail!(Value, "write would overwrite a file that this dataset reads; write to another path");
        }
        Ok(())
    }

    /// Its schema, with a note for each column that has a vocabulary or a scale.
    fn noted(&self) -> Result<SchemaRef> {
        let schema = self.schema();
        // It counts the values of many columns in one pass.
        self.vocabulary()?;
        let Label { classes, encoded, scaled } = Label::of_copy(self)?;
        let mut notes = std::collections::BTreeMap::<String, Label>::new();
        // The codes of a column that was stacked lie in its stack.
        let holder = |path: &Names| {
            let holds = |field: &&Arc<arrow_schema::Field>| Meaning::of(field).stacked.contains(&path.join("."));
            let own = schema.fields().find(&path[0]).map(|(_, field)| field);
            own.or_else(|| schema.fields().iter().find(holds)).map(|field| field.name().clone())
        };
        for (all, are_classes) in [(classes, true), (encoded, false)] {
            for (path, vocabulary) in all {
                let Some(column) = holder(&path) else { continue };
                let label = notes.entry(column).or_default();
                if are_classes { &mut label.classes } else { &mut label.encoded }.push((path, vocabulary));
            }
        }
        for (path, linear) in scaled {
            notes.entry(path[0].clone()).or_default().scaled.push((path, linear));
        }
        // What the source's writer noted is of the columns as they were before any step.
        let mut metadata = arrow_schema::Metadata::default();
        for (column, label) in notes {
            let text = serde_json::to_string(&label)
                .map_err(|cause| error!(Bug, "a vocabulary cannot be written: {cause}"))?;
            metadata.insert(format!("{NOTE_PREFIX}{column}"), text);
        }
        Ok(Arc::new(Schema::new_with_metadata(schema.fields().clone(), metadata)))
    }

    /// A source with the vocabularies and scales that [`Self::write`] noted in its files.
    pub(super) fn with_notes(self) -> Result<Self> {
        let Operator::Scan(scanned) = self.operator() else { return Ok(self) };
        let mut all = Label::default();
        // A note that cannot be read means nothing, since another release may have written it.
        for own in scanned.files.notes().iter().filter_map(|text| serde_json::from_str::<Label>(text).ok()) {
            all.classes.extend(own.classes);
            all.encoded.extend(own.encoded);
            all.scaled.extend(own.scaled);
        }
        if all.is_empty() { Ok(self) } else { self.then(all) }
    }
}

fn write_rows(mut rows: impl RecordBatchReader, schema: &SchemaRef, file: &File) -> Result<()> {
    let columns = ArrowSchemaConverter::new().convert(schema)?;
    let mut properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
    // Floats seldom repeat, and finding that out costs most of the time of writing them.
    for leaf in columns.columns().iter().filter(|leaf| matches!(leaf.physical_type(), Type::FLOAT | Type::DOUBLE)) {
        properties = properties.set_column_dictionary_enabled(leaf.path().clone(), false);
    }
    let (mut writer, factory) =
        ArrowWriter::try_new(file, schema.clone(), Some(properties.build()))?.into_serialized_writer()?;
    let mut leaves_of_columns = vec![0; schema.fields().len()];
    (0..columns.num_columns()).for_each(|leaf| leaves_of_columns[columns.get_column_root_idx(leaf)] += 1);
    loop {
        let chunks = next_group(&mut rows)?;
        if chunks.is_empty() {
            return Ok(writer.close().map(drop)?);
        }
        let mut leaves = factory.create_column_writers(writer.flushed_row_groups().len())?.into_iter();
        let by_column = leaves_of_columns.iter().map(|&count| leaves.by_ref().take(count).collect::<Vec<_>>());
        let encode = |(column, mut leaves): (usize, Vec<ArrowColumnWriter>)| {
            for chunk in &chunks {
                let values = compute_leaves(schema.field(column), chunk.column(column))?;
                leaves.iter_mut().zip(&values).try_for_each(|(leaf, values)| leaf.write(values))?;
            }
            Ok(leaves.into_iter().map(ArrowColumnWriter::close).collect::<Result<Vec<_>, _>>()?)
        };
        let encoded = try_map(by_column.enumerate().collect::<Vec<_>>(), encode)?;
        let mut group = writer.next_row_group()?;
        encoded.into_iter().flatten().try_for_each(|leaf| leaf.append_to_row_group(&mut group))?;
        group.close()?;
    }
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
