//! Reads any bytes as Arrow IPC: a file or a stream.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sheaf::Format;
use sheaf_fuzz::{check_file, set_up};

fuzz_target!(init: set_up(), |bytes: &[u8]| check_file(bytes, |file| file.format(Format::Arrow)));
