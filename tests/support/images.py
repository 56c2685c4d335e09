"""Made-up images, and what Pillow makes of them."""

import io

import numpy as np
import pyarrow as pa
import sheaf
from PIL import Image, ImageOps

MODES = {"rgb": "RGB", "gray": "L", "rgba": "RGBA"}


def scene(seed, height=40, width=56, mode="RGB"):
    """Smooth colours with some grain, and graded opacity."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (height // 8 + 2, width // 8 + 2, 4), np.uint8), "CMYK")
    smooth = np.asarray(coarse.resize((width, height), Image.BICUBIC))
    grainy = Image.fromarray((smooth + rng.normal(0, 6, smooth.shape)).clip(0, 255).astype(np.uint8))
    return grainy.convert(mode) if "A" in mode else grainy.convert("RGB").convert(mode)


def encoded(image, format="PNG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def flat(level, height=4, width=6):
    return encoded(Image.new("RGB", (width, height), (level,) * 3))


def upright(data, mode="rgb"):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert(MODES[mode])


def planes(image):
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def distance(ours, image):
    """The mean difference in levels."""
    assert ours.shape == planes(image).shape
    return np.abs(ours.astype(float) - planes(image)).mean()


def decoded(cells, image, **options):
    """The one batch of a column `x`."""
    (batch,) = sheaf.Loader(pa.table({"x": cells}), len(cells), decode={"x": image}, **options)
    return batch
