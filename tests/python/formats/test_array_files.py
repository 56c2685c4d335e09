"""`.npy` and `.npz` files, and arrays of h5py that are read by slices, against NumPy."""

import pickle

import h5py
import numpy as np
import pyarrow as pa
import pytest
import sheaf
import zarr
from servers import S3, serving
from sheaf import Dataset

rng = np.random.default_rng(0)
ARRAYS = {
    "floats": rng.normal(size=(50, 3, 4)).astype("float32"),
    "fortran": np.asfortranarray(rng.integers(0, 99, (50, 3, 4))),
    "narrow fortran": np.asfortranarray(rng.random((50, 2)).astype(">f2")),
    "big_endian": np.arange(50, dtype=">u4"),
    "flags": rng.random((50, 2)) < 0.5,
    "none": np.zeros((50, 0)),
    "text": np.array(["", "é", "a word"] * 16 + ["b", "c"]),
    "bytes": np.array([b"a\0b", b""] * 25),
    "days": np.arange(50).astype("M8[D]"),
    "times": np.arange(50).astype("M8[ms]"),
    "spans": np.arange(50).astype("m8[s]"),
}


def check(data, arrays, index):
    batch = data[index]
    assert sorted(batch) == sorted(arrays)
    for name, array in arrays.items():
        np.testing.assert_array_equal(batch[name], array[index], name)


@pytest.mark.parametrize("stored", ["npy", "savez", "savez_compressed"])
def test_every_dtype_and_order_is_read_as_numpy_reads_it(tmp_path, stored):
    if stored == "npy":
        for name, array in ARRAYS.items():
            np.save(tmp_path / f"{name}.npy", array)
    else:
        getattr(np, stored)(tmp_path / "a.npz", **ARRAYS)
    data = pickle.loads(pickle.dumps(Dataset(tmp_path)))
    for index in (slice(None), slice(7, 20), [49, 3, 3, 20]):
        check(data, ARRAYS, index)
    assert data[:]["floats"].dtype == np.float32


def test_large_arrays_are_streamed_and_resumed(tmp_path):
    x = np.arange(3000 * 1000, dtype="int32").reshape(3000, 1000)
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", np.arange(3000))

    def loader():
        data = Dataset([tmp_path / "y.npy", tmp_path / "x.npy"], where="y % 100 != 0")
        return sheaf.Loader(data, 500, shuffle=True, memory="4MB")

    first, resumed = loader(), loader()
    batches = [next(iter(first))]
    resumed.load_state_dict(state := first.state_dict())
    batches += resumed
    assert sorted(np.concatenate([batch["y"] for batch in batches])) == [y for y in range(3000) if y % 100]
    assert all(np.array_equal(batch["x"], x[batch["y"]]) for batch in batches)
    np.save(tmp_path / "x.npy", x[::-1])
    with pytest.raises(sheaf.SheafError):
        loader().load_state_dict(state)
    with pytest.raises(OSError, match=r"x\.npy.*has changed"):
        list(first)


def test_files_of_one_name_follow_each_other_and_shards_do_on_request(tmp_path):
    for part, rows in [("a", [1, 2]), ("b", [3])]:
        (tmp_path / "parts" / part).mkdir(parents=True)
        np.save(tmp_path / "parts" / part / "x.npy", rows)
        np.save(tmp_path / "parts" / part / "y.npy", np.negative(rows))
        np.save(tmp_path / f"x-0{len(rows) % 2}.npy", rows)
        np.savez(tmp_path / f"{part}.npz", x=rows)
    assert pa.table(Dataset(tmp_path / "parts")).to_pydict() == {"x": [1, 2, 3], "y": [-1, -2, -3]}
    files = Dataset(tmp_path / "*.npz", file_column="file")
    assert pa.table(files).to_pydict() == {"x": [1, 2, 3], "file": ["a.npz", "a.npz", "b.npz"]}
    with pytest.raises(ValueError, match="format='npy:shards'"):
        Dataset(tmp_path / "*.npy")
    assert pa.table(Dataset(tmp_path / "*.npy", format="npy:shards")).to_pydict() == {"x": [1, 2, 3]}


def test_a_member_that_is_not_read_may_be_anything(tmp_path):
    members = {"train": [1, 2, 3], "test": [4], "version": 3, "objects": np.array([{}, {}, {}])}
    np.savez(tmp_path / "a.npz", **members, when=np.array(["NaT"], "M8[s]"))
    assert Dataset(tmp_path / "a.npz", columns={"x": "train"})[:]["x"].tolist() == [1, 2, 3]
    assert pa.table(Dataset(tmp_path / "a.npz", columns=["test", "when"])).to_pylist() == [{"test": 4, "when": None}]
    for columns, message in [(None, "3 rows as in 'train'.*columns="), ("objects", "pickle"), ("version", "scalar")]:
        with pytest.raises(ValueError, match=rf"a\.npz.*{message}"):
            Dataset(tmp_path / "a.npz", columns=columns)[:]


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_damaged_file_is_named(tmp_path, save):
    path = tmp_path / ("a.npy" if save is np.save else "a.npz")
    save(path, np.arange(5000))
    whole = path.read_bytes()
    changed = whole.replace(b"(5000,), }     ", b"(5000,99999), }")
    if save is np.savez_compressed:
        changed = whole[:999] + b"\xff" * 9 + whole[1008:]
    for contents in (whole[:-9], whole[:20], b"", changed):
        path.write_bytes(contents)
        with pytest.raises(sheaf.SheafError, match=path.name):
            Dataset(path)[:]


