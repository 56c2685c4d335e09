"""States over a Delta table and an Iceberg table, as they were stored. Both tables were appended to afterwards."""

import json

import pytest
from paths import KEPT
from sheaf import Dataset, Loader

#: The options of the dataset and of the loader.
JOBS = {
    "whole": ({}, {}),
    "skipping files": ({"where": "shop = 2"}, {}),
    "streamed": ({}, {"memory": "4KiB"}),
}


def loader_of(table, version, job):
    dataset_options, loader_options = JOBS[job]
    data = Dataset(KEPT / table, version=version, **dataset_options)
    return Loader(data, 16, shuffle=True, seed=5, **loader_options)


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("table", ["orders-delta", "orders-iceberg"])
def test_a_state_names_its_version_and_resumes_with_the_same_batches(table, job):
    fixture = json.loads((KEPT / "state-v2-lakes.json").read_text())[table]
    with pytest.raises(ValueError, match=f"open it with version={fixture['version']}, not"):
        loader_of(table, None, job).load_state_dict(fixture[job]["state"])
    loader = loader_of(table, fixture["version"], job)
    loader.load_state_dict(fixture[job]["state"])
    assert [batch["id"].tolist() for batch in loader] == fixture[job]["rest"]
