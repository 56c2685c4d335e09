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
#: A column's path, False for no column, or None for the one with the usual name.
OptionalColumn = ColumnPath | Literal[False] | None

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
        labels: Literal["last"] | None = None,
        align: ColumnPath | None = None,
    ) -> Self:
        """Replaces text by the ids that `tokenizers` gives, as lists of int32.

        Args:
            column: A path, or a list of two for a pair, which adds `token_type_ids` if the tokenizer gives them. A
                column with a list of texts gives a list of lists.
            tokenizer: A `tokenizer.json`, its folder, a model's name on the Hub, or an object of `transformers` or
                `tokenizers`.
            into: The name of the ids.
            max_length: Cuts the text so that a row, with all that is added to it, is no longer.
            special_tokens: Whether the tokenizer puts its own around the text.
            append: What is put after each text: `"eos"` for the tokenizer's end token, a token, or an id. False says
                that the texts need no end.
            labels: `"last"` takes two columns as one text, a prompt and its completion, and adds `labels` that are
                -100 in the prompt. A row whose prompt fills `max_length` is left out.
            align: The column of tags, for a `column` of words. It adds `labels` with each word's tag on its first
                token, and -100 elsewhere.

        Examples:
            >>> notes = sheaf.Dataset("data/notes.jsonl").tokenize("text", "data/tokenizer", append=0)
            >>> notes.spec["input_ids"], int(notes[0]["input_ids"][-1])
            (Spec((None,), 'int32'), 0)
        """
        if not isinstance(into, str):
            raise SheafTypeError(f"expected a column's name for into, found {into!r}")
        options: dict[str, object] = {
            "into": into,
            "labels": check.optional_text(labels, "labels"),
            "align": align,
            "max_length": None if max_length is None else check.unsigned(max_length, "max_length"),
            "special_tokens": bool(special_tokens),
            "append": append if isinstance(append, str | bool | None) else check.unsigned(append, "append", bits=31),
        }
        columns = check.paths(column, "column")
        loaded = _core_tokenizer(tokenizer)
        return self._after(_native.tokenize(self, columns, loaded, options))

    def chat(
        self,
        column: ColumnPath | Sequence[ColumnPath] | Mapping[str, ColumnPath | Sequence[ColumnPath]],
        tokenizer: Tokenizer,
        *,
        template: Place | None = None,
        tools: OptionalColumn = None,
        system: OptionalColumn = None,
        template_kwargs: OptionalColumn = None,
        labels: Literal["assistant", "last", "completion", "all"] | None = None,
        empty: Literal["error", "drop", "keep"] = "error",
        max_length: int | None = None,
        variables: Mapping[str, object] | None = None,
        date: str | datetime.date | None = None,
    ) -> Self:
        """Replaces messages by `input_ids`, as `apply_chat_template` gives them, and `labels`.

        Args:
            column: Lists of messages with `role` and `content`, or with ShareGPT's `from` and `value`. Or a list of
                columns, a prompt and its completion, with messages or with the texts of a user and an assistant. Or a
                dict of each role's columns, whose texts are joined by a blank line.
            tokenizer: As for `tokenize`.
            template: Jinja text, a `.jinja` file, or the name of one of the tokenizer's templates.
            tools: The column with each chat's tools: by default `tools`, if there is one. False takes none.
            system: The same for system prompts, and the column `system`.
            template_kwargs: The same for each chat's own `variables`, and the column `chat_template_kwargs`.
            labels: The tokens that are learned: by default the assistant's, and of a list of columns the whole
                completion. `"last"` is the last reply. The others' labels are -100.
            empty: What becomes of a chat that has nothing to learn.
            max_length: Cuts longer chats.
            variables: More variables for the template, such as `{"enable_thinking": False}`.
            date: The day for a template that writes it, by default today.

        Examples:
            >>> chats = sheaf.Dataset("data/chats.jsonl").chat("messages", "data/tokenizer")
            >>> list(chats.spec), int(chats[0]["labels"][0])
            (['input_ids', 'labels'], -100)
        """
        options = _template_options(template, variables, date, max_length)
        options |= {"tools": tools, "system": system, "template_kwargs": template_kwargs}
        columns: list[ColumnPath] | dict[str, list[ColumnPath]]
        if isinstance(column, Mapping):
            columns = {check.text(role, "a role"): check.paths(own, role) for role, own in column.items()}
        else:
            columns = check.paths(column, "column")
        learned = None if labels is None else str(labels)
        return self._after(_native.chat(self, columns, _core_tokenizer(tokenizer), learned, str(empty), options))

    def preferences(
        self,
        tokenizer: Tokenizer,
        prompt: ColumnPath | None = "prompt",
        chosen: ColumnPath = "chosen",
        rejected: ColumnPath = "rejected",
        max_length: int | None = None,
        *,
        template: Place | None = None,
        tools: OptionalColumn = None,
        system: OptionalColumn = None,
        template_kwargs: OptionalColumn = None,
        variables: Mapping[str, object] | None = None,
        date: str | datetime.date | None = None,
    ) -> Self:
        """Replaces text or messages by `prompt_ids`, `chosen_ids` and `rejected_ids`, as TRL prepares them for DPO.

        Args:
            tokenizer: As for `tokenize`.
            prompt: The column of prompts. With None, or if there is no column `prompt`, the prompt is the start that
                the two completions share.
            chosen: The column of the better completions.
            rejected: That of the worse ones.
            max_length: Cuts each completion so that with its prompt it is no longer. A row whose prompt fills it is
                left out.
            template: As for `chat`. With it, texts are the messages of a user and an assistant; `"default"` is the
                tokenizer's own.
            tools: As for `chat`.
            system: As for `chat`.
            template_kwargs: As for `chat`.
            variables: As for `chat`.
            date: As for `chat`.

        Examples:
            >>> list(sheaf.Dataset("data/preferences.jsonl").preferences("data/tokenizer").spec)
            ['prompt_ids', 'chosen_ids', 'rejected_ids']
        """
        options = _template_options(template, variables, date, max_length)
        options |= {"tools": tools, "system": system, "template_kwargs": template_kwargs}
        prompts: OptionalColumn = False if prompt is None else None if prompt == "prompt" else prompt
        return self._after(_native.preferences(self, _core_tokenizer(tokenizer), prompts, chosen, rejected, options))


def _template_options(
    template: Place | None,
    variables: Mapping[str, object] | None,
    date: str | datetime.date | None,
    max_length: int | None,
) -> dict[str, object]:
    if not isinstance(template, str | os.PathLike | None):
        raise SheafTypeError(f"expected Jinja text or a file for template, found {template!r}")
    try:
        variables_json = json.dumps(variables or {})
    except (TypeError, ValueError) as error:
        raise SheafTypeError(f"variables must be a dict of values that JSON can hold: {error}") from error
    return {
        "template": None if template is None else os.fspath(template),
        "max_length": None if max_length is None else check.unsigned(max_length, "max_length"),
        "variables": variables_json,
        # Fixed here, so that a copy from a pickle has the same day.
        "date": f"{date or datetime.date.today()}".partition(" ")[0],
    }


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
