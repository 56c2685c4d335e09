from collections.abc import Mapping

from sheaf._native.dataset import CoreDataset
from sheaf._types import ColumnPath

class CoreTokenizer:
    def __init__(self, name: str, json: str, config: str) -> None: ...
    @staticmethod
    def open(source: str) -> CoreTokenizer: ...

def tokenize(
    data: object, columns: list[ColumnPath], tokenizer: CoreTokenizer, options: Mapping[str, object]
) -> CoreDataset: ...
def chat(data: object, column: ColumnPath, tokenizer: CoreTokenizer, options: Mapping[str, object]) -> CoreDataset: ...
