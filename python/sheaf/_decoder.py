"""The base class of the decoders passed in `decode=`."""

from sheaf import _native, _reprs, _secrets
from sheaf._types import StrPath


class DecoderOptions:
    """A frozen dataclass whose `root` may contain credentials, which are left out of reprs and pickles."""

    root: StrPath | None

    def __repr__(self) -> str:
        shown = object.__new__(type(self))
        root = _native.without_secrets(self.root) if isinstance(self.root, str) else self.root
        vars(shown).update(vars(self), root=root)
        return _reprs.of_dataclass(shown)

    def __getstate__(self) -> dict[str, object]:
        is_url = isinstance(self.root, str) and _native.without_secrets(self.root) != self.root
        return vars(self) | {"root": _secrets.of_location(str(self.root)) if is_url else self.root}

    def __setstate__(self, state: dict[str, object]) -> None:
        root = state["root"]
        vars(self).update(state, root=root.reveal() if isinstance(root, _secrets.Secret) else root)
