"""Remote files are fetched ahead, in few round trips, and with a cache only once. These tests count and never time."""

import io
import multiprocessing
import os
import random

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import sheaf
from model import assert_ends_cleanly, column
from servers import S3, Traffic, Web, parquet, serving

MIB = 2**20
# A stall of the client that is longer than the server's delay hides that requests were made together, but nothing fakes
# it. So one success proves the point, and a busy machine only needs a longer delay.
DELAYS = (0.05, 0.3, 2, 10)


@pytest.fixture
def serve(monkeypatch):
    with serving(monkeypatch) as start:
        yield start


def written(table, **options):
    sink = io.BytesIO()
    pq.write_table(table, sink, **options)
    return sink.getvalue()


def vectors(first, rows, width=64):
    values = np.random.default_rng(first).random(rows * width, np.float32)
    return pa.table({"id": np.arange(first, first + rows), "x": pa.FixedSizeListArray.from_arrays(values, width)})


def small_files(count, rows=256):
    return {f"/{n:03}.parquet": written(vectors(n * rows, rows), use_dictionary=False) for n in range(count)}


def urls(server, files):
    return [server + name for name in files]


def saved(folder, files):
    folder.mkdir()
    for name, body in files.items():
        (folder / name.lstrip("/")).write_bytes(body)
    return folder


def epoch(data, number=0, **options):
    loader = sheaf.Loader(data, 256, to="arrow", **{"shuffle": True, "memory": "2MiB", **options})
    loader.set_epoch(number)
    return [pa.table(batch) for batch in loader]


def room(cache):
    return sum(512 * file.stat().st_blocks for file in cache.glob("*.bytes"))


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_one_thread_has_many_files_on_their_way(serve, suffix):
    files, traffic = small_files(64), Traffic(together=16)
    if suffix == "arrow":
        tables, files = [pq.read_table(io.BytesIO(body)) for body in files.values()], {}
        for number, table in enumerate(tables):
            pyarrow.feather.write_feather(table, sink := io.BytesIO())
            files[f"/{number:03}.arrow"] = sink.getvalue()
    data = sheaf.Dataset(urls(serve(traffic.watch(Web), files), files))
    assert traffic.were_together
    traffic.clear(together=16)
    assert sorted(column(sheaf.Loader(data, 256, shuffle=True, threads=1, memory="4MiB"))) == list(range(64 * 256))
    assert traffic.were_together
    # With several pools the count varies, since two pools share a download only if they need it at the same time.
    traffic.clear()
    assert len(column(sheaf.Loader(data, 256, shuffle=True, threads=1))) == 64 * 256
    assert len(traffic.sizes) == 64


def test_many_files_open_in_few_round_trips(serve):
    files, traffic = {f"/{n:03}.parquet": parquet([n]) for n in range(200)}, Traffic(together=64)
    assert len(sheaf.Dataset(urls(serve(traffic.watch(Web), files), files))) == 200
    assert len(traffic.sizes) == 2 * 200 and traffic.were_together and traffic.most_requests <= 128


def uneven_text(rows):
    rng = random.Random(0)
    return pa.table(
        {"id": range(rows), "x": [rng.randbytes(int(rng.paretovariate(2) * 60)).hex() for _ in range(rows)]}
    )


def tokens(rows):
    rng = np.random.default_rng(0)
    offsets = np.concatenate([[0], np.cumsum(rng.integers(0, 200, rows))]).astype(np.int32)
    return pa.table({"id": range(rows), "x": pa.ListArray.from_arrays(offsets, rng.integers(0, 50_000, offsets[-1]))})


@pytest.mark.parametrize("codec", ["snappy", "zstd"])
@pytest.mark.parametrize("make", [lambda: vectors(0, 60_000), lambda: tokens(70_000), lambda: uneven_text(70_000)])
def test_the_pages_of_a_row_group_with_no_index_are_found_in_few_round_trips(serve, tmp_path, make, codec):
    options = {"data_page_size": 64 << 10, "write_batch_size": 64, "write_page_index": False, "compression": codec}
    files, traffic = {"/group.parquet": written(make(), **options)}, Traffic()
    assert len(files["/group.parquet"]) > 100 * (64 << 10)
    places = urls(serve(traffic.watch(Web), files), files)
    for delay in DELAYS:
        data = sheaf.Dataset(places)
        traffic.clear()
        traffic.delay = delay
        assert len(data[50_000:50_001]["id"]) == 1
        traffic.delay = 0
        if traffic.round_trips <= 16:
            break
    assert traffic.round_trips <= 16
    assert epoch(data, memory="8MiB") == epoch(saved(tmp_path / "local", files), memory="8MiB")


