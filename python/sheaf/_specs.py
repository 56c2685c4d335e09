"""Specs describe arrays by shape, dtype and optional bounds."""

import math
from collections.abc import Iterable
from types import SimpleNamespace
from typing import TYPE_CHECKING, NoReturn, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from sheaf import _native
from sheaf._arguments import integer, unsigned
from sheaf._frameworks import dtype_name, holds_numbers, is_array, numpy_dtype, require
from sheaf._types import Array, ArrowSchema, Device, DType, Framework, NumpyArray, NumpyDType, Tree, Value
from sheaf.errors import SheafError, SheafTypeError, SheafValueError
from sheaf.tree._walk import at_leaf

if TYPE_CHECKING:
    import pyarrow

Shape = Iterable[int | None] | int
Dims = Iterable[int] | int | None


class Shaped(Protocol):
    """An array, or a spec from sheaf or another library."""

    @property
    def shape(self) -> object: ...
    @property
    def dtype(self) -> object: ...


class Spec:
    """The shape and dtype of an array.

    Specs are immutable, hashable and picklable. A nested spec is a tree of specs.

    Args:
        shape: The size of each axis, or a single size. `None` is an axis of variable size.
        dtype: A NumPy or PyTorch dtype, or its name. `"str"` and `"bytes"` describe strings.

    Examples:
        >>> spec = sheaf.Spec((None, 2), "int32")
        >>> spec.contains(np.zeros((5, 2), "int32")), spec.contains(np.zeros((5, 3), "int32"))
        (True, False)
    """

    __slots__ = ("_core",)
    _core: _native.CoreSpec

    def __init__(self, shape: Shape, dtype: DType = "float32") -> None:
        object.__setattr__(self, "_core", _native.CoreSpec(_shape(shape), _element_name(dtype), None))

    @classmethod
    def from_spec(cls, spec: Shaped) -> Self:
        """Creates a spec of this class with the shape and dtype of `spec`.

        Args:
            spec: Anything with a `shape` and a `dtype`.
        """
        return cls(*_shape_and_dtype(spec))

    @staticmethod
    def from_array(x: ArrayLike, from_dim: int = 0) -> "Spec":
        """Creates an unbounded spec from an array, with the shape `x.shape[from_dim:]`.

        Args:
            x: An array of any framework, a list or a number.
            from_dim: The number of leading axes to drop, such as the batch axis.
        """
        try:
            shape, dtype = _shape_and_dtype(x if is_array(x) else np.asarray(x))
        except ValueError as error:
            raise SheafValueError(f"expected an array with rows of equal length: {error}") from error
        return Spec(shape[integer(from_dim, "from_dim") :], dtype)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The size of each axis, with None for an axis of variable size."""
        return tuple(self._core.shape)

    @property
    def dtype(self) -> NumpyDType:
        """The NumPy dtype."""
        return numpy_dtype(self.dtype_str)

    @property
    def dtype_str(self) -> str:
        """The dtype's name."""
        return self._core.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def numel(self) -> int | None:
        """The number of elements, or None if an axis is ragged."""
        return None if None in self.shape else math.prod(size or 0 for size in self.shape)

    @property
    def is_continuous(self) -> bool:
        """Whether the dtype is floating point."""
        return self._core.is_continuous

    @property
    def is_discrete(self) -> bool:
        """Whether the dtype is not floating point."""
        return not self.is_continuous

    @property
    def is_bounded(self) -> bool:
        """Whether the spec has a `minimum` and a `maximum`."""
        return self._core.is_bounded

    @property
    def minimum(self) -> NumpyArray | None:
        """The lower bound, in the spec's dtype and in its original shape, or None if unbounded."""
        bounds = self._core.bounds()
        return None if bounds is None else bounds[0]

    @property
    def maximum(self) -> NumpyArray | None:
        """The upper bound, in the spec's dtype and in its original shape, or None if unbounded."""
        bounds = self._core.bounds()
        return None if bounds is None else bounds[1]

    def replace(
        self,
        shape: Shape | None = None,
        dtype: DType | None = None,
        minimum: ArrayLike | None = None,
        maximum: ArrayLike | None = None,
    ) -> "Spec":
        """Returns a copy with the given fields changed. Setting both bounds on an unbounded spec makes it bounded.

        Args:
            shape: The new shape.
            dtype: The new dtype.
            minimum: The new lower bound.
            maximum: The new upper bound.
        """
        shape = self.shape if shape is None else shape
        dtype = self.dtype_str if dtype is None else dtype
        minimum = self.minimum if minimum is None else minimum
        maximum = self.maximum if maximum is None else maximum
        if minimum is None and maximum is None:
            return Spec(shape, dtype)
        if minimum is None or maximum is None:
            raise SheafTypeError("a plain spec needs both minimum and maximum to become a bounded one")
        return BoundedSpec(shape, dtype, minimum, maximum)

    def contains(self, x: object, from_dim: int = 0) -> bool:
        """Whether `validate` accepts `x`.

        Args:
            x: An array, a list or a number.
            from_dim: The number of leading axes, such as the batch axis, that may have any size.
        """
        from_dim = unsigned(from_dim, "from_dim", bits=6)
        try:
            self.validate(x, from_dim)
        except SheafError:
            return False
        return True

    def validate(self, x: Value, from_dim: int = 0) -> Value:
        """Returns `x` if it matches the spec, and otherwise raises an error that gives the problem and its index.

        An array must have the spec's dtype. Python numbers and lists have no dtype, so their values only need to fit.

        Args:
            x: An array, a list or a number.
            from_dim: The number of leading axes, such as the batch axis, that may have any size.
        """
        check = self._core.validate_array if holds_numbers(x) else self._core.validate_sample
        check(x, unsigned(from_dim, "from_dim", bits=6))
        return x

    def zeros(self, outer_dims: Dims = (), *, to: Framework = "numpy", device: Device | None = None) -> Array:
        """Returns an array of zeros. Bounds are ignored.

        Args:
            outer_dims: The sizes of leading axes to add before the spec's shape.
            to: The framework of the returned array.
            device: The PyTorch or JAX device to put the array on.
        """
        return self.constant(0, outer_dims, to=to, device=device)

    def ones(self, outer_dims: Dims = (), *, to: Framework = "numpy", device: Device | None = None) -> Array:
        """Returns an array of ones. Bounds are ignored.

        Args:
            outer_dims: The sizes of leading axes to add before the spec's shape.
            to: The framework of the returned array.
            device: The PyTorch or JAX device to put the array on.
        """
        return self.constant(1, outer_dims, to=to, device=device)

    def constant(
        self, value: ArrayLike, outer_dims: Dims = (), *, to: Framework = "numpy", device: Device | None = None
    ) -> Array:
        """Returns an array filled with one value. Bounds are ignored.

        Args:
            value: A number that fits the dtype.
            outer_dims: The sizes of leading axes to add before the spec's shape.
            to: The framework of the returned array.
            device: The PyTorch or JAX device to put the array on.
        """
        return self._core.constant(value, _outer_dims(outer_dims), str(to), device)

    def rand(
        self, outer_dims: Dims = (), *, seed: int | None = None, to: Framework = "numpy", device: Device | None = None
    ) -> Array:
        """Returns uniform random floats in `[0, 1)`. Bounds are ignored.

        Args:
            outer_dims: The sizes of leading axes to add before the spec's shape.
            seed: Makes the values reproducible. Without it, each call returns new values.
            to: The framework of the returned array.
            device: The PyTorch or JAX device to put the array on.
        """
        return self._core.draw("rand", _outer_dims(outer_dims), _seed(seed), str(to), device)

    def randn(
        self, outer_dims: Dims = (), *, seed: int | None = None, to: Framework = "numpy", device: Device | None = None
    ) -> Array:
        """Returns standard normal random floats. Bounds are ignored.

        Args:
            outer_dims: The sizes of leading axes to add before the spec's shape.
            seed: Makes the values reproducible. Without it, each call returns new values.
            to: The framework of the returned array.
            device: The PyTorch or JAX device to put the array on.
        """
        return self._core.draw("randn", _outer_dims(outer_dims), _seed(seed), str(to), device)

    def sample(
        self, outer_dims: Dims = (), *, seed: int | None = None, to: Framework = "numpy", device: Device | None = None
    ) -> Array:
        """Returns random values that satisfy the spec.

        Values are uniform between finite bounds (inclusive), and over the whole range of an unbounded integer dtype.
        Floats follow a shifted exponential distribution if only one bound is finite, and a standard normal if neither
        is.

        Args:
            outer_dims: The sizes of leading axes to add before the spec's shape.
            seed: Makes the values reproducible. Without it, each call returns new values.
            to: The framework of the returned array.
            device: The PyTorch or JAX device to put the array on.
        """
        return self._core.draw("sample", _outer_dims(outer_dims), _seed(seed), str(to), device)

    def __eq__(self, other: object) -> bool:
        return self._core == other._core if isinstance(other, Spec) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._core)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.shape, self.dtype_str, *(self._core.bounds() or ()))

    def __repr__(self) -> str:
        bounds = [np.array2string(bound, separator=", ", floatmode="unique") for bound in self._core.bounds() or ()]
        return f"{type(self).__name__}({', '.join([str(self.shape), repr(self.dtype_str), *bounds])})"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a spec cannot be changed: use replace({name}=...)")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("a spec cannot be changed")


