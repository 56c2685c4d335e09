//! The dtype of each column of a batch.

use arrow_schema::TimeUnit;

use crate::column::{ColumnPath, Names, PathIndex};
use crate::error::Result;
use crate::tensor::{Converter, DType};

/// The dtypes to cast to, by column or by source dtype. An entry for a column takes precedence.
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
    time_unit: Option<TimeUnit>,
}

impl Cast {
    /// Casts nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Casts a column and all its fields. A path that names a dtype, and no column, selects that dtype.
    pub fn column(mut self, path: impl Into<ColumnPath>, to: DType) -> Self {
        self.columns.push((path.into(), to));
        self
    }

    /// Casts every column of one dtype, including generated integers but not masks.
    pub fn dtype(mut self, from: DType, to: DType) -> Self {
        self.dtypes.push((from, to));
        self
    }

    /// Replaces a dtype that the consumer does not support, after every other cast.
    #[doc(hidden)]
    pub fn narrow(mut self, from: DType, to: DType) -> Self {
        self.narrowings.push((from, to));
        self
    }

    /// For a consumer that receives times as numbers: times use this unit, unless they are cast to another.
    #[doc(hidden)]
    pub fn count_times_in(self, unit: TimeUnit) -> Self {
        Self { time_unit: Some(unit), ..self }
    }

    pub(crate) fn resolve(&self, columns: &[Names]) -> Result<Casts> {
        self.resolve_among(columns, &[])
    }

    /// A path names a column or one of the batch's `outputs`. A path with `*` matches only columns, and never a mask.
    pub(super) fn resolve_among(&self, columns: &[Names], outputs: &[Names]) -> Result<Casts> {
        let mut casts = Casts {
            columns: Vec::new(),
            dtypes: self.dtypes.clone(),
            narrowings: self.narrowings.clone(),
            time_unit: self.time_unit,
        };
        if self.columns.is_empty() {
            return Ok(casts);
        }
        let known = [columns, outputs].concat();
        let index = PathIndex::new(&known);
        let mut named = Vec::new();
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
#[derive(Debug, Default)]
pub(crate) struct Casts {
    pub columns: Vec<(Names, DType)>,
    dtypes: Vec<(DType, DType)>,
    narrowings: Vec<(DType, DType)>,
    time_unit: Option<TimeUnit>,
}

impl Casts {
    /// The final dtype of a column whose default is `natural`, and whose own entry is `named`.
    pub fn target(&self, natural: DType, named: Option<DType>) -> DType {
        mapped(&self.narrowings, self.asked(natural, named))
    }

    /// The converter from `stored` to the final dtype, or none if they are the same.
    pub fn converter(&self, stored: DType, natural: DType, named: Option<DType>) -> Result<Option<Converter>> {
        use DType::{DateTime, TimeDelta};
        let to = self.target(natural, named);
        let unit = match (stored, self.asked(natural, named)) {
            (DateTime(_), DateTime(unit)) | (TimeDelta(_), TimeDelta(unit))
                if named.is_some() || self.dtypes.iter().any(|(from, _)| *from == natural) =>
            {
                Some(unit)
            }
            (_, asked) if stored.is_time() && asked.is_time() && asked != stored => {
                return Converter::new(stored, asked).map(Some);
            }
            _ => self.time_unit,
        };
        match (stored, unit) {
            (DateTime(own) | TimeDelta(own), Some(unit)) if own != unit => {
                Ok(Some(Converter::in_unit(stored, unit, to)))
            }
            _ if stored == to => Ok(None),
            _ => Converter::new(stored, to).map(Some),
        }
    }

    fn asked(&self, natural: DType, named: Option<DType>) -> DType {
        named.unwrap_or_else(|| mapped(&self.dtypes, natural))
    }
}

fn mapped(pairs: &[(DType, DType)], from: DType) -> DType {
    pairs.iter().rfind(|pair| pair.0 == from).map_or(from, |pair| pair.1)
}
