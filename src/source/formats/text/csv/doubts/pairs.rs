//! Cells such as `3,22`, which may be lists of labels as well as numbers with decimal commas.

/// So many fractions in a row are hardly larger than their whole parts by chance.
const MIN_RISING: u64 = 8;

/// What a column of numbers has of such cells.
#[derive(Clone, Default)]
pub struct Pairs {
    /// Whether a cell is not one or two plain whole numbers, as `-1,5` and `1,05` are not.
    has_other: bool,
    /// A bit for each number of digits after the comma, and the lowest for a cell with no comma.
    lengths: u32,
    has_last_zero: bool,
    has_falling: bool,
    count: u64,
}

impl Pairs {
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

    /// Programs write fractions all of one length, or with no zero at the end. They often sort labels.
    pub fn may_be_lists(&self) -> bool {
        let are_sorted = self.count >= MIN_RISING && !self.has_falling && self.lengths & 1 == 1;
        !self.has_other && self.lengths.count_ones() > 1 && (self.has_last_zero || are_sorted)
    }
}
