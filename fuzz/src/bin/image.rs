//! Decodes any bytes as an image. The first byte chooses the crop, the size and the channels.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sheaf::{ColorMode, Crop, DType, Filter, Image};
use sheaf_fuzz::{check_epochs, decoding, set_up};

fuzz_target!(init: set_up(), |bytes: &[u8]| {
    let Some((&choice, file)) = bytes.split_first() else { return };
    let small = Image::new().size(12, 12);
    let image = match choice % 8 {
        0 => small,
        1 => small.crop(Crop::Random),
        2 => small.crop(Crop::RandomResized).flip(0.5),
        3 => small.resize_to(16, 16).filter(Filter::Bicubic),
        4 => small.mode(ColorMode::Rgba).crop(Crop::RandomResized).filter(Filter::Nearest),
        5 => small.mode(ColorMode::Gray).dtype(DType::Float32),
        6 => small.mode(ColorMode::Index),
        _ => Image::new().resize_to(5, 7).exif(false),
    };
    // The second epoch starts a JPEG's crop from the row offsets that the first has found.
    check_epochs(decoding(file, image).seed((choice / 8).into()), 2);
});
