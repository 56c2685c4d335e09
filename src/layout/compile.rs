//! Turns a schema and the options into a [`Layout`], and rejects options that cannot be satisfied.

use std::collections::HashMap;

use arrow_schema::SchemaRef;

use super::cast::Casts;
use super::request::ColumnRequest;
use super::sources::{ColumnSource, EntryIndex, sources};
use super::{Column, Fill, FillRule, Form, Generated, Layout, Leaf, Options, Output, Pad, Reading, Role, Rule};
use crate::column::{Names, all_paths, prune};
use crate::error::{Result, bail};
use crate::spec::SpecType;
use crate::tensor::{Converter, DType, Scalar};

/// The index of each [`Reading`], by its leaf's index, `depth`, `by_element` and `mask_nan`.
pub(super) type ReadingIndex = HashMap<(usize, usize, bool, bool), usize>;

impl Layout {
    pub fn new(schema: &SchemaRef, options: &Options) -> Result<Self> {
        let mut known = all_paths(schema.fields());
        let mut leaves = Leaf::all(schema)?;
        let sources = sources(&leaves, &options.form, &known)?;
        let wanted = without_unread_leaves(schema, &mut leaves, &sources)?;
        let mut blank_first = Vec::new();
        if let Form::Packs(pack) = &options.form {
            pack.check()?;
            blank_first =
                pack.blank_first.iter().map(|path| path.resolve(&known, "blank_first")).collect::<Result<_>>()?;
            check_blankable(&blank_first, &leaves)?;
        }
        let mut layout = Self {
            wanted,
            form: options.form.clone(),
            readings: Vec::new(),
            columns: Vec::new(),
            followers: Vec::new(),
            generated: Vec::new(),
            scaled_targets: Vec::new(),
            has_uncut_lists: false,
            outputs: Vec::new(),
            measured: None,
            also_measured: Vec::new(),
            pack_mask: None,
            row_columns: None,
            traced: Vec::new(),
            casts: Casts::default(),
            warnings: Vec::new(),
        };

        known.extend(sources.iter().filter(|source| source.window.is_some()).flat_map(|source| prefixes(&source.path)));
        let sources = super::decoded::join_cells(sources, &leaves, schema, options.decode.as_ref(), &known)?;
        let (sources, followers) = super::along::follow(sources, &leaves, schema, options.decode.as_ref(), &known)?;
        layout.followers = followers;
        let views = sources.iter().filter(|source| source.decoded.is_some() && !known.contains(&source.path));
        known.extend(views.map(|source| source.path.clone()).collect::<Vec<_>>());
        let (pads, rest) = options.padding.resolve(&known)?;
        let pads = EntryIndex::new(&pads);
        let mut fills = Vec::new();
        let mut readings = HashMap::new();
        let pad_of = |names: &[String]| pads.nearest(names).map_or(rest, |(_, pad)| pad);
        let masked = if options.stored_masks { stored_masks(&leaves, pad_of) } else { HashMap::new() };
        let mut has_fill = Vec::new();
        for source in &sources {
            let leaf = &leaves[source.leaf];
            let named = pads.nearest(&source.path).or_else(|| pads.nearest(&leaf.names));
            let of_mask = masked
                .get(&source.leaf)
                .map(|&list| pad_of(&leaves[list].names).clone().fill(0).mask(false).lengths(false));
            let pad = of_mask.as_ref().unwrap_or(named.map_or(rest, |(_, pad)| pad));
            let for_rows = (options.unpadded && source.window.is_none()).then(|| pad.for_rows());
            let request = ColumnRequest {
                source,
                leaf,
                leaves: &leaves,
                form: &options.form,
                pad: for_rows.as_ref().unwrap_or(pad),
                is_unpadded: for_rows.is_some(),
                named: named.is_some(),
                own: named.is_some_and(|(names, _)| *names == source.path || *names == leaf.names),
                blank_first: blank_first.iter().any(|names| leaf.names.starts_with(names)),
                has_stored_mask: masked.values().any(|&list| list == source.leaf),
            };
            fills.push(layout.add(&request, &mut readings).map_err(|error| error.in_column(leaf.path()))?);
            has_fill.resize(layout.columns.len(), pad.has_fill && (named.is_some() || leaf.ragged_depth() > 0));
        }
        let mut measured = layout.measure(&known)?.into_iter();
        layout.measured = measured.next();
        layout.also_measured = measured.collect();
        layout.pack_mask = layout.find_pack_mask(&known)?;
        layout.add_window_scales(&sources)?;
        layout.generate(options);
        layout.check_keys()?;

        let outputs = layout.outputs.iter().map(|output| &output.path).chain(&options.added_keys);
        let casts = options.cast.resolve_among(&known, &Vec::from_iter(outputs.cloned()))?;
        layout.cast(&casts, &fills, options)?;
        layout.cast_window_scales(&casts)?;
        layout.casts = casts;
        if options.unpadded {
            layout.set_row_columns(&has_fill)?;
        }
        layout.check_pad_applies(rest)?;
        layout.warnings.extend(layout.unused_option());
        Ok(layout)
    }

