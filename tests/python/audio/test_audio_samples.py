"""Waveforms against soundfile, FFmpeg and soxr, and features against transformers."""

import itertools
import struct

import numpy as np
import pytest
import sheaf
import soxr
import transformers
from audio_clips import batch_of, by_ffmpeg, by_soundfile, decibels, decoded, encoded, muxed, voice

ID3V2 = b"ID3\x04\x00\x00\x00\x00\x01\x00" + bytes(128)
ID3V1 = b"TAG" + bytes(125)
LOSSLESS = [("WAV", kind) for kind in ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"]]
LOSSLESS += [("WAVEX", "PCM_24"), ("AIFF", "PCM_16"), ("FLAC", "PCM_S8"), ("FLAC", "PCM_16"), ("FLAC", "PCM_24")]
LOSSLESS += [("WAVEX", "ULAW"), ("WAVEX", "ALAW"), ("RF64", "PCM_16")]
#: Each is `(container, codec, rate, options)`.
MUXED = [
    ("ipod", "aac", 44_100, {}),
    ("mp4", "aac", 16_000, {"movflags": "frag_keyframe+empty_moov+delay_moov"}),
    ("mp4", "libopus", 48_000, {}),
    ("ogg", "libopus", 48_000, {}),
    ("webm", "libopus", 48_000, {}),
    ("matroska", "aac", 48_000, {}),
    ("mp3", "libmp3lame", 44_100, {}),
    ("mp4", "libmp3lame", 48_000, {}),
]


def segments(content, spans):
    return [{"bytes": content, "start": start, "duration": duration} for start, duration in spans]


@pytest.mark.parametrize(("format", "subtype"), LOSSLESS)
def test_lossless_files_and_their_segments_equal_soundfiles(format, subtype):
    content = encoded(voice(0.9, channels=3), format=format, subtype=subtype)
    expected = by_soundfile(content).T
    np.testing.assert_array_equal(decoded([content], mono=False)[0], expected)
    np.testing.assert_allclose(decoded([content])[0], expected.mean(0), atol=1e-7)
    parts = decoded(segments(content, [(0.3125625, 0.25), (0.8, 5.0), (0.5, None)]), mono=False)
    for part, kept in zip(parts, [slice(5001, 9001), slice(12_800, None), slice(8000, None)], strict=True):
        np.testing.assert_array_equal(part, expected[:, kept])


def test_files_with_no_length_a_wrong_one_or_tags_lose_nothing():
    wave = by_soundfile(flac := encoded(voice(0.7)))
    wav = encoded(wave, format="WAV")
    piped = [muxed(wave, 16_000, *names, is_seekable=False) for names in [("wav", "pcm_s16le"), ("flac", "flac")]]
    piped += [wav[:40] + struct.pack("<I", size) + wav[44:] for size in (0x7FFFF000, 0x7FFFFFFF, 0x80000000)]
    odd = [wav[:4] + (100).to_bytes(4, "little") + wav[8:], ID3V2 + flac + ID3V1, flac[:8] + bytes(2) + flac[10:]]
    for found in decoded(piped + odd):
        np.testing.assert_array_equal(found, wave)


@pytest.mark.parametrize(
    ("tag", "bits", "extension", "other"),
    [
        (7, 8, b"", {}),
        (6, 8, b"", {}),
        (1, 12, b"", {}),
        (1, 16, b"\x02\0\0\0", {}),
        (1, 16, b"", {b"LIST": b""}),
        (1, 16, b"", {b"LIST": b"INFOISFT\xff\0\0\0ab"}),
        (1, 16, b"", {b"JUNK": b"odd", b"fact": bytes(8)}),
    ],
)
def test_wav_headers_of_other_writers_are_read_as_soundfile_reads_them(tag, bits, extension, other):
    width = (bits + 7) // 8
    format = struct.pack("<HHIIHH", tag, 1, 16_000, 16_000 * width, width, bits) + extension
    chunks = {b"fmt ": format, **other, b"data": np.random.default_rng(0).bytes(600)}
    body = b"".join(name + struct.pack("<I", len(own)) + own + bytes(len(own) % 2) for name, own in chunks.items())
    content = b"RIFF" + struct.pack("<I", 4 + len(body)) + b"WAVE" + body
    np.testing.assert_array_equal(decoded([content])[0], by_soundfile(content))


@pytest.mark.parametrize(("format", "counts"), [("WAV", [32, 256]), ("WAVEX", [19, 64]), ("OGG", range(3, 9))])
def test_many_channels_come_in_soundfiles_order(format, counts):
    for content in (encoded(voice(0.05, channels=count), format=format) for count in counts):
        np.testing.assert_allclose(decoded([content], mono=False)[0], by_soundfile(content).T, atol=1e-5)


@pytest.mark.parametrize(
    ("format", "subtype", "rate", "channels"),
    [
        ("MP3", None, 48_000, 1),
        ("MP3", None, 22_050, 2),
        ("MP3", None, 8000, 1),
        ("OGG", "VORBIS", 16_000, 2),
        ("OGG", "OPUS", 16_000, 1),
        ("OGG", "OPUS", 48_000, 2),
        ("WAV", "IMA_ADPCM", 16_000, 1),
    ],
)
@pytest.mark.parametrize("seconds", [0.2, 2.5])
def test_lossy_files_are_trimmed_as_soundfile_trims_them(format, subtype, rate, channels, seconds):
    content = encoded(voice(seconds, rate, channels), rate, format, subtype)
    expected = np.atleast_2d(by_soundfile(content).T)
    (whole,) = decoded([content], rate, mono=False)
    # libsndfile rounds the steps of ADPCM otherwise.
    assert decibels(whole, expected) < (-35 if format == "WAV" else -55)
    (part,) = decoded(segments(content, [(0.8 * seconds, 0.1 * seconds)]), rate, mono=False)
    expected = whole[:, round(0.8 * seconds * rate) :][:, : round(0.1 * seconds * rate)]
    assert decibels(part, expected) < (-35 if subtype == "OPUS" else -200)


def test_opus_has_no_click_where_it_changes_from_its_speech_mode():
    """The encoder codes the last packet of these as music, with nothing to bridge the two modes."""
    syllables = np.sin(11 * np.arange(12_800) / 16_000) ** 2
    waves = [(voice(0.8, seed=seed) * syllables)[: -80 - 3 * seed] for seed in range(4)]
    cells = [encoded(wave, format="OGG", subtype="OPUS") for wave in waves]
    for found, cell in zip(decoded(cells), cells, strict=True):
        np.testing.assert_allclose(found, by_soundfile(cell), atol=1e-4)


@pytest.mark.parametrize(("container", "codec", "rate", "options"), MUXED)
def test_what_ffmpeg_encodes_comes_back_with_no_delay(container, codec, rate, options):
    wave = voice(1.2, rate, 2)
    content = muxed(wave, rate, container, codec, **options)
    (whole,) = decoded([content], rate, mono=False)
    # Matroska and fragments do not tell the encoder's padding from audio.
    assert 0 <= whole.shape[1] - len(wave) <= (1024 if options or container in ("webm", "matroska") else 0)
    assert decibels(whole[:, : len(wave)], wave.T) < -15
    assert decibels(whole[:, : len(wave)], by_ffmpeg(content)[:, : len(wave)]) < -40
    (part,) = decoded(segments(content, [(0.9, 0.2)]), rate, mono=False)
    assert decibels(part, whole[:, round(0.9 * rate) :][:, : round(0.2 * rate)]) < -35


@pytest.mark.parametrize(("container", "codec"), [("mp4", "aac"), ("matroska", "ac3")])
def test_six_channels_of_a_film_are_decoded_by_ffmpeg(container, codec):
    content = muxed(voice(0.5, 48_000, 6), 48_000, container, codec, bit_rate=384_000)
    (found,), expected = decoded([content], 48_000, mono=False), by_ffmpeg(content)
    assert 24_000 <= found.shape[1] <= expected.shape[1]
    assert decibels(found, expected[:, : found.shape[1]]) < -80


def test_an_mp3_has_all_its_frames_whatever_its_header_says():
    wave = voice(1, 32_000)
    tagged, bare = encoded(wave, 32_000, "MP3"), muxed(wave, 32_000, "mp3", "libmp3lame", write_xing="0")
    count = tagged.index(b"Xing") + 8
    understated, overstated = (tagged[:count] + frames.to_bytes(4) + tagged[count + 4 :] for frames in (5, 500))
    right, *others = decoded([tagged, understated, overstated, ID3V2 + tagged + ID3V1], 32_000)
    for other in others:
        np.testing.assert_array_equal(other, right)
    assert decibels(decoded([bare], 32_000)[0], by_ffmpeg(bare)[0]) < -80
    assert len(decoded([tagged + tagged], 32_000)[0]) >= 2 * len(wave)


RATES = [8000, 11_025, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000]


@pytest.mark.parametrize("to", RATES)
def test_resampling_equals_soxrs_and_lets_no_alias_through(to):
    rng, sources = np.random.default_rng(0), [rate for rate in [*RATES, 12_345] if rate != to]
    noises = [rng.normal(0, 0.1, rate // 5 + 7).astype(np.float32) for rate in sources]
    cells = [encoded(noise, rate, "WAV", "FLOAT") for noise, rate in zip(noises, sources, strict=True)]
    for found, noise, rate in zip(decoded(cells, to), noises, sources, strict=True):
        expected = soxr.resample(noise, rate, to)
        assert len(found) == len(expected)
        difference, signal = (np.abs(np.fft.rfft(x * np.hanning(len(x)))) ** 2 for x in (found - expected, expected))
        hertz = np.fft.rfftfreq(len(found), 1 / to)
        # Between the pass band and the Nyquist frequency, the two filters fall a little differently.
        is_settled = (hertz < 0.9 * min(rate, to) / 2) | (hertz > 1.01 * min(rate, to) / 2)
        assert difference[is_settled].sum() < 1e-7 * signal.sum()
        assert decibels(found, expected) < -40


def test_a_tone_above_the_new_nyquist_frequency_is_gone():
    tone = np.sin(2 * np.pi * 8100 * np.arange(24_000) / 48_000) * np.hanning(24_000)
    assert np.abs(decoded([encoded(tone, 48_000, "WAV", "FLOAT")])[0]).max() < 1e-5


@pytest.mark.parametrize(("stored", "format"), [(16_000, "WAV"), (44_100, "FLAC"), (8000, "FLAC"), (24_000, "MP3")])
def test_a_crop_is_exactly_that_part_of_the_whole(stored, format):
    cells = [encoded(voice(seconds, stored), stored, format) for seconds in (1.5, 0.05)]
    long, short = decoded(cells)
    for crop in ["start", "center", "random"]:
        batch = batch_of(cells, seconds=0.1, crop=crop)
        starts = {"start": [0], "center": [(len(long) - 1600) // 2], "random": np.flatnonzero(long == batch["x"][0, 0])}
        assert any(np.array_equal(batch["x"][0], long[start : start + 1600]) for start in starts[crop])
        np.testing.assert_array_equal(batch["x"][1], np.pad(short, (0, 800)))
        assert batch["x_mask"].sum(1).tolist() == [1600, 800]


def test_channels_are_padded_to_the_most_of_a_batch():
    one, two = encoded(voice(0.2)), encoded(voice(0.1, channels=2))
    batch = batch_of([one, two], mono=False)
    assert batch["x"].shape == (2, 2, 3200) and batch["x_mask"].sum(1).tolist() == [3200, 1600]
    np.testing.assert_array_equal(batch["x"][0], [by_soundfile(one), np.zeros(3200)])
    np.testing.assert_array_equal(batch["x"][1], np.pad(by_soundfile(two).T, [(0, 0), (0, 1600)]))


@pytest.fixture(scope="module")
def clips():
    waves = [voice(0.4321), voice(1.3, seed=1), voice(0.999, seed=2) * 1e-3, np.zeros(5000, np.float32)]
    cells = [encoded(wave, subtype="PCM_24") for wave in waves]
    return cells, [by_soundfile(cell) for cell in cells]


def test_normalised_waveforms_equal_wav2vec2s(clips):
    extractor = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True)
    expected, batch = extractor(clips[1], sampling_rate=16_000, padding=True), batch_of(clips[0], normalize=True)
    np.testing.assert_allclose(batch["x"], expected.input_values, atol=1e-5)
    np.testing.assert_array_equal(batch["x_mask"], expected.attention_mask)


@pytest.mark.parametrize(("seconds", "bands", "normalize"), [(30, 80, False), (1, 128, False), (1, 80, True)])
def test_whispers_features_equal_its_extractors(clips, seconds, bands, normalize):
    extractor = transformers.WhisperFeatureExtractor(bands, chunk_length=seconds)
    expected = extractor(clips[1], sampling_rate=16_000, return_attention_mask=True, do_normalize=normalize)
    batch = batch_of(clips[0], seconds=seconds, features="whisper", bands=bands, normalize=normalize)
    np.testing.assert_allclose(batch["x"], expected.input_features, atol=2e-4)
    np.testing.assert_array_equal(batch["x_mask"], expected.attention_mask)


def test_with_no_seconds_each_clip_has_whispers_features_of_itself(clips):
    extractor = transformers.WhisperFeatureExtractor()
    for found, wave in zip(decoded(clips[0], features="whisper"), clips[1], strict=True):
        np.testing.assert_allclose(
            found, extractor(wave, sampling_rate=16_000, padding="longest").input_features[0], atol=2e-4
        )


@pytest.mark.parametrize(("bands", "normalize"), [(80, True), (80, False), (23, False)])
def test_kaldis_features_equal_those_of_speech2text(clips, bands, normalize):
    cells, waves = (own[:3] for own in clips)
    extractor = transformers.Speech2TextFeatureExtractor(bands, num_mel_bins=bands, do_ceptral_normalize=normalize)
    expected = extractor(waves, sampling_rate=16_000, padding=True)
    batch = batch_of(cells, features="kaldi", bands=bands, normalize=normalize)
    np.testing.assert_allclose(batch["x"], expected.input_features, atol=2e-3)
    np.testing.assert_array_equal(batch["x_mask"], expected.attention_mask)


def test_a_clip_shorter_than_a_frame_has_no_real_frame():
    for features, seconds in itertools.product(["whisper", "kaldi"], [None, 0.5]):
        batch = batch_of([encoded(voice(0.005))], features=features, seconds=seconds, normalize=True)
        assert np.isfinite(batch["x"]).all()
        assert batch["x_mask"].sum() == (features == "whisper" and seconds is not None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate": 16}, "rate must be from 1000"),
        ({"seconds": 0}, "seconds must be above 0"),
        ({"seconds": float("nan")}, "seconds must be above 0"),
        ({"seconds": 1e9}, "limit of 2.28 samples"),
        ({"crop": "random"}, "crop needs seconds"),
        ({"crop": "middle", "seconds": 1}, "'start', 'center', 'random'"),
        ({"bands": 40}, "bands needs features"),
        ({"features": "whisper", "rate": 8000}, "rate=16000"),
        ({"features": "kaldi", "mono": False}, "one channel"),
        ({"features": "kaldi", "seconds": 0.01}, "too short for one frame"),
    ],
)
def test_options_that_fit_no_clip_are_rejected_at_once(options, message):
    with pytest.raises(sheaf.SheafError, match=message):
        sheaf.Audio(**{"rate": 16_000} | options)
