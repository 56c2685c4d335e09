"""The short ways for small batches, single rows and plain samples give what the general ones do."""

import copy
import os
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
import torch
from model import assert_same, assert_same_batches
from sheaf import Dataset, Loader, Pad, Spec, Vocabulary

ROWS = 700


def columns():
    rng = np.random.default_rng(0)
    return {
        "id": np.arange(ROWS),
        "x": rng.random((ROWS, 3), np.float32),
        "user": {"flag": rng.random(ROWS) < 0.5, "age": rng.integers(0, 99, ROWS, np.int16)},
        "name": [f"row {n}" for n in range(ROWS)],
    }


def rows_of(source, rows):
    """The same as a batch holds them, by NumPy."""
    return sheaf.tree.map(lambda column: np.array(column)[rows], source, is_leaf=list) | {
        "name": np.array(source["name"], object)[rows].tolist() if np.ndim(rows) else source["name"][rows]
    }


@pytest.mark.parametrize("size", [1, 3, 8])
@pytest.mark.parametrize("threads", [1, 3])
def test_small_batches_have_their_own_rows_in_memory_of_their_own(size, threads):
    source = columns()
    batches = list(Loader(source, size, shuffle=True, threads=threads, row_index="row"))
    order = next(iter(Loader(source, ROWS, shuffle=True)))["id"]
    parts = [order[start : start + size] for start in range(0, ROWS, size)]
    assert_same_batches(batches, [rows_of(source, rows) | {"row": rows} for rows in parts])
    arrays = [leaf for leaf in sheaf.tree.leaves(batches) if isinstance(leaf, np.ndarray)]
    assert all(array.ctypes.data % 64 == 0 for array in arrays)
    for mark, array in enumerate(arrays):
        array[...] = mark
    assert all((array == array.dtype.type(mark)).all() for mark, array in enumerate(arrays))


def test_small_batches_are_the_same_in_torch_and_arrow():
    expected = list(Loader(columns(), 3, shuffle=True))
    for to in ("torch", "arrow"):
        for found, batch in zip(Loader(columns(), 3, shuffle=True, to=to), expected, strict=True):
            x = found["x"].numpy() if to == "torch" else found["x"].to_numpy_ndarray()
            np.testing.assert_array_equal(x, batch["x"], strict=True)
            assert list(map(str, found["name"])) == batch["name"]


def test_a_fault_in_one_small_batch_spoils_no_other():
    batches, found = iter(Loader({"x": [None if n == 200 else n for n in range(400)]}, 1)), []
    for n in range(400):
        if n == 200:
            with pytest.raises(ValueError, match="row 200"):
                next(batches)
        else:
            found += next(batches)["x"].tolist()
    assert found == [n for n in range(400) if n != 200]


@pytest.mark.parametrize("count", [2, 9])
@pytest.mark.parametrize("cast", [None, {"int64": "int16", "float64": "float32"}])
def test_scalars_with_nulls_are_filled_masked_and_cast(count, cast):
    rng = np.random.default_rng(0)
    nulls = rng.random((count, ROWS)) < 0.3
    # What is stored under a null fits no narrower dtype.
    values = np.where(nulls, 2**40, rng.integers(0, 999, (count, ROWS)))
    table = pa.table({f"c{n}": pa.array(values[n], mask=nulls[n]) for n in range(count)})
    table = table.append_column("float", pa.array(values[0] / 2, mask=nulls[0]))
    pad = {f"c{n}": Pad(fill=-n) for n in range(count)}
    source = pa.concat_tables([table[:101], table[101:]])
    for batch in Loader(source, 100, shuffle=True, pad=pad, cast=cast, row_index="row"):
        rows = batch["row"]
        np.testing.assert_array_equal(batch["float"], np.where(nulls[0], np.nan, values[0] / 2)[rows])
        for n in range(count):
            np.testing.assert_array_equal(batch[f"c{n}"], np.where(nulls[n], -n, values[n])[rows])
            np.testing.assert_array_equal(batch[f"c{n}_mask"], ~nulls[n, rows], strict=True)


def test_rows_are_the_same_before_and_after_a_dataset_holds_them():
    source = columns() | {"time": np.arange(ROWS).astype("datetime64[ms]")}
    data = Dataset(source)
    for index in (5, -1, 0, [7, 7, 2], np.int32(9), np.arange(ROWS) % 9 == 0):
        found = data[index]
        assert_same(found, rows_of(source, index))
        found["x"][...] = -1
        assert_same(data[index], Dataset(source)[index])
    for index in (ROWS, -ROWS - 1):
        with pytest.raises(IndexError):
            data[index]
    assert_same(pickle.loads(pickle.dumps(data))[3], data[3])


def test_a_dataset_that_holds_its_rows_names_only_a_fault_that_is_asked_for(tmp_path):
    pq.write_table(pa.table({"x": [1, None, 3], "ids": [[1], [2], [3, 4]]}), tmp_path / "rows.parquet")
    data = Dataset(tmp_path / "rows.parquet")
    assert [data[row]["ids"].tolist() for row in (0, 2, 0)] == [[1], [3, 4], [1]]
    with pytest.raises(ValueError, match="found a null") as caught:
        data[1]
    assert (os.path.basename(caught.value.file), caught.value.row) == ("rows.parquet", 1)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy, np.asfortranarray, np.float64])
@pytest.mark.parametrize("side", [2, 200])
def test_samples_that_need_no_padding_are_stacked(convert, side):
    images = np.random.default_rng(0).random((9, side, side), np.float32)
    samples = [{"image": convert(image), "n": n, "half": n / 2, "odd": n % 2 == 1} for n, image in enumerate(images)]
    numbers = np.arange(9)
    expected = {"image": images, "n": numbers, "half": numbers / 2, "odd": numbers % 2 == 1}
    assert_same(sheaf.collate(samples, spec={"image": Spec((side, side))}), expected)
    with pytest.raises(ValueError, match="row 0"):
        sheaf.collate(samples, spec={"image": sheaf.BoundedSpec((side, side), minimum=2, maximum=3)})


def test_a_vocabulary_follows_changes_to_its_values():
    vocabulary = Vocabulary(["a", "b"], unknown=-1)
    assert (vocabulary.encode(["b", "c"]), vocabulary.size) == ([1, -1], 2)
    vocabulary.values.append("c")
    assert (vocabulary.encode(["b", "c"]), vocabulary.size) == ([1, 2], 3)
    vocabulary.values[1] = "d"
    vocabulary.reserved = 10
    for own in (vocabulary, copy.deepcopy(vocabulary), pickle.loads(pickle.dumps(vocabulary))):
        assert own.encode(["b", "d"]) == [-1, 11]


def test_a_structure_survives_a_pickle_and_keeps_its_order():
    tree = {"b": [1, None], "é": {2: 3, 1: 4}, "a": (sheaf.tree.Namespace(z=5, y=6),)}
    leaves, treedef = sheaf.tree.flatten(tree)
    copied = pickle.loads(pickle.dumps(treedef))
    assert (copied, hash(copied), leaves) == (treedef, hash(treedef), [6, 5, 1, 4, 3])
    assert repr(copied.unflatten(leaves)) == repr(treedef.unflatten(leaves)) == repr(tree)
