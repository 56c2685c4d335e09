"""Made-up audio files, and short ways to decode them."""

import io

import av
import numpy as np
import sheaf
import soundfile


def voice(seconds, rate=16_000, channels=1, seed=0):
    """A gliding pitch with its harmonics, over a little noise. It is `[T]`, or `[T, C]` for several channels."""
    rng, time = np.random.default_rng(seed), np.arange(round(seconds * rate))[:, None] / rate
    phase = 2 * np.pi * rng.uniform(100, 240, channels) * (time + 0.03 * np.sin(3 * time))
    tone = sum(np.sin(k * phase) / k for k in range(1, 6)) * (0.3 + np.sin(7 * time) ** 2)
    wave = (0.2 * tone + rng.normal(0, 0.003, tone.shape)).astype(np.float32)
    return wave[:, 0] if channels == 1 else wave


def encoded(wave, rate=16_000, format="FLAC", subtype=None, **options):
    with soundfile.SoundFile(file := io.BytesIO(), "w", rate, wave[0].size, subtype, format=format, **options) as out:
        # libsndfile's Vorbis encoder overflows its stack on a long write.
        for start in range(0, len(wave), 1 << 16):
            out.write(wave[start : start + (1 << 16)])
    return file.getvalue()


def muxed(wave, rate, container, codec, *, is_seekable=True, bit_rate=96_000, **options):
    """As FFmpeg writes it. Into a pipe, it cannot go back to note the length."""

    class Pipe:
        def write(self, data):
            return file.write(data)

    file, layout = io.BytesIO(), {1: "mono", 2: "stereo", 6: "5.1"}[wave[0].size]
    with av.open(file if is_seekable else Pipe(), "w", container, options=options) as out:
        stream = out.add_stream(codec, rate, layout=layout, bit_rate=bit_rate)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(np.atleast_2d(wave.T)), "fltp", layout)
        frame.rate, frame.pts = rate, 0
        out.mux(stream.encode(frame))
        out.mux(stream.encode())
    return file.getvalue()


def by_soundfile(content):
    return soundfile.read(io.BytesIO(content), dtype="float32")[0]


def by_ffmpeg(content):
    """As `[C, T]`, for a codec that gives planes of floats."""
    with av.open(io.BytesIO(content)) as file:
        return np.concatenate([frame.to_ndarray() for frame in file.decode(audio=0)], axis=1)


def batch_of(cells, rate=16_000, **options):
    (batch,) = sheaf.Loader({"x": cells}, len(cells), decode={"x": sheaf.Audio(rate, **options)})
    return batch


def decoded(cells, rate=16_000, **options):
    """Each waveform without its padding."""
    batch = batch_of(cells, rate, **options)
    return [wave[..., mask] for wave, mask in zip(batch["x"], batch["x_mask"], strict=True)]


def decibels(found, expected):
    """How loud their difference is beside `expected`."""
    assert found.shape == expected.shape
    return 10 * np.log10(np.mean((found - expected) ** 2, dtype=float) / np.mean(expected**2, dtype=float) + 1e-30)
