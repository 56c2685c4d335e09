//! Gathers the rows that the epoch plan picks into padded, masked columns. It never chooses rows itself.

mod batch;
mod cells;
mod chunks;
mod contents;
mod coordinates;
mod decoded;
mod extents;
mod generated;
mod lengths;
mod missing;
mod numbers;
mod place;
mod record_batch;
mod records;
mod rows;
mod stored_padding;
mod text;
mod trace;
mod traces;
mod view;
mod window_scale;

use std::rc::Rc;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, SchemaRef};

pub(crate) use batch::BatchCounts;
pub use batch::{Batch, TensorView, Values};
pub(crate) use cells::{SourceOf, measure_cells, stamp_cells};
pub(crate) use chunks::Chunks;
use coordinates::CoordinateColumn;
use extents::Extents;
pub(crate) use extents::{CELL, Extent};
pub(crate) use missing::fill_from_edges;
use numbers::NumberColumn;
pub(crate) use place::{CellCopy, EDGE_COPY, Run, fill, place};
use rows::Rows;
use trace::Trace;
use traces::{ColumnTrace, Traces};

use crate::error::{Error, Result, bail};
use crate::layout::{BatchPicks, Cast, Column, Layout, Options, Padding, Role, check_batch_bytes};
use crate::type_name::type_name;

/// Collates Arrow rows that are already in memory into one padded batch.
///
/// ```
/// use std::sync::Arc;
/// use arrow_array::{ListArray, RecordBatch, types::Int32Type};
///
/// let rows = ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(1), Some(2)]), Some(vec![Some(3)])]);
/// let rows = RecordBatch::try_from_iter([("x", Arc::new(rows) as _)])?;
/// let batch = sheaf::Collate::new().pad(sheaf::Pad::new().fill(-1)).apply(&rows.schema(), &[rows])?;
/// assert_eq!(batch.tensor::<i32>("x")?.values(), [1, 2, 3, -1]);
/// assert_eq!(batch.tensor::<bool>("x_mask")?.values(), [true, true, true, false]);
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Collate(pub(crate) Options);

impl Collate {
    /// Pads every list with zeros on the right, and casts nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// How columns are padded.
    pub fn pad(self, padding: impl Into<Padding>) -> Self {
        Self(Options { padding: padding.into(), ..self.0 })
    }

    /// The dtypes that columns are cast to.
    pub fn cast(self, cast: Cast) -> Self {
        Self(Options { cast, ..self.0 })
    }

    /// All the rows of `chunks`, which have the types of `schema`, as one batch.
    ///
    /// A list of bools `x_mask` next to a list `x` is used as the mask of `x`.
    pub fn apply(&self, schema: &SchemaRef, chunks: &[RecordBatch]) -> Result<Batch> {
        let types =
            |schema: &SchemaRef| schema.fields().iter().map(|field| field.data_type().clone()).collect::<Vec<_>>();
        if let Some(odd) = chunks.iter().map(RecordBatch::schema_ref).find(|own| types(own) != types(schema)) {
            let [expected, found] = [schema, odd].map(|own| type_name(&DataType::Struct(own.fields().clone())));
            bail!(Type, "expected chunks of one schema, {expected}, found one of {found}");
        }
        let layout = Arc::new(Layout::new(schema, &Options { stored_masks: true, ..self.0.clone() })?);
        let chunks = Chunks::new(&layout, chunks)?;
        layout.check_rows(chunks.len())?;
        collate(&layout, &chunks, &BatchPicks::of_rows(0..chunks.len()), DatasetLookup::default())
    }
}

/// What collation may ask about the dataset that its chunks were read from. The default describes rows with no dataset.
#[derive(Clone, Copy)]
pub(crate) struct DatasetLookup<'a> {
    /// Maps a row of the chunks to its position in the dataset.
    pub position: &'a dyn Fn(u64) -> u64,
    pub source_of: SourceOf<'a>,
    /// Whether the column at a path contains the codes of a vocabulary.
    pub is_categorical: &'a dyn Fn(&[String]) -> bool,
}

impl Default for DatasetLookup<'_> {
    fn default() -> Self {
        Self { position: &|row| row, source_of: &|_, _| None, is_categorical: &|_| false }
    }
}

