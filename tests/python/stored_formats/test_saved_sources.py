"""States over shards, arrays, token files, images and audio, a written file and a preparation, as they were stored."""

import io
import json
import tarfile
import wave

import numpy as np
import pytest
import sheaf
from paths import KEPT
from PIL import Image
from sheaf import Dataset, Loader

ROWS = 40
SHOPS = {"shop": [f"s{row % 13}" for row in range(ROWS)], "sales": [row * 1.5 for row in range(ROWS)]}


def bitmap(row):
    file = io.BytesIO()
    Image.new("RGB", (8 + row % 5 * 4, 16), (row, 0, 0)).save(file, "BMP")
    return file.getvalue()


def sound(row):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(np.full(100 + row * 37 % 400, row, "<i2").tobytes())
    return file.getvalue()


def shards():
    for shard in range(2):
        with tarfile.open(f"{shard}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for row in range(shard, ROWS, 2):
                member = tarfile.TarInfo(f"{row:03}.bmp")
                member.size = len(bitmap(row))
                archive.addfile(member, io.BytesIO(bitmap(row)))
    return Dataset("{0..1}.tar"), {"memory": "16KiB"}


def tokens(block):
    np.arange(4000, dtype="<u2").tofile(f"{block}.bin")
    return Dataset(f"{block}.bin", format=f"tokens:uint16,block={block}")


def arrays():
    np.save("x.npy", np.arange(ROWS * 100, dtype="<f4").reshape(ROWS, 100))
    return Dataset("x.npy"), {"memory": "8KiB"}


def text_of_order_4():
    texts = ["".join(chr(0x4E00 + row * at % 5000) for at in range(12)) for row in range(5000)]
    data = Dataset({"text": texts}).tokenize("text", KEPT.parents[1] / "data" / "tokenizer")
    return data, {"batch_size": 500, "memory": "500KiB"}


JOBS = {
    "text_of_order_4": text_of_order_4,
    "shards": shards,
    "arrays": arrays,
    "tokens": lambda: (tokens(100), {"memory": "4KiB"}),
    "mix_by_tokens": lambda: (sheaf.mix([tokens(100), tokens(400)], [1, 1], by="input_ids"), {}),
    "split_by_key": lambda: (Dataset(SHOPS).compute({"log": "ln(1 + sales)"}).split(0.3, by="shop")[0], {}),
    "fold": lambda: (Dataset(SHOPS).folds(3)[1][0], {}),
    "image_sizes": lambda: (
        Dataset({"image": [bitmap(row) for row in range(ROWS)]}),
        {"decode": {"image": sheaf.Image([(8, 4), (8, 8), (4, 8)])}, "bucket": "image"},
    ),
    "durations": lambda: (
        Dataset({"audio": [sound(row) for row in range(ROWS)]}),
        {"decode": {"audio": sheaf.Audio(8000)}, "bucket": "audio"},
    ),
}


def loader_of(job):
    data, options = JOBS[job]()
    return Loader(data, shuffle=True, seed=5, row_index="row", **{"batch_size": 4} | options)


@pytest.mark.parametrize("job", JOBS)
def test_a_state_resumes_with_the_rows_that_followed_it(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fixture = json.loads((KEPT / "state-v2-sources.json").read_text())[job]
    loader = loader_of(job)
    loader.load_state_dict(fixture["state"])
    assert [batch["row"][:4].tolist() for batch in loader] == fixture["rest"]


def test_a_written_file_keeps_its_vocabulary():
    data = Dataset(KEPT / "written-v1.parquet")
    names = sorted(set(SHOPS["shop"]))
    assert data[:]["shop"].tolist() == [names.index(shop) for shop in SHOPS["shop"]]
    assert list(data.vocabulary["shop"]) == names


def test_a_written_file_keeps_its_times_in_seconds():
    times = Dataset(KEPT / "written-v1-seconds.parquet")[:]["time"]
    assert times.dtype == "datetime64[s]" and times.astype(int).tolist() == [0, 86_401]


def test_a_written_file_keeps_the_order_of_its_categories():
    data = Dataset(KEPT / "written-v1-categories.parquet")
    for condition in ("size > 'low'", "coded > 'low'", "grade > 5"):
        assert data.filter(condition)[:]["size"] == ["high", "mid"]


def test_a_preparation_keeps_its_expressions():
    prepare = sheaf.Preparation.from_json((KEPT / "preparation-v1-compute.json").read_text())
    np.testing.assert_allclose(prepare(SHOPS)[:]["log"], np.log1p(SHOPS["sales"]))
