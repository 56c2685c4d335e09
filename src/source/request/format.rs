//! The file formats, and how a name or the first bytes tell them apart.

use std::fmt;
use std::str::FromStr;

use super::text_options::{CsvOptions, JsonOptions, TextOptions};
use crate::as_text::serde_as_text;
use crate::error::{Error, Result, bail};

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
    /// JSON Lines, or one array of objects: `"json"`, with options after a colon.
    Json(JsonOptions),
    /// Text with separators: `"csv"` or `"tsv"`, with options after a colon.
    Csv(CsvOptions),
    /// JPEG, PNG and WebP files, as rows of their paths and their folders' names: `"images"`.
    Images,
    /// Plain text, as the column `text`: `"text"`, `"text:paragraphs"` or `"text:files"`.
    Text(TextOptions),
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, options) = text.split_once(':').unwrap_or((text, ""));
        match Self::of_extension(name) {
            Some(Self::Csv(csv)) => {
                let csv = if name.eq_ignore_ascii_case("tsv") { csv.separator(b'\t') } else { csv };
                csv.parse(options).map(Self::Csv)
            }
            Some(Self::Json(json)) => json.parse(options).map(Self::Json),
            None if text.eq_ignore_ascii_case("images") => Ok(Self::Images),
            None if name.eq_ignore_ascii_case("text") || name.eq_ignore_ascii_case("txt") => {
                TextOptions::default().parse(options).map(Self::Text)
            }
            Some(format) if options.is_empty() => Ok(format),
            Some(_) => bail!(Value, "format is '{text}', but only csv, tsv, json and text take options"),
            None => bail!(
                Value,
                "format is '{text}'; expected 'parquet', 'arrow', 'json', 'csv', 'tsv', 'text' or 'images'"
            ),
        }
    }
}

/// As `format=` takes it, with all options.
impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = match self {
            Self::Csv(csv) => csv.spelled(),
            Self::Json(json) => json.spelled(),
            Self::Text(text) => text.spelled(),
            _ => Vec::new(),
        };
        write!(f, "{}{}{}", self.name(), if options.is_empty() { "" } else { ":" }, options.join(","))
    }
}

serde_as_text!(Format);

impl Format {
    /// How many of a file's first bytes [`Self::of_magic`] looks at.
    pub(in crate::source) const MAGIC_BYTES: u64 = 6;

    pub(in crate::source) fn of_extension(extension: &str) -> Option<Self> {
        Some(match extension.to_ascii_lowercase().as_str() {
            "parquet" | "parq" | "pq" | "pqt" | "prq" | "geoparquet" => Self::Parquet,
            "arrow" | "arrows" | "ipc" | "feather" | "ftr" => Self::Arrow,
            "json" | "jsonl" | "ndjson" | "ldjson" | "jsonlines" => Self::Json(JsonOptions::default()),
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
            Self::Json(_) => "json",
            Self::Csv(_) => "csv",
            Self::Images => "images",
            Self::Text(_) => "text",
        }
    }

    pub(in crate::source) fn is_text(self) -> bool {
        matches!(self, Self::Json(_) | Self::Csv(_) | Self::Text(_))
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
