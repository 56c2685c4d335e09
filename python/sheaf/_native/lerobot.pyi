from collections.abc import Iterable

from sheaf._native.dataset import CoreDataset

def open_lerobot(
    location: str, episodes: Iterable[object] | None, storage_options: list[tuple[str, str]], cache: str | None
) -> CoreDataset: ...
