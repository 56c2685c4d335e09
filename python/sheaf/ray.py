"""Padded batches from Ray Data."""

from ray.data.collate_fn import ArrowBatchCollateFn

from sheaf import _reprs, _samples
from sheaf._options import Pads
from sheaf._types import ArrowStream, Batch, Casts, Framework

__all__ = ["Collate"]


class Collate(ArrowBatchCollateFn):
    """A `collate_fn` for `iter_torch_batches`, which pads each Arrow table as `sheaf.collate` does.

    Args:
        pad: One `Pad` for all list columns, or a dict from column path to `Pad`, with `"*"` for the others.
        cast: A dict from a column path or a source dtype to the dtype to cast to.
        to: The framework of the arrays in each batch.
    """

    def __init__(self, pad: Pads | None = None, cast: Casts | None = None, to: Framework = "torch") -> None:
        self._collate = _samples.Collate(pad=pad, cast=cast, to=to)

    def __call__(self, batch: ArrowStream) -> Batch:
        """Collates a table's rows into a padded batch."""
        return self._collate(batch)

    def __repr__(self) -> str:
        defaults = {"spec": None, "pad": None, "cast": None, "to": "torch"}
        return _reprs.call("sheaf.ray.Collate", options=self._collate._options, defaults=defaults)
