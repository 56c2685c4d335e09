"""Which files of a folder are read, in what order, and what is rejected as ambiguous."""

import bz2
import gzip
import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from archives import tar_of

pytestmark = pytest.mark.usefixtures("in_tmp_path")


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
def test_data_with_another_suffix_is_not_passed_over(name):
    numbered("data/a.parquet", f"data/{name}")
    with pytest.raises(sheaf.SheafError, match=rf"{name}.*seems to be data.*'\*\*/\*\.parquet'"):
        sheaf.Dataset("data")
    assert read("data/**/*.parquet") == {"x": [0]}


@pytest.mark.parametrize(
    ("name", "content", "source", "options"),
    [
        ("b.txt", b"y\tx\n2\t2\n", "data/**/*.csv", {}),
        ("b.json", b'[{"x": 2, "y": 2}]', "data", {"format": "csv"}),
        ("more/b.json.gz", gzip.compress(b'{"x": 2, "y": 2}\n{"x": 3, "y": 3}'), "data", {"format": "csv"}),
    ],
    ids=["txt", "json", "packed lines"],
)
def test_text_with_the_same_columns_is_not_passed_over(name, content, source, options):
    put("data/a.csv", b"x,y\n1,1\n")
    put(f"data/{name}", content)
    with pytest.raises(sheaf.SheafError, match=rf"{name}.*(format='csv'|\*\.csv)"):
        sheaf.Dataset("data")
    assert read(source, **options) == {"x": [1], "y": [1]}


def test_text_beside_parquet_is_data_if_it_has_the_same_columns_and_another_name():
    write("data/a.parquet", x=[1], y=[1])
    put("data/a.csv", b"x,y\n1,1\n")
    put("data/submission.csv", b"x\n1\n")
    put("data/stats.json", b'{"x": {"mean": 1}, "y": {"mean": 1}}')
    assert read("data") == {"x": [1], "y": [1]}
    put("data/b.csv", b"x,y\n2,2\n")
    with pytest.raises(sheaf.SheafError, match=r"a\.parquet and data/b\.csv.*list"):
        sheaf.Dataset("data")
    assert read(["data/a.parquet", "data/b.csv"]) == {"x": [1, 2], "y": [1, 2]}


def test_bzip2_is_read():
    put("data/a.csv", b"x\n1\n")
    put("data/b.csv.bz2", bz2.compress(b"x\n2\n", 1) + bz2.compress(b"3\n"))
    assert read("data") == {"x": [1, 2, 3]}


def test_the_tables_of_img2dataset_do_not_pass_for_its_samples():
    write("shards/00000.parquet", url=["a"])
    put("shards/00000.tar", tar_of({"1.txt": b"a cat"}))
    put("shards/00000_stats.json", b'{"count": 1}')
    assert read("shards") == {"__key__": ["1"], "txt": ["a cat"]}
    assert read("shards", format="parquet") == read("shards/*.parquet") == {"url": ["a"]}
    put("shards/labels.csv", b"x\n1\n")
    with pytest.raises(sheaf.SheafError, match="format='webdataset' or format='csv'"):
        sheaf.Dataset("shards")


def test_an_archive_beside_a_table_is_taken_for_its_download():
    put("data/a.csv", b"x\n1\n")
    put("data/data-2019.tar", tar_of({"a.csv": b"x\n1\n"}))
    assert read("data") == {"x": [1]}


def test_braces_expand_as_in_a_shell():
    for number in [8, 9, 10, 11]:
        put(f"a/{number:02}.csv", b"x\n%d\n" % number)
        put(f"b/{number}.csv", b"x\n%d\n" % -number)
    assert read("a/{09..11}.csv") == {"x": [9, 10, 11]}
    assert read("{b/{11..8..2},a/{08,1*}}.csv") == {"x": [-11, -9, 8, 10, 11]}
    with pytest.raises(FileNotFoundError, match=r"a/12\.csv"):
        read("a/{10..12}.csv")
    with pytest.raises(sheaf.SheafError, match="more than 1048576 files"):
        read("a/{0..999999999999}.csv")
    put("{a,b}/1.csv", b"x\n1\n")
    assert read("{a,b}/*.csv") == {"x": [1]}


@pytest.mark.parametrize(
    ("name", "what"),
    [
        ("a.tar", "tar"),
        ("a.tar.gz", "tar"),
        ("a.wav", "audio"),
        ("a.mp4", "video"),
        ("a.h5", "neither"),
    ],
)
def test_what_is_no_text_gets_no_advice_to_read_it_as_csv(name, what):
    for source in [put(f"data/{name}", bytes(64)), "data"]:
        with pytest.raises(sheaf.SheafError, match=what) as rejection:
            sheaf.Dataset(source)
        assert "'csv'" not in str(rejection.value)


