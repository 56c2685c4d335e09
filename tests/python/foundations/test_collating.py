"""collate, and GluonTS's pad_to_size, stack and batchify."""

import collections
import datetime
import itertools
import pickle
from collections import OrderedDict

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sheaf
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sheaf import BoundedSpec, Pad, Spec, collate
from vectors import assert_same, cases, check, decode


@pytest.mark.parametrize("case", cases("collate"))
def test_vector(case):
    check(case, lambda: getattr(sheaf, case["op"])(**decode(case["args"])))


def listed(batch):
    return sheaf.tree.map(lambda leaf: leaf.tolist() if hasattr(leaf, "tolist") else leaf, batch)


def test_nested_samples_are_padded_and_masked():
    batch = collate(
        [
            {"ids": [1, 2, 3], "user": {"age": 30, "name": "a"}, "xy": np.ones((1, 2), "float32"), "ok": True},
            {"user": {"name": None, "age": 2**62 + 3}, "ids": [4], "xy": np.zeros((0, 2), "float32"), "ok": False},
        ]
    )
    expected = {
        "ids": np.array([[1, 2, 3], [4, 0, 0]]),
        "ids_mask": np.array([[True] * 3, [True, False, False]]),
        "user": {"age": np.array([30, 2**62 + 3]), "name": ["a", None]},
        "xy": np.array([[[1, 1]], [[0, 0]]], "float32"),
        "xy_mask": np.array([[True], [False]]),
        "ok": np.array([True, False]),
    }
    assert_same(batch, expected)


INTS = st.lists(st.none() | st.integers(-9, 9), max_size=3)
SAMPLES = st.fixed_dictionaries(
    {
        "flat": st.none() | INTS,
        "deep": st.lists(st.none() | INTS, max_size=3),
        "events": st.lists(st.none() | st.fixed_dictionaries({"at": st.floats(0, 1), "tags": INTS}), max_size=2),
        "user": st.none() | st.fixed_dictionaries({"score": st.floats(0, 1), "words": st.lists(st.text(max_size=2))}),
    }
)
FULL = {"flat": [1], "deep": [[1]], "events": [{"at": 0.5, "tags": [1]}], "user": {"score": 0.5, "words": ["a"]}}
PADS = [None, Pad(side="left", fill=-1, lengths=True), Pad(fill="edge", max_length=2, keep="end", multiple_of=4)]


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.lists(SAMPLES, max_size=4), st.sampled_from(PADS))
def test_samples_give_the_batch_of_the_table_that_pyarrow_makes_of_them(samples, pad):
    samples = [*samples, FULL]
    assert_same(collate(samples, pad=pad), collate(pa.Table.from_pylist(samples), pad=pad), ordered=False)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x,
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=0)[::2],
        lambda x: x.astype(">i4"),
        torch.from_numpy,
        lambda x: torch.from_numpy(np.repeat(x, 2, axis=1))[:, ::2],
        lambda x: torch.from_numpy(np.concatenate([x, x + 1])).sub(1)[len(x) :],
        jnp.asarray,
    ],
)
def test_arrays_of_any_layout_agree_with_pad_sequence(make):
    arrays = [np.arange(length * 3, dtype="int32").reshape(length, 3) + 1 for length in (2, 0, 5, 1)]
    batch = collate([{"x": make(array)} for array in arrays], to="torch")
    expected = torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, arrays)), batch_first=True)
    torch.testing.assert_close(batch["x"], expected)
    assert batch["x_mask"].sum(1).tolist() == [2, 0, 5, 1]


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "uint16", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
)
@pytest.mark.parametrize("shape", [(), (3,), (2, 1, 3)])
def test_tensors_of_every_dtype_agree_with_torch_stack(dtype, shape):
    whole = torch.arange(3 * np.prod(shape, dtype=int)).reshape(3, *shape).to(getattr(torch, dtype))
    torch.testing.assert_close(collate(list(whole), to="torch"), whole)


