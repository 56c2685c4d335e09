"""Lists the live files of an Iceberg snapshot with pyiceberg, for the core to read."""

import io
import json
import struct
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import types
from pyiceberg.conversions import from_bytes
from pyiceberg.io import FileIO, InputFile
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestEntry, ManifestFile
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.metadata import TableMetadataUtil
from pyiceberg.table.name_mapping import MappedField
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import IdentityTransform

from sheaf.errors import DamagedFileError, SheafError, SheafValueError

_CONCURRENT_READS = 16
_SMALL_OFFSETS = {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}
_TYPES_WITHOUT_BOUNDS = (types.BinaryType, types.FixedType, types.UUIDType, types.GeometryType, types.GeographyType)


class Plan(NamedTuple):
    """The core documents these fields in `IcebergPlan`."""

    snapshot: int | None
    has_snapshots_schema: bool
    #: Has no rows.
    columns: pa.Table
    files: pa.Table


class Planner:
    def __init__(self, metadata: bytes, is_in_table: bool, read: Callable[[str], bytes]) -> None:
        self._table = TableMetadataUtil.parse_raw(metadata.decode())
        self._is_relocatable = is_in_table and "write.metadata.path" not in self._table.properties
        self._read_in_core = read
        mapping = self._table.name_mapping()
        self._stored_names = None if mapping is None else dict(_names_by_id(mapping.root))
        self._identity_partitions = {
            number: {own.source_id: at for at, own in enumerate(spec.fields) if own.transform == IdentityTransform()}
            for number, spec in self._table.specs().items()
        }

    def plan(self, version: int | None, needs_statistics: bool) -> Plan | None:
        """None if the table has no snapshot with the id `version`."""
        snapshot = self._table.current_snapshot() if version is None else self._table.snapshot_by_id(version)
        if snapshot is None and version is not None:
            return None
        schemas = {schema.schema_id: schema for schema in self._table.schemas}
        written_with = schemas.get(snapshot.schema_id) if snapshot and snapshot.schema_id is not None else None
        written_with = written_with or self._table.schema()
        schema = self._table.schema() if version is None else written_with

        with ThreadPoolExecutor(_CONCURRENT_READS) as threads:
            entries = self._entries(snapshot, threads) if snapshot else []
            data = [entry for entry in entries if entry.data_file.content == DataFileContent.DATA]
            deleted = self._deleted_rows(entries, data, threads)
        files = [entry.data_file for entry in data]
        columns = {
            "location": pa.array([self._relative(file.file_path) for file in files], pa.string()),
            "size": pa.array([file.file_size_in_bytes for file in files], pa.int64()),
            "rows": pa.array([file.record_count for file in files], pa.int64()),
            "deleted": deleted,
        }
        for path, field in _scalar_fields(schema.fields):
            for kind, values in self._logged_values(field, files, needs_statistics):
                # Writers differ on whether a field counts as null where its struct is.
                if kind != "nulls" or len(path) == 1:
                    columns[json.dumps([kind, *path])] = values
        declared = pa.Table.from_batches([], pa.schema([self._arrow_field(field) for field in schema.fields]))
        has_snapshots_schema = schema.schema_id == written_with.schema_id
        return Plan(snapshot.snapshot_id if snapshot else None, has_snapshots_schema, declared, pa.table(columns))

    def _relative(self, location: str) -> str:
        return location.removeprefix(self._table.location.rstrip("/") + "/") if self._is_relocatable else location

    def _read(self, location: str) -> bytes:
        return self._read_in_core(self._relative(location))

    def _entries(self, snapshot: Snapshot, threads: ThreadPoolExecutor) -> list[ManifestEntry]:
        """The live data and delete files, oldest first."""
        storage = _Storage(self._read)
        with _parsing(snapshot.manifest_list):
            # Format 1 has no sequence numbers, but lists the newest manifest first.
            manifests = reversed(snapshot.manifests(storage))
            entries = [one for some in threads.map(lambda own: _live_entries(own, storage), manifests) for one in some]
            _check_totals(snapshot, entries)
        for file in (entry.data_file for entry in entries):
            if file.content == DataFileContent.EQUALITY_DELETES:
                raise SheafValueError(
                    "this Iceberg table has equality deletes, which are not supported; compact it to apply them"
                )
            if file.file_format not in (FileFormat.PARQUET, FileFormat.PUFFIN):
                raise SheafValueError(
                    f"this Iceberg table has {file.file_format.value} files, which are not supported; "
                    "rewrite them as Parquet"
                )
        return sorted(entries, key=_sequence_number)

    def _deleted_rows(
        self, entries: list[ManifestEntry], data: list[ManifestEntry], threads: ThreadPoolExecutor
    ) -> pa.Array:
        """For each of `data`, a list of the positions that delete files and deletion vectors remove."""
        # A Puffin file has an entry for each of its vectors.
        delete_files = {
            entry.data_file.file_path: entry for entry in entries if entry.data_file.content != DataFileContent.DATA
        }
        added_at = {entry.data_file.file_path: _sequence_number(entry) for entry in data}
        deleted: defaultdict[str, list[pa.Array]] = defaultdict(list)
        contents = threads.map(self._positions, [entry.data_file for entry in delete_files.values()])
        for entry, positions in zip(delete_files.values(), contents, strict=True):
            for path, rows in positions:
                if path in added_at and added_at[path] <= _sequence_number(entry):
                    deleted[path].append(rows.cast(pa.int64()))
        offsets = [0]
        arrays = [pa.array([], pa.int64())]
        for own in (deleted.get(entry.data_file.file_path, []) for entry in data):
            offsets.append(offsets[-1] + sum(map(len, own)))
            arrays += own
        return pa.LargeListArray.from_arrays(pa.array(offsets, pa.int64()), pa.concat_arrays(arrays))

    def _positions(self, delete_file: DataFile) -> list[tuple[str, pa.Array]]:
        """The path of each data file that `delete_file` deletes from, with the deleted positions."""
        contents = self._read(delete_file.file_path)
        if delete_file.file_format == FileFormat.PUFFIN:
            vectors = deletion_vectors_from_puffin_file(PuffinFile(contents))
            return [(own.referenced_data_file, rows) for own in vectors for rows in own.to_vector().chunks]
        rows = pq.ParquetFile(pa.BufferReader(contents)).read(["file_path", "pos"], use_threads=False)
        by_file = rows.group_by("file_path", use_threads=False).aggregate([("pos", "list")])
        return [(path.as_py(), own.values) for path, own in zip(by_file["file_path"], by_file["pos_list"], strict=True)]

    def _logged_values(
        self, field: types.NestedField, files: list[DataFile], needs_statistics: bool
    ) -> Iterator[tuple[str, pa.Array]]:
        """A column's constant value and statistics in each file, named as `IcebergPlan` describes."""
        arrow_type = self._arrow_field(field).type
        partitions = self._partition_values(field, files)
        if partitions or field.initial_default is not None:
            constants = [partitions.get(index, field.initial_default) for index in range(len(files))]
            yield "constant", pa.array([_scalar(value, arrow_type) for value in constants], arrow_type)
        if not needs_statistics or isinstance(field.field_type, _TYPES_WITHOUT_BOUNDS):
            return
        minimums: list[object] = []
        maximums: list[object] = []
        nulls: list[int | None] = []
        for index, file in enumerate(files):
            if index in partitions:
                minimums.append(partitions[index])
                maximums.append(partitions[index])
                nulls.append(file.record_count if partitions[index] is None else 0)
            else:
                minimums.append(_bound(field, (file.lower_bounds or {}).get(field.field_id)))
                maximums.append(_bound(field, (file.upper_bounds or {}).get(field.field_id)))
                nulls.append((file.null_value_counts or {}).get(field.field_id))
        yield "min", pa.array(minimums, arrow_type)
        yield "max", pa.array(maximums, arrow_type)
        yield "nulls", pa.array(nulls, pa.int64())

    def _partition_values(self, field: types.NestedField, files: list[DataFile]) -> dict[int, object]:
        """By the file's index, the value of `field` in the files that are partitioned by it."""
        positions = {
            spec: own[field.field_id] for spec, own in self._identity_partitions.items() if field.field_id in own
        }
        if not positions:
            return {}
        return {
            at: file.partition[positions[file.spec_id]] for at, file in enumerate(files) if file.spec_id in positions
        }

    def _arrow_field(self, field: types.NestedField) -> pa.Field:
        declared = field.field_type
        if isinstance(declared, types.StructType):
            arrow_type = pa.struct([self._arrow_field(child) for child in declared.fields])
        elif isinstance(declared, types.ListType):
            arrow_type = pa.list_(self._arrow_field(declared.element_field))
        elif isinstance(declared, types.MapType):
            arrow_type = pa.map_(self._arrow_field(declared.key_field), self._arrow_field(declared.value_field))
        else:
            arrow_type = schema_to_pyarrow(declared)
            arrow_type = getattr(arrow_type, "storage_type", arrow_type)
            arrow_type = _SMALL_OFFSETS.get(arrow_type, arrow_type)
        metadata = {"PARQUET:field_id": str(field.field_id)}
        if self._stored_names is not None:
            metadata["sheaf:stored_names"] = json.dumps(self._stored_names.get(field.field_id, []))
        return pa.field(field.name, arrow_type, field.optional, metadata)


