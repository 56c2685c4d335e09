"""Text of many blocks, whose types are not known until its end, against Python's own readers."""

import csv
import datetime as dt
import gzip
import io
import json
import random

import pyarrow as pa
import pytest
import sheaf

# With it, a few thousand rows are more than is parsed at once.
FILLER = "x" * 3000
ROWS = 3500


def read(path, **options):
    return pa.table(sheaf.Dataset(path, **options))


@pytest.mark.parametrize(
    ("early", "last", "expected"),
    [
        ("1", "2.5", [1.0, 2.5]),
        ("", "7", [None, 7]),
        ("1", "18446744073709551615", [1, 2**64 - 1]),
        ("2024-01-31", "2024-02-01 10:00", [dt.datetime(2024, 1, 31), dt.datetime(2024, 2, 1, 10)]),
        ("01/02/2024", "13/02/2024", [dt.date(2024, 2, 1), dt.date(2024, 2, 13)]),
        ("1.234", "1.234,5", [1234.0, 1234.5]),
    ],
)
def test_the_last_row_of_a_csv_decides_how_the_first_is_read(tmp_path, early, last, expected):
    (tmp_path / "a.csv").write_text("x\tfiller\n" + f"{early}\t{FILLER}\n" * ROWS + f"{last}\tend\n")
    assert read(tmp_path / "a.csv")["x"].to_pylist() == [expected[0]] * ROWS + [expected[1]]


@pytest.mark.parametrize(
    ("early", "last", "expected"),
    [
        (1, 2.5, 1.0),
        (None, [1], None),
        ({"a": 1}, {"a": 2, "b": 3}, {"a": 1, "b": None}),
        ("2024-01-31", "x", "2024-01-31"),
    ],
)
def test_the_last_row_of_json_decides_how_the_first_is_read(tmp_path, early, last, expected):
    rows = [{"x": early, "filler": FILLER}] * ROWS + [{"x": last, "filler": "end"}]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert read(tmp_path / "a.jsonl")["x"].to_pylist() == [expected] * ROWS + [last]


@pytest.mark.parametrize("rows", [6000, 12_000])
def test_the_batches_of_text_do_not_depend_on_how_it_is_stored(tmp_path, rows):
    text = "id,filler\n" + "".join(f"{row},{FILLER}\n" for row in range(rows))
    forms = {"a.csv": text.encode(), "b.csv.gz": gzip.compress(text.encode(), 1), "c.csv": text.encode("utf-16")}
    seen = []
    for name, body in forms.items():
        (tmp_path / name).write_bytes(body)
        loader = sheaf.Loader(tmp_path / name, 500, shuffle=True, memory="8MiB")
        seen.append(([batch["id"].tolist() for batch in loader], loader.state_dict()))
    assert seen[0] == seen[1] == seen[2]
    assert sorted(row for batch in seen[0][0] for row in batch) == list(range(rows))


def test_numbers_of_every_length_are_those_that_python_reads(tmp_path):
    rng = random.Random(0)
    integers = [str(rng.randrange(-(10**digits), 10**digits)) for digits in rng.choices(range(1, 16), k=20_000)]
    forms = [*(f".{digits}f" for digits in range(18)), ".0e", ".3e", ".18e", ""]
    floats = [format(rng.uniform(-1, 1) * 10 ** rng.randrange(-3, 8), rng.choice(forms)) for _ in integers]
    (tmp_path / "a.csv").write_text("a,b\n" + "".join(f"{a},{b}\n" for a, b in zip(integers, floats, strict=True)))
    table = read(tmp_path / "a.csv")
    assert table["a"].to_pylist() == list(map(int, integers))
    assert list(map(float.hex, table["b"].to_pylist())) == [float(text).hex() for text in floats]


def awkward_words(count):
    rng, parts = (
        random.Random(0),
        ['"', '""', ",", "\n", "\r\n", " ", "\\", "\\" * 3, "é", "{", "]", "|", "word", "x" * 70],
    )
    return ["w" + "".join(rng.choices(parts, k=rng.randrange(6))) for _ in range(count)]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("line_break", ["\n", "\r\n"])
def test_quoted_cells_are_those_that_python_wrote(tmp_path, quoting, line_break):
    words, text = awkward_words(80_000), io.StringIO()
    rows = list(zip(words[::2], words[1::2], strict=True))
    csv.writer(text, quoting=quoting, lineterminator=line_break).writerows([("a", "b"), *rows])
    (tmp_path / "a.csv").write_bytes(text.getvalue().encode())
    table = read(tmp_path / "a.csv", format="csv:separator=comma")
    assert list(zip(table["a"].to_pylist(), table["b"].to_pylist(), strict=True)) == rows


