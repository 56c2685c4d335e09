"""Collates 256 ragged samples with sheaf, with PyTorch's pad_sequence and with hand-vectorised NumPy."""

import numpy as np
import sheaf
import torch
from timing import compare
from torch.nn.utils.rnn import pad_sequence

SAMPLES = 256


def with_pad_sequence(samples):
    rows = [sample["x"] for sample in samples]
    if not isinstance(rows[0], torch.Tensor):
        rows = list(map(torch.from_numpy if isinstance(rows[0], np.ndarray) else torch.tensor, rows))
    padded = pad_sequence(rows, batch_first=True)
    lengths = torch.tensor([row.shape[0] for row in rows])
    return {"x": padded, "x_mask": torch.arange(padded.shape[1]) < lengths[:, None]}


def with_numpy(samples):
    rows = [sample["x"] for sample in samples]
    lengths = np.fromiter(map(len, rows), np.int32, len(rows))
    flat = np.concatenate(rows)
    mask = np.arange(lengths.max(), dtype=np.int32) < lengths[:, None]
    padded = np.zeros(mask.shape + flat.shape[1:], flat.dtype)
    padded[mask] = flat
    return {"x": padded, "x_mask": mask}


def race(job, rows):
    samples = [{"x": row} for row in rows]
    contestants = {"sheaf.collate": sheaf.collate, "pad_sequence and a mask": with_pad_sequence, "NumPy": with_numpy}
    for peer in (with_pad_sequence, with_numpy):
        for key, theirs in peer(samples).items():
            np.testing.assert_array_equal(sheaf.collate(samples)[key], theirs)
    compare(job, {name: lambda call=call: call(samples) for name, call in contestants.items()})


def main():
    torch.set_num_threads(1)
    random = np.random.default_rng(0)
    for longest in (32, 512):
        tokens = [random.integers(50_000, size=length) for length in random.integers(1, longest + 1, SAMPLES)]
        race(f"up to {longest} tokens, as arrays", tokens)
        race(f"up to {longest} tokens, as tensors", list(map(torch.from_numpy, tokens)))
        race(f"up to {longest} tokens, as lists", [row.tolist() for row in tokens])
    frames = [random.random((length, 16), np.float32) for length in random.integers(1, 129, SAMPLES)]
    race("up to 128 frames of 16 floats, as arrays", frames)


if __name__ == "__main__":
    main()
