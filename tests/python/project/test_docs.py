"""The examples in the docs run and print what is shown, the links lead somewhere, and the reference is whole."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import datasets
import pytest
import sheaf
from hub import Hub
from paths import ROOT
from servers import S3, serving

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def output_shown(page, language):
    """The `text` blocks that come right after a block of that language."""
    return re.findall(rf"^```{language}\n(?:(?!```).*\n)*```\n\n```text\n((?:(?!```).*\n)*)", page.read_text(), re.M)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if re.match(r"sheaf \w+ data/[^|]*$", line)]


def pages(condition):
    chosen = list(filter(condition, PAGES))
    return pytest.mark.parametrize("page", chosen, ids=lambda page: str(page.relative_to(ROOT)).removeprefix("docs/"))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def stores(monkeypatch):
    """Plays `s3://bucket` and `hf://datasets/owner/name` on loopback, with the samples in them."""
    data = ROOT / "data"
    reviews = (data / "reviews.parquet").read_bytes()
    images = {path.relative_to(data).as_posix(): path.read_bytes() for path in data.glob("pictures/*/*")}
    with serving(monkeypatch) as serve:
        hub = Hub(serve)
        hub.commit({"data/train-00000-of-00001.parquet": reviews})
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("AWS_ENDPOINT", serve(S3, {"reviews/0.parquet": reviews} | images, region="eu-west-1"))
        monkeypatch.setenv("AWS_REGION", "eu-west-1")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        yield


@pytest.fixture
def frameworks(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)


# The examples of ray.md need the Ray that tests/services starts.
@pages(lambda page: blocks(page, "python") and page.name != "ray.md")
def test_python_examples_run(page, folder, stores, frameworks, capsys):
    """They run in this process, since a new one would spend seconds on importing PyTorch for each page."""
    Path("page.py").write_text("\n".join(blocks(page, "python")))
    runpy.run_path("page.py", run_name="__main__")
    printed = capsys.readouterr().out.replace(f"{Path.cwd()}/", "")
    for shown in output_shown(page, "python"):
        assert shown in printed


@pages(commands)
def test_commands_on_the_samples_run(page, folder):
    run = (subprocess.check_output([sys.executable, "-m", *command], text=True) for command in commands(page))
    printed = "".join(run)
    for shown in output_shown(page, "sh"):
        assert shown in printed


def test_the_reference_has_every_public_name():
    text = "".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
    listed = set(re.findall(r"^::: sheaf\.(\w+)$", text, re.MULTILINE))
    assert {name for name in sheaf.__all__ if not hasattr(sheaf.errors, name)} <= listed


@pages(bool)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
