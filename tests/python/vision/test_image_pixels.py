"""Decoded, resized and cropped images against Pillow and torchvision."""

import pickle
import random
import struct
import zlib

import numpy as np
import PIL.Image
import pytest
import torch
from images import MODES, decoded, distance, encoded, planes, scene, upright
from PIL.PngImagePlugin import PngInfo
from sheaf import Image, SheafError, SheafWarning
from torchvision.transforms import v2

BILINEAR = PIL.Image.BILINEAR
LOSSLESS = {
    **{f"png {mode}": encoded(scene(1, mode=mode)) for mode in ["1", "L", "LA", "P", "RGB", "RGBA"]},
    "png with a transparent colour": encoded(scene(1, mode="P"), transparency=3),
    "animated png": encoded(scene(1), save_all=True, append_images=[scene(2)]),
    "webp": encoded(scene(1), "WEBP", lossless=True),
    "webp RGBA": encoded(scene(1, mode="RGBA"), "WEBP", lossless=True),
    "animated webp": encoded(scene(1), "WEBP", lossless=True, save_all=True, append_images=[scene(2)]),
    **{f"bmp {mode}": encoded(scene(1, mode=mode), "BMP") for mode in ["1", "L", "P", "RGB"]},
    **{f"tiff {mode}": encoded(scene(1, mode=mode), "TIFF") for mode in ["1", "L", "RGB", "RGBA"]},
    **{f"tiff {how}": encoded(scene(1), "TIFF", compression=how) for how in ["tiff_lzw", "tiff_deflate", "packbits"]},
    "gif": encoded(scene(1), "GIF"),
    "gif with a transparent colour": encoded(scene(1, mode="P"), "GIF", transparency=3),
    "animated gif": encoded(scene(1), "GIF", save_all=True, append_images=[scene(2)]),
}
LOSSY = {
    **{f"jpeg {sampling}": encoded(scene(1, 43, 61), "JPEG", subsampling=sampling) for sampling in range(3)},
    **{f"jpeg {mode}": encoded(scene(1, 43, 61, mode), "JPEG") for mode in ["L", "CMYK"]},
    "progressive jpeg": encoded(scene(1, 43, 61), "JPEG", progressive=True),
    "jpeg with restarts": encoded(scene(1, 43, 61), "JPEG", restart_marker_blocks=3),
    "jpeg in RGB": encoded(scene(1, 43, 61), "JPEG", keep_rgb=True),
    "tiff CMYK": encoded(scene(1, 43, 61, "CMYK"), "TIFF"),
    "lossy webp": encoded(scene(1, 43, 61), "WEBP"),
    "lossy webp RGBA": encoded(scene(1, 43, 61, "RGBA"), "WEBP"),
}
FILES = LOSSLESS | LOSSY


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", FILES)
def test_an_image_decodes_as_pillow_does(name, mode):
    assert distance(decoded([FILES[name]], Image(mode=mode))["x"][0], upright(FILES[name], mode)) <= (name in LOSSY)


@pytest.mark.parametrize("exif", [None, 3])
@pytest.mark.parametrize("xmp", ['<a tiff:Orientation="6"/>', "<tiff:Orientation>8</tiff:Orientation>"])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_an_orientation_in_xmp_counts_where_exif_has_none(format, xmp, exif):
    (text := PngInfo()).add_itxt("XML:com.adobe.xmp", xmp)
    data = encoded(scene(1), format, exif, xmp=xmp.encode(), pnginfo=text)
    assert upright(data).size == ((56, 40) if exif else (40, 56))
    assert distance(decoded([data], Image())["x"][0], upright(data)) <= 1


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(("kind", "field"), [(3, "H2x"), (4, "I"), (9, "i")])
def test_an_orientation_may_be_any_type_of_integer(order, kind, field):
    entry = struct.pack(f"{order}HIHHHI{field}I", 42, 8, 1, 274, kind, 1, 6, 0)
    data = encoded(scene(1), "JPEG", exif=b"Exif\0\0" + (b"II" if order == "<" else b"MM") + entry)
    assert upright(data).size == (40, 56)
    assert distance(decoded([data], Image())["x"][0], upright(data)) <= 1


