"""Everything public has a docstring that names its arguments, and the examples in them are true."""

import ast
import doctest
import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
import sheaf
from paths import ROOT

PACKAGE = Path(sheaf.__file__).parent
DEFINITIONS = ast.Module | ast.ClassDef | ast.FunctionDef


def docstrings_with_examples():
    """They are read from the source, since those of the native classes are in stubs."""
    for file in sorted([*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.pyi")]):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, DEFINITIONS) and ">>>" in (ast.get_docstring(node) or ""):
                yield pytest.param(file, node, id=f"{file.stem}.{getattr(node, 'name', '')}")


@pytest.mark.parametrize(("file", "node"), list(docstrings_with_examples()))
def test_examples_give_what_they_show(file, node, monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {"sheaf": sheaf, "np": np}
    examples = doctest.DocTestParser().get_doctest(ast.get_docstring(node), names, file.name, str(file), 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(examples)
    assert attempted and not failed


def definitions_of(thing):
    """A function's definition, or those of a class and of its bases within the package."""
    for part in thing.__mro__ if inspect.isclass(thing) else [thing]:
        if part.__module__.partition(".")[0] == "sheaf":
            file = PACKAGE / "_native/buffer.pyi" if part.__module__ == "sheaf" else Path(inspect.getfile(part))
            body = ast.parse(file.read_text()).body
            yield next(node for node in body if getattr(node, "name", None) == part.__name__)


def arguments_of(node):
    if isinstance(node, ast.FunctionDef):
        arguments = [argument for argument in ast.walk(node.args) if isinstance(argument, ast.arg)]
        return {argument.arg for argument in arguments} - {"self", "cls", "unknown" if node.args.kwarg else ""}
    if any("dataclass" in ast.unparse(decorator) for decorator in node.decorator_list):
        fields = [member.target.id for member in node.body if isinstance(member, ast.AnnAssign)]
        return {name for name in fields if not name.startswith("_")}
    makers = [member for member in node.body if getattr(member, "name", None) in ("__init__", "__new__")]
    return arguments_of(makers[0]) if makers else set()


def faults_of(node):
    text = ast.get_docstring(node)
    if not text:
        return [f"{node.name} has no docstring"]
    described = set(re.findall(r"^    \**(\w+): ", text, re.MULTILINE))
    return [f"{node.name} does not describe {name}" for name in sorted(arguments_of(node) - described)]


@pytest.mark.parametrize("name", ["", ".errors", ".tree", ".torch", ".transformers", ".lightning", ".ray"])
def test_everything_public_is_described(name):
    if name == ".ray":
        pytest.importorskip("ray")
    module, faults = importlib.import_module(f"sheaf{name}"), []
    names = getattr(module, "__all__", [name for name in vars(module) if not name.startswith("_")])
    for thing in filter(callable, (getattr(module, name) for name in names)):
        own, *bases = definitions_of(thing)
        faults += faults_of(own)
        if inspect.isclass(thing):
            for member in (member for node in [own, *bases] for member in node.body):
                if isinstance(member, ast.FunctionDef) and not member.name.startswith("_"):
                    # transformers describes the arguments of its own hooks.
                    is_hook = own.name == "Trainer" and ast.get_docstring(member)
                    faults += [] if is_hook else faults_of(member)
    assert names and not faults
