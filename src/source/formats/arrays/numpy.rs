//! Opens NumPy's files. A `.npy` file is a column with the name of the file, and a `.npz` file has one for each member.

use std::collections::HashMap;
use std::sync::Arc;

use super::{ArrayColumn, Arrays, CHOOSE_COLUMNS, npy, npz};
use crate::error::{Result, error};
use crate::memory::try_map;
use crate::source::formats::context::{Contents, OpenContext};
use crate::source::formats::fragment::Fragment;
use crate::source::formats::wrong_type;
use crate::source::request::format::Format;
use crate::source::storage::blob::start_of;
use crate::source::storage::listing::FoundFile;

const OF_FILES: &str = "each file is a column: choose some of one length with columns=, or pass format='npy:shards' if \
                        numbered files contain the rows of one";

/// Returns one fragment for each file. Files that are columns of the same rows all go into the first file's fragment,
/// and the other fragments have no rows.
pub(in crate::source::formats) fn open(context: &OpenContext) -> Result<Contents> {
    let has_shards = matches!(context.format, Format::NumPy { shards: true });
    let read = |file: &&FoundFile| {
        let columns = || match start_of(&*file.blob, 2)?.starts_with(b"PK") {
            true => Ok((true, npz::columns(file, context.cache)?)),
            false => Ok((false, vec![npy::column(column_name(file, has_shards), file)?])),
        };
        columns().map_err(|error| wrong_type::explain(error, &*file.blob).in_file(&file.name))
    };
    let mut groups: Vec<Vec<ArrayColumn>> = vec![Vec::new(); context.files.len()];
    let mut hints = vec![CHOOSE_COLUMNS; context.files.len()];
    // The nth file of each name is paired with the nth file of every other name.
    let mut leaders = Vec::new();
    let mut counts = HashMap::<String, usize>::new();
    let mut pairs = Vec::new();
    for (at, (is_archive, columns)) in try_map(context.files, read)?.into_iter().enumerate() {
        if is_archive {
            groups[at] = columns;
            continue;
        }
        let earlier = counts.entry(columns[0].name()).or_default();
        if *earlier == leaders.len() {
            leaders.push(at);
            hints[at] = OF_FILES;
        }
        pairs.push([context.files[at], context.files[leaders[*earlier]]]);
        groups[leaders[*earlier]].extend(columns);
        *earlier += 1;
    }
    if let Some((name, count)) = counts.iter().filter(|(_, count)| **count < leaders.len()).min() {
        let error =
            error!(Value, "it has {count} file(s), and another column {}; list the files to read", leaders.len());
        return Err(error.in_column(name));
    }
    check_pairs(&pairs, has_shards)?;
    let fragment = |((file, columns), hint): ((&&FoundFile, _), _)| {
        let reader = Arrays::new(columns, hint).map_err(|error| error.in_file(&file.name))?;
        Ok(Fragment::new(Some(file.name.clone()), Arc::new(reader)))
    };
    let fragments = context.files.iter().zip(groups).zip(hints).map(fragment).collect::<Result<_>>()?;
    Ok(Contents { fragments, ..Contents::default() })
}

/// Rejects pairing `y-1.npy` with `x-0.npy`, or `1/y.npy` with `0/x.npy` if there is a `1/x.npy`, which would misalign
/// the columns. Each pair is a file and the first file of the same rows.
fn check_pairs(pairs: &[[&FoundFile; 2]], has_shards: bool) -> Result<()> {
    let shard_of = |file: &FoundFile| {
        format!("{}{}", file.folder(), file.file_name().replacen(column_name(file, has_shards), "", 1))
    };
    let firsts: HashMap<String, &FoundFile> = pairs.iter().map(|&[_, first]| (shard_of(first), first)).collect();
    for &[file, first] in pairs {
        if let Some(partner) = firsts.get(&shard_of(file)).filter(|_| shard_of(file) != shard_of(first)) {
            let error = error!(
                Value,
                "its rows would be paired with those of {}, not {}; list the same shards of each column, in one order",
                first.name,
                partner.name
            );
            return Err(error.in_file(&file.name));
        }
        let numbers = [file, first].map(numbers_in_name);
        if has_shards && !is_subsequence(&numbers[0], &numbers[1]) && !is_subsequence(&numbers[1], &numbers[0]) {
            let error = error!(
                Value,
                "its rows would be paired with those of {}; list the same shards of each column, or number them alike",
                first.name
            );
            return Err(error.in_file(&file.name));
        }
    }
    Ok(())
}

/// The numbers around the column's name, without leading zeros. Besides the shard's, there may be a count or a size.
fn numbers_in_name(file: &FoundFile) -> Vec<String> {
    let numbering = file.file_name().replacen(column_name(file, true), " ", 1);
    let numbers = numbering.split(|own: char| !own.is_ascii_digit()).filter(|digits| !digits.is_empty());
    numbers.map(|digits| digits.trim_start_matches('0').to_owned()).collect()
}

fn is_subsequence(some: &[String], all: &[String]) -> bool {
    let mut rest = all.iter();
    some.iter().all(|number| rest.any(|other| other == number))
}

fn column_name(file: &FoundFile, has_shards: bool) -> &str {
    let stem = file.file_name().rsplit_once('.').map_or(file.file_name(), |(stem, _)| stem);
    if !has_shards {
        return stem;
    }
    let is_numbering = |own: char| own.is_ascii_digit() || "_-. ".contains(own);
    let unnumbered = stem.trim_end_matches(is_numbering);
    let unnumbered = unnumbered.strip_suffix("-of").unwrap_or(unnumbered).trim_matches(is_numbering);
    if unnumbered.is_empty() { "values" } else { unnumbered }
}
