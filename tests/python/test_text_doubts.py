"""Text that is probably not what its user thinks gives one warning, and a spec says how to read it."""

import gzip
import json
import random
import struct
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sheaf


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    """Paths are relative, so that a test's own name is never part of a message."""
    monkeypatch.chdir(tmp_path)


def write(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def read(source, **options):
    return pa.table(sheaf.Dataset(source, **options)).to_pydict()


def only_warning(source, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        sheaf.Dataset(source, **options)
    (warning,) = caught
    return str(warning.message)


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def zstd(text):
    """One frame of unknown length, as from a pipe."""
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, "zstd") as stream:
        stream.write(text.encode())
    return sink.getvalue().to_pybytes()


def test_zstd_from_pzstd_with_a_long_window_and_by_another_suffix():
    frames = [zstd(lines({"x": 1})), zstd(lines({"x": 2}))]
    write("a.jsonl.zst", b"".join(struct.pack("<III", 0x184D2A50, 4, len(frame)) + frame for frame in frames))
    frame = bytearray(zstd(lines({"x": 3})))
    frame[5] = (31 - 10) << 3
    write("b.jsonl.zstd", frame)
    write("c.jsonl.gzip", gzip.compress(lines({"x": 4}).encode()))
    assert read(".") == {"x": [1, 2, 3, 4]}


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet", "a.arrow", "a.csv.gz"])
@pytest.mark.parametrize(
    ("content", "what"),
    [
        (f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 123456\n", "Git LFS pointer"),
        ("/annex/objects/MD5E-s12--0a1b.csv\n", "git-annex pointer"),
        ("\n<!DOCTYPE html>\n<title>Sign in</title>\n", "web page"),
        ("PK\x03\x04" + "\0" * 30, "zip archive"),
    ],
    ids=["lfs", "annex", "html", "zip"],
)
def test_a_file_that_only_has_the_name_of_data_is_called_what_it_is(name, content, what):
    with pytest.raises(sheaf.SheafError, match=f"{name}.*{what}"):
        sheaf.Dataset(write(name, content))


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("gap", ["", " "])
def test_an_empty_line_among_the_rows_of_one_column(gap, end):
    with pytest.warns(sheaf.SheafWarning, match="line 3: empty"):
        assert read(write("a.csv", end.join(["level", "1.5", gap, "2.5", ""]))) == {"level": [1.5, 2.5]}


@pytest.mark.parametrize("text", ["x\n1\n2\n\n \n", "x\r\r\n1\r\r\n2\r\r\n", "\n\nx\n1\n2", 'x\n"a\n\nb\n"\nc\n'])
def test_empty_lines_that_are_no_values(text):
    assert len(read(write("a.csv", text))["x"]) == 2


ROWS = "".join(f"{step},{step + 0.5},{step + 100}\n" for step in range(30))


@pytest.mark.parametrize("under", ["s,degC,kPa\n", "clock,mean,max\n", ",[K],\n", "int,float,int\ns,K,Pa\n"])
def test_rows_of_text_under_the_header(under):
    path = write("a.csv", f"time,heat,pressure\n{under}{ROWS}")
    assert "line 2" in only_warning(path)
    clean = read(write("b.csv", f"time,heat,pressure\n{ROWS}"))
    assert read(path, format=f"csv:skip_under={under.count(chr(10))}") == clean


@pytest.mark.parametrize("cell", ["12 kg", "1O", "\uff11\uff12", "\u0661\u0662", "tbd", "2024-01-01"])
def test_a_cell_that_turns_numbers_into_text(cell):
    path = write("a.csv", f"time,heat,pressure\n{ROWS}30,{cell},7\n{ROWS}")
    assert f"column 'heat': line 32: '{cell}'" in only_warning(path)
    assert len(read(path, columns=["time"])["time"]) == 61
    assert read(path, spec={"heat": sheaf.Spec((), "str")})["heat"][30] == cell
    with pytest.raises(sheaf.SheafError, match="line 32"):
        sheaf.Dataset(path, spec={"heat": sheaf.Spec((), "float32")})


@pytest.mark.parametrize("cell", ["$5.50", "5 €", "12%", "(0.25)", "0.25-"])
def test_numbers_with_a_unit_or_an_accountants_minus(cell):
    assert f"column 'x': line 2: '{cell}' is no plain number" in only_warning(write("a.csv", f"n,x\n1,{cell}\n2,3\n"))


@pytest.mark.parametrize("key", ["2024-01-{:02}", "shop {}", "{}"])
@pytest.mark.parametrize("last", ["Total,210", "TOTAL:,210", "Gesamt,210", "合計,210", ",210", "Sum,210\nMean,10.5"])
def test_a_closing_total_row(key, last):
    rows = "".join(f"{key.format(number)},{number}\n" for number in range(1, 21))
    path = write("a.csv", f"key,sales\n{rows}\n{last}\n,\n")
    assert "row 20: this row holds the total" in only_warning(path)
    assert read(path, format=f"csv:skip_last={len(last.splitlines())}")["sales"] == list(range(1, 21))


def test_a_total_above_the_rows():
    assert "row 0" in only_warning(write("a.csv", "shop,sales\nAll shops,12\na,5\nb,7\n"))


def test_the_last_rows_of_a_long_file_are_skipped():
    path = write("a.csv", "x,pad\n" + "".join(f"{row},{'p' * 100_000}\n" for row in range(23)))
    assert read(path, format="csv:skip_last=13", columns=["x"]) == {"x": list(range(10))}


def test_ordinary_tables_give_no_warning():
    draw = random.Random(0)
    for rows in [*range(1, 40)] * 5:
        cells = [[draw.choice(["ant", "bee"]), draw.randrange(2), draw.randrange(-3, 9), row] for row in range(rows)]
        assert len(sheaf.Dataset(write("a.csv", pd.DataFrame(cells).add_prefix("c").to_csv(index=False)))) == rows
    assert len(read(write("a.csv", "firm,value\nShell,3\nBP,4\nTotal,5\n"))["firm"]) == 3
    assert len(read(write("a.csv", "zip\n" + "90210\n" * 30 + "02134\n"))["zip"]) == 31


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
def test_quotes_that_swallow_rows(separator):
    path = write("a.csv", 'text,label\n"Well no,0\nfine,1\nand that is all.",1\nlast,0\n'.replace(",", separator))
    assert len(sheaf.Dataset(path, format="csv:no_quotes")) == 4
    assert "line 2: a quote joins" in only_warning(path)
    assert len(sheaf.Dataset(write("b.csv", 'text,label\n"Well,\nno",0\nfine,1\n'))) == 2


@pytest.mark.parametrize("orient", ["table", "columns", "index", "split"])
def test_a_whole_table_in_one_json_object(orient):
    pd.DataFrame({"x": range(50), "y": range(50)}).to_json("a.json", orient=orient)
    assert "one JSON object" in only_warning("a.json")


def test_one_object_that_is_a_row():
    chat = {"messages": [{"role": "user"}, {"role": "assistant"}]}
    for name, row in [("a.jsonl", chat), ("b.json", [chat]), ("c.json", {"start": 0, "target": list(range(50))})]:
        assert len(sheaf.Dataset(write(name, lines(row)))) == 1


@pytest.mark.parametrize("other", [[{"type": "text", "text": "é"}], {"a": [1, None]}, 7])
def test_a_field_of_several_kinds_is_json_text(other):
    path = write("a.jsonl", lines(*({"messages": [{"role": "user", "content": it}]} for it in ["Hi", other, None])))
    with pytest.warns(sheaf.SheafWarning, match=r"'messages\.content'.*JSON text"):
        found = [row[0]["content"] for row in read(path)["messages"]]
    assert [json.loads(text) for text in found[:2]] == ["Hi", other] and found[2] is None
    assert read(path, columns=["messages.role"]) == {"messages": [[{"role": "user"}]] * 3}
    declared = read(path, spec={"messages.content": sheaf.Spec((None,), "str")})
    assert declared["messages"][0] == [{"role": "user", "content": "Hi"}]


def test_a_field_of_several_kinds_counts_in_a_state_only_if_it_is_read():
    paths = [write(f"{text}.jsonl", lines({"x": 1, "y": text}, {"x": 2, "y": []})) for text in "ab"]
    first, second = (sheaf.Loader(sheaf.Dataset(path, columns=["x"]), 1) for path in paths)
    second.load_state_dict(first.state_dict())
    with pytest.warns(sheaf.SheafWarning):
        first, second = (sheaf.Loader(path, 1) for path in paths)
    with pytest.raises(sheaf.SheafError, match="data"):
        second.load_state_dict(first.state_dict())


def test_a_lone_surrogate_becomes_the_replacement_character():
    texts = ["cut \ud83d", "\ude00 cut", "whole \U0001f600", "\ud83d\U0001f600", "\\ud83d"]
    with pytest.warns(sheaf.SheafWarning, match="line 1.*surrogate"):
        found = read(write("a.jsonl", lines(*({"text": text} for text in texts))))
    assert found["text"] == ["cut \ufffd", "\ufffd cut", "whole \U0001f600", "\ufffd\U0001f600", "\\ud83d"]


def test_warnings_come_from_the_cache_too():
    path = write("a.jsonl", lines({"x": "\ud83d"}) + lines({"x": "a" * (1 << 20)}) * 33)
    first = only_warning(path, cache="cache")
    kept = {file: file.stat().st_mtime_ns for file in Path("cache").iterdir()}
    assert kept and only_warning(path, cache="cache") == first
    assert {file: file.stat().st_mtime_ns for file in Path("cache").iterdir()} == kept


@pytest.mark.parametrize("cells", [["1.10", "1.1", "2"], ["12345", "90210"], ["2024-01-31"], ["true", "false"]])
def test_a_spec_of_str_keeps_cells_as_typed(cells):
    spec = {"code": sheaf.Spec((), "str")}
    assert read(write("a.csv", "code,x\n" + "".join(f"{cell},1\n" for cell in cells)), spec=spec)["code"] == cells
    quoted = [f'"{cell}"' if "-" in cell else cell for cell in cells]
    assert read(write("a.jsonl", "".join(f'{{"code": {cell}}}\n' for cell in quoted)), spec=spec)["code"] == cells


@pytest.mark.parametrize(
    ("cells", "shape", "dtype", "values"),
    [
        ([[1, 2, 3], [4], [], None], (None,), "int64", None),
        ([["it's", 'a "b"', "é\n\\", "\x01"], [None]], (None,), "str", None),
        ([[[1.5], []], [[None, 2e-9]]], (None, None), "float64", None),
        ([(True, False)], (2,), "bool", [[True, False]]),
        ([np.arange(40.0)], (40,), "float32", [list(range(40))]),
        ([np.eye(2, dtype=int)], (2, 2), "int8", [[[1, 0], [0, 1]]]),
        ([[np.float32(0.5)]], (None,), "float32", [[0.5]]),
        (["{1,NULL}"], (None,), "int32", [[1, None]]),
        ([json.dumps(["\U0001f600"])], (None,), "str", [["\U0001f600"]]),
    ],
)
def test_a_spec_reads_lists_in_cells(cells, shape, dtype, values):
    path = write("a.csv", pd.DataFrame({"id": 0, "x": pd.Series(cells, dtype=object)}).to_csv(index=False))
    assert read(path, spec={"x": sheaf.Spec(shape, dtype)})["x"] == (values or cells)


@pytest.mark.parametrize("cell", ["[1 2 ... 9]", "[1, 2", "[1.5]", "[[1]]", "[1] 2", "[,]"])
def test_a_cell_that_is_not_the_declared_list_is_named(cell):
    with pytest.raises(sheaf.SheafError, match=r"a\.csv, column 'x': line 3"):
        read(write("a.csv", f'id,x\n0,[1]\n1,"{cell}"\n'), spec={"x": sheaf.Spec((None,), "int64")})


def test_a_column_that_some_csv_files_lack_is_null_on_request():
    write("a.csv", "x,y\n1,2\n")
    write("b.csv", "z,x\nq,3\n")
    assert read(".", missing="null") == {"x": [1, 3], "y": [2, None], "z": [None, "q"]}
