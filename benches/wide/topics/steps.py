"""A dataset's steps."""

import datetime

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import sheaf
from baselines import PARQUET, arrays_of, by_hand, gathered, permutation, shuffled
from harness import Race, again, each, row, written
from made_up import events, names, visits
from summaries import in_order, means, only, values


@row
def group_by_strings(inputs):
    path, columns = visits(inputs), ["name", "score", "label"]

    def theirs():
        frame = pl.read_parquet(path, columns=columns)
        return shuffled(frame.group_by("name").agg(pl.col("score", "label").sort_by("score")), 256)

    def sorted_first():
        return shuffled(
            pl.scan_parquet(path).select(columns).sort("score").group_by("name").agg(pl.all()).collect(), 256
        )

    def ours():
        return sheaf.Loader(sheaf.Dataset(path, columns=columns, group_by="name", order_by="score"), 256, shuffle=True)

    return Race(ours, [theirs, sorted_first])


MEASURES = ["price", "weight", "f0", "f1", "f2", "f3"]


def statistics(path, quantiles):
    def ours():
        return [sheaf.Dataset(path).stats(MEASURES, quantiles)]

    def theirs():
        found = {}
        for c in pl.read_parquet(path, columns=MEASURES):
            found[c.name] = {"count": c.count(), "nulls": c.null_count(), "min": c.min(), "max": c.max()}
            found[c.name] |= {"mean": c.mean(), "std": c.std(ddof=0)}
            if quantiles:
                found[c.name]["quantiles"] = np.quantile(c.to_numpy(), quantiles)
                found[c.name]["shares"] = np.array(quantiles)
        return [found]

    return Race(ours, theirs, only, rtol=0.03 if quantiles else 1e-4, atol=0.01 if quantiles else 1e-6)


@row
def stats(inputs):
    return again(statistics(events(inputs), ()), 3)


@row
def stats_quantiles(inputs):
    return statistics(events(inputs), [0.05, 0.5, 0.95])


@written("million_names.parquet")
def million_names(path, rng):
    pq.write_table(pa.table({"name": names(rng.permutation(1_100_000) % 1_000_000, "user-")}), path)


@row
def vocabulary_million(inputs):
    path = million_names(inputs)

    def theirs():
        coded = pq.read_table(path)["name"].combine_chunks().dictionary_encode()
        codes = np.empty(len(coded.dictionary), np.int64)
        codes[pl.from_arrow(coded.dictionary).arg_sort().to_numpy()] = np.arange(len(codes))
        return gathered({"name": codes.take(coded.indices.to_numpy())}, 1024)

    def ours():
        return sheaf.Loader(sheaf.Dataset(path, vocabulary={"name": "auto"}), 1024, shuffle=True)

    return Race(ours, theirs)


@written("users.parquet")
def users(path, rng):
    user = rng.permutation(100_000)
    features = {f"u{n}": rng.random(len(user), np.float32) for n in range(4)}
    pq.write_table(pa.table({"user": user, "name": names(user, "user-")} | features), path)


def joined(inputs, key):
    path, other, features = visits(inputs), users(inputs), [key, "u0", "u1", "u2", "u3"]

    def ours():
        data = sheaf.Dataset(path, columns=[key, "label"]).join(sheaf.Dataset(other, columns=features), on=key)
        return sheaf.Loader(data.drop(key), 512, shuffle=True)

    def theirs():
        frame = pl.scan_parquet(path).select(key, "label").join(pl.scan_parquet(other).select(features), on=key)
        return shuffled(frame.drop(key).collect(), 512)

    return Race(ours, theirs)


@row
def join_integers(inputs):
    return joined(inputs, "user")


@row
def join_strings(inputs):
    return joined(inputs, "name")


@row
def stack_and_scale(inputs):
    path = events(inputs)

    def ours():
        data = sheaf.Dataset(path, columns=["id", *MEASURES]).stack("x", MEASURES).scale("x")
        return sheaf.Loader(data, 512, shuffle=True)

    def theirs():
        frame, x = pl.read_parquet(path, columns=["id", *MEASURES]), pl.col(MEASURES).cast(pl.Float32)
        scaled = frame.select((x - x.mean()) / x.std(ddof=0)).to_numpy(order="c")
        return gathered({"id": frame["id"].to_numpy(), "x": scaled}, 512)

    return Race(ours, theirs, values, atol=1e-3)


DRAWN = ["label", "score", "user"]


