"""State that a loader shares with its copies in `DataLoader` worker processes."""

import ctypes
import os
import weakref
from multiprocessing.context import get_spawning_popen
from multiprocessing.sharedctypes import RawArray
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

from sheaf.errors import SheafValueError

_HEADER = np.dtype([("epoch", "u8"), ("state_size", "u8"), ("read_ahead", "u8")])
_MAX_STATE_BYTES = 1 << 16

_Pickled = tuple["Start", "ctypes.Array[ctypes.c_ubyte] | None"]


class Start(NamedTuple):
    """Where the next epoch starts."""

    epoch: int
    #: The JSON of a loaded state, or empty to start at the beginning of the epoch.
    state: bytes = b""


class SharedStart:
    """A `Start` in shared memory between a process and its `DataLoader` workers.

    Any other copy, whether forked or pickled, continues independently from the value that it had when copied.
    """

    def __init__(self) -> None:
        self.__setstate__((Start(0), None))

    def __getstate__(self) -> _Pickled:
        return self.read(), (self._memory if get_spawning_popen() else None)

    def __setstate__(self, state: _Pickled) -> None:
        self._when_copied, self._memory = state
        self._owner: int | None = None
        _LIVE_STARTS.add(self)

    def read(self) -> Start:
        header, text = self._views()
        return Start(int(header["epoch"]), text[: int(header["state_size"])].tobytes())

    def write(self, start: Start, *, read_ahead: bool = False) -> None:
        if len(start.state) > _MAX_STATE_BYTES:
            raise SheafValueError(f"expected a state of at most {_MAX_STATE_BYTES} bytes, found {len(start.state)}")
        header, text = self._views()
        text[: len(start.state)] = np.frombuffer(start.state, np.uint8)
        header["read_ahead"] = read_ahead
        header["state_size"] = len(start.state)
        header["epoch"] = start.epoch

    @property
    def read_ahead(self) -> bool:
        """Whether a worker is in the middle of an epoch, prefetching ahead of the consumer."""
        return bool(self._views()[0]["read_ahead"])

    def end_read_ahead(self) -> None:
        self._views()[0]["read_ahead"] = False

    def before_fork(self) -> None:
        self._when_copied = self.read()

    def _views(self) -> tuple[np.void, NDArray[np.uint8]]:
        if self._memory is None or (self._owner != os.getpid() and get_worker_info() is None):
            # Not a tensor: `share_memory_` copies on OpenMP's threads, which hangs in a forked child.
            self._memory = RawArray(ctypes.c_ubyte, _HEADER.itemsize + _MAX_STATE_BYTES)
            self._owner = os.getpid()
            self.write(self._when_copied)
        memory = np.frombuffer(memoryview(self._memory), np.uint8)
        return memory[: _HEADER.itemsize].view(_HEADER)[0], memory[_HEADER.itemsize :]


_LIVE_STARTS: weakref.WeakSet[SharedStart] = weakref.WeakSet()


def _before_fork() -> None:
    for shared in list(_LIVE_STARTS):
        shared.before_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
