"""The values that a column's codes stand for."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, Literal

from sheaf.errors import SheafTypeError, SheafValueError

Word = str | int


def whole_number(value: Any, name: str, least: int, most: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise SheafTypeError(f"{name} is an integer, found {value!r}")
    if not least <= operator.index(value) <= most:
        raise SheafValueError(f"{name} is from {least} to {most}, found {value}")
    return operator.index(value)


class Vocabulary(Sequence[Word]):
    """Strings or integers, in the order of their codes, which count from `reserved`.

    `"auto"` stands for the sorted distinct values of the rows kept. Any other value gets the code `unknown`, or is an
    error. A vocabulary is a sequence of its values, and equals a list of them.
    """

    def __init__(
        self, values: Iterable[Word] | Literal["auto"] = "auto", reserved: int = 0, unknown: int | None = None
    ) -> None:
        self.values: list[Word] | Literal["auto"]
        if isinstance(values, str) and values == "auto":
            self.values = "auto"
        elif isinstance(values, str):
            raise SheafValueError(f"a vocabulary is 'auto' or a list of values, found {values!r}")
        elif isinstance(values, bytes | Set | Mapping) or not isinstance(values, Iterable):
            raise SheafTypeError(
                f"a vocabulary lists its values in the order of their codes, found {type(values).__name__}"
            )
        else:
            self.values = [_word(value) for value in values]
        self.reserved = whole_number(reserved, "reserved", 0, 2**32 - 1)
        self.unknown = None if unknown is None else whole_number(unknown, "unknown", -(2**63), 2**63 - 1)

    def _known(self) -> list[Word]:
        if isinstance(self.values, str):
            raise SheafTypeError("an 'auto' vocabulary has no values of its own; a dataset's `vocabulary` has them")
        return self.values

    def __len__(self) -> int:
        return len(self._known())

    def __bool__(self) -> bool:
        return bool(self.values)

    def __iter__(self) -> Iterator[Word]:
        return iter(self._known())

    def __getitem__(self, index: Any) -> Any:
        return self._known()[index]

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Vocabulary):
            return vars(self) == vars(other)
        return self.values == list(other) if isinstance(other, list | tuple) else NotImplemented

    def __repr__(self) -> str:
        return f"Vocabulary({self.values!r}, reserved={self.reserved}, unknown={self.unknown})"


def _word(value: Any) -> Word:
    if isinstance(value, str):
        return str(value)
    return whole_number(value, "a vocabulary's value that is not a string", -(2**63), 2**64 - 1)
