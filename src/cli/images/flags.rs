//! The flags for the options of `Image`.

use crate::cli::shared_flags::SharedFlags;
use crate::cli::{choice, given, parsed, positive, variant};
use crate::error::Result;
use crate::{Along, Channels, ColorMode, DType, Filter, Image, Policy};

/// One length, or a height and a width.
type Sides = (usize, Option<usize>);

const ALONG: [(&str, Along); 4] =
    [("mask", Along::Mask { fill: 0 }), ("xywh", Along::Xywh), ("xyxy", Along::Xyxy), ("xy", Along::Xy)];

#[derive(clap::Args)]
#[command(next_help_heading = "Images and video")]
pub(in crate::cli) struct ImageFlags {
    /// The output size after cropping: 224, or 192,256 for height and width. Repeat the flag for several sizes
    #[arg(long, value_name = "N", requires = "decode", value_parser = sides)]
    size: Vec<Sides>,
    /// Resize before cropping: N for the short side, or a height and width
    #[arg(long, value_name = "N", requires = "decode", value_parser = sides)]
    resize: Option<Sides>,
    /// The range of area fractions for random_resized [default: 0.08,1]
    #[arg(long, value_name = "MIN,MAX", requires = "crop", value_parser = bounds)]
    crop_scale: Option<(f64, f64)>,
    /// The range of aspect ratios (width / height) for random_resized [default: 0.75,1.333]
    #[arg(long, value_name = "MIN,MAX", requires = "crop", value_parser = bounds)]
    crop_ratio: Option<(f64, f64)>,
    /// The probability of a horizontal flip
    #[arg(long, value_name = "PROBABILITY", requires = "decode")]
    flip: Option<f64>,
    /// The interpolation filter: bilinear, bicubic or nearest [default: bilinear]
    #[arg(long, value_name = "FILTER", requires = "decode", value_parser = variant::<Filter>)]
    resize_filter: Option<Filter>,
    /// Add a black border of N pixels before a random crop
    #[arg(long, value_name = "N", requires = "crop")]
    padding: Option<usize>,
    /// The augmentation policy: trivial (TrivialAugmentWide), rand (RandAugment), or rand,COUNT,MAGNITUDE
    #[arg(long, requires = "decode", value_parser = policy)]
    policy: Option<Policy>,
    /// Color jitter for brightness, contrast, saturation and hue, or one number for the first three
    #[arg(long, value_name = "NUMBERS", requires = "decode", value_parser = jitter)]
    jitter: Option<[f64; 4]>,
    /// The probability of converting an image to grayscale
    #[arg(long, value_name = "PROBABILITY", requires = "decode")]
    gray: Option<f64>,
    /// The probability of a Gaussian blur
    #[arg(long, value_name = "PROBABILITY", requires = "decode")]
    blur: Option<f64>,
    /// The probability of erasing a random rectangle
    #[arg(long, value_name = "PROBABILITY", requires = "decode")]
    erase: Option<f64>,
    /// Columns to transform with the image, each as mask, mask:FILL, xywh, xyxy or xy: mask=mask,objects.bbox=xywh
    #[arg(long, value_name = "PATH=KIND", value_delimiter = ',', requires = "decode", value_parser = along)]
    along: Vec<(String, Along)>,
    /// Ignore the EXIF or XMP orientation
    #[arg(long, requires = "decode")]
    no_exif: bool,
    /// The color mode: rgb, gray, rgba, or index for stored class ids [default: rgb]
    #[arg(long, requires = "decode", value_parser = variant::<ColorMode>)]
    mode: Option<ColorMode>,
    /// uint8, or a float dtype for values from 0 to 1 [default: uint8]
    #[arg(long, value_name = "DTYPE", requires = "decode", value_parser = parsed::<DType>)]
    image_dtype: Option<DType>,
    /// The mean to subtract from float images: one number, or one per channel
    #[arg(long, value_name = "NUMBERS", value_delimiter = ',', requires = "image_dtype")]
    mean: Option<Vec<f64>>,
    /// The standard deviation to then divide by
    #[arg(long, value_name = "NUMBERS", value_delimiter = ',', requires = "image_dtype")]
    std: Option<Vec<f64>>,
    /// The position of the channel axis: first or last [default: first]
    #[arg(long, requires = "decode", value_parser = variant::<Channels>)]
    channels: Option<Channels>,
    /// Add columns with each crop's box and whether it was flipped
    #[arg(long, requires = "decode")]
    boxes: bool,
    /// Sample a clip of this many frames from each video
    #[arg(long, value_name = "N", requires = "decode", value_parser = positive)]
    frames: Option<usize>,
    /// The stride between a clip's frames [default: spread over the whole video]
    #[arg(long, value_name = "N", requires = "frames", value_parser = positive)]
    frame_every: Option<usize>,
}

