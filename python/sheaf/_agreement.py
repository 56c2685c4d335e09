"""Detects ranks that run different epochs, which would duplicate some rows and lose others.

A collective operation would hang whenever a single rank peeks at a batch. Instead, each rank logs the epochs that it
has started in the process group's store, and compares its log with the next rank's.
"""

import contextlib
import json
import time
from typing import TYPE_CHECKING, TypedDict

from torch import distributed

from sheaf.errors import SheafValueError

if TYPE_CHECKING:
    from torch._C._distributed_c10d import Store

#: How long to wait for the next rank to catch up.
_TIMEOUT_SECONDS = 3.0
#: Ranks that diverge do so early in a run, so later epochs are not logged.
_MAX_LOGGED = 64


class _Entry(TypedDict):
    #: The settings that determine the epoch's batches, by name.
    settings: dict[str, str]
    taken: int
    #: Whether the loader left this epoch unfinished and advanced to the next without a `set_epoch`.
    abandoned: bool


_Log = dict[str, _Entry]


class Agreement:
    """Checks that the other ranks run the same epoch as this rank."""

    def __init__(self, settings: dict[str, str]) -> None:
        self._entry = _Entry(settings=settings, taken=0, abandoned=False)
        self._key = json.dumps(settings, sort_keys=True)
        self._is_finished = False
        self._compare()

    def count(self, *, is_last: bool) -> None:
        """Counts a batch. The logs are compared only at powers of two and at the last batch."""
        self._entry["taken"] += 1
        self._is_finished = is_last
        if is_last or self._entry["taken"].bit_count() == 1:
            self._compare()

    def leave(self) -> None:
        """Records that the loader is advancing to its next epoch."""
        if not self._is_finished:
            self._entry["abandoned"] = True
            self._compare()

    def _compare(self) -> None:
        own = _read(distributed.get_rank()) if distributed.is_initialized() else None
        if own is None or (len(own) >= _MAX_LOGGED and self._key not in own):
            return
        is_first = not own
        own[self._key] = self._entry
        with contextlib.suppress(RuntimeError):
            _store().set(f"sheaf/{distributed.get_rank()}", json.dumps(own))
        rank = (distributed.get_rank() + 1) % distributed.get_world_size()
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        conflict = None
        while (other := _read(rank)) is not None:
            conflict = self._conflict(own, other, rank)
            seen = other.get(self._key)
            is_early = is_first if seen is None else self._entry["abandoned"] and not seen["abandoned"]
            if not (conflict or is_early) or time.monotonic() > deadline:
                break
            time.sleep(0.01)
        if conflict:
            raise SheafValueError(f"the ranks would overlap and lose rows, since {conflict}")

    def _conflict(self, own: _Log, other: _Log, rank: int) -> str | None:
        entry = self._entry
        seen = other.get(self._key)
        if seen is not None:
            first, second = sorted([entry, seen], key=lambda item: item["taken"])
            if not first["abandoned"] or second["abandoned"] or first["taken"] == second["taken"]:
                return None
            return (
                f"rank {distributed.get_rank() if first is entry else rank} alone left an epoch after "
                f"{first['taken']} of its batches, and is now an epoch ahead: after peeking at a batch, call "
                "set_epoch on every rank"
            )
        if len(other) >= _MAX_LOGGED:
            return None
        ours = entry["settings"]
        for theirs in (found["settings"] for key, found in other.items() if key not in own):
            # Until this epoch ends, the other rank may only be peeking at a loader over different data.
            if theirs["data"] == ours["data"] or self._is_finished:
                names = [name for name in sorted(ours | theirs) if ours.get(name) != theirs.get(name)]
                found = " and ".join(f"{name} ({ours.get(name)} here, {theirs.get(name)} there)" for name in names)
                return (
                    f"this rank and rank {rank} differ in {found}: give every rank the same data, options, seed and "
                    "state, or world_size=1 for a loader that only this rank uses"
                )
        return None


def _store() -> "Store":
    return distributed.distributed_c10d._get_default_store()


def _read(rank: int) -> _Log | None:
    """Returns None if the store is unavailable, for example because the rank that hosted it has exited."""
    try:
        store = _store()
        key = f"sheaf/{rank}"
        log: _Log = json.loads(store.get(key)) if store.check([key]) else {}
    except (RuntimeError, ValueError):
        return None
    return log
