//! The data behind a loader: how large it is, how long its rows are, and its rows if they fit in memory.
//!
//! Each is found once, on first use, inside [`crate::memory::Threads::run`].

mod bucket_numbers;
mod long_series;
mod parts;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use super::lock;
use super::options::LoaderOptions;
use super::own_pools::{OwnPools, SMALL_BYTES, growing_spans};
use super::page_spill::PageSpill;
use super::transforms::OpenTransforms;
use crate::collate::Chunks;
use crate::column::{Names, field_at};
use crate::dataset::{Dataset, locate, once, scan_lengths};
use crate::error::{Error, Result, bail, error};
use crate::layout::{Anchors, Decoders, Form, Layout, Options, Overflow, Sample, Strategy};
use crate::meaning::Meaning;
use crate::memory::{Budget, give_back_freed};
use crate::plan::{Extent, Order, OrderVersion, Plan, RankShare, SliceAnchors, Stage, Tail, Unit};
use crate::ranges::merge_near;
use crate::source::{Section, Sizing, Table, check_batched, sampled_ratio, total_bytes};

/// About what a processor's cache holds for one core.
const CACHED_BYTES: u64 = 8 << 20;

/// A first epoch that gives at most one in so many shuffled rows reads only those.
const SMALL_SHARE: u64 = 8;
/// Of fewer rows, a sample would be much of the work.
const LEAST_SAMPLED_ROWS: u64 = 4096;

pub(super) struct LoaderData {
    pub dataset: Dataset,
    pub options: Arc<LoaderOptions>,
    pub decoders: Option<Decoders>,
    pub tail: Tail,
    pub layout: Arc<Layout>,
    pub transforms: OpenTransforms,
    pub order: Order,
    pub budget: Budget,
    pub version: OrderVersion,
    survey: OnceLock<DataSurvey>,
    held: OnceLock<Arc<Chunks>>,
    /// Those of the latest epoch without shuffling, with their rows.
    own_pools: Mutex<Option<Arc<OwnPools>>>,
    has_begun: AtomicBool,
    extent: OnceLock<Arc<Extent>>,
}

/// What is known without decoding the batches' columns.
pub(super) struct DataSurvey {
    pub table: Arc<dyn Table>,
    sections: Vec<Section>,
    rows: u64,
    pub bytes: u64,
    pub streamed: bool,
    /// Whether a sample has corrected the sizes.
    is_sampled: bool,
    /// If a series is too long for a pool, the rows of the table are slices of series, and these are their anchors.
    pub slices: Option<Arc<[SliceAnchors]>>,
    /// If pools are read through one.
    pub spill: Option<PageSpill>,
}

impl LoaderData {
    /// For batches in that version of the order. No row is read yet.
    pub fn new(
        dataset: Dataset,
        options: Arc<LoaderOptions>,
        decoders: Option<Decoders>,
        version: OrderVersion,
    ) -> Result<Self> {
        let tail = options.tail(version);
        let contents = Options {
            form: options.form()?,
            padding: options.pad.clone(),
            cast: options.cast.clone(),
            row_index: options.row_index.clone(),
            row_mask: tail == Tail::Pad,
            decode: decoders.clone(),
            unpadded: options.unpadded,
            added_keys: options.transforms.added_keys(),
            ..Options::default()
        };
        let mut layout = Layout::new(&dataset.schema(), &contents)?;
        let transforms = options.transforms.open(&dataset, &mut layout)?;
        // A row can hold a JSON field of mixed kinds, which no array can.
        let fields = layout.wanted.fields();
        if options.unpadded { crate::source::check(fields, "") } else { check_batched(fields) }?;
        let batch_size = options.batch_size.map_or(u64::MAX, |rows| rows as u64);
        layout.check_rows(if tail == Tail::Pad && options.max_tokens.is_none() { batch_size } else { 1 })?;
        let unit = match (&layout.form, layout.bucket_axis()) {
            (Form::Windows(windows), _) => Unit::Window(windows.anchors),
            (Form::Packs(pack), _) => Unit::Packed(pack.clone()),
            _ if layout.measured_cells().is_some_and(|cells| cells.decoder.outputs.has_classes) => {
                if options.max_tokens.is_some() {
                    bail!(Value, "max_tokens does not go with a list of sizes: give batch_size alone");
                }
                Unit::Classed { drops_short: options.tail == Some(Tail::Drop) }
            }
            (_, Some(axis)) if layout.measured_numbers().is_some() => {
                let scaled = |tokens| tokens * bucket_numbers::budget_scale(tokens);
                Unit::Bucketed { axis, max_tokens: options.max_tokens.map(scaled) }
            }
            (_, Some(axis)) => Unit::Bucketed { axis, max_tokens: options.max_tokens },
            _ => Unit::Row,
        };
        Ok(Self {
            order: Order { shuffle: options.shuffle, seed: options.seed, batch_size, unit },
            budget: options.budget(),
            version,
            layout: Arc::new(layout),
            transforms,
            dataset,
            options,
            decoders,
            tail,
            survey: OnceLock::new(),
            held: OnceLock::new(),
            own_pools: Mutex::new(None),
            has_begun: AtomicBool::new(false),
            extent: OnceLock::new(),
        })
    }

