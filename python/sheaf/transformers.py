"""A loader whose batches are right for transformers' models, and trainers that take it."""

import dataclasses
import functools
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar, Unpack, cast

import torch
import transformers
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, EvalLoopOutput, EvalPrediction

import sheaf.torch
from sheaf import _loader, _reprs
from sheaf._dataset import Dataset, as_dataset
from sheaf._sources import Source
from sheaf._trainer_batches import IGNORED, INPUTS, LABELS, MAIN_INPUTS, PREFERENCE_IDS
from sheaf._trainer_columns import NoInputsError, for_models, with_ids_pad
from sheaf._trainer_epochs import Epochs, Share, missing_place, rebuilt, sharded
from sheaf._trainer_evaluation import EvaluationBatches, count_rows
from sheaf._trainer_model import ModelNeeds
from sheaf._trainer_packs import Probe, check_packs, is_transformers_model
from sheaf._trainer_rows import Collator, for_collator
from sheaf._transform import is_from, split
from sheaf._types import Batch
from sheaf.errors import SheafTypeError, SheafValueError

__all__ = ["Loader", "Trainer", "adapt"]

_PLACE_FILE = "sheaf_state.json"
#: The options that a `Loader` changes before it passes them on.
_REWRITTEN = ("pad", "pack", "cast", "decode", "collate", "transform")

#: Their collators pass every column on, and so are given only those that a model takes.
_LIBRARIES = ("transformers", "trl")

#: What is only passed to or from transformers' own `Trainer`, whose signatures change with its versions.
_Forwarded: TypeAlias = Any
_TrainerClass = TypeVar("_TrainerClass", bound=type[transformers.Trainer])


class _Batches(Protocol):
    """A `DataLoader`, or what stands in for one."""

    def __iter__(self) -> Iterator[Batch]: ...
    def __len__(self) -> int: ...


class Loader(sheaf.torch.Loader):
    """A `sheaf.torch.Loader` whose batches are right for `model(**batch)`, padded or packed.

    It reads only the columns that models take, such as `input_ids` and `labels`. Integers are int64, and `labels` are
    -100 wherever there is nothing to learn. One decoded image is `pixel_values`, and one decoded sound `input_values`
    or `input_features`. A function in `transform` gets the finished batch. A `collate` makes the batch itself.

    Args:
        data: A `Dataset`, or anything that one accepts.
        batch_size: The rows of a batch.
        causal: Makes `labels` from `input_ids`, where the data has none.
        keep: Other columns that the batches should hold.
        rank: By default that of `torch.distributed`.
        world_size: The same.
        **options: The other options of `sheaf.Loader`.

    Examples:
        >>> batch = next(iter(sheaf.transformers.Loader({"input_ids": [[5, 6, 7], [8]]}, 2, causal=True)))
        >>> batch["labels"].tolist(), batch["attention_mask"].tolist()
        ([[5, 6, 7], [8, -100, -100]], [[1, 1, 1], [1, 0, 0]])
    """

    def __init__(
        self,
        data: Source,
        batch_size: int | None = None,
        *,
        causal: bool = False,
        keep: Iterable[str] = (),
        rank: int | None = None,
        world_size: int | None = None,
        **options: Unpack[_loader.LoaderOptions],
    ) -> None:
        #: The data with all its columns.
        self._source = as_dataset(data)
        keep = [keep] if isinstance(keep, str) else list(keep)
        self._given: dict[str, _Forwarded] = {"causal": causal, "keep": keep}
        self._given |= {name: options.get(name) for name in _REWRITTEN}
        #: Why it has no batches but under a trainer, which knows its model's own names for inputs.
        self._refusal: str | None = None
        dataset, collate = self._source, options.get("collate")
        if collate is None:
            try:
                dataset, options = for_models(dataset, causal, keep, options, ModelNeeds())
            except NoInputsError as error:
                self._refusal = str(error)
        elif causal:
            raise SheafValueError("with collate=, the collator makes the labels: leave out causal=True")
        elif is_from(collate, *_LIBRARIES):
            dataset, options = for_collator(dataset, collate, (*INPUTS, *LABELS, *PREFERENCE_IDS), keep, options)
        super().__init__(dataset, batch_size, rank=rank, world_size=world_size, **options)

    def __iter__(self) -> Iterator[Batch]:
        """Runs the next epoch."""
        if self._refusal is not None:
            raise SheafValueError(self._refusal)
        return super().__iter__()

    def __repr__(self) -> str:
        options = vars(self._options) | self._given
        defaults = self._defaults() | {"causal": False, "keep": []}
        return _reprs.call("sheaf.transformers.Loader", self._data, options=options, defaults=defaults)


