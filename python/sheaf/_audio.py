"""How a column of audio is decoded."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from sheaf import _native
from sheaf._decoder import DecoderOptions
from sheaf._types import Place


@dataclass(frozen=True, repr=False)
class Audio(DecoderOptions):
    """How a loader's `decode=` turns a column of audio into float32 waveforms or log-mel features.

    A cell is the bytes of a WAV, FLAC, MP3, Ogg Vorbis, Opus or M4A file, its path, Hugging Face's struct of both, or
    a struct of `path`, `start` and `duration` in seconds. A clip is mixed to mono, resampled, cropped, normalised and
    turned into features, in that order. `<column>_mask` marks its real samples or frames.

    Args:
        rate: The samples a second that every clip is resampled to.
        seconds: The length that every clip is padded or cut to. Without it, a batch is padded to its longest.
        crop: Which part of a longer clip is kept.
        mono: Whether the channels are averaged into `[T]`. Otherwise a clip is `[C, T]`.
        normalize: Gives each clip zero mean and unit variance, as wav2vec2 takes it. With `"kaldi"` that is done to
            each band, as Speech2Text takes it.
        features: Whisper's log-mel as `[bands, frames]`, or Kaldi's filterbank as `[frames, bands]`.
        bands: The mel bands of the features.
        root: The folder or URL under which paths are found. By default it is the dataset's own folder.
        damaged: For a null or undecodable cell: an error, or zeros with a mask that is all false.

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
    root: Place | None = None
    damaged: Literal["error", "mask"] = "error"

    def __post_init__(self) -> None:
        _native.check_audio(self)
