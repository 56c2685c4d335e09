//! The types that a tensor's elements can have.

use std::fmt;
use std::str::FromStr;

use arrow_schema::{DataType, TimeUnit};

use crate::error::{Error, Result, error};

/// How NumPy stores NaT.
pub(crate) const NOT_A_TIME: i64 = i64::MIN;

/// The type of a tensor's elements, under NumPy's names.
///
/// ```
/// use sheaf::DType;
/// assert_eq!("float32".parse::<DType>()?, DType::Float32);
/// assert_eq!(DType::Int16.width(), 2);
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DType {
    /// One byte, 0 or 1.
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Float16,
    BFloat16,
    Float32,
    Float64,
    /// Days since 1970, in 64 bits.
    Date,
    /// Units since 1970, in 64 bits.
    DateTime(TimeUnit),
    /// A number of units, in 64 bits.
    TimeDelta(TimeUnit),
}

const NAMES: [(DType, &str); 22] = [
    (DType::Bool, "bool"),
    (DType::Int8, "int8"),
    (DType::Int16, "int16"),
    (DType::Int32, "int32"),
    (DType::Int64, "int64"),
    (DType::UInt8, "uint8"),
    (DType::UInt16, "uint16"),
    (DType::UInt32, "uint32"),
    (DType::UInt64, "uint64"),
    (DType::Float16, "float16"),
    (DType::BFloat16, "bfloat16"),
    (DType::Float32, "float32"),
    (DType::Float64, "float64"),
    (DType::Date, "datetime64[D]"),
    (DType::DateTime(TimeUnit::Second), "datetime64[s]"),
    (DType::DateTime(TimeUnit::Millisecond), "datetime64[ms]"),
    (DType::DateTime(TimeUnit::Microsecond), "datetime64[us]"),
    (DType::DateTime(TimeUnit::Nanosecond), "datetime64[ns]"),
    (DType::TimeDelta(TimeUnit::Second), "timedelta64[s]"),
    (DType::TimeDelta(TimeUnit::Millisecond), "timedelta64[ms]"),
    (DType::TimeDelta(TimeUnit::Microsecond), "timedelta64[us]"),
    (DType::TimeDelta(TimeUnit::Nanosecond), "timedelta64[ns]"),
];

impl DType {
    /// NumPy's name for the dtype.
    pub fn name(self) -> &'static str {
        NAMES.iter().find(|(dtype, _)| *dtype == self).expect("every dtype is named").1
    }

    /// The size of one element, in bytes.
    pub fn width(self) -> usize {
        match self {
            Self::Bool | Self::Int8 | Self::UInt8 => 1,
            Self::Int16 | Self::UInt16 | Self::Float16 | Self::BFloat16 => 2,
            Self::Int32 | Self::UInt32 | Self::Float32 => 4,
            _ => 8,
        }
    }

    /// Whether it is one of the four floating-point types.
    pub fn is_float(self) -> bool {
        matches!(self, Self::Float16 | Self::BFloat16 | Self::Float32 | Self::Float64)
    }

    /// Whether it is a date, a time or a duration.
    pub fn is_time(self) -> bool {
        matches!(self, Self::Date | Self::DateTime(_) | Self::TimeDelta(_))
    }

    /// The dtype that an Arrow leaf has in a batch, or none for text, bytes and nested types.
    pub(crate) fn of_arrow(leaf: &DataType) -> Option<Self> {
        Some(match leaf {
            DataType::Boolean => Self::Bool,
            DataType::Int8 => Self::Int8,
            DataType::Int16 => Self::Int16,
            DataType::Int32 => Self::Int32,
            DataType::Int64 => Self::Int64,
            DataType::UInt8 => Self::UInt8,
            DataType::UInt16 => Self::UInt16,
            DataType::UInt32 => Self::UInt32,
            DataType::UInt64 => Self::UInt64,
            DataType::Float16 => Self::Float16,
            DataType::Float32 => Self::Float32,
            DataType::Float64 | DataType::Null => Self::Float64,
            // float64 represents integers of up to 15 digits exactly.
            DataType::Decimal64(16.., ..=0) | DataType::Decimal128(16.., ..=0) | DataType::Decimal256(16.., ..=0) => {
                Self::Int64
            }
            DataType::Decimal32(..) | DataType::Decimal64(..) => Self::Float64,
            DataType::Decimal128(..) | DataType::Decimal256(..) => Self::Float64,
            DataType::Date32 => Self::Date,
            DataType::Date64 => Self::DateTime(TimeUnit::Millisecond),
            DataType::Timestamp(unit, _) => Self::DateTime(*unit),
            DataType::Duration(unit) | DataType::Time32(unit) | DataType::Time64(unit) => Self::TimeDelta(*unit),
            DataType::Dictionary(_, values) => return Self::of_arrow(values),
            _ => return None,
        })
    }

    /// The Arrow type with the same bytes. Arrow has no byte-wide bool, bfloat16 or 64-bit day.
    pub(crate) fn storage(self) -> DataType {
        match self {
            Self::Bool | Self::Int8 => DataType::Int8,
            Self::Int16 => DataType::Int16,
            Self::Int32 => DataType::Int32,
            Self::Int64 | Self::Date => DataType::Int64,
            Self::UInt8 => DataType::UInt8,
            Self::UInt16 | Self::BFloat16 => DataType::UInt16,
            Self::UInt32 => DataType::UInt32,
            Self::UInt64 => DataType::UInt64,
            Self::Float16 => DataType::Float16,
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::DateTime(unit) => DataType::Timestamp(unit, None),
            Self::TimeDelta(unit) => DataType::Duration(unit),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = NAMES.iter().find(|(_, name)| *name == text);
        found.map(|(dtype, _)| *dtype).ok_or_else(|| error!(Type, "'{text}' is not a dtype, such as int64 or float32"))
    }
}

/// A Rust type that a tensor's elements can be read as.
pub trait Element: Copy + Send + Sync + sealed::Sealed + 'static {
    /// The dtype of a tensor made of this type.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($native:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $native {}
        impl Element for $native {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(
    bool => Bool, i8 => Int8, i16 => Int16, i32 => Int32, i64 => Int64,
    u8 => UInt8, u16 => UInt16, u32 => UInt32, u64 => UInt64,
    half::f16 => Float16, half::bf16 => BFloat16, f32 => Float32, f64 => Float64
);
