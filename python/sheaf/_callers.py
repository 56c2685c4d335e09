"""Rejects uses of a loader in which a framework would batch it again, shard it again, or repeat its rows."""

import inspect
import sys
from collections.abc import Iterator
from types import FrameType, SimpleNamespace

from sheaf.errors import SheafValueError

_TRAINER = "sheaf._trainers.trainer"
_ADAPTERS = ("sheaf.lightning", "sheaf._trainers.training", _TRAINER)
#: Modules that only forward a call.
_PASS_THROUGH = ("sheaf.", "torch.", "torchdata.", "lightning.fabric.", "lightning_fabric.")
_LIGHTNING = ("lightning.pytorch.", "pytorch_lightning.")


def check_caller(loader: object, world_size: int | None) -> None:
    """Inspects the call stack, because frameworks do not identify themselves to a dataset."""
    frames = list(_calling_frames())
    modules = [frame.f_globals.get("__name__") or "" for frame in frames]
    caller = next((name for name in modules if name in _ADAPTERS or not name.startswith(_PASS_THROUGH)), "")
    if caller.startswith("transformers.trainer") and _TRAINER not in modules:
        raise SheafValueError(
            "transformers' Trainer would batch and shard a loader again, and replay batches on resuming: "
            "use sheaf.transformers.Trainer"
        )
    if caller == "accelerate.data_loader" and (world_size or 1) > 1:
        raise SheafValueError(
            "Accelerate would shard this loader's shard again, and lose most batches: "
            "leave the loader out of accelerator.prepare"
        )
    if caller.startswith(_LIGHTNING) and _innermost_loop(modules) == "fit_loop":
        raise SheafValueError(
            "Lightning would repeat a bare loader's epochs, and drop or replay its batches: "
            "pass datamodule=sheaf.lightning.DataModule(loader)"
        )
    for frame, module in zip(frames, modules, strict=True):
        if module == "torch.utils.data._utils.fetch" and _stacks_batches(frame, loader):
            raise SheafValueError(
                "DataLoader would stack this loader's batches along a new axis: "
                "pass DataLoader(loader, batch_size=None), or iterate the loader directly"
            )


def check_ranks_given(options: SimpleNamespace) -> None:
    """Rejects a loader with no rank in a multi-process job, since every process would get the same rows."""
    lacks_rank = options.shuffle if options.world_size is None else options.rank is None and options.world_size > 1
    if lacks_rank and (processes := _count_processes()) > 1:
        raise SheafValueError(
            f"this is one of {processes} processes, and the loader would give each the same rows: pass rank= and "
            "world_size=, or use sheaf.torch.Loader, which finds them; world_size=1 gives every row to each"
        )


def _count_processes() -> int:
    torch = sys.modules.get("torch.distributed")
    jax = sys.modules.get("jax")
    if torch is not None and torch.is_available() and torch.is_initialized():
        return int(torch.get_world_size())
    return int(jax.process_count()) if jax is not None and jax.distributed.is_initialized() else 1


def _calling_frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    # Skip this function's frames: a frame that references itself keeps every frame's locals alive until a collection.
    frame = frame and frame.f_back and frame.f_back.f_back
    while frame is not None:
        yield frame
        frame = frame.f_back


def _innermost_loop(modules: list[str]) -> str | None:
    names = (module.rpartition(".")[2] for module in modules)
    return next((name for name in names if name in ("fit_loop", "evaluation_loop", "prediction_loop")), None)


def _stacks_batches(fetcher: FrameType, loader: object) -> bool:
    """A custom `collate_fn` is allowed, because it may well expect a list of batches."""
    arguments = fetcher.f_locals
    return (
        arguments.get("dataset") is loader
        and bool(arguments.get("auto_collation"))
        and arguments.get("collate_fn") is sys.modules["torch.utils.data"].default_collate
    )
