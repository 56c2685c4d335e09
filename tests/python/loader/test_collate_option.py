"""A loader's `collate`, held against pyarrow's rows, Pillow's pixels and `DataLoader` over datasets."""

import io
import json
import pickle

import numpy as np
import PIL.Image
import pyarrow as pa
import pytest
import sheaf
import soundfile
import torch
import transformers
from text_samples import TOKENIZER

LISTS = {"id": np.arange(60), "x": [[row] * (row % 7) for row in range(60)]}


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def rows_of(data, batch_size=4, **options):
    return [row for batch in sheaf.Loader(data, batch_size, collate=list, **options) for row in batch]


def drawn_value(rng, kind):
    if rng.random() < 0.15:
        return None
    if pa.types.is_struct(kind):
        return {field.name: drawn_value(rng, field.type) for field in kind}
    if pa.types.is_list(kind):
        return [drawn_value(rng, kind.value_type) for _ in range(rng.integers(4))]
    number = int(rng.integers(100))
    return {"string": str(number), "binary": bytes([number]), "bool": number < 50}.get(str(kind), number)


def drawn_type(rng, depth):
    choice = rng.integers(3) if depth else 0
    if choice == 1:
        return pa.list_(drawn_type(rng, depth - 1))
    if choice == 2:
        return pa.struct([(name, drawn_type(rng, depth - 1)) for name in ["a", "a_mask"]])
    return [pa.int8(), pa.int64(), pa.string(), pa.binary(), pa.bool_()][rng.integers(5)]


@pytest.mark.parametrize("seed", range(20))
def test_rows_are_those_of_pyarrow_for_any_nesting_and_nulls(seed):
    rng = np.random.default_rng(seed)
    kinds = {name: drawn_type(rng, 4) for name in "xyz"}
    table = pa.table(
        {name: pa.array([drawn_value(rng, kind) for _ in range(30)], kind) for name, kind in kinds.items()}
    )
    assert plain(rows_of(table)) == table.to_pylist()


def test_the_types_in_a_row():
    table = pa.table(
        {
            "n": pa.array([1, None], pa.int8()),
            "big": pa.array([2**64 - 1, 0], pa.uint64()),
            "score": [0.5, None],
            "day": np.array(["2024-01-02", "2024-01-03"], "M8[D]"),
            "floats": pa.array([[1.0, None], []], pa.list_(pa.float32())),
            "vector": pa.array([[1, 2], [3, 4]], pa.list_(pa.int16(), 2)),
        }
    )
    first, second = rows_of(table)
    assert (type(first["n"]), type(first["score"]), second["n"], second["score"]) == (int, float, None, None)
    assert first["big"] == 2**64 - 1 and first["day"] == np.datetime64("2024-01-02")
    np.testing.assert_array_equal(first["floats"], np.array([1, np.nan], "f4"), strict=True)
    np.testing.assert_array_equal(second["floats"], np.array([], "f4"), strict=True)
    np.testing.assert_array_equal(second["vector"], np.array([3, 4], "i2"), strict=True)


def test_messages_come_as_they_were_written(tmp_path):
    parts = [{"type": "image", "image": "a.png"}, {"type": "text", "text": "What is it?"}]
    asked = [{"role": "user", "content": parts}]
    chats = [{"messages": [*asked, {"role": "assistant", "content": "[1]", "name": "bot"}], "note": None}]
    (tmp_path / "chats.jsonl").write_text(json.dumps(chats[0]))
    assert rows_of(tmp_path / "chats.jsonl") == chats
    assert rows_of(pa.table({"messages": [asked]})) == [{"messages": asked}]


def test_audio_clips_are_decoded_at_their_own_lengths():
    sounds = [np.linspace(-1, 1, length, dtype="f4") for length in [50, 300]]
    files = []
    for sound in sounds:
        soundfile.write(file := io.BytesIO(), sound, 8000, "FLOAT", format="WAV")
        files.append(file.getvalue())
    rows = rows_of({"audio": files}, decode={"audio": sheaf.Audio(8000)})
    np.testing.assert_equal(rows, [{"audio": sound} for sound in sounds])


def test_pad_only_cuts_and_fills_and_cast_applies():
    pad = {"x": sheaf.Pad(length=2, side="left", keep="end"), "n": sheaf.Pad(fill=-1)}
    rows = rows_of({"x": [[1, 2, 3], [4]], "n": [None, 5]}, pad=pad, cast={"x": "int8"}, row_index="at")
    assert plain(rows) == [{"x": [2, 3], "n": -1, "at": 0}, {"x": [4], "n": 5, "at": 1}]
    assert rows[0]["x"].dtype == np.int8


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True},
        {"shuffle": True, "bucket": "x", "max_tokens": 12},
        {"rank": 1, "world_size": 3, "memory": 600},
    ],
)
def test_batches_have_the_rows_that_they_have_without_it_and_resume(options):
    expected = [batch["id"].tolist() for batch in sheaf.Loader(LISTS, 4, **options)]
    loader = sheaf.Loader(LISTS, 4, collate=plain, workers=2, **options)
    batches = iter(loader)
    found = [next(batches), next(batches)]
    later = pickle.loads(pickle.dumps(loader))
    later.load_state_dict(loader.state_dict())
    assert found + list(later) == [[{"id": row, "x": LISTS["x"][row]} for row in batch] for batch in expected]


