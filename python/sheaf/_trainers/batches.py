"""Converts a loader's batch to the keyword arguments of a transformers model."""

import dataclasses
import inspect
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import torch

from sheaf._transform import takes_rng
from sheaf._types import Array, Batch

IGNORED = -100
AUDIO_INPUTS = ("input_values", "input_features")
#: `attention_mask` describes the first of these columns that the data has.
MAIN_INPUTS = ("input_ids", *AUDIO_INPUTS)
#: The first of these columns that the data has becomes `labels`.
LABELS = ("labels", "label", "label_ids")
#: The other columns that most models accept. A trainer adds its own model's arguments.
INPUTS = (
    *MAIN_INPUTS,
    "attention_mask",
    "token_type_ids",
    "position_ids",
    "decoder_input_ids",
    "decoder_attention_mask",
    "start_positions",
    "end_positions",
    "next_sentence_label",
    "pixel_values",
    "past_values",
)
#: The columns that `Dataset.preferences` creates.
PREFERENCE_IDS = ("prompt_ids", "chosen_ids", "rejected_ids")
#: TRL's masks for the tokens that count in the loss.
LOSS_MASKS = ("completion_mask", "assistant_masks")
#: A jagged copy of the ids, whose lengths show how many tokens were truncated from the start of each row.
UNTRUNCATED_IDS = "uncut_input_ids"

Arrays = dict[str, Array]


class DecodedInput(NamedTuple):
    """A decoded image or audio column: its key in the batch, and the model's argument names for it and its mask."""

    key: str
    name: str
    mask: str


@dataclasses.dataclass
class ToModelInputs:
    """The transform of `sheaf.transformers.Loader`."""

    keys: list[str]
    causal: bool
    is_packed: bool
    pads_left: bool
    #: The user's own transform, which runs afterwards.
    then: Callable[..., object] | None
    #: The keys that the user listed in `keep`.
    kept: Collection[str]
    #: Whether the labels are a separate target sequence, even if in some batch they have the shape of the ids.
    has_target: bool
    image: DecodedInput | None
    audio: DecodedInput | None
    #: The keys whose dtype was set by a decoder.
    decoded: Collection[str]
    collator: Callable[..., Batch] | None

    def __post_init__(self) -> None:
        self._then_takes_rng = self.then is not None and takes_rng(self.then)
        if not self._then_takes_rng:
            # Hide `rng`: creating a generator per batch would cost more than the rest of this transform.
            self.__signature__ = inspect.signature(self._inputs)

    def __call__(self, batch: Arrays, rng: np.random.Generator | None = None) -> Batch:
        inputs = self._inputs(self.without_unusable_rows(batch))
        if self.then is None:
            return inputs
        return self.then(inputs, rng=rng) if self._then_takes_rng else self.then(inputs)

    def without_unusable_rows(self, batch: Arrays) -> Arrays:
        """Drops filler rows and rows with damaged media, for tasks in which no label value means "ignore"."""
        usable = self._usable_rows(batch)
        label = self._label()
        if usable is None or self.causal:
            return batch
        if label is not None:
            is_learned = batch[label].is_floating_point()
        else:
            is_learned = "start_positions" in batch or (any((self.image, self.audio)) and "input_ids" in batch)
        return _rows(batch, usable) if is_learned and usable.any() and not usable.all() else batch

    def _label(self) -> str | None:
        names = ("labels",) if self.causal else LABELS
        return next((name for name in names if name in self.keys), None)

    def _usable_rows(self, batch: Arrays) -> torch.Tensor | None:
        masks = [batch.get("row_mask"), batch.get(f"{self.image.key}_mask") if self.image else None]
        if self.audio is not None and (real := batch.get(f"{self.audio.key}_mask")) is not None:
            masks.append(real.flatten(1).any(1))
        per_row = [mask for mask in masks if mask is not None and mask.ndim == 1]
        return torch.stack(per_row).all(0) if per_row else None

    def _inputs(self, batch: Arrays) -> Batch:
        inputs = {key: self._as_index(key, batch[key]) for key in self.keys if key in batch}
        main = next((name for name in MAIN_INPUTS if name in inputs), None)
        if self.image is not None:
            _add_image(inputs, batch, self.image)
        if self.audio is not None:
            _add_audio(inputs, batch, self.audio)
            main = "input_ids" if "input_ids" in inputs else None
        self._add_labels(inputs, batch)
        if self.collator is not None:
            return self.collator(self._unpadded_rows(inputs, batch, main))
        if self.is_packed:
            self._separate_segments(inputs, batch)
        elif main is not None:
            self._mark_padding(inputs, batch, main)
        return inputs

    def _as_index(self, key: str, value: Array) -> Array:
        if not isinstance(value, torch.Tensor) or value.is_floating_point() or key == "pixel_values":
            return value
        if key in self.decoded and key not in LABELS:
            return value
        if key in self.kept:
            return value.long() if value.ndim <= 2 else value
        return value if value.dtype == torch.bool and key not in (*INPUTS, *LABELS) else value.long()

    def _add_labels(self, inputs: Arrays, batch: Arrays) -> None:
        source = self._label() or ("input_ids" if self.causal else None)
        if source is None:
            return
        labels = inputs[source] if source == "input_ids" else inputs.pop(source)
        real = batch.get(f"{source}_mask")
        if not isinstance(labels, torch.Tensor):
            inputs["labels"] = labels
            return
        if real is not None:
            real = real if real.ndim == labels.ndim else real[(..., *[None] * (labels.ndim - real.ndim))]
            labels = torch.where(real, labels, IGNORED)
        elif source == "input_ids":
            labels = labels.clone()
        inputs["labels"] = labels
        for name in (name for name in LOSS_MASKS if name in inputs):
            learned = inputs[name] if name in self.kept else inputs.pop(name)
            if learned.shape == labels.shape:
                labels.masked_fill_(learned == 0, IGNORED)
        if not labels.is_floating_point() and (usable := self._usable_rows(batch)) is not None:
            labels[~usable] = IGNORED

    def _has_token_labels(self, inputs: Arrays) -> bool:
        ids = inputs.get("input_ids")
        labels = inputs.get("labels")
        return ids is not None and not self.has_target and getattr(labels, "shape", None) == ids.shape

    def _separate_segments(self, inputs: Arrays, batch: Arrays) -> None:
        """transformers infers packed segments from `position_ids`, but only without an attention mask or a cache."""
        inputs.pop("attention_mask", None)
        inputs["position_ids"] = batch["position_ids"].long()
        inputs["use_cache"] = False
        if self._has_token_labels(inputs):
            inputs["labels"].masked_fill_(inputs["position_ids"] == 0, IGNORED)

    def _mark_padding(self, inputs: Arrays, batch: Arrays, main: str) -> None:
        has_stored_mask = "attention_mask" in inputs
        real = batch.get(f"{main}_mask")
        if main == "input_features" and real is not None and real.ndim == 3:
            real = _real_frames(real)
        if real is not None:
            inputs.setdefault("attention_mask", real.long())
        if "start_positions" in inputs and "end_positions" in inputs and real is not None and real.ndim == 2:
            _move_answers(inputs, real, batch.get(f"{UNTRUNCATED_IDS}_length"))
        if not self._has_token_labels(inputs) or "attention_mask" not in inputs:
            return
        if inputs["attention_mask"].shape != inputs["labels"].shape or not (has_stored_mask or self.pads_left):
            return
        labels = inputs["labels"]
        is_real = inputs["attention_mask"] != 0
        counts = is_real.cumsum(-1)
        if self.pads_left:
            inputs.setdefault("position_ids", (counts - 1).clamp(min=0))
        # Ignore each row's first token, which nothing predicts, so that left padding does not change the row's loss.
        is_first = (counts == 1) & (~is_real[..., :1] | self.pads_left)
        is_text = ((labels == inputs["input_ids"]) | (labels == IGNORED)).all(-1, keepdim=True) | self.causal
        labels.masked_fill_(is_text & (is_first | ~is_real), IGNORED)

    def _unpadded_rows(self, inputs: Arrays, batch: Arrays, main: str | None) -> list[Arrays]:
        """Returns the rows in the form that a collator gets from a `datasets.Dataset`."""
        label = self._label()
        masks = {key: batch.get(f"{key}_mask") for key in inputs}
        if "labels" in inputs:
            masks["labels"] = batch.get(f"{label or main}_mask")
        decoded = [media.name for media in (self.image, self.audio) if media is not None]
        columns = {
            key: list(value) if key in decoded else _unpadded(value, masks[key]) for key, value in inputs.items()
        }
        if main == "input_ids" and "attention_mask" not in columns and inputs[main].ndim == 2:
            columns["attention_mask"] = [[1] * len(ids) for ids in columns[main]]
        if label is not None:
            columns[label] = columns.pop("labels")
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _rows(value: Array, chosen: torch.Tensor) -> Array:
    if isinstance(value, dict):
        return {key: _rows(item, chosen) for key, item in value.items()}
    if isinstance(value, list):
        return [item for item, is_chosen in zip(value, chosen.tolist(), strict=True) if is_chosen]
    return value[chosen] if len(value) == len(chosen) else value


