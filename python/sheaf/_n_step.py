"""N-step transitions. The buffers themselves are native, because a training loop calls them at every step."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sheaf._native import check_n_step

Path = str | tuple[str, ...]


@dataclass(frozen=True)
class NStep:
    """Joins up to `n` steps of an episode into one transition, for `ReplayBuffer.sample`.

    The column `reward` is summed, discounted by `gamma` a step. The columns in `last` or in the buffer's `next_of`,
    and those that end an episode, come from the final step. The batch gains `discount`, which is `gamma` to the
    power of the steps taken.
    """

    n: int
    gamma: float
    reward: Path = "reward"
    last: Sequence[Path] = ()

    def __post_init__(self) -> None:
        if isinstance(self.last, Iterable):
            object.__setattr__(self, "last", (self.last,) if isinstance(self.last, str) else tuple(self.last))
        check_n_step(self)
