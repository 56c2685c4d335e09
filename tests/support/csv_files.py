"""Writes and reads a CSV file in the current folder."""

import re
from pathlib import Path

import pyarrow as pa
import pytest
import sheaf


def write(content, name="a.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def read(source, **options):
    return pa.table(sheaf.Dataset(source, **options)).to_pydict()


def suggested(source, **options):
    with pytest.raises(sheaf.SheafError) as caught:
        sheaf.Dataset(source, **options)[:]
    return re.findall("format='(.*?)'", str(caught.value))
