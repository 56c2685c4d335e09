"""Options for decoding an image or video column."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from numpy.typing import ArrayLike

from sheaf import _native
from sheaf._decoder import DecoderOptions
from sheaf._types import ByPath, DType, StrPath


@dataclass(frozen=True, repr=False)
class Image(DecoderOptions):
    """Decodes a column of images, video frames or whole videos to an array. Pass it in a loader's `decode=`.

    Each image (JPEG, PNG, WebP, BMP, GIF or TIFF) is rotated upright, converted to `mode`, resized, cropped, flipped,
    augmented, normalized and randomly erased, in that order. Augmentations are sampled independently for each row, from
    the same distributions as in torchvision. If no option fixes the size, images are zero-padded to the largest in the
    batch, and `<column>_size` contains their original sizes.

    Args:
        size: The output size after cropping: an int for a square, or `(height, width)`. With a list of sizes, each
            image is scaled to cover the size closest to its aspect ratio, and the loader's `bucket` groups images of
            the same size into batches.
        resize: Resizes before cropping: an int for the short side, or `(height, width)`. Resized images are cached for
            later epochs.
        crop: `"center"` or `"random"` crops a region of `size`. `"random_resized"` crops a region of random area and
            aspect ratio, and resizes it to `size`.
        scale: The range of area fractions that `"random_resized"` samples from.
        ratio: The range of aspect ratios (width / height) that `"random_resized"` samples from.
        flip: The probability of a horizontal flip.
        filter: The interpolation filter for resizing.
        padding: The width in pixels of a black border added on each side before a `"random"` crop.
        policy: `"trivial"` for TrivialAugmentWide, `"rand"` for RandAugment, or `("rand", count, magnitude)`.
        jitter: ColorJitter's brightness, contrast, saturation and hue, or one number for the first three.
        gray: The probability of converting an image to grayscale. The number of channels is unchanged.
        blur: The probability of a Gaussian blur, with a standard deviation from 0.1 to 2 pixels.
        erase: The probability of RandomErasing, which sets a rectangle to zero after normalization.
        along: A dict of columns that get the same geometric transforms as the image. Each is a segmentation `"mask"`,
            or `("mask", fill)` to set the class id of its borders; boxes in `"xywh"` or `"xyxy"` format; or points as
            `"xy"`. A box or point that is cropped out is false in `<column>_mask`.
        exif: Whether to rotate an image upright according to its EXIF or XMP orientation.
        mode: The color mode. `"index"` returns the stored values of a palette or grayscale image, as `[H, W]`.
        dtype: `"uint8"` by default. A float dtype scales values to the range 0 to 1, and keeps the full precision of
            16-bit images. With `mode="index"` it must be an integer dtype, and defaults to `"int64"`.
        mean: The mean to subtract from float images: one number, or one per channel. Values above 1 are taken to be on
            a scale of 0 to 255.
        std: The standard deviation to divide by after subtracting `mean`.
        channels: `"first"` for `[C, H, W]`, or `"last"` for `[H, W, C]`.
        boxes: Adds `<column>_box`, with each crop's top, left, height and width, and `<column>_flipped`.
        frames: Samples a clip of this many frames from each video, as `[frames, C, H, W]` with `<column>_mask`.
        every: The stride between a clip's frames. With a random crop the clip starts at a random frame, and otherwise
            it is centered. With None, the frames are spread over the whole video.
        root: The folder or URL that relative paths are resolved against. By default, the dataset's folder.
        damaged: For a null or undecodable value, `"error"` raises, and `"mask"` returns zeros that are marked in
            `<column>_mask`.

    Examples:
        >>> image = sheaf.Image(32, crop="random_resized", flip=0.5)
        >>> next(iter(sheaf.Loader("data/shapes.parquet", 8, decode={"image": image})))["image"].shape
        (8, 3, 32, 32)
    """

    size: int | Sequence[int] | Sequence[Sequence[int]] | None = None
    _: KW_ONLY
    resize: int | Sequence[int] | None = None
    crop: Literal["center", "random", "random_resized"] = "center"
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    flip: float = 0.0
    filter: Literal["bilinear", "bicubic", "nearest"] = "bilinear"
    padding: int = 0
    policy: Literal["trivial", "rand"] | tuple[Literal["rand"], int, int] | None = None
    jitter: float | Sequence[float | tuple[float, float]] | None = None
    gray: float = 0.0
    blur: float = 0.0
    erase: float = 0.0
    along: ByPath[Literal["mask", "xywh", "xyxy", "xy"] | tuple[Literal["mask"], int]] | None = None
    exif: bool = True
    mode: Literal["rgb", "gray", "rgba", "index"] = "rgb"
    dtype: DType | None = None
    mean: ArrayLike | None = None
    std: ArrayLike | None = None
    channels: Literal["first", "last"] = "first"
    boxes: bool = False
    frames: int | None = None
    every: int | None = None
    root: StrPath | None = None
    damaged: Literal["error", "mask"] = "error"

    def __post_init__(self) -> None:
        _native.check_image(self)
