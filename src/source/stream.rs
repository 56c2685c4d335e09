//! Takes in Arrow data that comes from another library.

use std::sync::Arc;

use arrow::compute::concat_batches;
use arrow_array::{Array, RecordBatch, RecordBatchReader};
use arrow_schema::SchemaRef;

use super::cache::Cache;
use super::conform::conform;
use super::digest::Digest;
use super::part::Part;
use super::resident::Resident;
use super::schema::normalize;
use super::size::decoded_bytes;
use super::spill::{MAX_HELD_BYTES, SECTION_BYTES, Spill};
use crate::error::{Result, error};
use crate::panics::catch_decoder_panic;

/// Reads `reader` to its end. What is not `resident` already goes to a file once it is large.
pub(super) fn drain(reader: Box<dyn RecordBatchReader + Send>, resident: bool, cache: &Cache) -> Result<Arc<dyn Part>> {
    let schema = reader.schema();
    let normal = Arc::new(normalize(&schema)?);
    let mut batches = reader.map(|batch| validated(batch?, &schema));
    let (mut held, mut held_bytes) = (Vec::new(), 0);
    while resident || held_bytes <= MAX_HELD_BYTES {
        let Some(batch) = catch_decoder_panic(|| batches.next().transpose())? else {
            return Ok(Arc::new(Resident::new(schema.clone(), held)));
        };
        held_bytes += decoded_bytes(&batch);
        held.push(batch);
    }
    catch_decoder_panic(|| spill(held.into_iter().map(Ok).chain(batches), &normal, cache))
}

/// Arrays that come over the C interface have had no check.
fn validated(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    if !batch.columns().iter().map(Array::data_type).eq(schema.fields().iter().map(|field| field.data_type())) {
        return Err(error!(Type, "a batch of the stream does not have the stream's schema"));
    }
    for (field, column) in schema.fields().iter().zip(batch.columns()) {
        let invalid = |cause| error!(Value, "the Arrow array is not valid: {cause}").in_column(field.name());
        column.to_data().validate_full().map_err(invalid)?;
    }
    Ok(batch)
}

fn spill(
    batches: impl Iterator<Item = Result<RecordBatch>>,
    schema: &SchemaRef,
    cache: &Cache,
) -> Result<Arc<dyn Part>> {
    let (mut spill, mut digest) = (Spill::create(cache, None, schema)?, Digest::default());
    let (mut waiting, mut waiting_bytes) = (Vec::new(), 0);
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
    Ok(Arc::new(spill.into_file("")?.with_fingerprint(digest.finish())))
}
