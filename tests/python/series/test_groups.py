"""`group_by`, `order_by` and `static`, against a naive model."""

import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from sheaf import Dataset


def model(rows, keys, order=(), static=()):
    groups = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    ordered = [sorted(group, key=lambda row: [row[name] for name in order]) for group in groups.values()]
    scalars = [*keys, *static]
    return [
        {name: group[0][name] if name in scalars else [row[name] for row in group] for name in group[0]}
        for group in ordered
    ]


def write(folder, table, cuts, row_group_size):
    for part, (start, end) in enumerate(zip([0, *cuts], [*cuts, len(table)], strict=True)):
        pq.write_table(table[start:end], folder / f"{part}.parquet", row_group_size=row_group_size)


@pytest.mark.parametrize("seed", range(30))
def test_groups_equal_the_model(tmp_path, seed):
    rng = random.Random(seed)
    keys = rng.sample([(store, item) for store in (3, 1, None) for item in ("b", "a", "", None)], rng.randint(1, 12))
    rows = [
        {
            "store": store,
            "item": item,
            "about": [str(store), item],
            "t": step if seed % 2 else rng.randint(0, 4),
            "u": rng.choice([0.5, -1.0]),
            "x": rng.choice([None, [], [rng.random(), None]]),
            "s": rng.choice([None, {"flag": rng.random() < 0.5, "name": str(step)}]),
        }
        for store, item in keys
        for step in range(rng.choice([1, 2, 5, 20]))
    ]
    if seed % 3 == 0:
        rng.shuffle(rows)
    write(tmp_path, pa.Table.from_pylist(rows), sorted(rng.choices(range(len(rows)), k=2)), rng.choice([1, 3, 100]))
    order, where = rng.choice([[], ["t"], ["u", "t"]]), rng.choice([None, "t != 1"])
    options = {"order_by": order, "duplicates": "keep" if order else None}
    data = Dataset(tmp_path, where=where, group_by=["store", "item"], static="about", **options)
    expected = model([row for row in rows if not where or row["t"] != 1], ["store", "item"], order, ["about"])
    assert len(data) == len(expected)
    assert pa.table(data).to_pylist() == expected
    if len(expected) == 1:
        with pytest.raises(ValueError, match="first dataset empty, since len is 1"):
            len(data.split(0.5, seed)[0])
    else:
        first, second = (pa.table(side).to_pylist() for side in data.split(0.5, seed))
        assert sorted(first + second, key=expected.index) == expected


def test_contiguous_sorted_groups_are_not_copied():
    x = np.arange(6.0)
    flat = Dataset({"k": [5, 5, 5, 2, 2, 9], "t": [0, 1, 2, 0, 1, 0], "x": x})
    table = pa.table(Dataset(flat, group_by="k", order_by="t"))
    assert table["x"].to_pylist() == [[0, 1, 2], [3, 4], [5]]
    assert table["x"].chunk(0).values.buffers()[1].address == pa.table(flat)["x"].chunk(0).buffers()[1].address


@pytest.mark.parametrize(("cuts", "row_group_size"), [([], 200_000), ([], 7_000), ([90_001], 50_000)])
def test_one_long_episode(tmp_path, cuts, row_group_size):
    frames = np.arange(200_000)
    write(tmp_path, pa.table({"episode": frames * 0, "frame": frames}), cuts, row_group_size)
    [episode] = pa.table(Dataset(tmp_path, group_by="episode", order_by="frame"))["frame"]
    np.testing.assert_array_equal(episode.values, frames)


def test_a_key_may_be_a_field_of_a_struct():
    rows = [{"meta": {"id": 1, "t": 2}}, {"meta": None}, {"meta": {"id": 1, "t": 1}}]
    data = Dataset(pa.Table.from_pylist(rows), group_by="meta.id")
    assert pa.table(data)["meta"].to_pylist() == [{"id": 1, "t": [2, 1]}, {"id": None, "t": [None]}]


def test_equal_floats_are_one_key():
    data = Dataset({"k": [0.0, -0.0, float("nan"), -float("nan")], "x": range(4)}, group_by="k")
    assert pa.table(data)["x"].to_pylist() == [[0, 1], [2, 3]]


def test_a_tuple_of_columns_is_several_keys():
    assert len(Dataset({"a": [1, 1, 2], "b": [1, 2, 2]}, group_by=("a", "b"))) == 3


def test_spec_applies_before_grouping():
    data = Dataset({"k": [1, 1], "x": [[1, 2], [3, 4]]}, spec={"x": sheaf.Spec((2,))}, group_by="k")
    assert data.spec == {"k": sheaf.Spec((), "int64"), "x": sheaf.Spec((None, 2), "float32")}


