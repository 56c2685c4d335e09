//! Lists the cells of a decoded column with their positions in the batch, and decodes each into those positions.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::batch::BatchCounts;
use super::cells::{SourceOf, content, segment, should_mask};
use super::missing::fill_from_edges;
use super::place::{fill, place_mask};
use super::rows::Rows;
use super::trace::Trace;
use crate::decode::{Cell, CellPositions, Cells, ColumnDecoder, Motion};
use crate::error::{Error, Result, error};
use crate::layout::{BatchPicks, Column, Decoded, FillRule};
use crate::memory::{Block, typed, typed_mut};
use crate::random::Random;
use crate::tensor::{DType, Scalar, Tensor};

/// A salt that separates decoders' random draws from the epoch's other draws.
const DRAWS: u64 = u64::from_le_bytes(*b"pictures");

/// One decoded column, for the rows of one batch.
pub(super) struct DecodedColumn<'a> {
    rows: &'a Rows<'a>,
    column: &'a Column,
    decoded: &'a Decoded,
    pub trace: Trace,
}

/// The geometric transform applied to each pick's cells. None for a pick with no decoded cell.
pub(super) type Motions = Vec<Option<Arc<dyn Motion>>>;

/// The result of decoding one column of a batch.
#[derive(Default)]
pub(super) struct Written {
    /// In the order of the layout's outputs.
    pub tensors: Vec<Tensor>,
    /// For unpadded rows, the shape of the cell at each position, as stored in `ColumnExtents`.
    pub shapes: Vec<Option<Vec<usize>>>,
    pub motions: Motions,
}

/// Decodes `columns`, each given with its index. Views of one column are decoded together, and masks after their
/// images.
pub(super) fn write_all(
    columns: &[(usize, &DecodedColumn)],
    selection: &BatchPicks,
    source_of: SourceOf,
    counts: &mut BatchCounts,
    truncated: &mut Vec<bool>,
) -> Result<BTreeMap<usize, Written>> {
    let leader_of =
        |&(position, column): &(usize, &DecodedColumn)| Some(column.rows.layout.following(position)?.leader);
    let (first, last): (Vec<_>, Vec<_>) = columns.iter().copied().partition(|column| leader_of(column).is_none());
    let mut all: BTreeMap<usize, Written> = BTreeMap::new();
    for views in first.chunk_by(|one, other| one.1.has_cells_of(other.1)).chain(last.chunks(1)) {
        let motions = leader_of(&views[0]).map(|leader| all[&leader].motions.clone());
        let cell_lists = views.iter().map(|(_, view)| view.list()).collect::<Result<Vec<_>>>()?;
        let cells = views.iter().zip(&cell_lists);
        let cells: Vec<_> =
            cells.map(|((_, view), cell_list)| view.cells(cell_list, selection, source_of, motions.as_ref())).collect();
        let decoders = views.iter().map(|(_, view)| &*view.decoded.decoder);
        ColumnDecoder::decode_views(&Vec::from_iter(decoders.zip(&cells)))
            .map_err(|error| error.in_column(&views[0].1.decoded.name))?;
        for ((&(position, view), cell_list), cells) in views.iter().zip(cell_lists).zip(&cells) {
            let damaged = counts.damaged;
            all.insert(position, view.write(cell_list, cells, motions.as_ref(), selection, counts, truncated)?);
            // A damaged file counts once, however many views it has.
            counts.damaged = if position == views[0].0 { counts.damaged } else { damaged };
        }
    }
    Ok(all)
}

/// The cells that a batch contains.
struct CellList {
    /// Each cell's pick, and its index among the leaf's values.
    cells: Vec<(usize, usize)>,
    /// Each cell's output positions. Edge padding gives a cell several.
    positions: Vec<Vec<usize>>,
    mask: Block,
}

impl<'a> DecodedColumn<'a> {
    pub fn new(
        rows: &'a Rows<'a>,
        column: &'a Column,
        decoded: &'a Decoded,
        truncated: &mut Vec<bool>,
    ) -> Result<Self> {
        let trace = Trace::new(rows, column, least_bytes(decoded), truncated)?;
        Ok(Self { rows, column, decoded, trace })
    }

    /// A lower bound on the column's size.
    pub fn bytes(&self) -> usize {
        self.trace.cells().saturating_mul(least_bytes(self.decoded))
    }

    fn has_cells_of(&self, other: &Self) -> bool {
        let one = self.column;
        let other = other.column;
        one.reading == other.reading && one.rules == other.rules && one.missing == other.missing
    }

