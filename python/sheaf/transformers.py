"""A loader whose batches are right for transformers' models, and a `Trainer` that takes it."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeAlias, Unpack

import torch
import transformers
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.state import GradientState
from transformers.trainer_pt_utils import find_batch_size
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, EvalLoopOutput

import sheaf.torch
from sheaf import _arguments as check
from sheaf import _loader, _reprs
from sheaf._dataset import Dataset, as_dataset
from sheaf._sources import Source
from sheaf._specs import Spec
from sheaf._trainer_batches import INPUTS, ToModelInputs, pads_for
from sheaf._trainer_epochs import Epochs, warn_of_missing_place
from sheaf._types import Batch
from sheaf.errors import SheafValueError

__all__ = ["Loader", "Trainer"]

_PLACE_FILE = "sheaf_state.json"

#: What is only passed to or from transformers' own `Trainer`, whose signatures change with its versions.
_Forwarded: TypeAlias = Any


class _Batches(Protocol):
    """A `DataLoader`, or what stands in for one."""

    def __iter__(self) -> Iterator[Batch]: ...
    def __len__(self) -> int: ...


class Loader(sheaf.torch.Loader):
    """A `sheaf.torch.Loader` whose batches are right for `model(**batch)`, padded or packed.

    It reads only the columns that models take, such as `input_ids` and `labels`. Integers are int64, and `labels` are
    -100 wherever there is nothing to learn. A `transform` gets the finished batch.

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
        dataset = as_dataset(data)
        specs = dataset.spec
        keep = [keep] if isinstance(keep, str) else list(keep)
        is_packed = options.get("pack") is not None
        #: The options that differ from those that the loader below is given.
        self._given = {"causal": causal, "keep": keep, "pad": options.get("pad"), "transform": options.get("transform")}

        replaced = ("attention_mask", "position_ids") if is_packed else ()
        inputs = [name for name in specs if name in INPUTS and name not in replaced]
        if not inputs or ((causal or is_packed) and "input_ids" not in inputs):
            raise SheafValueError(
                f"expected a column input_ids, found {', '.join(specs)}: tokenize or chat makes it, "
                "and columns={'input_ids': ...} renames one"
            )
        columns = list(dict.fromkeys([*inputs, *keep, *check.paths(options.get("bucket") or None, "bucket")]))
        if columns != list(specs):
            dataset = Dataset(dataset, columns=columns)

        pads = pads_for([name for name in inputs if _is_list(specs[name])], options.get("pad"))
        pads_left = "input_ids" in pads and pads["input_ids"].side == "left"
        keys = [*inputs, *keep]
        if row_index := options.get("row_index"):
            keys.append(row_index)
        options["pad"] = pads
        options["transform"] = ToModelInputs(keys, causal, is_packed, pads_left, options.get("transform"))
        super().__init__(dataset, batch_size, rank=rank, world_size=world_size, **options)

    def __repr__(self) -> str:
        options = vars(self._options) | self._given
        defaults = _loader.defaults() | {"to": "torch", "causal": False, "keep": []}
        return _reprs.call("sheaf.transformers.Loader", self._data, options=options, defaults=defaults)


def _is_list(spec: object) -> bool:
    return isinstance(spec, Spec) and spec.shape[:1] == (None,)


