"""The job `forecast` of the raw-data race: its data, its contestants and its check.

A long table of daily series with gaps is filled in, joined with a calendar table, given two calendar features and cut
by date. An epoch has 8 random windows of each series.
"""

import datetime as dt

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

BATCH, WINDOWS, PAST, FUTURE = 256, 8, 112, 28
START, DAYS, CUT = dt.date(2023, 1, 1), 730, dt.date(2024, 12, 3)
KNOWN = ["holiday", "weekday", "month"]


def forecast(folder, rng, scale):
    """Stored day by day. The series start on different days, and 5% of their rows are missing."""
    count = int(30_000 * scale)
    names, opens = pa.array([f"item_{n:06}" for n in range(count)]), rng.integers(0, 60, count)
    level, dates = rng.lognormal(1, 1, count), np.datetime64(START) + np.arange(DAYS)
    (folder / "sales").mkdir()
    for part, days in enumerate(np.array_split(np.arange(DAYS), 4)):
        day, item = np.nonzero((opens <= days[:, None]) & (rng.random((len(days), count)) > 0.05))
        columns = {
            "item": names.take(item),
            "date": dates[days[day]],
            "sales": rng.poisson(level[item]).astype(np.float32),
        }
        pq.write_table(pa.table(columns), folder / f"sales/part-{part}.parquet")
    pq.write_table(
        pa.table({"date": dates, "holiday": (rng.random(DAYS) < 0.04).astype(np.int8)}), folder / "calendar.parquet"
    )


def with_sheaf(folder):
    import sheaf

    sales = sheaf.Dataset(f"{folder}/sales", group_by="item", order_by="date", every="1d")
    train, _ = sales.join(f"{folder}/calendar.parquet", on="date").calendar(["weekday", "month"]).split_time(CUT)
    windows = sheaf.Windows.forecast(
        "sales", past=PAST, future=FUTURE, known=KNOWN, min_past=PAST, sample="random", count=WINDOWS
    )
    return sheaf.Loader(train.drop("item"), BATCH, shuffle=True, windows=windows, row_index="id").epoch


def with_calendar(table):
    import polars as pl

    date = pl.col("date").dt
    return table.with_columns(weekday=date.weekday().cast(pl.Int64) - 1, month=date.month().cast(pl.Int64))


def training_rows(folder):
    """The rows before the cut with their series as codes, and the first and last date of each series."""
    import polars as pl

    sales = pl.scan_parquet(f"{folder}/sales/*.parquet").filter(pl.col("date") < CUT)
    sales = sales.with_columns(pl.col("item").cast(pl.Categorical).to_physical()).collect()
    return sales, sales.group_by("item", maintain_order=True).agg(first=pl.col("date").min(), last=pl.col("date").max())


def epochs_of_windows(lengths, columns):
    """`columns` has each one's values, and where each series starts in them."""
    slide = np.lib.stride_tricks.sliding_window_view
    views = {name: (slide(values, PAST + FUTURE), starts) for name, (values, starts) in columns.items()}

    def epoch(number):
        rng = np.random.default_rng(number)
        ids = rng.permutation(np.repeat(np.arange(len(lengths)), WINDOWS))
        offsets = rng.integers(0, lengths[ids] - PAST - FUTURE + 1)
        for at in range(0, len(ids), BATCH):
            rows, offset = ids[at : at + BATCH], offsets[at : at + BATCH]
            whole = {name: view[starts[rows] + offset] for name, (view, starts) in views.items()}
            whole["sales_mask"] = ~np.isnan(whole["sales"])
            whole["sales"] = np.where(whole["sales_mask"], whole["sales"], np.float32(0))
            batch = {"id": rows, "anchor": offset + PAST}
            for name, window in whole.items():
                batch[f"past_{name}"], batch[f"future_{name}"] = window[:, :PAST], window[:, PAST:]
            yield batch

    return epoch


def with_polars(folder):
    """Polars fills the gaps and joins, and NumPy cuts the windows."""
    import polars as pl

    sales, spans = training_rows(folder)
    days = with_calendar(pl.scan_parquet(f"{folder}/calendar.parquet"))
    full = spans.lazy().select("item", date=pl.date_ranges("first", "last")).explode("date")
    full = full.join(sales.lazy(), on=["item", "date"], how="left", maintain_order="left")
    full = full.join(days, on="date", how="left", maintain_order="left").select("sales", *KNOWN).collect()
    lengths = (spans["last"] - spans["first"]).dt.total_days().to_numpy() + 1
    starts = np.cumsum(lengths) - lengths
    return epochs_of_windows(lengths, {column.name: (column.to_numpy(), starts) for column in full})


def with_scatter(folder):
    """Made for just this job: NumPy puts each value straight into its place, and the calendar is kept once a day."""
    import polars as pl

    sales, spans = training_rows(folder)
    first, last = (spans[end].to_physical().to_numpy() for end in ("first", "last"))
    lengths = last - first + 1
    starts, origins = np.cumsum(lengths) - lengths, np.zeros(spans["item"].max() + 1, np.int64)
    origins[spans["item"].to_numpy()] = starts - first
    values = np.full(lengths.sum(), np.nan, np.float32)
    for chunk in sales.iter_slices(1 << 20):
        values[origins[chunk["item"].to_numpy()] + chunk["date"].to_physical().to_numpy()] = chunk["sales"].to_numpy()
    days = with_calendar(pl.read_parquet(f"{folder}/calendar.parquet").sort("date"))
    known = {name: (days[name].to_numpy(), first - days["date"].to_physical()[0]) for name in KNOWN}
    return epochs_of_windows(lengths, {"sales": (values, starts), **known})


def check(folder, epochs):
    """`epochs` has each one's series and a batch."""
    import polars as pl

    sales, days = pl.read_parquet(f"{folder}/sales/*.parquet"), pl.read_parquet(f"{folder}/calendar.parquet")
    names = sales["item"].unique(maintain_order=True)
    assert not np.array_equal(epochs[0][0], epochs[1][0]), "two epochs came in one order"
    for ids, batch in epochs:
        assert np.array_equal(np.bincount(ids), np.full(len(names), WINDOWS)), "not every series came 8 times"
        for row in range(3):
            own = sales.filter(pl.col("item") == names[int(batch["id"][row])]).upsample("date", every="1d")
            own = with_calendar(own.join(days, on="date", maintain_order="left"))
            own = own.with_columns(sales=pl.col("sales").fill_null(0), sales_mask=pl.col("sales").is_not_null())
            window = own.filter(pl.col("date") < CUT).slice(int(batch["anchor"][row]) - PAST, PAST + FUTURE)
            for name in ["sales", "sales_mask", *KNOWN]:
                assert np.array_equal(
                    np.concatenate([batch[f"past_{name}"][row], batch[f"future_{name}"][row]]), window[name]
                ), name
