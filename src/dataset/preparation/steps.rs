//! Extracts the column steps from a plan, and applies them to other rows.

use std::sync::Arc;

use arrow_schema::{FieldRef, Fields, SchemaRef};

use crate::column::{ColumnPath, FieldIndex, Names, all_paths, field_at};
use crate::dataset::Dataset;
use crate::dataset::expression::is_instant;
use crate::dataset::node::Node;
use crate::dataset::operator::Operator;
use crate::dataset::ops::columns::{CellSyntax, Encode, Label, ScaleNode};
use crate::dataset::walks::json_hash;
use crate::error::{Result, bail};
use crate::meaning::Meaning;
use crate::source::{CsvOptions, Source, check_column};

pub(super) struct Steps {
    /// The columns of the source.
    pub columns: SchemaRef,
    /// The nodes, with their fitted values. A join also has its table.
    pub nodes: Vec<(Node, Option<Dataset>)>,
}

impl Steps {
    pub fn of(data: &Dataset) -> Result<Self> {
        let fitted = match (data.node(), data.operator()) {
            (Node::Scan(_) | Node::Robot(_), _) => return Self::of_source(data, Label::of(data)?),
            (Node::Concat(_) | Node::Mix(_), _) => return Self::of_union(data),
            (Node::Map(map), _) if map.is_whole => {
                bail!(
                    Value,
                    "{} depends on all the rows, so it cannot be applied to new rows in the same way",
                    map.describe()
                )
            }
            (Node::Encode(encode), _) => {
                let found = |(paths, _): &(Vec<Names>, _)| {
                    let coding = data.info().coding(&paths[0]).expect("this step encodes the column");
                    Ok((paths.clone(), coding.vocabulary()?.clone()))
                };
                Some(Encode(encode.0.iter().map(found).collect::<Result<_>>()?).into())
            }
            (Node::Scale(scale), Operator::Scale(scaler)) => {
                Some(ScaleNode { columns: scaler.fitted()?, ..scale.clone() }.into())
            }
            (node, _) => makes_columns(node).then(|| node.clone()),
        };
        let table = matches!(data.node(), Node::Join(_)).then(|| copied(&data.inputs()[1])).transpose()?;
        let mut steps = Self::of(data.input())?;
        steps.nodes.extend(fitted.map(|node| (node, table)));
        Ok(steps)
    }

    fn of_source(data: &Dataset, label: Label) -> Result<Self> {
        let fields = data.info().schema.fields().iter();
        let readable = fields.filter(|&field| check_column(field, "").is_ok());
        let csv = data.csv_value_options();
        let readable = with_date_orders(readable.cloned().collect(), data, &csv.unwrap_or_default())?;
        let names = readable.iter().map(|field| field.name());
        let decimal_commas =
            names.filter(|&name| data.has_decimal_comma(std::slice::from_ref(name))).cloned().collect();
        Ok(Self {
            columns: CellSyntax { options: csv, decimal_commas }.stored_with(readable),
            nodes: Vec::from_iter((!label.is_empty()).then(|| (label.into(), None))),
        })
    }

    /// The steps that all the combined datasets share. If they only select and rename columns, each in its own way,
    /// their result is treated as the source.
    fn of_union(data: &Dataset) -> Result<Self> {
        let mut parts = data.parents().iter().map(Self::of).collect::<Result<Vec<_>>>()?;
        let hash = |(node, table): &(Node, Option<Dataset>)| match node {
            Node::Custom(custom) => json_hash(&(custom.0.describe(), custom.0.fingerprint())),
            Node::Map(map) => json_hash(&(map.describe(), &map.key, map.function.as_ref().map(|own| own.code()))),
            _ => json_hash(&(node, table.as_ref().map(Dataset::fingerprint).transpose()?)),
        };
        let hashes =
            parts.iter().map(|part| part.nodes.iter().map(hash).collect()).collect::<Result<Vec<Vec<u64>>>>()?;
        let other = hashes.iter().position(|own| *own != hashes[0]);
        let selects = |(node, _): &(Node, _)| matches!(node, Node::Select(_));
        let renames = |step: &(Node, _)| selects(step) || matches!(step.0, Node::Label(_));
        let share_selection = other.is_none()
            && parts[0].nodes.iter().any(selects)
            && parts.iter().all(|part| part.columns.fields() == parts[0].columns.fields());
        if !share_selection && parts.iter().all(|part| part.nodes.iter().all(renames)) {
            return Self::of_source(data, Label::of_copy(data)?);
        }
        if let Some(other) = other {
            bail!(
                Value,
                "datasets 0 and {other} of the {} have different steps, or were fitted separately, so they \
                 have no common preparation; put the steps after it, or take the preparation of one part",
                data.node().describe()
            );
        }
        Ok(parts.swap_remove(0))
    }

