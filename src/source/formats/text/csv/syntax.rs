//! Recognizes nulls, booleans, numbers and codes in the text of one cell.

use std::borrow::Cow;

use crate::source::formats::text::numbers::plain_number;
use crate::time_text::Moment;

/// The decimal marks, in the order that every pair of interpretations uses.
pub(super) const MARKS: [char; 2] = ['.', ','];

/// As [`str::trim`], and faster when there is nothing to trim.
#[inline(always)]
pub(super) fn trimmed(cell: &str) -> &str {
    let bytes = cell.as_bytes();
    let is_bare = bytes.first().is_some_and(u8::is_ascii_graphic) && bytes.last().is_some_and(u8::is_ascii_graphic);
    if is_bare { cell } else { cell.trim() }
}

/// Whether a cell means a missing number, date or boolean. In a text column, only an empty cell is null.
#[inline]
pub(crate) fn is_null(cell: &str) -> bool {
    const ERRORS: [&str; 6] = ["#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"];
    const NULLS: [&str; 16] =
        ["", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none", "\\n", "-", "--", "?"];
    matches!(cell.as_bytes(), [] | [b'n' | b'N' | b'#' | b'<' | b'-' | b'\\' | b'?' | b'.' | 0xe2, ..])
        && !cell.ends_with(|last: char| last.is_ascii_digit())
        && (NULLS.iter().chain(&ERRORS).any(|null| cell.eq_ignore_ascii_case(null)) || is_placeholder(cell))
}

/// Whether a cell is the dots or the dash that statistical tables print for a missing number.
pub(super) fn is_placeholder(cell: &str) -> bool {
    matches!(cell, "." | ".." | "..." | "\u{2026}" | "\u{2013}" | "\u{2014}")
}

pub(super) fn parse_bool(cell: &str) -> Option<bool> {
    [false, true].into_iter().find(|&value| cell.eq_ignore_ascii_case(if value { "true" } else { "false" }))
}

/// Whether a cell is a number or a date.
pub(super) fn is_value(cell: &str) -> bool {
    number_in(cell).is_some() || Moment::parse(cell).is_some()
}

/// Parses a number with either decimal mark.
pub(super) fn number_in(cell: &str) -> Option<f64> {
    let read = |cell: &str| MARKS.iter().find_map(|&mark| plain_number(cell, mark)?.parse().ok());
    read(cell).or_else(|| read(&Formatted::of(cell)?.number))
}

/// Rewrites a number in Rust's syntax, without its thousands separators and symbols.
pub(crate) fn unformatted_number(
    cell: &str,
    has_decimal_comma: bool,
    percent_as_fraction: bool,
) -> Option<Cow<'_, str>> {
    let mark = MARKS[usize::from(has_decimal_comma)];
    plain_number(cell, mark).or_else(|| Formatted::of(cell)?.plain(mark, percent_as_fraction).map(Into::into))
}

/// Whether a cell is an id or a code, such as `007`, `K1A 0B1` or `05db9a64`, and so not a typo among integers.
pub(super) fn is_code(cell: &str) -> bool {
    let has_only = |is_allowed: fn(&u8) -> bool| cell.as_bytes().iter().all(is_allowed);
    let is_capitals = has_only(|byte| matches!(byte, b'0'..=b'9' | b'A'..=b'Z' | b' ' | b'-' | b'/' | b'.'));
    let has_digit = cell.bytes().any(|byte| byte.is_ascii_digit());
    match cell.as_bytes() {
        [b'0', _, ..] if has_only(u8::is_ascii_digit) => true,
        _ if cell.len() >= 6 && has_only(u8::is_ascii_hexdigit) => true,
        [b'A'..=b'Z', ..] => is_capitals && has_digit,
        _ => is_capitals && has_digit && cell.len() >= 6 && !cell.contains(['.', ' ']),
    }
}

/// A number as a spreadsheet shows it: `$5`, `5%`, `(5)`, `5-`, or in the digits of another script.
pub(super) struct Formatted {
    /// The digits with their marks, after a minus sign if negative. It may still not be a valid number.
    pub number: String,
    pub currency: Option<char>,
    pub is_percent: bool,
}

impl Formatted {
    pub fn of(cell: &str) -> Option<Self> {
        if cell.len() > 100 || cell.starts_with(|first: char| first.is_ascii_alphabetic()) {
            return None;
        }
        let ascii: String = cell.chars().map(in_ascii).collect();
        let start = ascii.find(|c: char| c.is_ascii_digit() || MARKS.contains(&c))?;
        let end = ascii.rfind(|c: char| c.is_ascii_digit()).filter(|&last| last >= start)? + 1;
        let mut currency = None;
        let mut is_percent = false;
        let mut signs = [String::new(), String::new()];
        for (side, around) in [&ascii[..start], &ascii[end..]].into_iter().enumerate() {
            for c in around.chars().filter(|c| !c.is_whitespace()) {
                match c {
                    '$' | '\u{a2}'..='\u{a5}' | '\u{e3f}' | '\u{20a0}'..='\u{20bf}' if currency.is_none() => {
                        currency = Some(c)
                    }
                    '%' if side == 1 && !is_percent => is_percent = true,
                    _ => signs[side].push(c),
                }
            }
        }
        let sign = match signs.each_ref().map(String::as_str) {
            ["" | "+", ""] => "",
            ["-", ""] | ["", "-"] | ["(", ")"] => "-",
            _ => return None,
        };
        Some(Self { number: format!("{sign}{}", &ascii[start..end]), currency, is_percent })
    }

    /// The number in Rust's syntax. `mark` is the decimal mark.
    pub fn plain(&self, mark: char, percent_as_fraction: bool) -> Option<String> {
        let plain = plain_number(&self.number, mark)?;
        if !(self.is_percent && percent_as_fraction) {
            return Some(plain.into_owned());
        }
        // Dividing by 100 would round twice, so the exponent is lowered instead. It may not fit in an integer.
        let (mantissa, exponent) = plain.split_once(['e', 'E']).unwrap_or((&*plain, "0"));
        Some(format!("{mantissa}e{}", exponent.parse::<f64>().ok()? - 2.0))
    }
}

/// Maps full-width characters, and Arabic, Persian and Devanagari digits, to ASCII.
fn in_ascii(c: char) -> char {
    let moved = |from: char, to: u8| char::from((u32::from(c) - u32::from(from)) as u8 + to);
    match c {
        '\u{ff01}'..='\u{ff5e}' => moved('\u{ff01}', b'!'),
        '\u{660}'..='\u{669}' => moved('\u{660}', b'0'),
        '\u{6f0}'..='\u{6f9}' => moved('\u{6f0}', b'0'),
        '\u{966}'..='\u{96f}' => moved('\u{966}', b'0'),
        '\u{66b}' => '.',
        '\u{66c}' => ',',
        '\u{2212}' => '-',
        '\u{ffe5}' => '\u{a5}',
        other => other,
    }
}
