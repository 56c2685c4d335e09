"""Batches of the real files, against pyarrow, GluonTS and naive models."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import sheaf
from gluonts.transform import InstanceSampler, InstanceSplitter
from paths import REAL

ROBOT = REAL / "robot" / "unitree_g1" / "data"
TOKENS = sorted(REAL.glob("tokens/*.parquet"))


def by_python(path):
    loader = sheaf.Loader(path, 64, shuffle=True, row_index="row")
    return [{key: np.asarray(value).tolist() for key, value in batch.items()} for batch in loader]


def by_command(path):
    command = [sys.executable, "-m", "sheaf", "batch", path, "--shuffle", "--row-index", "row", "--json"]
    return map(json.loads, subprocess.check_output(command).splitlines())


@pytest.mark.parametrize("read", [by_python, by_command])
@pytest.mark.parametrize("path", [*TOKENS, ROBOT], ids=lambda path: path.name)
def test_batches_hold_pyarrows_values(path, read):
    table, rows = pq.read_table(path), {}
    for batch in read(path):
        for slot, row in enumerate(batch["row"]):
            values = rows[row] = {name: batch[name][slot] for name in table.column_names}
            for name in filter(lambda name: f"{name}_mask" in batch, table.column_names):
                length = sum(batch[f"{name}_mask"][slot])
                assert not any(values[name][length:])
                values[name] = values[name][:length]
    assert len(TOKENS) == 5 and [rows[row] for row in range(len(rows))] == table.to_pylist()


class Every97th(InstanceSampler):
    def __call__(self, series):
        low, high = self._get_bounds(series)
        return np.arange(low, high + 1, 97)


def test_windows_equal_those_of_gluonts():
    path = REAL / "series" / "m4_1w_train.parquet"
    groups = pd.read_parquet(path).groupby("series", sort=False, observed=True)
    start = pd.Period("2000-01-01", "D")
    entries = [{"series": name, "start": start, "target": rows["weekly"].to_numpy()} for name, rows in groups]
    splitter = InstanceSplitter("target", "is_pad", "start", "from", Every97th(min_past=1, min_future=13), 104, 13)
    theirs = list(splitter(entries, is_train=True))

    data = sheaf.Dataset(path, group_by="series", order_by="time")
    (ours,) = sheaf.Loader(data, 10**5, windows=sheaf.Windows.forecast("weekly", past=104, future=13, stride=97))
    assert ours["series"] == [window["series"] for window in theirs] and len(set(ours["series"])) == 359
    assert ours["anchor"].tolist() == [(window["from"] - start).n for window in theirs]
    np.testing.assert_array_equal(ours["past_weekly"], [window["past_target"] for window in theirs])
    np.testing.assert_array_equal(ours["future_weekly"], [window["future_target"] for window in theirs])
    np.testing.assert_array_equal(~ours["past_weekly_mask"], [window["past_is_pad"] for window in theirs])


@pytest.mark.parametrize("memory", ["2GiB", "1MiB"])
def test_action_chunks_equal_a_naive_model(memory):
    episodes = {number: frames for number, frames in pd.read_parquet(ROBOT).groupby("episode_index")}
    spans = {"observation.state": [-1, 0], "action": range(16)}
    columns = {name: {number: np.stack(frames[name]) for number, frames in episodes.items()} for name in spans}
    data, seen = sheaf.Dataset(ROBOT, group_by="episode_index", order_by="frame_index"), set()
    options = {"windows": sheaf.Windows(spans), "pad": sheaf.Pad(fill="edge"), "memory": memory}
    for batch in sheaf.Loader(data, 512, shuffle=True, **options):
        for slot, (episode, anchor) in enumerate(zip(batch["episode_index"], batch["anchor"], strict=True)):
            seen.add((episode, anchor))
            for name, offsets in spans.items():
                steps = anchor + np.array(offsets)
                inside = steps.clip(0, len(episodes[episode]) - 1)
                assert (batch[name][slot] == columns[name][episode][inside]).all()
                assert (batch[f"{name}_mask"][slot] == (steps == inside)).all()
    assert len(seen) == 35_965


@pytest.mark.parametrize("part", ["train", "val"])
def test_deepar_files_give_windows_with_their_covariates(part):
    path = REAL / "series" / "deepar_nan_strings" / part / "data.json"
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    options = {"known": ["feat_dynamic_real"], "time_axis": {"feat_dynamic_real": 1}, "keep": ["feat_static_cat"]}
    windows = sheaf.Windows.forecast("target", past=48, future=24, min_past=48, **options)
    (batch,) = sheaf.Loader(path, 10**4, windows=windows, row_index="row")
    assert len(batch["row"]) == len(rows) * (1056 - 48 - 24 + 1)
    for slot, (row, anchor) in enumerate(zip(batch["row"], batch["anchor"], strict=True)):
        past = np.array(rows[row]["target"][anchor - 48 : anchor], float)
        assert (batch["past_target"][slot] == np.nan_to_num(past)).all()
        assert (batch["past_target_mask"][slot] == ~np.isnan(past)).all()
        assert batch["future_feat_dynamic_real"][slot, :, 0].tolist() == rows[row]["feat_dynamic_real"][0][anchor:][:24]
        assert batch["feat_static_cat"][slot].tolist() == rows[row]["feat_static_cat"]
