"""`compute` and the expressions that it shares with `where`, against DuckDB."""

import datetime
import decimal
import math
import pickle
import random

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from sheaf import Dataset

ROWS = 24
TYPES = {"TINYINT": "int8", "SMALLINT": "int16", "INTEGER": "int32", "BIGINT": "int64", "UTINYINT": "uint8"}
TYPES |= {"FLOAT": "float", "DOUBLE": "double", "BOOLEAN": "bool"}

# What gives a value of each kind. A capital in braces is drawn in turn: Integer, Float, Text, Bool or Date.
LEAVES = {
    "I": ["i8", "u8", "i32", "i64", "huge", "s.x", "0", "1", "2", "(-3)", "100", "70000", "length(l)"],
    "F": ["f32", "f64", "f64", "25e-1", "(i8 * 0.25)", "price"],
    "T": ["t", "t", "digits", "''", "'a'", "'É_'"],
    "B": ["flag", "flag", "true"],
    "D": ["d", "ts"],
}
FORMS = {
    "I": """{I} + {I}; {I} - {I}; {I} * {I}; {I} // {I}; {I} % {I}; -i8; -i64; abs({I}); round({I}, -1); sign({F})
        length({T}); CAST({F} AS BIGINT); CAST({I} AS SMALLINT); TRY_CAST({I} AS UTINYINT); {B}::INT
        TRY_CAST({T} AS INT)
        CAST(digits AS INT); year({D}); quarter({D}); month({D}); week({D}); day({D}); dayofweek({D}); dayofyear({D})
        hour(ts); minute(ts); second(ts); d - DATE '2024-01-01'; CASE WHEN i32 != 0 THEN {I} // i32 ELSE {I} END""",
    "F": """{F} + {I}; {F} - {F}; {I} * {F}; {I} + {I} * f64; -f64; abs({F}); f64 % 2; floor({F}); ceil({F}); round({F})
        round({F}, 1); floor({I}); {I} / (1 + abs(i32)); {F} / 4; ln(1 + abs({F})); sqrt(abs({I})); exp(least({F}, 3))
        pow({F}, 2); log10(abs(i32) + 1); CAST({I} AS DOUBLE); CAST({F} AS FLOAT); epoch(ts) - 17e8; epoch(ts - d)""",
    "T": """{T} || {T}; {T} || {I}; t || i8 + 1; t || f64; lower({T}); upper({T}); trim({T}); substr({T}, i32, 2)
        substr({T}, -2); replace({T}, 'a', {T}); CAST({B} AS VARCHAR); CAST(d + i32 AS VARCHAR); ts::DATE::TEXT""",
    "B": """{I} < {I}; {I} = {I}; f64 >= {I}; {F} > 2.25; {T} <= {T}; {T} != 'a'; ts > d; {D} < '2024-03-01'
        {B} AND {B}; {B} OR {B}; NOT {B}; {I} IN (1, 2, NULL); {I} NOT IN (0, i32); {I} BETWEEN i8 AND 7; {T} LIKE {T}
        {T} LIKE '%a_'; {T} NOT ILIKE 'é%'; t LIKE '%\\'; t LIKE '_!_' ESCAPE '!'; {F} IS NULL; {B} IS NOT TRUE
        i8 IS DISTINCT FROM i32""",
    "D": "CAST({D} AS DATE); d - u8; coalesce(ts, d)",
}
CHOICES = """coalesce({X}, {X}); least({X}, {X}); greatest({X}, {X}, NULL); nullif({X}, {X}); CASE WHEN {B} THEN {X} END
    CASE WHEN {B} THEN {X} WHEN {B} THEN {X} ELSE {X} END; CASE i32 WHEN 0 THEN {X} ELSE {X} END; if({B}, {X}, {X})"""


