//! Shell-style brace expansion of paths and URLs: `{00..12}.tar` and `{train,val}.csv`.

use std::path::{Path, PathBuf};

use super::local::expanded;
use super::names::as_url;
use crate::error::{Result, bail};

const MAX_LOCATIONS: usize = 1 << 20;

/// Expands each of `locations`, in order. A local path that exists is taken literally.
pub(in crate::source) fn expand_all(locations: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut all = Vec::new();
    for location in locations {
        match location.to_str().filter(|text| text.contains('{') && !exists(location)) {
            Some(text) => all.extend(expand(text)?.into_iter().map(PathBuf::from)),
            None => all.push(location.clone()),
        }
    }
    Ok(all)
}

fn exists(location: &Path) -> bool {
    let has_no_braces = |folder: &&Path| !folder.to_string_lossy().contains('{');
    let is_last = |part: &&Path| location.strip_prefix(part).is_ok_and(|below| has_no_braces(&below));
    as_url(location).is_none()
        && location.ancestors().take_while(is_last).last().is_some_and(|part| expanded(part).exists())
}

fn expand(location: &str) -> Result<Vec<String>> {
    // A query may be signed, or contain JSON.
    let query_at = location.find('?').filter(|_| location.starts_with("http://") || location.starts_with("https://"));
    let (path, query) = location.split_at(query_at.unwrap_or(location.len()));
    let mut pending = vec![path.to_owned()];
    let mut done = Vec::new();
    while let Some(text) = pending.pop() {
        match first_group(&text) {
            Some((before, choices, after)) => {
                pending.extend(choices.iter().rev().map(|choice| format!("{before}{choice}{after}")))
            }
            None => done.push(text + query),
        }
        if done.len() + pending.len() > MAX_LOCATIONS {
            bail!(Limit, "the braces in the path expand to more than {MAX_LOCATIONS} files; pass a glob or a folder");
        }
    }
    Ok(done)
}

/// The first braces that contain a range or a list: the text before them, the alternatives, and the text after them.
fn first_group(text: &str) -> Option<(&str, Vec<String>, &str)> {
    text.match_indices('{').find_map(|(open, _)| {
        let mut cuts = vec![open];
        let mut depth = 0;
        for (at, byte) in text.bytes().enumerate().skip(open + 1) {
            match (byte, depth) {
                (b',', 0) => cuts.push(at),
                (b'}', 0) => {
                    cuts.push(at);
                    let items: Vec<String> = cuts.windows(2).map(|cut| text[cut[0] + 1..cut[1]].to_owned()).collect();
                    let choices = if items.len() > 1 { items } else { numbers(&items[0])? };
                    return Some((&text[..open], choices, &text[at + 1..]));
                }
                (b'{', _) => depth += 1,
                (b'}', _) => depth -= 1,
                _ => {}
            }
        }
        None
    })
}

/// Expands `first..last` or `first..last..step`, stopping at one more than the limit.
fn numbers(range: &str) -> Option<Vec<String>> {
    let (first, rest) = range.split_once("..")?;
    let (last, step) = rest.split_once("..").unwrap_or((rest, "1"));
    let is_padded = [first, last].iter().any(|end| end.len() > 1 && end.starts_with('0'));
    let width = if is_padded { first.len().max(last.len()) } else { 0 };
    let first: u64 = first.parse().ok()?;
    let last: u64 = last.parse().ok()?;
    let distances = (0..=first.abs_diff(last)).step_by(step.parse::<usize>().ok()?.max(1));
    let number = |distance| if first <= last { first + distance } else { first - distance };
    Some(distances.take(MAX_LOCATIONS + 1).map(|distance| format!("{:0width$}", number(distance))).collect())
}
