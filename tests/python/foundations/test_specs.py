"""Specs: their fields, the arrays made to them, validation, and schemas."""

import collections
import copy
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
import torch
from paths import KEPT
from sheaf import BoundedSpec, Spec
from sheaf.tree import Namespace
from vectors import cases, check, decode


def make(fields):
    return (BoundedSpec if fields["bounded"] else Spec)(**{key: fields[key] for key in fields.keys() - {"bounded"}})


def describe(spec):
    fields = {"bounded": spec.is_bounded, "shape": list(spec.shape), "dtype": spec.dtype_str}
    names = ["ndim", "numel", "is_discrete", "is_continuous", *(["minimum", "maximum"] if spec.is_bounded else [])]
    assert spec.dtype == np.dtype(spec.dtype_str)
    return fields | {name: getattr(spec, name) for name in names}


OPS = {
    "spec_new": lambda spec: describe(make(spec)),
    "spec_from_array": lambda **args: describe(Spec.from_array(**args)),
    "spec_replace": lambda spec, **args: describe(make(spec).replace(**args["with"])),
    "spec_equal": lambda a, b: make(a) == make(b) and hash(make(a)) == hash(make(b)),
    "spec_constant": lambda spec, **args: make(spec).constant(**args),
    "spec_zeros": lambda spec, **args: make(spec).zeros(**args),
    "spec_ones": lambda spec, **args: make(spec).ones(**args),
}


@pytest.mark.parametrize("case", cases("spec"))
def test_vector(case):
    check(case, lambda: OPS[case["op"]](**decode(case["args"])), ordered=False)


def test_a_spec_is_an_immutable_value():
    low = np.array([0.0, 0.1], "float32")
    spec = BoundedSpec((None, 2), torch.float32, low, 1)
    low[0] = spec.minimum[1] = -5
    assert spec.minimum.tolist() == [0, np.float32(0.1)]
    assert (spec.numel, repr(spec)) == (None, "BoundedSpec((None, 2), 'float32', [0. , 0.1], 1.)")
    assert {spec, pickle.loads(pickle.dumps(spec)), copy.deepcopy(spec)} == {spec}
    with pytest.raises(AttributeError):
        spec.shape = (1,)


def test_from_spec_drops_or_adds_bounds():
    assert Spec.from_spec(BoundedSpec([2], "int8")) == Spec([2], "int8")
    assert BoundedSpec.from_spec(Spec([2], "uint64")) == BoundedSpec([2], "uint64", 0, 2**64 - 1)
    assert BoundedSpec.from_spec(BoundedSpec([2], maximum=3)) == BoundedSpec([2], maximum=3)


@pytest.mark.parametrize("shape", [(), (3,)])
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("float32", 0, np.inf),
        ("float32", -np.inf, np.inf),
        ("float32", -3e38, 3e38),
        ("float64", -1.7e308, 1.7e308),
        ("float16", 65504, np.inf),
        ("float16", -np.inf, -1),
        ("float32", 5, 5),
        ("float64", 0.1, 0.1),
        ("int32", 5, 5),
        ("int64", -(2**63), 2**63 - 1),
        ("int64", 2**62, 2**62 + 1),
        ("uint64", 0, 2**64 - 1),
        ("uint8", 0, 255),
        ("bool", 0, 1),
    ],
)
def test_samples_are_finite_and_within_extreme_bounds(shape, dtype, low, high):
    spec = BoundedSpec(shape, dtype, low, high)
    samples = spec.sample([5000], seed=1)
    assert (samples.shape, samples.dtype) == ((5000, *shape), dtype)
    assert np.isfinite(samples).all() and (spec.minimum <= samples).all() and (samples <= spec.maximum).all()
    assert spec.contains(samples, from_dim=1) and spec.contains(samples[0]) and spec.contains(spec.sample())
    if spec.is_discrete and high - low < 256:
        assert set(samples.ravel().tolist()) == set(range(low, high + 1))
    elif low < 0 < high:
        assert 0.45 < (samples < 0).mean() < 0.55


