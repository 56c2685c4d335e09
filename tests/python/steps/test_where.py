"""`where`, against DuckDB and against Python's own exact comparisons."""

import datetime
import decimal
import operator
import random

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from sheaf import Dataset

OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def kept(source, where):
    data = Dataset(source, columns=["id"], where=where)
    ids = pa.table(data)["id"].to_pylist()
    assert len(data) == len(ids)
    return ids


def both_ways(tmp_path, row_group_size=1, **columns):
    """The table in memory, and in a file whose statistics are used."""
    table = pa.table({"id": np.arange(len(next(iter(columns.values())))), **columns})
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=row_group_size)
    return table, tmp_path / "rows.parquet"


def draw_condition(rng, depth):
    if depth and rng.random() < 0.7:
        left, right = draw_condition(rng, depth - 1), draw_condition(rng, depth - 1)
        return rng.choice([f"({left} AND {right})", f"({left} or {right})", f"NOT ({left})", f"{left} AND {right}"])
    numbers, texts = ["0", "2", "-1", "2.5", "7", "1e1", "NULL"], ["'a'", "'bb'", "''", "'é'", "NULL"]
    columns, values = rng.choice(
        [
            (["n", "f", "s.x", "length(l)", "length(t)", '"a b"'], numbers),
            (["t"], texts),
            (["d"], ["'2024-01-03'", "DATE '2024-01-05'", "NULL"]),
        ]
    )
    column, negation, (a, b, c) = rng.choice(columns), rng.choice(["", "NOT"]), rng.choices(values, k=3)
    how = rng.choice([*OPERATORS, "<>", "=="])
    return rng.choice(
        [
            f"{column} {how} {a}",
            f"{a} {how} {column}",
            f"{column} {how} {rng.choice(columns)}",
            f"{column} {negation} IN ({a}, {b}, {c})",
            f"{column} {negation} BETWEEN {a} AND {b}",
            f"{column} IS {negation} NULL",
            f"{negation} flag",
        ]
    )


def test_random_conditions_keep_what_duckdb_keeps(tmp_path):
    rng = random.Random(0)

    def draw(*values):
        return [value for _ in range(20) for value in rng.choices(rng.sample([*values, None], 2), k=3)]

    table, path = both_ways(
        tmp_path,
        row_group_size=3,
        n=pa.array(draw(0, 2, 3, 7), pa.uint8()),
        f=pa.array(draw(-1.0, 2.5, 3.0, 10.0), pa.float32()),
        s=draw({"x": 2}, {"x": None}, {"x": -1}),
        l=draw([], [1, None], [1, 2, 3]),
        t=pa.array(draw("a", "bb", "éé", "é", "")).dictionary_encode(),
        d=draw(*(datetime.date(2024, 1, day) for day in (1, 3, 5, 9))),
        flag=draw(True, False),
        **{"a b": draw(decimal.Decimal("2.50"), decimal.Decimal("7.00"), decimal.Decimal("-1.25"))},
    )
    database = duckdb.connect()
    database.from_arrow(table).create("rows")
    for _ in range(300):
        where = draw_condition(rng, 3)
        expected = [row for (row,) in database.sql(f"SELECT id FROM rows WHERE {where} ORDER BY id").fetchall()]
        assert (kept(table, where), kept(path, where)) == (expected, expected), where


@pytest.mark.parametrize(
    ("values", "literals"),
    [
        (
            pa.array([-(2**63), 2**53, 2**53 + 1, 2**63 - 1]),
            ["9007199254740993", "9007199254740992.5", "1e300", "-1e19"],
        ),
        (pa.array([0, 2**63, 2**64 - 1], pa.uint64()), ["-1", "-0.5", "18446744073709551615", "18446744073709551616"]),
        (pa.array([-128, -1, 0, 127], pa.int8()), ["-128.5", "-0.5", "300", "127.0", "1e-400", "0e999"]),
        (pa.array([2.0**24, 2.0**24 + 2, float("inf")], pa.float32()), ["16777217", "1e300"]),
        (pa.array([-0.0, 0.0, float("nan"), 2.0**53]), ["0", "-0.0", "9007199254740993"]),
        (pa.array([decimal.Decimal("-9.99"), decimal.Decimal("0.10")]), ["0.1", "0.101", "-9.991", "100"]),
    ],
)
def test_numbers_compare_exactly(tmp_path, values, literals):
    def exact(value):
        return decimal.Decimal(value) if value == value else float("nan")

    for source in both_ways(tmp_path, x=values):
        for literal in literals:
            for sign, holds in OPERATORS.items():
                expected = [
                    row
                    for row, value in enumerate(values.to_pylist())
                    if (holds(exact(value), exact(literal)) if value == value else sign == "!=")
                ]
                assert kept(source, f"x {sign} {literal}") == expected, f"x {sign} {literal}"
            assert kept(source, f"x IN ({literal})") == kept(source, f"x = {literal}")


