"""N-step transitions. The buffers themselves are native, because each training step calls them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sheaf._native import check_n_step
from sheaf._types import ColumnPath


@dataclass(frozen=True)
class NStep:
    """Joins up to `n` steps of an episode into one transition, for `ReplayBuffer.sample`.

    A transition stops early at its episode's end. The batch gains `discount`, which is `gamma` to the power of the
    steps taken.

    Args:
        n: The most steps in a transition.
        gamma: The discount for each step.
        reward: The column that is summed, discounted.
        last: More columns that come from the final step. `next_obs` and the buffer's `episode_end` always do.
    """

    n: int
    gamma: float
    reward: ColumnPath = "reward"
    last: Sequence[ColumnPath] = ()

    def __post_init__(self) -> None:
        if isinstance(self.last, Iterable):
            object.__setattr__(self, "last", (self.last,) if isinstance(self.last, str) else tuple(self.last))
        check_n_step(self)
