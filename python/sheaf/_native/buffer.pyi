from collections.abc import Iterable, Sequence
from typing import final

from numpy.typing import ArrayLike
from sheaf._n_step import NStep
from sheaf._options import Pads, Windows
from sheaf._types import Array, Batch, ByPath, ColumnPath, Device, Framework, Index, Place, Tree

@final
class Buffer:
    """A copy of a nested dict of arrays, which is read and written by NumPy's indexing.

    It is also a source for `Dataset` and `Loader`, which copy it as it then is.

    Args:
        tree: The arrays to copy.

    Examples:
        >>> rollout = sheaf.Buffer.zeros({"value": sheaf.Spec(())}, 4)
        >>> rollout[1:3] = {"value": np.array([5, 6])}
        >>> rollout["value"].tolist()
        [0.0, 5.0, 6.0, 0.0]
    """

    def __new__(cls, tree: object) -> Buffer: ...
    @staticmethod
    def zeros(specs: object, capacity: int | Sequence[int]) -> Buffer:
        """A buffer of zeros.

        Args:
            specs: A tree of specs, which describes one row.
            capacity: The number of rows. A tuple, such as `(steps, envs)`, gives several axes.
        """

    @property
    def nbytes(self) -> int:
        """The bytes of all its arrays."""

    @property
    def capacity(self) -> int:
        """The longest first axis among its arrays."""

    def __len__(self) -> int:
        """Its capacity."""

    def __getitem__(self, index: Index, /) -> Tree:
        """New NumPy arrays with what each has at an index. A name gives a read-only copy of that array."""

    def __setitem__(self, index: Index, values: object, /) -> None:
        """Writes in place to the keys that `values` has, all or nothing. A name writes the whole of that array."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """A copy of the arrays as they are now, with their first axis as the rows."""

    def minibatches(
        self, size: int, axes: int = 1, seed: int | None = None, to: Framework = "numpy", device: Device | None = None
    ) -> Minibatches:
        """Gives each row once, in random order.

        Args:
            size: The rows of a batch. The last has the rest.
            axes: How many of the first axes are merged into rows.
            seed: Fixes the order. Without it, each call has a fresh one.
            to: The framework whose arrays a batch holds.
            device: The device of PyTorch or JAX that they go to.
        """

@final
class Minibatches:
    """One pass over a `Buffer`. Each batch is read when it is asked for, and `len` counts them all."""

    def __iter__(self) -> Minibatches: ...
    def __len__(self) -> int: ...
    def __next__(self) -> Batch: ...

@final
class SampleInfo:
    """What `ReplayBuffer.sample` says of the steps that it drew."""

    @property
    def index(self) -> Array:
        """Each step's serial number, for `update_priorities`: how many steps were added before it."""

    @property
    def weight(self) -> Array:
        """Each step's importance weight, as float32. Without priorities it is 1."""

@final
class ReplayBuffer:
    """A ring of the latest steps of one or more environments, which is sampled uniformly or by priority.

    Args:
        specs: A tree of specs with fixed shapes: one step of one environment. Values are cast to them and checked.
        capacity: The steps kept, over all environments.
        envs: The number of environments, which is then the first axis of each step.
        episode_end: The bool column, or a list of them, that ends an episode. By default, those named `done`,
            `terminated`, `truncated` and the like.
        next_of: `{"next_obs": "obs"}` stores `next_obs` only where no step follows, and makes its windows those of
            `obs` one step later.
        alpha: Draws steps in proportion to `(priority + 1e-8) ** alpha`. A new step gets the highest priority so far.
        seed: The seed of the draws.
        to: The framework whose arrays a sample holds.
        device: The device of PyTorch or JAX that they go to.

    Examples:
        >>> replay = sheaf.ReplayBuffer({"obs": sheaf.Spec((4,)), "reward": sheaf.Spec(())}, capacity=1000)
        >>> replay.add({"obs": np.ones(4), "reward": 0.5})
        >>> batch, info = replay.sample(2)
        >>> batch["reward"].tolist(), info.index.tolist()
        ([0.5, 0.5], [0, 0])
    """

    def __new__(
        cls,
        specs: object,
        capacity: int,
        *,
        envs: int | None = None,
        episode_end: ColumnPath | Iterable[ColumnPath] | None = None,
        next_of: ByPath[ColumnPath] | None = None,
        alpha: float | None = None,
        seed: int = 0,
        to: Framework = "numpy",
        device: Device | None = None,
    ) -> ReplayBuffer: ...
    @staticmethod
    def load(
        path: Place, *, capacity: int | None = None, to: Framework | None = None, device: Device | None = None
    ) -> ReplayBuffer:
        """The buffer that `save` wrote. It goes on to draw what that one would have.

        Args:
            path: The folder.
            capacity: Another size. The newest steps that fit are kept.
            to: Another framework than the saved one.
            device: The device of PyTorch or JAX, which is not saved.
        """

    @property
    def specs(self) -> Tree:
        """What one step of one environment is."""

    @property
    def capacity(self) -> int:
        """The most steps that it holds."""

    def __len__(self) -> int:
        """The steps that it holds now."""

    def add(self, step: object, mask: ArrayLike | None = None) -> None:
        """Adds one step of each environment. After an error nothing has changed.

        Args:
            step: Arrays, lists or numbers, nested as the specs are.
            mask: False for the environments to leave out.
        """

    def extend(self, steps: object, mask: ArrayLike | None = None) -> None:
        """Adds many steps, or after an error none.

        Args:
            steps: Arrays with time first and environments next, or a `Dataset`. Each row of a grouped one is a whole
                episode.
            mask: With arrays, false for the steps to leave out.
        """

    def sample(
        self,
        batch_size: int,
        beta: float = 0.4,
        windows: Windows | None = None,
        pad: Pads | None = None,
        n_step: NStep | None = None,
    ) -> tuple[Batch, SampleInfo]:
        """Draws steps with replacement, and gives them as new arrays beside a `SampleInfo`.

        Args:
            batch_size: The steps to draw.
            beta: With priorities, the exponent of the importance weights.
            windows: Gives the steps around each drawn one, with its episode as the series.
            pad: How windows are filled outside their episode.
            n_step: Joins each drawn step with those after it.
        """

    def update_priorities(self, index: ArrayLike, priorities: ArrayLike) -> None:
        """Gives steps new priorities, passing over any that have been overwritten since they were drawn.

        Args:
            index: The `index` of a `SampleInfo`.
            priorities: A number for each. One that is negative or not finite is an error, and then none is changed.
        """

    def save(self, path: Place) -> None:
        """Writes the steps, priorities and random state. Until it returns, an earlier save there is whole.

        Args:
            path: The folder.
        """

def check_n_step(n_step: NStep) -> None: ...
