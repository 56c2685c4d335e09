"""Each step by itself: what it gives, and what it rejects."""

import decimal
import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from sheaf import Dataset, Loader


def columns(data):
    return pa.table(data).to_pydict()


def test_a_wildcard_matches_in_the_schemas_order_unless_a_column_has_that_name():
    data = Dataset({"b_1": [1], "a": [2], "b_0": [3], "u": {"b_2": [4], "c": [5]}, "a*": [6]})
    assert list(columns(data.select("b_*"))) == ["b_1", "b_0"]
    assert columns(data.select(["a*", "u.b*"])) == {"a*": [6], "u": [{"b_2": 4}]}
    assert list(columns(data.drop(["*_*", "u"]))) == ["a", "a*"]
    assert Dataset(data, spec={"b*": sheaf.Spec((), "int8")})[:]["b_0"].dtype == "int8"


@pytest.mark.parametrize("index", [[3, 1, 1, -1], slice(1, 4), np.arange(5) % 2 == 0, [], range(4, 0, -1)], ids=str)
def test_take_is_numpys(index):
    assert columns(Dataset({"x": np.arange(5)}).take(index))["x"] == np.arange(5)[index].tolist()


def test_a_shuffled_take_that_is_streamed_is_rewritten_once(tmp_path):
    order = np.random.default_rng(0).integers(0, 20_000, 30_000)
    pq.write_table(pa.table({"x": np.arange(20_000)}), tmp_path / "a.parquet", row_group_size=3000)
    data = Dataset(tmp_path / "a.parquet", cache=tmp_path / "cache").take(order)
    assert np.array_equal(np.concatenate([batch["x"] for batch in Loader(data, 999, memory="64KiB")]), order)
    assert list((tmp_path / "cache").iterdir())


ITEMS = {"item": ["a", "b", "c"], "price": [1.5, 2.5, None], "tags": [[1], [], [2, 3]]}


def test_join_looks_keys_up_in_lists_and_repeats_the_other_keys():
    data = Dataset({"item": [["c", "a"], None, [], ["b"]]}).join(ITEMS, on="item")
    assert columns(data)["price"] == [[None, 1.5], None, [], [2.5]]
    assert columns(data)["tags"] == [[[2, 3], [1]], None, [], [[]]]
    prices = {"shop": np.array([1, 1, 2], np.int8), "item": ["a", "b", "a"], "price": [10, 11, 20]}
    both = Dataset({"shop": [2, 1], "item": [["a", "b"], ["b"]]}).join(prices, on=["shop", "item"], missing="null")
    assert columns(both)["price"] == [[20, None], [11]]


@pytest.mark.parametrize("coded", [(True, False), (False, True), (True, True)])
def test_join_matches_values_and_not_codes(coded):
    ours, theirs = ({"item": "auto"} if own else None for own in coded)
    other = Dataset({"item": [0, 1, 2, 7], "size": [10, 11, 12, 17]}, vocabulary=theirs)
    assert columns(Dataset({"item": [7, 1, 7]}, vocabulary=ours).join(other, on="item"))["size"] == [17, 11, 17]


@pytest.mark.parametrize(
    "keys", [[1.0, -0.0, 1.5, np.nan], [decimal.Decimal(text) for text in ("1.0", "0.0", "1.5")], [True, False]]
)
def test_an_encoded_key_matches_whole_numbers_of_any_type(keys):
    found = [0, 1]
    encoded = Dataset({"item": [1, 0], "code": found}).encode("item")
    plain = Dataset(pa.table({"item": keys, "row": range(len(keys))}))
    assert columns(encoded.join(plain, on="item"))["row"] == found
    assert columns(plain.join(encoded, on="item", missing="null"))["code"] == found + [None] * (len(keys) - 2)