def draw(rng, kind, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(LEAVES[kind])
    forms = CHOICES.replace("{X}", f"{{{kind}}}") if rng.random() < 0.25 else FORMS[kind]
    start, *rest = rng.choice(forms.replace("\n", ";").split(";")).strip().split("{")
    return f"({start}{''.join(draw(rng, part[0], depth - 1) + part[2:] for part in rest)})"


def drawn_table(rng):
    def column(values, dtype=None):
        return pa.array(rng.choices([*values, None], k=ROWS), dtype)

    times = [
        datetime.datetime(2024, 2, 29, 23, 59, 7),
        datetime.datetime(2023, 1, 1),
        datetime.datetime(2024, 12, 30, 5),
    ]
    return pa.table(
        {
            "id": np.arange(ROWS),
            "i8": column([-9, 0, 1, 2, 100], pa.int8()),
            "u8": column([0, 5, 200], pa.uint8()),
            "i32": column([-2, 0, 1, 3, 7], pa.int32()),
            "i64": column([-(2**33), -15, 4, 25]),
            "huge": column([2**63 - 1, -(2**63), 3]),
            "f32": column([-2.5, 0.5, 3.5, 8.0], pa.float32()),
            "f64": column([-1.75, 0.0, 2.5, 1e-5, 1234.5]),
            "price": column([decimal.Decimal("2.50"), decimal.Decimal("-0.25")]),
            "s": column([{"x": 2}, {"x": None}]),
            "l": column([[], [1, None]]),
            "t": column(["", "a", "Éa_", " ab ", "a_", "a\\"]),
            "digits": column(["7", " -12 ", "2.5"]),
            "flag": column([True, False]),
            "d": column([time.date() for time in times]),
            "ts": column(times),
        }
    )


def computed(source, expression):
    return pa.table(Dataset(source).compute({"made": expression}).select("made"))["made"]


def is_close(found, expected):
    if isinstance(expected, float | decimal.Decimal) and found is not None:
        return math.isclose(found, expected, rel_tol=1e-6, abs_tol=1e-9)
    return found == expected


def test_random_expressions_give_what_duckdb_gives(tmp_path):
    rng = random.Random(0)
    table = drawn_table(rng)
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=8)
    data = Dataset(tmp_path / "rows.parquet")
    database = duckdb.connect(config={"threads": 1})
    database.from_arrow(table).create("rows")
    # The optimiser drops or moves the parts that would fail.
    database.execute("PRAGMA disable_optimizer")
    failures = 0
    for _ in range(500):
        kind = rng.choice("IIFFTBB")
        expression = draw(rng, kind, 3)
        try:
            result = database.sql(f"SELECT {expression} FROM rows")
            expected = [value for (value,) in result.fetchall()]
        except duckdb.Error:
            failures += 1
            with pytest.raises(ValueError, match=r"overflows|divides by zero|cannot cast"):
                computed(data, expression)
            continue
        found = computed(data, expression)
        assert all(map(is_close, found.to_pylist(), expected)), (expression, found.to_pylist(), expected)
        assert str(found.type) == TYPES.get(str(result.types[0]), str(found.type)), expression
        if kind == "B":
            assert pa.table(data.filter(expression))["id"].to_pylist() == np.flatnonzero(expected).tolist(), expression
    assert 10 < failures < 150


def test_floats_follow_ieee_754():
    data = {"x": [-1.0, 0.0, math.nan, 1e20]}
    database = duckdb.connect()
    database.from_arrow(pa.table(data)).create("rows")
    for expression in [
        "ln(x)",
        "1 / x",
        "x / x",
        "sqrt(x)",
        "pow(x, 0.5)",
        "greatest(x / x, 0)",
        "least(x, 1)",
        "x || ''",
    ]:
        expected = [value for (value,) in database.sql(f"SELECT {expression} FROM rows").fetchall()]
        assert repr(computed(data, expression).to_pylist()) == repr(expected).replace("'-nan'", "'nan'"), expression


