"""`MaskTokens`, held against transformers' `DataCollatorForLanguageModeling`."""

import pickle
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
import transformers
from sheaf import MaskTokens, Pack, Pad
from text_samples import TOKENIZER
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = [f"w{number}" for number in range(40)]
# As in RoBERTa, the mask comes after the words, and 0 does not pad.
ENTRIES = ["<s>", "<pad>", "</s>", "<unk>", *WORDS, "<mask>"]
PAD, MASK = 1, 44
RNG = np.random.default_rng(0)
TEXTS = [" ".join(RNG.choice([*WORDS, "unknown"], RNG.integers(60))) for _ in range(1000)]


@pytest.fixture(scope="module")
def tokenizer():
    core = Tokenizer(models.WordLevel({entry: at for at, entry in enumerate(ENTRIES)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    core.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    names = {"cls_token": "<s>", "sep_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, mask_token="<mask>", **names)


@pytest.fixture(scope="module")
def data(tokenizer):
    return sheaf.Dataset({"text": TEXTS}).tokenize("text", tokenizer)


def outcomes(ids, labels):
    """The shares of the words that are chosen, and of those that are masked and that stay."""
    chosen = labels != -100
    original = np.where(chosen, labels, ids)
    is_word = (original > 3) & (original < MASK)
    assert not (chosen & ~is_word).any()
    return original, [chosen.sum() / is_word.sum(), (ids == MASK)[chosen].mean(), (ids == labels)[chosen].mean()]


@pytest.mark.parametrize("rate", [0.15, 0.5])
def test_it_draws_as_transformers_collator_does(tokenizer, data, rate):
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm_probability=rate, seed=1)
    theirs = collator([{"input_ids": ids} for ids in tokenizer(TEXTS)["input_ids"]])
    (ours,) = sheaf.Loader(data, 1000, transform=MaskTokens(rate=rate))
    expected_ids, expected = outcomes(theirs["input_ids"].numpy(), theirs["labels"].numpy())
    found_ids, found = outcomes(ours["input_ids"], ours["labels"])
    np.testing.assert_array_equal(found_ids, expected_ids)
    np.testing.assert_allclose(found, expected, atol=0.025)
    assert found[0] == pytest.approx(rate, abs=0.01) and ours["labels"].dtype == np.int64
    changed = ours["input_ids"][(ours["labels"] != -100) & (ours["input_ids"] != ours["labels"])]
    assert set(changed) == set(range(4, MASK + 1))


@pytest.mark.parametrize(
    "options",
    [
        {"pad": Pad(fill=7, mask=False, side="left")},
        {"pad": Pad(fill=7, max_length=9), "cast": {"input_ids": "uint8", "labels": "int16"}},
        {"pad": Pad(jagged=True)},
        {"pad": Pad(fill=7), "pack": Pack(70), "shuffle": True},
        {"bucket": "input_ids", "max_tokens": 500, "shuffle": True, "memory": "40KiB"},
    ],
)
def test_at_a_rate_of_1_it_chooses_all_words_and_no_padding(data, options):
    loader = sheaf.Loader(data, 64, transform=MaskTokens(rate=1), **options)
    pad = options.get("pad", Pad())
    blank = {"pad": pad if pad.jagged else Pad(fill=PAD, side=pad.side, max_length=pad.max_length), "cast": None}
    for batch, plain in zip(loader, sheaf.Loader(data, 64, **options | blank), strict=True):
        ids = plain["input_ids"]
        np.testing.assert_array_equal(batch["labels"], np.where(ids > 3, ids, -100))
        assert {key: value.dtype for key, value in batch.items()} == {key: s.dtype for key, s in loader.spec.items()}
    assert loader.spec["labels"].shape == loader.spec["input_ids"].shape


def test_draws_follow_from_the_seed_the_epoch_and_the_rows_place(data):
    def labels(size, epoch=0, **options):
        loader = sheaf.Loader(data, size, transform=MaskTokens(), **options)
        batches = pickle.loads(pickle.dumps(loader)).epoch(epoch)
        return [row[real].tolist() for b in batches for row, real in zip(b["labels"], b["input_ids_mask"], strict=True)]

    first = labels(64)
    assert first == labels(7, threads=1, pad=Pad(side="left", length=80), memory="40KiB")
    assert sorted(first) == sorted(row for rank in range(3) for row in labels(64, rank=rank, world_size=3))
    assert labels(64, epoch=1) != first != labels(64, seed=1)


def test_a_resumed_loader_draws_the_same(data):
    loader, later = (sheaf.Loader(data, 300, shuffle=True, transform=MaskTokens()) for _ in range(2))
    batches = iter(loader)
    next(batches)
    later.load_state_dict(loader.state_dict())
    np.testing.assert_equal(list(later), list(batches))


def test_stored_ids_take_their_tokenizer_from_the_file_or_the_option(tmp_path, tokenizer, data):
    (expected,) = sheaf.Loader(data, 1000, pad=Pad(length=64), transform=MaskTokens())
    pq.write_table(pa.table(data), tmp_path / "ids.parquet")
    (found,) = sheaf.Loader(tmp_path / "ids.parquet", 1000, pad=Pad(length=64), transform=MaskTokens())
    np.testing.assert_equal(found, expected)
    padded = {"input_ids": tokenizer(TEXTS, padding="max_length", max_length=64, return_tensors="np")["input_ids"]}
    with pytest.raises(sheaf.SheafError, match=r"MaskTokens\(tokenizer="):
        sheaf.Loader(padded, 1000, transform=MaskTokens())
    # A bare tokenizer.json names no mask token.
    masking = pickle.loads(pickle.dumps(MaskTokens(tokenizer=tokenizer.backend_tokenizer)))
    (found,) = sheaf.Loader(padded, 1000, transform=masking)
    np.testing.assert_array_equal(found["labels"] != -100, expected["labels"] != -100)
    np.testing.assert_array_equal(found["input_ids"] == MASK, expected["input_ids"] == MASK)


@pytest.mark.parametrize("to", ["torch", "jax", "arrow"])
def test_other_frameworks_get_the_same_labels(data, to):
    expected = next(iter(sheaf.Loader(data, 8, transform=MaskTokens())))["labels"]
    loader = sheaf.Loader(data, 8, transform=MaskTokens(), to=to)
    labels = next(iter(loader))["labels"]
    labels = labels.to_numpy_ndarray() if to == "arrow" else np.asarray(labels)
    np.testing.assert_array_equal(labels, expected)
    assert labels.dtype == loader.spec["labels"].dtype


def test_functions_follow_it_in_a_list_and_a_collator_gets_its_labels(data):
    plain = next(iter(sheaf.Loader(data, 8, transform=MaskTokens())))
    steps = [MaskTokens(), lambda batch: batch["labels"], lambda labels, rng: (labels, rng.random())]
    labels, draw = next(iter(sheaf.Loader(data, 8, transform=steps, workers=2)))
    assert (labels == plain["labels"]).all() and 0 <= draw < 1
    rows = next(iter(sheaf.Loader(data, 8, transform=MaskTokens(), collate=list)))
    for row, expected, real in zip(rows, plain["labels"], plain["input_ids_mask"], strict=True):
        np.testing.assert_array_equal(row["labels"], expected[real])


@pytest.mark.parametrize(
    ("columns", "options", "words"),
    [
        ({}, lambda: {"transform": MaskTokens()}, "no mask token.*mask_id="),
        ({}, lambda: {"transform": MaskTokens(rate=1.5)}, "rate must be from 0 to 1"),
        ({}, lambda: {"transform": MaskTokens("input_id", mask_id=1)}, "input_ids"),
        ({}, lambda: {"transform": MaskTokens(mask_id=1), "cast": {"input_ids": "int8"}}, "361 does not fit int8"),
        ({}, lambda: {"transform": [len, MaskTokens()]}, "put it first"),
        ({}, lambda: {"transform": MaskTokens}, "an instance"),
        ({}, lambda: {"transform": ["mask"]}, "must be a function"),
        ({"labels": [1]}, lambda: {"transform": MaskTokens(mask_id=1)}, r"drop\('labels'\)"),
        ({"name": ["a"]}, lambda: {"transform": MaskTokens("name")}, "needs integers"),
    ],
)
def test_what_cannot_work_is_rejected_when_the_loader_is_built(columns, options, words):
    notes = sheaf.Dataset({"text": ["a"], **columns}).tokenize("text", TOKENIZER)
    with pytest.raises(sheaf.SheafError, match=words):
        sheaf.Loader(notes, 1, **options())


def test_the_command_has_its_flags(tmp_path):
    pq.write_table(pa.table({"input_ids": [[5, 2, 6]], "item": ["a"]}), tmp_path / "ids.parquet")
    flags = ["--mask-tokens=1", "--mask-id=1", f"--mask-tokenizer={TOKENIZER}", "--json"]
    command = [sys.executable, "-m", "sheaf", "batch", tmp_path / "ids.parquet", *flags]
    shown = subprocess.run(command, capture_output=True, text=True)
    assert '"labels":[[5,-100,6]]' in "".join(shown.stdout.split()), shown.stderr + shown.stdout


@pytest.mark.parametrize(("side", "dtype", "prefix"), [("right", "int64", ""), ("left", "bool", "decoder_")])
def test_stored_padding_is_never_chosen_although_its_id_is_a_word(tokenizer, side, dtype, prefix):
    stored = tokenizer(TEXTS[:50], padding=True, padding_side=side, return_tensors="np")
    is_real = stored["attention_mask"] == 1
    ids = np.where(is_real, stored["input_ids"], 7)
    columns = {f"{prefix}input_ids": ids, f"{prefix}attention_mask": is_real.astype(dtype)}
    masking = MaskTokens(f"{prefix}input_ids", rate=1, tokenizer=tokenizer)
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm_probability=1.0)
    expected = collator([{"input_ids": own} for own in stored["input_ids"]])["labels"].numpy()
    lists = {name: own.tolist() for name, own in columns.items()}
    for source in (columns, lists):
        (batch,) = sheaf.Loader(source, 50, transform=masking)
        np.testing.assert_array_equal(batch["labels"], expected)
        assert (batch[f"{prefix}input_ids"][~is_real] == 7).all()
    with pytest.raises(ValueError, match="give both columns the same Pad"):
        list(sheaf.Loader(lists, 50, transform=masking, pad={f"{prefix}input_ids": Pad(length=99)}))
