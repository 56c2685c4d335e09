//! Matches a key column of one dataset with the other's, whose name, type and codes may differ.

use std::sync::Arc;

use arrow::compute::cast;
use arrow::datatypes::Int64Type;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Int64Array};
use arrow_schema::{DataType, Field, Fields};

use crate::column::{ColumnPath, Names, field_at, innermost};
use crate::dataset::Dataset;
use crate::dataset::filter::is_instant;
use crate::dataset::keys::for_each_block;
use crate::dataset::nested::lifted_at;
use crate::dataset::time::{TEXT_TIME, parse_times};
use crate::dataset::vocabulary::{Coding, Word};
use crate::error::{Result, error};
use crate::source::{conform_array, widen_fields};

/// One column of the key.
pub(super) struct JoinKey {
    /// Its path in the other dataset.
    pub theirs: Names,
    /// A type that holds the values of both.
    pub data_type: DataType,
    /// The vocabularies of ours and of theirs, whose codes need not mean the same.
    pub codings: [Option<Arc<Coding>>; 2],
}

impl JoinKey {
    pub fn new(data: &Dataset, other: &Dataset, path: &Names) -> Result<Self> {
        // The field of a struct, or of the items of a list, is matched by its own name if the other has no such path.
        let names = [path.join("."), path[path.len() - 1].clone()].map(ColumnPath::from);
        let theirs =
            other.scalars(&names[..1], "join's on").or_else(|error| other.scalars(&names[1..], "").map_err(|_| error));
        let theirs =
            theirs.map_err(|error| error.reworded(|message| format!("in the other dataset, {message}")))?.remove(0);
        let ours = innermost(lifted_at(data.outline().schema.fields(), path).data_type()).clone();
        let own_type = field_at(other.outline().schema.fields(), &theirs).expect("the path is resolved").data_type();
        let coding = |of: &Dataset, path: &Names| of.outline().coding(path).cloned();
        let mut codings = [coding(data, path), coding(other, &theirs)];
        // The names of labels matter only where the other side has names.
        if ours.is_integer() && own_type.is_integer() {
            codings = codings.map(|coding| coding.filter(|coding| !coding.is_labels));
        }
        let data_type = match &codings {
            [Some(_), _] => DataType::Int64,
            [None, Some(_)] if ours.is_string() => DataType::LargeUtf8,
            [None, Some(_)] => DataType::Int64,
            [None, None] => {
                // As `every` has read ours.
                let is_spelled_time = own_type.is_string() && is_instant(&ours);
                let [our_fields, their_fields] = [&ours, if is_spelled_time { &TEXT_TIME } else { own_type }]
                    .map(|own| Fields::from(vec![Field::new("key", own.clone(), true)]));
                let unlike = |_| {
                    error!(
                        Type,
                        "join cannot match {ours} with the other dataset's {own_type}; spec= can make them agree"
                    )
                };
                widen_fields(&our_fields, &their_fields).map_err(unlike)?[0].data_type().clone()
            }
        };
        Ok(Self { theirs, data_type, codings })
    }

    /// The other dataset's keys as ours are spelled. One that we have no code for is null.
    pub fn translate(&self, keys: &ArrayRef) -> Result<ArrayRef> {
        if self.codings.iter().all(Option::is_none) {
            let is_spelled_time = keys.data_type().is_string() && is_instant(&self.data_type);
            let keys = if is_spelled_time { &parse_times(keys, false)? } else { keys };
            return conform_array(keys, &self.data_type, "");
        }
        let mut words: Vec<Option<Word>> = Vec::with_capacity(keys.len());
        match &self.codings[1] {
            Some(theirs) => {
                let (vocabulary, codes) = (theirs.vocabulary()?, cast(keys, &DataType::Int64)?);
                words.extend(codes.as_primitive::<Int64Type>().iter().map(|code| vocabulary.decode(code?).cloned()));
            }
            None => for_each_block(std::slice::from_ref(keys), keys.len(), &mut |block| {
                words.extend(block.iter().map(|key| Some(Word::of_key((*key)?, keys.data_type().is_string()))));
            })?,
        }
        let ours = self.codings[0].as_ref().map(|ours| ours.vocabulary()).transpose()?;
        if self.data_type.is_string() {
            let text = |word: Option<Word>| if let Some(Word::Text(text)) = word { Some(text) } else { None };
            return Ok(Arc::new(words.into_iter().map(text).collect::<arrow_array::LargeStringArray>()));
        }
        let number = |word: &Option<Word>| match (word.as_ref()?, ours) {
            (word, Some(vocabulary)) => vocabulary.listed_code(word),
            (Word::Int(value), None) => i64::try_from(*value).ok(),
            (_, None) => None,
        };
        Ok(Arc::new(words.iter().map(number).collect::<Int64Array>()))
    }
}