    /// Adds one column with its stored dtype, and returns its fill if it has one.
    fn add(&mut self, request: &ColumnRequest, readings: &mut ReadingIndex) -> Result<Option<Fill>> {
        let ColumnRequest { source, leaf, pad, .. } = *request;
        if let Some(decoded) = &source.decoded {
            return self.add_decoded(request, decoded, readings).map_err(|error| error.in_column(&decoded.name));
        }
        if let Some(coordinates) = self.coordinates(self.columns.len()) {
            return self.add_coordinates(request, coordinates, readings);
        }
        let dims = leaf.dims();
        let rules = request.rules()?;
        let depth = rules.len();
        let numbers = matches!(leaf.content, SpecType::Tensor(_));
        let jagged = numbers && matches!(rules[..], [Rule::Jagged(_)]);
        let filled = !jagged && (depth > 0 || request.named || self.pack().is_some());
        // The default `Pad` applies to lists, and not to scalars.
        let scalar_pad = Pad::new();
        let pad = if depth > 0 || request.named { pad } else { &scalar_pad };
        let forecast = source.window.is_some() && matches!(&self.form, Form::Windows(windows) if windows.is_forecast());
        let mask_nan = numbers && filled && pad.mask_nan.unwrap_or(forecast);
        let by_element = mask_nan || !filled || request.is_unpadded;
        let cell: Vec<usize> = dims[depth..].iter().flatten().copied().collect();
        let reading = Reading { leaf: leaf.clone(), depth, cell: cell.clone(), by_element, mask_nan };
        let reading = self.add_reading(readings, source.leaf, reading);

        let walked = self.walked_shape(request, &rules, numbers);
        let shape: Vec<_> =
            walked.iter().copied().skip(source.at_anchor.into()).chain(cell.into_iter().map(Some)).collect();
        let column = Column {
            mask: numbers && filled && pad.mask && !request.has_stored_mask,
            lengths: numbers && pad.lengths && depth > 0,
            blank_first: request.blank_first && depth > 0,
            at_anchor: source.at_anchor,
            ..Column::new(reading, rules, self.outputs.len())
        };
        let name = source.name();
        let mut output =
            |name: &str, content, shape, role| self.outputs.push(source.output(name, content, shape, role));
        let integers = SpecType::Tensor(DType::Int64);
        let flags = SpecType::Tensor(DType::Bool);
        output(name, leaf.content, shape.clone(), if jagged { Role::Jagged } else { Role::Values });
        if jagged {
            output(&format!("{name}_offsets"), integers, vec![], Role::Integers);
        }
        if column.mask {
            output(&pad.mask_key(name), flags, if by_element { shape } else { walked }, Role::Mask);
        }
        if column.lengths {
            output(&format!("{name}_length"), integers, vec![], Role::Integers);
        }
        self.columns.push(column);
        Ok(if filled && depth > 0 { Some(request.fill()?) } else { filled.then_some(pad.fill) })
    }

    /// The index of `reading`, which is added unless another column reads the leaf in the same way.
    pub(super) fn add_reading(&mut self, known: &mut ReadingIndex, leaf: usize, reading: Reading) -> usize {
        *known.entry((leaf, reading.depth, reading.by_element, reading.mask_nan)).or_insert_with(|| {
            self.readings.push(reading);
            self.readings.len() - 1
        })
    }

    /// The shape of an array with one value for each row of the data. In a pack, that is one for each segment.
    pub(super) fn per_row_shape(&self) -> Vec<Option<usize>> {
        self.pack().map(|pack| pack.max_segments).into_iter().collect()
    }

