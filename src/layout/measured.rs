//! Which columns' lengths a plan needs.

use super::{Axis, Column, Form, Layout, Leaf, Pad, Rule};
use crate::column::{ColumnPath, Names};
use crate::error::{Result, bail, error};
use crate::spec::SpecType;

impl Layout {
    /// The measured column, and then any others by which rows are bucketed.
    pub(super) fn measure(&self, known: &[Names]) -> Result<Vec<usize>> {
        let leaf = |column: &Column| &self.readings[column.reading].leaf;
        let list_under = |names: &[String]| {
            let is_list = |column| leaf(column).names.starts_with(names) && leaf(column).ragged_depth() > 0;
            self.columns.iter().position(is_list)
        };
        let bucket = |path: ColumnPath| {
            let column = list_under(&path.resolve(known, "bucket")?);
            column.ok_or_else(|| error!(Value, "bucket needs lists, one column of numbers or one decoded column with a length, and '{path}' is none of these"))
        };
        let single_at = |path: &ColumnPath| {
            let names = path.find(known)?;
            self.columns.iter().position(|column| {
                let measures = column.decoded.as_ref().is_some_and(|decoded| decoded.decoder.outputs.is_measured);
                let is_number = column.is_scalar(self)
                    && leaf(column).dims().is_empty()
                    && matches!(leaf(column).content, SpecType::Tensor(dtype) if !dtype.is_time());
                let is_its_view = column.decoded.as_ref().is_some_and(|decoded| decoded.name == names.join("."));
                (measures || is_number)
                    && column.rules.is_empty()
                    && (self.outputs[column.output].path == *names || is_its_view)
            })
        };
        match &self.form {
            Form::Rows => Ok(Vec::new()),
            Form::Windows(_) => Ok(vec![0]),
            Form::Packs(_) => match list_under(&[]) {
                Some(column) => Ok(vec![column]),
                None => bail!(Value, "pack needs a list column, and the data has none"),
            },
            Form::Buckets(paths) if paths.is_empty() => bail!(Value, "bucket needs at least one path"),
            Form::Buckets(paths)
                if let [path] = &paths[..]
                    && let Some(column) = single_at(path) =>
            {
                Ok(vec![column])
            }
            Form::Buckets(paths) => paths.iter().flat_map(|path| one_or_several(path, known)).map(bucket).collect(),
        }
    }

    pub(super) fn find_pack_mask(&self, known: &[Names]) -> Result<Option<usize>> {
        let Some(path) = self.pack().and_then(|pack| pack.mask.as_ref()) else { return Ok(None) };
        let names = path.resolve(known, "Pack's mask")?;
        let is_mask = |column: &Column| {
            let leaf = &self.readings[column.reading].leaf;
            leaf.names == names && leaf.dims() == [None] && matches!(leaf.content, SpecType::Tensor(_))
        };
        let column = self.columns.iter().position(is_mask);
        column
            .map(Some)
            .ok_or_else(|| error!(Value, "Pack's mask must be a list of numbers or bools, and '{path}' is not one"))
    }

    /// The scalar numeric column by which rows are bucketed.
    pub fn measured_numbers(&self) -> Option<&Leaf> {
        let column = &self.columns[self.measured?];
        let is_number = matches!(self.form, Form::Buckets(_)) && column.rules.is_empty() && column.decoded.is_none();
        is_number.then(|| &self.readings[column.reading].leaf)
    }

    /// The paths of the measured columns.
    pub fn measured_path(&self) -> String {
        if let Some(cells) = self.measured_cells() {
            return cells.name.clone();
        }
        let all = self.measured.iter().chain(&self.also_measured);
        all.map(|&column| self.readings[self.columns[column].reading].leaf.path()).collect::<Vec<_>>().join(", ")
    }

    /// The columns by which rows are bucketed, each with its outermost axis.
    pub fn bucketed(&self) -> impl Iterator<Item = (&Column, &Axis)> {
        let columns = self.measured.iter().chain(&self.also_measured).map(|&column| &self.columns[column]);
        columns.filter_map(|column| match column.rules.first()? {
            Rule::Pad(axis) | Rule::Jagged(axis) => Some((column, axis)),
            _ => None,
        })
    }

    /// How a plan computes a row's padded length. With several columns, it uses the longest after truncation.
    pub fn bucket_axis(&self) -> Option<Axis> {
        let fixed = self.measured_cells().and_then(|cells| cells.decoder.outputs.fixed_length());
        if self.measured_cells().is_some() || self.measured_numbers().is_some() {
            return Some(fixed.map_or(Pad::new().axis(0), Axis::fixed));
        }
        let (_, first) = self.bucketed().next()?;
        if self.also_measured.is_empty() {
            return Some(*first);
        }
        let multiples = self.bucketed().filter(|(_, axis)| axis.length.is_none()).map(|(_, axis)| axis.multiple_of);
        Some(Axis { length: None, cut: usize::MAX, multiple_of: multiples.fold(1, least_common_multiple), ..*first })
    }

    /// For a state's fingerprint: the sizes that affect a row's length when several columns are bucketed.
    pub fn paired_sizes(&self) -> Option<String> {
        let sizes = self.bucketed().map(|(_, axis)| format!("cut={} length={}", axis.cut, axis.length.unwrap_or(0)));
        (!self.also_measured.is_empty()).then(|| sizes.collect::<Vec<_>>().join(", "))
    }
}

/// A list of names is the path of a field if there is such a field, and otherwise several paths.
fn one_or_several(path: &ColumnPath, known: &[Names]) -> Vec<ColumnPath> {
    let text = path.to_string();
    let several: Vec<ColumnPath> = text.split('.').map(ColumnPath::from).collect();
    let is_list = *path != ColumnPath::from(text.as_str());
    if is_list && path.find(known).is_none() && several.iter().all(|one| one.find(known).is_some()) {
        return several;
    }
    vec![path.clone()]
}

fn least_common_multiple(one: usize, other: usize) -> usize {
    (one / num_integer::gcd(one, other)).saturating_mul(other)
}
