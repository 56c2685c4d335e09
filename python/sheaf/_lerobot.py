"""LeRobot datasets, and where the codecs for their videos are."""

import contextlib
import ctypes
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path

from sheaf import _arguments as check
from sheaf import _native
from sheaf._dataset import Dataset
from sheaf._types import Place, StorageOptions


def lerobot(
    root: Place,
    episodes: Iterable[int] | None = None,
    *,
    storage_options: StorageOptions | None = None,
    cache: Place | None = None,
) -> Dataset:
    """A LeRobot dataset of version 2.0, 2.1 or 3.0, with one row an episode, under LeRobot's names.

    Each camera is a list of video frames or of pictures, for a loader's `decode`. Each vector has the size that
    `meta/info.json` declares, and `task` is the text of the episode's task. If any episode has several, `task` is
    a list with one for each frame, and a window has its anchor's.

    Args:
        root: The folder or URL that holds `meta` and `data`, such as `"hf://datasets/lerobot/pusht"`.
        episodes: The numbers of the episodes to keep, which stay in their stored order. Only their files are opened.
        storage_options: The settings of an object store.
        cache: A folder that keeps what passes over the data find, and resized frames that do not fit in memory.
    """
    if check.is_collection(episodes):
        episodes = list(episodes)
    place = check.place(root, "root is a folder or a URL")
    return Dataset._of(
        _native.open_lerobot(place, episodes, check.storage_options(storage_options), check.cache(cache))
    )


def ffmpeg_folders() -> list[Path]:
    """Where the `av` package's wheels keep FFmpeg, and where conda does. The package itself is not imported."""
    found = importlib.util.find_spec("av")
    if found is None or found.origin is None:
        return [Path(sys.prefix, "lib")]
    package = Path(found.origin).parent
    # In older wheels, FFmpeg's libraries find each other only through an extension that has loaded them.
    for extension in package.glob("_core.*so"):
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(extension))
    return [package.with_name("av.libs"), package / ".dylibs", Path(sys.prefix, "lib")]
