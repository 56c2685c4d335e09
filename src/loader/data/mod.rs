//! A loader's dataset with its compiled options. The submodules size it, measure its rows and read them.
//!
//! Each of those results is computed once, on first use, inside [`crate::memory::Threads::run`].

mod bucket_numbers;
mod cell_lengths;
mod long_series;
mod parts;
mod read;
mod size;
mod summary;
mod uncut_lists;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

use self::size::SizedTable;
use super::options::LoaderOptions;
use super::rank_pools::RankPools;
use super::transforms::OpenTransforms;
use crate::collate::Chunks;
use crate::column::{Names, field_at};
use crate::dataset::Dataset;
use crate::error::{Result, bail, error};
use crate::layout::{Decoders, Form, Layout, Options, Sample};
use crate::meaning::Meaning;
use crate::memory::Budget;
use crate::plan::{DataSummary, Order, OrderVersion, Stage, Tail, Unit};
use crate::source::check_batched;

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
    sized_table: OnceLock<SizedTable>,
    cached_rows: OnceLock<Arc<Chunks>>,
    /// The pools of the latest unshuffled epoch, with their cached rows.
    rank_pools: Mutex<Option<Arc<RankPools>>>,
    has_started: AtomicBool,
    summary: OnceLock<Arc<DataSummary>>,
}

impl LoaderData {
    /// Compiles the options for that order version. No row is read yet.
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
        layout.has_uncut_lists = uncut_lists::check(&dataset, &layout)?;
        let transforms = options.transforms.open(&dataset, &mut layout)?;
        // An unpadded row can contain a JSON field of mixed types, which an array cannot.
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
                Unit::Bucketed { axis, max_tokens: options.max_tokens.map(bucket_numbers::scaled_budget) }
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
            sized_table: OnceLock::new(),
            cached_rows: OnceLock::new(),
            rank_pools: Mutex::new(None),
            has_started: AtomicBool::new(false),
            summary: OnceLock::new(),
        })
    }

    /// The same options over a `dataset` with the same columns, in the given order version.
    pub fn with_dataset(&self, dataset: Dataset, version: OrderVersion) -> Result<Self> {
        Self::new(dataset, self.options.clone(), self.decoders.clone(), version)
    }

    /// Refits the dataset's steps on only the time steps that the windows' holdout leaves visible.
    pub fn fitted_for_windows(self) -> Result<Self> {
        let layout = &self.layout;
        let schema = self.dataset.schema();
        let Some(anchors) = layout.anchors() else { return Ok(self) };
        for column in layout.columns.iter().filter(|column| column.time_axis() == Some(0)) {
            let path = &layout.readings[column.reading].leaf.names;
            if field_at(schema.fields(), path).is_some_and(|field| Meaning::of(field).is_scaled_by_position) {
                let error = error!(
                    Value,
                    "windows run along this vector, and scale has fitted separate statistics for each of its positions; \
                     make it a series before scale, with a spec whose shape is (None,)"
                );
                return Err(error.in_column(path.join(".")));
            }
        }
        let windowed = layout.columns.iter().filter(|column| column.time_axis().is_some());
        let paths: Vec<Names> = windowed.map(|column| layout.readings[column.reading].leaf.names.clone()).collect();
        let [holdout, future] = [anchors.holdout, anchors.min_future].map(|steps| steps.try_into().unwrap_or(u32::MAX));
        if holdout == 0 && anchors.sample == Sample::Last {
            self.dataset.check_codes_before_last(future, &paths)?;
        }
        let fitted = (holdout > 0).then(|| self.dataset.fitted_before_last(holdout, &paths)).transpose()?;
        let fitted = fitted.filter(|fitted| !fitted.is(&self.dataset));
        self.dataset.check_one_holdout(if fitted.is_some() { holdout } else { 0 })?;
        match fitted {
            Some(fitted) => self.with_dataset(fitted, self.version),
            None => Ok(self),
        }
    }

    /// The stage that this loader is in after `steps` batches.
    pub fn stage(&self, steps: u64) -> Stage {
        Stage::new(self.options.ranks().1, steps, self.tail)
    }

    /// Whether the order depends on the seed.
    pub fn seed_affects_order(&self) -> Result<bool> {
        Ok(self.order.shuffle
            || self.dataset.mixture()?.is_some_and(|mixture| mixture.has_weights())
            || self.layout.anchors().is_some_and(|anchors| anchors.sample == Sample::Random))
    }

    /// Whether the batches depend on how streamed data is divided into pools.
    pub fn pools_affect_order(&self) -> Result<bool> {
        let sized = self.sized_table()?;
        Ok(sized.streamed
            && (self.order.shuffle
                || self.dataset.is_drawn()
                || sized.slices.is_some()
                || self.layout.anchors().is_some_and(|anchors| anchors.total.is_some())
                || matches!(self.order.unit, Unit::Bucketed { .. } | Unit::Classed { .. } | Unit::Packed(_))))
    }

    /// Whether the batches differ from those of order version 3.
    pub fn needs_fourth_order(&self) -> Result<bool> {
        Ok(self.sized_table()?.is_sampled && !self.dataset.has_templates() && self.pools_affect_order()?)
    }
}
