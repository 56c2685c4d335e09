"""Prompts with completions, roles from columns and preferences, against TRL's own preparation."""

import json
import pickle
from importlib.resources import files

import pytest
import sheaf
from datasets import Dataset
from text_samples import CHATS, TOKENIZER, TOOL_CHAT, WEATHER, columns_of, learned_spans, turns
from tokenizers import processors
from transformers import AutoTokenizer
from trl_answers import (
    assert_prepared_as_in_trl,
    completions_of,
    for_dpo,
    for_sft,
    from_file,
    preferences_of,
    without_prompts,
)

PAIR = ["prompt", "completion"]
# A token that spans the two, a prompt that ends in a space, a completion that has its end, and an empty one.
TEXTS = [("The c", "at eats"), ("Who? ", "the owl 😀"), ("The cow", " eats.<|im_end|>"), ("日本", ""), ("a", " b" * 30)]
TEXT_ROWS = [dict(zip(PAIR, texts, strict=True)) for texts in TEXTS]
CHAT_ROWS = completions_of(CHATS[:3])


def tokenizer_with(template=None, starts=False):
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER, bos_token="<|endoftext|>")
    if template:
        tokenizer.chat_template = (files("trl") / "chat_templates" / f"{template}.jinja").read_text()
    if starts:
        start = [("<|endoftext|>", 0)]
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing("<|endoftext|> $A", None, start)
    return tokenizer


@pytest.mark.parametrize("starts", [False, True])
def test_texts_are_prepared_as_in_trl(tmp_path, starts):
    rows = [*TEXT_ROWS, {"prompt": "<|endoftext|>The", "completion": " bee"}]
    assert_prepared_as_in_trl(tmp_path, rows, tokenizer_with(starts=starts))


@pytest.mark.parametrize("template", [None, "qwen3", "llama3_1", "gemma3_training"])
def test_messages_are_prepared_as_in_trl(tmp_path, template):
    assert_prepared_as_in_trl(tmp_path, CHAT_ROWS, tokenizer_with(template))


@pytest.mark.parametrize("template", ["qwen3", "llama3_1"])
def test_tools_and_each_rows_variables_reach_the_template_as_in_trl(tmp_path, template):
    rows = [
        {"prompt": TOOL_CHAT[:1], "completion": TOOL_CHAT[1:], "tools": [WEATHER], "chat_template_kwargs": {}},
        *completions_of(CHATS[:1], tools=[], chat_template_kwargs={"enable_thinking": False, "date_string": "now"}),
    ]
    assert_prepared_as_in_trl(tmp_path, rows, tokenizer_with(template))


def test_a_chat_has_its_own_variables_unless_they_are_declined(tmp_path):
    data = from_file(tmp_path, [{"m": turns("a", "b"), "chat_template_kwargs": {"mood": "own"}}])
    options = {"template": "{{ mood }}", "labels": "all", "variables": {"mood": "shared"}}
    found = (data.chat("m", TOKENIZER, template_kwargs=column, **options)[0]["input_ids"] for column in (None, False))
    assert [tokenizer_with().decode(ids) for ids in found] == ["own", "shared"]


def test_the_assistants_part_of_a_completion_is_trls_assistant_only_loss(tmp_path):
    tokenizer, chat = tokenizer_with("qwen2_5_training"), [*turns("a", "b"), *TOOL_CHAT]
    rows = [{"prompt": chat[:3], "completion": chat[3:]}]
    ours = from_file(tmp_path, rows).chat(PAIR, tokenizer, labels="assistant")
    assert columns_of(ours) == for_sft(rows, tokenizer, assistant_only_loss=True) != for_sft(rows, tokenizer)


def test_max_length_cuts_and_leaves_out_what_trl_does(tmp_path):
    tokenizer, rows = tokenizer_with(), [*TEXT_ROWS, {"prompt": "a " * 30, "completion": "b"}]
    with pytest.warns(sheaf.SheafWarning) as told:
        ours = from_file(tmp_path, rows).tokenize(PAIR, tokenizer, labels="last", append="eos", max_length=20)
        assert columns_of(ours) == for_sft(rows, tokenizer, max_length=20)
        pairs = columns_of(from_file(tmp_path, preferences_of(rows)).preferences(tokenizer, max_length=20))
    assert sum("1 of 6 rows were left out" in str(warning.message) for warning in told) == 2
    theirs = for_dpo(preferences_of(rows), tokenizer, max_length=20)
    assert pairs["prompt_ids"] == theirs["prompt_ids"]
    for name in ("chosen_ids", "rejected_ids"):
        assert pairs[name] == [
            ids[: 20 - len(own)] for ids, own in zip(theirs[name], theirs["prompt_ids"], strict=True)
        ]


def test_texts_are_a_users_and_an_assistants_however_they_are_stored(tmp_path):
    wanted = for_sft(completions_of([turns("Sum?", "007")]), tokenizer_with())
    (tmp_path / "sums.csv").write_text("prompt,completion\nSum?,007\n")
    question, answer = turns("Sum?", "007")
    for source in [
        tmp_path / "sums.csv",
        {"prompt": [[question]], "completion": ["007"]},
        {"prompt": [json.dumps([question])], "completion": [answer]},
    ]:
        assert columns_of(sheaf.Dataset(source).chat(PAIR, TOKENIZER)) == wanted


