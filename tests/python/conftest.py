import pytest


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    """Paths are relative, so that a test's own name is never part of a message."""
    monkeypatch.chdir(tmp_path)
