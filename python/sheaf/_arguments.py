"""Checks of arguments, whose errors are sheaf's own."""

import operator
from typing import Any

from sheaf._frameworks import is_array
from sheaf.errors import SheafTypeError, SheafValueError


def integer(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise SheafTypeError(f"expected an integer for {name}, found {value!r}") from None


def unsigned(value: Any, name: str, bits: int = 63) -> int:
    number = integer(value, name)
    if not 0 <= number < 2**bits:
        raise SheafValueError(f"expected {name} from 0 to 2**{bits} - 1, found {number}")
    return number


def holds_numbers(value: Any) -> bool:
    """Whether it is an array of any framework, other than one of strings or objects."""
    return is_array(value) and getattr(value.dtype, "kind", "f") not in "OSUT"
