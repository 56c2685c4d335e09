"""`Preparation`: requests, `invert`, and the saved text."""

import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sheaf
from model import assert_same
from paths import KEPT
from sheaf import Dataset, Loader, Preparation, Vocabulary, Windows

AGE, PAY = np.array([20, 30, 40, 50]), np.array([1000.0, 2000, 3000, 8000])
CUSTOMERS = {"num_pay": PAY, "num_age": AGE, "city": ["Rome", "10001", "Oslo", "Rome"], "label": list("nyyn")}
CITIES = {"city": ["Oslo", "Rome", "10001"], "people": [0.7, 2.8, 8.3]}


def standard(value, of):
    return (value - of.mean(0)) / of.std(0)


@pytest.fixture(scope="module")
def saved():
    data = Dataset(CUSTOMERS).join(CITIES, on="city", missing="null").encode("label")
    return (
        data.encode("city", Vocabulary(reserved=1, unknown=0))
        .stack("x", "num_*")
        .scale("x", fill=0)
        .preparation.to_json()
    )


def as_csv(record, folder):
    pd.DataFrame([record]).to_csv(folder / "request.csv", index=False)
    return folder / "request.csv"


@pytest.mark.parametrize(
    "source",
    [lambda record, _: [record], lambda record, _: pd.DataFrame([record]), as_csv],
    ids=["records", "pandas", "csv"],
)
def test_a_request_is_read_by_name_as_trainings_types_and_needs_no_label(saved, source, tmp_path):
    request = source({"city": "10001", "num_age": 31.0, "note": "unused", "num_pay": 4100}, tmp_path)
    batch = Preparation.from_json(saved)(request)[:]
    np.testing.assert_allclose(batch["x"], [[standard(4100, PAY), standard(31, AGE)]], rtol=1e-6)
    assert (batch["x"].dtype, batch["city"].tolist(), batch["people"].tolist()) == (np.float32, [1], [8.3])
    assert not {"label", "note"} & set(batch)


@pytest.mark.parametrize("source", [list, pd.DataFrame])
@pytest.mark.parametrize("nothing", [None, np.nan])
def test_a_column_of_only_missing_values_gets_the_fill_and_the_unknown_code(saved, source, nothing):
    batch = Preparation.from_json(saved)(source([{"city": nothing, "num_age": nothing, "num_pay": PAY.mean()}]))[:]
    assert (batch["x"].tolist(), batch["city"].tolist()) == ([[0, 0]], [0])


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ({"city": "Oslo", "num_pay": 1.0}, "num_age"),
        ({"city": "Oslo", "num_pay": "much", "num_age": 3}, "num_pay"),
        ({"town": "Oslo"}, "none of the columns.*num_pay"),
    ],
)
def test_a_request_that_does_not_fit_is_rejected(saved, record, words):
    with pytest.raises(sheaf.SheafError, match=words):
        Preparation.from_json(saved)([record])[:]


def test_filters_splits_and_weights_are_not_in_it():
    train, test = Dataset({"x": np.arange(40.0), "y": [0, 1] * 20}).filter("x >= 8").scale("y").split(0.25)
    rows = {"x": [0.0, 1.0], "y": [1, 0]}
    assert len(train.balanced("x").preparation(rows)) == 2
    assert_same(test.preparation(rows)[:], train.preparation(rows)[:])


def test_a_loaders_preparation_is_fitted_on_what_its_holdout_leaves():
    values = np.array([1.0, 2, 6, 7, 500, 900])
    data = Dataset({"t": range(6), "x": values}).group_by([], order_by="t").scale("x")
    loader = Loader(data, 8, windows=Windows({"x": [0]}, holdout=2))
    (batch,), prepare = loader, Preparation.from_json(loader.preparation.to_json())
    prepared = prepare({"t": range(6), "x": values})[0]["x"]
    np.testing.assert_allclose(prepared, standard(values, values[:4]), rtol=1e-6)
    assert prepared[:4].tolist() == batch["x"][:, 0].tolist()
    with pytest.raises(sheaf.SheafError, match=r"loader\.preparation"):
        _ = data.preparation


def test_parts_that_were_fitted_apart_have_no_one_preparation():
    with pytest.raises(sheaf.SheafError, match="fitted separately"):
        _ = sheaf.concat([Dataset({"x": values}).scale("x") for values in (AGE * 1.0, PAY)]).preparation


@pytest.mark.parametrize(("other", "asked"), [("num_pay", "num_pay"), ("wage", "x")], ids=["alike", "apart"])
def test_renames_under_a_concat_are_in_it_if_all_parts_have_the_same(other, asked):
    parts = [Dataset({name: PAY}).select({"x": name}) for name in ("num_pay", other)]
    assert sheaf.concat(parts).scale("x", method="range").preparation({asked: [8000]})[:]["x"].tolist() == [1]


INVERSES = {
    "standard": lambda scaled, of: scaled * of.std(0) + of.mean(0),
    "range": lambda scaled, of: (scaled + 1) / 2 * np.ptp(of, axis=0) + of.min(0),
    "quantile": lambda scaled, of: (
        (scaled + 1) / 2 * np.ptp(np.quantile(of, [0.01, 0.99], axis=0), axis=0) + np.quantile(of, 0.01, axis=0)
    ),
}


