"""`tokenize` against Python's tokenizers, on tokenizers that are trained here."""

import json
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pytest
import sheaf
from text_samples import TOKENIZER, awkward_texts, columns_of
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

TEXTS = awkward_texts(300)
SPECIALS = ["<unk>", "<s>", "</s>"]
ALL_BYTES = pre_tokenizers.ByteLevel.alphabet()


def trained(model, splitter, normalizer=None, added=(), **training):
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer, tokenizer.normalizer = splitter, normalizer
    trainer = {
        models.BPE: trainers.BpeTrainer,
        models.WordPiece: trainers.WordPieceTrainer,
        models.WordLevel: trainers.WordLevelTrainer,
        models.Unigram: trainers.UnigramTrainer,
    }[type(model)]
    training = {"vocab_size": 500, "special_tokens": SPECIALS, "show_progress": False} | training
    corpus = [text for text in awkward_texts(100, seed=1) if "\x04" not in text and "日" not in text]
    tokenizer.train_from_iterator(corpus, trainer(**training))
    tokenizer.add_tokens(list(added))
    special_ids = [("<s>", 1), ("</s>", 2)]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", "<s> $A </s> $B:1 </s>:1", special_ids)
    return tokenizer


def byte_level(prefix=False, **options):
    return trained(models.BPE(), pre_tokenizers.ByteLevel(add_prefix_space=prefix), **options)


def sentencepiece(scheme, **options):
    model, fallback = models.BPE(unk_token="<unk>", byte_fallback=True), [f"<0x{byte:02X}>" for byte in range(256)]
    splitter = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    description = json.loads(trained(model, splitter, special_tokens=SPECIALS + fallback, vocab_size=700).to_str())
    tokenizer = Tokenizer.from_str(json.dumps(description | {"added_tokens": description["added_tokens"][:3]}))
    tokenizer.add_tokens(options.pop("added", []))
    tokenizer.normalizer = options.pop("normalizer", None)
    return tokenizer


STRIPPING = [AddedToken("<mask>", lstrip=True), AddedToken("[CLS]", rstrip=True), AddedToken("cat", single_word=True)]
KINDS = {
    "byte level": lambda: byte_level(initial_alphabet=ALL_BYTES),
    "missing bytes": byte_level,
    "missing bytes and added tokens": lambda: byte_level(added=["<mask>"]),
    "prefix space": lambda: byte_level(prefix=True, initial_alphabet=ALL_BYTES),
    "stripping tokens": lambda: byte_level(initial_alphabet=ALL_BYTES, added=STRIPPING, normalizer=normalizers.NFC()),
    "own pattern": lambda: trained(models.BPE(), pre_tokenizers.Split(Regex(r"\w+(?=\s)"), "isolated")),
    "word ends": lambda: trained(models.BPE(unk_token="<unk>"), pre_tokenizers.Whitespace(), end_of_word_suffix="</w>"),
    "sentencepiece first": lambda: sentencepiece("first"),
    "sentencepiece always": lambda: sentencepiece("always"),
    "sentencepiece stripped": lambda: sentencepiece("first", normalizer=normalizers.Strip()),
    "sentencepiece added": lambda: sentencepiece("first", added=STRIPPING),
    "wordpiece": lambda: trained(
        models.WordPiece(unk_token="<unk>"), pre_tokenizers.BertPreTokenizer(), normalizers.BertNormalizer()
    ),
    "unigram": lambda: trained(models.Unigram(), pre_tokenizers.Metaspace(), normalizers.NFKC(), unk_token="<unk>"),
    "words": lambda: trained(models.WordLevel(unk_token="<unk>"), pre_tokenizers.Whitespace(), normalizers.Lowercase()),
}


@pytest.mark.parametrize("kind", KINDS)
def test_ids_are_those_of_tokenizers(kind):
    tokenizer = Tokenizer.from_str(KINDS[kind]().to_str())
    found = columns_of(sheaf.Dataset({"text": TEXTS}).tokenize("text", tokenizer))["input_ids"]
    for text, ids in zip(TEXTS, found, strict=True):
        assert ids == tokenizer.encode(text).ids, text


@pytest.mark.parametrize("special_tokens", [True, False])
@pytest.mark.parametrize("max_length", [8, 13])
def test_pairs_are_framed_and_cut_as_tokenizers_does(special_tokens, max_length):
    tokenizer, pairs = KINDS["wordpiece"](), list(zip(TEXTS, reversed(TEXTS), strict=True))
    data = sheaf.Dataset({"a": TEXTS, "b": TEXTS[::-1]})
    data = data.tokenize(["a", "b"], tokenizer, max_length=max_length, special_tokens=special_tokens)
    cut = sum(len(each) > max_length for each in tokenizer.encode_batch(pairs, add_special_tokens=special_tokens))
    with pytest.warns(
        sheaf.SheafWarning, match=f"{cut} of {len(pairs)} rows were truncated to max_length={max_length}"
    ):
        list(sheaf.Loader(data, 100))
    found = columns_of(data)
    tokenizer.enable_truncation(max_length)
    wanted = tokenizer.encode_batch(pairs, add_special_tokens=special_tokens)
    assert found == {"input_ids": [each.ids for each in wanted], "token_type_ids": [each.type_ids for each in wanted]}


