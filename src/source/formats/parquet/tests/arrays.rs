//! Random tables, and random ways to write and to read them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayData, AsArray, make_array};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow_array::*;
use arrow_schema::{DataType, Field, FieldRef, TimeUnit};
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion};

use crate::random::Random;

pub fn pick<T: Clone>(random: &mut Random, options: &[T]) -> T {
    options[random.below(options.len() as u64) as usize].clone()
}

pub fn table(random: &mut Random, rows: usize) -> RecordBatch {
    let columns = (0..1 + random.below(3)).map(|index| {
        let depth = random.below(4);
        let (field, array) = column(random, &format!("c{index}"), rows, depth);
        (field.name().clone(), array, field.is_nullable())
    });
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

fn column(random: &mut Random, name: &str, len: usize, depth: u64) -> (FieldRef, ArrayRef) {
    let share = pick(random, &[None, None, Some(0.0), Some(0.0), Some(0.02), Some(0.02), Some(0.4), Some(1.0)]);
    let nulls = share.map(|share| (0..len).map(|_| random.fraction() >= share).collect());
    let array = if depth == 0 { leaf(random, len, nulls) } else { nested(random, len, depth - 1, nulls) };
    (Arc::new(Field::new(name, array.data_type().clone(), share.is_some())), array)
}

fn nested(random: &mut Random, len: usize, depth: u64, nulls: Option<NullBuffer>) -> ArrayRef {
    let longest = pick(random, &[2, 4, 4, if depth == 0 { 150 } else { 6 }]);
    let shortest = random.below(2);
    let offsets = OffsetBuffer::<i32>::from_lengths((0..len).map(|_| (shortest + random.below(longest)) as usize));
    let items = offsets[len] as usize;
    match random.below(7) {
        0 | 1 => {
            let (fields, arrays): (Vec<_>, _) =
                ["a", "b"].map(|name| column(random, name, len, depth)).into_iter().unzip();
            Arc::new(StructArray::new(fields.into(), arrays, nulls))
        }
        2 => {
            let size = 1 + random.below(4) as usize;
            let (item, values) = column(random, "item", len * size, depth);
            Arc::new(FixedSizeListArray::new(item, size as i32, values, nulls))
        }
        3 => {
            let keys: ArrayRef = Arc::new(Int32Array::from_iter_values(0..items as i32));
            let key = Arc::new(Field::new("key", DataType::Int32, false));
            let entries = StructArray::from(vec![(key, keys), column(random, "value", items, depth)]);
            let field = Arc::new(Field::new("entries", entries.data_type().clone(), false));
            Arc::new(MapArray::new(field, offsets, entries, nulls, false))
        }
        kind => {
            let (item, values) = column(random, "item", items, depth);
            let list = ListArray::new(item.clone(), offsets, values, nulls);
            if kind == 4 { cast(&list, &DataType::LargeList(item)).unwrap() } else { Arc::new(list) }
        }
    }
}

fn leaf(random: &mut Random, len: usize, nulls: Option<NullBuffer>) -> ArrayRef {
    use DataType::*;
    let distinct = pick(random, &[1, 3, 200, 1 << 40]);
    let stay = pick(random, &[0.0, 0.0, 0.95]);
    let mut last = 0;
    let mut draw = |_| {
        last = if random.fraction() < stay { last } else { Random(random.below(distinct)).next() };
        last
    };
    let numbers: Vec<u64> = (0..len).map(&mut draw).collect();
    let small = Int32Array::new(numbers.iter().map(|number| (number % 1000) as i32).collect(), nulls.clone());
    let words = Dictionary(Box::new(Int32), Box::new(Utf8));
    match random.below(4) {
        0 => match pick(
            random,
            &[Boolean, Boolean, Utf8, Utf8View, LargeUtf8, Decimal128(8, 2), Decimal128(30, 2), words],
        ) {
            Boolean => Arc::new(BooleanArray::new(numbers.iter().map(|number| number % 2 == 1).collect(), nulls)),
            data_type @ Dictionary(..) => cast(cast(&small, &Utf8).unwrap().as_string::<i32>(), &data_type).unwrap(),
            data_type => cast(&small, &data_type).unwrap(),
        },
        _ => {
            let time = Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
            let types =
                [Int8, UInt8, Int16, UInt16, Int32, UInt32, Int64, UInt64, Float16, Float32, Float64, Date32, time];
            let data_type = pick(random, &types);
            let width = data_type.primitive_width().unwrap();
            let bytes: Vec<u8> =
                numbers.iter().flat_map(|number| number.to_le_bytes().into_iter().take(width)).collect();
            let data = ArrayData::builder(data_type).len(len).nulls(nulls).add_buffer(Buffer::from(&bytes[..]));
            make_array(data.build().unwrap())
        }
    }
}

pub fn codecs() -> [Compression; 7] {
    use Compression::*;
    [UNCOMPRESSED, SNAPPY, ZSTD(Default::default()), GZIP(Default::default()), BROTLI(Default::default()), LZ4, LZ4_RAW]
}

pub fn properties(random: &mut Random) -> WriterPropertiesBuilder {
    let codec = if random.below(4) == 0 { pick(random, &codecs()) } else { pick(random, &codecs()[..2]) };
    let has_index = random.below(2) == 0;
    let properties = WriterProperties::builder()
        .set_writer_version(pick(random, &[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0]))
        .set_compression(codec)
        .set_dictionary_enabled(random.below(3) > 0)
        .set_dictionary_page_size_limit(pick(random, &[100, 1 << 20]))
        .set_data_page_size_limit(pick(random, &[256, 4000, 1 << 20]))
        .set_write_batch_size(pick(random, &[7, 100]))
        .set_max_row_group_row_count(Some(pick(random, &[90, 1000])))
        .set_statistics_enabled(if has_index { EnabledStatistics::Page } else { EnabledStatistics::Chunk })
        .set_offset_index_disabled(!has_index);
    if random.below(3) == 0 { properties.set_encoding(Encoding::PLAIN) } else { properties }
}

/// A random selection of `count` rows, as ranges that are sorted, disjoint and not empty.
pub fn ranges(random: &mut Random, count: usize) -> Vec<Range<usize>> {
    let step = pick(random, &[2, 20, count as u64]);
    let mut ranges = Vec::new();
    let mut start = random.below(count as u64) as usize;
    while start < count {
        let end = count.min(start + 1 + random.below(step) as usize);
        ranges.push(start..end);
        start = end + 1 + random.below(step) as usize;
    }
    ranges
}
