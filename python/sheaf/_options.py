"""How rows become batches: padding, windows and packs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Literal, NamedTuple, Self, TypedDict, TypeVar, Unpack, cast

from sheaf import _native, _reprs
from sheaf._types import ByPath, ColumnPath

Sizes = int | Sequence[int | None] | None
Offsets = Iterable[int]
#: A type checker infers `Sequence[object]` for a dict that contains both of the other forms.
Span = Offsets | tuple[ColumnPath, Offsets] | Sequence[object]
Sampling = Literal["all", "random", "last", "next"]
WindowScale = Literal["standard", "mean"]
_Option = TypeVar("_Option")


def _rereadable(items: _Option) -> _Option:
    """Converts iterators to lists, also inside a tuple or dict, since options are read more than once."""
    copy: object = items
    if isinstance(items, Mapping):
        copy = {key: _rereadable(item) for key, item in items.items()}
    elif isinstance(items, tuple):
        copy = tuple(list(item) if isinstance(item, Iterator) else item for item in items)
    elif isinstance(items, Iterator):
        copy = list(items)
    return cast(_Option, copy)


@dataclass(frozen=True, repr=False)
class Pad:
    """How a column is truncated, padded and masked.

    A size applies to the outer level of a nested list. Pass a tuple for one size per level.

    Args:
        side: Where the padding goes.
        fill: A number, or `"edge"` to repeat the nearest real value. By default the tokenizer's padding id for
            token ids, -100 for their labels, and otherwise 0.
        length: Pads or truncates to exactly this length.
        max_length: Truncates longer rows to this length.
        keep: The end of a row that truncation keeps.
        multiple_of: Rounds the padded length up to a multiple of this.
        mask: False for no mask, or the mask's name.
        lengths: Adds `<column>_length`.
        mask_nan: Treats NaN as null, in a mask of the values' full shape. On by default only in a forecast.
        jagged: Returns flat values and `<column>_offsets` instead of padding.

    Examples:
        >>> (batch,) = sheaf.Loader({"x": [[1, 2, 3], [4]]}, 2, pad=sheaf.Pad(side="left", fill=-1))
        >>> batch["x"].tolist(), batch["x_mask"].tolist()
        ([[1, 2, 3], [-1, -1, 4]], [[True, True, True], [False, False, True]])
    """

    side: Literal["left", "right"] = "right"
    fill: float | Literal["edge"] | None = None
    length: Sizes = None
    max_length: Sizes = None
    keep: Literal["start", "end"] = "start"
    multiple_of: Sizes = 1
    mask: bool | str = True
    lengths: bool = False
    mask_nan: bool | None = None
    jagged: bool = False

    def __post_init__(self) -> None:
        _native.check_option(self)

    def __repr__(self) -> str:
        return _reprs.of_dataclass(self)


#: One `Pad` for all lists, or a dict of them by path, with `"*"` for the rest.
Pads = Pad | ByPath[Pad]


class Forecast(NamedTuple):
    target: ColumnPath | Sequence[ColumnPath]
    past: int
    future: int
    known: Iterable[ColumnPath]
    observed: Iterable[ColumnPath]
    scale: WindowScale | None = None


class ForecastOptions(TypedDict, total=False):
    """The options of `Windows` that `Windows.forecast` passes on."""

    sample: Sampling
    count: int
    total: int | None
    stride: int
    holdout: int
    keep: Iterable[ColumnPath]
    time_axis: ByPath[int] | None


@dataclass(frozen=True, repr=False)
class Windows:
    """Sliding windows over each series. Each anchor `t` is a row of a batch, with the values at `t + offset`.

    Args:
        spans: Offsets by column, or `(path, offsets)` by output name. The first span's column sets a series' length.
        sample: Which anchors to take: every `stride`-th (`"all"`), `count` sampled each epoch (`"random"`), the last
            `count` (`"last"`), or the one after the last real value (`"next"`).
        count: The number of anchors per series for `"random"` and `"last"`.
        total: For `"random"`, the number of windows per epoch, sampled uniformly over the anchors of all series.
        stride: The time steps between anchors.
        min_past: The minimum number of time steps before an anchor.
        min_future: The minimum number of time steps from an anchor to the end.
        holdout: Hides each series' last time steps from anchors, windows and kept lists.
        keep: Lists that the batch also includes whole, with padding.
        time_axis: `{path: 1}` for a column stored as `[feature][time]`.

    Examples:
        >>> windows = sheaf.Windows({"x": [-1, 0], "next": ("x", [1])}, min_past=1, min_future=2)
        >>> (batch,) = sheaf.Loader({"x": [[10, 11, 12, 13]]}, 8, windows=windows)
        >>> batch["x"].tolist(), batch["next"].tolist()
        ([[10, 11], [11, 12]], [[12], [13]])
    """

    spans: ByPath[Span]
    _: KW_ONLY
    sample: Sampling = "all"
    count: int = 1
    total: int | None = None
    stride: int = 1
    min_past: int = 0
    min_future: int = 1
    holdout: int = 0
    keep: Iterable[ColumnPath] = ()
    time_axis: ByPath[int] | None = None
    _forecast: Forecast | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "spans", _rereadable(self.spans))
        object.__setattr__(self, "keep", _rereadable(self.keep))
        _native.check_option(self)

    @classmethod
    def forecast(
        cls,
        target: ColumnPath | Sequence[ColumnPath],
        *,
        past: int,
        future: int,
        known: Iterable[ColumnPath] = (),
        observed: Iterable[ColumnPath] = (),
        scale: WindowScale | None = None,
        min_past: int = 1,
        min_future: int | None = None,
        **options: Unpack[ForecastOptions],
    ) -> Self:
        """Windows with `past_<c>` before each anchor, and `future_<c>` from it on. NaN counts as missing.

        Args:
            target: The column to forecast, or a list of several.
            past: The time steps before the anchor.
            future: The time steps from the anchor on.
            known: Covariates whose future is known. They get both a past and a future.
            observed: Covariates that get only a past.
            scale: Scales each target's past and future by the real values of that window's past, and adds
                `<target>_loc` and `<target>_scale`. `"standard"` subtracts the mean and divides by the standard
                deviation. `"mean"` divides by the mean absolute value. A scale of 0 becomes 1.
            min_past: The minimum number of time steps before an anchor.
            min_future: The minimum number of time steps from an anchor to the end. By default, `future`.
            **options: `sample`, `count`, `total`, `stride`, `holdout`, `keep` and `time_axis`, as for `Windows`.

        Examples:
            >>> windows = sheaf.Windows.forecast("x", past=3, future=2, sample="last")
            >>> (batch,) = sheaf.Loader({"x": [[1, 2, 3, 4, 5, 6]]}, 8, windows=windows)
            >>> batch["past_x"].tolist(), batch["future_x"].tolist()
            ([[2, 3, 4]], [[5, 6]])
        """
        forecast = Forecast(target, past, future, _rereadable(known), _rereadable(observed), scale)
        min_future = future if min_future is None else min_future
        return cls({}, min_past=min_past, min_future=min_future, _forecast=forecast, **options)

    def __repr__(self) -> str:
        if self._forecast is None:
            return _reprs.of_dataclass(self)
        defaults = {field.name: field.default for field in fields(self) if field.name not in ("spans", "_forecast")}
        options = self._forecast._asdict() | {name: getattr(self, name) for name in defaults}
        defaults |= {"known": (), "observed": (), "scale": None, "min_past": 1, "min_future": self._forecast.future}
        return _reprs.call("Windows.forecast", options.pop("target"), options=options, defaults=defaults)


@dataclass(frozen=True, repr=False)
class Pack:
    """Packs several rows into each row of a batch, and adds `segment_ids`, `position_ids` and `segment_lengths`.

    Args:
        length: The length of a packed row.
        strategy: `"best_fit"` keeps rows whole. `"concat"` fills every position and splits rows at the boundaries.
        overflow: What `"best_fit"` does with a row longer than `length`.
        max_segments: The maximum number of segments in a packed row.
        blank_first: Columns set to their fill value (-100 for `labels`) at each segment's first position, so that
            one document never learns to predict the next.
        mask: A list that is 0 at stored padding, such as `attention_mask`. That padding is not packed.

    Examples:
        >>> (batch,) = sheaf.Loader({"x": [[1, 2], [3, 4, 5]]}, 1, pack=sheaf.Pack(6))
        >>> batch["x"].tolist(), batch["segment_ids"].tolist()
        ([[1, 2, 3, 4, 5, 0]], [[1, 1, 2, 2, 2, 0]])
    """

    length: int
    _: KW_ONLY
    strategy: Literal["best_fit", "concat"] = "best_fit"
    overflow: Literal["error", "split", "truncate"] = "error"
    max_segments: int | None = None
    blank_first: Iterable[ColumnPath] = ()
    mask: ColumnPath | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "blank_first", _rereadable(self.blank_first))
        _native.check_option(self)

    def __repr__(self) -> str:
        return _reprs.of_dataclass(self)
