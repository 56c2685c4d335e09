//! Compiles a schema and the options into the columns of a batch, without reading any value.
//!
//! Sources, plans and collation are independent of each other, and communicate through the plain types here.

mod along;
mod cast;
mod compile;
mod decoded;
mod leaf;
mod measured;
mod offsets;
mod pack;
mod pad;
mod partition;
mod picks;
mod request;
mod sources;
mod unpadded;
mod unused_options;
mod window_scale;
mod windows;

use arrow_schema::SchemaRef;

pub(crate) use along::Following;
pub use cast::Cast;
pub(crate) use decoded::{CellFields, DecodeEntry, Decoded, Decoders, is_cell};
pub(crate) use leaf::Leaf;
pub(crate) use offsets::{Offsets, WindowPart};
pub use pack::{Overflow, Pack, Strategy};
pub(crate) use pad::{Axis, Fill, Holdout};
pub use pad::{Keep, Levels, Pad, Padding, Side};
pub(crate) use partition::Partition;
pub(crate) use picks::{BatchPicks, EpochPosition, Pick, RowPositions};
pub(crate) use sources::{nearest, path_in_batch, spanned_columns};
pub(crate) use unpadded::RowColumn;
pub(crate) use window_scale::ScaledTarget;
pub use window_scale::WindowScale;
pub(crate) use windows::Anchors;
pub use windows::{Sample, Windows};

use crate::column::{ColumnPath, Names};
use crate::error::{Result, bail};
use crate::limits::MAX_BATCH_BYTES;
use crate::spec::SpecType;
use crate::tensor::{Converter, DType};
use crate::tree::{Key, Tree};
use crate::warning::Warning;

/// The options that decide what a batch contains.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub padding: Padding,
    pub cast: Cast,
    pub form: Form,
    pub row_index: Option<String>,
    pub row_mask: bool,
    /// Treats a list of bools `x_mask` as the mask of the list `x`, as in single rows taken from a dataset.
    pub stored_masks: bool,
    /// The bfloat16 leaves, which Arrow can only store as float32.
    pub bfloat16: Vec<Names>,
    /// The leaves of dates that are stored as int64, which can hold NaT.
    pub dates: Vec<Names>,
    pub decode: Option<Decoders>,
    /// Whether the batches will be split into unpadded rows.
    pub unpadded: bool,
    /// The keys that transforms add, which `cast` may name.
    pub added_keys: Vec<Names>,
}

/// What one row of a batch is.
#[derive(Clone, Debug, Default)]
pub(crate) enum Form {
    #[default]
    Rows,
    /// Whole rows, batched by their length in the longest of these columns.
    Buckets(Vec<ColumnPath>),
    Windows(Windows),
    Packs(Pack),
}

/// Everything about a batch that does not depend on its rows.
#[derive(Debug)]
pub(crate) struct Layout {
    /// The columns that are read. Chunks have this schema.
    pub wanted: SchemaRef,
    pub form: Form,
    pub readings: Vec<Reading>,
    pub columns: Vec<Column>,
    pub followers: Vec<Following>,
    pub generated: Vec<Generated>,
    pub scaled_targets: Vec<ScaledTarget>,
    /// Whether a windowed list continues past the cut of `split_time`, so that windows must end with the first span.
    pub has_uncut_lists: bool,
    /// Each column's arrays in order, and then the generated arrays.
    pub outputs: Vec<Output>,
    /// The column whose lengths the plan needs.
    pub measured: Option<usize>,
    /// The other columns by which rows are bucketed.
    pub also_measured: Vec<usize>,
    /// The column that marks stored padding, which a pack omits.
    pub pack_mask: Option<usize>,
    /// If the batches are split into rows, how each column appears in a row. None for a window, which stays padded.
    pub row_columns: Option<Vec<Option<RowColumn>>>,
    /// The columns whose real cells a batch records, for transforms.
    pub traced: Vec<usize>,
    pub casts: cast::Casts,
    /// Warnings about options that have no effect.
    pub warnings: Vec<Warning>,
}

/// One way to read a leaf. Columns that read a leaf in the same way share a `Reading`.
#[derive(Debug)]
pub(crate) struct Reading {
    pub leaf: Leaf,
    /// The number of axes that are traversed. The fixed axes below them form a cell, which is copied whole.
    pub depth: usize,
    pub cell: Vec<usize>,
    /// Whether each element of a cell has its own null flag. Otherwise one null element makes the whole cell null.
    pub by_element: bool,
    pub mask_nan: bool,
}

impl Reading {
    pub fn cell_len(&self) -> usize {
        self.cell.iter().product()
    }

    /// The number of null flags, and of mask bytes, per cell.
    pub fn flags_per_cell(&self) -> usize {
        if self.by_element { self.cell_len() } else { 1 }
    }
}

/// How the values along one axis are positioned in a batch.
#[derive(Debug, PartialEq)]
pub(crate) enum Rule {
    Pad(Axis),
    /// Concatenated, with no padding.
    Jagged(Axis),
    Window {
        offsets: Offsets,
        known: bool,
    },
    /// A segment of a row, appended to the other segments in its packed row.
    Segment,
}

/// One leaf as it appears in a batch, with its mask, offsets and lengths.
#[derive(Debug)]
pub(crate) struct Column {
    pub reading: usize,
    /// One rule for each traversed axis.
    pub rules: Vec<Rule>,
    /// The index of the column's values among the outputs.
    pub output: usize,
    /// Converts the stored numbers. None if they are copied unchanged.
    pub converter: Option<Converter>,
    pub missing: FillRule,
    pub mask: bool,
    pub lengths: bool,
    pub blank_first: bool,
    /// Whether its window is only the text at the anchor, with no time axis.
    pub at_anchor: bool,
    pub decoded: Option<Decoded>,
    /// For a target whose windows are scaled, the float dtype in which it is gathered.
    pub scaled_in: Option<DType>,
}