@pytest.mark.parametrize("deflated", [False, True])
@pytest.mark.parametrize("add", [PngInfo.add_text, PngInfo.add_itxt])
def test_an_orientation_in_a_pngs_raw_profile_counts(add, deflated):
    (exif := PIL.Image.Exif())[274] = 6
    block = exif.tobytes()
    add(text := PngInfo(), "Raw profile type exif", f"\nexif\n{len(block):8}\n{block.hex()}\n", zip=deflated)
    data = encoded(scene(1), pnginfo=text)
    assert upright(data).size == (40, 56)
    assert distance(decoded([data], Image())["x"][0], upright(data)) == 0


@pytest.mark.parametrize("big_tiff", [False, True])
def test_a_tiff_is_set_upright(big_tiff):
    data = encoded(scene(1), "TIFF", tiffinfo={274: 6}, big_tiff=big_tiff)
    assert distance(decoded([data], Image())["x"][0], scene(1).transpose(PIL.Image.ROTATE_270)) == 0


@pytest.mark.parametrize("mode", ["1", "P"])
def test_a_big_tiff_has_its_stored_ids(mode):
    mask = scene(1).convert(mode)
    assert np.array_equal(decoded([encoded(mask, "TIFF", big_tiff=True)], Image(mode="index"))["x"][0], mask)


DEEP = np.random.default_rng(0).integers(0, 2**16, (20, 30, 4), np.uint16)


def deep_png(levels):
    """Pillow writes no colour of 16 bits."""
    height, width, channels = levels.shape
    header = struct.pack(">IIBB3x", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels])
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in levels))
    chunks = [b"IHDR" + header, b"IDAT" + rows, b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)


@pytest.mark.parametrize(
    ("stored", "mode", "shown"),
    [(1, "gray", [0]), (1, "rgb", [0, 0, 0]), (2, "rgba", [0, 0, 0, 1]), (4, "rgb", [0, 1, 2]), (4, "rgba", range(4))],
)
def test_floats_keep_all_sixteen_bits(stored, mode, shown):
    image = Image(mode=mode, dtype="float32", channels="last", flip=1, mean=0.25, std=0.5)
    found = decoded([deep_png(DEEP[..., :stored])], image)["x"][0]
    np.testing.assert_allclose(found, (DEEP[:, ::-1, shown] / 65535 - 0.25) / 0.5, atol=1e-6)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
@pytest.mark.parametrize("options", [{"resize": (9, 13)}, {"resize": (33, 41), "size": 16}, {"size": (24, 24)}])
def test_sixteen_bits_are_turned_resized_and_cropped_as_floats(format, options):
    turn = {"orientation": 6} if format == "PNG" else {"tiffinfo": {274: 6}}
    data = encoded(PIL.Image.fromarray(DEEP[..., 0]), format, **turn)
    expected = torch.from_numpy(np.rot90(DEEP[..., 0], -1)[None] / 65535)
    expected = v2.functional.resize(expected, options.get("resize", (30, 20)))
    expected = v2.functional.center_crop(expected, options.get("size", expected.shape[1:]))
    found = decoded([data] * 2, Image(mode="gray", dtype="float32", **options))["x"]
    np.testing.assert_allclose(found, [expected.numpy()] * 2, atol=2e-4)


def test_a_mean_on_the_scale_of_sixteen_bits_applies_to_their_levels():
    found = decoded([deep_png(DEEP)], Image(dtype="float32", channels="last", mean=30_000, std=9000))["x"][0]
    np.testing.assert_allclose(found, (DEEP[..., :3] - 30_000.0) / 9000, atol=1e-5)


@pytest.mark.parametrize("compression", [None, "tiff_deflate"])
def test_a_tiff_of_floats_keeps_its_values(compression):
    values = np.float32(DEEP[..., 0] / 100 - 9)
    data = encoded(PIL.Image.fromarray(values), "TIFF", compression=compression)
    found = decoded([data], Image(mode="gray", dtype="float32", mean=300, std=2))["x"][0, 0]
    np.testing.assert_allclose(found, (values - 300) / 2, atol=1e-4)
    with pytest.raises(SheafError, match="dtype='float32'"):
        decoded([data], Image())


def test_sixteen_bits_are_scaled():
    levels = np.arange(256, dtype=np.uint16).reshape(16, 16)
    assert (decoded([encoded(PIL.Image.fromarray(levels * 257))], Image(mode="gray"))["x"][0, 0] == levels).all()