def test_an_integer_column_compares_exactly_with_a_float_column():
    table = pa.table({"id": [0, 1, 2], "n": [2**53 + 1, 2**53, 1], "f": [2.0**53, 2.0**53, float("nan")]})
    assert [kept(table, where) for where in ("n > f", "f = n", "n != f")] == [[0], [1], [0, 2]]


def test_a_fraction_means_the_value_that_a_narrow_float_stores_for_it():
    assert kept({"id": [0, 1], "x": np.array([0.1, 0.2], np.float32)}, "x <= 0.1") == [0]


def test_times_compare_with_text(tmp_path):
    hours = np.array(["1969-12-31T23", "2024-01-01T00", "2024-01-01T12"], "M8[s]")
    columns = {
        "timestamp": pa.array(hours).cast(pa.timestamp("ns")),
        "tokyo": pa.array(hours).cast(pa.timestamp("ms", "Asia/Tokyo")),
        "date": pa.array(hours.astype("M8[D]")),
        "time": pa.array([datetime.time(23), datetime.time(0), datetime.time(12)]),
    }
    for source in both_ways(tmp_path, **columns):
        assert kept(source, "timestamp >= '2024-01-01'") == [1, 2]
        assert kept(source, "timestamp < '9999-01-01' AND timestamp > '1000-01-01'") == [0, 1, 2]
        assert kept(source, "tokyo = '2024-01-01 09:00:00' OR tokyo = TIMESTAMP '2024-01-01T12:00:00Z'") == [1, 2]
        assert kept(source, "date < '1969-12-31 00:00:01'") == [0]
        assert kept(source, "date = timestamp") == [1]
        assert kept(source, "time > '11:30'") == [0, 2]


def test_any_name_can_be_used():
    table = pa.table({"id": [0, 1], "user": [{"end": 1}, {"end": 2}], "next.done": [True, False], "é/x": [1, 2]})
    assert [kept(table, where) for where in ("user.end = 2", "next.done", '"next.done"', '"é/x" = 2')] == [
        [1],
        [0],
        [0],
        [1],
    ]


def test_a_column_may_have_the_name_of_a_keyword():
    table = {"id": [0, 1], "end": [1, 5], "case": [2, 3], "like": [0, 1], "when": [0, 1]}
    for where in ("end > 3", "case IN (3)", "case - like * 3 < 1", "CASE WHEN when = 1 THEN end ELSE case END > 4"):
        assert kept(table, where) == [1], where


def test_row_groups_and_partitions_that_cannot_match_are_not_read(tmp_path):
    for year in (2023, 2024):
        path = tmp_path / f"year={year}" / "rows.parquet"
        path.parent.mkdir()
        pq.write_table(pa.table({"id": np.arange(300)}), path, row_group_size=100)
        with path.open("r+b") as file:
            for group in range(3 if year == 2023 else 1):
                file.seek(pq.read_metadata(path).row_group(group).column(0).dictionary_page_offset)
                file.write(b"\xff" * 64)
    assert kept(tmp_path, "year = 2024 AND (id IN (150, 151) OR NOT id < 298)") == [150, 151, 298, 299]
    assert kept(tmp_path, "year = 2000 + 24 AND id > 2 * 100 AND id % 50 = 0") == [250]
    with pytest.raises(sheaf.SheafError, match="year=2023"):
        len(Dataset(tmp_path, where="id = 150"))


@pytest.mark.parametrize("share", [0.001, 0.5, 0.999])
def test_many_rows(tmp_path, share):
    x = np.random.default_rng(0).random(300_000)
    x[100_000:150_000], x[200_000:230_000] = 0, 1
    for source in both_ways(tmp_path, row_group_size=280_000, x=x):
        assert kept(source, f"x < {share}") == np.flatnonzero(x < share).tolist()


TEXT_CONDITIONS = {
    "t = 'word 7'": lambda text: text == "word 7",
    "NOT t < 'word 5'": lambda text: text is not None and text >= "word 5",
    "t IN ('', 'é', 'word 12', 'word 2999')": lambda text: text in ("", "é", "word 12", "word 2999"),
    "t NOT IN ('word 1', 'é')": lambda text: text not in (None, "word 1", "é"),
    "length(t) = 1": lambda text: text == "é",
    "t IS NULL": lambda text: text is None,
}


