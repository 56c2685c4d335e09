"""`sheaf.transformers.Trainer`, which connects loaders to transformers' training and evaluation loops."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Protocol

import torch
import transformers
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, EvalLoopOutput, EvalPrediction

from sheaf import _loader, _reprs
from sheaf._trainers.adapting import AdaptingTrainer
from sheaf._trainers.batches import IGNORED
from sheaf._trainers.epochs import Epochs, missing_position
from sheaf._trainers.evaluation import EvaluationBatches
from sheaf._trainers.packs import Probe, check_packs, is_transformers_model
from sheaf._trainers.training import TrainingBatches
from sheaf._types import Batch, Forwarded

_STATE_FILE = "sheaf_state.json"


class _Batches(Protocol):
    """A `DataLoader`, or a replacement for one."""

    def __iter__(self) -> Iterator[Batch]: ...
    def __len__(self) -> int: ...


class Trainer(AdaptingTrainer):
    """transformers' `Trainer`, extended to accept sheaf's loaders as `train_dataset` and `eval_dataset`.

    A loader builds its own batches, so the batch sizes in `TrainingArguments` are ignored. Training epoch `n` runs the
    loader's epoch `n`, and each checkpoint stores the loader's position. Evaluation always runs epoch 0, and returns
    predictions in dataset order.

    Args:
        *args: The positional arguments of transformers' `Trainer`.
        **kwargs: The keyword arguments of transformers' `Trainer`.
    """

    _training: TrainingBatches | None = None
    _evaluation: EvaluationBatches | None = None

    def __init__(self, *args: Forwarded, **kwargs: Forwarded) -> None:
        if not hasattr(transformers.Trainer, "_run_epoch"):
            raise ImportError(f"sheaf's Trainer needs a later transformers than {transformers.__version__}")
        super().__init__(*args, **kwargs)
        #: The batches of `eval_dataset`, cached so that their data stays loaded between evaluations.
        self._evaluations: dict[_loader.Loader, EvaluationBatches] = {}

    def __repr__(self) -> str:
        model = _reprs.Text(type(self.model).__name__)
        data = {"train_dataset": self.train_dataset, "eval_dataset": self.eval_dataset}
        shown = {name: value for name, value in data.items() if value is not None}
        class_name = type(self).__name__
        name = "sheaf.transformers.Trainer" if class_name == "Trainer" else class_name
        return _reprs.call(name, model, options=shown, defaults={})

    def _check_packs(self, epochs: Epochs, wrapped: torch.nn.Module) -> None:
        """Runs once per loader, after the model has been wrapped and moved to its device."""
        if not epochs.is_checked and self.model is not None and is_transformers_model(self.model):
            check_packs(epochs.loader, [Probe(self.model, wrapped, self.args.device, self.args.bf16 or self.args.fp16)])
        epochs.is_checked = True

    def _evaluation_batches(self, loader: _loader.Loader) -> EvaluationBatches:
        batches = self._evaluations.get(loader)
        if batches is None:
            needs = self._needs()
            is_generating = getattr(self.args, "predict_with_generate", False) and not needs.is_encoder_decoder
            batches = EvaluationBatches(self._adapted(loader, is_generating), self.accelerator, needs.arguments_of)
        regular = self.eval_dataset.values() if isinstance(self.eval_dataset, Mapping) else [self.eval_dataset]
        if any(loader is other for other in regular):
            self._evaluations[loader] = batches
        return batches

    # The remaining methods override transformers' hooks, whose signatures change between versions.

    def get_train_dataloader(self) -> _Batches:  # type: ignore[override]
        """Returns the batches of `train_dataset` if it is a sheaf loader, and otherwise the usual `DataLoader`."""
        if not isinstance(self.train_dataset, _loader.Loader):
            self._training = None
            return super().get_train_dataloader()
        self._training = TrainingBatches(Epochs(self._adapted(self.train_dataset)), self._needs().arguments_of)
        return self._training

    def get_eval_dataloader(self, eval_dataset: Forwarded = None) -> _Batches:  # type: ignore[override]
        """Like `get_train_dataloader`, for evaluation."""
        chosen = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(chosen, str) and isinstance(self.eval_dataset, Mapping):
            chosen = self.eval_dataset[chosen]
        if isinstance(chosen, _loader.Loader):
            return self._evaluation_batches(chosen)
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Forwarded) -> _Batches:  # type: ignore[override]
        """Like `get_train_dataloader`, for prediction."""
        is_ours = isinstance(test_dataset, _loader.Loader)
        return self._evaluation_batches(test_dataset) if is_ours else super().get_test_dataloader(test_dataset)

    def get_resumed_dataloader(self, dataloader: Forwarded, *args: Forwarded, **kwargs: Forwarded) -> Forwarded:
        """A sheaf loader seeks directly to its saved position, without reading the skipped batches."""
        is_ours = isinstance(dataloader, TrainingBatches)
        return dataloader if is_ours else super().get_resumed_dataloader(dataloader, *args, **kwargs)

    def _prepare_inputs(self, inputs: Batch) -> Batch:
        """Adds the inputs that depend on the model's configuration."""
        inputs = super()._prepare_inputs(inputs)
        config = getattr(self.model, "config", None)
        if config is None or (self._training is None and self._evaluation is None):
            return inputs
        # Some models find a row's last token or its positions from their padding id, not from the attention mask.
        pad_id = getattr(config, "pad_token_id", None)
        ids = inputs.get("input_ids")
        mask = inputs.get("attention_mask")
        if isinstance(pad_id, int) and pad_id >= 0 and ids is not None and mask is not None and mask.shape == ids.shape:
            inputs["input_ids"] = ids.masked_fill(mask == 0, pad_id)
        # An encoder-decoder derives these from its labels, which it does not receive when the Trainer computes the
        # loss.
        takes_labels_away = self.label_smoother is not None or self.compute_loss_func is not None
        has_target = getattr(config, "is_encoder_decoder", False) and getattr(inputs.get("labels"), "ndim", 0) == 2
        if takes_labels_away and has_target and "decoder_input_ids" not in inputs:
            inputs["decoder_input_ids"] = _decoder_inputs(self.model, inputs["labels"])
        return inputs

    def num_examples(self, dataloader: Forwarded) -> int:
        """Returns the number of rows in the loader's dataset."""
        is_ours = isinstance(dataloader, TrainingBatches | EvaluationBatches)
        return len(dataloader.epochs.loader._data) if is_ours else super().num_examples(dataloader)

    def set_initial_training_values(self, args: transformers.TrainingArguments, dataloader: Forwarded) -> Forwarded:
        """Sums the steps of each epoch, since packing and token budgets make the number of batches vary."""
        values = super().set_initial_training_values(args, dataloader)
        if self._training is None:
            return values
        steps = (self._count_steps(self._training.epochs.length(epoch)) for epoch in itertools.count())
        if args.max_steps > 0:
            max_steps = args.max_steps
            epochs = total = 0
            while total < max_steps:
                total += next(steps)
                epochs += 1
        else:
            epochs = math.ceil(args.num_train_epochs)
            fractions = [min(1, args.num_train_epochs - epoch) for epoch in range(epochs)]
            max_steps = sum(math.ceil(next(steps) * fraction) for fraction in fractions)
        return (epochs, *values[1:-1], max_steps)

    def _count_steps(self, batches: int) -> int:
        return max(1, math.ceil(batches / self.args.gradient_accumulation_steps))

    def _init_training_state(
        self, max_steps: int, steps: int, epochs: int, checkpoint: Forwarded, trial: Forwarded
    ) -> Forwarded:
        start = super()._init_training_state(max_steps, steps, epochs, checkpoint, trial)
        if self._training is None or checkpoint is None:
            return start
        file = Path(checkpoint, _STATE_FILE)
        if not file.exists():
            epochs_done = self.state.epoch or 0
            if epochs_done % 1 and not self.args.ignore_data_skip:
                raise missing_position("TrainingArguments(ignore_data_skip=True)")
            return int(epochs_done), 0
        saved = json.loads(file.read_text())
        if self.args.ignore_data_skip:
            return saved["epoch"], 0
        # The Trainer counts whole optimizer steps, whose size may have changed. The loader's position is unaffected.
        saved["batches"] -= saved["batches"] % self.args.gradient_accumulation_steps
        self._training.epochs.resume(saved)
        return saved["epoch"], saved["batches"]

    def _run_epoch(self, **arguments: Forwarded) -> None:  # type: ignore[override]
        if self._training is not None:
            self._check_packs(self._training.epochs, arguments["model"])
            batches = self._training.begin(arguments["epoch"])
            arguments.update(steps_in_epoch=batches, num_update_steps_per_epoch=self._count_steps(batches))
        super()._run_epoch(**arguments)  # type: ignore[no-untyped-call]

    def _finalize_training(self, trial: Forwarded, num_train_samples: float, start_time: float) -> Forwarded:
        """Reports speed from the rows actually trained on. The Trainer scales that by this run's fraction of steps."""
        if self._training is not None:
            steps = max(self.state.global_step - self._initial_global_step, 1)
            num_train_samples = self._training.rows * self.state.max_steps / steps
        return super()._finalize_training(trial, num_train_samples, start_time)  # type: ignore[no-untyped-call]

    def _save_checkpoint(self, model: Forwarded, trial: Forwarded) -> None:
        # Write this first, so that every checkpoint that the Trainer considers complete includes it.
        if self._training is not None and self.args.should_save:
            folder = Path(self._get_output_dir(trial), f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}")
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _STATE_FILE).write_text(json.dumps(self._training.save()))
        super()._save_checkpoint(model, trial)

    def evaluation_loop(self, dataloader: Forwarded, *args: Forwarded, **kwargs: Forwarded) -> EvalLoopOutput:
        """Evaluates each row once, and returns the results in dataset order."""
        if not isinstance(dataloader, EvaluationBatches):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        averages = self.args.average_tokens_across_devices
        compute_metrics = self.compute_metrics
        is_joined = self.args.eval_do_concat_batches

        def in_row_order(found: EvalPrediction) -> Forwarded:
            assert compute_metrics is not None
            parts = found.predictions, found.label_ids, found.inputs, found.losses
            return compute_metrics(EvalPrediction(*dataloader.in_row_order(parts)))

        if compute_metrics is not None and is_joined and not self.args.batch_eval_metrics:
            self.compute_metrics = in_row_order
        # Each rank's loss is weighted by its non-filler rows, so it must be that rank's own mean.
        self.args.average_tokens_across_devices = False
        self._evaluation = dataloader
        self.gather_function = dataloader.gather
        try:
            output = super().evaluation_loop(dataloader, *args, **kwargs)
        finally:
            self.args.average_tokens_across_devices = averages
            self.compute_metrics = compute_metrics
            self._evaluation = None
            self.gather_function = self.accelerator.gather_for_metrics
        if not is_joined:
            return output
        predictions, label_ids = dataloader.in_row_order((output.predictions, output.label_ids))
        return output._replace(predictions=predictions, label_ids=label_ids)

    def prediction_step(
        self, model: torch.nn.Module, *args: Forwarded, **kwargs: Forwarded
    ) -> tuple[torch.Tensor | None, torch.Tensor | None, torch.Tensor | None]:
        """Records whether the batch produced a loss, which is gathered differently from predictions."""
        if self._evaluation is not None:
            self._check_packs(self._evaluation.epochs, model)
        loss, logits, labels = super().prediction_step(model, *args, **kwargs)
        if self._evaluation is not None:
            self._evaluation.loss_comes_next = loss is not None
        return loss, logits, labels


def _decoder_inputs(model: Forwarded, labels: torch.Tensor) -> Forwarded:
    if hasattr(model, "prepare_decoder_input_ids_from_labels"):
        return model.prepare_decoder_input_ids_from_labels(labels=labels)
    shifted = labels.roll(1, 1)
    shifted[:, 0] = model.config.decoder_start_token_id
    return shifted.masked_fill(shifted == IGNORED, model.config.pad_token_id)