@pytest.mark.parametrize("keys", [[1, 1, 1, 2, 2, 2], [1, 1, 2, 2, 1, 2]])
@pytest.mark.parametrize("row_group_size", [1, 10])
def test_a_static_column_that_varies_is_named(tmp_path, keys, row_group_size):
    write(tmp_path, pa.table({"k": keys, "city": ["Oslo"] * 5 + ["Rome"]}), [2], row_group_size)
    with pytest.raises(ValueError, match=r"1\.parquet, column 'city', row 3: .* k=2 has city=Oslo and city=Rome"):
        len(Dataset(tmp_path, group_by="k", static="city"))


@pytest.mark.parametrize(("missing", "name"), [(None, "null"), (float("nan"), "NaN")])
def test_a_row_with_no_place_in_the_order_is_named(missing, name):
    with pytest.raises(ValueError, match=f"column 't', row 1: .*found {name}"):
        len(Dataset({"k": [1, 1], "t": [0.5, missing]}, group_by="k", order_by="t"))


@pytest.mark.parametrize(
    "ordered",
    [
        ["-3", "2", "10"],
        ["2023-12-31", "2024-01-01 09:00:00", "2024-01-02"],
        ["1998 Q1", "1998 Q4", "2001 Q2"],
        ["frame_009", "frame_010"],
        ["09:30", "10:15"],
        ["apple", "kiwi fruit", "pear"],
    ],
)
def test_text_sorts_as_what_it_means(ordered):
    data = Dataset({"k": [1] * len(ordered), "t": ordered[::-1]}, group_by="k", order_by="t", vocabulary={"k": "auto"})
    assert pa.table(data).to_pylist() == [{"k": 0, "t": ordered}]


def test_text_with_offsets_sorts_by_the_instant():
    data = Dataset({"t": ["2024-01-01T06:00:00Z", "2024-01-01T09:00:00+05:00"]}, order_by="t")
    assert [str(time) for time in data[0]["t"].astype("datetime64[h]")] == ["2024-01-01T04", "2024-01-01T06"]


@pytest.mark.parametrize(
    "texts",
    [
        ["01.2024", "12.2023"],
        ["2024-01-09", "soon"],
        ["Monday", "Friday"],
        ["9.5", "10.5"],
        ["step9", "step10"],
        ["09:30 PM", "10:15 AM"],
    ],
)
@pytest.mark.parametrize("row_group_size", [1, 10])
def test_text_that_would_sort_wrongly_is_rejected(tmp_path, texts, row_group_size):
    write(tmp_path, pa.table({"k": [1, 1], "t": texts}), [], row_group_size)
    with pytest.raises(TypeError, match=r"0\.parquet, column 't', row .*would not sort"):
        len(Dataset(tmp_path, group_by="k", order_by="t"))


def test_no_rows_make_no_groups():
    data = Dataset({"k": [1], "x": [2]}, where="x > 2", group_by="k")
    assert (len(data), pa.table(data).num_rows) == (0, 0)


def test_a_group_that_is_out_of_order_only_between_files_is_sorted(tmp_path):
    write(tmp_path, pa.table({"k": [1, 1, 1, 1, 2], "t": [2, 3, 0, 1, 0]}), [2], 100)
    for _ in range(2):
        data = Dataset(tmp_path, group_by="k", order_by="t", cache=tmp_path / "_cache")
        assert pa.table(data)["t"].to_pylist() == [[0, 1, 2, 3], [0]]


def test_many_unsorted_groups_are_sorted_a_step_at_a_time():
    steps = np.arange(1_200_000)
    table = pa.table(Dataset({"k": steps // 1000, "t": -steps}, group_by="k", order_by="t"))
    assert table["k"].to_pylist() == list(range(1200))
    np.testing.assert_array_equal(table["t"].combine_chunks().values, -steps.reshape(-1, 1000)[:, ::-1].ravel())


@pytest.mark.parametrize("names", [["Jan", "Feb", "Mar"], ["early", "middle", "late"]], ids=["months", "words"])
def test_order_by_follows_an_ordered_categorical(tmp_path, names):
    when = pd.Categorical([names[2], names[0], names[1]], categories=names, ordered=True)
    frame = pd.DataFrame({"series": 0, "when": when, "x": [3, 1, 2]})
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (
        tmp_path / "a.parquet",
        frame,
        Dataset(frame, columns={"series": "series", "when": "when", "x": "x"}),
    ):
        found = pa.table(Dataset(source, group_by="series", order_by="when")).to_pylist()
        assert found == [{"series": 0, "when": names, "x": [1, 2, 3]}]
