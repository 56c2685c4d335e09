"""Files on web servers and in S3, however they encode paths, frame, redirect or reject."""

import numpy as np
import pytest
import sheaf
from servers import S3, Web, parquet, serving

VALUES = list(range(100))


@pytest.fixture
def serve(monkeypatch):
    with serving(monkeypatch) as start:
        yield start


def read(url, **options):
    return sheaf.Dataset(url, storage_options={"retry_seconds": 5, **options})[:]["x"].tolist()


def read_s3(endpoint, key, **options):
    """The endpoint and the keys are always given, so that no request leaves this machine."""
    return read(f"s3://bucket/{key}", endpoint=endpoint, key="dummy-key", secret="dummy-secret", **options)


@pytest.mark.parametrize("path", ["/refs%2Fconvert/rows.parquet", "/c%2B%2B/rows.parquet", "/a//b%25/rows.parquet"])
def test_a_url_is_requested_as_it_is_written(serve, path):
    """%2F and %2B in a URL's path reach the server unchanged, so the file is read."""
    assert read(serve(Web, {path: parquet(VALUES)}) + path) == VALUES


@pytest.mark.parametrize("has_ranges", [False, True], ids=["whole", "ranges"])
def test_a_chunked_answer_is_read(serve, has_ranges):
    """A server that answers in chunks, with no Content-Length, gives its rows."""
    url = serve(Web, {"/rows.parquet": parquet(VALUES)}, is_chunked=True, has_ranges=has_ranges)
    assert read(f"{url}/rows.parquet") == VALUES


@pytest.mark.parametrize("option", ["token", "region", "anon"])
def test_none_in_the_options_of_s3_means_not_given(serve, option):
    """An option whose value is None is left out, and not taken for the text 'None'."""
    assert read_s3(serve(S3, {"rows.parquet": parquet(VALUES)}), "rows.parquet", **{option: None}) == VALUES


def test_none_as_a_bearer_token_sends_no_token(serve):
    """With bearer_token=None, a public file is asked for with no Authorization header."""

    class Public(Web):
        def do_GET(self):
            if "Authorization" in self.headers:
                return self.reply(401)
            super().do_GET()

    assert read(serve(Public, {"/rows.parquet": parquet(VALUES)}) + "/rows.parquet", bearer_token=None) == VALUES


@pytest.mark.parametrize("source", ["run[1]/rows.parquet", "run[1]/", "run[1]", "run[1]/*.parquet", "run[1]/r[o]ws.*"])
def test_a_key_with_brackets_is_read(serve, source):
    """An object or a prefix that exists is meant as it is, as on a disk, though its name holds brackets."""
    files = {"run[1]/rows.parquet": parquet(VALUES), "run1/rows.parquet": parquet([-1])}
    assert read_s3(serve(S3, files), source) == VALUES


@pytest.mark.parametrize("source", ["train//rows.parquet", "train/"])
def test_a_key_with_two_slashes_is_explained(serve, source):
    with pytest.raises(ValueError, match=r"train//rows\.parquet.*two slashes.*rename"):
        read_s3(serve(S3, {"train//rows.parquet": parquet(VALUES)}), source)


def test_a_prefix_is_read_though_a_head_of_it_is_forbidden(serve):
    """Where the policy covers only train/*, the source s3://bucket/train gives the rows under it."""
    endpoint = serve(S3, {"train/rows.parquet": parquet(VALUES)}, allowed="train/")
    assert read_s3(endpoint, "train/") == VALUES
    assert read_s3(endpoint, "train") == VALUES


@pytest.mark.parametrize("options", [{}, {"region": "us-west-2"}], ids=["no-region", "wrong-region"])
@pytest.mark.parametrize("source", ["train/rows.parquet", "train/", "train/*.parquet"])
def test_a_bucket_is_followed_to_its_region(serve, options, source):
    endpoint = serve(S3, {"train/rows.parquet": parquet(VALUES)}, region="eu-north-1")
    assert read_s3(endpoint, source, **options) == VALUES


def test_a_file_replaced_on_a_server_with_no_validators_keeps_its_old_values(serve):
    """With no ETag or Last-Modified, ranges of two files could not be told apart, so it is downloaded once."""
    old, plain = np.arange(400_000), {"compression": "none", "use_dictionary": False, "row_group_size": 50_000}
    files, new = {"/rows.parquet": parquet(old, **plain)}, parquet(old + len(old), **plain)
    assert len(new) == len(files["/rows.parquet"])
    batches = iter(sheaf.Loader(serve(Web, files, has_validators=False) + "/rows.parquet", 10_000, memory="512KiB"))
    seen = [next(batches)["x"]]
    files["/rows.parquet"] = new
    seen.extend(batch["x"] for batch in batches)
    assert np.array_equal(np.concatenate(seen), old)