class BoundedSpec(Spec):
    """A spec with inclusive bounds, which must fit its dtype.

    Args:
        shape: The size of each axis, or a single size. `None` is an axis of variable size.
        dtype: A NumPy or PyTorch dtype, or its name.
        minimum: The lower bound: a number, or an array that broadcasts to the shape.
        maximum: The upper bound: a number, or an array that broadcasts to the shape.

    Examples:
        >>> action = sheaf.BoundedSpec((2,), minimum=-1, maximum=1)
        >>> action.contains(action.sample(seed=0)), action.contains([0, 2])
        (True, False)
    """

    __slots__ = ()

    def __init__(self, shape: Shape, dtype: DType = "float32", minimum: ArrayLike = 0, maximum: ArrayLike = 1) -> None:
        object.__setattr__(self, "_core", _native.CoreSpec(_shape(shape), _element_name(dtype), (minimum, maximum)))

    @classmethod
    def from_spec(cls, spec: Shaped) -> Self:
        """Creates a bounded spec like `spec`. If `spec` has no bounds, the limits of its dtype are used.

        Args:
            spec: Anything with a `shape` and a `dtype`.
        """
        plain = Spec.from_spec(spec)
        minimum, maximum = getattr(spec, "minimum", None), getattr(spec, "maximum", None)
        if minimum is not None and maximum is not None:
            return cls(plain.shape, plain.dtype_str, minimum, maximum)
        if minimum is not None:
            raise SheafTypeError(f"expected both minimum and maximum, found only a minimum in {type(spec).__name__}")
        if plain.is_continuous:
            return cls(plain.shape, plain.dtype_str, -math.inf, math.inf)
        if plain.dtype_str == "bool":
            return cls(plain.shape, "bool")
        limits = np.iinfo(plain.dtype if plain.dtype.kind in "iu" else np.int64)
        return cls(plain.shape, plain.dtype_str, limits.min, limits.max)


