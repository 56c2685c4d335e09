//! Reads any bytes as a WebDataset shard, with its JSON and NumPy members.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sheaf::{Format, WebDatasetOptions};
use sheaf_fuzz::{check_file, set_up};

/// Gives each block that looks like a header its right sum, without which no change to one would be read.
fn with_right_sums(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for header in bytes.chunks_exact_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
        header[148..156].fill(b' ');
        let sum: u32 = header.iter().copied().map(u32::from).sum();
        header[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    }
    bytes
}

fuzz_target!(init: set_up(), |bytes: &[u8]| {
    let format = Format::WebDataset(WebDatasetOptions::default().decompress());
    check_file(&with_right_sums(bytes), |file| file.format(format));
});
