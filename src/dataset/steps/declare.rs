//! Casts, shapes and checks columns as their specs declare.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::{FieldRef, Fields};

use crate::column::{ColumnPath, Names, PathIndex, all_paths, field_at, item_field};
use crate::dataset::Dataset;
use crate::dataset::description::listed;
use crate::dataset::nested::{ReplaceDepth, leaf_paths};
use crate::dataset::tables::{Change, Changes};
use crate::error::{Result, bail, error};
use crate::spec::Spec;

impl Dataset {
    /// The keyword `spec`.
    pub(in crate::dataset) fn declare(&self, specs: &[(ColumnPath, Spec)]) -> Result<Self> {
        let fields = self.outline().schema.fields();
        let declare = |(path, spec): (Names, &Spec)| Declared::new(spec, fields, &path).map(|spec| (path, spec));
        let changes: Vec<_> =
            by_leaf(specs, fields, "spec", |_| true)?.into_iter().map(declare).collect::<Result<_>>()?;
        if changes.is_empty() {
            return Ok(self.clone());
        }
        let paths: Vec<Names> = changes.iter().map(|(path, _)| path.clone()).collect();
        let changes = Changes { changes, description: format!("spec({})", listed(&paths)), is_keyword: true };
        let mut outline = changes.outline(self)?;
        // Codes stay codes in another integer type.
        outline.vocabularies = self.outline().vocabularies.clone();
        Ok(self.derive(outline, Arc::new(changes)))
    }
}

/// The entry for each leaf that one is named for, the nearest if there are several.
///
/// A struct's path, or one with `*`, covers only the leaves that `suits` accepts.
pub(super) fn by_leaf<'a, T>(
    entries: &'a [(ColumnPath, T)],
    fields: &Fields,
    option: &str,
    suits: impl Fn(&Names) -> bool,
) -> Result<Vec<(Names, &'a T)>> {
    if entries.is_empty() {
        return Ok(Vec::new());
    }
    let (known, leaves) = (all_paths(fields), leaf_paths(fields));
    let index = PathIndex::new(&known);
    let mut leaves_of_column: HashMap<&String, Vec<usize>> = HashMap::new();
    for (at, leaf) in leaves.iter().enumerate() {
        leaves_of_column.entry(&leaf[0]).or_default().push(at);
    }
    // For each leaf, how near its entry is.
    let mut chosen: Vec<Option<((usize, bool), &T)>> = vec![None; leaves.len()];
    for (path, entry) in entries {
        let (is_named, all) = match index.find(path) {
            Some(names) => (true, vec![names]),
            None => (false, path.expand(&known, option)?),
        };
        let mut covers_any = false;
        for names in all {
            let covers = |leaf: &Names| leaf.starts_with(&names) && ((is_named && *leaf == names) || suits(leaf));
            let nearness = (names.len(), is_named);
            for &at in leaves_of_column[&names[0]].iter().filter(|&&at| covers(&leaves[at])) {
                covers_any = true;
                if chosen[at].is_none_or(|(nearest, _)| nearest <= nearness) {
                    chosen[at] = Some((nearness, entry));
                }
            }
        }
        if !covers_any {
            bail!(Type, "{option} names '{path}', which has no field that it suits");
        }
    }
    Ok(leaves.into_iter().zip(chosen).filter_map(|(leaf, chosen)| Some((leaf, chosen?.1))).collect())
}

struct Declared(Spec);

impl Declared {
    /// A spec has an axis for each list around its field too. Those lists hold other fields, so they stay as they are.
    fn new(spec: &Spec, fields: &Fields, path: &[String]) -> Result<Self> {
        let parents = (1..path.len()).filter_map(|end| field_at(fields, &path[..end]));
        let lists = parents.flat_map(|parent| {
            std::iter::successors(item_field(parent.data_type()), |item| item_field(item.data_type()))
        });
        let own = match (lists.count(), spec.shape()) {
            (0, _) => Ok(spec.clone()),
            (outer, shape) if shape.get(..outer).is_some_and(|axes| axes.iter().all(Option::is_none)) => {
                spec.replace(&shape[outer..], spec.element())
            }
            (outer, _) => Err(error!(
                Value,
                "this field lies in {outer} list(s), so its shape starts with as many None, but found {spec}"
            )),
        };
        own.map(Self).map_err(|error| error.in_column(path.join(".")))
    }
}

impl Change for Declared {
    const DEPTH: ReplaceDepth = ReplaceDepth::Field;

    fn field(&self, field: &FieldRef) -> Result<FieldRef> {
        Ok(Arc::new(self.0.shape_field(field)?.with_nullable(true)))
    }

    fn values(&self, values: &ArrayRef) -> Result<ArrayRef> {
        self.0.shape_column(values)
    }

    fn identity(&self) -> String {
        self.0.to_string()
    }
}
