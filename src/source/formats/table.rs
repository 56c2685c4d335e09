//! The table of formats. To add one, give it a variant of [`Format`], an entry here and a file with its opener.

use std::mem::discriminant;
use std::str::FromStr;

use super::compression::without_compression;
use super::context::{Contents, OpenContext};
use super::ipc::IpcFile;
use super::parquet::{ParquetFile, SharedFooters};
use super::{coco, media_files, shards, text};
use crate::error::{Error, Result, bail};
use crate::source::request::format::Format;
use crate::source::request::text_options::{CsvOptions, JsonOptions, TextOptions};
use crate::source::request::vision_options::{CocoOptions, WebDatasetOptions};

/// A group of formats whose files are found in the same way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::source) enum Family {
    /// A table that is read in place.
    Columnar,
    /// A table as text, which may be compressed.
    TextTable,
    /// An archive that is read in place. Next to a table, it is usually just the download that the table came from.
    Archive,
    /// Files with any suffix, which are read only on request.
    PlainText,
    /// Each file is a row, and its folder is its class. They are read only on request.
    FilePerRow,
}

pub(in crate::source) struct FormatEntry {
    /// The name for `format=`. A suffix is accepted too, unless each file is a row.
    pub name: &'static str,
    pub family: Family,
    /// The format with default options.
    plain: fn() -> Format,
    suffixes: &'static [&'static str],
    /// The magic bytes that its files can start with.
    magic: &'static [&'static [u8]],
    pub open: fn(&OpenContext) -> Result<Contents>,
}

const FORMATS: &[FormatEntry] = &[
    FormatEntry {
        name: "parquet",
        family: Family::Columnar,
        plain: || Format::Parquet,
        suffixes: &["parquet", "parq", "pq", "pqt", "prq", "geoparquet"],
        magic: &[b"PAR1"],
        open: |context| {
            let shared = SharedFooters::default();
            context.each(|blob| ParquetFile::open(blob, context.options, &shared))
        },
    },
    FormatEntry {
        name: "arrow",
        family: Family::Columnar,
        plain: || Format::Arrow,
        suffixes: &["arrow", "arrows", "ipc", "feather", "ftr"],
        magic: &[b"ARROW1", &[0xff; 4]],
        open: |context| context.each(IpcFile::open),
    },
    FormatEntry {
        name: "tokens",
        family: Family::Columnar,
        plain: || Format::Tokens(Default::default()),
        suffixes: &[],
        magic: &[],
        open: super::tokens::open,
    },
    FormatEntry {
        name: "json",
        family: Family::TextTable,
        plain: || Format::Json(JsonOptions::default()),
        suffixes: &["json", "jsonl", "ndjson", "ldjson", "jsonlines"],
        magic: &[],
        open: open_text,
    },
    FormatEntry {
        name: "csv",
        family: Family::TextTable,
        plain: || Format::Csv(CsvOptions::default()),
        suffixes: &["csv", "tsv", "tab", "psv"],
        magic: &[],
        open: open_text,
    },
    FormatEntry {
        name: "coco",
        family: Family::TextTable,
        plain: || Format::Coco(CocoOptions::default()),
        suffixes: &[],
        magic: &[],
        open: coco::open,
    },
    FormatEntry {
        name: "webdataset",
        family: Family::Archive,
        plain: || Format::WebDataset(WebDatasetOptions::default()),
        suffixes: &["tar", "tgz"],
        magic: &[],
        open: shards::open,
    },
    FormatEntry {
        name: "npy",
        family: Family::Archive,
        plain: || Format::NumPy { shards: false },
        suffixes: &["npy", "npz"],
        magic: &[b"\x93NUMPY"],
        open: super::arrays::numpy::open,
    },
    FormatEntry {
        name: "text",
        family: Family::PlainText,
        plain: || Format::Text(TextOptions::default()),
        suffixes: &["txt"],
        magic: &[],
        open: open_text,
    },
    FormatEntry {
        name: "images",
        family: Family::FilePerRow,
        plain: || Format::Images(CsvOptions::default()),
        suffixes: &["jpg", "jpeg", "jpe", "jfif", "mpo", "png", "webp", "bmp", "gif", "tif", "tiff"],
        magic: &[],
        open: |context| media_files::open(context, "image"),
    },
    FormatEntry {
        name: "audio",
        family: Family::FilePerRow,
        plain: || Format::Audio(CsvOptions::default()),
        suffixes: &["wav", "wave", "flac", "mp3", "ogg", "oga", "opus", "m4a", "aac", "aif", "aiff", "aifc", "mka"],
        magic: &[],
        open: |context| media_files::open(context, "audio"),
    },
    FormatEntry {
        name: "videos",
        family: Family::FilePerRow,
        plain: || Format::Videos(CsvOptions::default()),
        suffixes: &["mp4", "m4v", "mov", "mkv", "webm", "avi"],
        magic: &[],
        open: |context| media_files::open(context, "video"),
    },
];

