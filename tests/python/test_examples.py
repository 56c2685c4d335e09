"""Each example learns: after a short run its held-out error is below that of its baseline."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def last_figures(folder, name, *arguments):
    output = subprocess.check_output([sys.executable, EXAMPLES / f"{name}.py", *arguments], cwd=folder, text=True)
    return [float(figure) for figure in re.findall(r"\d[\d.]*", output.splitlines()[-1])]


@pytest.mark.parametrize(
    ("name", "steps"), [("language_model", 60), ("policy", 100), ("segmenter", 40), ("image_text", 60)]
)
def test_a_model_beats_its_baseline(tmp_path, name, steps):
    error, baseline = last_figures(tmp_path, name, f"--steps={steps}")
    assert error < 0.7 * baseline


def test_the_dqn_beats_acting_at_random(tmp_path):
    score, _, at_random = last_figures(tmp_path, "dqn", "--steps=2000")
    assert score > 3 * at_random
