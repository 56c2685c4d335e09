"""Tar archives for tests."""

import io
import tarfile

import numpy as np


def tar_of(members, format=tarfile.PAX_FORMAT):
    """From names and contents, as a dict or as pairs. A dict in place of contents has a header's attributes."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=format) as archive:
        for name, contents in members.items() if isinstance(members, dict) else members:
            header = tarfile.TarInfo(name)
            attributes = contents if isinstance(contents, dict) else {"size": len(contents)}
            for attribute, value in attributes.items():
                setattr(header, attribute, value)
            archive.addfile(header, None if isinstance(contents, dict) else io.BytesIO(contents))
    return file.getvalue()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()
