"""Audio in `sheaf inspect` and `sheaf batch`, and the example that trains on it."""

import json
import re
import runpy
import subprocess
import sys

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from audio_clips import encoded, voice
from paths import ROOT
from programs import output_of

SPEECH = ROOT / "data/speech"


def test_inspect_shows_formats_rates_channels_and_durations(tmp_path):
    cells = [encoded(voice(0.5)), encoded(voice(1.5)), encoded(voice(1, 44_100, 2), 44_100, "MP3"), b"?"]
    (tmp_path / "long.wav").write_bytes(encoded(voice(2), format="WAV"))
    parts = [{"path": "long.wav", "start": 1.0, "duration": duration} for duration in (0.25, 0.25, None, 9.0)]
    pq.write_table(pa.table({"audio": cells, "part": parts, "blob": [b"x"] * 4}), tmp_path / "a.parquet")
    output = output_of("inspect", tmp_path / "a.parquet")
    assert (
        "Audio of audio: 2 FLAC, 1 MP3, 1 damaged\n"
        "  Sample rates: 2 at 16,000 Hz, 1 at 44,100 Hz\n"
        "  Channels: 2 mono, 1 stereo\n"
        "  Durations in seconds, of 3.0 seconds in all: min 0.50, median 1.00, max 1.50\n"
    ) in output
    assert re.search(r"0\.50 to 0\.60 +█+ +1\n", output)
    assert "Audio of part: 4 WAV\n" in output and "of 2.5 seconds in all: min 0.25, median 0.25, max 1.00" in output
    assert output.count("Audio of") == 2


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--seconds=0.1 --crop=random --no-mono --damaged=mask", {"seconds": 0.1, "crop": "random", "mono": False}),
        ("--features=kaldi --bands=5 --normalize", {"features": "kaldi", "bands": 5, "normalize": True}),
    ],
)
def test_each_flag_is_the_option_of_its_name(flags, options):
    arguments = ["--format=audio", "-b2", "--limit=1", "--json", "--decode=audio", "--rate=4000", f"--root={SPEECH}"]
    printed = json.loads(output_of("batch", SPEECH, *arguments, *flags.split()))
    batch = next(
        iter(sheaf.Loader(sheaf.Dataset(SPEECH, format="audio"), 2, decode={"audio": sheaf.Audio(4000, **options)}))
    )
    np.testing.assert_array_equal(np.float32(printed["audio"]), batch["audio"])


@pytest.mark.parametrize("flags", [[], ["--no-mono"], ["--features=whisper"], ["--features=kaldi"]])
def test_a_sheet_shows_time_across_and_pitch_upwards(tmp_path, flags):
    time = np.arange(16_000) / 16_000
    pq.write_table(
        pa.table({"x": [encoded(0.5 * np.sin(2 * np.pi * np.where(time < 0.5, 300, 4000) * time))]}),
        tmp_path / "a.parquet",
    )
    output_of("batch", tmp_path / "a.parquet", "--decode=x", "--rate=16000", *flags, "--sheet", tmp_path / "sheet.png")
    sheet = np.asarray(PIL.Image.open(tmp_path / "sheet.png").convert("L"))[2:-2, 2:-2]
    assert sheet.shape in [(80, 100), (80, 98)]
    assert sheet[:, 20].argmax() > 60 and sheet[:, 80].argmax() < 25


def test_decoding_audio_with_no_rate_says_what_is_missing():
    command = [sys.executable, "-m", "sheaf", "batch", SPEECH, "--format=audio", "--decode=audio"]
    assert re.search("found audio: --rate.16000", subprocess.run(command, capture_output=True, text=True).stderr)


def test_the_example_fine_tunes_a_tiny_whisper(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["whisper.py", "--steps=80"])
    runpy.run_path(str(ROOT / "examples/whisper.py"), run_name="__main__")
    said, heard, losses = capsys.readouterr().out.splitlines()[-3:]
    assert said.removeprefix("said") == heard.removeprefix("heard")
    # The words alone, with no audio, would leave about 0.5.
    assert float(re.findall(r"[\d.]+", losses)[0]) < 0.2
