"""Support for TRL's trainers, which accept only a `datasets.Dataset` and preprocess it themselves."""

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
from sheaf._trainers.batches import PREFERENCE_IDS
from sheaf._trainers.columns import with_ids_pad
from sheaf._trainers.evaluation import gather_uneven
from sheaf._trainers.loader import LoaderConfig, config_of
from sheaf._trainers.rows import Collator, Row, as_lists
from sheaf._trainers.trainer import Trainer
from sheaf._transform import is_from
from sheaf._types import Batch, Forwarded
from sheaf.errors import SheafTypeError, SheafValueError

_IMAGES = ("image", "images")
_CHATS = ("messages", "prompt", "completion", "chosen", "rejected")
_CHAT = [{"role": "user", "content": ""}]

if TYPE_CHECKING:
    _Base = transformers.Trainer
else:
    _Base = object


def adapted_bases(cls: type) -> tuple[type, ...]:
    """Returns the bases of an adapted class. `_AlreadyPrepared` follows a user's subclass, which may create loaders."""
    base = next(parent for parent in cls.__mro__ if is_from(parent, "trl"))
    for trl_class in (parent for parent in cls.__mro__ if is_from(parent, "trl")):
        if "get_train_dataloader" in vars(trl_class) or "_get_train_sampler" in vars(trl_class):
            raise SheafTypeError(
                f"{trl_class.__name__} orders and repeats its rows itself, so a loader cannot make its batches: "
                "give the class itself datasets.Dataset(pyarrow.table(data))"
            )
    prepared = type(base.__name__, (_AlreadyPrepared, base), {})
    trainer = _SupervisedTrainer if issubclass(cls, SFTTrainer) else _PreferenceTrainer
    return (trainer, prepared) if cls is base else (trainer, cls, prepared)


def _has_raw_images(config: LoaderConfig) -> bool:
    """Whether TRL's own collator must run the model's processor."""
    columns = config.data.spec
    is_tokenised = "input_ids" in columns or "chosen_ids" in columns or config.options.get("collate") is not None
    return not is_tokenised and any(name in columns for name in _IMAGES)


def _dummy_dataset(config: LoaderConfig) -> datasets.Dataset:
    """Returns a one-row dummy dataset, from which TRL infers whether the data has images, chats and completions."""
    if _has_raw_images(config):
        return datasets.Dataset.from_dict({name: [_CHAT] for name in (*_IMAGES, *_CHATS) if name in config.data.spec})
    return datasets.Dataset.from_dict({"messages": [_CHAT]} if _native.has_chats(config.data) else {"input_ids": [[0]]})


def _reject_dataset(data: object) -> None:
    """TRL's own error would ask for a `Dataset`, meaning the one from `datasets`."""
    if isinstance(data, Dataset):
        raise SheafTypeError(
            "a trainer takes a loader of this dataset: pass sheaf.transformers.Loader(data, batch_size)"
        )


class _AlreadyPrepared(_Base):
    """Gets a loader through a TRL trainer's constructor, skipping TRL's preprocessing."""

    _dummy_dataset: datasets.Dataset | None = None

    def __init__(self, *args: Forwarded, **kwargs: Forwarded) -> None:
        call = inspect.signature(super().__init__).bind(*args, **kwargs)
        loader = call.arguments.get("train_dataset")
        settings: Forwarded = call.arguments.get("args")
        _reject_dataset(loader)
        if not isinstance(loader, _loader.Loader):
            super().__init__(*args, **kwargs)
            return
        config = config_of(loader)
        self._dummy_dataset = call.arguments["train_dataset"] = _dummy_dataset(config)
        self._loader = loader
        # TRL would look for its own template to mark the assistant's tokens, but these rows are already marked.
        is_marked = not _has_raw_images(config) and any(
            name in config.data.spec for name in ("labels", "assistant_masks")
        )
        held_out = call.arguments.get("eval_dataset")
        held_out = held_out.values() if isinstance(held_out, Mapping) else [held_out]
        is_marked = is_marked and all(data is None or self._is_ours(data) for data in held_out)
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
        return dataset is self._dummy_dataset or isinstance(dataset, _loader.Loader)

    def _prepare_dataset(self, dataset: Forwarded, *args: Forwarded, **kwargs: Forwarded) -> Forwarded:
        _reject_dataset(dataset)
        if self._is_ours(dataset):
            return dataset
        # TRL infers this from the training set's raw columns, which tokenized rows no longer have.
        settings: Forwarded = kwargs["args"] if "args" in kwargs else args[1]
        if self._dummy_dataset is not None and getattr(settings, "completion_only_loss", False) is None:
            self.completion_only_loss = True
        return super()._prepare_dataset(dataset, *args, **kwargs)  # type: ignore[misc]

    def _reject_skip_prepare_without_labels(self, named: Mapping[str, object], *args: Forwarded) -> None:
        others = {name: dataset for name, dataset in named.items() if not self._is_ours(dataset)}
        super()._reject_skip_prepare_without_labels(others, *args)  # type: ignore[misc]