def test_pages_of_one_size_are_found_without_downloading_them(serve):
    body, traffic = written(vectors(0, 100_000), use_dictionary=False, data_page_size=256 << 10), Traffic()
    data = sheaf.Dataset(serve(traffic.watch(Web), {"/group.parquet": body}) + "/group.parquet")
    assert data[70_000]["id"] == 70_000
    assert sum(traffic.sizes) < len(body) / 5


def test_the_bytes_on_their_way_are_bounded(serve):
    body = written(vectors(0, 8192), use_dictionary=False)
    files, traffic = {f"/{n:03}.parquet": body for n in range(64)}, Traffic()
    data = sheaf.Dataset(urls(serve(traffic.watch(Web), files), files))
    for delay in DELAYS:
        traffic.delay = delay
        assert sum(len(batch["id"]) for batch in sheaf.Loader(data, 4096, memory="32MiB")) == 64 * 8192
        if traffic.most_bytes >= 8 * MIB:
            break
    assert 8 * MIB <= traffic.most_bytes <= 2 * 16 * MIB


def test_the_earliest_of_several_failures_is_told(serve):
    files = small_files(40)
    data = sheaf.Dataset(urls(serve(Web, files), files))
    for number in (7, 8, 30):
        del files[f"/{number:03}.parquet"]
    with pytest.raises(FileNotFoundError, match=r"007\.parquet"):
        data[:]


def test_a_cache_leaves_later_epochs_and_datasets_no_bytes_to_ask_for(serve, tmp_path):
    files = small_files(20) | {"/group.parquet": written(vectors(20 * 256, 30_000), data_page_size=100_000)}
    traffic, local = Traffic(), saved(tmp_path / "local", files)
    places = urls(serve(traffic.watch(Web), files), files)
    data = sheaf.Dataset(places, cache=tmp_path / "cache")
    assert epoch(data) == epoch(local)
    traffic.clear()
    assert epoch(data, 1) == epoch(local, 1) and not traffic.sizes
    assert epoch(sheaf.Dataset(places, cache=tmp_path / "cache"), 2, memory="3MiB") == epoch(local, 2, memory="3MiB")
    assert traffic.sizes == [1] * len(files)


def read_bucket(endpoint, cache, rows):
    options = {"endpoint": endpoint, "key": "dummy-key", "secret": "dummy-secret"}
    ids = column(sheaf.Loader(sheaf.Dataset("s3://bucket/", storage_options=options, cache=cache), 256, memory="1MiB"))
    assert ids == list(range(rows))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_processes_fill_one_cache_together_and_a_later_one_fetches_nothing(serve, tmp_path):
    files, traffic = {name[1:]: body for name, body in small_files(30).items()}, Traffic()
    arguments = (serve(traffic.watch(S3), files), tmp_path, 30 * 256)
    for count in (3, 1):
        traffic.clear()
        children = [
            multiprocessing.get_context("fork").Process(target=read_bucket, args=arguments) for _ in range(count)
        ]
        for child in children:
            child.start()
        for child in children:
            assert_ends_cleanly(child)
        assert bool(traffic.sizes) == (count == 3)


@pytest.mark.parametrize("handler", [Web, S3])
def test_a_changed_file_is_not_served_from_the_cache(serve, tmp_path, handler):
    files = {}
    server = serve(handler, files)
    options = {"endpoint": server, "key": "dummy-key", "secret": "dummy-secret"} if handler is S3 else {}
    url, name = ("s3://bucket/x.parquet", "x.parquet") if handler is S3 else (f"{server}/x.parquet", "/x.parquet")
    for values in ([1, 2, 3], [1, 4, 3]):
        files[name] = parquet(values, compression="none")
        assert sheaf.Dataset(url, storage_options=options, cache=tmp_path)[:]["x"].tolist() == values


