"""Flat files of token ids, held against NumPy, and mixes by tokens."""

import pickle
import struct

import numpy as np
import pytest
import sheaf
from servers import Traffic, Web, serving
from text_samples import TOKENIZER

RNG = np.random.default_rng(0)
IDS = RNG.integers(120, size=50_003)
MEGATRON_TYPES = {"uint8": 1, "int32": 4, "int64": 5, "uint16": 8}


def rows_of(data, **options):
    batches = sheaf.Loader(data, 50, **options)
    return [ids[real].tolist() for b in batches for ids, real in zip(b["input_ids"], b["input_ids_mask"], strict=True)]


def cut(ids, ends):
    return [part.tolist() for part in np.split(ids, [end for end in ends if end < len(ids)])]


def index_of(lengths, firsts, dtype="uint16"):
    """Megatron's index of sequences of these lengths, where `firsts` start the documents."""
    starts = (np.cumsum(lengths) - lengths) * np.dtype(dtype).itemsize
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, MEGATRON_TYPES[dtype], len(lengths), len(firsts))
    return header + b"".join(np.array(*each).tobytes() for each in [(lengths, "<i4"), (starts, "<i8"), (firsts, "<i8")])


@pytest.fixture
def file(tmp_path):
    IDS.astype("uint16").tofile(tmp_path / "ids.bin")
    return tmp_path / "ids.bin"


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "uint32", "int64"])
def test_blocks_and_documents_are_numpys_with_the_rest_as_a_shorter_row(file, dtype):
    IDS.astype(dtype).tofile(file)
    blocks = sheaf.Dataset(file, format=f"tokens:{dtype},block=100")
    assert rows_of(blocks) == cut(IDS, range(100, len(IDS), 100))
    assert blocks[-1]["input_ids"].dtype == blocks.spec["input_ids"].dtype == ("int64" if dtype == "int64" else "int32")
    for end in [7, IDS[-1], 200]:
        documents = sheaf.Dataset(file, format=f"tokens:{dtype},end={end}")
        assert rows_of(documents) == cut(IDS, np.flatnonzero(end == IDS) + 1)


@pytest.mark.parametrize("rows", ["block=64", "end=7"])
def test_a_file_streams_shares_out_resumes_and_pickles(tmp_path, file, rows):
    for _ in range(2):
        data = sheaf.Dataset(file, format=f"tokens:uint16,{rows}", cache=tmp_path / "cache")
    expected = rows_of(sheaf.Dataset(file, format=f"tokens:uint16,{rows}"))
    options = {"shuffle": True, "memory": "32KiB"}
    found = [row for rank in range(2) for row in rows_of(data, rank=rank, world_size=2, **options)]
    assert found != expected and sorted(found) == sorted(expected)
    loader, later = (sheaf.Loader(each, 50, **options) for each in [data, pickle.loads(pickle.dumps(data))])
    batches = iter(loader)
    next(batches)
    later.load_state_dict(loader.state_dict())
    np.testing.assert_equal(list(later), list(batches))


def test_lengths_that_come_from_the_file_are_those_of_the_rows(file):
    data = sheaf.Dataset(file, format="tokens:uint16,end=7")
    part = sheaf.concat([data.split(0.3)[1], data.take([5, 2, 2])])
    options = {"pack": sheaf.Pack(256, overflow="split"), "memory": "16KiB"}
    found = np.concatenate([b["input_ids"][b["segment_ids"] > 0] for b in sheaf.Loader(part, 4, **options)])
    assert sorted(found) == sorted(token for row in rows_of(part) for token in row)


def test_more_documents_than_are_held_in_memory(file):
    np.tile(np.array([1, 0, 0], "uint8"), 750_000).tofile(file)
    data = sheaf.Dataset(file, format="tokens:uint8,end=0")
    assert len(data) == 1_500_000 and [data[row]["input_ids"].tolist() for row in (0, -2, -1)] == [[1, 0], [1, 0], [0]]


