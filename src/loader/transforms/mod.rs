//! Built-in transforms: they run on the loader's threads, and their outputs appear in its spec.

mod batch_spec;
mod mask_tokens;
mod negatives;
mod sampler;

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

pub use batch_spec::BatchSpec;
pub use mask_tokens::MaskTokens;
pub use negatives::Negatives;

use super::transform::{BatchKey, Transform};
use crate::collate::{Batch, Values};
use crate::column::{ColumnPath, Names};
use crate::dataset::Dataset;
use crate::error::{Error, Result, error};
use crate::layout::Layout;
use crate::random::Random;
use crate::spec::Spec;
use crate::tensor::DType;

type AnyTransform = Box<dyn Transform<Output = Batch>>;

/// A loader's transforms, as factories: each loader opens its own copies.
#[doc(hidden)]
#[derive(Clone, Default)]
pub struct Transforms(Vec<Arc<dyn Fn() -> AnyTransform + Send + Sync>>);

impl Transforms {
    pub(super) fn push(&mut self, transform: impl Transform<Output = Batch> + Clone) {
        self.0.push(Arc::new(move || Box::new(transform.clone())));
    }

    /// The keys that they add to a batch.
    pub(super) fn added_keys(&self) -> Vec<Names> {
        self.0.iter().flat_map(|make| make().adds()).map(ColumnPath::into_names).collect()
    }

    /// Tells `layout` which columns to trace.
    pub(super) fn open(&self, dataset: &Dataset, layout: &mut Layout) -> Result<OpenTransforms> {
        let mut spec = BatchSpec::new(dataset, layout);
        let mut stages = Vec::new();
        for make in &self.0 {
            let mut transform = make();
            transform.open(&mut spec)?;
            stages.push(Stage { transform, casts: std::mem::take(&mut spec.casts) });
        }
        Ok(OpenTransforms { stages, spec: spec.entries })
    }
}

impl fmt::Debug for Transforms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transforms").field(&self.0.len()).finish()
    }
}

pub(super) struct OpenTransforms {
    stages: Vec<Stage>,
    /// Each array of a finished batch.
    pub spec: Vec<(Names, Spec)>,
}

struct Stage {
    transform: AnyTransform,
    /// The transform's outputs that the loader's `cast` converts to another dtype.
    casts: Vec<(Names, DType)>,
}

impl OpenTransforms {
    pub fn is_empty(&self) -> bool {
        self.stages.is_empty()
    }

    pub fn prepare(&self) -> Result<()> {
        self.stages.iter().try_for_each(|stage| stage.transform.prepare())
    }

    pub fn apply(&self, mut batch: Batch, key: &BatchKey) -> Result<Batch> {
        let start = Instant::now();
        for Stage { transform, casts } in &self.stages {
            batch = transform.apply(batch, key)?;
            for (path, dtype) in casts {
                let (index, tensor) = batch.find_tensor(path)?;
                let cast = tensor.converted(*dtype).map_err(|error| error.in_column(path.join(".")))?;
                batch.replace(index, Values::Tensor(cast));
            }
        }
        batch.traces = None;
        batch.counts.transforming = start.elapsed();
        Ok(batch)
    }
}

/// Random bits from one draw of `random`. Each word is a hash of its index, so that the loop vectorises.
#[inline(always)]
fn fill_with_bits(random: &mut Random, out: &mut [u32]) {
    let key = random.next();
    let step = (key >> 32) as u32 | 1;
    for (at, bits) in out.iter_mut().enumerate() {
        // Chris Wellons' lowbias32.
        let z = (key as u32).wrapping_add(step.wrapping_mul(at as u32));
        let z = (z ^ (z >> 16)).wrapping_mul(0x7feb_352d);
        let z = (z ^ (z >> 15)).wrapping_mul(0x846c_a68b);
        *bits = z ^ (z >> 16);
    }
}

fn not_opened(name: &str) -> Error {
    error!(Value, "{name} needs to know the loader's columns; pass it to LoaderBuilder::transform")
}

/// The keys that a sibling of `column` may have. Until the layout is known, a dot may be in a name or between two.
fn possible_siblings(column: &ColumnPath, name: impl Fn(&str) -> String) -> Vec<ColumnPath> {
    let whole = column.clone().into_names();
    let split: Names = whole.iter().flat_map(|name| name.split('.')).map(String::from).collect();
    [whole, split].iter().filter(|path| !path.is_empty()).map(|path| sibling(path, &name).into()).collect()
}

/// The path of a sibling of the array at `path`.
fn sibling(path: &[String], name: impl FnOnce(&str) -> String) -> Names {
    let (own, parent) = path.split_last().expect("a path has a name");
    [parent, &[name(own)]].concat()
}
