"""A loader's epochs as a trainer wants them: by number, and from any place within one."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypedDict

from torch import distributed

from sheaf import _loader
from sheaf._dataset import Dataset
from sheaf._types import Batch, State
from sheaf.errors import SheafTypeError, SheafValueError
from sheaf.torch import Loader


class SavedPlace(TypedDict):
    """What a trainer's checkpoint holds of its loader."""

    format_version: int
    epoch: int
    #: How many of that epoch's batches the trainer has had.
    batches: int
    loader: State


class Share(NamedTuple):
    """A process's place among those that train on different rows."""

    rank: int
    world_size: int


class Epochs:
    """Runs any epoch of a loader. What it gives depends on no earlier call but `resume`."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        #: Whether its packs have been tried on the model.
        self.is_checked = False
        self._resumed: SavedPlace | None = None

    def length(self, epoch: int) -> int:
        """The batches of that epoch, with those that came before the checkpoint."""
        self._go_to(epoch)
        return self.skipped(epoch) + len(self.loader)

    def skipped(self, epoch: int) -> int:
        return self._resumed["batches"] if self._resumed and self._resumed["epoch"] == epoch else 0

    def run(self, epoch: int) -> Iterator[Batch]:
        self._go_to(epoch)
        return iter(self.loader)

    def save(self, epoch: int, batches: int) -> SavedPlace:
        self._go_to(epoch)
        self.loader._skip(batches - self.skipped(epoch))
        return {"format_version": 1, "epoch": epoch, "batches": batches, "loader": self.loader.state_dict()}

    def resume(self, saved: SavedPlace) -> None:
        """Refuses a checkpoint of other data or options."""
        if saved["format_version"] != 1:
            raise SheafValueError("this checkpoint's place in the data was saved by a later release of sheaf")
        self.loader.load_state_dict(saved["loader"])
        self._resumed = saved

    def check_ranks_agree(self, epoch: int) -> None:
        """A rank with one batch more would wait for the others for ever."""
        is_shared = self.loader._options.world_size > 1
        is_even = is_shared and self.loader._options.tail != "keep"
        if is_even or not distributed.is_available() or not distributed.is_initialized():
            return
        lengths: list[int | None] = [None] * distributed.get_world_size()
        distributed.all_gather_object(lengths, self.length(epoch))
        if len(set(lengths)) == 1:
            return
        if is_shared:
            raise SheafValueError(f"tail='keep' gives the ranks {lengths} batches: pass tail='even'")
        raise SheafValueError(
            f"the ranks' own loaders have {lengths} batches: give every rank all the data, and leave out world_size"
        )

    def _go_to(self, epoch: int) -> None:
        if self._resumed and self._resumed["epoch"] == epoch:
            self.loader.load_state_dict(self._resumed["loader"])
        else:
            self.loader._seek(epoch)


def missing_place(option: str) -> SheafValueError:
    return SheafValueError(
        f"this checkpoint was saved within an epoch, and does not hold the loader's place in it: {option} starts "
        "that epoch over"
    )


def sharded(loader: _loader.Loader, share: Share | None = None) -> Loader:
    """A loader that gives tensors. Unless it was given its ranks, it takes `share`, or else the process group's."""
    if not isinstance(loader, _loader.Loader):
        raise SheafTypeError(f"expected one of sheaf's loaders, found {type(loader).__name__}")
    loader = loader if isinstance(loader, Loader) else rebuilt(loader)
    if share is not None:
        loader._follow(*share)
    return loader


def rebuilt(loader: _loader.Loader, data: Dataset | None = None, **changes: object) -> Loader:
    """A loader of tensors with the same options, but for `changes`."""
    rank, world_size = _given_ranks(loader)
    options: Mapping[str, Any] = (
        vars(loader._options) | {"to": "torch", "rank": rank, "world_size": world_size} | changes
    )
    made = Loader(loader._data if data is None else data, **options)
    if isinstance(loader, Loader) and loader._trainer_ranks is not None:
        made._follow(*loader._trainer_ranks)
    return made


def _given_ranks(loader: _loader.Loader) -> tuple[int | None, int | None]:
    if isinstance(loader, Loader):
        return loader._given_ranks
    return loader._options.rank, loader._options.world_size
