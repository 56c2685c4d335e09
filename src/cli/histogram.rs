//! Prints a histogram as bars of text.

use std::io::{self, Write};

use indicatif::HumanCount;

use crate::dataset::Histogram;

const BAR_WIDTH: u64 = 32;

pub(super) fn write_histogram(out: &mut dyn Write, lengths: &Histogram, shown: fn(u64) -> String) -> io::Result<()> {
    let (Some((shortest, longest)), Some(median)) = (lengths.range(), lengths.median()) else {
        return writeln!(out, "none");
    };
    if shortest == longest {
        return writeln!(out, "all {}", shown(longest));
    }
    writeln!(out, "min {}, median {}, max {}", shown(shortest), shown(median), shown(longest))?;
    let bins = lengths.bins();
    let label = |(from, to): (u64, u64)| {
        if from == to { shown(from) } else { format!("{} to {}", shown(from), shown(to)) }
    };
    let width = bins.iter().map(|(range, _)| label(*range).len()).max().unwrap_or(0);
    let fullest = bins.iter().map(|(_, count)| *count).max().unwrap_or(1);
    for (range, count) in bins {
        let bar = "█".repeat((count * BAR_WIDTH).div_ceil(fullest) as usize);
        writeln!(
            out,
            "  {:>width$}  {bar:<bar_width$}  {}",
            label(range),
            HumanCount(count),
            bar_width = BAR_WIDTH as usize
        )?;
    }
    Ok(())
}
