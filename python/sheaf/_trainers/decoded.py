"""Finds the columns that a loader's options refer to, and the model's argument names for decoded columns."""

from collections.abc import Collection
from typing import NamedTuple

from sheaf import _arguments as check
from sheaf._audio import Audio
from sheaf._loader import LoaderOptions
from sheaf._trainers.batches import INPUTS, LABELS, DecodedInput
from sheaf._trainers.model import ModelNeeds
from sheaf._transform import split
from sheaf._types import ColumnPath
from sheaf.errors import SheafValueError


class DecodedColumns(NamedTuple):
    #: The top-level batch keys of decoded columns and of the columns transformed along with them.
    keys: list[str]
    image: DecodedInput | None
    audio: DecodedInput | None


class _Decoding(NamedTuple):
    key: ColumnPath
    source: ColumnPath
    decoder: object

    @property
    def along(self) -> list[ColumnPath]:
        return [path for path, _ in check.by_path(getattr(self.decoder, "along", None) or {}, "along")]


def _decodings(options: LoaderOptions) -> list[_Decoding]:
    entries = check.by_path(options.get("decode") or {}, "decode")
    return [
        _Decoding(key, *entry) if isinstance(entry, tuple) else _Decoding(key, key, entry) for key, entry in entries
    ]


def _outermost(path: ColumnPath, columns: Collection[str]) -> str:
    if not isinstance(path, str):
        return path[0]
    return path if path in columns else path.partition(".")[0]


def named_columns(columns: Collection[str], options: LoaderOptions) -> list[str]:
    """Returns the columns that the options need, whether or not the model uses them."""
    pack = options.get("pack")
    decodings = _decodings(options)
    paths = [
        *check.paths(options.get("bucket") or None, "bucket"),
        *([] if pack is None or pack.mask is None else [pack.mask]),
        *(path for decoding in decodings for path in (decoding.source, *decoding.along)),
        *(transform.column for transform in split(options.get("transform"))[0]),
    ]
    return [name for path in paths if (name := _outermost(path, columns)) in columns]


def decoded_keys(columns: Collection[str], options: LoaderOptions) -> list[str]:
    return [_outermost(path, columns) for entry in _decodings(options) for path in (entry.key, *entry.along)]


def decoded_columns(
    columns: Collection[str], keep: Collection[str], options: LoaderOptions, model: ModelNeeds
) -> DecodedColumns:
    """Renames one image and one audio column to the model's arguments, unless they are listed in `keep`."""
    images: list[DecodedInput] = []
    audios: list[DecodedInput] = []
    for key, _, decoder in _decodings(options):
        if not isinstance(key, str) or key != _outermost(key, columns) or key in (*keep, *LABELS):
            continue
        known = [key] if key in (*INPUTS, *model.arguments) else []
        if isinstance(decoder, Audio):
            name = next(iter(known), None) or _audio_name(decoder, model)
            masks = f"{name}_mask", "feature_attention_mask", "padding_mask"
            # A model that takes features as input_values, as AST does, attends to patches, not to frames.
            is_attended = "input_ids" not in columns and (decoder.features is None or name != "input_values")
            mask = model.first_named(*(["attention_mask"] if is_attended else []), *masks)
            audios.append(DecodedInput(key, name, mask))
        else:
            is_clip = getattr(decoder, "frames", None) is not None and "pixel_values_videos" in model.arguments
            name = next(iter(known), "pixel_values_videos" if is_clip else "pixel_values")
            images.append(DecodedInput(key, name, "pixel_mask"))
    if "pixel_values" in columns:
        images = [DecodedInput("pixel_values", "pixel_values", "pixel_mask")]
    return DecodedColumns(decoded_keys(columns, options), _only(images), _only(audios))


def _audio_name(audio: Audio, model: ModelNeeds) -> str:
    if audio.features is not None:
        return model.first_named("input_features", "input_values")
    if model.first_named("input_values", "input_features") == "input_features":
        raise SheafValueError(
            "the model takes input_features, and the audio is decoded as a waveform: "
            "pass Audio(..., features='whisper') or features='kaldi', whichever it was trained on"
        )
    return "input_values"


def _only(inputs: list[DecodedInput]) -> DecodedInput | None:
    renamed = [media for media in inputs if media.key != media.name]
    if len(renamed) > 1:
        keys = [media.key for media in renamed]
        raise SheafValueError(
            f"only one decoded column can be {renamed[0].name}, and there are {', '.join(keys)}: "
            f"keep={keys[1:]} gives the others under their own names"
        )
    return next(iter(renamed or inputs), None)
