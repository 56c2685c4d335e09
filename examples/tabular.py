"""Trains a classifier on a raw table with nulls, categories and a rare class, and saves its preprocessing for serving.

pip install torch
python examples/tabular.py
python examples/tabular.py customers.csv --numbers 'num_*' --categories 'cat_*' --label churned
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import sheaf
import torch


def write_synthetic(path, count=20_000):
    """Writes a table in which one row in ten is in the rare class, and a tenth of the numbers are missing."""
    rng = np.random.default_rng(0)
    numbers, plans = rng.normal(size=(count, 8)), rng.choice(["basic", "plus", "team"], count)
    towns = rng.zipf(1.5, count)
    risk = 2 * numbers[:, 0] - numbers[:, 1] + 2 * (plans == "basic") + (towns == 2) + rng.normal(0, 0.5, count)
    cells = np.where(
        rng.random(numbers.shape) < 0.1, "", (50 + numbers * 10.0 ** np.arange(-3, 5)).round(5).astype(str)
    )
    with open(path, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*(f"num_{at}" for at in range(8)), "cat_plan", "cat_town", "label"])
        labels = np.where(risk > np.quantile(risk, 0.9), "left", "stayed")
        writer.writerows(
            [*row, plan, f"town {town}", label]
            for row, plan, town, label in zip(cells, plans, towns, labels, strict=True)
        )
    return path


class Classifier(torch.nn.Module):
    def __init__(self, numbers, sizes, classes):
        super().__init__()
        self.embeddings = torch.nn.ModuleList(torch.nn.Embedding(size, 4) for size in sizes)
        inputs = numbers + 4 * len(sizes)
        self.layers = torch.nn.Sequential(torch.nn.Linear(inputs, 64), torch.nn.ReLU(), torch.nn.Linear(64, classes))

    def forward(self, batch):
        embedded = (embed(codes) for embed, codes in zip(self.embeddings, batch["codes"].T, strict=True))
        return self.layers(torch.cat([batch["x"], *embedded], 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", nargs="?", help="a table; by default a synthetic customers.csv is written")
    parser.add_argument("--numbers", nargs="+", default=["num_*"])
    parser.add_argument("--categories", nargs="+", default=["cat_*"])
    parser.add_argument("--label", default="label")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--preparation", type=Path, default="prepare.json", help="where to save it")
    args = parser.parse_args()
    torch.manual_seed(0)

    # The vocabularies and the statistics are fitted on the training set.
    source = args.source or write_synthetic("customers.csv")
    data = sheaf.Dataset(source).encode(args.categories, sheaf.Vocabulary(unknown=0, min_count=5)).encode(args.label)
    data = data.stack("codes", args.categories, "int64").stack("x", args.numbers).scale("x", fill=0)
    train, test = data.select(["x", "codes", args.label]).split(0.2, stratify=args.label)
    args.preparation.write_text(train.preparation.to_json())

    classes = train.vocabulary[args.label].size
    sizes = [train.vocabulary[name].size for name in train.stats("codes")["codes"]["columns"]]
    model = Classifier(train.spec["x"].shape[0], sizes, classes)
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for batch in sheaf.Loader(train.balanced(args.label, 256 * args.steps), 256, shuffle=True, to="torch"):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(batch), batch[args.label]).backward()
        optimiser.step()

    # A server needs only the model and the saved JSON.
    prepare = sheaf.Preparation.from_json(args.preparation.read_text())
    (batch,) = sheaf.Loader(prepare(sheaf.Dataset(source).drop(args.label).take(range(5))), 5, to="torch")
    print("for the first rows it predicts", prepare.invert(args.label, model(batch).argmax(1)))

    wrong, rows = torch.zeros(classes), torch.zeros(classes)
    for batch in sheaf.Loader(test, 4096, to="torch"):
        labels = batch[args.label]
        wrong += torch.bincount(labels[model(batch).argmax(1) != labels], minlength=classes)
        rows += torch.bincount(labels, minlength=classes)
    print(f"held-out balanced error {(wrong / rows).nanmean():.3f}, guessing {1 - 1 / classes:.3f}")


if __name__ == "__main__":
    main()
