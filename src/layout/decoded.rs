//! Finds the columns that `decode` names, opens their decoders, and declares their arrays.

use std::sync::Arc;

use arrow_schema::{DataType, Fields, Schema};
use twox_hash::XxHash64;

use super::compile::ReadingIndex;
use super::request::ColumnRequest;
use super::sources::{ColumnSource, expand_all};
use super::{Column, Fill, Layout, Leaf, Pad, Reading, Role};
use crate::column::{ColumnPath, Names, field_at, innermost};
use crate::decode::{AnyDecoder, CellColumn, ColumnDecoder, Resources};
use crate::error::{Error, Result, bail, error};
use crate::spec::SpecType;
use crate::tensor::DType;
use crate::warning::{Warning, WarningKind};

/// A loader's `decode`.
#[derive(Clone, Debug)]
pub(crate) struct Decoders {
    pub entries: Vec<(ColumnPath, DecodeEntry)>,
    pub resources: Arc<Resources>,
}

#[derive(Clone, Debug)]
pub(crate) struct DecodeEntry {
    /// The key in the batch, if it differs from the column's path.
    pub view: Option<String>,
    pub decoder: Arc<dyn AnyDecoder>,
}

/// A column whose cells are decoded.
#[derive(Clone, Debug)]
pub(crate) struct Decoded {
    pub decoder: Arc<ColumnDecoder>,
    /// The column's path, for errors.
    pub name: String,
    /// Makes this column's random draws independent of other columns'.
    pub key: u64,
    pub fields: CellFields,
}

/// The fields of a column's cells, as indices of leaves in a source, and of readings in a column.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CellFields {
    pub bytes: Option<usize>,
    pub path: Option<usize>,
    pub timestamp: Option<usize>,
    pub depth: Option<usize>,
    pub start: Option<usize>,
    pub duration: Option<usize>,
}

impl CellFields {
    fn all_mut(&mut self) -> [&mut Option<usize>; 6] {
        [&mut self.bytes, &mut self.path, &mut self.timestamp, &mut self.depth, &mut self.start, &mut self.duration]
    }

    fn add(&mut self, mut other: Self) {
        self.all_mut().into_iter().zip(other.all_mut()).for_each(|(own, other)| *own = own.or(*other));
    }

    fn map(mut self, mut change: impl FnMut(usize) -> usize) -> Self {
        self.all_mut().into_iter().for_each(|field| *field = field.map(&mut change));
        self
    }

    /// The field with this name, if its values are seconds.
    fn seconds(&mut self, name: &str) -> Option<&mut Option<usize>> {
        match name {
            "timestamp" => Some(&mut self.timestamp),
            "start" => Some(&mut self.start),
            "duration" => Some(&mut self.duration),
            _ => None,
        }
    }
}

type Entry<'a> = (Names, &'a DecodeEntry);

/// A column that `decode` names, before its decoder is opened.
struct Named<'a> {
    entry: &'a Entry<'a>,
    column: Names,
    fields: CellFields,
}

/// Merges the fields of each decoded column into one source, or into one source per view.
pub(super) fn join_cells<'a>(
    sources: Vec<ColumnSource<'a>>,
    leaves: &[Leaf],
    schema: &Schema,
    decoders: Option<&Decoders>,
    known: &[Names],
) -> Result<Vec<ColumnSource<'a>>> {
    let Some(Decoders { entries, resources }) = decoders else { return Ok(sources) };
    let entries = expand_all(entries, known, "decode")?;
    let is_in_batch = |names: &Names| sources.iter().any(|source| source.is_under(names, leaves));
    if let Some((names, _)) = entries.iter().find(|(names, _)| !is_in_batch(names)) {
        bail!(Value, "decode names '{}', which the batch does not hold: give it a window, or keep it", names.join("."));
    }
    let mut joined: Vec<(ColumnSource, Option<Named>)> = Vec::new();
    for mut source in sources {
        let named = if source.decoded.is_none() { as_cell_field(&mut source, leaves, schema, &entries)? } else { None };
        match (joined.last_mut().filter(|(last, _)| last.path == source.path), &named) {
            (Some((_, Some(Named { fields, .. }))), Some(next)) => fields.add(next.fields),
            _ => joined.push((source, named)),
        }
    }
    let mut opened = Vec::new();
    for (source, named) in joined {
        let Some(Named { entry: (names, _), column, fields }) = named else {
            opened.push(source);
            continue;
        };
        let name = column.join(".");
        let leaf = fields.bytes.or(fields.path).ok_or_else(|| not_cells("only nulls").in_column(&name))?;
        let field = field_at(schema.fields(), &column).expect("a leaf's parents are in the schema");
        let column = CellColumn {
            path: &leaves[leaf].names,
            field,
            has_timestamps: fields.timestamp.is_some(),
            has_depths: fields.depth.is_some(),
            has_segments: fields.start.or(fields.duration).is_some(),
            resources,
        };
        let own = || entries.iter().filter(|(own, _)| own == names).map(|(_, entry)| *entry);
        let plain = own().rfind(|entry| entry.view.is_none());
        for DecodeEntry { view, decoder } in plain.into_iter().chain(own().filter(|entry| entry.view.is_some())) {
            let decoder = Arc::clone(decoder).open_column(&column).map_err(|error| error.in_column(&name))?.into();
            let key = XxHash64::oneshot(0, view.clone().unwrap_or_else(|| names.join("\0")).as_bytes());
            let path = view.clone().map_or_else(|| source.path.clone(), |view| vec![view]);
            opened.push(ColumnSource {
                leaf,
                path,
                decoded: Some(Decoded { decoder, name: name.clone(), key, fields }),
                ..source
            });
        }
    }
    Ok(opened)
}