def test_remote_files_are_read_by_range(tmp_path, monkeypatch):
    np.savez(tmp_path / "a.npz", **ARRAYS)
    np.save(tmp_path / "floats.npy", ARRAYS["floats"])
    np.save(tmp_path / "fortran.npy", ARRAYS["fortran"])
    with serving(monkeypatch) as serve:
        files = {f"{path.suffix[1:]}/{path.name}": path.read_bytes() for path in tmp_path.iterdir()}
        options = {"endpoint": serve(S3, files), "access_key_id": "dummy", "secret_access_key": "dummy"}
        options["region"] = "us-east-1"
        check(Dataset("s3://bucket/npz", storage_options=options), ARRAYS, slice(5, 9))
        both = {name: ARRAYS[name] for name in ("floats", "fortran")}
        check(Dataset("s3://bucket/npy", storage_options=options), both, [4, 40])


@pytest.mark.parametrize("dtype", ["M8[Y]", "M8[M]", "M8[W]", "M8[D]", ">M8[h]", "M8[15m]", "m8[D]", "m8[m]"])
def test_times_in_coarse_units_are_read_as_in_a_dict(tmp_path, dtype):
    times = np.array([-13, 0, 601, "NaT"], dtype)
    np.save(tmp_path / "t.npy", times)
    assert pa.table(Dataset(tmp_path / "t.npy"))["t"] == pa.table(Dataset({"t": times}))["t"]


def test_a_member_that_cannot_be_read_is_not_shown_as_null(tmp_path):
    np.savez(tmp_path / "a.npz", x=[1], version=3)
    assert "&lt;unreadable&gt;" in Dataset(tmp_path / "a.npz")._repr_html_()


@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_group_is_a_source(tmp_path, version):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=version)
    group.create_array("x", data=np.arange(20.0).reshape(10, 2), chunks=(4, 2))
    group.create_group("meta").create_array("name", shape=(10,), dtype=str)[:] = list("abcdefghij")
    for source in (group, {"x": group["x"], "meta": group["meta"]}):
        batch = Dataset(source)[[9, 0]]
        assert batch["x"].tolist() == [[18, 19], [0, 1]] and batch["meta"]["name"] == ["j", "a"]
    if version == 3:
        with pytest.raises(ValueError, match=r"zarr\.open"):
            Dataset(tmp_path / "a.zarr")


def test_a_bare_array_or_hdf5_path_says_how_to_open_it(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = [1, 2]
        with pytest.raises(TypeError, match="needs a column name"):
            Dataset(file["x"])
    with pytest.raises(ValueError, match=r"h5py\.File"):
        Dataset(tmp_path / "a.h5")


def test_arrays_of_h5py_are_read_by_slices(tmp_path, monkeypatch):
    images = rng.integers(0, 255, (3000, 32, 32, 3), "uint8")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("seen/image", data=images, chunks=(10, 32, 32, 3))
        file["seen/name"] = [f"é{row}" for row in range(3000)]
        file["other"] = [1, 2]
    read, original = [], h5py.Dataset.__getitem__

    def counted(array, rows, **options):
        read.extend(range(3000)[rows] if array.name == "/seen/image" else [])
        return original(array, rows, **options)

    monkeypatch.setattr(h5py.Dataset, "__getitem__", counted)
    with h5py.File(tmp_path / "a.h5") as file:
        data = Dataset({"row": range(3000), "seen": file["seen"]})
        batch = data[[2500, 7]]
        assert np.array_equal(batch["seen"]["image"], images[[2500, 7]]) and batch["seen"]["name"] == ["é2500", "é7"]
        assert pa.table(data.filter("row > 2997").select("seen.name"))["seen"][0].as_py() == {"name": "é2998"}
        assert len(read) < 50
        loader = sheaf.Loader(data, 512, shuffle=True, memory="4MB")
        loader.load_state_dict(loader.state_dict())
        assert sum(np.array_equal(own["seen"]["image"], images[own["row"]]) for own in loader) == 6
        assert len(Dataset(file, columns="seen")) == 3000
        with pytest.raises(ValueError, match="columns="):
            Dataset(file)
    with pytest.raises(sheaf.SheafError, match=r"column 'seen\.image': reading the array raised"):
        data.select("seen.image")[1000]


@pytest.mark.parametrize("order", ["ab", "ba"])
@pytest.mark.parametrize("others", [{}, {"y": [1, 2]}])
def test_a_member_that_cannot_be_read_in_one_of_several_files_is_an_error(tmp_path, order, others):
    np.savez(tmp_path / "a.npz", x=[1, 2], **others)
    np.savez(tmp_path / "b.npz", x=np.array([1, 2], object), **others)
    with pytest.raises(sheaf.SheafError, match=r"b.npz, column 'x'.*pickle"):
        Dataset([tmp_path / f"{name}.npz" for name in order])[:]


@pytest.mark.parametrize(
    "names",
    [
        ["x_0", "x_1", "y_1", "y_2"],
        ["0/x", "1/x", "1/y", "2/y"],
        ["x_0", "x_1", "y_2", "y_3"],
        ["a/x_0", "a/x_1", "b/y_1", "b/y_2"],
    ],
)
def test_columns_with_different_shards_are_not_misaligned(tmp_path, names):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.save(tmp_path / name, [1])
    with pytest.raises(ValueError, match="its rows would be paired with"):
        Dataset(tmp_path, format="npy:shards")


def test_the_shards_of_two_columns_may_be_numbered_in_different_styles(tmp_path):
    for shard in range(2):
        np.save(tmp_path / f"x-0000{shard}-of-00002.npy", [shard])
        np.save(tmp_path / f"top5_label_{shard}.npy", [-shard])
    assert pa.table(Dataset(tmp_path, format="npy:shards")).to_pydict() == {"x": [0, 1], "top5_label": [0, -1]}
