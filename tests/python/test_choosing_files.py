"""Which files of a folder are read, in what order, and what is said where that is probably not meant."""

import gzip
import pickle
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    """Paths are relative, so that a test's own name is never part of a message."""
    monkeypatch.chdir(tmp_path)


def put(name, content=b""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)
    return name


def write(name, **columns):
    pq.write_table(pa.table(columns), put(name))
    return name


def numbered(*names):
    """Each file has one row, with its place among `names`."""
    return [write(name, x=[number]) for number, name in enumerate(names)]


def read(source, **options):
    return pa.table(sheaf.Dataset(source, **options)).to_pydict()


def loaded(data, **options):
    return [value for batch in sheaf.Loader(data, 100, **options) for value in batch["x"].tolist()]


@pytest.mark.parametrize("suffix", ["parquet.gzip", "parquet.snappy", "parquet.ZSTD", "parquet.br", "snappy.prq"])
def test_parquet_named_for_its_codec_is_read(suffix):
    numbered("data/a.parquet", f"data/b.{suffix}")
    assert read("data") == {"x": [0, 1]}


@pytest.mark.parametrize("name", ["b.parquet.1", "b.parquet.crdownload", "b.parquet.xz", "part-0.c000", "b.dat"])
def test_data_that_is_passed_over_is_warned_of(name):
    numbered("data/a.parquet", f"data/{name}")
    with pytest.warns(sheaf.SheafWarning, match=f"{name}.*passed over"):
        assert read("data") == {"x": [0]}


def test_checksums_and_archives_of_the_data_are_no_data():
    put("data/a.csv", b"x\n1\n")
    for name in ["a.csv.md5", "a.csv.zip", "a.csv.gzip", "a.csv.bak", "notes.pdf", "cover.png"]:
        put(f"data/{name}", gzip.compress(b"x\n1\n"))
    assert read("data") == {"x": [1]}


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta.*deletion vectors"),
        ("metadata/v1.metadata.json", "Iceberg.*delete files"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("manifest/manifest-list-1a-0", "Paimon"),
    ],
)
@pytest.mark.parametrize("folder", ["", "/data", "/data/day=1", "/data/day=1/hour=2"])
def test_a_table_with_a_log_is_refused_and_so_are_its_partitions(log, kind, folder):
    path = write("table/data/day=1/hour=2/a.parquet", x=[1])
    put(f"table/{log}", b"{}")
    with pytest.raises(sheaf.SheafError, match=kind):
        sheaf.Dataset("table" + folder)
    assert read(path) == read("table/**/*.parquet", columns=["x"]) == {"x": [1]}


@pytest.mark.parametrize(
    ("name", "kind"), [("ducklake-0198-delete.parquet", "DuckLake"), ("delta_0000002_0000002_0000/000000_0", "Hive")]
)
def test_a_table_is_told_by_the_names_of_its_files(name, kind):
    write(f"table/{name}", x=[1])
    with pytest.raises(sheaf.SheafError, match=kind):
        sheaf.Dataset("table")


def test_a_list_of_one_file_keeps_its_partitions_and_its_states():
    path = write("table/region=north/a.parquet", x=[1])
    assert (read([path]), read(path)) == ({"x": [1], "region": ["north"]}, {"x": [1]})
    sheaf.Loader([path], 1).load_state_dict(sheaf.Loader(path, 1).state_dict())


def test_the_folder_of_a_spark_stream_is_warned_of():
    write("sink/a.parquet", x=[1])
    put("sink/_spark_metadata/0", b"v1")
    with pytest.warns(sheaf.SheafWarning, match="Spark stream"):
        assert read("sink") == {"x": [1]}


BY_NAME = [0, 1, 10, 11, *range(2, 10)]


def shards(pattern="data/part.{}.parquet"):
    return [write(pattern.format(number), series=[0], x=[number]) for number in range(12)]


@pytest.mark.parametrize("pattern", ["part.{}.parquet", "chunk{}.parquet", "day={}/a.parquet", "{}/0.parquet"])
def test_numbers_out_of_order_are_warned_of_where_order_matters(pattern):
    shards("data/" + pattern)
    with pytest.warns(sheaf.SheafWarning, match="sort_files"):
        assert loaded("data") == BY_NAME
    with pytest.warns(sheaf.SheafWarning, match="sort_files"):
        assert loaded(sheaf.Dataset("data", group_by="series"), shuffle=True) == [BY_NAME]
    assert loaded(sheaf.Dataset("data", sort_files="name")) == BY_NAME
    assert loaded(sheaf.Dataset("data", sort_files="number")) == list(range(12))
    assert loaded(sheaf.Dataset("data", group_by="series", order_by="x"), shuffle=True) == [list(range(12))]
    assert sorted(loaded("data", shuffle=True)) == list(range(12))