def test_checksums_and_archives_of_the_data_are_no_data():
    put("data/a.csv", b"x\n1\n")
    for name in ["a.csv.md5", "a.csv.zip", "a.csv.gzip", "a.csv.bak", "cover.png"]:
        put(f"data/{name}", gzip.compress(b"x\n1\n"))
    put("data/notes.pdf", b"%PDF-1.7\n")
    assert read("data") == {"x": [1]}


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("manifest/manifest-list-1a-0", "Paimon"),
    ],
)
@pytest.mark.parametrize("folder", ["", "/data", "/data/day=1", "/data/day=1/hour=2"])
def test_a_table_with_a_log_is_rejected_and_so_are_its_partitions(log, kind, folder):
    path = write("table/data/day=1/hour=2/a.parquet", x=[1])
    put(f"table/{log}", b"{}")
    for source in [f"table{folder}", f"table{folder}/**/*.parquet"]:
        with pytest.raises(sheaf.SheafError, match=kind):
            sheaf.Dataset(source)
    assert read(path) == {"x": [1]}


def test_without_its_manifests_a_list_of_an_iceberg_tables_files_is_checked_against_its_totals():
    def snapshot(version, operation, files, deletes):
        summary = {"operation": operation, "total-data-files": str(files), "total-delete-files": str(deletes)}
        table = {"current-snapshot-id": version, "snapshots": [{"snapshot-id": version, "summary": summary}]}
        put(f"table/metadata/v{version}.metadata.json", json.dumps(table).encode())

    paths = numbered("table/data/a.parquet", "table/data/b.parquet")
    snapshot(8, "append", 2, 0)
    assert read(paths) == {"x": [0, 1]}
    with pytest.raises(sheaf.SheafError, match=r"Iceberg.*deleted rows"):
        sheaf.Dataset("table/data/*.parquet")
    snapshot(9, "overwrite", 1, 0)
    assert read(paths[1:]) == {"x": [1]}
    with pytest.raises(sheaf.SheafError, match=r"Iceberg.*replaced"):
        sheaf.Dataset(paths)
    snapshot(10, "delete", 1, 1)
    with pytest.raises(sheaf.SheafError, match=r"Iceberg.*delete files or deletion vectors remove"):
        sheaf.Dataset(paths[1:])


@pytest.mark.parametrize(
    ("name", "kind"), [("ducklake-0198-delete.parquet", "DuckLake"), ("delta_0000002_0000002_0000/000000_0", "Hive")]
)
def test_a_table_is_told_by_the_names_of_its_files(name, kind):
    write(f"table/{name}", x=[1])
    with pytest.raises(sheaf.SheafError, match=kind):
        sheaf.Dataset("table")


def test_a_list_of_one_file_keeps_its_partitions():
    path = write("table/region=north/a.parquet", x=[1])
    assert (read([path]), read(path)) == ({"x": [1], "region": ["north"]}, {"x": [1]})


def test_a_partition_that_is_declared_as_text_keeps_its_zeros():
    numbered("data/code=02139/a.parquet", "data/code=10001/a.parquet")
    assert read("data", spec={"code": sheaf.Spec((), "str")})["code"] == ["02139", "10001"]


def test_a_spark_stream_gives_the_files_in_its_log():
    def log(*names):
        entries = [{"path": f"file:///moved/since/{name}", "action": "add"} for name in names]
        return "\n".join(["v1", *map(json.dumps, entries)]).encode()

    numbered("sink/k=a b/0.parquet", "sink/k=a b/failed.parquet", "sink/k=c/0.parquet", "sink/k=d/0.parquet")
    put("sink/_spark_metadata/8", log("k=a%20b/gone.parquet"))
    put("sink/_spark_metadata/9.compact", log("k=a%20b/0.parquet"))
    put("sink/_spark_metadata/10", log("k=c/0.parquet"))
    assert read("sink")["x"] == read("sink/*/*.parquet")["x"] == [0, 2]
    assert read("sink/k=a b") == {"x": [0]}
    shutil.rmtree("sink/k=c")
    with pytest.raises(FileNotFoundError, match=r"k=c/0\.parquet.*Spark"):
        sheaf.Dataset("sink")


BY_NAME = [0, 1, 10, 11, *range(2, 10)]


def shards(pattern="data/part.{}.parquet"):
    return [write(pattern.format(number), series=[0], x=[number]) for number in range(12)]


