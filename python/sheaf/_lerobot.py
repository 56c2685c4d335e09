"""LeRobot datasets, and where the codecs for their videos are."""

import importlib.util
import sys
from pathlib import Path


def ffmpeg_folders() -> list[Path]:
    """Where the `av` package's wheels keep FFmpeg, and where conda does. The package itself is not imported."""
    found = importlib.util.find_spec("av")
    packages = [Path(found.origin).parent] if found and found.origin else []
    bundled = [folder for package in packages for folder in (package.with_name("av.libs"), package / ".dylibs")]
    return [*bundled, Path(sys.prefix, "lib")]
