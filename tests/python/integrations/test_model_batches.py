"""`sheaf.transformers.Loader`, held against transformers' own models."""

import io
import json
import shutil

import numpy as np
import PIL.Image
import pytest
import sheaf
import torch
import transformers
from sheaf import Pack, Pad
from text_samples import TOKENIZER, turns
from trainer_runs import SIZES, tiny_llama

Loader = sheaf.transformers.Loader


def lists_of(data, size=100, **options):
    (batch,) = Loader(data, size, **options)
    return {key: value.tolist() if isinstance(value, torch.Tensor) else value for key, value in batch.items()}


def learned(labels):
    return [[label for label in row if label != -100] for row in labels]


def png(level, size=(4, 4)):
    sink = io.BytesIO()
    PIL.Image.new("RGB", size, (level,) * 3).save(sink, "PNG")
    return sink.getvalue()


@pytest.fixture
def tokenizer(tmp_path):
    """Its padding id is 1."""
    folder = shutil.copytree(TOKENIZER, tmp_path / "tokenizer")
    pad_token = transformers.AutoTokenizer.from_pretrained(folder).convert_ids_to_tokens(1)
    settings = folder / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"pad_token": pad_token}))
    return folder


@pytest.mark.parametrize("options", [None, {}, {"pack": Pack(128)}, {"pad": Pad(side="left")}], ids=str)
def test_every_loader_pads_ids_with_their_padding_id_and_labels_with_the_ignored_one(tokenizer, options):
    data = sheaf.Dataset({"m": [turns("a", "b"), turns("a cat", "the cat eats")]}).chat("m", tokenizer)
    batch = data[:] if options is None else next(iter(sheaf.Loader(data, 2, **options)))
    padding = ~batch["input_ids_mask"]
    assert (set(batch["input_ids"][padding]), set(batch["labels"][padding])) == ({1}, {-100})


def test_only_a_pad_that_names_the_labels_changes_their_fill(tokenizer):
    data = sheaf.Dataset({"m": [turns("a", "b"), turns("a cat", "the cat eats")]}).chat("m", tokenizer)
    for pad, fills in [(Pad(fill=7), (7, -100)), ({"labels": Pad(fill=7)}, (1, 7))]:
        (batch,) = sheaf.Loader(data, 2, pad=pad)
        assert (batch["input_ids"][0, -1], batch["labels"][0, -1]) == fills
    collated = sheaf.Collate()([data[0], data[1]])
    assert collated["labels"].tolist() == data[:]["labels"].tolist()


def test_a_causal_pack_needs_documents_that_end(tokenizer):
    texts = sheaf.Dataset({"text": ["a cat", "the cat"]})
    with pytest.raises(ValueError, match=r"append='eos'.*append=False"):
        Loader(texts.tokenize("text", tokenizer), 1, causal=True, pack=Pack(32))
    for append in ("eos", False):
        assert lists_of(texts.tokenize("text", tokenizer, append=append), causal=True, pack=Pack(32))


STORED = {
    "input_ids": [[5, 6, 7, 2, 2], [2, 2, 2, 8, 9], [3, 4, 5, 6, 7]],
    "attention_mask": [[1, 1, 1, 0, 0], [0, 0, 0, 1, 1], [1, 1, 1, 1, 1]],
}


@pytest.mark.parametrize("as_stored", [list, np.uint16], ids=["lists", "blocks"])
@pytest.mark.parametrize("labels", [{}, {"labels": STORED["input_ids"]}], ids=["made", "stored"])
@pytest.mark.parametrize("options", [{}, {"pack": Pack(10)}, {"pad": Pad(side="left", length=8)}], ids=str)
def test_stored_padding_leaves_the_loss_that_of_the_rows_alone(as_stored, labels, options):
    model, rows = tiny_llama(initializer_range=0.5), [[5, 6, 7], [8, 9], [3, 4, 5, 6, 7]]
    alone = sum(model(ids := torch.tensor([row]), labels=ids).loss * (len(row) - 1) for row in rows) / 7
    data = {name: as_stored(values) for name, values in (STORED | labels).items()}
    (batch,) = Loader(data, 3, causal=not labels, **options)
    assert model(**batch).loss.item() == pytest.approx(alone.item(), rel=1e-5)
    assert len(batch["input_ids"]) == (1 if "pack" in options else 3)


@pytest.mark.parametrize("name", ["completion_mask", "assistant_masks"])
def test_only_the_marked_tokens_are_learned(name):
    rows = {"input_ids": [[8, 9, 10], [4, 5]], name: [[0, 0, 1], [0, 1]]}
    assert lists_of(rows, causal=True, pad=Pad(side="left"))["labels"] == [[-100, -100, 10], [-100, -100, 5]]
    packed = lists_of(rows, causal=True, pack=Pack(5))
    assert learned(packed["labels"]) == [[10, 5]] and name not in packed


@pytest.mark.parametrize("classes", [{"label": [0, 1]}, {"labels": [0, 1]}, {"label": ["good", "bad"]}], ids=str)
def test_causal_labels_are_the_tokens_though_the_data_has_a_class(classes):
    assert lists_of({"input_ids": [[5, 6], [8]], **classes}, causal=True)["labels"] == [[5, 6], [8, -100]]