impl Column {
    /// A column that is copied unchanged, with no mask, lengths or fill.
    fn new(reading: usize, rules: Vec<Rule>, output: usize) -> Self {
        Self {
            reading,
            rules,
            output,
            converter: None,
            missing: FillRule::Reject,
            mask: false,
            lengths: false,
            blank_first: false,
            at_anchor: false,
            decoded: None,
            scaled_in: None,
        }
    }

    /// Whether collation makes its mask. Scaling needs the mask even if the batch leaves it out.
    pub fn needs_mask(&self) -> bool {
        self.mask || self.scaled_in.is_some()
    }

    /// Whether the column has one number per row, and a null can only become a constant fill.
    pub fn is_scalar(&self, layout: &Layout) -> bool {
        let reading = &layout.readings[self.reading];
        let is_one = reading.depth == 0 && reading.cell_len() == 1 && layout.pack().is_none();
        is_one && matches!(reading.leaf.content, SpecType::Tensor(_)) && self.missing != FillRule::Edge
    }

    /// The axis along which a window or a segment runs.
    pub fn time_axis(&self) -> Option<usize> {
        self.rules.iter().position(|rule| matches!(rule, Rule::Window { .. } | Rule::Segment))
    }
}

/// How padding and nulls are filled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FillRule {
    /// One element's bytes.
    Fill([u8; 8]),
    Edge,
    Reject,
}

/// An array that comes from the plan, and not from a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Generated {
    /// The `_loc` or the `_scale` of a [`ScaledTarget`].
    WindowStatistic,
    Anchor,
    SegmentIds,
    PositionIds,
    SegmentLengths,
    RowIndex,
    RowIndexMask,
    RowMask,
}

/// One array of a batch.
#[derive(Debug)]
pub(crate) struct Output {
    pub path: Names,
    pub content: SpecType,
    /// The shape without the batch axis. A size is none if it varies between batches.
    pub shape: Vec<Option<usize>>,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Values,
    /// Flat values, with their offsets in the next output.
    Jagged,
    Mask,
    Integers,
}

impl Output {
    pub fn dtype(&self) -> Option<DType> {
        match self.content {
            SpecType::Tensor(dtype) => Some(dtype),
            _ => None,
        }
    }
}

impl Layout {
    pub fn anchors(&self) -> Option<&Anchors> {
        match &self.form {
            Form::Windows(windows) => Some(&windows.anchors),
            _ => None,
        }
    }

    pub fn pack(&self) -> Option<&Pack> {
        match &self.form {
            Form::Packs(pack) => Some(pack),
            _ => None,
        }
    }

    /// Whether a row is the same in every batch, because nothing in it is padded or decoded.
    pub fn has_unpadded_rows(&self) -> bool {
        matches!(self.form, Form::Rows) && self.columns.iter().all(|own| own.rules.is_empty() && own.decoded.is_none())
    }

    /// The bytes of a row whose lists and strings are empty.
    pub fn least_row_bytes(&self) -> usize {
        least_row_bytes(&self.outputs)
    }

    /// Rejects a batch of `rows` that exceeds the size limit even if its lists are empty.
    pub fn check_rows(&self, rows: u64) -> Result<()> {
        check_batch_bytes(self.least_row_bytes().max(1).saturating_mul(rows as usize))
    }

    /// The minimum size of the generated arrays for `rows` rows.
    pub fn generated_bytes(&self, rows: usize) -> usize {
        least_row_bytes(&self.outputs[self.outputs.len() - self.generated.len()..]).saturating_mul(rows)
    }
}

fn least_row_bytes(outputs: &[Output]) -> usize {
    let least = |output: &Output| {
        let width = if output.role == Role::Jagged { 0 } else { output.dtype().map_or(8, DType::width) };
        output.shape.iter().flatten().fold(width, |bytes, &size| bytes.saturating_mul(size))
    };
    outputs.iter().map(least).fold(0, usize::saturating_add)
}

pub(crate) fn check_batch_bytes(bytes: usize) -> Result<()> {
    if bytes > MAX_BATCH_BYTES {
        bail!(
            Limit,
            "a batch of {bytes} bytes or more exceeds the limit of 4 GiB: take fewer rows, or truncate them with max_length"
        );
    }
    Ok(())
}

impl<T> Tree<T> {
    /// Builds nested dicts from leaves. Their paths must be distinct, and none may be a prefix of another.
    pub(crate) fn nested<'a>(leaves: impl IntoIterator<Item = (&'a [String], T)>) -> Self {
        let mut root = Vec::new();
        for (path, leaf) in leaves {
            let (name, parents) = path.split_last().expect("a path has a name");
            let siblings = parents.iter().fold(&mut root, |entries: &mut Vec<(Key, Self)>, parent| {
                let key = Key::from(parent.as_str());
                let position = entries.iter().rposition(|(other, _)| *other == key).unwrap_or_else(|| {
                    entries.push((key, Self::Dict(Vec::new())));
                    entries.len() - 1
                });
                let Self::Dict(children) = &mut entries[position].1 else { unreachable!("a leaf has no children") };
                children
            });
            siblings.push((name.as_str().into(), Self::Leaf(leaf)));
        }
        Self::Dict(root)
    }
}