/// If the source is a field of a decoded column, returns which field, and gives the source that column's key.
fn as_cell_field<'e>(
    source: &mut ColumnSource,
    leaves: &[Leaf],
    schema: &Schema,
    entries: &'e [Entry<'e>],
) -> Result<Option<Named<'e>>> {
    let leaf = &leaves[source.leaf];
    let entry = |names: &[String]| entries.iter().rfind(|(named, _)| named == names);
    // `below` is the number of names between the cell and the leaf.
    let named = |below: usize| {
        let path = &source.path[..source.path.len() - below];
        let names = &leaf.names[..leaf.names.len() - below];
        Some((entry(path).or_else(|| entry(names))?, below))
    };
    let parent = field_at(schema.fields(), &leaf.names[..leaf.names.len() - 1]);
    let is_field = source.path.last() == leaf.names.last()
        && parent.is_some_and(|parent| matches!(innermost(parent.data_type()), DataType::Struct(all) if is_cell(all)));
    let as_field = if is_field { named(1) } else { None };
    let Some((entry, below)) = as_field.or_else(|| named(0)) else {
        return match entries.iter().find(|(names, _)| source.is_under(names, leaves)) {
            Some((names, _)) => {
                let inside = leaves.iter().filter(|other| other.names.starts_with(&leaf.names[..leaf.names.len() - 1]));
                let found = Vec::from_iter(inside.take(8).map(|other| format!("'{}'", other.path()))).join(", ");
                Err(not_cells(format_args!("a struct with {found}")).in_column(names.join(".")))
            }
            None => Ok(None),
        };
    };
    let column = leaf.names[..leaf.names.len() - below].to_vec();
    let mut fields = CellFields::default();
    let data_type = field_at(schema.fields(), &leaf.names).map(|field| innermost(field.data_type()));
    let name = if below == 1 { leaf.names[leaf.names.len() - 1].as_str() } else { "" };
    match (leaf.content, fields.seconds(name)) {
        _ if data_type == Some(&DataType::Null) => {}
        (SpecType::Tensor(dtype), Some(seconds)) if !dtype.is_time() => *seconds = Some(source.leaf),
        (_, Some(_)) => {
            return Err(not_cells(format_args!("a {name} that is not a number of seconds")).in_column(column.join(".")));
        }
        (SpecType::Tensor(dtype), None) => return Err(not_cells(dtype).in_column(column.join("."))),
        (SpecType::Text, None) if name == "depth" => fields.depth = Some(source.leaf),
        (SpecType::Text, None) => fields.path = Some(source.leaf),
        (_, None) => fields.bytes = Some(source.leaf),
    }
    source.path.truncate(source.path.len() - below);
    Ok(Some(Named { entry, column, fields }))
}

