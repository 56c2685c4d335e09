//! Detects missing and stale files in a set of shards, such as `train-00001-of-00003`.

use std::collections::{BTreeMap, HashMap};

use super::choose::Chosen;
use super::names::split_digits;
use crate::error::{Result, error};
use crate::source::formats::compression::without_compression;
use crate::source::formats::table::Family;
use crate::source::storage::listing::{FoundFile, LocationKind};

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
            // As in `top-10-of-2020`.
            let is_year =
                matches!(count.parse(), Ok(1900..2100)) && count.len() == 4 && numbered.len() - before.len() < 4;
            let count = Some(count).filter(|_| !is_year)?;
            Some(Self { before, number: numbered[before.len()..].parse().ok()?, count: count.parse().ok()?, after })
        })
    }

    /// The text after the count, without the hash that older uploads to the Hub have there.
    fn ending(&self) -> &'a str {
        let rest = self.after.strip_prefix(['-', '_']).unwrap_or_default();
        let unhashed = rest.trim_start_matches(|c: char| c.is_ascii_hexdigit());
        without_compression(if rest.len() - unhashed.len() >= 8 { unhashed } else { self.after })
    }
}

/// Rejects a set of shards that is incomplete or has extra files.
pub(super) fn check_complete(Chosen { name, listing, format, .. }: &Chosen) -> Result<()> {
    if listing.kind == LocationKind::File || format.family() == Family::FilePerRow {
        return Ok(());
    }
    let mut sets: BTreeMap<_, Vec<(&FoundFile, Shard)>> = BTreeMap::new();
    for file in &listing.files {
        if let Some(shard) = Shard::of(file.file_name()) {
            sets.entry((file.folder(), shard.before, shard.ending())).or_default().push((file, shard));
        }
    }
    let selects_subset = listing.kind == LocationKind::Glob && picks_numbers(name);
    sets.values().try_for_each(|set| {
        check_no_extra(set).and_then(|()| if selects_subset { Ok(()) } else { check_none_missing(set) })
    })
}

/// Whether a glob selects only some shards, as `train-0000*` does and `train-*` does not.
fn picks_numbers(glob: &str) -> bool {
    let pattern = glob.rsplit(['/', std::path::MAIN_SEPARATOR]).next().unwrap_or_default();
    let is_beside_digit = |pair: &[u8]| pair.contains(&b'*') && pair.iter().any(u8::is_ascii_digit);
    let names_number = Shard::of(&pattern.replace('*', "")).is_some();
    pattern.contains(['?', '[']) || names_number || pattern.as_bytes().windows(2).any(is_beside_digit)
}

fn check_no_extra(set: &[(&FoundFile, Shard)]) -> Result<()> {
    let (first_file, first) = &set[0];
    let mut seen = HashMap::new();
    let stray = set.iter().find_map(|(file, shard)| {
        let is_apart = shard.count != first.count || (shard.number == first.count && first.number == 0);
        Some((file, shard, seen.insert(shard.number, file).or(is_apart.then_some(first_file))?))
    });
    let Some((file, shard, other)) = stray else { return Ok(()) };
    let from_count = file.file_name()[shard.before.len()..].trim_start_matches(|c: char| c.is_ascii_digit());
    let glob = format!("{}{}*{from_count}", file.name.strip_suffix(file.file_name()).unwrap_or_default(), shard.before);
    Err(error!(
        Value,
        "this shard and {} are not of one set; remove those left over, or pass a glob of one set, such as '{glob}'",
        other.file_name()
    )
    .in_file(&file.name))
}

fn check_none_missing(set: &[(&FoundFile, Shard)]) -> Result<()> {
    let (file, first) = &set[0];
    if set.len() as u64 >= first.count {
        return Ok(());
    }
    Err(error!(
        NotFound,
        "its name implies {} shards, but only {} can be found; fetch the others, or pass the files as a list to read \
         only these",
        first.count,
        set.len()
    )
    .in_file(&file.name))
}
