"""Seeded chains of steps and splits over a table of shops. As a program, it serves their saved preparations."""

import pickle
import random
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sheaf
from sheaf import Vocabulary

SHOPS = {"shop": range(12), "rent": [7.5 * shop**2 for shop in range(12)], "region": list("nsew") * 3}
FITTED = [
    Vocabulary(reserved=1, unknown=0),
    Vocabulary(reserved=1, unknown=0, min_count=3),
    Vocabulary(reserved=2, unknown=1, max_size=3, buckets=4),
]


def raw_rows(seed):
    """The days of twelve shops, in no order. `id`, `shop`, `day` and `grade` choose rows, and the rest are features."""
    rng = np.random.default_rng(seed)
    days = rng.permutation([(shop, day) for shop in range(12) for day in range(shop % 3, 9 + shop % 4)])
    count = len(days)
    return pa.table(
        {
            "id": np.arange(count),
            "shop": days[:, 0],
            "day": days[:, 1],
            "grade": rng.integers(0, 4, count),
            "price": rng.normal(50, 20, count),
            "sold": rng.integers(0, 10**9, count),
            "rain": pa.array(rng.random(count, np.float32), mask=rng.random(count) < 0.1),
            "city": [f"city {rank}" for rank in rng.geometric(0.3, count)],
            "brand": rng.geometric(0.2, count) * 11,
        }
    )


def twice(rows):
    (name,), (values,) = rows.schema.names, rows.columns
    if not pa.types.is_large_list(values.type):
        return {f"{name}_twice": pc.multiply(values, 2)}
    offsets = pc.subtract(values.offsets, values.offsets[0])
    return {f"{name}_twice": pa.LargeListArray.from_arrays(offsets, pc.multiply(values.flatten(), 2))}


class Chain:
    """Draws steps that fit its columns, and takes every part through them. The draws never depend on the values."""

    def __init__(self, seed, rows):
        self.random, self.train, self.tests = random.Random(seed), sheaf.Dataset(rows), []
        self.numbers, self.vectors, self.words = ["price", "sold", "rain"], [], ["city", "brand"]
        #: The columns with one value a shop, which are no lists once they are joined to groups.
        self.per_shop = set()
        #: The ids that each split held out.
        self.held_out = []
        self.is_grouped = self.is_joined = self.lists_every_value = False
        self.has_series = self.random.random() < 0.5
        columns = [self.encode, self.stack, self.scale, self.scale, self.rename, self.join, self.map]
        steps = self.random.choices([*columns, self.filter, self.concat], k=self.random.randint(2, 7))
        ordered = [self.group_by] * self.has_series + [self.split] * self.random.choice([1, 1, 2])
        steps.insert(self.random.randint(0, len(steps)), self.scale)
        places = sorted(self.random.choices(range(len(steps) + 1), k=len(ordered)))
        for place, step in reversed(list(zip(places, ordered, strict=True))):
            steps.insert(place, step)
        for position, step in enumerate(steps):
            self.position = position
            step()

    def then(self, step):
        self.train, self.tests = step(self.train), [step(test) for test in self.tests]

    def some(self, names):
        return self.random.sample(names, self.random.randint(1, len(names)))

    def encode(self):
        if self.words:
            word = self.words.pop(self.random.randrange(len(self.words)))
            # After a split, a plain vocabulary would reject the values that only held-out rows have.
            vocabulary = self.random.choice(FITTED if self.tests else [*FITTED, "auto"])
            self.lists_every_value |= isinstance(vocabulary, str)
            self.then(lambda data: data.encode(word, vocabulary))

    def stack(self):
        if names := [name for name in self.numbers + self.vectors if name not in self.per_shop]:
            names, made = self.some(names), f"x{self.position}"
            self.numbers = [name for name in self.numbers if name not in names]
            self.vectors = [name for name in self.vectors if name not in names] + [made]
            self.then(lambda data: data.stack(made, names))

    def scale(self):
        names = self.some(self.numbers + self.vectors)
        method, fill = self.random.choice(["standard", "range", "quantile"]), self.random.choice([None, 0])
        self.then(lambda data: data.scale(names, method=method, fill=fill))

    def rename(self):
        features = self.some(self.numbers + self.vectors + self.words)
        new = {name: f"{name}{self.position}" if name in features else name for name in self.train.schema.names}
        picks = {new[name]: name for name in self.random.sample(list(new), len(new))}
        self.numbers, self.vectors, self.words = (
            [new[name] for name in names] for names in (self.numbers, self.vectors, self.words)
        )
        self.per_shop = {new[name] for name in self.per_shop}
        self.then(lambda data: data.select(picks))

    def join(self):
        if not self.is_joined:
            self.is_joined, self.per_shop = True, {"rent"} if self.is_grouped else set()
            self.numbers, self.words = [*self.numbers, "rent"], [*self.words, "region"]
            self.then(lambda data: data.join(SHOPS, on="shop"))

    def map(self):
        if names := [name for name in self.numbers if name not in self.per_shop]:
            name = self.random.choice(names)
            self.numbers = list(dict.fromkeys([*self.numbers, f"{name}_twice"]))
            self.then(lambda data: data.map(twice, name, key="twice"))

    def filter(self):
        condition = f"shop <> {self.random.randrange(12)}" if self.is_grouped else "id >= 9 AND id <> 50"
        self.then(lambda data: data.filter(condition))

    def concat(self):
        """Among plain rows, some come twice."""
        rest = "shop < 6" if self.has_series else "shop < 8"
        self.then(lambda data: sheaf.concat([data.filter("shop >= 6"), data.filter(rest)]))

    def group_by(self):
        self.is_grouped = True
        self.then(lambda data: data.group_by("shop", order_by="day"))

    def split(self):
        seed, cut = self.random.randrange(100), 8 - 3 * len(self.held_out)
        splits = [lambda data: data.split(0.3, seed)]
        if self.is_grouped:
            splits += [
                lambda data: data.split_time(cut),
                lambda data: data.split_time(cut - 1, cut),
                lambda data: data.split_time(last=1),
                lambda data: data.split_time(last=[2, 1]),
            ]
        else:
            splits.append(lambda data: data.split(0.25, seed, stratify="grade"))
        self.train, *tests = self.random.choice(splits)(self.train)
        self.tests += tests
        self.held_out.append([row for test in tests for row in ids_of(test)])


def ids_of(data):
    ids = pa.table(data.select("id"))["id"]
    return (ids if pa.types.is_integer(ids.type) else pc.list_flatten(ids)).to_pylist()


def bits(batches):
    """Each batch's names in order, with the dtype, shape and bytes of each array."""

    def of(value):
        return (value.dtype.str, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value

    return [[(name, of(value)) for name, value in batch.items()] for batch in batches]


def batches_of(data):
    return bits(sheaf.Loader(data, 32))


def served(text, records):
    try:
        return batches_of(sheaf.Preparation.from_json(text, {"twice": twice})(records))
    except sheaf.SheafError as error:
        return str(error)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_bytes(pickle.dumps([served(*request) for request in pickle.loads(path.read_bytes())]))