@contextmanager
def _parsing(location: str) -> Iterator[None]:
    """Names the file in pyiceberg's errors, which can be of any class."""
    try:
        yield
    except SheafError:
        raise
    except Exception as error:
        raise DamagedFileError(f"its file {location.rpartition('/')[2]} is damaged: {error}") from error


# An Avro file that is truncated between two blocks is still valid, so the next two functions count the entries.
def _check_totals(snapshot: Snapshot, entries: list[ManifestEntry]) -> None:
    data_files = sum(entry.data_file.content == DataFileContent.DATA for entry in entries)
    for kind, found in [("data", data_files), ("delete", len(entries) - data_files)]:
        expected = int(snapshot.summary.get(f"total-{kind}-files") or 0) if snapshot.summary else 0
        if found < expected:
            raise EOFError(f"its manifests list {found} of the snapshot's {expected} {kind} files")


def _live_entries(manifest: ManifestFile, storage: FileIO) -> list[ManifestEntry]:
    with _parsing(manifest.manifest_path):
        entries = manifest.fetch_manifest_entry(storage)
        expected = (manifest.added_files_count or 0) + (manifest.existing_files_count or 0)
        if len(entries) < expected:
            raise EOFError(f"it lists {len(entries)} of its {expected} files")
    return entries


def _sequence_number(entry: ManifestEntry) -> int:
    return entry.sequence_number or 0


