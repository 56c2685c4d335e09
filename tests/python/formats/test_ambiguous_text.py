"""Text that may not be what its user thinks is rejected, and the option that the error names reads it."""

import gzip
import json
import random
import re
import struct
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sheaf
from paths import KEPT

pytestmark = pytest.mark.usefixtures("in_tmp_path")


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


def rejection(source, **options):
    with pytest.raises(sheaf.SheafError) as caught:
        sheaf.Dataset(source, **options)[:]
    return str(caught.value)


def suggested(source, **options):
    """Each format that the error names."""
    return re.findall("format='(.*?)'", rejection(source, **options))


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
    path = write("a.csv", end.join(["level", "1.5", gap, "2.5", "3.5", gap, ""]))
    as_null, as_no_row = suggested(path)
    assert read(path, format=as_null) == {"level": [1.5, None, 2.5, 3.5, None]}
    assert read(path, format=as_no_row) == {"level": [1.5, 2.5, 3.5]}


def test_one_column_with_no_header_keeps_the_nulls_at_its_top():
    pd.Series([None, None, 1.5, 2.5]).to_csv("a.csv", header=False, index=False)
    assert read("a.csv", names=["x"]) == {"x": [None, None, 1.5, 2.5]}
    path = write("b.csv", "\n1.5\n2.5\n")
    assert [read(path, format=it)["column_0"] for it in suggested(path)] == [[None, 1.5, 2.5], [1.5, 2.5]]


def test_empty_lines_are_nulls_all_through_a_long_file():
    values = [None if row % 3 == 1 else "x" * 1000 for row in range(4000)]
    path = write("a.csv", "text\n" + "".join(f"{value or ''}\n" for value in values))
    assert read(path, format="csv:empty_lines=null") == {"text": values}


@pytest.mark.parametrize("text", ["x\n1\n2\n\n \n", "x\r\r\n1\r\r\n2\r\r\n", "\n\nx\n1\n2", 'x\n"a\n\nb\n"\nc\n'])
def test_empty_lines_that_are_no_values(text):
    assert len(read(write("a.csv", text))["x"]) == 2


ROWS = "".join(f"{step},{step + 0.5},{step + 100}\n" for step in range(30))


@pytest.mark.parametrize("under", ["s,degC,kPa\n", "clock,mean,max\n", ",[K],\n", "int,float,int\ns,K,Pa\n"])
def test_rows_of_text_under_the_header(under):
    path = write("a.csv", f"time,heat,pressure\n{under}{ROWS}")
    assert "line 2" in rejection(path, columns=["time"])
    without, as_data = suggested(path)
    assert len(sheaf.Dataset(path, format=as_data)) == 30 + under.count("\n")
    clean = read(write("b.csv", f"time,heat,pressure\n{ROWS}"))
    assert read(path, format=without) == clean


@pytest.mark.parametrize("cell", ["12 kg", "1O", "it's 5%+", "tbd", "2024-01-01"])
def test_a_cell_that_turns_numbers_into_text(cell):
    path = write("a.csv", f"time,heat,pressure\n{ROWS}30,{cell},7\n{ROWS}")
    assert f"column 'heat': line 32: expected numbers, found '{cell}'" in rejection(path)
    assert read(path, format=suggested(path)[0])["heat"][29:32] == [29.5, None, 0.5]
    assert len(sheaf.Dataset(path).drop("heat")[:]["time"]) == 61
    assert len(read(path, columns=["time"])["time"]) == 61
    assert read(path, spec={"heat": sheaf.Spec((), "str")})["heat"][30] == cell
    with pytest.raises(sheaf.SheafError, match="line 32"):
        sheaf.Dataset(path, spec={"heat": sheaf.Spec((), "float32")})


@pytest.mark.parametrize(
    ("cell", "number"),
    {
        "$5.50": 5.5,
        "5 €": 5,
        '"-$1,234"': -1234,
        '"($1,234.50)"': -1234.5,
        "(0.25)": -0.25,
        "0.25-": -0.25,
        "\uff11\uff12": 12,
        "\u0661\u0662": 12,
        ".": None,
        "..": None,
        "\u2014": None,
    }.items(),
)
def test_numbers_as_spreadsheets_show_them(cell, number):
    path = write("a.csv", f"n,x\n1,{cell}\n2,3\n")
    assert read(path)["x"] == read(path, spec={"x": sheaf.Spec((), "float32")})["x"] == [number, 3]
    assert read(path, spec={"x": sheaf.Spec((), "str")})["x"] == [cell.strip('"'), "3"]


