"""Builds reprs that look like constructor calls, omitting options that have their default value."""

import dataclasses
from collections.abc import Mapping


class Text(str):
    """An argument that is shown verbatim, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def call(name: str, *arguments: object, options: Mapping[str, object], defaults: Mapping[str, object]) -> str:
    shown = [repr(argument) for argument in arguments]
    for option, value in options.items():
        # Compare the reprs, because `==` on an array does not return a bool.
        if option not in defaults or repr(value) != repr(defaults[option]):
            shown.append(f"{option}={value!r}")
    return f"{name}({', '.join(shown)})"


def of_dataclass(instance: object) -> str:
    fields = dataclasses.fields(instance)  # type: ignore[arg-type]
    options = {field.name: getattr(instance, field.name) for field in fields}
    return call(type(instance).__name__, options=options, defaults={field.name: field.default for field in fields})
