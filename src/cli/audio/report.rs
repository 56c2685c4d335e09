//! Reports the formats, sample rates, channels and durations of an audio column, from the file headers.

use std::io::{self, Write};

use indicatif::HumanCount;

use crate::audio::{Input, describe};
use crate::cli::cell_report::{Counts, Details, error_label};
use crate::cli::histogram::write_histogram;
use crate::dataset::Histogram;
use crate::decode::Segment;
use crate::error::Result;
use crate::source::Root;

#[derive(Default)]
pub(in crate::cli) struct Clips {
    rates: Counts<u32>,
    channels: Counts<usize>,
    /// In hundredths of a second.
    durations: Histogram,
    seconds: f64,
}

impl Clips {
    fn add_input(&mut self, input: &Input, segment: Option<Segment>) -> Result<String> {
        let file = describe(input)?;
        let rest =
            |segment: Segment| (file.seconds - segment.start).clamp(0.0, segment.duration.unwrap_or(f64::MAX).max(0.0));
        let seconds = segment.map_or(file.seconds, rest);
        self.rates.add(file.rate);
        self.channels.add(file.channels);
        self.durations.add((100.0 * seconds).round() as u64);
        self.seconds += seconds;
        Ok(file.format.to_owned())
    }
}

impl Details for Clips {
    const TITLE: &str = "Audio";
    const SUFFIXES: &[&str] =
        &[".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".aac", ".aif", ".aiff", ".mka", ".mp4", ".webm"];

    fn add(&mut self, bytes: &[u8], segment: Option<Segment>) -> String {
        self.add_input(&Input::of_bytes(bytes), segment).unwrap_or_else(|error| error_label(&error))
    }

    /// Reads only the headers.
    fn add_files(&mut self, root: &Root, files: &[(&str, Option<Segment>)]) -> Vec<String> {
        let add = |&(path, segment): &(&str, _)| Input::of_file(root, path, |input| self.add_input(input, segment));
        files.iter().map(add).map(|kind| kind.unwrap_or_else(|error| error_label(&error))).collect()
    }

    fn merge(&mut self, other: Self) {
        self.rates.merge(other.rates);
        self.channels.merge(other.channels);
        self.durations.merge(other.durations);
        self.seconds += other.seconds;
    }

    fn is_empty(&self) -> bool {
        self.rates.0.is_empty()
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "  Sample rates: {}", self.rates.listed(|rate| format!("at {} Hz", HumanCount((*rate).into()))))?;
        let layout = |channels: &usize| match channels {
            1 => "mono".to_owned(),
            2 => "stereo".to_owned(),
            count => format!("with {count} channels"),
        };
        writeln!(out, "  Channels: {}", self.channels.listed(layout))?;
        let total = match self.seconds {
            ..3600.0 => format!("{:.1} seconds", self.seconds),
            _ => format!("{:.1} hours", self.seconds / 3600.0),
        };
        write!(out, "  Durations in seconds, of {total} in all: ")?;
        write_histogram(out, &self.durations, |hundredths| format!("{:.2}", hundredths as f64 / 100.0))
    }
}
