//! Takes clips from any bytes as a video.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sheaf::Image;
use sheaf_fuzz::{check_epochs, decoding, set_up};

fuzz_target!(init: set_up(), |bytes: &[u8]| {
    let clip = Image::new().resize_to(8, 8).frames(4);
    check_epochs(decoding(bytes, clip.clone().every(2)), 1);
    check_epochs(decoding(bytes, clip), 1);
});
