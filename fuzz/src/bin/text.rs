//! Reads any bytes as CSV, JSON or prose. The first byte chooses the format, and what the column `x` is declared to be.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sheaf::{DType, Spec, SpecType};
use sheaf_fuzz::{check_file, set_up};

const FORMATS: [&str; 6] =
    ["csv", "json", "csv:skip_under=1,skip_last=2", "tsv:no_header,no_quotes", "csv:separator=::", "text:paragraphs"];

fuzz_target!(init: set_up(), |bytes: &[u8]| {
    let Some((&choice, text)) = bytes.split_first() else { return };
    let spec = match choice / 6 % 4 {
        0 => None,
        1 => Some(Spec::new([], SpecType::Text)),
        2 => Some(Spec::ragged([None], SpecType::Text)),
        _ => Some(Spec::ragged([None, None], DType::Float32)),
    };
    check_file(text, |file| {
        let file = file.format(FORMATS[usize::from(choice % 6)].parse().unwrap());
        spec.iter().fold(file, |file, spec| file.spec("x", spec.clone()))
    });
});
