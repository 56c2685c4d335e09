"""Shuffled, windowed, padded training batches from Parquet and Arrow."""

import importlib as _importlib
import typing as _typing

from sheaf import tree as tree
from sheaf._buffers import *  # noqa: F403
from sheaf._casting import *  # noqa: F403
from sheaf._dataset import *  # noqa: F403
from sheaf._indexing import *  # noqa: F403
from sheaf._loader import *  # noqa: F403
from sheaf._native import __version__ as __version__
from sheaf._options import *  # noqa: F403
from sheaf._samples import *  # noqa: F403
from sheaf._specs import *  # noqa: F403
from sheaf.errors import SheafError as SheafError

if _typing.TYPE_CHECKING:
    from sheaf import jax as jax
    from sheaf import ray as ray
    from sheaf import torch as torch
else:

    def __getattr__(name):
        """`sheaf.torch`, `sheaf.ray` and `sheaf.jax` import their framework on first use."""
        if name in ("jax", "ray", "torch"):
            return _importlib.import_module(f"sheaf.{name}")
        raise AttributeError(f"module 'sheaf' has no attribute {name!r}")
