"""Columns of pandas frames that Arrow has no plain type for."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sheaf
from sheaf import Dataset

MIXED = pd.DataFrame({"a": [1, 2], "mixed": [1, "x"], "kind": pd.Categorical(["b", "a"], ["b", "a"], ordered=True)})


@pytest.mark.parametrize("source", [MIXED, MIXED.to_dict("list"), MIXED.to_dict("records")])
def test_a_column_of_mixed_types_can_be_left_out_with_columns(source):
    assert Dataset(source, columns=["a"], where="kind = 'a'")[:]["a"].tolist() == [2]
    with pytest.raises(sheaf.SheafError, match=r"'mixed', row 1: expected a number"):
        Dataset(source, columns=["mixed"])[:]


def test_a_frames_column_of_mixed_types_fails_only_when_it_is_read():
    data = Dataset(MIXED)
    assert data.columns == list(MIXED)
    selected = data.filter("kind > 'b'").select("a")
    assert selected[:]["a"].tolist() == pickle.loads(pickle.dumps(selected))[:]["a"].tolist() == [2]
    assert data.select("a").preparation(MIXED)[:]["a"].tolist() == [1, 2]
    for read in lambda: data[:], lambda: list(sheaf.Loader(data, 2)), lambda: data.encode("mixed")[:]:
        with pytest.raises(sheaf.SheafError, match=r"'mixed', row 1: expected a number"):
            read()


def test_encoding_intervals_names_fixes_that_work():
    values, bins = pd.Series([1, 30, 5]), [0, 2.5, 10, np.inf]
    with pytest.raises(TypeError, match=r"'bin'.*rename_categories\(str\).*labels=False"):
        Dataset(pd.DataFrame({"bin": pd.cut(values, bins)})).encode("bin")
    named = Dataset(pd.DataFrame({"bin": pd.cut(values, bins).cat.rename_categories(str)})).encode("bin")
    assert named.preparation.invert("bin", named[:]["bin"]) == ["(0.0, 2.5]", "(10.0, inf]", "(2.5, 10.0]"]
    numbered = Dataset(pd.DataFrame({"bin": pd.cut(values, bins, labels=False)})).encode("bin")
    assert numbered[:]["bin"].tolist() == [0, 2, 1]
