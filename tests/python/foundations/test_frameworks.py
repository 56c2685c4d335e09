"""Arrays of every framework go in, and come out in the one that was asked for."""

import gc
import warnings

import jax
import ml_dtypes
import numpy as np
import pytest
import sheaf
import torch

NUMBERS = ["bool", "int8", "uint16", "int32", "uint64", "float16", "float64"]
TIMES = ["datetime64[D]", "datetime64[ns]", "timedelta64[s]"]


def through(array, to, **options):
    """The array after a trip through a replay buffer of one step."""
    replay = sheaf.ReplayBuffer({"x": sheaf.Spec(array.shape, array.dtype)}, 1, to=to, **options)
    replay.add({"x": array})
    return replay.sample(1)[0]["x"]


@pytest.mark.parametrize("dtype", [*NUMBERS, *TIMES, ml_dtypes.bfloat16])
def test_numpy_arrays_keep_their_dtype_in_any_layout(dtype):
    x = np.arange(12).astype(dtype).reshape(3, 4)
    unaligned = np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(3, 4)
    layouts = [x, x.T, x[::-1, ::2], x[:0], x[1, 1], np.broadcast_to(x[0], (2, 4)), unaligned]
    for layout in layouts:
        found = sheaf.getitem(layout, ...)
        np.testing.assert_array_equal(found, np.asarray(layout), strict=True)
        assert found.flags.writeable
        assert found.ctypes.data % 64 == 0


@pytest.mark.parametrize(("dtype", "native"), [(">i4", "int32"), (">f8", "float64"), (">M8[h]", "datetime64[s]")])
def test_other_byte_orders_and_coarse_times_keep_their_values(dtype, native):
    x = np.arange(3).astype(dtype)
    np.testing.assert_array_equal(sheaf.getitem(x, ...), x.astype(native), strict=True)


@pytest.mark.parametrize(
    "x", [np.array(["a"]), np.array([1j]), np.array([None]), np.ma.array([1], mask=True), [10**30]]
)
def test_what_is_no_array_of_numbers_is_rejected(x):
    with pytest.raises(sheaf.SheafError):
        sheaf.getitem(x, 0)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.bfloat16, torch.float32])
def test_torch_tensors_come_back_as_torch_tensors(dtype):
    x = torch.arange(6).reshape(2, 3).to(dtype).requires_grad_(dtype.is_floating_point).T
    with warnings.catch_warnings(action="error"):
        found = sheaf.getitem(x, torch.tensor([2, 0]))
    torch.testing.assert_close(found, x[[2, 0]], rtol=0, atol=0)


def test_jax_arrays_come_back_as_jax_arrays():
    found = sheaf.getitem(jax.numpy.arange(4, dtype="bfloat16"), np.s_[::-2])
    assert isinstance(found, jax.Array)
    assert (found.dtype, found.tolist()) == (ml_dtypes.bfloat16, [3, 1])


def test_torch_gets_times_as_integers():
    assert through(np.array([5], "datetime64[ms]"), "torch").tolist() == [[5]]


def test_jax_never_wraps_an_integer():
    assert through(np.array([2**31 - 1]), "jax", device="cpu").tolist() == [[2**31 - 1]]
    with pytest.raises(sheaf.errors.SheafValueError, match=r"'x'.*int32.*2147483648.*x64"):
        through(np.array([2**31]), "jax")
    with jax.enable_x64(True):
        assert through(np.array([2**62]), "jax").tolist() == [[2**62]]


def test_arrow_gets_a_column_of_tensors():
    x = np.arange(6).reshape(2, 3)
    np.testing.assert_array_equal(through(x, "arrow").to_numpy_ndarray(), x[None])


@pytest.mark.parametrize(("to", "device"), [("tf", None), ("numpy", "cuda"), ("torch", "abacus"), ("jax", "abacus")])
def test_an_unknown_framework_or_device_is_rejected(to, device):
    with pytest.raises(sheaf.errors.SheafValueError, match=device or to):
        through(np.zeros(1), to, device=device)


def test_memory_is_not_used_again_while_a_view_of_it_lives():
    view = sheaf.getitem(np.arange(100), ...)[10:]
    gc.collect()
    others = [sheaf.getitem(np.zeros(100, int), ...) for _ in range(20)]
    np.testing.assert_array_equal(view, np.arange(10, 100))
    assert not any(np.shares_memory(view, other) for other in others)
