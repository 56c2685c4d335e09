"""Arrow files, and data in memory."""

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import sheaf
from baselines import by_hand, gathered, permutation, shuffled, shuffled_epoch
from harness import Race, again, row, written
from made_up import events, million, prompts, token_table
from summaries import any_order, in_order

datasets.disable_progress_bars()


def mapped(path):
    return pa.ipc.open_file(pa.memory_map(path)).read_all()


@written("events.arrow")
def events_arrow(path, rng):
    pa.feather.write_feather(million(rng), path, compression="uncompressed")


@written("events.feather")
def events_feather(path, rng):
    pa.feather.write_feather(million(rng), path)


@written("saved_dataset")
def saved_dataset(path, rng):
    datasets.Dataset(token_table(rng, 128_000, 128), fingerprint="tokens").save_to_disk(path)


@row
def ipc_plain(inputs):
    return shuffled_epoch(events_arrow(inputs), 512, [mapped])


@row
def ipc_lz4(inputs):
    return shuffled_epoch(events_feather(inputs), 512, [mapped, pl.read_ipc])


@row
def hugging_face(inputs):
    path = saved_dataset(inputs)
    return Race(
        lambda: sheaf.Loader(datasets.load_from_disk(path), 64, shuffle=True),
        lambda: shuffled(datasets.load_from_disk(path).data.table, 64),
    )


@row
def hugging_face_indices(inputs):
    path = saved_dataset(inputs)
    order = permutation(128_000)[:100_000]
    return Race(
        lambda: sheaf.Loader(datasets.load_from_disk(path).select(order, keep_in_memory=True), 64),
        lambda: by_hand(datasets.load_from_disk(path).select(order, keep_in_memory=True).data.table, 64, order),
        in_order,
    )


@row
def memory_pandas(inputs):
    frame = pd.read_parquet(events(inputs))
    return Race(
        lambda: sheaf.Loader(frame, 512, shuffle=True),
        lambda: gathered({name: frame[name].to_numpy() for name in frame}, 512),
    )


@row
def memory_polars(inputs):
    frame = pl.read_parquet(events(inputs)).rechunk()
    return Race(
        lambda: sheaf.Loader(frame, 512, shuffle=True),
        lambda: gathered({column.name: column.to_numpy() for column in frame}, 512),
    )


@row
def memory_numpy(inputs):
    rng = np.random.default_rng(inputs.seed)
    arrays = {"x": rng.random((600_000, 64), np.float32), "y": rng.integers(0, 10, 600_000)}
    return again(Race(lambda: sheaf.Loader(arrays, 256, shuffle=True), lambda: gathered(arrays, 256)))


@row
def memory_numpy_images(inputs):
    rng = np.random.default_rng(inputs.seed)
    arrays = {"x": rng.integers(0, 256, (50_000, 3, 32, 32), np.uint8), "y": rng.integers(0, 10, 50_000)}

    def summary(batches):
        return any_order(batch | {"x": batch["x"].reshape(len(batch["y"]), -1).view(np.int64)} for batch in batches)

    return again(Race(lambda: sheaf.Loader(arrays, 128, shuffle=True), lambda: gathered(arrays, 128), summary), 3)


@row
def memory_python_lists(inputs):
    lists = pq.read_table(prompts(inputs)).to_pydict()
    return Race(lambda: sheaf.Loader(lists, 64, shuffle=True), lambda: shuffled(pa.table(lists), 64))
