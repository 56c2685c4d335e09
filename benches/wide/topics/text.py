"""Tokenising and chats."""

import json
import os
from pathlib import Path

import numpy as np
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


@written("wordpiece.json")
def wordpiece(path, rng):
    tokenizer = tokenizers.BertWordPieceTokenizer()
    tokenizer.train_from_iterator(sentences(rng, 3000, 50, 100).to_pylist(), 12_000, show_progress=False)
    ends = [(token, tokenizer.token_to_id(token)) for token in ("[CLS]", "[SEP]")]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="[CLS] $A [SEP]", pair="[CLS] $A [SEP] $B:1 [SEP]:1", special_tokens=ends
    )
    tokenizer.save(path)


@written("pairs.parquet")
def pairs(path, rng):
    pq.write_table(pa.table({"a": sentences(rng, 5000, 3, 14), "b": sentences(rng, 5000, 5, 24)}), path)


def lists_of(rows):
    return pa.array(rows, pa.list_(pa.int32()))


@row
def tokenize_sentences(inputs):
    path, file = pairs(inputs), wordpiece(inputs)

    def theirs():
        encoded = tokenizers.Tokenizer.from_file(file).encode_batch_fast(pl.read_parquet(path)["b"].to_list())
        return shuffled(pa.table({"input_ids": lists_of([one.ids for one in encoded])}), 32)

    return Race(lambda: sheaf.Loader(sheaf.Dataset(path, columns=["b"]).tokenize("b", file), 32, shuffle=True), theirs)


@row
def tokenize_pairs(inputs):
    path, file = pairs(inputs), wordpiece(inputs)

    def theirs():
        tokenizer = tokenizers.Tokenizer.from_file(file)
        tokenizer.enable_truncation(128)
        encoded = tokenizer.encode_batch_fast(pl.read_parquet(path).rows())
        ids, types = lists_of([one.ids for one in encoded]), lists_of([one.type_ids for one in encoded])
        return shuffled(pa.table({"input_ids": ids, "token_type_ids": types}), 32)

    def ours():
        return sheaf.Loader(sheaf.Dataset(path).tokenize(["a", "b"], file, max_length=128), 32, shuffle=True)

    return Race(ours, theirs)


TEMPLATE = (
    "{% for message in messages %}{{ '<|start|>' + message.role + '\\n' }}{% if message.role == 'assistant' %}"
    "{% generation %}{{ message.content + '<|end|>\\n' }}{% endgeneration %}"
    "{% else %}{{ message.content + '<|end|>\\n' }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|start|>assistant\\n' }}{% endif %}"
)


@written("chat_tokenizer")
def chat_tokenizer(path, rng):
    os.mkdir(path)
    tokenizer, texts = tokenizers.ByteLevelBPETokenizer(), sentences(rng, 3000, 50, 100).to_pylist()
    tokenizer.train_from_iterator(texts, 12_000, show_progress=False, special_tokens=["<|start|>", "<|end|>"])
    tokenizer.save(f"{path}/tokenizer.json")
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|end|>", "chat_template": TEMPLATE}
    Path(path, "tokenizer_config.json").write_text(json.dumps(config))


@written("chats.jsonl")
def chats(path, rng):
    texts = iter(sentences(rng, 6000, 5, 40).to_pylist())
    with open(path, "w") as file:
        for turns in rng.integers(1, 7, 500):
            messages = [{"role": role, "content": next(texts)} for role in ["user", "assistant"] * turns]
            print(json.dumps({"messages": messages}), file=file)


@row
def chat(inputs):
    path, folder = chats(inputs), chat_tokenizer(inputs)

    def theirs():
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
        talks = [json.loads(line)["messages"] for line in Path(path).read_text().splitlines()]
        made = tokenizer.apply_chat_template(talks, return_dict=True, return_assistant_tokens_mask=True)
        ids = lists_of(made["input_ids"])
        labels = np.where(lists_of(made["assistant_masks"]).values, ids.values, -100)
        return shuffled(pa.table({"input_ids": ids, "labels": pa.ListArray.from_arrays(ids.offsets, labels)}), 16)

    def summary(batches):
        return any_order(batch | {"labels": batch["labels"] * batch["labels_mask"]} for batch in batches)

    return Race(lambda: sheaf.Loader(sheaf.Dataset(path).chat("messages", folder), 16, shuffle=True), theirs, summary)