class _TrlTrainer(Trainer):
    def _for_model(self, config: LoaderConfig) -> LoaderConfig:
        if not _has_raw_images(config):
            return super()._for_model(config)
        options = config.options.copy()
        images = {name: Image() for name in _IMAGES if name in config.data.spec}
        options["decode"] = {**images, **(options.get("decode") or {})}
        return self._for_collator(config._replace(options=options), self.data_collator)

    def _collator(self, config: LoaderConfig) -> Collator | None:
        """Ignores the default collator that TRL creates, if the loader has its own."""
        is_default = is_from(self.data_collator, "trl") and config.options.get("collate") is not None
        return None if is_default else super()._collator(config)

    def compute_loss(self, *args: Forwarded, **kwargs: Forwarded) -> Forwarded:
        """TRL gathers per-row metrics, and a loader's ranks may have different numbers of rows."""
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
    def _collator(self, config: LoaderConfig) -> Collator | None:
        only_pads = is_from(self.data_collator, "trl") and not _has_raw_images(config)
        return None if only_pads else super()._collator(config)

    def _for_model(self, config: LoaderConfig) -> LoaderConfig:
        settings: Forwarded = self.args
        options = config.options
        if _has_raw_images(config) or options.get("collate") is not None or config.is_finished:
            return super()._for_model(config)
        if options.get("pack") is None and settings.max_length is not None:
            keep = settings.truncation_mode.removeprefix("keep_")
            options = with_ids_pad(options, partial(_with_truncation, Pad(max_length=settings.max_length, keep=keep)))
        return super()._for_model(config._replace(options=options, causal=True, is_for_models=True))

    def get_train_dataloader(self) -> Forwarded:
        settings: Forwarded = self.args
        loader: object = self.train_dataset
        if settings.packing and isinstance(loader, _loader.Loader) and loader._options.pack is None:
            raise SheafValueError(
                f"packing=True cannot pack a loader's batches: give the loader pack=sheaf.Pack({settings.max_length})"
            )
        return super().get_train_dataloader()


def _with_truncation(default: Pad, pad: Pad) -> Pad:
    """Applies the truncation settings of `default`, unless `pad` has its own length limit."""
    has_limit = pad.length is not None or pad.max_length is not None
    return pad if has_limit else dataclasses.replace(pad, max_length=default.max_length, keep=default.keep)


class _PreferenceTrainer(_TrlTrainer):
    """Passes rows to TRL's own collator, whose batch format changes between versions."""

    def __init__(self, *args: Forwarded, **kwargs: Forwarded) -> None:
        #: The reference model's log-probabilities for the two completions, keyed by a hash of the row.
        self._reference: dict[bytes, tuple[float, float]] = {}
        super().__init__(*args, **kwargs)

    def _for_model(self, config: LoaderConfig) -> LoaderConfig:
        if _has_raw_images(config) or config.options.get("collate") is not None:
            return super()._for_model(config)
        wanted = self._collated_columns()
        columns = config.data.spec
        if not any(name in wanted for name in columns):
            raise SheafValueError(
                f"{type(self).__name__} takes the columns {', '.join(wanted)}, and found {', '.join(columns)}: "
                "preferences(tokenizer) makes them"
            )
        # A reward model scores whole texts.
        joins_prompt = "prompt_ids" in columns and "prompt_ids" not in wanted
        collator = _Pairs(self.data_collator, joins_prompt, self._reference)
        if fits := self._fitting_rows(columns, wanted):
            config = config._replace(data=config.data.filter(fits))
        return self._for_collator(config._replace(keep=[*config.keep, *PREFERENCE_IDS]), collator)

    def _fitting_rows(self, columns: Mapping[str, object], wanted: list[str]) -> str | None:
        """Returns the SQL condition under which TRL's own preprocessing keeps a row."""
        settings: Forwarded = self.args
        if settings.max_length is None or not all(name in columns for name in PREFERENCE_IDS):
            return None
        if "prompt_ids" in wanted:
            return f"length(prompt_ids) < {settings.max_length}" if settings.truncation_mode == "keep_start" else None
        return f"length(prompt_ids) + greatest(length(chosen_ids), length(rejected_ids)) <= {settings.max_length}"

    def _precompute_ref_logps(self: Forwarded, dataset: Forwarded, name: str, batch_size: int) -> Forwarded:
        if not self._is_ours(dataset):
            return super()._precompute_ref_logps(dataset, name, batch_size)  # type: ignore[misc]
        config = config_of(self._loader if dataset is self._dummy_dataset else dataset)
        if config.options.get("collate") is not None or (self.ref_model is None and self.is_deepspeed_enabled):
            raise SheafValueError(
                "precompute_ref_log_probs=True needs a loader with no collate=, and under DeepSpeed a ref_model"
            )
        # Visit every row once, even in a mix, whose epochs sample different rows.
        data = config.data.select(list(PREFERENCE_IDS)).take(slice(None))
        found: dict[bytes, tuple[float, float]] = {}
        pad = config.options.get("pad")
        if isinstance(pad, Mapping):
            pad = {name: entry for name, entry in pad.items() if name in (*PREFERENCE_IDS, "*")}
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
