"""The steps for time series."""

import datetime
import numbers
from collections.abc import Iterable
from typing import Literal, Self, TypeAlias

import numpy as np

from sheaf import _arguments as check
from sheaf._base import DatasetBase
from sheaf._types import ColumnPath, ColumnPaths
from sheaf.errors import SheafTypeError

Feature: TypeAlias = Literal["minute", "hour", "weekday", "day", "day_of_year", "week", "month", "quarter", "year"]
Every: TypeAlias = str | int | datetime.timedelta | np.timedelta64
Duplicates: TypeAlias = Literal["error", "first", "last", "sum", "mean", "keep"]
Round: TypeAlias = Literal["down"]
Cut: TypeAlias = str | datetime.date | np.datetime64 | int | float


class TimeSteps(DatasetBase):
    def group_by(
        self,
        keys: ColumnPaths,
        order_by: ColumnPaths | None = None,
        static: ColumnPaths | None = None,
        every: Every | None = None,
        duplicates: Duplicates | None = None,
        round: Round | None = None,
    ) -> Self:
        """Combines the rows with the same keys into one, in order of first appearance. Other columns become lists.

        Args:
            keys: One or more key columns. `[]` makes the whole table one series.
            order_by: One or more columns by which each group's rows are sorted.
            static: Columns with one value per group, which do not become lists.
            every: The interval, such as `"1d"`, `"15min"`, `"1b"` for business days, or an int. Missing time steps are
                inserted, with nulls. `"row"` makes each row one time step, as for trading days.
            duplicates: How rows with the same keys and time are handled. By default they are an error with `every`,
                and with windows.
            round: `"down"` moves each time to the start of its interval, such as a whole hour or the first of a month.
                `duplicates` merges the rows that then share a time.

        Examples:
            >>> stores = sheaf.Dataset("data/sales.parquet").group_by("store", order_by="day")
            >>> len(stores), stores[0]["sales"].shape
            (12, (366,))
        """
        options = group_options(keys, order_by, static, every, duplicates, round)
        return self._after(self._core.steps().group_by(options))

    def with_time(
        self,
        columns: ColumnPaths,
        start: ColumnPath | datetime.date | np.datetime64 | int,
        every: Every,
        name: str = "time",
    ) -> Self:
        """Turns each row's lists or stacked vectors into a time series, and adds a column with its times.

        Args:
            columns: The paths of the lists or vectors. In each row they must have the same length.
            start: The column with each row's first time, or one time or int for all the rows.
            every: The interval, as in `group_by`.
            name: The name of the new column.

        Examples:
            >>> wide = sheaf.Dataset({"d_1": [3], "d_2": [5]}).stack("sales", "d_*")
            >>> wide.with_time("sales", "2024-02-29", "1d")[0]["time"].astype(str).tolist()
            ['2024-02-29', '2024-03-01']
        """
        paths = check.paths(columns, "columns")
        interval = interval_as_text(every, "every")
        return self._after(self._core.steps().with_time(paths, _start(start), interval, check.text(name, "name")))

    def fill_forward(self, columns: ColumnPaths, limit: int | None = None) -> Self:
        """Replaces each null or NaN by the last real value before it in its series.

        Args:
            columns: The paths to fill. Each position of a vector is filled separately.
            limit: The maximum number of time steps that one value fills.

        Examples:
            >>> row = sheaf.Dataset({"x": [[None, 1, None, None, 4]]}).fill_forward("x", limit=1)[0]
            >>> row["x"].tolist(), row["x_mask"].tolist()
            ([0, 1, 1, 0, 4], [False, True, True, False, True])
        """
        most = None if limit is None else check.whole_number(limit, "limit", 1, 2**32 - 1)
        return self._after(self._core.steps().fill_forward(check.paths(columns, "columns"), most))

    def split_time(self, *cuts: Cut, last: int | Iterable[int] = ()) -> tuple[Self, ...]:
        """Splits every series at the same times, and returns one more dataset than there are cuts.

        A split runs from its earlier cut up to, but not including, its later cut. The time steps before it are its
        history: windows look back into them, but they contain no anchor. Earlier and later steps are fitted on the
        first split.

        Args:
            *cuts: Each is a time as text, a date, a datetime, or an int for an integer time. A float is a fraction of
                the distinct times.
            last: Instead of `cuts`, splits each series this many time steps before its own end. `[2, 1]` returns three
                splits.

        Examples:
            >>> sales = sheaf.Dataset("data/sales.parquet", group_by="store", order_by="day")
            >>> train, test = sales.split_time("2024-12-04")
            >>> train[0]["sales"].shape, test[0]["sales"].shape
            ((338,), (28,))
        """
        counts = [
            check.whole_number(one, "last", 1, 2**32 - 1) for one in (last if check.is_collection(last) else [last])
        ]
        return tuple(map(self._after, self._core.steps().split_time([_cut(cut) for cut in cuts], counts)))

    def calendar(self, features: Feature | Iterable[Feature]) -> Self:
        """Adds an int64 column for each feature, with a value for each time step, in the time's own zone.

        Args:
            features: One or more features. For `"weekday"`, Monday is 0. `"week"` is the ISO week.
        """
        listed = features if check.is_collection(features) else [features]
        names = [check.text(name, "a feature") for name in listed]
        return self._after(self._core.steps().calendar(names))

    def extend(self, steps: int) -> Self:
        """Appends time steps to each series, `every` apart, with their times and with nulls in other columns.

        Args:
            steps: The number of time steps to append.
        """
        return self._after(self._core.steps().extend(check.whole_number(steps, "steps", 0, 2**32 - 1)))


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
    raise SheafTypeError(f"a cut is a time as text, a datetime, an int or a fraction, found {type(cut).__name__}")


