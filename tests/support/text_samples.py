"""Awkward texts and chats, and the answers that Python's own libraries give for them."""

import itertools
import random

import pyarrow as pa
from paths import DATA
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

TOKENIZER = DATA / "tokenizer"
PIECES = [
    *["the", "cat", "Hello", "WORLD", "don't", "I'LL", "un", "believ", "able", "naïve", "e\u0301", "İ", "ß", "ﬁ"],
    *[" ", " ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\t", "\u00a0", "\u2003", "\u3000", "\u200b", "\ufeff", "▁"],
    *["1", "23", "4567", "3.14", "²", "½", "٣", ".", ",", "!?", "...", "(", "_", "--", "'", '"', "<", "\\", "##"],
    *["😀", "👩\u200d👩\u200d👧", "🇩🇪", "日本語", "中", "한국어", "ภาษาไทย", "привет", "مرحبا", "हिन्दी", "\U000e0041"],
    *["\x00", "\x04", "\x1c", "\x7f", "\x85", "\ufffd", "\U0010ffff", "\U00040000"],
    *["<|endoftext|>", "<|im_end|>", "<s>", "</s>", "<unk>", "<mask>", "[CLS]", "[MASK]", "<extra_id_0>"],
]


def awkward_texts(count, seed=0):
    rng = random.Random(seed)
    return ["", *PIECES, *("".join(rng.choices(PIECES, k=rng.randint(2, 24))) for _ in range(count))]


def turns(*texts, system=None):
    said = [{"role": ["user", "assistant"][at % 2], "content": text} for at, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *said] if system else said


CHATS = [
    turns("What does the cat eat?", "The cat eats fish."),
    turns("Hi 😀", "日本語 👩\u200d👩\u200d👧", "and   12 more?", "Yes:\n    1. naïve", system="Be <brief> & kind."),
    turns("", "", " spaces ", "\n lead and trail \x1c"),
    turns("a", "b", "ends with the user"),
    turns("long " * 2000, "answer " * 2000),
]
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": 'It\'s <warm> & "dry" in Zürich',
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string", "description": "Where"}},
            "required": ["city"],
        },
    },
}
CALL = {"id": "call00001", "type": "function", "function": {"name": "weather", "arguments": {"city": "Zürich"}}}
TOOL_CHAT = [
    {"role": "user", "content": "Is it warm?"},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "name": "weather", "tool_call_id": "call00001", "content": "21 °C"},
    {"role": "assistant", "content": "It is."},
]


def byte_tokenizer(**settings):
    """One token a byte, so that ids decode to just the text that was rendered."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({char: at for at, char in enumerate(alphabet)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=core, clean_up_tokenization_spaces=False, **settings)


def learned_spans(tokenizer, labels):
    runs = itertools.groupby(map(int, labels), lambda label: label != -100)
    return [tokenizer.decode(list(run)) for is_learned, run in runs if is_learned]


def columns_of(data):
    return pa.table(data).to_pydict()


def marked_by_tags(tokenizer, messages, **options):
    """The ids and labels that transformers gives for a template with generation tags."""
    found = tokenizer.apply_chat_template(messages, return_assistant_tokens_mask=True, **options)
    ids, mask = found["input_ids"], found["assistant_masks"]
    return ids, [token if is_learned else -100 for token, is_learned in zip(ids, mask, strict=True)]


def marked_by_prefixes(tokenizer, messages, **options):
    """The same for a template without them: the tokens that overlap what each reply adds to its prompt."""

    def render(count, prompt):
        return tokenizer.apply_chat_template(messages[:count], tokenize=False, add_generation_prompt=prompt, **options)

    replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    spans = [(len(render(at, True)), len(render(at + 1, False))) for at in replies]
    found = tokenizer(render(len(messages), False), add_special_tokens=False, return_offsets_mapping=True)
    ids = found["input_ids"]
    assert ids == tokenizer.apply_chat_template(messages, **options)["input_ids"]
    learned = [any(start < to and end > since for since, to in spans) for start, end in found["offset_mapping"]]
    return ids, [token if is_learned else -100 for token, is_learned in zip(ids, learned, strict=True)]


def aligned_by_word_ids(tokenizer, words, tags, max_length=None):
    """The ids and labels that transformers' guide to token classification makes."""
    found = tokenizer(words, is_split_into_words=True, truncation=max_length is not None, max_length=max_length)
    labels = []
    for row, own in enumerate(tags):
        places = found.word_ids(row)
        pairs = zip(places, [None, *places], strict=False)
        labels.append([-100 if word in (None, before) else own[word] for word, before in pairs])
    return {"input_ids": found["input_ids"], "labels": labels}
