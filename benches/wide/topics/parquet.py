"""Parquet in order, and as other programs write it."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import sheaf
from baselines import Lists, by_hand, gathered, permutation, shuffled_epoch, spans
from harness import Race, again, row, written
from made_up import events, million, names, numeric_table, offsets_of, ragged, sentences, tokens, vectors, zipf
from summaries import in_order


def scan(path, size, **options):
    def by_row_group():
        file = pq.ParquetFile(path)
        for group in range(file.num_row_groups):
            yield from by_hand(file.read_row_group(group), size)

    theirs = [by_row_group, lambda: by_hand(pl.read_parquet(path), size)]
    return Race(lambda: sheaf.Loader(path, size, **options), theirs, in_order)


@row
def scan_numbers(inputs):
    return scan(events(inputs), 1000)


@row
def scan_tokens(inputs):
    return scan(tokens(inputs), 50)


def parquet_row(name, make, size=512, times=1, write=pq.write_table, **options):
    path_of = written(f"{name}.parquet")(lambda path, rng: write(make(rng), path, **options))
    row[f"parquet_{name}"] = lambda inputs: again(shuffled_epoch(path_of(inputs), size), times)


def write_with_duckdb(table, path, options=""):
    with duckdb.connect() as database:
        database.register("rows_to_write", table)
        database.execute(f"COPY rows_to_write TO '{path}' (FORMAT parquet{options})")


def money(rng, precision=12):
    cents = {f"amount{n}": rng.integers(0, 10 ** (4 + n), 1_000_000) / 100 for n in range(4)}
    return pl.DataFrame(cents).cast(pl.Decimal(precision, 2)).to_arrow()


def timestamps(rng):
    moments = 1_700_000_000_000_000 + rng.integers(0, 10**13, (3, 1_000_000))
    return pa.table({f"time{n}": column.view("datetime64[us]") for n, column in enumerate(moments)})


def integers(rng):
    steps = {f"count{n}": np.cumsum(rng.integers(0, 10**n + 1, 1_500_000)) for n in range(3)}
    return pa.table(steps | {f"code{n}": rng.integers(0, 10 ** (n + 2), 1_500_000, np.int32) for n in range(3)})


def floats(rng):
    return pa.table({f"f{n}": rng.standard_normal(1_500_000, np.float32 if n < 4 else np.float64) for n in range(6)})


def baskets(rng):
    lengths = rng.integers(1, 24, 250_000)
    count = lengths.sum()
    fields = [zipf(rng, count, 50_000), rng.random(count, np.float32), rng.integers(1, 6, count, np.int32)]
    return pa.table({"basket": ragged(lengths, pa.StructArray.from_arrays(fields, ["item", "price", "count"]))})


def embeddings(rng):
    matrix = rng.standard_normal((30_000, 1024), np.float32).astype(np.float16)
    return pa.table({"id": np.arange(len(matrix)), "embedding": vectors(matrix)})


def labels(rng):
    count = 400_000
    return pa.table({"country": names(zipf(rng, count, 200), "c"), "user": names(np.arange(count), "user-")})


def documents(rng):
    return pa.table({"text": sentences(rng, 45_000, 50, 300)})


parquet_row("polars_zstd", million, write=lambda table, path: pl.from_arrow(table).write_parquet(path))
parquet_row("duckdb", million, write=write_with_duckdb)
parquet_row("duckdb_v2", million, write=write_with_duckdb, options=", PARQUET_VERSION v2, COMPRESSION zstd")
parquet_row("gzip", lambda rng: numeric_table(rng, 400_000), compression="gzip", compression_level=1)
parquet_row("spark_int96", timestamps, flavor="spark", use_deprecated_int96_timestamps=True, store_schema=False)
parquet_row("spark_decimals", money, store_decimal_as_integer=True, store_schema=False)
parquet_row("wide_decimals", lambda rng: money(rng, 38))
parquet_row("timestamps", timestamps, times=2, compression="zstd")
parquet_row("delta", integers, use_dictionary=False, column_encoding="DELTA_BINARY_PACKED")
parquet_row("byte_stream_split", floats, use_dictionary=False, use_byte_stream_split=True, compression="zstd")
parquet_row("list_of_structs", baskets, 256)
parquet_row("float16_1024", embeddings, 256, times=3)
parquet_row("short_strings", labels)
parquet_row("delta_strings", labels, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")
parquet_row("long_strings", documents, 64, compression="zstd")


@written("nullable.parquet")
def nullable(path, rng):
    table = numeric_table(rng, 500_000).drop_columns("time")
    pq.write_table(
        pa.table({n: pa.array(table[n].to_numpy(), mask=rng.random(len(table)) < 0.2) for n in table.column_names}),
        path,
    )


@row
def parquet_nullable(inputs):
    path, masked = nullable(inputs), ["id", "user", "item", "label", "clicked"]

    def theirs():
        frame = pl.read_parquet(path)
        masks = [pl.col(name).is_not_null().alias(f"{name}_mask") for name in masked]
        frame = frame.with_columns(pl.col(masked).fill_null(strategy="zero"), *masks)
        return gathered({column.name: column.to_numpy() for column in frame}, 512)

    return Race(lambda: sheaf.Loader(path, 512, shuffle=True, pad=dict.fromkeys(masked, sheaf.Pad())), theirs)


@written("maps.parquet")
def maps(path, rng):
    lengths = rng.integers(1, 24, 300_000)
    keys, items = np.arange(lengths.sum(), dtype=np.int32) % 997, rng.random(lengths.sum(), np.float32)
    pq.write_table(pa.table({"features": pa.MapArray.from_arrays(offsets_of(lengths), keys, items)}), path)


@row
def parquet_maps(inputs):
    def read(path):
        chunks = pq.read_table(path)["features"].chunks
        return pa.table({"features": pa.chunked_array(pa.ListArray.from_arrays(c.offsets, c.values) for c in chunks)})

    return shuffled_epoch(maps(inputs), 256, [read])


@written("nested.parquet")
def nested(path, rng):
    outer = rng.integers(1, 12, 80_000)
    inner = rng.integers(1, 24, outer.sum())
    pq.write_table(pa.table({"x": ragged(outer, ragged(inner, zipf(rng, inner.sum(), 30_000) + 1))}), path)


@row
def parquet_list_of_lists(inputs):
    path = nested(inputs)

    def theirs():
        column = pq.read_table(path)["x"]
        inner = Lists.of(pc.list_flatten(column))
        inner.lengths, inner.starts = np.append(np.int32(0), inner.lengths), np.append(0, inner.starts)
        # The outer lists hold the numbers of the inner ones, and are padded with that of an empty one.
        outer = Lists(pc.list_value_length(column).to_numpy(), [np.arange(1, len(inner.lengths))])
        order = permutation(len(column))
        for span in spans(len(order), 128):
            numbers, _ = outer.padded(order[span])
            x, mask = inner.padded(numbers.reshape(-1))
            yield {"x": x.reshape(*numbers.shape, -1), "x_mask": mask.reshape(*numbers.shape, -1)}

    return Race(lambda: sheaf.Loader(path, 128, shuffle=True), theirs)