@pytest.mark.parametrize("pattern", ["part.{}.parquet", "chunk{}.parquet", "day={}/a.parquet", "{}/0.parquet"])
def test_numbered_files_come_by_number(pattern):
    shards("data/" + pattern)
    assert loaded("data") == loaded(sheaf.Dataset("data", sort_files="number")) == list(range(12))
    assert loaded(sheaf.Dataset("data", group_by="series"), shuffle=True) == [list(range(12))]
    assert loaded(sheaf.Dataset("data", sort_files="name")) == BY_NAME


def test_digits_in_hashes_are_no_numbers():
    numbered("data/part-123f9c.parquet", "data/part-9ab41e.parquet")
    assert loaded("data") == [0, 1]


def test_a_list_keeps_its_order():
    paths = numbered("jan.parquet", "feb.parquet")
    assert loaded(paths) == loaded(pickle.loads(pickle.dumps(sheaf.Dataset(paths)))) == [0, 1]
    assert loaded(sheaf.Dataset(paths, sort_files="name")) == [1, 0]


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
        ("TrainData.parquet", "TestData.parquet", "test"),
        ("trainset/0.parquet", "testset/0.parquet", "test"),
        ("train.parquet", "train_test.parquet", "train_test"),
        ("mnisttrain.parquet", "mnisttest.parquet", "test"),
        ("trainmnist/0.parquet", "validmnist/0.parquet", "validation"),
        ("trn.parquet", "tst.parquet", "test"),
        ("train/0.parquet", "tst/0.parquet", "tst"),
        ("train.parquet", "publictest.parquet", "test"),
        ("train.parquet", "trainval.parquet", "train_val"),
        ("train.parquet", "train_holdout.parquet", "train_holdout"),
        ("train/0.parquet", "train/valid.parquet", "validation"),
        ("ab_test/train.parquet", "ab_test/test.parquet", "test"),
    ],
)
def test_splits_are_chosen_or_rejected(train, other, name):
    paths = numbered(f"repo/{train}", f"repo/{other}")
    for source in ["repo", "repo/**/*.parquet"]:
        with pytest.raises(sheaf.SheafError, match=r"split=.*list"):
            sheaf.Dataset(source)
    assert (read("repo", split="train"), read("repo", split=name)) == ({"x": [0]}, {"x": [1]})
    assert read(paths) == {"x": [0, 1]}
    with pytest.raises(sheaf.SheafError, match=r"split is 'other'; expected one of .*'(mnist)?tr(ai)?n"):
        sheaf.Dataset("repo", split="other")


@pytest.mark.parametrize("names", [["p-0", "p-1", "p-2", "test"], ["a", "b", "reviews", "reviews_test"]])
def test_a_test_file_among_files_of_no_split_is_rejected(names):
    paths = numbered(*(f"data/{name}.parquet" for name in names))
    with pytest.raises(sheaf.SheafError, match=r"'test' beside files such as.*split="):
        sheaf.Dataset("data")
    assert (read("data", split="test"), read(paths[:3])) == ({"x": [3]}, {"x": [0, 1, 2]})


@pytest.mark.parametrize(
    "names",
    [
        ["blood_test_2020", "blood_test_2021"],
        ["ab_test", "signups"],
        ["extra", "train"],
        ["contest", "interval", "latest", "train"],
        ["testers", "trainers"],
        ["canoe", "freight_train", "moped", "test_tube", "tractor"],
        ["top-10-of-2020", "top-10-of-2021"],
    ],
)
def test_a_word_in_a_name_is_not_always_a_split_or_a_shard(names):
    numbered(*(f"data/{name}.parquet" for name in names))
    assert read("data") == {"x": list(range(len(names)))}


@pytest.mark.parametrize("pattern", ["{}.csv", "{}/0.csv", "eng.{}"])
def test_the_parts_of_a_split_are_told_apart(pattern):
    names = ["train", "testa", "testb"]
    for number, name in enumerate(names):
        put("data/" + pattern.format(name), f"x\n{number}\n".encode())
    for split in [None, "test"]:
        with pytest.raises(sheaf.SheafError, match="'testa', 'testb', 'train'"):
            sheaf.Dataset("data", format="csv", split=split)
    assert [read("data", format="csv", split=name)["x"] for name in names] == [[0], [1], [2]]


def test_a_copy_of_a_folder_within_itself_is_read_once():
    numbered("data/train.parquet", "data/test.parquet")
    shutil.copytree("data", "copy")
    shutil.move("copy", "data/data")
    assert read("data", split="train") == {"x": [0]}
    assert read(["data/train.parquet", "data/data/train.parquet"]) == {"x": [0, 0]}
    write("data/data/train.parquet", x=[7])
    assert read("data", split="train") == {"x": [7, 0]}


