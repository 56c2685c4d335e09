"""Files on a web server, which these tests run on loopback."""

import io
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from model import column


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, asked = self.server, re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        server.requests.append(self.headers)
        if server.faults:
            return self.send_error(server.faults.pop())
        body = server.body
        self.send_response(206 if asked and server.has_ranges else 200)
        if asked and server.has_ranges:
            start, body = int(asked[1]), body[int(asked[1]) : int(asked[2]) + 1]
            self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{len(server.body)}")
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", f'"{hash(server.body)}"')
        self.end_headers()
        server.sent += len(body)
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    file, noise = io.BytesIO(), np.random.default_rng(0).random((1000, 200))
    pq.write_table(pa.table({"id": range(1000), "noise": list(noise)}), file)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(body=file.getvalue(), has_ranges=True, faults=[], requests=[], sent=0)
        server.url = f"http://127.0.0.1:{server.server_port}/rows.parquet"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("has_ranges", [True, False])
def test_only_wanted_columns_are_fetched_where_ranges_work(server, has_ranges):
    server.has_ranges = has_ranges
    assert column(sheaf.Loader(sheaf.Dataset(server.url, columns=["id"]), 100)) == list(range(1000))
    assert (server.sent < len(server.body) / 4) == has_ranges


def test_passing_faults_are_retried(server):
    data = sheaf.Dataset(server.url, storage_options={"bearer_token": "dummy"})
    server.faults = [503, 500, 429]
    assert column(sheaf.Loader(data, 100)) == list(range(1000)) and not server.faults
    assert {headers["Authorization"] for headers in server.requests} == {"Bearer dummy"}


def test_a_file_that_changes_is_named_without_its_signature(server):
    data = sheaf.Dataset(f"{server.url}?signature=secret")
    server.body = server.body[::-1]
    with pytest.raises(OSError, match=r"rows\.parquet.*has changed") as caught:
        column(sheaf.Loader(data, 100))
    assert "secret" not in str(caught.value)


def test_a_missing_file_is_named(server):
    server.faults = [404] * 9
    with pytest.raises(FileNotFoundError, match=r"rows\.parquet"):
        sheaf.Dataset(server.url)
