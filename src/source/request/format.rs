//! The file formats and their options. `formats::table` lists each format's suffixes and reader.

use std::fmt;

use super::text_options::{CsvOptions, JsonOptions, TextOptions};
use super::token_options::TokenOptions;
use super::vision_options::{CocoOptions, WebDatasetOptions};
use crate::as_text::serde_as_text;
use crate::error::{Result, bail};

/// A file format with its options, for files whose names do not indicate it.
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
    /// Delimited text: `"csv"` or `"tsv"`, with options after a colon.
    Csv(CsvOptions),
    /// Image files, as rows of their paths and their classes or metadata: `"images"`, with the options of a
    /// `metadata.csv` after a colon.
    Images(CsvOptions),
    /// Audio files, in the same way: `"audio"`.
    Audio(CsvOptions),
    /// Video files, in the same way: `"videos"`.
    Videos(CsvOptions),
    /// Plain text, as the column `text`: `"text"`, `"text:paragraphs"` or `"text:files"`.
    Text(TextOptions),
    /// Flat files of token ids, as the column `input_ids`: `"tokens"`, with options after a colon.
    Tokens(TokenOptions),
    /// Tar shards, as a row for each key with a column for each suffix: `"webdataset"`.
    WebDataset(WebDatasetOptions),
    /// COCO's annotations, as a row for each image: `"coco"`, with options after a colon.
    Coco(CocoOptions),
    /// NumPy's `.npy` and `.npz`, as a column for each file or member: `"npy"`.
    NumPy {
        /// Whether files whose names differ only in a number are shards of one column: `"npy:shards"`.
        shards: bool,
    },
}

impl Format {
    /// The same format with the options that follow its colon in `format=`.
    pub(in crate::source) fn with_options(self, options: &str) -> Result<Self> {
        match self {
            Self::Csv(csv) => csv.parse(options).map(Self::Csv),
            Self::Images(csv) => csv.parse(options).map(Self::Images),
            Self::Audio(csv) => csv.parse(options).map(Self::Audio),
            Self::Videos(csv) => csv.parse(options).map(Self::Videos),
            Self::Json(json) => json.parse(options).map(Self::Json),
            Self::Text(text) => text.parse(options).map(Self::Text),
            Self::Tokens(tokens) => tokens.parse(options).map(Self::Tokens),
            Self::WebDataset(shards) => shards.parse(options).map(Self::WebDataset),
            Self::Coco(coco) => coco.parse(options).map(Self::Coco),
            _ if options.is_empty() => Ok(self),
            Self::NumPy { .. } if options == "shards" => Ok(Self::NumPy { shards: true }),
            Self::NumPy { .. } => bail!(Value, "format is 'npy:{options}', but its only option is shards"),
            _ => bail!(Value, "format is '{self}:{options}', but {self} takes no options"),
        }
    }
}

/// The syntax of `format=`, with all options.
impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = match self {
            Self::Csv(csv) | Self::Images(csv) | Self::Audio(csv) | Self::Videos(csv) => csv.to_strings(),
            Self::Json(json) => json.to_strings(),
            Self::Text(text) => text.to_strings(),
            Self::Tokens(tokens) => tokens.to_strings(),
            Self::WebDataset(shards) => shards.to_strings(),
            Self::Coco(coco) => coco.to_strings(),
            Self::NumPy { shards: true } => vec!["shards".to_owned()],
            _ => Vec::new(),
        };
        write!(f, "{}{}{}", self.name(), if options.is_empty() { "" } else { ":" }, options.join(","))
    }
}

serde_as_text!(Format);