    /// For a `dataset` with the same columns, in another version of the order.
    pub fn anew(&self, dataset: Dataset, version: OrderVersion) -> Result<Self> {
        Self::new(dataset, self.options.clone(), self.decoders.clone(), version)
    }

    /// The same with its steps fitted on what a holdout leaves visible.
    pub fn fitted_for_windows(self) -> Result<Self> {
        let layout = &self.layout;
        let schema = self.dataset.schema();
        let Some(anchors) = layout.anchors() else { return Ok(self) };
        for column in layout.columns.iter().filter(|column| column.time_axis() == Some(0)) {
            let path = &layout.readings[column.reading].leaf.names;
            if field_at(schema.fields(), path).is_some_and(|field| Meaning::of(field).is_scaled_by_position) {
                let error = error!(
                    Value,
                    "windows run along this vector, and scale has given each of its positions other statistics; \
                     make it a series before scale, with a spec whose shape is (None,)"
                );
                return Err(error.in_column(path.join(".")));
            }
        }
        let cut = layout.columns.iter().filter(|column| column.time_axis().is_some());
        let paths: Vec<Names> = cut.map(|column| layout.readings[column.reading].leaf.names.clone()).collect();
        let [holdout, future] = [anchors.holdout, anchors.min_future].map(|steps| steps.try_into().unwrap_or(u32::MAX));
        if holdout == 0 && anchors.sample == Sample::Last {
            self.dataset.check_codes_before_last(future, &paths)?;
        }
        let fitted = (holdout > 0).then(|| self.dataset.fitted_before_last(holdout, &paths)).transpose()?;
        let fitted = fitted.filter(|fitted| !fitted.is(&self.dataset));
        self.dataset.check_one_holdout(if fitted.is_some() { holdout } else { 0 })?;
        match fitted {
            Some(fitted) => self.anew(fitted, self.version),
            None => Ok(self),
        }
    }

    /// A stage of this loader's, after so many steps.
    pub fn stage(&self, steps: u64) -> Stage {
        Stage::new(self.options.ranks().1, steps, self.tail)
    }

    /// Whether the order depends on the seed.
    pub fn seed_shows(&self) -> Result<bool> {
        Ok(self.order.shuffle
            || self.dataset.mixture()?.is_some_and(|mixture| mixture.has_weights())
            || self.layout.anchors().is_some_and(|anchors| anchors.sample == Sample::Random))
    }

    /// Whether the batches depend on how streamed data is cut into pools.
    pub fn pools_show(&self) -> Result<bool> {
        let survey = self.survey()?;
        Ok(survey.streamed
            && (self.order.shuffle
                || self.dataset.is_drawn()
                || survey.slices.is_some()
                || self.layout.anchors().is_some_and(|anchors| anchors.total.is_some())
                || matches!(self.order.unit, Unit::Bucketed { .. } | Unit::Classed { .. } | Unit::Packed(_))))
    }

    fn sizing(&self) -> Sizing {
        match self.version {
            OrderVersion::First => Sizing::Stated,
            OrderVersion::Second | OrderVersion::Third | OrderVersion::Fourth => {
                Sizing::Measured { memory: self.budget.memory }
            }
        }
    }

    fn pool_bytes(&self) -> u64 {
        match self.version {
            OrderVersion::First => (self.budget.memory / 2).max(1),
            OrderVersion::Second | OrderVersion::Third | OrderVersion::Fourth => self.budget.pool(),
        }
    }