@pytest.mark.parametrize("stored", ["dictionary", "full dictionary", "plain", "categorical"])
def test_text_is_filtered_alike_however_it_is_encoded(tmp_path, stored):
    rng = random.Random(0)
    words = [None, "", "é"] * 100 + [f"word {number}" for number in range(3000)]
    texts = [None] * 5000 + rng.choices(words, k=15_000)
    source = pa.table({"id": np.arange(len(texts)), "t": texts})
    if stored == "categorical":
        source = source.set_column(1, "t", source["t"].dictionary_encode())
    else:
        options = {"use_dictionary": stored != "plain", "row_group_size": 5000, "data_page_size": 1000}
        limit = 8000 if stored == "full dictionary" else None
        pq.write_table(source, source := tmp_path / "a.parquet", dictionary_pagesize_limit=limit, **options)
    for where, is_met in TEXT_CONDITIONS.items():
        expected = [{"id": row, "t": text} for row, text in enumerate(texts) if is_met(text)]
        assert pa.table(Dataset(source, where=where)).to_pylist() == expected, where


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "float32", "float64"])
def test_a_long_list_finds_what_numpy_finds(dtype):
    rng = np.random.default_rng(0)
    values = rng.integers(-20_000, 20_000, 50_000).astype(dtype)
    members = rng.choice(values, 100)
    table = pa.table({"id": np.arange(len(values)), "x": values})[3:]
    where = f"x IN ({', '.join(map(str, members.tolist()))})"
    assert kept(table, where) == (3 + np.flatnonzero(np.isin(values[3:], members))).tolist()


def test_long_conditions():
    table = pa.table({"id": np.arange(10)})
    assert kept(table, f"id IN ({', '.join(map(str, range(-30_000, 2)))})") == [0, 1]
    assert kept(table, " OR ".join(f"id = {n}" for n in range(8, 2000))) == [8, 9]


@pytest.mark.parametrize(
    ("where", "kind", "message"),
    [
        ("", ValueError, "cannot be read"),
        ("stars >", ValueError, "cannot be read"),
        ("stars = 1 stars", ValueError, "cannot be read"),
        ("stars = 1; DROP TABLE x", ValueError, "found ';'"),
        ("star = 1", KeyError, "did you mean 'stars'"),
        ('name = "Ann"', KeyError, "single quotes for text"),
        ("name + 1 > 2", TypeError, "column 'name'.*expects numbers"),
        ("title(name) = 'A'", ValueError, r"no function title\(\)"),
        ("stars", TypeError, "expects a condition"),
        ("stars = 'many'", TypeError, "column 'stars'.*cannot compare"),
        ("name > 3", TypeError, "column 'name'.*cannot compare"),
        ("name = stars", TypeError, "cannot compare"),
        ("tokens = 1", TypeError, r"length\(\) measures"),
        ("length(stars) = 1", TypeError, "a list or text"),
        ("day > '01/02/2024'", ValueError, "such as '2024-01-31'"),
        pytest.param("(" * 5000 + "stars = 1" + ")" * 5000, ValueError, "cannot be read", id="deep"),
        pytest.param("NOT " * 5000 + "stars = 1", ValueError, "cannot be read", id="negated"),
        pytest.param("stars" + " = 1" * 19_000, ValueError, "nested operators", id="chained"),
        pytest.param("stars = 1" + " AND stars = 1" * 100_000, ValueError, "more than 20000", id="long"),
    ],
)
def test_bad_conditions_are_rejected_on_opening(where, kind, message):
    with pytest.raises(kind, match=message) as raised:
        Dataset({"stars": [1], "name": ["a"], "tokens": [[1]], "day": [datetime.date(2024, 1, 1)]}, where=where)
    assert isinstance(raised.value, sheaf.SheafError)


def test_an_ordered_categorical_keeps_its_order_through_encode_join_and_concat():
    def sizes(*names):
        ordered = pa.DictionaryArray.from_arrays(list(range(len(names))), list(names), ordered=True)
        return Dataset(pa.table({"id": range(len(names)), "size": ordered}))

    data = sizes("low", "mid", "high")
    for same in (data.encode("size"), Dataset({"id": [0, 1, 2]}).join(data, on="id")):
        assert same.filter("size > 'low'")[:]["id"].tolist() == [1, 2]
    assert data.encode("size").filter("size > 0")[:]["id"].tolist() == [0, 1]
    both = sheaf.concat([data, sizes("high", "extra")])
    assert both.filter("size > 'mid'")[:]["size"] == ["high", "high", "extra"]
    assert pa.table(Dataset(both, order_by="size"))["size"].to_pylist() == [["low", "mid", "high", "high", "extra"]]


def test_constants_of_any_size_are_compared():
    assert kept({"id": [0]}, "1e50 < 1e60 AND 1e-40 > 0 AND 1.0 = 1 AND 9007199254740993 > 9007199254740992") == [0]
