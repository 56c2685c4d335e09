"""Converting and moving the arrays of a tree."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from sheaf import _native
from sheaf._arguments import holds_numbers
from sheaf._frameworks import dtype_name, is_array, numpy_dtype, target_of
from sheaf.errors import SheafTypeError
from sheaf.tree._walk import flatten, leaves, map_leaves

Result = TypeVar("Result")
Dtypes = Mapping[Any, Any] | Callable[[np.dtype[Any]], Any] | str | np.dtype[Any] | None


def default_dtype(dtype: Any) -> np.dtype[Any]:
    """The dtype to train in: int32 for int32 and int64, and float32 for bool, float16 and float32. float64 stays."""
    return numpy_dtype(_native.default_dtype(dtype))


def cast(tree: Any, dtypes: Dtypes = None, *, to: str = "numpy", device: Any = None) -> Any:
    """A new tree whose arrays are copies, in the framework `to` and on `device`. Other leaves stay as they are.

    `dtypes` is a dict whose keys are paths or dtypes, a function from an array's dtype to the one it should have, or
    one dtype for all. Floats may round; any other change of a value is an error.
    """
    found, treedef = flatten(tree)
    places = [place for place, leaf in enumerate(found) if holds_numbers(leaf)]
    all_names = treedef._names()
    arrays = [(all_names[place], found[place].dtype) for place in places]
    converter = _native.Arrays(str(to), device)
    for place, target in zip(places, _targets(arrays, dtypes), strict=True):
        leaf = found[place]
        if to == "torch" and _should_stay_in_torch(leaf, target):
            found[place] = leaf.to(device, getattr(sys.modules["torch"], target or dtype_name(leaf.dtype)), copy=True)
        else:
            found[place] = converter.cast(leaf, target, ".".join(all_names[place]))
    return treedef.unflatten(found)


def _targets(arrays: list[tuple[list[str], Any]], dtypes: Dtypes) -> list[str | None]:
    if isinstance(dtypes, Mapping):
        return _native.cast_targets(arrays, dict(dtypes))
    if callable(dtypes) and not isinstance(dtypes, type):
        chosen = [dtypes(numpy_dtype(dtype_name(dtype))) for _, dtype in arrays]
    else:
        chosen = [dtypes] * len(arrays)
    return [None if dtype is None else dtype_name(dtype) for dtype in chosen]


def _should_stay_in_torch(leaf: Any, target: str | None) -> bool:
    """A trip through main memory would cut a tensor's gradient, or take it off its device for nothing."""
    if target_of(leaf)[0] != "torch" or (leaf.is_cpu and not leaf.requires_grad):
        return False
    return target in (None, dtype_name(leaf.dtype)) or "float" in str(target)


def cast_inputs(
    dtypes: Dtypes = default_dtype,
    to: str = "torch",
    device: Any = None,
    caster: Callable[[Any], Any] | None = None,
    callback: Callable[[Any], object] | None = None,
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """A decorator that applies `cast` to a function's arguments, and shows its result to `callback`.

    Paths in `dtypes` begin with an argument's name. `caster`, if given, converts each array in place of `cast`.
    A method's `self`, and an argument with no array in it, are passed as they are.
    """
    for name, hook in [("caster", caster), ("callback", callback)]:
        if hook is not None and not callable(hook):
            raise SheafTypeError(f"{name} must be a function, found {type(hook).__name__}")

    def convert(arguments: dict[str, Any]) -> Any:
        if caster is None:
            return cast(arguments, dtypes, to=to, device=device)
        return map_leaves(lambda leaf: caster(leaf) if is_array(leaf) else leaf, arguments)

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        if not callable(function):
            raise SheafTypeError(f"expected a function, found {type(function).__name__}: write @cast_inputs()")
        signature = inspect.signature(function)

        @functools.wraps(function)
        def with_cast_inputs(*args: Any, **kwargs: Any) -> Result:
            call = signature.bind(*args, **kwargs)
            given = {name: value for name, value in call.arguments.items() if name not in ("self", "cls")}
            call.arguments.update(convert({name: value for name, value in given.items() if _has_array(value)}))
            result = function(*call.args, **call.kwargs)
            if callback is not None:
                callback(result)
            return result

        return with_cast_inputs

    return decorate


def _has_array(tree: Any) -> bool:
    return any(map(is_array, leaves(tree)))
