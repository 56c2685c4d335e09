"""Audio in a loader: buckets, caching, ranks, resuming, streaming and long recordings."""

import os
import pickle
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
import torch
import transformers
from audio_clips import by_soundfile, decibels, decoded, encoded, muxed, voice
from model import assert_same_batches
from servers import Traffic, Web, serving

ROWS = 18
SECONDS = [0.1 + 0.03 * (7 * row % ROWS) for row in range(ROWS)]
FORMATS = [("FLAC", None, 16_000), ("WAV", None, 8000), ("MP3", None, 24_000), ("OGG", "OPUS", 16_000)]
CROP = sheaf.Audio(16_000, seconds=0.2, crop="random")


@pytest.fixture(scope="module")
def cells():
    def cell(row):
        format, subtype, rate = FORMATS[row % len(FORMATS)]
        return encoded(voice(SECONDS[row], rate, seed=row), rate, format, subtype)

    return [cell(row) for row in range(ROWS)]


@pytest.fixture
def table(tmp_path, cells):
    """A table of the paths of the cells' files."""
    for row, cell in enumerate(cells):
        (tmp_path / f"{row}.snd").write_bytes(cell)
    (tmp_path / "rows.csv").write_text("id,x\n" + "".join(f"{row},{row}.snd\n" for row in range(ROWS)))
    return tmp_path / "rows.csv"


def by_row(batches):
    return {
        row: batch["x"][slot][..., batch["x_mask"][slot]] for batch in batches for slot, row in enumerate(batch["id"])
    }


@pytest.mark.parametrize(("features", "budget"), [(None, 20_000), ("kaldi", 130), ("whisper", 130)])
def test_buckets_group_by_duration_within_max_tokens(table, features, budget):
    audio = sheaf.Audio(16_000, features=features)
    loader = sheaf.Loader(table, shuffle=True, bucket="x", max_tokens=budget, decode={"x": audio})
    batches = list(loader)
    masks = [batch["x_mask"] for batch in batches]
    assert sorted(np.concatenate([batch["id"] for batch in batches])) == list(range(ROWS))
    assert max(mask.size for mask in masks) <= budget and len(batches) <= 9
    assert loader.stats.padding == pytest.approx(1 - sum(map(np.sum, masks)) / sum(mask.size for mask in masks))
    assert loader.stats.padding < 0.2


def test_max_tokens_counts_a_fixed_length_and_names_a_row_that_is_too_long(table):
    loader = sheaf.Loader(table, bucket="x", max_tokens=3 * 3200, decode={"x": CROP})
    assert {batch["x"].shape for batch in loader} == {(3, 3200)}
    assert loader.stats.rows_cut == sum(seconds > 0.2 for seconds in SECONDS)
    with pytest.raises(ValueError, match=r"column 'x', row 5: .* found 9760: pass max_tokens=9760"):
        list(sheaf.Loader(table, bucket="x", max_tokens=9500, decode={"x": sheaf.Audio(16_000)}))


@pytest.mark.parametrize("memory", ["2GiB", 200])
def test_any_column_of_numbers_makes_buckets(memory):
    seconds = np.random.default_rng(0).uniform(0.5, 9, 60)
    data = sheaf.Dataset({"seconds": seconds, "clip": {"frames": (100 * seconds).astype(int)}, "score": -seconds})
    for path, budget in [("seconds", 30), ("clip.frames", 3000)]:
        batches = list(sheaf.Loader(data, shuffle=True, bucket=path, max_tokens=budget, memory=memory))
        assert sorted(np.concatenate([batch["seconds"] for batch in batches])) == sorted(seconds)
        assert max(len(batch["seconds"]) * batch["seconds"].max() for batch in batches) <= 30.3
    scores = np.concatenate([batch["score"] for batch in sheaf.Loader(data, 7, bucket="score")])
    assert scores.tolist() == sorted(-seconds)
    assert len(sheaf.Loader({"n": [5] * 12}, bucket="n", max_tokens=15)) == 4
    with pytest.raises(ValueError, match=r"column 'n', row 1: expected a number from 0 to max_tokens=8, found 8\.5"):
        list(sheaf.Loader({"n": [1, 8.5]}, bucket="n", max_tokens=8))


def test_wav2vec2s_loss_on_a_bucket_is_that_of_its_rows_alone(cells):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    layers = {"conv_dim": (8, 8), "conv_stride": (20, 8), "conv_kernel": (20, 8), "num_conv_pos_embedding_groups": 2}
    config = transformers.Wav2Vec2Config(
        vocab_size=8, feat_extract_norm="layer", do_stable_layer_norm=True, **sizes, **layers
    )
    model, extractor = transformers.Wav2Vec2ForCTC(config).eval(), transformers.Wav2Vec2FeatureExtractor()
    flacs = cells[:: len(FORMATS)]
    data = {"id": range(len(flacs)), "x": flacs, "labels": [list(range(1, 3 + row)) for row in range(len(flacs))]}
    options = {"pad": {"labels": sheaf.Pad(fill=-100)}, "decode": {"x": sheaf.Audio(16_000, normalize=True)}}
    batches = list(sheaf.Loader(data, shuffle=True, bucket="x", max_tokens=24_000, to="torch", **options))
    assert not all(batch["x_mask"].all() for batch in batches)

    def alone(row):
        values = extractor(by_soundfile(flacs[row]), sampling_rate=16_000, return_tensors="pt").input_values
        return model(values, labels=torch.tensor([data["labels"][row]])).loss.item()

    for batch in batches:
        together = model(batch["x"], batch["x_mask"], labels=batch["labels"]).loss.item()
        assert together == pytest.approx(sum(map(alone, batch["id"].tolist())), rel=1e-4)