@pytest.mark.parametrize(
    "keys",
    [
        pa.array([2**62 + 1, 7, 2**64 - 1, 2**62], pa.uint64()),
        pa.array([2**62 + 1, 7, 2**64 - 1, 2**62], pa.decimal128(38, 0)),
        pa.array([2**62 + 1, 7, decimal.Decimal("-1.5"), 2**62], pa.decimal128(38, 19)),
    ],
)
def test_uint64_and_decimal_keys_are_joined_exactly_with_int64(keys):
    wide = Dataset(pa.table({"id": keys, "row": range(4)}))
    signed = Dataset({"id": [7, -1, 2**62 + 1], "position": range(3)})
    assert columns(signed.join(wide, on="id", missing="null"))["row"] == [1, None, 0]
    assert columns(wide.join(signed, on="id", missing="null"))["position"] == [2, 0, None, None]
    with pytest.raises(TypeError, match="one type with spec="):
        signed.join(wide, on=[], as_of="id")


def test_an_encoded_key_of_text_is_not_joined_with_numbers():
    text = Dataset({"item": ["1"]})
    numbers = Dataset({"item": [1], "size": [2]})
    for ours, theirs in [(text.encode("item"), numbers), (text, numbers.encode("item"))]:
        with pytest.raises(TypeError, match="cannot match str with the other dataset's int64"):
            ours.join(theirs, on="item", missing="null")


def test_class_labels_are_joined_with_encoded_text_by_name():
    info = {"info": {"features": {"item": {"_type": "ClassLabel", "names": ["tea", "jam"]}}}}
    labelled = Dataset(pa.table({"item": [0, 1]}, metadata={"huggingface": json.dumps(info)}))
    other = Dataset({"item": ["jam", "tea"], "size": [1, 2]}).encode("item")
    assert columns(labelled.join(other, on="item"))["size"] == [2, 1]


def test_a_key_that_comes_twice_is_named(tmp_path):
    (tmp_path / "items.csv").write_text("item,size\na,1\nb,2\na,3\n")
    with pytest.raises(ValueError, match=r"items\.csv, column 'item', row 2: .*item=a comes again"):
        Dataset({"item": ["b"]}).join(tmp_path / "items.csv", on="item")[:]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_stack_is_numpys_column_stack(dtype):
    rng = np.random.default_rng(0)
    numbers = {f"n{at}": rng.integers(0, 99, 3000).astype(["int8", "float32", "float64"][at % 3]) for at in range(19)}
    nulls, vector = rng.random(3000) < 0.1, rng.integers(0, 9, (3000, 3))
    table = {"id": np.arange(3000), **numbers, "v": vector, "flag": nulls, "gaps": pa.array(vector[:, 0], mask=nulls)}
    batch = Dataset(table).stack("x", ["v", "n*", "gaps", "flag"], dtype).take(slice(5, None))[:]
    expected = np.column_stack([vector, *numbers.values(), np.where(nulls, np.nan, vector[:, 0]), nulls])[5:]
    assert list(batch) == ["id", "x"] and batch["x"].dtype == dtype
    np.testing.assert_array_equal(batch["x"], expected)


def test_stack_makes_lists_of_vectors():
    data = Dataset({"a": [[1, 2], []], "b": [[0.5, None], []], "level": [7, 8]}).stack("x", ["a", "b", "level"])
    np.testing.assert_array_equal(data[:1]["x"], [[[1, 0.5, 7], [2, np.nan, 7]]])
    with pytest.raises(ValueError, match="column 'b', row 1: expected 1 items as in 'a', found 2"):
        Dataset({"a": [[1], [2]], "b": [[1], [2, 3]]}).stack("x", ["a", "b"])[:]
    with pytest.raises(ValueError, match=r"column 'a', row 1: .* found 300"):
        Dataset({"a": [1, 300]}).stack("x", "a", "int8")[:]


