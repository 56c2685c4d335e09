"""Keeps credentials out of pickles, which end up in checkpoints and logs, while still passing them to workers."""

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
# Any other query parameter may be a signature, whatever its name.
_HARMLESS_PARAMETERS = frozenset({"dl", "download", "export", "format", "raw", "ref", "revision", "version"})

_KEY = secrets.token_bytes(32)
# The secrets known to this process, by ticket. A forked child inherits them.
_KNOWN_SECRETS: dict[str, object] = {}


class Secret(Generic[T]):
    """A value that an ordinary pickle replaces with a ticket, valid only in this process and its forks.

    The picklers of `multiprocessing` and Ray, which send objects to workers, include the value itself.

    Args:
        value: The secret value.
        public: The fallback where the ticket is not valid. With None, an error is raised instead.
        name: The name of the value in that error.
    """

    def __init__(self, value: T, public: T | None = None, name: str = "a value") -> None:
        self._ticket = "" if value == public else hmac.new(_KEY, repr(value).encode(), "sha256").hexdigest()
        self._public = public
        self._name = name
        if self._ticket:
            _KNOWN_SECRETS[self._ticket] = value

    def reveal(self) -> T:
        """Returns the value, or its public fallback in a process that does not know the secret."""
        value: T | None = _KNOWN_SECRETS.get(self._ticket, self._public)  # type: ignore[assignment]  # Stored under its ticket.
        if value is None:
            raise SheafValueError(
                f"{self._name} has a password or a query, which pickles leave out; "
                "open the dataset again from its full URL"
            )
        return value

    def __reduce__(self) -> tuple[object, ...]:
        # Ray may have been imported since this object was created. Its pickler reaches the ticket after this returns.
        if "ray" in sys.modules:
            from ray.util import register_serializer

            register_serializer(_Ticket, serializer=_with_value, deserializer=_redeem)
        return _from_ticket, (_Ticket(self._ticket), self._public, self._name)

    def __repr__(self) -> str:
        return "Secret(...)"


def of_options(options: Iterable[tuple[str, str]]) -> Secret[list[tuple[str, str]]]:
    """Wraps storage options. Other processes get them without credentials, and so use their environment's."""
    given = list(options)
    return Secret(given, [(key, value) for key, value in given if _is_harmless_option(key, value)])


def of_location(location: str) -> Secret[str]:
    """Wraps a path or URL. It has no fallback if it is secret: a URL without its query may name another file."""
    return Secret(location, location if _is_harmless_location(location) else None, without_secrets(location))


def _is_harmless_option(key: str, value: str) -> bool:
    # `token=False` means that no token is used.
    return value == "False" or (not _SECRET_OPTION.search(key) and _is_harmless_location(value))


def _is_harmless_location(location: str) -> bool:
    public = without_secrets(location)
    path, _, query = location.partition("?")
    parameters = {name.lower() for name, _ in parse_qsl(query, keep_blank_values=True)}
    return public == location or (public == path and parameters <= _HARMLESS_PARAMETERS)


class _Ticket:
    """The part of a pickled `Secret` to which worker picklers attach the value."""

    def __init__(self, text: str) -> None:
        self.text = text


def _from_ticket(ticket: _Ticket, public: T | None, name: str) -> Secret[T]:
    secret: Secret[T] = Secret.__new__(Secret)
    secret._ticket = ticket.text
    secret._public = public
    secret._name = name
    return secret


def _with_value(ticket: _Ticket) -> tuple[str, object]:
    return ticket.text, _KNOWN_SECRETS.get(ticket.text)


def _redeem(carried: tuple[str, object]) -> _Ticket:
    text, value = carried
    if value is not None:
        _KNOWN_SECRETS[text] = value
    return _Ticket(text)


ForkingPickler.register(_Ticket, lambda ticket: (_redeem, (_with_value(ticket),)))
