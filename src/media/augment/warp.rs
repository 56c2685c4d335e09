//! Shears, shifts and rotations, with nearest-neighbour sampling as in torchvision's policies.

use super::planes::{Level, Planes};
use crate::error::Result;
use crate::media::geometry::Size;

/// An area-preserving affine map from output to input. Rows `[a, b, c]` compute x and y as `a x + b y + c`.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::media) struct Warp([[f64; 3]; 2]);

impl Warp {
    /// Shears about the top left corner. Either `x` or `y` is 0.
    pub(super) fn shear(x: f64, y: f64) -> Self {
        Self([[1.0, x, 0.0], [y, 1.0, 0.0]])
    }

    pub(super) fn shift(x: f64, y: f64) -> Self {
        Self([[1.0, 0.0, -x], [0.0, 1.0, -y]])
    }

    /// Rotates anticlockwise about the centre.
    pub(super) fn rotation(degrees: f64, size: Size) -> Self {
        let (sin, cos) = degrees.to_radians().sin_cos();
        let [x, y] = [size.width, size.height].map(|side| side as f64 / 2.0);
        Self([[cos, -sin, x - cos * x + sin * y], [sin, cos, y - sin * x - cos * y]])
    }

    /// Maps a point from the input to the output.
    pub fn moved(self, [x, y]: [f64; 2]) -> [f64; 2] {
        let [[a, b, c], [d, e, f]] = self.0;
        [e * (x - c) - b * (y - f), a * (y - f) - d * (x - c)]
    }

    /// Pixels from outside the image are set to `fill`.
    #[inline(always)]
    pub fn apply<T: Level>(self, planes: &Planes<T>, fill: T) -> Result<Planes<T>> {
        let Size { height, width } = planes.size;
        let [[a, b, c], [d, e, f]] = self.0;
        let mut warped = Planes::full(planes.size, planes.channels(), fill)?;
        let mut sources = vec![0u32; width];
        for top in 0..height {
            let middle = top as f64 + 0.5;
            let [first_x, first_y] = [0.5 * a + b * middle + c, 0.5 * d + e * middle + f];
            for (source, left) in sources.iter_mut().zip(0..width as i32) {
                let [x, y] = [first_x + a * f64::from(left), first_y + d * f64::from(left)];
                let is_inside = (x >= 0.0) & (x < width as f64) & (y >= 0.0) & (y < height as f64);
                // SAFETY: each coordinate is 0 or less than a side of the image, which is at most 2^28.
                let whole = |value: f64| unsafe { (if is_inside { value } else { 0.0 }).to_int_unchecked::<i32>() };
                let at = (whole(y) * width as i32 + whole(x)) as u32;
                *source = if is_inside { at } else { u32::MAX };
            }
            for (from, to) in planes.each().zip(warped.each_mut()) {
                for (level, &source) in to[top * width..].iter_mut().zip(&sources) {
                    *level = from.get(source as usize).copied().unwrap_or(fill);
                }
            }
        }
        Ok(warped)
    }
}
