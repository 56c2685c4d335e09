//! Hand-built pages of kinds that other writers produce and the `parquet` crate does not.

use arrow::array::AsArray;
use arrow::datatypes::{Int32Type, TimestampMicrosecondType};
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::file::metadata::*;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::SchemaDescriptor;

use super::*;
use crate::ErrorKind;

/// A data page of version 1, with plain values.
#[derive(Clone)]
pub struct Raw {
    pub stored: Vec<u8>,
    pub size: usize,
    pub entries: u32,
    pub levels: Encoding,
}

impl Raw {
    pub fn new(bytes: Vec<u8>, entries: usize) -> Self {
        Self { size: bytes.len(), stored: bytes, entries: entries as u32, levels: Encoding::RLE }
    }
}

/// A file of one row group and one column, whose footer claims `rows` rows.
pub fn file(column: &str, codec: Compression, rows: i64, pages: &[Raw]) -> Vec<u8> {
    let schema =
        Arc::new(SchemaDescriptor::new(Arc::new(parse_message_type(&format!("message m {{ {column} }}")).unwrap())));
    let mut out = TrackedWrite::new(Vec::new());
    out.write_all(b"PAR1").unwrap();
    for Raw { stored, size, entries, levels } in pages.iter().cloned() {
        let page = Page::DataPage {
            buf: stored.into(),
            num_values: entries,
            encoding: Encoding::PLAIN,
            def_level_encoding: levels,
            rep_level_encoding: levels,
            statistics: None,
        };
        SerializedPageWriter::new(&mut out).write_page(CompressedPage::new(page, size)).unwrap();
    }
    let chunk = ColumnChunkMetaData::builder(schema.column(0))
        .set_compression(codec)
        .set_data_page_offset(4)
        .set_total_compressed_size(out.bytes_written() as i64 - 4)
        .set_total_uncompressed_size(out.bytes_written() as i64 - 4)
        .set_num_values(pages.iter().map(|page| i64::from(page.entries)).sum());
    let group =
        RowGroupMetaData::builder(schema.clone()).set_num_rows(rows).add_column_metadata(chunk.build().unwrap());
    let metadata =
        ParquetMetaData::new(FileMetaData::new(1, rows, None, None, schema, None), vec![group.build().unwrap()]);
    let mut bytes = out.into_inner().unwrap();
    ParquetMetaDataWriter::new(&mut bytes, &metadata).finish().unwrap();
    bytes
}

pub fn plain(values: impl IntoIterator<Item = i32>) -> Vec<u8> {
    values.into_iter().flat_map(i32::to_le_bytes).collect()
}

/// Levels as runs of length one, with a length prefix.
pub fn levels(levels: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let runs: Vec<u8> = levels.into_iter().flat_map(|level| [2, level]).collect();
    [plain([runs.len() as i32]), runs].concat()
}

fn integers(bytes: Vec<u8>) -> Vec<Option<i32>> {
    read_all(bytes).unwrap()[0].column(0).as_primitive::<Int32Type>().iter().collect()
}

#[test]
fn rows_may_span_pages() {
    let lists: Vec<Vec<i32>> = (0..24).map(|row| vec![row; row as usize * 5 % 17]).collect();
    let entries_of = |list: &Vec<i32>| match list.len() {
        0 => vec![(0, None)],
        len => (0..len).map(|item| (u8::from(item > 0), Some(list[item]))).collect(),
    };
    let entries: Vec<_> = lists.iter().flat_map(entries_of).collect();
    let page = |entries: &[(u8, Option<i32>)]| {
        let repetition = entries.iter().map(|e| e.0);
        let definition = entries.iter().map(|e| u8::from(e.1.is_some()));
        Raw::new(
            [levels(repetition), levels(definition), plain(entries.iter().filter_map(|e| e.1))].concat(),
            entries.len(),
        )
    };
    let pages: Vec<_> = entries.chunks(5).map(page).collect();
    let file = on_disk(&file("repeated int32 x;", Compression::UNCOMPRESSED, 24, &pages));
    let singles = (0..24).flat_map(|start| (start + 1..=24).map(move |end| Vec::from(one(start..end))));
    for rows in singles.chain((0..2).map(|first| (first..24).step_by(2).map(|row| row..row + 1).collect())) {
        let batch = read(&file, 0, &rows).unwrap();
        let found = batch
            .column(0)
            .as_list::<i32>()
            .iter()
            .map(|list| list.unwrap().as_primitive::<Int32Type>().values().to_vec());
        assert_eq!(
            found.collect::<Vec<_>>(),
            rows.iter().flat_map(|range| lists[range.clone()].to_vec()).collect::<Vec<_>>()
        );
    }
}

