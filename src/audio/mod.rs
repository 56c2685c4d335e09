//! Decodes audio files to waveforms and log-mel features. It does not depend on datasets or batches.
//!
//! ```text
//! cell ─▶ file ─▶ resample ─▶ features ─▶ cache ─▶ slot
//!         only the samples                for later
//!         that the crop needs             epochs
//! ```

mod clip;
mod decoder;
mod features;
mod file;
mod options;
mod resample;

#[cfg(feature = "cli")]
pub(crate) use features::Spectrograms;
#[cfg(feature = "cli")]
pub(crate) use file::{Input, describe};
pub use options::{Audio, AudioCrop, AudioFeatures};
