"""Credentials reach a dataset's workers, and no pickle or message."""

import multiprocessing
import pickle
import subprocess
import sys

import pytest
import sheaf
from servers import S3, Web, parquet, serving

FILES = {"/a.parquet": parquet([1, 2]), "/b.parquet?sig=sesame": parquet([3]), "/c.parquet?download=true": parquet([4])}
LOAD = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[:]['x'].tolist())"


class Guarded(Web):
    def do_GET(self):
        if self.path == "/a.parquet" and self.headers["Authorization"] != "Bearer sesame":
            return self.reply(401)
        super().do_GET()


@pytest.fixture
def url(monkeypatch):
    with serving(monkeypatch) as serve:
        yield serve(Guarded, FILES)


@pytest.fixture
def data(url):
    places = [f"{url}/a.parquet", f"{url}/b.parquet?sig=sesame"]
    return sheaf.Dataset(places, storage_options={"bearer_token": "sesame"}).filter("x > 1")


def elsewhere(data):
    ended = subprocess.run([sys.executable, "-c", LOAD], input=pickle.dumps(data), capture_output=True)
    return (ended.stdout + ended.stderr).decode()


def test_a_pickle_holds_no_secret_and_works_in_its_own_process(data):
    for thing in [data, sheaf.Loader(data, 2), sheaf.concat([data, data])]:
        assert b"sesame" not in pickle.dumps(thing) and "sesame" not in repr(thing)
    assert pickle.loads(pickle.dumps(data))[:]["x"].tolist() == [2, 3]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_workers_get_the_secrets(data, method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply(len, [data]) == 2


def test_rays_pickler_carries_the_secrets(data):
    ray = pytest.importorskip("ray")
    ended = subprocess.run([sys.executable, "-c", LOAD], input=ray.cloudpickle.dumps(data), capture_output=True)
    assert ended.stdout.decode().strip() == "[2, 3]", ended.stderr


def test_another_process_has_only_what_is_harmless(url, data):
    assert "full URL" in elsewhere(data)
    assert "401" in elsewhere(sheaf.Dataset(f"{url}/a.parquet", storage_options={"bearer_token": "sesame"}))
    assert elsewhere(sheaf.Dataset(f"{url}/c.parquet?download=true")).strip() == "[4]"


def test_a_session_token_may_end_in_a_line_break(monkeypatch):
    with serving(monkeypatch) as serve:
        options = {
            "key": "dummy",
            "secret": "dummy",
            "region": "here",
            "endpoint": serve(S3, {"a.parquet": parquet([1])}),
        }
        # This server knows no session, so its rejection shows that the token came.
        with pytest.raises(OSError, match="400"):
            sheaf.Dataset("s3://bucket/a.parquet", storage_options=options | {"token": "sesame\n"})
        with pytest.raises(ValueError, match="token is not one line") as rejection:
            sheaf.Dataset("s3://bucket/a.parquet", storage_options=options | {"token": "sesame\nsesame"})
    assert "sesame" not in str(rejection.value)
