"""Files that cells name by their paths, under a root on a disk, in a bucket, on a web server or on the Hub."""

import io
import os
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from hub import Hub
from PIL import Image
from servers import S3, Web, parquet, serving

KEYS = {"key": "dummy-key", "secret": "dummy-secret"}


def gray_png(shade):
    file = io.BytesIO()
    Image.new("L", (2, 2), shade).save(file, "PNG")
    return file.getvalue()


IMAGES = {"data/a.png": gray_png(1), "data/c++ #1/50% é.png": gray_png(2), "database/b.png": gray_png(9)}


def shades(data, **options):
    [batch] = sheaf.Loader(data, 1000, decode={"x": sheaf.Image(mode="gray", **options)})
    return batch["x"][:, 0, 0, 0].tolist()


def save(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents)


@pytest.fixture
def serve(monkeypatch):
    with serving(monkeypatch) as start:
        yield start


@pytest.fixture(params=["disk", "s3", "web", "hub"])
def dataset_of(request, serve, tmp_path, monkeypatch):
    """A function that stores a table of paths beside the images. In a path, {top} is the folder above theirs."""
    files, options = {}, {}
    if request.param == "disk":
        top = str(tmp_path)
    elif request.param == "s3":
        top, options = "s3://bucket", {"endpoint": serve(S3, files), **KEYS}
    elif request.param == "web":
        top = serve(Web, files)
    else:
        top, hub = "hf://datasets/owner/name", Hub(serve)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)

    def store(paths):
        stored = IMAGES | {"data/rows.parquet": parquet([path.format(top=top) for path in paths])}
        if request.param == "disk":
            save(tmp_path, stored)
        elif request.param == "hub":
            hub.commit(stored)
        else:
            files.update({"/" + quote(k, "/+") if request.param == "web" else k: v for k, v in stored.items()})
        data = sheaf.Dataset(f"{top}/data/rows.parquet", storage_options=options)
        if request.param == "hub":
            hub.commit({})
        return data

    store.top = top
    return store


def test_paths_are_found_beside_the_dataset(dataset_of):
    paths = ["a.png", "c++ #1/50% é.png", "./c++ #1/../a.png", "{top}/data/a.png"]
    assert shades(dataset_of(paths)) == [1, 2, 1, 1]


@pytest.mark.parametrize("path", ["../database/b.png", "x/../../database/b.png", "{top}/database/b.png", "/b.png"])
def test_a_path_that_leads_outside_is_rejected(dataset_of, path):
    with pytest.raises(ValueError, match=r"rows\.parquet.*row 1.*b\.png.*outside"):
        shades(dataset_of(["a.png", path]))


def test_a_missing_file_is_named(dataset_of):
    with pytest.raises(FileNotFoundError, match=r"row 1.*data/other\.png"):
        shades(dataset_of(["a.png", "other.png"]))


def test_each_remote_file_costs_one_request(serve):
    asked = []

    class Noting(Web):
        def do_GET(self):
            asked.append((self.command, self.path))
            super().do_GET()

    url = serve(Noting, {f"/p/{shade}.png": gray_png(shade) for shade in range(40)})
    assert shades({"x": [f"{shade}.png" for shade in range(40)]}, root=f"{url}/p/") == list(range(40))
    assert sorted(asked) == sorted(("GET", f"/p/{shade}.png") for shade in range(40))


@pytest.mark.parametrize("path", ["{url}/p/%2e%2e/b.png", "{url}/p/..%2Fb.png", "{other}/p/b.png", ".\n./b.png"])
def test_no_path_syntax_escapes_a_root_on_the_web(serve, path):
    class Generous(Web):
        def do_GET(self):
            self.reply(200, gray_png(9))

    url, other = serve(Generous, {}), serve(Generous, {})
    with pytest.raises(ValueError, match=r"outside|line break"):
        shades({"x": [path.format(url=url, other=other)]}, root=f"{url}/p")