def test_digits_in_hashes_are_no_numbers():
    numbered("data/part-123f9c.parquet", "data/part-9ab41e.parquet")
    assert loaded("data") == [0, 1]


def test_a_list_is_sorted_unless_told_not_to_be():
    paths = numbered("jan.parquet", "feb.parquet")
    with pytest.warns(sheaf.SheafWarning, match="sort_files"):
        assert loaded(paths) == [1, 0]
    assert loaded(pickle.loads(pickle.dumps(sheaf.Dataset(paths, sort_files=False)))) == [0, 1]


@pytest.mark.parametrize(
    ("train", "other", "name"),
    [
        ("data/train-00000-of-00001.parquet", "data/test-00000-of-00001.parquet", "test"),
        ("data/train-00000-of-00001.parquet", "data/unsupervised-00000-of-00001.parquet", "unsupervised"),
        ("data/train_sft-00000-of-00001.parquet", "data/test_sft-00000-of-00001.parquet", "test_sft"),
        ("default/train/0000.parquet", "default/validation/0000.parquet", "validation"),
        ("en/c4-train.00000-of-00001.parquet", "en/c4-validation.00000-of-00001.parquet", "validation"),
        ("Training.parquet", "dev.parquet", "validation"),
        ("m4_train1.parquet", "m4_val1.parquet", "val"),
    ],
)
def test_splits_are_chosen_or_warned_of(train, other, name):
    paths = numbered(f"repo/{train}", f"repo/{other}")
    with pytest.warns(sheaf.SheafWarning, match="split="):
        assert sorted(read("repo")["x"]) == [0, 1]
    assert (read("repo", split="train"), read("repo", split=name)) == ({"x": [0]}, {"x": [1]})
    assert read(paths, sort_files=False) == {"x": [0, 1]}
    with pytest.raises(sheaf.SheafError, match=r"split is 'other'; expected one of .*'train"):
        sheaf.Dataset("repo", split="other")


def test_names_that_only_look_like_splits():
    numbered("a/constrained.parquet", "a/latest.parquet", "b/split=test/0.parquet", "b/split=train/0.parquet")
    assert read("a") == {"x": [0, 1]}
    assert read("b") == {"x": [2, 3], "split": ["test", "train"]}
    assert read("b", split="train")["x"] == [3]
    for source in ["a", {"x": [1]}]:
        with pytest.raises(sheaf.SheafError, match=r"split.*leave it out"):
            sheaf.Dataset(source, split="train")


def test_a_split_of_save_to_disk():
    datasets = pytest.importorskip("datasets")
    parts = {"train": [1, 2], "holdout": [3]}
    datasets.DatasetDict({name: datasets.Dataset.from_dict({"x": x}) for name, x in parts.items()}).save_to_disk("d")
    assert {name: read("d", split=name)["x"] for name in parts} == parts
    with pytest.raises(sheaf.SheafError, match="split="):
        sheaf.Dataset("d")


def test_another_order_or_split_is_other_data():
    # The two files have the same footer.
    for name, values in [("train", [1, 2]), ("test", [2, 1])]:
        write(f"repo/{name}.parquet", x=values)
    paths = ["repo/train.parquet", "repo/test.parquet"]
    for source, option, choices in [("repo", "split", ["train", "test"]), (paths, "sort_files", [False, "name"])]:
        first, second = (sheaf.Dataset(source, where="x = 1", cache="cache", **{option: one}) for one in choices)
        assert set(loaded(first)) == set(loaded(second)) == {1}
        with pytest.raises(sheaf.SheafError, match="data"):
            sheaf.Loader(second, 1).load_state_dict(sheaf.Loader(first, 1).state_dict())


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["train-00000-of-00003", "train-00002-of-00003"], "3 shards, but only 2"),
        (["shard_1_of_2"], "2 shards, but only 1"),
        (["train-00000-of-00001", "train-00000-of-00002", "train-00001-of-00002"], "not of one set"),
        (["train-00000-of-00001-0123456789abcdef", "train-00000-of-00001-fedcba9876543210"], "not of one set"),
    ],
)
@pytest.mark.parametrize("source", ["data", "data/*.parquet"])
def test_shards_that_are_not_one_whole_set_are_warned_of(names, cause, source):
    numbered(*(f"data/{name}.parquet" for name in names))
    with pytest.warns(sheaf.SheafWarning, match=cause):
        assert read(source) == {"x": list(range(len(names)))}


