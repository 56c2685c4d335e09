"""Selects the columns that a transformers model receives, and how each is padded."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

from sheaf import _arguments as check
from sheaf import _native
from sheaf._dataset import Dataset
from sheaf._loader import LoaderOptions
from sheaf._options import Pad
from sheaf._specs import Spec
from sheaf._trainers.batches import (
    INPUTS,
    LABELS,
    LOSS_MASKS,
    MAIN_INPUTS,
    PREFERENCE_IDS,
    UNTRUNCATED_IDS,
    ToModelInputs,
)
from sheaf._trainers.decoded import DecodedColumns, decoded_columns, named_columns
from sheaf._trainers.model import ModelNeeds
from sheaf._transform import added_keys, split
from sheaf._types import Array, Batch, ColumnPath, Tree
from sheaf.errors import SheafTypeError, SheafValueError

#: The number of rows sampled to infer whether a list has one value per token.
_SAMPLE_ROWS = 256
_PER_TOKEN = ("attention_mask", "token_type_ids", "position_ids", *LOSS_MASKS)


class NoInputsError(SheafValueError):
    """The data has none of the standard model input columns."""


def for_models(
    data: Dataset,
    causal: bool,
    keep: list[str],
    options: LoaderOptions,
    model: ModelNeeds,
    collator: Callable[..., Batch] | None = None,
) -> tuple[Dataset, LoaderOptions]:
    """Returns the dataset and options for a loader whose batches are a model's keyword arguments."""
    specs = data.spec
    options = options.copy()
    pack = options.get("pack")
    in_engine, then = split(options.get("transform"))
    added = added_keys(in_engine)
    decoded = decoded_columns(specs, keep, options, model)
    inputs = _inputs(specs, causal, keep, model, decoded, has_labels="labels" in added)
    renamed = [media.key for media in (decoded.image, decoded.audio) if media is not None]
    needs_ids = causal or pack is not None
    if not (inputs or keep or renamed) or (needs_ids and "input_ids" not in inputs):
        raise (SheafValueError if needs_ids or not _has_numbers(specs) else NoInputsError)(
            f"expected a column input_ids, found {', '.join(specs)}: tokenize or chat makes it, "
            "preferences makes the ids of pairs, "
            "columns={'input_ids': ...} renames one, and decode= makes a model's input of an image or audio"
        )
    if pack is not None:
        if causal and _native.column_role(data, "input_ids") == "unended_ids":
            raise SheafValueError(
                "these documents have no end token, so a causal model could not learn where they stop in a pack: "
                "tokenize(append='eos') adds one, and append=False confirms that none is wanted"
            )
        inputs = [name for name in inputs if name != "position_ids"]
        if "attention_mask" in inputs and pack.mask is None:
            options["pack"] = dataclasses.replace(pack, mask="attention_mask")

    bucket = check.paths(options.get("bucket") or None, "bucket")
    others = [name for name in keep if name in specs or name not in (*decoded.keys, *added)]
    columns = list(dict.fromkeys([*inputs, *others, *named_columns(specs, options)]))
    if columns != list(specs):
        data = Dataset(data, columns=columns)

    pads = _pads(options)
    main = next((name for name in MAIN_INPUTS if name in inputs and name not in decoded.keys), "")
    of_main = pads.get(main, pads.get("*", Pad()))
    per_token = {main, *_PER_TOKEN}
    if main and (pack is not None or _moves_values(of_main)):
        per_token.update(_per_token_lists(data, main, inputs, causal, model))
    if options.get("pad") is not None or pack is not None or bucket:
        data = _with_ragged_blocks(data, [name for name in inputs if name in per_token])
    specs = data.spec
    for name in (name for name in inputs if _shape(specs[name])[:1] == (None,)):
        like = of_main if name in per_token else Pad()
        if name not in per_token and name in bucket and "*" in pads:
            like = dataclasses.replace(pads["*"], side="right", keep="start")
        pad = pads.get(name, like if name == main else dataclasses.replace(like, fill=0))
        # Labels are filled with -100 later, once they are int64.
        pads[name] = dataclasses.replace(pad, mask=True, fill=0 if name in LABELS else pad.fill)
    # The model determines the name of the mask for audio or video.
    for key in (*decoded.keys, "*") if decoded.keys else ():
        if key in pads and isinstance(pads[key].mask, str):
            pads[key] = dataclasses.replace(pads[key], mask=True)
    if "start_positions" in inputs and main == "input_ids" and of_main.keep == "end":
        data = Dataset(data, columns={name: name for name in specs} | {UNTRUNCATED_IDS: main})
        pads[UNTRUNCATED_IDS] = Pad(jagged=True, lengths=True)

    casts = dict(options.get("cast") or {})
    if "float64" not in casts:
        doubles = (name for name in inputs if name not in keep and _dtype(specs[name]) == "float64")
        options["cast"] = {**dict.fromkeys(doubles, "float32"), **casts}
    row_index = options.get("row_index")
    options["pad"] = pads
    views = [key for key in decoded.keys if key in (*renamed, *model.arguments)]
    masks = [
        f"{name}_mask" for name in (*inputs, *views) if name in PREFERENCE_IDS or f"{name}_mask" in model.arguments
    ]
    to_inputs = ToModelInputs(
        keys=[*inputs, *views, *masks, *added, *keep, *([row_index] if row_index else [])],
        causal=causal,
        is_packed=pack is not None,
        pads_left=bool(main) and of_main.side == "left",
        then=then,
        kept=keep,
        has_target=any(name in inputs and name not in per_token for name in LABELS) and _moves_values(of_main),
        image=decoded.image,
        audio=decoded.audio,
        decoded=decoded.keys,
        collator=collator,
    )
    options["transform"] = [*in_engine, to_inputs] if in_engine else to_inputs
    return data, options


