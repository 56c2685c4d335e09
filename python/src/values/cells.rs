//! Reads the column values that `sheaf._columns.describe_value` classifies.

use arrow::buffer::{Buffer, NullBuffer};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::sync::PyOnceLock;
use sheaf::{ArrayElements, GeneralArray, SampleValue, Tensor};

use crate::Object;
use crate::arrays::to_tensor;
use crate::error::Result;

/// `read` converts the values that `value` contains or is replaced by.
pub fn read_described<'py>(
    value: &Object<'py>,
    mut read: impl FnMut(&Object<'py>) -> Result<SampleValue>,
) -> Result<SampleValue> {
    static DESCRIBE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let describe = DESCRIBE.import(value.py(), "sheaf._columns", "describe_value")?;
    let (kind, contents): (PyBackedStr, Object<'py>) = describe.call1((value,))?.extract()?;
    let elements = match &*kind {
        "plain" => return read(&contents),
        "numbers" => return to_tensor(&contents).map(SampleValue::Tensor),
        "time" => {
            let (dtype, count): (PyBackedStr, i64) = contents.extract()?;
            return Ok(SampleValue::Tensor(Tensor::from_buffer(dtype.parse()?, [], Buffer::from_vec(vec![count]))?));
        }
        "zoned" => {
            let (time, zone): (Object<'py>, String) = contents.extract()?;
            let elements = ArrayElements::Zoned(to_tensor(&time)?, zone);
            return Ok(SampleValue::Array(Box::new(GeneralArray { shape: Vec::new(), elements })));
        }
        "masked" => {
            let (values, valid): (Object<'py>, Object<'py>) = contents.extract()?;
            ArrayElements::Masked(to_tensor(&values)?, NullBuffer::from(to_tensor(&valid)?.values::<bool>()?))
        }
        "text" => ArrayElements::Text(contents.extract::<Vec<Option<PyBackedStr>>>()?.into_iter().collect()),
        "bytes" => ArrayElements::Bytes(contents.extract::<Vec<Option<PyBackedBytes>>>()?.into_iter().collect()),
        _ => ArrayElements::Objects(contents.try_iter()?.map(|item| read(&item?)).collect::<Result<_>>()?),
    };
    let shape = value.getattr("shape")?.extract()?;
    Ok(SampleValue::Array(Box::new(GeneralArray { shape, elements })))
}
