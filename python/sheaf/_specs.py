"""Descriptions of arrays: a shape, a dtype and perhaps bounds."""

import math
import secrets
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from sheaf import _native
from sheaf._arguments import holds_numbers, integer, unsigned
from sheaf._frameworks import _require, dtype_name, is_array, numpy_dtype
from sheaf.errors import SheafError, SheafTypeError, SheafValueError
from sheaf.tree._walk import map_naming_paths

Shape = Iterable[int | None] | int
Dims = Iterable[int] | int | None


class Spec:
    """The shape and dtype of an array. `None` in the shape is an axis of any size.

    The dtypes `"str"` and `"bytes"` describe strings. Specs are immutable, hashable and picklable. A nested spec is a
    tree of specs.
    """

    __slots__ = ("_core",)
    _core: _native.CoreSpec

    def __init__(self, shape: Shape, dtype: Any = "float32") -> None:
        object.__setattr__(self, "_core", _native.CoreSpec(_shape(shape), _element_name(dtype), None))

    @classmethod
    def from_spec(cls, spec: Any) -> "Spec":
        """A spec of this class with the shape and dtype of `spec`."""
        return cls(*_shape_and_dtype(spec))

    @staticmethod
    def from_array(x: Any, from_dim: int = 0) -> "Spec":
        """The plain spec of an array, with the shape `x.shape[from_dim:]`."""
        try:
            shape, dtype = _shape_and_dtype(x if is_array(x) else np.asarray(x))
        except ValueError as error:
            raise SheafValueError(f"expected an array with rows of equal length: {error}") from error
        return Spec(shape[integer(from_dim, "from_dim") :], dtype)

    @property
    def shape(self) -> tuple[int | None, ...]:
        return tuple(self._core.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self.dtype_str)

    @property
    def dtype_str(self) -> str:
        return self._core.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> int | None:
        """The number of elements, or None if an axis is ragged."""
        return None if None in self.shape else math.prod(size or 0 for size in self.shape)

    @property
    def is_continuous(self) -> bool:
        """Whether the dtype is a floating-point one."""
        return self._core.is_continuous

    @property
    def is_discrete(self) -> bool:
        return not self.is_continuous

    @property
    def is_bounded(self) -> bool:
        return self._core.is_bounded

    @property
    def minimum(self) -> NDArray[Any] | None:
        """The lower bound, in the spec's dtype and in the shape that it was given; None if there is none."""
        return (self._core.bounds() or (None, None))[0]

    @property
    def maximum(self) -> NDArray[Any] | None:
        """The upper bound, as `minimum` is the lower."""
        return (self._core.bounds() or (None, None))[1]

    def replace(
        self, shape: Shape | None = None, dtype: Any = None, minimum: Any = None, maximum: Any = None
    ) -> "Spec":
        """A spec with these fields changed. A plain spec that is given both bounds becomes a bounded one."""
        shape, dtype = self.shape if shape is None else shape, self.dtype_str if dtype is None else dtype
        minimum, maximum = self.minimum if minimum is None else minimum, self.maximum if maximum is None else maximum
        if (minimum is None) != (maximum is None):
            raise SheafTypeError("a plain spec needs both minimum and maximum to become a bounded one")
        return Spec(shape, dtype) if minimum is None else BoundedSpec(shape, dtype, minimum, maximum)

    def contains(self, x: Any, from_dim: int = 0) -> bool:
        """Whether `validate` accepts `x`."""
        from_dim = unsigned(from_dim, "from_dim", bits=6)
        try:
            self.validate(x, from_dim)
        except SheafError:
            return False
        return True

    def validate(self, x: Any, from_dim: int = 0) -> Any:
        """Returns `x`, or raises an error that says what is wrong with it, and at which position.

        An array must have the spec's dtype. Python's numbers and lists have none, and need only fit it. The first
        `from_dim` axes, such as a batch's, may have any size.
        """
        check = self._core.validate_array if holds_numbers(x) else self._core.validate_sample
        check(x, unsigned(from_dim, "from_dim", bits=6))
        return x

    def zeros(self, outer_dims: Dims = (), *, to: str = "numpy", device: Any = None) -> Any:
        """An array of zeros, of shape `outer_dims + shape`. Bounds play no part."""
        return self.constant(0, outer_dims, to=to, device=device)

    def ones(self, outer_dims: Dims = (), *, to: str = "numpy", device: Any = None) -> Any:
        """As `zeros`, with ones."""
        return self.constant(1, outer_dims, to=to, device=device)

    def constant(self, value: Any, outer_dims: Dims = (), *, to: str = "numpy", device: Any = None) -> Any:
        """As `zeros`, with a number that must fit the dtype."""
        return self._core.constant(value, _outer_dims(outer_dims), str(to), device)

    def rand(self, outer_dims: Dims = (), *, seed: int | None = None, to: str = "numpy", device: Any = None) -> Any:
        """Uniform floats from 0 up to but not including 1. Bounds play no part."""
        return self._core.draw("rand", _outer_dims(outer_dims), _seed(seed), str(to), device)

    def randn(self, outer_dims: Dims = (), *, seed: int | None = None, to: str = "numpy", device: Any = None) -> Any:
        """Standard normal floats. Bounds play no part."""
        return self._core.draw("randn", _outer_dims(outer_dims), _seed(seed), str(to), device)

    def sample(self, outer_dims: Dims = (), *, seed: int | None = None, to: str = "numpy", device: Any = None) -> Any:
        """Random values that the spec contains.

        They are uniform between finite bounds, both included, and over all of an integer dtype without bounds.
        Floats are exponential away from a single finite bound, and standard normal with none.
        """
        return self._core.draw("sample", _outer_dims(outer_dims), _seed(seed), str(to), device)

    def __eq__(self, other: object) -> bool:
        return self._core == other._core if isinstance(other, Spec) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._core)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.shape, self.dtype_str, *(self._core.bounds() or ()))

    def __repr__(self) -> str:
        bounds = [np.array2string(bound, separator=", ", floatmode="unique") for bound in self._core.bounds() or ()]
        return f"{type(self).__name__}({', '.join([str(self.shape), repr(self.dtype_str), *bounds])})"

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"a spec cannot be changed: use replace({name}=...)")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("a spec cannot be changed")


