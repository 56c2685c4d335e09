"""The transforms that run in the engine, without the GIL."""

from dataclasses import KW_ONLY, dataclass

from sheaf import _native, _reprs
from sheaf._text import Tokenizer, _core_tokenizer
from sheaf._types import ColumnPath


@dataclass(frozen=True, repr=False)
class MaskTokens:
    """A loader's `transform` that chooses tokens for a masked language model, afresh in each epoch.

    Of those chosen, 80% become the mask token, 10% a random token and 10% stay. `labels` has their ids, and -100
    elsewhere. Special tokens and padding are never chosen.

    Args:
        column: The ids.
        rate: The chance that a token is chosen.
        tokenizer: The tokenizer of ids that `tokenize` did not make, in any form that `tokenize` takes.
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
        vars(self)["_tokenizer"] = None if self.tokenizer is None else _core_tokenizer(self.tokenizer)
        _native.check_transform(self)

    def __repr__(self) -> str:
        name = getattr(self.tokenizer, "name_or_path", self.tokenizer)
        shown = _native.without_secrets(name) if isinstance(name, str) else name and _reprs.Text(type(name).__name__)
        options = {"column": self.column, "rate": self.rate, "tokenizer": shown, "mask_id": self.mask_id}
        return _reprs.call("MaskTokens", options=options, defaults=vars(MaskTokens))


@dataclass(frozen=True, repr=False)
class Negatives:
    """A loader's `transform` that adds `<column>_negatives`: for each value, `count` other codes of its vocabulary.

    They are drawn with replacement, afresh in each epoch. None is a reserved code, or one that the row has.

    Args:
        column: A column that has a vocabulary, or a window of one.
        count: The size of the last axis.
        power: Codes are drawn in proportion to their counts to this power. With 0 all are equally likely.
        exclude: A list with the same vocabulary, such as a user's history, whose codes are not drawn for that row.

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
