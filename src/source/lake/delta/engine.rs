//! A read-only engine for `delta_kernel`, over sheaf's own storage.

use std::collections::HashMap;
use std::io::Cursor;
use std::ops::Bound;
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use delta_kernel::arrow::json::ReaderBuilder;
use delta_kernel::engine::arrow_conversion::TryFromArrow;
use delta_kernel::engine::arrow_expression::ArrowEvaluationHandler;
use delta_kernel::engine::arrow_utils::{
    build_json_reorder_indices, fixup_json_read, fixup_parquet_read, json_arrow_schema, parquet_read_plan,
};
use delta_kernel::engine::{parse_json, reader_options};
use delta_kernel::schema::{SchemaRef, StructType};
use delta_kernel::{
    Engine, EngineData, EvaluationHandler, FileDataReadResultIterator, FileMeta, FileSize, FileSlice,
    FilteredEngineData, JsonHandler, KernelError, KernelResult, KernelResultIterator, KernelResultIteratorStatic,
    ParquetFooter, ParquetHandler, PredicateRef, StorageHandler,
};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::error::Result;
use crate::memory::lock;
use crate::memory::try_map;
use crate::source::lake::folder::TableFolder;
use crate::source::storage::listing::FoundFile;

/// The kernel knows every table by this URL, so it never has to parse a path or a store's scheme.
pub(super) const ROOT: &str = "table://root/";
const CHECKPOINT_BATCH_ROWS: usize = 8192;

pub(super) fn root() -> Url {
    Url::parse(ROOT).expect("it is a valid URL")
}

#[derive(Clone)]
pub(super) struct LogEngine(Arc<LogFiles>);

struct LogFiles {
    folder: Arc<TableFolder>,
    /// The kernel passes over the log twice, and many data files can share one file of deletion vectors.
    contents: Mutex<HashMap<Url, Arc<OnceLock<Result<Bytes>>>>>,
}

impl LogEngine {
    pub fn new(folder: Arc<TableFolder>) -> Self {
        Self(Arc::new(LogFiles { folder, contents: Mutex::default() }))
    }

    /// The highest version that a file of the log is named for.
    pub fn latest_commit(&self) -> u64 {
        let version = |path: &String| path.strip_prefix("_delta_log/")?.split('.').next()?.parse().ok();
        self.0.folder.listed().keys().filter_map(version).max().unwrap_or_default()
    }
}

impl Engine for LogEngine {
    fn evaluation_handler(&self) -> Arc<dyn EvaluationHandler> {
        Arc::new(ArrowEvaluationHandler {})
    }

    fn storage_handler(&self) -> Arc<dyn StorageHandler> {
        self.0.clone()
    }

    fn json_handler(&self) -> Arc<dyn JsonHandler> {
        self.0.clone()
    }

    fn parquet_handler(&self) -> Arc<dyn ParquetHandler> {
        self.0.clone()
    }
}

fn location_of(url: &Url) -> String {
    percent_decode_str(url.as_str().strip_prefix(ROOT).unwrap_or(url.as_str())).decode_utf8_lossy().into_owned()
}

fn file_meta(location: Url, file: &FoundFile) -> FileMeta {
    // Dates matter only for finding a version by its time.
    FileMeta::new(location, 0, file.blob.size())
}

fn read_only<T>() -> KernelResult<T> {
    Err(KernelError::unsupported("writing to a table"))
}

impl LogFiles {
    fn read(&self, url: &Url) -> Result<Bytes> {
        let slot = lock(&self.contents).entry(url.clone()).or_default().clone();
        slot.get_or_init(|| self.folder.read(&self.folder.find(&location_of(url))?)).clone()
    }

    /// Fetches the `files` concurrently, and parses each with `parse` when its turn comes.
    fn read_each<Batches>(
        &self,
        files: &[FileMeta],
        parse: impl Fn(Bytes, String) -> KernelResult<Batches> + Send + 'static,
    ) -> KernelResult<FileDataReadResultIterator>
    where
        Batches: Iterator<Item = KernelResult<Box<dyn EngineData>>> + Send + 'static,
    {
        let fetched = try_map(files, |file| Ok((self.read(&file.location)?, file.location.to_string())));
        let batches = move |(bytes, location)| -> FileDataReadResultIterator {
            match parse(bytes, location) {
                Ok(batches) => Box::new(batches),
                Err(error) => Box::new(std::iter::once(Err(error))),
            }
        };
        Ok(Box::new(fetched.map_err(KernelError::generic_err)?.into_iter().flat_map(batches)))
    }
}