    /// The sizes of the axes that `rules` traverse, after a pack's segment axis. Text is not padded, so it has no fixed
    /// sizes.
    pub(super) fn walked_shape(&self, request: &ColumnRequest, rules: &[Rule], is_padded: bool) -> Vec<Option<usize>> {
        let size = |rule: &Rule| match rule {
            Rule::Pad(axis) | Rule::Jagged(axis) => axis.length.filter(|_| is_padded),
            Rule::Window { offsets, .. } => Some(offsets.len),
            Rule::Segment => self.pack().filter(|_| is_padded).map(|pack| pack.length),
        };
        let per_segment = self.pack().filter(|_| request.leaf.ragged_depth() == 0);
        let segments = per_segment.map(|pack| pack.max_segments.filter(|_| is_padded));
        let mut walked: Vec<_> = segments.into_iter().chain(rules.iter().map(size)).collect();
        if let Some((_, axis)) = request.source.window {
            walked[..=axis].rotate_right(1);
        }
        walked
    }

    fn generate(&mut self, options: &Options) {
        let per_row = self.per_row_shape();
        let mut all = match &self.form {
            Form::Windows(_) => vec![(Generated::Anchor, "anchor".to_owned(), vec![])],
            Form::Packs(pack) => vec![
                (Generated::SegmentIds, "segment_ids".to_owned(), vec![Some(pack.length)]),
                (Generated::PositionIds, "position_ids".to_owned(), vec![Some(pack.length)]),
                (Generated::SegmentLengths, "segment_lengths".to_owned(), per_row.clone()),
            ],
            _ => vec![],
        };
        if let Some(name) = &options.row_index {
            all.push((Generated::RowIndex, name.clone(), per_row.clone()));
            if self.pack().is_some() {
                all.push((Generated::RowIndexMask, format!("{name}_mask"), per_row));
            }
        }
        if options.row_mask {
            all.push((Generated::RowMask, "row_mask".to_owned(), vec![]));
        }
        for (generated, name, shape) in all {
            let (dtype, role) = match generated {
                Generated::RowIndexMask | Generated::RowMask => (DType::Bool, Role::Mask),
                _ => (DType::Int64, Role::Integers),
            };
            self.generated.push(generated);
            self.outputs.push(Output { path: vec![name], content: SpecType::Tensor(dtype), shape, role });
        }
    }

    fn check_keys(&self) -> Result<()> {
        let mut paths: Vec<&Names> = self.outputs.iter().map(|output| &output.path).collect();
        paths.sort();
        match paths.windows(2).find(|pair| pair[1].starts_with(pair[0])) {
            Some(pair) => bail!(
                Value,
                "the batch would have two arrays under the key '{}': rename the column with columns=, or the mask with Pad(mask=)",
                pair[0].join(".")
            ),
            None => Ok(()),
        }
    }