def with_ids_pad(options: LoaderOptions, change: Callable[[Pad], Pad]) -> LoaderOptions:
    """Returns the options with a changed `Pad` for `input_ids`, which per-token columns also inherit."""
    pads = _pads(options)
    changed = options.copy()
    changed["pad"] = pads | {"input_ids": change(pads.get("input_ids", pads.get("*", Pad())))}
    return changed


def _pads(options: LoaderOptions) -> dict[ColumnPath, Pad]:
    given = options.get("pad")
    return dict(given) if isinstance(given, Mapping) else {"*": given or Pad()}


def _has_numbers(specs: Mapping[str, Tree]) -> bool:
    return any(_dtype(spec) not in ("str", "") for spec in specs.values())


def _inputs(
    specs: Mapping[str, Tree],
    causal: bool,
    keep: list[str],
    model: ModelNeeds,
    decoded: DecodedColumns,
    has_labels: bool,
) -> list[str]:
    """Returns the columns that a model accepts. With `has_labels`, a transform creates the labels."""
    label = None if has_labels else next((name for name in LABELS if name in specs), None)
    if causal and label and (label != "labels" or not _shape(specs[label]) or _dtype(specs[label]).startswith("float")):
        label = None
    if label and label not in (*keep, *decoded.keys) and _dtype(specs[label]) == "str":
        raise SheafTypeError(
            f"column '{label}' contains text, but a model takes numbers: vocabulary={{'{label}': 'auto'}} gives "
            "classes their codes, and tokenize makes ids of sentences"
        )
    has_token_labels = causal or (label is not None and bool(_shape(specs[label])))
    wanted = {*INPUTS, *PREFERENCE_IDS, *(LOSS_MASKS if has_token_labels else ())}
    wanted.update(name for name in model.arguments if name in specs and _dtype(specs[name]) not in ("str", ""))
    renamed = [media.key for media in (decoded.image, decoded.audio) if media is not None]
    return [name for name in specs if name in (label, *renamed) or (name in wanted and name not in LABELS)]


def _moves_values(pad: Pad) -> bool:
    """Whether `pad` truncates or shifts values, so that per-token columns must be padded in the same way."""
    return (pad.side, pad.length, pad.max_length, pad.multiple_of) != ("right", None, None, 1)


def _per_token_lists(data: Dataset, main: str, inputs: list[str], causal: bool, model: ModelNeeds) -> list[str]:
    """Returns the inputs with one value per token of `main`. Targets and multi-label vectors are not per token."""
    specs = data.spec
    found = []
    unknown = []
    for name in inputs:
        is_label = name in LABELS
        role = _native.column_role(data, name)
        if (
            name in (*MAIN_INPUTS, *_PER_TOKEN, "pixel_values")
            or name.startswith("decoder_")
            or not _shape(specs[name])
        ):
            continue
        if is_label and (causal or role == "token_labels"):
            found.append(name)
        elif not is_label or not (role == "target_labels" or model.is_encoder_decoder or "decoder_input_ids" in inputs):
            unknown.append(name)
    if unknown:
        rows = Dataset(data, columns=[main, *unknown])[:_SAMPLE_ROWS]
        found += [name for name in unknown if np.array_equal(_lengths(rows, name), _lengths(rows, main))]
    return found


def _lengths(rows: Mapping[str, Array], name: str) -> Array:
    mask = rows.get(f"{name}_mask")
    if mask is None:
        return np.full(len(rows[name]), rows[name].shape[1])
    is_real = mask.any(tuple(range(2, mask.ndim)))
    return (is_real * np.arange(1, mask.shape[1] + 1)).max(1)


def _with_ragged_blocks(data: Dataset, names: list[str]) -> Dataset:
    """Marks fixed-length lists as variable-length, since only those are truncated, padded and packed."""
    specs = data.spec
    blocks = {name: shape for name in names if (shape := _shape(specs[name])) and shape[0] is not None}
    ragged = {name: Spec((None, *shape[1:]), _dtype(specs[name])) for name, shape in blocks.items()}
    return Dataset(data, spec=ragged) if ragged else data


def _shape(spec: Tree) -> tuple[int | None, ...]:
    return spec.shape if isinstance(spec, Spec) else ()


def _dtype(spec: Tree) -> str:
    """Returns the dtype's name, which is "str" for bytes too, and empty for a struct."""
    if not isinstance(spec, Spec):
        return ""
    return "str" if spec.dtype.kind in "US" else str(spec.dtype)