def test_blocks_of_a_token_file_are_cut_and_packed_as_lists_are():
    blocks = {"input_ids": np.arange(8, dtype="uint16").reshape(2, 4)}
    assert lists_of(blocks, causal=True)["labels"] == blocks["input_ids"].tolist()
    assert lists_of(blocks, causal=True, pad=Pad(max_length=2))["labels"] == [[0, 1], [4, 5]]
    assert lists_of(blocks, causal=True, pack=Pack(8))["labels"] == [[-100, 1, 2, 3, -100, 5, 6, 7]]


@pytest.mark.parametrize("pad", [Pad(side="left"), Pad(length=8), Pad(max_length=2), {"input_ids": Pad(max_length=2)}])
@pytest.mark.parametrize("labels", [[[7], [4, 5, 6]], [[0.0, 1.0, 1.0], [1.0, 0.0, 0.0]]], ids=["target", "classes"])
def test_labels_with_a_length_of_their_own_stay_whole(pad, labels):
    found = lists_of({"input_ids": [[8, 9, 10], [8]], "labels": labels}, pad=pad)["labels"]
    assert found == [row + [-100] * (3 - len(row)) for row in labels]


def test_the_tags_of_tokens_move_with_them():
    rows = {"input_ids": [[8, 9, 10], [8]], "labels": [[0, 1, 2], [1]]}
    assert lists_of(rows, pad=Pad(side="left", max_length=2, keep="end"))["labels"] == [[1, 2], [-100, 1]]


def test_answers_move_with_their_tokens():
    rows = {"input_ids": [[1, 2, 3, 4, 5], [6, 7], [1, 2, 3, 4, 5]], "start_positions": [3, 1, 0]}
    rows["end_positions"] = [4, 1, 1]
    for pad, answers in [
        (Pad(side="left"), [[4, 5], [7], [1, 2]]),
        (Pad(side="left", max_length=3, keep="end"), [[4, 5], [7], [3]]),
        (Pad(max_length=4), [[1], [7], [1, 2]]),
    ]:
        batch = lists_of(rows, pad=pad)
        spans = zip(batch["input_ids"], batch["start_positions"], batch["end_positions"], strict=True)
        assert [ids[start : end + 1] for ids, start, end in spans] == answers


def test_padded_waveforms_give_the_loss_of_their_rows_alone():
    torch.manual_seed(0)
    norms = {"feat_extract_norm": "layer", "do_stable_layer_norm": True}
    config = transformers.Wav2Vec2Config(conv_dim=[8] * 7, num_conv_pos_embedding_groups=2, **norms, **SIZES)
    model, waves, labels = (
        transformers.Wav2Vec2ForCTC(config).eval(),
        [torch.randn(2000), torch.randn(4000)],
        [[3], [5, 6]],
    )
    (batch,) = Loader({"input_values": [wave.tolist() for wave in waves], "labels": labels}, 2)
    alone = sum(model(wave[None], labels=torch.tensor([ids])).loss for wave, ids in zip(waves, labels, strict=True))
    assert model(**batch).loss.item() == pytest.approx(alone.item(), rel=1e-3)


def test_features_get_the_mask_of_their_frames():
    frames = [np.ones((3, 2)), np.ones((1, 2))]
    for features in (frames, [one.T for one in frames]):
        rows = {"input_features": [one.tolist() for one in features]}
        assert lists_of(rows)["attention_mask"] == [[1, 1, 1], [1, 0, 0]]


def test_a_decoded_image_is_pixel_values_and_a_damaged_one_is_not_learned():
    images, decode = [png(50), b"no image", png(200)], {"image": sheaf.Image(4, damaged="mask")}
    classes = lists_of({"image": images, "label": [0, 1, 2]}, decode=decode)
    assert (np.shape(classes["pixel_values"]), classes["labels"]) == ((3, 3, 4, 4), [0, -100, 2])
    scores = lists_of({"image": images, "label": [0.5, 1.5, 2.5]}, decode=decode)
    assert (np.array(scores["pixel_values"])[:, 0, 0, 0].tolist(), scores["labels"]) == ([50, 200], [0.5, 2.5])

    uneven = lists_of({"image": [png(9, (2, 1)), png(9, (1, 2))]}, decode={"image": sheaf.Image()})
    assert uneven["pixel_mask"] == [[[1, 1], [0, 0]], [[1, 0], [1, 0]]]


def test_filler_rows_of_a_regression_are_left_out():
    batches = Loader({"input_ids": [[8], [9], [10]], "labels": [1.0, 2.0, 3.0]}, 2, tail="pad")
    assert [batch["labels"].tolist() for batch in batches] == [[1, 2], [3]]


def test_labels_of_text_are_rejected_with_their_fix():
    rows = {"input_ids": [[8], [9]], "label": ["good", "bad"]}
    with pytest.raises(TypeError, match=r"vocabulary={'label': 'auto'}"):
        Loader(rows, 2)
    assert sorted(lists_of(sheaf.Dataset(rows, vocabulary={"label": "auto"}))["labels"]) == [0, 1]
