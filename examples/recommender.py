"""Trains a next-item recommender with sampled negatives, from an event log and a table of items.

pip install torch
python examples/recommender.py
python examples/recommender.py events.csv items.csv    # with user, time, item; and item, genre
"""

import argparse
import csv

import numpy as np
import sheaf
import torch

PAST = 8
TOP = 10
NEGATIVES = 64
PADDING = 0
UNKNOWN = 1


def write_csv(path, header, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_synthetic(users=2000, items=300):
    """Users mostly move on to one of the next few items of a genre. The log is sorted by time."""
    rng, events = np.random.default_rng(0), []
    for user in range(users):
        item = rng.integers(items)
        for time in np.sort(rng.choice(10**6, rng.integers(1, 40), replace=False)):
            item = (item + 6 * rng.integers(1, 4)) % items if rng.random() < 0.9 else rng.integers(items)
            events.append((f"u{user}", time, f"i{item}"))
    log = write_csv("events.csv", ["user", "time", "item"], sorted(events, key=lambda event: event[1]))
    return log, write_csv("items.csv", ["item", "genre"], [(f"i{item}", f"g{item % 6}") for item in range(items)])


class Recommender(torch.nn.Module):
    def __init__(self, items, genres):
        super().__init__()
        self.items, self.genres = (torch.nn.Embedding(size, 32, padding_idx=PADDING) for size in (items, genres))
        self.recurrent, self.candidates = torch.nn.GRU(32, 64, batch_first=True), torch.nn.Embedding(items, 64)
        torch.nn.init.normal_(self.candidates.weight, std=0.1)

    def forward(self, batch, candidates):
        """Returns each candidate's score. `candidates` is `[rows, count]`, or `[count]` if shared by all rows."""
        state = self.recurrent(self.items(batch["item"]) + self.genres(batch["genre"]))[0][:, -1]
        return (self.candidates(candidates) @ state[:, :, None])[:, :, 0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sources", nargs="*", help="the events and the items; synthetic by default")
    parser.add_argument("--max-items", type=int, default=280)
    parser.add_argument("--steps", type=int, default=1000)
    args = parser.parse_args()
    torch.manual_seed(0)

    events, items = args.sources or write_synthetic()
    train, test = (
        sheaf.Dataset(events)
        .join(items, on="item")
        .encode("item", sheaf.Vocabulary(reserved=2, unknown=UNKNOWN, max_size=args.max_items))
        .encode("genre", sheaf.Vocabulary(reserved=2, unknown=UNKNOWN))
        .group_by("user", order_by="time", duplicates="keep")
        .filter("length(item) >= 5")
        .select(["item", "genre"])
        .split_time(last=1)  # Each user's last event is held out, from the vocabularies too.
    )
    vocabulary = train.vocabulary

    def loader(part, batch_size, transform=None, **anchors):
        spans = {"item": range(-PAST, 0), "genre": range(-PAST, 0), "next": ("item", [0])}
        windows = sheaf.Windows(spans, min_past=1, **anchors)
        return sheaf.Loader(part, batch_size, shuffle=True, windows=windows, transform=transform, to="torch")

    model = Recommender(vocabulary["item"].size, vocabulary["genre"].size)
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    negatives = sheaf.Negatives("next", NEGATIVES)
    for batch in loader(train, 128, negatives, sample="random", total=128 * args.steps):
        # The true item comes first, so the target class is 0.
        scores = model(batch, torch.cat([batch["next"], batch["next_negatives"][:, 0]], 1))
        optimiser.zero_grad()
        (-scores.log_softmax(1)[:, 0] * (batch["next"][:, 0] != UNKNOWN)).mean().backward()
        optimiser.step()

    popular = 2 + torch.tensor(vocabulary["item"].counts).topk(TOP).indices
    misses, popular_misses = 0, 0
    for batch in loader(test, 1024):
        best = 2 + model(batch, torch.arange(2, vocabulary["item"].size)).topk(TOP).indices
        misses += (best != batch["next"]).all(1).sum()
        popular_misses += (popular != batch["next"]).all(1).sum()
    print(
        "after", vocabulary["item"].decode(batch["item"][0, -3:]), "it offers", vocabulary["item"].decode(best[0, :3])
    )
    print(f"held-out misses {misses / len(test):.3f}, the most popular {popular_misses / len(test):.3f}")


if __name__ == "__main__":
    main()
