//! The file formats, and how a name or the first bytes tell them apart.

use std::str::FromStr;

use crate::error::{Error, Result, bail, error};

/// How files are read, where their names do not say.
///
/// ```
/// use sheaf::{CsvOptions, Format};
/// assert_eq!("csv:day_first".parse::<Format>()?, Format::Csv(CsvOptions::default().day_first(true)));
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Parquet: `"parquet"`.
    Parquet,
    /// Arrow IPC, as a file or a stream: `"arrow"`.
    Arrow,
    /// JSON Lines, or one array of objects: `"json"`.
    Json,
    /// Text with separators: `"csv"` or `"tsv"`, with options after a colon.
    Csv(CsvOptions),
    /// JPEG, PNG and WebP files, as rows of their paths and their folders' names: `"images"`.
    Images,
    /// Plain text, as the column `text`: `"text"`, `"text:paragraphs"` or `"text:files"`.
    Text(TextRows),
}

/// What a row of plain text is.
///
/// ```
/// use sheaf::{Format, TextRows};
/// assert_eq!("text:paragraphs".parse::<Format>()?, Format::Text(TextRows::Paragraphs));
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TextRows {
    /// Each line, even an empty one, without its line break.
    Lines,
    /// Each run of lines between blank ones.
    Paragraphs,
    /// Each whole file.
    Files,
}

impl TextRows {
    fn of_option(option: &str) -> Result<Self> {
        Ok(match option.trim() {
            "" | "lines" => Self::Lines,
            "paragraphs" => Self::Paragraphs,
            "files" => Self::Files,
            _ => bail!(Value, "format has the text option '{option}'; expected lines, paragraphs or files"),
        })
    }
}

/// Settles what a CSV file leaves open. What is not set is found from the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CsvOptions {
    pub(in crate::source) separator: Option<u8>,
    /// Whether the separator stands twice between cells.
    pub(in crate::source) is_doubled: bool,
    pub(in crate::source) skip: Option<usize>,
    pub(in crate::source) skip_under: usize,
    pub(in crate::source) skip_last: usize,
    pub(in crate::source) no_header: bool,
    pub(in crate::source) no_quotes: bool,
    pub(in crate::source) day_first: Option<bool>,
    pub(in crate::source) decimal_comma: Option<bool>,
}

impl CsvOptions {
    /// The character between cells: `separator=;`.
    pub fn separator(self, separator: u8) -> Self {
        Self { separator: Some(separator), is_doubled: false, ..self }
    }

    /// A character that stands twice between cells, and is text where it stands once: `separator=::`.
    pub fn doubled_separator(self, separator: u8) -> Self {
        Self { separator: Some(separator), is_doubled: true, ..self }
    }

    /// The number of rows above the header, not counting empty ones: `skip=2`.
    pub fn skip(self, rows: usize) -> Self {
        Self { skip: Some(rows), ..self }
    }

    /// The number of rows under the header that are no data, such as one of units: `skip_under=1`.
    pub fn skip_under(self, rows: usize) -> Self {
        Self { skip_under: rows, ..self }
    }

    /// The number of rows at the end of each file that are no data, such as a total: `skip_last=1`.
    pub fn skip_last(self, rows: usize) -> Self {
        Self { skip_last: rows, ..self }
    }

    /// The first row is data, and columns are named `column_0` and so on: `no_header`.
    pub fn no_header(self) -> Self {
        Self { no_header: true, ..self }
    }

    /// Quotes are text like any other: `no_quotes`.
    pub fn no_quotes(self) -> Self {
        Self { no_quotes: true, ..self }
    }

    /// Whether `01/02/2024` is in February: `day_first` or `month_first`.
    pub fn day_first(self, day_first: bool) -> Self {
        Self { day_first: Some(day_first), ..self }
    }

    /// Whether `1,234` is less than two: `decimal_comma` or `decimal_point`.
    pub fn decimal_comma(self, decimal_comma: bool) -> Self {
        Self { decimal_comma: Some(decimal_comma), ..self }
    }

