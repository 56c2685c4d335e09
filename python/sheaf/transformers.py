"""A loader whose batches go straight into transformers' models, and trainers that accept it."""

import functools
from typing import TypeVar, cast

import transformers

from sheaf._trainers.loader import Loader
from sheaf._trainers.trainer import Trainer
from sheaf._transform import is_from
from sheaf.errors import SheafTypeError

__all__ = ["Loader", "Trainer", "adapt"]

_TrainerClass = TypeVar("_TrainerClass", bound=type[transformers.Trainer])


def adapt(cls: _TrainerClass) -> _TrainerClass:
    """Returns a subclass of a transformers or TRL trainer that accepts sheaf's loaders, as `Trainer` does.

    Args:
        cls: Any subclass of transformers' `Trainer`, such as `Seq2SeqTrainer`, `SFTTrainer`, `DPOTrainer` or your own.

    Examples:
        >>> import transformers
        >>> issubclass(sheaf.transformers.adapt(transformers.Seq2SeqTrainer), transformers.Seq2SeqTrainer)
        True
    """
    if not isinstance(cls, type) or not issubclass(cls, transformers.Trainer):
        raise SheafTypeError(f"adapt takes a subclass of transformers' Trainer, found {cls!r}")
    return cast(_TrainerClass, _adapted_class(cast(type, cls)))


@functools.cache
def _adapted_class(cls: type) -> type:
    if cls is transformers.Trainer:
        return Trainer
    if issubclass(cls, Trainer):
        return cls
    bases: tuple[type, ...] = (Trainer, cls)
    if any(is_from(base, "trl") for base in cls.__mro__):
        from sheaf._trainers.trl import adapted_bases

        bases = adapted_bases(cls)
    return type(cls.__name__, bases, {"__module__": __name__, "__doc__": cls.__doc__})
