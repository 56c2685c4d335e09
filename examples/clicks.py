"""Trains a click-through model on a headerless Criteo-style log, and serves requests with it.

pip install torch
python examples/clicks.py
python examples/clicks.py day_0.gz
"""

import argparse
import math
from pathlib import Path

import numpy as np
import sheaf
import torch

COUNTS = [f"count_{at}" for at in range(13)]
KINDS = [f"kind_{at}" for at in range(26)]


def write_synthetic(path, rows=20_000):
    """Writes tab-separated clicks, heavy-tailed counts and hexadecimal categories. A tenth of the fields are empty."""
    rng = np.random.default_rng(0)
    counts = rng.lognormal(2, 1.5, (rows, len(COUNTS))).astype(int) - 1
    kinds = rng.zipf(1.7, (rows, len(KINDS))) % 1000
    appeal = 2 * np.log1p(counts[:, 0].clip(0)) - 7 + 4 * (kinds[:, 0] == 2)
    clicks = rng.random(rows) < 1 / (1 + np.exp(-appeal))
    words = np.array([f"{word:08x}" for word in rng.integers(0, 1 << 32, 1000)])
    cells = np.hstack([counts.astype(str), words[kinds]])
    cells[rng.random(cells.shape) < 0.1] = ""
    lines = ("\t".join([str(int(click)), *row]) for click, row in zip(clicks, cells.tolist(), strict=True))
    Path(path).write_text("\n".join(lines))
    return path


class ClickModel(torch.nn.Module):
    """Wide and deep: one weight per category, plus a network over the counts and small embeddings."""

    def __init__(self, codes, width=4):
        super().__init__()
        self.wide = torch.nn.Embedding(codes * len(KINDS), 1)
        self.embed = torch.nn.Embedding(codes * len(KINDS), width)
        torch.nn.init.zeros_(self.wide.weight)
        torch.nn.init.normal_(self.embed.weight, std=0.01)
        inputs = len(COUNTS) + width * len(KINDS)
        self.deep = torch.nn.Sequential(torch.nn.Linear(inputs, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
        self.starts = codes * torch.arange(len(KINDS))

    def forward(self, batch):
        codes = batch["codes"] + self.starts
        deep = self.deep(torch.cat([batch["dense"], self.embed(codes).flatten(1)], 1))
        return (deep + self.wide(codes).sum(1)).squeeze(1)


def serve(folder, requests):
    """Returns the click probability for each request, using only the two files that training saved."""
    prepare = sheaf.Preparation.from_json((folder / "prepare.json").read_text())
    saved = torch.load(folder / "model.pt")
    model = ClickModel(saved["codes"])
    model.load_state_dict(saved["weights"])
    (batch,) = sheaf.Loader(prepare(requests), len(requests), to="torch")
    return model(batch).sigmoid().tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", nargs="?", help="a click log; by default a synthetic clicks.tsv is written")
    parser.add_argument("--buckets", type=int, default=1000, help="the number of hash buckets per categorical column")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--out", type=Path, default="click_model")
    args = parser.parse_args()
    torch.manual_seed(0)

    data = sheaf.Dataset(args.source or write_synthetic("clicks.tsv"), format="tsv", names=["click", *COUNTS, *KINDS])
    data = data.compute({"count_*": "ln(1 + greatest(coalesce(_, 0), 0))"}).stack("dense", "count_*").scale("dense")
    hashed = sheaf.Vocabulary([], reserved=1, unknown=0, buckets=args.buckets)
    train, test = data.encode("kind_*", hashed).stack("codes", "kind_*", "int64").split(0.1)

    model = ClickModel(hashed.size)
    optimiser = torch.optim.Adam(model.parameters(), 5e-3)
    log_loss = torch.nn.functional.binary_cross_entropy_with_logits
    loader = sheaf.Loader(train, 256, shuffle=True, cast={"click": "float32"}, to="torch")
    for _ in range(args.epochs):
        for batch in loader:
            optimiser.zero_grad()
            log_loss(model(batch), batch["click"]).backward()
            optimiser.step()

    args.out.mkdir(exist_ok=True)
    (args.out / "prepare.json").write_text(train.preparation.to_json())
    torch.save({"codes": hashed.size, "weights": model.state_dict()}, args.out / "model.pt")
    blank = dict.fromkeys(COUNTS + KINDS)
    requests = [blank | {"count_0": 2}, blank | {"count_0": 900, "kind_3": "0badcafe"}]
    print("for two requests it predicts", [round(probability, 3) for probability in serve(args.out, requests)])

    with torch.no_grad():
        batches = sheaf.Loader(test, 4096, cast={"click": "float32"}, to="torch")
        loss = sum(log_loss(model(batch), batch["click"], reduction="sum") for batch in batches) / len(test)
    rate = test.stats("click")["click"]["mean"]
    guessing = -rate * math.log(rate) - (1 - rate) * math.log(1 - rate)
    print(f"held-out log loss {loss:.3f}, guessing {guessing:.3f}")


if __name__ == "__main__":
    main()
