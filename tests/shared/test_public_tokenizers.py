"""Public tokenizers, downloaded by name, and the chat templates of public models, as TRL ships them."""

import json
import re
import shutil
import sys
from importlib.metadata import distribution
from pathlib import Path

import pytest
import sheaf
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from transformers import AutoTokenizer, LlamaTokenizer

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
from text_samples import CHATS, TOOL_CHAT, WEATHER, awkward_texts, columns_of, marked_by_prefixes, marked_by_tags

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = [
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    SMOL,
    "HuggingFaceTB/SmolLM3-3B",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
]
TEXTS = [*awkward_texts(3000), Path(json.decoder.__file__).read_text() * 20, "a" * 50_000, " " * 20_000 + "日" * 20_000]
TEMPLATES = sorted(Path(distribution("trl").locate_file("trl/chat_templates")).glob("*.jinja"))


@pytest.fixture(scope="module")
def mistral(tmp_path_factory):
    """Mistral 7B's SentencePiece BPE, which its makers' package ships, as transformers converts it."""
    folder = tmp_path_factory.mktemp("mistral")
    model = distribution("mistral-common").locate_file("mistral_common/data/tokenizer.model.v1")
    shutil.copy(model, folder / "tokenizer.model")
    LlamaTokenizer.from_pretrained(folder).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def older_mistral(mistral, tmp_path_factory):
    """The same as Llama 2 and its time saved it, with a normaliser that transformers now replaces."""
    folder = shutil.copytree(mistral, tmp_path_factory.mktemp("older") / "model")
    steps = [{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    older = {"normalizer": {"type": "Sequence", "normalizers": steps}, "pre_tokenizer": None}
    (folder / "tokenizer.json").write_text(json.dumps(json.loads((folder / "tokenizer.json").read_text()) | older))
    return folder


def locate(name, request):
    return name if "/" in name else request.getfixturevalue(name)


@pytest.mark.parametrize("name", [*MODELS, "mistral", "older_mistral"])
def test_ids_are_those_of_tokenizers(name, request):
    source = locate(name, request)
    tokenizer = Tokenizer.from_file(
        hf_hub_download(name, "tokenizer.json") if "/" in name else f"{source}/tokenizer.json"
    )
    data = sheaf.Dataset({"text": TEXTS, "a": TEXTS, "b": TEXTS[::-1]}).tokenize("text", source, into="alone")
    found = columns_of(data.tokenize(["a", "b"], source))
    for text, ids, wanted in zip(TEXTS, found["alone"], tokenizer.encode_batch(TEXTS), strict=True):
        assert ids == wanted.ids, text[:200]
    pairs = tokenizer.encode_batch(list(zip(TEXTS, TEXTS[::-1], strict=True)))
    assert found["input_ids"] == [pair.ids for pair in pairs]
    assert found["token_type_ids"] == [pair.type_ids for pair in pairs]


def test_a_model_that_was_fetched_once_works_offline(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    data = sheaf.Dataset({"messages": [json.dumps(CHATS[0])]})
    fetched = columns_of(data.chat("messages", SMOL))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert columns_of(data.chat("messages", SMOL)) == fetched


def encoded(rows, tokenizer, **options):
    columns = {"messages": [json.dumps(chat) for chat, _ in rows], "tools": [json.dumps(tools) for _, tools in rows]}
    found = columns_of(sheaf.Dataset(columns).chat("messages", tokenizer, tools="tools", **options))
    return list(zip(found["input_ids"], found["labels"], strict=True))


ROWS = [*((chat, None) for chat in CHATS), (TOOL_CHAT, [WEATHER])]


@pytest.mark.parametrize(
    ("name", "template", "mark"),
    [
        (SMOL, None, marked_by_prefixes),
        ("HuggingFaceTB/SmolLM3-3B", None, marked_by_tags),
        ("HuggingFaceTB/SmolLM3-3B", "llama3_1", marked_by_prefixes),
        ("openai-community/gpt2", "qwen2_5", marked_by_prefixes),
        ("mistral", "phi3_training", marked_by_tags),
        ("older_mistral", "phi3_training", marked_by_tags),
    ],
)
def test_a_model_by_name_gives_what_transformers_does(name, template, mark, request):
    source = locate(name, request)
    template = template and TEMPLATES[0].with_name(f"{template}.jinja").read_text()
    tokenizer = AutoTokenizer.from_pretrained(source)
    wanted = [mark(tokenizer, chat, tools=tools, chat_template=template) for chat, tools in ROWS]
    assert encoded(ROWS, source, template=template) == wanted


@pytest.fixture(scope="module")
def small():
    return AutoTokenizer.from_pretrained(Path(__file__).parents[2] / "data/tokenizer", bos_token="<|endoftext|>")


@pytest.mark.filterwarnings("ignore:.*nothing to learn")
@pytest.mark.parametrize("file", TEMPLATES, ids=lambda file: file.stem)
def test_a_public_template_renders_and_marks_as_in_transformers(file, small):
    template = file.read_text()
    has_tags = re.search(r"{%-?\s*generation\s*-?%}", template)
    for chat, tools in ROWS[:4] + ROWS[5:]:
        options = {"tools": tools, "chat_template": template}
        try:
            text = small.apply_chat_template(chat, tokenize=False, **options)
        except Exception:
            with pytest.raises(ValueError, match="the chat template failed"):
                encoded([(chat, tools)], small, template=template, labels="all")
            continue
        ((ids, labels),) = encoded([(chat, tools)], small, template=template, labels="assistant" if has_tags else "all")
        assert small.decode(ids) == text
        assert not has_tags or (ids, labels) == marked_by_tags(small, chat, **options)
