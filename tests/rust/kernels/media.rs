//! Augmentations, libopus and FFmpeg.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, RecordBatch};
use sheaf::{Audio, Batch, Channels, ColorMode, Dataset, Decoder, Image, Loader, Policy};

/// A fifth of a second of 440 Hz, at half of full scale.
const TONE: &[u8] = include_bytes!("tone.opus");
/// Four gray frames of 16 by 16 pixels, with the levels 0, 60, 120 and 180.
const GRAYS: &[u8] = include_bytes!("grays.mkv");

fn decode(file: &[u8], copies: usize, decoder: impl Decoder) -> Batch {
    let cells: ArrayRef = Arc::new(BinaryArray::from_vec(vec![file; copies]));
    let data = Dataset::open(RecordBatch::try_from_iter([("x", cells)]).unwrap()).unwrap();
    let loader = Loader::builder(&data).batch_size(copies).decode("x", decoder).build().unwrap();
    loader.iter().unwrap().next().unwrap().unwrap()
}

/// Of 11 by 9 pixels, which is no whole number of vectors.
fn plain_png(pixel: [u8; 4]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, 11, 9);
    encoder.set_color(png::ColorType::Rgba);
    encoder.write_header().unwrap().write_image_data(&pixel.repeat(99)).unwrap();
    file
}

#[test]
fn a_translucent_colour_survives_resizing() {
    let pixel = [255, 0, 255, 85];
    let batch =
        decode(&plain_png(pixel), 1, Image::new().resize_to(5, 7).mode(ColorMode::Rgba).channels(Channels::Last));
    assert_eq!(batch.tensor::<u8>("x").unwrap().values(), pixel.repeat(35));
}

#[test]
fn every_augmentation_keeps_gray_gray() {
    let image = Image::new().size(9, 11).policy(Policy::Trivial).channels(Channels::Last);
    let batch = decode(&plain_png([200, 200, 200, 255]), 64, image);
    let levels = batch.tensor::<u8>("x").unwrap().values();
    assert!(levels.chunks(3).all(|pixel| pixel == [pixel[0]; 3]));
    // Warps bring in black corners, and other operations change the level.
    assert!(levels.chunks(3 * 99).any(|image| image.contains(&0) && image.contains(&200)));
    assert!(levels.iter().any(|level| ![0, 200].contains(level)));
}

#[test]
fn opus_gives_its_tone() {
    let batch = decode(TONE, 1, Audio::new(48_000));
    let samples = batch.tensor::<f32>("x").unwrap().values();
    assert_eq!(samples.len(), 9600);
    let tone = |at: usize| (at as f32 * 440.0 / 48_000.0 * std::f32::consts::TAU).sin() / 2.0;
    assert!((2000..8000).all(|at| (samples[at] - tone(at)).abs() < 0.05));
}

#[test]
#[ignore = "it needs the system's FFmpeg, or FFMPEG_FOLDER, which scripts/valgrind sets"]
fn ffmpeg_demuxes_and_decodes_a_clip() {
    sheaf::find_ffmpeg_in(|| std::env::var_os("FFMPEG_FOLDER").map(PathBuf::from).into_iter().collect());
    let batch = decode(GRAYS, 1, Image::new().frames(4));
    let clip = batch.tensor::<u8>("x").unwrap();
    assert_eq!(clip.shape(), [1, 4, 3, 16, 16]);
    for (frame, level) in clip.values().chunks(3 * 16 * 16).zip([0, 60, 120, 180]) {
        assert!(frame.iter().all(|found| found.abs_diff(level) <= 3));
    }
}
