"""The steps that turn text into ids."""

import datetime
import json
import os
from collections.abc import Mapping, Sequence
from typing import Literal, Protocol, Self, runtime_checkable

from sheaf import _arguments as check
from sheaf import _native
from sheaf._base import DatasetBase
from sheaf._types import ColumnPath, Place
from sheaf.errors import SheafTypeError


@runtime_checkable
class TokenizersObject(Protocol):
    def to_str(self) -> str: ...


@runtime_checkable
class TransformersObject(Protocol):
    @property
    def backend_tokenizer(self) -> TokenizersObject: ...


Tokenizer = Place | TokenizersObject | TransformersObject

# What a tokenizer of transformers decides outside its backend.
_SETTINGS = (
    "chat_template",
    "legacy_behaviour",
    "model_input_names",
    "split_special_tokens",
    "src_lang",
    "tgt_lang",
    "truncation_side",
)


class TextSteps(DatasetBase):
    def tokenize(
        self,
        column: ColumnPath | Sequence[ColumnPath],
        tokenizer: Tokenizer,
        *,
        into: str = "input_ids",
        max_length: int | None = None,
        special_tokens: bool = True,
        append: int | str | Literal[False] | None = None,
    ) -> Self:
        """Replaces text by the ids that `tokenizers` gives, as lists of int32.

        Args:
            column: A path, or a list of two for a pair, which adds `token_type_ids` if the tokenizer gives them.
            tokenizer: A `tokenizer.json`, its folder, a model's name on the Hub, or an object of `transformers` or
                `tokenizers`.
            into: The name of the ids.
            max_length: Cuts the text so that a row, with all that is added to it, is no longer.
            special_tokens: Whether the tokenizer puts its own around the text.
            append: What is put after each text: `"eos"` for the tokenizer's end token, a token, or an id. False says
                that the texts need no end.

        Examples:
            >>> notes = sheaf.Dataset("data/notes.jsonl").tokenize("text", "data/tokenizer", append=0)
            >>> notes.spec["input_ids"], int(notes[0]["input_ids"][-1])
            (Spec((None,), 'int32'), 0)
        """
        if not isinstance(into, str):
            raise SheafTypeError(f"expected a column's name for into, found {into!r}")
        options: dict[str, object] = {
            "into": into,
            "max_length": None if max_length is None else check.unsigned(max_length, "max_length"),
            "special_tokens": bool(special_tokens),
            "append": append if isinstance(append, str | bool | None) else check.unsigned(append, "append", bits=31),
        }
        columns = check.paths(column, "column")
        loaded = _core_tokenizer(tokenizer)
        return self._after(_native.tokenize(self, columns, loaded, options))

    def chat(
        self,
        column: ColumnPath,
        tokenizer: Tokenizer,
        *,
        template: Place | None = None,
        tools: ColumnPath | Literal[False] | None = None,
        system: ColumnPath | Literal[False] | None = None,
        labels: Literal["assistant", "all"] = "assistant",
        empty: Literal["error", "drop", "keep"] = "error",
        max_length: int | None = None,
        variables: Mapping[str, object] | None = None,
        date: str | datetime.date | None = None,
    ) -> Self:
        """Replaces messages by `input_ids`, as `apply_chat_template` gives them, and `labels`.

        Args:
            column: Lists of messages with `role` and `content`, or with ShareGPT's `from` and `value`.
            tokenizer: As for `tokenize`.
            template: Jinja text, a `.jinja` file, or the name of one of the tokenizer's templates.
            tools: The column with each chat's tools: by default `tools`, if there is one. False takes none.
            system: The same for system prompts, and the column `system`.
            labels: The tokens that are learned. The others' labels are -100.
            empty: What becomes of a chat that has nothing to learn.
            max_length: Cuts longer chats.
            variables: More variables for the template, such as `{"enable_thinking": False}`.
            date: The day for a template that writes it, by default today.

        Examples:
            >>> chats = sheaf.Dataset("data/chats.jsonl").chat("messages", "data/tokenizer")
            >>> list(chats.spec), int(chats[0]["labels"][0])
            (['input_ids', 'labels'], -100)
        """
        if not isinstance(template, str | os.PathLike | None):
            raise SheafTypeError(f"expected Jinja text or a file for template, found {template!r}")
        try:
            variables_json = json.dumps(variables or {})
        except (TypeError, ValueError) as error:
            raise SheafTypeError(f"variables must be a dict of values that JSON can hold: {error}") from error
        options: dict[str, object] = {
            "template": None if template is None else os.fspath(template),
            "tools": tools,
            "system": system,
            "empty": str(empty),
            "labels": str(labels),
            "max_length": None if max_length is None else check.unsigned(max_length, "max_length"),
            "variables": json.loads(variables_json),
            # Fixed here, so that a copy from a pickle has the same day.
            "date": f"{date or datetime.date.today()}".partition(" ")[0],
        }
        loaded = _core_tokenizer(tokenizer)
        core = _native.chat(self, column, loaded, options | {"variables": variables_json})
        return self._after(core)


def _core_tokenizer(tokenizer: Tokenizer) -> "_native.CoreTokenizer":
    if isinstance(tokenizer, _native.CoreTokenizer):
        return tokenizer
    if isinstance(tokenizer, str | os.PathLike):
        return _native.CoreTokenizer.open(os.path.expanduser(tokenizer))
    if isinstance(tokenizer, TransformersObject):
        config = dict(getattr(tokenizer, "special_tokens_map", {}))
        config |= {name: getattr(tokenizer, name) for name in _SETTINGS if hasattr(tokenizer, name)}
        if hasattr(tokenizer, "tgt_lang"):
            config["family"] = type(tokenizer).__name__
        name = getattr(tokenizer, "name_or_path", "") or type(tokenizer).__name__
        return _native.CoreTokenizer(str(name), tokenizer.backend_tokenizer.to_str(), json.dumps(config, default=str))
    if isinstance(tokenizer, TokenizersObject):
        config = {"split_special_tokens": True} if getattr(tokenizer, "encode_special_tokens", False) else {}
        return _native.CoreTokenizer(type(tokenizer).__name__, tokenizer.to_str(), json.dumps(config))
    raise SheafTypeError(
        "expected a tokenizer: a tokenizer.json, its folder, a model's name, or an object of tokenizers or of "
        f"transformers that is backed by one; found {type(tokenizer).__name__}"
    )
