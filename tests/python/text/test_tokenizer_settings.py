"""What transformers decides outside `tokenizer.json`, and tokenizers that are damaged."""

import json
import os
import shutil

import pytest
import sheaf
import transformers
from text_samples import byte_tokenizer, columns_of, turns
from tokenizers import processors

PLAIN = "{{ bos_token }}{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
FLAGS = dict.fromkeys(["lstrip", "rstrip", "normalized", "single_word"], False)
WORDS = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "WordLevel", "vocab": {"?": 0, "yes": 1, "no": 2}, "unk_token": "?"},
}


def saved(folder, tokenizer=None, **settings):
    folder.mkdir(parents=True, exist_ok=True)
    (tokenizer or byte_tokenizer(eos_token="<end>")).backend_tokenizer.save(str(folder / "tokenizer.json"))
    usual = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<end>", "chat_template": PLAIN}
    (folder / "tokenizer_config.json").write_text(json.dumps(usual | settings))
    return folder


def ids_of(text, tokenizer, **options):
    (ids,) = columns_of(sheaf.Dataset({"text": [text]}).tokenize("text", tokenizer, **options)).values()
    return ids[0]


def chat_ids(chat, tokenizer, **options):
    return columns_of(sheaf.Dataset({"m": [chat]}).chat("m", tokenizer, labels="all", **options))["input_ids"][0]


@pytest.mark.filterwarnings("ignore:.*were truncated")
@pytest.mark.parametrize(
    "settings",
    [
        {"added_tokens_decoder": {"257": {"content": "<tool>", "special": True, **FLAGS}}},
        {"additional_special_tokens": ["<tool>", "<end>"], "pad_token": "<pad>"},
        {"extra_special_tokens": ["<pad>", "<tool>"]},
        {"extra_special_tokens": {"image_token": "<tool>"}, "bos_token": "<pad>"},
        {"split_special_tokens": True},
        {"truncation_side": "left"},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_settings_apply_from_a_folder_and_from_an_object(tmp_path, settings):
    folder, text = saved(tmp_path, **settings), "a<tool>b<end>c<pad> and more"
    loaded = transformers.AutoTokenizer.from_pretrained(folder)
    cut = {"truncation": True, "max_length": 14}
    for tokenizer in (folder, loaded):
        assert ids_of(text, tokenizer, max_length=14) == loaded(text, **cut)["input_ids"]
        wanted = loaded.apply_chat_template(turns(text), **cut)["input_ids"]
        assert chat_ids(turns(text), tokenizer, max_length=14) == wanted


def test_an_object_of_tokenizers_that_splits_special_tokens_still_does():
    tokenizer = byte_tokenizer(eos_token="<end>", split_special_tokens=True).backend_tokenizer
    assert ids_of("<end>", tokenizer) == tokenizer.encode("<end>").ids and len(tokenizer.encode("<end>")) == 5


def test_a_class_supplies_the_special_tokens_that_the_settings_do_not_name(tmp_path):
    saved(tmp_path, byte_tokenizer(eos_token="<|endoftext|>"))
    settings = {"tokenizer_class": "GPT2Tokenizer", "chat_template": PLAIN}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    wanted = transformers.AutoTokenizer.from_pretrained(tmp_path).apply_chat_template(turns("a"))["input_ids"]
    assert chat_ids(turns("a"), tmp_path) == wanted and wanted[0] == wanted[-1] == 256


def test_a_named_template_that_transformers_saved_is_found(tmp_path):
    tokenizer = byte_tokenizer(chat_template={"default": "{{ 1 }}", "short": "{{ messages[0].content }}"})
    tokenizer.save_pretrained(tmp_path)
    assert tokenizer.decode(chat_ids(turns("a"), tmp_path, template="short")) == "a"


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("Nllb", {"src_lang": "deu_Latn", "tgt_lang": "fra_Latn"}),
        ("Nllb", {"src_lang": "deu_Latn", "tgt_lang": "fra_Latn", "legacy_behaviour": True}),
        ("MBart", {"src_lang": "fr_XX", "tgt_lang": "de_DE"}),
        ("MBart50", {"src_lang": "fr_XX", "tgt_lang": "de_DE"}),
        ("SeamlessM4T", {"src_lang": "deu", "tgt_lang": "fra", "additional_special_tokens": ["__deu__", "__fra__"]}),
    ],
)
def test_labels_have_the_target_language(tmp_path, kind, options):
    loaded = getattr(transformers, f"{kind}Tokenizer")(**options)
    loaded.save_pretrained(tmp_path)
    wanted = loaded("cat", text_target="chat")
    for tokenizer in (loaded, tmp_path):
        assert ids_of("cat", tokenizer) == wanted["input_ids"]
        assert ids_of("chat", tokenizer, into="labels") == wanted["labels"]


