//! Finds, opens and decodes files, and gives their rows as chunks of Arrow arrays.
//!
//! Each module uses only those to its left:
//!
//! ```text
//! request   schema   rows          storage    formats   lake      find    foreign            files
//! options   types    FileReader,   local or   Parquet,  Delta,    which   other libraries'   all of them
//!                    Table         remote     Arrow,    Iceberg   files   column types       as one table
//!                                  bytes      text
//! ```

mod digest;
mod files;
mod find;
mod foreign;
mod formats;
mod lake;
mod request;
mod rows;
mod schema;
mod storage;

pub use self::lake::{IcebergPlan, IcebergRequest, set_iceberg_planner};
pub use self::request::format::Format;
pub use self::request::input::{SlicedArray, Source};
pub use self::request::options::{Missing, SortFiles};
pub use self::request::text_options::{CsvOptions, JsonOptions, TextOptions, TextRows};
pub use self::request::token_options::TokenOptions;
pub use self::request::vision_options::{CocoOptions, WebDatasetOptions};
pub use self::storage::secrets::without_secrets;

pub(crate) use self::files::Files;
pub(crate) use self::files::categories::merge as merge_categories;
pub(crate) use self::files::notes::NOTE_PREFIX;
pub(crate) use self::files::open::{find_spill, open, open_spill};
pub(crate) use self::files::opened::Opened;
pub(crate) use self::formats::spill::Spill;
pub(crate) use self::formats::text::{is_null_cell, unformatted_number};
pub(crate) use self::lake::{Lake, table_containing};
pub(crate) use self::request::options::OpenOptions;
pub(crate) use self::request::specs::DeclaredSpecs;
pub(crate) use self::rows::sizing::{added, sampled_ratio, total_bytes};
pub(crate) use self::rows::table::{FilesId, RowSource, Section, Sizing, Statistics, Table};
pub(crate) use self::schema::categories::with_categories;
pub(crate) use self::schema::conform::{conform, conform_array};
pub(crate) use self::schema::json::{is_json_text, json_at, json_text};
pub(crate) use self::schema::long_integers;
pub(crate) use self::schema::normal::{
    WHOLE_SECONDS, check, check_batched, check_column, normalize, unreadable, with_read_error,
};
pub(crate) use self::schema::size::{array_bytes, decoded_bytes, fixed_bytes};
pub(crate) use self::schema::widen::{Conflict, widen_fields};
#[cfg(feature = "media")]
pub(crate) use self::storage::blob::Remote;
pub(crate) use self::storage::blob::{Access, Blob};
pub(crate) use self::storage::cache::{Cache, EntryLock};
#[cfg(feature = "text")]
pub(crate) use self::storage::hugging_face;
pub(crate) use self::storage::local::expanded;
pub(crate) use self::storage::location::{DataLocation, Root};
#[cfg(feature = "cli")]
pub(crate) use self::storage::names::as_url;
