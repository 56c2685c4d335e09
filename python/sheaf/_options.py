"""How rows become batches: padding, windows and packs."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple

from sheaf import _native
from sheaf._dataset import Path

Sizes = int | tuple[int | None, ...] | None
Offsets = Iterable[int]


def _settled(items: Any) -> Any:
    """An iterator as a list, alone or in a tuple or dict, since options are read more than once."""
    if isinstance(items, Mapping):
        return {key: _settled(item) for key, item in items.items()}
    if isinstance(items, tuple):
        return tuple(list(item) if isinstance(item, Iterator) else item for item in items)
    return list(items) if isinstance(items, Iterator) else items


@dataclass(frozen=True)
class Pad:
    """How a column is cut, filled and masked.

    Sizes are for the outer level of a nested list, or a tuple with one entry a level.

    Args:
        side: Where the padding goes.
        fill: A number, or `"edge"` to repeat the nearest real value.
        length: Pads or cuts to exactly this.
        max_length: Only cuts.
        keep: The end that a cut row keeps.
        multiple_of: Rounds the padded length up.
        mask: False for no mask, or the mask's name.
        lengths: Adds `<column>_length`.
        mask_nan: Treats NaN as null, in a mask of the values' full shape. On by default only in a forecast.
        jagged: Gives flat values and `<column>_offsets` in place of padding.
    """

    side: Literal["left", "right"] = "right"
    fill: float | Literal["edge"] = 0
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


class Forecast(NamedTuple):
    target: Path | list[Path]
    past: int
    future: int
    known: Iterable[Path]
    observed: Iterable[Path]


@dataclass(frozen=True)
class Windows:
    """Cuts each series into windows. Each anchor `t` is a row of a batch, with the values at `t + offset`.

    Args:
        spans: Offsets by column, or `(path, offsets)` by output name. The first span's column sets each length.
        sample: Every `stride`-th anchor, `count` at random each epoch, the last `count`, or the one after the
            last real value.
        count: The anchors that a series gives under `"random"` and `"last"`.
        total: Under `"random"`, the windows of an epoch from all series together, each anchor equally likely.
        stride: The steps between anchors.
        min_past: The fewest steps before an anchor.
        min_future: The fewest steps from an anchor to the end.
        holdout: Hides each series' last steps from anchors and values alike.
        keep: Lists that are kept whole and padded.
        time_axis: `{path: 1}` for a column stored as `[feature][time]`.
    """

    spans: Mapping[Any, Offsets | tuple[Path, Offsets]]
    _: KW_ONLY
    sample: Literal["all", "random", "last", "next"] = "all"
    count: int = 1
    total: int | None = None
    stride: int = 1
    min_past: int = 0
    min_future: int = 1
    holdout: int = 0
    keep: Iterable[Path] = ()
    time_axis: Mapping[Any, int] | None = None
    _forecast: Forecast | None = field(default=None)

    def __post_init__(self) -> None:
        object.__setattr__(self, "spans", _settled(self.spans))
        object.__setattr__(self, "keep", _settled(self.keep))
        _native.check_option(self)

    @classmethod
    def forecast(
        cls,
        target: Path | list[Path],
        *,
        past: int,
        future: int,
        known: Iterable[Path] = (),
        observed: Iterable[Path] = (),
        min_past: int = 1,
        min_future: int | None = None,
        **options: Any,
    ) -> "Windows":
        """`past_<c>` for the target, `known` and `observed` columns, and `future_<c>` for the first two.

        `target` may be a list of several. `min_future` defaults to `future`. The other options are those of `Windows`.
        """
        forecast = Forecast(target, past, future, _settled(known), _settled(observed))
        min_future = future if min_future is None else min_future
        return cls({}, min_past=min_past, min_future=min_future, _forecast=forecast, **options)


@dataclass(frozen=True)
class Pack:
    """Lays several rows end to end in each row of a batch, with `segment_ids`, `position_ids` and `segment_lengths`.

    Args:
        length: The positions of a packed row.
        strategy: `"best_fit"` keeps rows whole. `"concat"` fills every position and splits rows at the ends.
        overflow: What `"best_fit"` does with a row longer than `length`.
        max_segments: The most segments in a packed row.
        blank_first: Columns that get their fill at each segment's first position.
    """

    length: int
    _: KW_ONLY
    strategy: Literal["best_fit", "concat"] = "best_fit"
    overflow: Literal["error", "split", "truncate"] = "error"
    max_segments: int | None = None
    blank_first: Iterable[Path] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "blank_first", _settled(self.blank_first))
        _native.check_option(self)
