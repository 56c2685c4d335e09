//! Makes one vector column of many numeric ones, so that a shuffled row is one copy and not one for each.

use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::ArrowNativeType;
use arrow::util::display::array_value_to_string;
use arrow_array::{Array, ArrayRef, FixedSizeListArray, Float64Array, RecordBatch, make_array};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, FieldRef, Schema};
use rayon::prelude::*;

use super::Step;
use crate::column::{ColumnPath, Names, innermost};
use crate::dataset::Dataset;
use crate::dataset::description::{listed, spelled};
use crate::dataset::items::{WhichLists, by_item};
use crate::dataset::nested::{ListLevel, leaf_paths, lifted, lifted_at};
use crate::error::{Result, bail, error};
use crate::memory::{Block, typed_mut};
use crate::source::fixed_bytes;
use crate::tensor::DType;

/// The rows that are written together stay in the cache while each column passes through them.
const TILE_BYTES: usize = 128 << 10;
/// The columns that are read together, so that a row is written several values at a time.
const COLUMNS_AT_ONCE: usize = 8;

impl Dataset {
    /// Replaces numeric columns by one vector column of `dtype`, in the order given. A path may hold `*`.
    ///
    /// Lists of one length give a list of vectors, in which a column that is no list is repeated. A vector among
    /// them adds all its values. A null float is NaN.
    ///
    /// ```
    /// let data = sheaf::Dataset::open("data/sales.parquet")?.stack("x", ["sales", "price"], sheaf::DType::Float32)?;
    /// assert_eq!(data.getitem(&(0..8).into())?.tensor::<f32>("x")?.shape(), [8, 2]);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn stack(
        &self,
        name: &str,
        columns: impl IntoIterator<Item = impl Into<ColumnPath>>,
        dtype: DType,
    ) -> Result<Self> {
        let element = dtype.storage();
        if DType::of_arrow(&element) != Some(dtype) || !element.is_numeric() {
            bail!(
                Type,
                "stack makes integers, float16, float32 or float64, but found {dtype}; a loader's cast gives other dtypes"
            );
        }
        let fields = self.outline().schema.fields();
        let (named, leaves) =
            (self.to_read(&columns.into_iter().map(Into::into).collect::<Vec<_>>(), "stack")?, leaf_paths(fields));
        let paths: Vec<Names> =
            named.iter().flat_map(|path| leaves.iter().filter(|leaf| leaf.starts_with(path))).cloned().collect();
        if paths.is_empty() {
            bail!(Value, "stack needs at least one column");
        }
        if !named.iter().any(|path| path == &[name]) {
            self.check_is_free(name, "stack")?;
        }
        let types: Vec<DataType> = paths.iter().map(|path| lifted_at(fields, path).data_type().clone()).collect();
        let widths = paths
            .iter()
            .zip(&types)
            .map(|(path, own)| width(own, &element).map_err(|error| error.in_column(path.join("."))));
        let width = i32::try_from(widths.sum::<Result<u64>>()?)
            .map_err(|_| error!(Limit, "a vector has at most {} values", i32::MAX))?;
        let vector = Field::new(name, DataType::new_fixed_size_list(element.clone(), width, true), true);
        let series = self.outline().series.as_ref();
        let stack = StackStep {
            made: WhichLists::Ragged.around(&types.iter().collect::<Vec<_>>(), &vector).into(),
            has_gaps: series.is_some_and(|series| series.grid.is_some()),
            paths,
            types,
            element,
            width: width as usize,
        };
        let stacked =
            self.outline().vocabularies.iter().filter(|(path, _)| stack.paths.contains(path) && path != &[name]);
        let stacked: Vec<_> = stacked.cloned().collect();
        let (mut outline, applied) = self.bind(stack)?;
        outline.vocabularies.extend(stacked);
        Ok(self.derive(outline, Arc::new(applied)))
    }
}

