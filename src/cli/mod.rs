//! The `sheaf` command, which both the binary and the Python package run.

#[cfg(feature = "audio")]
mod audio;
mod batch;
mod cell_report;
#[cfg(feature = "text")]
mod chat;
mod data_flags;
#[cfg(any(feature = "audio", feature = "media"))]
mod decode_flags;
mod flag_names;
#[cfg(any(feature = "audio", feature = "media"))]
mod grid;
mod histogram;
#[cfg(feature = "media")]
mod images;
mod inspect;
mod json;
mod loader_flags;
mod pad_flags;
mod rows;
#[cfg(any(feature = "audio", feature = "media"))]
mod shared_flags;
#[cfg(any(feature = "audio", feature = "media"))]
mod sheet;
mod step_flags;
#[cfg(feature = "text")]
mod text_flags;
mod transform_flags;
mod window_flags;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};

use clap::{Arg, CommandFactory, Parser};

use crate::error::{Error, Printable};

/// Shuffled, windowed, padded training batches from tables, time series, images, audio and text.
#[derive(Parser)]
#[command(name = "sheaf", bin_name = "sheaf", version)]
enum Command {
    /// Show the columns, row count, nulls, list lengths and estimated padding waste
    Inspect(Box<inspect::Inspect>),
    /// Print the first rows as a table
    Head(Box<rows::Head>),
    /// Write the rows, after any steps, as a Parquet file
    Write(Box<rows::WriteRows>),
    /// Run one epoch, and show the first batch and the throughput
    Batch(Box<batch::RunEpoch>),
    /// Print a chat as the model sees it, marking the tokens that it is trained on
    #[cfg(feature = "text")]
    Chat(Box<chat::ShowChat>),
}

/// Why a command ends early.
enum EarlyExit {
    Failed(Error),
    /// The reader closed standard output, as `head` does.
    BrokenPipe,
}

impl From<Error> for EarlyExit {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Only for errors in writing to standard output.
impl From<io::Error> for EarlyExit {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::BrokenPipe,
            _ => Self::Failed(Error::from(error).in_file("standard output")),
        }
    }
}

/// Runs the command line `args`, which starts with the program name. Returns the exit status: 0 on success, 1 for an
/// error and 2 for a usage error.
pub fn run(args: impl IntoIterator<Item = OsString>) -> u8 {
    crate::print_warnings(true);
    let mut out = BufWriter::new(io::stdout().lock());
    let outcome = match Command::try_parse_from(args) {
        Ok(Command::Inspect(inspect)) => inspect.run(&mut out),
        Ok(Command::Head(head)) => head.run(&mut out),
        Ok(Command::Write(rows)) => rows.run(),
        Ok(Command::Batch(batch)) => batch.run(&mut out),
        #[cfg(feature = "text")]
        Ok(Command::Chat(chat)) => chat.run(&mut out),
        Err(usage) if usage.use_stderr() => {
            usage.to_string().lines().for_each(|line| note(Printable(line)));
            return 2;
        }
        Err(help) => write!(out, "{help}").map_err(EarlyExit::from),
    };
    match outcome.and(out.flush().map_err(EarlyExit::from)) {
        Ok(()) | Err(EarlyExit::BrokenPipe) => 0,
        Err(EarlyExit::Failed(error)) => {
            let command = Command::command();
            let flags = command.get_subcommands().flat_map(clap::Command::get_arguments).filter_map(Arg::get_long);
            let text = error.to_string();
            let message = Printable(error.message()).to_string();
            let location = &text[..text.len() - message.len()];
            note(format_args!(
                "error: {location}{}",
                flag_names::with_flag_names(&message, &flags.collect::<Vec<_>>())
            ));
            1
        }
    }
}

/// Writes a line to standard error. A failure is ignored, because there is nowhere to report it.
fn note(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Formats a count with its noun, as in `1,000 rows` or `1 row`.
fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", indicatif::HumanCount(count), if count == 1 { one } else { many })
}

/// Prints column paths as an indented tree, with each leaf's cells aligned in columns.
fn write_tree(out: &mut dyn Write, leaves: &[(&[String], Vec<String>)]) -> io::Result<()> {
    let mut lines: Vec<Vec<String>> = Vec::new();
    let mut above: &[String] = &[];
    for (path, cells) in leaves {
        let shared = above.iter().zip(*path).take_while(|(a, b)| a == b).count();
        for (depth, name) in path.iter().enumerate().skip(shared) {
            lines.push(vec![format!("{}{}", "  ".repeat(depth + 1), Printable(name))]);
        }
        if let Some(line) = lines.last_mut() {
            line.extend_from_slice(cells);
        }
        above = path;
    }
    let width = |at: usize| lines.iter().filter_map(|line| Some(line.get(at)?.chars().count())).max().unwrap_or(0);
    let widths: Vec<_> = (0..lines.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    lines.iter().try_for_each(|line| {
        let padded =
            line.iter().zip(&widths).map(|(cell, width)| cell.clone() + &" ".repeat(width - cell.chars().count()));
        writeln!(out, "{}", padded.collect::<Vec<_>>().join("  ").trim_end())
    })
}

/// Parses `KEY=VALUE`.
fn keyed<T>(text: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<(String, T), String> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE, but found no '='")?;
    Ok((key.to_owned(), parse(value)?))
}

fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|cause: T::Err| cause.to_string())
}

fn positive(text: &str) -> Result<usize, String> {
    text.trim().parse().ok().filter(|&count| count > 0).ok_or_else(|| "expected a whole number of at least 1".into())
}

fn number(text: &str) -> Result<crate::Scalar, String> {
    parsed(text)
        .map(crate::Scalar::Int)
        .or_else(|_| parsed(text).map(crate::Scalar::Float))
        .map_err(|_| "expected a number".into())
}

/// Parses one of the names in `choices`.
fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let chosen = choices.iter().find(|(name, _)| *name == text.replace('-', "_")).map(|(_, value)| *value);
    chosen.ok_or_else(|| {
        format!("expected one of {}", choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", "))
    })
}

/// Parses the name of a variant of `T`.
fn variant<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    crate::parse_choice(&text.replace('-', "_")).map_err(|names| format!("expected one of {}", names.join(", ")))
}

/// Applies `set` to the builder once for each value that the flag was given.
fn given<B, T>(builder: B, flag: impl IntoIterator<Item = T>, set: impl FnMut(B, T) -> B) -> B {
    flag.into_iter().fold(builder, set)
}
