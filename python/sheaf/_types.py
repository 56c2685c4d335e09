"""The types that many signatures share. No framework is imported for them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, Protocol, SupportsIndex, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Value = TypeVar("Value")

# The data and the options decide these, so any narrower type would refuse correct programs.
#: An array of the framework that `to` names, or that the input had.
Array: TypeAlias = Any
#: Nested containers of anything, or one leaf.
Tree: TypeAlias = Any
#: A nested dict of arrays, a `pyarrow.RecordBatch` with `to="arrow"`, or what a `transform` returns.
Batch: TypeAlias = Any
#: What a tree holds that is no node.
Leaf: TypeAlias = Any
#: A key of a dict at any depth of a tree.
TreeKey: TypeAlias = Any
# NumPy's types allow no arithmetic on arrays of `np.generic`.
NumpyArray: TypeAlias = NDArray[Any]
NumpyDType: TypeAlias = np.dtype[Any]

#: A file, folder, glob or URL.
Place: TypeAlias = str | os.PathLike[str]
#: `"user.age"` or `("user", "age")`.
ColumnPath: TypeAlias = str | tuple[str, ...]
ColumnPaths: TypeAlias = ColumnPath | Iterable[ColumnPath]
#: With `ColumnPath` as its key it would refuse a `dict[str, ...]`, since the keys of a `Mapping` are invariant.
ByPath: TypeAlias = Mapping[Any, Value]

Framework: TypeAlias = Literal["numpy", "torch", "jax", "arrow"]
StorageOptions: TypeAlias = Mapping[str, object]
#: What a loader saves, ready for JSON, or a trainer's checkpoint.
State: TypeAlias = dict[str, Any]

IndexItem: TypeAlias = SupportsIndex | slice | EllipsisType | ArrayLike | None
#: Whatever can stand between the brackets of a NumPy array.
Index: TypeAlias = IndexItem | Sequence[IndexItem]

if TYPE_CHECKING:
    import jax
    import torch

    DType: TypeAlias = DTypeLike | torch.dtype
    Device: TypeAlias = str | int | torch.device | jax.Device | jax.sharding.Sharding
else:
    DType, Device = DTypeLike, object

#: The dtype to cast to, by path or by the dtype that a column has.
Casts: TypeAlias = ByPath[DType]


class ArrowStream(Protocol):
    """A table or a reader of pyarrow, Polars, pandas or DuckDB, among others."""

    def __arrow_c_stream__(self) -> object: ...


class ArrowArray(Protocol):
    def __arrow_c_array__(self) -> object: ...


class ArrowSchema(Protocol):
    def __arrow_c_schema__(self) -> object: ...
