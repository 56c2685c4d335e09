"""The examples on tables and series go from raw files to a model that beats its baseline."""

import csv
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import sheaf
from paths import EXAMPLES


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs an example in this process, and gives the error and the baseline that it prints last."""
    monkeypatch.chdir(tmp_path)

    def run_example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return [float(half.split()[-1]) for half in capsys.readouterr().out.splitlines()[-1].split(",")]

    return run_example


@pytest.mark.parametrize(
    ("name", "length"), [("tabular", "--steps=150"), ("recommender", "--steps=150"), ("multivariate", "--epochs=2")]
)
def test_a_model_beats_its_baseline(run, name, length):
    error, baseline = run(name, length)
    assert error < 0.5 * baseline


def test_the_classifiers_preparation_serves_a_request(run):
    run("tabular", "--steps=1")
    prepare = sheaf.Preparation.from_json(Path("prepare.json").read_text())
    numbers = {f"num_{at}": 50.0 + 10.0 ** (at - 3) for at in reversed(range(8))}
    batch = prepare([numbers | {"cat_town": "nowhere", "cat_plan": "plus"}])[:]
    assert prepare.invert("codes", batch["codes"]) == [["plus", None]]
    # The made-up numbers have a mean of 50, and each is one deviation above it.
    np.testing.assert_allclose(batch["x"], np.ones((1, 8)), atol=0.05)


def test_a_click_log_with_no_header_becomes_a_served_model(run):
    loss, guessing = run("clicks")
    assert loss < 0.75 * guessing
    example = runpy.run_path(str(EXAMPLES / "clicks.py"))
    lines = [line.split("\t") for line in Path("clicks.tsv").read_text().splitlines()[:200]]
    names = example["COUNTS"] + example["KINDS"]
    requests = [{name: cell or None for name, cell in zip(names, line[1:], strict=True)} for line in lines]
    chances = np.array(example["serve"](Path("click_model"), requests))
    assert np.mean((chances > 0.5) == [line[0] == "1" for line in lines]) > 0.8


def test_the_forecast_is_dated(run):
    error, naive = run("forecast", "--steps=200")
    assert error < 0.7 * naive and Path("forecast.png").exists()
    with open("shops.csv") as given, open("forecast.csv") as made:
        last = {row["series"]: np.datetime64(row["time"]) for row in csv.DictReader(given)}
        forecast = [(row["series"], np.datetime64(row["time"])) for row in csv.DictReader(made)]
    assert sorted(forecast) == sorted((shop, day + ahead) for shop, day in last.items() for ahead in range(1, 15))


def test_the_multivariate_windows_are_numpys_slices(tmp_path):
    example = runpy.run_path(str(EXAMPLES / "multivariate.py"))
    path = example["write_synthetic"](tmp_path / "sensors.csv", 1000)
    x = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 6))
    x = (x - x[:700].mean(0)) / x[:700].std(0)
    for loader, (start, end) in zip(
        example["loaders"](path, "date"), [(96, 700), (700, 800), (800, 1000)], strict=True
    ):
        batches = list(loader)
        anchors, past, future = (
            np.concatenate([b[name] for b in batches]) for name in ("anchor", "past_x", "future_x")
        )
        assert sorted(anchors) == list(range(start, end - 24 + 1))
        np.testing.assert_allclose(past, [x[anchor - 96 : anchor] for anchor in anchors], atol=1e-5)
        np.testing.assert_allclose(future, [x[anchor : anchor + 24] for anchor in anchors], atol=1e-5)


def test_three_files_like_m5s_become_a_dated_forecast(run):
    error, naive = run("retail", "--steps=200")
    assert error < 0.7 * naive
    with open("m5/calendar.csv") as calendar, open("m5/sales_train_validation.csv") as sales:
        days, series = list(csv.DictReader(calendar)), list(csv.DictReader(sales))
    future = [day["date"] for day in days if day["d"] not in series[0]]
    with open("forecast.csv") as file:
        rows = list(csv.DictReader(file))
    assert [(row["id"], row["date"]) for row in rows] == [(one["id"], date) for one in series for date in future]
    recent = np.mean([float(one[day["d"]]) for one in series for day in days[-84:-28]])
    assert np.mean([float(row["sales"]) for row in rows]) == pytest.approx(recent, rel=0.2)
