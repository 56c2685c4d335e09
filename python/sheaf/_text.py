"""The steps that turn text into tokens."""

from sheaf._derived import Derived


class TextSteps(Derived):
    pass
