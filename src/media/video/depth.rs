//! Maps the pixel values of a depth camera's video to distances.

use serde::{Deserialize, Serialize};

use crate::error::{Result, error};

/// LeRobot's quantisation. Its lengths are in metres.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct DepthScale {
    pub depth_min: f64,
    pub depth_max: f64,
    pub shift: f64,
    pub use_log: bool,
}

impl DepthScale {
    /// From the JSON in a cell's field `depth`.
    pub(super) fn parse(text: &str) -> Result<Self> {
        serde_json::from_str(text).map_err(|cause| {
            error!(Value, "a frame's depth must be JSON with depth_min, depth_max, shift and use_log: {cause}")
        })
    }

    /// The distance for each value of a sample of `bits` bits, in millimetres as in LeRobot.
    pub(super) fn millimetres(&self, bits: u32) -> Vec<f32> {
        let Self { depth_min: near, depth_max: far, shift, use_log } = *self;
        let top = (1u32 << bits) - 1;
        let metres = |fraction: f64| match use_log {
            true => (near + shift) * ((far + shift) / (near + shift)).powf(fraction) - shift,
            false => near + fraction * (far - near),
        };
        (0..=top).map(|level| (1000.0 * metres(f64::from(level) / f64::from(top))) as f32).collect()
    }
}
