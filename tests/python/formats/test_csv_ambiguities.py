"""CSV that can be read in two ways is read rightly, or rejected with an option that works when it is pasted in."""

import csv
import datetime as dt
import io

import pandas as pd
import pyarrow as pa
import pytest
import sheaf
from csv_files import read, suggested, write
from PIL import Image

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def by_pandas(text, **options):
    frame = pd.read_csv(io.StringIO(text), **options)
    return pa.table(frame.add_prefix("column_") if "header" in options else frame).to_pydict()


def dates(start, count, step):
    return list(pd.date_range(start, periods=count, freq=step).date)


def write_dates(days, pattern):
    return write("day\n" + "".join(f"{day:{pattern}}\n" for day in days))


@pytest.mark.parametrize("pattern", ["%y-%m-%d", "%y/%m/%d", "%y.%m.%d", "%d-%m-%y", "%d.%m.%y", "%m/%d/%y"])
@pytest.mark.parametrize("days", [dates("2023", 365, "D"), dates("1998", 900, "W")], ids=["days", "weeks"])
def test_a_year_of_two_digits_is_found_at_either_end(days, pattern):
    assert read(write_dates(days, pattern)) == {"day": days}


@pytest.mark.parametrize("days", [dates("2024-01-15", 3, "D"), dates("2021", 30, "MS"), dates("2021", 30, "ME")])
def test_a_few_dates_whose_year_may_be_first_are_rejected(days):
    path = write_dates(days, "%y/%m/%d")
    year_first, day_first = suggested(path)
    assert read(path, format=year_first) == {"day": days}
    assert read(path, format=day_first)["day"][0] == dt.datetime.strptime(f"{days[0]:%y/%m/%d}", "%d/%m/%y").date()


@pytest.mark.parametrize("days", [dates("2024-01-15", 3, "D"), dates("2001", 280, "ME"), dates("2001", 280, "MS")])
def test_ordinary_dates_have_their_year_last(days):
    assert read(write_dates(days, "%d.%m.%y")) == {"day": days}


def test_text_whose_year_may_be_first_does_not_order_rows():
    days = [f"{day:%y-%m-%d}" for day in dates("2023", 365, "D")]
    with pytest.raises(sheaf.SheafError, match="may come first"):
        sheaf.Dataset({"day": days}, order_by="day", every="1d")[0]


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("text", "good {}; would buy again"),
        ("Page title", "Title {} | Site"),
        ("Genres", "Drama|War{}"),
        ("ids", "7;{}"),
    ],
)
@pytest.mark.parametrize("options", [None, "csv:header"])
def test_one_column_whose_cells_hold_a_separator(name, cell, options):
    cells = [cell.format(number) for number in range(30)]
    assert read(write("\n".join([name, *cells])), format=options) == {name: cells}


@pytest.mark.parametrize("text", ["report\nname;n\na;1\nb;2\n", "report\n\nname;n\na;x\n", "Kunden\nname;n\na;x\n"])
def test_a_title_of_one_word_names_no_column(text):
    assert read(write(text)) == by_pandas(text, sep=";", skiprows=1)


@pytest.mark.parametrize("cells", [["16", "3,22", "1,2", "1,20"], ["4", *(f"{n},{n + 1}" for n in range(9))]])
def test_lists_of_labels_are_not_taken_for_fractions(cells):
    path = write(pd.DataFrame({"id": "a", "labels": cells}).to_csv(index=False))
    assert read(path, format=suggested(path)[0])["labels"] == [float(cell.replace(",", ".")) for cell in cells]
    assert read(path, spec={"labels": sheaf.Spec((), "str")})["labels"] == cells


@pytest.mark.parametrize("cells", [["16", "3,22", "1,2"], ["1,20", "3,22"], ["1,50", "2", "0,05"]])
def test_quoted_decimal_commas_are_numbers(cells):
    path = write(pd.DataFrame({"id": "a", "x": cells}).to_csv(index=False))
    assert read(path)["x"] == [float(cell.replace(",", ".")) for cell in cells]


@pytest.mark.parametrize("last", ["192.168.100.148", "10.0.0.1"])
def test_ip_addresses_are_text(last):
    text = "source,x\n" + "192.168.100.147,1.234\n" * 20 + f"{last},2.345\n"
    assert read(write(text)) == by_pandas(text)


@pytest.mark.parametrize("separator", [";", "\t"])
def test_decimal_commas_in_every_line_separate_nothing(separator):
    text = "a;1,5\nb;2,5\nc;3,25\n".replace(";", separator)
    assert read(write(text)) == by_pandas(text, sep=separator, decimal=",", header=None)
    text = "Name, Vorname;Gewicht, kg\nMeier, Hans;81,5\nKoch, Ute;62,5\n".replace(";", separator)
    assert read(write(text)) == by_pandas(text, sep=separator, decimal=",")


