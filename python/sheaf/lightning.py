"""Lightning integration for sheaf's loaders."""

from collections.abc import Iterator, Sequence

import lightning.pytorch as pl
from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy

from sheaf import _reprs
from sheaf._loader import Loader
from sheaf._trainers.epochs import Epochs, Shard, missing_position, sharded
from sheaf._trainers.packs import Probe, check_packs, outermost_models
from sheaf._types import Batch, Forwarded, State
from sheaf.errors import SheafValueError

__all__ = ["DataModule"]

_KEY = "sheaf"


class DataModule(pl.LightningDataModule):
    """A Lightning data module for sheaf's loaders, which shards each of them exactly once across processes.

    Training epoch `n` runs the loader's epoch `n`, and each checkpoint stores the loader's position. `valid` and `test`
    always run their epoch 0.

    Args:
        train: The loader for `fit`, or None.
        valid: A loader, or a list of them, for validation.
        test: A loader, or a list of them, for `test` and `predict`.
        restart_epoch: Restarts the epoch when resuming from a mid-epoch checkpoint that was saved without this class,
            and so lacks the loader's position. By default, such a checkpoint is an error.
    """

    def __init__(
        self,
        train: Loader | None,
        valid: Loader | Sequence[Loader] | None = None,
        test: Loader | Sequence[Loader] | None = None,
        *,
        restart_epoch: bool = False,
    ) -> None:
        super().__init__()
        self._train = None if train is None else sharded(train)
        self._valid = _evaluations(valid)
        self._test = _evaluations(test)
        self._training: _TrainingBatches | None = None
        self._given = {"train": train, "valid": valid, "test": test, "restart_epoch": restart_epoch}
        self._restart_epoch = restart_epoch

    def __repr__(self) -> str:
        defaults = {"valid": None, "test": None, "restart_epoch": False}
        return _reprs.call(type(self).__name__, options=self._given, defaults=defaults)

    def setup(self, stage: str) -> None:
        """The Lightning hook that adds the loader's position to checkpoints. A subclass must call it.

        Args:
            stage: What the trainer is about to do, such as `"fit"`.
        """
        trainer: Forwarded = self.trainer
        if trainer is None:
            return
        shard = _shard(trainer)
        evaluations = self._valid if stage in ("fit", "validate") else self._test
        for batches in evaluations if isinstance(evaluations, list) else [evaluations]:
            batches.setup(trainer, shard)
        if stage != "fit" or self._train is None:
            return
        self._training = _TrainingBatches(Epochs(sharded(self._train, shard)), trainer, self._restart_epoch)
        # Insert it first, because any later callback may save a checkpoint.
        others = [callback for callback in trainer.callbacks if not isinstance(callback, _TrainingBatches)]
        trainer.callbacks[:] = [self._training, *others]
        # With these options each epoch has its own length, and Lightning only asks for the length when it reloads.
        options = self._train._options
        if any(option is not None for option in (options.pack, options.bucket, options.windows)):
            trainer.reload_dataloaders_every_n_epochs = 1

    def train_dataloader(self) -> "_TrainingBatches":
        """The batches of `train`, in the trainer's current epoch."""
        if self._training is None:
            raise SheafValueError(
                "there is no training loader yet: pass trainer.fit(model, datamodule=DataModule(train)), "
                "and call super().setup(stage) in a subclass"
            )
        return self._training

    def val_dataloader(self) -> "_EvaluationBatches | list[_EvaluationBatches]":
        """The batches of `valid`."""
        return self._valid

    def test_dataloader(self) -> "_EvaluationBatches | list[_EvaluationBatches]":
        """The batches of `test`."""
        return self._test

    def predict_dataloader(self) -> "_EvaluationBatches | list[_EvaluationBatches]":
        """The batches of `test`."""
        return self._test


def _shard(trainer: pl.Trainer) -> Shard | None:
    """Returns the data-parallel rank under model parallelism, where several processes need the same rows."""
    ranks = trainer.distributed_sampler_kwargs
    if ranks is None or ranks["num_replicas"] == trainer.world_size:
        return None
    return Shard(ranks["rank"], ranks["num_replicas"])


def _check_packs(epochs: Epochs, trainer: pl.Trainer) -> None:
    """Runs once per loader. Skipped for a sharded module, whose submodules cannot run on their own."""
    if epochs.is_checked or isinstance(trainer.strategy, DeepSpeedStrategy | FSDPStrategy | ModelParallelStrategy):
        return
    models = outermost_models(trainer.lightning_module)
    is_mixed = "mixed" in trainer.precision
    with trainer.precision_plugin.forward_context():
        check_packs(epochs.loader, [Probe(model, model, trainer.strategy.root_device, is_mixed) for model in models])
    epochs.is_checked = True