def test_some_shards_may_be_asked_for():
    paths = numbered(*(f"data/train-0000{number}-of-00003.parquet" for number in range(3)))
    assert read(paths[:2]) == read("data/train-0000[01]-*") == {"x": [0, 1]}
    assert read(paths[0]) == read("data/train-00000*") == {"x": [0]}


def test_a_file_that_is_reached_twice_is_warned_of():
    put("data/a.csv", b"x\n1\n")
    put("both/a.csv", b"x\n1\n")
    put("both/a.csv.gz", gzip.compress(b"x\n1\n"))
    Path("link").symlink_to("data")
    for source in [["data", "data/*.csv"], ["data", "link"], ["data", "both/../data"], "both"]:
        with pytest.warns(sheaf.SheafWarning, match=r"a\.csv.*more than once"):
            assert read(source) == {"x": [1, 1]}


def test_an_index_in_only_some_pandas_shards_is_left_out():
    frame = pytest.importorskip("pandas").DataFrame({"x": [1, 2, 3, 4]})
    frame.to_parquet("a.parquet")
    frame[frame.x != 2].to_parquet("b.parquet")
    assert read(".") == {"x": [1, 2, 3, 4, 1, 3, 4]}
    assert "__index_level_0__" in read("b.parquet")


def test_what_some_files_lack_is_null_on_request():
    write("a.parquet", x=[1], user=[{"age": 3}], steps=[[{"a": 1}]])
    write("b.parquet", late=[[0.5]], user=[{"name": "n"}], steps=[[{"a": 2, "b": True}]])
    with pytest.raises(sheaf.SheafError, match="missing='null'"):
        sheaf.Dataset(".")
    assert read(".", missing="null") == {
        "x": [1, None],
        "user": [{"age": 3, "name": None}, {"age": None, "name": "n"}],
        "steps": [[{"a": 1, "b": None}], [{"a": 2, "b": True}]],
        "late": [None, [0.5]],
    }
    assert read(".", missing="null", columns=["user.name"]) == {"user": [{"name": None}, {"name": "n"}]}
    assert read(".", missing="null", columns=["late"], where="x IS NULL") == {"late": [[0.5]]}


def test_a_folder_of_pictures():
    names = ["train/cat/1.jpg", "train/cat/_DSC2.JPG", "train/dog/1.png", "val/cat/1.webp", "val/train/1.jpeg"]
    for name in [*names, "train/cat/._1.jpg", "train/README.md"]:
        put(f"pets/{name}")
    assert read("pets", format="images", split="train") == {"image": names[:3], "label": ["cat", "cat", "dog"]}
    assert read("pets/val", format="images") == {"image": ["cat/1.webp", "train/1.jpeg"], "label": ["cat", "train"]}
    assert read("pets/train/dog", format="images") == {"image": ["1.png"]}
    with pytest.warns(sheaf.SheafWarning, match="split="):
        assert read("pets", format="images")["image"] == names
    with pytest.raises(sheaf.SheafError, match="format='images'"):
        sheaf.Dataset("pets")
    put("pets/val/cat/2.bmp")
    with pytest.warns(sheaf.SheafWarning, match=r"2\.bmp.*passed over"):
        sheaf.Dataset("pets/val", format="images")


def test_a_class_may_keep_its_pictures_in_a_folder_called_images():
    for name in ["images/0.jpg", "n01/images/1.JPEG", "n02/Images/2.JPEG", "n03/3.JPEG"]:
        put(f"tiny/{name}")
    assert read("tiny", format="images")["label"] == ["images", "n01", "n02", "n03"]


def test_errors_on_a_lerobot_folder_point_to_its_reader():
    put("robot/meta/info.json", b"{}")
    write("robot/data/chunk-000/file-000.parquet", action=[0.5])
    assert read("robot") == {"action": [0.5]}
    write("robot/meta/tasks.parquet", task=["push"])
    with pytest.raises(sheaf.SheafError, match=r"sheaf\.lerobot"):
        sheaf.Dataset("robot")
