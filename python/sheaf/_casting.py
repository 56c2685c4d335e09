"""Converting and moving the arrays of a tree."""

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
    """The dtype to train in: int32 for int32 and int64, and float32 for bool, float16 and float32. float64 stays.

    Args:
        dtype: One of those. Any other is an error.
    """
    return numpy_dtype(_native.default_dtype(dtype))


def cast(tree: object, dtypes: Dtypes = None, *, to: Framework = "numpy", device: Device | None = None) -> Tree:
    """A new tree whose arrays are copies, in other dtypes or another framework. Other leaves stay as they are.

    Floats may round; any other change of a value is an error. A PyTorch tensor that stays one keeps its gradient.

    Args:
        tree: An array, or nested containers of them.
        dtypes: A dict whose keys are paths or dtypes, a function from an array's dtype to the one it should have, or
            one dtype for all.
        to: The framework whose arrays it gives.
        device: The device of PyTorch or JAX that they go to.

    Examples:
        >>> sheaf.cast({"x": np.array([1, 2]), "name": "a"}, {"int64": "float32"})
        {'x': array([1., 2.], dtype=float32), 'name': 'a'}
    """
    return _native.cast_tree(tree, dtypes, str(to), device)


def choose_dtypes(tree: object, found: list[Array], places: list[int], dtypes: Dtypes) -> list[str | None]:
    """The dtype that each leaf at `places` is to have. The native module asks."""
    if isinstance(dtypes, Mapping):
        names = leaf_names(_native.flatten(tree, None)[1].containers())
        arrays = [(names[place], found[place].dtype) for place in places]
        return _native.cast_targets(arrays, dtypes)  # type: ignore[arg-type]  # To NumPy a dict is a dtype too.
    if callable(dtypes) and not isinstance(dtypes, type):
        chosen = [dtypes(numpy_dtype(dtype_name(found[place].dtype))) for place in places]
        return [None if dtype is None else dtype_name(dtype) for dtype in chosen]
    return [dtype_name(dtypes)] * len(places) if places else []


def cast_in_torch(leaf: Array, target: str | None, device: Device | None) -> Array | None:
    """None unless a trip through main memory would cut a tensor's gradient, or take it off its device for nothing."""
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

    A method's `self`, and an argument with no array in it, are passed as they are.

    Args:
        dtypes: As for `cast`. A path begins with an argument's name.
        to: The framework whose arrays the function gets.
        device: The device of PyTorch or JAX that they go to.
        caster: Converts each array in place of `cast`.
        callback: Is shown each result.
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
