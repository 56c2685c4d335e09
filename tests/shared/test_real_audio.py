"""Public audio files against soundfile, soxr and FFmpeg."""

import av
import numpy as np
import pytest
import sheaf
import soundfile
import soxr
from paths import REAL


def decoded(path, rate, **options):
    (batch,) = sheaf.Loader({"x": [path.name]}, 1, decode={"x": sheaf.Audio(rate, root=path.parent, **options)})
    return batch["x"][0]


@pytest.mark.parametrize("path", sorted(REAL.glob("audio/*")), ids=lambda path: path.name)
def test_a_file_has_soundfiles_samples_and_resamples_as_soxr_does(path):
    expected, rate = soundfile.read(path, dtype="float32", always_2d=True)
    tolerance = {".mp3": 1e-5, ".opus": 1e-4}.get(path.suffix, 0)
    np.testing.assert_allclose(decoded(path, rate, mono=False), expected.T, rtol=0, atol=tolerance)
    lower = soxr.resample(expected.mean(1), rate, 6000)
    assert np.std(decoded(path, 6000) - lower) < 2e-3 * np.std(lower)


def test_a_videos_six_channels_are_ffmpegs():
    name = "big_buck_bunny_small.mp4"
    with av.open(str(REAL / "videos" / name)) as file:
        rate = file.streams.audio[0].rate
        expected = np.concatenate([frame.to_ndarray() for frame in file.decode(audio=0)], axis=1)
    found = decoded(REAL / "videos" / name, rate, mono=False)
    # FFmpeg keeps the padding of the last packet.
    assert 0 <= expected.shape[1] - found.shape[1] < 1024
    assert np.std(found - expected[:, : found.shape[1]]) < 0.01 * np.std(expected)
