from collections.abc import Mapping
from typing import Literal

from sheaf._native.dataset import CoreDataset
from sheaf._types import ColumnPath

class CoreTokenizer:
    def __init__(self, name: str, json: str, config: str) -> None: ...
    @staticmethod
    def open(source: str) -> CoreTokenizer: ...

def tokenize(
    data: object, columns: list[ColumnPath], tokenizer: CoreTokenizer, options: Mapping[str, object]
) -> CoreDataset: ...
def chat(
    data: object,
    columns: list[ColumnPath] | dict[str, list[ColumnPath]],
    tokenizer: CoreTokenizer,
    labels: str | None,
    empty: str,
    options: Mapping[str, object],
) -> CoreDataset: ...
def preferences(
    data: object,
    tokenizer: CoreTokenizer,
    prompt: ColumnPath | Literal[False] | None,
    chosen: ColumnPath,
    rejected: ColumnPath,
    options: Mapping[str, object],
) -> CoreDataset: ...
def has_chats(data: object) -> bool: ...
