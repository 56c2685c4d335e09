"""A loader reads only the rows that its batches need, and gives the same batches as one that reads all."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf

ROWS = 200_003


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("own_rows") / "rows.parquet"
    ids = np.arange(ROWS)
    wide = pa.FixedSizeListArray.from_arrays(ids.repeat(7), 7)
    pq.write_table(pa.table({"id": ids, "wide": wide}), path, row_group_size=9000)
    return path


def counted(path):
    """The dataset, and the rows that are read of it."""
    seen = []

    def note(rows):
        seen.extend(rows["id"].to_numpy())
        return {"id": rows["id"]}

    data = sheaf.Dataset(path).map(note, "id")
    seen.clear()
    return data, seen


def ids(batches):
    batches = list(batches)
    assert all((batch["wide"][:, -1] == batch["id"]).all() for batch in batches)
    return [batch["id"].tolist() for batch in batches]


@pytest.mark.parametrize("memory", ["2GiB", "4MiB"])
def test_the_first_batch_in_order_reads_only_its_rows(path, memory):
    data, seen = counted(path)
    epoch = iter(sheaf.Loader(data, 1000, memory=memory))
    first = next(epoch)
    assert sorted(seen) == list(range(1000))
    assert ids([first, *epoch]) == [list(range(at, min(at + 1000, ROWS))) for at in range(0, ROWS, 1000)]
    assert len(seen) == ROWS


def test_rows_in_order_are_cached_for_later_epochs(path):
    data, seen = counted(path)
    loader = sheaf.Loader(data, 30_000)
    assert ids(loader) == ids(loader)
    assert len(seen) == ROWS


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_resume_reads_only_the_rows_that_are_left(path, shuffle):
    loader = sheaf.Loader(counted(path)[0], 1000, shuffle=shuffle)
    epoch = iter(loader)
    assert len(ids(itertools.islice(epoch, 190))) == 190
    state = loader.state_dict()
    data, seen = counted(path)
    resumed = sheaf.Loader(data, 1000, shuffle=shuffle)
    resumed.load_state_dict(state)
    assert ids(resumed) == ids(epoch)
    assert len(seen) == ROWS - 190_000
    assert ids(resumed) == ids(loader)


@pytest.mark.parametrize("tail", ["even", "keep", "drop", "pad"])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("rank", [0, 15])
def test_one_rank_of_many_reads_its_own_rows(path, tail, shuffle, rank):
    options = {"shuffle": shuffle, "tail": tail, "rank": rank, "world_size": 16}
    data, seen = counted(path)
    found = ids(sheaf.Loader(data, 1000, **options))
    assert len(seen) <= ROWS // 16 + 1000
    # Ids alone in a narrow type are so small that they are read at once.
    small = sheaf.Loader({"id": np.arange(ROWS, dtype=np.int32)}, 1000, **options)
    assert found == [batch["id"].tolist() for batch in small]
