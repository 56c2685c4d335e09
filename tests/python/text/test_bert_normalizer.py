"""BERT's tokenizers, whose normaliser takes a shortcut for ASCII, give the ids that `tokenizers` gives."""

import pytest
import sheaf
from text_samples import awkward_texts, columns_of
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

# Normalising makes or lengthens an added token in some, and reorders marks across a control character in the last.
TRICKY = ["<S>", "[MA\x01SK]", "[mask] [MASK][MASK]A", "<s>X", "[MÄSK]", "ΣΑΣ Σ", "a\u0301\x01\u0323b"]


@pytest.mark.parametrize("lowercase", [True, False])
@pytest.mark.parametrize("clean_text", [True, False])
def test_the_ids_are_those_of_tokenizers(lowercase, clean_text):
    texts = [*TRICKY, *awkward_texts(300)]
    normalizer = normalizers.BertNormalizer(clean_text, lowercase=lowercase)
    letters = sorted({*"".join(texts), *normalizer.normalize_str("".join(texts))})
    entries = ["<unk>", *letters, *(f"##{letter}" for letter in letters)]
    tokenizer = Tokenizer(models.WordPiece({entry: at for at, entry in enumerate(entries)}, unk_token="<unk>"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens(["[MASK]", "<s>", "<s>x"])
    found = columns_of(sheaf.Dataset({"text": texts}).tokenize("text", tokenizer))["input_ids"]
    assert found == [one.ids for one in tokenizer.encode_batch(texts)]
