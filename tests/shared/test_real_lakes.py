"""Delta tables that Spark wrote."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from lake_tables import read
from paths import REAL

LAKE = REAL / "lake"
SPARK = REAL / "writers" / "spark"
TABLES = [LAKE / "table-with-dv-small", LAKE / "v2-parquet-sidecars-struct-stats-only", *sorted(SPARK.glob("delta-*"))]


@pytest.mark.parametrize("folder", [*TABLES, SPARK / "data-reader-array-primitives"], ids=lambda folder: folder.name)
def test_the_rows_are_deltalakes(folder):
    expected = pa.table(DeltaTable(folder).scan()).to_pylist()
    assert expected
    assert sorted(read(folder).to_pylist(), key=repr) == sorted(expected, key=repr)


def test_a_deletion_vector_applies_from_its_version_on():
    assert read(TABLES[0], version=0)["value"].to_pylist() == list(range(10))
    assert read(TABLES[0], where="value < 3")["value"].to_pylist() == [1, 2]


def test_statistics_that_a_checkpoint_holds_as_structs_lose_no_row():
    for value in read(TABLES[1])["id"].to_pylist():
        assert read(TABLES[1], where=f"id = {value}")["id"].to_pylist() == [value]


def test_old_files_are_widened_to_the_types_of_the_new():
    folder = LAKE / "type-widening"
    narrow, wide = sorted(map(pq.read_table, folder.glob("*.parquet")), key=lambda table: table.nbytes)
    expected = pa.concat_tables([narrow.cast(wide.schema), wide])
    assert read(folder).equals(expected)
    assert read(folder, version=0).equals(narrow)