@pytest.mark.parametrize("audio", [CROP, sheaf.Audio(16_000, seconds=0.3, crop="center", features="whisper")])
def test_batches_are_the_same_cached_or_not_on_any_threads_and_ranks_and_after_a_resume(tmp_path, table, audio):
    def loader(size=6, cache=None, **options):
        return sheaf.Loader(sheaf.Dataset(table, cache=cache), size, shuffle=True, decode={"x": audio}, **options)

    cached = loader(threads=2)
    first, second = list(cached), list(cached)
    # 600 bytes hold the paths and no clip.
    on_disk = {"cache": tmp_path / "cache", "memory": 600}
    for other in [loader(threads=1, memory=600), loader(**on_disk), loader(**on_disk)]:
        assert_same_batches(other.epoch(1), second)
        assert other.stats.rows_cut == cached.stats.rows_cut
    ranks = by_row(batch for rank in range(3) for batch in loader(2, rank=rank, world_size=3))
    np.testing.assert_equal(ranks, by_row(first))
    started, resumed = loader(), pickle.loads(pickle.dumps(loader()))
    next(iter(started))
    resumed.load_state_dict(started.state_dict())
    assert_same_batches(resumed, first[1:])
    longest = int(np.argmax(SECONDS))
    assert np.array_equal(by_row(first)[longest], by_row(second)[longest]) == (audio is not CROP)


@pytest.mark.parametrize("audio", [CROP, sheaf.Audio(16_000, features="kaldi")])
def test_a_later_epoch_reads_no_file(tmp_path, table, audio):
    loader = sheaf.Loader(table, 6, decode={"x": audio})
    list(loader)
    expected = list(sheaf.Loader(table, 6, decode={"x": audio}).epoch(1))
    for file in tmp_path.glob("*.snd"):
        file.unlink()
    assert_same_batches(loader, expected)


def test_cached_durations_are_read_once_and_follow_a_local_file(tmp_path, table, cells, monkeypatch):
    def loader(root):
        audio = sheaf.Audio(16_000, root=root)
        return sheaf.Loader(
            sheaf.Dataset(table, cache=tmp_path / "cache"), bucket="x", max_tokens=20_000, decode={"x": audio}
        )

    longer, files = encoded(voice(1.2)), {f"/{row}.snd": cell for row, cell in enumerate(cells)}
    with serving(monkeypatch) as serve:
        url = serve(Web, files)
        count = len(loader(url))
        held = files.copy()
        files.clear()
        assert len(loader(url)) == count
        files |= held | {"/0.snd": longer}
        with pytest.raises(OSError, match="a file has grown"):
            list(loader(url))
    state = loader(None).state_dict()
    (tmp_path / "0.snd").write_bytes(longer)
    assert max(batch["x"].size for batch in loader(None)) <= 20_000
    with pytest.raises(ValueError, match="differs in decoded lengths"):
        loader(None).load_state_dict(state)


