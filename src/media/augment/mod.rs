//! Samples a row's augmentations from torchvision's distributions, and applies them to a cropped image.

mod colour;
mod filters;
mod planes;
mod policy;
mod warp;

pub(super) use self::planes::{Level, Planes};
pub use self::policy::Policy;
pub(super) use self::warp::Warp;
use super::crop::{ATTEMPTS, between, random_position, rounded};
use super::geometry::{Rect, Size};
use super::image::Image;
use crate::error::Result;
use crate::memory::with_best_instructions;
use crate::random::Random;

const BLUR_SIGMAS: (f64, f64) = (0.1, 2.0);
const ERASED_FRACTIONS: (f64, f64) = (0.02, 0.33);
const ERASED_RATIOS: (f64, f64) = (0.3, 3.3);

/// The brightness, contrast, saturation and hue that change nothing.
pub(super) const NO_JITTER: [(f64, f64); 4] = [(1.0, 1.0), (1.0, 1.0), (1.0, 1.0), (0.0, 0.0)];

/// Each option has its own random stream, so enabling one option does not change the draws of the others.
#[derive(Clone, Copy)]
enum Stream {
    Policy = 1,
    Jitter = 2,
    Gray = 3,
    Blur = 4,
    Erase = 5,
}

#[derive(Clone, Copy)]
enum Operation {
    Warp(Warp),
    Brightness(f32),
    Contrast(f32),
    Saturation(f32),
    /// A fraction of the colour circle.
    Hue(f32),
    Sharpness(f32),
    /// The bits that are kept.
    Posterize(u32),
    /// The threshold for inverting, as a fraction of white.
    Solarize(f32),
    AutoContrast,
    Equalize,
    Gray,
    /// The standard deviation, in pixels.
    Blur(f64),
}

/// The augmentations for one row's images, after the crop and the flip.
/// They depend only on the row's seed and image size.
pub(super) struct Augmentation {
    operations: Vec<Operation>,
    /// The rectangle that is set to zero after normalising.
    pub erased: Option<Rect>,
}

impl Augmentation {
    pub fn draw(image: &Image, size: Size, key: u64) -> Self {
        let stream = |stream: Stream| Random::keyed(&[key, stream as u64]);
        let happens = |which: Stream, probability: f64| {
            let mut random = stream(which);
            (random.fraction() < probability).then_some(random)
        };
        let mut operations = image.policy.map_or(Vec::new(), |policy| policy.draw(size, stream(Stream::Policy)));
        if image.jitter != NO_JITTER {
            operations.extend(jitter(image.jitter, stream(Stream::Jitter)));
        }
        operations.extend(happens(Stream::Gray, image.gray).map(|_| Operation::Gray));
        let blur = happens(Stream::Blur, image.blur);
        operations.extend(blur.map(|mut random| Operation::Blur(between(BLUR_SIGMAS, &mut random))));
        Self { operations, erased: happens(Stream::Erase, image.erase).and_then(|random| erased(size, random)) }
    }

    pub fn has_operations(&self) -> bool {
        !self.operations.is_empty()
    }

    /// The geometric operations, in order.
    pub fn warps(&self) -> impl Iterator<Item = Warp> {
        self.operations.iter().filter_map(|operation| match operation {
            Operation::Warp(warp) => Some(*warp),
            _ => None,
        })
    }

    pub fn apply<T: Level>(&self, mut planes: Planes<T>) -> Result<Planes<T>> {
        for &operation in &self.operations {
            with_best_instructions(
                #[inline(always)]
                || operation.apply(&mut planes),
            )?;
        }
        Ok(planes)
    }
}

impl Operation {
    #[inline(always)]
    fn apply<T: Level>(self, planes: &mut Planes<T>) -> Result<()> {
        match self {
            Self::Warp(warp) => *planes = warp.apply(planes, T::default())?,
            Self::Brightness(factor) => colour::blend_with(planes, 0.0, factor),
            Self::Contrast(factor) => colour::contrast(planes, factor),
            Self::Saturation(factor) => colour::saturation(planes, factor),
            Self::Hue(turn) => colour::hue(planes, turn),
            Self::Sharpness(factor) => filters::sharpen(planes, factor),
            Self::Posterize(bits) => colour::posterize(planes, bits),
            Self::Solarize(share) => colour::solarize(planes, share),
            Self::AutoContrast => colour::auto_contrast(planes),
            Self::Equalize => colour::equalize(planes),
            Self::Gray => colour::saturation(planes, 0.0),
            Self::Blur(sigma) => *planes = filters::blur(planes, sigma)?,
        }
        Ok(())
    }
}

/// ColorJitter's operations, in a random order.
fn jitter(ranges: [(f64, f64); 4], mut random: Random) -> impl Iterator<Item = Operation> {
    let kinds = [Operation::Brightness, Operation::Contrast, Operation::Saturation, Operation::Hue];
    let mut all: [_; 4] = std::array::from_fn(|at| {
        let amount = between(ranges[at], &mut random) as f32;
        (ranges[at] != NO_JITTER[at]).then(|| kinds[at](amount))
    });
    random.shuffle(&mut all);
    all.into_iter().flatten()
}

/// RandomErasing's box, or None if no attempt fits.
fn erased(whole: Size, mut random: Random) -> Option<Rect> {
    (0..ATTEMPTS).find_map(|_| {
        let area = whole.pixels() as f64 * between(ERASED_FRACTIONS, &mut random);
        let ratio = between((ERASED_RATIOS.0.ln(), ERASED_RATIOS.1.ln()), &mut random).exp();
        let size = Size { height: rounded((area * ratio).sqrt()), width: rounded((area / ratio).sqrt()) };
        (size.height < whole.height && size.width < whole.width).then(|| random_position(whole, size, &mut random))
    })
}
