"""Makes a loader's batch into the arguments of one of transformers' models."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import torch

from sheaf._options import Pad, Pads
from sheaf._transform import check_transform, takes_rng
from sheaf._types import Array, Batch, ColumnPath

IGNORED = -100
#: The columns that models take. Others are left unread.
INPUTS = (
    "input_ids",
    "attention_mask",
    "token_type_ids",
    "position_ids",
    "labels",
    "label",
    "decoder_input_ids",
    "decoder_attention_mask",
    "start_positions",
    "end_positions",
    "next_sentence_label",
    "pixel_values",
    "input_values",
    "input_features",
)


class InputsWithRowMask(dict[str, Array]):
    """A dict that also knows, with no key for it, which rows only fill up a tail."""

    row_mask: torch.Tensor | None = None


def pads_for(lists: Iterable[str], pad: Pads | None) -> dict[ColumnPath, Pad]:
    """The user's pads, each with a mask. An input with no pad of its own is cut and placed like `input_ids`."""
    pads: dict[ColumnPath, Pad] = dict(pad) if isinstance(pad, Mapping) else {"*": pad or Pad()}
    of_ids = pads.get("input_ids", pads.get("*", Pad()))
    for name in lists:
        like_ids = of_ids if name == "input_ids" else dataclasses.replace(of_ids, fill=0)
        own = pads.get(name, like_ids)
        # Labels get their fill once they are int64.
        pads[name] = dataclasses.replace(own, mask=True, fill=0 if name == "labels" else own.fill)
    return pads


@dataclasses.dataclass
class ToModelInputs:
    """The transform of `sheaf.transformers.Loader`."""

    keys: list[str]
    causal: bool
    is_packed: bool
    pads_left: bool
    #: The user's own transform.
    then: Callable[..., object] | None

    def __post_init__(self) -> None:
        check_transform(self.then)
        self._then_takes_rng = self.then is not None and takes_rng(self.then)

    def __call__(self, batch: dict[str, Array], rng: np.random.Generator | None = None) -> Batch:
        inputs = {key: _as_long(batch[key]) for key in self.keys if key in batch}
        if "label" in inputs and "labels" not in inputs:
            inputs["labels"] = inputs.pop("label")
        if self.causal and "labels" not in inputs:
            inputs["labels"] = inputs["input_ids"].masked_fill(~batch["input_ids_mask"], IGNORED)
        elif "labels_mask" in batch:
            inputs["labels"] = inputs["labels"].masked_fill(~batch["labels_mask"], IGNORED)

        if self.is_packed:
            _separate_segments(inputs, batch)
        elif "input_ids_mask" in batch:
            inputs.setdefault("attention_mask", batch["input_ids_mask"].long())
            if self.pads_left and _has_token_labels(inputs):
                _count_from_first_token(inputs)

        row_mask = batch.get("row_mask")
        if row_mask is not None and "labels" in inputs and not inputs["labels"].is_floating_point():
            inputs["labels"][~row_mask] = IGNORED
        return self._finish(inputs, row_mask, rng)

    def _finish(self, inputs: Batch, row_mask: torch.Tensor | None, rng: np.random.Generator | None) -> Batch:
        if self.then is not None:
            inputs = self.then(inputs, rng=rng) if self._then_takes_rng else self.then(inputs)
        if type(inputs) is dict and row_mask is not None:
            inputs = InputsWithRowMask(inputs)
            inputs.row_mask = row_mask
        return inputs


def _as_long(value: Array) -> Array:
    is_index = isinstance(value, torch.Tensor) and not value.is_floating_point() and value.ndim <= 2
    return value.long() if is_index else value


def _has_token_labels(inputs: dict[str, Array]) -> bool:
    return "labels" in inputs and inputs["labels"].shape == inputs["input_ids"].shape


def _separate_segments(inputs: dict[str, Array], batch: dict[str, Array]) -> None:
    """transformers finds the segments by their positions, but only when it has no mask and no cache."""
    inputs["position_ids"] = batch["position_ids"].long()
    inputs["use_cache"] = False
    if _has_token_labels(inputs):
        inputs["labels"].masked_fill_(inputs["position_ids"] == 0, IGNORED)


def _count_from_first_token(inputs: dict[str, Array]) -> None:
    """A row padded on the left then has the loss that it would have alone."""
    counts = inputs["attention_mask"].cumsum(1)
    inputs.setdefault("position_ids", (counts - 1).clamp(min=0))
    inputs["labels"].masked_fill_(counts == 1, IGNORED)
