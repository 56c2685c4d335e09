//! The specs that a user declared, which guide how text is parsed.

use std::collections::HashMap;

use crate::column::ColumnPath;
use crate::spec::Spec;

/// Specs by the column names in the files. If several match a field, the last wins.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
#[serde(from = "Vec<(ColumnPath, Spec)>", into = "Vec<(ColumnPath, Spec)>")]
pub(crate) struct DeclaredSpecs {
    entries: Vec<(ColumnPath, Spec)>,
    /// Positions in `entries`, so that a wide table does not compare each column with each entry.
    by_text: HashMap<String, Vec<usize>>,
    with_star: Vec<usize>,
}

impl From<Vec<(ColumnPath, Spec)>> for DeclaredSpecs {
    fn from(entries: Vec<(ColumnPath, Spec)>) -> Self {
        Self::new(entries)
    }
}

impl From<DeclaredSpecs> for Vec<(ColumnPath, Spec)> {
    fn from(specs: DeclaredSpecs) -> Self {
        specs.entries
    }
}

impl DeclaredSpecs {
    pub fn new(entries: Vec<(ColumnPath, Spec)>) -> Self {
        let mut specs = Self { entries, ..Self::default() };
        for (position, (path, _)) in specs.entries.iter().enumerate() {
            let text = path.to_string();
            if text.contains('*') {
                specs.with_star.push(position);
            }
            specs.by_text.entry(text).or_default().push(position);
        }
        specs
    }

    pub fn entries(&self) -> &[(ColumnPath, Spec)] {
        &self.entries
    }

    /// The spec that is declared for the field at `path`, or else for the nearest struct that contains it.
    pub(in crate::source) fn of(&self, path: &[String]) -> Option<&Spec> {
        if self.entries.is_empty() {
            return None;
        }
        (1..=path.len()).rev().find_map(|len| self.named(&path[..len]).or_else(|| self.matching_wildcard(&path[..len])))
    }

    fn named(&self, path: &[String]) -> Option<&Spec> {
        let positions = self.by_text.get(&path.join("."))?;
        let known = [path.to_vec()];
        self.last_among(positions, |declared| declared.find(&known).is_some())
    }

    fn matching_wildcard(&self, path: &[String]) -> Option<&Spec> {
        self.last_among(&self.with_star, |declared| declared.fits(path))
    }

    fn last_among(&self, positions: &[usize], is_wanted: impl Fn(&ColumnPath) -> bool) -> Option<&Spec> {
        let mut entries = positions.iter().map(|&position| &self.entries[position]);
        entries.rfind(|(declared, _)| is_wanted(declared)).map(|(_, spec)| spec)
    }
}
