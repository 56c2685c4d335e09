"""What TRL's trainers need beyond transformers' `Trainer`. They take only a `datasets.Dataset`, and prepare it."""

import dataclasses
import hashlib
import inspect
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import datasets
import torch
import transformers
from accelerate import Accelerator
from accelerate.utils import gather_object
from trl.trainer.sft_trainer import SFTTrainer

import sheaf.torch
from sheaf import _loader, _native
from sheaf._dataset import Dataset
from sheaf._image import Image
from sheaf._options import Pad
from sheaf._trainer_batches import PREFERENCE_IDS
from sheaf._trainer_columns import with_ids_pad
from sheaf._trainer_evaluation import gather_uneven
from sheaf._trainer_rows import Collator, Row, as_lists
from sheaf._transform import is_from
from sheaf._types import Batch
from sheaf.errors import SheafTypeError, SheafValueError
from sheaf.transformers import Trainer, _Forwarded, _Given, _given

_IMAGES = ("image", "images")
_CHATS = ("messages", "prompt", "completion", "chosen", "rejected")
_CHAT = [{"role": "user", "content": ""}]

if TYPE_CHECKING:
    _Base = transformers.Trainer
else:
    _Base = object


def adapted_bases(cls: type) -> tuple[type, ...]:
    """The bases of an adapted class. A user's subclass may make its loaders itself, so the stand-in comes after it."""
    base = next(one for one in cls.__mro__ if is_from(one, "trl"))
    for own in (one for one in cls.__mro__ if is_from(one, "trl")):
        if "get_train_dataloader" in vars(own) or "_get_train_sampler" in vars(own):
            raise SheafTypeError(
                f"{own.__name__} orders and repeats its rows itself, so a loader cannot make its batches: "
                "give the class itself datasets.Dataset(pyarrow.table(data))"
            )
    prepared = type(base.__name__, (_AlreadyPrepared, base), {})
    trainer = _SupervisedTrainer if issubclass(cls, SFTTrainer) else _PreferenceTrainer
    return (trainer, prepared) if cls is base else (trainer, cls, prepared)


def _has_raw_images(given: _Given) -> bool:
    """Whether TRL's own collator is to run the model's processor."""
    columns = given.data.spec
    is_tokenised = "input_ids" in columns or "chosen_ids" in columns or given.options.get("collate") is not None
    return not is_tokenised and any(name in columns for name in _IMAGES)


def _stand_in(given: _Given) -> datasets.Dataset:
    """One row, from which TRL learns whether the data has images, chats and completions."""
    if _has_raw_images(given):
        return datasets.Dataset.from_dict({name: [_CHAT] for name in (*_IMAGES, *_CHATS) if name in given.data.spec})
    return datasets.Dataset.from_dict({"messages": [_CHAT]} if _native.has_chats(given.data) else {"input_ids": [[0]]})


def _refuse_dataset(data: object) -> None:
    """TRL's own refusal would ask for a `Dataset`, and mean another."""
    if isinstance(data, Dataset):
        raise SheafTypeError(
            "a trainer takes a loader of this dataset: pass sheaf.transformers.Loader(data, batch_size)"
        )


