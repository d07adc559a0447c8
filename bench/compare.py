"""Confirms that two lakes hold the same tables, as delta-rs and DuckDB read them."""

from pathlib import Path

import duckdb
import pyarrow as pa
from deltalake import DeltaTable

UNCOMPARED = ("__sdp_", "_commit_")
#: Headwater adds these to the rows of a database, and the peer does not.
TECHNICAL = {"__scheduledAt", "__exportedAt", "__checksum"}


def digest(rows: duckdb.DuckDBPyRelation, types: dict[str, str], masked: str | None) -> object:
    """The number of rows and a sum of their hashes. Of a masked column, only the number of distinct values."""
    values = ", ".join(f'"{name}"::{kind}' for name, kind in types.items() if name != masked)
    distinct = f"count(distinct {masked})" if masked else "0"
    return rows.aggregate(f"count(*), sum(hash({values})), {distinct}").fetchall()


def views(db: duckdb.DuckDBPyConnection, folder: Path) -> list[duckdb.DuckDBPyRelation]:
    """A table's rows and, for a silver table that has changed, its latest changes."""
    table = DeltaTable(folder)
    found = [db.read_parquet(table.file_uris(), union_by_name=True)]
    if folder.parent.name == "silver" and table.version() > 0:
        found.append(db.from_arrow(pa.table(table.load_cdf(starting_version=table.version()).read_all())))
    return found


def check_same(ours: Path, theirs: Path, masked: str | None) -> None:
    db = duckdb.connect()
    db.execute("set timezone = 'UTC'")
    names = [
        sorted(f"{zone}/{table.name}" for zone in ("bronze", "silver") for table in (lake / zone).iterdir())
        for lake in (ours, theirs)
    ]
    if names[0] != names[1]:
        raise SystemExit(f"the lakes hold different tables: {names}")
    for name in names[0]:
        for own, other in zip(views(db, ours / name), views(db, theirs / name), strict=True):
            own = own.select(*(f'"{column}"' for column in own.columns if column not in TECHNICAL))
            pairs = zip(own.columns, own.types, strict=True)
            types = {column: str(kind) for column, kind in pairs if not column.startswith(UNCOMPARED)}
            if set(own.columns) != set(other.columns) or digest(own, types, masked) != digest(other, types, masked):
                raise SystemExit(f"{name} differs between {ours} and {theirs}")


def parquet_bytes(lake: Path) -> int:
    """The size of the live files of bronze and silver."""
    tables = (DeltaTable(folder) for zone in ("bronze", "silver") for folder in (lake / zone).iterdir())
    return sum(Path(file).stat().st_size for table in tables for file in table.file_uris())
