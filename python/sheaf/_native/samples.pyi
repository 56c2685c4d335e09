from collections.abc import Sequence
from types import EllipsisType
from typing import final

from numpy.typing import ArrayLike
from sheaf._dataset import Dataset
from sheaf._options import Pads
from sheaf._types import Array, Batch, ByPath, Casts, Device, DType, Tree

@final
class CoreCollate:
    def __new__(cls, specs: ByPath[object], pad: Pads | None, cast: Casts | None, to: str) -> CoreCollate: ...
    def samples(self, samples: Sequence[object]) -> tuple[Batch, bool]: ...
    def table(self, data: Dataset) -> Batch: ...

@final
class Arrays:
    def __new__(cls, to: str, device: Device | None) -> Arrays: ...
    def pad_to_size(self, array: ArrayLike, size: int, axis: int, is_right_pad: bool) -> Array: ...
    def stack(
        self,
        samples: Sequence[object],
        by_key: bool,
        dtype: DType | EllipsisType | None,
        variable_length: bool,
        is_right_pad: bool,
    ) -> Batch: ...

def cast_tree(tree: object, dtypes: object, to: str, device: Device | None) -> Tree: ...
def cast_targets(arrays: Sequence[tuple[list[str], DType]], cast: Casts) -> list[str | None]: ...
def default_dtype(dtype: DType) -> str: ...
