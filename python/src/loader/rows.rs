//! `data[index]`.

use std::sync::Arc;

use pyo3::prelude::*;
use sheaf::{Index, RowReader};

use super::delivery::Delivery;
use crate::Object;
use crate::arrays::parse_index_item;
use crate::dataset::CoreDataset;
use crate::error::Result;
use crate::waiting::run_interruptible_unless;
use crate::warnings::show;

#[pyclass(frozen, module = "sheaf._native")]
pub struct CoreRows {
    reader: Arc<RowReader>,
    is_small: bool,
    delivery: Delivery,
}

#[pymethods]
impl CoreRows {
    #[new]
    fn new(py: Python<'_>, data: &CoreDataset) -> Result<Self> {
        let reader = RowReader::new(&data.0)?.into();
        Ok(Self { reader, is_small: data.0.is_small(), delivery: Delivery::new(py, "numpy", None)? })
    }

    /// Returns one row for an integer, and otherwise a batch.
    fn get<'py>(&self, index: &Object<'py>) -> Result<Object<'py>> {
        let py = index.py();
        let index = parse_index_item(index)?;
        if let Index::Int(position) = index
            && let Some((batch, row)) = self.reader.find_collated(position)
        {
            return self.delivery.deliver_row(py, batch, row);
        }
        let is_one = matches!(index, Index::Int(_));
        let batch = if self.reader.is_cached() {
            py.detach(|| self.reader.get(&index))?
        } else {
            let reader = self.reader.clone();
            run_interruptible_unless(self.is_small, py, move || reader.get(&index))?
        };
        show(py, self.reader.dataset().take_warnings())?;
        if is_one { self.delivery.deliver_row(py, &batch, 0) } else { self.delivery.deliver(py, batch) }
    }
}
