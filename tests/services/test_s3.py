"""Reading from an S3 server, and living through its faults."""

import itertools
import json
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from conftest import SECRET_KEY

STREAMED = {"batch_size": 100, "shuffle": True, "memory": "64KiB"}


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    ids = np.arange(8000)
    table = pa.table({"id": ids, "x": [[row] * (row % 9) for row in ids], "shard": ids // 2000})
    pq.write_to_dataset(table, folder, partition_cols=["shard"], row_group_size=500, basename_template="{i}.parquet")
    (folder / "_SUCCESS").touch()
    return folder


@pytest.fixture
def url(s3, local):
    return s3.upload(local)


def rows(batches):
    return [{key: value.tolist() for key, value in batch.items()} for batch in batches]


@pytest.mark.parametrize("place", ["", "/", "/*/*.parquet", "/shard=2/0.parquet"])
def test_a_url_gives_the_batches_of_the_same_files(s3, url, local, place):
    remote = sheaf.Loader(sheaf.Dataset(url + place, storage_options=s3.options), **STREAMED)
    near = sheaf.Loader(f"{local}{place}", **STREAMED)
    assert remote.state_dict() == near.state_dict()
    assert rows(remote) == rows(near)


def test_text_is_read_with_settings_from_the_environment(s3, url, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    s3.put(f"{url}/table.csv", b"a;b\n1;2,5\n")
    assert rows(sheaf.Loader(f"{url}/table.csv", 1)) == [{"a": [1], "b": [2.5]}]


def test_an_outage_changes_no_batch(s3, url, local):
    batches = iter(sheaf.Loader(sheaf.Dataset(url, storage_options=s3.options), **STREAMED))
    first = rows(itertools.islice(batches, 10))
    with ThreadPoolExecutor() as threads, s3.stopped():
        rest = threads.submit(rows, batches)
        time.sleep(4)
        assert not rest.done()
    assert first + rest.result() == rows(sheaf.Loader(local, **STREAMED))


def test_a_lasting_fault_names_the_object(s3, url):
    data = sheaf.Dataset(url, storage_options=s3.options | {"retry_seconds": 1})
    with s3.stopped(), pytest.raises(OSError, match=rf"{url}/shard=\d/0\.parquet"):
        rows(sheaf.Loader(data, **STREAMED))


def test_an_object_that_changes_is_named(s3, url, local):
    data = sheaf.Dataset(url, storage_options=s3.options)
    s3.put(f"{url}/shard=1/0.parquet", (local / "shard=2/0.parquet").read_bytes())
    with pytest.raises(OSError, match=r"shard=1/0\.parquet.*has changed"):
        rows(sheaf.Loader(data, **STREAMED))


def test_nothing_there_is_named(s3, url):
    with pytest.raises(FileNotFoundError, match=f"{url}/missing"):
        sheaf.Dataset(f"{url}/missing", storage_options=s3.options)


def test_no_secret_is_shown(s3, url):
    loader = sheaf.Loader(sheaf.Dataset(url, storage_options=s3.options), **STREAMED)
    with pytest.raises(OSError, match="403") as caught:
        sheaf.Dataset(url, storage_options=s3.options | {"secret_access_key": f"wrong-{SECRET_KEY}"})
    assert SECRET_KEY not in f"{loader!r} {json.dumps(loader.state_dict())} {caught.value!r}"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_makes_its_own_client(s3, url):
    loader, context = sheaf.Loader(sheaf.Dataset(url, storage_options=s3.options), **STREAMED), multiprocessing
    next(iter(loader))
    results = context.Queue()
    child = context.get_context("fork").Process(target=lambda: results.put(rows(loader)))
    child.start()
    assert results.get(timeout=120) == rows(loader)
    child.join(60)
    child.kill()
    assert child.exitcode == 0
