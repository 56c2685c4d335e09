"""Web servers and S3, played on 127.0.0.1."""

import contextlib
import functools
import hashlib
import io
import os
import re
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote
from xml.sax.saxutils import escape

import pyarrow as pa
import pyarrow.parquet as pq


def parquet(values, **options):
    sink = io.BytesIO()
    pq.write_table(pa.table({"x": values}), sink, **options)
    return sink.getvalue()


@functools.lru_cache(256)
def etag(body):
    return f'"{hashlib.sha256(body).hexdigest()[:32]}"'


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, address):
        """A client may hang up on an answer that it does not need."""
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, address)


class Web(BaseHTTPRequestHandler):
    """Serves `files` by the path exactly as it is written."""

    protocol_version = "HTTP/1.1"
    has_ranges = has_validators = True
    is_chunked = False
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        self.send_file(self.path)

    def send_file(self, name):
        if (body := self.server.files.get(name)) is None:
            return self.reply(404)
        self.send_contents(body, {})

    def send_contents(self, body, headers):
        if self.has_validators:
            headers |= {"ETag": etag(body), "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
        if not (self.has_ranges and "Range" in self.headers):
            return self.reply(200, body, headers)
        first, last = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"]).groups()
        wanted = range(len(body))
        wanted = wanted[int(first) : int(last) + 1 if last else None] if first else wanted[-int(last) :]
        if not wanted:
            return self.reply(416, b"", {"Content-Range": f"bytes */{len(body)}"})
        headers["Content-Range"] = f"bytes {wanted[0]}-{wanted[-1]}/{len(body)}"
        self.reply(206, body[wanted.start : wanted.stop], headers)

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        framing = {"Transfer-Encoding": "chunked"} if self.is_chunked else {"Content-Length": len(body)}
        for name, value in {**(headers or {}), **framing}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.is_chunked:
            body = (b"%x\r\n%s\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n"
        if self.command != "HEAD":
            self.send_body(body)

    def send_body(self, body):
        self.wfile.write(body)


def counting(sent):
    """A `Web` handler that appends the length of each body to `sent`."""

    class Counting(Web):
        def send_body(self, body):
            sent.append(len(body))
            super().send_body(body)

    return Counting


class S3(Web):
    """One bucket, named `bucket`, whose keys are those of `files`."""

    region = "us-east-1"
    # The policy allows only listing and reading under this prefix.
    allowed = ""

    def do_GET(self):
        path, _, query = self.path.partition("?")
        key, query = unquote(path)[len("/bucket/") :], parse_qs(query)
        prefix = query.get("prefix", [""])[0]
        if "x-amz-security-token" in self.headers:
            self.send_error_code(400, "InvalidToken")
        elif f"/{self.region}/s3/" not in self.headers.get("Authorization", ""):
            self.send_error_code(301, "PermanentRedirect")
        elif not (key or prefix).startswith(self.allowed):
            self.send_error_code(403, "AccessDenied")
        elif key:
            self.send_file(key)
        else:
            listed = "".join(
                f"<Contents><Key>{escape(name)}</Key><Size>{len(body)}</Size><ETag>{etag(body)}</ETag>"
                "<LastModified>2024-01-01T00:00:00.000Z</LastModified></Contents>"
                for name, body in sorted(self.server.files.items())
                if name.startswith(prefix)
            )
            self.reply(200, f"<ListBucketResult><IsTruncated>false</IsTruncated>{listed}</ListBucketResult>".encode())

    def send_error_code(self, status, code):
        self.reply(status, f"<Error><Code>{code}</Code></Error>".encode(), {"x-amz-bucket-region": self.region})


class Traffic:
    """Records the range requests that a server gets. `watch` makes a handler that reports to it.

    Each response is delayed by `delay` seconds. No response is sent until `together` requests are waiting, so a client
    that can make that many at once is seen to do so however busy the machine is. The one-byte requests with which a
    client probes its files are counted apart, since they all come first.
    """

    def __init__(self, delay=0.0, together=1):
        self.delay, self.lock, self.waiting = delay, threading.Condition(), []
        self.clear(together)

    def clear(self, together=1):
        self.sizes, self.most_requests, self.most_bytes = [], 0, 0
        # How many more requests are awaited, by whether they are probes.
        self.awaited = {True: together, False: together}
        self.were_together = True
        # The longest chain of requests of which each was made after the last was answered.
        self.round_trips = 0

    def watch(self, handler):
        traffic = self

        class Watched(handler):
            def send_contents(self, body, headers):
                if asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                    traffic.hold(int(asked[2]) + 1 - int(asked[1]))
                super().send_contents(body, headers)

        return Watched

    def hold(self, size):
        with self.lock:
            trip = self.round_trips + 1
            self.sizes.append(size)
            self.waiting.append(size)
            self.most_requests = max(self.most_requests, len(self.waiting))
            self.most_bytes = max(self.most_bytes, sum(self.waiting))
            self.awaited[size == 1] -= 1
            self.lock.notify_all()
            # Give up before the client does, or its retries would count as concurrent requests.
            if not self.lock.wait_for(lambda: self.awaited[size == 1] <= 0 or not self.were_together, 15):
                self.were_together = False
        time.sleep(self.delay)
        with self.lock:
            self.waiting.remove(size)
            self.round_trips = max(self.round_trips, trip)


@contextlib.contextmanager
def serving(monkeypatch):
    """Gives a function that starts a server and returns its URL. Its keywords change the handler's attributes."""
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "HF_TOKEN", "HF_ENDPOINT")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_TOKEN_PATH", os.devnull)
    servers = []

    def start(handler, files, **attributes):
        server = Server(("127.0.0.1", 0), type("Handler", (handler,), attributes))
        server.files = files
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return f"http://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
