//! Casts, reshapes and validates columns as their specs declare.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::Fields;
use serde::{Deserialize, Serialize};

use crate::column::{ColumnPath, Names, PathIndex, all_paths, field_at, item_field};
use crate::dataset::Dataset;
use crate::dataset::description::listed;
use crate::dataset::exec::{Conversion, Conversions};
use crate::dataset::info::DatasetInfo;
use crate::dataset::nested::{ReplaceDepth, leaf_paths};
use crate::error::{Result, bail, error};
use crate::meaning::Meaning;
use crate::spec::Spec;

/// Each leaf's spec, without the axes of the lists around its struct.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Declare(pub Vec<(Names, Spec)>);

impl Dataset {
    /// Applies the `spec` option.
    pub(in crate::dataset) fn declare(&self, specs: &[(ColumnPath, Spec)]) -> Result<Self> {
        let fields = self.info().schema.fields();
        let declare = |(path, spec): (Names, &Spec)| own_axes(spec, fields, &path).map(|spec| (path, spec));
        let specs: Vec<_> =
            by_leaf(specs, fields, "spec", |_| true)?.into_iter().map(declare).collect::<Result<_>>()?;
        if specs.is_empty() { Ok(self.clone()) } else { self.then(Declare(specs)) }
    }
}

impl Declare {
    pub(in crate::dataset) fn describe(&self) -> String {
        format!("spec({})", listed(&Vec::from_iter(self.0.iter().map(|(path, _)| path.clone()))))
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Arc<Conversions>)> {
        let data = &inputs[0];
        data.check_has(self.0.iter().map(|(path, _)| path), "spec")?;
        let convert = |((path, spec), meaning): (&(Names, Spec), Meaning)| {
            let of_field = spec.clone();
            let of_values = spec.clone();
            Conversion {
                path: path.clone(),
                field: Box::new(move |field| Ok(Arc::new(of_field.shape_field(field)?.with_nullable(true)))),
                values: Box::new(move |values| of_values.shape_column(values)),
                meaning: Meaning { is_ragged: spec.shape().last() == Some(&None), is_stored_ids: false, ..meaning },
            }
        };
        let columns = self.0.iter().zip(data.meanings(self.0.iter().map(|(path, _)| path))).map(convert).collect();
        let (info, conversions) = Conversions::bind(data.info(), ReplaceDepth::Field, columns, |_, _| Ok(()))?;
        // Codes are still codes after a cast to another integer type.
        Ok((DatasetInfo { vocabularies: data.info().vocabularies.clone(), ..info }, conversions))
    }
}

/// Matches `entries` to leaves. If several entries cover a leaf, the most specific wins.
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
    let known = all_paths(fields);
    let leaves = leaf_paths(fields);
    let index = PathIndex::new(&known);
    let mut leaves_of_column: HashMap<&String, Vec<usize>> = HashMap::new();
    for (at, leaf) in leaves.iter().enumerate() {
        leaves_of_column.entry(&leaf[0]).or_default().push(at);
    }
    // For each leaf, how specific its entry is.
    let mut chosen: Vec<Option<((usize, bool), &T)>> = vec![None; leaves.len()];
    for (path, entry) in entries {
        let (is_named, all) = match index.find(path) {
            Some(names) => (true, vec![names]),
            None => (false, path.expand(&known, option)?),
        };
        let mut covers_any = false;
        for names in all {
            let covers = |leaf: &Names| leaf.starts_with(&names) && ((is_named && *leaf == names) || suits(leaf));
            let specificity = (names.len(), is_named);
            for &at in leaves_of_column[&names[0]].iter().filter(|&&at| covers(&leaves[at])) {
                covers_any = true;
                if chosen[at].is_none_or(|(best, _)| best <= specificity) {
                    chosen[at] = Some((specificity, entry));
                }
            }
        }
        if !covers_any {
            bail!(Type, "{option} names '{path}', which has no field of a suitable type");
        }
    }
    Ok(leaves.into_iter().zip(chosen).filter_map(|(leaf, chosen)| Some((leaf, chosen?.1))).collect())
}

/// Removes a spec's axes for the lists around its field. Those lists contain other fields too, so they stay unchanged.
fn own_axes(spec: &Spec, fields: &Fields, path: &[String]) -> Result<Spec> {
    let parents = (1..path.len()).filter_map(|end| field_at(fields, &path[..end]));
    let lists = parents
        .flat_map(|parent| std::iter::successors(item_field(parent.data_type()), |item| item_field(item.data_type())));
    let own = match (lists.count(), spec.shape()) {
        (0, _) => Ok(spec.clone()),
        (outer, shape) if shape.get(..outer).is_some_and(|axes| axes.iter().all(Option::is_none)) => {
            spec.replace(&shape[outer..], spec.element())
        }
        (outer, _) => Err(error!(
            Value,
            "this field is nested in {outer} list(s), so its shape starts with as many None, but found {spec}"
        )),
    };
    own.map_err(|error| error.in_column(path.join(".")))
}
