//! Reads any bytes as Megatron's index of a fixed file of ids, or else as ids. The first byte chooses the options.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sheaf_fuzz::{check_files, set_up};

const FORMATS: [&str; 6] = [
    "tokens",
    "tokens:block=7",
    "tokens:uint16,end=0",
    "tokens:uint8,block=3",
    "tokens:int32,end=1",
    "tokens:int64,end=2",
];

fuzz_target!(init: set_up(), |bytes: &[u8]| {
    let Some((&choice, bytes)) = bytes.split_first() else { return };
    let format = FORMATS[usize::from(choice) % FORMATS.len()].parse().unwrap();
    let ids = Vec::from_iter(0..240_u8);
    let files = if bytes.starts_with(b"MMID") { vec![("x.bin", &ids[..]), ("x.idx", bytes)] } else { vec![("x.bin", bytes)] };
    check_files(&files, |file| file.format(format));
});
