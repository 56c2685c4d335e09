//! Finds a file's separator.

use csv_nose::{Quote, SampleSize, Sniffer};

use crate::source::request::format::CsvOptions;

pub(super) const SEPARATORS: [u8; 4] = *b",;\t|";

/// How many rows are looked at.
pub(super) const SAMPLE_ROWS: usize = 100;

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub separator: u8,
    pub quotes: bool,
}

impl Dialect {
    pub fn sniff(start: &[u8], options: &CsvOptions) -> Self {
        Self { separator: options.separator.unwrap_or_else(|| sniff_separator(start)), quotes: !options.no_quotes }
    }
}

pub(super) fn sniff_separator(start: &[u8]) -> u8 {
    // The sniffer takes any character that recurs for a separator, even in a file of one column.
    let lines = start.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.trim_ascii().is_empty());
    let lines: Vec<&[u8]> = lines.take(SAMPLE_ROWS).collect();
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
