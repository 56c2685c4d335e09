"""Arrow files and streams, and data that is rewritten as such."""

import json
import os
import random
import re

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.ipc
import pyarrow.parquet as pq
import pytest
import sheaf

WRITERS = [pa.ipc.new_file, pa.ipc.new_stream]


def save(path, table, writer=pa.ipc.new_file, rows=None, **options):
    with writer(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as file:
        file.write_table(table, rows)
    return path


def every_layout():
    lists = [[1, None], None, [], [4], [5, 6]]
    words = ["a", None, "a long string that is stored apart", "a", "é"]
    return pa.table(
        {
            "view": pa.array(words, pa.string_view()),
            "list_view": pa.array(lists, pa.list_view(pa.int8())),
            "runs": pc.run_end_encode(pa.array([1, 1, None, 2, 2])),
            "dictionary": pa.array(words).dictionary_encode(),
            "nested": pa.array([[word] for word in words], pa.list_(pa.dictionary(pa.int8(), pa.string()))),
            "map": pa.array([[("k", 1)], None, [], [("a", 2), ("b", None)], []], pa.map_(pa.string(), pa.int8())),
            "struct": pa.array([{"a": row, "b": word} for row, word in zip(lists, words, strict=True)]),
            "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(30.0).reshape(5, 2, 3)),
            "null": pa.nulls(5),
            "bytes": pa.array([b"ab"] * 5, pa.binary(2)),
        }
    )


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("options", [{}, {"compression": "lz4"}, {"compression": "zstd"}, {"use_legacy_format": True}])
def test_every_layout_is_read_from_files(tmp_path, writer, options):
    table = every_layout()
    path = save(tmp_path / "a.arrow", table, writer, rows=2, **options)
    found = pa.table(sheaf.Dataset(path))
    assert found.to_pylist() == table.to_pylist()
    assert found["tensor"].type == table["tensor"].type
    assert pa.table(sheaf.Dataset(path, columns=["struct.b"]))["struct"].to_pylist()[4] == {"b": "é"}


def test_every_layout_is_read_from_a_sliced_table():
    table = pa.concat_tables([every_layout()] * 2).slice(3, 6)
    assert pa.table(sheaf.Dataset(table)).to_pylist() == table.to_pylist()


@pytest.mark.parametrize("compression", [None, "lz4"])
def test_any_rows_of_every_layout_are_read_from_one_batch(tmp_path, compression):
    draw = np.random.default_rng(0)
    table = pa.concat_tables([every_layout()] * 8).combine_chunks()
    table = table.append_column("n", [np.arange(40)]).append_column("flag", [[True, None, False, True] * 10])
    # Rows that are this wide are read one by one, and narrow ones along with their neighbours.
    table = table.append_column("wide", [[bytes([row]) * 70_000 for row in range(40)]])
    path, rows = save(tmp_path / "a.arrow", table, compression=compression), table.to_pylist()
    for columns in [table.column_names, table.column_names[:-1]] * 10:
        chosen = sorted(draw.choice(40, draw.integers(1, 20), replace=False).tolist())
        data = sheaf.Dataset(path, columns=columns, where=f"n IN ({str(chosen)[1:-1]})")
        assert pa.table(data).to_pylist() == [{name: rows[row][name] for name in columns} for row in chosen]


@pytest.mark.parametrize("compression", ["uncompressed", "zstd"])
def test_a_file_from_polars_streams(tmp_path, compression):
    frame = pl.DataFrame({"n": range(5000), "text": [f"row {n} " * (n % 9) for n in range(5000)]})
    frame = frame.sample(fraction=1, shuffle=True, seed=0)
    frame.write_ipc(tmp_path / "a.arrow", compression=compression)
    batches = sheaf.Loader(tmp_path / "a.arrow", 100, shuffle=True, memory="64KiB")
    assert sorted(row for batch in batches for row in zip(batch["n"], batch["text"], strict=True)) == sorted(
        frame.rows()
    )


def test_a_column_that_cannot_be_read_may_be_left_out(tmp_path):
    kinds, members = pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.array(["a", "b"])]
    dense = pa.UnionArray.from_dense(kinds, pa.array([1, 0], pa.int32()), members)
    table = pa.table({"sparse": pa.UnionArray.from_sparse(kinds, members), "dense": dense, "x": [5, 6]})
    for source in [table, table.slice(1), save(tmp_path / "a.arrow", table)]:
        assert sheaf.Dataset(source, columns=["x"])[-1]["x"] == 6