    fn survey_of(&self, table: Arc<dyn Table>) -> Result<DataSurvey> {
        let sections = table.sections_by(&self.layout.wanted, self.sizing())?;
        let rows = sections.iter().map(|section| section.rows).sum();
        let bytes = total_bytes(&sections);
        let streamed = bytes > self.budget.memory;
        Ok(DataSurvey { table, sections, rows, bytes, streamed, is_sampled: false, slices: None, spill: None })
    }

    /// How many times their estimated size a sample of the rows has, where that estimate is only a guess.
    fn understatement(&self, survey: &DataSurvey) -> Result<f64> {
        let ratio = || sampled_ratio(&*survey.table, &self.layout.wanted, &survey.sections);
        if self.version < OrderVersion::Third || survey.table.is_scattered() || survey.rows <= LEAST_SAMPLED_ROWS {
            return Ok(1.0);
        }
        // A template may add any amount to each chat.
        if self.dataset.has_templates() {
            return ratio().map(|ratio| if ratio > 2.0 { ratio.ceil() } else { 1.0 });
        }
        // Text in a script that the tokenizer lacks has an id for each byte, which is three times the guess.
        if self.version >= OrderVersion::Fourth && self.dataset.has_tokenizer() && survey.bytes > self.budget.memory / 3
        {
            return ratio().map(|ratio| if ratio > 1.25 { (4.0 * ratio).ceil() / 4.0 } else { 1.0 });
        }
        Ok(1.0)
    }

    /// Whether its batches are other than version 3 of the order would give.
    pub fn needs_fourth_order(&self) -> Result<bool> {
        Ok(self.survey()?.is_sampled && !self.dataset.has_templates() && self.pools_show()?)
    }

    pub fn survey(&self) -> Result<&DataSurvey> {
        once(&self.survey, || {
            let dataset = &self.dataset;
            let layout = &self.layout;
            // Only windows look back into the history of a series.
            let table = if layout.anchors().is_some() { dataset.table()? } else { dataset.own_table()? };
            let mut survey = self.survey_of(table)?;
            let understatement = self.understatement(&survey)?;
            if understatement > 1.0 {
                survey.is_sampled = true;
                survey
                    .sections
                    .iter_mut()
                    .for_each(|section| section.bytes = (section.bytes as f64 * understatement) as u64);
                survey.bytes = total_bytes(&survey.sections);
                survey.streamed = survey.bytes > self.budget.memory;
            }
            if !survey.streamed {
                return Ok(survey);
            }
            let windows = self.windows_over_long_series()?;
            survey.table.materialize(&layout.wanted, (self.budget.memory as f64 / understatement) as u64)?;
            let survey = windows.map_or(Ok(survey), |windows| self.survey_in_slices(windows))?;
            let is_scattered = self.order.shuffle || dataset.is_drawn();
            let spill = PageSpill::if_it_helps(
                dataset,
                layout,
                &survey.sections,
                self.pool_bytes(),
                (is_scattered, self.options.ranks().1),
            );
            Ok(DataSurvey { spill, ..survey })
        })
    }

    /// The rows in `ranges`. `position` gives the place in the dataset of the n-th of them.
    pub fn read(&self, ranges: &[Range<u64>], position: impl FnOnce(u64) -> u64) -> Result<Chunks> {
        let DataSurvey { table, sections, spill, .. } = self.survey()?;
        let chunks = match spill {
            Some(spill) => spill.read(&**table, sections, ranges, &self.layout.wanted)?,
            None if Arc::ptr_eq(table, &self.dataset.table()?) => {
                self.dataset.read_sharing_times(ranges, &self.layout.wanted)?
            }
            None => table.read(ranges, &self.layout.wanted)?,
        };
        Chunks::in_parallel(&self.layout, &chunks).map_err(|error| locate(&**table, error, position))
    }

    /// Notes that an epoch has begun. A loader that runs a second one is likely to need all the rows.
    pub fn note_epoch(&self) {
        self.has_begun.store(true, Relaxed);
    }

