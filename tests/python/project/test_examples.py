"""Each example learns: after a short run its held-out error is below that of its baseline."""

import pytest
from programs import last_figures


@pytest.mark.parametrize(
    ("name", "steps"), [("language_model", 60), ("policy", 100), ("segmenter", 40), ("image_text", 60)]
)
def test_a_model_beats_its_baseline(tmp_path, name, steps):
    error, baseline = last_figures(tmp_path, name, f"--steps={steps}")
    assert error < 0.7 * baseline


def test_the_dqn_beats_acting_at_random(tmp_path):
    score, _, at_random = last_figures(tmp_path, "dqn", "--steps=2000")
    assert score > 3 * at_random
