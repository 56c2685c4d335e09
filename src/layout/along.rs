//! Finds the columns that a decoder's `along` names, and declares the arrays of the coordinate columns.

use std::sync::Arc;

use arrow_schema::Schema;

use super::compile::ReadingIndex;
use super::decoded::{DecodeEntry, Decoders, join_cells};
use super::request::ColumnRequest;
use super::sources::ColumnSource;
use super::{Column, Fill, Layout, Leaf, Reading, Role, Rule};
use crate::column::{Names, field_at};
use crate::decode::{Coordinates, Follower};
use crate::error::{Result, bail, error};
use crate::source::check_column;
use crate::spec::SpecType;
use crate::tensor::DType;

/// A column that is transformed with an image. `column` and `leader` are indices of the layout's columns.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Following {
    pub column: usize,
    pub leader: usize,
    /// None for decoded cells.
    pub coordinates: Option<Coordinates>,
    /// The columns with the height and width of the image that the coordinates refer to.
    pub stated_size: Option<[usize; 2]>,
}

/// Opens the decoders of the followers that have cells, and lists all followers.
pub(super) fn follow<'a>(
    sources: Vec<ColumnSource<'a>>,
    leaves: &[Leaf],
    schema: &Schema,
    decoders: Option<&Decoders>,
    known: &[Names],
) -> Result<(Vec<ColumnSource<'a>>, Vec<Following>)> {
    let is_array = |leaf: &Leaf| leaf.dims().len() >= 2 && matches!(leaf.content, SpecType::Tensor(_));
    let mut wanted: Vec<(Names, Names, Follower)> = Vec::new();
    for leader in &sources {
        for (path, follower) in leader.decoded.iter().flat_map(|decoded| &decoded.decoder.outputs.followers) {
            for names in path.expand(known, "along")? {
                let name = names.join(".");
                // An unreadable column has a placeholder type, so report its own error first.
                field_at(schema.fields(), &names).map_or(Ok(()), |field| check_column(field, &name))?;
                if let Some((_, other, _)) = wanted.iter().find(|(own, ..)| *own == names) {
                    let [one, other] = [other, &leader.path].map(|path| path.join("."));
                    bail!(
                        Value,
                        "along names '{name}' for both '{one}' and '{other}': it can move with only one image"
                    );
                }
                match sources.iter().find(|source| source.is_under(&names, leaves)) {
                    None => bail!(
                        Value,
                        "along names '{name}', which the batch does not hold: give it a window, or keep it"
                    ),
                    Some(source) if source.decoded.is_some() => {
                        bail!(Value, "along names '{name}', which decode names too: leave it out of one of them")
                    }
                    Some(source) if matches!(follower, Follower::Cells(_)) && is_array(&leaves[source.leaf]) => {
                        let error = error!(
                            Type,
                            "a mask under along must be an image's bytes or path, and this column holds arrays: store \
                             each as a PNG, as PIL.Image.fromarray(mask.astype('uint16')).save('mask.png') does"
                        );
                        return Err(error.in_column(name));
                    }
                    Some(_) => wanted.push((names, leader.path.clone(), follower.clone())),
                }
            }
        }
    }
    let Some(decoders) = decoders.filter(|_| !wanted.is_empty()) else { return Ok((sources, Vec::new())) };
    let entry = |(names, _, follower): &(Names, Names, Follower)| match follower {
        Follower::Cells(decoder) => {
            Some((names.clone().into(), DecodeEntry { view: None, decoder: Arc::clone(decoder) }))
        }
        Follower::Numbers(_) => None,
    };
    let masks = Decoders { entries: wanted.iter().filter_map(entry).collect(), resources: decoders.resources.clone() };
    let sources = join_cells(sources, leaves, schema, Some(&masks), known)?;
    let number = |name: &str| {
        sources.iter().position(|source| {
            let leaf = &leaves[source.leaf];
            source.path == [name] && leaf.lists.is_empty() && matches!(leaf.content, SpecType::Tensor(_))
        })
    };
    let size = number("height").zip(number("width")).map(<[usize; 2]>::from);
    let stated_size = |column: usize| size.filter(|_| leaves[sources[column].leaf].meaning.has_stated_size);
    let mut all = Vec::new();
    for (names, leader, follower) in &wanted {
        let leader = sources.iter().position(|source| source.path == *leader).expect("it was found among them");
        let coordinates = if let Follower::Numbers(coordinates) = follower { Some(*coordinates) } else { None };
        let columns = (0..sources.len()).filter(|&column| sources[column].is_under(names, leaves));
        all.extend(columns.map(|column| Following { column, leader, coordinates, stated_size: stated_size(column) }));
    }
    Ok((sources, all))
}

impl Layout {
    pub fn following(&self, column: usize) -> Option<Following> {
        self.followers.iter().copied().find(|following| following.column == column)
    }

    pub fn coordinates(&self, column: usize) -> Option<Coordinates> {
        self.following(column)?.coordinates
    }

    /// Adds a column of boxes or points: floats with a fixed-size last axis, and one mask flag per box or point.
    pub(super) fn add_coordinates(
        &mut self,
        request: &ColumnRequest,
        coordinates: Coordinates,
        readings: &mut ReadingIndex,
    ) -> Result<Option<Fill>> {
        let ColumnRequest { source, leaf, pad, .. } = *request;
        let len = coordinates.len();
        let noun = coordinates.noun();
        let wrong_type = || error!(Type, "along expected numbers whose last axis has the {len} of one {noun}");
        let dtype = match leaf.content {
            SpecType::Tensor(DType::Float64) => DType::Float64,
            SpecType::Tensor(dtype) if !dtype.is_time() && dtype != DType::Bool => DType::Float32,
            _ => return Err(wrong_type()),
        };
        let mut rules = request.rules()?;
        if matches!(rules[..], [Rule::Jagged(_)]) || source.window.is_some_and(|(_, axis)| axis > 0) {
            bail!(
                Value,
                "jagged and time_axis do not go with along, which marks in a mask each {noun} that is cropped away"
            );
        }
        let depth = rules.len();
        let cell: Vec<usize> = leaf.dims()[depth..].iter().flatten().copied().collect();
        // The numbers of one box are often a plain list. Its length is checked in each batch.
        let inner: Vec<_> = match cell.split_last() {
            Some((&last, inner)) if last == len => inner.iter().copied().map(Some).collect(),
            // If no row has a box, the lists are empty and their type lacks the coordinate axis.
            None if leaf.stored.is_null() && leaf.dims() == [None] => Vec::new(),
            None if matches!(rules.pop(), Some(Rule::Pad(_))) => Vec::new(),
            _ => return Err(wrong_type()),
        };
        let reading = Reading { leaf: leaf.clone(), depth, cell, by_element: true, mask_nan: false };
        let reading = self.add_reading(readings, source.leaf, reading);
        let flags = [self.walked_shape(request, &rules, true), inner].concat();
        let column = Column {
            mask: pad.mask || !request.named,
            lengths: pad.lengths && !rules.is_empty(),
            ..Column::new(reading, rules, self.outputs.len())
        };
        let name = source.name();
        let mut output = |name: &str, dtype, shape, role| {
            self.outputs.push(source.output(name, SpecType::Tensor(dtype), shape, role))
        };
        output(name, dtype, [&flags[..], &[Some(len)]].concat(), Role::Values);
        if column.mask {
            output(&pad.mask_key(name), DType::Bool, flags, Role::Mask);
        }
        if column.lengths {
            output(&format!("{name}_length"), DType::Int64, Vec::new(), Role::Integers);
        }
        self.columns.push(column);
        Ok(Some(pad.fill))
    }
}
