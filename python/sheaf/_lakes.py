"""Turns the table objects of deltalake and pyiceberg into a location, a version and storage options."""

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol
from urllib.parse import unquote

from sheaf._frameworks import is_instance
from sheaf.errors import SheafValueError

if TYPE_CHECKING:
    from sheaf._iceberg import Plan

# Options of deltalake that are about writing or about its own client, which sheaf's stores would reject.
_DELTALAKE_ONLY = re.compile(
    "unsafe_rename|locking_provider|dynamo|max_retries|retry_timeout|backoff_config|concurrency_limit"
    "|force_credential_load|addressing_style|metadata_disabled",
    re.IGNORECASE,
)
_S3_PROPERTIES = {
    f"{prefix}.{name}": option
    for prefix in ("client", "s3")
    for name, option in [
        ("region", "region"),
        ("endpoint", "endpoint"),
        ("access-key-id", "access_key_id"),
        ("secret-access-key", "secret_access_key"),
        ("session-token", "session_token"),
        ("anonymous", "skip_signature"),
        ("proxy-uri", "proxy_url"),
    ]
}
_AZURE_PROPERTIES = {
    f"adls.{name}": name.replace("-", "_")
    for name in ("account-name", "account-key", "sas-token", "tenant-id", "client-id", "client-secret", "token")
}
#: By URL scheme, the storage option for each property of pyiceberg. Later ones win.
_ICEBERG_PROPERTIES = {
    **dict.fromkeys(("s3", "s3a"), _S3_PROPERTIES),
    **dict.fromkeys(("abfs", "abfss"), _AZURE_PROPERTIES),
    "gs": {"gcs.oauth2.token": "bearer_token", "gcs.service.host": "base_url"},
}


class DeltaTable(Protocol):
    """A `deltalake.DeltaTable`, which is not imported."""

    @property
    def table_uri(self) -> str: ...

    def version(self) -> int: ...


class _HasProperties(Protocol):
    @property
    def properties(self) -> Mapping[str, object]: ...


class IcebergTable(Protocol):
    """A `pyiceberg.table.Table`, which is not imported."""

    @property
    def metadata_location(self) -> str: ...

    @property
    def io(self) -> _HasProperties: ...


class TableLocation(NamedTuple):
    location: str
    version: int | None
    storage_options: dict[str, object]


def table_location(source: object) -> TableLocation | None:
    """None unless `source` is a table object of deltalake or pyiceberg."""
    if is_instance(source, "deltalake", "DeltaTable"):
        return _delta_location(source)  # type: ignore[arg-type]
    if is_instance(source, "pyiceberg.table", "Table"):
        return _iceberg_location(source)  # type: ignore[arg-type]
    return None


def _delta_location(table: DeltaTable) -> TableLocation:
    url = table.table_uri
    given: Mapping[str, str] = getattr(table, "_storage_options", None) or {}
    options: dict[str, object] = {name: value for name, value in given.items() if not _DELTALAKE_ONLY.search(name)}
    # The core decodes file URLs, and takes a store's keys as they are written.
    return TableLocation(url if url.startswith("file:") else unquote(url), table.version(), options)


def _iceberg_location(table: IcebergTable) -> TableLocation:
    if not table.metadata_location:
        raise SheafValueError("this Iceberg table has no metadata file yet; commit it first")
    # Iceberg does not percent-encode its paths.
    location = re.sub("^file:(//)?", "", table.metadata_location)
    names = _ICEBERG_PROPERTIES.get(location.partition("://")[0], {})
    properties = table.io.properties
    return TableLocation(
        location, None, {option: properties[name] for name, option in names.items() if name in properties}
    )


def plan_iceberg(
    metadata: bytes, snapshot: int | None, is_in_table: bool, needs_statistics: bool, read: Callable[[str], bytes]
) -> "Plan | None":
    """Called by the core, which documents the arguments in `IcebergRequest`."""
    try:
        from sheaf._iceberg import Planner
    except ImportError as error:
        raise SheafValueError(
            f"an Iceberg table needs pyiceberg and pyarrow ({error}); pip install 'arrow-sheaf[iceberg]'"
        ) from error
    return Planner(metadata, is_in_table, read).plan(snapshot, needs_statistics)
