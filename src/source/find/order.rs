//! Sorts the files of a source.

use std::cmp::Ordering;

use super::choose::Chosen;
use super::names::split_digits;
use crate::source::digest::hash_all;
use crate::source::formats::table::Family;
use crate::source::request::format::Format;
use crate::source::request::options::SortFiles;
use crate::source::storage::listing::FoundFile;

/// Sorts the files of one folder or glob by number, if their order by name puts `part.10` before `part.2`.
///
/// Other files stay sorted by name, as in other libraries: digits in a hash or in an image's name imply no order.
pub(super) fn sort_numbered(at: &mut Chosen) {
    let files = &mut at.listing.files;
    if at.format.family() != Family::FilePerRow
        && files.windows(2).any(|pair| has_higher_number(&pair[0].path, &pair[1].path))
    {
        files.sort_by(|a, b| by_number(&a.path, &b.path));
    }
}

/// Sorts the files of all paths together, if `sort_files` is given.
pub(super) fn sort(files: &mut [(FoundFile, Format)], order: Option<SortFiles>) {
    if let Some(compare) = order.and_then(comparison) {
        files.sort_by(|(a, _), (b, _)| compare(&a.path, &b.path));
    }
}

/// Compares two paths in that order, unless it keeps the files as they were listed.
pub(in crate::source) fn comparison(order: SortFiles) -> Option<fn(&str, &str) -> Ordering> {
    match order {
        SortFiles::AsListed => None,
        SortFiles::Number => Some(|a, b| by_number(a, b).then(a.cmp(b))),
        SortFiles::Name => Some(|a, b| a.cmp(b)),
    }
}

/// A hash of the order, unless the files are sorted by name.
pub(super) fn order_hash(files: &[(FoundFile, Format)]) -> Option<u64> {
    let mut by_name: Vec<usize> = (0..files.len()).collect();
    by_name.sort_by_key(|&index| &files[index].0.path);
    (!by_name.is_sorted()).then(|| hash_all(by_name.into_iter().map(|index| index as u64)))
}

fn by_number(a: &str, b: &str) -> Ordering {
    sort_keys(a).cmp(sort_keys(b))
}

/// A sort key for each character or run of digits, by which numbers sort by value.
fn sort_keys(mut text: &str) -> impl Iterator<Item = (char, usize, &str)> {
    std::iter::from_fn(move || {
        let first = text.chars().next()?;
        if !first.is_ascii_digit() {
            text = &text[first.len_utf8()..];
            return Some((first, 0, ""));
        }
        let digits;
        (digits, text) = split_digits(text);
        let value = digits.trim_start_matches('0');
        Some(('0', value.len(), value))
    })
}

/// Whether the paths first differ in a number that is higher in `a`. Digits within a hash are not a number.
fn has_higher_number(a: &str, b: &str) -> bool {
    let words = |path| str::split(path, |c: char| !c.is_alphanumeric());
    let Some((a, b)) = words(a).zip(words(b)).find(|(a, b)| a != b) else { return false };
    let letters = |word| sort_keys(word).map(|(character, ..)| character);
    letters(a).eq(letters(b)) && by_number(a, b).is_gt()
}