def test_a_first_row_whose_cells_recur_is_data():
    text = "".join(f"{['ham', 'ham', 'spam'][row % 3]}\tmessage {row}\n" for row in range(200))
    assert read(write(text)) == by_pandas(text, sep="\t", header=None)
    text = "?,a,NA\n1,b,2.5\n2,a,3.5\n3,b,1\n"
    assert read(write(text)) == by_pandas(text, na_values="?", header=None)


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"{row // 3},{row + 1}\n" for row in range(200)),
        "0,1\n1,2\n2,3\n",
        "bob,2000\nann,35000\nkim,150\n",
        "good film,\nbad film,0\nok film,1\n",
    ],
    ids=["edges", "path", "year", "empty cell"],
)
def test_a_first_row_that_may_be_data_is_not_lost(text):
    as_data, as_header, *_ = suggested(write(text))
    assert read("a.csv", format=as_data) == by_pandas(text, header=None)
    assert len(sheaf.Dataset("a.csv", format=as_header)) == text.count("\n") - 1


@pytest.mark.parametrize("text", ["land,2020\nFR,67000000\nDE,83000000\n", "word\nthe\nword\nis\n", "a,b\nx,y\nx,z\n"])
def test_a_header_that_is_a_little_like_data(text):
    assert read(write(text)) == by_pandas(text)


TABLE = "day,amount\n" + "".join(f"d{day},{day}.5\n" for day in range(28))


@pytest.mark.parametrize("notes", ["# a, b\n# made by x\n", "# made by x\n# a, b\n"])
def test_notes_as_wide_as_the_table(notes):
    assert read(write(notes + TABLE)) == by_pandas(TABLE)


def test_the_titles_of_the_world_bank():
    table = '"Country Name","Code","1960","1961",\n"Aruba","ABW","54608","55811",\n"Chad","TCD","","3",\n'
    titles = '"Data Source","World Development Indicators",\n\n"Last Updated Date","2024-01-01",\n\n'
    assert read(write(titles + table)) == by_pandas(table, usecols=range(4))


@pytest.mark.parametrize("titles", ["Account,Checking\nPeriod,January\n\n", "Account,Checking\nBalance,7\n\n"])
def test_titles_as_wide_as_the_table_are_offered_skip(titles):
    assert suggested(write(titles + TABLE))[0] == "csv:skip=2"
    assert read("a.csv", format="csv:skip=2") == by_pandas(TABLE)


def test_titles_of_another_width_are_offered_skip():
    table = "a,b,c\nx,y,z\nu,v,w\n"
    assert read(write("Account,Checking\nPeriod,May\n" + table), format=suggested("a.csv")[0]) == by_pandas(table)


@pytest.mark.parametrize(
    "text", ['"a","b"\n"r",5,"x"\n"s",7,"y"\n', '"a" "b"\n"r" 5 "x"\n"s" 7 "y"\n', "a\tb\nr\t5\tx\ns\t7\ty\n"]
)
def test_the_row_names_of_r_are_a_column(text):
    assert read(write(text)) == {"column_0": ["r", "s"], "a": [5, 7], "b": ["x", "y"]}


def test_quotes_behind_backslashes():
    cells = ['he said "hi" ok', '"', "a\\", 'é\\"b,\n' * 30, "x"]
    frame = pd.DataFrame({"text": cells, "id": range(5)})
    path = write(frame.to_csv(index=False, doublequote=False, escapechar="\\", quoting=csv.QUOTE_NONNUMERIC))
    assert read(path, format=suggested(path)[0]) == frame.to_dict("list")


def test_a_folder_of_images_takes_the_options_of_its_metadata():
    Image.new("RGB", (4, 4)).save("a.png")
    write("file_name,day\na.png,01/02/2024\n", "metadata.csv")
    assert read(".", format=suggested(".", format="images")[0]) == {"image": ["a.png"], "day": [dt.date(2024, 2, 1)]}


@pytest.mark.parametrize("last", [",37.6,10", "Total,37.7,", "Source: ONS,,", "Note: rounded,,\n© ONS,,"])
def test_a_small_table_with_a_total_or_a_note_below_it(last):
    table = "shop,sales,n\na,10.4,1\nb,20.4,2\nc,5.4,3\nd,1.4,4\n"
    without, as_data = suggested(write(f"{table}{last}\n"))
    assert read("a.csv", format=without) == by_pandas(table)
    assert read("a.csv", format=as_data) == by_pandas(f"{table}{last}\n")


@pytest.mark.parametrize("last", [",37.6,5", "e,,", "Alien: Covenant,,"])
def test_a_last_row_with_empty_cells_is_data(last):
    text = f"shop,sales,n\na,10.4,1\nb,20.4,2\nc,5.4,3\nd,1.4,4\n{last}\n"
    assert read(write(text)) == by_pandas(text)


def test_another_encoding_matters_only_in_columns_that_are_read():
    path = write("name,n\nJosé,1\nMüller,2\n".encode("cp1252"))
    assert read(path, columns=["n"]) == pa.table(sheaf.Dataset(path).drop("name")).to_pydict() == {"n": [1, 2]}
    for options in [{}, {"spec": {"name": sheaf.Spec((), "str")}}]:
        assert read(path, format=suggested(path, **options)[0])["name"] == ["José", "Müller"]
    with pytest.raises(sheaf.SheafError, match="line 2 is not UTF-8"):
        sheaf.Dataset(path).encode("name")[:]