@pytest.mark.parametrize("has_ranges", [False, True], ids=["whole", "ranges"])
def test_a_body_truncated_by_a_server_with_no_etag_is_retried(serve, has_ranges):
    """The first two bodies of over 100 bytes stop halfway, and the rows are read all the same."""
    cuts = iter([True, True])

    class Flaky(Web):
        def send_body(self, body):
            if len(body) > 100 and next(cuts, False):
                body, self.close_connection = body[: len(body) // 2], True
            super().send_body(body)

    url = serve(Flaky, {"/rows.parquet": parquet(VALUES)}, has_validators=False, has_ranges=has_ranges)
    assert read(f"{url}/rows.parquet") == VALUES


def test_brackets_that_name_no_key_are_a_glob(serve):
    files = {f"run{run}/rows.parquet": parquet([run]) for run in range(4)}
    assert read_s3(serve(S3, files), "run[12]/rows.parquet") == [1, 2]
    assert read_s3(serve(S3, files), "run[12]/") == [1, 2]


def test_a_forbidden_object_is_not_called_missing(serve):
    endpoint = serve(S3, {"test/rows.parquet": parquet(VALUES)}, allowed="train/")
    with pytest.raises(OSError, match=r"test/rows\.parquet.*403") as caught:
        read_s3(endpoint, "test/rows.parquet")
    assert not isinstance(caught.value, FileNotFoundError)


class Capped(Web):
    """Sends at most 200 bytes of a range."""

    def do_GET(self):
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        self.headers.replace_header("Range", f"bytes={first}-{min(last, first + 199)}")
        super().do_GET()


class Fickle(Web):
    """Gives only the first byte as a range, as a cache does that has lost the file since."""

    def do_GET(self):
        self.has_ranges = self.headers["Range"] == "bytes=0-0"
        super().do_GET()


@pytest.mark.parametrize("handler", [Capped, Fickle])
def test_a_server_may_send_less_or_more_than_a_range(serve, handler):
    values = list(range(3000))
    file = parquet(values, row_group_size=1000)
    assert read(serve(handler, {"/rows.parquet": file}) + "/rows.parquet") == values


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_range_that_is_truncated_goes_on_where_it_stopped(serve, is_chunked):
    class Halving(Web):
        def send_body(self, body):
            self.close_connection = len(body) > 100
            super().send_body(body[: len(body) // 2] if self.close_connection else body)

    url = serve(Halving, {"/rows.parquet": parquet(VALUES)}, is_chunked=is_chunked)
    assert read(f"{url}/rows.parquet") == VALUES


def test_a_body_that_is_always_truncated_is_an_error(serve):
    class Broken(Web):
        def send_body(self, body):
            self.close_connection = True
            super().send_body(body[:-10])

    url = serve(Broken, {"/rows.csv": b"x\n" + b"1\n" * 100}, has_ranges=False)
    with pytest.raises(OSError, match=r"rows\.csv"):
        read(f"{url}/rows.csv", retry_seconds=0.2)


@pytest.mark.parametrize("options", [{"has_validators": False}, {"has_ranges": False}])
def test_the_cache_notices_a_new_download_of_the_same_size(serve, tmp_path, options):
    files = {}
    url = serve(Web, files, **options) + "/rows.csv"
    for value in (1, 2):
        files["/rows.csv"] = b"x,y\n" + b"%d,5\n3,5\n" % value * 2
        data = sheaf.Dataset(url, where="x < 3", cache=tmp_path)
        assert data.stats()["x"]["max"] == value


def test_a_token_stays_with_its_host_through_any_redirects(serve):
    tokens = []

    class Other(Web):
        def do_GET(self):
            tokens.append(self.headers["Authorization"])
            if self.path == "/first":
                return self.reply(307, b"", {"Location": "/rows.parquet"})
            super().do_GET()

    other = serve(Other, {"/rows.parquet": parquet(VALUES)})

    class Private(Web):
        def do_GET(self):
            is_known = self.headers["Authorization"] == "Bearer dummy"
            self.reply(302 if is_known else 401, b"", {"Location": f"{other}/first"})

    assert read(serve(Private, {}) + "/rows.parquet", bearer_token="dummy") == VALUES
    assert set(tokens) == {None}


def test_endless_redirects_are_an_error(serve):
    class Circle(Web):
        def do_GET(self):
            self.reply(302, b"", {"Location": self.path})

    with pytest.raises(OSError, match=r"rows\.parquet.*redirects"):
        read(serve(Circle, {}) + "/rows.parquet")


def test_a_web_server_takes_the_options_of_a_client(serve):
    agents = set()

    class Noting(Web):
        def do_GET(self):
            agents.add(self.headers["User-Agent"])
            super().do_GET()

    url = serve(Noting, {"/rows.parquet": parquet(VALUES)}) + "/rows.parquet"
    assert read(url, user_agent="trainer", timeout="1m 30s", pool_max_idle_per_host=2, http1_only=True) == VALUES
    assert agents == {"trainer"}
    with pytest.raises(ValueError, match="timeout"):
        read(url, timeout="soon")
