"""The turns of templates that have no tags, and the bounds on any template."""

import subprocess
import sys
from importlib.resources import files

import pytest
import sheaf
from text_samples import TOKENIZER, byte_tokenizer, learned_spans, turns

BYTES = byte_tokenizer()


def template(turn, prompt="[assistant]"):
    return f"{{% for m in messages %}}{turn}{{% endfor %}}{{% if add_generation_prompt %}}{prompt}{{% endif %}}"


IS_LAST_REPLY = "loop.last and m.role == 'assistant'"
STYLES = {
    "thinks only in the last turn": (
        template(f"[{{{{ m.role }}}}]{{{{ '[think][/think]' if {IS_LAST_REPLY} }}}}{{{{ m.content }}}}[end]"),
        ["é[end]", "[think][/think]é[end]"],
    ),
    "opens a thought": (template("[{{ m.role }}]{{ m.content }}[end]", "[assistant][think]"), ["é[end]"] * 2),
    "opens a thought that a reply closes": (
        template("[{{ m.role }}]{{ '</think>' if m.role == 'assistant' }}{{ m.content }}[end]", "[assistant]<think>"),
        ["</think>é[end]"] * 2,
    ),
    "has no end mark": (template("[{{ m.role }}]{{ m.content }}"), ["é[user]", "é"]),
    "ends the last turn otherwise": (
        template(f"[{{{{ m.role }}}}]{{{{ m.content }}}}{{{{ '<|return|>' if {IS_LAST_REPLY} else '<|end|>' }}}}"),
        ["é<|end|>", "é<|return|>"],
    ),
    "moves a preamble to the last question": (
        template("[{{ m.role }}]{{ 'Note' if m.role == 'user' and loop.revindex < 3 }}{{ m.content }}[end]"),
        ["é[end]"] * 2,
    ),
    "always prompts": (template("[role]{{ m.role }}:{{ m.content }}[end]", "") + "[role]assistant:", ["é[end]"] * 2),
    "reads only parts": (template("[{{ m.role }}]{{ m.content[0].text }}[end]"), ["é[end]"] * 2),
}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("question", ["why", "é", ""])
def test_the_replies_are_learned_from_a_template_that(style, question):
    jinja, wanted = STYLES[style]
    row = sheaf.Dataset({"m": [turns(question, "é", question, "é")]}).chat("m", BYTES, template=jinja)[0]
    assert learned_spans(BYTES, row["labels"]) == wanted


@pytest.mark.parametrize("name", ["gemma4", "diffusion_gemma"])
@pytest.mark.parametrize("later", [0, 1, 3])
def test_text_that_is_written_after_the_results_of_its_calls_is_learned(name, later):
    jinja = (files(pytest.importorskip("trl")) / "chat_templates" / f"{name}.jinja").read_text()
    call = {"type": "function", "function": {"name": "w", "arguments": {"n": 2}}}
    reply = {"role": "assistant", "content": " Let me\nsee", "tool_calls": [call, call]}
    results = [{"role": "tool", "name": "w", "content": text} for text in ["RESULT1", "RESULT2"]]
    chat = [*turns("QUESTION"), reply, *results, *turns("", "Let it be", "QUESTION", "Yes")[1:][:later]]

    def learned():
        row = sheaf.Dataset({"m": [chat]}).chat("m", BYTES, template=jinja, empty="keep")[0]
        return "".join(learned_spans(BYTES, row["labels"]))

    calls = "<|tool_call>call:w{n:2}<tool_call|>" * 2 + "<|tool_response>"
    others = "Let it be<turn|>\n" * (later > 0) + "Yes<turn|>\n" * (later > 1)
    # This one leaves the turn open, and has the next reply write a header that no prompt does.
    ending, header = ("", "<|turn>model\n") if later and name == "diffusion_gemma" else ("<turn|>\n", "")
    assert learned() == f"{calls}Let me\nsee{ending}{header}{others}"
    reply["weight"] = 0
    assert learned() == header + others


