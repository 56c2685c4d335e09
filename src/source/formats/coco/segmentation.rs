//! An object's `segmentation`, rasterized to the same pixels as in COCO's evaluation.

use std::ops::Range;

use jiter::{Jiter, Peek};

use super::stream::{Parsed, each_of, list, number};
use crate::error::{Result, bail};
use crate::source::digest::hash_all;
use crate::source::request::vision_options::CocoOptions;

/// Outlines are traced on a grid that is this much finer than the pixels.
const STEPS_IN_PIXEL: i32 = 5;
/// The largest distance of a polygon's corner from the image's origin, in pixels.
const MAX_COORDINATE: u32 = 1 << 17;

/// Only the forms that the options ask for are filled in.
#[derive(Default)]
pub(super) struct Segmentation {
    /// None for a run-length encoding.
    pub polygons: Option<Vec<Box<[[f32; 2]]>>>,
    pub region: Region,
}

#[derive(Default)]
pub(super) enum Region {
    #[default]
    Unknown,
    /// Corners on the finer grid.
    Polygons(Vec<Box<[[i32; 2]]>>),
    /// Run lengths in column-major order, alternating background and foreground, and the image's height and width.
    Runs { size: Vec<f64>, lengths: Vec<i64> },
}

impl Segmentation {
    pub fn parse(jiter: &mut Jiter, options: CocoOptions) -> Parsed<Self> {
        match jiter.peek()? {
            Peek::Array if options.has_masks || options.has_polygons => {
                let contours = contours(jiter)?;
                let on_grid = |value: f64| (value * f64::from(STEPS_IN_PIXEL) + 0.5) as i32;
                Ok(Self {
                    polygons: options.has_polygons.then(|| corners(&contours, |value| value as f32)),
                    region: if options.has_masks {
                        Region::Polygons(corners(&contours, on_grid))
                    } else {
                        Region::Unknown
                    },
                })
            }
            Peek::Object if options.has_masks => Ok(Self { polygons: None, region: runs(jiter)? }),
            peek => jiter.known_skip(peek).map(|()| Self::default()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.polygons.is_none() && matches!(self.region, Region::Unknown)
    }

    /// The approximate size in memory.
    pub fn bytes(&self) -> usize {
        let of_region = match &self.region {
            Region::Unknown => 0,
            Region::Polygons(polygons) => polygons.iter().map(|corners| size_of_val(&**corners)).sum(),
            Region::Runs { lengths, .. } => size_of_val(&**lengths),
        };
        of_region + self.polygons.iter().flatten().map(|corners| size_of_val(&**corners)).sum::<usize>()
    }
}

/// Some tools write a single polygon with no list around it.
fn contours(jiter: &mut Jiter) -> Parsed<Vec<Vec<f64>>> {
    let mut flat = Vec::new();
    let mut contours = Vec::new();
    list(jiter, |jiter| {
        match jiter.peek()? {
            Peek::Array => contours.push(list(jiter, number)?),
            _ => flat.push(number(jiter)?),
        }
        Ok(())
    })?;
    contours.extend((!flat.is_empty()).then_some(flat));
    Ok(contours)
}

fn corners<T>(contours: &[Vec<f64>], convert: impl Fn(f64) -> T) -> Vec<Box<[[T; 2]]>> {
    contours.iter().map(|values| values.as_chunks().0.iter().map(|point| point.map(&convert)).collect()).collect()
}

fn runs(jiter: &mut Jiter) -> Parsed<Region> {
    let mut size = Vec::new();
    let mut lengths = Vec::new();
    each_of(jiter, &["size", "counts"], |jiter, key| {
        match (key, jiter.peek()?) {
            ("size", _) => size = list(jiter, number)?,
            (_, Peek::String) => lengths = from_text(jiter.known_str()?),
            _ => lengths = list(jiter, |jiter| number(jiter).map(|length| length as i64))?,
        }
        Ok(())
    })?;
    Ok(Region::Runs { size, lengths })
}

/// Decodes COCO's compressed run lengths. Each character has five bits of a signed number, lowest first, and a
/// continuation bit. From the fourth on, each number is a delta from the number two before it.
fn from_text(text: &str) -> Vec<i64> {
    const MORE: u8 = 0x20;
    let mut lengths: Vec<i64> = Vec::new();
    for group in text.as_bytes().split_inclusive(|byte| byte.wrapping_sub(b'0') & MORE == 0) {
        let mut digits = group.iter().rev().map(|byte| i64::from(byte.wrapping_sub(b'0') & 0x1f));
        let highest = digits.next().map_or(0, |digit| digit - 2 * (digit & 0x10));
        let number = digits.fold(highest, |number, digit| number.saturating_mul(32).saturating_add(digit));
        let base = if lengths.len() > 2 { lengths[lengths.len() - 2] } else { 0 };
        lengths.push(number.saturating_add(base));
    }
    lengths
}

impl Region {
    /// Returns an error unless the region can be drawn in an image of this size.
    pub fn check(&self, height: usize, width: usize) -> Result<()> {
        match self {
            Self::Unknown => bail!(Value, "an object has no 'segmentation'"),
            Self::Polygons(polygons) => {
                let mut values = polygons.iter().flat_map(|corners| corners.as_flattened());
                if values.any(|value| value.unsigned_abs() > MAX_COORDINATE * STEPS_IN_PIXEL as u32) {
                    bail!(Limit, "a polygon has a corner more than {MAX_COORDINATE} pixels away, which is the limit");
                }
            }
            Self::Runs { size, lengths } => {
                let add = |sum: usize, &length: &i64| sum.checked_add(usize::try_from(length).ok()?);
                if *size != [height as f64, width as f64] || lengths.iter().try_fold(0, add) != Some(height * width) {
                    bail!(Value, "an object's run lengths are not those of an image of {height} x {width}");
                }
            }
        }
        Ok(())
    }

    /// Calls `paint` with each run of pixels, numbered in column-major order. The region must have passed
    /// [`Self::check`].
    pub fn each_run(&self, height: usize, width: usize, mut paint: impl FnMut(Range<usize>)) {
        match self {
            Self::Unknown => {}
            Self::Polygons(polygons) => {
                for corners in polygons {
                    let mut edges = crossings(corners, height, width);
                    edges.sort_unstable();
                    edges.chunks(2).for_each(|pair| paint(pair[0]..pair.get(1).copied().unwrap_or(height * width)));
                }
            }
            Self::Runs { lengths, .. } => {
                let mut start = 0;
                for (number, &length) in lengths.iter().enumerate() {
                    if number % 2 == 1 {
                        paint(start..start + length as usize);
                    }
                    start += length as usize;
                }
            }
        }
    }

    pub fn fingerprint(&self) -> u64 {
        match self {
            Self::Unknown => 0,
            Self::Polygons(all) => hash_all(all.iter().flat_map(|own| own.as_flattened()).map(|&value| value as u64)),
            Self::Runs { lengths, .. } => hash_all(lengths.iter().map(|&length| length as u64)),
        }
    }
}

/// The first pixel below each point where the outline crosses the middle of a column.
fn crossings(corners: &[[i32; 2]], height: usize, width: usize) -> Vec<usize> {
    let middle = STEPS_IN_PIXEL / 2;
    let ends = corners.iter().cycle().skip(1);
    let mut trace = corners.iter().zip(ends).flat_map(|(&from, &to)| line(from, to));
    let Some(mut last) = trace.next() else { return Vec::new() };
    let crossing = |point: [i32; 2]| {
        let before = std::mem::replace(&mut last, point);
        let x = if point[0] < before[0] { point[0] } else { point[0] - 1 };
        let column = usize::try_from(x / STEPS_IN_PIXEL).ok().filter(|&column| column < width)?;
        let row = ((point[1].min(before[1]) - middle).max(0) as usize).div_ceil(STEPS_IN_PIXEL as usize);
        (point[0] != before[0] && x % STEPS_IN_PIXEL == middle).then(|| column * height + row.min(height))
    };
    trace.filter_map(crossing).collect()
}

/// One point for each step along the line's longer axis. Rounding starts at the lower end, so direction does not
/// matter.
fn line(from: [i32; 2], to: [i32; 2]) -> impl Iterator<Item = [i32; 2]> {
    let along = usize::from(from[0].abs_diff(to[0]) < from[1].abs_diff(to[1]));
    let across = 1 - along;
    let [low, high] = if from[along] <= to[along] { [from, to] } else { [to, from] };
    let steps = high[along] - low[along];
    let slope = f64::from(high[across] - low[across]) / f64::from(steps.max(1));
    (0..=steps).map(move |step| {
        let distance = if low == from { step } else { steps - step };
        let mut point = [low[along] + distance; 2];
        point[across] = (f64::from(low[across]) + slope * f64::from(distance) + 0.5) as i32;
        point
    })
}
