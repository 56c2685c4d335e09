"""Ray Data and Ray Train, on a local Ray."""

import functools
import json
import pickle
import re
import runpy
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import sheaf
import torch
from paths import ROOT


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


def test_a_task_gets_the_signed_url_of_its_dataset(ray, tmp_path):
    pq.write_table(pa.table({"id": [1, 2]}), tmp_path / "rows.parquet")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            data = sheaf.Dataset(f"http://127.0.0.1:{server.server_port}/rows.parquet?signature=sesame")
            assert b"sesame" not in pickle.dumps(data)
            assert ray.get(ray.remote(lambda data: data[:]["id"].tolist()).remote(data)) == [1, 2]
        finally:
            server.shutdown()


def test_ray_train_workers_share_each_epoch(ray, tmp_path):
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    def train():
        loader = sheaf.torch.Loader(tmp_path / "rows.parquet", 5, shuffle=True)
        epochs = [[row for batch in loader for row in batch["id"].tolist()] for _ in range(2)]
        (tmp_path / f"{torch.distributed.get_rank()}.json").write_text(json.dumps(epochs))

    pq.write_table(pa.table({"id": range(100)}), tmp_path / "rows.parquet")
    run = RunConfig(storage_path=str(tmp_path / "run"))
    TorchTrainer(train, scaling_config=ScalingConfig(num_workers=2), run_config=run).fit()
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first[0] != first[1] and len(first[0]) == 50
    assert sorted(first[0] + second[0]) == sorted(first[1] + second[1]) == list(range(100))


def test_the_examples_in_the_docs_run(ray, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    blocks = re.findall(r"^```python\n(.*?)^```$", Path("docs/ray.md").read_text(), re.MULTILINE | re.DOTALL)
    (tmp_path / "page.py").write_text("\n".join(blocks))
    runpy.run_path(str(tmp_path / "page.py"), run_name="__main__")
