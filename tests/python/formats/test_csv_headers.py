"""A CSV file with no header loses no row, and public tables open in the form that they are published in."""

import io
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sheaf
from csv_files import read, suggested, write

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def by_pandas(text, **options):
    frame = pd.read_csv(io.StringIO(text), header=None, **options).add_prefix("column_")
    return pa.Table.from_pandas(frame).to_pydict()


def lines(line, count=120):
    draw = random.Random(0)
    return "".join(line(row, draw) + "\n" for row in range(count))


def adult(_, draw):
    work = draw.choice(["Private", "State-gov", "?"])
    return f"{draw.randrange(17, 90)}, {work}, {draw.randrange(10**5, 10**6)}, {draw.choice(['<=50K', '>50K'])}"


def criteo(_, draw):
    counts = [draw.choice(["", "-1", str(draw.randrange(999))]) for _ in range(13)]
    return "\t".join([str(draw.randrange(2)), *counts, *(f"{draw.getrandbits(32):08x}" for _ in range(26))])


HEADLESS = {
    "iris": ("5.1,3.5,1.4,0.2,setosa\n4.9,3.0,1.4,0.2,setosa\n7.0,3.2,4.7,1.4,versicolor\n\n", {}),
    "adult": (lines(adult), {"skipinitialspace": True}),
    "adult test": ("|1x3 Cross validator\n" + lines(adult), {"skipinitialspace": True, "skiprows": 1}),
    "criteo": (lines(criteo), {"sep": "\t"}),
    "ratings": (lines(lambda n, draw: f"{n + 196}\t242\t{draw.randrange(1, 6)}\t{881250949 + n}"), {"sep": "\t"}),
    "labels and text": ("1,fine\n0,poor\n1,good\n", {}),
    "one column": ("0.5\n0.25\n2.5\n", {}),
    "empty cells": ("7,,\n3,2,x\n4,1,y\n", {}),
    "quotes after spaces": ('3, "a, b", x\n1, "c", y\n', {"skipinitialspace": True}),
    "aligned": (" 0.5  18.0   2\n12.5   0.0  11\n 3.0 100.0   7\n", {"sep": r"\s+"}),
    "aligned with names": ('18.0   8   307.0\t"buick 320"\n9.5   4    97.0\t"ford pinto"\n', {"sep": r"\s+"}),
}


@pytest.mark.parametrize(("text", "options"), HEADLESS.values(), ids=HEADLESS)
def test_a_first_row_of_data_is_kept(text, options):
    expected = by_pandas(text, **options)
    assert read(write(text)) == read(write(text), format="csv:no_header") == expected
    names = [f"c{place}" for place in range(len(expected))]
    assert read(write(text), names=names) == dict(zip(names, expected.values(), strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "country,2019,2020\nFR,1.5,2.5\nDE,3.5,4.5\n",
        "id,400.5,410.5,420.5\n1,0.1,0.2,0.3\n2,0.3,0.1,0.2\n",
        "shop,2024-01-01,2024-01-02\na,1,2\nb,3,4\n",
        ",600519,1398,300750\n" + "".join(f"2024-01-{day:02},{day}.5,7.5,{day}\n" for day in range(1, 20)),
        "0,1,2\n5,1,7\n6,8,9\n",
        "item,1,2,3,4\na,5,0,2,1\nb,0,0,7,1\n",
    ],
)
def test_numbers_that_name_columns_are_a_header(text):
    found, expected = read(write(text)), pd.read_csv(io.StringIO(text)).to_dict("list")
    assert list(found.items())[1:] == list(expected.items())[1:]


@pytest.mark.parametrize("text", ["0\n1\n0\n", "0.1,0.5,0.9\n4,5,6\n5,6,8\n", "gene,9,3,7\n1,2,3,4\n2,3,4,5\n"])
def test_a_first_row_that_could_be_either_is_rejected(text):
    as_data, as_header = suggested(write(text))
    assert [len(sheaf.Dataset("a.csv", format=it)) for it in (as_data, as_header)] == [3, 2]


def test_skipping_a_title_makes_no_header_of_data():
    path = write(HEADLESS["adult test"][0])
    assert [len(sheaf.Dataset(path, format=it)) for it in suggested(path, format="csv:skip=1")] == [120, 119]


def test_names_do_not_make_data_of_a_header():
    path = write("a,b\n1,2\n3,4\n")
    assert read(path, names=["a", "b"]) == {"a": [1, 3], "b": [2, 4]}
    assert read(path, names=["x", "y"], format=suggested(path, names=["x", "y"])[0]) == {"x": [1, 3], "y": [2, 4]}
    with pytest.raises(sheaf.SheafError, match="3 names, but line 1 has 2"):
        read(path, names=["x", "y", "z"])


def test_a_word_for_null_holds_in_text_too():
    text = lines(adult)
    assert read(write(text), format="csv:null=?") == by_pandas(text, skipinitialspace=True, na_values="?")


def test_films_in_latin_1_open_with_the_option_that_the_error_names():
    text = "1::Toy Story (1995)::Comedy\n2::Misérables, Les (1995)::Drama|War\n3::Heat (1995)::Action\n"
    path = write(text.encode("latin-1"), "movies.dat")
    assert read(path, format=suggested(path, format="csv")[0]) == by_pandas(text, sep="::", engine="python")


def test_a_suggestion_keeps_the_options_that_were_given():
    path = write("é;share\na;5%\n".encode("latin-1"))
    assert read(path, format=suggested(path, format=suggested(path)[0])[0]) == {"é": ["a"], "share": [0.05]}


def test_a_single_space_separates_empty_cells_unless_columns_are_aligned():
    frame = pd.DataFrame({"a": [1.0, np.nan], "b": [np.nan, 2.0], "c": ["x y", "z"]})
    assert read(write(frame.to_csv(sep=" ", index=False)), format="csv:separator=space") == pa.table(frame).to_pydict()
    assert read(write("  a  b\n  x yy\n zz  w\n"), format="csv:separator=space") == {"a": ["x", "zz"], "b": ["yy", "w"]}
    assert read(write("count\n1 234\n5 678\n")) == {"count": [1234, 5678]}