class _AlreadyPrepared(_Base):
    """Gets a loader through the constructor of one of TRL's trainers, and past its preparation."""

    _stand_in: datasets.Dataset | None = None

    def __init__(self, *args: _Forwarded, **kwargs: _Forwarded) -> None:
        call = inspect.signature(super().__init__).bind(*args, **kwargs)
        loader = call.arguments.get("train_dataset")
        settings: _Forwarded = call.arguments.get("args")
        _refuse_dataset(loader)
        if not isinstance(loader, _loader.Loader):
            super().__init__(*args, **kwargs)
            return
        given = _given(loader)
        self._stand_in = call.arguments["train_dataset"] = _stand_in(given)
        self._loader = loader
        # TRL would look for a template of its own to mark the assistant's tokens with, and these rows are marked.
        is_marked = not _has_raw_images(given) and any(
            name in given.data.spec for name in ("labels", "assistant_masks")
        )
        held_out = call.arguments.get("eval_dataset")
        held_out = held_out.values() if isinstance(held_out, Mapping) else [held_out]
        is_marked = is_marked and all(one is None or self._is_ours(one) for one in held_out)
        hides_option = is_marked and getattr(settings, "assistant_only_loss", False)
        if hides_option:
            settings.assistant_only_loss = False
        try:
            super().__init__(*call.args, **call.kwargs)
        finally:
            if hides_option:
                settings.assistant_only_loss = True
        self.train_dataset = loader

    def _is_ours(self, dataset: object) -> bool:
        return dataset is self._stand_in or isinstance(dataset, _loader.Loader)

    def _prepare_dataset(self, dataset: _Forwarded, *args: _Forwarded, **kwargs: _Forwarded) -> _Forwarded:
        _refuse_dataset(dataset)
        if self._is_ours(dataset):
            return dataset
        # TRL decides this by the training rows' columns, of which tokenised rows show nothing.
        settings: _Forwarded = kwargs["args"] if "args" in kwargs else args[1]
        if self._stand_in is not None and getattr(settings, "completion_only_loss", False) is None:
            self.completion_only_loss = True
        return super()._prepare_dataset(dataset, *args, **kwargs)  # type: ignore[misc]

    def _reject_skip_prepare_without_labels(self, named: Mapping[str, object], *args: _Forwarded) -> None:
        others = {name: dataset for name, dataset in named.items() if not self._is_ours(dataset)}
        super()._reject_skip_prepare_without_labels(others, *args)  # type: ignore[misc]


class _TrlTrainer(Trainer):
    def _for_model(self, given: _Given) -> _Given:
        if not _has_raw_images(given):
            return super()._for_model(given)
        options = given.options.copy()
        images = {name: Image() for name in _IMAGES if name in given.data.spec}
        options["decode"] = {**images, **(options.get("decode") or {})}
        return self._for_collator(given._replace(options=options), self.data_collator)

    def _collator(self, given: _Given) -> Collator | None:
        """TRL makes one where it is given none."""
        is_default = is_from(self.data_collator, "trl") and given.options.get("collate") is not None
        return None if is_default else super()._collator(given)

    def compute_loss(self, *args: _Forwarded, **kwargs: _Forwarded) -> _Forwarded:
        """TRL gathers a metric for each row, and a loader's ranks may differ in their number of rows."""
        accelerator = self.accelerator
        if accelerator.num_processes == 1:
            return super().compute_loss(*args, **kwargs)
        accelerator.gather = partial(_gather, accelerator)
        try:
            return super().compute_loss(*args, **kwargs)
        finally:
            del accelerator.gather


def _gather(accelerator: Accelerator, values: Batch) -> Batch:
    if not isinstance(values, torch.Tensor) or values.ndim == 0:
        return Accelerator.gather(accelerator, values)
    return gather_uneven(accelerator, values, torch.ones(len(values), dtype=torch.bool))


class _SupervisedTrainer(_TrlTrainer):
    def _collator(self, given: _Given) -> Collator | None:
        only_pads = is_from(self.data_collator, "trl") and not _has_raw_images(given)
        return None if only_pads else super()._collator(given)

    def _for_model(self, given: _Given) -> _Given:
        settings: _Forwarded = self.args
        options = given.options
        if _has_raw_images(given) or options.get("collate") is not None or given.is_finished:
            return super()._for_model(given)
        if options.get("pack") is None and settings.max_length is not None:
            keep = settings.truncation_mode.removeprefix("keep_")
            options = with_ids_pad(options, partial(_cutting, Pad(max_length=settings.max_length, keep=keep)))
        return super()._for_model(given._replace(options=options, causal=True, is_for_models=True))

    def get_train_dataloader(self) -> _Forwarded:
        settings: _Forwarded = self.args
        loader: object = self.train_dataset
        if settings.packing and isinstance(loader, _loader.Loader) and loader._options.pack is None:
            raise SheafValueError(
                f"packing=True cannot pack a loader's batches: give the loader pack=sheaf.Pack({settings.max_length})"
            )
        return super().get_train_dataloader()


def _cutting(cut: Pad, own: Pad) -> Pad:
    """It cuts as `cut` does, unless it has a limit of its own."""
    has_limit = own.length is not None or own.max_length is not None
    return own if has_limit else dataclasses.replace(own, max_length=cut.max_length, keep=cut.keep)


