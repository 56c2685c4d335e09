"""`write`, and `file_column=`."""

import datetime
import decimal
import os
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from paths import DATA
from programs import run
from sheaf import Dataset


def test_every_kind_of_column_comes_back(tmp_path):
    times = np.array(["2024-01-01T10", "1969-12-31T23"], "M8[s]")
    table = pa.table(
        {
            "text": ["é", None],
            "half": np.array([0.5, np.nan], np.float16),
            "big": np.array([0, 2**64 - 1], np.uint64),
            "seconds": times,
            "zoned": pa.array(times).cast(pa.timestamp("ns", "Asia/Tokyo")),
            "date": [datetime.date(2024, 1, 2), None],
            "span": np.array([1, 2], "m8[ms]"),
            "price": [decimal.Decimal("1.25"), None],
            "nothing": [None, None],
            "nested": [{"a": [1, None], "b": {"c": b"x"}}, None],
            "vector": pa.array([[1.0, 2.0], None], pa.list_(pa.float32(), 2)),
            "pairs": pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int32())),
            "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12).reshape(2, 3, 2)),
        }
    )
    data = Dataset(table)
    for own in (data, data.head(0)):
        own.write(tmp_path / "new" / "a.parquet")
        again = Dataset(tmp_path / "new" / "a.parquet")
        assert again.spec == data.spec and repr(pa.table(again).to_pylist()) == repr(pa.table(own).to_pylist())
        assert pq.read_table(tmp_path / "new" / "a.parquet")["text"].to_pylist() == ["é", None][: len(own)]