def test_streamed_audio_has_the_same_clips_within_its_buckets(tmp_path, cells):
    rows = pa.table({"id": range(ROWS), "x": [{"bytes": cell, "path": "a.wav"} for cell in cells]})
    pq.write_table(rows, tmp_path / "a.parquet", row_group_size=2)
    options = {"shuffle": True, "bucket": "x", "max_tokens": 20_000, "decode": {"x": sheaf.Audio(16_000)}}
    batches = list(sheaf.Loader(tmp_path, memory=rows.nbytes // 3, **options))
    assert max(batch["x"].size for batch in batches) <= 20_000
    np.testing.assert_equal(by_row(batches), dict(enumerate(decoded(cells))))


def test_a_tar_shard_and_a_folder_give_the_clips_of_their_files(tmp_path):
    waves = [voice(0.1 * (4 - number), seed=number) for number in range(4)]
    (folder := tmp_path / "folder/hum").mkdir(parents=True)
    with tarfile.open(tmp_path / "0.tar", "w") as shard:
        for number, wave in enumerate(waves):
            (folder / f"{number}.flac").write_bytes(encoded(wave))
            shard.add(folder / f"{number}.flac", f"{number}.flac")
    expected = [by_soundfile(encoded(wave)) for wave in reversed(waves)]
    for data, column in [(tmp_path / "0.tar", "flac"), (sheaf.Dataset(folder.parent, format="audio"), "audio")]:
        batches = list(sheaf.Loader(data, bucket=column, max_tokens=6400, decode={column: sheaf.Audio(16_000)}))
        assert [batch[column].shape for batch in batches] == [(2, 3200), (1, 4800), (1, 6400)]
        found = [
            wave[mask] for batch in batches for wave, mask in zip(batch[column], batch[f"{column}_mask"], strict=True)
        ]
        np.testing.assert_equal(found, expected)


def test_views_give_a_waveform_and_its_features_or_two_crops(table):
    decode = {"wave": ("x", sheaf.Audio(16_000)), "mel": ("x", sheaf.Audio(16_000, features="kaldi"))}
    batches = list(sheaf.Loader(table, bucket="wave", max_tokens=20_000, decode=decode))
    assert all(batch["wave"].size <= 20_000 for batch in batches)
    assert all(batch["mel"].shape[1] == 1 + (batch["wave"].shape[1] - 400) // 160 for batch in batches)
    (batch,) = sheaf.Loader(table, ROWS, decode={"a": ("x", CROP), "b": ("x", CROP)})
    assert (batch["a"] != batch["b"]).any(1).tolist() == [seconds > 0.2 for seconds in SECONDS]


def test_lists_of_clips_collators_and_the_spec(cells):
    audio, clips = sheaf.Audio(16_000), decoded(cells[:3])
    loader = sheaf.Loader({"x": [cells[:2], cells[2:3]]}, 2, decode={"x": audio})
    (batch,) = loader
    assert batch["x_mask"].sum(2).tolist() == [[len(clips[0]), len(clips[1])], [len(clips[2]), 0]]
    assert loader.spec == {"x": sheaf.Spec((None, None), "float32"), "x_mask": sheaf.Spec((None, None), "bool")}
    (rows,) = sheaf.Loader({"x": cells[:3]}, 3, decode={"x": audio}, collate=list)
    np.testing.assert_equal([row["x"] for row in rows], clips)


def test_a_root_with_a_secret_is_not_shown():
    assert repr(sheaf.Audio(8000, root="https://me:secret@example.org/a")).count("secret") == 0
    assert pickle.loads(pickle.dumps(CROP)) == CROP


@pytest.fixture(scope="module")
def recordings():
    """Each is about 3 MB, and so as good as an hour for what a segment reads."""
    noise = np.random.default_rng(0).normal(0, 0.1, 32_000 * 100).astype(np.float32)
    return {
        "wav": encoded(noise[: 32_000 * 50], 32_000, "WAV"),
        "flac": encoded(noise[: 32_000 * 50], 32_000),
        "constant.mp3": muxed(noise[: 44_100 * 70], 44_100, "mp3", "libmp3lame", bit_rate=320_000),
        "varying.mp3": encoded(noise, 32_000, "MP3", compression_level=0),
        "ogg": encoded(noise, 32_000, "OGG", compression_level=0),
    }


@pytest.mark.parametrize("name", ["wav", "flac", "constant.mp3", "varying.mp3", "ogg"])
def test_a_segment_of_a_long_recording_is_read_by_range(tmp_path, monkeypatch, recordings, name):
    content, rate = recordings[name], 44_100 if name == "constant.mp3" else 32_000
    expected, traffic = by_soundfile(content), Traffic()
    rows = {"x": [{"path": name, "start": start, "duration": 0.25} for start in (41.5, 13.0)]}
    pq.write_table(pa.table(rows), tmp_path / "a.parquet")
    with serving(monkeypatch) as serve:
        audio = sheaf.Audio(rate, root=serve(traffic.watch(Web), {f"/{name}": content}))
        (batch,) = sheaf.Loader(sheaf.Dataset(tmp_path / "a.parquet", cache=tmp_path / "cache"), 2, decode={"x": audio})
    for wave, start in zip(batch["x"], (41.5, 13.0), strict=True):
        assert decibels(wave, expected[round(start * rate) :][: rate // 4]) < -90
    # Only a pass over its frames tells where the seconds of a varying bitrate are.
    assert sum(traffic.sizes) < len(content) * (1.2 if name == "varying.mp3" else 0.25)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_decodes_on(table):
    loader = sheaf.Loader(table, ROWS, decode={"x": sheaf.Audio(16_000)})
    (expected,) = loader
    if (child := os.fork()) == 0:
        os._exit(not np.array_equal(next(iter(loader))["x"], expected["x"]))
    assert os.waitpid(child, 0)[1] == 0


def test_clips_whose_pages_pass_the_budget_stream_unchanged(tmp_path):
    rng = np.random.default_rng(0)
    waves = [rng.random(length, np.float32) for length in range(100_000, 116_000, 1000)]
    cells = [encoded(wave, format="WAV", subtype="FLOAT") for wave in waves]
    pq.write_table(pa.table({"x": cells}), tmp_path / "a.parquet", row_group_size=8)
    options = {"shuffle": True, "memory": "4MiB", "row_index": "row", "decode": {"x": sheaf.Audio(16_000)}}
    found = {}
    for batch in sheaf.Loader(tmp_path, 6, bucket="x", **options):
        found |= {row: wave[mask] for row, wave, mask in zip(batch["row"], batch["x"], batch["x_mask"], strict=True)}
    for row, wave in enumerate(waves):
        np.testing.assert_array_equal(found[row], wave)
