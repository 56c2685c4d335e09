//! `sheaf inspect`: describes a dataset.

use std::io::{self, Write};

use indicatif::{HumanBytes, HumanCount};

use super::batch::spinner;
use super::cell_report::Report;
use super::data_flags::DataFlags;
use super::histogram::write_histogram;
use super::loader_flags::DEFAULT_BATCH_SIZE;
use super::{EarlyExit, counted, positive, write_tree};
use crate::dataset::{LeafProfile, TimeReport};
use crate::error::Printable;
use crate::plan::Waste;

#[derive(clap::Args)]
pub(super) struct Inspect {
    /// The batch size for the estimate of padding waste
    #[arg(long, short, value_name = "N", default_value_t = DEFAULT_BATCH_SIZE, value_parser = positive)]
    batch_size: usize,
    /// The packed length for the estimate of padding waste
    #[arg(long, value_name = "LENGTH", default_value_t = 1024, value_parser = positive)]
    pack: usize,
    #[command(flatten)]
    data: DataFlags,
}

impl Inspect {
    pub fn run(self, out: &mut dyn Write) -> Result<(), EarlyExit> {
        let reading = spinner();
        let data = self.data.open(0)?;
        let specs = data.spec()?;
        let profile = data.profile()?;
        let times = data.time_report()?;
        #[cfg(feature = "media")]
        let images = Report::<super::images::ImageSizes>::of(&data)?;
        #[cfg(feature = "audio")]
        let clips = Report::<super::audio::Clips>::of(&data)?;
        drop(reading);

        writeln!(out, "{}, {} decoded\n", counted(data.len()?, "row", "rows"), HumanBytes(profile.bytes))?;
        let cells = |leaf: &LeafProfile| {
            let spec =
                leaf.path.iter().try_fold(&specs, |tree, name| tree.get(name.as_str())).and_then(|tree| tree.as_leaf());
            let null_lists: u64 = leaf.lists.iter().map(|list| list.nulls).sum();
            let lists = (null_lists > 0).then(|| counted(null_lists, "null list", "null lists"));
            let nulls: Vec<_> = [counted(leaf.nulls, "null", "nulls")].into_iter().chain(lists).collect();
            vec![spec.map(ToString::to_string).unwrap_or_default(), nulls.join(", ")]
        };
        write_tree(out, &profile.leaves.iter().map(|leaf| (&leaf.path[..], cells(leaf))).collect::<Vec<_>>())?;

        if let Some(times) = &times {
            write_times(out, times)?;
        }
        #[cfg(feature = "media")]
        images.write(out)?;
        #[cfg(feature = "audio")]
        clips.write(out)?;

        // Lists with identical lengths, such as tokens and their labels, are described once.
        let lists: Vec<_> = profile.leaves.iter().filter(|leaf| !leaf.lists.is_empty()).collect();
        let mut described = vec![false; lists.len()];
        for (first, leaf) in lists.iter().enumerate() {
            let alike = |other: &usize| lists[*other].lists == leaf.lists && lists[*other].sample == leaf.sample;
            if !described[first] {
                let same: Vec<usize> = (first..lists.len()).filter(alike).collect();
                let names: Vec<_> = same.iter().map(|&other| lists[other].path.join(".")).collect();
                for other in same {
                    described[other] = true;
                }
                self.describe_lists(out, &names.join(", "), leaf)?;
            }
        }
        Ok(())
    }

    fn describe_lists(&self, out: &mut dyn Write, names: &str, leaf: &LeafProfile) -> io::Result<()> {
        for (level, lengths) in leaf.lists.iter().enumerate() {
            let level_name = if leaf.lists.len() > 1 { format!(", level {}", level + 1) } else { String::new() };
            write!(out, "\nLengths of {}{level_name}: ", Printable(names))?;
            write_histogram(out, lengths, |length| HumanCount(length).to_string())?;
            if level == 0 && leaf.sample.iter().any(|&length| length > 0) {
                let Waste { plain, buckets, packed } = Waste::of(&leaf.sample, self.batch_size, self.pack);
                let rows = HumanCount(self.batch_size as u64);
                let pack = HumanCount(self.pack as u64);
                let [plain, buckets, packed] =
                    [plain, buckets, packed].map(|fraction| format!("{:.1}%", 100.0 * fraction));
                writeln!(
                    out,
                    "  Padding would waste {plain} in plain batches of {rows}, {buckets} in buckets, {packed} packed to {pack}"
                )?;
            }
        }
        Ok(())
    }
}

fn write_times(out: &mut dyn Write, times: &TimeReport) -> io::Result<()> {
    let usual =
        times.usual_interval.map_or("no usual interval".to_owned(), |every| format!("the usual interval is {every}"));
    writeln!(out, "\nTime in {}: {usual}", Printable(&times.column))?;
    if times.usual_interval.is_some() {
        let gaps = counted(times.gaps, "gap", "gaps");
        let missing = counted(times.missing_steps, "time step", "time steps");
        writeln!(out, "  {gaps} in {} series, of {missing} in all", HumanCount(times.series_with_gaps))?;
    }
    writeln!(out, "  {}", counted(times.duplicates, "duplicate", "duplicates"))?;
    if times.off_grid > 0 {
        writeln!(out, "  {} off the usual interval", counted(times.off_grid, "time", "times"))?;
    }
    for (name, [earliest, latest]) in [("Starts", &times.starts), ("Ends", &times.ends)] {
        writeln!(out, "  {name} from {earliest} to {latest}")?;
    }
    Ok(())
}