impl ImageFlags {
    pub fn image(self, shared: &SharedFlags) -> Result<Image> {
        let mut image = Image::new().boxes(self.boxes).exif(!self.no_exif);
        let sizes: Vec<_> = self.size.into_iter().map(|(height, width)| (height, width.unwrap_or(height))).collect();
        image = match sizes[..] {
            [] => image,
            [(height, width)] => image.size(height, width),
            _ => image.sizes(sizes),
        };
        image = given(image, self.resize, |image, sides| match sides {
            (short_side, None) => image.resize(short_side),
            (height, Some(width)) => image.resize_to(height, width),
        });
        image = given(image, shared.crop("images")?, Image::crop);
        image = given(image, self.crop_scale, |image, (min, max)| image.scale(min, max));
        image = given(image, self.crop_ratio, |image, (min, max)| image.ratio(min, max));
        image = given(image, self.flip, Image::flip);
        image = given(image, self.resize_filter, Image::filter);
        image = given(image, self.padding, Image::padding);
        image = given(image, self.policy, Image::policy);
        image = given(image, self.jitter, |image, [brightness, contrast, saturation, hue]| {
            image.jitter(brightness, contrast, saturation, hue)
        });
        image = given(image, self.gray, Image::gray);
        image = given(image, self.blur, Image::blur);
        image = given(image, self.erase, Image::erase);
        image = given(image, self.along, |image, (path, along)| image.along(path, along));
        image = given(image, self.mode, Image::mode);
        image = given(image, self.image_dtype, Image::dtype);
        image = given(image, self.mean, Image::mean);
        image = given(image, self.std, Image::std);
        image = given(image, self.channels, Image::channels);
        image = given(image, self.frames, Image::frames);
        image = given(image, self.frame_every, Image::every);
        image = given(image, shared.root.clone(), Image::root);
        Ok(given(image, shared.damaged, Image::damaged))
    }
}

fn sides(text: &str) -> Result<Sides, String> {
    match text.split_once(',') {
        Some((height, width)) => Ok((positive(height)?, Some(positive(width)?))),
        None => Ok((positive(text)?, None)),
    }
}

fn bounds(text: &str) -> Result<(f64, f64), String> {
    let (min, max) = text.split_once(',').ok_or("expected two numbers, such as 0.5,1")?;
    Ok((parsed(min)?, parsed(max)?))
}

fn policy(text: &str) -> Result<Policy, String> {
    match text.split(',').collect::<Vec<_>>()[..] {
        ["trivial"] => Ok(Policy::Trivial),
        ["rand"] => Ok(Policy::RAND),
        ["rand", count, magnitude] => Ok(Policy::Rand { count: parsed(count)?, magnitude: parsed(magnitude)? }),
        _ => Err("expected trivial, rand, or rand,COUNT,MAGNITUDE".into()),
    }
}

fn jitter(text: &str) -> Result<[f64; 4], String> {
    match text.split(',').map(parsed).collect::<Result<Vec<f64>, _>>()?[..] {
        [all] => Ok([all, all, all, 0.0]),
        [brightness, contrast, saturation, hue] => Ok([brightness, contrast, saturation, hue]),
        _ => Err("expected one number or four, such as 0.4,0.4,0.2,0.1".into()),
    }
}

fn along(text: &str) -> Result<(String, Along), String> {
    let (path, kind) = text.rsplit_once('=').ok_or("expected PATH=KIND, such as objects.bbox=xywh")?;
    match kind.strip_prefix("mask:") {
        Some(fill) => Ok((path.into(), Along::Mask { fill: parsed(fill)? })),
        None => Ok((path.into(), choice(kind, &ALONG)?)),
    }
}
