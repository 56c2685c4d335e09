"""How a column of pictures is decoded."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from numpy.typing import ArrayLike

from sheaf import _native
from sheaf._decoder import DecoderOptions
from sheaf._types import DType, Place


@dataclass(frozen=True, repr=False)
class Image(DecoderOptions):
    """How a loader's `decode=` turns a column of images, video frames or whole videos into an array.

    An image (JPEG, PNG, WebP, BMP, GIF or TIFF) is set upright, converted, resized, cropped, flipped and normalised,
    in that order. Where no option fixes the size, images are padded with zeros to the batch's largest, and
    `<column>_size` has their own.

    Args:
        size: The size that the crop gives: an int for a square, or `(height, width)`.
        resize: An int for the short side, or `(height, width)`. What is resized is kept for later epochs.
        crop: The middle, any part of `size`, or a part of random area and shape that is then resized.
        scale: The shares of the picture's area between which `"random_resized"` draws.
        ratio: The ratios of width to height between which it draws.
        flip: The chance of mirroring left and right.
        mode: The channels.
        dtype: `"uint8"`, or a float dtype, whose values run from 0 to 1, with all the levels of a 16-bit image.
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

    size: int | Sequence[int] | None = None
    _: KW_ONLY
    resize: int | Sequence[int] | None = None
    crop: Literal["center", "random", "random_resized"] = "center"
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    flip: float = 0.0
    mode: Literal["rgb", "gray", "rgba"] = "rgb"
    dtype: DType = "uint8"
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
