"""What the classes that hold a dataset's steps share."""

from typing import Self

from sheaf import _native
from sheaf._map import Function


class DatasetBase:
    _core: _native.CoreDataset
    #: Those of its `map` steps, which the engine holds only weakly.
    _functions: tuple[Function, ...]

    @classmethod
    def _of(cls, core: _native.CoreDataset, *functions: Function) -> Self:
        dataset = cls.__new__(cls)
        dataset._core, dataset._functions = core, tuple(dict.fromkeys(functions))
        core.show_warnings()
        return dataset

    def _after(self, core: _native.CoreDataset, *functions: Function) -> Self:
        """The dataset of `core`, which is a step over this one."""
        return self._of(core, *self._functions, *functions)
