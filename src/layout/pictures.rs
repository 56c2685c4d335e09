//! Finds the columns that `decode` names, and declares their arrays.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, Fields, Schema};
use twox_hash::XxHash64;

use super::request::ColumnRequest;
use super::sources::{ColumnSource, expand_all};
use super::{Column, Fill, FillRule, Layout, Leaf, Output, Pad, Reading, Role};
use crate::column::{ColumnPath, Names, field_at, innermost, item_field};
use crate::error::{Error, Result, bail, error};
use crate::media::{Damaged, PictureDecoder, check_codecs};
use crate::spec::SpecType;
use crate::tensor::DType;
use crate::warning::{Warning, WarningKind};

/// A column whose cells are decoded.
#[derive(Clone, Debug)]
pub(crate) struct Pictures {
    pub decoder: Arc<PictureDecoder>,
    /// The column's path, for errors.
    pub name: String,
    /// Keeps its random draws apart from other columns'.
    pub key: u64,
    /// The fields that its cells have: leaves in a source, and readings in a column.
    pub bytes: Option<usize>,
    pub path: Option<usize>,
    pub timestamp: Option<usize>,
}

type DecodeEntry<'a> = (Names, &'a Arc<PictureDecoder>);

/// Makes one source of the fields of each column that is decoded.
pub(super) fn join_cells<'a>(
    sources: Vec<ColumnSource<'a>>,
    leaves: &[Leaf],
    schema: &Schema,
    decode: &[(ColumnPath, Arc<PictureDecoder>)],
    known: &[Names],
) -> Result<Vec<ColumnSource<'a>>> {
    let entries = expand_all(decode, known, "decode")?;
    let is_in_batch = |names: &Names| {
        sources.iter().any(|source| source.path.starts_with(names) || leaves[source.leaf].names.starts_with(names))
    };
    if let Some((names, _)) = entries.iter().find(|(names, _)| !is_in_batch(names)) {
        bail!(Value, "decode names '{}', which the batch does not hold: give it a window, or keep it", names.join("."));
    }
    let mut joined: Vec<ColumnSource> = Vec::new();
    for source in sources {
        let source = with_pictures(source, leaves, schema, &entries)?;
        match (joined.last_mut().filter(|last| last.path == source.path), &source.pictures) {
            (Some(ColumnSource { pictures: Some(last), .. }), Some(next)) => {
                last.bytes = last.bytes.or(next.bytes);
                last.path = last.path.or(next.path);
                last.timestamp = last.timestamp.or(next.timestamp);
            }
            _ => joined.push(source),
        }
    }
    for source in &mut joined {
        if let Some(pictures) = &source.pictures {
            let text = pictures.bytes.or(pictures.path);
            source.leaf = text.ok_or_else(|| not_pictures("only nulls").in_column(&pictures.name))?;
        }
    }
    Ok(joined)
}

/// The source with its part in a column of pictures, if it has one.
fn with_pictures<'a>(
    source: ColumnSource<'a>,
    leaves: &[Leaf],
    schema: &Schema,
    entries: &[DecodeEntry],
) -> Result<ColumnSource<'a>> {
    let leaf = &leaves[source.leaf];
    let entry = |names: &[String]| entries.iter().rfind(|(named, _)| named == names);
    // How many names lie between the cell and the leaf.
    let named = |below: usize| {
        let (path, names) = (&source.path[..source.path.len() - below], &leaf.names[..leaf.names.len() - below]);
        Some((entry(path).or_else(|| entry(names))?, path.to_vec(), names.join("."), below))
    };
    let parent = field_at(schema.fields(), &leaf.names[..leaf.names.len() - 1]);
    let is_field = source.path.last() == leaf.names.last()
        && parent.is_some_and(|parent| matches!(innermost(parent.data_type()), DataType::Struct(all) if is_cell(all)));
    let as_field = if is_field { named(1) } else { None };
    let Some(((key, decoder), path, name, below)) = as_field.or_else(|| named(0)) else {
        return match entries.iter().find(|(names, _)| source.path.starts_with(names) || leaf.names.starts_with(names)) {
            Some((names, _)) => {
                Err(not_pictures(format_args!("a struct with '{}'", leaf.path())).in_column(names.join(".")))
            }
            None => Ok(source),
        };
    };
    let key = XxHash64::oneshot(0, key.join("\0").as_bytes());
    let mut pictures = Pictures { decoder: Arc::clone(decoder), name, key, bytes: None, path: None, timestamp: None };
    let data_type = field_at(schema.fields(), &leaf.names).map(|field| innermost(field.data_type()));
    match (leaf.content, below == 1 && leaf.names[leaf.names.len() - 1] == "timestamp") {
        _ if data_type == Some(&DataType::Null) => {}
        (SpecType::Tensor(dtype), true) if !dtype.is_time() => pictures.timestamp = Some(source.leaf),
        (_, true) => return Err(not_pictures("a timestamp that is not a number of seconds").in_column(&pictures.name)),
        (SpecType::Tensor(dtype), false) => return Err(not_pictures(dtype).in_column(&pictures.name)),
        (SpecType::Text, false) => pictures.path = Some(source.leaf),
        (_, false) => pictures.bytes = Some(source.leaf),
    }
    Ok(ColumnSource { path, pictures: Some(pictures), ..source })
}

