"""Messages, tools and system prompts reach a template as they are written."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from text_samples import WEATHER, byte_tokenizer, columns_of, learned_spans, turns

TOKENIZER = byte_tokenizer()
PROMPT = "{% if add_generation_prompt %}[assistant]{% endif %}"


def template(arguments="c.function.arguments | tojson"):
    return (
        "{% if tools %}[tools]{{ tools | tojson }}{% endif %}{% for m in messages %}[{{ m.role }}]{{ m.content }}"
        f"{{% for c in m.tool_calls or [] %}}{{{{ c.function.name }}}}{{{{ {arguments} }}}}{{% endfor %}}"
        "[end]{% endfor %}" + PROMPT
    )


def calling(arguments):
    call = {"type": "function", "function": {"name": "move", "arguments": arguments}}
    return [{"role": "user", "content": "go"}, {"role": "assistant", "content": "", "tool_calls": [call]}]


@pytest.fixture(params=["file", "dict", "frame"])
def dataset(request, tmp_path):
    def of_columns(**columns):
        if request.param != "file":
            return sheaf.Dataset(columns if request.param == "dict" else pd.DataFrame(columns))
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return sheaf.Dataset(path)

    return of_columns


def texts(data, jinja=None, **options):
    chats = data.chat("messages", TOKENIZER, template=jinja or template(), **options)
    return [TOKENIZER.decode(ids) for ids in columns_of(chats.select("input_ids"))["input_ids"]]


def rendered(chat, jinja=None, **options):
    return TOKENIZER.apply_chat_template(chat, chat_template=jinja or template(), tokenize=False, **options)


def learned(data, jinja=None):
    return learned_spans(TOKENIZER, data.chat("messages", TOKENIZER, template=jinja or template())[0]["labels"])


ARGUMENTS = {
    "alike": [{"a": 1, "b": [1.5]}, {"a": 2, "b": []}],
    "whole number": [{"amount": 3}, {"amount": 2.5}],
    "whole numbers in a list": [{"at": [1, 2]}, {"at": [0.5]}],
    "large number": [{"id": 2**62 + 1}, {"id": 0.5}],
    "null": [{"limit": None, "page": 1}, {"limit": 5, "page": 2}],
    "time": [{"at": "2023-05-01T10:00:00+02:00"}, {"at": "2023-05-02T09:00:00-05:00"}],
    "text like a number": [{"x": "NaN"}, {"x": "inf"}],
    "order": [{"to": "x", "body": "y"}, {"body": "z", "to": "w"}],
    "order of some": [{"b": 1}, {"a": 1, "b": 2}],
    "kinds": [{"x": "1"}, {"x": 1}, {"x": [True]}, {"x": {}}],
    "none": [{}, {}],
    "many names": [{f"argument_{number}": number} for number in range(1200)],
}


@pytest.mark.parametrize("kind", ARGUMENTS)
def test_arguments_and_tools_are_as_written(dataset, kind):
    chats = [calling(arguments) for arguments in ARGUMENTS[kind]]
    tools = [[{"function": {"name": "move", "parameters": arguments}}] for arguments in ARGUMENTS[kind]]
    wanted = [rendered(chat, tools=own) for chat, own in zip(chats, tools, strict=True)]
    assert texts(dataset(messages=chats, tools=tools)) == wanted


@pytest.mark.parametrize("written", ["c.function.arguments | tojson", "'' + c.function.arguments"])
@pytest.mark.parametrize("dataset", ["file"], indirect=True)
def test_long_whole_numbers_keep_their_digits_in_either_form_of_arguments(dataset, written):
    arguments = {"n": [10**22 + 1, -(2**63) - 1, 2**64, -(7**99)], "float": 1e22, "text": f'"{9**30}'}
    jinja, chat = template(written), calling(arguments)
    wanted = rendered(chat)
    assert texts(dataset(messages=[chat]), jinja) == [wanted]
    assert texts(dataset(messages=[calling(json.dumps(arguments))]), jinja) == [wanted]
    joined = sheaf.concat([dataset(messages=[calling({"n": [1]})]), dataset(messages=[chat])])
    assert texts(joined, jinja)[1] == wanted


@pytest.mark.parametrize("other", [[{"a": 2.5}], [{"b": 1, "a": 1}], [{"a": None}, {"a": "x"}]])
def test_chats_stay_as_written_in_a_concat_and_in_parquet(dataset, tmp_path, other):
    parts = [[calling({"a": 1})], [calling(arguments) for arguments in other]]
    first, second = (dataset(messages=chats) for chats in parts)
    wanted = [[rendered(chat) for chat in chats] for chats in parts]
    assert texts(sheaf.concat([first, second])) == wanted[0] + wanted[1]
    assert texts(sheaf.concat([second, first])) == wanted[1] + wanted[0]
    for name, data in [("a", first), ("b", second)]:
        pq.write_table(pa.table(data), tmp_path / f"{name}.parquet")
    assert texts(sheaf.Dataset(tmp_path / "*.parquet")) == wanted[0] + wanted[1]


@pytest.mark.parametrize("contents", [["2024-01-31 10:00:00"] * 2, ["NaN"] * 2, ["a", {"b": 1.0, "a": None}], [3, 2.5]])
@pytest.mark.parametrize("dataset", ["file", "dict"], indirect=True)
def test_content_is_as_written(dataset, contents):
    chats = [turns(content, content) for content in contents]
    assert texts(dataset(messages=chats)) == [rendered(chat) for chat in chats]


@pytest.mark.parametrize("printed", ["it.rate", "it.rate | string", "'=' ~ it.rate", "it", "it.rate | trim"])
def test_floats_are_printed_as_python_does(dataset, printed):
    jinja = template(printed.replace("it", "c.function.arguments"))
    chats = [calling({"rate": rate, "all": [rate, "it's", None]}) for rate in (1e-5, 0.5, 1e22, 3.0, 1e15)]
    assert texts(dataset(messages=chats), jinja) == [rendered(chat, jinja) for chat in chats]


@pytest.mark.parametrize("written", ["c.function.arguments | tojson", "'' + c.function.arguments"])
@pytest.mark.parametrize("arguments", [{"steps": [3, "a,"]}, '{"steps": [3, "a,"]}'])
def test_arguments_get_the_form_that_the_template_writes(dataset, written, arguments):
    assert learned(dataset(messages=[calling(arguments)]), template(written)) == ['move{"steps": [3, "a,"]}[end]']


def test_older_forms_of_a_function_call_are_tool_calls(dataset):
    function = {"name": "move", "arguments": {"steps": 3}}
    said = [("human", "go"), ("function_call", json.dumps(function)), ("observation", "ok"), ("gpt", "done")]
    sharegpt = [{"from": speaker, "value": text} for speaker, text in said]
    assert learned(dataset(messages=[sharegpt])) == ['move{"steps": 3}[end]', "done[end]"]
    openai = [*turns("go"), {"role": "assistant", "content": None, "function_call": function}]
    assert learned(dataset(messages=[openai])) == ['move{"steps": 3}[end]']


def test_a_template_that_writes_calls_only_without_content_gets_none(dataset):
    jinja = template().replace("{{ m.content }}", "{{ m.content or '' }}").replace(" or []", " if m.content is none")
    assert learned(dataset(messages=[calling({"a": 1})]), jinja) == ['move{"a": 1}[end]']


@pytest.mark.parametrize("tags", [False, True])
def test_a_reply_of_weight_zero_is_not_learned(dataset, tags):
    reply = "{% generation %}{{ m.content }}[end]{% endgeneration %}" if tags else "{{ m.content }}[end]"
    jinja = "{% for m in messages %}[{{ m.role }}]{% if m.role == 'assistant' %}" + reply
    jinja += "{% else %}{{ m.content }}{% endif %}{% endfor %}" + PROMPT
    chat = turns("2+2", "five", "again", "four", "sure?", "yes")
    chat[1]["weight"], chat[3]["weight"] = 0, 1
    assert learned(dataset(messages=[chat]), jinja) == ["four[end]", "yes[end]"]


def test_columns_of_tools_and_system_prompts_are_used_unless_declined(dataset):
    chat, briefed = turns("a", "b"), turns("a", "b", system="Be brief.")
    data = dataset(messages=[chat, chat, briefed], tools=[[WEATHER], None, None], system=["Be brief.", "", "Be brief."])
    assert texts(data) == [rendered(briefed, tools=[WEATHER]), rendered(chat), rendered(briefed)]
    assert texts(data, tools=False, system=False) == [rendered(chat), rendered(chat), rendered(briefed)]
    assert texts(dataset(messages=[chat], brief=["Be brief."]), system="brief") == [rendered(briefed)]


@pytest.mark.parametrize("column", ["tools", "system"])
def test_a_column_that_only_has_the_name_is_rejected_with_a_way_out(dataset, column):
    chat = turns("a", "b", system="Be brief.")
    data = dataset(messages=[chat], **{column: ["hammer"]})
    with pytest.raises(ValueError, match=f"{column}=False"):
        texts(data)
    assert texts(data, **{column: False}) == [rendered(chat)]


@pytest.mark.parametrize("training", [[{"a": 1}], [{"a": 0.5}], [{"a": "x"}], [{"a": 1}, {"a": None}]])
@pytest.mark.parametrize("asked", [[{"a": 2}], [{"a": 2.5, "b": "x"}], [{"a": 1}, {"a": "x"}]])
def test_a_saved_preparation_takes_new_chats_as_written(dataset, training, asked):
    data = dataset(messages=[calling(arguments) for arguments in training], tools=[[WEATHER]] * len(training))
    saved = data.chat("messages", TOKENIZER, template=template()).preparation.to_json()
    chats = [calling(arguments) for arguments in asked]
    for request in ([{"messages": chat} for chat in chats], dataset(messages=chats)):
        ids = columns_of(sheaf.Preparation.from_json(saved)(request))["input_ids"]
        assert [TOKENIZER.decode(row) for row in ids] == [rendered(chat) for chat in chats]
