"""The webdataset library's own test shards against that library."""

import pyarrow as pa
import pytest
import sheaf
import webdataset
from paths import REAL

SHARDS = REAL / "shards"


@pytest.mark.parametrize("name", ["sample.tgz", "compressed.tar"])
def test_a_shard_has_the_samples_of_webdataset(name):
    samples = webdataset.WebDataset(str(SHARDS / name), shardshuffle=False).decode()
    expected = [{key: own[key] for key in own if key not in ("__url__", "__local_path__")} for own in samples]
    assert pa.table(sheaf.Dataset(SHARDS / name, format="webdataset:decompress")).to_pylist() == expected