class _Given(NamedTuple):
    """A loader as it was asked for, or as a trainer has since changed it."""

    data: Dataset
    options: _loader.LoaderOptions
    #: Whether its batches are to be made into a model's arguments.
    is_for_models: bool
    causal: bool
    keep: list[str]
    #: Whether a decoder is to continue each row.
    is_continued: bool = False

    @property
    def is_finished(self) -> bool:
        """Whether a function of the user's makes a model's arguments of a plain batch."""
        return not self.is_for_models and split(self.options.get("transform"))[1] is not None


def _given(loader: _loader.Loader) -> _Given:
    options: _Forwarded = dict(vars(loader._options))
    if not isinstance(loader, Loader):
        return _Given(loader._data, options, False, False, [])
    options |= {name: loader._given[name] for name in _REWRITTEN}
    return _Given(loader._source, options, True, loader._given["causal"], loader._given["keep"])


def adapt(cls: _TrainerClass) -> _TrainerClass:
    """A subclass of one of transformers' or TRL's trainers that takes sheaf's loaders, as `Trainer` does.

    Args:
        cls: Any subclass of transformers' `Trainer`, such as `Seq2SeqTrainer`, `SFTTrainer`, `DPOTrainer` or your own.

    Examples:
        >>> import transformers
        >>> issubclass(sheaf.transformers.adapt(transformers.Seq2SeqTrainer), transformers.Seq2SeqTrainer)
        True
    """
    if not isinstance(cls, type) or not issubclass(cls, transformers.Trainer):
        raise SheafTypeError(f"adapt takes a subclass of transformers' Trainer, found {cls!r}")
    return cast(_TrainerClass, _adapted_class(cast(type, cls)))


@functools.cache
def _adapted_class(cls: type) -> type:
    if cls is transformers.Trainer:
        return Trainer
    if issubclass(cls, Trainer):
        return cls
    bases: tuple[type, ...] = (Trainer, cls)
    if any(is_from(base, "trl") for base in cls.__mro__):
        from sheaf._trainer_trl import adapted_bases

        bases = adapted_bases(cls)
    return type(cls.__name__, bases, {"__module__": __name__, "__doc__": cls.__doc__})