    fn with(self, option: &str) -> Result<Self> {
        let refused = || {
            error!(
                Value,
                "format has the CSV option '{option}'; expected day_first, month_first, decimal_comma, decimal_point, \
                 no_header, no_quotes, skip=ROWS, skip_under=ROWS, skip_last=ROWS or \
                 separator=CHARACTER (once or twice, or comma, tab or space)"
            )
        };
        Ok(match option.split_once('=').unwrap_or((option, "")) {
            ("day_first", "") => self.day_first(true),
            ("month_first", "") => self.day_first(false),
            ("decimal_comma", "") => self.decimal_comma(true),
            ("decimal_point", "") => self.decimal_comma(false),
            ("no_header", "") => self.no_header(),
            ("no_quotes", "") => self.no_quotes(),
            ("skip", rows) => self.skip(rows.parse().map_err(|_| refused())?),
            ("skip_under", rows) => self.skip_under(rows.parse().map_err(|_| refused())?),
            ("skip_last", rows) => self.skip_last(rows.parse().map_err(|_| refused())?),
            ("separator", "comma") => self.separator(b','),
            ("separator", "tab") => self.separator(b'\t'),
            ("separator", "space") => self.separator(b' '),
            ("separator", characters) => match *characters.as_bytes() {
                [one] => self.separator(one),
                [first, second] if first == second => self.doubled_separator(first),
                _ => return Err(refused()),
            },
            _ => return Err(refused()),
        })
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, options) = text.split_once(':').unwrap_or((text, ""));
        match Self::of_extension(name) {
            Some(Self::Csv(csv)) => {
                let csv = if name.eq_ignore_ascii_case("tsv") { csv.separator(b'\t') } else { csv };
                let mut options = options.split(',').map(|option| option.trim_matches(' ')).filter(|o| !o.is_empty());
                options.try_fold(csv, CsvOptions::with).map(Self::Csv)
            }
            None if text.eq_ignore_ascii_case("images") => Ok(Self::Images),
            None if name.eq_ignore_ascii_case("text") || name.eq_ignore_ascii_case("txt") => {
                TextRows::of_option(options).map(Self::Text)
            }
            Some(format) if options.is_empty() => Ok(format),
            Some(_) => bail!(Value, "format is '{text}', but only csv, tsv and text take options"),
            None => bail!(
                Value,
                "format is '{text}'; expected 'parquet', 'arrow', 'json', 'csv', 'tsv', 'text' or 'images'"
            ),
        }
    }
}

impl Format {
    /// How many of a file's first bytes [`Self::of_magic`] looks at.
    pub(in crate::source) const MAGIC_BYTES: u64 = 6;

    pub(in crate::source) fn of_extension(extension: &str) -> Option<Self> {
        Some(match extension.to_ascii_lowercase().as_str() {
            "parquet" | "parq" | "pq" | "pqt" | "prq" | "geoparquet" => Self::Parquet,
            "arrow" | "arrows" | "ipc" | "feather" | "ftr" => Self::Arrow,
            "json" | "jsonl" | "ndjson" | "ldjson" | "jsonlines" => Self::Json,
            "csv" | "tsv" | "tab" | "psv" => Self::Csv(CsvOptions::default()),
            _ => return None,
        })
    }

    pub(in crate::source) fn of_name(path: &str) -> Option<Self> {
        let (_, last) = path.rsplit_once('.')?;
        if ["jpg", "jpeg", "jpe", "jfif", "mpo", "png", "webp"].iter().any(|name| last.eq_ignore_ascii_case(name)) {
            return Some(Self::Images);
        }
        // Parquet is often named for the codec of its pages. Text that is packed with these cannot be read.
        let is_codec = ["snappy", "sz", "lz4", "br", "brotli"].iter().any(|name| last.eq_ignore_ascii_case(name));
        match is_codec {
            true => Self::of_extension(extension(&path[..path.len() - last.len() - 1])?).filter(|of| !of.is_text()),
            false => Self::of_extension(extension(path)?),
        }
    }

    pub(in crate::source) fn of_magic(start: &[u8]) -> Option<Self> {
        match start {
            [b'P', b'A', b'R', b'1', ..] => Some(Self::Parquet),
            [b'A', b'R', b'R', b'O', b'W', b'1', ..] | [0xff, 0xff, 0xff, 0xff, ..] => Some(Self::Arrow),
            _ => None,
        }
    }

    pub(in crate::source) fn name(self) -> &'static str {
        match self {
            Self::Parquet => "parquet",
            Self::Arrow => "arrow",
            Self::Json => "json",
            Self::Csv(_) => "csv",
            Self::Images => "images",
            Self::Text(_) => "text",
        }
    }

    pub(in crate::source) fn is_text(self) -> bool {
        matches!(self, Self::Json | Self::Csv(_) | Self::Text(_))
    }
}

/// The last suffix of a path's file name, under any that stands for compression.
pub(in crate::source) fn extension(path: &str) -> Option<&str> {
    without_compression(path.rsplit('/').next()?).rsplit_once('.').map(|(_, extension)| extension)
}

/// The path without a last suffix that stands for gzip or Zstandard.
pub(in crate::source) fn without_compression(path: &str) -> &str {
    let is_packed =
        |suffix: &str| ["gz", "gzip", "bgz", "zst", "zstd"].iter().any(|name| suffix.eq_ignore_ascii_case(name));
    path.rsplit_once('.').filter(|(_, suffix)| is_packed(suffix)).map_or(path, |(plain, _)| plain)
}
