//! Joins the innermost values of samples into one flat array.

use std::sync::Arc;

use arrow::array::NullBufferBuilder;
use arrow_array::{ArrayRef, LargeBinaryArray, LargeStringArray, NullArray};

use super::SampleValue;
use super::columns::Run;
use crate::DType;
use crate::error::{Error, Result, bail};
use crate::layout::check_batch_bytes;
use crate::memory::Block;
use crate::spec::arrow_values;
use crate::tensor::Converter;

pub(super) fn text(runs: &[Run]) -> ArrayRef {
    let text = runs.iter().map(|run| if let Run::One(SampleValue::Text(text)) = run { Some(text) } else { None });
    Arc::new(text.collect::<LargeStringArray>())
}

pub(super) fn bytes(runs: &[Run]) -> ArrayRef {
    let bytes = runs.iter().map(|run| if let Run::One(SampleValue::Bytes(bytes)) = run { Some(bytes) } else { None });
    Arc::new(bytes.collect::<LargeBinaryArray>())
}

/// The numbers in the dtype that holds them all, which is none if all are null. `fault` places an error at a run.
pub(super) fn numbers(runs: &[Run], fault: &dyn Fn(Error, usize) -> Error) -> Result<(ArrayRef, Option<DType>)> {
    let (mut scratch, mut common, mut len) = ([0; 8], None, 0);
    for (at, &run) in runs.iter().enumerate() {
        if let Some((dtype, _)) = elements(run, &mut scratch) {
            common = Some(widest(common.unwrap_or(dtype), dtype).map_err(|error| fault(error, at))?);
        }
        len += run.slots();
    }
    let Some(common) = common else { return Ok((Arc::new(NullArray::new(len)), None)) };

    let stored = if common == DType::BFloat16 { DType::Float32 } else { common };
    check_batch_bytes(len * stored.width())?;
    let (mut block, mut nulls) = (Block::recycled(len * stored.width())?, NullBufferBuilder::new(len));
    let mut rest = &mut block[..];
    for (at, &run) in runs.iter().enumerate() {
        let target = rest.split_off_mut(..run.slots() * stored.width()).expect("the slots were counted");
        match elements(run, &mut scratch) {
            Some((dtype, source)) => {
                convert(dtype, source, stored, target).map_err(|error| fault(error, at))?;
                nulls.append_n_non_nulls(run.slots());
            }
            None => {
                target.fill(0);
                nulls.append_null();
            }
        }
    }
    Ok((arrow_values(stored, block.freeze(), nulls.finish())?, Some(common)))
}

/// The dtype and the bytes of a run of numbers.
fn elements<'a>(run: Run<'a>, scratch: &'a mut [u8; 8]) -> Option<(DType, &'a [u8])> {
    let dtype;
    (dtype, *scratch) = match run {
        Run::Parts { tensor, .. } => return Some((tensor.dtype(), tensor.buffer())),
        Run::One(SampleValue::Bool(flag)) => (DType::Bool, [u8::from(*flag); 8]),
        Run::One(SampleValue::Int(int)) => (DType::Int64, int.to_ne_bytes()),
        Run::One(SampleValue::Float(float)) => (DType::Float64, float.to_ne_bytes()),
        Run::One(_) => return None,
    };
    Some((dtype, &scratch[..dtype.width()]))
}

pub(super) fn convert(from: DType, source: &[u8], to: DType, target: &mut [u8]) -> Result<()> {
    let converter = Converter::new(from, to)?;
    match converter.run(source, target) {
        true => Ok(()),
        false => converter.misfit(source).map_or(Ok(()), |(_, error)| Err(error)),
    }
}

/// NumPy's promotion, except that `uint64` with a signed integer stays `uint64`, where NumPy would round to a float.
pub(super) fn widest(a: DType, b: DType) -> Result<DType> {
    if a == b {
        return Ok(a);
    }
    if a.is_time() || b.is_time() {
        bail!(Type, "expected {a}, like the values before it, found {b}");
    }
    let is_unsigned = |dtype| matches!(dtype, DType::UInt8 | DType::UInt16 | DType::UInt32 | DType::UInt64);
    let holds = |wide: DType, narrow: DType| match narrow {
        DType::Bool => true,
        _ if narrow.is_float() && !wide.is_float() => false,
        _ if is_unsigned(wide) && !is_unsigned(narrow) => false,
        _ => wide == narrow || wide.width() > narrow.width(),
    };
    let signed = [DType::Int16, DType::Int32, DType::Int64];
    let floats = [DType::Float32, DType::Float64];
    let (wider, last) =
        if a.is_float() || b.is_float() { (&floats[..], DType::Float64) } else { (&signed[..], DType::UInt64) };
    Ok([a, b].iter().chain(wider).copied().find(|&wide| holds(wide, a) && holds(wide, b)).unwrap_or(last))
}
