"""Audio, each in its first epoch."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import sheaf
import soundfile
import soxr
from baselines import permutation, spans
from harness import Race, row, written

RATE = 16_000


def voice(rng, seconds, rate):
    time = np.arange(int(seconds * rate)) / rate
    phase = 2 * np.pi * rng.uniform(90, 240) * (time + 0.03 * np.sin(3 * time))
    tone = sum(np.sin(k * phase) / k for k in range(1, 6)) * np.sin(11 * time) ** 2
    return (0.2 * tone + rng.normal(0, 0.003, len(time))).astype(np.float32)


def clips(name, count, rate, **options):
    """Each is a different excerpt of one recording, of 2 to 8 seconds."""

    def write(path, rng):
        recording, cells = voice(rng, 20, rate), []
        for start, seconds in zip(rng.uniform(0, 12, count), rng.uniform(2, 8, count), strict=True):
            soundfile.write(
                file := io.BytesIO(), recording[int(start * rate) :][: int(seconds * rate)], rate, **options
            )
            cells.append(file.getvalue())
        pq.write_table(pa.table({"id": np.arange(count), "audio": cells}), path, use_dictionary=False)

    return written(name)(write)


def read(cell):
    wave, rate = soundfile.read(io.BytesIO(cell), dtype="float32")
    return wave if rate == RATE else soxr.resample(wave, rate, RATE)


def padded(rows, waves):
    lengths = np.array([len(wave) for wave in waves])
    out = np.zeros((len(waves), lengths.max(), *waves[0].shape[1:]), np.float32)
    for slot, wave in zip(out, waves, strict=True):
        slot[: len(wave)] = wave
    return {"id": rows, "audio": out, "audio_mask": np.arange(lengths.max()) < lengths[:, None]}


def loudness(batches):
    """The length and the root mean square of each clip, by its id."""
    found = {}
    for batch in batches:
        for number, wave, mask in zip(batch["id"], batch["audio"], batch["audio_mask"], strict=True):
            found[number] = mask.sum(), np.sqrt(np.mean(wave[mask] ** 2))
    return {"clips": np.array([found[number] for number in sorted(found)])}


def shuffled_race(path, audio, prepare):
    def by_hand():
        cells = pq.read_table(path)["audio"].to_pylist()
        order = permutation(len(cells))
        for span in spans(len(order), 16):
            yield padded(order[span], [prepare(read(cells[index])) for index in order[span]])

    return Race(lambda: sheaf.Loader(path, 16, shuffle=True, decode={"audio": audio}), by_hand, loudness, rtol=2e-3)


@row
def audio_44khz_wav_resampled(inputs):
    return shuffled_race(
        clips("44khz.parquet", 128, 44_100, format="WAV")(inputs), sheaf.Audio(RATE), lambda wave: wave
    )


@row
def audio_opus(inputs):
    path = clips("opus.parquet", 64, RATE, format="OGG", subtype="OPUS")(inputs)
    return shuffled_race(path, sheaf.Audio(RATE), lambda wave: wave)


flac_clips = clips("flac.parquet", 192, RATE, format="FLAC")


@row
def audio_kaldi_filterbank(inputs):
    import torch
    from transformers import Speech2TextFeatureExtractor

    extractor = Speech2TextFeatureExtractor()
    window, filters = (torch.from_numpy(x).float() for x in (extractor.window * 32768, extractor.mel_filters))

    def filterbank(wave):
        frames = torch.from_numpy(wave).unfold(0, 400, 160)
        frames = frames - frames.mean(1, keepdim=True)
        frames[:, 1:] -= 0.97 * frames[:, :-1]
        spectrum = torch.fft.rfft(frames * window, 512)
        return ((spectrum.real**2 + spectrum.imag**2) @ filters).clamp_(min=2**-23).log_().numpy()

    return shuffled_race(flac_clips(inputs), sheaf.Audio(RATE, features="kaldi"), filterbank)


@row
def audio_buckets_for_wav2vec2(inputs):
    path, budget = flac_clips(inputs), 100 * RATE

    def by_hand():
        cells = pq.read_table(path)["audio"].to_pylist()
        lengths, groups = [soundfile.info(io.BytesIO(cell)).frames for cell in cells], [[]]
        for index in np.argsort(lengths):
            if (len(groups[-1]) + 1) * lengths[index] > budget:
                groups.append([])
            groups[-1].append(index)
        for rows in (groups[number] for number in permutation(len(groups))):
            waves = [read(cells[index]) for index in rows]
            yield padded(rows, [(wave - wave.mean()) / np.sqrt(wave.var() + 1e-7) for wave in waves])

    options = {"bucket": "audio", "max_tokens": budget, "decode": {"audio": sheaf.Audio(RATE, normalize=True)}}
    return Race(lambda: sheaf.Loader(path, shuffle=True, **options), by_hand, loudness, rtol=1e-4)


@row
def audio_segments_of_an_hour(inputs):
    @written("hour.flac")
    def hour(path, rng):
        soundfile.write(path, np.tile(voice(rng, 60, RATE), 60), RATE)

    path, starts = hour(inputs), np.random.default_rng(0).integers(0, 3590, 256)
    rows = {"id": np.arange(256), "audio": [{"path": path, "start": float(at), "duration": 4.0} for at in starts]}

    def by_hand():
        with soundfile.SoundFile(path) as file:
            for span in spans(len(starts), 16):
                waves = []
                for start in starts[span]:
                    file.seek(start * RATE)
                    waves.append(file.read(4 * RATE, dtype="float32"))
                yield padded(rows["id"][span], waves)

    decode = {"audio": sheaf.Audio(RATE, root=inputs.folder)}
    return Race(lambda: sheaf.Loader(rows, 16, decode=decode), by_hand, loudness, rtol=1e-6)
