"""Shuffled, windowed, padded training batches from tables, time series, images, audio and text."""

import importlib as _importlib
import typing as _typing

from sheaf import errors, tree
from sheaf._audio import Audio
from sheaf._casting import cast, cast_inputs, default_dtype
from sheaf._dataset import Dataset, Preparation
from sheaf._engine_transforms import MaskTokens, Negatives
from sheaf._image import Image
from sheaf._indexing import cond_take, getitem, setitem
from sheaf._lerobot import lerobot
from sheaf._loader import Loader
from sheaf._n_step import NStep
from sheaf._native import Buffer, ReplayBuffer, SampleInfo
from sheaf._native import __version__ as __version__
from sheaf._options import Pack, Pad, Windows
from sheaf._samples import Collate, batchify, collate, pad_to_size, stack
from sheaf._specs import BoundedSpec, Spec, from_schema, spec_of, to_schema, validate
from sheaf._unions import concat, mix
from sheaf._vocabulary import Vocabulary
from sheaf.errors import SheafError, SheafWarning

__all__ = [
    "Audio",
    "BoundedSpec",
    "Buffer",
    "Collate",
    "Dataset",
    "Image",
    "Loader",
    "MaskTokens",
    "NStep",
    "Negatives",
    "Pack",
    "Pad",
    "Preparation",
    "ReplayBuffer",
    "SampleInfo",
    "SheafError",
    "SheafWarning",
    "Spec",
    "Vocabulary",
    "Windows",
    "batchify",
    "cast",
    "cast_inputs",
    "collate",
    "concat",
    "cond_take",
    "default_dtype",
    "errors",
    "from_schema",
    "getitem",
    "lerobot",
    "mix",
    "pad_to_size",
    "setitem",
    "spec_of",
    "stack",
    "to_schema",
    "tree",
    "validate",
]

if _typing.TYPE_CHECKING:
    from sheaf import jax as jax
    from sheaf import lightning as lightning
    from sheaf import ray as ray
    from sheaf import torch as torch
    from sheaf import transformers as transformers
else:

    def __getattr__(name):
        """Imports `sheaf.torch` and the other adapters, and with them their framework, on first use."""
        if name in ("jax", "lightning", "ray", "torch", "transformers"):
            return _importlib.import_module(f"sheaf.{name}")
        raise AttributeError(f"module 'sheaf' has no attribute {name!r}")
