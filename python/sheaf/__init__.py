"""Shuffled, windowed, padded training batches from Parquet and Arrow."""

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
