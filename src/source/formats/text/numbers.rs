//! Numbers in text, and the type that fits all the numbers of a column.

use std::borrow::Cow;

use arrow_schema::DataType;

/// What has been seen among a column's numbers.
#[derive(Clone, Copy, Default)]
pub(super) struct Numbers {
    pub fraction: bool,
    negative: bool,
    past_int64: bool,
    past_uint64: bool,
    /// Whether an integer cannot be represented exactly as a float.
    inexact: bool,
}

impl Numbers {
    /// Records a valid number in Rust's syntax.
    #[inline]
    pub fn add(&mut self, number: &[u8]) {
        let digits = &number[usize::from(matches!(number, [b'-' | b'+', ..]))..];
        // Once there is a fraction, only a long integer can affect the type.
        if (self.fraction && digits.len() <= 15) || !digits.iter().all(u8::is_ascii_digit) {
            self.fraction = true;
            return;
        }
        self.negative |= number.starts_with(b"-");
        if digits.len() > 15 {
            self.add_long(str::from_utf8(number).unwrap_or_default());
        }
    }

    fn add_long(&mut self, integer: &str) {
        let digits = integer.trim_start_matches(['-', '+']);
        self.past_int64 |= integer.parse::<i64>().is_err();
        self.past_uint64 |= digits.parse::<u64>().is_err();
        if !self.inexact {
            let float: f64 = digits.parse().unwrap_or(f64::NAN);
            self.inexact = format!("{float:.0}") != digits && float.to_string() != digits;
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.fraction |= other.fraction;
        self.negative |= other.negative;
        self.past_int64 |= other.past_int64;
        self.past_uint64 |= other.past_uint64;
        self.inexact |= other.inexact;
    }

    /// The type that represents all the numbers without loss, if there is one.
    pub fn data_type(self) -> Option<DataType> {
        match self {
            Self { fraction: false, past_int64: false, .. } => Some(DataType::Int64),
            Self { fraction: false, past_uint64: false, negative: false, .. } => Some(DataType::UInt64),
            Self { inexact, .. } => (!inexact).then_some(DataType::Float64),
        }
    }
}

/// Rewrites a number in Rust's syntax. `mark` is the decimal mark. The other mark, a space or an apostrophe may
/// separate thousands. A cell with leading zeros, such as `007`, is not a number.
pub(super) fn plain_number(cell: &str, mark: char) -> Option<Cow<'_, str>> {
    let unsigned = cell.strip_prefix(['-', '+', '\u{2212}']).unwrap_or(cell);
    if !unsigned.starts_with(|first: char| first.is_ascii_digit() || first == mark) {
        let is_infinity = ["inf", "infinity"].iter().any(|name| unsigned.eq_ignore_ascii_case(name));
        return is_infinity.then(|| cell.replace('\u{2212}', "-").into());
    }
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let exponent = exponent.strip_prefix(['-', '+']).unwrap_or(exponent);
    let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
    let is_valid = is_digits(fraction) && is_digits(exponent) && !exponent.is_empty();
    if !is_valid || whole.len() + fraction.len() == 0 || (whole.len() > 1 && whole.starts_with('0')) {
        return None;
    }
    let Some(gap) = whole.chars().find(|c| !c.is_ascii_digit()) else {
        let is_plain = cell.is_ascii() && (mark == '.' || whole.len() == mantissa.len());
        return Some(if is_plain { cell.into() } else { cell.replace(',', ".").replace('\u{2212}', "-").into() });
    };
    let mut groups = whole.split(gap);
    let is_grouped = ",. '\u{a0}\u{202f}\u{2019}".contains(gap)
        && groups.next().is_some_and(|first| first.len() <= 3)
        && groups.all(|group| group.len() == 3 && is_digits(group));
    is_grouped.then(|| cell.replace(gap, "").replace(',', ".").replace('\u{2212}', "-").into())
}
