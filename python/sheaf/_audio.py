"""Options for decoding an audio column."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from sheaf import _native
from sheaf._decoder import DecoderOptions
from sheaf._types import StrPath


@dataclass(frozen=True, repr=False)
class Audio(DecoderOptions):
    """Decodes an audio column to float32 waveforms or log-mel features. Pass it in a loader's `decode=`.

    Each value is the bytes of a WAV, FLAC, MP3, Ogg Vorbis, Opus or M4A file, a path to such a file, a Hugging Face
    struct of `bytes` and `path`, or a struct of `path`, `start` and `duration` in seconds. Each clip is mixed to mono,
    resampled, cropped, normalized and converted to features, in that order. `<column>_mask` is true for the samples or
    frames that are not padding.

    Args:
        rate: The sample rate in Hz that every clip is resampled to.
        seconds: The duration that every clip is padded or cropped to. By default, a batch is padded to its longest
            clip.
        crop: Which part of a longer clip to keep.
        mono: Whether to average the channels, giving shape `[T]`. Otherwise a clip has shape `[C, T]`.
        normalize: Normalizes each clip to zero mean and unit variance, as wav2vec2 expects. With `features="kaldi"`,
            each band is normalized separately, as Speech2Text expects.
        features: `"whisper"` for Whisper's log-mel spectrogram as `[bands, frames]`, or `"kaldi"` for Kaldi's
            filterbank features as `[frames, bands]`.
        bands: The number of mel bands.
        root: The folder or URL that relative paths are resolved against. By default, the dataset's folder.
        damaged: For a null or undecodable value, `"error"` raises, and `"mask"` returns zeros with an all-false mask.

    Examples:
        >>> clips = sheaf.Dataset("data/speech", format="audio")
        >>> whisper = sheaf.Audio(16_000, seconds=30, features="whisper")
        >>> next(iter(sheaf.Loader(clips, 2, decode={"audio": whisper})))["audio"].shape
        (2, 80, 3000)
    """

    rate: int
    _: KW_ONLY
    seconds: float | None = None
    crop: Literal["start", "center", "random"] = "start"
    mono: bool = True
    normalize: bool = False
    features: Literal["whisper", "kaldi"] | None = None
    bands: int = 80
    root: StrPath | None = None
    damaged: Literal["error", "mask"] = "error"

    def __post_init__(self) -> None:
        _native.check_audio(self)
