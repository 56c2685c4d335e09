"""Trains a small segmentation model on a folder of images and masks, which are cropped and flipped together.

pip install torch pillow
python examples/segmenter.py
python examples/segmenter.py my_folder --classes 21
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
import sheaf
import torch

SIZE = 32
IGNORED = 255


def synthetic_data(folder, count=200):
    """Writes reddish, greenish and bluish shapes on a noisy background, with palette PNG masks of their classes."""
    from PIL import Image, ImageDraw

    rng = np.random.default_rng(0)
    (folder / "images").mkdir()
    (folder / "masks").mkdir()
    for number in range(count):
        image = Image.fromarray(rng.integers(0, 120, (*rng.integers(40, 56, 2), 3), np.uint8))
        mask = Image.new("P", image.size)
        mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 0, 0, 128])
        for label in rng.integers(1, 4, 3).tolist():
            circle, corners = (*rng.uniform(8, 36, 2), rng.uniform(6, 12)), int(rng.integers(3, 7))
            colour = rng.integers(40, 130, 3) + 110 * (np.arange(1, 4) == label)
            ImageDraw.Draw(image).regular_polygon(circle, corners, fill=tuple(colour.tolist()))
            ImageDraw.Draw(mask).regular_polygon(circle, corners, fill=label)
        image.save(folder / "images" / f"{number}.jpg", quality=90)
        mask.save(folder / "masks" / f"{number}.png")
    return folder


def pairs(folder):
    """Pairs each mask with the image of the same name."""
    images = {path.stem: f"images/{path.name}" for path in (folder / "images").iterdir()}
    masks = sorted((folder / "masks").iterdir())
    return sheaf.Dataset([{"image": images[path.stem], "mask": f"masks/{path.name}"} for path in masks])


def block(inputs, outputs):
    convolution = torch.nn.Conv2d(inputs, outputs, 3, padding=1)
    return torch.nn.Sequential(convolution, torch.nn.BatchNorm2d(outputs), torch.nn.ReLU())


def held_out_error(folder, args):
    """Returns the pixel error rate of the trained model, and of always predicting the most common class."""
    train, test = pairs(folder).split(0.2)
    common = {"along": {"mask": ("mask", IGNORED)}, "root": folder, "dtype": "float32", "mean": 0.4, "std": 0.25}
    augment = sheaf.Image(SIZE, crop="random_resized", scale=(0.4, 1), flip=0.5, jitter=0.2, **common)
    train = sheaf.Loader(train, 8, shuffle=True, decode={"image": augment}, to="torch")
    test = sheaf.Loader(test, 64, decode={"image": sheaf.Image(SIZE, resize=SIZE, **common)}, to="torch")

    torch.manual_seed(0)
    network = torch.nn.Sequential(block(3, 16), block(16, 16), torch.nn.Conv2d(16, args.classes, 1))
    optimiser = torch.optim.Adam(network.parameters(), 1e-2)
    for batch in itertools.islice(itertools.chain.from_iterable(itertools.repeat(train)), args.steps):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(batch["image"]), batch["mask"], ignore_index=IGNORED).backward()
        optimiser.step()

    network.eval()
    with torch.no_grad():
        both = torch.cat([torch.stack([network(b["image"]).argmax(1), b["mask"]]) for b in test], 1)
    guesses, labels = both[:, both[1] != IGNORED]
    return (guesses != labels).float().mean(), (labels != labels.mode().values).float().mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, help="contains images/ and masks/; synthetic by default")
    parser.add_argument("--classes", type=int, default=4)
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        error, naive = held_out_error(args.folder or synthetic_data(Path(scratch)), args)
    print(f"held-out pixels wrong {error:.3f}, with the commonest class {naive:.3f}")


if __name__ == "__main__":
    main()
