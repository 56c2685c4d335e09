"""The loader as a PyTorch `IterableDataset`."""

import copy
import json
import operator
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Self, Unpack

from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from sheaf import _loader, _reprs
from sheaf._agreement import Agreement
from sheaf._sources import Source
from sheaf._types import Batch, State
from sheaf._workers import SharedStart, Start
from sheaf.errors import SheafValueError

__all__ = ["Loader"]


class Loader(_loader.Loader, IterableDataset[Batch]):
    """A `sheaf.Loader` that yields PyTorch tensors and is an `IterableDataset`. It takes the same options.

    It yields the same batches, and advances its epoch in the same way, whether it is iterated directly, inside
    `DataLoader(batch_size=None)` or inside `StatefulDataLoader`. It raises an error if ranks disagree on the data, the
    options or the position. With `DataLoader` workers, the first worker produces every batch using threads, and the
    others stay idle.

    Args:
        data: A `Dataset`, or anything that `Dataset` accepts.
        batch_size: The number of rows per batch.
        rank: By default, the rank in `torch.distributed`, even if the process group is initialized later.
        world_size: By default, the world size in `torch.distributed`.
        **options: The other options of `sheaf.Loader`.

    Examples:
        >>> next(iter(sheaf.torch.Loader({"x": [1, 2, 3]}, 2)))
        {'x': tensor([1, 2])}
    """

    def __init__(
        self,
        data: Source,
        batch_size: int | None = None,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        **options: Unpack[_loader.LoaderOptions],
    ) -> None:
        self._given_ranks = rank, world_size
        #: A trainer's data-parallel rank and world size, which override those of the whole process group.
        self._trainer_ranks: tuple[int, int] | None = None
        self._start = Start(0)
        self._shared = SharedStart()
        #: The cross-rank check for the latest epoch, until another epoch is selected.
        self._agreement: Agreement | None = None
        options.setdefault("to", "torch")
        ranks = self._ranks()
        super().__init__(data, batch_size, rank=ranks["rank"], world_size=ranks["world_size"], **options)

    def __iter__(self) -> Iterator[Batch]:
        """Runs the next epoch."""
        if _is_idle_worker():
            return iter(())
        if _is_worker() and str(self._options.device).startswith("cuda"):
            raise SheafValueError(
                "a DataLoader's workers cannot copy batches to a CUDA device: iterate the loader directly, "
                "or leave out device= and give the DataLoader pin_memory=True"
            )
        self._catch_up()
        return _Epoch(self)

    def __len__(self) -> int:
        """The number of batches that this rank gets in the next epoch."""
        self._catch_up()
        return super().__len__()

    def set_epoch(self, number: int) -> None:
        """Sets the next epoch, in workers too. For the epoch of a loaded state, the saved position is kept.

        Args:
            number: The epoch, counted from 0.
        """
        if _is_idle_worker():
            return
        self._catch_up()
        super().set_epoch(number)
        self._agreement = None
        self._announce_coming(operator.index(number))

    def state_dict(self) -> State:
        """Returns the position after the last batch yielded, as a JSON-serializable dict.

        While `DataLoader` workers are mid-epoch, only a `StatefulDataLoader` knows the position, so use its
        `state_dict`.
        """
        if _is_idle_worker():
            return {}
        if not _is_worker():
            if self._shared.read_ahead:
                raise SheafValueError(
                    "a DataLoader's workers read ahead, so the loader cannot tell its position within this epoch: "
                    "iterate it directly, use num_workers=0, or take the state_dict of a StatefulDataLoader"
                )
            self._catch_up()
        return super().state_dict()

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Makes the next `iter` resume from a saved position, in workers too.

        Args:
            state: A dict returned by `state_dict`. A state saved with different data or options is rejected.
        """
        if _is_idle_worker():
            return
        super().load_state_dict(state)
        self._agreement = None
        saved: State = dict(state)
        self._announce(Start(saved["epoch"], json.dumps(saved).encode()))

    def __getstate__(self) -> State:
        self._catch_up()
        return super().__getstate__() | {"_agreement": None}

    def __copy__(self) -> Self:
        """Returns a copy with an independent position."""
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        return _reprs.call("sheaf.torch.Loader", self._data, options=vars(self._options), defaults=self._defaults())

    def _defaults(self) -> dict[str, object]:
        return _loader.defaults() | {"to": "torch", "rank": 0, "world_size": 1}

    def _ranks(self) -> dict[str, int]:
        rank, world_size = self._given_ranks
        found = 0, 1
        if _in_group() and world_size != 1:
            found = self._trainer_ranks or (distributed.get_rank(), distributed.get_world_size())
        return {
            "rank": found[0] if rank is None else rank,
            "world_size": found[1] if world_size is None else world_size,
        }

    def _follow(self, rank: int, world_size: int) -> None:
        """Shards epochs across a trainer's data-parallel ranks, unless the loader was given explicit ranks."""
        self._trainer_ranks = rank, world_size

    def _seek(self, epoch: int) -> None:
        """Moves to the start of an epoch, overriding any loaded position."""
        self._catch_up()
        self._core.seek(epoch, 0)
        self._agreement = None
        self._announce_coming(epoch)

    def _skip(self, batches: int) -> None:
        """Skips the first batches of the next `iter`."""
        self._catch_up()
        self._core.skip(batches)
        self._announce(Start(self._start.epoch, self._core.coming_state().encode()))

    def _catch_up(self) -> None:
        """Picks up a newly initialized process group, and changes that another process made to the next epoch."""
        opened_with = {"rank": self._options.rank, "world_size": self._options.world_size}
        regrouped = _in_group() and self._ranks() != opened_with
        if regrouped:
            # A loaded state also sets the order version, which applies to later epochs too.
            state = self._core.coming_state()
            self._open(self._data, SimpleNamespace(**vars(self._options) | self._ranks()))
            self._core.load_state(state)
        start = self._shared.read()
        if start != self._start:
            self._move_to(start)

    def _move_to(self, start: Start) -> None:
        if start.state:
            self._core.load_state(start.state.decode())
        else:
            self._core.seek(start.epoch, 0)
        self._start = start

    def _announce(self, start: Start, *, read_ahead: bool = False) -> None:
        self._shared.write(start, read_ahead=read_ahead)
        self._start = start

    def _announce_coming(self, epoch: int, *, read_ahead: bool = False) -> None:
        """After a state is loaded, other processes need a state for every epoch, since it has the order version."""
        state = self._core.coming_state().encode() if self._start.state else b""
        self._announce(Start(epoch, state), read_ahead=read_ahead)

    def _run_epoch(self) -> Iterator[Batch]:
        self._check_agreement()
        batches = super().__iter__()
        self._announce_coming(_epoch_after(self._start.epoch), read_ahead=_is_worker())
        return batches

    def _check_agreement(self) -> None:
        """Compares the next epoch with the other ranks', if it is sharded across the whole process group."""
        options = self._options
        latest = self._agreement
        self._agreement = None
        if not _in_group() or _is_worker() or options.world_size == 1:
            return
        if options.world_size != (self._trainer_ranks[1] if self._trainer_ranks else distributed.get_world_size()):
            return
        state: State = json.loads(self._core.coming_state())
        settings = state["fingerprint"] | {"tail": options.tail or "default", "place": str(state["history"])}
        if options.shuffle:
            settings["epoch"] = str(state["epoch"])
            if latest is not None:
                latest.leave()
        self._agreement = Agreement(settings)


