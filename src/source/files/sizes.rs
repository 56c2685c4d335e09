//! The decoded size of the files' rows.

use arrow_schema::SchemaRef;

use super::Files;
use super::prefetch::limit_for_guesses;
use crate::error::Result;
use crate::memory::try_map;
use crate::panics::catch_bug;
use crate::source::formats::fragment::Fragment;
use crate::source::rows::sizing::{in_proportion, sampled_ratio, split_where_uneven, total_bytes};
use crate::source::rows::table::Section;
use crate::source::schema::size::array_bytes;
use crate::source::storage::remote::WAITING;

/// The first pool reads the page headers of this many sections anyway. If more are large, none is profiled.
const MAX_PROFILED_SECTIONS: usize = 64;

impl Files {
    pub(super) fn stated_sections(&self, wanted: &SchemaRef) -> Vec<Section> {
        let stored = self.stored(wanted);
        self.with_partitions(self.fragments.iter().map(|fragment| fragment.reader.sections(&stored)), wanted)
    }

    /// For data that fits in `memory`, this reads only the headers of dictionaries whose size is not in the footer.
    pub(super) fn measure(&self, wanted: &SchemaRef, memory: u64) -> Result<Vec<Section>> {
        let stored = self.stored(wanted);
        let of_fragment =
            |fragment: &Fragment| catch_bug(|| fragment.reader.measure(&stored)).map_err(|e| fragment.add_file_name(e));
        let measured = self.map_with_io(&self.fragments, of_fragment)?;
        let is_guess = measured.iter().any(|measured| measured.is_guess);
        let mut sections = self.with_partitions(measured.into_iter().map(|measured| measured.sections), wanted);
        if is_guess && total_bytes(&sections) > memory / 4 {
            self.correct_by_sample(&mut sections, wanted)?;
        }
        let large: Vec<usize> = (0..sections.len()).filter(|&at| sections[at].bytes > memory / 4).collect();
        if total_bytes(&sections) <= memory || large.len() > MAX_PROFILED_SECTIONS {
            return Ok(sections);
        }
        let limit = limit_for_guesses(memory / 8, large.len());
        let cut = |&at: &usize| {
            let stored_section = &self.stored_sections[at];
            let whole = sections[at];
            let fragment = &self.fragments[stored_section.fragment];
            let limit = fragment.remote.is_some().then_some(limit);
            let profile = catch_bug(|| fragment.reader.profile(stored_section.section, &stored, limit))
                .map_err(|e| fragment.add_file_name(e))?;
            let profile = profile.map_or(vec![whole], |profile| in_proportion(&profile, whole.bytes));
            Ok(split_where_uneven(whole, &profile, memory / 8))
        };
        let mut cuts = large.iter().zip(self.map_with_io(&large, cut)?).peekable();
        let split = |(at, &whole)| cuts.next_if(|(large, _)| **large == at).map_or(vec![whole], |(_, cut)| cut);
        Ok(sections.iter().enumerate().flat_map(split).collect())
    }

    /// As [`try_map`], but on the I/O threads if the files are remote.
    pub(super) fn map_with_io<T: Sync, U: Send>(
        &self,
        items: &[T],
        work: impl Fn(&T) -> Result<U> + Sync,
    ) -> Result<Vec<U>> {
        match self.fragments.iter().any(|fragment| fragment.remote.is_some()) {
            true => WAITING.run(|| try_map(items, &work)),
            false => try_map(items, work),
        }
    }

    /// Corrects sizes that assumed all dictionary entries to be equally frequent.
    fn correct_by_sample(&self, sections: &mut [Section], wanted: &SchemaRef) -> Result<()> {
        let stated = self.stated_sections(wanted);
        // The stated size of mostly distinct strings is accurate enough, and sampling their large pages would be slow.
        if total_bytes(sections) < total_bytes(&stated) / 8 * 9 {
            return Ok(());
        }
        let ratio = sampled_ratio(self, wanted, sections)?;
        if !(0.8..1.25).contains(&ratio) {
            for (section, stated) in sections.iter_mut().zip(stated) {
                section.bytes = stated.bytes.max((section.bytes as f64 * ratio) as u64);
            }
        }
        Ok(())
    }

    /// Concatenates the fragments' sections, and adds the size of the `wanted` partition columns.
    fn with_partitions(&self, by_fragment: impl Iterator<Item = Vec<Section>>, wanted: &SchemaRef) -> Vec<Section> {
        let partitions = wanted.fields().iter().filter_map(|field| self.partition(field.name()));
        let partitions: Vec<_> = partitions.filter(|partition| partition.is_counted).collect();
        let of_fragment = |(index, sections): (usize, Vec<Section>)| {
            let each: u64 = partitions.iter().map(|partition| array_bytes(&partition.values, index..index + 1)).sum();
            sections.into_iter().map(move |Section { rows, bytes }| Section {
                rows,
                bytes: bytes.saturating_add(rows.saturating_mul(each)),
            })
        };
        by_fragment.enumerate().flat_map(of_fragment).collect()
    }
}
