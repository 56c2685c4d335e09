//! One pass over a part's rows, as pieces ordered so that any consecutive pieces are spread evenly over the data.

use std::ops::Range;

use crate::layout::Partition;
use crate::random::Random;
use crate::ranges::share;
use crate::source::Section;

/// Consecutive rows of one section.
#[derive(Clone, Debug)]
pub(super) struct Piece {
    pub rows: Range<u64>,
    pub bytes: u64,
}

/// Pieces in sampling order. A position counts rows in that order.
pub(super) struct Pass {
    pub pieces: Vec<Piece>,
    positions: Partition,
}

impl Pass {
    /// The pass over `sections`, which start at row `first`. With no generator it is in file order.
    pub fn new(sections: &[Section], mut first: u64, piece_bytes: u64, random: Option<Random>) -> Self {
        let mut pieces = Vec::new();
        for section in sections {
            let count = ((section.bytes + piece_bytes / 2) / piece_bytes).clamp(1, section.rows);
            let cut = |index| share(section.rows, index, count);
            for rows in (0..count).map(|index| cut(index)..cut(index + 1)) {
                let bytes = share(section.bytes, rows.end - rows.start, section.rows);
                pieces.push(Piece { rows: first + rows.start..first + rows.end, bytes });
            }
            first += section.rows;
        }
        if let Some(random) = random {
            pieces = even_order(pieces.len(), random).map(|piece| pieces[piece].clone()).collect();
        }
        Self { positions: Partition::new(pieces.iter().map(|piece| piece.rows.end - piece.rows.start)), pieces }
    }

    /// The pieces at `positions`, with the first and last clipped to that range.
    pub fn slice(&self, positions: Range<u64>) -> impl Iterator<Item = Piece> {
        let (first, mut skip) = if positions.is_empty() { (0, 0) } else { self.positions.find(positions.start) };
        let mut left = positions.end - positions.start;
        self.pieces[first..].iter().map_while(move |Piece { rows, bytes }| {
            let start = rows.start + std::mem::take(&mut skip);
            let taken = left.min(rows.end - start);
            left -= taken;
            (taken > 0)
                .then(|| Piece { rows: start..start + taken, bytes: share(*bytes, taken, rows.end - rows.start) })
        })
    }
}

/// A random order of `0..len` in which any consecutive entries are spread evenly over the whole range.
///
/// The two halves alternate, and so do the halves of each half:
///
/// ```text
/// 0..8  ->  4..8 0..4 4..8 0..4 ...  ->  4..6 2..4 6..8 0..2 ...  ->  5 2 6 1 4 3 7 0
/// ```
fn even_order(len: usize, mut random: Random) -> impl Iterator<Item = usize> {
    let mut order = vec![0; len];
    let mut waiting = vec![(0..len, 0, 1)];
    while let Some((Range { start, end }, first, step)) = waiting.pop() {
        let larger = (end - start).div_ceil(2);
        let [leader, follower] = match end - start {
            0 => continue,
            1 => {
                order[first] = start;
                continue;
            }
            _ if random.below(2) == 0 => [start..start + larger, start + larger..end],
            _ => [end - larger..end, start..end - larger],
        };
        waiting.extend([(leader, first, 2 * step), (follower, first + step, 2 * step)]);
    }
    order.into_iter()
}
