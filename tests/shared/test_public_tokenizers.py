"""Public tokenizers, downloaded by name, and the chat templates of public models, as TRL ships them."""

import copy
import json
import re
import shutil
from importlib.metadata import distribution
from pathlib import Path

import pytest
import sheaf
from huggingface_hub import hf_hub_download
from paths import DATA
from text_samples import (
    CHATS,
    TOOL_CHAT,
    WEATHER,
    aligned_by_word_ids,
    awkward_texts,
    byte_tokenizer,
    columns_of,
    learned_spans,
    marked_by_prefixes,
    marked_by_tags,
    turns,
)
from tokenizers import Tokenizer
from transformers import AutoTokenizer, LlamaTokenizer
from trl_answers import assert_prepared_as_in_trl, completions_of, for_sft, from_file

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
    # sheaf does not double a start token.
    texts = [text for text in TEXTS if "<s>" not in text]
    data = sheaf.Dataset({"text": texts, "a": texts, "b": texts[::-1]}).tokenize("text", source, into="alone")
    found = columns_of(data.tokenize(["a", "b"], source))
    for text, ids, wanted in zip(texts, found["alone"], tokenizer.encode_batch(texts), strict=True):
        assert ids == wanted.ids, text[:200]
    pairs = tokenizer.encode_batch(list(zip(texts, texts[::-1], strict=True)))
    assert found["input_ids"] == [pair.ids for pair in pairs]
    has_types = "token_type_ids" in AutoTokenizer.from_pretrained(source).model_input_names
    assert found.get("token_type_ids") == ([pair.type_ids for pair in pairs] if has_types else None)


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
    rows = ROWS if "tool_calls" in (template or tokenizer.chat_template) else ROWS[:-1]
    wanted = [mark(tokenizer, chat, tools=tools, chat_template=template) for chat, tools in rows]
    assert encoded(rows, source, template=template) == wanted


@pytest.fixture(scope="module")
def small():
    return AutoTokenizer.from_pretrained(DATA / "tokenizer", bos_token="<|endoftext|>")


HAS_TAGS = re.compile(r"{%-?\s*generation\s*-?%}")
# These read only parts, and leave out content that is text or fail on it.
FOR_IMAGES = re.compile(r"(idefics[23]|llava_next|smolvlm)(_training)?$")
# These write a call only if its arguments are JSON text, and some only if its content is None.
FOR_TEXT_ARGUMENTS = re.compile(r"deepseek(_r1_distill|v3)")


def as_taken_by(file, chat):
    """The messages as transformers must be given them for this template."""
    if FOR_IMAGES.match(file.stem):
        return [message | {"content": [{"type": "text", "text": message["content"]}]} for message in chat]
    return chat


@pytest.mark.parametrize("file", TEMPLATES, ids=lambda file: file.stem)
def test_a_public_template_renders_and_marks_as_in_transformers(file, small):
    template = file.read_text()
    has_tags = HAS_TAGS.search(template)
    for chat, tools in ROWS[:4] + ROWS[5:]:
        options, taken = {"tools": tools, "chat_template": template}, as_taken_by(file, chat)
        if tools and FOR_TEXT_ARGUMENTS.match(file.stem):
            ((ids, _),) = encoded([(chat, tools)], small, template=template)
            assert '{"city": "Zürich"}' in small.decode(ids)
            continue
        try:
            text = small.apply_chat_template(taken, tokenize=False, **options)
        except Exception:
            with pytest.raises(ValueError, match="the chat template failed"):
                encoded([(chat, tools)], small, template=template, labels="all")
            continue
        if tools and "tool_calls" not in template:
            with pytest.raises(ValueError, match="a tool call, which the chat template leaves out"):
                encoded([(chat, tools)], small, template=template)
            continue
        ((ids, labels),) = encoded([(chat, tools)], small, template=template)
        assert small.decode(ids) == text
        assert not has_tags or (ids, labels) == marked_by_tags(small, taken, **options)


BYTES = byte_tokenizer(bos_token="<s>", eos_token="</s>")


