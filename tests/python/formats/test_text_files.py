"""JSON Lines and CSV as people save them give the clean file's rows, or a message that names the cause."""

import datetime as dt
import gzip
import json
import math
import random

import pyarrow as pa
import pytest
import sheaf


@pytest.fixture
def read(tmp_path):
    def read(text, name="data.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return pa.table(sheaf.Dataset(tmp_path / name, **options))

    return read


CLEAN = "id,day,price,count,note\n007,2024-01-31,1234.5,3,é x\n010,2024-02-01,-0.25,,b\n"
ROWS = [
    {"id": "007", "day": dt.date(2024, 1, 31), "price": 1234.5, "count": 3, "note": "é x"},
    {"id": "010", "day": dt.date(2024, 2, 1), "price": -0.25, "count": None, "note": "b"},
]
GERMAN = "id;day;price;count;note\r\n007;31.01.2024;1.234,5;3;é x\r\n010;01.02.2024;-0,25;;b\r\n"
CSV_FORMS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last break": CLEAN.rstrip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", ", "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "german": GERMAN,
    "sep line": "sep=;\r\n" + GERMAN,
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "NA": CLEAN.replace(",,", ",NA,"),
    "#N/A": CLEAN.replace(",,", ",#N/A,"),
    "#DIV/0!": CLEAN.replace(",,", ",#DIV/0!,"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "title": "Sales report\n\n" + CLEAN,
    "padded title": "Sales report,,,,\nExported,2024-03-01,,,\n,,,,\n" + CLEAN,
    "title with a comma": "Sales, 2024\r\n" + GERMAN,
    "comment": "# made by a tool, version 2\n" + CLEAN,
    "american dates": CLEAN.replace("2024-01-31", "1/31/2024").replace("2024-02-01", "2/1/2024"),
    "british dates": CLEAN.replace("2024-01-31", "31/01/24").replace("2024-02-01", "01/02/24"),
    "named months": CLEAN.replace("2024-01-31", "31-Jan-24").replace("2024-02-01", '"Thursday, February 1st, 2024"'),
}


@pytest.mark.parametrize("form", CSV_FORMS)
def test_csv_forms_give_the_clean_rows(read, form):
    found = read(CSV_FORMS[form])
    assert found.to_pylist() == ROWS
    assert found.schema.types == [pa.string(), pa.date32(), pa.float64(), pa.int64(), pa.string()]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "2", "2.5"], [1.0, 2.0, 2.5]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["1e3", "-inf", "\u22122"], [1000.0, -math.inf, -2.0]),
        ([str(2**62 + 3)], [2**62 + 3]),
        ([str(2**64 - 1), "1"], [2**64 - 1, 1]),
        (["123456789012345678901234567"], ["123456789012345678901234567"]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (["NA", "DE", "", " x "], ["NA", "DE", None, " x "]),
        (["1.2.10", "1.2.11"], ["1.2.10", "1.2.11"]),
        (["", "NA"], [None, None]),
        (['"a,""b""\nc"'], ['a,"b"\nc']),
        (['5" disk'], ['5" disk']),
        (["2024-01-31", "2024/1/31 1:05 PM"], [dt.datetime(2024, 1, 31), dt.datetime(2024, 1, 31, 13, 5)]),
        (["1969-12-31T23:59:59.25"], [dt.datetime(1969, 12, 31, 23, 59, 59, 250_000)]),
        (["2024-01-31 00:30+01:00", "2024-01-30T23:30:00Z"], [dt.datetime(2024, 1, 30, 23, 30, tzinfo=dt.UTC)] * 2),
        (["2024-02-30", "2024-02-01"], ["2024-02-30", "2024-02-01"]),
    ],
)
def test_a_column_is_typed_from_all_its_cells(read, cells, values):
    found = read("n,x\n" + "".join(f"0,{cell}\n" for cell in cells))["x"].to_pylist()
    assert found == values
    assert [type(value) for value in found] == [type(value) for value in values]


