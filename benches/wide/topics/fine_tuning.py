"""Prompts with completions, tagged words and preferences."""

import json
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import sheaf
import tokenizers
import transformers
from baselines import shuffled
from harness import Race, row, written
from made_up import sentences
from summaries import any_order

from topics.text import chat_tokenizer, lists_of, wordpiece


@written("answers.parquet")
def answers(path, rng):
    pq.write_table(pa.table({"prompt": sentences(rng, 3000, 10, 60), "completion": sentences(rng, 3000, 10, 60)}), path)


@written("tagged.parquet")
def tagged(path, rng):
    words = [text.split() for text in sentences(rng, 5000, 5, 30).to_pylist()]
    pq.write_table(pa.table({"words": words, "tags": [rng.integers(9, size=len(own)) for own in words]}), path)


@written("preferences.jsonl")
def preferred(path, rng):
    texts = iter(sentences(rng, 3000, 10, 60).to_pylist())
    roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
    with open(path, "w") as file:
        for _ in range(1000):
            print(
                json.dumps({name: [{"role": role, "content": next(texts)}] for name, role in roles.items()}), file=file
            )


def shared_length(prompt, whole):
    if whole[: len(prompt)] == prompt:
        return len(prompt)
    return next((at for at, (one, other) in enumerate(zip(prompt, whole, strict=False)) if one != other), len(whole))


def without_padding(batches):
    return any_order(batch | {"labels": batch["labels"] * batch["labels_mask"]} for batch in batches)


def labelled(ids, labels):
    return shuffled(pa.table({"input_ids": lists_of(ids), "labels": lists_of(labels)}), 32)


@row
def prompt_and_completion(inputs):
    path, folder = answers(inputs), chat_tokenizer(inputs)

    def ids_of(tokenizer, texts):
        return [one.ids for one in tokenizer.encode_batch_fast(texts.to_list())]

    def theirs():
        tokenizer, rows = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json"), pl.read_parquet(path)
        wholes = ids_of(tokenizer, rows["prompt"] + rows["completion"] + "<|end|>")
        starts = map(shared_length, ids_of(tokenizer, rows["prompt"]), wholes)
        return labelled(wholes, [[-100] * start + ids[start:] for start, ids in zip(starts, wholes, strict=True)])

    def ours():
        data = sheaf.Dataset(path).tokenize(["prompt", "completion"], folder, labels="last", append="eos")
        return sheaf.Loader(data, 32, shuffle=True)

    return Race(ours, theirs, without_padding)


@row
def tagged_words(inputs):
    path, file = tagged(inputs), wordpiece(inputs)

    def aligned(words, tags):
        return [-100 if at in (None, before) else tags[at] for at, before in zip(words, [None, *words], strict=False)]

    def theirs():
        rows = pl.read_parquet(path)
        encoded = tokenizers.Tokenizer.from_file(file).encode_batch(rows["words"].to_list(), is_pretokenized=True)
        labels = map(aligned, (one.word_ids for one in encoded), rows["tags"].to_list())
        return labelled([one.ids for one in encoded], list(labels))

    def ours():
        return sheaf.Loader(sheaf.Dataset(path).tokenize("words", file, align="tags"), 32, shuffle=True)

    return Race(ours, theirs, without_padding)


@row
def preferences(inputs):
    path, folder = preferred(inputs), chat_tokenizer(inputs)

    def theirs():
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
        rows = [json.loads(line) for line in Path(path).read_text().splitlines()]

        def ids_of(chats, **options):
            return tokenizer.apply_chat_template(chats, return_dict=False, **options)

        prompts = ids_of([own["prompt"] for own in rows], add_generation_prompt=True)
        wholes = {name: ids_of([own["prompt"] + own[name] for own in rows]) for name in ("chosen", "rejected")}
        starts = list(map(min, *(map(shared_length, prompts, own) for own in wholes.values())))
        made = {"prompt_ids": [ids[:start] for ids, start in zip(prompts, starts, strict=True)]}
        for name, own in wholes.items():
            made[f"{name}_ids"] = [ids[start:] for ids, start in zip(own, starts, strict=True)]
        return shuffled(pa.table({name: lists_of(ids) for name, ids in made.items()}), 16)

    return Race(lambda: sheaf.Loader(sheaf.Dataset(path).preferences(folder), 16, shuffle=True), theirs)
