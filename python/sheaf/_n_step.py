"""N-step transitions. The buffers themselves are native classes, because every training step calls them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sheaf._native import check_n_step
from sheaf._types import ColumnPath


@dataclass(frozen=True)
class NStep:
    """Combines up to `n` steps of an episode into one n-step transition, for `ReplayBuffer.sample`.

    A transition stops early at the end of its episode. The batch gains a `discount` column, which is `gamma` to the
    power of the number of steps taken.

    Args:
        n: The maximum number of steps in a transition.
        gamma: The discount factor per step.
        reward: The column to replace with its discounted sum.
        last: Other columns to take from the final step. `next_obs` and the buffer's `episode_end` always are.
    """

    n: int
    gamma: float
    reward: ColumnPath = "reward"
    last: Sequence[ColumnPath] = ()

    def __post_init__(self) -> None:
        if isinstance(self.last, Iterable):
            object.__setattr__(self, "last", (self.last,) if isinstance(self.last, str) else tuple(self.last))
        check_n_step(self)