    /// `motions` are those of the image column that this column follows.
    fn cells<'c>(
        &'c self,
        cell_list: &CellList,
        selection: &BatchPicks,
        source_of: SourceOf,
        motions: Option<&'c Motions>,
    ) -> Cells<'c> {
        let decoder = &self.decoded.decoder;
        let picks = self.rows.picks;
        let keys = self.keys(selection);
        let cell = |&(pick, item): &(usize, usize)| {
            let location = self.rows.locations[pick];
            let view = &self.rows.chunks.views[self.column.reading][location.chunk];
            let step = || view.step_of(location.index, item).map(|step| step as u64);
            let root = decoder.roots.of_source(|| source_of(picks[pick].row, step()));
            Cell::new(content(self.rows.layout, self.rows.chunks, self.decoded, location.chunk, item), root, keys[pick])
                .within(segment(self.rows.layout, self.rows.chunks, self.decoded, location.chunk, item))
                .moved_by(motions.and_then(|motions| motions[pick].as_deref()))
        };
        Cells::new(cell_list.cells.iter().map(cell).collect(), &decoder.threads)
    }

    fn write(
        &self,
        CellList { cells: listed, positions, mut mask }: CellList,
        cells: &Cells,
        leader: Option<&Motions>,
        selection: &BatchPicks,
        counts: &mut BatchCounts,
        truncated: &mut Vec<bool>,
    ) -> Result<Written> {
        let decoder = &self.decoded.decoder;
        let picks = self.rows.picks;
        let mut is_masked = vec![false; listed.len()];
        let mut failed = |index: usize, error: Error| {
            let pick = picks[listed[index].0];
            let cell = &cells.as_slice()[index];
            let lacks_leader = leader.is_some() && cell.motion().is_none();
            if !lacks_leader && !should_mask(self.decoded, cell, &error) {
                return Err(error.at_row(pick.row));
            }
            is_masked[index] = true;
            for &position in &positions[index] {
                counts.damaged +=
                    u64::from(!lacks_leader && mask[position] == 1 && (pick.slot as usize) < selection.real);
                mask[position] = 0;
            }
            Ok(())
        };
        let mut shapes = vec![Vec::new(); listed.len()];
        // A mask is padded as its image is, even where the largest image has no mask.
        let sizes = leader.into_iter().flatten().flatten().map(|motion| motion.size());
        let size = sizes.reduce(|all, own| [all[0].max(own[0]), all[1].max(own[1])]);
        let in_batch = CellPositions {
            of_cells: &positions,
            count: self.trace.cells(),
            shape: size.as_ref().map(|size| &size[..]),
        };
        let arrays = decoder.decode(cells, &in_batch, &mut failed, &mut shapes);
        let mut arrays = arrays.map_err(|error| error.in_column(&self.decoded.name))?;
        self.fill_blanks(&mut arrays[0].1, &positions, &is_masked)?;
        counts.decoding += cells.time();
        for (_, &(pick, _)) in listed.iter().enumerate().filter(|(index, _)| cells.is_cut(*index)) {
            self.rows.mark_truncated(truncated, pick as _);
        }

        let mut outputs = Vec::new();
        for (array, (shape, values)) in decoder.outputs.arrays.iter().zip(arrays) {
            if array.is_mask() && array.dtype == DType::Bool {
                counts.positions += values.len() as u64;
                counts.filled += count_true(&values);
            }
            outputs.push(if array.is_per_row {
                let unmasked = (0..listed.len()).filter(|&index| !is_masked[index]);
                let unmasked = unmasked.map(|index| (listed[index].0, positions[index][0]));
                self.first_of_each_pick(unmasked, &values, &shape, array.dtype)?
            } else {
                Tensor::from_block(array.dtype, [&self.trace.shape[..], &shape].concat(), values)?
            });
        }
        let others = outputs.split_off(1);
        let mut tensors = outputs;
        if self.column.mask {
            tensors.push(Tensor::from_block(DType::Bool, self.trace.shape.clone(), mask)?);
        }
        if self.column.lengths {
            tensors.push(Tensor::new([self.rows.slots], &self.trace.lengths)?);
        }
        tensors.extend(others);

        let mut shapes_by_slot = Vec::new();
        if self.rows.layout.row_columns.is_some() {
            shapes_by_slot.resize(self.trace.cells(), None);
            for index in (0..listed.len()).filter(|&index| !is_masked[index]) {
                positions[index].iter().for_each(|&position| shapes_by_slot[position] = Some(shapes[index].clone()));
            }
        }
        Ok(Written { tensors, shapes: shapes_by_slot, motions: self.motions(&listed, cells)? })
    }

    /// Writes the decoder's fill value to the slots of the first array that no cell has written.
    fn fill_blanks(&self, values: &mut [u8], positions: &[Vec<usize>], is_masked: &[bool]) -> Result<()> {
        let outputs = &self.decoded.decoder.outputs;
        if outputs.fill == 0 || values.is_empty() {
            return Ok(());
        }
        let dtype = outputs.arrays[0].dtype;
        let element = Scalar::from(i32::from(outputs.fill)).to_bytes(dtype)?;
        let mut is_blank = vec![true; self.trace.cells()];
        for (positions, _) in positions.iter().zip(is_masked).filter(|(_, is_masked)| !**is_masked) {
            positions.iter().for_each(|&position| is_blank[position] = false);
        }
        let slot_bytes = values.len() / is_blank.len();
        for (slot, _) in values.chunks_exact_mut(slot_bytes).zip(is_blank).filter(|(_, is_blank)| *is_blank) {
            fill(slot, &element[..dtype.width()]);
        }
        Ok(())
    }

    fn motions(&self, listed: &[(usize, usize)], cells: &Cells) -> Result<Motions> {
        let mut motions: Motions = vec![None; self.rows.picks.len()];
        for (index, &(pick, _)) in listed.iter().enumerate() {
            if let Some(motion) = cells.motion(index)
                && !motions[pick].get_or_insert_with(|| motion.clone()).is_same(&**motion)
            {
                let error = error!(Value, "along needs the images of one row to have one size, and these differ");
                return Err(error.in_column(&self.decoded.name).at_row(self.rows.picks[pick].row));
            }
        }
        Ok(motions)
    }

    fn list(&self) -> Result<CellList> {
        let mut cells = Vec::new();
        let mut numbers = HashMap::new();
        // For each output position, the 1-based index of its cell.
        let mut owners = Block::zeroed(self.trace.cells() * size_of::<u64>())?;
        for run in &self.trace.runs {
            for (item, owner) in (run.start..).zip(&mut typed_mut::<u64>(&mut owners)[run.at..][..run.len]) {
                *owner = *numbers.entry((run.pick, item)).or_insert_with(|| {
                    cells.push((run.pick as usize, item));
                    cells.len() as u64
                });
            }
        }
        let mut mask = Block::recycled(self.trace.cells())?;
        place_mask(&self.trace.runs, 1, &mut mask);
        if let (FillRule::Edge, [_, .., steps]) = (self.column.missing, &self.trace.shape[..]) {
            fill_from_edges(&mut owners, &mut mask, *steps, 1);
        }
        let mut positions = vec![Vec::new(); cells.len()];
        for (position, &owner) in typed::<u64>(&owners).iter().enumerate().filter(|(_, owner)| **owner > 0) {
            positions[owner as usize - 1].push(position);
        }
        Ok(CellList { cells, positions, mask })
    }

    /// The random key of each pick.
    fn keys(&self, selection: &BatchPicks) -> Vec<u64> {
        let position = &selection.position;
        let mut keys = Vec::new();
        for segments in self.rows.picks.chunk_by(|a, b| a.slot == b.slot) {
            let row = position.rows.of(segments[0].slot as usize);
            let key =
                |segment| Random::keyed(&[position.seed, DRAWS, position.epoch, row, segment, self.decoded.key]).next();
            keys.extend((0..segments.len() as u64).map(key));
        }
        keys
    }

    /// The slot of each pick's first cell. `cells` yields each cell's pick and one of its positions in `values`.
    fn first_of_each_pick(
        &self,
        cells: impl DoubleEndedIterator<Item = (usize, usize)>,
        values: &[u8],
        slot: &[usize],
        dtype: DType,
    ) -> Result<Tensor> {
        let shape: Vec<usize> = [self.rows.slots].iter().chain(&self.rows.segments).chain(slot).copied().collect();
        let slot_bytes = slot.iter().product::<usize>() * dtype.width();
        let mut firsts = Block::zeroed(shape.iter().product::<usize>() * dtype.width())?;
        let picks = self.rows.runs(self.rows.segments);
        for (pick, position) in cells.rev() {
            firsts[picks[pick].at * slot_bytes..][..slot_bytes]
                .copy_from_slice(&values[position * slot_bytes..][..slot_bytes]);
        }
        Tensor::from_block(dtype, shape, firsts)
    }
}

/// Sums in 8 bits for as long as that cannot overflow, which vectorises best.
fn count_true(mask: &[u8]) -> u64 {
    mask.chunks(192).map(|block| u64::from(block.iter().sum::<u8>())).sum()
}

fn least_bytes(decoded: &Decoded) -> usize {
    let outputs = &decoded.decoder.outputs;
    outputs.cell_bytes(&outputs.least_shapes())
}