def test_percent_and_mixed_currencies_are_ambiguous():
    path = write("a.csv", 'share,price,point\n5%,$1,"(1,5)"\n0.7 %,€2,"(2,25)"\n')
    assert [read(path, format=it, columns=["share"])["share"] for it in suggested(path)] == [[0.05, 0.007], [5, 0.7]]
    assert "line 3: '€2' has another currency" in rejection(path, columns=["price"])
    assert read(path, columns=["point"]) == {"point": ["(1,5)", "(2,25)"]}


def test_a_percentage_may_have_an_exponent():
    path = write("a.csv", "x,y\n5%,a\n1e-05%,b\n2.5E+02%,c\n")
    assert read(path, format="csv:percent=fraction")["x"] == [0.05, 1e-7, 2.5]


def test_a_frequent_word_among_measurements_is_named_as_a_null():
    path = write("a.csv", "n,x\n" + "".join(f"{n},{n + 0.5 if n % 3 != 1 else 'not given'}\n" for n in range(30)))
    assert read(path, format=suggested(path)[0])["x"][:3] == [0.5, None, 2.5]


@pytest.mark.parametrize("code", ["PC 17599", "fa5d1e6c", "K1A 0B1", "98107-2117", "85123A", "02134"])
def test_codes_that_are_mostly_digits_are_text(code):
    cells = [*map(str, range(10_001, 10_031)), code]
    assert read(write("a.csv", "code,y\n" + "".join(f"{cell},1\n" for cell in cells)))["code"] == cells


@pytest.mark.parametrize("key", ["2024-01-{:02}", "shop {}", "{}"])
@pytest.mark.parametrize("last", ["Total,210", "TOTAL:,210", "Gesamt,210", "合計,210", ",210", "Sum,210\nMean,10.5"])
def test_a_closing_total_row(key, last):
    rows = "".join(f"{key.format(number)},{number}\n" for number in range(1, 21))
    path = write("a.csv", f"key,sales\n{rows}\n{last}\n,\n")
    assert "row 20: this row contains the total" in rejection(path)
    without, as_data = suggested(path)
    assert read(path, format=without)["sales"] == list(range(1, 21))
    assert read(path, format=as_data, columns=["sales"])["sales"][20] == 210


def test_a_total_above_the_rows():
    path = write("a.csv", "shop,sales\nAll shops,12\na,5\nb,7\n")
    assert [read(path, format=it)["sales"] for it in suggested(path)] == [[5, 7], [12, 5, 7]]


def test_a_total_above_rows_with_no_header():
    path = write("a.csv", "All shops,12\na,5\nb,7\n")
    names = ["shop", "sales"]
    assert [read(path, format=it, names=names)["sales"] for it in suggested(path, names=names)] == [[5, 7], [12, 5, 7]]


def test_a_repeated_header_with_padding_is_not_a_row():
    assert "line 4 repeats the header" in rejection(write("a.csv", "a, b\nx, y\nz, w\na, b\nq, r\n"))


def test_the_last_rows_of_a_long_file_are_skipped():
    path = write("a.csv", "x,pad\n" + "".join(f"{row},{'p' * 100_000}\n" for row in range(23)))
    assert read(path, format="csv:skip_last=13", columns=["x"]) == {"x": list(range(10))}


def test_ordinary_tables_are_not_rejected():
    draw = random.Random(0)
    for rows in [*range(1, 40)] * 5:
        cells = [[draw.choice(["ant", "bee"]), draw.randrange(2), draw.randrange(-3, 9), row] for row in range(rows)]
        assert len(sheaf.Dataset(write("a.csv", pd.DataFrame(cells).add_prefix("c").to_csv(index=False)))) == rows
    assert len(read(write("a.csv", "firm,value\nShell,3\nBP,4\nTotal,5\n"))["firm"]) == 3
    assert len(read(write("a.csv", "zip\n" + "90210\n" * 30 + "02134\n"))["zip"]) == 31


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
def test_quotes_that_swallow_rows(separator):
    path = write("a.csv", 'text,label\n"Well no,0\nfine,1\nand that is all.",1\nlast,0\n'.replace(",", separator))
    assert "line 2: a quote joins" in rejection(path)
    assert [len(sheaf.Dataset(path, format=it)) for it in suggested(path)] == [4, 2]
    assert len(sheaf.Dataset(write("b.csv", 'text,label\n"Well,\nno",0\nfine,1\n'))) == 2


