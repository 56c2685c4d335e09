"""Business days, rounding, forward fill, as-of joins, wide tables and window scaling."""

import numpy as np
import polars as pl
import sheaf
from baselines import permutation, spans
from harness import Race, row, written
from numpy.lib.stride_tricks import sliding_window_view

SERIES, STEPS = 2000, 1000
START = np.datetime64("2020-01-06")


def long_table(rng, times, kept):
    frame = pl.DataFrame(
        {"id": np.repeat(np.arange(SERIES), STEPS), "time": times, "y": rng.random(SERIES * STEPS, "f")}
    )
    return frame.filter(rng.random(len(frame)) < kept)


@written("trading_days.parquet")
def trading_days(path, rng):
    long_table(rng, np.tile(np.busday_offset(START, np.arange(STEPS)), SERIES), 0.95).write_parquet(path)


@written("readings.parquet")
def readings(path, rng):
    seconds = rng.integers(1, 1800, (SERIES, STEPS)).cumsum(1).ravel()
    frame = long_table(rng, START.astype("datetime64[ms]") + 1000 * seconds, 1)
    frame.with_columns(y=pl.when(pl.Series(rng.random(len(frame)) < 0.7)).then("y")).write_parquet(path)


@written("quotes.parquet")
def quotes(path, rng):
    times = START.astype("datetime64[ms]") + rng.integers(900_000_000, size=100_000)
    pl.DataFrame(
        {"id": rng.integers(SERIES, size=100_000), "time": times, "price": rng.random(100_000, "f")}
    ).write_parquet(path)


@written("wide_sales.parquet")
def wide_sales(path, rng):
    days = {f"d_{day + 1}": rng.integers(50, size=4 * SERIES, dtype="int32") for day in range(STEPS)}
    pl.DataFrame(days).write_parquet(path)


def padded(data, name):
    return sheaf.Loader(data.select(name), 64)


def padded_by_hand(ids, values, real, name):
    """Batches of series from a long table whose series are each together. `values` is 0 where it is not real."""
    ends = np.r_[np.flatnonzero(np.diff(ids)) + 1, len(ids)]
    starts = np.r_[0, ends[:-1]]
    for span in spans(len(ends), 64):
        lengths, rows = ends[span] - starts[span], slice(starts[span][0], ends[span][-1])
        inside = np.arange(lengths.max()) < lengths[:, None]
        batch = {name: np.zeros(inside.shape, values.dtype), f"{name}_mask": np.zeros_like(inside)}
        batch[name][inside], batch[f"{name}_mask"][inside] = values[rows], real[rows]
        yield batch


def padded_frame(frame, name):
    column = frame[name]
    return padded_by_hand(frame["id"].to_numpy(), column.fill_null(0).to_numpy(), column.is_not_null().to_numpy(), name)


def on_grid(ids, steps, values):
    """Batches of series with each value at its step, counted from the series' first."""
    ends = np.r_[np.flatnonzero(np.diff(ids)) + 1, len(ids)]
    starts = np.r_[0, ends[:-1]]
    for span in spans(len(ends), 64):
        counts, rows = ends[span] - starts[span], slice(starts[span][0], ends[span][-1])
        places = np.repeat(np.arange(len(counts)), counts), steps[rows] - np.repeat(steps[starts[span]], counts)
        y = np.zeros((len(counts), places[1].max() + 1), values.dtype)
        y[places] = values[rows]
        mask = np.zeros(y.shape, bool)
        mask[places] = True
        yield {"y": y, "y_mask": mask}


def sums(batches):
    """The total of each array over its second axis."""
    held = [{name: np.asarray(values) for name, values in batch.items()} for batch in batches]
    return {name: np.concatenate([batch[name].astype(float).sum(1) for batch in held]) for name in held[0]}


@row
def business_days(inputs):
    path = trading_days(inputs)

    def theirs():
        frame = pl.read_parquet(path)
        steps = frame.select(pl.business_day_count(pl.lit(START.item()), "time")).to_series()
        return on_grid(frame["id"].to_numpy(), steps.to_numpy(), frame["y"].to_numpy())

    return Race(lambda: padded(sheaf.Dataset(path).group_by("id", "time", every="1b"), "y"), theirs)


@row
def round_down(inputs):
    path = readings(inputs)

    def ours():
        return padded(sheaf.Dataset(path).group_by("id", "time", every="1h", round="down", duplicates="mean"), "y")

    def theirs():
        hours = pl.scan_parquet(path).group_by("id", pl.col("time").dt.truncate("1h"), maintain_order=True)
        return padded_frame(hours.agg(pl.col("y").mean()).collect(), "y")

    return Race(ours, theirs, sums, rtol=1e-5)