@pytest.mark.parametrize(
    ("text", "option", "values"),
    [
        ("n,x\n0,01/02/2024\n", "day_first", [dt.date(2024, 2, 1)]),
        ("n,x\n0,01/02/2024\n", "month_first", [dt.date(2024, 1, 2)]),
        ('n,x\n0,"1,234"\n', "decimal_point", [1234]),
        ("n;x\n0;1,234\n", "decimal_comma", [1.234]),
        ("n;x\n0;1.234\n", "decimal_comma", [1234]),
        ('n\tx\n0\t"a\n1\tb\n', "no_quotes", ['"a', "b"]),
        ('n\tx\n0\t"a\n1\t"b\n', "no_quotes", ['"a', '"b']),
        ("2020,2021\n1,2\n", "header", [2]),
        ("5,6\n7,8\n", "no_header", [6, 8]),
        ("x\n1,5\n2,5\n", "separator=;", [1.5, 2.5]),
    ],
)
def test_what_is_ambiguous_names_the_option_that_resolves_it(read, text, option, values):
    with pytest.raises(sheaf.SheafError, match=rf"data\.csv.*line \d.*'csv:{option}'"):
        read(text)
    assert read(text, format=f"csv:{option}").columns[-1].to_pylist() == values


def test_other_columns_and_files_resolve_what_is_ambiguous(read, tmp_path):
    assert read("a;b\n0,5;1.234\n").to_pylist() == [{"a": 0.5, "b": 1234}]
    (tmp_path / "data.csv").write_text("id,day\n12,01/02/2024\n")
    assert pa.table(sheaf.Dataset(tmp_path, columns=["id"])).to_pydict() == {"id": [12]}
    (tmp_path / "empty.csv").touch()
    (tmp_path / "header.csv").write_text("other\n")
    (tmp_path / "more.csv").write_text("day;id\n13/02/2024;007\n")
    expected = {"id": ["12", "007"], "day": [dt.date(2024, 2, 1), dt.date(2024, 2, 13)]}
    assert pa.table(sheaf.Dataset(tmp_path)).to_pydict() == expected
    (tmp_path / "short.csv").write_text("id\n1\n")
    with pytest.raises(sheaf.SheafError, match=r"short\.csv, column 'day'.*data\.csv"):
        sheaf.Dataset(tmp_path)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (",a\n0,5\n", {"column_0": [0], "a": [5]}),
        ("0,1\n5,6\n", {"0": [5], "1": [6]}),
        ("a,b\n", {"a": [], "b": []}),
        ('x\n1\n""\n\n3\n', {"x": [1, None, 3]}),
        ("x\nthe cat\nsat; then\non a mat\n", {"x": ["the cat", "sat; then", "on a mat"]}),
        ("a,b\nx,\ny,\nz,w\n1,2\n", {"a": ["x", "y", "z", "1"], "b": [None, None, "w", "2"]}),
        ("a,b,\n4,y,z\n1,2,3\n", {"a": [4, 1], "b": ["y", "2"], "column_2": ["z", "3"]}),
        ("#a,b\n#1,2\n", {"#a": ["#1"], "b": [2]}),
    ],
)
def test_no_row_is_taken_for_a_title(read, text, columns):
    assert read(text).to_pydict() == columns


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b,c\n1,2,3\n4,5", "line 3: expected 3 cells"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "line 4: expected 2 cells"),
        ("a,b\nx,1,2\ny,3,4\n", "line 2: expected 2 cells"),
        ("a,b\n1,2\na,b\n3,4\n", "line 3 repeats the header"),
        ("a,a\n1,2\n", "two columns have this name"),
        ("a,b\n1,13/01/2024\n2,01/13/2024\n", "line 3: '01/13/2024'"),
        ("a,b\r\n1,x\r\n2,é\r\n".encode("latin-1"), "line 3 is not UTF-8"),
        (gzip.compress(CLEAN.encode())[:-12], "truncated"),
    ],
)
def test_bad_csv_names_the_cause(read, text, cause):
    with pytest.raises(sheaf.SheafError, match=rf"data\.csv.*{cause}"):
        read(text)


def test_what_pandas_saves_comes_back(read):
    pd = pytest.importorskip("pandas")
    draw = random.Random(0)
    frame = pd.DataFrame(
        {
            "x": [draw.choice([None, draw.gauss(0, 1) * 10 ** draw.randrange(-20, 20)]) for _ in range(20_000)],
            "text": ["".join(draw.choices('ab ,;"\n\té', k=40)) + "c" for _ in range(20_000)],
            "time": pd.date_range("2024-01-01", periods=20_000, freq="37min"),
        }
    )
    expected = pa.table(frame).to_pydict()
    assert read(frame.to_csv(index=False)).to_pydict() == expected
    assert read(frame.to_csv(index=False, sep=";", decimal=",", date_format="%d/%m/%Y %H:%M")).to_pydict() == expected