def _unpadded(values: Array, mask: torch.Tensor | None) -> list[Array]:
    if isinstance(values, dict):
        return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
    if not isinstance(values, torch.Tensor):
        return list(values)
    if mask is None or mask.ndim == 1:
        return values.tolist()
    if mask.ndim == 2:
        return [row[real].tolist() for row, real in zip(values, mask, strict=True)]
    return [[items for items in _unpadded(row, real) if items] for row, real in zip(values, mask, strict=True)]


def _add_audio(inputs: Arrays, batch: Arrays, audio: DecodedInput) -> None:
    inputs[audio.name] = inputs.pop(audio.key)
    if (real := batch.get(f"{audio.key}_mask")) is not None:
        inputs[audio.mask] = real.long()


def _add_image(inputs: Arrays, batch: Arrays, image: DecodedInput) -> None:
    pixels = inputs[image.name] = inputs.pop(image.key)
    sizes = batch.get(f"{image.key}_size")
    if sizes is not None and pixels.ndim == 4:
        rows, columns = (torch.arange(size, device=pixels.device) for size in pixels.shape[2:])
        is_real = (rows < sizes[:, :1])[:, :, None] & (columns < sizes[:, 1:])[:, None, :]
        inputs.setdefault(image.mask, is_real.long())


def _real_frames(mask: torch.Tensor) -> torch.Tensor | None:
    """Finds the frame mask. Features may have either axis first; the padded axis is time."""
    return next((real for real in (mask.any(2), mask.any(1)) if not real.all()), None)


def _move_answers(inputs: Arrays, real: torch.Tensor, original_length: torch.Tensor | None) -> None:
    """Shifts answer positions to the padded row. An answer lost to truncation points at the first token."""
    first = real.long().argmax(1)
    length = real.sum(1)
    truncated = 0 if original_length is None else original_length - length
    start, end = inputs["start_positions"], inputs["end_positions"]
    if start.ndim != 1:
        return
    is_whole = (start - truncated >= 0) & (end - truncated < length)
    for key, position in (("start_positions", start), ("end_positions", end)):
        inputs[key] = torch.where(position < 0, position, first + (position - truncated) * is_whole)
