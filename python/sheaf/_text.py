"""The dataset methods that tokenize text."""

import datetime
import json
import os
from collections.abc import Mapping, Sequence
from typing import Literal, Protocol, Self, runtime_checkable

from sheaf import _arguments as check
from sheaf import _native
from sheaf._base import DatasetBase
from sheaf._types import ColumnPath, StrPath
from sheaf.errors import SheafTypeError


@runtime_checkable
class TokenizersObject(Protocol):
    def to_str(self) -> str: ...


@runtime_checkable
class TransformersObject(Protocol):
    @property
    def backend_tokenizer(self) -> TokenizersObject: ...


Tokenizer = StrPath | TokenizersObject | TransformersObject
#: A column path, False for no column, or None for the column with the default name.
OptionalColumn = ColumnPath | Literal[False] | None

# The settings that a transformers tokenizer stores outside its backend tokenizer.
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
        """Replaces text with lists of int32 token ids, identical to those from the `tokenizers` library.

        Args:
            column: A column path, or a list of two for a text pair. A pair adds `token_type_ids` if the tokenizer
                produces them. A column that contains lists of texts produces lists of lists.
            tokenizer: A `tokenizer.json` file, its folder, a model name on the Hugging Face Hub, or a tokenizer object
                from `transformers` or `tokenizers`.
            into: The name of the output column.
            max_length: Truncates the text so that each row, including any added tokens, has at most this many tokens.
            special_tokens: Whether to add the tokenizer's special tokens.
            append: A token to append to each text: `"eos"` for the tokenizer's end-of-sequence token, a token string,
                or an id. False confirms that the texts need no end token.
            labels: `"last"` concatenates two columns, a prompt and its completion, and adds `labels` that are -100 over
                the prompt. A row is dropped if its prompt alone fills `max_length`.
            align: The column of tags, when `column` contains lists of words. Adds `labels` with each word's tag on its
                first token, and -100 elsewhere.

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
        loaded = core_tokenizer(tokenizer)
        return self._after(_native.tokenize(self, columns, loaded, options))

    def chat(
        self,
        column: ColumnPath | Sequence[ColumnPath] | Mapping[str, ColumnPath | Sequence[ColumnPath]],
        tokenizer: Tokenizer,
        *,
        template: StrPath | None = None,
        tools: OptionalColumn = None,
        system: OptionalColumn = None,
        template_kwargs: OptionalColumn = None,
        labels: Literal["assistant", "last", "completion", "all"] | None = None,
        empty: Literal["error", "drop", "keep"] = "error",
        max_length: int | None = None,
        variables: Mapping[str, object] | None = None,
        date: str | datetime.date | None = None,
    ) -> Self:
        """Replaces chat messages with `labels` and the same `input_ids` that `apply_chat_template` produces.

        Args:
            column: One of three forms. A column of message lists, with `role` and `content` or ShareGPT's `from` and
                `value`. A list of columns, a prompt and its completion, that contain messages or plain user and
                assistant text. Or a dict from role to columns, whose texts are joined with a blank line.
            tokenizer: As in `tokenize`.
            template: The chat template: Jinja text, a `.jinja` file, or the name of one of the tokenizer's templates.
            tools: The column with each chat's tools. By default `tools`, if it exists. False uses none.
            system: The column with each chat's system prompt. By default `system`, if it exists. False uses none.
            template_kwargs: The column with each chat's template variables. By default `chat_template_kwargs`, if it
                exists. False uses none.
            labels: Which tokens to train on; all others are labelled -100. The default is the assistant's tokens, or
                the whole completion for a list of columns. `"last"` is the last reply only.
            empty: How to handle a chat that has no tokens to train on.
            max_length: Truncates longer chats to this many tokens.
            variables: Extra variables for the template, such as `{"enable_thinking": False}`.
            date: The date for templates that include one. By default, today.

        Examples:
            >>> chats = sheaf.Dataset("data/chats.jsonl").chat("messages", "data/tokenizer")
            >>> list(chats.spec), int(chats[0]["labels"][0])
            (['input_ids', 'labels'], -100)
        """
        options = _template_options(template, variables, date, max_length)
        options |= {"tools": tools, "system": system, "template_kwargs": template_kwargs}
        columns: list[ColumnPath] | dict[str, list[ColumnPath]]
        if isinstance(column, Mapping):
            columns = {check.text(role, "a role"): check.paths(paths, role) for role, paths in column.items()}
        else:
            columns = check.paths(column, "column")
        return self._after(_native.chat(self, columns, core_tokenizer(tokenizer), labels, empty, options))

    def preferences(
        self,
        tokenizer: Tokenizer,
        prompt: ColumnPath | None = "prompt",
        chosen: ColumnPath = "chosen",
        rejected: ColumnPath = "rejected",
        max_length: int | None = None,
        *,
        template: StrPath | None = None,
        tools: OptionalColumn = None,
        system: OptionalColumn = None,
        template_kwargs: OptionalColumn = None,
        variables: Mapping[str, object] | None = None,
        date: str | datetime.date | None = None,
    ) -> Self:
        """Tokenizes preference pairs into `prompt_ids`, `chosen_ids` and `rejected_ids`, as TRL does for DPO.

        Args:
            tokenizer: As in `tokenize`.
            prompt: The prompt column. With None, or if there is no `prompt` column, the prompt is the common prefix of
                the two completions.
            chosen: The column of preferred completions, as text or messages.
            rejected: The column of rejected completions, as text or messages.
            max_length: Truncates each completion so that prompt plus completion has at most this many tokens. A row is
                dropped if its prompt alone fills this length.
            template: As in `chat`. With a template, plain texts are treated as user and assistant messages. `"default"`
                is the tokenizer's own template.
            tools: As in `chat`.
            system: As in `chat`.
            template_kwargs: As in `chat`.
            variables: As in `chat`.
            date: As in `chat`.

        Examples:
            >>> list(sheaf.Dataset("data/preferences.jsonl").preferences("data/tokenizer").spec)
            ['prompt_ids', 'chosen_ids', 'rejected_ids']
        """
        options = _template_options(template, variables, date, max_length)
        options |= {"tools": tools, "system": system, "template_kwargs": template_kwargs}
        prompts: OptionalColumn = False if prompt is None else None if prompt == "prompt" else prompt
        return self._after(_native.preferences(self, core_tokenizer(tokenizer), prompts, chosen, rejected, options))


def _template_options(
    template: StrPath | None,
    variables: Mapping[str, object] | None,
    date: str | datetime.date | None,
    max_length: int | None,
) -> dict[str, object]:
    if not isinstance(template, str | os.PathLike | None):
        raise SheafTypeError(f"expected Jinja text or a file for template, found {template!r}")
    try:
        variables_json = json.dumps(variables or {})
    except (TypeError, ValueError) as error:
        raise SheafTypeError(f"variables must be a dict of JSON-serializable values: {error}") from error
    return {
        "template": None if template is None else os.fspath(template),
        "max_length": None if max_length is None else check.unsigned(max_length, "max_length"),
        "variables": variables_json,
        # Resolved now, so that an unpickled copy uses the same date.
        "date": f"{date or datetime.date.today()}".partition(" ")[0],
    }


def core_tokenizer(tokenizer: Tokenizer) -> "_native.CoreTokenizer":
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
