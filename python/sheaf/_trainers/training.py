"""The training batches of `sheaf.transformers.Trainer`."""

from collections.abc import Callable, Iterator, Mapping

from sheaf._trainers.epochs import Epochs
from sheaf._trainers.evaluation import count_rows
from sheaf._types import Batch
from sheaf.errors import SheafValueError


class TrainingBatches:
    """Replaces the training `DataLoader`, and counts the batches that the Trainer has consumed."""

    def __init__(self, epochs: Epochs, finish: Callable[[Batch], Batch]) -> None:
        self.epochs = epochs
        self._finish = finish
        self._epoch = 0
        self._taken = 0
        self._length = epochs.length(0)
        #: The rows consumed in this run, assuming that every rank has as many as this one.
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
        position = (self._epoch, self._taken) if self._taken < self._length else (self._epoch + 1, 0)
        return self.epochs.save(*position)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Batch]:
        for batch in self.epochs.run(self._epoch):
            self._taken += 1
            self.rows += count_rows(batch) * self.epochs.loader._options.world_size
            yield self._finish(batch)
