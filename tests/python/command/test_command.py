"""The `sheaf` command, against the Python API."""

import json
import re
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from paths import DATA
from programs import plain, run
from servers import Web, parquet, serving
from sheaf import Pack, Pad, Windows


@pytest.mark.parametrize(
    ("flags", "data", "options"),
    [
        ("reviews.parquet", {}, {}),
        (
            "reviews.parquet --where 'stars >= 4' --columns id,ids=input_ids --shuffle --seed 3 --tail drop",
            {"where": "stars >= 4", "columns": {"id": "id", "ids": "input_ids"}},
            {"shuffle": True, "seed": 3, "tail": "drop"},
        ),
        (
            "reviews.parquet --side left --fill -1 --max-length 9 --keep end --lengths --mask input_ids=attention",
            {},
            {"pad": Pad(side="left", fill=-1, max_length=9, keep="end", lengths=True, mask="attention")},
        ),
        (
            "reviews.parquet --vocabulary user.country --reserved 2 --rank 1 --world-size 3 --row-index row",
            {"vocabulary": {"user.country": sheaf.Vocabulary(reserved=2)}},
            {"rank": 1, "world_size": 3, "row_index": "row"},
        ),
        (
            "reviews.parquet --bucket input_ids --max-tokens 900 --shuffle --memory 40KiB",
            {},
            {"bucket": "input_ids", "max_tokens": 900, "shuffle": True, "memory": "40KiB"},
        ),
        (
            "reviews.parquet --columns id,input_ids --pack 64 --overflow split --max-segments 4",
            {"columns": ["id", "input_ids"]},
            {"pack": Pack(64, overflow="split", max_segments=4)},
        ),
        (
            "sales.parquet --group-by store --order-by day --static region --target sales --past 5 --future 2 "
            "--known price --sample last --count 3 --holdout 7",
            {"group_by": "store", "order_by": "day", "static": "region"},
            {
                "windows": Windows.forecast(
                    "sales", past=5, future=2, known=["price"], sample="last", count=3, holdout=7
                )
            },
        ),
        (
            "episodes.parquet --group-by episode --span action:0..4 --span was=state:-2,0 --fill edge --stride 9",
            {"group_by": "episode"},
            {"windows": Windows({"action": range(4), "was": ("state", [-2, 0])}, stride=9), "pad": Pad(fill="edge")},
        ),
    ],
)
def test_json_has_the_loaders_batches(flags, data, options):
    loader = sheaf.Loader(sheaf.Dataset(DATA / flags.split()[0], **data), 50, **options)
    assert list(map(json.loads, run(f"batch {flags} --batch-size 50 --json").splitlines())) == list(map(plain, loader))


def test_batch_shows_the_first_batch_and_the_speed():
    text = run("batch reviews.parquet --batch-size 400 --max-length 100")
    assert re.search(r"input_ids_mask +bool\[400, 100\]\n.*\n  user\n    age +int32\[400\]", text)
    assert re.search(r"1,000 rows in 3 batches.* rows/s\n\d+ rows were truncated", text)


def test_out_writes_an_arrow_file_for_each_batch_and_overwrites_none(tmp_path):
    run(f"batch reviews.parquet --batch-size 400 --out {tmp_path}")
    written = [pa.ipc.open_file(path).get_batch(0) for path in sorted(tmp_path.iterdir())]
    assert written == list(sheaf.Loader(DATA / "reviews.parquet", 400, to="arrow"))
    assert "already contains batches" in run(f"batch reviews.parquet --out {tmp_path}", 1)


def test_inspect_shows_nulls_lengths_and_waste(tmp_path):
    pq.write_table(pa.table({"n": [1, None, None, 4], "x": [[1] * 8, [1] * 2, None, [1] * 6]}), tmp_path / "a.parquet")
    text = run(f"inspect {tmp_path} --batch-size 4 --pack 8")
    assert text.startswith("4 rows") and re.search(r"n +int64.* 2 nulls", text) and "1 null list" in text
    assert "max 8" in text and "50.0% in plain batches of 4, 50.0% in buckets, 0.0% packed to 8" in text


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        ("batch missing.parquet", 1, "missing.parquet"),
        ("inspect README.md", 1, "README.md"),
        ("batch reviews.parquet --columns star", 1, "did you mean 'stars'?"),
        ("batch reviews.parquet --cast input_ids=int8", 1, "reviews.parquet"),
        ("batch reviews.parquet --batch-size 0", 2, "--batch-size"),
        ("batch reviews.parquet --past 3", 2, "--target"),
        ("batch", 2, "SOURCE"),
    ],
)
def test_an_error_has_its_code_and_its_cause(command, code, words):
    assert words in run(command, code)


@pytest.mark.parametrize(
    ("command", "code"), [("inspect", 0), ("batch", 0), ("batch --json", 0), ("batch --columns z", 1)]
)
def test_text_from_a_file_cannot_steer_the_terminal(tmp_path, command, code):
    pq.write_table(pa.table({"\x1b[2Jz\x9b": [["\x1b]0;title\x07\x9b"]]}), tmp_path / "\x1b[31m.parquet")
    assert not re.search("[\x07\x1b\x9b]", run(f"{command} {tmp_path}", code))


def test_a_reader_that_leaves_early_is_no_error():
    command = [sys.executable, "-m", "sheaf", "batch", DATA / "reviews.parquet", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_join_format_opens_a_table_whose_name_does_not_say(tmp_path):
    (tmp_path / "ratings.dat").write_text("2::10::5\n1::11::3\n")
    (tmp_path / "users.dat").write_text("column_0::age::job\n1::25::7\n2::56::16\n")
    flags = f"--format csv:no_header --join column_0={tmp_path}/users.dat --join-format csv --json"
    assert json.loads(run(f"batch {tmp_path}/ratings.dat {flags}"))["age"] == [56, 25]


def test_a_joined_table_gets_the_storage_options_and_the_cache(tmp_path, monkeypatch):
    class Private(Web):
        def do_GET(self):
            if self.headers.get("Authorization") != self.authorization:
                return self.reply(401)
            super().do_GET()

    (tmp_path / "rows.parquet").write_bytes(parquet([2, 1]))
    files = {"/rows.parquet": parquet([2, 1]), "/ages.csv": b"x,age\n1,25\n2,56\n"}
    with serving(monkeypatch) as serve:
        private = serve(Private, files, authorization="Bearer dummy")
        # The token of the sources' server must not reach another server.
        public = serve(Private, files, authorization=None)
        for source, table in (tmp_path, private), (private, private), (private, public):
            flags = f"--join x={table}/ages.csv --storage-option bearer_token=dummy --cache {tmp_path}/cache --json"
            assert json.loads(run(f"batch {source}/rows.parquet {flags}"))["age"] == [56, 25]
            assert any(path.is_file() for path in (tmp_path / "cache").rglob("*"))


def test_json_has_a_struct_once_when_its_fields_are_not_adjacent(tmp_path):
    pq.write_table(pa.table({"u": [{"a": [1], "b": [2]}], "z": [[3]]}), tmp_path / "a.parquet")
    done = run(f"batch {(tmp_path / 'a.parquet').as_posix()} --span u.a:0 --span z:0 --span u.b:0 --mask false --json")
    assert json.loads(done) == {"u": {"a": [[1]], "b": [[2]]}, "z": [[3]], "anchor": [0]}
