"""Finds the columns that a loader's options name, and the names under which a model takes the decoded ones."""

from collections.abc import Collection
from typing import NamedTuple

from sheaf import _arguments as check
from sheaf._audio import Audio
from sheaf._loader import LoaderOptions
from sheaf._trainer_batches import INPUTS, LABELS, DecodedInput
from sheaf._trainer_model import ModelNeeds
from sheaf._transform import split
from sheaf._types import ColumnPath
from sheaf.errors import SheafValueError


class DecodedColumns(NamedTuple):
    #: The outermost keys of a batch that hold what was decoded, or moved along with it.
    keys: list[str]
    image: DecodedInput | None
    sound: DecodedInput | None


class _Decoding(NamedTuple):
    key: ColumnPath
    source: ColumnPath
    decoder: object

    @property
    def along(self) -> list[ColumnPath]:
        return [path for path, _ in check.by_path(getattr(self.decoder, "along", None) or {}, "along")]


def _decodings(options: LoaderOptions) -> list[_Decoding]:
    entries = check.by_path(options.get("decode") or {}, "decode")
    return [_Decoding(key, *own) if isinstance(own, tuple) else _Decoding(key, key, own) for key, own in entries]


def _outermost(path: ColumnPath, columns: Collection[str]) -> str:
    if not isinstance(path, str):
        return path[0]
    return path if path in columns else path.partition(".")[0]


def named_columns(columns: Collection[str], options: LoaderOptions) -> list[str]:
    """The columns that the options need, whether or not a model does."""
    pack, decodings = options.get("pack"), _decodings(options)
    paths = [
        *check.paths(options.get("bucket") or None, "bucket"),
        *([] if pack is None or pack.mask is None else [pack.mask]),
        *(path for one in decodings for path in (one.source, *one.along)),
        *(one.column for one in split(options.get("transform"))[0]),
    ]
    return [name for path in paths if (name := _outermost(path, columns)) in columns]


def decoded_keys(columns: Collection[str], options: LoaderOptions) -> list[str]:
    return [_outermost(path, columns) for one in _decodings(options) for path in (one.key, *one.along)]


def decoded_columns(
    columns: Collection[str], keep: Collection[str], options: LoaderOptions, model: ModelNeeds
) -> DecodedColumns:
    """One image and one sound get a model's names for them, unless they are asked for under their own."""
    images: list[DecodedInput] = []
    sounds: list[DecodedInput] = []
    for key, _, decoder in _decodings(options):
        if not isinstance(key, str) or key != _outermost(key, columns) or key in (*keep, *LABELS):
            continue
        own = [key] if key in (*INPUTS, *model.arguments) else []
        if isinstance(decoder, Audio):
            name = next(iter(own), None) or _sound_name(decoder, model)
            masks = f"{name}_mask", "feature_attention_mask", "padding_mask"
            # A model that takes features as input_values, as AST does, attends to patches of them and not to frames.
            is_attended = "input_ids" not in columns and (decoder.features is None or name != "input_values")
            mask = model.first_named(*(["attention_mask"] if is_attended else []), *masks)
            sounds.append(DecodedInput(key, name, mask))
        else:
            is_clip = getattr(decoder, "frames", None) is not None and "pixel_values_videos" in model.arguments
            name = next(iter(own), "pixel_values_videos" if is_clip else "pixel_values")
            images.append(DecodedInput(key, name, "pixel_mask"))
    if "pixel_values" in columns:
        images = [DecodedInput("pixel_values", "pixel_values", "pixel_mask")]
    return DecodedColumns(decoded_keys(columns, options), _only(images), _only(sounds))


def _sound_name(audio: Audio, model: ModelNeeds) -> str:
    if audio.features is not None:
        return model.first_named("input_features", "input_values")
    if model.first_named("input_values", "input_features") == "input_features":
        raise SheafValueError(
            "the model takes input_features, and the sound is decoded as a waveform: "
            "pass Audio(..., features='whisper') or features='kaldi', whichever it was trained on"
        )
    return "input_values"


def _only(inputs: list[DecodedInput]) -> DecodedInput | None:
    renamed = [one for one in inputs if one.key != one.name]
    if len(renamed) > 1:
        keys = [one.key for one in renamed]
        raise SheafValueError(
            f"only one decoded column can be {renamed[0].name}, and there are {', '.join(keys)}: "
            f"keep={keys[1:]} gives the others under their own names"
        )
    return next(iter(renamed or inputs), None)
