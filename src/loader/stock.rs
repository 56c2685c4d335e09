//! The data behind a loader: how large it is, how long its rows are, and its rows if they fit in memory.
//!
//! Each is found once, on first use, inside [`crate::memory::Threads::run`].

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::collate::Chunks;
use crate::dataset::{Dataset, locate, once, scan, steps};
use crate::error::{Error, Result, bail, error};
use crate::layout::{Layout, Overflow, Sample, Strategy};
use crate::plan::{Extent, Order, Part, Unit};
use crate::source::{Section, Table};

pub(super) struct Stock {
    pub data: Dataset,
    pub layout: Arc<Layout>,
    pub order: Order,
    pub memory: u64,
    survey: OnceLock<Survey>,
    held: OnceLock<Arc<Chunks>>,
    extent: OnceLock<Arc<Extent>>,
}

/// What is known without decoding the batches' columns.
pub(super) struct Survey {
    pub table: Arc<dyn Table>,
    sections: Vec<Section>,
    rows: u64,
    pub bytes: u64,
    pub streamed: bool,
}

impl Stock {
    pub fn new(data: Dataset, layout: Arc<Layout>, order: Order, memory: u64) -> Self {
        Self { data, layout, order, memory, survey: OnceLock::new(), held: OnceLock::new(), extent: OnceLock::new() }
    }

    pub fn survey(&self) -> Result<&Survey> {
        once(&self.survey, || {
            let table = self.data.table()?;
            let sections = table.sections(&self.layout.wanted);
            let bytes = sections.iter().fold(0u64, |bytes, section| bytes.saturating_add(section.bytes));
            let streamed = bytes > self.memory;
            let table = if streamed { self.data.table_within(self.memory)? } else { table };
            Ok(Survey { table, rows: sections.iter().map(|section| section.rows).sum(), sections, bytes, streamed })
        })
    }

    /// The rows in `ranges`. `position` gives the place in the dataset of the n-th of them.
    pub fn read(&self, ranges: &[Range<u64>], position: impl FnOnce(u64) -> u64) -> Result<Arc<Chunks>> {
        let Survey { table, streamed, .. } = self.survey()?;
        let read = || {
            let chunks = Chunks::in_parallel(&self.layout, &table.read(ranges, &self.layout.wanted)?);
            chunks.map(Arc::new).map_err(|error| locate(&**table, error, position))
        };
        if *streamed { read() } else { once(&self.held, read).cloned() }
    }

    /// The row of the dataset that the table's row at `position` is, or is a stretch of.
    pub fn row_index(&self, position: u64) -> u64 {
        position
    }

    /// Every row, unless the data is streamed.
    pub fn held(&self) -> Result<Option<Arc<Chunks>>> {
        let survey = self.survey()?;
        let all = (survey.rows > 0).then_some(0..survey.rows);
        (!survey.streamed).then(|| self.read(all.as_slice(), |row| row)).transpose()
    }

    pub fn extent(&self) -> Result<&Arc<Extent>> {
        once(&self.extent, || {
            let survey = self.survey()?;
            let whole = [(0..survey.rows, survey.rows)];
            let parts: Vec<_> = match self.data.mixture() {
                Some(mixture) => mixture.parts.iter().cloned().zip(mixture.quotas.iter().copied()).collect(),
                None => whole.into(),
            };
            let mut sections = survey.sections.iter();
            let part = |(rows, quota): (Range<u64>, u64)| {
                let mut left = rows.end - rows.start;
                let own =
                    std::iter::from_fn(|| (left > 0).then(|| sections.next())?.inspect(|section| left -= section.rows));
                Part { sections: own.copied().collect(), rows, quota }
            };
            let lengths = self.lengths(survey)?;
            self.check(&lengths, survey)?;
            let (mixed, memory) = (self.data.mixture().is_some(), survey.streamed.then_some(self.memory));
            Ok(Arc::new(Extent { parts: parts.into_iter().map(part).collect(), mixed, memory, lengths }))
        })
    }

    fn lengths(&self, Survey { table, .. }: &Survey) -> Result<Arc<[u32]>> {
        let layout = &*self.layout;
        let Some(column) = layout.measured.map(|column| &layout.columns[column]) else { return Ok([].into()) };
        if let Some(held) = self.held()? {
            return Ok(held.lengths(layout).into());
        }
        let leaf = &layout.readings[column.reading].leaf;
        let outermost =
            column.time_axis().unwrap_or(0) == 0 && leaf.lists[0].as_ref().is_none_or(|shape| shape.len() == 1);
        if outermost && layout.anchors().is_none_or(|anchors| anchors.sample != Sample::Next) {
            return self.data.lengths(&leaf.names);
        }
        let mut all = Vec::new();
        let measure = |_, chunk: &_| Ok(Chunks::new(layout, std::slice::from_ref(chunk))?.lengths(layout));
        scan(&**table, &layout.wanted, &steps(&**table, &layout.wanted), measure, |lengths| {
            all.extend::<Vec<u32>>(lengths);
            Ok(())
        })?;
        Ok(all.into())
    }

    /// Refuses rows that no batch can take, and series of which none has a window.
    fn check(&self, lengths: &[u32], survey: &Survey) -> Result<()> {
        let Some(column) = self.layout.measured.map(|column| &self.layout.columns[column]) else { return Ok(()) };
        let path = self.layout.readings[column.reading].leaf.path();
        let refuse = |fault: &dyn Fn(usize) -> Option<Error>| {
            let first = lengths.iter().zip(0..).find_map(|(&length, row)| Some((row, fault(length as usize)?)));
            first.map_or(Ok(()), |(row, error)| Err(survey.table.locate(row, error.in_column(&path))))
        };
        refuse(&|length| {
            (length == u32::MAX as usize)
                .then(|| error!(Limit, "a list has {length} items or more, which is the limit"))
        })?;
        match &self.order.unit {
            Unit::Bucketed { axis, max_tokens: Some(tokens) } => refuse(&|length| {
                let width = axis.width(length);
                (width > *tokens).then(|| error!(Value, "expected at most max_tokens={tokens} values, found {width}: Pad(max_length={tokens}) cuts longer rows"))
            }),
            Unit::Packed(pack) if pack.strategy == Strategy::BestFit && pack.overflow == Overflow::Error => {
                refuse(&|length| {
                    let most = pack.length;
                    (length > most).then(|| error!(Value, "expected at most the pack's {most} values, found {length}: overflow='split' or 'truncate' takes longer rows"))
                })
            }
            Unit::Window(anchors)
                if !lengths.is_empty() && lengths.iter().all(|&length| anchors.number(length) == 0) =>
            {
                let (shortest, longest) =
                    lengths.iter().fold((u32::MAX, 0), |(low, high), &length| (low.min(length), high.max(length)));
                let future = if anchors.sample == Sample::Next {
                    String::new()
                } else {
                    format!(" + min_future={} + holdout={}", anchors.min_future, anchors.holdout)
                };
                bail!(
                    Value,
                    "no series has a window: one needs min_past={}{future} steps, and the {} series of '{path}' have lengths from {shortest} to {longest}",
                    anchors.min_past,
                    lengths.len()
                )
            }
            _ => Ok(()),
        }
    }
}
