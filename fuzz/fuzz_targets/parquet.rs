//! Reads any bytes as a Parquet file.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sheaf::Format;
use sheaf_fuzz::{abort_on_own_panics, check_file};

fuzz_target!(init: abort_on_own_panics(), |bytes: &[u8]| check_file(bytes, |file| file.format(Format::Parquet)));
