"""Preparations that remember how a CSV was parsed, and states from before they did."""

import json
import pathlib

import pyarrow as pa
import pytest
import sheaf
from paths import KEPT

DAYS = range(1, 29)
#: The text of each file, and its `format`.
FILES = {
    "plain": ("n,day\n" + "".join(f"{day}.5,{day:02}/02/2024\n" for day in DAYS), None),
    "detected_comma": ("n;day\n" + "".join(f"{day},5;2024-02-{day:02}\n" for day in DAYS), None),
    "options": (
        "n;share;day\n"
        + "".join(f"{'-999' if day == 3 else f'{day}.000,5'};{day}%;{day:02}/02/2024\n" for day in DAYS),
        "csv:decimal_comma,percent=fraction,null=-999,day_first",
    ),
    "year_first": ("n,day\n" + "".join(f"{day},24/02/{day:02}\n" for day in DAYS), "csv:year_first"),
}


def dataset_of(name):
    text, options = FILES[name]
    path = pathlib.Path(f"{name}.csv")
    path.write_text(text)
    return sheaf.Dataset(path, format=options)


def loader_of(job):
    name, _, is_prepared = job.partition(" ")
    data = dataset_of(name).scale("n", fill=0)
    return sheaf.Loader(data.preparation(dataset_of(name)) if is_prepared else data, 4, shuffle=True, row_index="row")


JOBS = [*FILES, "plain prepared", "detected_comma prepared", "options prepared"]


@pytest.mark.parametrize("job", JOBS)
def test_a_state_over_csv_resumes(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fixture = json.loads((KEPT / "state-v2-csv.json").read_text())[job]
    loader = loader_of(job)
    loader.load_state_dict(fixture["state"])
    assert [batch["row"].tolist() for batch in loader] == fixture["rest"]


@pytest.mark.parametrize(
    ("name", "record", "expected"),
    [
        ("options", {"n": "2.000", "share": "50%", "day": "01/03/2024"}, ["2000.0", "0.5", "2024-03-01"]),
        ("options", {"n": -999, "share": "NA"}, ["None", "None"]),
        ("year_first", {"day": "25/03/01"}, ["2025-03-01"]),
        ("detected_comma", {"n": "2.000"}, ["2000.0"]),
    ],
)
def test_a_preparation_keeps_how_its_csv_was_parsed(name, record, expected):
    prepare = sheaf.Preparation.from_json(json.loads((KEPT / "preparations-v1-csv.json").read_text())[name])
    assert [str(value) for value in pa.table(prepare([record])).to_pylist()[0].values()] == expected
