//! Reads any bytes as COCO's annotations, and draws their masks.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sheaf::{CocoOptions, Format};
use sheaf_fuzz::{check_file, set_up};

fuzz_target!(init: set_up(), |bytes: &[u8]| {
    let format = Format::Coco(CocoOptions::default().masks().polygons().skip_unlisted());
    check_file(bytes, |file| file.format(format));
});