def test_times_in_seconds_are_times_for_other_tools(tmp_path):
    times = pa.array([0, 86_401, None], pa.timestamp("s"))
    lists = pa.array([[1], [], None], pa.list_(pa.timestamp("s", "Asia/Tokyo")))
    table = pa.table({"time": times, "times": lists, "clock": pa.array([1, 2, None], pa.time32("s"))})
    Dataset(table).write(tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == table.to_pylist()
    again = Dataset(tmp_path / "a.parquet")
    assert again.spec == Dataset(table).spec and pa.table(again) == table
    assert len(again.filter("time = '1970-01-02 00:00:01'")) == 1


def test_only_numbers_with_few_values_get_a_dictionary(tmp_path):
    Dataset({"id": np.arange(5000), "stars": np.arange(5000) % 10 / 2}).write(tmp_path / "a.parquet")
    group = pq.read_metadata(tmp_path / "a.parquet").row_group(0)
    assert [group.column(at).has_dictionary_page for at in range(2)] == [False, True]


def test_columns_keep_their_meaning(tmp_path):
    rows = {"city": ["Oslo", "Rome", "Oslo"], "plan": list("abc"), "a": [1, 2, 6], "b": [0, 0, 3]}
    data = Dataset(rows | {"text": ["a b c d", "a", "b"]}).tokenize("text", DATA / "tokenizer", into="labels")
    data = data.encode(["city", "plan"], sheaf.Vocabulary(unknown=0)).stack("codes", "plan", "int64")
    data = data.stack("x", ["a", "b"]).scale("x")
    data.write(tmp_path / "a.parquet")
    again = pickle.loads(pickle.dumps(Dataset(tmp_path / "a.parquet")))
    np.testing.assert_equal(again[:], data[:])
    assert -100 in again[:]["labels"] and again.vocabulary == data.vocabulary and len(again.vocabulary) == 2
    assert again.stats("x")["x"]["columns"] == ["a", "b"] and len(again.filter("length(labels) > 0")) == 3
    np.testing.assert_allclose(again.preparation.invert("x", again[:]["x"]), [[1, 0], [2, 0], [6, 3]], atol=1e-5)
    assert list(Dataset(tmp_path / "a.parquet", columns="city").vocabulary) == ["city"]
    again.compute({"city": "7"}).write(tmp_path / "b.parquet")
    assert list(Dataset(tmp_path / "b.parquet").vocabulary) == ["plan"]


def test_files_with_different_vocabularies_are_not_mixed(tmp_path):
    for name in "ab":
        Dataset({"city": [name], "n": [1]}).encode("city").write(tmp_path / f"{name}.parquet")
    assert Dataset(tmp_path).drop("city")[:]["n"].tolist() == [1, 1]
    with pytest.raises(ValueError, match=r"b.parquet, column 'city'.*another vocabulary"):
        Dataset(tmp_path)[:]


def test_a_column_that_the_first_file_lacks_keeps_its_vocabulary(tmp_path):
    for name in "ab":
        Dataset({name: ["u", "v"]}).encode(name).write(tmp_path / f"{name}.parquet")
    assert sorted(Dataset(tmp_path, missing="null").vocabulary) == ["a", "b"]


def test_a_failure_leaves_what_was_there(tmp_path):
    (tmp_path / "a.parquet").write_text("old")
    data = Dataset({"x": np.arange(600_000)}).compute({"y": "1 // (x - 599999)"})
    for name in ("a.parquet", "b.parquet"):
        with pytest.raises(sheaf.SheafError, match="divides by zero"):
            data.write(tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_file_that_is_read_is_never_overwritten(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    pq.write_table(pa.table({"x": [1], "y": [2]}), tmp_path / "data" / "a.parquet")
    (tmp_path / "link").symlink_to(tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    for data in (Dataset("data").filter("x > 1"), Dataset({"x": [1]}).join("link/a.parquet", on="x")):
        for path in ("data/a.parquet", tmp_path / "link" / "a.parquet", "data/../data/a.parquet"):
            with pytest.raises(ValueError, match="overwrite a file that this dataset reads"):
                data.write(path)
    (tmp_path / "a.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    with pytest.raises(ValueError, match="a file that is not Parquet"):
        Dataset({"x": [1]}).write("a.h5")
    for path, message in [("data", "a folder"), ("a.csv", "another format"), ("s3://bucket/a.parquet", "local path")]:
        with pytest.raises(ValueError, match=message):
            Dataset({"x": [1]}).write(path)


def test_a_file_column_makes_a_series_of_each_file(tmp_path):
    for name, text in {"a/1.csv": "5\n6", "a/2.csv": "", "b/1.csv": "7"}.items():
        (tmp_path / "stays" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "stays" / name).write_text(f"pulse\n{text}")
    stays = Dataset(tmp_path / "stays", file_column="stay", columns=["pulse"], group_by="stay")
    expected = {"pulse": [[5, 6], [7]], "stay": ["a/1.csv", "b/1.csv"]}
    assert pa.table(stays).to_pydict() == pa.table(pickle.loads(pickle.dumps(stays))).to_pydict() == expected
    assert Dataset(tmp_path / "stays/b/1.csv", file_column="stay")[:]["stay"] == ["1.csv"]
    run(f"write {tmp_path}/stays --file-column stay --where pulse>5 --out {tmp_path}/a.parquet")
    assert pq.read_table(tmp_path / "a.parquet").to_pydict() == {"pulse": [6, 7], "stay": expected["stay"]}
    for source, name in [(tmp_path / "stays", "pulse"), ({"x": [1]}, "stay"), (stays, "file")]:
        with pytest.raises(ValueError, match="file_column"):
            Dataset(source, file_column=name)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe.parquet")
    with pytest.raises(ValueError, match="a device, a pipe or a socket"):
        Dataset({"x": [1]}).write(tmp_path / "pipe.parquet")
    assert (tmp_path / "pipe.parquet").is_fifo()


def test_a_concat_has_a_scale_only_if_its_datasets_share_it(tmp_path):
    def written(data, name):
        data.write(tmp_path / name)
        return Dataset(tmp_path / name)

    small, large = (Dataset({"x": values}).scale("x") for values in ([0.0, 2.0], [100.0, 300.0]))
    apart = written(sheaf.concat([small, large]), "apart.parquet")
    assert apart.preparation.invert("x", np.array([-1.0, 1.0])).tolist() == [-1, 1]
    halves = sheaf.concat([written(large.take([row]), f"{row}.parquet") for row in (0, 1)])
    for data in (halves, written(halves, "together.parquet")):
        assert data.preparation.invert("x", data[:]["x"]).tolist() == [100, 300]


def test_the_codes_of_huge_ids_are_decoded_after_writing(tmp_path):
    Dataset({"id": np.array([1, 2**63 + 5], np.uint64)}).encode("id").write(tmp_path / "a.parquet")
    assert Dataset(tmp_path / "a.parquet").filter(f"id = {2**63 + 5}")[:]["id"].tolist() == [1]


def sizes(*names):
    ordered = pa.DictionaryArray.from_arrays([2, 0, 1, None], list(names), ordered=True)
    return Dataset(pa.table({"id": range(4), "size": ordered, "box": pa.StructArray.from_arrays([ordered], ["size"])}))


@pytest.mark.parametrize("names", [("low", "mid", "high", "unused"), (5, 3, 9, 1)])
def test_an_ordered_categorical_keeps_its_order_in_a_file_and_in_a_pickle(names, tmp_path):
    data = sizes(*names)
    data.write(tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet")["size"].to_pylist() == [names[2], names[0], names[1], None]
    Dataset(tmp_path / "a.parquet").encode("size").write(tmp_path / "coded.parquet")
    for copy in (
        Dataset(tmp_path / "a.parquet"),
        Dataset(tmp_path / "coded.parquet"),
        pickle.loads(pickle.dumps(data)),
    ):
        assert not copy.schema.field("size").metadata
        for column in ("size", "box.size"):
            assert copy.filter(f"{column} > {names[0]!r}")[:]["id"].tolist() == [0, 2]
            assert copy.filter(f"{column} < {names[3]!r}")[:]["id"].tolist() == [0, 1, 2]
        assert Dataset(copy.head(3), order_by="box.size")[:]["id"].tolist() == [[1, 2, 0]]


def test_written_categories_are_merged_across_files_and_kept_in_series(tmp_path):
    sizes("low", "mid", "high").write(tmp_path / "parts" / "a.parquet")
    sizes("mid", "high", "extra").write(tmp_path / "parts" / "b.parquet")
    assert Dataset(tmp_path / "parts").filter("size > 'mid'")[:]["size"] == ["high", "extra", "high"]
    Dataset(sizes("low", "mid", "high"), order_by="id").write(tmp_path / "series.parquet")
    above = Dataset(tmp_path / "series.parquet").compute({"above": "size > 'low'"})
    assert pa.table(above)["above"].to_pylist() == [[True, False, True, None]]
    sheaf.concat([sizes("a", "b", "c"), sizes("c", "b", "a")]).write(tmp_path / "unordered.parquet")
    assert Dataset(tmp_path / "unordered.parquet").filter("size > 'b'")[:]["size"] == ["c", "c"]