impl StorageHandler for LogFiles {
    fn list_from(&self, path: &Url) -> KernelResult<KernelResultIteratorStatic<FileMeta>> {
        let after = location_of(path);
        let parent = &after[..after.rfind('/').map_or(0, |slash| slash + 1)];
        let later = self.folder.listed().range::<str, _>((Bound::Excluded(after.as_str()), Bound::Unbounded));
        let meta = |(path, file): (&String, &FoundFile)| {
            let mut url = root();
            url.path_segments_mut().expect("it has a path").pop_if_empty().extend(path.split('/'));
            Ok(file_meta(url, file))
        };
        let files: Vec<_> = later.take_while(|(path, _)| path.starts_with(parent)).map(meta).collect();
        Ok(Box::new(files.into_iter()))
    }

    fn read_files(&self, files: Vec<FileSlice>) -> KernelResult<KernelResultIteratorStatic<Bytes>> {
        let read = |(url, range): FileSlice| {
            // This hint only shortens a listing, which has been made already and may be older than the hint.
            if url.path().ends_with("/_last_checkpoint") {
                return Err(KernelError::file_not_found(url));
            }
            let bytes = self.read(&url).map_err(KernelError::generic_err)?;
            let within = |offset: u64| offset.min(bytes.len() as u64) as usize;
            Ok(range.map_or_else(|| bytes.clone(), |range| bytes.slice(within(range.start)..within(range.end))))
        };
        Ok(Box::new(files.into_iter().map(read).collect::<Vec<_>>().into_iter()))
    }

    fn head(&self, path: &Url) -> KernelResult<FileMeta> {
        Ok(file_meta(path.clone(), &self.folder.find(&location_of(path)).map_err(KernelError::generic_err)?))
    }

    fn copy_atomic(&self, _source: &Url, _destination: &Url) -> KernelResult<()> {
        read_only()
    }

    fn put(&self, _path: &Url, _data: Bytes, _overwrite: bool) -> KernelResult<()> {
        read_only()
    }

    fn delete(&self, _path: &Url) -> KernelResult<()> {
        read_only()
    }
}

impl JsonHandler for LogFiles {
    fn parse_json(&self, texts: Box<dyn EngineData>, schema: SchemaRef) -> KernelResult<Box<dyn EngineData>> {
        parse_json(texts, schema)
    }

    fn read_json_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        _predicate: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        let stored = Arc::new(json_arrow_schema(&schema)?);
        let order = Arc::new(build_json_reorder_indices(&schema)?);
        self.read_each(files, move |bytes, location| {
            let order = order.clone();
            let reader = ReaderBuilder::new(stored.clone()).with_coerce_primitive(true).build(Cursor::new(bytes))?;
            Ok(reader.map(move |batch| Ok(Box::new(fixup_json_read(batch?, &order, &location)?) as _)))
        })
    }

    fn write_json_file(
        &self,
        _path: &Url,
        _data: KernelResultIterator<'_, FilteredEngineData>,
        _overwrite: bool,
    ) -> KernelResult<FileSize> {
        read_only()
    }
}

impl ParquetHandler for LogFiles {
    fn read_parquet_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        _predicate: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        self.read_each(files, move |bytes, location| {
            let schema = schema.clone();
            let metadata = ArrowReaderMetadata::load(&bytes, reader_options())?;
            let (order, projection) = parquet_read_plan(&schema, &metadata)?;
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, metadata)
                .with_projection(projection.unwrap_or_else(ProjectionMask::all))
                .with_batch_size(CHECKPOINT_BATCH_ROWS)
                .build()?;
            Ok(reader.map(move |batch| {
                Ok(Box::new(fixup_parquet_read(batch?, &order, None, Some(&location), Some(&schema))?) as _)
            }))
        })
    }

    fn read_parquet_footer(&self, file: &FileMeta) -> KernelResult<ParquetFooter> {
        let bytes = self.read(&file.location).map_err(KernelError::generic_err)?;
        let metadata = ArrowReaderMetadata::load(&bytes, reader_options())?;
        Ok(ParquetFooter { schema: Arc::new(StructType::try_from_arrow(metadata.schema().as_ref())?) })
    }

    fn write_parquet_file(
        &self,
        _location: Url,
        _data: KernelResultIteratorStatic<Box<dyn EngineData>>,
    ) -> KernelResult<FileSize> {
        read_only()
    }
}
