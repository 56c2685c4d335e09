//! Signs that some rows are missing, or are there twice.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use super::names::split_digits;
use crate::source::request::format::{Format, without_compression};
use crate::source::storage::listing::{Found, Listing, Reach};
use crate::system::file_identity;
use crate::warning::{Warning, WarningKind};

/// A name such as `train-00001-of-00003.parquet`.
pub(super) struct Shard<'a> {
    pub before: &'a str,
    number: u64,
    count: u64,
    after: &'a str,
}

impl<'a> Shard<'a> {
    pub fn of(name: &'a str) -> Option<Self> {
        let is_gap = |c: char| "-_. ".contains(c);
        name.rmatch_indices("of").find_map(|(at, of)| {
            let numbered = name[..at].trim_end_matches(is_gap);
            let before = numbered.trim_end_matches(|c: char| c.is_ascii_digit());
            let (count, after) = split_digits(name[at + of.len()..].trim_start_matches(is_gap));
            Some(Self { before, number: numbered[before.len()..].parse().ok()?, count: count.parse().ok()?, after })
        })
    }

    /// What follows the count, without the hash that the Hub's uploads once had there.
    fn ending(&self) -> &'a str {
        let rest = self.after.strip_prefix(['-', '_']).unwrap_or_default();
        let unhashed = rest.trim_start_matches(|c: char| c.is_ascii_hexdigit());
        without_compression(if rest.len() - unhashed.len() >= 8 { unhashed } else { self.after })
    }
}

/// Tells of the first set of shards at `place` that is not whole, or has more than it should.
pub(super) fn incomplete(listing: &Listing, place: &Path) -> Option<Warning> {
    let mut sets: BTreeMap<_, Vec<(&Found, Shard)>> = BTreeMap::new();
    for file in &listing.files {
        if let Some(shard) = Shard::of(file.file_name()) {
            sets.entry((file.folder(), shard.before, shard.ending())).or_default().push((file, shard));
        }
    }
    let is_part_meant = listing.reach == Reach::File || (listing.reach == Reach::Glob && picks_numbers(place));
    sets.values().find_map(|set| left_over(set).or_else(|| missing(set).filter(|_| !is_part_meant)))
}

/// Whether a glob chooses among shards, as `train-0000*` does and `train-*` does not.
fn picks_numbers(glob: &Path) -> bool {
    let pattern = glob.file_name().unwrap_or_default().to_string_lossy();
    let is_beside_digit = |pair: &[u8]| pair.contains(&b'*') && pair.iter().any(u8::is_ascii_digit);
    let names_number = Shard::of(&pattern.replace('*', "")).is_some();
    pattern.contains(['?', '[']) || names_number || pattern.as_bytes().windows(2).any(is_beside_digit)
}

fn left_over(set: &[(&Found, Shard)]) -> Option<Warning> {
    let (first_file, first) = &set[0];
    let mut seen = HashMap::new();
    let (file, other) = set.iter().find_map(|(file, shard)| {
        let is_apart = shard.count != first.count || (shard.number == first.count && first.number == 0);
        Some((file, seen.insert(shard.number, file).or(is_apart.then_some(first_file))?))
    })?;
    let cause = format!("this shard and {} are not of one set, so rows may come twice", other.file_name());
    Some(
        Warning::new(WarningKind::Files, cause, "remove those left over, or pass a glob of one set")
            .in_file(&file.name),
    )
}

fn missing(set: &[(&Found, Shard)]) -> Option<Warning> {
    let (file, first) = &set[0];
    ((set.len() as u64) < first.count).then(|| {
        let cause = format!("its name tells of {} shards, but only {} can be found", first.count, set.len());
        let cure = "fetch the others, or pass the files as a list if only these are meant";
        Warning::new(WarningKind::Files, cause, cure).in_file(&file.name)
    })
}

/// Tells of the first file that is read twice: by one path, through a link, or packed and unpacked.
pub(super) fn repeated(files: &[(Found, Format)]) -> Option<Warning> {
    let mut stamps: HashMap<u64, usize> = HashMap::new();
    for (file, _) in files {
        *stamps.entry(file.stamp).or_default() += 1;
    }
    let (mut paths, mut identities) = (HashSet::new(), HashSet::new());
    let mut was_seen = |file: &Found| {
        stamps[&file.stamp] > 1 && file_identity(Path::new(&file.path)).is_some_and(|own| !identities.insert(own))
    };
    let (file, _) = files.iter().find(|(file, _)| !paths.insert(without_compression(&file.path)) || was_seen(file))?;
    let cause = "the source reaches this file or a copy of it more than once, so its rows are repeated";
    let cure = "pass places that do not overlap, and use mix to draw some rows more often";
    Some(Warning::new(WarningKind::Files, cause, cure).in_file(&file.name))
}