@pytest.mark.parametrize("values", [[None, None], [[], []], [{"a": None}] * 2, [[{"a": None, "b": 1}], None]])
def test_a_polars_frame_may_hold_the_null_type(values):
    columns = {"x": [1, 2], "note": values}
    assert pa.table(sheaf.Dataset(pl.DataFrame(columns))).to_pydict() == columns


def test_a_stream_may_replace_its_dictionary(tmp_path):
    parts = [pa.table({"x": pa.array(words).dictionary_encode()}) for words in (["red", "blue"], ["blue", "green"])]
    path = save(tmp_path / "a.arrows", pa.concat_tables(parts), pa.ipc.new_stream)
    assert pa.table(sheaf.Dataset(path))["x"].to_pylist() == ["red", "blue", "blue", "green"]


def test_a_large_batch_is_read_in_pieces_again_and_again(tmp_path):
    table = pa.table({"n": np.arange(200_000), "text": pa.array(np.arange(200_000)).cast(pa.string())})
    data = sheaf.Dataset(save(tmp_path / "a.arrow", table), where="n IN (3, 4, 199999)")
    for _ in range(2):
        assert pa.table(data)["text"].to_pylist() == ["3", "4", "199999"]


def test_a_folder_saved_by_hugging_face(tmp_path):
    datasets = pytest.importorskip("datasets")
    rows = {"ids": [[number] * number for number in range(9)]}
    datasets.DatasetDict(train=datasets.Dataset.from_dict(rows)).save_to_disk(tmp_path, num_shards={"train": 2})
    datasets.load_from_disk(tmp_path / "train").map(lambda row: {"ids": [0]})
    assert list(tmp_path.glob("train/cache-*.arrow"))
    assert pa.table(sheaf.Dataset(tmp_path / "train")).to_pydict() == rows
    with pytest.raises(ValueError, match="one split"):
        sheaf.Dataset(tmp_path)
    next(tmp_path.glob("train/data-00001*")).unlink()
    with pytest.raises(FileNotFoundError, match="data-00001"):
        sheaf.Dataset(tmp_path / "train")


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.arrows", "a.csv", "a.jsonl"])
def test_an_empty_file_is_named(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(sheaf.SheafError, match=name):
        sheaf.Dataset(tmp_path / name)


@pytest.mark.parametrize("writer", [*WRITERS, pq.ParquetWriter])
def test_a_file_that_is_truncated_is_named(tmp_path, writer):
    table = pa.table({"x": np.arange(1000)})
    with writer(tmp_path / "whole", table.schema) as file:
        file.write_table(table)
    whole = (tmp_path / "whole").read_bytes()
    for length in [7, 100, len(whole) // 2, len(whole) - 9]:
        (tmp_path / "cut").write_bytes(whole[:length])
        with pytest.raises(sheaf.SheafError, match="/cut"):
            sheaf.Dataset(tmp_path / "cut")


def test_damage_in_a_later_row_group_is_named_when_it_is_read(tmp_path):
    path = tmp_path / "damaged.parquet"
    pq.write_table(pa.table({"x": np.arange(2000)}), path, row_group_size=1000, use_dictionary=False)
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(1).column(0).data_page_offset)
        file.write(b"\xff" * 64)
    data = sheaf.Dataset(path)
    assert len(data) == 2000
    with pytest.raises(sheaf.SheafError, match=r"damaged\.parquet"):
        data.stats()


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_mutated_file_gives_valid_rows_or_an_error_that_names_it(tmp_path, writer, compression):
    whole = save(tmp_path / "whole.arrow", every_layout(), writer, compression=compression).read_bytes()
    draw, rejected = random.Random(0), 0
    for _ in range(400):
        mutated = bytearray(whole)
        mutated[draw.randrange(len(whole))] = draw.choice([0, 1, 0x7F, 0xFF, draw.randrange(256)])
        (tmp_path / "mutated.arrow").write_bytes(mutated)
        try:
            data = sheaf.Dataset(tmp_path / "mutated.arrow")
            assert sum(len(batch) for batch in pa.RecordBatchReader.from_stream(data)) == len(data)
        except (sheaf.SheafError, pa.ArrowException, OSError) as error:
            # A damaged name or extension type may be found out only on its way to pyarrow.
            assert re.search(r"mutated\.arrow|serialized|not allowed in name", str(error))
            rejected += 1
    assert rejected > 40


def long_stream(batches):
    schema = pa.schema({"n": pa.int64(), "tag": pa.dictionary(pa.int32(), pa.string())})
    rows = 1 << 18
    for number in range(batches):
        tags = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [str(number)])
        yield pa.record_batch([np.arange(number * rows, (number + 1) * rows), tags], schema)