def test_each_element_is_sampled_between_its_own_bounds():
    samples = BoundedSpec((2, 3), "int8", [[0], [10]], [11, 12, 13]).sample([2000], seed=0)
    assert samples.min(0).tolist() == [[0] * 3, [10] * 3] and samples.max(0).tolist() == [[11, 12, 13]] * 2


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_rand_and_randn(dtype):
    spec = Spec([20_000], dtype)
    uniform, normal = spec.rand(seed=1).astype("float64"), spec.randn(seed=1).astype("float64")
    assert uniform.min() >= 0 and uniform.max() < 1 and abs(uniform.mean() - 0.5) < 0.01
    assert abs(normal.mean()) < 0.03 and abs(normal.std() - 1) < 0.03
    assert (spec.rand(seed=1) == uniform).all() and (spec.rand(seed=2) != uniform).any()
    assert (spec.rand() != spec.rand()).any()


def test_arrays_go_to_any_framework():
    ones = Spec([2], "bfloat16").ones([3], to="torch")
    assert ones.dtype == torch.bfloat16 and ones.tolist() == [[1, 1]] * 3
    assert sheaf.spec_of({"a": [ones]}, from_dim=1) == {"a": [Spec([2], "bfloat16")]}
    assert Spec([2], "int64").sample(to="jax").dtype == "int32"


@pytest.mark.parametrize(
    ("spec", "good", "bad", "message"),
    [
        (Spec([2]), np.zeros(2, "f4"), np.zeros(2), r"expected float32\[2\], found float64\[2\]"),
        (Spec([None, 2]), torch.zeros(5, 2), torch.zeros(2), r"float32\[None, 2\], found float32\[2\]"),
        (BoundedSpec([2, 2]), np.ones((2, 2), "f4"), np.array([[0, 0], [2, 0]], "f4"), r"2.0 at position \[1, 0\]"),
        (BoundedSpec([], maximum=0.1), 0.1, np.float32("nan"), "from 0.0 to 0.1, found NaN"),
        (BoundedSpec([], "int64", 0, 2**62), 2**62, np.int64(2**62 + 1), str(2**62 + 1)),
        (BoundedSpec([2, None], "int8", 0, [[1], [5]]), [[1], [5, 5]], [[1, 2], []], r"found 2 at position \[0, 1\]"),
        (BoundedSpec([2, None], "i1", 0, [[1], [5]]), np.int8([[1], [5]]), np.int8([[5], [1]]), r"\[0, 0\]"),
        (Spec([2], "int8"), (1, 2.0), [1, 2.5], r"fits int8, found 2.5 at position \[1\]"),
        (Spec([2, 2]), [[1, 2], [3, 4]], [1, 2, 3, 4], "with 1 axes"),
        (Spec([None]), [], [1, None], "missing"),
        (Spec([None], str), ["a", "b"], [1], "expected values of str"),
    ],
)
def test_validation_says_what_is_wrong_and_where(spec, good, bad, message):
    assert spec.contains(good) and spec.validate(good) is good and not spec.contains(bad)
    with pytest.raises(sheaf.SheafError, match=message):
        spec.validate(bad)


def test_validating_a_tree_names_the_path():
    specs = {"obs": (Spec([]), BoundedSpec([2]))}
    sheaf.validate(specs, {"obs": (1.0, [0, 1])})
    with pytest.raises(ValueError, match=r"\['obs'\]\[1\]: .* found 3.0 at position \[1\]"):
        sheaf.validate(specs, {"obs": (1.0, [0, 3])})


NESTED = {
    "observation.state": BoundedSpec((2, 3), "float32", [-np.inf, 0.1, -3e38], [[np.inf], [1]]),
    "ids": BoundedSpec((None,), "uint64", 1, 2**64 - 1),
    "mixed": (Spec((), "bool"), [Spec((None, None, 2), "float16"), Spec((3, None), "str")], None, {}, ()),
    "numbered": {2: Spec((), "bytes"), -1: Spec((2,), "bfloat16")},
    "step": collections.namedtuple("Step", ["when", "day"])(Spec((), "datetime64[s]"), Spec((), "datetime64[D]")),
    "space": Namespace(wait=Spec((), "timedelta64[s]"), flag=BoundedSpec((), "bool", 1, 1)),
}


