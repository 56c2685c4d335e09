"""The base of the mixin classes that define a dataset's steps."""

from typing import Self

from sheaf import _native
from sheaf._map import Function


class DatasetBase:
    _core: _native.CoreDataset
    #: Keeps the functions of `map` steps alive, because the engine references them only weakly.
    _functions: tuple[Function, ...]

    @classmethod
    def _of(cls, core: _native.CoreDataset, *functions: Function) -> Self:
        dataset = cls.__new__(cls)
        dataset._core = core
        dataset._functions = tuple(dict.fromkeys(functions))
        core.show_warnings()
        return dataset

    def _after(self, core: _native.CoreDataset, *functions: Function) -> Self:
        """Wraps `core`, which is this dataset with one more step."""
        return self._of(core, *self._functions, *functions)