@pytest.mark.parametrize(
    "expression",
    [
        *(f"split_part(t, {separator}, i32)" for separator in ("'a'", "''", "'_'", "t")),
        *(f"{name}(t, {part})" for name in ("contains", "starts_with", "ends_with") for part in ("'a'", "'_'", "t")),
        *(f"trunc({number})" for number in ("f32", "f64", "price", "i8")),
        *["mod(i64, 7)", "tan(f32)", "isinf(1 / f64)", "epoch(to_timestamp(f64))", "hour(to_timestamp(i64))"],
    ],
)
def test_more_functions_give_what_duckdb_gives(expression):
    table = drawn_table(random.Random(1))
    database = duckdb.connect(config={"threads": 1})
    database.execute("SET TimeZone = 'UTC'")
    database.from_arrow(table).create("rows")
    expected = [value for (value,) in database.sql(f"SELECT {expression} FROM rows").fetchall()]
    assert all(map(is_close, computed(table, expression).to_pylist(), expected))


def test_a_timestamp_as_text_has_no_trailing_zeros():
    times = {"t": pa.array([500, 10_000], pa.timestamp("ms"))}
    assert computed(times, "t::VARCHAR").to_pylist() == ["1970-01-01 00:00:00.5", "1970-01-01 00:00:10"]


def test_a_long_column_of_counts_has_numpys_logarithms():
    counts = np.random.default_rng(0).lognormal(4, 3, 50_000).astype(int) - 5
    found = computed(pa.table({"x": pa.array(counts, mask=counts == 7)})[3:], "ln(1 + greatest(x, 0))")
    np.testing.assert_allclose(found, np.log1p(np.where(counts == 7, 0, counts).clip(0))[3:], rtol=1e-15)


def test_a_wildcard_replaces_each_column_in_its_location_and_later_names_see_earlier_ones():
    data = Dataset({"n_a": [1, 2], "end": [10, 20], "n_b": [3, None], "case": {"n": [5, 6]}})
    made = data.compute({"n_*": "_ * end", "case.n": "-_", "sum": "n_a + case.n", "twice": "2 * sum"})
    assert pa.table(made).to_pydict() == {
        "n_a": [10, 40],
        "end": [10, 20],
        "n_b": [30, None],
        "case.n": [-5, -6],
        "sum": [6, 8],
        "twice": [12, 16],
    }
    assert pa.table(pickle.loads(pickle.dumps(made))) == pa.table(made)


def test_an_expression_applies_to_each_item_of_a_list():
    lists = {"x": [[1, None, 3], [], None, [4]], "w": [10, 20, 30, 40], "s": [[{"t": "A"}], [], [], [{"t": None}]]}
    assert computed(lists, "coalesce(x, 0) * w + length(x)").to_pylist() == [[13, 3, 33], [], None, [161]]
    assert computed(lists, "lower(s.t)").to_pylist() == [["a"], [], [], [None]]
    tensor = np.arange(12.0).reshape(2, 3, 2)
    np.testing.assert_array_equal(Dataset({"x": tensor}).compute({"x": "sqrt(x)"})[:]["x"], np.sqrt(tensor))
    stacked = Dataset({"a": [1], "b": [2]}).stack("x", ["a", "b"]).compute({"x": "x * 2"})
    assert stacked.stats()["x"]["columns"] == ["a", "b"]


def test_a_computed_series_has_windows_and_is_cut_in_time():
    rows = {"shop": [0, 0, 0, 0, 1, 1, 1], "day": [0, 1, 2, 3, 0, 1, 2], "sales": [1, 2, 3, 4, 5, 6, 7]}
    series = Dataset(rows).group_by("shop", order_by="day").compute({"y": "sales * 10 + shop"})
    train, _ = series.split_time(last=1)
    assert pa.table(train)["y"].to_pylist() == [[10, 20, 30], [51, 61]]


