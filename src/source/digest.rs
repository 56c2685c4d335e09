//! Hashes that are the same in every process.

use std::hash::{Hash, Hasher};

use arrow::array::AsArray;
use arrow::compute::filter;
use arrow::datatypes::ArrowNativeType;
use arrow_array::{Array, BooleanArray, RecordBatch};
use arrow_schema::DataType;
use twox_hash::XxHash64;

/// For cache keys only: the standard library may change what it feeds a hasher, so this must not go into a stored
/// format.
pub(in crate::source) fn hash_of(value: &impl Hash) -> u64 {
    let mut hasher = XxHash64::default();
    value.hash(&mut hasher);
    hasher.finish()
}

/// For fingerprints, which are stored in saved states.
pub(in crate::source) fn hash_all(hashes: impl IntoIterator<Item = u64>) -> u64 {
    let mut hasher = XxHash64::default();
    hashes.into_iter().for_each(|hash| hasher.write(&hash.to_le_bytes()));
    hasher.finish()
}

/// A hash of rows that depends neither on batch boundaries nor on the values under nulls.
#[derive(Default)]
pub(in crate::source) struct Digest {
    seen: u64,
    nulls: XxHash64,
    lengths: XxHash64,
    values: XxHash64,
    children: Vec<Digest>,
}

impl Digest {
    /// `batch` has a normalized schema.
    pub fn add(&mut self, batch: &RecordBatch) {
        self.seen += batch.num_rows() as u64;
        batch.columns().iter().enumerate().for_each(|(index, column)| self.child(index).add_array(column));
    }

    pub fn finish(&self) -> u64 {
        let own = [self.seen, self.nulls.finish(), self.lengths.finish(), self.values.finish()];
        hash_all(own.into_iter().chain(self.children.iter().map(Self::finish).filter(|&hash| hash != 0)))
            * u64::from(self.seen > 0)
    }

    fn child(&mut self, index: usize) -> &mut Self {
        self.children.resize_with(self.children.len().max(index + 1), Self::default);
        &mut self.children[index]
    }

    fn add_array(&mut self, array: &dyn Array) {
        match array.nulls().filter(|nulls| nulls.null_count() > 0) {
            None => self.add_valid(array),
            Some(nulls) => {
                let positions =
                    Vec::from_iter((!nulls.inner()).set_indices().map(|at| (self.seen + at as u64).to_le_bytes()));
                self.nulls.write(positions.as_flattened());
                let valid = filter(array, &BooleanArray::new(nulls.inner().clone(), None));
                self.add_valid(&valid.expect("the mask is as long as the array"));
            }
        }
        self.seen += array.len() as u64;
    }

    fn add_valid(&mut self, array: &dyn Array) {
        match array.data_type() {
            DataType::Boolean => self.values.write(&Vec::from_iter(array.as_boolean().values().iter().map(u8::from))),
            DataType::Utf8 => self.add_bytes(array.as_string::<i32>().offsets(), array.as_string::<i32>().values()),
            DataType::LargeUtf8 => {
                self.add_bytes(array.as_string::<i64>().offsets(), array.as_string::<i64>().values())
            }
            DataType::Binary => self.add_bytes(array.as_binary::<i32>().offsets(), array.as_binary::<i32>().values()),
            DataType::LargeBinary => {
                self.add_bytes(array.as_binary::<i64>().offsets(), array.as_binary::<i64>().values())
            }
            DataType::FixedSizeBinary(_) => self.values.write(array.as_fixed_size_binary().value_data()),
            DataType::List(_) => self.add_lists(array.as_list::<i32>().offsets(), array.as_list::<i32>().values()),
            DataType::LargeList(_) => self.add_lists(array.as_list::<i64>().offsets(), array.as_list::<i64>().values()),
            DataType::Map(..) => self.add_lists(array.as_map().offsets(), array.as_map().entries()),
            DataType::FixedSizeList(..) => self.child(0).add_array(array.as_fixed_size_list().values()),
            DataType::Struct(_) => {
                array.as_struct().columns().iter().enumerate().for_each(|(at, child)| self.child(at).add_array(child))
            }
            other => {
                if let Some(width) = other.primitive_width() {
                    self.values.write(&array.to_data().buffers()[0][..array.len() * width]);
                }
            }
        }
    }

    /// Returns the offset of the first value and the number of values.
    fn add_lengths<O: ArrowNativeType>(&mut self, offsets: &[O]) -> (usize, usize) {
        let lengths = offsets.windows(2).map(|pair| ((pair[1].as_usize() - pair[0].as_usize()) as u64).to_le_bytes());
        self.lengths.write(lengths.collect::<Vec<_>>().as_flattened());
        (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize() - offsets[0].as_usize())
    }

    fn add_bytes<O: ArrowNativeType>(&mut self, offsets: &[O], bytes: &[u8]) {
        let (start, len) = self.add_lengths(offsets);
        self.values.write(&bytes[start..start + len]);
    }

    fn add_lists<O: ArrowNativeType>(&mut self, offsets: &[O], values: &dyn Array) {
        let (start, len) = self.add_lengths(offsets);
        self.child(0).add_array(&values.slice(start, len));
    }
}