@pytest.mark.parametrize("dtype", MEGATRON_TYPES)
def test_megatrons_index_gives_the_type_and_the_documents(tmp_path, file, dtype):
    IDS[:10].astype(dtype).tofile(file)
    file.with_suffix(".idx").write_bytes(index_of([2, 3, 0, 1, 4], [0, 2, 3, 5], dtype))
    (tmp_path / "meta.pkl").write_bytes(b"no ids")
    for source, format in [(file, "tokens"), (file, None), (tmp_path, None), (tmp_path / "ids*", f"tokens:{dtype}")]:
        assert rows_of(sheaf.Dataset(source, format=format)) == cut(IDS[:10], [5, 5])
    assert rows_of(sheaf.Dataset(file, format="tokens:block=4")) == cut(IDS[:10], [4, 8])


def test_headers_are_not_taken_for_ids(tmp_path):
    ids = IDS[:10].astype("uint16")
    np.save(tmp_path / "ids.npy", ids)
    (tmp_path / "llmc.bin").write_bytes(struct.pack("<3i", 20240520, 1, 10).ljust(1024, b"\0") + ids.tobytes())
    (tmp_path / "empty.bin").touch()
    files = [tmp_path / name for name in ["ids.npy", "llmc.bin", "empty.bin"]]
    assert rows_of(sheaf.Dataset(files, format="tokens:uint16,block=6")) == cut(ids, [6]) * 2


@pytest.mark.parametrize(("dtype", "version"), [("uint16", (1, 0)), ("uint64", (2, 0))])
def test_a_numpy_file_holds_as_many_ids_as_its_header_tells(tmp_path, dtype, version):
    file = tmp_path / "ids.npy"
    with file.open("wb") as out:
        np.lib.format.write_array(out, IDS[:10].astype(dtype).reshape(2, 5), version)
    assert rows_of(sheaf.Dataset(file, format="tokens:block=6")) == cut(IDS[:10], [6])
    file.write_bytes(file.read_bytes()[:-8])
    with pytest.raises(sheaf.SheafError, match="declares 10 ids"):
        sheaf.Dataset(file, format="tokens:block=6")


def test_a_remote_file_is_read_by_range(monkeypatch):
    ids, traffic = np.tile(IDS, 40).astype("uint16"), Traffic()
    files = {"/ids.bin": ids.tobytes(), "/ids.idx": index_of([len(IDS)] * 40, range(41)), "/lone.bin": bytes(4)}
    with serving(monkeypatch) as serve:
        url = serve(traffic.watch(Web), files)
        blocks = sheaf.Dataset(f"{url}/ids.bin", format="tokens:uint16,block=1000")
        np.testing.assert_array_equal(blocks[1234]["input_ids"], ids[1_234_000:1_235_000])
        assert sum(traffic.sizes) < ids.nbytes / 10
        batches = sheaf.Loader(blocks, 500, shuffle=True, memory="2MiB")
        assert sum(batch["input_ids"].sum() for batch in batches) == ids.sum()
        np.testing.assert_array_equal(sheaf.Dataset(f"{url}/ids.bin", format="tokens")[[3, 39]]["input_ids"], [IDS] * 2)
        with pytest.raises(sheaf.SheafError, match=r"no \.idx file"):
            sheaf.Dataset(f"{url}/lone.bin", format="tokens")