class Trainer(transformers.Trainer):
    """transformers' `Trainer`, which also takes sheaf's loaders as `train_dataset` and `eval_dataset`.

    A loader makes its own batches, so the batch sizes of `TrainingArguments` and the collator play no part. Epoch `n`
    is the loader's epoch `n`, and each checkpoint holds the loader's place. Evaluation always runs epoch 0.

    Args:
        *args: Those of transformers' `Trainer`.
        **kwargs: The same.
    """

    _training: "_TrainingBatches | None" = None
    _evaluation: "_EvaluationBatches | None" = None

    def __init__(self, *args: _Forwarded, **kwargs: _Forwarded) -> None:
        if not hasattr(transformers.Trainer, "_run_epoch"):
            raise ImportError(f"sheaf's Trainer needs a later transformers than {transformers.__version__}")
        super().__init__(*args, **kwargs)

    def __repr__(self) -> str:
        model = _reprs.Text(type(self.model).__name__)
        data = {"train_dataset": self.train_dataset, "eval_dataset": self.eval_dataset}
        shown = {name: value for name, value in data.items() if value is not None}
        return _reprs.call("sheaf.transformers.Trainer", model, options=shown, defaults={})

    # The rest are transformers' own hooks, whose arguments and results change with its versions.

    def get_train_dataloader(self) -> _Batches:  # type: ignore[override]
        """The batches of `train_dataset`, if that is one of sheaf's loaders, and otherwise the usual `DataLoader`."""
        if not isinstance(self.train_dataset, _loader.Loader):
            self._training = None
            return super().get_train_dataloader()
        self._training = _TrainingBatches(Epochs(self.train_dataset))
        return self._training

    def get_eval_dataloader(self, eval_dataset: _Forwarded = None) -> _Batches:  # type: ignore[override]
        """The same for evaluation."""
        chosen = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(chosen, str) and isinstance(self.eval_dataset, Mapping):
            chosen = self.eval_dataset[chosen]
        return (
            _EvaluationBatches(chosen)
            if isinstance(chosen, _loader.Loader)
            else super().get_eval_dataloader(eval_dataset)
        )

    def get_test_dataloader(self, test_dataset: _Forwarded) -> _Batches:  # type: ignore[override]
        """The same for prediction."""
        is_ours = isinstance(test_dataset, _loader.Loader)
        return _EvaluationBatches(test_dataset) if is_ours else super().get_test_dataloader(test_dataset)

    def get_resumed_dataloader(self, dataloader: _Forwarded, *args: _Forwarded, **kwargs: _Forwarded) -> _Forwarded:
        """The loader goes straight to its place, and reads nothing to get there."""
        is_ours = isinstance(dataloader, _TrainingBatches)
        return dataloader if is_ours else super().get_resumed_dataloader(dataloader, *args, **kwargs)

    def _prepare_inputs(self, inputs: Batch) -> Batch:
        """Some models find a row's last token, or its positions, by their own padding id and not by the mask."""
        inputs = super()._prepare_inputs(inputs)
        pad_id = getattr(getattr(self.model, "config", None), "pad_token_id", None)
        is_ours = self._training is not None or self._evaluation is not None
        ids, mask = inputs.get("input_ids"), inputs.get("attention_mask")
        if is_ours and isinstance(pad_id, int) and pad_id > 0 and ids is not None and mask is not None:
            inputs["input_ids"] = ids.masked_fill(mask == 0, pad_id) if mask.shape == ids.shape else ids
        return inputs

    def num_examples(self, dataloader: _Forwarded) -> int:
        """The rows of the loader's dataset."""
        is_ours = isinstance(dataloader, _TrainingBatches | _EvaluationBatches)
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
            warn_of_missing_place()
            return start[0], 0
        saved = json.loads(file.read_text())
        if self.args.ignore_data_skip:
            return saved["epoch"], 0
        # The Trainer counts whole training steps, whose size may have changed. The loader's own place stays.
        saved["batches"] -= saved["batches"] % self.args.gradient_accumulation_steps
        self._training.epochs.resume(saved)
        return saved["epoch"], saved["batches"]

    def _run_epoch(self, **arguments: _Forwarded) -> None:  # type: ignore[override]
        if self._training is not None:
            batches = self._training.begin(arguments["epoch"])
            arguments.update(steps_in_epoch=batches, num_update_steps_per_epoch=self._count_steps(batches))
        super()._run_epoch(**arguments)  # type: ignore[no-untyped-call]

    def _save_checkpoint(self, model: _Forwarded, trial: _Forwarded) -> None:
        # First, so that a checkpoint that is whole by the Trainer's own measure has it.
        if self._training is not None and self.args.should_save:
            folder = Path(self._get_output_dir(trial), f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}")
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _PLACE_FILE).write_text(json.dumps(self._training.save()))
        super()._save_checkpoint(model, trial)

    def evaluation_loop(self, dataloader: _Forwarded, *args: _Forwarded, **kwargs: _Forwarded) -> EvalLoopOutput:
        """Evaluates without the rows that only fill up a tail."""
        if not isinstance(dataloader, _EvaluationBatches):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        # Each rank's loss is weighed by its real rows, so it must be that rank's own mean.
        averages = self.args.average_tokens_across_devices
        self.args.average_tokens_across_devices = False
        self._evaluation, self.gather_function = dataloader, self._gather_real_rows
        try:
            return super().evaluation_loop(dataloader, *args, **kwargs)
        finally:
            self.args.average_tokens_across_devices = averages
            self._evaluation, self.gather_function = None, self.accelerator.gather_for_metrics

    def prediction_step(
        self, *args: _Forwarded, **kwargs: _Forwarded
    ) -> tuple[torch.Tensor | None, torch.Tensor | None, torch.Tensor | None]:
        """Notes whether the batch gave a loss, which is gathered otherwise than its predictions."""
        loss, logits, labels = super().prediction_step(*args, **kwargs)
        if self._evaluation is not None:
            self._evaluation.loss_comes_next = loss is not None
        return loss, logits, labels

    def _gather_real_rows(self, values: Batch) -> Batch:
        """Ranks may differ in their number of rows, and rows that only fill up a tail are left out."""
        assert self._evaluation is not None
        if isinstance(values, Mapping):
            return {key: self._gather_real_rows(value) for key, value in values.items()}
        if isinstance(values, list | tuple):
            return type(values)(self._gather_real_rows(value) for value in values)
        row_mask = self._evaluation.row_mask.to(values.device)
        if self._evaluation.loss_comes_next:
            values = values[:1].repeat(len(row_mask))
            self._evaluation.loss_comes_next = False
        if values.ndim == 0:
            return self.accelerator.gather(values)
        values, row_mask = self.accelerator.gather(self.accelerator.pad_across_processes((values, row_mask.long())))
        return values[row_mask.bool()]


class _TrainingBatches:
    """Stands in for the training `DataLoader`, and counts the batches that the Trainer has taken."""

    def __init__(self, epochs: Epochs) -> None:
        self.epochs = epochs
        self._epoch = 0
        self._taken = 0
        self._length = epochs.length(0)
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
            yield batch


class _EvaluationBatches(DataLoaderStateMixin):  # type: ignore[misc]
    """Stands in for an evaluation `DataLoader`, and knows which rows of the latest batch are real."""

    def __init__(self, loader: _loader.Loader) -> None:
        self.epochs = Epochs(loader)
        self.gradient_state = GradientState()
        self.row_mask = torch.ones(0, dtype=torch.bool)
        self.loss_comes_next = False

    def __len__(self) -> int:
        return self.epochs.length(0)

    def __iter__(self) -> Iterator[Batch]:
        self.epochs.check_ranks_agree(0)
        length = len(self)
        self.begin()
        try:
            for count, batch in enumerate(self.epochs.run(0), 1):
                row_mask = getattr(batch, "row_mask", batch.get("row_mask"))
                rows = find_batch_size(batch)  # type: ignore[no-untyped-call]
                self.row_mask = torch.ones(rows, dtype=torch.bool) if row_mask is None else row_mask
                self.end_of_dataloader = count == length
                yield batch
        finally:
            self.end()
