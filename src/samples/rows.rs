//! Splits a batch into rows with no padding.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use serde_json::Value;

use super::SampleValue;
use crate::collate::{Batch, CELL, Extent, Values};
use crate::column::{field_at, item_field};
use crate::error::{Result, bail};
use crate::layout::Generated;
use crate::memory::Block;
use crate::source::is_json_text;
use crate::tensor::{DType, Scalar, Tensor};

impl Batch {
    /// Each row as a dict. Rows from an [`unpadded`](crate::LoaderBuilder::unpadded) loader have no padding.
    ///
    /// A list of numbers is a tensor, and a list of structs is a list of dicts. A chat's message has no null fields.
    ///
    /// ```
    /// use sheaf::{Dataset, Loader, SampleValue};
    ///
    /// let loader = Loader::builder(&Dataset::open("data/reviews.parquet")?).batch_size(8).unpadded().build()?;
    /// let rows = loader.iter()?.next().unwrap()?.to_rows()?;
    /// let SampleValue::Dict(first) = &rows[0] else { panic!() };
    /// assert!(rows.len() == 8 && first.iter().all(|(name, _)| name != "input_ids_mask"));
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn to_rows(&self) -> Result<Vec<SampleValue>> {
        let mut rows = vec![SampleValue::Dict(Vec::new()); self.num_rows()];
        for (index, (_, values)) in self.iter().enumerate() {
            let (path, output) = self.entry(index);
            if self.is_jagged(index) {
                bail!(Value, "'{}' is jagged, and has no axis of rows: build the loader unpadded", path.join("."));
            }
            if output.is_some_and(|output| self.layout.is_left_out_of_rows(output)) {
                continue;
            }
            let mut column = RowWriter { path, values, lists_around: &[], cell_shapes: &[], is_json: false };
            let extents = output.and_then(|output| self.describe(output, &mut column));
            for (at, row) in rows.iter_mut().enumerate() {
                let extent = extents.map_or(&CELL, |extents| &extents[at]);
                column.put(row, 0, 0, extent, column.row(at))?;
            }
        }
        rows.iter_mut().for_each(|row| drop_nulls_of_messages(row, false));
        Ok(rows)
    }

    /// Configures `writer` for an output. Returns each row's extent, or None if the rows have no padding to remove.
    fn describe<'a>(&'a self, output: usize, writer: &mut RowWriter<'a>) -> Option<&'a [Extent]> {
        let layout = &self.layout;
        let extents = self.extents.as_ref()?;
        let Some(column) = layout.column_of(output) else {
            layout.pack()?;
            return match layout.generated[output + layout.generated.len() - layout.outputs.len()] {
                Generated::SegmentIds | Generated::PositionIds => Some(&extents.positions),
                Generated::SegmentLengths | Generated::RowIndex | Generated::RowIndexMask => Some(&extents.segments),
                Generated::WindowStatistic | Generated::Anchor | Generated::RowMask => None,
            };
        };
        let own = extents.columns[column].as_ref()?;
        let lists_around = &layout.row_columns.as_ref()?[column].as_ref()?.lists_around;
        let leaf = &layout.readings[layout.columns[column].reading].leaf;
        let field = field_at(layout.wanted.fields(), &leaf.names);
        let mut levels = std::iter::successors(field, |list| item_field(list.data_type()));
        writer.is_json = levels.any(|field| is_json_text(field));
        let is_values = layout.columns[column].output == output;
        // A decoder's other arrays also have an axis for each list, and the lists around a struct must be unpacked.
        let is_in_lists = lists_around.iter().take(writer.path.len() - 1).any(|&lists| lists > 0);
        let has_axes = layout.outputs[output].shape.len() >= layout.columns[column].rules.len();
        let marks_coordinates = has_axes && layout.coordinates(column).is_some();
        if !(is_values || marks_coordinates || (is_in_lists && has_axes)) {
            return None;
        }
        writer.lists_around = lists_around;
        writer.cell_shapes = if is_values { &own.of_cells } else { &[] };
        Some(&own.of_rows)
    }
}

