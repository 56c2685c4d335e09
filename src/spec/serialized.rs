//! A spec as plain data, for serde.

use serde::{Deserialize, Serialize};

use super::metadata::Bound;
use super::{Spec, SpecType};
use crate::as_text::serde_as_text;
use crate::error::{Error, Result};

serde_as_text!(SpecType);

#[derive(Serialize, Deserialize)]
pub(super) struct SerializedSpec {
    shape: Vec<Option<usize>>,
    dtype: SpecType,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    bounds: Option<[Bound; 2]>,
}

impl From<Spec> for SerializedSpec {
    fn from(spec: Spec) -> Self {
        let bounds = spec.notes().bounds;
        Self { shape: spec.shape, dtype: spec.element, bounds }
    }
}

impl TryFrom<SerializedSpec> for Spec {
    type Error = Error;

    fn try_from(serialized: SerializedSpec) -> Result<Self> {
        let spec = Self::ragged(serialized.shape, serialized.dtype);
        match serialized.bounds {
            Some([minimum, maximum]) => spec.with_bounds([minimum.parse()?, maximum.parse()?]),
            None => Ok(spec),
        }
    }
}
