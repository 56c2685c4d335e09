"""Public test images against Pillow."""

import numpy as np
import pytest
import sheaf
from paths import REAL
from PIL import Image, ImageOps

IMAGES = REAL / "pictures"
MODES = {"rgb": "RGB", "gray": "L", "rgba": "RGBA"}


def expected(path, mode):
    """Pillow's pixels, but for its two faults."""
    image = ImageOps.exif_transpose(Image.open(path))
    if path.name == "basn0g16.png":
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if path.name == "tbbn0g04.png":
        image.info["transparency"] *= 17
    return image.convert(MODES[mode])


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("path", sorted(IMAGES.rglob("*.*")), ids=lambda path: path.name)
def test_an_image_decodes_and_resizes_as_pillow_does(path, mode):
    def distance(original, **options):
        image = sheaf.Image(mode=mode, channels="last", root=path.parent, **options)
        (batch,) = sheaf.Loader({"x": [path.name]}, 1, decode={"x": image})
        assert batch["x"][0].shape == np.atleast_3d(original).shape
        return np.abs(batch["x"][0].astype(int) - np.atleast_3d(original)).mean()

    original, is_lossless = expected(path, mode), path.suffix == ".png" or "lossless" in path.name
    assert distance(original) <= (0 if is_lossless else 1)
    assert distance(original.resize((27, 20), Image.BILINEAR), resize=(20, 27)) <= 1
