"""What is compared: a summary makes a dict of arrays from a contestant's batches."""

import numpy as np
import pyarrow as pa

WEIGHTS = np.random.default_rng(0).integers(0, 2**63, (5, 1 << 16), dtype=np.uint64) * np.uint64(2) + np.uint64(1)


def flat(batch, prefix=""):
    """A batch of any framework as NumPy arrays and Python lists, by path."""
    if isinstance(batch, pa.RecordBatch):
        return {name: arrow_to_numpy(batch[name]) for name in batch.schema.names}
    found = {}
    for key, value in batch.items():
        if isinstance(value, dict):
            found |= flat(value, f"{prefix}{key}.")
        else:
            found[prefix + key] = value if isinstance(value, list) else np.asarray(value)
    return found


def arrow_to_numpy(array):
    if isinstance(array, pa.FixedShapeTensorArray):
        return array.to_numpy_ndarray()
    if pa.types.is_fixed_size_list(array.type):
        return array.flatten().to_numpy().reshape(len(array), -1)
    return array.to_numpy(zero_copy_only=False)


def row_hashes(values):
    """A number for each row, which zeros at the end of an axis do not change."""
    if isinstance(values, list):
        return np.array([hash(tuple(v) if isinstance(v, list) else v) for v in values], np.int64).view(np.uint64)
    if values.dtype.kind == "f":
        # As float32, so that the last bit of a parsed or divided float64 plays no part.
        values = np.where(np.isnan(values), np.float32(-1e30), values.astype(np.float32) + np.float32(0)).view(np.int32)
    elif values.dtype.kind == "M":
        values = values.astype("datetime64[us]")
    values = values.astype(np.int64).view(np.uint64)
    while values.ndim > 1:
        values = values @ WEIGHTS[values.ndim - 1, : values.shape[-1]]
    return values


def in_order(batches):
    """The keys, and a hash of each row over all of them."""
    keys, rows = [], []
    for batch in map(flat, batches):
        keys = sorted(batch)
        rows.append(sum(row_hashes(batch[key]) * weight for key, weight in zip(keys, WEIGHTS[0], strict=False)))
    return {"keys": np.array(keys), "rows": np.concatenate(rows)}


def any_order(batches):
    found = in_order(batches)
    return found | {"rows": np.sort(found["rows"])}


def values(batches):
    """Every value, with the rows in the order of `id` if there is one."""
    held = [flat(batch) for batch in batches]
    found = {key: np.concatenate([batch[key] for batch in held]) for key in held[0]}
    order = np.argsort(found["id"]) if "id" in found else slice(None)
    return {key: value[order] for key, value in found.items()}


def thumbnails(batches):
    """The mean of each image's 4 by 4 parts, since decoders and filters differ by a level or two."""

    def shrink(batch):
        rows, channels, height, width = batch["image"].shape
        parts = batch["image"].reshape(rows, channels, 4, height // 4, 4, width // 4)
        return batch | {"image": parts.mean((3, 5))}

    return values(map(shrink, batches))


def means(batches):
    """The number of rows and each column's mean, for random draws."""
    found = values(batches)
    return {"rows": len(next(iter(found.values())))} | {key: value.mean() for key, value in found.items()}


def only(batches):
    """The values of the one batch, whatever their shapes."""
    (batch,) = batches
    return flat(batch)