@pytest.mark.parametrize("name", FILES)
def test_a_crop_has_the_pixels_of_the_whole_image(name):
    whole = decoded([FILES[name]], Image())["x"][0]
    batch = decoded([FILES[name]] * 24, Image((9, 14), crop="random", boxes=True))
    for ours, (top, left, height, width) in zip(batch["x"], batch["x_box"], strict=True):
        assert (ours == whole[:, top : top + height, left : left + width]).all()


@pytest.mark.parametrize("seed", range(120))
def test_any_options_equal_pillow(seed):
    rng, mode = random.Random(seed), list(MODES)[seed % 3]
    format, stored = rng.choice([("PNG", "RGB"), ("PNG", "RGBA"), ("PNG", "L"), ("JPEG", "RGB"), ("WEBP", "RGB")])
    data = encoded(scene(seed, rng.randrange(20, 70), rng.randrange(20, 70), stored), format, rng.randrange(1, 9))
    resize, crop = rng.choice([None, 19, 45, (21, 33)]), rng.choice(["center", "random", "random_resized"])
    size = rng.choice([(11, 16), (19, 19)] + [(50, 18), None] * (crop == "center") + [(64, 50)] * ("_" in crop))
    image = Image(size, resize=resize, crop=crop, flip=0.5, mode=mode, boxes=True)
    batch = decoded([data] * 3, image, seed=seed)

    original = v2.Resize(resize)(upright(data, mode)) if resize else upright(data, mode)
    for ours, (top, left, height, width), flipped in zip(batch["x"], batch["x_box"], batch["x_flipped"], strict=True):
        part = original.crop((left, top, left + width, top + height))
        if crop == "center":
            assert part.tobytes() == (v2.CenterCrop(size)(original) if size else original).tobytes()
        part = part.resize(size[::-1], BILINEAR) if crop == "random_resized" else part
        assert distance(ours[..., ::-1] if flipped else ours, part) <= 1


@pytest.mark.parametrize(("sampling", "orientation", "side"), [(0, 1, 64), (2, 6, 128), (1, 3, 256)])
def test_a_large_jpeg_is_near_pillows_full_decode(sampling, orientation, side):
    large = scene(1, 180, 270).resize((1085, 723), PIL.Image.BICUBIC)
    data = encoded(large, "JPEG", orientation, subsampling=sampling)
    expected = v2.CenterCrop(side - 8)(v2.Resize(side)(upright(data)))
    assert distance(decoded([data], Image(side - 8, resize=side))["x"][0], expected) <= 3
    batch = decoded([data], Image(side, crop="random_resized", scale=(0.7, 0.8), boxes=True))
    top, left, height, width = batch["x_box"][0]
    expected = upright(data).crop((left, top, left + width, top + height)).resize((side, side), BILINEAR)
    assert distance(batch["x"][0], expected) <= 3


