"""`chat` against transformers' `apply_chat_template`."""

import datetime
import json
import pickle
import shutil

import pytest
import sheaf
from test_tokenize import KINDS
from text_samples import (
    CHATS,
    TOKENIZER,
    TOOL_CHAT,
    WEATHER,
    awkward_texts,
    columns_of,
    marked_by_prefixes,
    marked_by_tags,
    turns,
)
from transformers import AutoTokenizer, PreTrainedTokenizerFast

TAGGED = """\
{% for message in messages %}
    {{- '<s>' + message.role + ': ' }}
    {%- if message.role == 'assistant' %}
        {%- generation %}{{ message.content }}</s>{% endgeneration -%}
    {% else %}
        {{- message.content | trim }}
    {% endif %}
{% endfor %}
"""
WITH_TOOLS = """\
{% for tool in tools or [] %}{{ tool | tojson }}{{ tool.function | tojson(indent=2) }}{% endfor %}
{% for message in messages %}
<|im_start|>{{ message.role }}
{{ message.content }}
{% for call in message.tool_calls %}{{ call.function.arguments | tojson }}{% endfor %}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}
"""


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(TOKENIZER)


@pytest.fixture
def write(tmp_path):
    def write_lines(*rows):
        (tmp_path / "chats.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return sheaf.Dataset(tmp_path / "chats.jsonl")

    return write_lines


def rows_of(data):
    columns = columns_of(data)
    return list(zip(columns["input_ids"], columns["labels"], strict=True))


def encoded(chats, tokenizer=TOKENIZER, **options):
    return rows_of(
        sheaf.Dataset({"messages": [json.dumps(chat) for chat in chats]}).chat("messages", tokenizer, **options)
    )


def learned_text(tokenizer, row):
    return tokenizer.decode([label for label in row[1] if label != -100])


def test_turns_are_found_without_tags(tokenizer, write):
    data = write(*({"messages": chat} for chat in CHATS))
    found = rows_of(data.chat("messages", TOKENIZER))
    assert found == [marked_by_prefixes(tokenizer, chat) for chat in CHATS]
    assert learned_text(tokenizer, found[0]) == "The cat eats fish.<|im_end|>\n"
    assert rows_of(data.chat("messages", tokenizer)) == found
    assert rows_of(data.chat("messages", TOKENIZER, labels="all")) == [(ids, ids) for ids, _ in found]


@pytest.mark.parametrize("kind", KINDS)
def test_tags_mark_the_tokens_that_transformers_marks(kind):
    tokenizer, texts = PreTrainedTokenizerFast(tokenizer_object=KINDS[kind]()), awkward_texts(60)
    chats = [turns(*texts[at : at + 4]) for at in range(len(texts) - 3)]
    for chat, found in zip(chats, encoded(chats, tokenizer, template=TAGGED), strict=True):
        assert found == marked_by_tags(tokenizer, chat, chat_template=TAGGED), chat


@pytest.mark.parametrize("as_text", [False, True])
def test_tools_and_their_calls(tokenizer, write, as_text):
    clock = {"type": "function", "function": {"name": "clock", "limits": [1e-07, 2.5, 1e22]}}
    rows = [(TOOL_CHAT, [WEATHER, clock]), (CHATS[0], None)]
    data = write(*({"messages": chat, "tools": json.dumps(tools) if as_text else tools} for chat, tools in rows))
    data = data.chat("messages", TOKENIZER, template=WITH_TOOLS, tools="tools")
    assert list(data.spec) == ["input_ids", "labels"]
    assert rows_of(data) == [
        marked_by_prefixes(tokenizer, chat, tools=tools, chat_template=WITH_TOOLS) for chat, tools in rows
    ]


def test_sharegpt_and_text_parts_give_the_same(write):
    wanted = encoded([turns("a cat", "a fish")])
    sharegpt = [{"from": "human", "value": "a cat"}, {"from": "gpt", "value": "a fish"}]
    parts = [[{"type": "text", "text": text} for text in pieces] for pieces in (["a", " cat"], ["a fish"])]
    for chat in (sharegpt, turns(*parts), turns(parts[0], "a fish")):
        assert rows_of(write({"messages": chat}).chat("messages", TOKENIZER)) == wanted


def test_a_template_that_reads_parts_gets_them(tokenizer):
    template = "{% for m in messages %}{% for part in m.content %}[{{ part.text }}]{% endfor %}{% endfor %}"
    chat = turns([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}], [{"type": "text", "text": "c"}])
    assert tokenizer.decode(encoded([chat], template=template)[0][0]) == "[a][b][c]"


def test_a_chat_that_the_assistant_opens_and_a_template_that_closes_each_chat(tokenizer):
    template = (
        "{{ messages[0].role[0] }}{% for m in messages %}<{{ m.role }}>{{ m.content }};{% endfor %}"
        "{{ '<assistant>' if add_generation_prompt else eos_token }}"
    )
    assert learned_text(tokenizer, encoded([turns("a", "b", "c", "d")], template=template)[0]) == "b;d;<|im_end|>"
    unclosed = template.replace("eos_token", "''")
    assert learned_text(tokenizer, encoded([turns("a", "b", "c", "d")[1:]], template=unclosed)[0]) == "b;d;"