def test_roles_join_their_columns_and_leave_out_the_empty():
    rows = {
        "output": ["x", "y", "z"],
        "instruction": ["a", "b", ""],
        "input": ["c", None, "d"],
        "rules": ["", "r", None],
    }
    roles = {"assistant": "output", "user": ["instruction", "input"], "system": "rules"}
    chats = [turns("a\n\nc", "x"), turns("b", "y", system="r"), turns("d", "z")]
    assert columns_of(sheaf.Dataset(rows).chat(roles, TOKENIZER)) == for_sft(completions_of(chats), tokenizer_with())


@pytest.mark.parametrize("columns", [PAIR, {"user": "prompt", "assistant": "completion"}])
def test_a_null_reply_leaves_nothing_to_learn(columns):
    data = sheaf.Dataset({"prompt": ["a", "b"], "completion": ["c", None]})
    with pytest.raises(ValueError, match=r"row 1.*empty='drop'"):
        data.chat(columns, TOKENIZER)[:]
    assert len(data.chat(columns, TOKENIZER, empty="drop")) == 1


@pytest.mark.parametrize("template", [None, "qwen2_5_training"])
def test_only_the_last_reply_is_learned(template):
    tokenizer, data = tokenizer_with(template), sheaf.Dataset({"m": [turns("a", "b", "c", "d", "e")]})
    every, last = (data.chat("m", tokenizer, labels=labels)[0]["labels"] for labels in ("assistant", "last"))
    assert learned_spans(tokenizer, every) == ["b<|im_end|>\n", "d<|im_end|>\n"]
    assert learned_spans(tokenizer, last) == ["d<|im_end|>\n"]


def test_a_string_prompt_goes_between_a_shared_system_message_and_the_replies(tmp_path):
    system = [{"role": "system", "content": "Be brief."}]
    (row,) = preferences_of(completions_of([turns("Who?", "The owl.")]))
    layout = {"prompt": "Who?", "chosen": system + row["chosen"], "rejected": system + row["rejected"]}
    found = columns_of(from_file(tmp_path, [layout]).preferences(TOKENIZER))
    assert found == for_dpo([row | {"prompt": system + row["prompt"]}], tokenizer_with())


def test_every_layout_of_preferred_chats_gives_the_same_ids(tmp_path):
    (row,) = rows = preferences_of(completions_of([turns("Who?", "The owl.")]))
    (whole,) = without_prompts(rows)
    texts = {"prompt": "Who?", "chosen": "The owl.", "rejected": "No."}
    for layout, options in [
        (whole | {"prompt": "Who?"}, {}),
        (whole | {"prompt": []}, {}),
        (whole | {"prompt": row["prompt"]}, {}),
        (whole | {"prompt": 5}, {"prompt": None}),
        (row | {"prompt": "Who?"}, {}),
        (texts | {"prompt": row["prompt"]}, {}),
        (texts, {"template": "default"}),
        (
            {"q": row["prompt"], "a": row["chosen"], "b": row["rejected"]},
            {"prompt": "q", "chosen": "a", "rejected": "b"},
        ),
    ]:
        found = columns_of(from_file(tmp_path, [layout]).preferences(TOKENIZER, **options))
        assert {name: ids for name, ids in found.items() if name != "prompt"} == for_dpo(rows, tokenizer_with())


@pytest.mark.parametrize(
    ("step", "asks"),
    [
        (lambda data: data.chat(PAIR, TOKENIZER), True),
        (lambda data: data.chat({"user": "prompt", "assistant": "completion"}, TOKENIZER), True),
        (lambda data: data.tokenize(PAIR, TOKENIZER, labels="last", append="eos"), False),
    ],
)
def test_a_saved_preparation_makes_a_prompt_of_a_row_with_no_completion(step, asks):
    tokenizer, data = tokenizer_with(), step(sheaf.Dataset(TEXT_ROWS[:2]))
    prepare = sheaf.Preparation.from_json(data.preparation.to_json())
    assert columns_of(prepare(TEXT_ROWS[:2])) == columns_of(pickle.loads(pickle.dumps(data))) == columns_of(data)
    prompt = tokenizer.apply_chat_template(turns("Who?"), add_generation_prompt=True) if asks else tokenizer("Who?")
    assert prepare([{"prompt": "Who?"}])[0]["input_ids"].tolist() == prompt["input_ids"]


@pytest.mark.parametrize("reply", ["Yes.", [{"role": "assistant", "content": "Yes."}]])
def test_saved_preferences_make_the_ids_of_a_prompt_alone(reply):
    data = sheaf.Dataset([{"prompt": "Is it?", "chosen": reply, "rejected": reply}]).preferences(TOKENIZER)
    served = sheaf.Preparation.from_json(data.preparation.to_json())([{"prompt": "Who?"}])
    tokenizer = tokenizer_with()
    asked = tokenizer.apply_chat_template(turns("Who?"), add_generation_prompt=True)
    wanted = tokenizer("Who?") if isinstance(reply, str) else asked
    assert columns_of(pickle.loads(pickle.dumps(served))) == {"prompt_ids": [wanted["input_ids"]]}


