//! Estimates the decoded size of the data, which decides whether it is streamed.

use std::sync::Arc;

use super::LoaderData;
use crate::dataset::once;
use crate::error::Result;
use crate::loader::page_spill::PageSpill;
use crate::plan::{OrderVersion, SliceAnchors};
use crate::source::{Section, Sizing, Table, sampled_ratio, total_bytes};

/// With fewer rows, sampling would cost a large share of reading them all.
const MIN_SAMPLED_ROWS: u64 = 4096;

/// The table to read and its estimated size, known without decoding the batch's columns.
pub(in crate::loader) struct SizedTable {
    pub table: Arc<dyn Table>,
    pub(super) sections: Vec<Section>,
    pub(super) rows: u64,
    pub bytes: u64,
    pub streamed: bool,
    /// Whether a sample has corrected the sizes.
    pub(super) is_sampled: bool,
    /// If a series is too long for a pool, the table's rows are slices of series, and these are their anchors.
    pub slices: Option<Arc<[SliceAnchors]>>,
    /// The spill file through which pools are read, if any.
    pub spill: Option<PageSpill>,
}

impl LoaderData {
    pub fn sized_table(&self) -> Result<&SizedTable> {
        once(&self.sized_table, || {
            let dataset = &self.dataset;
            let layout = &self.layout;
            // Only windows look back into the history of a series.
            let table = if layout.anchors().is_some() { dataset.table()? } else { dataset.own_table()? };
            let mut sized = self.size_table(table)?;
            let size_correction = self.size_correction(&sized)?;
            if size_correction > 1.0 {
                sized.is_sampled = true;
                sized
                    .sections
                    .iter_mut()
                    .for_each(|section| section.bytes = (section.bytes as f64 * size_correction) as u64);
                sized.bytes = total_bytes(&sized.sections);
                sized.streamed = sized.bytes > self.budget.memory;
            }
            if !sized.streamed {
                return Ok(sized);
            }
            let windows = self.windows_over_long_series()?;
            sized.table.materialize(&layout.wanted, (self.budget.memory as f64 / size_correction) as u64)?;
            let sized = windows.map_or(Ok(sized), |windows| self.size_in_slices(windows))?;
            let is_scattered = self.order.shuffle || dataset.is_drawn();
            let spill = PageSpill::if_it_helps(
                dataset,
                layout,
                &sized.sections,
                self.pool_bytes(),
                (is_scattered, self.options.ranks().1),
            );
            Ok(SizedTable { spill, ..sized })
        })
    }

    pub(super) fn sizing(&self) -> Sizing {
        match self.version {
            OrderVersion::First => Sizing::Stated,
            OrderVersion::Second | OrderVersion::Third | OrderVersion::Fourth => {
                Sizing::Measured { memory: self.budget.memory }
            }
        }
    }

    pub(super) fn pool_bytes(&self) -> u64 {
        match self.version {
            OrderVersion::First => (self.budget.memory / 2).max(1),
            OrderVersion::Second | OrderVersion::Third | OrderVersion::Fourth => self.budget.pool(),
        }
    }

    pub(super) fn size_table(&self, table: Arc<dyn Table>) -> Result<SizedTable> {
        let sections = table.sections_by(&self.layout.wanted, self.sizing())?;
        let rows = sections.iter().map(|section| section.rows).sum();
        let bytes = total_bytes(&sections);
        let streamed = bytes > self.budget.memory;
        Ok(SizedTable { table, sections, rows, bytes, streamed, is_sampled: false, slices: None, spill: None })
    }

    /// The ratio of a sample's real size to its estimated size, where the estimate is unreliable. Otherwise 1.
    fn size_correction(&self, sized: &SizedTable) -> Result<f64> {
        let ratio = || sampled_ratio(&*sized.table, &self.layout.wanted, &sized.sections);
        if self.version < OrderVersion::Third || sized.table.is_scattered() || sized.rows <= MIN_SAMPLED_ROWS {
            return Ok(1.0);
        }
        // A chat template may add any number of tokens to each chat.
        if self.dataset.has_templates() {
            return ratio().map(|ratio| if ratio > 2.0 { ratio.ceil() } else { 1.0 });
        }
        // Text in a script that the tokenizer lacks gets one id per byte, which is three times the estimate.
        if self.version >= OrderVersion::Fourth && self.dataset.has_tokenizer() && sized.bytes > self.budget.memory / 3
        {
            return ratio().map(|ratio| if ratio > 1.25 { (4.0 * ratio).ceil() / 4.0 } else { 1.0 });
        }
        Ok(1.0)
    }
}
