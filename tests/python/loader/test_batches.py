"""Every kind of column as a batch, with every option of `Pad` and `cast`."""

import random
import warnings
from datetime import date, datetime, timedelta
from decimal import Decimal

import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
import torch
from model import assert_same, assert_same_batches, numbered, padded
from sheaf import Pad


def batch_of(table, **options):
    (batch,) = sheaf.Loader(table, 1000, **options)
    return batch


@pytest.fixture(params=["memory", "parquet"])
def stored(request, tmp_path):
    def store(table):
        if request.param == "memory":
            return table
        pq.write_table(table, tmp_path / "rows.parquet")
        return tmp_path / "rows.parquet"

    return store


def random_list(rng, depth):
    if rng.random() < 0.12:
        return None
    return [random_list(rng, depth - 1) for _ in range(rng.randrange(6))] if depth else rng.randrange(1, 100)


@pytest.mark.parametrize("seed", range(60))
def test_lists_equal_the_model(stored, seed):
    rng = random.Random(seed)
    depth, dtype = rng.choice([1, 1, 2, 3]), rng.choice(["int8", "int32", "uint16", "int64", "float32", "float64"])
    kind = pa.from_numpy_dtype(np.dtype(dtype))
    for _ in range(depth):
        kind = rng.choice([pa.list_, pa.large_list])(kind)
    rows = [random_list(rng, depth) for _ in range(rng.randrange(1, 40))]
    options = {
        "side": rng.choice(["left", "right"]),
        "fill": rng.choice([0, 101]),
        "keep": rng.choice(["start", "end"]),
    }
    options |= rng.choice(
        [{}, {"length": 3}, {"max_length": 2}, {"multiple_of": 4}, {"max_length": 3, "multiple_of": 2}]
    )
    target = rng.choice([dtype, "float64", "int16"])
    pad, source = Pad(lengths=True, **options), stored(pa.table({"x": pa.array(rows, kind)}))
    for batch in sheaf.Loader(source, 7, shuffle=True, pad=pad, cast={"x": target}, row_index="row"):
        chosen = [rows[row] for row in batch.pop("row")]
        values, mask = padded(chosen, target, depth, **options)
        most = options.get("length") or options.get("max_length") or 99
        lengths = np.array([min(len(row or []), most) for row in chosen])
        assert_same(batch, {"x": values, "x_mask": mask, "x_length": lengths})


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("odd", [[7, 8, 9], [7, None, 9], [7, 8], [7, 8, 9, 10], None])
def test_vectors_stored_as_lists_equal_the_model(stored, side, odd):
    rows = [[[10 * row + step + at for at in range(3)] for step in range(row % 4)] for row in range(12)]
    rows[7][1] = odd
    for batch in sheaf.Loader(stored(pa.table({"x": rows})), 3, shuffle=True, pad=Pad(side=side), row_index="row"):
        values, mask = padded([rows[row] for row in batch.pop("row")], "int64", 2, side=side)
        assert_same(batch, {"x": values, "x_mask": mask})


@pytest.mark.parametrize(("width", "expected"), [(1, [[1], [3]]), (2, [[1, 2], [3, 4]]), (3, [[1, 2, 0], [3, 4, 0]])])
def test_vectors_stored_as_lists_are_cut_and_padded(width, expected):
    assert batch_of({"x": [[[1, 2], [3, 4]]]}, pad=Pad(length=(None, width)))["x"].tolist() == [expected]


@pytest.mark.parametrize("turn", range(4))
def test_nulls_are_masked_in_every_rotation(stored, turn):
    rows = [None, [], [7, None], [1, 2, 3]]
    rows = rows[turn:] + rows[:turn]
    values, mask = padded(rows, "int64")
    assert_same(batch_of(stored(pa.table({"x": rows}))), {"x": values, "x_mask": mask})


def test_what_is_stored_under_a_null_struct_never_appears(stored):
    children = [pa.array([[1], [999, 999]]), pa.array([1.0, 999.0]), pa.array([1, 999]), pa.array(["a", "999"])]
    struct = pa.StructArray.from_arrays(children, ["list", "float", "int", "text"], mask=pa.array([False, True]))
    found = batch_of(stored(pa.table({"s": struct})), pad={"s.int": Pad(fill=-1)})["s"]
    expected = {"list": np.array([[1], [0]]), "list_mask": np.array([[True], [False]]), "float": np.array([1, np.nan])}
    assert_same(found, expected | {"int": np.array([1, -1]), "int_mask": np.array([True, False]), "text": ["a", None]})


