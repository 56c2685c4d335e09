"""sheaf.ray.Collate, on a local Ray."""

import pyarrow as pa
import pytest
import sheaf
import torch


@pytest.fixture
def ray(tmp_path, monkeypatch):
    # Without a cluster file in HOME, Ray asks the cloud metadata addresses which provider it runs on.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    ray.init("local", num_cpus=1, include_dashboard=False, logging_level="ERROR", _node_ip_address="127.0.0.1")
    yield ray
    ray.shutdown()


def test_batches_that_span_blocks_are_padded(ray):
    from sheaf.ray import Collate

    rows = [{"row": row, "ids": [row] * (row % 4)} for row in range(20)]
    table = pa.Table.from_pylist(rows)
    data = ray.data.from_arrow([table.slice(start, 3) for start in range(0, 20, 3)])
    collate = Collate(pad=sheaf.Pad(fill=-1), cast={"ids": "int32"})
    found = {}
    for batch in data.iter_torch_batches(batch_size=8, collate_fn=collate):
        assert batch["ids"].dtype == torch.int32 and torch.equal(batch["ids_mask"], batch["ids"] != -1)
        for row, ids, mask in zip(batch["row"], batch["ids"], batch["ids_mask"], strict=True):
            found[row.item()] = ids[mask].tolist()
    assert found == {row["row"]: row["ids"] for row in rows}
