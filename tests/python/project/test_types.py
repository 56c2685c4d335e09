"""The declared types agree with what runs. `mypy` itself checks typed_program.py."""

import dataclasses
import inspect
import typing

import pytest
import sheaf
import typed_program
from paths import DATA
from sheaf._loader import LoaderOptions
from sheaf._options import ForecastOptions


def test_the_program_that_mypy_accepts_runs():
    typed_program.right(DATA)


def test_subclasses_of_the_loader_declare_each_of_its_options():
    options = typing.get_type_hints(sheaf.Loader.__init__)
    for name in ["data", "batch_size", "rank", "world_size", "unknown", "return"]:
        del options[name]
    assert typing.get_type_hints(LoaderOptions) == options


def test_a_forecast_declares_each_option_of_windows():
    options = {field.name for field in dataclasses.fields(sheaf.Windows)} - {"spans", "_forecast"}
    assert set(ForecastOptions.__annotations__) == options - set(inspect.signature(sheaf.Windows.forecast).parameters)


def test_stats_declare_each_entry():
    stats = sheaf.Loader({"x": [1]}, 1).stats
    assert typing.get_type_hints(type(stats)) == {name: type(value) for name, value in stats.items()}
    assert set(stats) <= set(dir(stats))
    with pytest.raises(AttributeError, match="no 'row', only rows, "):
        _ = stats.row


@pytest.mark.parametrize("name", ["Dataset", "Image", "NStep", "Pack", "Pad", "Spec", "Vocabulary", "Windows"])
def test_tools_that_read_signatures_can_resolve_them(name):
    assert typing.get_type_hints(getattr(sheaf, name).__init__)