def test_a_bad_row_is_named_and_a_branch_that_is_not_taken_is_no_error(tmp_path):
    pq.write_table(pa.table({"a": [6, 6, 6, 2**62], "b": [3, 2, 0, 1]}), tmp_path / "a.parquet")
    data = Dataset(tmp_path / "a.parquet")
    with pytest.raises(ValueError, match=r"a.parquet, column 'a', row 2: compute divides by zero in 6 // 0"):
        computed(data, "a // b")
    with pytest.raises(ValueError, match=r"column 'a', row 3: where overflows int64 .* CAST\(x AS DOUBLE\)"):
        len(data.filter("a * 2 > 0"))
    assert len(data.filter("b != 0 AND a // b > 2")) == 2
    assert computed(data, "a // nullif(b, 0)").to_pylist()[:3] == [2, 3, None]
    assert data.compute({"bad": "a // b"}).select("b")[:]["b"].tolist() == [3, 2, 0, 1]


def test_a_coded_column_stands_for_its_values():
    data = Dataset({"stars": [5, 3, 5], "city": ["Rome", "Oslo", "Rome"]})
    coded = data.encode(["stars", "city"])
    assert computed(coded, "stars + 1").to_pylist() == [6, 4, 6]
    assert computed(coded, "city || stars").to_pylist() == ["Rome5", "Oslo3", "Rome5"]
    assert computed(coded, "lower(city) = 'oslo'").to_pylist() == [False, True, False]
    assert computed(coded, "city + 1").to_pylist() == [2, 1, 2]
    with pytest.raises(ValueError, match="before encoding"):
        data.encode("stars", sheaf.Vocabulary(unknown=0)).compute({"x": "stars + 1"})


def test_a_preparation_computes_as_training_did():
    sizes = pa.DictionaryArray.from_arrays(pa.array([0, 2, 1], pa.int8()), ["S", "M", "L"], ordered=True)
    data = Dataset(pa.table({"size": sizes, "n": [0, 1, 3], "m": [1, 1, 1], "sold": [0, 5, 9]}))
    data = data.compute({"n": "ln(m + n)", "big": "size >= 'M'", "label": "sold > n"}).scale("n")
    prepare = sheaf.Preparation.from_json(data.preparation.to_json())
    batch = prepare([{"size": "L", "n": "3", "m": 1}, {"size": "S", "n": "0", "m": 1}])[:]
    assert batch["big"].tolist() == [True, False] and "label" not in batch
    np.testing.assert_array_equal(batch["n"], data[[2, 0]]["n"])
    with pytest.raises(KeyError, match="column 'm': compute needs this column"):
        prepare([{"n": 3}])
    with pytest.raises(ValueError, match="cannot be undone"):
        data.compute({"n": "n + 1"}).preparation.invert("n", [0.0])


def test_a_state_is_rejected_after_an_expression_changes():
    def loader(expression):
        return sheaf.Loader(Dataset({"x": range(8)}).compute({"y": expression}), 2)

    state = loader("x + 1").state_dict()
    loader("x + 1").load_state_dict(state)
    with pytest.raises(sheaf.SheafError):
        loader("x + 2").load_state_dict(state)


def test_a_sum_of_many_columns():
    names = [f"x{at}" for at in range(200)]
    assert computed({name: [1, 2] for name in names}, " + ".join(names)).to_pylist() == [200, 400]