@pytest.mark.parametrize("memory", ["2GiB", "2KiB"])
@pytest.mark.parametrize("method", ["standard", "range", "quantile"])
def test_scale_is_numpys(method, memory):
    x = np.random.default_rng(0).normal([1e9, 0, 0], [3, 1e-4, 0], (400, 3))
    x[::9, 0] = np.nan
    train, test = Dataset({"x": x}).take(range(300)), Dataset({"x": x}).take(range(300, 400))
    low, high = np.nanquantile(x[:300], [0.01, 0.99] if method == "quantile" else [0, 1], axis=0)
    centre, reach = ((low + high) / 2, (high - low) / 2)
    if method == "standard":
        centre, reach = np.nanmean(x[:300], 0), np.nanstd(x[:300], 0)
    expected = np.nan_to_num((x - centre) / np.where(reach > 0, reach, np.inf), nan=-5)
    stats = train.stats(quantiles=[0.5, 0.99, 0.01])
    parts = [train.scale("x", method=method, fill=-5), test.scale("x", stats, method, fill=-5)]
    found = np.concatenate([batch["x"] for part in parts for batch in Loader(part, 64, memory=memory)])
    assert found.dtype == "float32"
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert np.array_equal(found[:300], train.scale("x", stats, method, fill=-5)[:]["x"])


def test_scale_keeps_nulls_and_takes_statistics_from_json():
    data = Dataset({"x": [[1, None], [3]]})
    stats = json.loads(json.dumps(data.stats(), default=np.generic.item))
    assert columns(data.scale("x", stats))["x"] == [[-1, None], [1]]
    assert columns(data.scale("x", fill=9))["x"] == [[-1, 9], [1]]


DATA = {"n": [1, 2], "f": [0.5, np.inf], "word": ["a", "b"], "tags": [[1], [2]]}


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda data: data.select("wrod"), "did you mean 'word'"),
        (lambda data: data.drop("*"), "no column"),
        (lambda data: data.drop("n").filter("n > 1"), "names 'n', which is not a column"),
        (lambda data: data.take([2]), "out of"),
        (lambda data: data.take(1), "range"),
        (lambda data: data.number("n"), "column 'n'.*second column"),
        (lambda data: data.join({"n": [1], "f": [1]}, on="n"), "column 'f'.*second column"),
        (lambda data: data.join({"n": ["1"], "y": [1]}, on="n"), "column 'n'.*spec="),
        (lambda data: data.join({"m": [1], "y": [1]}, on="n"), "other dataset"),
        (lambda data: data.stack("x", ["n", "word"]), "column 'word'.*vocabulary"),
        (lambda data: data.stack("x", ["n", "f"], "int64"), "column 'f'.*float dtype"),
        (lambda data: data.stack("word", ["n"]), "column 'word'.*second column"),
        (lambda data: data.scale("word"), "column 'word'.*expects numbers"),
        (lambda data: data.scale("n", {"f": {"mean": 0, "std": 1}}), "column 'n'.*no statistics"),
        (lambda data: data.scale("n", {"n": {"mean": [0, 0], "std": [1, 1]}}), "column 'n'.*shape"),
        (lambda data: data.scale("n", data.stats("n", [0.25, 0.75]), "quantile"), r"quantiles=\[0.01, 0.99\]"),
        (lambda data: data.scale("f")[:], "column 'f'.*not finite"),
        (lambda data: data.weighted("word"), "column 'word'.*balanced"),
        (lambda data: data.balanced("tags"), "column 'tags'.*one value a row"),
        (lambda data: data.calendar("month"), "order_by="),
        (lambda data: Dataset(data, order_by="n").extend(1), "every="),
    ],
)
def test_a_step_that_cannot_apply_is_rejected(step, message):
    with pytest.raises(sheaf.SheafError, match=message):
        step(Dataset(DATA))


