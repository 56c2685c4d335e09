"""Infers a model's inputs from the signature of its `forward`."""

import dataclasses
import inspect
from collections.abc import Collection, Mapping
from typing import Self

import torch

from sheaf._trainers.batches import AUDIO_INPUTS, IGNORED, INPUTS, LABELS
from sheaf._types import Batch

#: Keys that a loader adds by default, which must be removed for a model that does not accept them.
_DEFAULT_KEYS = (*INPUTS, "labels", "pixel_mask", *(f"{name}_mask" for name in AUDIO_INPUTS))


@dataclasses.dataclass(frozen=True)
class ModelNeeds:
    """What a trainer knows about its model's inputs. The defaults are for a loader without a trainer."""

    #: The parameters of `forward`, and the trainer's `label_names`.
    arguments: Collection[str] = ()
    #: Whether `forward` has `**kwargs`.
    has_kwargs: bool = True
    #: Whether `**kwargs` may include inputs. transformers' models name every input, and use it only for settings.
    takes_any: bool = True
    #: Whether custom loss code in the trainer sees a batch before the model does.
    has_own_loss: bool = False
    is_encoder_decoder: bool = False
    decoder_start: int | None = None

    @classmethod
    def of(cls, model: torch.nn.Module, label_names: Collection[str], has_own_loss: bool) -> Self:
        # PEFT's wrappers forward all arguments, so inspect the base model.
        base = getattr(model, "get_base_model", lambda: model)()
        parameters = inspect.signature(base.forward).parameters
        has_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        config = getattr(base, "config", None)
        return cls(
            arguments=(*parameters, *label_names),
            has_kwargs=has_kwargs,
            takes_any=has_kwargs and not type(base).forward.__module__.startswith("transformers."),
            has_own_loss=has_own_loss,
            is_encoder_decoder=getattr(config, "is_encoder_decoder", False),
            decoder_start=getattr(config, "decoder_start_token_id", None),
        )

    def first_named(self, *names: str) -> str:
        """Returns the first name that is a parameter of the model, or else the first name."""
        return next((name for name in names if name in self.arguments), names[0])

    def arguments_of(self, batch: Batch) -> Batch:
        """Returns the batch without the keys that the model does not accept."""
        if not isinstance(batch, Mapping):
            return batch
        found = dict(batch)
        if "labels" in found:
            if self._repeats_decoder_start(found):
                found["labels"] = found["labels"][:, 1:].contiguous()
            found[self.first_named(*LABELS)] = found.pop("labels")
        return {key: value for key, value in found.items() if self._takes(key, has_ids="input_ids" in found)}

    def _takes(self, key: str, has_ids: bool) -> bool:
        if key in self.arguments or self.takes_any or (self.has_own_loss and key in ("labels", "attention_mask")):
            return True
        if self.has_kwargs and has_ids and key in ("attention_mask", "position_ids"):
            return True
        return key not in _DEFAULT_KEYS and (self.has_kwargs or self.has_own_loss)

    def _repeats_decoder_start(self, batch: Batch) -> bool:
        """Whisper's tokenizer starts a transcript with the same token that the model prepends to its labels."""
        is_speech = self.is_encoder_decoder and any(name in batch for name in AUDIO_INPUTS)
        if not is_speech or "decoder_input_ids" in batch or getattr(batch["labels"], "ndim", 0) != 2:
            return False
        return set(batch["labels"][:, :1].flatten().tolist()) - {IGNORED} == {self.decoder_start}