class BoundedSpec(Spec):
    """A spec with inclusive bounds: numbers, or arrays that broadcast to its shape. They must fit its dtype."""

    __slots__ = ()

    def __init__(self, shape: Shape, dtype: Any = "float32", minimum: Any = 0, maximum: Any = 1) -> None:
        object.__setattr__(self, "_core", _native.CoreSpec(_shape(shape), _element_name(dtype), (minimum, maximum)))

    @classmethod
    def from_spec(cls, spec: Any) -> "BoundedSpec":
        """A bounded spec like `spec`. If that has no bounds, they are the ends of the dtype."""
        plain = Spec.from_spec(spec)
        if getattr(spec, "minimum", None) is not None:
            return cls(plain.shape, plain.dtype_str, spec.minimum, spec.maximum)
        if plain.is_continuous:
            return cls(plain.shape, plain.dtype_str, -math.inf, math.inf)
        if plain.dtype_str == "bool":
            return cls(plain.shape, "bool")
        ends = np.iinfo(plain.dtype if plain.dtype.kind in "iu" else np.int64)
        return cls(plain.shape, plain.dtype_str, ends.min, ends.max)


def wrap(core: _native.CoreSpec) -> Spec:
    """How the native module makes a spec."""
    spec = object.__new__(BoundedSpec if core.is_bounded else Spec)
    object.__setattr__(spec, "_core", core)
    return spec


def spec_of(tree: Any, from_dim: int = 0) -> Any:
    """The same tree with the spec of each array, without its first `from_dim` axes. Specs stay as they are."""
    return map_naming_paths(lambda leaf: leaf if isinstance(leaf, Spec) else Spec.from_array(leaf, from_dim), tree)


def validate(specs: Any, tree: Any, from_dim: int = 0) -> Any:
    """Returns `tree`, or raises an error with the path and the position where it departs from a tree of specs."""

    def check(spec: Any, value: Any) -> None:
        if not isinstance(spec, Spec):
            raise SheafTypeError(f"expected a Spec, found {type(spec).__name__}")
        spec.validate(value, from_dim)

    map_naming_paths(check, specs, tree)
    return tree


def to_schema(specs: Any) -> Any:
    """The `pyarrow.Schema` of a table with one tree of specs a row. `from_schema` gives the same tree back."""
    capsule = _native.schema_of_specs(specs)
    return _require("pyarrow", "to_schema").schema(SimpleNamespace(__arrow_c_schema__=lambda: capsule))


def from_schema(schema: Any) -> Any:
    """The specs of a row of any Arrow schema. A list of structs is a dict of specs with a ragged first axis."""
    if not hasattr(schema, "__arrow_c_schema__"):
        raise SheafTypeError(f"expected an Arrow schema, found {type(schema).__name__}")
    return _native.specs_of_schema(schema)


def _shape_and_dtype(described: Any) -> tuple[tuple[int | None, ...], Any]:
    if not hasattr(described, "shape") or not hasattr(described, "dtype"):
        raise SheafTypeError(f"expected something with a shape and a dtype, found {type(described).__name__}")
    return tuple(described.shape), described.dtype_str if isinstance(described, Spec) else described.dtype


def _element_name(dtype: Any) -> str:
    if isinstance(dtype, str) and dtype in ("string", "binary"):
        return "str" if dtype == "string" else "bytes"
    # NumPy's names for strings end in their width.
    name = dtype_name(dtype)
    return next((text for text in ("str", "bytes") if name.lower().startswith(text)), name)


def _sizes(sizes: Any) -> Iterable[Any]:
    return sizes if np.iterable(sizes) else [integer(sizes, "a shape")]


def _shape(shape: Shape) -> list[int | None]:
    return [None if size is None else unsigned(size, "a dimension") for size in _sizes(shape)]


def _outer_dims(dims: Dims) -> list[int]:
    return [] if dims is None else [unsigned(size, "a dimension") for size in _sizes(dims)]


def _seed(seed: int | None) -> int:
    return secrets.randbits(64) if seed is None else unsigned(seed, "a seed", bits=64)
