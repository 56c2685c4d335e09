//! Turns the bytes of pictures and videos into pixels. It knows nothing of datasets or batches.
//!
//! ```text
//! cell ─▶ codec ─▶ resize ─▶ kept ─▶ crop ─▶ augment ─▶ slot
//!         only what the      for later      only if any    flips, normalises and
//!         crop will need     epochs         is drawn       transposes in one pass
//! ```

mod along;
mod augment;
mod cache;
mod checks;
mod clips;
mod codec;
mod crop;
mod decoder;
mod finished;
mod geometry;
mod image;
mod pixels;
mod resize;
mod slot;
mod video;
mod views;

pub use along::Along;
pub use augment::Policy;
pub(crate) use cache::{ImageCache, Picture};
pub(crate) use codec::Encoded;
#[cfg(feature = "cli")]
pub(crate) use codec::other_format;
pub(crate) use geometry::Size;
pub use image::{Channels, ColorMode, Crop, Filter, Image};
pub(crate) use pixels::Pixels;
#[cfg(feature = "audio")]
pub(crate) use video::SoundDecoder;
pub(crate) use video::{DepthScale, FrameTimes};
pub use video::{find_ffmpeg_in, try_find_ffmpeg_in};
