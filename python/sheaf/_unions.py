"""Combines several datasets into one."""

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
    """Returns a dataset whose epochs sample rows from several datasets in fixed proportions.

    A row is repeated only after every other row of its dataset has been used.

    Args:
        datasets: The datasets to mix, or anything that `Dataset` accepts.
        weights: The sampling weight of each dataset.
        rows: The number of rows per epoch. By default, the sum of the datasets' lengths.
        source: Adds an int64 column of this name with the index of each row's dataset.
        by: A list column, such as `input_ids`. The weights are then proportions of its items (tokens), not of rows.

    Examples:
        >>> mixed = sheaf.mix([{"x": [1, 2]}, {"x": [7]}], [3, 1], rows=8, source="part")
        >>> (batch,) = sheaf.Loader(mixed, 8)
        >>> np.bincount(batch["part"]).tolist()
        [6, 2]
    """
    if not check.is_collection(datasets) or not isinstance(weights, Iterable) or isinstance(weights, str | Mapping):
        raise SheafTypeError("mix takes a list of datasets and a list of weights")
    inputs = [as_dataset(data) for data in datasets]
    proportions = [check.number(weight, "a weight") for weight in weights]
    rows = epoch_rows(rows)
    source = check.optional_text(source, "source")
    return _over(inputs, _native.CoreDataset.mix(inputs, proportions, rows, source, by))


def concat(datasets: Iterable[Source], source: str | None = None) -> Dataset:
    """Concatenates the rows of several datasets. Columns are matched by name.

    Args:
        datasets: The datasets to concatenate, or anything that `Dataset` accepts.
        source: Adds an int64 column of this name with the index of each row's dataset.

    Examples:
        >>> sheaf.concat([{"x": [1, 2]}, {"x": [7]}])[:]["x"].tolist()
        [1, 2, 7]
    """
    if not check.is_collection(datasets):
        raise SheafTypeError("concat takes a list of datasets")
    inputs = [as_dataset(data) for data in datasets]
    source = check.optional_text(source, "source")
    return _over(inputs, _native.CoreDataset.concat(inputs, source))


def _over(inputs: list[Dataset], core: _native.CoreDataset) -> Dataset:
    return Dataset._of(core, *(function for data in inputs for function in data._functions))