def test_a_null_integer_names_its_location_and_the_fix(tmp_path):
    pq.write_table(pa.table({"n": [1, 2]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"n": [3, 4, None]}), tmp_path / "b.parquet")
    with pytest.raises(ValueError, match=r"b\.parquet.*'n'.*row 2.*Pad\(fill=0\)"):
        batch_of(tmp_path, shuffle=True, pad=Pad())


def test_values_come_bit_for_bit(stored):
    columns = {"i": np.int64(2**62 + 3), "d": np.float64(1 + 2**-40), "h": np.float16(0.1), "u": np.uint64(2**64 - 1)}
    table = {name: pa.array(np.full(3, value)) for name, value in columns.items()}
    lists = {f"{name}s": pa.ListArray.from_arrays([0, 0, 0, 3], values) for name, values in table.items()}
    first, second = sheaf.Loader(stored(pa.table(table | lists)), 2)
    for name, value in columns.items():
        assert_same(first[name], np.full(2, value))
        assert_same(first[f"{name}s"], np.zeros((2, 1), value.dtype))
        assert_same(second[f"{name}s"], np.full((1, 3), value))


def test_keys_and_ranks_do_not_depend_on_the_rows(stored):
    table = pa.table({"x": [[[1, 2]] * outer for outer in (2, 2, 0, 0, 5)]})
    shapes = [{key: value.shape for key, value in batch.items()} for batch in sheaf.Loader(stored(table), 2)]
    assert shapes == [{"x": shape, "x_mask": shape} for shape in [(2, 2, 2), (2, 1, 1), (1, 5, 2)]]


def test_a_sliced_table_gives_what_a_fresh_copy_does():
    kind = pa.struct({"ragged": pa.list_(pa.int32()), "fixed": pa.list_(pa.float32(), 2), "flag": pa.bool_()})
    rows = [{"ragged": [n] * (n % 4), "fixed": [n, -n], "flag": [True, None, False][n % 3]} for n in range(20)]
    sliced, fresh = pa.table({"s": pa.array(rows, kind)}).slice(3), pa.table({"s": pa.array(rows[3:], kind)})
    assert_same_batches(*(sheaf.Loader(table, 5, pad={"s.flag": Pad()}) for table in (sliced, fresh)))


def test_each_type_has_its_form(stored):
    table = {
        "flag": [True, False],
        "fixed": pa.array([[1, 2], [3, 4]], pa.list_(pa.int16(), 2)),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12.0).reshape(2, 2, 3)),
        "frames": pa.array([[[1, 2]], []], pa.list_(pa.list_(pa.int8(), 2))),
        "events": [[{"at": 1, "name": "a"}, {"at": 2, "name": None}], []],
        "map": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int32())),
        "time": pa.array([datetime(2024, 1, 2), datetime(1960, 1, 2)], pa.timestamp("ms")),
        "day": [date(2024, 1, 2), date(1960, 1, 2)],
        "span": pa.array([timedelta(seconds=1), timedelta(0)], pa.duration("us")),
        "price": [Decimal("1.25"), None],
        "bytes": [b"\0", None],
        "a.b": [1, 2],
    }
    one, two = np.array([[True], [False]]), np.array([[True, True], [False, False]])
    expected = {
        "flag": np.array([True, False]),
        "fixed": np.array([[1, 2], [3, 4]], "int16"),
        "tensor": np.arange(12.0).reshape(2, 2, 3),
        "frames": np.array([[[1, 2]], [[0, 0]]], "int8"),
        "frames_mask": one,
        "events": {"at": np.array([[1, 2], [0, 0]]), "at_mask": two, "name": [["a", None], []]},
        "map": {"key": [["k"], []], "value": np.array([[1], [0]], "int32"), "value_mask": one},
        "time": np.array(["2024-01-02", "1960-01-02"], "datetime64[ms]"),
        "day": np.array(["2024-01-02", "1960-01-02"], "datetime64[D]"),
        "span": np.array([1_000_000, 0], "timedelta64[us]"),
        "price": np.array([1.25, np.nan]),
        "bytes": [b"\0", None],
        "a.b": np.array([1, 2]),
    }
    assert_same(batch_of(stored(pa.table(table))), expected)


def test_list_views_are_lists():
    views = pa.ListViewArray.from_arrays([2, 0, 1], [1, 3, 0], [1, 2, 3])
    values, mask = padded(views.to_pylist(), "int64")
    assert_same(batch_of(pa.table({"x": views})), {"x": values, "x_mask": mask})


