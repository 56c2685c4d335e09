//! `sheaf head` and `sheaf write`: print a dataset's rows as a table, or write them to a Parquet file.

use std::io::Write;
use std::path::PathBuf;

use super::EarlyExit;
use super::data_flags::DataFlags;

#[derive(clap::Args)]
pub(super) struct Head {
    /// The number of rows to show
    #[arg(long, short = 'n', value_name = "N", default_value_t = 5)]
    count: u64,
    /// The random seed for splits
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    data: DataFlags,
}

impl Head {
    pub fn run(self, out: &mut dyn Write) -> Result<(), EarlyExit> {
        Ok(write!(out, "{}", self.data.open(self.seed)?.preview(self.count)?)?)
    }
}

#[derive(clap::Args)]
pub(super) struct WriteRows {
    /// The Parquet file to write
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
    /// The random seed for splits
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    data: DataFlags,
}

impl WriteRows {
    pub fn run(self) -> Result<(), EarlyExit> {
        Ok(self.data.open(self.seed)?.write(&self.out)?)
    }
}
