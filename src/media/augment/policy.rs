//! TrivialAugmentWide and RandAugment, which choose among the same fourteen operations.

use super::{Operation, Warp};
use crate::error::{Result, bail};
use crate::media::geometry::Size;
use crate::random::Random;

const OPERATIONS: u64 = 14;
const MAX_MAGNITUDE: usize = 30;
const MAX_COUNT: usize = 100;

/// Random colour changes, shears, shifts and rotations, like the torchvision transform of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// TrivialAugmentWide: one operation of a random strength.
    Trivial,
    /// RandAugment: several operations of one strength.
    Rand {
        /// How many operations.
        count: usize,
        /// Their strength, from 0 to 30.
        magnitude: usize,
    },
}

/// The strength of each operation at the maximum magnitude.
struct Strongest {
    shear: f32,
    shift_x: f32,
    shift_y: f32,
    degrees: f32,
    enhancement: f32,
    lost_bits: usize,
}

impl Policy {
    /// RandAugment with torchvision's defaults.
    pub const RAND: Self = Self::Rand { count: 2, magnitude: 9 };

    pub(in crate::media) fn check(self) -> Result<()> {
        match self {
            Self::Rand { count, .. } if count > MAX_COUNT => {
                bail!(Value, "Image's policy takes a count of at most {MAX_COUNT}, and has {count}")
            }
            Self::Rand { magnitude, .. } if magnitude > MAX_MAGNITUDE => {
                bail!(Value, "Image's policy takes a magnitude from 0 to {MAX_MAGNITUDE}, and has {magnitude}")
            }
            _ => Ok(()),
        }
    }

    pub(super) fn draw(self, size: Size, mut random: Random) -> Vec<Operation> {
        let (count, magnitude) = match self {
            Self::Trivial => (1, random.below(MAX_MAGNITUDE as u64 + 1) as usize),
            Self::Rand { count, magnitude } => (count, magnitude),
        };
        let strongest = self.strongest(size);
        (0..count).filter_map(|_| strongest.draw(magnitude, size, &mut random)).collect()
    }

    fn strongest(self, size: Size) -> Strongest {
        let [shift_x, shift_y] = [size.width, size.height].map(|side| (150.0 / 331.0 * side as f64) as f32);
        match self {
            Self::Trivial => {
                Strongest { shear: 0.99, shift_x: 32.0, shift_y: 32.0, degrees: 135.0, enhancement: 0.99, lost_bits: 6 }
            }
            Self::Rand { .. } => {
                Strongest { shear: 0.3, shift_x, shift_y, degrees: 30.0, enhancement: 0.9, lost_bits: 4 }
            }
        }
    }
}

impl Strongest {
    /// None for the identity.
    fn draw(&self, magnitude: usize, size: Size, random: &mut Random) -> Option<Operation> {
        let sign = if random.below(2) == 0 { 1.0 } else { -1.0 };
        let signed = |most: f32| sign * f64::from(at_magnitude(0.0, most, magnitude));
        let factor = (1.0 + signed(self.enhancement)) as f32;
        Some(match random.below(OPERATIONS) {
            0 => return None,
            1 => Operation::Warp(Warp::shear(signed(self.shear), 0.0)),
            2 => Operation::Warp(Warp::shear(0.0, signed(self.shear))),
            3 => Operation::Warp(Warp::shift(signed(self.shift_x).trunc(), 0.0)),
            4 => Operation::Warp(Warp::shift(0.0, signed(self.shift_y).trunc())),
            5 => Operation::Warp(Warp::rotation(signed(self.degrees), size)),
            6 => Operation::Brightness(factor),
            7 => Operation::Saturation(factor),
            8 => Operation::Contrast(factor),
            9 => Operation::Sharpness(factor),
            10 => Operation::Posterize(8 - ((magnitude * self.lost_bits + MAX_MAGNITUDE / 2) / MAX_MAGNITUDE) as u32),
            11 => Operation::Solarize(at_magnitude(1.0, 0.0, magnitude)),
            12 => Operation::AutoContrast,
            _ => Operation::Equalize,
        })
    }
}

/// Rounds like `torch.linspace`, from the nearer end. The rounding can change a shift by a pixel, or a threshold by 1.
fn at_magnitude(weakest: f32, strongest: f32, magnitude: usize) -> f32 {
    let step = (strongest - weakest) / MAX_MAGNITUDE as f32;
    match magnitude < MAX_MAGNITUDE / 2 {
        true => step.mul_add(magnitude as f32, weakest),
        false => (-step).mul_add((MAX_MAGNITUDE - magnitude) as f32, strongest),
    }
}
