//! The weights that blend consecutive source lines into each output line.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use crate::media::geometry::AxisRange;
use crate::media::image::Filter;

/// The weights of a blend add up to 2 to this power.
pub(super) const WEIGHT_BITS: i32 = 14;
pub(super) const HALF: i32 = 1 << (WEIGHT_BITS - 1);
/// SIMD code processes this many weights, and produces this many pixels, at a time.
pub(super) const GROUP: usize = 4;

/// Enough for both axes of a frame's planes, which come in two sizes, and for a crop of the result.
const RECENT_FILTERS: usize = 6;

/// A triangle or cubic kernel for each output line, two or four lines wide at the lower of the two resolutions.
pub(super) struct ResizeFilter {
    /// Each blend's first source line, and its number of lines. Empty entries pad the last group.
    pub reaches: Vec<(usize, usize)>,
    /// `taps` weights for each blend, padded with zeros.
    pub weights: Vec<i16>,
    /// See `avx2::blend_grey`.
    #[cfg(target_arch = "x86_64")]
    pub grey_shuffles: std::cell::OnceCell<Option<Vec<[u64; GROUP]>>>,
    /// Whether the filter is the identity.
    pub is_unchanged: bool,
    taps: usize,
    len: usize,
}

impl ResizeFilter {
    /// As [`Self::new`], with a cache: frames and images of one size reuse the same few filters.
    pub fn cached(span: AxisRange, lines: usize, len: usize, kind: Filter) -> Rc<Self> {
        type Key = (f64, f64, usize, usize, Filter);
        thread_local!(static RECENT: RefCell<VecDeque<(Key, Rc<ResizeFilter>)>> = RefCell::default());
        let key = (span.start, span.step, lines, len, kind);
        RECENT.with_borrow_mut(|recent| {
            if let Some((_, filter)) = recent.iter().find(|(known, _)| *known == key) {
                return filter.clone();
            }
            recent.truncate(RECENT_FILTERS - 1);
            recent.push_front((key, Rc::new(Self::new(span, lines, len, kind))));
            recent[0].1.clone()
        })
    }

    /// From `span` of a source of `lines` to `len` lines.
    pub fn new(span: AxisRange, lines: usize, len: usize, kind: Filter) -> Self {
        let radius = span.radius(kind);
        if kind != Filter::Bicubic {
            return Self::shaped(span, lines, len, radius, |distance| (radius - distance).max(f64::EPSILON));
        }
        let scale = 2.0 / radius;
        Self::shaped(span, lines, len, radius, |distance| match (distance * scale).min(2.0) {
            near @ ..1.0 => (1.5 * near - 2.5) * near * near + 1.0,
            far => ((-0.5 * far + 2.5) * far - 4.0) * far + 2.0,
        })
    }

    /// `height` returns the unnormalised weight of a line at a distance from the centre of a blend.
    fn shaped(span: AxisRange, lines: usize, len: usize, radius: f64, height: impl Fn(f64) -> f64) -> Self {
        let taps = ((2.0 * radius).ceil() as usize).min(lines).next_multiple_of(GROUP);
        let mut reaches = vec![(0, 0); len.next_multiple_of(GROUP)];
        let mut weights = vec![0; reaches.len() * taps];
        let mut sums = vec![0.0; taps];
        for (index, (reach, weights)) in reaches.iter_mut().zip(weights.chunks_exact_mut(taps)).take(len).enumerate() {
            let centre = span.start + (index as f64 + 0.5) * span.step;
            let first = ((centre - radius + 0.5) as usize).min(lines - 1);
            let count = (((centre + radius + 0.5) as usize).clamp(first + 1, lines) - first).min(taps);
            let offset = first as f64 + 0.5 - centre;
            let mut total = 0.0;
            for (sum, tap) in sums[..count].iter_mut().zip(0u32..) {
                total += height((offset + f64::from(tap)).abs());
                *sum = total;
            }
            let scale = f64::from(1 << WEIGHT_BITS) / total;
            // Rounding the running sum keeps the total exact.
            let mut given = 0;
            for (weight, sum) in weights.iter_mut().zip(&sums[..count]) {
                let rounded = (sum * scale + 0.5f64.copysign(*sum)) as i32;
                *weight = (rounded - given) as i16;
                given = rounded;
            }
            *reach = (first, count);
        }
        Self {
            is_unchanged: (span.start, span.step, lines) == (0.0, 1.0, len),
            reaches,
            weights,
            #[cfg(target_arch = "x86_64")]
            grey_shuffles: Default::default(),
            taps,
            len,
        }
    }

    pub fn unchanged(lines: usize) -> Rc<Self> {
        Self::cached(AxisRange { start: 0.0, len: lines as f64, step: 1.0 }, lines, lines, Filter::Bilinear)
    }

    /// The number of output lines.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The most lines in one blend, rounded up to whole groups.
    pub fn taps(&self) -> usize {
        self.taps
    }

    /// The first line and the weights of one blend.
    pub fn blend(&self, index: usize) -> (usize, &[i16]) {
        let (first, count) = self.reaches[index];
        (first, &self.weights[index * self.taps..][..count])
    }
}
