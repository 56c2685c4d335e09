"""Vocabularies, which map categorical values to integer codes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Literal, Self, TypeAlias, overload

from sheaf import _native, _reprs
from sheaf._arguments import whole_number
from sheaf._types import Tree
from sheaf.errors import SheafTypeError, SheafValueError

Word: TypeAlias = str | int
#: Lists with the same nesting as the input.
Nested: TypeAlias = list[Tree]

_MAX_SHOWN = 20


class _Values(list[Word]):
    """A vocabulary's values. Caches the native copy and its lookup index until the list is modified."""

    core: _native.CoreWords | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return list, (list(self),)


def _dropping_core(name: str) -> Callable[..., object]:
    def change(self: _Values, /, *args: object, **kwargs: object) -> object:
        self.core = None
        return getattr(list, name)(self, *args, **kwargs)

    return change


for _name in ("append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"):
    setattr(_Values, _name, _dropping_core(_name))
for _name in ("__delitem__", "__iadd__", "__imul__", "__setitem__"):
    setattr(_Values, _name, _dropping_core(_name))


class Vocabulary(Sequence[Word]):
    """Maps categorical strings or integers to codes. It is a sequence of its values, and equals a list of them.

    Args:
        values: The values in code order, or `"auto"` for the sorted distinct values of the dataset's rows.
        reserved: The number of codes reserved at the start, which is also the code of the first value.
        unknown: The code for nulls and, without `buckets`, for out-of-vocabulary values. With None, nulls stay null
            and an out-of-vocabulary value is an error.
        min_count: With `"auto"`, keeps only the values that occur at least this many times.
        max_size: With `"auto"`, keeps only this many of the most frequent values. Ties go to the smaller value.
        buckets: Hashes out-of-vocabulary values into this many codes, which come after the codes of the values.

    Attributes:
        counts: The number of occurrences of each value, if the vocabulary was fitted on a dataset.

    Examples:
        >>> data = sheaf.Dataset({"pet": ["dog", "cat", "dog"]}, vocabulary={"pet": sheaf.Vocabulary(reserved=1)})
        >>> data[:]["pet"].tolist()
        [2, 1, 2]
        >>> data.vocabulary["pet"].decode([1, 2])
        ['cat', 'dog']
    """

    counts: list[int] | None = None
    #: A vocabulary taken from a dataset is skipped for data that lacks its column.
    _is_of_dataset = False

    def __init__(
        self,
        values: Iterable[Word] | Literal["auto"] = "auto",
        reserved: int = 0,
        unknown: int | None = None,
        min_count: int = 1,
        max_size: int | None = None,
        buckets: int = 0,
    ) -> None:
        self.values: list[Word] | Literal["auto"]
        if isinstance(values, str) and values == "auto":
            self.values = "auto"
        elif isinstance(values, str):
            raise SheafValueError(f"a vocabulary must be 'auto' or a list of values, found {values!r}")
        elif isinstance(values, bytes | Set | Mapping) or not isinstance(values, Iterable):
            raise SheafTypeError(
                f"a vocabulary must list its values in the order of their codes, found {type(values).__name__}"
            )
        else:
            self.values = _Values(map(_word, values))
        self.reserved = whole_number(reserved, "reserved", 0, 2**32 - 1)
        self.unknown = None if unknown is None else whole_number(unknown, "unknown", -(2**63), 2**63 - 1)
        self.min_count = whole_number(min_count, "min_count", 1, 2**63 - 1)
        self.max_size = None if max_size is None else whole_number(max_size, "max_size", 0, 2**32 - 1)
        self.buckets = whole_number(buckets, "buckets", 0, 2**32 - 1)

    @classmethod
    def _of(cls, attributes: Mapping[str, object]) -> Self:
        vocabulary = cls()
        vars(vocabulary).update(attributes)
        vocabulary._wrap_values()
        return vocabulary

    def __setstate__(self, attributes: Mapping[str, object]) -> None:
        vars(self).update(attributes)
        self._wrap_values()

    def _wrap_values(self) -> None:
        if type(self.values) is list:
            self.values = _Values(self.values)

    def _words(self) -> _native.CoreWords | None:
        """Returns the native values, or None for `"auto"`. Called by the native module."""
        if not isinstance(self.values, _Values):
            # A plain list assigned by the user can change without notice, so it is not cached.
            return None if isinstance(self.values, str) else _native.CoreWords(list(self.values))
        if self.values.core is None:
            self.values.core = _native.CoreWords(self.values)
        return self.values.core

    def _known(self) -> list[Word]:
        if isinstance(self.values, str):
            raise SheafTypeError("an 'auto' vocabulary has no values of its own; a dataset's `vocabulary` has them")
        return self.values

    @property
    def size(self) -> int:
        """The number of rows that an embedding table needs: the largest code plus one."""
        self._known()
        return _native.vocabulary_size(self)

    def encode(self, values: Iterable[object]) -> Nested:
        """Returns the code of each value, the same as a dataset would produce.

        Args:
            values: A list, nested lists or an array. The result has the same nesting.
        """
        nested = _listed(values, "encode")
        words = [None if value is None else _word(value) for value in _flattened(nested)]
        codes = iter(_native.encode_words(self, words))
        return _map_nested(nested, lambda _: next(codes))

    def decode(self, codes: Iterable[object]) -> Nested:
        """Returns the value of each code, or None for a code that has no value.

        Args:
            codes: A list, nested lists or an array. The result has the same nesting.
        """
        values = self._known()

        def value(code: object) -> Word | None:
            if code is None:
                return None
            index = whole_number(code, "a code", -(2**63), 2**64 - 1) - self.reserved
            return values[index] if 0 <= index < len(values) else None

        return _map_nested(_listed(codes, "decode"), value)

    def to_json(self) -> str:
        """Serializes to JSON that `from_json` reads in this release and every later one."""
        return _native.vocabulary_to_json(self)

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Loads a saved vocabulary.

        Args:
            text: The JSON returned by `to_json`.
        """
        if not isinstance(text, str):
            raise SheafTypeError(f"from_json takes the text that to_json returned, found {type(text).__name__}")
        return cls._of(_native.vocabulary_from_json(text))

    def __len__(self) -> int:
        return len(self._known())

    def __bool__(self) -> bool:
        return bool(self.values)

    def __iter__(self) -> Iterator[Word]:
        return iter(self._known())

    @overload
    def __getitem__(self, index: int) -> Word: ...
    @overload
    def __getitem__(self, index: slice) -> list[Word]: ...
    def __getitem__(self, index: int | slice) -> Word | list[Word]:
        return self._known()[index]

    def _options(self) -> dict[str, int | None]:
        return {name: getattr(self, name) for name in ("reserved", "unknown", "min_count", "max_size", "buckets")}

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Vocabulary):
            return (self.values, self._options()) == (other.values, other._options())
        return self.values == list(other) if isinstance(other, list | tuple) else NotImplemented

    def __repr__(self) -> str:
        values: object = self.values
        if isinstance(values, list) and len(values) > _MAX_SHOWN:
            values = _reprs.Text(f"[{', '.join(map(repr, values[:5]))}, ... {len(values) - 5:,} more]")
        defaults = {"reserved": 0, "unknown": None, "min_count": 1, "max_size": None, "buckets": 0}
        return _reprs.call("Vocabulary", values, options=self._options(), defaults=defaults)


def as_vocabulary(values: object) -> Vocabulary:
    return values if isinstance(values, Vocabulary) else Vocabulary(values)  # type: ignore[arg-type]  # Validated there.


def _word(value: object) -> Word:
    if isinstance(value, str):
        # `str(value)` of an enum's member would be its name.
        return str.__str__(value)
    return whole_number(value, "a vocabulary's value that is not a string", -(2**63), 2**64 - 1)


def _as_lists(values: object) -> object:
    """Converts an array from any framework to lists."""
    convert = getattr(values, "to_pylist", None) or getattr(values, "tolist", None)
    return values if convert is None else convert()


def _listed(values: object, method: str) -> list[object]:
    plain = _as_lists(values)
    if isinstance(plain, str | bytes) or not isinstance(plain, Iterable):
        raise SheafTypeError(f"{method} takes a list, found {type(plain).__name__}; put one value in a list")
    return list(plain)


def _flattened(values: Iterable[object]) -> Iterator[object]:
    for value in map(_as_lists, values):
        if isinstance(value, list | tuple):
            yield from _flattened(value)
        else:
            yield value


def _map_nested(values: Iterable[object], change: Callable[[object], Word | None]) -> Nested:
    return [
        _map_nested(value, change) if isinstance(value, list | tuple) else change(value)
        for value in map(_as_lists, values)
    ]