/// Parquet files often have their page codec as a suffix. Text that is compressed with these cannot be read.
const PAGE_CODECS: [&str; 5] = ["snappy", "sz", "lz4", "br", "brotli"];

fn open_text(context: &OpenContext) -> Result<Contents> {
    let text::Decoded { fragments, warnings, decimal_commas } =
        text::open(context.files, context.format, context.cache, context.options)?;
    Ok(Contents { fragments, warnings, folder: None, decimal_commas })
}

impl FormatEntry {
    fn has_suffix(&self, suffix: &str) -> bool {
        self.suffixes.iter().any(|own| own.eq_ignore_ascii_case(suffix))
    }
}

impl Format {
    /// How many of a file's first bytes [`Self::of_magic`] needs.
    pub(in crate::source) const MAGIC_BYTES: u64 = 8;

    pub(in crate::source) fn entry(self) -> &'static FormatEntry {
        let is_own = |entry: &&FormatEntry| discriminant(&(entry.plain)()) == discriminant(&self);
        FORMATS.iter().find(is_own).expect("each format has an entry")
    }

    pub(in crate::source) fn name(self) -> &'static str {
        self.entry().name
    }

    pub(in crate::source) fn family(self) -> Family {
        self.entry().family
    }

    pub(in crate::source) fn of_suffix(suffix: &str) -> Option<Self> {
        FORMATS.iter().find(|entry| entry.has_suffix(suffix)).map(|entry| (entry.plain)())
    }

    /// Infers the format from a file's name. `.txt` implies none, since it is as often a table or a readme.
    pub(in crate::source) fn of_name(path: &str) -> Option<Self> {
        let (stem, last) = path.rsplit_once('.')?;
        if PAGE_CODECS.iter().any(|codec| last.eq_ignore_ascii_case(codec)) {
            return Self::of_suffix(suffix(stem)?).filter(|format| format.family() == Family::Columnar);
        }
        Self::of_suffix(suffix(path)?).filter(|format| match format.family() {
            Family::Columnar | Family::TextTable | Family::Archive => true,
            Family::PlainText => false,
            Family::FilePerRow => without_compression(path) == path,
        })
    }

    /// As [`Self::of_name`], for a path.
    pub(crate) fn of_file(path: &std::path::Path) -> Option<Self> {
        Self::of_name(path.to_str()?)
    }

    pub(in crate::source) fn of_magic(start: &[u8]) -> Option<Self> {
        let fits = |entry: &&FormatEntry| entry.magic.iter().any(|magic| start.starts_with(magic));
        FORMATS.iter().find(fits).map(|entry| (entry.plain)())
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, options) = text.split_once(':').unwrap_or((text, ""));
        let is_named = |entry: &&FormatEntry| {
            entry.name.eq_ignore_ascii_case(name) || (entry.family != Family::FilePerRow && entry.has_suffix(name))
        };
        let Some(entry) = FORMATS.iter().find(is_named) else {
            let names: Vec<String> = FORMATS.iter().map(|entry| format!("'{}'", entry.name)).collect();
            bail!(Value, "format is '{text}'; expected {} or 'tsv'", names.join(", "));
        };
        match (entry.plain)() {
            Self::Csv(csv) if name.eq_ignore_ascii_case("tsv") => Self::Csv(csv.separator(b'\t')),
            plain => plain,
        }
        .with_options(options)
    }
}

/// The last suffix of a path's file name, ignoring a compression suffix.
pub(in crate::source) fn suffix(path: &str) -> Option<&str> {
    without_compression(path.rsplit('/').next()?).rsplit_once('.').map(|(_, suffix)| suffix)
}