def test_a_long_stream_is_rewritten_and_leaves_nothing_behind(tmp_path):
    reader = pa.RecordBatchReader.from_batches(next(long_stream(1)).schema, long_stream(12))
    before = pa.total_allocated_bytes()
    data = sheaf.Dataset(reader, cache=tmp_path)
    assert pa.total_allocated_bytes() == before
    found = pa.table(data)
    assert np.array_equal(found["n"], np.arange(12 << 18))
    assert found["tag"].unique().to_pylist() == [str(number) for number in range(12)]
    assert not list(tmp_path.iterdir())


def test_a_stream_that_fails_is_an_error():
    def failing():
        yield from long_stream(1)
        raise RuntimeError("the query failed")

    with pytest.raises(sheaf.SheafError, match="the query failed"):
        sheaf.Dataset(pa.RecordBatchReader.from_batches(next(long_stream(1)).schema, failing()))


def test_an_invalid_array_is_rejected():
    offsets, text = pa.py_buffer(np.array([0, 2], np.int32)), pa.py_buffer(b"\xff\xfe")
    with pytest.raises(sheaf.SheafError, match=r"'x'.*not valid"):
        sheaf.Dataset(pa.table({"x": pa.Array.from_buffers(pa.string(), 1, [None, offsets, text])}))


def test_large_text_is_cached_until_it_changes(tmp_path):
    def write(name, first):
        lines = (json.dumps({"n": first + row, "text": "x" * 200_000}) for row in range(85))
        (tmp_path / name).write_text("\n".join(lines))

    def numbers():
        return pa.table(sheaf.Dataset(tmp_path, cache=tmp_path / "cache", columns=["n"]))["n"].to_pylist()

    write("a.jsonl", 0)
    write("b.jsonl", 85)
    assert numbers() == list(range(170))
    [entry] = (tmp_path / "cache").iterdir()
    written = entry.stat()
    assert numbers() == list(range(170))
    assert entry.stat().st_ino == written.st_ino

    os.truncate(entry, written.st_size // 2)
    assert numbers() == list(range(170))
    assert entry.stat().st_size == written.st_size

    write("b.jsonl", 86)
    assert numbers() == [*range(85), *range(86, 171)]


def test_each_batch_of_a_stream_uses_its_own_extended_or_replaced_dictionaries(tmp_path):
    def column(entries):
        return pa.DictionaryArray.from_arrays([len(entries) - 1, 0], list(entries))

    versions = [("a", "p"), ("ab", "pq"), ("c", "pqr"), ("cd", "s"), ("cde", "st")]
    table = pa.concat_tables(pa.table({"x": column(x), "y": column(y)}) for x, y in versions)
    path = save(tmp_path / "a.arrows", table, pa.ipc.new_stream, emit_dictionary_deltas=True)
    assert sheaf.Dataset(path)[:] == table.to_pydict()


def test_replaced_dictionaries_that_are_too_large_to_keep_are_read_again(tmp_path):
    def column(entries):
        return pa.DictionaryArray.from_arrays([len(entries) - 1, 0], [entry * 300_000 for entry in entries])

    versions = ["a", "ab", "c", "cd", "e", "ef", "efg", "h", "i"]
    table = pa.concat_tables(pa.table({"x": column(entries)}) for entries in versions)
    path = save(tmp_path / "a.arrows", table, pa.ipc.new_stream, emit_dictionary_deltas=True)
    assert sheaf.Dataset(path)[:] == table.to_pydict()


def test_the_values_of_a_dictionary_may_use_another_dictionary(tmp_path):
    def column(entries):
        inner = pa.ListArray.from_arrays([0, 1, len(entries)], pa.array(list(entries)).dictionary_encode())
        return pa.DictionaryArray.from_arrays([1, 0], inner)

    table = pa.concat_tables(pa.table({"x": column(entries)}) for entries in ["ab", "abc", "de"])
    path = save(tmp_path / "a.arrows", table, pa.ipc.new_stream, emit_dictionary_deltas=True)
    assert pa.table(sheaf.Dataset(path)).to_pydict() == table.to_pydict()
