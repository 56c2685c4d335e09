//! Puts files in order, and notices where the order by name is probably not meant.

use std::cmp::Ordering;

use super::names::split_digits;
use crate::source::digest::hash_all;
use crate::source::request::format::Format;
use crate::source::request::options::SortFiles;
use crate::source::storage::listing::Found;
use crate::warning::{Warning, WarningKind};

/// Sorts `files`, which are as listed. The warning is for those whose result depends on the order.
pub(super) fn sort(files: &mut [(Found, Format)], order: Option<SortFiles>) -> Option<Warning> {
    let listed_warning = files.windows(2).find(|pair| pair[0].0.path > pair[1].0.path).map(|pair| {
        let cause = format!("the list is sorted by name, so {} is read before {}", pair[1].0.name, pair[0].0.name);
        Warning::new(WarningKind::Files, cause, "pass sort_files=False to keep its order, or sort_files='name'")
    });
    match order {
        Some(SortFiles::AsListed) => {}
        Some(SortFiles::Number) => {
            files.sort_by(|(a, _), (b, _)| by_number(&a.path, &b.path).then(a.path.cmp(&b.path)))
        }
        Some(SortFiles::Name) | None => files.sort_by(|(a, _), (b, _)| a.path.cmp(&b.path)),
    }
    if order.is_some() {
        return None;
    }
    listed_warning.or_else(|| {
        // Pictures are samples, with no order among them.
        let is_amiss = |pair: &&[(Found, Format)]| {
            pair[0].1 != Format::Images && has_higher_number(&pair[0].0.path, &pair[1].0.path)
        };
        let pair = files.windows(2).find(is_amiss)?;
        let cause = format!("files are sorted by name, so {} is read before {}", pair[0].0.name, pair[1].0.name);
        Some(Warning::new(WarningKind::Files, cause, "pass sort_files='number', or sort_files='name' to keep this"))
    })
}

/// A hash of how the order departs from that by name, if it does.
pub(super) fn departure(files: &[(Found, Format)]) -> Option<u64> {
    let mut by_name: Vec<usize> = (0..files.len()).collect();
    by_name.sort_by_key(|&index| &files[index].0.path);
    (!by_name.is_sorted()).then(|| hash_all(by_name.into_iter().map(|index| index as u64)))
}

fn by_number(a: &str, b: &str) -> Ordering {
    pieces(a).cmp(pieces(b))
}

/// Each character, or run of digits, in a form that sorts by value.
fn pieces(mut text: &str) -> impl Iterator<Item = (char, usize, &str)> {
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

/// Whether the paths first differ in a number that is higher in `a`. Digits within a hash are no number.
fn has_higher_number(a: &str, b: &str) -> bool {
    let words = |path| str::split(path, |c: char| !c.is_alphanumeric());
    let Some((a, b)) = words(a).zip(words(b)).find(|(a, b)| a != b) else { return false };
    let letters = |word| pieces(word).map(|(character, ..)| character);
    letters(a).eq(letters(b)) && by_number(a, b).is_gt()
}