/// How many values a column of this type adds to a vector of `element`.
fn width(data_type: &DataType, element: &DataType) -> Result<u64> {
    let leaf = innermost(data_type);
    if !leaf.is_numeric() && !matches!(leaf, DataType::Boolean | DataType::Null) {
        let cure =
            if leaf.is_string() { "a vocabulary gives text codes" } else { "leave it out, or map it to numbers" };
        bail!(Type, "stack expects numbers, found {leaf}; {cure}");
    }
    if element.is_integer() && leaf.is_numeric() && !leaf.is_integer() {
        bail!(Type, "stack would cut {leaf} to {element}; choose a float dtype, or give the column an integer spec");
    }
    let (mut width, mut cell) = (1u64, WhichLists::Ragged.item_type(data_type));
    while let DataType::FixedSizeList(item, size) = cell {
        (width, cell) = (width.saturating_mul(size.unsigned_abs().into()), item.data_type());
    }
    Ok(width)
}

struct StackStep {
    paths: Vec<Names>,
    types: Vec<DataType>,
    made: FieldRef,
    element: DataType,
    width: usize,
    /// Whether time steps have been put in, which must stay null so that windows mask them.
    has_gaps: bool,
}

/// A column's values in the vector's type, `width` of them a row.
struct Lane {
    values: ArrayRef,
    width: usize,
}

impl StackStep {
    fn lane(&self, column: &ArrayRef) -> Result<Lane> {
        let mut values = column.clone();
        while let Some(level) = ListLevel::of(&values) {
            values = level.items()?;
        }
        let width = values.len().checked_div(column.len()).unwrap_or(0);
        let converted = cast(&values, &self.element)?;
        if converted.null_count() > values.logical_null_count() {
            let at = (0..values.len()).find(|&at| converted.is_null(at) && values.is_valid(at)).unwrap_or(0);
            let error = error!(
                Value,
                "expected a value that {} can hold, found {}",
                self.element,
                array_value_to_string(&values, at)?
            );
            return Err(error.at_row((at / width) as u64));
        }
        Ok(Lane { values: converted, width })
    }

    fn vectors(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let rows = columns[0].len();
        let lane =
            |(column, path): (&ArrayRef, &Names)| self.lane(column).map_err(|error| error.in_column(path.join(".")));
        let lanes = columns.iter().zip(&self.paths).map(lane).collect::<Result<Vec<_>>>()?;
        let filler = match self.element.is_floating() {
            true => Some(cast(&Float64Array::from(vec![f64::NAN]), &self.element)?),
            false => None,
        };
        let values = match self.element.primitive_width() {
            Some(1) => interleave::<u8>(&lanes, rows, filler.as_ref()),
            Some(2) => interleave::<u16>(&lanes, rows, filler.as_ref()),
            Some(4) => interleave::<u32>(&lanes, rows, filler.as_ref()),
            _ => interleave::<u64>(&lanes, rows, filler.as_ref()),
        }?;
        let nulls = filler.is_none().then(|| null_values(&lanes, rows, self.width)).flatten();
        let data = ArrayData::builder(self.element.clone()).len(rows * self.width).add_buffer(values).nulls(nulls);
        let item = Arc::new(Field::new_list_field(self.element.clone(), true));
        let gaps = self.has_gaps.then(|| null_rows(columns)).flatten();
        Ok(Arc::new(FixedSizeListArray::try_new_with_length(
            item,
            self.width as i32,
            make_array(data.build()?),
            gaps,
            rows,
        )?))
    }
}

