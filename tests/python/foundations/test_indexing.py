import collections
import math
import pickle

import numpy as np
import pytest
import sheaf
import vectors
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays


@pytest.mark.parametrize("case", vectors.cases("index"))
def test_index_vectors(case):
    args = {name: (vectors.decode_index if name == "index" else vectors.decode)(v) for name, v in case["args"].items()}
    if case["op"] == "cond_take":
        vectors.check(case, lambda: dict(zip(["values", "indices"], sheaf.cond_take(**args), strict=True)))
    else:
        vectors.check(case, lambda: getattr(sheaf, case["op"])(**args))


@pytest.mark.parametrize("case", vectors.cases("tree", "buffer_capacity", "buffer_index", "buffer_set"))
def test_buffer_vectors(case):
    def call():
        args = case["args"]
        buffer = sheaf.Buffer(vectors.decode(args["buffer"]))
        if case["op"] == "buffer_capacity":
            return buffer.capacity
        if case["op"] == "buffer_index":
            return buffer[vectors.decode_index(args["index"])]
        buffer[vectors.decode_index(args["index"])] = vectors.decode(args["data"])
        return buffer[()]

    vectors.check(case, call)


def random_item(rng, sizes):
    """An item for the axes of `sizes`, usually a valid one, and how many axes it takes."""
    size = sizes[0] if sizes else 2
    end = lambda: [None, int(rng.integers(-7, 8))][rng.integers(2)]  # noqa: E731
    match rng.integers(8):
        case 0:
            return int(rng.integers(-size - 1, size + 1)), 1
        case 1 | 2:
            return slice(end(), end(), [None, -3, -1, 1, 2][rng.integers(5)]), 1
        case 3:
            return [None, ..., True, False][rng.integers(4)], 0
        case 4:
            axes = rng.integers(1, 3)
            return rng.random(sizes[:axes]) < 0.6, axes
    shape = [(), (1,), (2,), (3, 1), (1, 2), (0,)][rng.integers(6)]
    return rng.integers(-size, max(size, 1), shape).astype(["i1", "i4", "i8"][rng.integers(3)]), 1


def test_random_indices_agree_with_numpy():
    rng, outcomes = np.random.default_rng(0), collections.Counter()
    for _ in range(6000):
        shape = tuple(int(size) for size in rng.choice(5, rng.integers(5), p=[0.04, 0.12, 0.28, 0.28, 0.28]))
        x = np.arange(math.prod(shape)).astype(["u1", "f2", "i4", "f8"][rng.integers(4)]).reshape(shape)
        index, axis = (), 0
        for _ in range(rng.integers(len(shape) + 2)):
            item, taken = random_item(rng, shape[axis:])
            index, axis = (*index, item), axis + taken
        try:
            expected = np.asarray(x[index])
        except IndexError:
            outcomes["rejected"] += 1
            with pytest.raises(sheaf.errors.SheafIndexError):
                sheaf.getitem(x, index)
            continue
        outcomes["full" if expected.size else "empty"] += 1
        np.testing.assert_array_equal(sheaf.getitem(x, index), expected, strict=True, err_msg=f"{shape} {index}")
        value_shape = [size if rng.random() < 0.7 else 1 for size in expected.shape[rng.integers(expected.ndim + 1) :]]
        value = rng.integers(100, size=value_shape).astype(x.dtype)
        written = x.copy()
        written[index] = value
        np.testing.assert_array_equal(sheaf.setitem(x, index, value), written, strict=True, err_msg=f"{shape} {index}")
    assert min(outcomes[kind] for kind in ["rejected", "full", "empty"]) > 500


@settings(derandomize=True, database=None, deadline=None)
@given(st.data(), arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=12))
def test_cond_take_agrees_with_numpy(data, shape):
    x, mask = data.draw(arrays.arrays(np.int16, shape)), data.draw(arrays.arrays(bool, shape))
    vectors.assert_same(sheaf.cond_take(x, mask), (x[mask], np.flatnonzero(mask)))


