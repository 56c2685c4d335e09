//! Files that are truncated, corrupted or too large return errors.

use parquet::basic::Compression;

use super::handmade::{Raw, file, levels, plain};
use super::*;
use crate::ErrorKind;
use crate::random::Random;

fn assert_rejected(bytes: Vec<u8>, kind: ErrorKind, words: &str) {
    let error = read_all(bytes).unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[test]
fn a_changed_file_is_an_error_or_valid_arrays() {
    let mut rejected = 0;
    let mut accepted = 0;
    for seed in 0..150 {
        let random = &mut Random(seed);
        let clean = write(&arrays::table(random, 40), arrays::properties(random));
        let footer = u32::from_le_bytes(clean[clean.len() - 8..][..4].try_into().unwrap()) as usize;
        for turn in 0..24 {
            let mut bytes = clean.to_vec();
            for _ in 0..=random.below(2) {
                let at = random.below((bytes.len() - if turn % 3 == 0 { 0 } else { footer }) as u64) as usize;
                let options = [bytes[at] ^ 1 << random.below(8), random.next() as u8, 0, 0xff];
                bytes[at] = arrays::pick(random, &options);
            }
            let outcome = open(counted(bytes)).and_then(|file| {
                let Some(count) = file.sections(file.schema()).first().map(|first| first.rows.min(40) as usize) else {
                    return Ok(());
                };
                let rows = if turn % 2 == 0 { one(0..count).into() } else { arrays::ranges(random, count) };
                read(&file, 0, &rows)
                    .map(|batch| assert_eq!(batch.num_rows(), rows.iter().map(Range::len).sum::<usize>()))
            });
            *if outcome.is_ok() { &mut accepted } else { &mut rejected } += 1;
        }
    }
    assert!(rejected > 500 && accepted > 500, "{rejected} rejected and {accepted} accepted");
}

#[test]
fn a_file_cut_anywhere_is_damaged() {
    let bytes = file("required int32 x;", Compression::UNCOMPRESSED, 3, &[Raw::new(plain(0..3), 3)]);
    for len in 0..bytes.len() {
        assert_rejected(bytes[..len].to_vec(), ErrorKind::Damaged, "truncated");
    }
}

#[test]
fn counts_must_agree_with_the_footer() {
    let list = Raw::new([levels([0, 1, 0, 1]), levels([1; 4]), plain(0..4)].concat(), 4);
    for rows in [1, 3] {
        let bytes = file("repeated int32 x;", Compression::UNCOMPRESSED, rows, std::slice::from_ref(&list));
        assert_rejected(
            bytes,
            ErrorKind::Damaged,
            &format!("column 'x': the file is damaged: the footer gives 4 values in {rows} rows"),
        );
    }
    let flat =
        |rows, entries| file("required int32 x;", Compression::UNCOMPRESSED, rows, &[Raw::new(plain(0..3), entries)]);
    assert_rejected(flat(2, 3), ErrorKind::Damaged, "3 values for 2 rows");
    assert_rejected(flat(4, 4), ErrorKind::Damaged, "ends before its values do");
}

#[test]
fn levels_must_make_sense() {
    for (repetition, definition) in [([0, 0], [1, 2]), ([0, 1], [1, 0]), ([1, 0], [1, 1])] {
        let page = Raw::new([levels(repetition), levels(definition), plain(0..2)].concat(), 2);
        assert_rejected(file("repeated int32 x;", Compression::UNCOMPRESSED, 1, &[page]), ErrorKind::Damaged, "a page");
    }
}

#[test]
fn a_page_past_the_limit_is_rejected_in_every_codec() {
    for codec in arrays::codecs() {
        let claiming = |size| file("required int32 x;", codec, 100, &[Raw { size, ..Raw::new(plain(0..3), 100) }]);
        assert_rejected(claiming((1 << 30) + 1), ErrorKind::Limit, "1 GiB");
        assert_rejected(claiming(1 << 30), ErrorKind::Damaged, "a page");
    }
}

#[test]
fn a_page_cannot_expand_past_its_header() {
    let page = Raw { stored: zstd::encode_all(&vec![0; 1 << 20][..], 1).unwrap(), ..Raw::new(plain(0..3), 3) };
    assert_rejected(
        file("required int32 x;", Compression::ZSTD(Default::default()), 3, &[page]),
        ErrorKind::Damaged,
        "more than",
    );
}
