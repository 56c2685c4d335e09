//! Converts between `sheaf.Vocabulary` and the core's `Vocabulary`.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use sheaf::{Vocabulary, Word};

use crate::Object;
use crate::error::Result;

fn to_word(value: &Object<'_>) -> PyResult<Word> {
    if value.is_instance_of::<PyString>() { value.extract().map(Word::Text) } else { value.extract().map(Word::Int) }
}

/// A vocabulary's values, with a lookup index that is built on first use.
#[pyclass(frozen, module = "sheaf._native")]
pub struct CoreWords(Vocabulary);

#[pymethods]
impl CoreWords {
    #[new]
    fn new(values: Vec<Object<'_>>) -> PyResult<Self> {
        Ok(Self(Vocabulary::new(values.iter().map(to_word).collect::<PyResult<Vec<_>>>()?)))
    }
}

pub fn to_vocabulary(vocabulary: &Object<'_>) -> Result<Vocabulary> {
    let core = without_counts(vocabulary)?;
    Ok(match vocabulary.getattr("counts")?.extract::<Option<Vec<u64>>>()? {
        // The counts no longer apply once the user has added or removed values.
        Some(counts) if core.values().is_some_and(|values| values.len() == counts.len()) => core.with_counts(counts),
        _ => core,
    })
}

fn without_counts(vocabulary: &Object<'_>) -> Result<Vocabulary> {
    let get = |name: &str| vocabulary.getattr(name);
    let words = vocabulary.call_method0("_words")?;
    let mut core = words.cast::<CoreWords>().map_or_else(|_| Vocabulary::auto(), |words| words.get().0.clone());
    core = core
        .reserved(get("reserved")?.extract()?)
        .buckets(get("buckets")?.extract()?)
        .min_count(get("min_count")?.extract()?);
    if let Some(code) = get("unknown")?.extract::<Option<i64>>()? {
        core = core.unknown(code);
    }
    if let Some(size) = get("max_size")?.extract::<Option<usize>>()? {
        core = core.max_size(size);
    }
    Ok(core.of_dataset(get("_is_of_dataset")?.extract()?))
}

pub fn word_to_python<'py>(py: Python<'py>, word: &Word) -> PyResult<Object<'py>> {
    match word {
        Word::Int(value) => value.into_bound_py_any(py),
        Word::Text(text) => text.into_bound_py_any(py),
        other => other.to_string().into_bound_py_any(py),
    }
}

/// The attributes of a `sheaf.Vocabulary`.
pub fn vocabulary_to_python<'py>(py: Python<'py>, vocabulary: &Vocabulary) -> PyResult<Bound<'py, PyDict>> {
    let to_python = |word| word_to_python(py, word);
    let attributes = PyDict::new(py);
    let (min_count, max_size) = vocabulary.limits();
    match vocabulary.values() {
        Some(values) => attributes.set_item("values", values.iter().map(to_python).collect::<PyResult<Vec<_>>>()?)?,
        None => attributes.set_item("values", "auto")?,
    }
    attributes.set_item("counts", vocabulary.counts())?;
    attributes.set_item("reserved", vocabulary.first_code())?;
    attributes.set_item("unknown", vocabulary.unknown_code())?;
    attributes.set_item("buckets", vocabulary.bucket_count())?;
    attributes.set_item("min_count", min_count)?;
    attributes.set_item("max_size", max_size)?;
    Ok(attributes)
}

#[pyfunction]
pub fn encode_words(vocabulary: &Object<'_>, values: Vec<Option<Object<'_>>>) -> Result<Vec<Option<i64>>> {
    let words = values.iter().map(|value| value.as_ref().map(to_word).transpose()).collect::<PyResult<Vec<_>>>()?;
    Ok(without_counts(vocabulary)?.encode(&words)?)
}

#[pyfunction]
pub fn vocabulary_size(vocabulary: &Object<'_>) -> Result<Option<u64>> {
    Ok(without_counts(vocabulary)?.size())
}

#[pyfunction]
pub fn vocabulary_to_json(vocabulary: &Object<'_>) -> Result<String> {
    Ok(to_vocabulary(vocabulary)?.to_json())
}

#[pyfunction]
pub fn vocabulary_from_json<'py>(py: Python<'py>, text: &str) -> Result<Bound<'py, PyDict>> {
    Ok(vocabulary_to_python(py, &Vocabulary::from_json(text)?)?)
}
