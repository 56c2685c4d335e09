"""Token files, negatives and a collator of transformers."""

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import sheaf
import torch
import transformers
from baselines import permutation, spans
from harness import Race, row, written

from topics.text import wordpiece

BLOCK, END = 1024, 50_256


@written("ids.bin")
def token_file(path, rng):
    ids = rng.integers(END, size=50_000 * BLOCK, dtype="uint16")
    ids[rng.integers(len(ids), size=len(ids) // 300)] = END
    ids[-1] = END
    ids.tofile(path)


@written("ids.parquet")
def id_lists(path, rng):
    offsets = np.r_[0, np.cumsum(rng.integers(8, 128, 20_000))]
    ids = pa.ListArray.from_arrays(offsets, rng.integers(10, 10_000, offsets[-1], "int32"))
    pq.write_table(pa.table({"input_ids": ids, "label": rng.integers(2, size=20_000)}), path)


def totals(batches):
    sums = [(len(batch["input_ids"]), int(batch["input_ids"].sum())) for batch in batches]
    return {"rows and ids": np.sum(sums, 0)}


def blocks(inputs, **options):
    path = token_file(inputs)

    def mapped(gather):
        def epoch():
            ids = np.memmap(path, "uint16", "r")
            order = permutation(len(ids) // BLOCK)
            return ({"input_ids": gather(ids, order[span])} for span in spans(len(order), 32))

        return epoch

    def ours():
        return sheaf.Loader(sheaf.Dataset(path, format=f"tokens:uint16,block={BLOCK}"), 32, shuffle=True, **options)

    sliced = mapped(lambda ids, rows: np.stack([ids[at : at + BLOCK] for at in rows * BLOCK], dtype="int32"))
    indexed = mapped(lambda ids, rows: np.asarray(ids).reshape(-1, BLOCK)[rows].astype("int32"))
    return Race(ours, [sliced, indexed], totals)


@row
def token_blocks(inputs):
    return blocks(inputs)


@row
def token_blocks_streamed(inputs):
    return blocks(inputs, memory="32MiB")


@row
def token_documents(inputs):
    path = token_file(inputs)

    def theirs():
        ids = np.asarray(np.memmap(path, "uint16", "r"))
        ends = np.flatnonzero(ids == END) + 1
        starts, order = np.r_[0, ends[:-1]], permutation(len(ends))
        for span in spans(len(order), 32):
            rows = [ids[start:end] for start, end in zip(starts[order[span]], ends[order[span]], strict=True)]
            lengths = np.array([len(one) for one in rows])
            real = np.arange(lengths.max()) < lengths[:, None]
            padded = np.zeros(real.shape, "int32")
            padded[real] = np.concatenate(rows)
            yield {"input_ids": padded, "input_ids_mask": real}

    def ours():
        return sheaf.Loader(sheaf.Dataset(path, format=f"tokens:uint16,end={END}"), 32, shuffle=True)

    return Race(ours, theirs, totals)


def negatives(inputs, power, past):
    rng = np.random.default_rng(inputs.seed)
    columns = {"item": rng.zipf(1.2, 100_000) % 50_000}
    if past:
        columns["seen"] = rng.zipf(1.2, (100_000, past)) % 50_000
    data = sheaf.Dataset(columns).encode(list(columns), shared=True)
    coded, counts = data[:], np.array(data.vocabulary["item"].counts)
    transform = sheaf.Negatives("item", 64, power, "seen" if past else None)
    loader = sheaf.Loader(data, 1024, shuffle=True, transform=transform)
    # word2vec's table, in which each code stands as often as it should be drawn.
    table = np.repeat(np.arange(len(counts)), np.rint(counts**power * 20).astype(int))

    def draw(shape):
        return table[rng.integers(len(table), size=shape)] if power else rng.integers(len(counts), size=shape)

    def theirs():
        order = permutation(100_000)
        for span in spans(100_000, 1024):
            batch = {key: values[order[span]] for key, values in coded.items()}
            banned, drawn = np.column_stack(list(batch.values())), draw((len(batch["item"]), 64))
            rows, places = np.nonzero((drawn[:, :, None] == banned[:, None]).any(2))
            while len(rows):
                drawn[rows, places] = again = draw(len(rows))
                is_banned = (again[:, None] == banned[rows]).any(1)
                rows, places = rows[is_banned], places[is_banned]
            yield batch | {"item_negatives": drawn}

    def popularity(batches):
        return {"mean": np.mean([np.log(counts[batch["item_negatives"]]).mean() for batch in batches])}

    return Race(lambda: loader, theirs, popularity, rtol=0.02)


@row
def negatives_uniform(inputs):
    return negatives(inputs, 0, 0)


@row
def negatives_by_count(inputs):
    return negatives(inputs, 0.75, 0)


@row
def negatives_unseen(inputs):
    return negatives(inputs, 0.75, 20)


@row
def collate_with_padding(inputs):
    path = id_lists(inputs)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=wordpiece(inputs), pad_token="[PAD]")
    collator = transformers.DataCollatorWithPadding(tokenizer)

    def theirs():
        return torch.utils.data.DataLoader(datasets.Dataset(pq.read_table(path)), 32, True, collate_fn=collator)

    return Race(lambda: sheaf.Loader(path, 32, shuffle=True, collate=collator), theirs, totals)
