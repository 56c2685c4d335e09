//! Which dtype each column of a batch is given.

use crate::column::{ColumnPath, Names, PathIndex};
use crate::error::Result;
use crate::tensor::DType;

/// The dtypes to cast to, by column or by the dtype a column has. A column's own entry wins.
///
/// ```
/// use sheaf::{Cast, DType};
/// let cast = Cast::new().column("input_ids", DType::Int64).dtype(DType::Float64, DType::Float32);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Cast {
    columns: Vec<(ColumnPath, DType)>,
    dtypes: Vec<(DType, DType)>,
    narrowings: Vec<(DType, DType)>,
}

impl Cast {
    /// Casts nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Casts a column and all below it. A dtype's name that is not a column's stands for that dtype.
    pub fn column(mut self, path: impl Into<ColumnPath>, to: DType) -> Self {
        self.columns.push((path.into(), to));
        self
    }

    /// Casts every column of one dtype, generated integers too, but no mask.
    pub fn dtype(mut self, from: DType, to: DType) -> Self {
        self.dtypes.push((from, to));
        self
    }

    /// Replaces a dtype that the consumer cannot hold, after every other cast.
    #[doc(hidden)]
    pub fn narrow(mut self, from: DType, to: DType) -> Self {
        self.narrowings.push((from, to));
        self
    }

    pub(crate) fn resolve(&self, columns: &[Names]) -> Result<Casts> {
        self.resolve_among(columns, &[])
    }

    /// A path names a column or one of the batch's `outputs`. One with a `*` stands for columns alone, and no mask.
    pub(super) fn resolve_among(&self, columns: &[Names], outputs: &[Names]) -> Result<Casts> {
        let mut casts = Casts { columns: Vec::new(), dtypes: self.dtypes.clone(), narrowings: self.narrowings.clone() };
        if self.columns.is_empty() {
            return Ok(casts);
        }
        let known = [columns, outputs].concat();
        let (index, mut named) = (PathIndex::new(&known), Vec::new());
        for (path, to) in &self.columns {
            match (index.find(path), path.to_string().parse()) {
                (Some(names), _) => named.push((names, *to)),
                (None, Ok(from)) => casts.dtypes.push((from, *to)),
                (None, Err(_)) => {
                    let fitting =
                        path.expand(columns, "cast").or_else(|_| path.resolve(&known, "cast").map(|one| vec![one]));
                    casts.columns.extend(fitting?.into_iter().map(|names| (names, *to)));
                }
            }
        }
        casts.columns.extend(named);
        Ok(casts)
    }
}

/// A [`Cast`] with exact paths.
pub(crate) struct Casts {
    pub columns: Vec<(Names, DType)>,
    dtypes: Vec<(DType, DType)>,
    narrowings: Vec<(DType, DType)>,
}

impl Casts {
    /// The dtype of a column that has `natural` and whose path asks for `named`.
    pub fn target(&self, natural: DType, named: Option<DType>) -> DType {
        let mapped =
            |pairs: &[(DType, DType)], from| pairs.iter().rfind(|pair| pair.0 == from).map_or(from, |pair| pair.1);
        mapped(&self.narrowings, named.unwrap_or_else(|| mapped(&self.dtypes, natural)))
    }
}
