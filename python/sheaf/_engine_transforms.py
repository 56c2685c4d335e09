"""The built-in transforms, which run on the loader's threads without the GIL."""

from dataclasses import KW_ONLY, dataclass

from sheaf import _native, _reprs
from sheaf._text import Tokenizer, core_tokenizer
from sheaf._types import ColumnPath


@dataclass(frozen=True, repr=False)
class MaskTokens:
    """A loader `transform` for masked language modeling. It masks different tokens in each epoch.

    Of the selected tokens, 80% become the mask token, 10% become a random token and 10% are unchanged. `labels` has the
    original ids of the selected tokens, and -100 elsewhere. Special tokens and padding are never selected.

    Args:
        column: The column of token ids.
        rate: The probability that a token is selected.
        tokenizer: The tokenizer, in any form that `tokenize` accepts. Needed only if `tokenize` did not create the ids.
        mask_id: The id of the mask token, for a tokenizer that has none.

    Examples:
        >>> notes = sheaf.Dataset("data/notes.jsonl").tokenize("text", "data/tokenizer")
        >>> batch = next(iter(sheaf.Loader(notes, 32, transform=sheaf.MaskTokens(mask_id=1))))
        >>> batch["labels"].shape == batch["input_ids"].shape
        True
    """

    column: ColumnPath = "input_ids"
    rate: float = 0.15
    _: KW_ONLY
    tokenizer: Tokenizer | None = None
    mask_id: int | None = None

    def __post_init__(self) -> None:
        vars(self)["_tokenizer"] = None if self.tokenizer is None else core_tokenizer(self.tokenizer)
        _native.check_transform(self)

    def __repr__(self) -> str:
        name = getattr(self.tokenizer, "name_or_path", self.tokenizer)
        shown = _native.without_secrets(name) if isinstance(name, str) else name and _reprs.Text(type(name).__name__)
        options = {"column": self.column, "rate": self.rate, "tokenizer": shown, "mask_id": self.mask_id}
        return _reprs.call("MaskTokens", options=options, defaults=vars(MaskTokens))


@dataclass(frozen=True, repr=False)
class Negatives:
    """A loader `transform` for negative sampling. It adds `<column>_negatives`, with `count` codes per value.

    Negatives are sampled from the column's vocabulary with replacement, anew in each epoch. Reserved codes and the
    row's own codes are never sampled.

    Args:
        column: A column that has a vocabulary, or a window over such a column.
        count: The number of negatives per value, which is the size of the last axis.
        power: Codes are sampled in proportion to their counts raised to this power. 0 samples uniformly.
        exclude: A list column with the same vocabulary, such as a user's history, whose codes are excluded from that
            row's negatives.

    Examples:
        >>> clicks = sheaf.Dataset({"item": ["a", "b", "a"]}).encode("item")
        >>> (batch,) = sheaf.Loader(clicks, 3, transform=sheaf.Negatives("item", 2))
        >>> batch["item_negatives"].tolist()
        [[1, 1], [0, 0], [1, 1]]
    """

    column: ColumnPath
    count: int
    power: float = 0
    exclude: ColumnPath | None = None

    def __post_init__(self) -> None:
        _native.check_transform(self)

    def __repr__(self) -> str:
        return _reprs.of_dataclass(self)