/// Collates the selected rows.
pub(crate) fn collate(
    layout: &Arc<Layout>,
    chunks: &Chunks,
    selection: &BatchPicks,
    dataset: DatasetLookup,
) -> Result<Batch> {
    layout.check_rows(selection.slots() as u64)?;
    let rows = Rows::new(layout, chunks, selection, dataset)?;
    let mut counts = BatchCounts { rows: selection.real as u64, ..BatchCounts::default() };
    let mut truncated = Vec::new();
    let mut bytes = layout.generated_bytes(rows.slots);

    // Compute every size and check it against the limit before allocating any values.
    let mut measured = Vec::with_capacity(layout.columns.len());
    for (column, earlier) in layout.columns.iter().zip(&chunks.same_trace_as) {
        let sized = match layout.coordinates(measured.len()) {
            Some(kind) => CoordinateColumn::new(&rows, column, kind, &mut truncated).map(MeasuredColumn::Coordinates),
            None => MeasuredColumn::new(&rows, column, earlier.map(|earlier| &measured[earlier]), &mut truncated),
        };
        let sized = sized.map_err(|error| error.in_column(layout.readings[column.reading].leaf.path()))?;
        bytes = bytes.saturating_add(sized.bytes());
        check_batch_bytes(bytes)?;
        if let Some(trace) = sized.trace().filter(|_| !column.rules.is_empty()) {
            counts.positions += trace.cells() as u64;
            counts.filled += trace.filled as u64;
        }
        measured.push(sized);
    }

    let trace = |&column: &usize| {
        ColumnTrace::new(&rows, &layout.columns[column], measured[column].trace().map(|trace| &trace.runs[..]))
    };
    let traces = (!layout.traced.is_empty())
        .then(|| Arc::new(Traces { picks: rows.picks.to_vec(), columns: layout.traced.iter().map(trace).collect() }));

    let cells = measured.iter().enumerate().filter_map(|(index, sized)| match sized {
        MeasuredColumn::Decoded(cells) => Some((index, cells)),
        _ => None,
    });
    let mut written =
        decoded::write_all(&Vec::from_iter(cells), selection, dataset.source_of, &mut counts, &mut truncated)?;

    let mut values = Vec::with_capacity(layout.outputs.len());
    let mut tensors = Vec::new();
    let mut scaled_masks = Vec::new();
    let mut extents = layout.row_columns.as_ref().map(|columns| Extents::new(&rows, columns));
    for (index, (column, sized)) in layout.columns.iter().zip(measured).enumerate() {
        match sized {
            MeasuredColumn::Text(size) => values.push(Values::Text(text::gather(&rows, column, size, &mut truncated)?)),
            MeasuredColumn::Traced(numbers, trace) => numbers.write(&trace, &mut tensors)?,
            MeasuredColumn::Scalars(numbers) => {
                if !numbers.gather(&mut tensors)? {
                    numbers.write(&numbers.trace(&mut truncated)?, &mut tensors)?;
                }
            }
            MeasuredColumn::Decoded(_) => {
                let written = written.entry(index).or_default();
                tensors.append(&mut written.tensors);
                if let Some(own) = extents.as_mut().and_then(|all| all.columns[index].as_mut()) {
                    own.of_cells = std::mem::take(&mut written.shapes);
                }
            }
            MeasuredColumn::Coordinates(numbers) => {
                let following = layout.following(index).expect("coordinates follow a column");
                numbers.write(following, &written[&following.leader].motions, &mut tensors)?
            }
        }
        if column.scaled_in.is_some() {
            scaled_masks.push((index, if column.mask { tensors[1].clone() } else { tensors.remove(1) }));
        }
        values.extend(tensors.drain(..).map(Values::Tensor));
    }
    for target in &layout.scaled_targets {
        let statistics = window_scale::scale(layout, target, &mut values, &scaled_masks)?;
        values.extend(statistics.map(Values::Tensor));
    }
    for &what in &layout.generated[2 * layout.scaled_targets.len()..] {
        values.push(Values::Tensor(generated::generate(what, &rows, selection.real)?));
    }
    cast_derived(&rows, &mut values)?;
    counts.truncated = truncated
        .iter()
        .zip(rows.picks)
        .filter(|(truncated, pick)| **truncated && (pick.slot as usize) < selection.real)
        .count() as u64;
    Ok(Batch {
        layout: layout.clone(),
        rows: rows.slots,
        values: values.into(),
        changed: None,
        extents: extents.map(Arc::new),
        traces,
        counts,
    })
}

/// Casts masks, decoded arrays and generated integers, which are built in their native dtypes since few are cast.
fn cast_derived(rows: &Rows, values: &mut [Values]) -> Result<()> {
    for (values, output) in values.iter_mut().zip(&rows.layout.outputs) {
        if let (Values::Tensor(tensor), Some(dtype)) = (values, output.dtype())
            && tensor.dtype() != dtype
        {
            let locate = |error: Error| {
                let fails_cast = |slot: usize| tensor.rows(slot..slot + 1).cast(dtype).is_err();
                let pick = rows.picks.iter().find(|pick| output.role == Role::Values && fails_cast(pick.slot as usize));
                pick.into_iter().fold(error.in_column(output.path.join(".")), |error, pick| error.at_row(pick.row))
            };
            *tensor = tensor.clone().cast(dtype).map_err(locate)?;
        }
    }
    Ok(())
}

/// One column of a batch, measured but not yet written.
enum MeasuredColumn<'a> {
    Scalars(NumberColumn<'a>),
    Traced(NumberColumn<'a>, Rc<Trace>),
    Text(text::TextSize),
    Decoded(decoded::DecodedColumn<'a>),
    Coordinates(CoordinateColumn<'a>),
}

impl<'a> MeasuredColumn<'a> {
    fn new(rows: &'a Rows<'a>, column: &'a Column, earlier: Option<&Self>, truncated: &mut Vec<bool>) -> Result<Self> {
        if let Some(cells) = &column.decoded {
            return decoded::DecodedColumn::new(rows, column, cells, truncated).map(Self::Decoded);
        }
        match NumberColumn::new(rows, column) {
            None => text::TextSize::of(rows, column, truncated).map(Self::Text),
            Some(numbers) if numbers.is_scalar() => Ok(Self::Scalars(numbers)),
            Some(numbers) if let Some(Self::Traced(_, trace)) = earlier => Ok(Self::Traced(numbers, trace.clone())),
            Some(numbers) => numbers.trace(truncated).map(|trace| Self::Traced(numbers, trace.into())),
        }
    }

    fn trace(&self) -> Option<&Trace> {
        match self {
            Self::Traced(_, trace) => Some(trace),
            Self::Decoded(cells) => Some(&cells.trace),
            Self::Coordinates(numbers) => Some(&numbers.trace),
            _ => None,
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Scalars(numbers) => numbers.scalar_bytes(),
            Self::Traced(numbers, trace) => trace.cells().saturating_mul(numbers.cell_bytes()),
            Self::Text(size) => size.bytes(),
            Self::Decoded(cells) => cells.bytes(),
            Self::Coordinates(numbers) => numbers.bytes(),
        }
    }
}