def _names_by_id(fields: Sequence[MappedField]) -> Iterator[tuple[int | None, list[str]]]:
    for field in fields:
        yield field.field_id, field.names
        yield from _names_by_id(field.fields)


def _scalar_fields(
    fields: Sequence[types.NestedField], parent: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], types.NestedField]]:
    """Each named field of a primitive type with its path, which has no name for a list's element."""
    for field in fields:
        path = (*parent, field.name)
        inner = field.field_type
        while isinstance(inner, types.ListType):
            inner = inner.element_type
        if isinstance(inner, types.StructType):
            yield from _scalar_fields(inner.fields, path)
        elif isinstance(inner, types.MapType):
            yield from _scalar_fields([inner.key_field, inner.value_field], path)
        elif field.field_type.is_primitive:
            yield path, field


def _scalar(value: object, arrow_type: pa.DataType) -> pa.Scalar:
    return pa.scalar(value.bytes if isinstance(value, uuid.UUID) else value, arrow_type)


def _bound(field: types.NestedField, encoded: bytes | None) -> object:
    if encoded is None or not isinstance(field.field_type, types.PrimitiveType):
        return None
    try:
        value: object = from_bytes(field.field_type, encoded)
    except (struct.error, UnicodeDecodeError):
        # A date that has since been widened to a timestamp, or a string that was truncated within a character.
        return None
    # Early writers let NaN into their bounds.
    return value if value == value else None


class _Storage(FileIO):
    """Reads through the core, so that the dataset's `storage_options` and `cache` apply."""

    def __init__(self, read: Callable[[str], bytes]) -> None:
        super().__init__()
        self._read = read

    def new_input(self, location: str) -> InputFile:
        return _FetchedFile(location, self._read(location))

    def new_output(self, location: object) -> NoReturn:
        raise io.UnsupportedOperation("sheaf does not write to tables")

    delete = new_output


class _FetchedFile(InputFile):
    def __init__(self, location: str, contents: bytes) -> None:
        super().__init__(location)
        self._contents = contents

    def __len__(self) -> int:
        return len(self._contents)

    def exists(self) -> bool:
        return True

    def open(self, seekable: bool = True) -> io.BytesIO:
        return io.BytesIO(self._contents)
