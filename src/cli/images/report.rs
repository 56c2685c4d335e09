//! Reports the formats and sizes of an image column, from the file headers.

use std::io::{self, Write};

use crate::cli::cell_report::{Counts, Details, error_label};
use crate::decode::Segment;
use crate::media::{Encoded, other_format};

/// The number of images of each height and width.
#[derive(Default)]
pub(in crate::cli) struct ImageSizes(Counts<(usize, usize)>);

impl Details for ImageSizes {
    const TITLE: &str = "Images";
    const SUFFIXES: &[&str] = &[".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"];

    fn add(&mut self, bytes: &[u8], _: Option<Segment>) -> String {
        match (Encoded::new(bytes), other_format(bytes)) {
            (Ok(image), _) => {
                self.0.add((image.size().height, image.size().width));
                image.format().to_owned()
            }
            (Err(_), Some(format)) => format!("{format} (not supported)"),
            (Err(error), None) => error_label(&error),
        }
    }

    fn merge(&mut self, other: Self) {
        self.0.merge(other.0);
    }

    fn is_empty(&self) -> bool {
        self.0.0.is_empty()
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Counts(sizes) = &self.0;
        write_spread(out, "Height", sizes.iter().map(|((height, _), count)| (*height, *count)))?;
        write_spread(out, "Width", sizes.iter().map(|((_, width), count)| (*width, *count)))
    }
}

fn write_spread(out: &mut dyn Write, name: &str, counts: impl Iterator<Item = (usize, u64)>) -> io::Result<()> {
    let mut counts: Vec<_> = counts.collect();
    counts.sort_unstable();
    let (Some(&(min, _)), Some(&(max, _))) = (counts.first(), counts.last()) else { return Ok(()) };
    if min == max {
        return writeln!(out, "  {name}: all {min}");
    }
    let total: u64 = counts.iter().map(|(_, count)| count).sum();
    let mut median = max;
    let mut seen = 0;
    for &(side, count) in &counts {
        seen += count;
        if 2 * seen >= total {
            median = side;
            break;
        }
    }
    writeln!(out, "  {name}: min {min}, median {median}, max {max}")
}