class Dated(Web):
    """Its files are all of this very second, and it has no tags."""

    def date_time_string(self, timestamp=None):
        return "Mon, 01 Jan 2024 00:00:00 GMT"

    def reply(self, status, body=b"", headers=None):
        super().reply(status, body, {name: value for name, value in headers.items() if name != "ETag"})


def test_a_file_that_changes_within_the_second_of_its_date_is_not_served_from_the_cache(serve, tmp_path):
    files = {}
    url = serve(Dated, files) + "/x.parquet"
    for values in ([1, 2, 3], [1, 4, 3]):
        files["/x.parquet"] = parquet(values, compression="none")
        assert sheaf.Dataset(url, cache=tmp_path)[:]["x"].tolist() == values


def test_files_that_only_their_queries_tell_apart_are_kept_apart(serve, tmp_path):
    class Undated(Dated):
        def date_time_string(self, timestamp=None):
            return "Tue, 02 Jan 2024 00:00:00 GMT"

    server = serve(Undated, {f"/x.parquet?id={n}": parquet([n], compression="none") for n in (1, 2)})
    assert [sheaf.Dataset(f"{server}/x.parquet?id={n}", cache=tmp_path)[0]["x"] for n in (1, 2)] == [1, 2]


def flip(files):
    for file in files:
        body = bytearray(file.read_bytes())
        for place in range(5000, len(body), 40_000):
            body[place] ^= 1
        file.write_bytes(body)


def swap(files):
    bodies = [file.read_bytes() for file in files]
    for file, body in zip(files, bodies[1:] + bodies[:1], strict=True):
        file.write_bytes(body)


def cut(files):
    for file in files:
        os.truncate(file, file.stat().st_size - 9)


def remove(files):
    for file in files:
        file.unlink()


@pytest.mark.parametrize("damage", [flip, swap, cut, remove])
def test_damage_to_the_cache_changes_no_batch_and_is_repaired(serve, tmp_path, damage):
    files, traffic = small_files(40), Traffic()
    data = sheaf.Dataset(urls(serve(traffic.watch(Web), files), files), cache=tmp_path)
    expected = epoch(data)
    damage(sorted(tmp_path.glob("_sheaf-*")))
    traffic.clear()
    assert epoch(data) == expected and traffic.sizes
    traffic.clear()
    assert epoch(data) == expected and not traffic.sizes


def test_a_full_cache_keeps_to_its_size_and_still_saves_its_share(serve, tmp_path):
    files, traffic = small_files(60), Traffic()
    places, size = urls(serve(traffic.watch(Web), files), files), sum(map(len, files.values()))
    data = sheaf.Dataset(places, cache=tmp_path, storage_options={"cache_size": size // 2})
    expected = epoch(data, shuffle=False)
    traffic.clear()
    assert epoch(data, shuffle=False) == expected
    assert 0.4 * size < room(tmp_path) <= size // 2 and sum(traffic.sizes) < 0.8 * size


def test_the_files_of_an_earlier_dataset_make_room(serve, tmp_path):
    files, traffic = small_files(40), Traffic()
    places = urls(serve(traffic.watch(Web), files), files)
    options = {"cache": tmp_path, "storage_options": {"cache_size": "2MiB"}}
    epoch(sheaf.Dataset(places[:20], **options))
    data = sheaf.Dataset(places[20:], **options)
    epoch(data, memory="1MiB")
    traffic.clear()
    epoch(data, 1, memory="1MiB")
    assert not traffic.sizes and room(tmp_path) <= 2 * MIB


def test_a_size_of_nothing_keeps_nothing_and_a_bad_one_is_rejected(serve, tmp_path):
    url = serve(Web, {"/x.parquet": parquet([1])}) + "/x.parquet"
    assert sheaf.Dataset(url, cache=tmp_path, storage_options={"cache_size": 0})[0]["x"] == 1
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match="'50GiB' for cache_size, found 'lots'"):
        sheaf.Dataset(url, cache=tmp_path, storage_options={"cache_size": "lots"})


def test_text_whose_types_do_not_change_is_downloaded_once(serve):
    body, traffic = b"id,word\n" + b"".join(b"%d,word\n" % row for row in range(1_000_000)), Traffic()
    assert len(sheaf.Dataset(serve(traffic.watch(Web), {"/rows.csv": body}) + "/rows.csv")) == 1_000_000
    assert sum(traffic.sizes) == 1 + len(body)
