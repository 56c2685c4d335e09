"""Trains a small classifier with random crops and flips, on a folder of images or on the same images in Parquet.

pip install torch pillow pyarrow
python examples/images.py
python examples/images.py my_images --format images
python examples/images.py 'imagenette/train-*.parquet'
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
import sheaf
import torch

SIZE = 32


def synthetic_data(folder, count=900):
    """Writes shapes on a noisy background, as one folder per class and also as one Parquet file."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    from PIL import Image, ImageDraw

    rng, rows = np.random.default_rng(0), []
    for number in range(count):
        label = ["disc", "square", "triangle"][number % 3]
        image = Image.fromarray(rng.integers(0, 90, (*rng.integers(48, 64, 2), 3), np.uint8))
        circle = (*(np.array(image.size) / 2 + rng.uniform(-4, 4, 2)), rng.uniform(13, 19))
        corners, colour = {"disc": 40, "square": 4, "triangle": 3}[label], tuple(rng.integers(140, 256, 3).tolist())
        ImageDraw.Draw(image).regular_polygon(circle, corners, fill=colour)
        path = folder / "shapes" / label / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path)
        rows.append({"image": {"bytes": path.read_bytes(), "path": path.name}, "label": label})
    pq.write_table(pa.Table.from_pylist(rows), folder / "shapes.parquet")
    return [(folder / "shapes", "images"), (folder / "shapes.parquet", None)]


def block(inputs, outputs):
    convolution = torch.nn.Conv2d(inputs, outputs, 3, stride=2, padding=1)
    return torch.nn.Sequential(convolution, torch.nn.BatchNorm2d(outputs), torch.nn.ReLU())


def held_out_error(source, format, args):
    """Returns the error rate of the trained model, and of always predicting the most common class."""
    columns = {"image": args.image, "label": args.label}
    data = sheaf.Dataset(source, format=format, columns=columns).encode("label")
    train, test = data.split(0.2)
    floats = {"dtype": "float32", "mean": 0.45, "std": 0.25}
    augment = sheaf.Image(SIZE, crop="random_resized", scale=(0.5, 1), flip=0.5, **floats)
    train = sheaf.Loader(train, 32, shuffle=True, decode={"image": augment}, to="torch")
    test = sheaf.Loader(test, 256, decode={"image": sheaf.Image(SIZE, resize=SIZE + 4, **floats)}, to="torch")

    torch.manual_seed(0)
    head = [torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(64, len(data.vocabulary["label"]))]
    network = torch.nn.Sequential(block(3, 16), block(16, 32), block(32, 64), *head)
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, args.steps)
    for batch in itertools.islice(itertools.chain.from_iterable(itertools.repeat(train)), args.steps):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(batch["image"]), batch["label"]).backward()
        optimiser.step()
        schedule.step()

    network.eval()
    with torch.no_grad():
        guesses, labels = torch.cat([torch.stack([network(b["image"]).argmax(1), b["label"]]) for b in test], 1)
    return (guesses != labels).float().mean(), (labels != labels.mode().values).float().mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", nargs="?", help="one image per row; synthetic by default")
    parser.add_argument("--format", help="images, for a folder with one subfolder of images per class")
    for name, default in {"image": "image", "label": "label", "steps": 300}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        for source, format in [(args.source, args.format)] if args.source else synthetic_data(Path(scratch)):
            error, naive = held_out_error(source, format, args)
            print(f"{Path(source).name}: held-out error {error:.3f}, with the commonest class {naive:.3f}")


if __name__ == "__main__":
    main()