def test_tensors_whose_memory_is_not_their_value():
    negated = torch.tensor([1 + 2j]).conj().imag
    tensors = [negated, torch.ones(1, requires_grad=True), torch.nn.Parameter(torch.ones(1)), torch.ones(()).expand(2)]
    assert collate(tensors).tolist() == [[-2, 0], [1, 0], [1, 0], [1, 1]]


def test_dtypes_widen_as_in_numpy():
    dtypes = ["bool", "uint8", "uint16", "uint32", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
    for a, b in itertools.product(dtypes, repeat=2):
        assert collate([np.ones(1, a), np.ones(2, b)]).dtype == np.promote_types(a, b)
    assert collate([[2**64 - 1], [1]]).tolist() == [[2**64 - 1], [1]]
    assert collate([np.array([]), np.array([2**62 + 3]), []]).tolist() == [[0], [2**62 + 3], [0]]
    assert collate([np.zeros((0, 2), "int8")]).dtype == "int8"


def test_bfloat16_is_kept():
    samples = [{"x": torch.tensor([1.5], dtype=torch.bfloat16), "y": [0.5]}]
    batch = collate(samples, spec={"y": Spec([1], "bfloat16")}, to="torch")
    assert (batch["x"].dtype, batch["y"].dtype, batch["x"].item()) == (torch.bfloat16, torch.bfloat16, 1.5)
    assert collate(samples, cast={"bfloat16": "float16"})["x"].dtype == "float16"


def test_other_leaves():
    noon = datetime.datetime(2020, 1, 1, 13, tzinfo=datetime.timezone(datetime.timedelta(hours=1)))
    sample = {"at": noon, "day": noon.date(), "raw": b"a", "words": np.array(["x"]), "n": np.int8(1), "r": range(2)}
    batch = collate([collections.UserDict(sample)], pad=Pad(mask=False))
    expected = {"at": np.array(["2020-01-01T12"], "M8[us]"), "day": np.array(["2020-01-01"], "M8[D]"), "raw": [b"a"]}
    assert_same(batch, expected | {"words": [["x"]], "n": np.int8([1]), "r": np.array([[0, 1]])})


@pytest.mark.parametrize("value", [2**62 + 3, 0.5, "a", [1, 2], {"a": 0.5}, ("a", {1: 2.5})])
def test_pandas_na_is_a_null_like_none(value):
    pad = {"x": Pad(fill=0)} if isinstance(value, int) else None
    assert repr(collate([{"x": pd.NA}, {"x": value}], pad=pad)) == repr(collate([{"x": None}, {"x": value}], pad=pad))
    assert collate([pd.NA, ("a",)]) == ([None, "a"],)


@pytest.mark.parametrize("nat", [pd.NaT, np.datetime64("NaT")])
@pytest.mark.parametrize("dtype", ["M8[D]", "M8[s]", "M8[ns]", "m8[us]"])
def test_nat_takes_the_dtype_of_the_times_beside_it(nat, dtype):
    times = np.array(["NaT", 7, "NaT", 8], dtype)
    np.testing.assert_array_equal(collate([nat, times[1], nat, times[3]]), times, strict=True)
    np.testing.assert_array_equal(collate([[nat, times[1]]], spec=Spec((None,), dtype))[0], times[:2], strict=True)
    counts = collate([times[1], nat], to="torch", cast={times.dtype.name: times.dtype.name})
    assert counts.tolist() == times[1:3].view("int64").tolist()
    with pytest.raises(TypeError, match="row 2"):
        collate([nat, times[1], np.datetime64(1, "ms")])


def test_a_spec_fixes_shapes_casts_and_checks():
    samples = [
        {"a": {"image": np.full((2, 2, 3), row)}, "flat": [1, 2, 3, 4], "any": np.ones((1, row))} for row in (1, 2)
    ]
    spec = {"a.image": BoundedSpec((2, 2, 3), "uint8", 0, 2), "flat": Spec((2, 2)), "any": Spec((None, None), "int8")}
    batch = collate(samples, spec=spec)
    assert sheaf.spec_of(batch, from_dim=1) == {
        "a": {"image": Spec((2, 2, 3), "uint8")},
        "flat": Spec((2, 2)),
        "any": Spec((1, 2), "int8"),
        "any_mask": Spec((1, 2), "bool"),
    }
    assert batch["any"].tolist() == [[[1, 0]], [[1, 1]]] and batch["flat"][1].tolist() == [[1, 2], [3, 4]]
    samples[1]["a"]["image"][1, 0, 2] = 3
    with pytest.raises(ValueError, match=r"column 'a.image', row 1: .* found 3 at position \[1, 0, 2\]"):
        collate(samples, spec=spec)


def test_containers_are_kept_as_default_collate_keeps_them():
    step = collections.namedtuple("Step", ["obs", "action"])
    samples = [(np.full(2, row), step({7: 0.5}, row), "text") for row in range(3)]
    theirs = listed(torch.utils.data.default_collate(samples))
    for spec in [None, sheaf.spec_of(samples[0])]:
        assert_same(listed(collate(samples, spec=spec)), (*theirs[:2], ["text"] * 3))
    assert listed(collate([({"x": [1]}, 0)])) == ({"x": [[1]], "x_mask": [[True]]}, [0])
    assert listed(collate([sheaf.tree.Namespace(x=[1])])) == sheaf.tree.Namespace(x=[[1]], x_mask=[[True]])
    assert collate([[(1, 2)], []]).tolist() == [[[1, 2]], [[0, 0]]]


@pytest.mark.parametrize("make", [lambda t: t, lambda t: t.to_batches()[0], lambda t: t.to_struct_array().chunk(0)])
def test_arrow_data_takes_a_spec_too(make):
    table = pa.table({"x": [[1, 2], [3, 4]]})
    assert_same(collate(make(table), spec={"x": Spec([2])}), {"x": np.float32([[1, 2], [3, 4]])})


def test_a_batch_shares_no_memory_with_its_samples():
    array = np.ones(4)
    collate([array], spec=Spec([4], "float64"))[:] = 0
    sheaf.stack([array], dtype=None)[:] = 0
    sheaf.pad_to_size(array, 1)[:] = 0
    assert array.tolist() == [1] * 4


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_collate_in_a_data_loader(workers):
    collate_fn = pickle.loads(pickle.dumps(sheaf.Collate(pad={"x": Pad(fill=-1, mask="real")}, to="torch")))
    samples = [{"x": torch.arange(length)} for length in (1, 2, 1)]
    loader = torch.utils.data.DataLoader(samples, 2, collate_fn=collate_fn, num_workers=workers)
    assert listed(list(loader)) == [
        {"x": [[0, -1], [0, 1]], "real": [[True, False], [True, True]]},
        {"x": [[0]], "real": [[True]]},
    ]


def test_stack_cuts_fractions_but_rejects_what_does_not_fit():
    assert sheaf.stack([torch.tensor([-0.5, 255.9])], "uint8", to="torch").tolist() == [[0, 255]]
    for value in [256.0, np.nan]:
        with pytest.raises(ValueError, match="column 'x', row 1: expected a value that fits uint8"):
            sheaf.batchify([{"x": np.zeros(1)}, {"x": np.array([value])}], "uint8")


@pytest.mark.parametrize("is_right_pad", [True, False])
def test_padding_agrees_with_numpy_over_many_rows_and_dtypes(is_right_pad):
    def widths(missing):
        return (0, missing) if is_right_pad else (missing, 0)

    many = np.arange(9000, dtype="int16").reshape(3000, 3)
    assert_same(sheaf.pad_to_size(many, 5, 1, is_right_pad), np.pad(many, [(0, 0), widths(2)]))
    rows = [np.arange(1, 1 + n, dtype=dtype) for n, dtype in [(3, "i2"), (0, "i2"), (200, "f4"), (1, "f4"), (2, "u1")]]
    expected = np.stack([np.pad(row.astype("f4"), widths(200 - len(row))) for row in rows])
    assert_same(sheaf.stack(rows, None, True, is_right_pad), expected)


def test_batchify_takes_any_mapping_and_any_keys():
    first = {1: np.ones(1), "1": "a", (2, 3): [np.ones(1), None]}
    second = collections.UserDict({(2, 3): ([2], [5]), "1": ["b"], "more": 0, 1: [0]})
    expected = {1: np.float32([[1], [0]]), "1": ["a", ["b"]], (2, 3): [np.float32([[1], [2]]), (None, [5])]}
    assert_same(sheaf.batchify([first, second]), expected)


CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: collate([]), ValueError, "at least one sample"),
        (lambda: collate({"x": [1]}), TypeError, "list of samples"),
        (lambda: collate([{"a": {"x": 1}}, {"a": {}}]), KeyError, "column 'a', row 1: expected the key 'x'"),
        (lambda: collate([{"x": 1}, {"x": 1, "y": 2}]), KeyError, "row 1: found the key 'y'"),
        (lambda: collate([{"x": [1]}, {"x": [2, "a"]}]), TypeError, "column 'x', row 1: expected a number"),
        (lambda: collate([{"x": [1]}, {"x": 2}]), ValueError, "column 'x', row 1: expected a list"),
        (lambda: collate([{"x": 1}, {"x": None}]), ValueError, "column 'x', row 1"),
        (lambda: collate([{"x": 1}, {"x": object()}]), TypeError, "column 'x', row 1: .* found object"),
        (lambda: collate([{"x": 2**70}]), ValueError, "column 'x', row 0"),
        (lambda: collate([{"x": np.ones(1, complex)}]), TypeError, "column 'x', row 0"),
        (lambda: collate([{"x": np.ones((1, 2))}, {"x": np.ones((1, 3))}]), ValueError, r"'x', row 1: .*\[1, 3\]"),
        (lambda: collate([{"x": [1], "x_mask": 1}]), ValueError, "x_mask"),
        (lambda: collate([{"ids": [1]}], spec={"id": Spec([1])}), KeyError, "did you mean 'ids'"),
        (lambda: collate([{"x": [1]}], spec={"x": "int8"}), TypeError, "expected a Spec"),
        (lambda: collate([(1, 2), (1,)]), KeyError, "row 1"),
        (lambda: collate([[1]], pad=Pad(jagged=True)), ValueError, "value_offsets"),
        (lambda: collate([CYCLE]), ValueError, "deeper than 64"),
        (lambda: collate([np.zeros(1 << 20)] * 1000), ValueError, "4 GiB"),
        (lambda: sheaf.stack([[], 1]), ValueError, "row 1: expected a list or tuple of 0 items"),
        (lambda: sheaf.batchify([{"x": 1}, [1]]), TypeError, "row 1: expected a dict, found list"),
        (lambda: sheaf.batchify([{"x": 1}, collections.defaultdict(int)]), KeyError, "column 'x', row 1"),
        (lambda: sheaf.batchify([{1: 1, "1": 2}, {"1": 5}]), KeyError, "column '1', row 1"),
        (lambda: sheaf.stack([CYCLE]), ValueError, "deeper than 64"),
        (lambda: sheaf.pad_to_size(np.ones(1), 2**70), ValueError, "4 GiB"),
        (lambda: sheaf.pad_to_size(np.ones(1), 1.5), TypeError, "size"),
    ],
)
def test_bad_input_is_an_error_that_names_the_place(call, error, message):
    with pytest.raises(error, match=message) as raised:
        call()
    assert isinstance(raised.value, sheaf.SheafError)


@pytest.mark.parametrize(
    "last",
    [
        {"y": 3, "x": np.array([], np.int32)},
        {"x": np.array([4, 5, 6], np.int32)[::2], "y": 3},
        {"x": np.array([2**40]), "y": 3},
        {"x": np.array([4], ">i4"), "y": 2.5},
        {"x": [4], "y": True},
    ],
)
def test_dicts_of_vectors_give_what_any_other_mapping_does(last):
    samples = [{"x": np.array([1, 2, 3], np.int32), "y": 1}, {"x": np.array([7], np.int32), "y": 2}, last]
    assert_same(sheaf.collate(samples), dict(sheaf.collate([OrderedDict(sample) for sample in samples])))


def test_a_dtype_matters_only_to_numbers():
    assert sheaf.stack(["a", "b"], dtype=object) == ["a", "b"]
    assert sheaf.batchify([{"a": "x"}], dtype=str) == {"a": ["x"]}
