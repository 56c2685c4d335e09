"""A cell that is not whole audio is an error that says where it is, or is masked and counted."""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from audio_clips import batch_of, by_soundfile, decoded, encoded, muxed, voice
from programs import capped

WAVE = voice(0.6)
WAV, FLAC, MP3, OGG = (encoded(WAVE, format=format) for format in ["WAV", "FLAC", "MP3", "OGG"])
OPUS, M4A = encoded(WAVE, format="OGG", subtype="OPUS"), muxed(WAVE, 16_000, "ipod", "aac")


def patched(content, at, new):
    return content[:at] + new + content[at + len(new) :]


def flac_claiming(samples):
    """The count is the last 36 bits before the checksum of its header."""
    return patched(FLAC, 21, (FLAC[21] >> 4 << 36 | samples).to_bytes(5))


DAYS, CHANNELS = flac_claiming(2**36 - 1), patched(WAV, 22, (5000).to_bytes(2, "little"))
BAD = {
    "null": (None, "found a null"),
    "empty": (b"", "no bytes"),
    "text": (b"<html>Not found</html>" * 40, "none of these"),
    "noise": (np.random.default_rng(0).bytes(30_000), "none of these"),
    "no samples": (patched(WAV[:44], 40, bytes(4)), "no samples"),
    "cut WAV": (WAV[:-10], "truncated"),
    "cut WAV header": (WAV[:30], "truncated"),
    "24 bits in 32": (patched(WAV, 32, bytes([4, 0, 24, 0])), "aligned in 32 bits"),
    "cut FLAC": (FLAC[:-100], "truncated"),
    "cut MP3": (MP3[:-500], "truncated"),
    "cut Vorbis": (OGG[:-100], "truncated"),
    "cut Opus": (OPUS[:-100], "truncated"),
    "cut M4A": (M4A[:-100], "truncated|damaged"),
    "garbled FLAC": (patched(FLAC, 500, bytes(20)), "damaged"),
    "understated FLAC": (flac_claiming(5000), "more audio than its header states"),
    "two streams": (OGG + encoded(WAVE, format="OGG"), "several chained streams"),
    "days": (DAYS, "1194 hours"),
    "channels": (CHANNELS, "channel"),
    "rate": (patched(WAV, 24, (2**31).to_bytes(4, "little")), "samples a second"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_cell_names_its_file_column_and_row(tmp_path, name):
    cell, message = BAD[name]
    pq.write_table(pa.table({"x": [WAV, cell]}), tmp_path / "a.parquet")
    for options in [{"batch_size": 2}, {"bucket": "x", "max_tokens": 20_000}]:
        with pytest.raises(sheaf.SheafError, match=rf"a\.parquet, column 'x', row 1: .*({message})"):
            list(sheaf.Loader(tmp_path, decode={"x": sheaf.Audio(16_000)}, **options))


@pytest.mark.parametrize("options", [{"batch_size": 5}, {"bucket": "x", "max_tokens": 20_000}])
def test_bad_cells_are_masked_and_counted(options):
    data = {"x": [WAV, *(cell for cell, _ in BAD.values())]}
    loader = sheaf.Loader(data, decode={"x": sheaf.Audio(16_000, damaged="mask")}, row_index="row", **options)
    for batch in loader:
        for row, wave, mask in zip(batch["row"], batch["x"], batch["x_mask"], strict=True):
            assert mask.any() == wave.any() == (row == 0)
    assert (loader.stats.rows, loader.stats.pictures_damaged) == (len(BAD) + 1, len(BAD))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ({"path": "gone.wav", "start": 0.0, "duration": 1.0}, r"gone\.wav cannot be read"),
        (
            {"path": "a.wav", "start": 0.7, "duration": 1.0},
            r"a\.wav: the segment starts at 0\.7 seconds.* ends at 0\.6",
        ),
        ({"path": "a.wav", "start": -1.0, "duration": 1.0}, "start must be 0 seconds or more"),
        ({"path": "a.wav", "start": 0.0, "duration": 0.0}, "duration must be above 0"),
    ],
)
def test_a_bad_segment_is_an_error_or_masked(tmp_path, cell, message):
    (tmp_path / "a.wav").write_bytes(WAV)
    with pytest.raises(sheaf.SheafError, match=f"row 0: .*{message}"):
        decoded([cell], root=tmp_path)
    assert not batch_of([cell], root=tmp_path, damaged="mask")["x_mask"].any()


def test_a_fault_outside_the_crop_is_no_fault_of_the_crop():
    (wave,) = decoded([FLAC[:-100]], seconds=0.1)
    np.testing.assert_array_equal(wave, by_soundfile(FLAC)[:1600])


@pytest.mark.parametrize("content", [WAV[:2044], FLAC, MP3, OGG, OPUS, M4A], ids=lambda content: str(content[:8]))
def test_garbled_bytes_never_pass_the_budget_or_stop_the_process(content):
    rng = np.random.default_rng(0)
    places = [*rng.integers(0, 120, 12), *rng.integers(0, len(content), 6), *(len(content) - rng.integers(5, 700, 6))]
    cells = [patched(content, int(at), rng.bytes(3)) for at in places]
    audio = sheaf.Audio(16_000, seconds=0.1, crop="center", damaged="mask")
    batches = list(sheaf.Loader({"x": cells}, bucket="x", max_tokens=8000, decode={"x": audio}))
    assert sum(len(batch["x"]) for batch in batches) == len(cells)
    assert max(batch["x"].size for batch in batches) <= 8000


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")
def test_huge_claims_are_rejected_under_a_memory_cap(tmp_path):
    pq.write_table(
        pa.table({"x": [DAYS, CHANNELS, flac_claiming(2**28), flac_claiming(2**30)]}), tmp_path / "a.parquet"
    )
    loader = f"sheaf.Loader({str(tmp_path)!r}, 4, threads=2, decode={{'x': sheaf.Audio(16_000, damaged='mask')}})"
    assert capped(f"[batch['x_mask'].any().item() for batch in {loader}]") == "[False]"