def test_edge_fill_repeats_the_nearest_real_value():
    table = pa.table({"x": [[1, 2], [], [None, 5, None, None, 8]]})
    batch = batch_of(table, pad=Pad(fill="edge"))
    assert batch["x"].tolist() == [[1, 2, 2, 2, 2], [0] * 5, [5, 5, 5, 8, 8]]
    assert_same(batch["x_mask"], padded(table["x"].to_pylist(), "int64")[1])
    assert batch_of(table, pad=Pad(fill="edge", side="left"))["x"][0].tolist() == [1, 1, 1, 1, 2]


def test_each_level_takes_its_own_size():
    batch = batch_of(pa.table({"x": [[[1, 2, 3], [4], [5]], [[6]]]}), pad=Pad(length=(2, None), max_length=(None, 2)))
    assert batch["x"].tolist() == [[[1, 2], [4, 0]], [[6, 0], [0, 0]]]


def test_masks_can_be_named_left_out_or_follow_nan():
    table = pa.table({"a": [[1]], "b": [[2]], "c": pa.array([[[np.nan, 3]]], pa.list_(pa.list_(pa.float32(), 2)))})
    batch = batch_of(table, pad={"a": Pad(mask="attention"), "c": Pad(mask_nan=True, fill=-1), "*": Pad(mask=False)})
    assert list(batch) == ["a", "attention", "b", "c", "c_mask"]
    assert (batch["c"].tolist(), batch["c_mask"].tolist()) == ([[[-1, 3]]], [[[False, True]]])


def test_a_jagged_column_is_flat():
    batch = batch_of(pa.table({"x": [[1, 2, 3], None, [], [4]]}), pad=Pad(jagged=True, max_length=2))
    assert_same(batch, {"x": np.array([1, 2, 4]), "x_offsets": np.array([0, 2, 2, 2, 3])})


def test_a_cast_goes_by_path_before_dtype_and_passes_masks_by():
    table = pa.table({"a": [[1]], "b": [2], "c": [True], "s": [{"d": 0.5}]})
    cast = {"int64": "int16", "a": "float32", "bool": "uint8", "s": np.float16}
    batch = batch_of(table, cast=cast, pad=Pad(lengths=True), row_index="row")
    dtypes = {"a": "float32", "a_mask": "bool", "a_length": "int16", "b": "int16", "c": "uint8", "row": "int16"}
    assert sheaf.tree.map(lambda array: array.dtype.name, batch) == dtypes | {"s": {"d": "float16"}}


@pytest.mark.parametrize(("value", "dtype"), [(300, "int8"), (-1, "uint64"), (0.5, "int32"), (np.nan, "int64")])
def test_a_value_that_does_not_fit_is_named(tmp_path, value, dtype):
    pq.write_table(pa.table({"x": [[0], [0], [1, value]]}), tmp_path / "rows.parquet")
    with pytest.raises(ValueError, match=rf"rows\.parquet.*'x'.*row 2.*{dtype}"):
        batch_of(tmp_path, cast={"x": dtype}, shuffle=True)


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"pad": {"xs": Pad()}}, KeyError, "did you mean 'x'"),
        ({"cast": {"idd": "int8"}}, KeyError, "did you mean 'id'"),
        ({"cast": {"id": "integer"}}, TypeError, "integer"),
        ({"cast": {"id": "bfloat16"}}, TypeError, "to='torch'"),
        ({"pad": Pad(fill=0.5)}, ValueError, "fill must fit int32"),
        ({"pad": Pad(mask="id")}, ValueError, "two arrays under the key 'id'"),
        ({"row_index": "x_mask"}, ValueError, "two arrays under the key 'x_mask'"),
        ({"pad": Pad(length=2**31)}, ValueError, "limit of 4 GiB"),
    ],
)
def test_a_bad_option_is_rejected_when_the_loader_is_built(options, kind, words):
    with pytest.raises(kind, match=words) as caught:
        sheaf.Loader(numbered([1]), 1, **options)
    assert isinstance(caught.value, sheaf.SheafError)


def test_arrays_are_aligned_writable_and_their_own():
    table = numbered([3, 0, 5] * 20)
    loader = sheaf.Loader(table, 4)
    expected = [sheaf.tree.map(np.copy, batch) for batch in loader]
    arrays = [array for batch in loader for array in batch.values()]
    assert all(array.ctypes.data % 64 == 0 and array.flags.c_contiguous for array in arrays)
    for mark, array in enumerate(arrays):
        array[...] = mark
    assert all((array == array.dtype.type(mark)).all() for mark, array in enumerate(arrays))
    assert_same_batches(loader, expected)
    assert table.equals(numbered([3, 0, 5] * 20))


