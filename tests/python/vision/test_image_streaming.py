"""Images that are many times `memory`: well shuffled, and read from their files about once."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from images import flat
from model import assert_same_batches
from servers import Web, serving

ROWS = 1200
DECODE = {"image": sheaf.Image(1)}


@pytest.fixture(scope="module")
def table():
    """Sorted by label. Bytes after an image's end make it large and still quick to decode."""
    rng, label = np.random.default_rng(0), np.arange(ROWS) // 30
    cells = [{"bytes": flat(row % 251, 1, 1) + rng.bytes(20_000), "path": f"{row}.png"} for row in range(ROWS)]
    return pa.table({"id": np.arange(ROWS), "image": cells, "label": label})


@pytest.mark.parametrize(
    "written", [{"row_group_size": 100}, {"row_group_size": 100, "compression": "none", "use_dictionary": False}, {}]
)
def test_streamed_images_are_well_mixed_and_read_at_most_twice(tmp_path, monkeypatch, table, written):
    sent = []

    class Counting(Web):
        def send_body(self, body):
            sent.append(len(body))
            super().send_body(body)

    pq.write_table(table, tmp_path / "a.parquet", **written)
    file = (tmp_path / "a.parquet").read_bytes()
    with serving(monkeypatch) as serve:
        url = f"{serve(Counting, {'/a.parquet': file})}/a.parquet"
        loader = sheaf.Loader(url, 40, shuffle=True, memory=len(file) // 10, decode=DECODE)
        batches = list(loader)
        assert sum(sent) <= 2 * len(file)
    ids = np.concatenate([batch["id"] for batch in batches])
    assert sorted(ids) == list(range(ROWS))
    assert (np.concatenate([batch["image"][:, 0, 0, 0] for batch in batches]) == ids % 251).all()
    # A shuffle of all rows would give about 26 of the 40 labels.
    assert np.mean([len(set(batch["label"])) for batch in batches]) > 22


@pytest.mark.parametrize("options", [{"shuffle": True}, {}, {"shuffle": True, "rank": 1, "world_size": 3}])
@pytest.mark.parametrize("memory", ["100KB", "2MB"])
def test_decoding_changes_no_streamed_order(tmp_path, table, options, memory):
    pq.write_table(table.slice(0, 300), tmp_path / "a.parquet", row_group_size=70)
    data = sheaf.Dataset(tmp_path, where="label != 3")
    decoding, plain = (sheaf.Loader(data, 16, memory=memory, decode=decode, **options) for decode in (DECODE, None))
    for _ in range(2):
        assert_same_batches(*([{"id": batch["id"]} for batch in loader] for loader in (decoding, plain)))


def test_a_streamed_cell_that_is_bad_names_its_row(tmp_path, table):
    cells = table["image"].to_pylist()[:200]
    cells[137]["bytes"] = b"?" * 20_000
    pq.write_table(pa.table({"image": cells}), tmp_path / "a.parquet", row_group_size=100)
    with pytest.raises(ValueError, match=r"a\.parquet, column 'image', row 137"):
        list(sheaf.Loader(tmp_path, 8, shuffle=True, memory="400KB", decode=DECODE))
