"""Requests that are written otherwise than the training rows were."""

import csv
import datetime
import decimal
import pickle
import uuid

import numpy as np
import pyarrow as pa
import pytest
import sheaf


def saved(data, **functions):
    return sheaf.Preparation.from_json(data.preparation.to_json(), functions)


def written(path, text):
    path.write_text(text)
    return path


def test_a_cell_that_is_ambiguous_alone_is_rejected_and_not_filled(tmp_path):
    training = written(tmp_path / "train.csv", 'income,k\n"1,200,000",a\n"4,100",b\n"900",c\n')
    request = written(tmp_path / "request.csv", 'income,k\n"4,100",b\n')
    prepare = saved(sheaf.Dataset(training).scale("income", fill=0))
    with pytest.raises(sheaf.SheafError, match="decimal_point"):
        prepare(request)[:]
    batch = prepare(sheaf.Dataset(request, format="csv:decimal_point"))[:]
    assert prepare.invert("income", batch["income"]) == pytest.approx([4100], abs=0.1)


@pytest.mark.parametrize(
    ("telling", "expected"), [("25/03/2024", datetime.date(2024, 3, 2)), ("03/25/2024", datetime.date(2024, 2, 3))]
)
def test_dates_are_read_in_the_order_of_the_training_file(tmp_path, telling, expected):
    prepare = saved(sheaf.Dataset(written(tmp_path / "train.csv", f"t,v\n01/01/2024,1\n{telling},2\n")))
    file = written(tmp_path / "request.csv", "t,v\n02/03/2024,1\n")
    for request in (file, [{"t": "02/03/2024"}], {"t": ["02/03/2024", "12/25/2024", "25/12/2024"]}):
        assert pa.table(prepare(request))["t"][0].as_py() == expected


def rows(data):
    return pa.table(data).to_pylist()


@pytest.mark.parametrize(
    ("options", "cells", "expected"),
    [
        ("day_first", ["01/02/2024"], datetime.date(2024, 2, 1)),
        ("day_first", ["10/02/01", "11/02/30", "NA"], datetime.date(2001, 2, 10)),
        ("year_first", ["24/01/15", "24/02/03"], datetime.date(2024, 1, 15)),
        ("year_first", ["99.01.15 09:30", "NA"], datetime.datetime(1999, 1, 15, 9, 30)),
        ("", [f"24/01/{day:02}" for day in range(31, 0, -1)] + ["NA"], datetime.date(2024, 1, 31)),
    ],
)
def test_dates_follow_the_options_and_the_year_position_of_training(tmp_path, options, cells, expected):
    file = written(tmp_path / "train.csv", "t,v\n" + "".join(f"{cell},1\n" for cell in cells))
    data = sheaf.Dataset(file, format=f"csv:{options}")
    assert rows(saved(data)(file)) == rows(data)
    assert rows(saved(data)([{"t": cells[0]}])) == [{"t": expected}]


def test_what_was_missing_in_the_training_file_is_missing_in_a_request(tmp_path):
    file = written(tmp_path / "train.csv", "n,c\n1,NA\n-999,-999\nunknown,unknown\nNA,\n,b\n")
    prepare = saved(sheaf.Dataset(file, format="csv:null=-999,null=unknown"))
    expected = [{"n": 1, "c": "NA"}, *[{"n": None, "c": None}] * 3, {"n": None, "c": "b"}]
    assert rows(prepare(file)) == expected
    assert rows(prepare(list(csv.DictReader(file.read_text().splitlines())))) == expected
    assert rows(prepare({"n": [-999.0, 2.0]})) == [{"n": None}, {"n": 2}]
    assert rows(pickle.loads(pickle.dumps(prepare({"n": [-999]})))) == [{"n": None}]
    assert rows(saved(sheaf.Dataset({"c": ["a"]}))({"c": [""]})) == [{"c": ""}]


def test_a_csv_request_parses_numbers_as_the_training_file_did(tmp_path):
    training = written(tmp_path / "train.csv", "people\tshare\n1.234,5\t5%\n")
    prepare = saved(sheaf.Dataset(training, format="csv:decimal_comma,percent=fraction"))
    request = written(tmp_path / "request.csv", "people\tshare\n2.000\t50%\n")
    assert rows(prepare(request)) == [{"people": 2000, "share": 0.5}]
    assert rows(prepare(sheaf.Dataset(request, format="csv:decimal_point,percent=number"))) == [
        {"people": 2, "share": 50}
    ]