class Trainer(transformers.Trainer):
    """transformers' `Trainer`, which also takes sheaf's loaders as `train_dataset` and `eval_dataset`.

    A loader makes its own batches, so the batch sizes of `TrainingArguments` play no part. Epoch `n` is the loader's
    epoch `n`, and each checkpoint holds the loader's place. Evaluation always runs epoch 0, and its predictions come in
    the order of the rows.

    Args:
        *args: Those of transformers' `Trainer`.
        **kwargs: The same.
    """

    _training: "_TrainingBatches | None" = None
    _evaluation: EvaluationBatches | None = None

    def __init__(self, *args: _Forwarded, **kwargs: _Forwarded) -> None:
        if not hasattr(transformers.Trainer, "_run_epoch"):
            raise ImportError(f"sheaf's Trainer needs a later transformers than {transformers.__version__}")
        super().__init__(*args, **kwargs)
        #: The batches of `eval_dataset`, which keep their data from one evaluation to the next.
        self._evaluations: dict[_loader.Loader, EvaluationBatches] = {}

    def __repr__(self) -> str:
        model = _reprs.Text(type(self.model).__name__)
        data = {"train_dataset": self.train_dataset, "eval_dataset": self.eval_dataset}
        shown = {name: value for name, value in data.items() if value is not None}
        own = type(self).__name__
        name = "sheaf.transformers.Trainer" if own == "Trainer" else own
        return _reprs.call(name, model, options=shown, defaults={})

    def _adapted(self, loader: _loader.Loader, is_continued: bool = False) -> sheaf.torch.Loader:
        """The loader as this model and these processes need it."""
        given = self._for_model(_given(loader)._replace(is_continued=is_continued))
        changes = {name: given.options.get(name) for name in _REWRITTEN}
        if any(own != getattr(loader._options, name) for name, own in changes.items()):
            loader = rebuilt(loader, given.data, **changes)
        ranks_of_a_model = self.get_tp_size() * self.get_cp_size()
        share = Share(self.args.process_index // ranks_of_a_model, self.args.world_size // ranks_of_a_model)
        return sharded(loader, share if ranks_of_a_model > 1 else None)

    def _needs(self) -> ModelNeeds:
        is_stock = type(self).compute_loss is transformers.Trainer.compute_loss and self.compute_loss_func is None
        return ModelNeeds.of(cast(torch.nn.Module, self.model), self.label_names, has_own_loss=not is_stock)

    def _collator(self, given: _Given) -> Collator | None:
        """The `data_collator`, unless the loader does all that it would."""
        is_done = self.data_collator is given.options.get("collate") or _only_pads(self.data_collator, given)
        return None if is_done else self.data_collator

    def _collated_columns(self) -> list[str]:
        """The columns that the Trainer would leave in a dataset."""
        self._set_signature_columns_if_needed()
        return list(self._signature_columns or ())

    def _for_collator(self, given: _Given, collator: Collator) -> _Given:
        wanted = self._collated_columns() if self.args.remove_unused_columns else None
        data, options = for_collator(given.data, collator, wanted, given.keep, given.options)
        return given._replace(data=data, options=options)

    def _for_model(self, given: _Given) -> _Given:
        """The data and options of a loader whose batches this model takes."""
        collator, options, columns = self._collator(given), given.options, given.data.spec
        if (collate := options.get("collate")) is not None:
            if collator is not None:
                raise SheafValueError("the loader has collate=, and the trainer a data_collator: leave out one of them")
            return self._for_collator(given, collate) if is_from(collate, *_LIBRARIES) else given
        if collator is not None and (options.get("pack") is not None or given.is_finished):
            raise SheafValueError(
                "data_collator needs unpadded rows, and this loader packs or transforms its batches: leave it out, "
                "and pass it as the loader's collate=, or do its work in the loader's transform="
            )
        has_inputs = any(name in columns for name in MAIN_INPUTS)
        if collator is not None and not (
            given.is_for_models and (has_inputs or any(name in columns for name in LABELS))
        ):
            return self._for_collator(given, collator)
        is_bare = not given.is_finished and all(options.get(name) is None for name in ("pad", "cast", "windows"))
        is_for_transformers = is_transformers_model(self.model) and (has_inputs or options.get("decode"))
        if not given.is_for_models and not (is_bare and is_for_transformers):
            return given
        if given.is_continued and "input_ids" in columns and options.get("pack") is None:
            options = with_ids_pad(options, lambda own: dataclasses.replace(own, side="left"))
        data, options = for_models(given.data, given.causal, given.keep, options, self._needs(), collator)
        return given._replace(data=data, options=options)

    def _check_packs(self, epochs: Epochs, wrapped: torch.nn.Module) -> None:
        """Once for a loader, when the model is on its device and wrapped."""
        if not epochs.is_checked and self.model is not None and is_transformers_model(self.model):
            check_packs(epochs.loader, [Probe(self.model, wrapped, self.args.device, self.args.bf16 or self.args.fp16)])
        epochs.is_checked = True

    def _evaluation_batches(self, loader: _loader.Loader) -> EvaluationBatches:
        batches = self._evaluations.get(loader)
        if batches is None:
            needs = self._needs()
            is_continued = getattr(self.args, "predict_with_generate", False) and not needs.is_encoder_decoder
            batches = EvaluationBatches(self._adapted(loader, is_continued), self.accelerator, needs.arguments_of)
        regular = self.eval_dataset.values() if isinstance(self.eval_dataset, Mapping) else [self.eval_dataset]
        if any(loader is other for other in regular):
            self._evaluations[loader] = batches
        return batches

    # The rest are transformers' own hooks, whose arguments and results change with its versions.

    def get_train_dataloader(self) -> _Batches:  # type: ignore[override]
        """The batches of `train_dataset`, if that is one of sheaf's loaders, and otherwise the usual `DataLoader`."""
        if not isinstance(self.train_dataset, _loader.Loader):
            self._training = None
            return super().get_train_dataloader()
        self._training = _TrainingBatches(Epochs(self._adapted(self.train_dataset)), self._needs().arguments_of)
        return self._training

    def get_eval_dataloader(self, eval_dataset: _Forwarded = None) -> _Batches:  # type: ignore[override]
        """The same for evaluation."""
        chosen = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(chosen, str) and isinstance(self.eval_dataset, Mapping):
            chosen = self.eval_dataset[chosen]
        if isinstance(chosen, _loader.Loader):
            return self._evaluation_batches(chosen)
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: _Forwarded) -> _Batches:  # type: ignore[override]
        """The same for prediction."""
        is_ours = isinstance(test_dataset, _loader.Loader)
        return self._evaluation_batches(test_dataset) if is_ours else super().get_test_dataloader(test_dataset)

    def get_resumed_dataloader(self, dataloader: _Forwarded, *args: _Forwarded, **kwargs: _Forwarded) -> _Forwarded:
        """The loader goes straight to its place, and reads nothing to get there."""
        is_ours = isinstance(dataloader, _TrainingBatches)
        return dataloader if is_ours else super().get_resumed_dataloader(dataloader, *args, **kwargs)

    def _prepare_inputs(self, inputs: Batch) -> Batch:
        """Adds what depends on the model's configuration."""
        inputs = super()._prepare_inputs(inputs)
        config = getattr(self.model, "config", None)
        if config is None or (self._training is None and self._evaluation is None):
            return inputs
        # Some models find a row's last token, or its positions, by their own padding id and not by the mask.
        pad_id, ids, mask = getattr(config, "pad_token_id", None), inputs.get("input_ids"), inputs.get("attention_mask")
        if isinstance(pad_id, int) and pad_id >= 0 and ids is not None and mask is not None and mask.shape == ids.shape:
            inputs["input_ids"] = ids.masked_fill(mask == 0, pad_id)
        # An encoder-decoder makes these of its labels, which it does not get when the Trainer computes the loss.
        takes_labels_away = self.label_smoother is not None or self.compute_loss_func is not None
        has_target = getattr(config, "is_encoder_decoder", False) and getattr(inputs.get("labels"), "ndim", 0) == 2
        if takes_labels_away and has_target and "decoder_input_ids" not in inputs:
            inputs["decoder_input_ids"] = _decoder_inputs(self.model, inputs["labels"])
        return inputs

    def num_examples(self, dataloader: _Forwarded) -> int:
        """The rows of the loader's dataset."""
        is_ours = isinstance(dataloader, _TrainingBatches | EvaluationBatches)
        return len(dataloader.epochs.loader._data) if is_ours else super().num_examples(dataloader)

    def set_initial_training_values(self, args: transformers.TrainingArguments, dataloader: _Forwarded) -> _Forwarded:
        """Sums the training steps over epochs, since packs and token budgets give each its own number of batches."""
        values = super().set_initial_training_values(args, dataloader)
        if self._training is None:
            return values
        steps = (self._count_steps(self._training.epochs.length(epoch)) for epoch in itertools.count())
        if args.max_steps > 0:
            max_steps, epochs, total = args.max_steps, 0, 0
            while total < max_steps:
                total += next(steps)
                epochs += 1
        else:
            epochs = math.ceil(args.num_train_epochs)
            shares = [min(1, args.num_train_epochs - epoch) for epoch in range(epochs)]
            max_steps = sum(math.ceil(next(steps) * share) for share in shares)
        return (epochs, *values[1:-1], max_steps)

    def _count_steps(self, batches: int) -> int:
        return max(1, math.ceil(batches / self.args.gradient_accumulation_steps))

    def _init_training_state(
        self, max_steps: int, steps: int, epochs: int, checkpoint: _Forwarded, trial: _Forwarded
    ) -> _Forwarded:
        start = super()._init_training_state(max_steps, steps, epochs, checkpoint, trial)
        if self._training is None or checkpoint is None:
            return start
        file = Path(checkpoint, _PLACE_FILE)
        if not file.exists():
            epochs_done = self.state.epoch or 0
            if epochs_done % 1 and not self.args.ignore_data_skip:
                raise missing_place("TrainingArguments(ignore_data_skip=True)")
            return int(epochs_done), 0
        saved = json.loads(file.read_text())
        if self.args.ignore_data_skip:
            return saved["epoch"], 0
        # The Trainer counts whole training steps, whose size may have changed. The loader's own place stays.
        saved["batches"] -= saved["batches"] % self.args.gradient_accumulation_steps
        self._training.epochs.resume(saved)
        return saved["epoch"], saved["batches"]

    def _run_epoch(self, **arguments: _Forwarded) -> None:  # type: ignore[override]
        if self._training is not None:
            self._check_packs(self._training.epochs, arguments["model"])
            batches = self._training.begin(arguments["epoch"])
            arguments.update(steps_in_epoch=batches, num_update_steps_per_epoch=self._count_steps(batches))
        super()._run_epoch(**arguments)  # type: ignore[no-untyped-call]

    def _finalize_training(self, trial: _Forwarded, num_train_samples: float, start_time: float) -> _Forwarded:
        """The speed counts the rows that were trained on. The Trainer scales them by this run's share of the steps."""
        if self._training is not None:
            steps = max(self.state.global_step - self._initial_global_step, 1)
            num_train_samples = self._training.rows * self.state.max_steps / steps
        return super()._finalize_training(trial, num_train_samples, start_time)  # type: ignore[no-untyped-call]

    def _save_checkpoint(self, model: _Forwarded, trial: _Forwarded) -> None:
        # First, so that a checkpoint that is whole by the Trainer's own measure has it.
        if self._training is not None and self.args.should_save:
            folder = Path(self._get_output_dir(trial), f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}")
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _PLACE_FILE).write_text(json.dumps(self._training.save()))
        super()._save_checkpoint(model, trial)

    def evaluation_loop(self, dataloader: _Forwarded, *args: _Forwarded, **kwargs: _Forwarded) -> EvalLoopOutput:
        """Evaluates each row once, and gives the results in the order of the rows."""
        if not isinstance(dataloader, EvaluationBatches):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        averages, compute_metrics = self.args.average_tokens_across_devices, self.compute_metrics
        is_joined = self.args.eval_do_concat_batches

        def in_row_order(found: EvalPrediction) -> _Forwarded:
            assert compute_metrics is not None
            parts = found.predictions, found.label_ids, found.inputs, found.losses
            return compute_metrics(EvalPrediction(*dataloader.in_row_order(parts)))

        if compute_metrics is not None and is_joined and not self.args.batch_eval_metrics:
            self.compute_metrics = in_row_order
        # Each rank's loss is weighed by its real rows, so it must be that rank's own mean.
        self.args.average_tokens_across_devices = False
        self._evaluation, self.gather_function = dataloader, dataloader.gather
        try:
            output = super().evaluation_loop(dataloader, *args, **kwargs)
        finally:
            self.args.average_tokens_across_devices, self.compute_metrics = averages, compute_metrics
            self._evaluation, self.gather_function = None, self.accelerator.gather_for_metrics
        if not is_joined:
            return output
        predictions, label_ids = dataloader.in_row_order((output.predictions, output.label_ids))
        return output._replace(predictions=predictions, label_ids=label_ids)

    def prediction_step(
        self, model: torch.nn.Module, *args: _Forwarded, **kwargs: _Forwarded
    ) -> tuple[torch.Tensor | None, torch.Tensor | None, torch.Tensor | None]:
        """Notes whether the batch gave a loss, which is gathered otherwise than its predictions."""
        if self._evaluation is not None:
            self._check_packs(self._evaluation.epochs, model)
        loss, logits, labels = super().prediction_step(model, *args, **kwargs)
        if self._evaluation is not None:
            self._evaluation.loss_comes_next = loss is not None
        return loss, logits, labels


