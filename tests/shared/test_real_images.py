"""Public test pictures against Pillow."""

import numpy as np
import pytest
import sheaf
from paths import REAL
from PIL import Image, ImageOps

PICTURES = REAL / "pictures"
MODES = {"rgb": "RGB", "gray": "L", "rgba": "RGBA"}


def expected(path, mode):
    """Pillow's pixels, but for its two faults."""
    picture = ImageOps.exif_transpose(Image.open(path))
    if path.name == "basn0g16.png":
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if path.name == "tbbn0g04.png":
        picture.info["transparency"] *= 17
    return picture.convert(MODES[mode])


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("path", sorted(PICTURES.rglob("*.*")), ids=lambda path: path.name)
def test_a_picture_decodes_and_resizes_as_pillow_does(path, mode):
    def distance(picture, **options):
        image = sheaf.Image(mode=mode, channels="last", root=path.parent, **options)
        (batch,) = sheaf.Loader({"x": [path.name]}, 1, decode={"x": image})
        assert batch["x"][0].shape == np.atleast_3d(picture).shape
        return np.abs(batch["x"][0].astype(int) - np.atleast_3d(picture)).mean()

    picture, is_lossless = expected(path, mode), path.suffix == ".png" or "lossless" in path.name
    assert distance(picture) <= (0 if is_lossless else 1)
    assert distance(picture.resize((27, 20), Image.BILINEAR), resize=(20, 27)) <= 1
