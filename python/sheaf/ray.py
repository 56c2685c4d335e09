"""Padded batches from Ray Data."""

from ray.data.collate_fn import ArrowBatchCollateFn

from sheaf import _reprs, _samples
from sheaf._options import Pads
from sheaf._types import ArrowStream, Batch, Casts, Framework

__all__ = ["Collate"]


class Collate(ArrowBatchCollateFn):
    """A `collate_fn` for `iter_torch_batches`, which pads each Arrow table as `sheaf.collate` does.

    Args:
        pad: One `Pad` for all lists, or a dict of them by path, with `"*"` for the rest.
        cast: Dtypes by path or by the dtype that a column has.
        to: The framework whose arrays a batch holds.
    """

    def __init__(self, pad: Pads | None = None, cast: Casts | None = None, to: Framework = "torch") -> None:
        self._collate = _samples.Collate(pad=pad, cast=cast, to=to)

    def __call__(self, batch: ArrowStream) -> Batch:
        """The padded batch of a table's rows."""
        return self._collate(batch)

    def __repr__(self) -> str:
        defaults = {"spec": None, "pad": None, "cast": None, "to": "torch"}
        return _reprs.call("sheaf.ray.Collate", options=self._collate._options, defaults=defaults)