def _only_pads(collator: object, given: _Given) -> bool:
    """Whether the loader does all that the collator would. The Trainer has one of these when it is given none."""
    if isinstance(collator, transformers.DataCollatorForLanguageModeling) and not collator.mlm:
        return given.is_finished or given.causal or LABELS[0] in given.data.spec
    return collator is transformers.default_data_collator or type(collator) in (
        transformers.DefaultDataCollator,
        transformers.DataCollatorWithPadding,
        transformers.DataCollatorForSeq2Seq,
        transformers.DataCollatorForTokenClassification,
    )


def _decoder_inputs(model: _Forwarded, labels: torch.Tensor) -> _Forwarded:
    if hasattr(model, "prepare_decoder_input_ids_from_labels"):
        return model.prepare_decoder_input_ids_from_labels(labels=labels)
    shifted = labels.roll(1, 1)
    shifted[:, 0] = model.config.decoder_start_token_id
    return shifted.masked_fill(shifted == IGNORED, model.config.pad_token_id)


class _TrainingBatches:
    """Stands in for the training `DataLoader`, and counts the batches that the Trainer has taken."""

    def __init__(self, epochs: Epochs, finish: Callable[[Batch], Batch]) -> None:
        self.epochs = epochs
        self._finish = finish
        self._epoch = 0
        self._taken = 0
        self._length = epochs.length(0)
        #: The rows of this run so far, as if each rank had as many as this one.
        self.rows = 0
        if not self._length and not len(epochs.loader._data):
            raise SheafValueError("the training loader has no rows: a filter or a max_length leaves them all out")
        if not self._length:
            raise SheafValueError("the training loader gives this rank no batch: lower batch_size, or pass tail='pad'")

    def begin(self, epoch: int) -> int:
        self.epochs.check_ranks_agree(epoch)
        self._epoch = epoch
        self._taken = self.epochs.skipped(epoch)
        self._length = self.epochs.length(epoch)
        return self._length

    def save(self) -> Mapping[str, object]:
        place = (self._epoch, self._taken) if self._taken < self._length else (self._epoch + 1, 0)
        return self.epochs.save(*place)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Batch]:
        for batch in self.epochs.run(self._epoch):
            self._taken += 1
            self.rows += count_rows(batch) * self.epochs.loader._options.world_size
            yield self._finish(batch)