@pytest.mark.parametrize(
    ("options", "cells"),
    [
        ("decimal_comma", ["2.000", "1.234,5", "3,25 €"]),
        ("", ["2.000", "1.234,5", "-0,5"]),
        ("decimal_comma,null=9.999", ["2.000", "9.999", "7"]),
        ("decimal_point", ["2.000", "1,234", "(5)"]),
        ("percent=fraction", ["50%", "0.25", "NA"]),
        ("percent=number", ["50%", " 7 "]),
    ],
)
def test_text_in_a_record_is_the_number_that_it_was_in_the_training_file(tmp_path, options, cells):
    file = tmp_path / "train.csv"
    file.write_text("n;other\n" + "".join(f"{cell};1\n" for cell in cells), encoding="utf-8")
    data = sheaf.Dataset(file, format=f"csv:{options}", columns=["n"])
    assert rows(saved(data)([{"n": cell} for cell in cells])) == rows(data)


def test_a_detected_decimal_comma_is_remembered_for_each_column(tmp_path):
    data = sheaf.Dataset(written(tmp_path / "train.csv", "comma;point\n1,5;1.5\n"))
    for prepare in saved(data), saved(sheaf.concat([data, data])):
        for request in (
            [{"comma": "2.000", "point": "2.000"}],
            written(tmp_path / "a.csv", "comma,point\n2.000,2.000\n"),
        ):
            assert rows(prepare(request)) == [{"comma": 2000, "point": 2}]
    assert rows(prepare([{"comma": 2.5}])) == [{"comma": 2.5}]
    whole = saved(sheaf.Dataset(written(tmp_path / "whole.csv", "comma;whole\n1,5;7\n")))
    assert rows(whole([{"whole": "2.000"}])) == [{"whole": 2000}]


@pytest.mark.parametrize(("column", "text"), [("comma", "2.5"), ("point", "2,500"), ("point", "5%")])
def test_a_number_that_training_gave_no_meaning_is_an_error(tmp_path, column, text):
    prepare = saved(sheaf.Dataset(written(tmp_path / "train.csv", "comma;point\n1,5;1.5\n")))
    with pytest.raises(sheaf.SheafError, match=f"'{column}', row 1.*as in training, found '{text}'"):
        prepare({column: ["1", text]})[:]


def test_a_numeric_null_marker_has_the_decimal_comma_of_its_column(tmp_path):
    data = sheaf.Dataset(written(tmp_path / "train.csv", "n;m\n1,5;1\n-9,5;2\n"), format="csv:null=-9%2C5")
    assert rows(saved(data)({"n": [-9.5, 9.5]})) == [{"n": None}, {"n": 9.5}]


def test_decimals_from_a_database_are_trained_on_and_served():
    number = decimal.Decimal
    table = pa.table({"id": [number(2**60 + 1), number(7)], "price": [number("1.0"), number("3.0")]})
    data = sheaf.Dataset(table).encode("id").scale("price")
    assert data.vocabulary["id"] == [7, 2**60 + 1]
    assert rows(saved(data)(table.to_pylist())) == rows(data) == [{"id": 1, "price": -1}, {"id": 0, "price": 1}]
    assert rows(saved(data)([{"price": number("2.25")}])) == [{"price": 0.25}]
    with pytest.raises(sheaf.SheafError, match=r"'id', row 1.*int64"):
        sheaf.Dataset(pa.table({"id": [number(1), number(2**70)]})).encode("id")[:]


def test_a_stack_that_lacks_a_computed_column_names_the_absent_inputs():
    data = sheaf.Dataset({"a": [1], "fare": [2]}).compute({"twice": "fare * 2"}).stack("x", ["a", "twice"])
    with pytest.raises(KeyError, match=r"'twice'.*absent inputs are.*'fare'"):
        saved(data)([{"a": 1}])


def test_an_offset_is_rejected_where_training_had_none():
    prepare = saved(sheaf.Dataset({"t": [datetime.datetime(2024, 1, 1, hour) for hour in range(3)]}))
    with pytest.raises(sheaf.SheafError, match=r"'t', row 1.*offset"):
        prepare({"t": ["2024-01-01T09:00", "2024-01-01T09:00+09:00"]})[:]