class _Epoch(Iterator[Batch]):
    """One epoch's batches, with the iterator state that `StatefulDataLoader` saves next to the loader's."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._start = loader._start
        self._run()
        self._begun = self._saved = False

    def _run(self) -> None:
        self._batches = self._loader._run_epoch()
        self._agreement = self._loader._agreement

    def __len__(self) -> int:
        return operator.length_hint(self._batches)

    def __next__(self) -> Batch:
        loader = self._loader
        # If asked for a state before the loop, StatefulDataLoader creates the iterator early. A set_epoch in between
        # applies to this iterator, and the loader's state must keep tracking it.
        if self._saved and not self._begun and loader._start.epoch == self._start.epoch:
            loader._move_to(self._start)
            self._run()
        self._begun = True
        try:
            batch = next(self._batches)
        except StopIteration:
            if _is_worker():
                loader._shared.end_read_ahead()
            raise
        if self._agreement is not None:
            self._agreement.count(is_last=not len(self))
        return batch

    def state_dict(self) -> State:
        self._saved = True
        return {"epoch": self._start.epoch, "ended": self._begun and not len(self)}

    def load_state_dict(self, state: State) -> None:
        """An iterator that was saved at its end yields nothing, and the next iterator runs the following epoch."""
        if state["ended"]:
            self._start = Start(state["epoch"])
            self._batches = iter(())
            self._begun = True
            self._loader._seek(_epoch_after(state["epoch"]))


def _epoch_after(epoch: int) -> int:
    return (epoch + 1) % 2**64


def _in_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def _is_worker() -> bool:
    return get_worker_info() is not None


def _is_idle_worker() -> bool:
    worker = get_worker_info()
    return worker is not None and worker.id > 0
