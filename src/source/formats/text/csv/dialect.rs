//! Detects a file's separator.

use csv_nose::{Quote, SampleSize, Sniffer};
use memchr::memmem;

use super::syntax::is_value;
use crate::source::request::text_options::{CsvOptions, Separator};

pub(super) const SEPARATORS: [u8; 4] = *b",;\t|";

/// The number of rows sampled.
pub(super) const SAMPLE_ROWS: usize = 100;

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub separator: u8,
    /// Whether the separator appears twice between cells. No writer of such files quotes cells.
    pub is_doubled: bool,
    /// Whether any run of spaces and tabs is one separator.
    pub is_aligned: bool,
    /// Whether a space follows each separator, and is not part of the next cell.
    pub is_padded: bool,
    pub quotes: bool,
    /// Whether a backslash within quotes makes the next quote or backslash plain text.
    pub escapes: bool,
}

impl Dialect {
    pub fn sniff(start: &[u8], options: &CsvOptions) -> Self {
        let mut lines = first_lines(start);
        if lines.len() > 2 && !start.ends_with(b"\n") {
            // The last line may be truncated.
            lines.pop();
        }
        let separator = match options.separator {
            Some(Separator::Once(b' ')) if aligned_cells(&lines).is_some() => Separator::Spaces,
            Some(given) => given,
            None if has_double_colons(&lines) => Separator::Twice(b':'),
            None if has_quoted_names_between_spaces(&lines) => Separator::Spaces,
            None => match with_decimal_commas(&lines).unwrap_or_else(|| sniff_separator(start)) {
                usual if is_one_column(start, &lines, usual, options) => Separator::Once(b','),
                usual if has_aligned_numbers(&lines, usual) => Separator::Spaces,
                usual => Separator::Once(usual),
            },
        };
        let is_doubled = matches!(separator, Separator::Twice(_));
        let quotes = options.quotes != Some(false) && !is_doubled;
        let escapes = options.backslash_escapes;
        let (Separator::Once(byte) | Separator::Twice(byte)) = separator else {
            return Self { separator: b' ', is_doubled, is_aligned: true, is_padded: false, quotes, escapes };
        };
        Self { separator: byte, is_doubled, is_aligned: false, is_padded: is_padded(&lines, byte), quotes, escapes }
    }

    #[inline(always)]
    pub fn separates(self, byte: u8) -> bool {
        byte == self.separator || (self.is_aligned && byte == b'\t')
    }

    /// The number of bytes between cells.
    pub fn separator_len(self) -> usize {
        1 + usize::from(self.is_doubled)
    }
}

fn first_lines(start: &[u8]) -> Vec<&[u8]> {
    let lines = start.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.trim_ascii().is_empty());
    lines.take(SAMPLE_ROWS).collect()
}

/// Whether rows are an id, `::` and more cells, as in MovieLens. Names in code and IPv6 addresses contain `::` too.
fn has_double_colons(lines: &[&[u8]]) -> bool {
    let cells = |line: &[u8]| memmem::find_iter(line, b"::").count() + 1;
    let is_row = |line: &&[u8]| {
        let digits = line.iter().take_while(|byte| byte.is_ascii_digit()).count();
        digits > 0 && line[digits..].starts_with(b"::")
    };
    let Some((first, rest)) = lines.split_first() else { return false };
    let has_usual = SEPARATORS.iter().any(|usual| lines.iter().all(|line| line.contains(usual)));
    // The first line may be a header.
    !has_usual && cells(first) > 2 && if rest.is_empty() { is_row(first) } else { rest.iter().all(is_row) }
}

/// Splits a line at the separators that are outside quotes.
fn cells_of(line: &[u8], separates: impl Fn(u8) -> bool) -> impl Iterator<Item = &[u8]> {
    let mut is_quoted = false;
    line.split(move |&byte| {
        is_quoted ^= byte == b'"';
        !is_quoted && separates(byte)
    })
}

/// Whether every row has a space after each separator. A header that was added by hand may have none.
fn is_padded(lines: &[&[u8]], separator: u8) -> bool {
    let has_padding = |line: &&[u8]| {
        let mut later = cells_of(line, |byte| byte == separator).skip(1).filter(|cell| !cell.is_empty()).peekable();
        later.peek().is_some() && later.all(|cell| cell.starts_with(b" "))
    };
    let rows: Vec<&[u8]> = lines.iter().copied().filter(|line| line.contains(&separator)).collect();
    separator != b' ' && rows.iter().filter(|row| has_padding(row)).count() > 1 && rows[1..].iter().all(has_padding)
}

/// The cells of each line except leading comments, if runs of spaces split every line into the same number.
fn aligned_cells<'a>(lines: &[&'a [u8]]) -> Option<Vec<Vec<&'a [u8]>>> {
    let cells = |line: &&'a [u8]| cells_of(line, |byte| b" \t".contains(&byte)).filter(|it| !it.is_empty()).collect();
    let rows: Vec<Vec<&[u8]>> = lines.iter().skip_while(|line| line.starts_with(b"#")).map(cells).collect();
    let width = rows.first()?.len();
    (width > 1 && rows.iter().all(|row| row.len() == width)).then_some(rows)
}

