"""Codes for text and integer columns."""

import enum
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from paths import KEPT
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
    assert pa.table(train).to_pydict() == {"n": [0, 2], "tags": [[3, 1], [2, 3]], "id": [1, 0]}
    tags = pickle.loads(pickle.dumps(train.vocabulary["tags"]))
    assert pa.table(Dataset(columns, where="n = 1", vocabulary={"tags": tags}))["tags"].to_pylist() == [[1]]

    # Only the one with an unknown code is fitted on the training set.
    first, second = train.split(0.5)
    seen = sorted(filter(None, columns["tags"][first[0]["n"]]))
    assert first.vocabulary == second.vocabulary == {"tags": Vocabulary(seen, reserved=2, unknown=1), "id": [7, 2**63]}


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
        ({"d": "auto"}, TypeError, "for text or integers"),
        ({"s": [1]}, TypeError, "column 's'.*has 1, but"),
        ({"s": ["a", "a"]}, ValueError, "twice"),
        ({"s": {"a", "b"}}, TypeError, "in the order of their codes"),
        ({"s": "abc"}, ValueError, "'auto' or a list"),
        ({"s": [0.5]}, TypeError, "found 0.5"),
        ({"z": "auto"}, KeyError, "vocabulary names 'z'"),
    ],
)
def test_bad_vocabularies_are_rejected_on_opening(vocabulary, kind, message):
    with pytest.raises(kind, match=message) as raised:
        Dataset({"s": ["a"], "d": np.array(["2024-01-01"], "datetime64[D]")}, vocabulary=vocabulary)
    assert isinstance(raised.value, sheaf.SheafError)


def test_floats_have_codes_only_if_they_are_whole():
    whole = Dataset({"f": [7.0, None, 2.0]}, vocabulary={"f": "auto"})
    assert whole.vocabulary == {"f": [2, 7]} and pa.table(whole)["f"].to_pylist() == [1, None, 0]
    with pytest.raises(sheaf.errors.SheafTypeError, match=r"column 'f', row 1: .*for text or integers.*0\.5"):
        Dataset({"f": [7.0, 0.5]}, vocabulary={"f": "auto"})[:]
    with pytest.raises(sheaf.errors.SheafTypeError, match="column 'f', row 2: "):
        Dataset({"f": [[1.0, 2.0], [3.0], [4.0, 4.5]]}, vocabulary={"f": "auto"})[:]


def test_the_most_frequent_values_are_kept_and_the_others_are_hashed():
    words = ["c"] * 5 + ["e", "a", "d"] * 3 + ["b"] * 2 + ["f", None]
    vocabulary = Vocabulary(reserved=2, unknown=1, min_count=2, max_size=3, buckets=4)
    data = Dataset({"w": words}, vocabulary={"w": vocabulary})
    found, codes = data.vocabulary["w"], data[:]["w"].tolist()
    assert (found, found.counts, found.size) == (["a", "c", "d"], [3, 5, 3], 9)
    assert codes == found.encode(words) and codes[-1] == 1
    assert all(5 <= code < 9 for word, code in zip(words, codes, strict=True) if word in ("b", "e", "f"))
    assert found.decode(np.array([[0, 2], [4, 8]])) == [[None, "a"], ["d", None]]
    assert Dataset({"w": words}, vocabulary={"w": Vocabulary(unknown=9, min_count=3)}).vocabulary["w"] == list("acde")


def test_buckets_follow_the_published_hash():
    """XXH64 of no bytes and of "a", with the seed 0."""
    assert Vocabulary([], buckets=1000).encode(["", "a"]) == [0xEF46DB3751D8E999 % 1000, 0xD24EC4F1A98C6E5B % 1000]


def test_json_gives_the_same_vocabulary_back():
    found = Dataset({"id": np.array([2**63, 5, 5], np.uint64)}, vocabulary={"id": Vocabulary(buckets=2)}).vocabulary[
        "id"
    ]
    again = Vocabulary.from_json(found.to_json())
    assert (again, again.counts) == (found, [2, 1])
    with pytest.raises(ValueError, match="later release"):
        Vocabulary.from_json(found.to_json().replace('"format_version":1', '"format_version":2'))


