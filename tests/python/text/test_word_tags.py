"""`tokenize` of lists: words with their tags, and several texts in a row."""

import pickle

import pyarrow as pa
import pytest
import sheaf
import transformers
from text_samples import PIECES, TOKENIZER, aligned_by_word_ids, columns_of
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

WORDS = [["The", "cat", "eats", "unbelievable", "fish"], [], ["\u200b", "", "New York", "cats"], PIECES]
TAGS = [[at % 5 for at in range(len(words))] for words in WORDS]


def wordpiece():
    entries = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "the", "cat", "eat", "##s", "un", "##believ", "##able", "new"]
    core = Tokenizer(models.WordPiece({entry: at for at, entry in enumerate(entries)}, unk_token="[UNK]"))
    core.normalizer, core.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    core.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]")


def byte_level():
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
    tokenizer.backend_tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    return tokenizer


@pytest.mark.filterwarnings("ignore:.*were truncated to max_length")
@pytest.mark.parametrize("max_length", [None, 6])
@pytest.mark.parametrize("make", [wordpiece, byte_level])
def test_each_tag_is_on_its_words_first_token(make, max_length):
    tokenizer = make()
    data = sheaf.Dataset({"words": WORDS, "tags": TAGS}).tokenize(
        "words", tokenizer, align="tags", max_length=max_length
    )
    assert columns_of(data) == aligned_by_word_ids(tokenizer, WORDS, TAGS, max_length)


def test_batches_are_those_of_transformers_collator():
    tokenizer = wordpiece()
    rows = pa.table(aligned_by_word_ids(tokenizer, WORDS, TAGS)).to_pylist()
    wanted = transformers.DataCollatorForTokenClassification(tokenizer)(rows)
    data = sheaf.Dataset({"words": WORDS, "labels": TAGS}).tokenize("words", tokenizer, align="labels")
    (batch,) = sheaf.transformers.Loader(data, len(WORDS))
    assert {key: own.tolist() for key, own in batch.items()} == {key: own.tolist() for key, own in wanted.items()}


def test_tags_that_are_text_get_codes_and_serving_needs_none():
    tokenizer, rows = wordpiece(), {"words": [["the", "cats"], ["eat"]], "tags": [["O", "ANIMAL"], [None]]}
    data = sheaf.Dataset(rows).tokenize("words", tokenizer, align="tags")
    assert data.vocabulary["labels"].values == ["ANIMAL", "O"]
    assert columns_of(data)["labels"] == [[-100, 1, 0, -100, -100], [-100] * 3]
    assert columns_of(pickle.loads(pickle.dumps(data))) == columns_of(data)
    assert all(part.vocabulary == data.vocabulary for part in data.split(0.5))
    prepare = sheaf.Preparation.from_json(data.preparation.to_json())
    assert columns_of(prepare(rows)) == columns_of(data)
    assert columns_of(prepare({"words": rows["words"]})) == {"input_ids": columns_of(data)["input_ids"]}


def test_tags_of_another_count_than_the_words_are_an_error_with_file_and_row(tmp_path):
    file = tmp_path / "tagged.jsonl"
    file.write_text('{"words": ["a"], "tags": [1]}\n{"words": ["a", "b"], "tags": [1]}\n')
    with pytest.raises(ValueError, match="2 words, and this list has 1") as raised:
        sheaf.Dataset(file).tokenize("words", TOKENIZER, align="tags")[:]
    assert (raised.value.file, raised.value.column, raised.value.row) == (str(file), "tags", 1)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"words": ["a b"], "tags": [[1, 2]]}, "expected a list of words"),
        ({"words": [["a"]], "tags": [[0.5]]}, "expected a list of tags"),
        ({"words": [["a", None]], "tags": [[1, 2]]}, "item 1 of the list is null"),
        ({"words": [["a"], None], "tags": [[1], None]}, "words is not null"),
        ({"words": [["a"]], "tags": [[2**40]]}, "does not fit in int32"),
    ],
)
def test_other_columns_are_rejected(rows, message):
    with pytest.raises(sheaf.SheafError, match=message):
        sheaf.Dataset(rows).tokenize("words", TOKENIZER, align="tags")[:]


def test_a_list_of_texts_gives_a_list_of_lists():
    tokenizer, endings = wordpiece(), [["eats", "the cats eat"], [], ["new"]]
    data = sheaf.Dataset({"start": ["the cat", "a", "un"], "endings": endings})
    alone = data.tokenize("endings", tokenizer)
    assert columns_of(alone)["input_ids"] == [[tokenizer(text)["input_ids"] for text in texts] for texts in endings]
    assert alone[:]["input_ids"][2].tolist() == [[1, 11, 2, 3, 3, 3], [3] * 6]
    paired = columns_of(data.tokenize(["start", "endings"], tokenizer))["input_ids"]
    assert paired[0] == tokenizer(["the cat"] * 2, endings[0])["input_ids"]