/// Whether a struct is one picture or one video frame.
pub(crate) fn is_cell(fields: &Fields) -> bool {
    let mut names: Vec<&str> = fields.iter().map(|field| field.name().as_str()).collect();
    names.sort_unstable();
    matches!(names[..], ["bytes"] | ["path"] | ["bytes", "path"] | ["path", "timestamp"])
        && fields.iter().all(|field| item_field(field.data_type()).is_none() && !field.data_type().is_nested())
}

fn not_pictures(found: impl std::fmt::Display) -> Error {
    error!(
        Type,
        "decode expected bytes, paths, a struct of bytes and path, or a struct of path and timestamp, and found {found}"
    )
}

impl Layout {
    /// Adds a column of pictures, and gives its fill if it has one.
    pub(super) fn add_pictures(
        &mut self,
        request: &ColumnRequest,
        pictures: &Pictures,
        readings: &mut HashMap<(usize, usize, bool, bool), usize>,
    ) -> Result<Option<Fill>> {
        let (ColumnRequest { source, pad, .. }, image) = (*request, &pictures.decoder.image);
        if request.own && (pad.jagged || ![Fill::Edge, Pad::new().fill].contains(&pad.fill)) {
            bail!(
                Value,
                "Pad's jagged and fill do not go with pictures, which are padded with zeros or with fill='edge'"
            );
        }
        if pictures.timestamp.is_some() {
            check_codecs()?;
        }
        let rules = request.rules()?;
        let (depth, walked) = (rules.len(), self.walked_shape(request, &rules, true));
        let mut read = |leaf: usize| {
            *readings.entry((leaf, depth, true, false)).or_insert_with(|| {
                let leaf = request.leaves[leaf].clone();
                self.readings.push(Reading { leaf, depth, cell: Vec::new(), by_element: true, mask_nan: false });
                self.readings.len() - 1
            })
        };
        let column = Column {
            reading: read(source.leaf),
            pictures: Some(Pictures {
                bytes: pictures.bytes.map(&mut read),
                path: pictures.path.map(&mut read),
                timestamp: pictures.timestamp.map(&mut read),
                ..pictures.clone()
            }),
            rules,
            output: self.outputs.len(),
            converter: None,
            missing: FillRule::Refuse,
            mask: image.damaged == Damaged::Mask || (pad.mask && !walked.is_empty()),
            lengths: pad.lengths && depth > 0,
            blank_first: false,
        };

        let per_row: Vec<_> = self.pack().map(|pack| pack.max_segments).into_iter().collect();
        let (name, parent) = source.path.split_last().expect("a path has a name");
        let mut output = |name: String, dtype, shape: &[&[Option<usize>]], role| {
            let (path, content) = ([parent, &[name]].concat(), SpecType::Tensor(dtype));
            self.outputs.push(Output { path, content, shape: shape.concat(), role });
        };
        let size = image.fixed_size();
        let axes = image.axes(size.map(|size| size.height), size.map(|size| size.width));
        output(name.clone(), image.dtype, &[&walked, &axes], Role::Values);
        if column.mask {
            let own = pad.mask_name.clone().filter(|_| request.named || !walked.is_empty());
            output(own.unwrap_or_else(|| format!("{name}_mask")), DType::Bool, &[&walked], Role::Mask);
        }
        if column.lengths {
            output(format!("{name}_length"), DType::Int64, &[], Role::Integers);
        }
        if size.is_none() {
            output(format!("{name}_size"), DType::Int64, &[&walked, &[Some(2)]], Role::Integers);
        }
        if image.boxes {
            output(format!("{name}_box"), DType::Int64, &[&per_row, &[Some(4)]], Role::Integers);
            output(format!("{name}_flipped"), DType::Bool, &[&per_row], Role::Mask);
        }
        self.columns.push(column);

        let mut idle = image.idle_options();
        if image.root.is_some() && pictures.path.is_none() {
            let cause = "Image's root has no effect, since the column holds bytes and no paths";
            idle.push(Warning::new(WarningKind::Options, cause, "leave it out"));
        }
        self.warnings.extend(idle.into_iter().map(|warning| warning.in_column(&pictures.name)));
        Ok((depth > 0).then_some(pad.fill))
    }
}
