//! Cells such as `3,22`, which may be lists of labels or numbers with decimal commas.

/// The digits after the comma are unlikely to exceed those before it in this many cells by chance.
const MIN_RISING: u64 = 8;

/// Statistics of such cells in a numeric column.
#[derive(Clone, Default)]
pub struct CommaPairs {
    /// Whether a cell is anything but one or two plain integers, such as `-1,5` or `1,05`.
    has_other: bool,
    /// A bit for each number of digits after the comma, and the lowest for a cell with no comma.
    lengths: u32,
    has_last_zero: bool,
    has_falling: bool,
    count: u64,
}

impl CommaPairs {
    pub fn add(&mut self, cell: &str) {
        let label = |part: &str| part.parse::<u32>().ok().filter(|_| part == "0" || !part.starts_with(['0', '+']));
        match cell.split_once(',') {
            None if label(cell).is_some() => self.lengths |= 1,
            Some((first, second)) if label(first).and(label(second)).is_some() => {
                self.lengths |= 1 << second.len();
                self.has_last_zero |= second.ends_with('0');
                self.has_falling |= label(first) >= label(second);
                self.count += 1;
            }
            _ => self.has_other = true,
        }
    }

    pub fn merge(&mut self, later: Self) {
        self.has_other |= later.has_other;
        self.lengths |= later.lengths;
        self.has_last_zero |= later.has_last_zero;
        self.has_falling |= later.has_falling;
        self.count += later.count;
    }

    /// Programs write fractions with a fixed length or without trailing zeros, and they often sort labels.
    pub fn may_be_lists(&self) -> bool {
        let are_sorted = self.count >= MIN_RISING && !self.has_falling && self.lengths & 1 == 1;
        !self.has_other && self.lengths.count_ones() > 1 && (self.has_last_zero || are_sorted)
    }
}