def test_a_folder_beside_its_test_folder_is_rejected():
    numbered("data/reviews/0.parquet", "data/reviews/1.parquet", "data/reviews_test/0.parquet")
    with pytest.raises(sheaf.SheafError, match=r"'reviews_test' beside.*split="):
        sheaf.Dataset("data")
    assert (read("data", split="reviews"), read("data", split="test")) == ({"x": [0, 1]}, {"x": [2]})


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


CARD = """---
license: mit
configs:
- config_name: default
  data_files:
  - split: train
    path: [train.parquet, "extra/**.parquet"]
  - split: validation
    path: train_more.parquet
- config_name: 2024
  data_dir: sample
  data_files: "*.parquet"
- config_name: by_name
  data_dir: named
---
# Numbers
"""


def test_a_dataset_card_decides_configs_and_splits():
    names = ["train", "extra/a/b", "train_more", "sample/test", "named/train", "named/test"]
    numbered(*(f"repo/{name}.parquet" for name in names))
    put("repo/README.md", CARD.encode())
    assert read("repo", split="train") == {"x": [0, 1]}
    assert read("repo", split="dev", config="default") == {"x": [2]}
    assert read("repo", config="2024") == read("repo", config="2024", split="train") == {"x": [3]}
    assert read("repo", config="by_name", split="test") == {"x": [5]}
    for source, options, words in [
        ("repo", {}, "splits 'train', 'validation'; choose one with split="),
        ("repo", {"split": "test"}, "expected one of 'train', 'validation'"),
        ("repo", {"config": "other"}, "expected one of 'default', '2024', 'by_name'"),
        ("repo/sample", {"config": "2024"}, "leave it out"),
        ({"x": [1]}, {"config": "2024"}, "leave it out"),
    ]:
        with pytest.raises(sheaf.SheafError, match=words):
            sheaf.Dataset(source, **options)

    put("repo/README.md", CARD.replace("default", "full").encode())
    with pytest.raises(sheaf.SheafError, match="'full', '2024', 'by_name'; choose one with config="):
        sheaf.Dataset("repo", split="train")
    shutil.rmtree("repo/extra")
    with pytest.raises(FileNotFoundError, match=r"README\.md lists 'extra/"):
        sheaf.Dataset("repo", config="full", split="train")


@pytest.mark.parametrize("save", ["to_parquet", "save_to_disk"])
def test_class_labels_in_other_orders_are_recoded_by_name(save):
    datasets = pytest.importorskip("datasets")
    parts = {"a": ["no", "yes"], "b": ["maybe", "yes", "no"]}
    for name, classes in parts.items():
        label = datasets.ClassLabel(names=classes)
        features = datasets.Features({"label": label, "tags": datasets.List({"tag": label})})
        rows = {"label": [0, 1, -1], "tags": [[{"tag": 1}, {"tag": 0}], [], [{"tag": None}]]}
        getattr(datasets.Dataset.from_dict(rows, features=features), save)(f"data/{name}.part")
    data = sheaf.Dataset("data")
    table = pa.table(data)
    assert data.vocabulary["label"] == ["no", "yes", "maybe"]
    assert datasets.Features.from_arrow_schema(table.schema)["label"].names == ["no", "yes", "maybe"]
    assert table["label"].to_pylist() == [0, 1, -1, 2, 1, -1]
    assert table["tags"].to_pylist()[3:] == [[{"tag": 1}, {"tag": 2}], [], [{"tag": None}]]
    assert data[3:4]["label"].tolist() == read("data", where="label = 2", columns=["label"])["label"] == [2]


def test_the_format_of_a_hugging_face_dataset_counts():
    datasets = pytest.importorskip("datasets")
    datasets.Dataset.from_dict({"x": [1, 2], "answer": [0, 1]}).save_to_disk("d")
    theirs = datasets.load_from_disk("d")
    hiding = theirs.select([1]).with_format(None, columns=["x"])
    twice = datasets.concatenate_datasets([theirs, theirs])
    assert (read(hiding), read(twice)) == (hiding[:], twice[:])
    changed = theirs.with_transform(lambda rows: {"x": [10 * x for x in rows["x"]]})
    with pytest.raises(sheaf.SheafError, match=r"set_transform.*with_format\(None\)"):
        sheaf.Dataset(changed)
    assert read(changed.with_format(None)) == theirs[:]


