"""Codes for text and integer columns."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from sheaf import Dataset, Vocabulary


def test_a_value_has_one_code_whatever_each_files_dictionary(tmp_path):
    for name, colours in [("a", ["red", "blue"]), ("b", ["blue", "green"])]:
        pq.write_table(pa.table({"colour": pa.array(colours).dictionary_encode()}), tmp_path / f"{name}.parquet")
    data = Dataset(tmp_path, vocabulary={"colour": Vocabulary()})
    assert pa.table(data)["colour"].to_pylist() == [2, 0, 0, 1]
    assert data.vocabulary == {"colour": Vocabulary(["blue", "green", "red"])} == {"colour": ["blue", "green", "red"]}


def test_auto_covers_the_rows_kept_and_can_be_given_to_other_data():
    columns = {"n": [0, 1, 2], "tags": [["b", None], ["z"], ["a", "b"]], "id": np.array([2**63, 5, 7], np.uint64)}
    train = Dataset(columns, where="n != 1", vocabulary={"tags": Vocabulary(reserved=2, unknown=1), "id": "auto"})
    assert pa.table(train).to_pydict() == {"n": [0, 2], "tags": [[3, None], [2, 3]], "id": [1, 0]}
    tags = pickle.loads(pickle.dumps(train.vocabulary["tags"]))
    assert pa.table(Dataset(columns, where="n = 1", vocabulary={"tags": tags}))["tags"].to_pylist() == [[1]]
    assert all(side.vocabulary == train.vocabulary for side in train.split(0.5))


def test_a_struct_covers_its_text_and_integers():
    data = Dataset({"u": {"a": ["y", "x"], "b": [9, 7], "c": [0.5, 1.5]}}, vocabulary={"u": "auto", "u.b": [9, 7]})
    assert pa.table(data)["u"].to_pylist() == [{"a": 1, "b": 0, "c": 0.5}, {"a": 0, "b": 1, "c": 1.5}]


def test_maps_and_what_nulls_hide():
    hidden = pa.ListArray.from_arrays([0, 1, 2], ["a", "hidden"], mask=pa.array([False, True]))
    counts = pa.array([[("b", 5)], [("a", 6)]], pa.map_(pa.string(), pa.int8()))
    data = Dataset(pa.table({"x": hidden, "m": counts}), vocabulary={"x": "auto", "m.key": "auto"})
    assert data.vocabulary == {"x": ["a"], "m.key": ["a", "b"]}
    assert pa.table(data).to_pydict() == {"x": [[0], None], "m": [[{"key": 1, "value": 5}], [{"key": 0, "value": 6}]]}


def test_groups_go_by_values_and_not_by_codes():
    columns = {"k": ["p", "q", "p"], "t": [2, 0, 1], "x": ["b", "a", "c"]}
    vocabulary = {"k": Vocabulary([], unknown=0), "t": [2, 1, 0], "x": "auto"}
    data = Dataset(columns, group_by="k", order_by="t", vocabulary=vocabulary)
    assert pa.table(data).to_pydict() == {"k": [0, 0], "t": [[1, 0], [2]], "x": [[2, 1], [0]]}


def test_an_unknown_value_is_named_at_its_own_row(tmp_path):
    pq.write_table(pa.table({"k": [1, 2, 1], "tags": [["a"], [], ["a", "b"]]}), tmp_path / "rows.parquet")
    with pytest.raises(ValueError, match=r"rows\.parquet, column 'tags', row 2: .*found 'b'; unknown="):
        Dataset(tmp_path, group_by="k", vocabulary={"tags": ["a"]}).stats()


@pytest.mark.parametrize(
    ("vocabulary", "kind", "message"),
    [
        ({"f": "auto"}, TypeError, "for text or integers"),
        ({"s": [1]}, TypeError, "column 's'.*has 1, but"),
        ({"s": ["a", "a"]}, ValueError, "twice"),
        ({"s": {"a", "b"}}, TypeError, "in the order of their codes"),
        ({"s": "abc"}, ValueError, "'auto' or a list"),
        ({"s": [0.5]}, TypeError, "found 0.5"),
        ({"z": "auto"}, KeyError, "vocabulary names 'z'"),
    ],
)
def test_bad_vocabularies_are_refused_on_opening(vocabulary, kind, message):
    with pytest.raises(kind, match=message) as raised:
        Dataset({"s": ["a"], "f": [0.5]}, vocabulary=vocabulary)
    assert isinstance(raised.value, sheaf.SheafError)