@pytest.mark.parametrize("replies", [1, 2])
@pytest.mark.parametrize(
    "file", [file for file in TEMPLATES if not HAS_TAGS.search(file.read_text())], ids=lambda file: file.stem
)
def test_a_public_template_without_tags_learns_just_the_replies(file, replies):
    def marks_after(reply, span):
        return span.partition(reply)[2].strip()

    chat, template = turns(*["Question 1", "Reply 1", "Question 2", "Reply 2"][: 2 * replies]), file.read_text()
    ((ids, labels),) = encoded([(chat, None)], BYTES, template=template)
    assert ids == BYTES.apply_chat_template(as_taken_by(file, chat), chat_template=template)["input_ids"]
    spans, said = learned_spans(BYTES, labels), [message["content"] for message in chat[1::2]]
    for reply, span in zip(said, spans, strict=True):
        assert reply in span and not re.search("Question|(?i:assistant)", span)
    assert all(marks_after(reply, span) for reply, span in zip(said, spans[:-1], strict=False))

    variant = file.with_stem(f"{file.stem}_training")
    if variant.exists():
        _, tagged = marked_by_tags(BYTES, as_taken_by(file, chat), chat_template=variant.read_text())
        for reply, ours, theirs in zip(said, spans, learned_spans(BYTES, tagged), strict=True):
            # A few variants change the text: GLM's add a last <|user|>, and OLMo's end with another token.
            if reply + marks_after(reply, theirs) in BYTES.decode(ids):
                assert marks_after(reply, ours) == marks_after(reply, theirs)
            else:
                assert file.stem.startswith(("glm", "olmo3_instruct")) and reply == said[-1]


@pytest.mark.parametrize("file", TEMPLATES, ids=lambda file: file.stem)
def test_a_public_template_gives_completions_and_preferences_as_in_trl(file, small, tmp_path):
    tokenizer = copy.copy(small)
    tokenizer.chat_template = file.read_text()
    chats = [turns("Who?", "The owl."), turns("Hi 😀", "日本語", "More?", " Yes:\n 1. naïve", system="Be brief.")]
    rows = completions_of([as_taken_by(file, chat) for chat in chats])
    try:
        for_sft(rows, tokenizer)
    except Exception:
        with pytest.raises(ValueError, match="the chat template failed"):
            from_file(tmp_path, rows).chat(["prompt", "completion"], tokenizer)[:]
        rows = rows[:1]
    assert_prepared_as_in_trl(tmp_path, rows, tokenizer)

    data = sheaf.Dataset({"m": [turns("Question 1", "Reply 1", "Question 2", "Reply 2")]})
    every, last = (data.chat("m", BYTES, template=file, labels=own)[0]["labels"] for own in ("assistant", "last"))
    spans = learned_spans(BYTES, last)
    assert spans == learned_spans(BYTES, every)[-len(spans) :]
    assert "Reply 2" in "".join(spans) and "Reply 1" not in "".join(spans)


@pytest.mark.parametrize(
    "name", ["openai-community/gpt2", SMOL, "HuggingFaceTB/SmolLM3-3B", "mistral", "older_mistral"]
)
def test_a_model_by_name_gives_completions_and_preferences_as_in_trl(name, request, tmp_path):
    source = locate(name, request)
    tokenizer = AutoTokenizer.from_pretrained(source)
    texts = [text for text in awkward_texts(300) if text and "<s>" not in text]
    rows = [{"prompt": f"Q{one}", "completion": other} for one, other in zip(texts, texts[::-1], strict=True)]
    assert_prepared_as_in_trl(tmp_path, rows, tokenizer, source)
    if tokenizer.chat_template:
        assert_prepared_as_in_trl(tmp_path, completions_of(CHATS), tokenizer, source)


@pytest.mark.parametrize("name", [name for name in MODELS if "Smol" not in name])
def test_tags_are_aligned_as_by_word_ids(name):
    tokenizer = AutoTokenizer.from_pretrained(name, add_prefix_space=True)
    texts = awkward_texts(300)
    words = [texts[at : at + 7] for at in range(0, len(texts), 7)]
    tags = [list(range(len(own))) for own in words]
    data = sheaf.Dataset({"words": words, "tags": tags}).tokenize("words", tokenizer, align="tags")
    assert columns_of(data) == aligned_by_word_ids(tokenizer, words, tags)
