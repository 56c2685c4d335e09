"""Casts the arrays of a tree, and moves them between frameworks and devices."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import TypeVar

from sheaf import _native
from sheaf._frameworks import dtype_name, is_array, numpy_dtype, target_of
from sheaf._types import Array, Casts, Device, DType, Framework, NumpyDType, Tree
from sheaf.errors import SheafTypeError
from sheaf.tree._walk import leaf_names, leaves, map_leaves

Result = TypeVar("Result")
Dtypes = Casts | Callable[[NumpyDType], DType | None] | DType | None


def default_dtype(dtype: DType) -> NumpyDType:
    """Returns the default training dtype for an input dtype.

    int32 and int64 map to int32. bool, float16 and float32 map to float32. float64 is unchanged.

    Args:
        dtype: One of the dtypes above. Any other raises an error.
    """
    return numpy_dtype(_native.default_dtype(dtype))


def cast(tree: object, dtypes: Dtypes = None, *, to: Framework = "numpy", device: Device | None = None) -> Tree:
    """Returns a tree with each array copied to another dtype, framework or device. Other leaves are unchanged.

    Floats may be rounded; any other change of value raises an error. A cast from one PyTorch tensor to another keeps
    the gradient.

    Args:
        tree: An array, or nested containers of arrays.
        dtypes: A dict from paths or source dtypes to target dtypes, a function from an array's dtype to its target
            dtype, or one dtype for all arrays.
        to: The framework of the returned arrays.
        device: The PyTorch or JAX device to put the arrays on.

    Examples:
        >>> sheaf.cast({"x": np.array([1, 2]), "name": "a"}, {"int64": "float32"})
        {'x': array([1., 2.], dtype=float32), 'name': 'a'}
    """
    return _native.cast_tree(tree, dtypes, str(to), device)


def choose_dtypes(tree: object, found: list[Array], positions: list[int], dtypes: Dtypes) -> list[str | None]:
    """Returns the target dtype of each leaf at `positions`. Called by the native module."""
    if isinstance(dtypes, Mapping):
        names = leaf_names(_native.flatten(tree, None)[1].containers())
        arrays = [(names[position], found[position].dtype) for position in positions]
        return _native.cast_targets(arrays, dtypes)  # type: ignore[arg-type]  # NumPy accepts a dict as a dtype.
    if callable(dtypes) and not isinstance(dtypes, type):
        chosen = [dtypes(numpy_dtype(dtype_name(found[position].dtype))) for position in positions]
        return [None if dtype is None else dtype_name(dtype) for dtype in chosen]
    return [dtype_name(dtypes)] * len(positions) if positions else []


def cast_in_torch(leaf: Array, target: str | None, device: Device | None) -> Array | None:
    """Casts in PyTorch if a host copy would detach the gradient or needlessly leave the device. Otherwise None."""
    if target_of(leaf)[0] != "torch" or (leaf.is_cpu and not leaf.requires_grad):
        return None
    if target not in (None, dtype_name(leaf.dtype)) and "float" not in str(target):
        return None
    return leaf.to(device, leaf.dtype if target is None else getattr(sys.modules["torch"], target), copy=True)


def cast_inputs(
    dtypes: Dtypes = default_dtype,
    to: Framework = "torch",
    device: Device | None = None,
    caster: Callable[[Array], object] | None = None,
    callback: Callable[[Tree], object] | None = None,
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """A decorator that applies `cast` to a function's arguments.

    A method's `self`, and arguments that contain no array, are passed through unchanged.

    Args:
        dtypes: As in `cast`. A path starts with the argument's name.
        to: The framework of the arrays that the function receives.
        device: The PyTorch or JAX device to put the arrays on.
        caster: A function that converts each array, used instead of `cast`.
        callback: A function that is called with each result.
    """
    for name, hook in [("caster", caster), ("callback", callback)]:
        if hook is not None and not callable(hook):
            raise SheafTypeError(f"{name} must be a function, found {type(hook).__name__}")

    def convert(arguments: dict[str, object]) -> Tree:
        if caster is None:
            return cast(arguments, dtypes, to=to, device=device)
        return map_leaves(lambda leaf: caster(leaf) if is_array(leaf) else leaf, arguments)

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        if not callable(function):
            raise SheafTypeError(f"expected a function, found {type(function).__name__}: write @cast_inputs()")
        signature = inspect.signature(function)

        @functools.wraps(function)
        def with_cast_inputs(*args: object, **kwargs: object) -> Result:
            call = signature.bind(*args, **kwargs)
            with_arrays = {
                name: value
                for name, value in call.arguments.items()
                if name not in ("self", "cls") and _has_array(value)
            }
            call.arguments.update(convert(with_arrays))
            result = function(*call.args, **call.kwargs)
            if callback is not None:
                callback(result)
            return result

        return with_cast_inputs

    return decorate


def _has_array(tree: object) -> bool:
    return any(map(is_array, leaves(tree)))
