//! What one cell may stand for, by how it is spelled.

use crate::source::formats::text::dates::Moment;
use crate::source::formats::text::numbers::plain_number;

/// The decimal marks, in the order of every pair here.
pub(super) const MARKS: [char; 2] = ['.', ','];

/// As [`str::trim`], and quick where there is nothing to do.
#[inline(always)]
pub(super) fn trimmed(cell: &str) -> &str {
    let bytes = cell.as_bytes();
    let is_bare = bytes.first().is_some_and(u8::is_ascii_graphic) && bytes.last().is_some_and(u8::is_ascii_graphic);
    if is_bare { cell } else { cell.trim() }
}

/// Whether a cell stands for a missing number, date or truth value. In text only an empty cell does.
#[inline]
pub(super) fn is_null(cell: &str) -> bool {
    const ERRORS: [&str; 6] = ["#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"];
    const NULLS: [&str; 16] =
        ["", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none", "\\n", "-", "--", "?"];
    matches!(cell.as_bytes(), [] | [b'n' | b'N' | b'#' | b'<' | b'-' | b'\\' | b'?', ..])
        && !cell.ends_with(|last: char| last.is_ascii_digit())
        && NULLS.iter().chain(&ERRORS).any(|null| cell.eq_ignore_ascii_case(null))
}

pub(super) fn truth(cell: &str) -> Option<bool> {
    [false, true].into_iter().find(|&value| cell.eq_ignore_ascii_case(if value { "true" } else { "false" }))
}

/// Whether a cell is a number or a date.
pub(super) fn is_value(cell: &str) -> bool {
    MARKS.iter().any(|&mark| plain_number(cell, mark).is_some()) || Moment::parse(cell).is_some()
}

/// Whether a cell that is no number is one such as `$5`, `5%`, `(5)`, `5-`, or a 5 of full width.
pub(super) fn is_dressed_number(cell: &str) -> bool {
    let is_of_number = |c: char| c.is_numeric() || "+-., \u{ff0b}\u{ff0c}\u{ff0d}\u{ff0e}\u{66b}\u{66c}".contains(c);
    let is_bracketed = cell.starts_with('(') && cell.ends_with(')') && !cell.contains(", ");
    let bare = cell.trim_matches(|c: char| "$€£¥₹%- \u{a0}".contains(c) || (is_bracketed && "()".contains(c)));
    (!cell.is_ascii() && cell.chars().all(is_of_number)) || MARKS.iter().any(|&mark| plain_number(bare, mark).is_some())
}
