"""Datasets that are made of several."""

from collections.abc import Iterable, Mapping

from sheaf import _arguments as check
from sheaf import _native
from sheaf._dataset import Dataset, as_dataset
from sheaf._sources import Source
from sheaf._steps import epoch_rows
from sheaf._types import ColumnPath
from sheaf.errors import SheafTypeError


def mix(
    datasets: Iterable[Source],
    weights: Iterable[float],
    rows: int | None = None,
    source: str | None = None,
    *,
    by: ColumnPath | None = None,
) -> Dataset:
    """A dataset whose epochs draw rows from several, in fixed shares.

    A part repeats a row only after it has given all of its rows.

    Args:
        datasets: The parts: datasets, or anything that `Dataset` accepts.
        weights: A number for each part, in proportion to which it is drawn.
        rows: The rows of an epoch. By default, the sum of the parts' lengths.
        source: The name of an added int64 column with each row's part.
        by: A list, such as `input_ids`. The weights are then shares of its values, and not of rows.

    Examples:
        >>> mixed = sheaf.mix([{"x": [1, 2]}, {"x": [7]}], [3, 1], rows=8, source="part")
        >>> (batch,) = sheaf.Loader(mixed, 8)
        >>> np.bincount(batch["part"]).tolist()
        [6, 2]
    """
    if not check.is_collection(datasets) or not isinstance(weights, Iterable) or isinstance(weights, str | Mapping):
        raise SheafTypeError("mix takes a list of datasets and a list of weights")
    parts = [as_dataset(part) for part in datasets]
    shares = [check.number(weight, "a weight") for weight in weights]
    rows = epoch_rows(rows)
    source = check.optional_text(source, "source")
    return _over(parts, _native.CoreDataset.mix(parts, shares, rows, source, by))


def concat(datasets: Iterable[Source], source: str | None = None) -> Dataset:
    """The rows of several datasets, end to end. Columns are matched by name.

    Args:
        datasets: The parts: datasets, or anything that `Dataset` accepts.
        source: The name of an added int64 column with each row's part.

    Examples:
        >>> sheaf.concat([{"x": [1, 2]}, {"x": [7]}])[:]["x"].tolist()
        [1, 2, 7]
    """
    if not check.is_collection(datasets):
        raise SheafTypeError("concat takes a list of datasets")
    parts = [as_dataset(part) for part in datasets]
    source = check.optional_text(source, "source")
    return _over(parts, _native.CoreDataset.concat(parts, source))


def _over(parts: list[Dataset], core: _native.CoreDataset) -> Dataset:
    return Dataset._of(core, *(function for part in parts for function in part._functions))