@pytest.mark.parametrize(
    ("expression", "kind", "message"),
    [
        ("log1p(n)", ValueError, r"compute has no function log1p\(\); the functions are .* ln,"),
        ("ln(n, 2)", ValueError, "expects 1 argument"),
        ("ln(name)", TypeError, "column 'name': compute expects a number for ln, found str"),
        ("n + 'a'", TypeError, "expects numbers"),
        ("coalesce(n, name)", TypeError, "cannot mix int64 and str"),
        ("year(n)", TypeError, "a date or a timestamp"),
        ("CAST(n AS DATE)", TypeError, "cannot cast int64"),
        ("CAST(n AS POINT)", ValueError, "has no type POINT"),
        ("n ** 2", ValueError, r"pow\(x, 2\)"),
        ("n > 1 & n < 3", ValueError, "AND and OR"),
        ("n + INTERVAL 1 DAY", ValueError, "has no INTERVAL; use seconds"),
        ("nam", KeyError, "did you mean 'name'"),
        ("_ + 1", KeyError, "not a column"),
        ("(SELECT 1)", ValueError, "cannot be read"),
        pytest.param("abs(" * 100 + "n" + ")" * 100, ValueError, "nested at most 64", id="deep"),
        pytest.param("n" + " + 1" * 5000, ValueError, "more than 256", id="long"),
        pytest.param("nullif(" * 30 + "n" + ", 1)" * 30, ValueError, "nested operators", id="doubling"),
    ],
)
def test_bad_expressions_are_rejected_when_the_step_is_added(expression, kind, message):
    with pytest.raises(kind, match=message) as raised:
        Dataset({"n": [1], "name": ["a"]}).compute({"made": expression})
    assert isinstance(raised.value, sheaf.SheafError)


def test_encoded_text_means_its_values_beside_digits_and_beside_another_vocabulary():
    data = Dataset({"a": ["10", "2", "1", None], "b": ["10", "10", "7", "3"], "plain": list("wxyz")})
    coded = data.encode(["a", "b"])
    conditions = ["a = '1'", "a IN ('10', '2')", "a > '1'", "a = b", "a < b", "coalesce(a, '0') = '10'"]
    choices = ["coalesce(a, b)", "coalesce(a, '5')", "coalesce(a, plain)", "if(plain > 'w', a, b)", "greatest(a, b)"]
    for expression in conditions + choices:
        assert computed(coded, expression).to_pylist() == computed(data, expression).to_pylist(), expression
    assert coded.filter("a = '1'")[:]["plain"] == ["y"]
    assert computed(coded, "coalesce(a, -1)").to_pylist() == [1, 2, 0, -1]
    hashed = data.encode(["a", "b"], sheaf.Vocabulary(["10", "2"], buckets=1000))
    assert computed(hashed, "a = b").to_pylist()[:2] == [True, False]


def test_a_column_with_no_time_zone_is_compared_on_the_clock_of_one_that_has():
    local = datetime.datetime(2024, 1, 2, 3, 0, 0, 500)
    zoned = pa.array([local - datetime.timedelta(hours=9), None], pa.timestamp("us")).cast(pa.timestamp("us", "+09:00"))
    data = Dataset(pa.table({"t": zoned, "day": [local.date()] * 2, "local": [local] * 2}))
    for expression in ("t >= CAST(t AS DATE)", "day < t", "t = local", "epoch(t - local) = 0"):
        assert computed(data, expression).to_pylist() == [True, None], expression


def test_encoded_booleans_integers_and_dates_in_text_mean_their_values(tmp_path):
    days = ["2024-01-03", "2024-01-01", "2024-01-02"]
    columns = {"flag": [True, False, None], "other": [True] * 3, "n": [70, -5, 0], "x": [7.0, 2.0, None], "day": days}
    data = Dataset(columns | {"plain": [True, True, False]})
    coded = data.encode(list(columns))
    coded.write(tmp_path / "coded.parquet")
    flags = ["flag = true", "NOT flag", "flag AND other", "flag IN (false)", "flag = 1", "plain = flag", "flag < other"]
    others = ["if(flag, n, 1) > 1", "n = '70'", "n < 0", "x = 7.0", "day > DATE '2024-01-01'", "day = '2024-01-01'"]
    for copy in (coded, Dataset(tmp_path / "coded.parquet")):
        for expression in flags + others:
            assert computed(copy, expression).to_pylist() == computed(data, expression).to_pylist(), expression
        assert len(copy.filter("flag = true")) == len(copy.filter("flag")) == 1
    assert computed(coded, "CAST(flag AS VARCHAR)").to_pylist() == ["true", "false", None]
