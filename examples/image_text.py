"""Trains a small CLIP-style model on WebDataset shards to match images with their captions.

pip install torch pillow tokenizers
python examples/image_text.py
python examples/image_text.py 'cc3m/{0000..0575}.tar' --tokenizer openai/clip-vit-base-patch32 --cache sheaf-cache
"""

import argparse
import io
import itertools
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import sheaf
import torch

SIZE = 32
WIDTH = 64
TOKEN_BUCKETS = 1 << 12
COLOURS = {"red": (230, 40, 40), "green": (40, 210, 60), "blue": (60, 90, 250), "yellow": (240, 230, 50)}
SHAPES = {"disc": 40, "square": 4, "triangle": 3}


def synthetic_data(folder, rows_in_shard=200):
    """Writes captioned shapes with one shard per colour, so that only shuffling across shards mixes the colours."""
    from PIL import Image, ImageDraw
    from tokenizers import Tokenizer, models, pre_tokenizers

    rng = np.random.default_rng(0)
    for shard, colour in enumerate(COLOURS):
        with tarfile.open(folder / f"{shard:03}.tar", "w") as archive:
            for row, shape in enumerate(rng.choice(list(SHAPES), rows_in_shard)):
                image = Image.fromarray(rng.integers(0, 90, (48, 48, 3), np.uint8))
                circle = (*rng.uniform(20, 28, 2), rng.uniform(13, 19))
                ImageDraw.Draw(image).regular_polygon(circle, SHAPES[shape], fill=COLOURS[colour])
                image.save(file := io.BytesIO(), "JPEG")
                for suffix, contents in [("jpg", file.getvalue()), ("txt", f"a {colour} {shape}".encode())]:
                    header = tarfile.TarInfo(f"{shard}{row:04}.{suffix}")
                    header.size = len(contents)
                    archive.addfile(header, io.BytesIO(contents))
    words = ["[UNK]", "a", *COLOURS, *SHAPES]
    tokenizer = Tokenizer(models.WordLevel({word: id for id, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return f"{folder}/{{000..{len(COLOURS) - 1:03}}}.tar", folder / "tokenizer.json"


def block(inputs, outputs):
    convolution = torch.nn.Conv2d(inputs, outputs, 3, stride=2, padding=1)
    return torch.nn.Sequential(convolution, torch.nn.BatchNorm2d(outputs), torch.nn.ReLU())


class Towers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        head = [torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(64, WIDTH)]
        self.images = torch.nn.Sequential(block(3, 16), block(16, 32), block(32, 64), *head)
        self.tokens = torch.nn.Embedding(TOKEN_BUCKETS, WIDTH)

    def forward(self, batch):
        """Returns the similarity of each image to each caption."""
        images = self.images(batch["jpg"])
        captions = (self.tokens(batch["input_ids"] % TOKEN_BUCKETS) * batch["input_ids_mask"][..., None]).sum(1)
        return 10 * torch.nn.functional.normalize(images) @ torch.nn.functional.normalize(captions).T


def same_caption(batch):
    return (batch["input_ids"][:, None] == batch["input_ids"]).all(2).float()


def held_out_error(source, tokenizer, args):
    """Returns how often an image is matched to a wrong caption in its batch, after training and by chance."""
    pairs = sheaf.Dataset(source, columns=["jpg", "txt"], cache=args.cache).tokenize("txt", tokenizer, max_length=77)
    train, test = pairs.split(0.2)
    floats = {"dtype": "float32", "mean": 0.45, "std": 0.25}
    augment = sheaf.Image(SIZE, crop="random_resized", scale=(0.5, 1), flip=0.5, **floats)
    train = sheaf.Loader(train, 32, shuffle=True, decode={"jpg": augment}, to="torch")
    test = sheaf.Loader(
        test, 64, shuffle=True, decode={"jpg": sheaf.Image(SIZE, resize=SIZE + 4, **floats)}, to="torch"
    )

    torch.manual_seed(0)
    towers = Towers()
    optimiser = torch.optim.Adam(towers.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, args.steps)
    for batch in itertools.islice(itertools.chain.from_iterable(itertools.repeat(train)), args.steps):
        scores, targets = towers(batch), torch.nn.functional.normalize(same_caption(batch), p=1)
        optimiser.zero_grad()
        sum(torch.nn.functional.cross_entropy(way, targets) for way in (scores, scores.T)).backward()
        optimiser.step()
        schedule.step()

    towers.eval()
    picked, at_random = [], []
    with torch.no_grad():
        for batch in itertools.islice(test, 50):
            right = same_caption(batch)
            picked.append(right.gather(1, towers(batch).argmax(1, keepdim=True)))
            at_random.append(right.mean(1))
    return 1 - torch.cat(picked).mean(), 1 - torch.cat(at_random).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", nargs="?", help="shards with jpg and txt members; synthetic by default")
    parser.add_argument("--tokenizer", default="openai/clip-vit-base-patch32")
    parser.add_argument("--cache", help="a folder that caches the shards' indexes for later runs")
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        source, tokenizer = (args.source, args.tokenizer) if args.source else synthetic_data(Path(scratch))
        error, naive = held_out_error(source, tokenizer, args)
    print(f"held-out error {error:.3f}, at random {naive:.3f}")


if __name__ == "__main__":
    main()
