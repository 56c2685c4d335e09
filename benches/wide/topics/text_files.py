"""CSV and JSON Lines."""

import gzip
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
from baselines import shuffled_epoch
from harness import row, written
from made_up import numeric_table, sentences, token_table


def numbers_as_text(rng):
    frame = pl.from_arrow(numeric_table(rng, 250_000)).drop("time")
    return frame.with_columns(pl.col(pl.Float32, pl.Float64).cast(pl.Float64).round(4))


def reviews(rng):
    count = 60_000
    columns = {"id": np.arange(count), "title": sentences(rng, count, 2, 8), "text": sentences(rng, count, 20, 150)}
    return pl.from_arrow(pa.table(columns))


def text_row(name, file, make):
    def write(path, rng):
        frame = make(rng)
        text = (frame.write_csv() if ".csv" in file else frame.write_ndjson()).encode()
        Path(path).write_bytes(gzip.compress(text, 1) if file.endswith(".gz") else text)

    readers = [pa.csv.read_csv, pl.read_csv] if ".csv" in file else [pa.json.read_json, pl.read_ndjson]
    row[name] = lambda inputs: shuffled_epoch(written(file)(write)(inputs), 256, readers)


text_row("csv_numbers", "numbers.csv", numbers_as_text)
text_row("csv_text", "reviews.csv", reviews)
text_row("csv_gzip", "numbers.csv.gz", numbers_as_text)
text_row("jsonl_numbers", "numbers.jsonl", lambda rng: numbers_as_text(rng)[:150_000])
text_row("jsonl_text", "reviews.jsonl", reviews)
text_row("jsonl_gzip", "reviews.jsonl.gz", lambda rng: reviews(rng)[:30_000])
text_row("jsonl_tokens", "tokens.jsonl", lambda rng: pl.from_arrow(token_table(rng, 25_000, 128)))
