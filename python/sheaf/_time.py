"""The steps that follow the time of a dataset's series."""

import datetime
import numbers
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from sheaf import _dataset_arguments as check
from sheaf._derived import Derived
from sheaf._vocabulary import whole_number
from sheaf.errors import SheafTypeError

if TYPE_CHECKING:
    from sheaf._dataset import Dataset

Feature: TypeAlias = Literal["minute", "hour", "weekday", "day", "day_of_year", "week", "month", "quarter", "year"]
Cut: TypeAlias = str | datetime.date | np.datetime64 | int | float


class TimeSteps(Derived):
    def split_time(self, *cuts: Cut) -> tuple["Dataset", ...]:
        """One dataset more than there are cuts. Each has the steps from its earlier cut up to its later one.

        A cut is a time as text, a datetime, or an int for an integer time. A float is a share of the distinct times.
        The steps before a part are its history: windows look back into them, but no anchor lies there.
        """
        plain = [_cut(cut) for cut in cuts]
        return self._parts(self._core.steps().split_time(plain), "split_time", *plain)

    def calendar(self, features: Feature | Iterable[Feature]) -> "Dataset":
        """Adds an int64 column for each feature, with a value for each step, in the time's own zone."""
        listed = features if check.is_collection(features) else [features]
        names = [check.text(name, "a feature") for name in listed]
        return self._after(self._core.steps().calendar(names), "calendar", names)

    def extend(self, steps: int) -> "Dataset":
        """Appends that many steps of `every` to each series, with their times and with nulls elsewhere."""
        return self._after(self._core.steps().extend(whole_number(steps, "steps", 0, 2**32 - 1)), "extend", steps)


def _cut(cut: object) -> str | int | float:
    if isinstance(cut, str):
        return cut
    if isinstance(cut, datetime.date):
        return cut.isoformat()
    if isinstance(cut, np.datetime64):
        return str(cut.astype(np.promote_types(cut.dtype, "datetime64[s]")))
    if isinstance(cut, numbers.Integral):
        return whole_number(cut, "a cut", -(2**63), 2**63 - 1)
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
    return str(whole_number(every, "every that is not text", 1, 2**63 - 1))
