"""`head`, `columns`, the notebook's table and `sheaf head`."""

import base64
import html.parser
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from paths import DATA
from PIL import Image
from programs import run
from sheaf import Dataset


class Page(html.parser.HTMLParser):
    """The tags of a dataset's HTML, the text of its cells, and its images."""

    def __init__(self, data):
        super().__init__()
        self.tags, self.rows, self.images = set(), [], []
        self.feed(data._repr_html_().partition("</table>")[0])

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
        if tag == "img":
            assert set(dict(attributes)) == {"src", "title"}
            self.images.append(Image.open(io.BytesIO(base64.b64decode(dict(attributes)["src"].split(",")[1]))))

    def handle_data(self, data):
        self.rows[-1][-1] += data


def test_head_reads_only_its_rows_also_under_a_filter(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"id": np.arange(60_000)}), path, row_group_size=20_000)
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(2).column(0).dictionary_page_offset)
        file.write(b"\xff" * 64)
    data = Dataset(path)
    assert data.head()[:]["id"].tolist() == [0, 1, 2, 3, 4] and len(data.head(0)) == 0
    odd = data.filter("id % 2 = 1").compute({"half": "id // 2"}).number()
    assert odd.columns == ["id", "half", "row"]
    assert pa.table(odd.head(2)).to_pydict() == {"id": [1, 3], "half": [0, 1], "row": [0, 1]}
    assert len(Page(odd).rows) == 1 + 10
    with pytest.raises(sheaf.SheafError, match=r"a\.parquet"):
        len(odd)


def test_a_long_series_is_read_only_as_far_as_it_is_shown(tmp_path):
    path = tmp_path / "a.parquet"
    steps = np.arange(90_000)
    pq.write_table(pa.table({"t": steps, "x": steps, "text": [""] * len(steps)}), path, row_group_size=30_000)
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(2).column(1).dictionary_page_offset)
        file.write(b"\xff" * 64)
    data = Dataset(path, order_by="t")
    start = f"{list(range(99))}"[:60] + "…"
    assert Page(data).rows[1] == [start, start, ("[" + ", " * 30)[:60] + "…"]
    with pytest.raises(sheaf.SheafError, match=r"a\.parquet"):
        data[0]


def test_head_finds_late_rows_and_keeps_what_was_fitted():
    data = Dataset({"x": np.arange(40_000)})
    assert data.filter("x * 1 > 39997").head()[:]["x"].tolist() == [39_998, 39_999]
    scaled = data.filter("x > 5").scale("x")
    assert scaled.head(3)[:]["x"].tolist() == scaled[:3]["x"].tolist()
    assert len(Page(data.head(30)).rows) == 1 + 30 and len(Page(data.head(0)).rows) == 1


def test_the_notebooks_table_shows_raw_cells_as_text():
    hostile = "<script>alert('&\"')</script>"
    rows = {hostile: [hostile, None], "n": [None, 2], "l": [list(range(99)), [None]], "s": [{"b": b"abc"}, None]}
    page = Page(Dataset(rows))
    assert page.tags == {"div", "table", "thead", "tbody", "tr", "th", "td", "br", "small", "i"}
    assert page.rows[0][:2] == [f"{hostile}str", "nint64"]
    assert page.rows[1] == [hostile, "null", f"{list(range(99))}"[:60] + "…", "{b: <3 bytes>}"]
    assert page.rows[2] == ["null", "2", "[null]", "null"]
    assert "<script>" not in Dataset(rows).filter("\"n\" = 2 OR '<script>' = ''")._repr_html_()


def test_images_are_thumbnails():
    file = io.BytesIO()
    Image.new("RGB", (300, 200), (200, 10, 30)).save(file, "PNG")
    cells = [file.getvalue(), None, file.getvalue()[:60], b"no image"]
    page = Page(Dataset({"raw": cells, "hub": [{"bytes": cell, "path": '"><b>'} for cell in cells]}))
    assert [(own.size, own.getpixel((5, 5))) for own in page.images] == [((96, 64), (200, 10, 30))] * 2
    assert [row[0] for row in page.rows[2:]] == ["null", "<60 bytes>", "<8 bytes>"]
    assert len(Page(Dataset(DATA / "pictures", format="images").head(3)).images) == 3


def test_the_command_prints_a_table_that_cannot_steer_the_terminal(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"name": "a\\u001b[2Jb\\nc", "n": 1}\n{"name": null, "n": 22}\n{"n": 3}\n')
    assert run(f"head {tmp_path}/a.jsonl -n 2 --compute m=n*2").splitlines() == [
        "name            n      m",
        "str             int64  int64",
        "a\\u{1b}[2Jb\\nc  1      2",
        "null            22     44",
    ]
