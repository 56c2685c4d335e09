"""What the cache folder holds, for whom, and what is left in it."""

import os
import subprocess
import sys

import pytest
import sheaf
from servers import Web, parquet, serving

on_unix = pytest.mark.skipif(os.name != "posix", reason="needs file modes and resource limits")


def long_csv(letter):
    """Too long to be held in memory."""
    return b"x\n" + (letter * 1023 + b"\n") * 33_000


@on_unix
def test_no_other_user_can_read_the_cache(tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_bytes(long_csv(b"a"))
    earlier = os.umask(0)
    try:
        assert len(sheaf.Dataset(tmp_path / "a.csv", cache=tmp_path / "cache", where="x <> ''")) == 33_000
        with serving(monkeypatch) as serve:
            url = serve(Web, {"/a.parquet": parquet([1])})
            assert sheaf.Dataset(f"{url}/a.parquet", cache=tmp_path / "cache")[0]["x"] == 1
    finally:
        os.umask(earlier)
    kept = list((tmp_path / "cache").iterdir())
    assert {file.suffix for file in kept} >= {".rows", ".pass", ".bytes"}
    assert {file.stat().st_mode & 0o777 for file in kept} == {0o600}


def test_urls_that_differ_in_their_query_share_nothing(tmp_path, monkeypatch):
    class OneTag(Web):
        has_validators = False

        def send_contents(self, body, headers):
            super().send_contents(body, {"ETag": '"same"'})

    files = {f"/get?part={letter}": long_csv(letter.encode()) for letter in "ab"}
    with serving(monkeypatch) as serve:
        url = serve(OneTag, files | {"/small?a": b"x\na\n", "/small?b": b"x\nb\n"})
        assert [sheaf.Dataset(url + path, format="csv", cache=tmp_path)[0]["x"][0] for path in files] == ["a", "b"]
        assert sheaf.Dataset([f"{url}/small?{query}" for query in "aba"], format="csv")[:]["x"] == ["a", "b"]


@on_unix
def test_what_a_killed_run_leaves_is_removed_by_the_next(tmp_path):
    (tmp_path / "a.csv").write_bytes(long_csv(b"a"))
    program = """
import resource, signal, sys, sheaf
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20,) * 2)
sheaf.Dataset(sys.argv[1], cache=sys.argv[2])
"""
    cache = tmp_path / "cache"
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "a.csv", cache]).returncode < 0
    (draft,) = cache.iterdir()
    fcntl = pytest.importorskip("fcntl")
    with draft.open("r+b") as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        sheaf.Dataset({"x": [1]}, cache=cache)
        assert draft.exists()

    recent, old = cache / ".sheaf-of-another-machine-1", cache / ".sheaf-of-another-machine-2"
    recent.touch()
    old.touch()
    os.utime(old, (0, 0))
    sheaf.Dataset({"x": [1]}, cache=cache)
    assert list(cache.iterdir()) == [recent]
