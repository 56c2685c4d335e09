"""The examples in the docs run, and their links lead somewhere."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if re.match(r"sheaf \w+ data/[^|>]*$", line)]


def pages(condition):
    return pytest.mark.parametrize("page", list(filter(condition, PAGES)), ids=lambda page: page.name)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)


@pages(lambda page: blocks(page, "python"))
def test_python_examples_run(page, folder):
    """A block marked `py` rather than `python` needs something that the page does not set up."""
    Path("page.py").write_text("\n".join(blocks(page, "python")))
    subprocess.run([sys.executable, "page.py"], check=True)


@pages(commands)
def test_commands_on_the_samples_run(page, folder):
    for command in commands(page):
        subprocess.run([sys.executable, "-m", *command], check=True)


@pages(bool)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
