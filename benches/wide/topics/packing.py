"""Buckets and packing."""

import bisect
import collections

import numpy as np
import pyarrow.parquet as pq
import sheaf
from baselines import Lists, permutation, spans
from harness import Race, again, row
from made_up import prompts, tokens


def by_length(path):
    lists = Lists.of(pq.read_table(path)["input_ids"])
    return lists, np.argsort(lists.lengths * np.random.default_rng(0).uniform(0.97, 1.03, len(lists.lengths)))


def in_random_order(lists, batches):
    for number in permutation(len(batches)):
        yield dict(zip(["input_ids", "input_ids_mask"], lists.padded(batches[number]), strict=True))


@row
def buckets(inputs):
    path = tokens(inputs)

    def theirs():
        lists, order = by_length(path)
        return in_random_order(lists, [order[span] for span in spans(len(order), 32)])

    return Race(lambda: sheaf.Loader(path, 32, bucket="input_ids", shuffle=True), theirs)


@row
def token_budget(inputs):
    path = tokens(inputs)

    def theirs():
        lists, order = by_length(path)
        longest, batches, end = np.maximum.accumulate(lists.lengths[order]), [], len(order)
        while end:
            start = max(0, end - 8192 // longest[end - 1])
            batches.append(order[start:end])
            end = start
        return in_random_order(lists, batches)

    return Race(lambda: sheaf.Loader(path, bucket="input_ids", max_tokens=8192, shuffle=True), theirs)


def best_fit(lengths, capacity):
    """Best fit decreasing: the rows of each pack."""
    packs, rooms, with_room = [], [], collections.defaultdict(list)
    order = np.argsort(-lengths, kind="stable")
    for index, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
        at = bisect.bisect_left(rooms, length)
        if at == len(rooms):
            room, pack = capacity, []
            packs.append(pack)
        else:
            room = rooms[at]
            pack = with_room[room].pop()
            if not with_room[room]:
                del rooms[at]
        pack.append(index)
        if not with_room[room - length]:
            bisect.insort(rooms, room - length)
        with_room[room - length].append(pack)
    return packs


def packed_tokens(batches):
    """The tokens at each position within a segment, which do not depend on how the rows were packed."""
    sums, rows = np.zeros(2048), 0
    for batch in batches:
        sums += np.bincount(batch["position_ids"].reshape(-1), batch["input_ids"].reshape(-1), 2048)
        rows += batch["input_ids_mask"].sum() + batch["segment_lengths"].sum()
    return {"sums": sums, "tokens": rows}


@row
def pack_best_fit(inputs):
    path, length = prompts(inputs), 2048

    def theirs():
        lists = Lists.of(pq.read_table(path)["input_ids"])
        packs, places = best_fit(lists.lengths, length), np.arange(8 * length)
        order = permutation(len(packs)).tolist()
        for span in spans(len(order), 8):
            mine = [packs[number] for number in order[span]]
            rows, counts = np.concatenate(mine), np.array([len(pack) for pack in mine])
            lengths, real = lists.lengths[rows], np.arange(counts.max()) < counts[:, None]
            segment_lengths = np.zeros(real.shape, np.int64)
            segment_lengths[real] = lengths
            mask = places[:length] < segment_lengths.sum(1)[:, None]
            within = places[: lengths.sum()] - np.repeat(np.cumsum(lengths) - lengths, lengths)
            ids, segments, positions = np.zeros((3, *mask.shape), np.int32)
            ids[mask] = lists.values.take(np.repeat(lists.starts[rows], lengths) + within)
            segments[mask], positions[mask] = np.repeat(np.nonzero(real)[1] + 1, lengths), within
            batch = {"input_ids": ids, "input_ids_mask": mask, "segment_lengths": segment_lengths}
            yield batch | {"segment_ids": segments, "position_ids": positions}

    return again(Race(lambda: sheaf.Loader(path, 8, pack=sheaf.Pack(length), shuffle=True), theirs, packed_tokens))