def test_named_templates_files_variables_and_the_date(tokenizer, tmp_path):
    folder = shutil.copytree(TOKENIZER, tmp_path / "model")
    named = {"default": "{{ mood }}{{ strftime_now('%d %b %Y') }}", "tool_use": "{{ tools[0].type }}"}
    config = {"chat_template": [{"name": name, "template": template} for name, template in named.items()]}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (tmp_path / "own.jinja").write_text("{{ messages | length }}\r\n\r\n")
    data = sheaf.Dataset({"messages": [json.dumps(CHATS[0])] * 2, "tools": [json.dumps([WEATHER]), None]})

    def texts(**options):
        chats = pickle.loads(pickle.dumps(data.chat("messages", folder, labels="all", **options)))
        return [tokenizer.decode(ids) for ids, _ in rows_of(chats)]

    assert texts(tools="tools") == ["function", f"{datetime.date.today():%d %b %Y}"]
    assert (
        texts(template="default", tools="tools", variables={"mood": "a "}, date="2025-03-04") == ["a 04 Mar 2025"] * 2
    )
    assert texts(template=tmp_path / "own.jinja") == ["2\n"] * 2


@pytest.mark.parametrize(
    ("bad", "template", "message"),
    [
        (None, None, "expected a list of messages, found null"),
        ([], None, "has no messages"),
        ([{"role": "robot", "content": "a"}], None, "message 0 has the role 'robot'"),
        (turns("a", None), None, "message 1 has no content"),
        (turns([{"type": "image"}]), None, "part of type 'image'"),
        (turns("x", "y"), "{{ raise_exception('no x') if messages[0].content == 'x' }}a", "line 1: no x"),
        (
            turns("x", "y"),
            "{% if messages[0].content == 'x' %}{% include '/etc/hostname' %}{% endif %}",
            "another file",
        ),
        (turns("x", "y"), "{{ 'a' * 99999 * 99999 if messages[0].content == 'x' }}", "template"),
        (turns("x", "y"), "{% macro f() %}{{ f() }}{% endmacro %}{{ f() if messages[0].content == 'x' }}", "recursion"),
        (
            turns("x", "y"),
            "{% for a in range(9999 * (messages[0].content == 'x')) %}{% for b in range(9999) %}"
            "{% set c = 'a' * 9999 %}{% endfor %}{% endfor %}",
            "instructions, and was stopped",
        ),
        (TOOL_CHAT, None, "a tool call, which the chat template leaves out"),
        (turns("only asks"), None, "nothing to learn.*empty='drop'"),
    ],
)
def test_a_bad_chat_names_its_file_and_row(write, bad, template, message):
    data = write({"messages": CHATS[0]}, {"messages": bad})
    data = data.chat("messages", TOKENIZER, template=template, empty="keep" if template else "error")
    with pytest.raises(sheaf.SheafError, match=rf"chats\.jsonl, column 'messages', row 1: .*{message}"):
        list(sheaf.Loader(data, 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"template": "{% for %}"}, "not valid Jinja at its line 1"),
        ({"template": "chatml"}, "neither Jinja text nor the name"),
        ({"labels": "user"}, "labels must be one of 'assistant', 'all', 'last', 'completion'"),
        ({"column": "id"}, "expected a list of messages, found int64"),
        ({"tokenizer": KINDS["words"]()}, "no chat template: pass template="),
    ],
)
def test_a_mistake_is_rejected_at_once(write, options, message):
    with pytest.raises(sheaf.SheafError, match=message):
        write({"id": 1, "messages": CHATS[0]}).chat(**{"column": "messages", "tokenizer": TOKENIZER} | options)


def test_cut_rows_are_counted_and_those_with_nothing_to_learn_are_rejected_dropped_or_kept(write):
    chats = [CHATS[0], turns("a", "long " * 50), turns("long " * 50, "a"), turns("only asks")]
    data, whole = write(*({"messages": chat} for chat in chats)), encoded(chats[:3])
    with pytest.raises(ValueError, match=r"row 2: .*nothing to learn within max_length: empty='drop'"):
        rows_of(data.chat("messages", TOKENIZER, max_length=30))
    with pytest.warns(sheaf.SheafWarning, match="row 1: 2 of 4 rows were truncated to max_length=30") as caught:
        loader = sheaf.Loader(data.chat("messages", TOKENIZER, max_length=30, empty="keep"), 4)
        (batch,), _ = loader, list(loader)
    assert len(caught) == 1 and batch["labels"][1].tolist() == whole[1][1][:30]
    assert set(batch["labels"][2].tolist()) == {-100}
    assert rows_of(data.chat("messages", TOKENIZER, empty="drop")) == whole


def test_a_generation_prompt_can_be_added(write, tokenizer):
    messages, prompted = turns("hello"), {"template": WITH_TOOLS, "variables": {"add_generation_prompt": True}}
    data = write({"messages": messages})
    expected = tokenizer.apply_chat_template(messages, chat_template=WITH_TOOLS, add_generation_prompt=True)
    assert data.chat("messages", TOKENIZER, labels="all", **prompted)[0]["input_ids"].tolist() == expected["input_ids"]
    with pytest.raises(ValueError, match="labels='all'"):
        data.chat("messages", TOKENIZER, **prompted)
