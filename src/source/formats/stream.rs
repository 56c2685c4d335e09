//! Imports Arrow data from another library.

use std::sync::Arc;

use arrow::compute::concat_batches;
use arrow_array::{Array, RecordBatch, RecordBatchReader};
use arrow_schema::SchemaRef;

use super::in_memory::InMemoryTable;
use super::ipc::IpcFile;
use super::spill::{MAX_HELD_BYTES, SECTION_BYTES, Spill, sections_of};
use super::spilled::SpilledTable;
use crate::error::{Result, error};
use crate::memory::{Arena, all_detached, detached};
use crate::panics::catch_decoder_panic;
use crate::source::digest::Digest;
use crate::source::rows::reader::FileReader;
use crate::source::schema::conform::conform;
use crate::source::schema::normal::normalize;
use crate::source::schema::size::decoded_bytes;
use crate::source::storage::cache::Cache;

/// A larger table is copied to a file, since it may be memory-mapped and larger than RAM.
const MAX_COPIED_BYTES: u64 = 1 << 30;

/// Reads `reader` to its end and copies the data, since its memory may belong to an array or file that is modified
/// later.
///
/// The batches of a `resident` table all exist at once. A stream's batches may reuse one buffer.
pub(in crate::source) fn drain(
    reader: Box<dyn RecordBatchReader + Send>,
    resident: bool,
    cache: &Cache,
) -> Result<Arc<dyn FileReader>> {
    let schema = reader.schema();
    let normal = Arc::new(normalize(&schema)?);
    let mut batches = each_batch(reader);
    if resident {
        return copy_table(batches.collect::<Result<_>>()?, schema, &normal, cache);
    }
    let mut held = Vec::new();
    let mut held_bytes = 0;
    while held_bytes <= MAX_HELD_BYTES {
        let Some(batch) = batches.next().transpose()? else {
            return Ok(Arc::new(InMemoryTable::new(schema, held)));
        };
        let batch = detached(&batch)?;
        held_bytes += decoded_bytes(&batch);
        held.push(batch);
    }
    let later = batches.map(|batch| detached(&batch?));
    Ok(Arc::new(spill(held.into_iter().map(Ok).chain(later), &normal, cache)?))
}

fn each_batch(mut reader: Box<dyn RecordBatchReader + Send>) -> impl Iterator<Item = Result<RecordBatch>> {
    let schema = reader.schema();
    let mut next = move || {
        let Some(batch) = catch_decoder_panic(|| Ok(reader.next().transpose()?))? else { return Ok(None) };
        if !batch.columns().iter().map(Array::data_type).eq(schema.fields().iter().map(|field| field.data_type())) {
            return Err(error!(Type, "a batch of the stream does not have the stream's schema"));
        }
        Ok(Some(batch))
    };
    std::iter::from_fn(move || next().transpose())
}

fn copy_table(
    batches: Vec<RecordBatch>,
    schema: SchemaRef,
    normal: &SchemaRef,
    cache: &Cache,
) -> Result<Arc<dyn FileReader>> {
    // Arrays imported through the C interface are not validated, so even measuring them may fail.
    let sizes: Vec<u64> = catch_decoder_panic(|| Ok(batches.iter().map(decoded_bytes).collect()))?;
    let total = sizes.iter().fold(0u64, |total, &size| total.saturating_add(size));
    if total <= MAX_COPIED_BYTES {
        return Ok(Arc::new(InMemoryTable::new(schema, all_detached(&batches, &Arena::new(total))?)));
    }
    batches.iter().try_for_each(validate)?;
    let pieces = batches.iter().zip(sizes).flat_map(|(batch, size)| sections_of(batch, size));
    let file = spill(pieces.map(Ok), normal, cache)?;
    Ok(Arc::new(SpilledTable::new(&InMemoryTable::new(schema, batches), file)))
}

fn validate(batch: &RecordBatch) -> Result<()> {
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let invalid = |cause| error!(Value, "the Arrow array is not valid: {cause}").in_column(field.name());
        catch_decoder_panic(|| column.to_data().validate_full().map_err(invalid))?;
    }
    Ok(())
}

fn spill(batches: impl Iterator<Item = Result<RecordBatch>>, schema: &SchemaRef, cache: &Cache) -> Result<IpcFile> {
    let mut spill = Spill::create(cache, None, schema)?;
    let mut digest = Digest::default();
    let mut waiting = Vec::new();
    let mut waiting_bytes = 0;
    for batch in batches {
        let batch = conform(&batch?, schema)?;
        digest.add(&batch);
        let bytes = decoded_bytes(&batch);
        if waiting_bytes + bytes > SECTION_BYTES {
            spill.write(&concat_batches(schema, &std::mem::take(&mut waiting))?)?;
            waiting_bytes = 0;
        }
        waiting_bytes += bytes;
        waiting.push(batch);
    }
    spill.write(&concat_batches(schema, &waiting)?)?;
    Ok(spill.into_file("")?.with_fingerprint(digest.finish()))
}