@pytest.mark.parametrize(
    ("size", "index", "format", "row", "words"),
    [
        (21, None, "tokens:uint16,block=4", 2, "21 bytes are not a whole number of uint16"),
        (22, None, "tokens:uint32,end=999", 0, "not a whole number of uint32"),
        (14, index_of([2, 3, 5], range(4)), "tokens", 2, "ids.idx does not fit.*byte 20.*has 14"),
        (24, index_of([2, 3, 5], range(4)), "tokens", 2, "ids.idx does not fit"),
        (14, index_of([2, 3, 5], range(4)), "tokens:block=4", 2, "ids.idx does not fit.*byte 20.*has 14"),
        (24, index_of([2, 3, 5], range(4)), "tokens:end=0", 2, "ids.idx does not fit"),
        (20, index_of([2, -3, 11], range(4)), "tokens", 1, "ids.idx does not fit"),
        (20, index_of([2, 3, 5], [0, 1, 9, 3]), "tokens", 1, "ids.idx does not fit"),
        (20, index_of([2, 3, 5], range(4))[:-9], "tokens", None, "ids.idx is truncated"),
        (20, index_of([2, 3, 5], range(4)), "tokens:int32", None, "its index has uint16"),
        (20, b"other", "tokens", None, "not in Megatron's format"),
        (20, None, "tokens:uint16", None, "block=1024"),
        (20, None, None, None, "format='tokens:uint16,block=1024'"),
        (20, None, "tokens:uint8,end=256", None, "does not fit uint8"),
    ],
    ids=lambda value: "index" if isinstance(value, bytes) else None,
)
def test_a_file_that_does_not_fit_is_rejected_on_opening(file, size, index, format, row, words):
    file.write_bytes(file.read_bytes()[:size])
    if index:
        file.with_suffix(".idx").write_bytes(index)
    with pytest.raises(sheaf.SheafError, match=words) as caught:
        sheaf.Dataset(file, format=format)
    assert (caught.value.file, caught.value.row) == (str(file), row)


@pytest.mark.parametrize("options", ["float32,block=4", "uint16,block=0", "uint16,block=4,end=0", "uint16,blocks=4"])
def test_a_bad_format_is_rejected(file, options):
    with pytest.raises(ValueError, match=r"integers|block"):
        sheaf.Dataset(file, format=f"tokens:{options}")


def test_stored_ids_are_masked_and_mixed_with_text(file):
    blocks = sheaf.Dataset(file, format="tokens:uint16,block=100")
    mixed = sheaf.concat([blocks, sheaf.Dataset({"text": ["a cat"]}).tokenize("text", TOKENIZER)])
    (batch,) = sheaf.Loader(mixed, 600, transform=sheaf.MaskTokens(rate=1, tokenizer=TOKENIZER, mask_id=1))
    np.testing.assert_array_equal(batch["labels"][0], np.where(IDS[:100] > 2, IDS[:100], -100))


def lists(*lengths):
    return sheaf.Dataset({"x": [[1] * length for length in lengths * 20]})


def shares_of_values(data, **options):
    totals = np.zeros(3)
    for batch in sheaf.Loader(data, 500, shuffle=True, **options):
        np.add.at(totals, batch["part"], batch["x"].sum(1))
    return totals / totals.sum()


def test_weights_are_shares_of_the_values_of_a_list():
    short, long = lists(1, 2, 3), lists(2, 40, 60)
    inner = sheaf.mix([lists(3), lists(9)], [3, 1])
    mixed = sheaf.mix([short, long, inner], [1, 2, 1], rows=20_000, source="part", by="x")
    assert len(mixed) == 20_000 and "by=x" in repr(mixed)
    for data in [mixed, pickle.loads(pickle.dumps(mixed)), *mixed.split(0.3), mixed.filter("length(x) >= 3")]:
        np.testing.assert_allclose(shares_of_values(data), [0.25, 0.5, 0.25], atol=0.01)
    np.testing.assert_allclose(shares_of_values(mixed, memory="4KiB"), [0.25, 0.5, 0.25], atol=0.01)


def test_a_mix_by_values_needs_a_list_that_has_some():
    with pytest.raises(TypeError, match="needs a list"):
        sheaf.mix([{"x": [1]}], [1], by="x")
    with pytest.raises(sheaf.SheafError, match="no value in this list"):
        len(sheaf.mix([lists(1), lists(0, 1).filter("length(x) = 0")], [1, 1], by="x"))


@pytest.mark.parametrize("cached", [False, True])
def test_a_state_is_rejected_after_the_index_moved_a_boundary(tmp_path, file, cached):
    def loader(lengths):
        file.with_suffix(".idx").write_bytes(index_of(lengths, range(len(lengths) + 1)))
        return sheaf.Loader(sheaf.Dataset(file, cache=tmp_path / "cache" if cached else None), 1)

    IDS[:10].astype("uint16").tofile(file)
    state = loader([2, 3, 5]).state_dict()
    loader([2, 3, 5]).load_state_dict(state)
    with pytest.raises(sheaf.SheafError, match="data"):
        loader([2, 4, 4]).load_state_dict(state)