def test_a_packed_row_and_a_window():
    (row,) = rows_of({"x": [[1, 2], [3]], "id": [7, 8]}, pack=sheaf.Pack(5, strategy="concat"))
    segments = {"segment_ids": [1, 1, 2], "position_ids": [0, 1, 0], "segment_lengths": [2, 1]}
    assert plain(row) == {"x": [1, 2, 3], "id": [7, 8], **segments}
    first, _ = rows_of({"x": [[1, 2]]}, windows=sheaf.Windows({"x": [-1, 0]}))
    assert plain(first) == {"x": [0, 1], "x_mask": [False, True], "anchor": 0}


def test_images_are_decoded_at_their_own_sizes():
    rng = np.random.default_rng(0)
    pixels = [rng.integers(256, size=(*size, 3), dtype="u1") for size in [(3, 9), (8, 2), (5, 5)]]
    files = []
    for image in pixels:
        PIL.Image.fromarray(image).save(file := io.BytesIO(), "png")
        files.append(file.getvalue())
    data = {"one": [files[0], b"damaged", files[1]], "many": [files, [], files[2:]]}
    decode = {"one": sheaf.Image(damaged="mask"), "many": sheaf.Image(channels="last")}
    one = [pixels[0].transpose(2, 0, 1), None, pixels[1].transpose(2, 0, 1)]
    expected = [{"one": image, "many": many} for image, many in zip(one, [pixels, [], pixels[2:]], strict=True)]
    assert plain(rows_of(data, decode=decode)) == plain(expected)
    assert [row["one"].shape for row in rows_of({"one": files}, decode={"one": sheaf.Image(2)})] == [(3, 2, 2)] * 3


@pytest.mark.parametrize("name", ["DataCollatorWithPadding", "DataCollatorForLanguageModeling"])
def test_transformers_collators_give_what_they_give_under_dataloader(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER, pad_token="<|endoftext|>")
    collator = getattr(transformers, name)(tokenizer, **({"mlm": False} if "Language" in name else {}))
    texts = ["a good book", "the cat", "it eats fish and more fish"] * 3
    rows = [{"label": at % 2, "input_ids": tokenizer(text)["input_ids"]} for at, text in enumerate(texts)]
    data = sheaf.Dataset({"label": np.arange(9, dtype="i1") % 2, "text": texts}).tokenize("text", tokenizer)
    theirs = torch.utils.data.DataLoader(rows, 4, collate_fn=collator)
    for ours, expected in zip(sheaf.torch.Loader(data, 4, collate=collator), theirs, strict=True):
        torch.testing.assert_close(dict(ours), dict(expected))


@pytest.mark.parametrize("workers", [0, 2])
def test_an_exception_is_raised_in_its_batchs_place_and_a_transform_follows(workers):
    def first(rows, rng):
        return 6 // (rows[0]["id"] - 1) + int(rng.random())

    batches = iter(sheaf.Loader({"id": [0, 1, 2]}, 1, collate=first, transform=str, workers=workers))
    assert next(batches) == "-6"
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert list(batches) == ["6"]


def test_what_it_returns_goes_to_the_device():
    def collate(rows):
        return transformers.BatchEncoding({"pair": (torch.ones(len(rows)), "name")})

    batch = next(iter(sheaf.torch.Loader(LISTS, 4, collate=collate, device="meta")))
    assert batch.pair[0].device.type == "meta" and batch.pair[1] == "name"


def test_it_must_be_a_function():
    with pytest.raises(TypeError, match="collate must be a function"):
        sheaf.Loader(LISTS, 4, collate="pad")


def test_nulls_in_lists_of_a_fixed_size_are_those_of_pyarrow():
    pair = pa.list_(pa.int16(), 2)
    table = pa.table(
        {
            "vector": pa.array([[1, 2], None, [None, 3]], pair),
            "matrix": pa.array([None, [[1, 2], [3, None]], [[4, 5], [6, 7]]], pa.list_(pair, 2)),
            "flags": pa.array([[True, None], [False, True], None], pa.list_(pa.bool_(), 2)),
            "floats": pa.array([[0.5, 1], None, [2, 3]], pa.list_(pa.float32(), 2)),
            "ragged": pa.array([[[1, None], None, [2, 3]], [], [[4, 5]]], pa.list_(pair)),
            "within": pa.array([{"x": None}, None, {"x": [1, 2]}], pa.struct({"x": pair})),
        }
    )
    rows = rows_of(table)
    assert plain(rows) == table.to_pylist() and rows[0]["vector"].dtype == np.int16