def test_a_fraction_is_taken_where_whole_numbers_become_floats():
    data = sheaf.Dataset({"a": [10, 30], "b": [1, 2], "id": [1, 2]}).scale("a").stack("x", ["b"]).encode("id")
    batch = saved(data)([{"a": 25.5, "b": "0.25"}])[:]
    assert batch["a"].tolist() == pytest.approx([0.55]) and batch["x"].tolist() == [[0.25]]
    with pytest.raises(sheaf.SheafError, match=r"'id'.*1.5"):
        saved(data)([{"b": 1, "id": 1.5}])[:]


def test_what_else_a_record_holds_plays_no_part():
    prepare = saved(sheaf.Dataset({"a": [1.0, 3.0]}).scale("a"))
    assert prepare([{"a": 1, "id": uuid.uuid4()}, {"a": 3, "id": "x"}])[:]["a"].tolist() == [-1, 1]


def test_a_bool_is_not_taken_for_text():
    data = sheaf.Dataset({"a": ["False", "True", "maybe"]}).encode("a", sheaf.Vocabulary(reserved=1, unknown=0))
    with pytest.raises(sheaf.SheafError, match=r"'a'.*found bool"):
        saved(data)([{"a": True}])[:]


def test_invert_follows_a_scale_in_a_joined_table():
    items = sheaf.Dataset({"k": [1, 2], "price": [5.0, 7.0]}).scale("price")
    data = sheaf.Dataset({"k": [2, 1, 2]}).join(items, on="k").scale("price", method="range")
    assert saved(data).invert("price", data[:]["price"]) == pytest.approx([7, 5, 7])


def test_invert_rejects_what_a_function_changed_after_scale():
    def clip(rows):
        return {"y": np.clip(rows["y"].to_numpy(), -1, 1)}

    data = sheaf.Dataset({"y": [1.0, 10, 100]}).scale("y").map(clip, "y", key="clip")
    with pytest.raises(sheaf.SheafError, match=r"'y'.*cannot be undone"):
        saved(data, clip=clip).invert("y", [0.0])


EVENTS = {"user": [1, 1, 1, 2, 2, 2], "time": [0, 1, 2] * 2, "item": list("bcabcd"), "x": [1.0, 2, 30, 3, 4, 50]}


def windows(data, column, **options):
    return sheaf.Loader(data, 99, windows=sheaf.Windows({column: [0]}, **options))


def test_a_test_after_a_holdout_has_the_scale_of_training_or_is_rejected():
    data = sheaf.Dataset(EVENTS).group_by("user", order_by="time").scale("x")
    train = windows(data, "x", holdout=1)
    with pytest.raises(sheaf.SheafError, match=r"loader\.preparation"):
        windows(data, "x", sample="last")
    with pytest.raises(sheaf.SheafError, match=r"loader\.preparation"):
        saved(data)
    (test,) = windows(train.preparation(EVENTS), "x", sample="last")
    assert test["x"].ravel() == pytest.approx((np.array([30, 50]) - 2.5) / np.std([1, 2, 3, 4]))


def test_another_process_does_not_test_with_other_codes_than_a_holdout_gave():
    data = sheaf.Dataset(EVENTS).encode("item", sheaf.Vocabulary(reserved=1, unknown=0)).group_by("user", "time")
    with pytest.raises(sheaf.SheafError, match=r"split_time\(last=N\)"):
        list(windows(pickle.loads(pickle.dumps(data)), "item", sample="last"))
    (test,) = windows(data.split_time(last=1)[1], "item")
    assert test["item"].ravel().tolist() == [0, 0]


def test_a_join_rejects_a_match_that_an_unknown_code_hides():
    data = sheaf.Dataset({"c": list("aab")}).encode("c", sheaf.Vocabulary(unknown=0, min_count=2))
    with pytest.raises(sheaf.SheafError, match="join before encoding"):
        data.join({"c": ["a", "b"], "v": [1.0, 2.0]}, on="c", missing="null")[:]
    joined = data.join({"c": ["a"], "v": [1.0]}, on="c", missing="null")
    assert pa.table(joined)["v"].to_pylist() == [1, 1, None]
