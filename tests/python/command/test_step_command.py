"""The command's splits and preparations, against the Python API."""

import json

import numpy as np
import pytest
import sheaf
from paths import DATA
from programs import plain, run


def batch_of(flags):
    return json.loads(run(f"batch {flags} --batch-size 10000 --json"))


def test_a_saved_preparation_serves_from_the_command_and_from_python(tmp_path):
    (tmp_path / "train.csv").write_text("a,b,pet\n" + "".join(f"{n},{n**2},{'xyz'[n % 3]}\n" for n in range(20)))
    (tmp_path / "new.csv").write_text("pet,b,a\nz,50,7\n")
    saved, steps = tmp_path / "prepare.json", "--vocabulary pet --stack x=a,b --scale x --split-fraction 0.25 --part 1"
    run(f"batch {tmp_path}/train.csv {steps} --save-preparation {saved}")

    training = sheaf.Dataset(tmp_path / "train.csv").split(0.25)[0].stack("x", ["a", "b"])[:]["x"]
    expected = ([7, 50] - training.mean(0)) / training.std(0)
    in_python = plain(sheaf.Preparation.from_json(saved.read_text())(tmp_path / "new.csv")[:])
    for batch in (batch_of(f"{tmp_path}/new.csv --prepare {saved}"), in_python):
        np.testing.assert_allclose(batch["x"], [expected], rtol=1e-5)
        assert batch["pet"] == [2]


@pytest.mark.parametrize("text", [None, '{"format_version": 1'], ids=["absent", "damaged"])
def test_a_preparation_that_cannot_be_read_is_named(tmp_path, text):
    if text:
        (tmp_path / "prepare.json").write_text(text)
    assert "prepare.json" in run(f"batch reviews.parquet --prepare {tmp_path}/prepare.json", 1)


def test_the_seed_decides_the_split():
    data = sheaf.Dataset(DATA / "reviews.parquet", columns="id")
    found = batch_of("reviews.parquet --columns id --split-fraction 0.1 --part 1 --seed 7")["id"]
    assert found == data.split(0.1, seed=7)[1][:]["id"].tolist() != data.split(0.1)[1][:]["id"].tolist()


def test_computed_columns_and_folds_are_those_of_python():
    data = sheaf.Dataset(DATA / "reviews.parquet", columns=["id", "stars"]).compute({"user": "id // 7"})
    flags = "reviews.parquet --columns id,stars --compute user=id//7 --by user --part 1"
    assert batch_of(f"{flags} --split-fraction 0.1") == plain(data.split(0.1, by="user")[1][:])
    expected = data.folds(4, by="user", stratify="stars")[2][1]
    assert batch_of(f"{flags} --folds 4 --fold 2 --stratify stars") == plain(expected[:])


def test_trading_days_need_every_row_and_their_last_can_be_held_out(tmp_path):
    days = [4, 5, 8, 9, 10]
    (tmp_path / "prices.csv").write_text("day,x\n" + "".join(f"2024-01-{day:02},{day}\n" for day in days))
    flags = f"{tmp_path}/prices.csv --order-by day --target x --past 2 --future 1"
    assert "--every 'row'" in run(f"batch {flags}", 1)
    batch = batch_of(f"{flags} --every row --split-time last=3 --part 1")
    assert (batch["past_x"], batch["future_x"]) == ([[4, 5], [5, 8], [8, 9]], [[8], [9], [10]])
