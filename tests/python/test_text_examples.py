"""The examples that start from raw text learn, with no network."""

import pytest
from test_examples import last_figures


@pytest.mark.parametrize("name", ["finetune_chat", "pretrain"])
def test_a_model_learns_from_raw_text(tmp_path, name):
    loss, baseline = last_figures(tmp_path, name, "--steps=40")
    assert loss < 0.5 * baseline