@row
def split_stratified(inputs):
    path = visits(inputs)

    def ours():
        train, _ = sheaf.Dataset(path, columns=DRAWN).split(0.2, stratify="label")
        return sheaf.Loader(train, 512, shuffle=True)

    def theirs():
        columns = arrays_of(path, DRAWN)
        order = permutation(len(columns["label"]))
        label, kept = columns["label"].astype(np.int8).take(order), np.ones(len(order), bool)
        for value, count in enumerate(np.bincount(label)):
            kept[np.flatnonzero(label == value)[: round(count * 0.2)]] = False
        return gathered(columns, 512, np.random.default_rng(1).permutation(order[kept]))

    return Race(ours, theirs, means, rtol=0.005)


@row
def take_random(inputs):
    path, rows = events(inputs), permutation(1_250_000)[:300_000]
    theirs = each(PARQUET, lambda read: by_hand(read(path), 512, rows))
    return Race(lambda: sheaf.Loader(sheaf.Dataset(path).take(rows), 512), theirs, in_order)


def drawn(columns, weights):
    """Systematic draws, as sheaf's are, in a random order."""
    ends, rng = np.cumsum(weights), np.random.default_rng(0)
    counts = np.diff((ends * (len(ends) / ends[-1]) + rng.random()).astype(np.int64), prepend=0)
    return gathered(columns, 512, rng.permutation(np.repeat(np.arange(len(ends)), counts)))


@row
def weighted(inputs):
    path = visits(inputs)

    def theirs():
        columns = arrays_of(path, DRAWN)
        return drawn(columns, columns["score"])

    return Race(lambda: sheaf.Loader(sheaf.Dataset(path, columns=DRAWN).weighted("score"), 512), theirs, means, 0.01)


@row
def balanced(inputs):
    path = visits(inputs)

    def theirs():
        columns = arrays_of(path, DRAWN)
        return drawn(columns, (1 / np.bincount(columns["label"])).take(columns["label"]))

    return Race(lambda: sheaf.Loader(sheaf.Dataset(path, columns=DRAWN).balanced("label"), 512), theirs, means, 0.01)


@row
def mix(inputs):
    paths, columns, counts = [visits(inputs), events(inputs)], ["user", "label"], [1_000_000, 250_000]

    def ours():
        parts = [sheaf.Dataset(path, columns=columns) for path in paths]
        return sheaf.Loader(sheaf.mix(parts, counts, rows=sum(counts)), 512, shuffle=True)

    def theirs():
        parts = [
            pl.read_parquet(path, columns=columns).sample(n, seed=0) for path, n in zip(paths, counts, strict=True)
        ]
        return shuffled(pl.concat(parts), 512)

    return Race(ours, theirs, means, 0.01)


@row
def map_numpy(inputs):
    path = events(inputs)

    def ours():
        data = sheaf.Dataset(path, columns=["id", "price", "weight"])
        data = data.map(lambda rows: {"price": np.log1p(rows["price"].to_numpy())}, "price")
        return sheaf.Loader(data, 512, shuffle=True)

    def theirs():
        columns = arrays_of(path, ["id", "price", "weight"])
        return gathered(columns | {"price": np.log1p(columns["price"])}, 512)

    return Race(ours, theirs)


@written("meters.parquet")
def meters(path, rng):
    meter, hour = np.divmod(np.arange(300 * 4000), 4000)
    kept = (rng.random(len(hour)) > 0.05) | (hour == 0) | (hour == 3999)
    moments = np.datetime64("2024-01-01", "us") + hour * np.timedelta64(1, "h")
    table = pa.table({"meter": meter, "time": moments, "load": rng.random(len(hour), np.float32)})
    pq.write_table(table.filter(kept), path)


@row
def every_calendar_split_time(inputs):
    path, cut = meters(inputs), datetime.datetime(2024, 5, 1)

    def ours():
        data = sheaf.Dataset(path, group_by="meter", order_by="time", every="1h").calendar(["hour", "weekday", "month"])
        return sheaf.Loader(data.split_time(cut)[0], 16, shuffle=True)

    def theirs():
        moment = pl.col("time")
        frame = pl.scan_parquet(path)
        grid = frame.group_by("meter").agg(start=moment.min(), end=moment.max())
        grid = grid.select("meter", time=pl.datetime_ranges("start", "end", "1h")).explode("time").filter(moment < cut)
        frame = grid.join(frame, on=["meter", "time"], how="left", maintain_order="left").with_columns(
            hour=moment.dt.hour().cast(pl.Int64),
            weekday=moment.dt.weekday().cast(pl.Int64) - 1,
            month=moment.dt.month().cast(pl.Int64),
            time=moment.cast(pl.Int64),
            load=pl.col("load").fill_null(0),
            real=pl.col("load").is_not_null(),
        )
        for batch in shuffled(frame.group_by("meter").agg(pl.all()).collect(), 16):
            batch["load_mask"], batch["time"] = batch.pop("real"), batch["time"].view("datetime64[us]")
            del batch["real_mask"]
            yield batch

    return Race(ours, theirs)
