"""The part of `sheaf.transformers.Trainer` that adapts a loader to the trainer's model and collator."""

import dataclasses
from typing import cast

import torch
import transformers

import sheaf.torch
from sheaf import _loader
from sheaf._trainers.batches import LABELS, MAIN_INPUTS
from sheaf._trainers.columns import for_models, with_ids_pad
from sheaf._trainers.epochs import Shard, rebuilt, sharded
from sheaf._trainers.loader import LIBRARIES, REWRITTEN, LoaderConfig, config_of
from sheaf._trainers.model import ModelNeeds
from sheaf._trainers.packs import is_transformers_model
from sheaf._trainers.rows import Collator, for_collator
from sheaf._transform import is_from
from sheaf.errors import SheafValueError


class AdaptingTrainer(transformers.Trainer):
    """Adapts loaders. TRL's trainers override `_for_model` and `_collator`."""

    def _adapted(self, loader: _loader.Loader, is_generating: bool = False) -> sheaf.torch.Loader:
        """Returns the loader, adapted to this model and sharded across the data-parallel ranks."""
        config = self._for_model(config_of(loader)._replace(is_generating=is_generating))
        changes = {name: config.options.get(name) for name in REWRITTEN}
        if any(value != getattr(loader._options, name) for name, value in changes.items()):
            loader = rebuilt(loader, config.data, **changes)
        ranks_per_model = self.get_tp_size() * self.get_cp_size()
        shard = Shard(self.args.process_index // ranks_per_model, self.args.world_size // ranks_per_model)
        return sharded(loader, shard if ranks_per_model > 1 else None)

    def _needs(self) -> ModelNeeds:
        is_stock = type(self).compute_loss is transformers.Trainer.compute_loss and self.compute_loss_func is None
        return ModelNeeds.of(cast(torch.nn.Module, self.model), self.label_names, has_own_loss=not is_stock)

    def _collator(self, config: LoaderConfig) -> Collator | None:
        """Returns the `data_collator`, or None if the loader already does its work."""
        is_done = self.data_collator is config.options.get("collate") or _only_pads(self.data_collator, config)
        return None if is_done else self.data_collator

    def _collated_columns(self) -> list[str]:
        """Returns the columns that `remove_unused_columns` would keep."""
        self._set_signature_columns_if_needed()
        return list(self._signature_columns or ())

    def _for_collator(self, config: LoaderConfig, collator: Collator) -> LoaderConfig:
        wanted = self._collated_columns() if self.args.remove_unused_columns else None
        data, options = for_collator(config.data, collator, wanted, config.keep, config.options)
        return config._replace(data=data, options=options)

    def _for_model(self, config: LoaderConfig) -> LoaderConfig:
        """Returns the data and options of a loader whose batches this model accepts."""
        collator = self._collator(config)
        options = config.options
        columns = config.data.spec
        if (collate := options.get("collate")) is not None:
            if collator is not None:
                raise SheafValueError("the loader has collate=, and the trainer a data_collator: leave out one of them")
            return self._for_collator(config, collate) if is_from(collate, *LIBRARIES) else config
        if collator is not None and (options.get("pack") is not None or config.is_finished):
            raise SheafValueError(
                "data_collator needs unpadded rows, and this loader packs or transforms its batches: leave it out, "
                "and pass it as the loader's collate=, or do its work in the loader's transform="
            )
        has_inputs = any(name in columns for name in MAIN_INPUTS)
        if collator is not None and not (
            config.is_for_models and (has_inputs or any(name in columns for name in LABELS))
        ):
            return self._for_collator(config, collator)
        is_bare = not config.is_finished and all(options.get(name) is None for name in ("pad", "cast", "windows"))
        is_for_transformers = is_transformers_model(self.model) and (has_inputs or options.get("decode"))
        if not config.is_for_models and not (is_bare and is_for_transformers):
            return config
        if config.is_generating and "input_ids" in columns and options.get("pack") is None:
            options = with_ids_pad(options, lambda pad: dataclasses.replace(pad, side="left"))
        data, options = for_models(config.data, config.causal, config.keep, options, self._needs(), collator)
        return config._replace(data=data, options=options)


def _only_pads(collator: object, config: LoaderConfig) -> bool:
    """Whether the loader already does the collator's work. The Trainer's default collators only pad."""
    if isinstance(collator, transformers.DataCollatorForLanguageModeling) and not collator.mlm:
        return config.is_finished or config.causal or LABELS[0] in config.data.spec
    return collator is transformers.default_data_collator or type(collator) in (
        transformers.DefaultDataCollator,
        transformers.DataCollatorWithPadding,
        transformers.DataCollatorForSeq2Seq,
        transformers.DataCollatorForTokenClassification,
    )
