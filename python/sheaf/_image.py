"""How a column of pictures is decoded."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from numpy.typing import ArrayLike

from sheaf import _native
from sheaf._decoder import DecoderOptions
from sheaf._types import ByPath, DType, Place


@dataclass(frozen=True, repr=False)
class Image(DecoderOptions):
    """How a loader's `decode=` turns a column of images, video frames or whole videos into an array.

    An image (JPEG, PNG, WebP, BMP, GIF or TIFF) is set upright, converted, resized, cropped, flipped, augmented,
    normalised and erased, in that order. Each augmentation is drawn for each row, as torchvision draws it. Where no
    option fixes the size, images are padded with zeros to the batch's largest, and `<column>_size` has their own.

    Args:
        size: The size that the crop gives: an int for a square, or `(height, width)`. With a list of those, each
            image covers the one nearest to its own shape, and a loader's `bucket` gives batches of one size.
        resize: An int for the short side, or `(height, width)`. What is resized is kept for later epochs.
        crop: The middle, any part of `size`, or a part of random area and shape that is then resized.
        scale: The shares of the picture's area between which `"random_resized"` draws.
        ratio: The ratios of width to height between which it draws.
        flip: The chance of mirroring left and right.
        filter: How pixels are blended in resizing.
        padding: The pixels of a black border on each side, before a `"random"` crop.
        policy: `"trivial"` for TrivialAugmentWide, `"rand"` for RandAugment, or `("rand", count, magnitude)`.
        jitter: ColorJitter's brightness, contrast, saturation and hue, or one number for the first three.
        gray: The chance of turning an image grey, in all its channels.
        blur: The chance of a Gaussian blur, with a standard deviation from 0.1 to 2 pixels.
        erase: The chance of RandomErasing, which sets a rectangle to zero after normalising.
        along: The columns that are moved with the image: a `"mask"`, or `("mask", fill)` for the id of its borders;
            boxes as `"xywh"` or `"xyxy"`; points as `"xy"`. One that is cropped away is false in `<column>_mask`.
        exif: Whether an image is set upright by its EXIF or XMP orientation.
        mode: The channels, or `"index"` for the stored values of a palette or grey image, as `[H, W]`.
        dtype: `"uint8"` by default, or a float dtype, whose values run from 0 to 1, with all the levels of a 16-bit
            image. Under `"index"` it is an integer dtype, and `"int64"` by default.
        mean: What is subtracted from floats: one number, or one for each channel. Above 1, it is on the scale of 255.
        std: What they are then divided by.
        channels: Whether a picture is `[C, H, W]` or `[H, W, C]`.
        boxes: Adds `<column>_box`, each crop's top, left, height and width, and `<column>_flipped`.
        frames: Takes a clip of this many frames from each whole video: `[frames, C, H, W]`, with `<column>_mask`.
        every: The step between a clip's frames, which start at random under a random crop and are otherwise the
            middle ones. With None, they are spread over the whole video.
        root: The folder or URL under which paths are found. By default it is the dataset's own folder.
        damaged: For a null or undecodable cell: an error, or zeros that `<column>_mask` marks.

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
    root: Place | None = None
    damaged: Literal["error", "mask"] = "error"

    def __post_init__(self) -> None:
        _native.check_image(self)