class _PreferenceTrainer(_TrlTrainer):
    """Its rows go to TRL's own collator, whose batches change with its versions."""

    def __init__(self, *args: _Forwarded, **kwargs: _Forwarded) -> None:
        #: The reference model's log-probabilities of the two completions, by the digest of a row.
        self._reference: dict[bytes, tuple[float, float]] = {}
        super().__init__(*args, **kwargs)

    def _for_model(self, given: _Given) -> _Given:
        if _has_raw_images(given) or given.options.get("collate") is not None:
            return super()._for_model(given)
        wanted, columns = self._collated_columns(), given.data.spec
        if not any(name in wanted for name in columns):
            raise SheafValueError(
                f"{type(self).__name__} takes the columns {', '.join(wanted)}, and found {', '.join(columns)}: "
                "preferences(tokenizer) makes them"
            )
        # A reward model scores whole texts.
        joins_prompt = "prompt_ids" in columns and "prompt_ids" not in wanted
        collator = _Pairs(self.data_collator, joins_prompt, self._reference)
        if fits := self._fitting_rows(columns, wanted):
            given = given._replace(data=given.data.filter(fits))
        return self._for_collator(given._replace(keep=[*given.keep, *PREFERENCE_IDS]), collator)

    def _fitting_rows(self, columns: Mapping[str, object], wanted: list[str]) -> str | None:
        """The condition under which TRL's own preparation keeps a row."""
        settings: _Forwarded = self.args
        if settings.max_length is None or not all(name in columns for name in PREFERENCE_IDS):
            return None
        if "prompt_ids" in wanted:
            return f"length(prompt_ids) < {settings.max_length}" if settings.truncation_mode == "keep_start" else None
        return f"length(prompt_ids) + greatest(length(chosen_ids), length(rejected_ids)) <= {settings.max_length}"

    def _precompute_ref_logps(self: _Forwarded, dataset: _Forwarded, name: str, batch_size: int) -> _Forwarded:
        if not self._is_ours(dataset):
            return super()._precompute_ref_logps(dataset, name, batch_size)  # type: ignore[misc]
        given = _given(self._loader if dataset is self._stand_in else dataset)
        if given.options.get("collate") is not None or (self.ref_model is None and self.is_deepspeed_enabled):
            raise SheafValueError(
                "precompute_ref_log_probs=True needs a loader with no collate=, and under DeepSpeed a ref_model"
            )
        # Every row once, also of a mix, whose epochs draw others.
        data = given.data.select(list(PREFERENCE_IDS)).take(slice(None))
        found: dict[bytes, tuple[float, float]] = {}
        pad = given.options.get("pad")
        if isinstance(pad, Mapping):
            pad = {name: own for name, own in pad.items() if name in (*PREFERENCE_IDS, "*")}
        for rows in sheaf.torch.Loader(data, batch_size, tail="pad", pad=pad, collate=as_lists):
            batch = self._prepare_input(self.data_collator(rows))
            chosen, rejected = self.compute_ref_log_probs(self.ref_model or self.model, batch)
            found.update(zip(map(_digest, rows), zip(chosen.tolist(), rejected.tolist(), strict=True), strict=True))
        for of_rank in gather_object([found]):
            self._reference.update(of_rank)
        return dataset


def _digest(row: Row) -> bytes:
    return hashlib.blake2b(repr([row[name] for name in PREFERENCE_IDS]).encode(), digest_size=16).digest()


@dataclasses.dataclass
class _Pairs:
    collator: Collator
    joins_prompt: bool
    reference: Mapping[bytes, tuple[float, float]]

    def __call__(self, rows: list[Row]) -> Batch:
        for row in rows:
            if self.reference:
                if (found := self.reference.get(_digest(row))) is None:
                    raise SheafValueError(
                        "precompute_ref_log_probs=True has computed nothing for these rows: give their loader to the "
                        "trainer as eval_dataset, or call evaluate(loader) first"
                    )
                row["ref_chosen_logps"], row["ref_rejected_logps"] = found
            if self.joins_prompt:
                prompt = row.pop("prompt_ids")
                row.update({name: prompt + row[name] for name in PREFERENCE_IDS[1:]})
        return self.collator(rows)