/// Puts one array of a batch into the rows.
struct RowWriter<'a> {
    path: &'a [String],
    values: &'a Values,
    lists_around: &'a [usize],
    cell_shapes: &'a [Option<Vec<usize>>],
    /// Whether the strings are JSON text, for values that have no common type.
    is_json: bool,
}

/// One item of an array: a row, or an item of a list in it.
#[derive(Clone, Copy)]
enum Cursor<'a> {
    /// `shape` is the item's own, and `at` counts the items of that shape before it.
    Numbers {
        tensor: &'a Tensor,
        shape: &'a [usize],
        at: usize,
    },
    Text {
        array: &'a dyn Array,
        at: usize,
    },
}

impl<'a> Cursor<'a> {
    fn item(self, number: usize) -> Self {
        match self {
            Self::Numbers { tensor, shape, at } => {
                Self::Numbers { tensor, shape: &shape[1..], at: at * shape[0] + number }
            }
            Self::Text { array, at } => {
                let lists = array.as_list::<i64>();
                Self::Text { array: lists.values(), at: lists.offsets()[at] as usize + number }
            }
        }
    }
}

impl<'a> RowWriter<'a> {
    fn row(&self, at: usize) -> Cursor<'a> {
        match self.values {
            Values::Tensor(tensor) => Cursor::Numbers { tensor, shape: &tensor.shape()[1..], at },
            Values::Text(text) => Cursor::Text { array: text, at },
        }
    }

    /// `target` is the value at the first `names` names of the path, with `lists` list levels still around its struct.
    fn put(&self, target: &mut SampleValue, names: usize, lists: usize, extent: &Extent, cursor: Cursor) -> Result<()> {
        if names == self.path.len() {
            *target = self.value(extent, cursor)?;
        } else if lists > 0 {
            let Some(extents) = extent.items() else { return Ok(()) };
            if *target == SampleValue::Null {
                *target = SampleValue::List(Vec::new());
            }
            let SampleValue::List(items) = target else { unreachable!("the fields of a struct are in the same lists") };
            items.resize(extents.len().max(items.len()), SampleValue::Null);
            for (number, (item, extent)) in items.iter_mut().zip(extents).enumerate() {
                self.put(item, names, lists - 1, extent, cursor.item(number))?;
            }
        } else if *extent != Extent::NullStruct(names) {
            if *target == SampleValue::Null {
                *target = SampleValue::Dict(Vec::new());
            }
            let SampleValue::Dict(entries) = target else {
                bail!(Value, "'{}' cannot be put in a row, whose '{}' is a list", self.path.join("."), self.path[0]);
            };
            let name = &self.path[names];
            let is_last = names + 1 == self.path.len();
            let known = if is_last { None } else { entries.iter().rposition(|(other, _)| other == name) };
            let at = known.unwrap_or_else(|| {
                entries.push((name.clone(), SampleValue::Null));
                entries.len() - 1
            });
            self.put(
                &mut entries[at].1,
                names + 1,
                self.lists_around.get(names).copied().unwrap_or(0),
                extent,
                cursor,
            )?;
        }
        Ok(())
    }

    fn value(&self, extent: &Extent, cursor: Cursor) -> Result<SampleValue> {
        let (tensor, shape, at) = match cursor {
            Cursor::Text { array, at } => return Ok(text(array, at, self.is_json)),
            Cursor::Numbers { tensor, shape, at } => (tensor, shape, at),
        };
        let Some(items) = extent.items() else {
            return match (extent, self.cell_shapes.get(at)) {
                (Extent::Null | Extent::NullStruct(_), _) | (_, Some(None)) => Ok(SampleValue::Null),
                (_, Some(Some(own))) if !own.is_empty() => unpadded(tensor, shape, at, own),
                _ => unpadded(tensor, shape, at, shape),
            };
        };
        // A null among floats has been filled with NaN.
        let is_cell = |item: &Extent| tensor.dtype().is_float() && matches!(item, Extent::Cell | Extent::Null);
        let is_array = match extent {
            Extent::List(all) => all.contains(&Extent::Cell) && all.iter().all(is_cell),
            _ => true,
        };
        if is_array && self.cell_shapes.is_empty() {
            return unpadded(tensor, shape, at, &[&[items.len()], &shape[1..]].concat());
        }
        let items = items.enumerate().map(|(number, item)| self.value(item, cursor.item(number)));
        items.collect::<Result<_>>().map(SampleValue::List)
    }
}

