"""Datasets on the Hugging Face Hub, read from a mock that its own client is run against too."""

import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pytest
import sheaf
from hub import Hub
from servers import parquet, serving

REPOSITORY = "hf://datasets/owner/name"
FILES = {
    "README.md": b"# Numbers",
    ".gitattributes": b"*.parquet filter=lfs",
    **{f"data/part-{part}.parquet": parquet([part, part + 10]) for part in range(8)},
    "c++ #1 [é] 5%/rows.parquet": parquet([99]),
    "tables/rows.csv": b"x\n7\n8\n",
}
PARTS = [value for part in range(8) for value in (part, part + 10)]


@pytest.fixture
def hub(monkeypatch):
    with serving(monkeypatch) as serve:
        hub = Hub(serve)
        hub.commit(FILES)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        yield hub


def read(source, **options):
    return sheaf.Dataset(source, **options)[:]["x"].tolist()


def test_the_hubs_own_client_takes_the_mock_for_the_hub(hub, tmp_path):
    client = pytest.importorskip("huggingface_hub")
    hub.token, ref = "dummy", "refs/convert/parquet"
    converted = hub.commit({"default/0.parquet": parquet([1])}, ref)
    api, dataset = client.HfApi(endpoint=hub.url, token="dummy"), {"repo_type": "dataset"}
    assert api.dataset_info("owner/name", revision=ref, expand=["sha"]).sha == converted
    tree = api.list_repo_tree("owner/name", recursive=True, **dataset)
    assert {item.path: item.size for item in tree if hasattr(item, "size")} == {k: len(v) for k, v in FILES.items()}
    assert len(list(api.list_repo_tree("owner/name", "data", **dataset))) == 8
    for name, body in FILES.items():
        assert Path(api.hf_hub_download("owner/name", name, cache_dir=tmp_path, **dataset)).read_bytes() == body
    with pytest.raises(client.errors.EntryNotFoundError):
        api.hf_hub_download("owner/name", "data", cache_dir=tmp_path, **dataset)
    with pytest.raises(client.errors.RevisionNotFoundError):
        api.dataset_info("owner/name", revision="other")
    with pytest.raises(client.errors.RepositoryNotFoundError):
        api.dataset_info("owner/name", token=False)


@pytest.mark.parametrize(
    ("path", "values"),
    [
        ("/data", PARTS),
        ("/data/", PARTS),
        ("/data/*.parquet", PARTS),
        ("/**/part-[12].parquet", [1, 11, 2, 12]),
        ("/data/part-3.parquet", [3, 13]),
        ("@main/tables/rows.csv", [7, 8]),
        ("/tables", [7, 8]),
        ("/c++ #1 [é] 5%", [99]),
        ("/c++ #1 [é] 5%/rows.parquet", [99]),
    ],
)
def test_a_file_a_folder_or_a_glob_is_read(hub, path, values):
    assert read(REPOSITORY + path) == values


@pytest.mark.parametrize("revision", ["refs%2Fconvert%2Fparquet", "refs/convert/parquet", "~parquet", "{commit}"])
@pytest.mark.parametrize("path", ["", "/", "/default/0.parquet"])
def test_a_revision_is_read(hub, revision, path):
    commit = hub.commit({"default/0.parquet": parquet([1])}, "refs/convert/parquet")
    assert read(f"{REPOSITORY}@{revision.format(commit=commit)}{path}") == [1]


def test_a_later_commit_changes_no_open_dataset(hub, tmp_path):
    sources = [f"{REPOSITORY}/data", [f"{REPOSITORY}/data/part-{part}.parquet" for part in range(8)]]
    datasets = [sheaf.Dataset(source, cache=tmp_path) for source in sources]
    assert sum("/revision/" in path for path, _ in hub.requests) == len(sources)
    hub.commit({name: parquet([-1, -2]) for name in FILES if name.startswith("data")})
    assert [data[:]["x"].tolist() for data in datasets] == [PARTS, PARTS]
    assert [pickle.loads(pickle.dumps(data))[:]["x"].tolist() for data in datasets] == [PARTS, PARTS]
    assert read(sources[0], cache=tmp_path) == [-1, -2] * 8


def test_a_state_fits_a_download_of_the_same_files(hub, tmp_path):
    for part in range(8):
        (tmp_path / f"part-{part}.parquet").write_bytes(FILES[f"data/part-{part}.parquet"])
    assert sheaf.Loader(f"{REPOSITORY}/data", 2).state_dict() == sheaf.Loader(tmp_path, 2).state_dict()


