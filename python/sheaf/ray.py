"""Padded batches from Ray Data."""

from typing import Any

from ray.data.collate_fn import ArrowBatchCollateFn

from sheaf import _samples

__all__ = ["Collate"]


class Collate(ArrowBatchCollateFn):
    """A `collate_fn` for `iter_torch_batches`, which pads each Arrow table as `sheaf.collate` does."""

    def __init__(self, pad: Any = None, cast: Any = None, to: str = "torch") -> None:
        self._collate = _samples.Collate(pad=pad, cast=cast, to=to)

    def __call__(self, batch: Any) -> Any:
        return self._collate(batch)
