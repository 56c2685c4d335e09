from collections.abc import Iterable, Sequence
from typing import final

from numpy.typing import ArrayLike
from sheaf._n_step import NStep
from sheaf._options import Pads, Windows
from sheaf._types import Array, Batch, ByPath, ColumnPath, Device, Framework, Index, StrPath, Tree

@final
class Buffer:
    """A copy of a nested dict of arrays, which is read and written with NumPy indexing.

    It can also be the source of a `Dataset` or `Loader`, which takes a snapshot of its contents.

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
        """Creates a buffer filled with zeros.

        Args:
            specs: A tree of specs that describes one row.
            capacity: The number of rows. A tuple such as `(steps, envs)` creates several leading axes.
        """

    @property
    def nbytes(self) -> int:
        """The total size of the arrays in bytes."""

    @property
    def capacity(self) -> int:
        """The length of the longest first axis among the arrays."""

    def __len__(self) -> int:
        """The same as `capacity`."""

    def __getitem__(self, index: Index, /) -> Tree:
        """Indexes every array, and returns new NumPy arrays. A name returns a read-only copy of that array."""

    def __setitem__(self, index: Index, values: object, /) -> None:
        """Writes in place to the keys in `values`, all or nothing. A name overwrites that whole array."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Exports a snapshot of the arrays, with their first axis as the rows."""

    def minibatches(
        self, size: int, axes: int = 1, seed: int | None = None, to: Framework = "numpy", device: Device | None = None
    ) -> Minibatches:
        """Iterates over shuffled minibatches, which contain each row once.

        Args:
            size: The number of rows per batch. The last batch may be smaller.
            axes: The number of leading axes to flatten into rows.
            seed: Makes the order reproducible. Without it, each call uses a new order.
            to: The framework of the arrays in each batch.
            device: The PyTorch or JAX device to put the arrays on.
        """

@final
class Minibatches:
    """One pass over a `Buffer`. Batches are read lazily, and `len` is their total number."""

    def __iter__(self) -> Minibatches: ...
    def __len__(self) -> int: ...
    def __next__(self) -> Batch: ...

@final
class SampleInfo:
    """The indices and importance weights of the steps returned by `ReplayBuffer.sample`."""

    @property
    def index(self) -> Array:
        """Each step's serial number (the number of steps added before it), for `update_priorities`."""

    @property
    def weight(self) -> Array:
        """Each step's importance weight, as float32. Without priorities it is 1."""

@final
class ReplayBuffer:
    """A ring buffer of the latest steps from one or more environments, sampled uniformly or by priority.

    Args:
        specs: A tree of fixed-shape specs that describes one step of one environment. Values are cast to the specs and
            validated against them.
        capacity: The maximum number of steps stored, across all environments.
        envs: The number of environments. If set, each step has a leading axis of this size.
        episode_end: The bool column, or list of columns, that marks the end of an episode. By default, any columns
            named `done`, `terminated`, `truncated` and the like.
        next_of: Avoids storing observations twice. With `{"next_obs": "obs"}`, `next_obs` is stored only where no step
            follows, and its windows are the windows of `obs` shifted by one step.
        alpha: Enables prioritized replay, which samples steps in proportion to `(priority + 1e-8) ** alpha`. A new step
            gets the highest priority seen so far.
        seed: The random seed for sampling.
        to: The framework of the sampled arrays.
        device: The PyTorch or JAX device to put the arrays on.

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
        path: StrPath, *, capacity: int | None = None, to: Framework | None = None, device: Device | None = None
    ) -> ReplayBuffer:
        """Loads a buffer written by `save`. It continues with the same samples that the saved buffer would draw.

        Args:
            path: The folder that the buffer was saved to.
            capacity: A new capacity. The newest steps that fit are kept.
            to: The framework of the sampled arrays. By default, the one that was saved.
            device: The PyTorch or JAX device, which is not saved.
        """

    @property
    def specs(self) -> Tree:
        """The specs of one step of one environment."""

    @property
    def capacity(self) -> int:
        """The maximum number of steps stored."""

    def __len__(self) -> int:
        """The number of steps currently stored."""

    def add(self, step: object, mask: ArrayLike | None = None) -> None:
        """Adds one step from each environment. If it raises an error, the buffer is unchanged.

        Args:
            step: Arrays, lists or numbers, with the same structure as the specs.
            mask: False for the environments to skip.
        """

    def extend(self, steps: object, mask: ArrayLike | None = None) -> None:
        """Adds many steps at once. If it raises an error, the buffer is unchanged.

        Args:
            steps: Arrays with time as the first axis and environments as the second, or a `Dataset`. Each row of a
                grouped dataset is a whole episode.
            mask: With arrays, false for the steps to skip.
        """

    def sample(
        self,
        batch_size: int,
        beta: float = 0.4,
        windows: Windows | None = None,
        pad: Pads | None = None,
        n_step: NStep | None = None,
    ) -> tuple[Batch, SampleInfo]:
        """Samples steps with replacement. Returns a batch of new arrays and a `SampleInfo`.

        Args:
            batch_size: The number of steps to sample.
            beta: With priorities, the exponent of the importance weights.
            windows: Returns a window of steps around each sampled step, treating its episode as the series.
            pad: How to fill the positions of a window that are outside its episode.
            n_step: Combines each sampled step with the following steps into an n-step transition.
        """

    def update_priorities(self, index: ArrayLike, priorities: ArrayLike) -> None:
        """Sets the priorities of steps, skipping any that have been overwritten since they were sampled.

        Args:
            index: The `index` of a `SampleInfo`.
            priorities: One number per index. If any is negative or not finite, an error is raised and no priority
                changes.
        """

    def save(self, path: StrPath) -> None:
        """Saves the steps, priorities and random state atomically: an earlier save stays intact until this returns.

        Args:
            path: The folder to write to.
        """

def check_n_step(n_step: NStep) -> None: ...
