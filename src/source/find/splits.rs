//! The splits that the names of files and folders tell, as on the Hugging Face Hub.

use std::collections::BTreeSet;

use super::choose::Chosen;
use super::shards::Shard;
use crate::error::{Result, bail};
use crate::source::request::format::Format;
use crate::source::storage::listing::Found;
use crate::warning::{Warning, WarningKind};

/// The usual names of each purpose that a split can have.
const PURPOSES: [&[&str]; 3] =
    [&["train", "training"], &["validation", "valid", "val", "dev"], &["test", "testing", "eval", "evaluation"]];

/// Leaves only the files of the split `asked`.
pub(super) fn keep(asked: &str, chosen: &mut [Chosen], root: &str) -> Result<()> {
    let files = || chosen.iter().flat_map(|at| at.listing.files.iter().map(|file| (file, at.format)));
    let known: BTreeSet<String> = files().filter_map(|(file, format)| split_of(file, format, root)).collect();
    let alike: Vec<&String> =
        known.iter().filter(|name| purpose(name).is_some() && purpose(name) == usual(asked)).collect();
    let lowercase = asked.to_lowercase();
    let split = match &alike[..] {
        _ if known.contains(&lowercase) => Some(&lowercase),
        _ if files().any(|(file, format)| is_named(file, format, root, asked)) => None,
        [only] => Some(*only),
        _ if known.is_empty() && root.rsplit('/').next() == Some(asked) => return Ok(()),
        _ if known.is_empty() => {
            bail!(Value, "split is '{asked}', but no file or folder there is named for a split; leave it out")
        }
        _ => bail!(Value, "split is '{asked}'; expected one of {}", listed(&known)),
    };
    for at in chosen {
        at.listing.files.retain(|file| match split {
            Some(split) => split_of(file, at.format, root).as_ref() == Some(split),
            None => is_named(file, at.format, root, asked),
        });
    }
    Ok(())
}

/// The training split among `chosen`, unless that is the one `asked` for.
pub(super) fn training(asked: &str, chosen: &[Chosen], root: &str) -> Option<String> {
    let splits =
        chosen.iter().flat_map(|at| at.listing.files.iter().filter_map(|file| split_of(file, at.format, root)));
    splits.filter(|split| usual(split) == Some(0) && purpose(asked) != Some(0)).min()
}

/// Tells that the files at one place are of splits with different purposes.
pub(super) fn merged(at: &Chosen) -> Option<Warning> {
    let (files, base) = (&at.listing.files, &at.listing.base);
    // A partition such as `split=train` is a column, by which the rows can be told apart.
    let is_partitioned =
        |file: &Found| file.below(base).split('/').any(|name| name.contains('=') && word_in(name).is_some());
    let splits: Vec<String> =
        files.iter().filter(|file| !is_partitioned(file)).filter_map(|file| split_of(file, at.format, base)).collect();
    // Among many folders of classes, `bullet_train` and `test_tube` are no splits.
    let is_usual = 2 * splits.len() >= files.len();
    let known: BTreeSet<String> = splits.into_iter().collect();
    let purposes: BTreeSet<_> = known.iter().map(|name| purpose(name)).collect();
    (is_usual && purposes.len() > 1).then(|| {
        let cause = format!("the splits {} are read as one", listed(&known));
        Warning::new(WarningKind::Files, cause, "choose one with split=, or pass a list of them if all are meant")
    })
}

fn listed(splits: &BTreeSet<String>) -> String {
    splits.iter().take(20).map(|name| format!("'{name}'")).collect::<Vec<_>>().join(", ")
}

/// The split of a file, in lower case. The outermost name that tells one counts.
fn split_of(file: &Found, format: Format, root: &str) -> Option<String> {
    let mut folders = file.below(root).split('/');
    let name = folders.next_back()?;
    if let Some(folder) = folders.clone().find(|folder| word_in(folder).is_some()) {
        let value = folder.rsplit('=').next()?.trim_start_matches("partial-");
        return Some(value.trim_end_matches(|c: char| !c.is_alphabetic()).to_lowercase());
    }
    let is_identifier = |text: &&str| !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || c == '_');
    match Shard::of(name).and_then(|shard| shard.before.strip_suffix('-')).filter(is_identifier) {
        _ if format == Format::Images => None,
        // `save_to_disk` gives every split's files this name.
        Some("data") if format == Format::Arrow => folders.next_back().map(str::to_lowercase),
        Some("data" | "part" | "shard") => None,
        Some(prefix) => Some(prefix.to_lowercase()),
        None => word_in(name).map(str::to_owned),
    }
}

/// Whether a folder of the file, or the file but for its numbers and suffixes, has just this name.
fn is_named(file: &Found, format: Format, root: &str, asked: &str) -> bool {
    let mut folders = file.below(root).split('/');
    let rest = folders.next_back().filter(|_| format != Format::Images).and_then(|name| name.strip_prefix(asked));
    let ends_there = |rest: &str| {
        rest.starts_with('.') || rest.trim_start_matches(['-', '_']).starts_with(|c: char| c.is_ascii_digit())
    };
    rest.is_some_and(ends_there) || folders.any(|folder| folder.strip_prefix("split=").unwrap_or(folder) == asked)
}

/// The first word of `name` that is a usual name of a split.
fn word_in(name: &str) -> Option<&'static str> {
    let known = |word: &str| PURPOSES.iter().copied().flatten().copied().find(|known| known.eq_ignore_ascii_case(word));
    name.split(|c: char| !c.is_alphabetic()).find_map(known)
}

fn usual(word: &str) -> Option<usize> {
    PURPOSES.iter().position(|names| names.iter().any(|name| name.eq_ignore_ascii_case(word)))
}

fn purpose(split: &str) -> Option<usize> {
    usual(word_in(split)?)
}