def test_batches_outlive_their_loader():
    table = numbered([row % 9 for row in range(400)])
    with warnings.catch_warnings(action="error"):
        held = list(sheaf.Loader(table, 4, to="torch"))
    for batch in sheaf.Loader(table, 4, shuffle=True):
        batch["x"][...] = -1
    assert_same_batches([sheaf.tree.map(np.asarray, batch) for batch in held], sheaf.Loader(table, 4))


def test_torch_and_jax_get_times_as_integers_and_bfloat16():
    table = pa.table({"t": pa.array([5], pa.timestamp("s")), "x": [[1.5]]})
    for to, bfloat16, count in [("torch", torch.bfloat16, 5_000_000), ("jax", jax.numpy.bfloat16, 5)]:
        batch = batch_of(table, to=to, cast={"x": "bfloat16"})
        assert (batch["t"].tolist(), batch["x"].dtype, float(batch["x"][0, 0])) == ([count], bfloat16, 1.5)


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_times_as_integers_have_one_unit(unit):
    times = np.array(["1960-01-02T03:04:05", "2024-01-02"] * 40, f"datetime64[{unit}]")
    table = pa.table({"t": times, "spans": [[span] for span in times - times[0]]})
    batch = batch_of(table, to="torch")
    assert batch["t"].tolist() == times.astype("datetime64[us]").astype("int64").tolist()
    assert batch["spans"][:, 0].tolist() == (batch["t"] - batch["t"][0]).tolist()
    seconds = times.astype("datetime64[s]")
    assert batch_of(table.select(["t"]), to="jax")["t"].tolist() == seconds.astype("int64").tolist()
    np.testing.assert_array_equal(batch_of(table, cast={"t": "datetime64[s]"})["t"], seconds, strict=True)


def test_a_time_is_not_rounded_to_the_unit_of_integers():
    table = pa.table({"t": pa.array([1000, 1001], pa.timestamp("ns"))})
    with pytest.raises(ValueError, match=r"'t', row 1: .*cast={'datetime64\[ns\]': 'datetime64\[ns\]'}"):
        batch_of(table, to="torch")
    assert batch_of(table, to="torch", cast={"datetime64[ns]": "datetime64[ns]"})["t"].tolist() == [1000, 1001]


def test_whole_decimals_keep_every_digit(stored):
    def ids(*values):
        return stored(
            pa.table({"id": pa.array([[Decimal(value)] for value in values], pa.list_(pa.decimal128(38, 0)))})
        )

    assert batch_of(ids(2**53 + 1))["id"].tolist() == [[2**53 + 1]]
    with pytest.raises(ValueError, match=r"'id', row 1: .*spec={'id': Spec\(\(None,\), 'uint64'\)}"):
        batch_of(ids(1, 2**64 - 1))
    wide = sheaf.Dataset(ids(2**64 - 1), spec={"id": sheaf.Spec((None,), "uint64")})
    assert batch_of(wide)["id"].tolist() == [[2**64 - 1]]


def test_arrow_keeps_the_types_of_dates_times_and_bools():
    types = [
        pa.date32(),
        pa.date64(),
        pa.timestamp("ms", "Asia/Tokyo"),
        pa.time32("s"),
        pa.time64("us"),
        pa.duration("s"),
    ]
    table = pa.table({str(kind): pa.array([0, 0], kind) for kind in types} | {"flag": [True, False]})
    assert pa.table(batch_of(table, to="arrow")).cast(table.schema) == table
    assert batch_of(table, to="arrow").schema.types == table.schema.types
    days = batch_of({"days": [[date(2024, 1, 2)]]}, to="arrow")["days"]
    assert days.storage.to_pylist() == [[date(2024, 1, 2)]]


@pytest.mark.parametrize("pad", [None, Pad(side="left", length=4)])
def test_the_rows_of_a_dataset_collate_to_its_own_batch(pad):
    rows = {"ids": [[1, None, 3], [4]], "user": [{"x": [1.5]}, {"x": [2.5, 3.5]}], "n": [1, 2]}
    data = sheaf.Dataset(rows if pad else rows | {"nested": [[[1, 2], [3]], [[4]]]})
    assert_same(sheaf.Collate(pad=pad)([data[0], data[1]]), batch_of(data, pad=pad))


def test_jax_takes_the_memory_as_it_is_and_never_wraps(monkeypatch):
    given, device_put = [], jax.device_put
    monkeypatch.setattr(jax, "device_put", lambda array, device: given.append(array) or device_put(array, device))
    batch = batch_of(pa.table({"x": [[1.5] * 1000]}), to="jax")
    assert batch["x"].unsafe_buffer_pointer() == given[0][0].ctypes.data
    with pytest.raises(ValueError, match=r"'x'.*row 1.*int32"):
        batch_of(pa.table({"x": [1, 2**31]}), to="jax")


