"""The text steps and masked batches that a release saved give what they gave."""

import json

import numpy as np
import pytest
import sheaf
from paths import KEPT
from text_samples import columns_of
from tokenizers import Tokenizer, models, pre_tokenizers

#: Those of the saved tokenizer. Its template writes each message as its role, its content and `<end>`.
WORDS = ["<pad>", "<end>", "[MASK]", "system", "user", "assistant", *"abcdefgh"]


def chat(*texts):
    return [{"role": ["user", "assistant"][at % 2], "content": text} for at, text in enumerate(texts)]


#: For each saved preparation, a row and the words of each column that it makes. A `_` is -100.
FORMS = {
    "preferences of texts": (
        {"prompt": "a b", "chosen": " c", "rejected": " d e f g"},
        {"prompt_ids": "a b", "chosen_ids": "c <end>", "rejected_ids": "d e f"},
    ),
    "preferences of chats": (
        {"good": chat("a", "b"), "bad": chat("a", "c")},
        {"prompt_ids": "user a <end> assistant", "chosen_ids": "b <end>", "rejected_ids": "c <end>"},
    ),
    "preferences of texts as chats": (
        {"question": "a", "chosen": "b", "rejected": "c", "system": "d"},
        {"prompt_ids": "system d <end> user a <end> assistant", "chosen_ids": "b <end>", "rejected_ids": "c <end>"},
    ),
    "chat of columns": (
        {"prompt": "a", "completion": "b"},
        {"input_ids": "user a <end> assistant b <end>", "labels": "_ _ _ _ b <end>"},
    ),
    "chat of roles": (
        {"instruction": "a", "input": "b", "output": "c"},
        {"input_ids": "user a b <end> assistant c <end>", "labels": "_ _ _ _ _ c <end>"},
    ),
    "last reply": (
        {"messages": chat("a", "b", "c", "d")},
        {"input_ids": "user a <end> assistant b <end> user c <end> assistant d <end>", "labels": "_ " * 10 + "d <end>"},
    ),
    "completion": ({"prompt": "a b", "completion": " c"}, {"input_ids": "a b c <end>", "labels": "_ _ c <end>"}),
    # The tags are X, Y and Z, so Y has the code of `<end>`.
    "tags": ({"words": ["a b", "c"], "tags": ["Y", None]}, {"input_ids": "a b c", "labels": "<end> _ _"}),
}
PREPARATIONS = json.loads((KEPT / "preparations-v1-text.json").read_text())


@pytest.mark.filterwarnings("ignore:.*were truncated")
@pytest.mark.parametrize("form", FORMS)
def test_a_saved_text_step_serves(form):
    row, wanted = FORMS[form]
    found = columns_of(sheaf.Preparation.from_json(PREPARATIONS[form])([row]))
    assert found == {
        name: [[-100 if word == "_" else WORDS.index(word) for word in words.split()]] for name, words in wanted.items()
    }


def word_tokenizer():
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "<pad>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(WORDS[:3])
    return tokenizer


def masked_loader(folder):
    np.resize(np.array([6, 7, 8, 1, 9, 10, 11, 12, 13, 1, 7], "uint16"), 66).tofile(folder / "ids.bin")
    formats = "tokens:uint16,block=8", "tokens:uint16,end=1"
    data = sheaf.mix([sheaf.Dataset(folder / "ids.bin", format=format) for format in formats], [2, 1], by="input_ids")
    return sheaf.Loader(
        data, 4, shuffle=True, seed=11, transform=sheaf.MaskTokens(rate=0.5, tokenizer=word_tokenizer())
    )


def test_a_saved_state_resumes_with_the_same_masks(tmp_path):
    fixture, loader = json.loads((KEPT / "state-v2-masked.json").read_text()), masked_loader(tmp_path)
    loader.load_state_dict(fixture["state"])
    assert [[batch[name].tolist() for name in ("input_ids", "labels")] for batch in loader] == fixture["batches"]