/// Whether lines are mostly numbers between spaces, and the `usual` separator does not explain them.
fn has_aligned_numbers(lines: &[&[u8]], usual: u8) -> bool {
    let Some(rows) = aligned_cells(lines).filter(|rows| rows.len() > 1) else { return false };
    let last = lines[lines.len() - 1];
    let is_number = |cell: &&[u8]| str::from_utf8(cell).is_ok_and(|cell| cell.parse::<f64>().is_ok());
    let is_of_numbers = |row: &Vec<&[u8]>| 2 * row.iter().copied().filter(is_number).count() > row.len();
    let is_one_value = |line: &&[u8]| str::from_utf8(line).is_ok_and(|line| is_value(line.trim()));
    let has_run = |cell: &[u8]| memmem::find(cell.trim_ascii(), b"  ").is_some();
    let is_unexplained = !last.contains(&usual) || (usual == b'\t' && cells_of(last, |it| it == usual).any(has_run));
    is_unexplained && rows[1..].iter().all(is_of_numbers) && !lines[1..].iter().all(is_one_value)
}

/// Whether the header is as R's `write.table` writes it.
fn has_quoted_names_between_spaces(lines: &[&[u8]]) -> bool {
    let Some(first) = lines.first() else { return false };
    let names: Vec<&[u8]> = cells_of(first, |byte| byte == b' ').collect();
    let has_usual = cells_of(first, |byte| SEPARATORS.contains(&byte)).count() > 1;
    !has_usual && names.len() > 1 && names.iter().all(|name| matches!(name, [b'"', .., b'"']))
}

fn split_lines<'a>(lines: &[&'a [u8]], separator: u8) -> Vec<Vec<&'a [u8]>> {
    lines.iter().map(|line| cells_of(line, |byte| byte == separator).collect()).collect()
}

fn has_value(row: &[&[u8]], index: usize) -> bool {
    row.get(index).is_some_and(|cell| str::from_utf8(cell).is_ok_and(|cell| is_value(cell.trim().trim_matches('"'))))
}

/// Whether most of the `rows` have a number or a date at `index`.
fn has_values(rows: &[Vec<&[u8]>], index: usize) -> bool {
    2 * rows.iter().filter(|row| has_value(row, index)).count() > rows.len()
}

/// The separator that splits all lines into the same number of cells, and leaves a column of numbers with commas.
fn with_decimal_commas(lines: &[&[u8]]) -> Option<u8> {
    SEPARATORS[1..].iter().copied().filter(|one| lines.first().is_some_and(|first| first.contains(one))).find(|&one| {
        let rows = split_lines(lines, one);
        let width = rows[0].len();
        let data = &rows[usize::from(rows.len() > 1)..];
        let has_commas = |index: usize| data.iter().any(|row| row[index].contains(&b',') && has_value(row, index));
        width > 1
            && rows.iter().all(|row| row.len() == width)
            && (0..width).any(|index| has_commas(index) && has_values(data, index))
    })
}

/// Whether the first line names a single column whose cells contain the `separator`, and is not a table's title.
fn is_one_column(start: &[u8], lines: &[&[u8]], separator: u8, options: &CsvOptions) -> bool {
    let [name, _, ..] = *lines else { return false };
    let has_several = cells_of(name, |byte| SEPARATORS.contains(&byte)).count() > 1;
    if !b";|".contains(&separator) || has_several || name.starts_with(b"#") || options.skip.is_some() {
        return false;
    }
    let rows = split_lines(&lines[1..], separator);
    let of_values: Vec<usize> = (0..rows[0].len()).filter(|&index| has_values(&rows[1..], index)).collect();
    let has_own_header = of_values.iter().any(|&index| !has_value(&rows[0], index));
    let after_name = memmem::find(start, name).map_or(&[][..], |at| &start[at + name.len()..]);
    let stands_apart = after_name.starts_with(b"\n\n") || after_name.starts_with(b"\r\n\r\n");
    let is_word = !name.contains(&b' ');
    let is_prose = rows.iter().all(|row| row[1..].iter().all(|cell| cell.starts_with(b" ")));
    let is_ragged = rows.iter().any(|row| row.len() != rows[0].len());
    let is_name = is_word && !name.iter().any(u8::is_ascii_uppercase) && name.is_ascii();
    let are_cells = of_values.is_empty() && (is_prose || is_ragged || (is_word && separator == b'|'));
    !has_own_header && !stands_apart && (options.header == Some(true) || is_name || are_cells)
}

fn sniff_separator(start: &[u8]) -> u8 {
    // The sniffer treats any recurring character as a separator, even in a one-column file.
    let lines = first_lines(start);
    let count = |separator: &u8| lines.iter().filter(|line| line.contains(separator)).count();
    let in_first = |separator: &u8| lines.first().is_some_and(|first| first.contains(separator));
    let likely: Vec<u8> = SEPARATORS.into_iter().filter(|one| in_first(one) || 2 * count(one) > lines.len()).collect();
    // A character that is in a title and in decimals, but not in the header between them, is not a separator.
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
