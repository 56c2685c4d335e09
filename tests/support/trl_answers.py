"""What TRL's own trainers make of raw rows."""

import copy
import json
import os
from types import SimpleNamespace

import sheaf
import trl
from accelerate import PartialState
from huggingface_hub import constants
from text_samples import columns_of

# TRL's trainers report their use to the Hub.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
constants.HF_HUB_DISABLE_TELEMETRY = True

PREFERENCE_IDS = ("prompt_ids", "chosen_ids", "rejected_ids")


class Rows(list):
    """What TRL's preparation uses of a `datasets.Dataset`, which would hash the tokenizer at each step."""

    column_names = None

    def map(self, function, fn_kwargs=None, **_):
        return Rows(row | function(row, **fn_kwargs or {}) for row in copy.deepcopy(self))

    def filter(self, keeps, **_):
        return Rows(filter(keeps, self))


def _prepared(trainer, rows, tokenizer, *more, max_length=None, assistant_only_loss=False):
    PartialState(cpu=True)
    settings = SimpleNamespace(
        max_length=max_length,
        truncation_mode="keep_start",
        assistant_only_loss=assistant_only_loss,
        dataset_text_field="text",
        shuffle_dataset=False,
    )
    own = SimpleNamespace(_tokenizer=tokenizer, chat_template=None, completion_only_loss=True)
    return trainer._prepare_dataset(own, Rows(rows), tokenizer, settings, *more, "train")


def for_sft(rows, tokenizer, **settings):
    prepared = _prepared(trl.SFTTrainer, rows, tokenizer, False, None, **settings)
    return {name: [row[name] for row in prepared] for name in ("input_ids", "labels")}


def for_dpo(rows, tokenizer, **settings):
    prepared = _prepared(trl.DPOTrainer, rows, tokenizer, **settings)
    return {name: [row[name] for row in prepared] for name in PREFERENCE_IDS}


def from_file(folder, rows):
    file = folder / f"{len(list(folder.iterdir()))}.jsonl"
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return sheaf.Dataset(file)


def completions_of(chats, **more):
    """Each chat that ends in a reply, as a prompt and its completion."""
    return [{"prompt": chat[:-1], "completion": chat[-1:], **more} for chat in chats if chat[-1]["role"] == "assistant"]


def preferences_of(completions):
    def worse(completion):
        if isinstance(completion, str):
            return "No."
        has_parts = isinstance(completion[-1]["content"], list)
        return [{"role": "assistant", "content": [{"type": "text", "text": "No."}] if has_parts else "No."}]

    others = [{name: value for name, value in row.items() if name != "completion"} for row in completions]
    pairs = zip(others, (row["completion"] for row in completions), strict=True)
    return [row | {"chosen": completion, "rejected": worse(completion)} for row, completion in pairs]


def without_prompts(preferences):
    return [{name: row["prompt"] + row[name] for name in ("chosen", "rejected")} for row in preferences]


def assert_prepared_as_in_trl(folder, completions, tokenizer, source=None):
    """Holds prompts with completions, and preferences made of them, against TRL. `source` is what sheaf opens."""
    source, data = source or tokenizer, from_file(folder, completions)
    if isinstance(completions[0]["prompt"], str):
        ours = data.tokenize(["prompt", "completion"], source, labels="last", append="eos")
    else:
        ours = data.chat(["prompt", "completion"], source)
    assert columns_of(ours) == for_sft(completions, tokenizer)
    preferences = preferences_of(completions)
    for rows in (preferences, without_prompts(preferences)):
        assert columns_of(from_file(folder, rows).preferences(source)) == for_dpo(rows, tokenizer)