def test_a_template_that_needs_an_unnamed_end_token_is_rejected():
    data, jinja = sheaf.Dataset({"m": [turns("a", "b")]}), template("[{{ m.role }}]{{ m.content }}{{ eos_token }}")
    with pytest.raises(ValueError, match=r"variables=\{'eos_token'"):
        data.chat("m", BYTES, template=jinja)
    row = data.chat("m", BYTES, template=jinja, variables={"eos_token": "!"})[0]
    assert learned_spans(BYTES, row["labels"]) == ["b!"]


@pytest.mark.parametrize(
    "jinja",
    [
        "{% set a, b = 1, [2] %}{{ a }}{{ b + [3] }}{{ [(1, 2), ()][0] }}{{ {'a': [1]}.a * 2 }}",
        "{% for a, (b, c) in [(1, (2, 3))] %}{{ a ~ b ~ c }}{% endfor %}",
        "{% with a = [1], b = (2,) %}{{ b }}{% endwith %}",
        "{% set n = namespace(x=[], y='é') -%} {% set n.x = n.x + messages[:1] -%}"
        " {{ n.x | map(attribute='role') | list }}",
        "{% macro f(a=[1]) %}{{ a | sum + 1 }}{% endmacro %}{{ f() }}{{ dict(a=1).a }}",
        "{{ '{:>4}'.format(-(1 + 2) * 3) }}",
    ],
)
def test_the_bounds_change_no_result(jinja):
    chat = turns("a")
    ids = sheaf.Dataset({"m": [chat]}).chat("m", BYTES, template=jinja, labels="all")[0]["input_ids"]
    assert BYTES.decode(ids.tolist()) == BYTES.apply_chat_template(chat, chat_template=jinja, tokenize=False)


def repeated(statement, times, start="[1]"):
    return f"{{% set n = namespace(x={start}) %}}{{% for _ in range({times}) %}}{statement}{{% endfor %}}{{{{ n.x }}}}"


EXCESSIVE = [
    "{% set n = namespace() %}{% set n.own = n %}{{ n }}",
    "{% set n = namespace() %}{% set n.own = [n] %}{{ n }}",
    repeated("{% set n.x = [n.x] %}", 90_000),
    repeated("{% set n.x = namespace(x=n.x) %}", 90_000),
    repeated("{% set n.x = n.x + n.x %}", 50),
    repeated("{% set n.x = n.x + n.x %}", 50, start="'a'"),
    repeated("{% set n.x = {'a': n.x, 'b': n.x} %}", 50),
    "{% macro f(x) %}{{ f(x + x) }}{% endmacro %}{{ f([1] * 100000) }}",
    "{{ " + "1 + " * 200_000 + "1 }}",
    "{{ " + "not " * 100_000 + "1 }}",
    "{% if a %}" + "{% elif a %}" * 50_000 + "{% endif %}",
    "{% if true %}" * 10_000,
    "{{ '{:>9999999999}'.format(1) }}",
    "{{ '%9999999999d' | format(1) }}",
    "{{ ('a' * 999999).replace('a', 'a' * 999999) }}",
    "{{ ('a' * 999999).join(range(99999) | map('string')) }}",
]
EACH_IS_REJECTED = """
import sys, sheaf
data = sheaf.Dataset({"m": [[{"role": "user", "content": "a"}]]})
for jinja in sys.stdin:
    try:
        data.chat("m", sys.argv[1], template=jinja, labels="all")[0]
    except sheaf.SheafError as error:
        print("the chat template" in str(error), flush=True)
"""


def test_no_template_crashes_the_process():
    command = [sys.executable, "-c", EACH_IS_REJECTED, TOKENIZER]
    ended = subprocess.run(command, input="\n".join(EXCESSIVE), capture_output=True, text=True, check=False)
    assert (ended.stdout.split(), ended.stderr) == (["True"] * len(EXCESSIVE), "")