def test_a_vocabulary_of_format_1_opens():
    kept = Vocabulary.from_json((KEPT / "vocabulary-v1.json").read_text())
    assert (kept, kept.counts) == (Vocabulary(["a", "é"], reserved=2, unknown=1, buckets=1000), [3, 1])
    assert kept.encode(["é", None, ""]) == [3, 1, 4 + 0xEF46DB3751D8E999 % 1000]


def test_vocabularies_stay_through_steps():
    data = Dataset({"c1": ["b", "a"], "c2": ["x", "y"], "n": [0.5, 1.5]}, vocabulary={"*": "auto"})
    stacked = data.stack("codes", "c*", dtype="int64").scale("n").filter("n > 0")
    assert stacked.vocabulary == {"c1": ["a", "b"], "c2": ["x", "y"]} and stacked[0]["codes"].tolist() == [0, 1]
    assert Dataset(data, columns={"letter": "c1"}).vocabulary == {"letter": ["a", "b"]}
    assert Dataset(data, vocabulary=data.vocabulary)[:]["c1"].tolist() == [1, 0]


def test_a_filter_compares_the_values_of_codes():
    data = sheaf.Dataset({"grade": [1, 2, 2], "sex": ["f", "m", "m"]}, vocabulary={"*": "auto"})
    for condition in ("grade = 1", "sex = 'f'", "sex = 0"):
        assert pa.table(data.filter(condition)).to_pydict() == {"grade": [0], "sex": [0]}
    assert pa.table(data.filter("grade = 2 AND sex = 'm'")).to_pydict() == {"grade": [1, 1], "sex": [1, 1]}
    with pytest.raises(ValueError, match=r"'grade'.*cannot be decoded.*where="):
        Dataset({"grade": [1, 2]}, vocabulary={"grade": Vocabulary([1], reserved=1, unknown=0)}).filter("grade = 2")


@pytest.mark.parametrize("unknown", [None, 0])
def test_hashed_codes_are_alike_however_the_text_is_stored_and_whatever_steps_come_between(tmp_path, unknown):
    words = [None if n % 7 == 0 else f"word {n % 50}" * (n % 5) for n in range(3000)]
    table = pa.table({"n": range(3000), "word": words, "m": range(3000)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=700)
    vocabulary = sheaf.Vocabulary([], reserved=1, unknown=unknown, buckets=1000)
    expected = [unknown if word is None else vocabulary.encode([word])[0] for word in words]
    large = table.set_column(1, "word", table["word"].cast(pa.large_string()))
    for source in (table, large, tmp_path / "a.parquet"):
        data = sheaf.Dataset(source).compute({"n": "-n"}).stack("x", "m").encode("word", vocabulary)
        found = pa.table(data).to_pydict()
        assert found == {"n": [-n for n in range(3000)], "word": expected, "x": [[n] for n in range(3000)]}


def test_a_member_of_a_string_enum_is_its_value():
    colour = enum.Enum("Colour", {"RED": "red", "BLUE": "blue"}, type=str)
    assert Vocabulary(list(colour)).values == ["red", "blue"]
    assert Vocabulary(["blue", "red"], reserved=1, unknown=0).encode([colour.RED]) == [2]


def test_a_fitted_vocabulary_with_an_added_value_can_be_saved():
    vocabulary = Dataset({"a": ["x", "y"]}).encode("a").vocabulary["a"]
    vocabulary.values.append("z")
    assert Vocabulary.from_json(vocabulary.to_json()) == ["x", "y", "z"]
    data = Dataset({"a": ["z", "x"]}).encode("a", vocabulary)
    assert pickle.loads(pickle.dumps(data))[:]["a"].tolist() == [2, 0]