@row
def fill_forward(inputs):
    path = readings(inputs)

    def theirs():
        filled = pl.scan_parquet(path).select("id", pl.col("y").forward_fill(3).over("id", order_by="time"))
        return padded_frame(filled.collect(), "y")

    def trusting_the_order():
        return padded_frame(pl.scan_parquet(path).select("id", pl.col("y").forward_fill(3).over("id")).collect(), "y")

    return Race(
        lambda: padded(sheaf.Dataset(path).group_by("id", "time").fill_forward("y", 3), "y"),
        [theirs, trusting_the_order],
    )


@row
def join_as_of(inputs):
    path, other = readings(inputs), quotes(inputs)

    def ours():
        return padded(sheaf.Dataset(path).group_by("id", "time").join(other, "id", as_of="time", within="6h"), "price")

    def theirs():
        prices = pl.scan_parquet(other).sort("time", maintain_order=True)
        joined = pl.scan_parquet(path).join_asof(prices, on="time", by="id", tolerance="6h", check_sortedness=False)
        return padded_frame(joined.select("id", "price").collect(), "price")

    return Race(ours, theirs)


@row
def wide_with_time(inputs):
    path = wide_sales(inputs)

    def ours():
        data = sheaf.Dataset(path).stack("y", "d_*").with_time("y", START, "1d").calendar("weekday")
        windows = sheaf.Windows({"y": range(-84, 0), "weekday": range(-84, 0)}, min_past=84, stride=28)
        return sheaf.Loader(data, 256, shuffle=True, windows=windows, pad=sheaf.Pad(mask=False))

    def theirs():
        y = sliding_window_view(pl.read_parquet(path).cast(pl.Float32).to_numpy(order="c"), 84, axis=1)
        weekday = sliding_window_view(((START + np.arange(STEPS)).astype(int) + 3) % 7, 84)
        each = len(range(84, STEPS, 28))
        series, nth = np.divmod(permutation(len(y) * each), each)
        for span in spans(len(series), 256):
            first = 28 * nth[span]
            yield {"y": y[series[span], first], "weekday": weekday[first], "anchor": first + 84}

    return Race(ours, theirs)


def scaled_windows(inputs, method, lanes=(), missing=0):
    rng = np.random.default_rng(inputs.seed)
    past, future, stride = 168, 24, 8
    x = rng.normal(50, 10, (SERIES // np.prod(lanes, dtype=int), STEPS, *lanes)).astype("float32")
    x[rng.random(x.shape) < missing] = np.nan
    windows = sheaf.Windows.forecast("x", past=past, future=future, scale=method, min_past=past, stride=stride)
    loader = sheaf.Loader({"x": x}, 256, shuffle=True, windows=windows)
    views = np.moveaxis(sliding_window_view(x, past + future, axis=1), -1, 2)
    each = len(range(0, views.shape[1], stride))

    def theirs():
        series, nth = np.divmod(permutation(len(x) * each), each)
        for span in spans(len(series), 256):
            both = views[series[span], stride * nth[span]]
            mask = ~np.isnan(both)
            count = mask[:, :past].sum(1, dtype="float32") if missing else np.float32(past)
            if missing:
                both[~mask] = 0
            if method == "standard":
                loc = both[:, :past].sum(1) / count
                both -= loc[:, None]
                if missing:
                    both *= mask
                scale = np.sqrt(np.einsum("bt...,bt...->b...", both[:, :past], both[:, :past]) / count)
            else:
                scale = np.abs(both[:, :past]).sum(1) / count
                loc = np.zeros_like(scale)
            scale[scale == 0] = 1
            both /= scale[:, None]
            yield {
                "past_x": both[:, :past],
                "future_x": both[:, past:],
                "past_x_mask": mask[:, :past],
                "future_x_mask": mask[:, past:],
                "x_loc": loc,
                "x_scale": scale,
            }

    def sums_of_squares(batches):
        names = ["past_x", "future_x", "past_x_mask", "future_x_mask", "x_loc", "x_scale"]
        totals = np.sum([[np.square(batch[name], dtype=float).sum() for name in names] for batch in batches], 0)
        return dict(zip(names, totals, strict=True))

    return Race(lambda: loader, theirs, sums_of_squares, rtol=1e-4)


@row
def window_scale_standard(inputs):
    return scaled_windows(inputs, "standard")


@row
def window_scale_mean(inputs):
    return scaled_windows(inputs, "mean")


@row
def window_scale_with_gaps(inputs):
    return scaled_windows(inputs, "standard", missing=0.05)


@row
def window_scale_multivariate(inputs):
    return scaled_windows(inputs, "standard", lanes=(7,))
