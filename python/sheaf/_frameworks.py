"""Framework-specific code for NumPy, PyTorch, JAX and pyarrow, called by the native module."""

import importlib
import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Literal, TypeGuard

import numpy as np

from sheaf._types import Array, Device, DType, NumpyArray, NumpyDType
from sheaf.errors import SheafTypeError, SheafValueError

if TYPE_CHECKING:
    import pyarrow
    import torch

Converter = Callable[[NumpyArray], Array]

_NUMPY = (np.ndarray, np.generic)

# Maps NumPy's coarse time units to an Arrow unit that represents them exactly.
_FINER_TIMES = {
    **{f"datetime64[{unit}]": "datetime64[D]" for unit in "YMW"},
    **{f"datetime64[{unit}]": "datetime64[s]" for unit in "hm"},
    **{f"timedelta64[{unit}]": "timedelta64[s]" for unit in "WDhm"},
}


def require(package: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise SheafValueError(f"{purpose} needs the {package} package: {error}") from error


def is_instance(value: object, package: str, name: str) -> bool:
    """Like `isinstance`, without importing `package`: if it is not imported, no value can belong to it."""
    return isinstance(value, getattr(sys.modules.get(package), name, ()))


def pandas_na() -> object:
    """Returns `pandas.NA`, or None if pandas is not imported."""
    return getattr(sys.modules.get("pandas"), "NA", None)


def is_array(value: object) -> TypeGuard[Array]:
    return isinstance(value, _NUMPY) or target_of(value)[0] != "numpy"


def holds_numbers(value: object) -> bool:
    """Whether `value` is an array of any framework, excluding arrays of strings or objects."""
    return is_array(value) and getattr(value.dtype, "kind", "f") not in "OSUT"


def target_of(value: Array) -> tuple[Literal["numpy", "torch", "jax"], Device | None]:
    """Returns the `to` and `device` options that produce arrays like `value`."""
    if is_instance(value, "torch", "Tensor"):
        return "torch", value.device
    if is_instance(value, "jax", "Array"):
        return "jax", None
    return "numpy", None


def dtype_name(dtype: DType | None) -> str:
    if is_instance(dtype, "torch", "dtype"):
        return str(dtype).removeprefix("torch.")
    if dtype is None or (isinstance(dtype, str) and dtype == "bfloat16"):
        return str(dtype)
    try:
        return str(np.dtype(dtype).name)  # type: ignore[arg-type]  # PyTorch's dtypes have returned above.
    except (TypeError, ValueError, SyntaxError) as error:
        raise SheafTypeError(f"{dtype!r} is not a dtype, such as int64 or float32") from error


def numpy_dtype(name: str) -> NumpyDType:
    kind = require("ml_dtypes", "bfloat16 in NumPy").bfloat16 if name == "bfloat16" else name
    dtype: NumpyDType = np.dtype(kind)
    return dtype


def to_contiguous(value: Array) -> tuple[NumpyArray, str]:
    """Returns an aligned, C-contiguous array in native byte order, and the name of its logical dtype."""
    if is_instance(value, "torch", "Tensor"):
        return _from_torch(value)
    if is_instance(value, "numpy.ma", "MaskedArray") and np.ma.is_masked(value):
        raise SheafValueError("expected an array with no masked values: fill them with numpy.ma.filled")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise SheafValueError(f"expected an array with rows of equal length: {error}") from error
    except (TypeError, RuntimeError) as error:
        raise SheafTypeError(f"expected an array of numbers, found {type(value).__name__}: {error}") from error
    dtype = array.dtype
    if dtype.kind == "O" and array.size and all(isinstance(item, int) for item in array.flat):
        raise SheafValueError("expected integers in an integer dtype, found larger ones or an array of objects")
    if dtype.kind not in "biufmM" and dtype.name != "bfloat16":
        found = f"an array of {dtype}" if array.ndim else type(value).__name__
        raise SheafTypeError(f"expected an array of numbers, found {found}")
    name = dtype.name
    if name in _FINER_TIMES:
        name = _FINER_TIMES[name]
        dtype = np.dtype(name)
    return np.require(array, dtype if dtype.isnative else dtype.newbyteorder(), ("C", "A")), name


def _from_torch(tensor: "torch.Tensor") -> tuple[NumpyArray, str]:
    name = dtype_name(tensor.dtype)
    try:
        bits = tensor.detach().view(sys.modules["torch"].int16) if name == "bfloat16" else tensor
        array = bits.numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise SheafTypeError(f"expected a dense tensor of numbers: {error}") from error
    return (array if array.flags.c_contiguous and array.flags.aligned else array.copy()), name


def torch_device(device: Device | None) -> "torch.device":
    """Returns the `torch.device`, after checking that it is usable."""
    package = require("torch", "to='torch'")
    try:
        found: torch.device = package.device("cpu" if device is None else device)
        if found.type != "cpu":
            package.empty(0, device=found)
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise SheafValueError(f"PyTorch cannot use the device {device!r}: {error}") from error
    return found


def torch_converter(device: Device | None) -> Converter:
    target = torch_device(device)
    from_numpy: Converter = sys.modules["torch"].from_numpy
    if target.type == "cpu":
        return from_numpy
    if target.type == "cuda":
        # PyTorch does not reuse pinned memory until the copy from it has finished.
        return lambda array: from_numpy(array).pin_memory().to(target, non_blocking=True)
    return lambda array: from_numpy(array).to(target)


def torch_bfloat16_converter(device: Device | None) -> Converter:
    """The converter takes the raw bits as int16, because NumPy has no bfloat16."""
    convert = torch_converter(device)
    bfloat16 = sys.modules["torch"].bfloat16
    return lambda bits: convert(bits).view(bfloat16)


def jax_converter(device: Device | None) -> Converter:
    """`device` is a device, a sharding, or a string such as "cpu" or "gpu:1"."""
    jax = require("jax", "to='jax'")
    if isinstance(device, str):
        platform, _, number = device.partition(":")
        try:
            device = jax.local_devices(backend=platform)[int(number or 0)]
        except (RuntimeError, ValueError, IndexError) as error:
            raise SheafValueError(f"JAX cannot use the device {device!r}: {error}") from error
    elif not isinstance(device, (type(None), jax.Device, jax.sharding.Sharding)):
        raise SheafTypeError(f"device must be a JAX device, a sharding or a name, found {type(device).__name__}")
    return lambda array: jax.device_put(array, device)


def jax_narrows() -> bool:
    return not sys.modules["jax"].config.jax_enable_x64


def arrow_converter() -> Converter:
    """The converter turns an array with two or more axes into a fixed-shape tensor column."""
    pa = require("pyarrow", "to='arrow'")

    def convert(array: NumpyArray) -> Array:
        if array.dtype.name == "bfloat16":
            raise SheafTypeError("Arrow has no bfloat16: use to='torch' or to='jax'")
        values = pa.array(array.reshape(-1))
        if array.ndim < 2:
            return values if array.ndim else values[0]
        kind = pa.fixed_shape_tensor(values.type, array.shape[1:])
        rows = pa.Array.from_buffers(kind.storage_type, len(array), [None], children=[values])
        return pa.ExtensionArray.from_storage(kind, rows)

    return convert


def record_batch(schema: object, array: object, purpose: str = "to='arrow'") -> "pyarrow.RecordBatch":
    """Imports a record batch from the two capsules of the Arrow PyCapsule interface."""
    exported = SimpleNamespace(__arrow_c_array__=lambda requested_schema=None: (schema, array))
    return require("pyarrow", purpose).record_batch(exported)


class BatchSlices:
    """Slices a record batch lazily, which costs half as much as creating hundreds of slices at once."""

    def __init__(self, batch: "pyarrow.RecordBatch", rows: int) -> None:
        self._slice = batch.slice
        self._rows = rows

    def __getitem__(self, number: int) -> "pyarrow.RecordBatch":
        return self._slice(number * self._rows, self._rows)