/// Whether a struct is one cell: a file, a segment of one, or one frame of a video.
pub(crate) fn is_cell(fields: &Fields) -> bool {
    let mut names: Vec<&str> = fields.iter().map(|field| field.name().as_str()).collect();
    names.sort_unstable();
    matches!(
        names[..],
        ["bytes"]
            | ["path"]
            | ["bytes", "path"]
            | ["path", "timestamp"]
            | ["path" | "bytes", "start"]
            | ["bytes", "path", "start"]
            | ["duration", "path", "start"]
            | ["bytes", "duration", "start"]
            | ["bytes", "duration", "path", "start"]
            | ["depth", "path", "timestamp"]
            | ["bytes", "depth", "path"]
    ) && fields.iter().all(|field| !field.data_type().is_nested())
}

fn not_cells(found: impl std::fmt::Display) -> Error {
    error!(
        Type,
        "decode expected bytes, paths, or a struct of bytes and path, of path and timestamp, or of path, start and duration, and found {found}"
    )
}

impl Layout {
    /// Adds a decoded column, and returns its fill if it has one.
    pub(super) fn add_decoded(
        &mut self,
        request: &ColumnRequest,
        decoded: &Decoded,
        readings: &mut ReadingIndex,
    ) -> Result<Option<Fill>> {
        let ColumnRequest { source, pad, .. } = *request;
        let declared = &decoded.decoder.outputs;
        if request.own && (pad.jagged || ![Fill::Edge, Pad::new().fill].contains(&pad.fill)) {
            bail!(
                Value,
                "Pad's jagged and fill do not go with a decoded column, which is padded with zeros or with fill='edge'"
            );
        }
        let rules = request.rules()?;
        if request.own
            && rules.is_empty()
            && declared.has_own_mask()
            && (pad.fill == Fill::Edge || pad.axis(0).pad_left)
        {
            bail!(
                Value,
                "Pad's side and fill place the cells of a list, and each cell here is one clip, which is padded at its \
                 end: leave them out, and use its mask"
            );
        }
        let depth = rules.len();
        let walked = self.walked_shape(request, &rules, true);
        let mut read = |index: usize| {
            let leaf = request.leaves[index].clone();
            self.add_reading(
                readings,
                index,
                Reading { leaf, depth, cell: Vec::new(), by_element: true, mask_nan: false },
            )
        };
        let reading = read(source.leaf);
        let fields = decoded.fields.map(read);
        let column = Column {
            decoded: Some(Decoded { fields, ..decoded.clone() }),
            mask: !declared.has_own_mask() && (declared.masks_damaged || (pad.mask && !walked.is_empty())),
            lengths: pad.lengths && depth > 0,
            ..Column::new(reading, rules, self.outputs.len())
        };

        let per_row = self.per_row_shape();
        let name = source.name();
        let mut output = |name: &str, dtype, shape: &[&[Option<usize>]], role| {
            self.outputs.push(source.output(name, SpecType::Tensor(dtype), shape.concat(), role));
        };
        let (values, others) = declared.arrays.split_first().expect("outputs start with one array");
        output(name, values.dtype, &[&walked, &values.shape], Role::Values);
        let mask_key = if request.named || !walked.is_empty() { pad.mask_key(name) } else { format!("{name}_mask") };
        if column.mask {
            output(&mask_key, DType::Bool, &[&walked], Role::Mask);
        }
        if column.lengths {
            output(&format!("{name}_length"), DType::Int64, &[], Role::Integers);
        }
        for array in others {
            let role = match array.dtype {
                DType::Bool => Role::Mask,
                DType::Int64 => Role::Integers,
                _ => Role::Values,
            };
            let outer = if array.is_per_row { &per_row } else { &walked };
            let key = if array.is_mask() { mask_key.clone() } else { format!("{name}{}", array.suffix) };
            output(&key, array.dtype, &[outer, &array.shape], role);
        }
        self.columns.push(column);

        if decoded.decoder.has_own_root && fields.path.is_none() {
            let cause = "root has no effect, since the column holds bytes and no paths";
            self.warnings.push(Warning::new(WarningKind::Options, cause, "leave it out").in_column(&decoded.name));
        }
        Ok((depth > 0).then_some(pad.fill))
    }

    /// The columns that are decoded.
    pub fn decoded(&self) -> impl Iterator<Item = &Decoded> {
        self.columns.iter().filter_map(|column| column.decoded.as_ref())
    }

    /// The decoded column, with one cell per row, whose lengths are used for bucketing.
    pub fn measured_cells(&self) -> Option<&Decoded> {
        let column = &self.columns[self.measured?];
        column.decoded.as_ref().filter(|_| column.rules.is_empty())
    }
}