@pytest.mark.parametrize("indent", [None, 1])
def test_strings_with_brackets_and_escapes_are_those_that_python_wrote(tmp_path, indent):
    words = awkward_words(40_000)
    rows = [{"a": a, "b": [{"c": b}]} for a, b in zip(words[::2], words[1::2], strict=True)]
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps(row, indent=indent) for row in rows))
    assert read(tmp_path / "a.jsonl").to_pylist() == rows


def test_json_numbers_of_every_length_are_those_that_python_reads(tmp_path):
    rng = random.Random(0)
    integers = [rng.randrange(-(2**bits), 2**bits) for bits in rng.choices(range(64), k=20_000)]
    forms = [*(f".{digits}f" for digits in range(1, 25)), ".0e", ".3E", ".18e", ""]
    floats = ["7", *(format(rng.uniform(-1, 1) * 10 ** rng.randrange(-9, 20), rng.choice(forms)) for _ in integers[1:])]
    lines = (f'{{"a":{a},"b":{b}}}' for a, b in zip(integers, floats, strict=True))
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    table = read(tmp_path / "a.jsonl")
    assert table["a"].to_pylist() == integers
    assert list(map(float.hex, table["b"].to_pylist())) == [float(text).hex() for text in floats]


def draw_maker(rng, depth):
    """A function that draws the values of one path."""
    if depth and rng.random() < 0.3:
        item = draw_maker(rng, depth - 1)
        return lambda: None if rng.random() < 0.1 else [item() for _ in range(rng.randrange(4))]
    if depth and rng.random() < 0.6:
        keys = rng.sample(["a", "b", "é", 'q"', "a key of more than sixteen bytes", "a key of more than sixteen"], 3)
        makers = {key: draw_maker(rng, depth - 1) for key in keys}
        return lambda: {key: makers[key]() for key in rng.sample(keys, 3) if rng.random() < 0.8}
    kinds = [[True, False], [0, -3, 2**60], [1, -2.5, 1e-9], ["", "\t\\/\b\f\0", "😀é", "NaN"], ["2024-01-31"], []]
    choices = [*rng.choice(kinds), None]
    return lambda: rng.choice(choices)


def test_regular_json_is_read_as_any_other(tmp_path):
    rng = random.Random(0)
    for _ in range(100):
        make = draw_maker(rng, 3)
        ensure_ascii = rng.random() < 0.5
        lines = "".join(json.dumps({"x": make()}, ensure_ascii=ensure_ascii) + "\n" for _ in range(20))
        found = []
        # One parser leaves a block with `Infinity` to the other.
        for last in ["1.5", "Infinity"]:
            (tmp_path / "a.jsonl").write_text(f'{lines}{{"y": {last}}}', encoding="utf-8")
            found.append(read(tmp_path / "a.jsonl").select(["x"]))
        assert found[0].equals(found[1]), lines


@pytest.mark.parametrize(
    "value", ["01", "1.", ".5", "-", "1e", "1e+", "+1", "tru", "nul", "[1,]", "[1 2]", '"\\x"', '"\\u12"', '"\t"', "1,"]
)
def test_a_malformed_value_among_regular_rows_is_rejected(tmp_path, value):
    usual = {"[": "[1]", '"': '"a"', "t": "true"}.get(value[0], "1.5")
    (tmp_path / "a.jsonl").write_text("".join(f'{{"x":{each}}}\n' for each in [usual, usual, value, usual]))
    with pytest.raises(sheaf.SheafError, match="line 3 is truncated or is not valid JSON"):
        read(tmp_path / "a.jsonl")


def save_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_the_limit_on_sparse_keys_covers_all_depths_together(tmp_path):
    ratings = [{f"u{row % 100}": {f"i{row // 100}": 1}} for row in range(6000)]
    with pytest.raises(sheaf.SheafError, match="line 1: these objects have 6100 keys and share few"):
        sheaf.Dataset(save_lines(tmp_path / "a.jsonl", ratings))
    path = save_lines(tmp_path / "b.jsonl", ({"id": row, "ratings": own} for row, own in enumerate(ratings)))
    with pytest.raises(sheaf.SheafError, match=r"column 'ratings'.*6100 keys"):
        read(path)
    assert read(path, columns=["id"])["id"].to_pylist() == list(range(6000))


def test_events_of_many_kinds_are_not_too_sparse(tmp_path):
    events = [{f"kind{row % 200}": {f"field{key}": True for key in range(10)}} for row in range(8000)]
    found = read(save_lines(tmp_path / "a.jsonl", events), columns=["kind7"])["kind7"]
    assert found.to_pylist() == [event.get("kind7") for event in events]