@pytest.mark.parametrize(
    "step",
    [
        lambda data: data.chat(PAIR, TOKENIZER),
        lambda data: data.chat({"user": "prompt", "assistant": "completion"}, TOKENIZER),
        lambda data: data.tokenize(PAIR, TOKENIZER, labels="last"),
    ],
)
def test_a_class_is_learned_by_its_name_and_not_its_code(step):
    texts = {"prompt": ["Is it?", "Was it?"], "completion": ["yes", "no"]}
    wanted = columns_of(step(sheaf.Dataset(texts)))
    for coded in (
        sheaf.Dataset(texts).encode("completion"),
        Dataset.from_dict(texts).class_encode_column("completion"),
    ):
        data = step(sheaf.Dataset(coded))
        assert columns_of(data) == wanted
        assert len(sheaf.Preparation.from_json(data.preparation.to_json())([{"prompt": "Who?"}])[0]["input_ids"]) > 0


@pytest.mark.parametrize("reply", ['[{"from": "Oslo", "to": "Bern"}]', '[{"role": "chef", "name": "Bo"}]'])
def test_a_reply_may_be_json_that_is_no_chat(tmp_path, reply):
    found = columns_of(sheaf.Dataset([{"prompt": "Who?", "completion": reply}]).chat(PAIR, TOKENIZER))
    assert found["input_ids"] == [tokenizer_with().apply_chat_template(turns("Who?", reply))["input_ids"]]
    rows = [{"prompt": "Who?", "chosen": reply, "rejected": reply.replace("B", "C")}]
    assert columns_of(from_file(tmp_path, rows).preferences(TOKENIZER)) == for_dpo(rows, tokenizer_with())


def test_preferences_are_saved_cached_and_streamed(tmp_path):
    file = TOKENIZER.parent / "preferences.jsonl"
    data = sheaf.Dataset(file, cache=tmp_path).preferences(TOKENIZER)
    wanted = for_dpo([json.loads(line) for line in file.read_text().splitlines()], tokenizer_with())
    assert columns_of(sheaf.Preparation.from_json(data.preparation.to_json())(file)) == wanted
    batches = sheaf.Loader(pickle.loads(pickle.dumps(data)), 7, memory="16KiB", to="arrow", pad=sheaf.Pad(mask=False))
    found = [ids for batch in batches for ids in batch["prompt_ids"].to_pylist()]
    assert [ids[: len(own)] for ids, own in zip(found, wanted["prompt_ids"], strict=True)] == wanted["prompt_ids"]


REPLY = turns("a", "b")[1:]


@pytest.mark.parametrize(
    ("rows", "step", "message"),
    [
        ({"a": ["x"]}, lambda data: data.tokenize("a", TOKENIZER, labels="last"), "takes two columns"),
        ({"a": ["x"]}, lambda data: data.tokenize(["a", "a"], TOKENIZER, labels="all"), "expected labels 'last'"),
        ({"a": ["x"]}, lambda data: data.tokenize(["a", "a"], TOKENIZER, labels="last", into="labels"), "into="),
        ({"a": ["x"]}, lambda data: data.chat(["a", "a", "a"], TOKENIZER), "only the last two"),
        ({"a": ["x"]}, lambda data: data.chat([], TOKENIZER), "at least one column"),
        ({"a": ["x"]}, lambda data: data.chat({"user": []}, TOKENIZER), "at least one column"),
        ({"a": [REPLY]}, lambda data: data.chat("a", TOKENIZER, labels="completion"), "needs a list of columns"),
        ({"a": ["x", None], "b": ["y", "z"]}, lambda data: data.chat(["a", "b"], TOKENIZER), "row 1.*prompt is null"),
        ({"chosen": [REPLY], "rejected": [REPLY]}, lambda data: data.preferences(TOKENIZER), "row 0.*no prompt"),
        ({"chosen": ["a", "b"], "rejected": ["c", None]}, lambda data: data.preferences(TOKENIZER), "rejected is not"),
        (
            {"chosen": [json.dumps(REPLY)], "rejected": [json.dumps(REPLY)]},
            lambda data: data.preferences(TOKENIZER),
            "template='default'",
        ),
    ],
)
def test_what_has_no_one_meaning_is_rejected(rows, step, message):
    with pytest.raises(ValueError, match=message):
        step(sheaf.Dataset(rows))[:]


@pytest.mark.parametrize("start", [[], [{"role": "system", "content": "Be brief."}]])
def test_a_text_prompt_is_not_put_before_chats_with_other_questions(start):
    chats = {"chosen": start + turns("Who?", "The owl."), "rejected": start + turns("Who is it?", "No.")}
    data = sheaf.Dataset([{"prompt": "Who?", **chats}]).preferences(TOKENIZER)
    if start:
        assert columns_of(data) == for_dpo([chats], tokenizer_with())
    else:
        with pytest.raises(ValueError, match=r"row 0.*start with different messages"):
            columns_of(data)
