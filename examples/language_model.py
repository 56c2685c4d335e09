"""Trains a small transformer on packed documents, with no attention or labels across document boundaries.

pip install torch
python examples/language_model.py
python examples/language_model.py tokens.parquet --column input_ids
"""

import argparse
import itertools

import numpy as np
import sheaf
import torch

LENGTH = 128
WIDTH = 64
HEADS = 4
IGNORED = -100


def synthetic_data(count=10_000, words=64):
    """Documents in which each word has a few likely successors."""
    rng = np.random.default_rng(0)
    successors = rng.integers(words, size=(words, 4))
    text = rng.integers(words, size=(count, 200))
    for at in range(1, text.shape[1]):
        text[:, at] = successors[text[:, at - 1], rng.choice(4, count, p=[0.7, 0.1, 0.1, 0.1])]
    return {"input_ids": [row[: 2 + int(rng.lognormal(3.3, 0.7))] for row in text]}


class Model(torch.nn.Module):
    def __init__(self, words):
        super().__init__()
        self.words, self.positions = torch.nn.Embedding(words, WIDTH), torch.nn.Embedding(LENGTH, WIDTH)
        layer = torch.nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, 0, batch_first=True, norm_first=True)
        self.layers, self.head = torch.nn.TransformerEncoder(layer, 2, None, False), torch.nn.Linear(WIDTH, words)

    def forward(self, batch):
        """Returns the loss for each label."""
        segments = batch["segment_ids"]
        hidden = ~(segments[:, :, None] == segments[:, None, :]).tril().repeat_interleave(HEADS, 0)
        states = self.layers(self.words(batch["tokens"]) + self.positions(batch["position_ids"]), hidden)
        labels = batch["labels"][:, 1:]
        scores = self.head(states[:, :-1][labels != IGNORED])
        return torch.nn.functional.cross_entropy(scores, labels[labels != IGNORED], reduction="none")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", nargs="?", help="one list of token ids per row; synthetic by default")
    parser.add_argument("--column", default="input_ids")
    parser.add_argument("--steps", type=int, default=600)
    args = parser.parse_args()
    torch.manual_seed(0)

    # A vocabulary renumbers the tokens that occur, which keeps the model small.
    names = ["tokens", "labels"]
    data = sheaf.Dataset(args.source or synthetic_data(), columns=dict.fromkeys(names, args.column)).encode(
        names, shared=True
    )
    options = {"pack": sheaf.Pack(LENGTH, overflow="split", blank_first=["labels"]), "shuffle": True, "to": "torch"}
    train, test = (
        sheaf.Loader(part, 16, pad={"labels": sheaf.Pad(fill=IGNORED)}, **options) for part in data.split(0.1)
    )
    if not len(train) or not len(test):
        parser.error("there are too few documents to hold some out")

    words = len(data.vocabulary["tokens"])
    model, counts = Model(words), torch.ones(words)
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3)
    for batch in itertools.islice(itertools.chain.from_iterable(itertools.repeat(train)), args.steps):
        counts += batch["tokens"][batch["tokens_mask"]].bincount(minlength=words)
        optimiser.zero_grad()
        model(batch).mean().backward()
        optimiser.step()

    with torch.no_grad():
        batches = list(itertools.islice(test, 50))
        loss = torch.cat([model(batch) for batch in batches]).mean()
    labels = torch.cat([batch["labels"][batch["labels"] != IGNORED] for batch in batches])
    print(f"{train.stats.padding:.1%} of the training positions were padding")
    print(f"held-out loss {loss:.2f}, by word counts alone {-(counts / counts.sum()).log()[labels].mean():.2f}")


if __name__ == "__main__":
    main()
