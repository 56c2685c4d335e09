"""Unpadded batches are collated in groups and from row-wise copies. Each must equal the rows that it names."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf

ROWS = 20_000


def scalars(columns):
    rng = np.random.default_rng(0)
    dtypes = ["int64", "float32", "bool", "int16", "float64", "uint8"]
    return {f"c{n}": rng.integers(0, 200, ROWS).astype(dtypes[n % 6]) for n in range(columns)}


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("columns", "size"), [(2, 64), (7, 100), (7, 512), (150, 16)])
def test_a_batch_is_its_rows_whatever_is_written_to_the_others(columns, size, shuffle):
    arrays = scalars(columns)
    table = pa.Table.from_batches(pa.table(arrays).to_batches(3001))
    loader = sheaf.Loader(table, size, shuffle=shuffle, row_index="row")
    for _ in range(2):
        seen = []
        for batch in loader:
            seen.append(batch.pop("row").copy())
            for name in [*arrays][:12]:
                assert batch[name].ctypes.data % 64 == 0
                np.testing.assert_array_equal(batch[name], arrays[name][seen[-1]], strict=True)
                batch[name][:] = 1
        np.testing.assert_array_equal(np.sort(np.concatenate(seen)), np.arange(ROWS))


def test_strings_that_differ_in_one_byte_or_in_length_stay_apart():
    words = ["", "\0", "\0\0", "é", "e", *("a" * n + end for n in (6, 7, 8, 15, 23, 29, 30, 31, 40) for end in "ab\0")]
    texts = [words[n] for n in np.random.default_rng(0).integers(0, len(words), 5000)]
    for batch in sheaf.Loader({"text": texts}, 200, shuffle=True, row_index="row"):
        assert batch["text"] == [texts[row] for row in batch["row"]]


@pytest.mark.parametrize("as_integer", [False, True])
@pytest.mark.parametrize("digits", [4, 9, 15, 18, 25, 38])
def test_decimals_of_every_width_are_the_nearest_floats(tmp_path, digits, as_integer):
    counts = [sign * int("7392856104" * 4) // 10 ** (40 - n) for n in range(1, digits + 1) for sign in (1, -1)]
    values = [Decimal(f"{count}e-3") for count in counts] + [None]
    table = pa.table({"x": pa.array(values, pa.decimal128(digits, 3))})
    pq.write_table(table, tmp_path / "a.parquet", store_decimal_as_integer=as_integer, use_dictionary=digits % 2 == 0)
    data = sheaf.Dataset(tmp_path / "a.parquet")
    assert pa.table(data)["x"].to_pylist() == values
    np.testing.assert_array_equal(data[:]["x"], [np.nan if value is None else float(value) for value in values])


@pytest.mark.parametrize("every", [3, 60, 5000])
def test_a_filter_of_any_density_keeps_just_its_rows(tmp_path, every):
    rng = np.random.default_rng(every)
    key = rng.integers(0, every, ROWS)
    lists = [[row] * (row % 3) for row in range(ROWS)]
    table = pa.table({"key": key, "id": np.arange(ROWS), "name": [f"n{row % 700}" for row in range(ROWS)], "x": lists})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=7000, data_page_size=4000)
    found = pa.table(sheaf.Dataset(tmp_path / "a.parquet", where="key = 1"))
    assert found.to_pydict() == table.filter(key == 1).to_pydict()