@pytest.mark.parametrize("memory", ["2GiB", "1KiB"])
def test_a_bad_row_names_its_file_and_row_through_a_chain(tmp_path, memory):
    for part in range(2):
        ids = np.arange(100 * part, 100 * part + 100)
        table = {"id": ids, "user": ids % 7, "t": -ids, "item": np.where(ids == 157, "z", "a")}
        pq.write_table(pa.table(table), tmp_path / f"{part}.parquet", row_group_size=30)
    events = sheaf.concat([Dataset(tmp_path).filter("id < 50"), Dataset(tmp_path).take(range(199, 49, -1))]).number()
    for data in (events, Dataset(events, group_by="user", order_by="t", columns=["user", "t", "item"]).drop("t")):
        with pytest.raises(ValueError, match="no row for item=z") as caught:
            list(Loader(data.join(ITEMS, on="item").drop("tags"), 4, shuffle=True, memory=memory))
        assert (caught.value.file, caught.value.column, caught.value.row) == (str(tmp_path / "1.parquet"), "item", 57)


def test_a_state_is_rejected_after_the_steps_change():
    data = Dataset({"x": np.arange(20.0), "y": np.arange(20) % 2})
    chains = [
        data,
        data.select("x"),
        data.filter("x > 1"),
        data.scale("x").filter("x > 1"),
        data.filter("x > 1").scale("x"),
        Dataset(data, columns={"x": "y"}).filter("x > 1"),
        data.scale("x", fill=0),
        data.take(range(20)),
        data.take(range(19, -1, -1)),
        data.join({"y": [0, 1], "z": [5, 6]}, on="y"),
        data.join({"y": [0, 1], "z": [5, 7]}, on="y"),
        data.weighted("x"),
        data.balanced("y"),
        data.split(0.5)[0],
        data.split(0.5, stratify="y")[0],
        sheaf.concat([data]),
    ]
    states = [Loader(chain, 4).state_dict() for chain in chains]
    assert len({json.dumps(state) for state in states}) == len(chains)
    assert [Loader(pickle.loads(pickle.dumps(chain)), 4).state_dict() for chain in chains] == states
    with pytest.raises(ValueError, match="differs in data"):
        Loader(chains[1], 4).load_state_dict(states[0])


def test_repr_shows_source_steps_rows_and_columns(tmp_path):
    pq.write_table(pa.table({"a": [1, 2, 3], "b\x1b": [1, 1, 1]}), tmp_path / "rows.parquet")
    shown = repr(Dataset(tmp_path).filter("a > 1").number("at"))
    assert "rows.parquet'.filter(\"a > 1\").number('at'): 2 rows, columns ['a', 'b\\u{1b}', 'at']" in shown


def test_columns_that_no_one_wants_are_not_read(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"id": np.arange(500), "x": np.arange(500.0), "w": ["a"] * 500}), path)
    chunk, contents = pq.read_metadata(path).row_group(0).column(1), bytearray(path.read_bytes())
    contents[chunk.dictionary_page_offset : chunk.dictionary_page_offset + 64] = b"\xff" * 64
    path.write_bytes(contents)
    data = Dataset(path, vocabulary={"w": "auto"}).scale("x").stack("v", "x").filter("id < 9").split(0.5)[0]
    assert len(data.drop("v")[:]["id"]) == 4
    with pytest.raises(sheaf.errors.DamagedFileError):
        data[:]


def test_a_hugging_face_dataset_is_a_source(tmp_path):
    import datasets

    features = datasets.Features({"id": datasets.Value("int64"), "label": datasets.ClassLabel(names=["no", "yes"])})
    in_memory = datasets.Dataset.from_dict({"id": range(50), "label": [0, 1] * 25}, features)
    in_memory.save_to_disk(tmp_path / "saved", num_shards=2)
    on_disk = datasets.load_from_disk(tmp_path / "saved")
    for source in (in_memory, on_disk, on_disk.shuffle(0), on_disk.select(range(5, 9)), on_disk.remove_columns("id")):
        data = Dataset(source)
        assert columns(pickle.loads(pickle.dumps(data))) == source[:]
        assert data.vocabulary == Dataset(source, vocabulary=data.vocabulary).vocabulary == {"label": ["no", "yes"]}
    with pytest.raises(TypeError, match="train"):
        Dataset(datasets.DatasetDict(train=in_memory))