class _EvaluationBatches:
    def __init__(self, loader: Loader) -> None:
        self._epochs = Epochs(sharded(loader))
        self._trainer: pl.Trainer | None = None

    def setup(self, trainer: pl.Trainer, shard: Shard | None) -> None:
        self._epochs = Epochs(sharded(self._epochs.loader, shard))
        self._trainer = trainer

    def __len__(self) -> int:
        return self._epochs.length(0)

    def __iter__(self) -> Iterator[Batch]:
        if self._trainer is not None:
            _check_packs(self._epochs, self._trainer)
        yield from self._epochs.run(0)


def _evaluations(loaders: Loader | Sequence[Loader] | None) -> _EvaluationBatches | list[_EvaluationBatches]:
    if isinstance(loaders, Sequence):
        return [_EvaluationBatches(loader) for loader in loaders]
    return [] if loaders is None else _EvaluationBatches(loaders)


class _TrainingBatches(pl.Callback):
    """The training batches, and the callback that tracks the optimizer's position in them."""

    def __init__(self, epochs: Epochs, trainer: pl.Trainer, restart_epoch: bool) -> None:
        self._epochs = epochs
        self._trainer = trainer
        self._restart_epoch = restart_epoch
        #: The epoch, and the number of its batches up to the latest optimizer step.
        self._position = 0, 0
        #: Lightning's totals over all epochs at that position: batches, and steps as loggers count them.
        self._totals = 0, 0

    def __len__(self) -> int:
        return self._epochs.length(self._trainer.current_epoch)

    def __iter__(self) -> Iterator[Batch]:
        """Lightning creates iterators that it never runs, so the epoch is selected lazily at the first batch."""
        _check_packs(self._epochs, self._trainer)
        self._epochs.check_ranks_agree(self._trainer.current_epoch)
        yield from self._epochs.run(self._trainer.current_epoch)

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._position = trainer.current_epoch, self._epochs.skipped(trainer.current_epoch)

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, outputs: object, batch: object, batch_idx: int
    ) -> None:
        """A checkpoint stores no gradients, so batches that were only accumulated are replayed after resuming."""
        if batch_idx + 1 >= trainer.num_training_batches:
            self._position = trainer.current_epoch + 1, 0
        elif (batch_idx + 1) % trainer.accumulate_grad_batches == 0:
            self._position = trainer.current_epoch, batch_idx + 1
        else:
            return
        loop = trainer.fit_loop.epoch_loop
        self._totals = loop.total_batch_idx + 1, loop._batches_that_stepped + 1

    def state_dict(self) -> State:
        """These two methods tell Lightning that the loader is resumable. `on_save_checkpoint` saves the position."""
        return {}

    def load_state_dict(self, state_dict: State) -> None:
        pass

    def on_save_checkpoint(self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: State) -> None:
        checkpoint[_KEY] = {"place": self._epochs.save(*self._position), "totals": list(self._totals)}

    def on_load_checkpoint(self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: State) -> None:
        if trainer.state.fn != "fit" or "loops" not in checkpoint:
            return
        if _KEY not in checkpoint:
            loop = checkpoint["loops"]["fit_loop"]
            epochs, is_within = _epochs_done(loop, trainer.limit_train_batches)
            if is_within and not self._restart_epoch:
                raise missing_position("DataModule(..., restart_epoch=True)")
            _set_progress(loop, epochs, 0, None)
            return
        saved = checkpoint[_KEY]["place"]
        self._epochs.resume(saved)
        self._position = saved["epoch"], saved["batches"]
        self._totals = tuple(checkpoint[_KEY]["totals"])
        _set_progress(checkpoint["loops"]["fit_loop"], *self._position, self._totals)
        # `estimated_stepping_batches` may have cached the number of batches before the position was known.
        trainer.fit_loop._combined_loader = None


def _epochs_done(loop: State, limit: float) -> tuple[int, bool]:
    """Returns the number of completed epochs in a checkpoint, and whether it was saved mid-epoch."""
    epochs = loop["epoch_progress"]["current"]
    progress = loop["epoch_loop.batch_progress"]
    batches = progress["current"]["processed"]
    if not batches:
        return epochs["processed"], False
    is_whole = progress["is_last_batch"] or (isinstance(limit, int) and batches >= limit)
    return epochs["started"] - (not is_whole), not is_whole


def _set_progress(loop: State, epoch: int, batches: int, totals: tuple[int, int] | None) -> None:
    """Overwrites Lightning's progress counters with the loader's position.

    The saved counters depend on which hook saved them. For example, a run that stops early counts its epoch as done.
    """
    begun = epoch + (batches > 0)
    for counts in loop["epoch_progress"].values():
        counts.update(ready=begun, started=begun, processed=epoch, completed=epoch)
    training = loop["epoch_loop.batch_progress"]
    validation = loop["epoch_loop.val_loop.batch_progress"]
    total = totals[0] if totals else training["total"]["processed"]
    for progress, current, overall in ((training, batches, total), (validation, 0, 0)):
        progress["current"] = dict.fromkeys(progress["current"], current)
        progress["total"] = dict.fromkeys(progress["total"], overall)
        progress["is_last_batch"] = False
    if totals:
        loop["epoch_loop.state_dict"]["_batches_that_stepped"] = totals[1]
    loop["state_dict"].pop("combined_loader", None)