    /// Whether a column is converted to floats before any step uses its values, so that an integer or decimal column
    /// may accept any fraction.
    pub fn makes_floats_of(&self, column: &Names) -> bool {
        let mut path = column.clone();
        for (node, _) in &self.nodes {
            match node {
                Node::Select(select) => match select.picks.iter().find(|(_, picked)| *picked == path) {
                    Some((Some(name), _)) => path = vec![name.clone()],
                    Some(_) => {}
                    None => return false,
                },
                Node::Scale(scale) if scale.columns.iter().any(|(own, _)| *own == path) => return true,
                Node::Stack(stack) if stack.columns.contains(&path) => return stack.dtype.starts_with("float"),
                Node::Declare(declare) => {
                    if let Some((_, spec)) = declare.0.iter().find(|(own, _)| *own == path) {
                        return spec.is_continuous();
                    }
                }
                Node::Encode(encode) if encode.0.iter().any(|(paths, _)| paths.contains(&path)) => return false,
                Node::Join(join) if join.matched_paths().any(|matched| *matched == path) => return false,
                Node::Map(map) if map.reads.contains(&path) => return false,
                Node::Compute(compute) if !compute.reads(&path) => {}
                Node::FillForward(_) => {}
                Node::Scale(_) | Node::Stack(_) | Node::Encode(_) | Node::Join(_) | Node::Map(_) | Node::Label(_) => {}
                _ => return false,
            }
        }
        false
    }

    /// Applies the steps to `data`, skipping the columns that it lacks.
    pub fn apply(&self, data: &Dataset) -> Result<Dataset> {
        self.nodes.iter().try_fold(data.clone(), |data, (node, table)| match restricted(node.clone(), &data) {
            Some(node) => Dataset::new(node, [data].into_iter().chain(table.clone()).collect()),
            None => Ok(data),
        })
    }
}

/// Records in each date field the order of its text's parts, which a single request may not determine.
fn with_date_orders(fields: Fields, data: &Dataset, csv: &CsvOptions) -> Result<Fields> {
    let dates = fields.iter().filter(|field| is_instant(field.data_type())).map(|field| vec![field.name().clone()]);
    // If the files are gone the order is unknown, and an ambiguous request is rejected.
    let Ok(written) = data.reading_as_text(&dates.collect::<Vec<_>>()) else { return Ok(fields) };
    let with_order = |field: &FieldRef| {
        let path = vec![field.name().clone()];
        let text = field_at(written.info().schema.fields(), &path).filter(|own| own.data_type().is_string());
        let order = text.filter(|_| is_instant(field.data_type())).map(|_| written.date_order(&path, csv));
        let Some(order) = order.transpose()? else { return Ok(field.clone()) };
        let meaning = Meaning { day_first: order.day_first, is_year_first: order.is_year_first, ..Meaning::of(field) };
        Ok(Arc::new(meaning.given_to(field.as_ref().clone())))
    };
    fields.iter().map(with_order).collect()
}

/// Whether the node belongs in a preparation. Loading binds no other kind of node, so it opens no file.
pub(super) fn makes_columns(node: &Node) -> bool {
    use Node::*;
    matches!(node, Group(_))
        || (node.keeps_rows() && !matches!(node, Robot(_) | Cached(_) | Mark(_) | Draw(_) | Trim(_)))
}

/// An in-memory copy of `table`, with its vocabularies and scales.
fn copied(table: &Dataset) -> Result<Dataset> {
    let rows = table.take(&(0..table.row_count()? as i64).into())?;
    Dataset::open(Source::table(Box::new(rows.reader()?)))?.then(Label::of_copy(table)?)
}

/// Restricts a step to the columns that `data` has. Returns None if it has none of them.
fn restricted(mut node: Node, data: &Dataset) -> Option<Node> {
    let fields = data.info().schema.fields();
    let index = FieldIndex::new(fields);
    let has = |path: &Names| index.field_at(path).is_some();
    #[cfg_attr(not(feature = "text"), expect(unused_variables))]
    let has_path = |path: &ColumnPath| path.find(&all_paths(fields)).is_some();
    fn keep<T>(all: &mut Vec<T>, is_kept: impl FnMut(&T) -> bool) -> bool {
        all.retain(is_kept);
        !all.is_empty()
    }
    let has_columns = match &mut node {
        Node::Select(select) => {
            select.picks.retain(|(_, path)| has(path));
            true
        }
        Node::Declare(declare) => keep(&mut declare.0, |(path, _)| has(path)),
        Node::Scale(scale) => keep(&mut scale.columns, |(path, _)| has(path)),
        Node::Encode(encode) => {
            encode.0.iter_mut().for_each(|(paths, _)| paths.retain(has));
            keep(&mut encode.0, |(paths, _)| !paths.is_empty())
        }
        Node::Compute(compute) => keep(&mut compute.columns, |column| column.applies_to(has)),
        Node::Map(map) => keep(&mut map.reads, has),
        Node::Join(join) => join.matched_paths().any(has),
        Node::WithTime(with_time) => keep(&mut with_time.columns, has),
        Node::FillForward(fill) => keep(&mut fill.columns, has),
        Node::Group(group) => {
            group.constants.retain(has);
            true
        }
        #[cfg(feature = "text")]
        Node::Tokenize(tokenize) => tokenize.narrow(has_path),
        #[cfg(feature = "text")]
        Node::Chat(chat) => chat.narrow(has_path),
        #[cfg(feature = "text")]
        Node::Preferences(preferences) => preferences.narrow(has_path),
        _ => true,
    };
    has_columns.then_some(node)
}