@pytest.mark.parametrize("specs", [NESTED, NESTED["ids"], NESTED["mixed"], [NESTED["space"]], NESTED["step"]])
def test_nothing_is_lost_through_a_parquet_file(specs, tmp_path):
    pq.write_table(sheaf.to_schema(specs).empty_table(), tmp_path / "specs.parquet")
    found = sheaf.from_schema(pq.read_schema(tmp_path / "specs.parquet"))
    assert found == specs and sheaf.tree.repr(found) == sheaf.tree.repr(specs)
    assert pickle.loads(pickle.dumps(found)) == specs


def test_the_specs_that_version_1_stored_still_open():
    assert sheaf.from_schema(pq.read_schema(KEPT / "specs-v1.parquet")) == NESTED


def test_any_schema_has_specs():
    schema = pa.schema(
        {
            "image": pa.fixed_shape_tensor(pa.uint8(), [2, 3]),
            "events": pa.large_list(pa.struct({"at": pa.timestamp("ms", "UTC"), "xy": pa.list_(pa.float32(), 2)})),
            "prices": pa.map_(pa.string(), pa.decimal128(5, 2)),
            "colour": pa.dictionary(pa.int8(), pa.string()),
        }
    )
    assert sheaf.from_schema(schema) == {
        "image": Spec((2, 3), "uint8"),
        "events": {"at": Spec((None,), "datetime64[ms]"), "xy": Spec((None, 2))},
        "prices": {"key": Spec((None,), "str"), "value": Spec((None,), "float64")},
        "colour": Spec((), "str"),
    }


def noted(text):
    return pa.schema([pa.field("x", pa.list_(pa.int8(), 2), metadata={"sheaf.spec": text})])


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: Spec([1.5]), TypeError),
        (lambda: Spec(None), TypeError),
        (lambda: Spec([2], "complex64"), TypeError),
        (lambda: BoundedSpec([None], minimum=[0, 0]), ValueError),
        (lambda: BoundedSpec([], "int8", 0.5), ValueError),
        (lambda: BoundedSpec([], "bool", 0, 2), ValueError),
        (lambda: BoundedSpec([], "str"), TypeError),
        (lambda: BoundedSpec([], minimum=None), TypeError),
        (lambda: Spec([None]).zeros(), ValueError),
        (lambda: Spec([], "int8").constant(300), ValueError),
        (lambda: Spec([], "int8").randn(), TypeError),
        (lambda: Spec([2**40, 2**40]).ones(), MemoryError),
        (lambda: Spec([]).sample(seed=-1), ValueError),
        (lambda: sheaf.to_schema({"a": 1}), TypeError),
        (lambda: sheaf.to_schema({1: Spec([]), "1": Spec([])}), ValueError),
        (lambda: sheaf.from_schema(pa.int8()), TypeError),
        (lambda: sheaf.from_schema(noted('{"version": 2}')), ValueError),
        (lambda: sheaf.from_schema(noted("{")), ValueError),
        (lambda: sheaf.from_schema(noted('{"version": 1, "bounds": [[[2], ["0"]], [[], ["1"]]]}')), ValueError),
    ],
)
def test_misuse_is_an_error_of_the_right_kind(call, error):
    with pytest.raises(error) as raised:
        call()
    assert isinstance(raised.value, sheaf.SheafError)


def test_a_sample_that_is_too_large_is_an_error_with_bounds_per_row():
    with pytest.raises(MemoryError, match="cannot be allocated"):
        BoundedSpec((3, 10**14), minimum=[[0], [1], [2]], maximum=5).sample()


def test_an_array_of_equal_bounds_acts_as_one_number():
    spec = BoundedSpec((2, 3), "int8", np.full((2, 3), 1), np.full(3, 5))
    assert spec.sample(4, seed=0).tolist() == BoundedSpec((2, 3), "int8", 1, 5).sample(4, seed=0).tolist()
    with pytest.raises(ValueError, match=r"from 1 to 5, found 6 at position \[1, 2\]"):
        spec.validate(np.array([[1, 2, 3], [4, 5, 6]], "int8"))