@pytest.mark.parametrize("uses", [1, 3, 1000])
def test_a_signed_url_is_used_until_it_runs_out(hub, uses):
    values = np.arange(400_000)
    hub.commit({"rows.parquet": parquet(values, row_group_size=20_000, compression="none", use_dictionary=False)})
    hub.uses = uses
    loader = sheaf.Loader(REPOSITORY, 10_000, memory="512KiB", threads=1)
    assert np.array_equal(np.concatenate([batch["x"] for batch in loader]), values)
    assert len(hub.storage_requests) > 5
    assert (len(hub.signed) == 1) == (uses == 1000)


def test_requests_that_start_together_share_one_signed_url(hub):
    sink = pa.BufferOutputStream()
    pyarrow.feather.write_feather(pa.table({"x": np.arange(100_000)}), sink, compression="uncompressed")
    hub.commit({"rows.arrow": sink.getvalue().to_pybytes()})
    assert read(REPOSITORY) == list(range(100_000))
    assert len(hub.storage_requests) > 16 and len(hub.signed) == 1


def test_the_token_of_a_login_is_the_last_resort(hub, monkeypatch, tmp_path):
    hub.token, source = "dummy", f"{REPOSITORY}/tables/rows.csv"
    monkeypatch.delenv("HF_TOKEN_PATH")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    (tmp_path / "token").write_text("dummy\n")
    assert read(source) == [7, 8]
    with pytest.raises(FileNotFoundError, match="hf auth login"):
        read(source, storage_options={"token": False})
    monkeypatch.setenv("HF_TOKEN", "other")
    with pytest.raises(FileNotFoundError, match="hf auth login"):
        read(source)


def test_a_rate_limit_is_waited_out_unless_retry_seconds_forbids_it(hub):
    source = f"{REPOSITORY}/tables/rows.csv"
    hub.limits = [1]
    assert read(source) == [7, 8] and not hub.limits
    hub.limits, hub.requests = [200], []
    with pytest.raises(OSError, match=r"429.*200 s.*retry_seconds"):
        read(source, storage_options={"retry_seconds": 100})
    assert len(hub.requests) == 1


def test_offline_no_request_is_made(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "TRUE")
    with pytest.raises(OSError, match="HF_HUB_OFFLINE"):
        read(REPOSITORY)
    assert not hub.requests


def test_a_card_on_the_hub_decides_the_files(hub):
    card = b"---\nconfigs:\n- config_name: small\n  data_files: data/part-[01].parquet\n- config_name: all\n---\n"
    hub.commit(FILES | {"README.md": card})
    assert read(REPOSITORY, config="small") == PARTS[:4]


def test_a_rejection_by_the_other_host_shows_no_signature(hub):
    hub.uses = 0
    with pytest.raises(OSError, match=r"data/part-0\.parquet.*403") as caught:
        read(f"{REPOSITORY}/data")
    assert "secret" not in repr(caught.value)


@pytest.mark.parametrize("given", ["environment", "option"])
def test_the_token_goes_to_the_hub_alone(hub, monkeypatch, given):
    hub.token = "dummy"
    with pytest.raises(FileNotFoundError, match=r"owner/name.*HF_TOKEN"):
        read(f"{REPOSITORY}/data")
    monkeypatch.setenv("HF_TOKEN", "dummy\n" if given == "environment" else "other")
    assert read(f"{REPOSITORY}/data", storage_options={"token": "dummy" if given == "option" else None}) == PARTS
    assert {headers["Authorization"] for headers in hub.storage_requests} == {None}


@pytest.mark.parametrize(
    ("url", "error", "message"),
    [
        (f"{REPOSITORY}/missing.parquet", FileNotFoundError, "missing.parquet"),
        (f"{REPOSITORY}/missing/*.csv", FileNotFoundError, "no file matches"),
        (f"{REPOSITORY}@other/data", FileNotFoundError, "no such revision"),
        ("hf://datasets/owner/other", FileNotFoundError, "no such repository"),
        ("hf://datasets/owner", ValueError, "expected hf://datasets/owner/name"),
        ("hf://owner/name/data", ValueError, "expected hf://datasets/owner/name"),
        ("hf://datasets/../name/data", ValueError, "expected hf://datasets/owner/name"),
        (f"{REPOSITORY}/../other/rows.parquet", ValueError, "as a folder"),
    ],
)
def test_what_is_not_there_is_named(hub, url, error, message):
    with pytest.raises(error, match=message):
        sheaf.Dataset(url)
