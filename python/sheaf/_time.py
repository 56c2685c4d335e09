"""The steps that follow the time of a dataset's series."""

import datetime
import numbers
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from sheaf import _arguments as check
from sheaf._derived import DatasetBase
from sheaf.errors import SheafTypeError

if TYPE_CHECKING:
    from sheaf._dataset import Dataset

Feature: TypeAlias = Literal["minute", "hour", "weekday", "day", "day_of_year", "week", "month", "quarter", "year"]
Cut: TypeAlias = str | datetime.date | np.datetime64 | int | float


class TimeSteps(DatasetBase):
    def split_time(self, *cuts: Cut) -> tuple["Dataset", ...]:
        """Cuts every series at the same times, and gives one dataset more than there are cuts.

        A part runs from its earlier cut up to, but not including, its later one. The time steps before it are its
        history: windows look back into them, but no anchor lies there.

        Args:
            *cuts: Each is a time as text, a date, a datetime, or an int for an integer time. A float is a share of the
                distinct times.

        Examples:
            >>> sales = sheaf.Dataset("data/sales.parquet", group_by="store", order_by="day")
            >>> train, test = sales.split_time("2024-12-04")
            >>> train[0]["sales"].shape, test[0]["sales"].shape
            ((338,), (28,))
        """
        plain = [_cut(cut) for cut in cuts]
        return self._after_split(self._core.steps().split_time(plain), "split_time", *plain)

    def calendar(self, features: Feature | Iterable[Feature]) -> "Dataset":
        """Adds an int64 column for each feature, with a value for each time step, in the time's own zone.

        Args:
            features: One or several. In `"weekday"`, Monday is 0. `"week"` is the ISO week.
        """
        listed = features if check.is_collection(features) else [features]
        names = [check.text(name, "a feature") for name in listed]
        return self._after(self._core.steps().calendar(names), "calendar", names)

    def extend(self, steps: int) -> "Dataset":
        """Appends time steps to each series, `every` apart, with their times and with nulls elsewhere.

        Args:
            steps: How many to append.
        """
        return self._after(self._core.steps().extend(check.whole_number(steps, "steps", 0, 2**32 - 1)), "extend", steps)


def _cut(cut: object) -> str | int | float:
    if isinstance(cut, str):
        return cut
    if isinstance(cut, datetime.date):
        return cut.isoformat()
    if isinstance(cut, np.datetime64):
        return str(cut.astype(np.promote_types(cut.dtype, "datetime64[s]")))
    if isinstance(cut, numbers.Integral):
        return check.whole_number(cut, "a cut", -(2**63), 2**63 - 1)
    if isinstance(cut, numbers.Real):
        return float(cut)
    raise SheafTypeError(f"a cut is a time as text, a datetime, an int or a share, found {type(cut).__name__}")


def every_as_text(every: object) -> str | None:
    if isinstance(every, datetime.timedelta):
        # Whole days follow the calendar, as they do when they are written as text.
        for unit, name in [("days", "d"), ("seconds", "s"), ("milliseconds", "ms"), ("microseconds", "us")]:
            count, rest = divmod(every, datetime.timedelta(**{unit: 1}))
            if not rest:
                return f"{count}{name}"
    if every is None or isinstance(every, str):
        return every
    return str(check.whole_number(every, "every that is not text", 1, 2**63 - 1))