@pytest.mark.parametrize("indent", [0, 2])
@pytest.mark.parametrize("orient", ["table", "columns", "index", "split", "records", "values"])
def test_a_whole_table_in_one_json_object(orient, indent):
    frame = pd.DataFrame({"x": range(50), "y": [f'"{n}"' if n % 7 else None for n in range(50)]}).query("x != 3")
    frame.to_json("a.json", orient=orient, indent=indent)
    expected = pa.table(frame.reset_index(drop=True)).to_pydict()
    assert list(read("a.json").values()) == list(expected.values())
    assert list(read("a.json")) == (["column_0", "column_1"] if orient == "values" else ["x", "y"])


@pytest.mark.parametrize("orient", ["table", "columns", "index", "split"])
@pytest.mark.parametrize("rows", [2, 3, 6])
def test_the_labels_of_a_json_table_are_a_column(orient, rows):
    frame = pd.DataFrame({"x": range(6), "y": list("uvwxyz")}, index=list("abcdef"))[:rows]
    frame.to_json("a.json", orient=orient)
    assert read("a.json") == frame.reset_index().to_dict("list")


@pytest.mark.parametrize("orient", ["table", "columns", "index", "split"])
def test_years_that_label_a_json_table_are_not_row_numbers(orient):
    pd.DataFrame({"x": [1, 2]}, index=[2001, 2002]).to_json("a.json", orient=orient)
    assert read("a.json") == {"index": [2001, 2002], "x": [1, 2]}


def test_the_labels_of_a_json_table_do_not_clash_with_its_column_index():
    frame = pd.DataFrame({"index": [1, 2], "x": [3, 4]}, index=["p", "q"])
    frame.to_json("a.json", orient="split")
    assert read("a.json") == frame.reset_index().to_dict("list")


def test_rows_under_a_repeated_key_are_an_error():
    assert "no columns" in rejection(write("a.json", '{"data":[],"data":[{"a":1}],"x":[1]}'))


@pytest.mark.parametrize(
    "members",
    [
        '"messages":[{"role":"user","content":"a","content":"b"}]',
        '"messages":[{"role":"user","role":"tool","content":"a"}]',
        '"tools":[1],"tools":[2]',
    ],
)
def test_a_repeated_key_in_a_chat_is_an_error_only_if_it_is_read(members):
    path = write("a.jsonl", f'{{{members},"id":1}}\n')
    assert read(path, columns=["id"]) == {"id": [1]}
    assert "line 1: an object has this key twice" in rejection(path)


RECORDS = [{"x": n} for n in range(30)]


@pytest.mark.parametrize(
    "whole",
    [
        {"count": 30, "answers": RECORDS},
        {"page": {"a, b": RECORDS}},
        {"x": list(range(30)), "y": [0] * 30},
        {name: {f"row {n}": n for n in range(30)} for name in "xy"},
    ],
    ids=["under a key", "nested", "lists", "grid"],
)
def test_one_json_object_that_may_be_a_table_names_both_readings(whole):
    path = write("a.json", json.dumps(whole, indent=1))
    as_table, *_, as_row = suggested(path)
    assert read(path, format=as_table)["x"] == list(range(30))
    assert len(sheaf.Dataset(path, format=as_row)) == 1


@pytest.mark.parametrize("columns", [["a", "b"], ["a"]])
def test_a_small_json_table_of_one_type_names_its_orients(columns):
    frame = pd.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]}, index=list("xyz"))[columns]
    for place, orient in enumerate(["columns", "index"]):
        frame.to_json("a.json", orient=orient)
        assert read("a.json", format=suggested("a.json")[place]) == frame.reset_index().to_dict("list")
    lists = write("b.json", '{"a": [1, 2], "b": [4, 5]}')
    assert [read(lists, format=own)["a"] for own in suggested(lists)] == [[1, 2], [[1, 2]]]


@pytest.mark.parametrize("notes", [{}, {"version": 1}])
def test_data_beside_the_records_of_a_json_object_is_not_dropped(notes):
    rows = RECORDS[:2]
    path = write("a.json", json.dumps({"data": rows, "labels": [0, 1], **notes}))
    both, only, one = (read(path, format=own) for own in suggested(path))
    assert (both["data"], both["labels"], only, one["labels"]) == (rows, [0, 1], {"x": [0, 1]}, [[0, 1]])
    assert (
        suggested(write("b.json", json.dumps({"data": rows, "test": RECORDS[:1], **notes})))[0] == "json:records=data"
    )
    described = {"data": rows, "meta": {"page": 1, "of": 1}, "errors": [], "classes": list("abc")}
    assert read(write("c.json", json.dumps(described))) == {"x": [0, 1]}


