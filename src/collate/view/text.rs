//! A leaf of strings or bytes, in any of Arrow's three layouts.

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow_array::{ArrayRef, BinaryViewArray, GenericBinaryArray, LargeBinaryArray, OffsetSizeTrait};
use arrow_schema::DataType;

use crate::error::Result;
use crate::memory::prefetch;

#[derive(Clone)]
pub(in crate::collate) enum TextArray {
    Small(arrow_array::BinaryArray),
    Large(LargeBinaryArray),
    Views(BinaryViewArray),
}

impl TextArray {
    /// Prefetches an item's offset or view.
    pub fn prefetch(&self, item: usize) {
        match self {
            Self::Small(array) => prefetch(array.offsets().as_ptr().wrapping_add(item)),
            Self::Large(array) => prefetch(array.offsets().as_ptr().wrapping_add(item)),
            Self::Views(array) => prefetch(array.views().as_ptr().wrapping_add(item)),
        }
    }

    #[inline]
    pub fn get(&self, item: usize) -> &[u8] {
        match self {
            Self::Small(array) => array.value(item),
            Self::Large(array) => array.value(item),
            Self::Views(array) => array.value(item),
        }
    }

    /// The bytes from the start of an item to the end of its buffer, and the item's length.
    #[inline(always)]
    pub fn bytes_from(&self, item: usize) -> (&[u8], usize) {
        fn of<O: OffsetSizeTrait>(array: &GenericBinaryArray<O>, item: usize) -> (&[u8], usize) {
            let start = array.offsets()[item].as_usize();
            (&array.value_data()[start..], array.offsets()[item + 1].as_usize() - start)
        }
        match self {
            Self::Small(array) => of(array, item),
            Self::Large(array) => of(array, item),
            Self::Views(array) => (array.value(item), array.value(item).len()),
        }
    }
}

pub(super) fn text(array: &ArrayRef) -> Result<TextArray> {
    Ok(match array.data_type() {
        DataType::Utf8 | DataType::Binary => TextArray::Small(cast(array, &DataType::Binary)?.as_binary().clone()),
        DataType::Utf8View | DataType::BinaryView => {
            TextArray::Views(cast(array, &DataType::BinaryView)?.as_binary_view().clone())
        }
        _ => TextArray::Large(cast(array, &DataType::LargeBinary)?.as_binary().clone()),
    })
}