def wrap(core: _native.CoreSpec) -> Spec:
    """Wraps a native spec. Called by the native module."""
    spec = object.__new__(BoundedSpec if core.is_bounded else Spec)
    object.__setattr__(spec, "_core", core)
    return spec


def spec_of(tree: object, from_dim: int = 0) -> Tree:
    """Returns the tree with each array replaced by its spec. Existing specs are unchanged.

    Args:
        tree: An array, or nested containers of arrays.
        from_dim: The number of leading axes to drop, such as the batch axis.

    Examples:
        >>> sheaf.spec_of({"x": np.zeros((8, 3))}, from_dim=1)
        {'x': Spec((3,), 'float64')}
    """
    leaves, structure = _native.flatten(tree, None)
    specs: list[object] = []
    try:
        for leaf in leaves:
            specs.append(leaf if isinstance(leaf, Spec) else Spec.from_array(leaf, from_dim))
    except SheafError as error:
        raise at_leaf(error, tree, len(specs)) from None
    return structure.unflatten(specs)


def validate(specs: object, tree: Value, from_dim: int = 0) -> Value:
    """Returns `tree` if it matches `specs`, and otherwise raises an error with the path and index of the mismatch.

    Args:
        specs: A spec, or a tree of them.
        tree: The values, with the same structure as `specs`.
        from_dim: The number of leading axes, such as the batch axis, that may have any size.
    """
    leaves, structure = _native.flatten(specs, None)
    for position, (spec, value) in enumerate(zip(leaves, structure.parts_of(tree), strict=True)):
        try:
            if not isinstance(spec, Spec):
                raise SheafTypeError(f"expected a Spec, found {type(spec).__name__}")
            spec.validate(value, from_dim)
        except SheafError as error:
            raise at_leaf(error, specs, position) from None
    return tree


def to_schema(specs: object) -> "pyarrow.Schema":
    """Returns the `pyarrow.Schema` of a table whose rows match `specs`. `from_schema` is the inverse.

    Args:
        specs: A tree of specs.
    """
    capsule = _native.schema_of_specs(specs)
    return require("pyarrow", "to_schema").schema(SimpleNamespace(__arrow_c_schema__=lambda: capsule))


def from_schema(schema: ArrowSchema) -> Tree:
    """Returns the specs of one row of an Arrow schema. A list of structs becomes a dict of ragged specs.

    Args:
        schema: Anything with `__arrow_c_schema__`.
    """
    if not hasattr(schema, "__arrow_c_schema__"):
        raise SheafTypeError(f"expected an Arrow schema, found {type(schema).__name__}")
    return _native.specs_of_schema(schema)


def _shape_and_dtype(described: object) -> tuple[tuple[int | None, ...], DType]:
    if not hasattr(described, "shape") or not hasattr(described, "dtype"):
        raise SheafTypeError(f"expected something with a shape and a dtype, found {type(described).__name__}")
    return tuple(described.shape), described.dtype_str if isinstance(described, Spec) else described.dtype


def _element_name(dtype: DType) -> str:
    if isinstance(dtype, str) and dtype in ("string", "binary"):
        return "str" if dtype == "string" else "bytes"
    # NumPy's string dtype names end in their width.
    name = dtype_name(dtype)
    return next((text for text in ("str", "bytes") if name.lower().startswith(text)), name)


def _sizes(sizes: Shape) -> Iterable[object]:
    return sizes if type(sizes) is tuple or np.iterable(sizes) else [integer(sizes, "a shape")]


def _shape(shape: Shape) -> list[int | None]:
    return [None if size is None else unsigned(size, "a dimension") for size in _sizes(shape)]


def _outer_dims(dims: Dims) -> list[int]:
    return [] if dims is None else [unsigned(size, "a dimension") for size in _sizes(dims)]


def _seed(seed: int | None) -> int | None:
    return None if seed is None else unsigned(seed, "a seed", bits=64)
