"""Warns when a framework takes a bare loader, which it would shard again, cut short or replay."""

import inspect
import weakref
from collections.abc import Iterator

from sheaf._warnings import warn

_ADAPTERS = ("sheaf.lightning", "sheaf.transformers")
#: These only pass a call on.
_BETWEEN = ("sheaf.", "torch.", "torchdata.", "lightning.fabric.", "lightning_fabric.")
_LIGHTNING = ("lightning.pytorch.", "pytorch_lightning.")
_WARNED: weakref.WeakSet[object] = weakref.WeakSet()


def check_caller(loader: object, world_size: int) -> None:
    """Frameworks tell a dataset nothing of themselves, so this looks at who is asking for its length or batches."""
    if loader in _WARNED:
        return
    modules = list(_calling_modules())
    caller = next((name for name in modules if name in _ADAPTERS or not name.startswith(_BETWEEN)), "")
    if caller.startswith("transformers.trainer") and "sheaf.transformers" not in modules:
        message = (
            "transformers' Trainer batches and shards a loader again, and replays batches on resuming; "
            "use sheaf.transformers.Trainer"
        )
    elif caller == "accelerate.data_loader" and world_size > 1:
        message = (
            "Accelerate shards this loader's share again, so most batches are lost; "
            "leave the loader out of accelerator.prepare"
        )
    elif caller.startswith(_LIGHTNING) and _innermost_loop(modules) == "fit_loop":
        message = (
            "Lightning repeats a bare loader's epochs, and drops or replays its batches; "
            "pass sheaf.lightning.DataModule(loader)"
        )
    else:
        return
    _WARNED.add(loader)
    warn(message)


def _calling_modules() -> Iterator[str]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame.f_globals.get("__name__") or ""
        frame = frame.f_back


def _innermost_loop(modules: list[str]) -> str | None:
    names = (module.rpartition(".")[2] for module in modules)
    return next((name for name in names if name in ("fit_loop", "evaluation_loop", "prediction_loop")), None)
