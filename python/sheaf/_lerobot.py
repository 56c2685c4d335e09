"""Opens LeRobot datasets, and locates the FFmpeg libraries that decode video."""

import contextlib
import ctypes
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path

from sheaf import _arguments as check
from sheaf import _native
from sheaf._dataset import Dataset
from sheaf._types import StorageOptions, StrPath


def lerobot(
    root: StrPath,
    episodes: Iterable[int] | None = None,
    *,
    storage_options: StorageOptions | None = None,
    cache: StrPath | None = None,
) -> Dataset:
    """Opens a LeRobot dataset (version 2.0, 2.1 or 3.0) with one row per episode and LeRobot's column names.

    Each camera column is a list of video frames or images, to be decoded with a loader's `decode`. Each vector column
    has the size declared in `meta/info.json`, and `task` is the text of the episode's task. If any episode has several
    tasks, `task` is a list with one entry per frame, and a window gets the task at its anchor.

    Args:
        root: The folder or URL that contains `meta` and `data`, such as `"hf://datasets/lerobot/pusht"`.
        episodes: The indices of the episodes to keep. They stay in stored order, and only their files are opened.
        storage_options: Settings for the object store, such as credentials.
        cache: A folder that caches the results of scans, and resized frames that do not fit in memory.
    """
    listed = list(episodes) if check.is_collection(episodes) else episodes
    location = check.location(root, "root must be a folder or a URL")
    return Dataset._of(
        _native.open_lerobot(location, listed, check.storage_options(storage_options), check.cache(cache))
    )


def ffmpeg_folders() -> list[Path]:
    """Returns the folders where `av` wheels and conda install FFmpeg, without importing `av`."""
    found = importlib.util.find_spec("av")
    if found is None or found.origin is None:
        return [Path(sys.prefix, "lib")]
    package = Path(found.origin).parent
    # In older wheels, the FFmpeg libraries resolve each other only after an extension module has loaded them.
    for extension in package.glob("_core.*so"):
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(extension))
    return [package.with_name("av.libs"), package / ".dylibs", Path(sys.prefix, "lib")]
