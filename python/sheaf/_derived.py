"""What the steps of a dataset share: making a new dataset, which knows how it is made again from a pickle."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from sheaf import _native, _warnings

if TYPE_CHECKING:
    from sheaf._dataset import Dataset

# A function, and the arguments with which it makes a dataset again.
Recipe = tuple[Callable[..., "Dataset"], tuple[object, ...]]


class DatasetBase:
    """What the classes that hold a dataset's steps can count on."""

    _core: _native.CoreDataset
    _recipe: Callable[[], Recipe]

    def _after(self, core: _native.CoreDataset, step: str, /, *arguments: object, **options: object) -> "Dataset":
        """The dataset of `core`, which is what the method `step` gives for these arguments."""
        return derived(core, _replay, self, step, arguments, options, None)

    def _after_split(self, cores: list[_native.CoreDataset], step: str, *arguments: object) -> tuple["Dataset", ...]:
        """As `_after`, for a step that gives several."""
        return tuple(derived(core, _replay, self, step, arguments, {}, part) for part, core in enumerate(cores))


def derived(core: _native.CoreDataset, make: Callable[..., "Dataset"], *arguments: object) -> "Dataset":
    """The dataset of `core`, which is what `make(*arguments)` gives."""
    from sheaf._dataset import Dataset

    dataset = Dataset.__new__(Dataset)
    dataset._core = core
    dataset._recipe = lambda: (make, arguments)
    core.show_warnings()
    return dataset


def remake(make: Callable[..., "Dataset"], arguments: tuple[object, ...]) -> "Dataset":
    """A copy from a pickle does not give again the warnings that making the original gave."""
    with _warnings.quietly():
        return make(*arguments)


def _replay(
    data: "Dataset", step: str, arguments: tuple[object, ...], options: Mapping[str, object], part: int | None
) -> "Dataset":
    made = getattr(data, step)(*arguments, **options)
    dataset: Dataset = made if part is None else made[part]
    return dataset