def test_ids_replace_the_text_and_an_appended_id_outlasts_a_cut():
    tokenizer = Tokenizer.from_file(str(TOKENIZER / "tokenizer.json"))
    rows = pa.table({"id": [1], "note": [{"text": "The cat eats fish.", "stars": 4}], "title": ["The owl"]})
    data = sheaf.Dataset(rows).tokenize("note.text", TOKENIZER, append=0, max_length=3)
    data = data.tokenize("title", TOKENIZER / "tokenizer.json", into="labels")
    assert data.schema.field("input_ids").type.value_type == pa.int32()
    with pytest.warns(sheaf.SheafWarning, match="were truncated"):
        list(sheaf.Loader(data, 1))
    assert pa.table(data).to_pylist() == [
        {
            "id": 1,
            "note": {"stars": 4},
            "input_ids": [*tokenizer.encode("The cat").ids, 0],
            "labels": tokenizer.encode("The owl").ids,
        }
    ]


def test_saved_padding_and_truncation_do_not_apply(tmp_path):
    tokenizer = KINDS["wordpiece"]()
    wanted = [each.ids for each in tokenizer.encode_batch(TEXTS)]
    tokenizer.enable_padding(length=64)
    tokenizer.enable_truncation(4)
    (tmp_path / "tokenizer.json").write_text("\ufeff" + tokenizer.to_str())
    assert columns_of(sheaf.Dataset({"text": TEXTS}).tokenize("text", tmp_path))["input_ids"] == wanted


def test_a_null_text_names_its_file_and_row(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a", "good": true}\n' * 2)
    (tmp_path / "b.jsonl").write_text('{"text": "a", "good": true}\n{"text": null, "good": false}\n')
    data = sheaf.Dataset(tmp_path).tokenize("text", TOKENIZER)
    with pytest.raises(ValueError, match=r"b\.jsonl, column 'text', row 1: .*null.*text is not null"):
        list(sheaf.Loader(data, 2))
    assert len(columns_of(data.filter("good"))["input_ids"]) == 3


@pytest.mark.parametrize(
    ("column", "tokenizer", "options", "message"),
    [
        ("id", TOKENIZER, {}, "expected text, found int64"),
        ("txet", TOKENIZER, {}, "text"),
        (["text"] * 3, TOKENIZER, {}, "one column or a pair"),
        ("text", TOKENIZER, {"append": 50256}, "append=50256 is not an id"),
        ("text", TOKENIZER, {"append": 0, "max_length": 1}, "leaves no room"),
        ("text", TOKENIZER / "tokenizer_config.json", {}, r"not a tokenizer\.json"),
        ("text", TOKENIZER.parent, {}, r"has no tokenizer\.json"),
        ("text", "./nowhere", {}, "no such file"),
        ("text", 7, {}, "expected a tokenizer"),
    ],
)
def test_a_mistake_is_rejected_at_once(column, tokenizer, options, message):
    with pytest.raises(sheaf.SheafError, match=message):
        sheaf.Dataset({"id": [1], "text": ["a"]}).tokenize(column, tokenizer, **options)


def test_the_tokenizers_content_decides_a_state_and_travels_in_a_pickle(tmp_path):
    def loader(tokenizer):
        data = sheaf.Dataset(TOKENIZER.parent / "notes.jsonl").tokenize("text", tokenizer, append=0)
        return sheaf.Loader(data, 4, pack=sheaf.Pack(64), shuffle=True)

    first, moved = loader(TOKENIZER), loader(shutil.copytree(TOKENIZER, tmp_path / "moved"))
    moved.load_state_dict(first.state_dict())
    with pytest.raises(ValueError, match="another loader's"):
        loader(KINDS["byte level"]()).load_state_dict(first.state_dict())
    pickled = pickle.dumps(moved)
    shutil.rmtree(tmp_path / "moved")
    for ours, theirs in zip(pickle.loads(pickled), first, strict=True):
        assert ours["input_ids"].tolist() == theirs["input_ids"].tolist()


def test_a_model_in_hugging_faces_cache_works_offline(tmp_path, monkeypatch):
    model = tmp_path / "hub/models--owner--name"
    shutil.copytree(TOKENIZER, model / "snapshots/abc")
    (model / "refs").mkdir()
    (model / "refs/main").write_text("abc")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)

    data = sheaf.Dataset({"text": TEXTS})
    for name in ("owner/name", "owner/name@abc"):
        assert columns_of(data.tokenize("text", name)) == columns_of(data.tokenize("text", TOKENIZER))
    with pytest.raises(FileNotFoundError, match=r"owner/other: .*HF_HUB_OFFLINE"):
        data.tokenize("text", "owner/other")


def test_text_with_an_id_for_each_byte_is_planned_by_its_true_size():
    texts = ["".join(chr(0x4E00 + (row * at) % 5000) for at in range(12)) for row in range(5000)]
    data = sheaf.Dataset({"id": range(5000), "text": texts}).tokenize("text", TOKENIZER)

    def loader(memory):
        return sheaf.Loader(data, 500, shuffle=True, memory=memory)

    def ids(loader):
        return [batch["id"].tolist() for batch in loader]

    held, streamed = loader("2GiB"), loader("500KiB")
    assert sum(batch["input_ids_mask"].sum() for batch in held) * 4 > 500 << 10
    earlier, state = held.state_dict() | {"epoch": 0}, streamed.state_dict()
    assert (earlier["order_version"], state["order_version"]) == (3, 4)
    expected, resumed = ids(streamed), loader("500KiB")
    assert expected != ids(loader("2GiB")) and sorted(np.concatenate(expected)) == list(range(5000))
    resumed.load_state_dict(state)
    assert ids(resumed) == expected
    # Version 3 of the order held these rows whole.
    resumed.load_state_dict(earlier)
    assert ids(resumed) == ids(loader("2GiB"))