def test_labels_with_no_target_language_are_rejected():
    with pytest.raises(ValueError, match="tgt_lang="):
        ids_of("chat", transformers.NllbTokenizer(), into="labels")


@pytest.mark.parametrize("kind", ["GPT2", "Bert", "DistilBert", "Roberta"])
def test_a_pair_has_type_ids_only_if_its_tokenizer_gives_them(tmp_path, kind):
    loaded = getattr(transformers, f"{kind}Tokenizer")()
    loaded.save_pretrained(tmp_path)
    wanted = {name: [ids] for name, ids in loaded("a", "b").items() if name != "attention_mask"}
    for tokenizer in (loaded, tmp_path):
        assert columns_of(sheaf.Dataset({"a": ["a"], "b": ["b"]}).tokenize(["a", "b"], tokenizer)) == wanted


def test_a_text_gets_one_start_token_and_one_end_token():
    tokenizer = byte_tokenizer(bos_token="<s>", eos_token="</s>")
    start = [("<s>", tokenizer.bos_token_id)]
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=start)
    for text in ("a", "<s>a", "a</s>"):
        assert tokenizer.decode(ids_of(text, tokenizer, append="eos")) == "<s>a</s>"
    assert tokenizer.decode(ids_of("<s>a", tokenizer, special_tokens=False, append="!")) == "<s>a!"
    assert tokenizer.decode(ids_of("a", tokenizer, append=False)) == "<s>a"


@pytest.mark.parametrize(("append", "message"), [("eos", "names no eos_token"), ("<x>", "not a token"), (True, "True")])
def test_what_cannot_be_appended_is_rejected(append, message):
    with pytest.raises(ValueError, match=message):
        ids_of("a", byte_tokenizer(), append=append)


def test_new_ids_replace_no_other_column(tmp_path):
    data, folder = sheaf.Dataset({"a": ["a"], "b": ["b"], "m": [turns("a", "b")]}), saved(tmp_path)
    data = data.tokenize("a", folder)
    with pytest.raises(ValueError, match=r"'input_ids'.*into="):
        data.tokenize("b", folder)
    with pytest.raises(ValueError, match=r"drop\('input_ids'\)"):
        data.chat("m", folder)
    assert list(data.drop("input_ids").chat("m", folder).tokenize("b", folder, into="b").spec) == [
        "b",
        "input_ids",
        "labels",
    ]


BACKTRACKING = {"type": "Split", "pattern": {"Regex": r"(a|aa|a*)*(?=b)\1c"}, "behavior": "Isolated", "invert": False}
TABLES = [None, "AAAA", "BAAAAP////8=", "/////wAAAAA="]


@pytest.mark.parametrize(
    "damage",
    [
        *({"normalizer": {"type": "Precompiled", "precompiled_charsmap": table}} for table in TABLES),
        {"model": WORDS["model"] | {"vocab": {"?": 0, "yes": 4_000_000_000}}},
        {"pre_tokenizer": BACKTRACKING},
    ],
)
def test_a_damaged_tokenizer_is_an_ordinary_error(tmp_path, capfd, damage):
    (tmp_path / "tokenizer.json").write_text(json.dumps(WORDS | damage))
    with pytest.raises(sheaf.SheafError, match="tokenizer"):
        sheaf.Dataset({"text": ["yes " + "a" * 60 + "bxc"]}).tokenize("text", tmp_path / "tokenizer.json")[0]
    assert "panicked" not in capfd.readouterr().err


def test_the_error_for_a_url_shows_no_secret():
    with pytest.raises(sheaf.SheafError, match=r"http://127\.0\.0\.1/tokenizer\.json: ") as caught:
        ids_of("a", "http://user:made-up@127.0.0.1/tokenizer.json?signature=made-up")
    assert "made-up" not in str(caught.value)


@pytest.mark.parametrize("later", ["sheaf/models--owner--name@abc", "hub/models--owner--name/snapshots/abc"])
def test_offline_the_copy_that_was_fetched_last_is_read(tmp_path, monkeypatch, later):
    earlier = saved(tmp_path / "earlier", chat_template="{{ 'old' }}")
    for copy in ("sheaf/models--owner--name@abc", "hub/models--owner--name/snapshots/abc"):
        os.utime(shutil.copytree(earlier, tmp_path / copy) / "tokenizer.json", (1, 1))
    saved(tmp_path / later, chat_template="{{ 'new' }}")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    assert byte_tokenizer().decode(chat_ids(turns("a"), "owner/name@abc")) == "new"
