from sheaf._native.arrays import *  # noqa: F403
from sheaf._native.buffer import *  # noqa: F403
from sheaf._native.dataset import *  # noqa: F403
from sheaf._native.lerobot import *  # noqa: F403
from sheaf._native.loader import *  # noqa: F403
from sheaf._native.samples import *  # noqa: F403
from sheaf._native.spec import *  # noqa: F403
from sheaf._native.text import *  # noqa: F403
from sheaf._native.tree import *  # noqa: F403

__version__: str

def without_secrets(location: str) -> str: ...
