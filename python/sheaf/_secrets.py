"""Keeps credentials out of pickles, which end up in checkpoints and logs, and yet gets them to workers."""

import hmac
import re
import secrets
import sys
from collections.abc import Iterable
from multiprocessing.reduction import ForkingPickler
from typing import Generic, TypeVar
from urllib.parse import parse_qsl

from sheaf._native import without_secrets
from sheaf.errors import SheafValueError

T = TypeVar("T")

_SECRET_OPTION = re.compile("key|secret|token|password", re.IGNORECASE)
# Any other parameter may be a signature, whatever it is called.
_HARMLESS_PARAMETERS = frozenset({"dl", "download", "export", "format", "raw", "ref", "revision", "version"})

_KEY = secrets.token_bytes(32)
# The secrets that this process has been given, by ticket. A forked child inherits them.
_HELD: dict[str, object] = {}


class Secret(Generic[T]):
    """A value of which a plain pickle holds only a ticket, good in this process and its forks.

    The picklers of `multiprocessing` and of Ray, which carry objects to workers, take the value along.

    Args:
        value: What is hidden.
        public: What stands for it where the ticket is not good. With None, that is an error.
        name: What that error calls it.
    """

    def __init__(self, value: T, public: T | None = None, name: str = "a value") -> None:
        self._ticket = "" if value == public else hmac.new(_KEY, repr(value).encode(), "sha256").hexdigest()
        self._public = public
        self._name = name
        if self._ticket:
            _HELD[self._ticket] = value

    def reveal(self) -> T:
        """The value, or what is public of it in a process that was not given it."""
        value: T | None = _HELD.get(self._ticket, self._public)  # type: ignore[assignment]  # Held under its own ticket.
        if value is None:
            raise SheafValueError(
                f"{self._name} has a password or a query, which a pickle does not hold; "
                "open the dataset again from its full URL"
            )
        return value

    def __reduce__(self) -> tuple[object, ...]:
        # Ray may have been imported since this was made. Its pickler comes to the ticket only after this returns.
        if "ray" in sys.modules:
            from ray.util import register_serializer

            register_serializer(_Ticket, serializer=_with_value, deserializer=_redeem)
        return _from_ticket, (_Ticket(self._ticket), self._public, self._name)

    def __repr__(self) -> str:
        return "Secret(...)"


def of_options(options: Iterable[tuple[str, str]]) -> Secret[list[tuple[str, str]]]:
    """Storage options. Elsewhere they lack their credentials, so that those of the environment apply."""
    given = list(options)
    return Secret(given, [(key, value) for key, value in given if _is_harmless_option(key, value)])


def of_place(place: str) -> Secret[str]:
    """A path or a URL. A URL without its query may name another file, so elsewhere that is an error."""
    return Secret(place, place if _is_harmless_place(place) else None, without_secrets(place))


def _is_harmless_option(key: str, value: str) -> bool:
    # `token=False` asks for none.
    return value == "False" or (not _SECRET_OPTION.search(key) and _is_harmless_place(value))


def _is_harmless_place(place: str) -> bool:
    public = without_secrets(place)
    path, _, query = place.partition("?")
    parameters = {name.lower() for name, _ in parse_qsl(query, keep_blank_values=True)}
    return public == place or (public == path and parameters <= _HARMLESS_PARAMETERS)


class _Ticket:
    """The part of a pickled `Secret` that the picklers for workers add the value to."""

    def __init__(self, text: str) -> None:
        self.text = text


def _from_ticket(ticket: _Ticket, public: T | None, name: str) -> Secret[T]:
    secret: Secret[T] = Secret.__new__(Secret)
    secret._ticket = ticket.text
    secret._public = public
    secret._name = name
    return secret


def _with_value(ticket: _Ticket) -> tuple[str, object]:
    return ticket.text, _HELD.get(ticket.text)


def _redeem(carried: tuple[str, object]) -> _Ticket:
    text, value = carried
    if value is not None:
        _HELD[text] = value
    return _Ticket(text)


ForkingPickler.register(_Ticket, lambda ticket: (_redeem, (_with_value(ticket),)))