#[test]
fn levels_may_have_the_old_bit_packing() {
    #[expect(deprecated)]
    let page = Raw { levels: Encoding::BIT_PACKED, ..Raw::new([vec![0b1101_0000], plain([7, 8, 9])].concat(), 5) };
    let bytes = file("optional int32 x;", Compression::UNCOMPRESSED, 5, &[page]);
    assert_eq!(integers(bytes), [Some(7), Some(8), None, Some(9), None]);
}

#[test]
fn snappy_may_refer_far_back() {
    // 2^18 bytes as one literal, and then a copy of the first 8.
    let stored =
        [vec![0x88, 0x80, 0x10, 62 << 2, 0xff, 0xff, 3], plain(0..1 << 16), vec![7 << 2 | 3], plain([1 << 18])]
            .concat();
    let page = Raw { stored, size: (1 << 18) + 8, entries: (1 << 16) + 2, levels: Encoding::RLE };
    let bytes = file("required int32 x;", Compression::SNAPPY, (1 << 16) + 2, &[page]);
    assert!(integers(bytes).into_iter().eq((0..1 << 16).chain(0..2).map(Some)));
}

#[test]
fn snappy_patterns_of_every_period() {
    let random = &mut crate::random::Random(0);
    let mut bytes: Vec<u8> =
        (1..70).flat_map(|period| (0..period).map(|_| random.next() as u8).collect::<Vec<_>>().repeat(40)).collect();
    bytes.truncate(bytes.len() / 4 * 4);
    let page = Raw {
        stored: snap::raw::Encoder::new().compress_vec(&bytes).unwrap(),
        ..Raw::new(bytes.clone(), bytes.len() / 4)
    };
    let found = integers(file("required int32 x;", Compression::SNAPPY, bytes.len() as i64 / 4, &[page]));
    assert!(plain(found.into_iter().flatten()) == bytes);
}

#[test]
fn gzip_may_have_several_members() {
    let member = |values| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&plain(values)).unwrap();
        encoder.finish().unwrap()
    };
    let page = Raw { stored: [member(0..2), member(2..3)].concat(), ..Raw::new(plain(0..3), 3) };
    assert_eq!(
        integers(file("required int32 x;", Compression::GZIP(Default::default()), 3, &[page])),
        [0, 1, 2].map(Some)
    );
}

#[test]
fn the_old_lz4_codec_has_three_framings() {
    let block = |values| lz4_flex::block::compress(&plain(values));
    let sized = |block: Vec<u8>| [(block.len() as u32).to_be_bytes().to_vec(), block].concat();
    let hadoop =
        [vec![0, 0, 0, 8], sized(block(0..1)), sized(block(1..2)), vec![0, 0, 0, 4], sized(block(2..3))].concat();
    let mut framed = lz4_flex::frame::FrameEncoder::new(Vec::new());
    framed.write_all(&plain(0..3)).unwrap();
    for stored in [hadoop, framed.finish().unwrap(), block(0..3)] {
        let page = Raw { stored, ..Raw::new(plain(0..3), 3) };
        assert_eq!(integers(file("required int32 x;", Compression::LZ4, 3, &[page])), [0, 1, 2].map(Some));
    }
}

#[test]
fn int96_does_not_wrap() {
    // Julian day 5,373,484 is 31 December 9999.
    let page = Raw::new(plain([1000, 0, 5_373_484]), 1);
    let batches = read_all(file("required int96 x;", Compression::UNCOMPRESSED, 1, &[page])).unwrap();
    assert_eq!(batches[0].column(0).as_primitive::<TimestampMicrosecondType>().value(0), 253_402_214_400_000_001);
}

#[test]
fn nesting_has_a_limit() {
    let open = |level: &str, end: &str, depth: usize| {
        let column = format!("{} optional int32 x; {}", level.repeat(depth), end.repeat(depth));
        let empty = Raw::new([levels([0]), levels([0])].concat(), 1);
        // Writing the schema recurses, and reading it must not.
        let write = move || file(&column, Compression::UNCOMPRESSED, 1, &[empty]);
        let bytes = std::thread::Builder::new().stack_size(256 << 20).spawn(write).unwrap().join().unwrap();
        read_all(bytes).map(|batches| batches[0].column(0).null_count()).map_err(|error| error.kind())
    };
    for (level, end) in [("optional group x {", "}"), ("optional group x (LIST) { repeated group list {", "}}")] {
        assert_eq!(
            [64, 65, 5000].map(|depth| open(level, end, depth)),
            [Ok(1), Err(ErrorKind::Limit), Err(ErrorKind::Limit)]
        );
    }
}
