//! Computes columns from SQL expressions.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Schema};
use serde::{Deserialize, Serialize};

use super::{BoundStep, Step};
use crate::column::{ColumnPath, FieldIndex, Names, all_paths, innermost, item_field, with_item};
use crate::dataset::Dataset;
use crate::dataset::description::listed;
use crate::dataset::expression::{
    ColumnOrder, Expression, NameResolver, Operand, ParsedExpression, Program, Rows, Scope, with_step_name,
};
use crate::dataset::info::DatasetInfo;
use crate::dataset::items::{WhichLists, by_item};
use crate::dataset::nested::lifted_at;
use crate::dataset::vocabulary::Coding;
use crate::error::{Result, bail, error};
use crate::meaning::Meaning;
use crate::memory::{Threads, try_map};

impl Dataset {
    /// Adds a column for each name and SQL expression, replacing any column of that name.
    ///
    /// A name with `*` expands to each matching column, which the expression refers to as `_`. An expression applies to
    /// each item of a list. It sees the input columns, and the new columns defined before it.
    ///
    /// ```
    /// let data = sheaf::Dataset::open("data/reviews.parquet")?;
    /// let liked = data.compute([("liked", "stars >= 4"), ("user.a*", "ln(1 + _)")])?.filter("liked")?;
    /// assert_eq!(liked.len()?, data.filter("stars >= 4")?.len()?);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn compute(&self, columns: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Result<Self> {
        let paths = all_paths(self.info().schema.fields());
        let known = NameResolver::new(&paths);
        let mut node = Compute::default();
        for (name, text) in columns {
            let (name, expression): (String, String) = (name.into(), text.into().trim().to_owned());
            let path = ColumnPath::from(name.as_str());
            let column = |name, matched| Computed { name, expression: expression.clone(), matched, reads: Vec::new() };
            if name.contains('*') || known.columns.find(&path).is_some() {
                let matched = known.columns.expand(&path, "compute")?;
                node.columns.extend(matched.into_iter().map(|path| column(path.join("."), Some(path))));
            } else {
                node.columns.push(column(name, None));
            }
        }
        if node.columns.is_empty() {
            bail!(Value, "compute needs at least one column");
        }
        let ready = |node: &Compute| -> Result<Compute> {
            let mut ready = node.clone();
            let scope = Scope::new(self.info());
            for (column, expression) in ready.columns.iter_mut().zip(node.resolve(self)?) {
                column.reads = expression.paths.clone();
                ready.orders.extend(scope.value(&expression)?.orders_in(self)?);
            }
            Ok(ready)
        };
        self.then(Threads::shared().run(|| ready(&node))?)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Compute {
    pub columns: Vec<Computed>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    orders: Vec<ColumnOrder>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Computed {
    name: String,
    expression: String,
    /// The column or field that is replaced, which the expression refers to as `_`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    matched: Option<Names>,
    reads: Vec<Names>,
}

impl Computed {
    /// Whether a preparation computes this column, given which columns a request `has`. A label without its inputs is
    /// skipped, but a column that is to be replaced must never pass through unchanged.
    pub fn applies_to(&self, has: impl Fn(&Names) -> bool) -> bool {
        self.reads.iter().all(&has) || self.matched.as_ref().is_some_and(has)
    }
}

impl Compute {
    pub fn reads(&self, path: &Names) -> bool {
        self.columns.iter().any(|column| column.reads.contains(path))
    }

    /// Whether an expression is long enough to nest deeply.
    pub fn is_long(&self) -> bool {
        self.columns.iter().any(|column| column.expression.len() > 200)
    }

    pub(in crate::dataset) fn describe(&self) -> String {
        format!("compute({})", listed(&Vec::from_iter(self.columns.iter().map(|own| vec![own.name.clone()]))))
    }

    /// Call on the thread pool, whose stacks are large enough for the recursion.
    fn resolve(&self, data: &Dataset) -> Result<Vec<Arc<Expression>>> {
        let paths = all_paths(data.info().schema.fields());
        let mut known = NameResolver::new(&paths);
        let mut parsed = HashMap::new();
        let mut resolved = Vec::new();
        for Computed { name, expression, matched, .. } in &self.columns {
            if !parsed.contains_key(expression) {
                let tree = ParsedExpression::new(expression, "compute").map_err(|error| error.in_column(name))?;
                parsed.insert(expression, tree);
            }
            let own = Arc::new(known.resolve(&parsed[expression], matched.as_ref())?);
            if known.earlier.insert(name.clone(), own.clone()).is_some() {
                return Err(error!(Value, "compute has two expressions for this column").in_column(name));
            }
            resolved.push(own);
        }
        Ok(resolved)
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Arc<BoundStep>)> {
        let data = &inputs[0];
        data.check_has(self.columns.iter().flat_map(|column| &column.reads), "compute")?;
        let mut scope = Scope::new(data.info());
        scope.orders = &self.orders;
        let compile = |expression: &Arc<Expression>| Ok((expression.paths.clone(), scope.value(expression)?));
        let (paths_read, programs): (Vec<Vec<Names>>, Vec<_>) =
            Threads::shared().run(|| self.resolve(data)?.iter().map(compile).collect::<Result<_>>())?;
        let fields = data.info().schema.fields();
        let index = FieldIndex::new(fields);
        let output = |(column, program): (&Computed, Program<Operand>)| {
            let lifted = |path: &Names| match &path[..] {
                [_] => index.field_at(path).expect("the path is resolved").clone(),
                _ => lifted_at(fields, path),
            };
            let of_items = program.inputs.iter().filter(|input| !input.is_length);
            let read: Vec<FieldRef> = of_items.map(|input| lifted(&input.path)).collect();
            let paths = program.inputs.iter().map(|input| input.path.clone()).collect();
            Output { field: column.field(&program.root.data_type, &read), read, paths, program }
        };
        let mut seen = HashSet::new();
        // Not the stored `reads`, which an edited preparation may have wrong.
        let reads = paths_read.iter().flatten().filter(|path| seen.insert(*path)).cloned();
        let matched = self.columns.iter().filter_map(|column| column.matched.clone());
        let step = ComputeStep {
            description: self.describe(),
            reads: reads.collect(),
            removes: matched.filter(|path| path.len() > 1 && index.field_at(path).is_some()).collect(),
            outputs: self.columns.iter().zip(programs).map(output).collect(),
        };
        data.bind_step(Arc::new(step), |_| {})
    }
}

impl Computed {
    /// The output field: values of type `item`, nested in the same lists as the fields that are `read`.
    fn field(&self, item: &DataType, read: &[FieldRef]) -> FieldRef {
        let types: Vec<&DataType> = read.iter().map(|own| own.data_type()).collect();
        let field = WhichLists::All.around(&types, &Field::new(&self.name, item.clone(), true));
        let Some(first) = read.iter().find(|own| item_field(own.data_type()).is_some()) else { return field.into() };
        // Stacked names are preserved. A padding id is preserved only if integers replace the same column.
        let mut meaning = Meaning { day_first: None, ..Meaning::of(first) };
        if *first.name() != self.name || !item.is_integer() {
            meaning = Meaning { role: None, padding: None, ..meaning };
        }
        meaning.given_to(with_shapes(field, first)).into()
    }
}

/// `field` with the shape of each tensor that `like` has at the same depth.
fn with_shapes(field: Field, like: &Field) -> Field {
    let Some((item, like_item)) = item_field(field.data_type()).zip(item_field(like.data_type())) else { return field };
    let data_type = with_item(field.data_type(), with_shapes(item.as_ref().clone(), like_item).into());
    let field = field.with_data_type(data_type);
    match like.data_type() {
        DataType::FixedSizeList(..) => Meaning::default().given_to(field.with_metadata(like.metadata().clone())),
        _ => field,
    }
}

struct ComputeStep {
    description: String,
    reads: Vec<Names>,
    removes: Vec<Names>,
    outputs: Vec<Output>,
}

struct Output {
    field: FieldRef,
    program: Program<Operand>,
    /// The paths of the program's inputs.
    paths: Vec<Names>,
    /// The fields whose items the program reads.
    read: Vec<FieldRef>,
}

impl Output {
    fn values(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        let evaluate = |items: &[ArrayRef]| {
            let count = items.first().map_or(rows.num_rows(), |first| first.len());
            let values = self.program.root.evaluate(&Rows::new(items, count));
            Ok(vec![values.map_err(|error| with_step_name("compute", error))?])
        };
        let columns = self.program.read(rows)?;
        let made = by_item(WhichLists::All, (&self.paths, &columns), std::slice::from_ref(&self.field), &evaluate);
        Ok(made.map_err(|error| error.in_column(self.field.name()))?.remove(0))
    }
}

impl Step for ComputeStep {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn reads(&self) -> Vec<ColumnPath> {
        self.reads.iter().cloned().map(Into::into).collect()
    }

    fn makes(&self, _read: &Schema) -> Result<Vec<Field>> {
        Ok(self.outputs.iter().map(|output| output.field.as_ref().clone()).collect())
    }

    fn removes(&self) -> Vec<ColumnPath> {
        self.removes.iter().cloned().map(Into::into).collect()
    }

    fn apply(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.apply_some(rows, &Vec::from_iter(0..self.outputs.len()))
    }

    fn apply_some(&self, rows: &RecordBatch, wanted: &[usize]) -> Result<Vec<ArrayRef>> {
        try_map(wanted, |&at| self.outputs[at].values(rows))
    }

    fn prepare(&self, wanted: &[usize]) -> Result<()> {
        Coding::find_all(wanted.iter().flat_map(|&at| &self.outputs[at].program.codings))
    }

    fn growth(&self, made: usize) -> Result<f64> {
        let Output { field, read, .. } = &self.outputs[made];
        let width = |field: &FieldRef| innermost(field.data_type()).primitive_width();
        let narrowest = read.iter().filter_map(width).min().unwrap_or(8);
        // Each column that is read is assumed to have an equal share of the bytes.
        let columns = width(field).map_or(read.len() as f64, |own| own as f64 / narrowest as f64);
        Ok(columns.max(1.0) / self.reads.len().max(1) as f64)
    }

    fn is_itemwise(&self) -> bool {
        self.outputs.iter().all(|output| output.program.inputs.iter().all(|input| !input.is_length))
    }
}