    /// The pools of just the rows that `share` has left, if reading those saves work.
    pub fn own_pools(&self, plan: &Plan, share: &RankShare) -> Result<Option<Arc<OwnPools>>> {
        let survey = self.survey()?;
        let is_plain = matches!(self.order.unit, Unit::Row) && !self.dataset.is_drawn();
        let can_read_part = survey.spill.is_none() && !survey.table.is_scattered();
        if !is_plain || !can_read_part || survey.bytes <= SMALL_BYTES || self.held.get().is_some() {
            return Ok(None);
        }
        let batches = share.batches_from(share.stage.steps).into_iter();
        let units = merge_near(batches.map(|batches| plan.units_of(batches)).collect(), 0);
        if self.order.shuffle {
            let is_small = matches!(&units[..], [only] if only.end - only.start <= survey.rows / SMALL_SHARE);
            let is_worth_it = is_small && !survey.streamed && !self.has_begun.load(Relaxed);
            return Ok(is_worth_it.then(|| Arc::new(OwnPools::new(units, false))));
        }
        let first_rows = if self.dataset.is_read_in_bulk() { u64::MAX } else { self.order.batch_size };
        let spans = growing_spans(&units, &survey.sections, first_rows, self.pool_bytes());
        let mut latest = lock(&self.own_pools);
        if latest.as_ref().is_none_or(|latest| latest.spans != spans) {
            *latest = Some(Arc::new(OwnPools::new(spans, !survey.streamed)));
        }
        Ok(latest.clone())
    }

    /// The row of the dataset that the table's row at `position` is, or is a slice of.
    pub fn row_index(&self, position: u64) -> u64 {
        let slices = self.survey.get().and_then(|survey| survey.slices.as_ref());
        slices.map_or(position, |slices| slices[position as usize].series)
    }

    /// Every row, unless the data is streamed.
    pub fn held(&self) -> Result<Option<Arc<Chunks>>> {
        let survey = self.survey()?;
        if survey.streamed {
            return Ok(None);
        }
        let read = || {
            let mut chunks = self.read((survey.rows > 0).then_some(0..survey.rows).as_slice(), |row| row)?;
            let is_scattered = self.order.shuffle || self.dataset.is_drawn();
            let draws_single_rows = is_scattered && matches!(self.order.unit, Unit::Row | Unit::Bucketed { .. });
            // Decoders keep their results in the room that is left.
            if draws_single_rows && self.layout.decoded().next().is_none() {
                // A copy of most of the data pays if the processor's cache cannot hold it, and this rank reads much of it.
                let is_worth_a_copy = survey.bytes > CACHED_BYTES && self.options.ranks().1 <= 2;
                let most = if is_worth_a_copy { u64::MAX } else { survey.bytes / 2 };
                chunks = chunks.for_shuffling(&self.layout, self.budget.left_by(survey.bytes).min(most))?;
            }
            Ok(Arc::new(chunks))
        };
        once(&self.held, read).cloned().map(Some)
    }

    pub fn extent(&self) -> Result<&Arc<Extent>> {
        once(&self.extent, || {
            if let (Form::Windows(windows), OrderVersion::Third | OrderVersion::Fourth) =
                (&self.layout.form, self.version)
            {
                self.dataset.check_time_steps(windows.is_forecast())?;
            }
            let survey = self.survey()?;
            let is_cut = survey.slices.is_some();
            let has_history = self.layout.anchors().is_some() && self.dataset.has_history() && !is_cut;
            let mut extent = Extent {
                parts: Vec::new(),
                mixed: false,
                quotas: None,
                version: self.version,
                pool_bytes: survey.streamed.then(|| self.pool_bytes()),
                lengths: if is_cut { [].into() } else { self.lengths(survey)? },
                history: if has_history { self.history()? } else { None },
                slices: survey.slices.clone(),
                left_out: 0,
            };
            self.check(&extent, survey)?;
            self.add_parts(&mut extent, survey)?;
            if survey.streamed {
                // The passes that came before ran on other threads than those that will load pools.
                give_back_freed();
            }
            Ok(Arc::new(extent))
        })
    }

    /// The time steps of each series in which no anchor lies. A list with another axis of time has none.
    fn history(&self) -> Result<Option<Arc<[u32]>>> {
        let column = &self.layout.columns[0];
        let path = &self.layout.readings[column.reading].leaf.names;
        let is_along_steps = column.time_axis().unwrap_or(0) == 0 && self.dataset.has_steps_at(path);
        Ok(self.dataset.timelines()?.history.clone().filter(|_| is_along_steps))
    }