/// One item of `tensor` without its padding: a tensor of the shape `own`, or a scalar.
fn unpadded(tensor: &Tensor, shape: &[usize], at: usize, own: &[usize]) -> Result<SampleValue> {
    let dtype = tensor.dtype();
    let item_bytes = shape.iter().product::<usize>() * dtype.width();
    let item = &tensor.buffer()[at * item_bytes..][..item_bytes];
    if own.is_empty() && !dtype.is_time() {
        match Scalar::load(dtype, item) {
            Scalar::Int(flag) if dtype == DType::Bool => return Ok(SampleValue::Bool(flag != 0)),
            Scalar::Int(int) if let Ok(int) = int.try_into() => return Ok(SampleValue::Int(int)),
            Scalar::Float(float) => return Ok(SampleValue::Float(float)),
            Scalar::Int(_) => {}
        }
    }
    let mut block = Block::recycled(own.iter().product::<usize>() * dtype.width())?;
    copy_unpadded(item, shape, &mut block, own);
    Tensor::from_block(dtype, own, block).map(SampleValue::Tensor)
}

fn copy_unpadded(from: &[u8], shape: &[usize], to: &mut [u8], own: &[usize]) {
    if to.is_empty() || shape.get(1..) == own.get(1..) {
        return to.copy_from_slice(&from[..to.len()]);
    }
    let items = from.chunks_exact(from.len() / shape[0]).zip(to.chunks_exact_mut(to.len() / own[0]));
    items.for_each(|(from, to)| copy_unpadded(from, &shape[1..], to, &own[1..]));
}

fn text(array: &dyn Array, at: usize, is_json: bool) -> SampleValue {
    match array.data_type() {
        _ if array.is_null(at) => SampleValue::Null,
        DataType::LargeUtf8 => {
            let text = array.as_string::<i64>().value(at);
            let parsed = is_json.then(|| serde_json::from_str(text).ok()).flatten();
            parsed.map_or_else(|| SampleValue::Text(text.to_owned()), of_json)
        }
        DataType::LargeBinary => SampleValue::Bytes(array.as_binary::<i64>().value(at).to_owned()),
        _ => {
            let lists = array.as_list::<i64>();
            let items = lists.offsets()[at] as usize..lists.offsets()[at + 1] as usize;
            SampleValue::List(items.map(|item| text(lists.values(), item, is_json)).collect())
        }
    }
}

fn of_json(value: Value) -> SampleValue {
    match value {
        Value::Null => SampleValue::Null,
        Value::Bool(flag) => SampleValue::Bool(flag),
        Value::Number(number) if let Some(int) = number.as_i64() => SampleValue::Int(int),
        Value::Number(number) if let Some(int) = number.as_u64() => {
            Tensor::new([], &[int]).map_or(SampleValue::Float(int as f64), SampleValue::Tensor)
        }
        Value::Number(number) => SampleValue::Float(number.as_f64().unwrap_or(f64::NAN)),
        Value::String(text) => SampleValue::Text(text),
        Value::Array(items) => SampleValue::List(items.into_iter().map(of_json).collect()),
        Value::Object(entries) => {
            SampleValue::Dict(entries.into_iter().map(|(key, own)| (key, of_json(own))).collect())
        }
    }
}

/// A struct has the fields of all rows, and a chat template would mistake a part with `"image": None` for an image.
fn drop_nulls_of_messages(value: &mut SampleValue, is_in_message: bool) {
    match value {
        SampleValue::List(items) => {
            for item in items {
                let has =
                    |name: &str| matches!(&*item, SampleValue::Dict(all) if all.iter().any(|(key, _)| key == name));
                let is_message = has("role") && has("content");
                drop_nulls_of_messages(item, is_in_message || is_message);
            }
        }
        SampleValue::Dict(entries) => {
            entries.retain(|(key, own)| !is_in_message || *own != SampleValue::Null || key == "content");
            entries.iter_mut().for_each(|(_, own)| drop_nulls_of_messages(own, is_in_message));
        }
        _ => {}
    }
}
