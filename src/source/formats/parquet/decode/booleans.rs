//! Decodes booleans, which are bits both in the file and in Arrow.

use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow_array::{ArrayRef, BooleanArray};
use parquet::basic::Encoding;

use super::values::{ValueDecoder, ValuesPage};
use crate::error::Result;
use crate::source::formats::parquet::bits::words_of;
use crate::source::formats::parquet::errors::damaged;
use crate::source::formats::parquet::page::{Levels, PageBody};

pub struct Booleans(BooleanBufferBuilder);

impl Booleans {
    pub fn new() -> Self {
        Self(BooleanBufferBuilder::new(0))
    }
}

impl ValueDecoder for Booleans {
    fn set_dictionary(&mut self, _: usize, _: &mut PageBody) -> Result<()> {
        Err(damaged("a column of booleans has a dictionary"))
    }

    fn append(&mut self, page: ValuesPage) -> Result<()> {
        match page.encoding {
            Encoding::PLAIN => {
                let bits = page.body.take(page.count.div_ceil(8))?.exact();
                page.wanted.iter().for_each(|run| self.0.append_packed_range(run.clone(), bits));
            }
            Encoding::RLE => {
                let set = Levels::read(page.body, Encoding::RLE, 1, page.count)?.at_least(1);
                for (index, within) in page.wanted.iter().cloned().flat_map(words_of) {
                    self.0.append_word(
                        (set.word(index) & within) >> within.trailing_zeros(),
                        within.count_ones() as usize,
                    );
                }
            }
            other => return Err(damaged(format_args!("booleans cannot have the encoding {other}"))),
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>, slots: usize, nulls: Option<NullBuffer>) -> Result<Option<ArrayRef>> {
        let mut values = self.0.finish();
        if let Some(nulls) = &nulls {
            let mut dense = values.iter();
            values = BooleanBuffer::collect_bool(slots, |slot| nulls.is_valid(slot) && dense.next() == Some(true));
        }
        Ok(Some(Arc::new(BooleanArray::new(values, nulls))))
    }
}