@pytest.mark.parametrize("method", INVERSES)
@pytest.mark.parametrize("shape", [(3,), (5, 3), (2, 4, 3)])
def test_invert_is_numpys(method, shape):
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.normal(1e6, 50, 101), rng.random(101), np.full(101, 7.0)])
    data = Dataset({"id": range(101), **dict(zip("abc", values.T, strict=True))})
    train, _ = data.stack("x", list("abc")).scale("x", method=method).split(0.3)
    prepare, predicted = Preparation.from_json(train.preparation.to_json()), rng.normal(size=shape)
    found = prepare.invert("x", predicted)
    assert found.dtype == np.float64
    np.testing.assert_allclose(found, INVERSES[method](predicted, values[train[:]["id"]]), rtol=1e-7)


def test_invert_follows_a_column_through_renames_stacks_and_two_scales():
    data = Dataset(CUSTOMERS).scale("num_pay", method="range").select({"b": "num_pay", "a": "num_age"})
    data = data.stack("x", ["a", "b"]).scale("x")
    np.testing.assert_allclose(data.preparation.invert("x", data[:]["x"]), np.column_stack([AGE, PAY]), rtol=1e-6)


def test_invert_decodes_codes(saved):
    assert Preparation.from_json(saved).invert("city", [[3, 0], [1, 2]]) == [["Rome", None], ["10001", "Oslo"]]


@pytest.mark.parametrize(
    ("column", "values", "words"),
    [("x", [[1.0, 2, 3]], "shape"), ("label", [0.3], "argmax"), ("lable", [0], "label"), ("x", ["a"], "numbers")],
)
def test_what_cannot_be_inverted_is_rejected(saved, column, values, words):
    with pytest.raises(sheaf.SheafError, match=words):
        Preparation.from_json(saved).invert(column, values)


def test_a_later_format_is_named_whatever_it_holds():
    with pytest.raises(sheaf.SheafError, match=r"format_version 2.*later release"):
        Preparation.from_json('{"format_version": 2, "stages": []}')


@pytest.mark.parametrize("text", ["", "null", "[]", "{}", '{"format_version": 1}', "[" * 100_000], ids=len)
def test_other_text_is_no_preparation(text):
    with pytest.raises(sheaf.SheafError, match="not a preparation"):
        Preparation.from_json(text)


def test_damage_anywhere_is_an_error_or_changes_nothing(saved):
    rejections = []
    for place in range(0, len(saved), 7):
        with pytest.raises(sheaf.SheafError, match="damaged"):
            Preparation.from_json(saved[:place])
        try:
            assert (
                Preparation.from_json(saved[:place] + chr(ord(saved[place]) ^ 1) + saved[place + 1 :]).to_json()
                == saved
            )
        except sheaf.SheafError as error:
            rejections.append(str(error))
    assert rejections and all("damaged" in rejection or "format_version" in rejection for rejection in rejections)


def test_spaces_and_the_order_of_keys_are_no_damage(saved):
    assert Preparation.from_json(json.dumps(json.loads(saved), indent=2, sort_keys=True)).to_json() == saved


def double(rows):
    return {"y": rows["x"].to_numpy() * 2}


def test_loading_calls_no_function_and_needs_no_file(tmp_path):
    (tmp_path / "rows.csv").write_text("x\n1\n2\n")
    (tmp_path / "names.csv").write_text("x,name\n1,one\n2,two\n")
    data = Dataset(tmp_path / "rows.csv").join(tmp_path / "names.csv", on="x").map(double, "x", key="double")
    text, calls = data.scale("y").preparation.to_json(), []
    for file in tmp_path.iterdir():
        file.unlink()
    prepare = Preparation.from_json(text, {"double": lambda rows: calls.append(rows) or double(rows)})
    assert not calls and tmp_path.name not in text
    assert pa.table(prepare({"x": [2]})).to_pylist() == [{"x": 2, "name": "two", "y": 1.0}]


def test_a_key_is_only_a_name_that_the_loader_must_give_a_function_for():
    text = Dataset({"x": [1]}).map(double, key="builtins.dict").preparation.to_json()
    with pytest.raises(sheaf.SheafError, match=r"functions=\{'builtins.dict'"):
        Preparation.from_json(text)


@pytest.mark.parametrize(("options", "words"), [({}, "key="), ({"key": "double", "whole": True}, "all the rows")])
def test_a_map_that_cannot_be_served_is_not_saved(options, words):
    with pytest.raises(sheaf.SheafError, match=words):
        Dataset({"x": [1]}).map(double, **options).preparation.to_json()


def test_it_pickles_with_its_functions():
    prepare = pickle.loads(pickle.dumps(Dataset({"x": [1, 3]}).map(double, key="double").scale("y").preparation))
    assert prepare({"x": [5]})[:]["y"].tolist() == [3.0]


def test_a_preparation_of_format_1_serves():
    """It was fitted on `CUSTOMERS` and `CITIES`, as `saved` is."""
    prepare = Preparation.from_json((KEPT / "preparation-v1.json").read_text())
    batch = prepare(
        [{"num_age": 31, "city": "Oslo", "num_pay": 4100}, {"num_age": None, "city": "Bern", "num_pay": 0}]
    )[:]
    np.testing.assert_allclose(batch["x"], [[standard(4100, PAY), standard(31, AGE)], [standard(0, PAY), 0]], rtol=1e-6)
    assert (batch["city"].tolist(), batch["people"][0]) == ([2, 0], 0.7)
    assert prepare.invert("label", [1, 0]) == ["y", "n"]
    np.testing.assert_allclose(prepare.invert("x", batch["x"][0]), [4100, 31], rtol=1e-6)