    fn lengths(&self, DataSurvey { table, .. }: &DataSurvey) -> Result<Arc<[u32]>> {
        let layout = &*self.layout;
        let Some(column) = layout.measured.map(|column| &layout.columns[column]) else { return Ok([].into()) };
        if let Some(cells) = layout.measured_cells() {
            return super::decoding::cell_lengths(self, cells);
        }
        if let Some(leaf) = layout.measured_numbers() {
            return bucket_numbers::lengths(&**table, leaf, self.options.max_tokens);
        }
        if let Some(held) = self.held()? {
            return Ok(held.lengths(layout).into());
        }
        let leaf = &layout.readings[column.reading].leaf;
        let outermost =
            column.time_axis().unwrap_or(0) == 0 && leaf.lists[0].as_ref().is_none_or(|shape| shape.len() == 1);
        if outermost
            && layout.also_measured.is_empty()
            && layout.pack_mask.is_none()
            && layout.anchors().is_none_or(|anchors| anchors.sample != Sample::Next)
        {
            return if layout.anchors().is_some() {
                self.dataset.lengths(&leaf.names)
            } else {
                self.dataset.own_lengths(&leaf.names)
            };
        }
        let measure = |chunk: &_| Ok(Chunks::new(layout, std::slice::from_ref(chunk))?.lengths(layout));
        scan_lengths(&**table, &layout.wanted, measure)
    }

    /// Refuses rows that no batch can take, and series of which none has a window.
    fn check(&self, extent: &Extent, survey: &DataSurvey) -> Result<()> {
        let lengths = &extent.lengths;
        let path = self.layout.measured_path();
        let refuse = |fault: &dyn Fn(usize) -> Option<Error>| {
            for (&length, row) in lengths.iter().zip(0..) {
                if let Some(error) = fault(length as usize) {
                    return Err(survey.table.locate(row, error.in_column(&path)));
                }
            }
            Ok(())
        };
        refuse(&|length| {
            (length == u32::MAX as usize)
                .then(|| error!(Limit, "a list has {length} items or more, which is the limit"))
        })?;
        let most_rows = extent.pool_bytes.map_or(survey.rows, |bytes| survey.rows.min(bytes / 2));
        if most_rows > u32::MAX.into()
            && matches!(self.order.unit, Unit::Bucketed { .. } | Unit::Classed { .. } | Unit::Packed(_))
        {
            bail!(Limit, "buckets and packs are planned from at most {} rows at a time; give less memory", u32::MAX);
        }
        match &self.order.unit {
            Unit::Bucketed { axis, max_tokens: Some(tokens) } => refuse(&|length| {
                let width = axis.width(length);
                (width > *tokens).then(|| match self.layout.measured_cells() {
                    Some(_) => error!(Value, "expected at most max_tokens={tokens} values, found {width}: pass max_tokens={width} or more"),
                    None => error!(Value, "expected at most max_tokens={tokens} values, found {width}: Pad(max_length={tokens}) cuts longer rows"),
                })
            }),
            Unit::Packed(pack) if pack.strategy == Strategy::BestFit && pack.overflow == Overflow::Error => {
                refuse(&|length| {
                    let most = pack.length;
                    (length > most).then(|| error!(Value, "expected at most the pack's {most} values, found {length}: overflow='split' or 'truncate' takes longer rows"))
                })
            }
            Unit::Window(anchors) if (0..lengths.len()).all(|row| extent.candidates(anchors, row).count == 0) => {
                check_has_no_series(anchors, lengths, extent.history.is_some(), &path)
            }
            _ => Ok(()),
        }
    }
}

/// For series of which none has a window: that is an error, unless there are none.
fn check_has_no_series(anchors: &Anchors, lengths: &[u32], has_history: bool, path: &str) -> Result<()> {
    let (Some(shortest), Some(longest)) = (lengths.iter().min(), lengths.iter().max()) else { return Ok(()) };
    let future = match anchors.sample {
        Sample::Next => String::new(),
        _ => format!(" + min_future={} + holdout={}", anchors.min_future, anchors.holdout),
    };
    let history = if has_history { ", counting the history before their part, in which no anchor lies" } else { "" };
    bail!(
        Value,
        "no series has a window: one needs min_past={}{future} time steps, and the {} series of '{path}' have lengths from {shortest} to {longest}{history}",
        anchors.min_past,
        lengths.len()
    )
}