@pytest.mark.parametrize(("dtype", "width"), [("u1", 1), ("u1", 3), ("f4", 1), ("f8", 2), ("i2", 999), ("f4", 9000)])
def test_rows_of_any_width_agree_with_numpy(dtype, width):
    rng = np.random.default_rng(0)
    x = rng.integers(250, size=(1_200_000 // (width * np.dtype(dtype).itemsize), width)).astype(dtype)
    rows = rng.integers(len(x), size=len(x) + 7)
    for index in [rows, -rows[:5000], np.s_[::-3], (rows[:5000], slice(1, None)), (slice(9000), [0, -1, 0])]:
        np.testing.assert_array_equal(sheaf.getitem(x, index), x[index], strict=True)
    for bound in [0, 3, 240, 250]:
        values, positions = sheaf.cond_take(x, x < bound)
        np.testing.assert_array_equal(values, x[x < bound], strict=True)
        np.testing.assert_array_equal(positions, np.flatnonzero(x < bound))


def test_results_that_are_made_in_parallel_agree_with_numpy():
    x = np.arange(2_200_000)
    rows = np.random.default_rng(0).permutation(len(x) // 50)
    np.testing.assert_array_equal(sheaf.getitem(x.reshape(-1, 50), rows), x.reshape(-1, 50)[rows])
    np.testing.assert_array_equal(sheaf.cond_take(x, x % 1000 > 0)[0], x[x % 1000 > 0])


def test_long_selections_agree_with_numpy():
    x = np.random.default_rng(0).random((700, 9, 5))
    for index in [np.s_[::-1, ::2], np.s_[:, [3, 1], ::2], np.s_[..., 1], x > 0.5, np.s_[5:600]]:
        np.testing.assert_array_equal(sheaf.getitem(x, index), x[index])
        for value in [7.0, np.arange(x[index].shape[-1], dtype=float)]:
            written = x.copy()
            written[index] = value
            np.testing.assert_array_equal(sheaf.setitem(x, index, value), written)


@pytest.mark.parametrize(
    "index",
    [[], [2, 0], [True, False, True], range(2), ((0, 1), (1, 0)), np.uint8(1), np.s_[-(10**30) : 10**30 : 10**30]],
    ids=repr,
)
def test_python_forms_of_an_index(index):
    x = np.arange(6).reshape(3, 2)
    np.testing.assert_array_equal(sheaf.getitem(x, index), x[index], strict=True)


@pytest.mark.parametrize("index", ["a", 1.0, 10**30, [10**30], [[0], [0, 1]], np.uint64([2**63]), {}, (None,) * 70])
def test_a_bad_index_is_an_index_error(index):
    with pytest.raises(sheaf.errors.SheafIndexError):
        sheaf.getitem(np.arange(3), index)


def test_a_selection_that_no_memory_holds_is_rejected():
    rows = np.zeros(10**5, int)
    with pytest.raises(sheaf.errors.SheafMemoryError):
        sheaf.getitem(np.zeros((1, 1, 1, 1)), np.ix_(rows, rows, rows, rows))


def test_results_never_share_memory_with_the_input():
    x = np.arange(64)
    for result in [sheaf.getitem(x, np.s_[:]), sheaf.setitem(x, 0, 9), sheaf.cond_take(x, x >= 0)[0]]:
        result[:] = -1
    np.testing.assert_array_equal(x, np.arange(64))


@pytest.mark.parametrize("value", [1.5, 300, np.nan])
def test_a_value_that_would_change_is_rejected(value):
    with pytest.raises(sheaf.errors.SheafValueError, match="uint8"):
        sheaf.setitem(np.zeros(2, np.uint8), 0, value)


Pair = collections.namedtuple("Pair", "first second")


def test_trees_keep_their_structure():
    x = {"z": np.arange(3), "a": Pair(np.arange(3.0), [7, 8, 9]), "none": None}
    last_two = {"z": np.array([1, 2]), "a": Pair(np.array([1.0, 2.0]), np.array([8, 9])), "none": None}
    vectors.assert_same(sheaf.getitem(x, np.s_[1:]), last_two)
    vectors.assert_same(sheaf.cond_take(x, [False, True, True]), (last_two, np.array([1, 2])))
    assert sheaf.setitem(x, 0, 5)["a"].second.tolist() == [5, 8, 9]
    written = sheaf.setitem(x, np.s_[:2], {"z": [4, 5], "a": Pair(0.5, 0), "none": None})
    assert [leaf.tolist() for leaf in sheaf.tree.leaves(written)] == [[0.5, 0.5, 2], [0, 0, 9], [4, 5, 2]]


def test_an_error_in_a_tree_names_the_path_and_the_shape():
    x = {"long": np.zeros(9), "in": {"short": np.zeros((2, 4))}}
    with pytest.raises(IndexError, match=r"\['in'\]\['short'\]: index 5 .* \[2, 4\]"):
        sheaf.getitem(x, 5)
    with pytest.raises(sheaf.errors.SheafTypeError, match=r"\['name'\]: .* found str"):
        sheaf.getitem(x | {"name": "text"}, 0)


def test_a_buffer_owns_its_memory():
    source = np.arange(4)
    buffer = sheaf.Buffer({"x": source})
    source[0] = 9
    before = buffer[:]
    before["x"][1] = 9
    buffer[2] = {"x": np.int8(-1)}
    assert (source.tolist(), before["x"].tolist()) == ([9, 1, 2, 3], [0, 9, 2, 3])
    assert pickle.loads(pickle.dumps(buffer))[:]["x"].tolist() == [0, 1, -1, 3]


@pytest.mark.parametrize(
    ("rest", "error"),
    [
        ({"z": {"n": np.array(300)}}, ValueError),
        ({"z": {"n": np.ones(5)}}, ValueError),
        ({"z": {"other": np.array(1)}}, KeyError),
        ({"z": np.array(1)}, TypeError),
        ({"z": {"n": "text"}}, TypeError),
    ],
)
def test_a_buffer_write_is_all_or_nothing(rest, error):
    buffer = sheaf.Buffer.zeros({"a": sheaf.Spec((2,)), "z": {"n": sheaf.Spec((), "int8")}}, 3)
    with pytest.raises(error, match="z") as raised:
        buffer[:2] = {"a": np.ones(2)} | rest
    assert isinstance(raised.value, sheaf.SheafError)
    vectors.assert_same(buffer[:], {"a": np.zeros((3, 2), np.float32), "z": {"n": np.zeros(3, np.int8)}})


@pytest.mark.parametrize(("shape", "capacity"), [((None,), 3), ((), -1), ((), 1.5), ((1000,), 10**15), ((), 10**30)])
def test_zeros_rejects_what_cannot_be_allocated(shape, capacity):
    with pytest.raises(sheaf.SheafError):
        sheaf.Buffer.zeros({"x": sheaf.Spec(shape)}, capacity)
