from collections.abc import Mapping

from sheaf._dataset import Path
from sheaf._native.dataset import CoreDataset

class CoreTokenizer:
    def __init__(self, name: str, json: str, config: str) -> None: ...
    @staticmethod
    def open(source: str) -> CoreTokenizer: ...

def tokenize(
    data: object, columns: list[Path], tokenizer: CoreTokenizer, options: Mapping[str, object]
) -> CoreDataset: ...
def chat(data: object, column: Path, tokenizer: CoreTokenizer, options: Mapping[str, object]) -> CoreDataset: ...