def test_arrow_gets_fixed_shape_tensors():
    table = pa.table({"x": [[1, 2], [3]], "s": [{"name": "a", "ok": True}] * 2, "j": [[1.5], []]})
    batch = batch_of(table, to="arrow", pad={"j": Pad(jagged=True)})
    batch.validate(full=True)
    assert batch["x"].type == pa.fixed_shape_tensor(pa.int64(), [2])
    assert batch["x"].to_numpy_ndarray().tolist() == [[1, 2], [3, 0]]
    assert batch["x_mask"].to_numpy_ndarray().tolist() == [[1, 1], [1, 0]]
    assert (batch["s"].to_pylist(), batch["j"].to_pylist()) == (table["s"].to_pylist(), [[1.5], []])


def test_indexing_a_dataset_pads_the_rows_chosen(stored):
    table = numbered([2, 0, 3, 1])
    data, rows = sheaf.Dataset(stored(table)), table["x"].to_pylist()
    for index in [slice(None, None, -2), [3, 3, -4], np.array([True, False, True, False]), slice(0, 0)]:
        chosen = np.arange(4)[index]
        values, mask = padded([rows[row] for row in chosen], "int32")
        assert_same(data[index], {"id": chosen, "x": values, "x_mask": mask})
    assert data[-2]["x"].tolist() == rows[2]
    with pytest.raises(IndexError):
        data[4]


def test_many_shuffled_scalars_keep_to_their_rows():
    rng, dtypes = np.random.default_rng(0), ["int8", "float16", "float32", "int64", "bool", "uint16", "datetime64[s]"]
    columns = {dtype: rng.integers(100, size=3000).astype(dtype) for dtype in dtypes}
    table = pa.table({"id": np.arange(3000), "wide": pa.array([[row] * 20 for row in range(3000)]), **columns})
    for batch in sheaf.Loader(pa.Table.from_batches(table.to_batches(700)), 256, shuffle=True):
        for name, values in columns.items():
            np.testing.assert_array_equal(batch[name], values[batch["id"]], strict=True)


def test_a_batch_that_is_shared_among_threads_is_padded_as_any_other():
    lengths = np.random.default_rng(0).integers(0, 40_000, 100)
    rows = [np.full(length, row + 1, np.int32) for row, length in enumerate(lengths)]
    (batch,) = sheaf.Loader({"x": rows}, 100, pad=sheaf.Pad(side="left", fill=-1), threads=3)
    real = np.arange(lengths.max())[::-1] < lengths[:, None]
    np.testing.assert_array_equal(batch["x"], np.where(real, np.arange(1, 101)[:, None], -1))


@pytest.mark.parametrize("kind", [pa.date32(), pa.time32("s")])
def test_a_fill_of_nat_converts_to_a_32_bit_arrow_type(kind):
    table = pa.table({"t": pa.array([7, None], pa.int32()).cast(kind)})
    batch = batch_of(table, pad={"t": Pad(fill=-(2**63))}, to="arrow")
    assert batch["t"].type == kind
    assert batch["t"].cast(pa.int32()).to_pylist() == [7, -(2**31)]


def test_the_error_for_a_null_category_suggests_no_real_code():
    rows = sheaf.Dataset({"c": ["a", None]})
    for read in (batch_of, lambda data: data[:]):
        with pytest.raises(ValueError, match=r"'c', row 1.*Vocabulary\(unknown=0\).*Pad\(fill=-1\)"):
            read(rows.encode("c"))
    assert batch_of(rows.encode("c", sheaf.Vocabulary(unknown=0)))["c"].tolist() == [1, 0]
    assert batch_of(rows.encode("c"), pad={"c": Pad(fill=-1)})["c"].tolist() == [0, -1]


def test_a_budget_of_numbers_may_exceed_32_bits():
    loader = sheaf.Loader({"size": [4e9, 4.5e9, 6e9, 7e9, 1e10 + 1]}, bucket="size", max_tokens=10**10 + 1)
    assert [batch["size"].tolist() for batch in loader] == [[4e9, 4.5e9], [6e9], [7e9], [1e10 + 1]]


def test_a_bucketed_number_under_a_null_struct_is_null():
    clips = pa.StructArray.from_arrays([pa.array([1.0, 9.0])], ["seconds"], mask=pa.array([False, True]))
    with pytest.raises(ValueError, match=r"row 1.*found a null"):
        list(sheaf.Loader(pa.table({"clip": clips}), bucket="clip.seconds", max_tokens=10))