def test_records_under_a_key():
    assert read(write("a.json", json.dumps({"version": 1, "data": RECORDS})))["x"] == list(range(30))
    pages = write("b.jsonl", lines({"hits": RECORDS[:20]}, {"hits": []}, {"hits": RECORDS[20:]}))
    assert read(pages, format="json:records=hits")["x"] == list(range(30))
    assert suggested(pages, format="json:records=rows") == ["json:records=hits"]
    many = write("c.json", json.dumps({"data": [{"x": n, "pad": "p" * 1000} for n in range(3000)]}))
    assert read(many)["x"] == list(range(3000))
    assert "line 4" in rejection(write("d.json", '{"data": [\n{"x": 1},\n\n{"x": 1, "x": 2}]}'))


@pytest.mark.parametrize(("name", "text"), [("csv", "text\n{}\n"), ("json", '{{"text": "{}"}}\n'), ("text", "{}\n")])
def test_encodings(name, text):
    latin = write("a", text.format("café crème").encode("latin-1"))
    assert read(latin, format=suggested(latin, format=name)[0]) == {"text": ["café crème"]}
    japanese = write("b", text.format("日本語").encode("shift_jis"))
    assert read(japanese, format=f"{name}:encoding=shift_jis") == {"text": ["日本語"]}
    assert "is not EUC-JP" in rejection(japanese, format=f"{name}:encoding=euc_jp")
    for unmarked in ["utf-16-le", "utf-16-be"]:
        assert read(write("c", text.format("café").encode(unmarked)), format=name) == {"text": ["café"]}


def test_one_object_that_is_a_row():
    chat = {"messages": [{"role": "user"}, {"role": "assistant"}]}
    for name, row in [("a.jsonl", chat), ("b.json", [chat]), ("c.json", {"start": 0, "target": list(range(50))})]:
        assert len(sheaf.Dataset(write(name, lines(row)))) == 1


@pytest.mark.parametrize("other", [[{"type": "text", "text": "é"}], {"a": [1, None]}, 7])
def test_a_field_of_several_kinds_is_rejected_until_it_is_declared(other):
    rows = ({"answer": it, "messages": [{"role": "user", "content": it}]} for it in ["Hi", other, None])
    path = write("a.jsonl", lines(*rows))
    for column in ("answer", "messages.content"):
        with pytest.raises(sheaf.SheafError, match=rf"'{column}': line 2: expected a string.*declare str with spec="):
            sheaf.Loader(sheaf.Dataset(path, columns=[column]), 1)
    assert read(path, columns=["messages.role"]) == {"messages": [[{"role": "user"}]] * 3}
    declared = read(path, spec={"answer": sheaf.Spec((), "str"), "messages.content": sheaf.Spec((None,), "str")})
    assert declared["messages"][0] == [{"role": "user", "content": "Hi"}]
    assert declared["answer"] == ["Hi", json.dumps(other), None]


def test_a_field_of_several_kinds_counts_in_a_state_only_if_it_is_read():
    paths = [write(f"{text}.jsonl", lines({"x": 1, "y": text}, {"x": 2, "y": []})) for text in "ab"]
    first, second = (sheaf.Loader(sheaf.Dataset(path, columns=["x"]), 1) for path in paths)
    second.load_state_dict(first.state_dict())
    first, second = (sheaf.Loader(sheaf.Dataset(path, spec={"y": sheaf.Spec((), "str")}), 1) for path in paths)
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


@pytest.mark.parametrize("options", [None, "csv:percent=number,null=tbd"])
def test_a_state_from_when_formatted_numbers_were_text_resumes(options):
    kept = json.loads((KEPT / "state-v1-csv.json").read_text())
    rows = (f"{n},${n}.5,{n}%,{'tbd' if n == 7 else n},2024-01-{n:02}T08:00+09:00\n" for n in range(1, 31))
    path = write("a.csv", "id,price,share,size,at\n" + "".join(rows))
    loader = sheaf.Loader(sheaf.Dataset(path, columns=["id"], format=options), 4, shuffle=True)
    loader.load_state_dict(kept["state"])
    assert [batch["id"].tolist() for batch in loader] == kept["rest"]
