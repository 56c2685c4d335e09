"""A value has one code, however the rows that hold it are stored."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from sheaf import Dataset, Vocabulary


def test_shared_columns_have_one_coding():
    rows = {"seen": [["tea", "jam"], ["tea"]], "next": ["bun", "tea"]}
    apart, shared = (Dataset(rows).encode(["seen", "next"], shared=shared)[1] for shared in (False, True))
    assert (apart["seen"].tolist(), apart["next"], shared["seen"].tolist(), shared["next"]) == ([1], 1, [2], 2)


def test_filter_compares_values_and_not_their_codes():
    data = Dataset({"stars": [1, 2, 3, 4, 5], "pet": list("edcba")}).encode(["stars", "pet"])
    assert data.vocabulary["stars"].decode(data.filter("stars >= 4")[:]["stars"]) == [4, 5]
    assert data.vocabulary["pet"].decode(data.filter("pet = 'd'")[:]["pet"]) == ["d"]


def test_unknown_has_a_code_of_its_own():
    data = Dataset({"y": ["a", "a", "rare"]}).encode("y", Vocabulary(unknown=0, min_count=2))
    assert data[:]["y"].tolist() == [1, 1, 0]


@pytest.mark.parametrize("join", [sheaf.concat, Dataset], ids=["concat", "one dataset"])
def test_class_labels_in_another_order_keep_their_meaning(tmp_path, join):
    files = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    for path, names in zip(files, [["no", "yes"], ["yes", "no"]], strict=True):
        about = {"info": {"features": {"label": {"_type": "ClassLabel", "names": names}}}}
        pq.write_table(pa.table({"label": [0, 1]}, metadata={"huggingface": json.dumps(about)}), path)
    assert join(files)[:]["label"].tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    "vocabulary", [Vocabulary([], buckets=10**6), Vocabulary(["A1B", "02139"])], ids=["hashed", "listed"]
)
def test_cells_that_happen_to_be_digits_are_coded_as_text(tmp_path, vocabulary):
    (tmp_path / "mixed.csv").write_text("code,y\n02139,1\nA1B,0\n")
    (tmp_path / "digits.csv").write_text("code,y\n02139,1\n")
    sources = [tmp_path / "mixed.csv", tmp_path / "digits.csv", {"code": ["02139"]}]
    assert len({int(Dataset(source).encode("code", vocabulary)[0]["code"]) for source in sources}) == 1


@pytest.mark.parametrize(
    ("values", "listed", "codes"),
    [([7, None, 3, 7], "auto", [2, 0, 1, 2]), ([np.nan], ["A", "B"], [0])],
    ids=["whole numbers", "only NaN"],
)
def test_what_pandas_made_floats_takes_a_vocabulary(values, listed, codes):
    data = Dataset(pd.DataFrame({"x": values})).encode("x", Vocabulary(listed, reserved=1, unknown=0))
    assert data[:]["x"].tolist() == codes


def test_the_vocabularies_of_training_apply_to_rows_that_have_no_label():
    train = Dataset({"colour": ["red", "blue"], "label": ["yes", "no"]}).encode("*")
    assert Dataset({"colour": ["red"]}, vocabulary=train.vocabulary)[:]["colour"].tolist() == [1]


def test_the_vocabulary_of_a_key_counts_rows_also_under_a_scaled_stack():
    rows = sheaf.Dataset({"k": list("aaabbbcccddd"), "p": range(12), "q": range(12)}).stack("x", ["p", "q"])
    groups = sheaf.Dataset(rows, group_by="k", vocabulary={"k": sheaf.Vocabulary(unknown=0, min_count=2)})
    assert groups.scale("x").split(0.25)[0][:]["k"].tolist() == [1, 2, 3]
