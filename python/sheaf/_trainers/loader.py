"""`sheaf.transformers.Loader`, whose batches are the keyword arguments of a transformers model."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Unpack

import sheaf.torch
from sheaf import _loader, _reprs
from sheaf._dataset import Dataset, as_dataset
from sheaf._sources import Source
from sheaf._trainers.batches import INPUTS, LABELS, PREFERENCE_IDS
from sheaf._trainers.columns import NoInputsError, for_models
from sheaf._trainers.model import ModelNeeds
from sheaf._trainers.rows import for_collator
from sheaf._transform import is_from, split
from sheaf._types import Batch, Forwarded
from sheaf.errors import SheafValueError

#: The options that `Loader` rewrites before forwarding them.
REWRITTEN = ("pad", "pack", "cast", "decode", "collate", "transform")

#: Collators from these libraries forward every column, so they are given only the columns that a model accepts.
LIBRARIES = ("transformers", "trl")


class Loader(sheaf.torch.Loader):
    """A `sheaf.torch.Loader` whose padded or packed batches can be passed directly as `model(**batch)`.

    It reads only the columns that models accept, such as `input_ids` and `labels`. Integers are int64, and `labels` is
    -100 at every position that the loss should ignore. A single decoded image column becomes `pixel_values`, and a
    single decoded audio column becomes `input_values` or `input_features`. A `transform` function receives the finished
    batch. A `collate` function builds the batch itself.

    Args:
        data: A `Dataset`, or anything that `Dataset` accepts.
        batch_size: The number of rows per batch.
        causal: Creates `labels` from `input_ids` for causal language modeling, if the data has no labels.
        keep: Other columns to include in the batches.
        rank: By default, the rank in `torch.distributed`.
        world_size: By default, the world size in `torch.distributed`.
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
        #: The dataset before any columns were dropped.
        self._source = as_dataset(data)
        keep = [keep] if isinstance(keep, str) else list(keep)
        self._given: dict[str, Forwarded] = {"causal": causal, "keep": keep}
        self._given |= {name: options.get(name) for name in REWRITTEN}
        #: The error to raise if it is iterated without a trainer, which would know its model's input names.
        self._deferred_error: str | None = None
        dataset = self._source
        collate = options.get("collate")
        if collate is None:
            try:
                dataset, options = for_models(dataset, causal, keep, options, ModelNeeds())
            except NoInputsError as error:
                self._deferred_error = str(error)
        elif causal:
            raise SheafValueError("with collate=, the collator makes the labels: leave out causal=True")
        elif is_from(collate, *LIBRARIES):
            dataset, options = for_collator(dataset, collate, (*INPUTS, *LABELS, *PREFERENCE_IDS), keep, options)
        super().__init__(dataset, batch_size, rank=rank, world_size=world_size, **options)

    def __iter__(self) -> Iterator[Batch]:
        """Runs the next epoch."""
        if self._deferred_error is not None:
            raise SheafValueError(self._deferred_error)
        return super().__iter__()

    def __repr__(self) -> str:
        options = vars(self._options) | self._given
        defaults = self._defaults() | {"causal": False, "keep": []}
        return _reprs.call("sheaf.transformers.Loader", self._data, options=options, defaults=defaults)


class LoaderConfig(NamedTuple):
    """A loader's data and options as the user passed them, or as a trainer has since changed them."""

    data: Dataset
    options: _loader.LoaderOptions
    #: Whether the batches are converted to a model's keyword arguments.
    is_for_models: bool
    causal: bool
    keep: list[str]
    #: Whether a decoder will generate from each row, which requires left padding.
    is_generating: bool = False

    @property
    def is_finished(self) -> bool:
        """Whether a user's transform already converts a plain batch to the model's arguments."""
        return not self.is_for_models and split(self.options.get("transform"))[1] is not None


def config_of(loader: _loader.Loader) -> LoaderConfig:
    options: Forwarded = dict(vars(loader._options))
    if not isinstance(loader, Loader):
        return LoaderConfig(loader._data, options, False, False, [])
    options |= {name: loader._given[name] for name in REWRITTEN}
    return LoaderConfig(loader._source, options, True, loader._given["causal"], loader._given["keep"])