@pytest.mark.parametrize("shape", [(30, 40), (8, 90)])
def test_random_boxes_have_torchvisions_distribution(shape):
    count, image = 3000, scene(0, *shape, "L")
    batch = decoded([encoded(image)] * count, Image(1, crop="random_resized", flip=0.3, mode="gray", boxes=True))
    torch.manual_seed(0)
    theirs = np.array([v2.RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(count)])
    for ours, expected in zip(batch["x_box"].T, theirs.T, strict=True):
        shares = [np.bincount(values, minlength=91).cumsum() / count for values in (ours, expected)]
        assert np.abs(shares[0] - shares[1]).max() < 0.05
    assert batch["x_flipped"].mean() == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("channels", ["first", "last"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_floats_are_normalised_for_each_channel(dtype, channels):
    mean, std = [0.485, 0.456, 0.406], np.array([0.229, 0.224, 0.225])
    image = Image(dtype=dtype, mean=mean, std=std, channels=channels, flip=1)
    ours = decoded([LOSSLESS["png RGB"]], image, to="torch")["x"][0]
    expected = torch.tensor((np.asarray(scene(1))[:, ::-1] / 255 - mean) / std).to(getattr(torch, dtype))
    torch.testing.assert_close(ours, expected.permute(2, 0, 1) if channels == "first" else expected)


@pytest.mark.parametrize("channels", ["first", "last"])
def test_images_of_any_size_are_padded_with_zeros(channels):
    images = [scene(0, 5, 9), scene(1, 8, 3), scene(2, 1, 1)]
    batch = decoded(list(map(encoded, images)), Image(flip=1, dtype="float32", mean=1, channels=channels))
    expected = np.zeros((3, 3, 8, 9), np.float32)
    for slot, image in zip(expected, images, strict=True):
        slot[:, : image.height, : image.width] = planes(image)[..., ::-1] / 255 - 1
    assert batch["x_size"].tolist() == [[5, 9], [8, 3], [1, 1]]
    assert (batch["x"] == (expected if channels == "first" else expected.transpose(0, 2, 3, 1))).all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"size": 0}, "size must be at least 1"),
        ({"size": (1, 2, 3)}, r"size must be an integer or \(height, width\)"),
        ({"size": 1.5}, "size must be an integer"),
        ({"resize": 2**20}, r"resize exceeds the limit"),
        ({"crop": "random"}, "crop needs size"),
        ({"crop": "middle"}, "crop must be one of"),
        ({"scale": (1, 0.5)}, "scale"),
        ({"ratio": (0, 1)}, "ratio"),
        ({"flip": 2}, "flip must be a probability"),
        ({"mode": "RGB"}, "'rgb', 'gray', 'rgba'"),
        ({"dtype": "int32"}, "uint8 or a float"),
        ({"mean": 0.5}, "mean needs a float dtype"),
        ({"dtype": "float32", "std": 0}, "std cannot be 0"),
        ({"dtype": "float32", "mean": [0, 0]}, "each of 3 channels"),
        ({"root": 1}, "root must be a folder"),
        ({"size": 8, "scale": (0.5, 1)}, "crop='random_resized'"),
        ({"size": 8, "crop": "random", "ratio": (1, 1)}, "crop='random_resized'"),
        ({"dtype": "float32", "mean": 128, "std": 0.25}, "different scales"),
        ({"dtype": "float32", "mean": 0.5, "std": 58}, "different scales"),
    ],
)
def test_a_bad_option_is_named(options, words):
    with pytest.raises(SheafError, match=words):
        Image(**options)


def test_a_root_for_bytes_warns():
    with pytest.warns(SheafWarning, match="root has no effect"):
        decoded([LOSSLESS["png RGB"]], Image(root="."))


@pytest.mark.parametrize(("mean", "std"), [([123.675, 116.28, 103.53], [58.395, 57.12, 57.375]), (128, 1), (0, 255)])
def test_a_mean_and_std_on_the_scale_of_255_apply_to_levels(mean, std):
    levels = decoded([LOSSLESS["png RGB"]], Image(channels="last"))["x"]
    found = decoded([LOSSLESS["png RGB"]], Image(channels="last", dtype="float32", mean=mean, std=std))["x"]
    np.testing.assert_allclose(found, (levels - np.array(mean, float)) / std, atol=1e-4)


def test_an_image_prints_and_pickles():
    image = Image(224, crop="random_resized", flip=0.5)
    assert repr(pickle.loads(pickle.dumps(image))) == "Image(size=224, crop='random_resized', flip=0.5)"


def test_an_image_neither_prints_nor_pickles_the_secrets_of_its_root():
    image = Image(8, root="http://reader:sesame@127.0.0.1:9/images?signature=sesame")
    assert "sesame" not in repr(image) and b"sesame" not in pickle.dumps(image)
    assert pickle.loads(pickle.dumps(image)) == image


def tiff_around(jpeg, height, width):
    """A JPEG with subsampled colours as the one strip of a TIFF, as scanners write it."""
    tags = {256: width, 257: height, 258: 8, 259: 7, 262: 6, 273: 8, 277: 3, 278: height, 279: len(jpeg)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 8 + len(jpeg)) + jpeg + struct.pack("<H", len(tags)) + entries + bytes(4)


def test_a_tiff_in_ycbcr_has_pillows_colours():
    stored = scene(1).convert("YCbCr")
    cells = [encoded(stored, "TIFF", compression=how) for how in ["tiff_lzw", "jpeg"]]
    cells += [encoded(stored, "TIFF", compression="tiff_lzw", tiffinfo={532: (16, 235, 128, 240, 128, 240)})]
    cells += [tiff_around(encoded(scene(1), "JPEG"), 40, 56)]
    for ours, cell in zip(decoded(cells, Image())["x"], cells, strict=True):
        assert distance(ours, upright(cell)) < 1
    assert distance(decoded([encoded(stored, "TIFF")], Image())["x"][0], stored.convert("RGB")) < 1
