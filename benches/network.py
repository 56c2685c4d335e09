"""What a slow network costs a shuffled streamed epoch: python network.py DIR [--only NAME ...].

The data is written into DIR once, and served on loopback by another process, at once or 30 ms after each request.
Each run opens the dataset anew, so its epoch includes the search for pages. Times are the best of several runs that
take turns. Round trips are the longest chain of requests of which each was made after the last was answered.
It exits 1 if the slow epoch takes more than 1.5 times as long, or a cached one makes a request.
"""

import argparse
import json
import multiprocessing
import re
import sys
import tempfile
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import sheaf

DELAY, TARGET = 0.03, 1.5


def vectors(first, rows, rng):
    values = pa.FixedSizeListArray.from_arrays(rng.random(rows * 128, np.float32), 128)
    return pa.table({"id": np.arange(first, first + rows), "x": values})


def write_files(folder, count, rows, rng):
    for number in range(count):
        pq.write_table(vectors(number * rows, rows, rng), folder / f"{number:04}.parquet", use_dictionary=False)


def write_group(folder, table):
    pq.write_table(table, folder / "group.parquet", row_group_size=len(table), write_page_index=False)


def tokens(rows, rng):
    offsets = np.concatenate([[0], np.cumsum(rng.lognormal(5.5, 0.8, rows).clip(4, 4096).astype(int))])
    values = pa.ListArray.from_arrays(offsets.astype(np.int32), rng.integers(0, 50_000, offsets[-1], np.int32))
    return pa.table({"id": np.arange(rows), "x": values})


SHAPES = {
    "files": ("2,000 files of 260 kB", lambda folder, rng: write_files(folder, 2000, 512, rng)),
    "medium-files": ("250 files of 2 MB", lambda folder, rng: write_files(folder, 250, 4096, rng)),
    "group": ("a row group of vectors", lambda folder, rng: write_group(folder, vectors(0, 1_000_000, rng))),
    "token-group": ("a row group of tokens", lambda folder, rng: write_group(folder, tokens(400_000, rng))),
}


class Files(BaseHTTPRequestHandler):
    """Serves ranges of a folder's files. `/counts` tells what has been asked since it was last asked itself."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        counts = self.server.counts
        if self.path == "/counts":
            self.server.counts = {"requests": [], "round_trips": 0}
            sizes = counts["requests"]
            body = json.dumps({**counts, "requests": len(sizes), "bytes": sum(sizes)}).encode()
            self.send_head(200, {"Content-Length": len(body)})
            return self.wfile.write(body)
        trip = counts["round_trips"] + 1
        first, last = map(int, re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"]).groups())
        counts["requests"].append(last + 1 - first)
        time.sleep(self.server.delay)
        counts["round_trips"] = max(counts["round_trips"], trip)
        path = self.server.folder / self.path[1:]
        place = f"bytes {first}-{last}/{path.stat().st_size}"
        self.send_head(206, {"Content-Length": last + 1 - first, "Content-Range": place, "ETag": '"1"'})
        with path.open("rb") as file:
            self.connection.sendfile(file, first, last + 1 - first)

    def send_head(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, request, address):
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, address)


def serve(folder, delay):
    """The URL of a server in a process of its own."""
    server = Server(("127.0.0.1", 0), Files)
    server.folder, server.delay, server.counts = folder, delay, {"requests": [], "round_trips": 0}
    multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def counts(server):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{server}/counts") as answer:
        return json.load(answer)


def run(server, names, memory, epochs=1, cache=None):
    """The figures of the last of `epochs`."""
    counts(server)
    start = time.perf_counter()
    data = sheaf.Dataset([f"{server}/{name}" for name in names], cache=cache)
    opened, opening = time.perf_counter() - start, counts(server)
    loader = sheaf.Loader(data, 256, shuffle=True, memory=memory)
    for _ in range(epochs):
        start, batches = time.perf_counter(), iter(loader)
        ids = [next(batches)["id"].copy()]
        before_first = counts(server)
        ids += [batch["id"].copy() for batch in batches]
        seconds, after_first = time.perf_counter() - start, counts(server)
        if not np.array_equal(np.sort(np.concatenate(ids)), np.arange(len(data))):
            raise SystemExit("not every row came once")
    return {
        "open": opened,
        "open_trips": opening["round_trips"],
        "epoch": seconds,
        "first_trips": before_first["round_trips"],
        "requests": before_first["requests"] + after_first["requests"],
        "bytes": before_first["bytes"] + after_first["bytes"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--only", nargs="+", choices=SHAPES, default=list(SHAPES), metavar="NAME")
    parser.add_argument("--memory", default="256MiB")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.only:
        if not (folder := arguments.folder / f"network-{name}").exists():
            (draft := arguments.folder / f"_network-{name}").mkdir(parents=True, exist_ok=True)
            SHAPES[name][1](draft, np.random.default_rng(0))
            draft.rename(folder)
    fast, slow = serve(arguments.folder, 0), serve(arguments.folder, DELAY)
    print(f"{'':24}{'epoch, s':^22}{'round trips to':^20}{'':>9}{'bytes':>9}{'requests':>10}")
    print(f"{'':24}{'0 ms':>7}{'30 ms':>7}{'ratio':>8}{'open':>7}{'first batch':>13}", end="")
    print(f"{'requests':>9}{'/ files':>9}{'cached':>10}")
    holds = True
    for name in arguments.only:
        files = sorted((arguments.folder / f"network-{name}").iterdir())
        names, size = [file.relative_to(arguments.folder) for file in files], sum(file.stat().st_size for file in files)
        runs = [[run(server, names, arguments.memory) for server in (fast, slow)] for _ in range(arguments.runs)]
        near, far = (min(own, key=lambda figures: figures["epoch"]) for own in zip(*runs, strict=True))
        with tempfile.TemporaryDirectory() as cache:
            cached = run(slow, names, arguments.memory, epochs=2, cache=cache)
        ratio = far["epoch"] / near["epoch"]
        holds &= ratio <= TARGET and cached["requests"] == 0
        print(
            f"{SHAPES[name][0]:24}{near['epoch']:7.2f}{far['epoch']:7.2f}{ratio:8.2f}{far['open_trips']:7}"
            f"{far['first_trips']:13}{far['requests']:9}{far['bytes'] / size:9.2f}{cached['requests']:10}",
            flush=True,
        )
    sys.exit(0 if holds else 1)


if __name__ == "__main__":
    main()
