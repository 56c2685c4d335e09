"""The command's flags for text, and `sheaf chat`."""

import json
import subprocess
import sys

import pytest
import sheaf
from text_samples import TOKENIZER, columns_of, turns

NOTES, CHATS = TOKENIZER.parent / "notes.jsonl", TOKENIZER.parent / "chats.jsonl"


def run(*arguments):
    command = [sys.executable, "-m", "sheaf", *arguments, "--tokenizer", TOKENIZER]
    return subprocess.run(command, capture_output=True, text=True)


def test_inspect_shows_token_lengths_of_texts_and_chats():
    for source, data in [
        (NOTES, sheaf.Dataset(NOTES).tokenize("text", TOKENIZER)),
        (CHATS, sheaf.Dataset(CHATS).chat("messages", TOKENIZER)),
    ]:
        lengths = [len(ids) for ids in columns_of(data)["input_ids"]]
        (line,) = (
            line for line in run("inspect", source).stdout.splitlines() if line.startswith("Lengths of input_ids")
        )
        assert f"min {min(lengths)}," in line and line.endswith(f"max {max(lengths)}")


def test_batch_gives_the_ids_that_python_does():
    printed = run(
        "batch", NOTES, "--tokenize", "text", "--append", "0", "--into", "ids", "-b", "1", "--limit", "1", "--json"
    )
    wanted = sheaf.Dataset(NOTES).tokenize("text", TOKENIZER, append=0)[0]["input_ids"]
    assert json.loads(printed.stdout)["ids"] == [wanted.tolist()]


@pytest.mark.parametrize(
    ("flags", "options"),
    [(["--append", "eos"], {"append": "eos"}), (["--append", "!"], {"append": "!"}), (["--no-append"], {})],
)
def test_what_is_appended_has_flags(flags, options):
    printed = run("batch", NOTES, *flags, "-b", "1", "--limit", "1", "--json").stdout
    wanted = sheaf.Dataset(NOTES).tokenize("text", TOKENIZER, **options)[0]["input_ids"]
    assert json.loads(printed)["input_ids"] == [wanted.tolist()]


@pytest.mark.parametrize(("flags", "system"), [([], None), (["--no-system"], False), (["--system", "brief"], "brief")])
def test_system_prompts_and_empty_chats_have_flags(tmp_path, flags, system):
    rows = [{"messages": chat, "system": "a", "brief": "b"} for chat in (turns("asks"), turns("Who?", "The owl"))]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    printed = run("batch", tmp_path / "a.jsonl", *flags, "--empty", "drop", "-b", "2", "--json").stdout
    wanted = sheaf.Dataset(tmp_path / "a.jsonl").chat("messages", TOKENIZER, system=system, empty="keep")[1]
    assert json.loads(printed)["input_ids"] == [wanted["input_ids"].tolist()]


def test_chat_marks_what_is_learned_and_lets_no_text_steer_the_terminal(tmp_path):
    rows = [turns("first", "row"), turns("Who?", "The owl \x1b[2J😀")]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"talk": row}) + "\n" for row in rows))
    printed = run("chat", tmp_path / "a.jsonl", "--row", "1").stdout
    labels = sheaf.Dataset(tmp_path / "a.jsonl").chat("talk", TOKENIZER)[1]["labels"]
    assert printed == (
        "<|im_start|>user\nWho?<|im_end|>\n<|im_start|>assistant\n⟦The owl \\u{1b}[2J😀<|im_end|>\n⟧\n\n"
        f"{len(labels)} tokens, of which the {(labels != -100).sum()} in ⟦ ⟧ are learned\n"
    )


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["chat", NOTES], 1, "name it with --chat"),
        (["chat", CHATS, "--row", "200"], 1, "200"),
        (["chat", CHATS, "--compute", "labels=1"], 1, "a label for each"),
        (["inspect", CHATS, "--append", "0", "--empty", "drop"], 2, "cannot be used with"),
    ],
)
def test_a_mistake_names_its_cause(arguments, code, message):
    done = run(*arguments)
    assert done.returncode == code and message in done.stderr


@pytest.mark.parametrize(
    ("name", "flags", "step"),
    [
        ("answers", "--chat prompt,completion", lambda data: data.chat(["prompt", "completion"], TOKENIZER)),
        (
            "answers",
            "--role user=prompt,completion --role assistant=completion",
            lambda data: data.chat({"user": ["prompt", "completion"], "assistant": "completion"}, TOKENIZER),
        ),
        ("chats", "--labels last", lambda data: data.chat("messages", TOKENIZER, labels="last")),
        (
            "answers",
            "--tokenize prompt,completion --labels last --append eos",
            lambda data: data.tokenize(["prompt", "completion"], TOKENIZER, labels="last", append="eos"),
        ),
        ("tagged", "--tokenize words --align tags", lambda data: data.tokenize("words", TOKENIZER, align="tags")),
        (
            "preferences",
            "--preferences --chosen rejected --rejected chosen --no-system",
            lambda data: data.preferences(TOKENIZER, chosen="rejected", rejected="chosen"),
        ),
    ],
)
def test_each_form_of_the_steps_has_flags(name, flags, step):
    source = TOKENIZER.parent / f"{name}.jsonl"
    printed = json.loads(run("batch", source, *flags.split(), "-b", "1", "--limit", "1", "--json").stdout)
    for column, values in step(sheaf.Dataset(source))[0].items():
        assert printed[column] == [values.tolist()]