@pytest.mark.parametrize("rows", [100, 100_000])
def test_a_state_follows_a_copy_of_its_file_and_not_a_shuffle_with_the_same_footer(rows):
    values = np.arange(rows)
    plain = {"compression": "none", "use_dictionary": False}
    pq.write_table(pa.table({"x": values}), "a.parquet", **plain)
    pq.write_table(pa.table({"x": values[::-1]}), "b.parquet", **plain)
    assert pq.read_metadata("a.parquet").equals(pq.read_metadata("b.parquet"))
    state = sheaf.Loader("a.parquet", 10).state_dict()
    sheaf.Loader(shutil.copy("a.parquet", "copy.parquet"), 10).load_state_dict(state)
    with pytest.raises(sheaf.SheafError, match="data"):
        sheaf.Loader("b.parquet", 10).load_state_dict(state)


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
def test_shards_that_are_not_one_whole_set_are_rejected(names, cause, source):
    paths = numbered(*(f"data/{name}.parquet" for name in names))
    with pytest.raises(sheaf.SheafError, match=cause) as rejection:
        sheaf.Dataset(source)
    assert read(paths) == {"x": list(range(len(names)))}
    if glob := re.search("such as '(.*)'", str(rejection.value)):
        assert read(glob[1]) == {"x": list(range(1, len(names)))}


def test_some_shards_may_be_asked_for():
    paths = numbered(*(f"data/train-0000{number}-of-00003.parquet" for number in range(3)))
    assert read(paths[:2]) == read("data/train-0000[01]-*") == {"x": [0, 1]}
    assert read(paths[0]) == read("data/train-00000*") == {"x": [0]}


def test_a_file_that_is_reached_twice_is_read_once():
    put("data/a.csv", b"x\n1\n")
    put("both/a.csv", b"x\n1\n")
    put("both/a.csv.gz", gzip.compress(b"x\n1\n"))
    put("both/a.csv.bz2", bz2.compress(b"x\n1\n"))
    Path("link").symlink_to("data")
    Path("both/latest.csv").symlink_to("a.csv")
    for source in [["data", "data/*.csv"], ["data", "link"], ["data", "both/../data"], ["data/a.csv"] * 2, "both"]:
        assert read(source) == {"x": [1]}


def test_files_that_only_look_like_copies_are_all_read():
    put("logs/a.csv", b"x\n1\n")
    put("logs/a.csv.gz", gzip.compress(b"x\n2\n"))
    # As in the Hub's cache, where files with equal bytes share a blob.
    for name in "bc":
        Path(f"logs/{name}.csv").symlink_to(Path(put("blob", b"x\n3\n")).absolute())
    assert read("logs") == {"x": [1, 2, 3, 3]}


def test_an_index_in_only_some_pandas_shards_is_left_out():
    frame = pytest.importorskip("pandas").DataFrame({"x": [1, 2, 3, 4]})
    frame.to_parquet("a.parquet")
    frame[frame.x != 2].to_parquet("b.parquet")
    assert read(".") == {"x": [1, 2, 3, 4, 1, 3, 4]}
    assert read("b.parquet", columns=["__index_level_0__"]) == {"__index_level_0__": [0, 2, 3]}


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


def test_errors_on_a_lerobot_folder_point_to_its_reader():
    put("robot/meta/info.json", b"{}")
    write("robot/data/chunk-000/file-000.parquet", action=[0.5])
    assert read("robot") == {"action": [0.5]}
    write("robot/meta/tasks.parquet", task=["push"])
    with pytest.raises(sheaf.SheafError, match=r"sheaf\.lerobot"):
        sheaf.Dataset("robot")


def test_a_dataset_card_may_list_the_metadata_of_its_images():
    put("i/a/1.png")
    put("i/a/metadata.csv", b"file_name,y\n1.png,1\n")
    put("i/README.md", b"---\nconfigs:\n- data_files: [a/*.png, a/metadata.csv]\n---\n")
    assert read("i", format="images") == {"image": ["a/1.png"], "y": [1]}


@pytest.mark.parametrize(
    "yaml",
    ["- " * 100_000, "\n".join(["- &0 x", *(f"- &{n + 1} [*{n}, *{n}]" for n in range(25))])],
    ids=["nested", "aliases"],
)
def test_a_dataset_card_cannot_exhaust_the_stack_or_the_memory(yaml):
    write("d/a.parquet", x=[1])
    put("d/README.md", f"---\nconfigs:\n{yaml}\n---\n".encode())
    with pytest.raises(sheaf.SheafError, match=r"README.md.*its YAML is nested"):
        sheaf.Dataset("d")