fn raw<T: ArrowNativeType>(values: &ArrayRef) -> ScalarBuffer<T> {
    let data = values.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

/// The position in the vectors of each null.
fn null_places(lanes: &[Lane], width: usize, mut visit: impl FnMut(usize)) {
    let mut start = 0;
    for lane in lanes {
        if let Some(nulls) = lane.values.nulls() {
            (!nulls.inner()).set_indices().for_each(|at| visit(at / lane.width * width + start + at % lane.width));
        }
        start += lane.width;
    }
}

fn null_values(lanes: &[Lane], rows: usize, width: usize) -> Option<NullBuffer> {
    lanes.iter().any(|lane| lane.values.null_count() > 0).then(|| {
        let mut valid = BooleanBufferBuilder::new(rows * width);
        valid.append_n(rows * width, true);
        null_places(lanes, width, |place| valid.set_bit(place, false));
        NullBuffer::new(valid.finish())
    })
}

/// The rows in which every column is null.
fn null_rows(columns: &[ArrayRef]) -> Option<NullBuffer> {
    let any_valid = |valid: BooleanBuffer, column: &ArrayRef| Some(&valid | column.logical_nulls()?.inner());
    columns.iter().try_fold(BooleanBuffer::new_unset(columns[0].len()), any_valid).map(NullBuffer::new)
}

/// The values of all lanes, row by row, with the one value of `filler` in the place of nulls.
fn interleave<T: ArrowNativeType>(lanes: &[Lane], rows: usize, filler: Option<&ArrayRef>) -> Result<Buffer> {
    let width: usize = lanes.iter().map(|lane| lane.width).sum();
    let mut block = Block::recycled(rows * width * size_of::<T>())?;
    if width > 0 {
        let sources: Vec<(ScalarBuffer<T>, usize)> = lanes.iter().map(|lane| (raw(&lane.values), lane.width)).collect();
        let (out, tile_rows) = (typed_mut::<T>(&mut block), (TILE_BYTES / (width * size_of::<T>())).max(64));
        let tiles = out.par_chunks_mut(tile_rows * width).enumerate().with_min_len(16);
        tiles.for_each(|(tile, out)| write_tile(out, width, &sources, tile * tile_rows));
        if let Some(filler) = filler.map(|filler| raw::<T>(filler)[0]) {
            null_places(lanes, width, |place| out[place] = filler);
        }
    }
    Ok(block.freeze())
}

fn write_tile<T: ArrowNativeType>(out: &mut [T], width: usize, mut sources: &[(ScalarBuffer<T>, usize)], first: usize) {
    let (rows, mut start) = (out.len() / width, 0);
    while let Some(((values, own_width), rest)) = sources.split_first() {
        if let Some((several, rest)) = sources.split_first_chunk::<COLUMNS_AT_ONCE>()
            && several.iter().all(|(_, width)| *width == 1)
        {
            let columns: [&[T]; COLUMNS_AT_ONCE] = std::array::from_fn(|at| &several[at].0[first..][..rows]);
            for (row, out) in (0..rows).zip(out.chunks_exact_mut(width)) {
                out[start..start + COLUMNS_AT_ONCE].copy_from_slice(&columns.map(|column| column[row]));
            }
            (sources, start) = (rest, start + COLUMNS_AT_ONCE);
            continue;
        }
        let rows_out = out.chunks_exact_mut(width);
        match *own_width {
            0 => {}
            1 => rows_out.zip(&values[first..]).for_each(|(out, &value)| out[start] = value),
            own => rows_out
                .zip(values[first * own..].chunks(own))
                .for_each(|(out, values)| out[start..start + own].copy_from_slice(values)),
        }
        (sources, start) = (rest, start + own_width);
    }
}

impl Step for StackStep {
    fn describe(&self) -> String {
        format!("stack('{}', {})", self.made.name(), listed(&self.paths))
    }

    fn fingerprint(&self) -> Option<String> {
        let dtype = DType::of_arrow(&self.element)?;
        Some(format!("stack {} {} {dtype}", self.made.name(), spelled(&self.paths)))
    }

    fn reads(&self) -> Vec<ColumnPath> {
        self.paths.iter().cloned().map(Into::into).collect()
    }

    fn makes(&self, _read: &Schema) -> Result<Vec<Field>> {
        Ok(vec![self.made.as_ref().clone()])
    }

    fn removes(&self) -> Vec<ColumnPath> {
        self.reads()
    }

    fn apply(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let columns = self.paths.iter().map(|path| lifted(rows, path)).collect::<Result<Vec<_>>>()?;
        by_item(WhichLists::Ragged, (&self.paths, &columns), std::slice::from_ref(&self.made), &|items| {
            Ok(vec![self.vectors(items)?])
        })
    }

    fn growth(&self, _made: usize) -> Result<f64> {
        let in_lists = self.types.iter().filter(|own| WhichLists::Ragged.item_type(own) != *own);
        let read: u64 = in_lists.filter_map(|own| fixed_bytes(WhichLists::Ragged.item_type(own))).sum();
        Ok((self.width * self.element.primitive_width().unwrap_or(8)) as f64 / read.max(1) as f64)
    }

    fn is_itemwise(&self) -> bool {
        true
    }
}
