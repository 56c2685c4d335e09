"""Type aliases shared by many signatures. They import no framework at run time."""

import os
from collections.abc import Iterable, Mapping, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, Protocol, SupportsIndex, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Value = TypeVar("Value")

# These depend on the data and the options, so a narrower type would reject correct programs.
# Only this file uses `Any`.
#: An array of the framework selected by `to`, or of the input's framework.
Array: TypeAlias = Any
#: Nested containers of anything, or one leaf.
Tree: TypeAlias = Any
#: A nested dict of arrays, a `pyarrow.RecordBatch` with `to="arrow"`, or what a `transform` returns.
Batch: TypeAlias = Any
#: A value in a tree that is not a node.
Leaf: TypeAlias = Any
#: A key of a dict at any depth of a tree.
TreeKey: TypeAlias = Any
#: A value that is only passed to or from a framework whose signatures change between versions.
Forwarded: TypeAlias = Any
# NumPy's stubs do not allow arithmetic on arrays of `np.generic`.
NumpyArray: TypeAlias = NDArray[Any]
NumpyDType: TypeAlias = np.dtype[Any]

#: A file, folder, glob or URL.
StrPath: TypeAlias = str | os.PathLike[str]
#: `"user.age"` or `("user", "age")`.
ColumnPath: TypeAlias = str | tuple[str, ...]
ColumnPaths: TypeAlias = ColumnPath | Iterable[ColumnPath]
#: A dict keyed by column path. `Mapping` keys are invariant, so `ColumnPath` would reject a `dict[str, ...]`.
ByPath: TypeAlias = Mapping[Any, Value]

Framework: TypeAlias = Literal["numpy", "torch", "jax", "arrow"]
StorageOptions: TypeAlias = Mapping[str, object]
#: A saved state: that of a loader, a trainer's checkpoint, or an object's attributes in a pickle.
State: TypeAlias = dict[str, Any]

IndexItem: TypeAlias = SupportsIndex | slice | EllipsisType | ArrayLike | None
#: Any index that a NumPy array accepts.
Index: TypeAlias = IndexItem | Sequence[IndexItem]

if TYPE_CHECKING:
    import jax
    import torch

    DType: TypeAlias = DTypeLike | torch.dtype
    Device: TypeAlias = str | int | torch.device | jax.Device | jax.sharding.Sharding
else:
    DType, Device = DTypeLike, object

#: A dict from a column path or a source dtype to the dtype to cast to.
Casts: TypeAlias = ByPath[DType]


class ArrowStream(Protocol):
    """A table or reader from pyarrow, Polars, pandas, DuckDB or a similar library."""

    def __arrow_c_stream__(self) -> object: ...


class ArrowArray(Protocol):
    def __arrow_c_array__(self) -> object: ...


class ArrowSchema(Protocol):
    def __arrow_c_schema__(self) -> object: ...
