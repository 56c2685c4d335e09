//! Finds a file's separator.

use csv_nose::{Quote, SampleSize, Sniffer};
use memchr::memmem;

use crate::source::request::text_options::{CsvOptions, Separator};

pub(super) const SEPARATORS: [u8; 4] = *b",;\t|";

/// How many rows are looked at.
pub(super) const SAMPLE_ROWS: usize = 100;

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub separator: u8,
    /// Whether the separator stands twice between cells. No writer of such files quotes them.
    pub is_doubled: bool,
    pub quotes: bool,
}

impl Dialect {
    pub fn sniff(start: &[u8], options: &CsvOptions) -> Self {
        let (separator, is_doubled) = match options.separator {
            Some(Separator::Once(given)) => (given, false),
            Some(Separator::Twice(given)) => (given, true),
            Some(Separator::Spaces) => (b' ', false),
            None if has_double_colons(start) => (b':', true),
            None => (sniff_separator(start), false),
        };
        Self { separator, is_doubled, quotes: options.quotes != Some(false) && !is_doubled }
    }

    /// How many bytes stand between cells.
    pub fn separator_len(self) -> usize {
        1 + usize::from(self.is_doubled)
    }
}

fn first_lines(start: &[u8]) -> Vec<&[u8]> {
    let lines = start.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.trim_ascii().is_empty());
    lines.take(SAMPLE_ROWS).collect()
}

/// Whether rows are an id, `::` and more cells, as MovieLens' are. Names in code and IPv6 addresses have `::` too.
fn has_double_colons(start: &[u8]) -> bool {
    let cells = |line: &[u8]| memmem::find_iter(line, b"::").count() + 1;
    let is_row = |line: &&[u8]| {
        let digits = line.iter().take_while(|byte| byte.is_ascii_digit()).count();
        digits > 0 && line[digits..].starts_with(b"::")
    };
    let mut lines = first_lines(start);
    if lines.len() > 2 {
        // The last may be cut short.
        lines.pop();
    }
    let Some((first, rest)) = lines.split_first() else { return false };
    let has_usual = SEPARATORS.iter().any(|usual| lines.iter().all(|line| line.contains(usual)));
    // The first may be a header.
    !has_usual && cells(first) > 2 && if rest.is_empty() { is_row(first) } else { rest.iter().all(is_row) }
}

pub(super) fn sniff_separator(start: &[u8]) -> u8 {
    // The sniffer takes any character that recurs for a separator, even in a file of one column.
    let lines = first_lines(start);
    let count = |separator: &u8| lines.iter().filter(|line| line.contains(separator)).count();
    let in_first = |separator: &u8| lines.first().is_some_and(|first| first.contains(separator));
    let likely: Vec<u8> = SEPARATORS.into_iter().filter(|one| in_first(one) || 2 * count(one) > lines.len()).collect();
    // One that is in a title and in decimals, but not in the header between them, is no separator.
    let unbroken = |one: &&u8| lines.iter().skip_while(|line| !line.contains(one)).all(|line| line.contains(one));
    match (&likely[..], &likely.iter().filter(unbroken).collect::<Vec<_>>()[..]) {
        ([], _) => return b',',
        (&[only], _) | (_, &[&only]) => return only,
        _ => {}
    }
    let sniffed =
        Sniffer::new().sample_size(SampleSize::Records(SAMPLE_ROWS)).quote(Quote::Some(b'"')).sniff_bytes(start);
    let sniffed = sniffed.ok().map(|found| found.dialect.delimiter);
    // A header has no decimal commas and no prose, so a separator in every line beats one in most.
    let most = likely.iter().map(count).max();
    let best: Vec<u8> = likely.into_iter().filter(|one| Some(count(one)) == most || in_first(one)).collect();
    sniffed.filter(|sniffed| best.contains(sniffed)).or(best.iter().copied().rev().max_by_key(count)).unwrap_or(b',')
}