def test_data_in_memory_needs_a_root(tmp_path):
    save(tmp_path, IMAGES)
    with pytest.raises(ValueError, match="root="):
        shades({"x": [str(tmp_path / "data/a.png")]})
    assert shades({"x": [str(tmp_path / "data/a.png"), "database/b.png"]}, root=tmp_path) == [1, 9]


def test_a_link_may_not_lead_outside_and_a_pipe_is_no_file(tmp_path):
    save(tmp_path, IMAGES)
    (tmp_path / "data/in.png").symlink_to("a.png")
    (tmp_path / "data/out.png").symlink_to("../database/b.png")
    os.mkfifo(tmp_path / "data/pipe.png")
    assert shades({"x": ["in.png"]}, root=tmp_path / "data") == [1]
    for name, message in [("out.png", "link that leads outside"), ("pipe.png", "pipe")]:
        with pytest.raises(ValueError, match=message):
            shades({"x": [name]}, root=tmp_path / "data")


def test_a_download_by_the_hubs_client_is_read_through_its_links(serve, tmp_path):
    client, hub = pytest.importorskip("huggingface_hub"), Hub(serve)
    hub.commit(IMAGES | {"data/rows.parquet": parquet(["a.png"])})
    options = {"repo_type": "dataset", "cache_dir": tmp_path, "endpoint": hub.url, "token": False}
    paths = [client.hf_hub_download("owner/name", f"data/{name}", **options) for name in ("a.png", "rows.parquet")]
    assert os.path.islink(paths[0]) and pq.read_table(paths[1]).num_rows == 1
    assert shades(sheaf.Dataset(paths[1])) == [1]


def table_beside(folder, shade, name="rows.parquet", **columns):
    """One row, which names an image that every folder has its own of."""
    save(folder, {"0.png": gray_png(shade)})
    pq.write_table(pa.table({"x": ["0.png"]} | columns), folder / name)
    return folder / name


def test_a_group_that_spans_sources_takes_each_image_from_its_own_folder(tmp_path):
    visits = [table_beside(tmp_path / str(shade), shade, plant=[1], visit=[-shade]) for shade in [10, 200]]
    grouped = sheaf.Dataset(sheaf.concat(visits), group_by="plant", order_by="visit")
    (batch,) = sheaf.Loader(grouped, 1, decode={"x": sheaf.Image()})
    assert batch["x"][0, :, 0, 0, 0].tolist() == [200, 10]


def test_the_paths_of_a_joined_table_are_under_its_own_folder(tmp_path):
    a, b = (table_beside(tmp_path / str(shade), shade, plant=[shade]) for shade in [10, 200])
    plants = [
        sheaf.Dataset(table_beside(tmp_path / "plants", 77, f"{n}.parquet", plant=[n])).drop("x") for n in [10, 200]
    ]
    assert shades(plants[1].join(b, "plant")) == [200]
    assert shades(sheaf.concat([plants[0].join(a, "plant"), plants[1].join(b, "plant")])) == [10, 200]
    assert shades(sheaf.Dataset({"plant": [10]}).join(a, "plant")) == [10]
    assert shades(plants[0].join({"plant": [10], "x": ["0.png"]}, "plant")) == [77]
    named = plants[0].join(a, "plant").map(lambda rows: {"y": rows["x"]}, columns=["x"])
    assert shades(sheaf.Dataset(named, columns={"x": "y"})) == [10]
    either = sheaf.Dataset(a).drop("x").join(sheaf.concat([a, b]), "plant")
    with pytest.raises(sheaf.SheafError, match="several folders; pass root="):
        shades(either)
    assert shades(either, root=a.parent) == [10]


def test_sources_keep_their_folders_when_the_process_changes_its_own(tmp_path, monkeypatch):
    parts = []
    for folder, shade in [(tmp_path, 10), (tmp_path / "inner", 200)]:
        table_beside(folder, shade)
        monkeypatch.chdir(folder)
        parts.append(sheaf.Dataset("rows.parquet"))
    monkeypatch.chdir(tmp_path.parent)
    assert shades(sheaf.concat(parts)) == [10, 200]
