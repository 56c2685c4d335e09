"""Finds whether a model keeps packed rows apart, by trying it."""

import inspect
from collections.abc import Sequence

import torch

from sheaf._loader import Loader
from sheaf._trainer_batches import ToModelInputs
from sheaf.errors import SheafValueError

_SEGMENT = 6
#: With one of these, a transform keeps the rows apart by its own means.
_OWN_MEANS = ("attention_mask", "seq_idx", "cu_seq_lens_q")


def check_packs(loader: Loader, models: Sequence[torch.nn.Module], mixed_precision: bool = False) -> None:
    """Refuses a packed `sheaf.transformers.Loader` if each of the models lets its rows see each other."""
    transform = loader._options.transform
    if not models or not isinstance(transform, ToModelInputs) or not transform.is_packed:
        return
    rows = min(loader._options.batch_size, 2)
    if any(_keeps_rows_apart(model, rows, mixed_precision) for model in models):
        return
    if transform.then is not None:
        first = next(iter(Loader(loader._data, **vars(loader._options) | {"rank": 0, "world_size": 1})))
        if not hasattr(first, "keys") or any(key in first for key in _OWN_MEANS):
            return
    raise SheafValueError(
        f"{type(models[0]).__name__} lets the rows of a pack see each other: leave out pack=, "
        "and pass bucket='input_ids' to keep the padding small"
    )


def is_transformers_model(model: object) -> bool:
    """True of PEFT's wrappers too."""
    return hasattr(model, "config") and hasattr(model, "get_input_embeddings")


def outermost_models(module: torch.nn.Module) -> list[torch.nn.Module]:
    """transformers' models of text within a module, without those within them."""
    if not is_transformers_model(module):
        return [model for child in module.children() for model in outermost_models(child)]
    is_built = not any(parameter.is_meta for parameter in module.parameters())
    return [module] if is_built and getattr(module, "main_input_name", None) == "input_ids" else []


def _keeps_rows_apart(model: torch.nn.Module, rows: int, mixed_precision: bool) -> bool:
    """The outputs of a pack's middle segment must not change with the segments around it."""
    arguments = inspect.signature(model.forward).parameters.values()
    takes_positions = any(one.name == "position_ids" or one.kind is one.VAR_KEYWORD for one in arguments)
    if not takes_positions or getattr(model.config, "is_encoder_decoder", False):
        return False
    weights = next(parameter for parameter in model.parameters() if parameter.is_floating_point())
    words = min(model.config.get_text_config().vocab_size, 1000)  # type: ignore[operator, union-attr]
    ids = torch.randint(words, (2, 3, _SEGMENT), generator=torch.Generator().manual_seed(0))
    ids[1, 1] = ids[0, 1]
    ids = ids.flatten(1).to(weights.device)
    positions = torch.arange(_SEGMENT, device=weights.device).repeat(rows, 3)

    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        with torch.no_grad():
            # As many rows at once as the loader gives, since flash attention finds segments only in a lone row.
            calls = (model(input_ids=part, position_ids=positions, use_cache=False) for part in ids.split(rows))
            outputs = torch.cat([call[0] for call in calls])
    finally:
        for module, mode in modes.items():
            module.training = mode
    if outputs.shape[:2] != ids.shape:
        return False
    one, other = outputs[:, _SEGMENT:-_SEGMENT].float().reshape(2, _SEGMENT, -1)
    rounding = torch.finfo(torch.bfloat16 if mixed_precision else weights.dtype).eps
    return bool(((one - other).norm(dim=1) <= max(4 * rounding, 2e-5) * one.norm(dim=1)).all())