def _start(start: object) -> str:
    if isinstance(start, tuple):
        return ".".join(map(str, start))
    if isinstance(start, datetime.datetime):
        # The offset alone would not follow daylight saving.
        zone = getattr(start.tzinfo, "key", None) or getattr(start.tzinfo, "zone", None)
        return start.isoformat() + ("" if zone in (None, "UTC", "localtime") else f"[{zone}]")
    if isinstance(start, np.datetime64) and np.can_cast(start.dtype, "datetime64[D]"):
        return str(start.astype("datetime64[D]"))
    if not isinstance(start, str | datetime.date | np.datetime64 | numbers.Integral):
        raise SheafTypeError(f"start is a column, a time or an int, found {type(start).__name__}")
    if isinstance(start, numbers.Integral):
        return str(check.whole_number(start, "start", -(2**63), 2**63 - 1))
    return str(_cut(start))


def group_options(
    keys: ColumnPaths | None,
    order_by: ColumnPaths | None,
    static: ColumnPaths | None,
    every: Every | None,
    duplicates: Duplicates | None,
    round: Round | None,
) -> dict[str, object]:
    return {
        "keys": check.paths(keys, "group_by"),
        "order_by": check.paths(order_by, "order_by"),
        "constants": check.paths(static, "static"),
        "every": None if every is None else interval_as_text(every, "every"),
        "duplicates": check.optional_text(duplicates, "duplicates"),
        "round": round,
    }


def age_as_text(within: object) -> str:
    return str(within) if isinstance(within, float | np.floating) else interval_as_text(within, "within", least=0)


def interval_as_text(every: object, option: str, least: int = 1) -> str:
    if isinstance(every, datetime.timedelta | np.timedelta64) and not every and least == 0:
        return "0"
    if isinstance(every, np.timedelta64):
        numpy_unit, multiple = np.datetime_data(every.dtype)
        length = every.astype(np.int64) * multiple
        # A timedelta has no months, years or nanoseconds.
        if numpy_unit in ("Y", "M") or (numpy_unit == "ns" and length % 1000):
            return f"{length}{'mo' if numpy_unit == 'M' else numpy_unit}"
        every = every.astype("timedelta64[us]").item()
    if isinstance(every, datetime.timedelta):
        # Whole days follow the calendar, as they do when they are written as text.
        for unit, name in [("days", "d"), ("seconds", "s"), ("milliseconds", "ms"), ("microseconds", "us")]:
            count, rest = divmod(every, datetime.timedelta(**{unit: 1}))
            if not rest:
                return f"{count}{name}"
    if isinstance(every, str):
        return every
    return str(check.whole_number(every, f"{option} that is not text", least, 2**63 - 1))