    /// Sets each output's final dtype, and each column's converter and fill for that dtype.
    fn cast(&mut self, casts: &Casts, fills: &[Option<Fill>], options: &Options) -> Result<()> {
        let by_path = EntryIndex::new(&casts.columns);
        let own = |path: &Names| by_path.own(path).map(|(_, dtype)| *dtype);
        for output in self.outputs.iter_mut().filter(|output| matches!(output.role, Role::Mask | Role::Integers)) {
            let dtype = match (output.role, own(&output.path)) {
                (Role::Mask, None) => DType::Bool,
                (_, named) => casts.target(DType::Int64, named),
            };
            output.content = SpecType::Tensor(dtype);
        }
        for pair in self.outputs.windows(2).filter(|pair| pair[0].role == Role::Jagged) {
            if let Some(dtype) =
                pair[1].dtype().filter(|dtype| dtype.is_float() || dtype.is_time() || *dtype == DType::Bool)
            {
                bail!(Type, "'{}' must hold integers, and would be cast to {dtype}", pair[1].path.join("."));
            }
        }
        for (column, fill) in self.columns.iter_mut().zip(fills) {
            let leaf = &self.readings[column.reading].leaf;
            let output = &mut self.outputs[column.output];
            let named = by_path.nearest(&output.path).or_else(|| by_path.nearest(&leaf.names));
            let SpecType::Tensor(from) = leaf.content else {
                if let Some(decoded) = output.dtype() {
                    output.content = SpecType::Tensor(casts.target(decoded, named.map(|(_, dtype)| *dtype)));
                } else if own(&output.path).or_else(|| own(&leaf.names)).is_some() {
                    bail!(
                        Type,
                        "column '{}' holds text, which cannot be cast: a vocabulary gives it codes",
                        leaf.path()
                    );
                }
                column.missing = if *fill == Some(Fill::Edge) { FillRule::Edge } else { FillRule::Reject };
                continue;
            };
            // Boxes become floats, whatever they are stored as.
            let from = output.dtype().unwrap_or(from);
            let from = if options.dates.contains(&leaf.names) { DType::Date } else { from };
            let natural = match leaf.meaning.in_a_batch(from) {
                _ if options.bfloat16.contains(&leaf.names) => DType::BFloat16,
                dtype if column.scaled_in.is_some() && !dtype.is_float() => DType::Float32,
                // A collator keeps an array's dtype, and PyTorch's losses take only int64.
                DType::Int32 if options.unpadded && leaf.meaning.role.is_some() => DType::Int64,
                dtype => dtype,
            };
            let named = named.map(|(_, dtype)| *dtype);
            let to = casts.target(natural, named);
            let in_column = |error: crate::Error| error.in_column(leaf.path());
            output.content = SpecType::Tensor(to);
            // A scaled window gets its final dtype after scaling, which would magnify any rounding before it.
            let to = column.scaled_in.unwrap_or(to);
            let converter = match column.scaled_in {
                Some(_) => (from != to).then(|| Converter::new(from, to)).transpose(),
                None => casts.converter(from, natural, named),
            };
            column.converter = converter.map_err(in_column)?;
            column.missing = match *fill {
                Some(fill) => fill.in_dtype(to).map_err(|error| {
                    let hint =
                        |message: &str| format!("{message}: give another fill, or cast={{'{}': 'int64'}}", leaf.path());
                    in_column(if matches!(fill, Fill::Number(Scalar::Int(_))) { error.reworded(hint) } else { error })
                })?,
                None if from.is_float() && to.is_float() => FillRule::Fill(Scalar::Float(f64::NAN).to_bytes(to)?),
                None => FillRule::Reject,
            };
        }
        Ok(())
    }
}

/// Maps each list of bools named `<x>_mask` to its sibling list `<x>`.
fn stored_masks<'a>(leaves: &[Leaf], pad_of: impl Fn(&[String]) -> &'a Pad) -> HashMap<usize, usize> {
    let list_of = |mask: &Leaf| {
        let (name, parent) = mask.names.split_last()?;
        let names = [parent, &[name.strip_suffix("_mask")?.to_owned()]].concat();
        let list = leaves.iter().position(|leaf| leaf.names == names && leaf.ragged_depth() == mask.ragged_depth())?;
        let pad = pad_of(&names);
        (pad.mask && pad.mask_name.is_none() && !pad.jagged).then_some(list)
    };
    let is_mask = |leaf: &Leaf| leaf.content == SpecType::Tensor(DType::Bool) && leaf.ragged_depth() > 0;
    let masks = leaves.iter().enumerate().filter(|(_, leaf)| is_mask(leaf));
    masks.filter_map(|(position, mask)| Some((position, list_of(mask)?))).collect()
}

fn check_blankable(paths: &[Names], leaves: &[Leaf]) -> Result<()> {
    let has_fill = |leaf: &Leaf| leaf.ragged_depth() > 0 && matches!(leaf.content, SpecType::Tensor(_));
    match paths.iter().find(|names| !leaves.iter().any(|leaf| leaf.names.starts_with(names) && has_fill(leaf))) {
        Some(names) => bail!(Value, "blank_first needs a list of numbers, and '{}' is not one", names.join(".")),
        None => Ok(()),
    }
}

/// The schema without the leaves that no source reads. The remaining leaves get their new indices.
fn without_unread_leaves(schema: &SchemaRef, leaves: &mut [Leaf], sources: &[ColumnSource]) -> Result<SchemaRef> {
    let mut used: Vec<usize> = sources.iter().map(|source| source.leaf).collect();
    used.sort_unstable();
    used.dedup();
    if used.len() == leaves.len() {
        return Ok(schema.clone());
    }
    let wanted = prune(schema, &used.iter().map(|&leaf| leaves[leaf].names.clone()).collect::<Vec<_>>());
    for (position, leaf) in used.into_iter().zip(Leaf::all(&wanted)?) {
        leaves[position] = leaf;
    }
    Ok(wanted)
}

fn prefixes(path: &[String]) -> impl Iterator<Item = Names> {
    (1..=path.len()).map(|len| path[..len].to_vec())
}