SERIES = [
    {"id": "a", "target": [1, None, 3], "user": {"age": 30, "tags": ['{x"]']}},
    {"id": "é", "target": [], "user": None},
    {"id": None, "target": [0.5], "user": {"age": None, "tags": []}},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in SERIES)
JSON_FORMS = {
    "clean": LINES,
    "crlf and blank lines": "\r\n" + LINES.replace("\n", "\r\n \r\n"),
    "bom": LINES.encode("utf-8-sig"),
    "utf-16": LINES.encode("utf-16"),
    "gzip members": b"".join(gzip.compress(line.encode()) for line in LINES.splitlines(True)),
    "array": json.dumps(SERIES),
    "indented array": json.dumps(SERIES, indent=2),
    "indented objects": "".join(json.dumps(row, indent=2) for row in SERIES),
    "missing keys": LINES.replace('"id": null, ', "").replace(', "user": null', "").replace('"age": null, ', ""),
    "sorted keys": "\n".join(json.dumps(dict(sorted(row.items(), reverse=True))) for row in SERIES),
}


@pytest.mark.parametrize("form", JSON_FORMS)
def test_json_forms_give_the_clean_rows(read, form):
    assert read(JSON_FORMS[form], "data.json").to_pylist() == SERIES


def test_json_numbers(read):
    found = read(
        '{"x": [1, NaN, "NaN", null, -Infinity, "Infinity"], "n": 4611686018427387907, "s": "NaN"}\n{"s": "b"}',
        "a.json",
    )
    assert str(found["x"][0].as_py()) == "[1.0, nan, nan, None, -inf, inf]"
    assert found.select(["n", "s"]).to_pydict() == {"n": [2**62 + 3, None], "s": ["NaN", "b"]}


def test_a_fraction_on_the_last_line_makes_the_column_float(read):
    padding = "x" * 100
    found = read(f'{{"x": 1, "p": "{padding}"}}\n' * 20_000 + '{"x": 1.7, "late": true}', "data.jsonl")
    assert found["x"].to_pylist() == [1.0] * 20_000 + [1.7]
    assert found["late"].to_pylist() == [None] * 20_000 + [True]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"x": 1}\n{"x": [1, 2\n{"x": 3}\n', "line 2 is truncated"),
        ('{"x": 1}\n{"x": "a', "line 2 is truncated"),
        ('[{"x": 1},\n{"x": 2}', "truncated"),
        ("{\"x\": 1}\n\n{'x': 2}\n", "line 3 .*not valid JSON"),
        ("[1, 2]\n", "line 1: expected a JSON object"),
        (
            '{"x": {"y": [1]}}\n{"x": {"y": ["a"]}}\n',
            "column 'x.y': line 2: expected a number as on line 1, found a string",
        ),
        ('{"x": 1, "x": 2}', "column 'x'.*twice"),
        ('{"x": 4611686018427387907}\n{"x": 0.5}', "column 'x'.*exactly"),
        ("".join(f'{{"x": {{"{key}": 1}}}}\n' for key in range(2000)), "column 'x'.*2000 keys"),
    ],
    ids=range(9),
)
def test_bad_json_names_the_cause(read, text, cause):
    with pytest.raises(sheaf.SheafError, match=rf"data\.json.*{cause}"):
        read(text, "data.json")


def test_a_column_that_cannot_be_typed_can_be_left_out(read):
    text = '{"x": 1, "y": {"a": 1, "b": 1}}\n{"x": 2, "y": {"a": 2, "b": [true], "b": 3}}\n'
    assert read(text, "data.json", columns=["x", "y.a"]).to_pydict() == {"x": [1, 2], "y": [{"a": 1}, {"a": 2}]}


@pytest.mark.filterwarnings("ignore::sheaf.SheafWarning")
@pytest.mark.parametrize(("name", "whole"), [("data.json", LINES), ("data.csv", GERMAN)])
def test_mutated_text_gives_rows_or_an_error_that_names_it(read, name, whole):
    draw, rejected = random.Random(0), 0
    for _ in range(400):
        at = draw.randrange(len(whole))
        try:
            read(whole[:at] + draw.choice('"{}[],;:\n\\0-.e é') + whole[at + draw.randrange(3) :], name).validate(
                full=True
            )
        except sheaf.SheafError as error:
            assert name in str(error) and "the data is damaged" not in str(error)
            rejected += 1
    assert rejected > 40
