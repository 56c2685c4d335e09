//! The parts of a tree or a spec that an Arrow type cannot express, stored as JSON in field or schema metadata.

use arrow_schema::Metadata;
use serde::{Deserialize, Serialize};

use super::bounds::{Given, scalars};
use crate::error::{Result, bail, error};
use crate::{Scalar, Tensor};

const KEY: &str = "sheaf.spec";
const VERSION: u64 = 1;

/// A kind of node that a field's type does not show. Unmarked structs are dicts, and other fields leaves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum NodeKind {
    Leaf,
    None,
    Dict,
    List,
    Tuple,
    NamedTuple(String),
    Namespace,
}

/// Numbers are stored as text, which preserves infinities and all 64 bits of an integer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Bound {
    shape: Vec<usize>,
    values: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Notes {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeKind>,
    /// Whether the field's name represents an integer key.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub integer_key: bool,
    /// A dtype that Arrow or Parquet would store as another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dtype: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bounds: Option<[Bound; 2]>,
}

impl Notes {
    pub fn read(metadata: &Metadata) -> Result<Self> {
        let Some(text) = metadata.get(KEY) else { return Ok(Self::default()) };
        let damaged = |cause| error!(Value, "the metadata under '{KEY}' is damaged: {cause}");
        let json: serde_json::Value = serde_json::from_str(text).map_err(damaged)?;
        if json["version"] != VERSION {
            bail!(
                Value,
                "the metadata under '{KEY}' has version {}, and this release reads {VERSION}",
                json["version"]
            );
        }
        serde_json::from_value(json).map_err(damaged)
    }

    /// `metadata` with these notes, replacing any earlier ones.
    pub fn written_to(&self, mut metadata: Metadata) -> Metadata {
        metadata.remove(KEY);
        if *self != Self::default() {
            let mut json = serde_json::to_value(self).expect("notes are plain data");
            json["version"] = VERSION.into();
            metadata.insert(KEY, json.to_string());
        }
        metadata
    }
}

impl Bound {
    pub fn new(bound: &Tensor) -> Self {
        Self { shape: bound.shape().to_vec(), values: scalars(bound).iter().map(Scalar::to_string).collect() }
    }

    pub fn parse(&self) -> Result<Given> {
        let number = |text: &String| {
            let parsed = text.parse().map(Scalar::Int).or_else(|_| text.parse().map(Scalar::Float));
            parsed.map_err(|_| error!(Value, "the metadata under '{KEY}' has '{text}' for a bound"))
        };
        Ok((self.shape.clone(), self.values.iter().map(number).collect::<Result<_>>()?))
    }
}
