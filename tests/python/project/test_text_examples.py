"""The examples that start from raw text learn, with no network."""

import re
import runpy

import pytest
import trl_answers  # noqa: F401
from paths import EXAMPLES
from programs import last_figures


@pytest.mark.parametrize("name", ["finetune_chat", "pretrain"])
def test_a_model_learns_from_raw_text(tmp_path, name):
    loss, baseline = last_figures(tmp_path, name, "--steps=40")
    assert loss < 0.5 * baseline


@pytest.mark.parametrize("name", ["preferences", "vision_chat"])
def test_a_model_learns_under_a_trainer(tmp_path, monkeypatch, capsys, name):
    """They run in this process, which has imported their libraries."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [name, "--steps=20"])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    loss, baseline = map(float, re.findall(r"\d[\d.]*", capsys.readouterr().out.splitlines()[-1]))
    assert loss < 0.9 * baseline


def test_a_masked_model_learns_from_raw_text(tmp_path):
    loss, baseline = last_figures(tmp_path, "masked_lm", "--steps=25")
    assert loss < 0.7 * baseline
