"""Tests whether a model isolates the packed segments of a row, by running it on a small probe."""

import inspect
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from sheaf._loader import Loader
from sheaf._trainers.batches import ToModelInputs
from sheaf._trainers.epochs import rebuilt
from sheaf._transform import split
from sheaf.errors import SheafValueError

_SEGMENT = 6
#: A transform that adds one of these keys isolates the segments itself.
_ISOLATION_KEYS = ("attention_mask", "seq_idx", "cu_seq_lens_q")


class Probe(NamedTuple):
    """A model, as its trainer runs it."""

    model: torch.nn.Module
    #: The model with any wrappers for sharding or mixed precision.
    wrapped: torch.nn.Module
    device: torch.device
    mixed_precision: bool


def check_packs(loader: Loader, probes: Sequence[Probe]) -> None:
    """Rejects a packed `sheaf.transformers.Loader` if every model lets packed segments attend to each other."""
    _, transform = split(loader._options.transform)
    if not probes or not isinstance(transform, ToModelInputs) or not transform.is_packed:
        return
    if any(_keeps_rows_apart(probe, min(loader._options.batch_size, 2)) for probe in probes):
        return
    if transform.then is not None:
        first = next(iter(rebuilt(loader, rank=0, world_size=1)))
        if not hasattr(first, "keys") or any(key in first for key in _ISOLATION_KEYS):
            return
    fix = "leave out pack=, and pass bucket='input_ids' to keep the padding small"
    if any(_keeps_rows_apart(probe, 1) for probe in probes):
        fix = "its attention finds them only in a batch of one packed row, so pass batch_size=1 and a longer Pack"
    raise SheafValueError(f"{type(probes[0].model).__name__} does not keep the rows of a pack apart: {fix}")


def is_transformers_model(model: object) -> bool:
    """Also true for PEFT's wrappers."""
    return hasattr(model, "config") and hasattr(model, "get_input_embeddings")


def outermost_models(module: torch.nn.Module) -> list[torch.nn.Module]:
    """Returns the outermost transformers text models inside a module."""
    if not is_transformers_model(module):
        return [model for child in module.children() for model in outermost_models(child)]
    return [module] if getattr(module, "main_input_name", None) == "input_ids" else []


def _keeps_rows_apart(probe: Probe, rows: int) -> bool:
    """Checks that a pack's middle segment has the same output as it has alone, whatever its neighbours contain."""
    model = probe.model
    arguments = inspect.signature(model.forward).parameters.values()
    takes_positions = any(arg.name == "position_ids" or arg.kind is arg.VAR_KEYWORD for arg in arguments)
    if not takes_positions or getattr(model.config, "is_encoder_decoder", False):
        return False
    words = min(getattr(model.config.get_text_config(), "vocab_size", 2), 1000)  # type: ignore[operator, union-attr]
    ids = torch.randint(words, (2, 3, _SEGMENT), generator=torch.Generator().manual_seed(0)).to(probe.device)
    ids[1, 1] = ids[0, 1]
    positions = torch.arange(_SEGMENT, device=probe.device).repeat(rows, 3)
    needs_labels = any(arg.name == "labels" and arg.default is arg.empty for arg in arguments)

    def outputs(ids: torch.Tensor, **more: torch.Tensor | None) -> torch.Tensor | None:
        """Returns the model's first per-token output."""
        found = probe.wrapped(input_ids=ids, use_cache=False, **more, **({"labels": ids} if needs_labels else {}))
        per_token = (out for out in tree_leaves(found) if isinstance(out, torch.Tensor) and out.shape[:2] == ids.shape)
        return next((out.float().reshape(*ids.shape, -1).nan_to_num(neginf=0) for out in per_token), None)

    modes = {module: module.training for module in probe.wrapped.modules()}
    try:
        probe.wrapped.eval()
        with torch.no_grad():
            # Match the loader's batch size, because flash attention detects segments only in a batch of one row.
            packs = [outputs(part, position_ids=positions) for part in torch.split(ids.flatten(1), rows)]
            alone = outputs(ids[:1, 1], position_ids=None) if packs[0] is not None else None
    finally:
        for module, mode in modes.items():
            module.training = mode
    if alone is None:
        # A model with one output per row would score the whole pack. A model that returns only its loss cannot be
        # tested.
        return needs_labels
    first, second = torch.cat(packs)[:, _SEGMENT:-_SEGMENT]  # type: ignore[arg-type]
    dtype = next(parameter.dtype for parameter in model.parameters() if parameter.is_floating_point())
    rounding = torch.finfo(torch.bfloat16 if probe.mixed_precision else dtype).eps
    # Different shapes round differently, so the looser comparison with `alone` detects only wrong positions.
    limits = (second, max(4 * rounding, 1e-5)), (alone[0], max(32 * rounding, 0.02))
    return all((first - expected).norm() <= limit * first.norm() for expected, limit in limits)
