"""Evaluation in transformers' `Trainer` that counts each row once and returns results in dataset order."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.state import GradientState
from accelerate.utils import gather_object
from transformers.trainer_pt_utils import find_batch_size

from sheaf._trainers.batches import Arrays, ToModelInputs
from sheaf._trainers.epochs import Epochs, rebuilt
from sheaf._trainers.rows import Collator, Row, real_rows
from sheaf._transform import split, takes_rng
from sheaf._types import Batch
from sheaf.torch import Loader

_ROW_INDEX = "sheaf_row_index"
#: Larger than the row count of any dataset.
_MAX_ROWS = 1 << 48


def count_rows(batch: Batch) -> int:
    """Prefers `input_ids`, because a processor's first array may have one row per image patch."""
    ids = batch.get("input_ids") if isinstance(batch, Mapping) else None
    return find_batch_size(batch if ids is None else ids) or 0  # type: ignore[no-untyped-call]


def gather_uneven(accelerator: Accelerator, values: torch.Tensor, is_real: torch.Tensor) -> torch.Tensor:
    """Gathers the non-filler rows from all ranks, which may have different numbers of rows."""
    padded = accelerator.pad_across_processes((values, is_real.to(values.device, torch.long)))
    values, is_real = Accelerator.gather(accelerator, padded)
    return values[is_real.bool()]


def _call(function: Callable[..., object] | None, batch: Batch, rng: np.random.Generator | None) -> Batch:
    if function is None:
        return batch
    return function(batch, rng=rng) if takes_rng(function) else function(batch)


class _Numbered(NamedTuple):
    batch: Batch
    rows: torch.Tensor
    row_mask: torch.Tensor | None


@dataclasses.dataclass
class _Numbering:
    """A transform that carries a batch's row indices past the loader's own transform."""

    row_index: str
    hides_row_mask: bool
    then: Callable[..., object] | None

    def __call__(self, batch: Arrays | _Numbered, rng: np.random.Generator | None = None) -> _Numbered:
        if isinstance(batch, _Numbered):
            return batch._replace(batch=_call(self.then, batch.batch, rng))
        if isinstance(self.then, ToModelInputs):
            batch = self.then.without_unusable_rows(batch)
        rows = batch.pop(_ROW_INDEX) if self.row_index == _ROW_INDEX else batch[self.row_index]
        batch.pop(f"{_ROW_INDEX}_mask", None)
        row_mask = batch.pop("row_mask") if self.hides_row_mask else batch.get("row_mask")
        return _Numbered(_call(self.then, batch, rng), rows, row_mask)


@dataclasses.dataclass
class _NumberingRows:
    """Like `_Numbering`, for a loader's `collate`. Filler rows are dropped unless the batch has no others."""

    row_index: str
    hides_row_mask: bool
    collate: Collator

    def __call__(self, rows: list[Row], rng: np.random.Generator | None = None) -> _Numbered:
        rows = real_rows(rows)
        numbers = [row.pop(_ROW_INDEX) if self.row_index == _ROW_INDEX else row[self.row_index] for row in rows]
        is_real = [row.pop("row_mask") if self.hides_row_mask else row.get("row_mask", True) for row in rows]
        # A packed row has several row indices.
        numbers = [-1 if np.ndim(number) else number for number in numbers]
        return _Numbered(_call(self.collate, rows, rng), torch.tensor(numbers), torch.tensor(is_real))


class EvaluationBatches(DataLoaderStateMixin):  # type: ignore[misc]
    """Replaces an evaluation `DataLoader`, and gathers per-row results from all ranks."""

    def __init__(self, loader: Loader, accelerator: Accelerator, finish: Callable[[Batch], Batch]) -> None:
        options = loader._options
        is_out_of_order = options.shuffle or options.bucket is not None or accelerator.num_processes > 1
        if is_out_of_order or options.tail == "pad":
            row_index = options.row_index or _ROW_INDEX
            # Batches of one row cannot be split evenly over ranks, so pad instead and ignore batches that are all
            # filler.
            fills_up = options.tail is None and options.batch_size == 1 and accelerator.num_processes > 1
            in_engine, then = split(options.transform)
            loader = rebuilt(
                loader,
                row_index=row_index,
                tail="pad" if fills_up else options.tail,
                collate=options.collate and _NumberingRows(row_index, fills_up, options.collate),
                transform=[*in_engine, _Numbering(row_index, fills_up, then)],
            )
        self._finish = finish
        self.epochs = Epochs(loader)
        self.gradient_state = GradientState()
        self.loss_comes_next = False
        self._accelerator = accelerator
        self._row_mask = torch.ones(0, dtype=torch.bool)
        self._rows: list[torch.Tensor] = []

    def __len__(self) -> int:
        return self.epochs.length(0)

    def __iter__(self) -> Iterator[Batch]:
        self.epochs.check_ranks_agree(0)
        length = len(self)
        self._rows = []
        first_row, is_repeated = self._offset_among_processes()
        self.begin()
        try:
            for count, output in enumerate(self.epochs.run(0), 1):
                batch, rows, row_mask = output if isinstance(output, _Numbered) else (output, None, None)
                size = count_rows(batch)
                if row_mask is None or len(row_mask) != size:
                    row_mask = torch.full((size,), row_mask is None or bool(row_mask.any()))
                self._row_mask = row_mask & (not is_repeated)
                # A packed row has several row indices, and a transform may have changed the number of rows.
                if rows is not None and rows.ndim == 1:
                    numbers = rows if len(rows) == len(self._row_mask) else torch.full(self._row_mask.shape, -1)
                    numbers = torch.where(numbers < 0, numbers.long(), numbers.long() + first_row)
                    self._rows.append(self.gather(numbers.to(self._accelerator.device)).cpu())
                self.end_of_dataloader = count == length
                yield self._finish(batch)
        finally:
            self.end()

    def _offset_among_processes(self) -> tuple[int, bool]:
        """Returns this process's row offset among all processes' datasets, and whether an earlier one has its rows.

        With `world_size=1`, processes may have the same dataset or different ones. Processes that share one model
        replica have the same rows.
        """
        loader = self.epochs.loader
        if loader._options.world_size >= self._accelerator.num_processes:
            return 0, False
        data = loader.state_dict()["fingerprint"]["data"]
        shard = data, loader._options.rank
        shards = gather_object([shard])
        first = [other for other, _ in shards].index(data)
        return first * _MAX_ROWS, shards.index(shard) < self._accelerator.process_index

    def gather(self, values: Batch) -> Batch:
        """Gathers from ranks with different numbers of rows, and drops filler rows."""
        if isinstance(values, Mapping):
            return {key: self.gather(value) for key, value in values.items()}
        if isinstance(values, list | tuple):
            return type(values)(self.gather(value) for value in values)
        if self.loss_comes_next:
            values = values[:1].repeat(len(self._row_mask))
            self.loss_comes_next = False
        if values.ndim == 0:
            return self._accelerator.gather(values)
        return gather_uneven(self._accelerator, values, self._row_mask)

    def in_row_order(self, results: Batch) -> Batch:
        """Sorts the concatenated results of the latest epoch into dataset order."""
        if isinstance(results, Mapping):
            return {key: self.in_row_order(value) for key, value in results.items()}
        if isinstance(results, list | tuple):
            return type(results)(self.in_row_order(value) for value in results)
        if not self._rows or not isinstance(results, np.ndarray):
            return results
        rows = torch.cat(self._rows).numpy()
        is_by_row = results.shape[:1] == rows.shape and rows.min() >= 0
        return results[np.argsort(rows, kind="stable")] if is_by_row else results
