"""Iceberg tables as a pipeline's source and sink, written and read by pyiceberg on the other side."""

import datetime
import decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.table import StaticTable
from pyiceberg.types import LongType, StringType

TYPED = pa.table(
    {
        "id": pa.array([1, 2], pa.int32()),
        "name": ["Åsa", None],
        "exact": pa.array([decimal.Decimal("1.50"), None], pa.decimal128(9, 2)),
        "day": [datetime.date(2024, 2, 29), None],
        "at": pa.array([datetime.datetime(2024, 1, 2, 3, tzinfo=datetime.UTC), None], pa.timestamp("us", "UTC")),
        "local": [datetime.datetime(2024, 1, 2, 3), None],
        "raw": [b"\x00", None],
        "flag": [True, None],
        "ratio": [0.1, None],
    }
)


@pytest.fixture
def theirs(catalog):
    catalog.tables.create_namespace("sales")
    table = catalog.tables.create_table("sales.t", TYPED.schema)
    table.append(TYPED)
    return table


def place(catalog, **keys):
    return {"type": "iceberg", "catalog": catalog.settings, "table": "sales.t", **keys}


def read(folder, source, **keys):
    folder.run(source, **keys)
    return folder.output().sort_by("id").to_pylist()


def test_a_source_follows_renames_deletes_partitions_and_snapshots(folder, catalog, theirs):
    first = theirs.current_snapshot().snapshot_id
    with theirs.update_schema() as update:
        update.rename_column("name", "label").delete_column("raw").update_column("id", LongType())
    theirs.update_schema().add_column("raw", StringType()).commit()
    theirs.update_spec().add_identity("day").commit()
    theirs.append(
        pa.table({"id": [3, 4], "label": ["x", "y"], "raw": ["new", "new"], "day": [datetime.date(2025, 1, 1)] * 2})
    )
    theirs.delete("id = 4")
    expected = theirs.scan().to_arrow().sort_by("id").to_pylist()
    assert read(folder, place(catalog)) == expected == read(folder, theirs.metadata_location.removeprefix("file://"))
    assert read(folder, place(catalog, snapshot_id=str(first))) == TYPED.to_pylist()
    assert "only its catalogue" in folder.run(theirs.location().removeprefix("file://"), code=1)["error"]
    assert "partitions" in folder.run("out.parquet", place(catalog), code=2)["error"]


def test_nested_columns_are_refused_only_if_they_are_read(folder, catalog):
    catalog.tables.create_namespace("sales")
    rows = pa.table({"id": [1], "items": [[1, 2]]})
    catalog.tables.create_table("sales.t", rows.schema).append(rows)
    assert "items" in folder.run(place(catalog), code=1)["error"]
    assert read(folder, place(catalog), transforms=[{"op": "select", "columns": ["id"]}]) == [{"id": 1}]


def test_an_append_to_their_table_goes_by_name_and_is_made_once(folder, catalog, theirs):
    catalog.loses_answers = True
    folder.write("in.csv", "NAME,id\nCy,3\n")
    folder.run("in.csv", place(catalog, mode="append"))
    folder.write("in.csv", "id\n1.5\n")
    assert "does not fit" in folder.run("in.csv", place(catalog, mode="append"), code=1)["error"]
    theirs.refresh().update_schema().rename_column("name", "label").commit()
    theirs.append(pa.table({"id": pa.array([4], pa.int32())}))
    assert theirs.scan().to_arrow().sort_by("id")["label"].to_pylist() == ["Åsa", None, "Cy", None]


@pytest.mark.parametrize("kind", ["folder", "rest"])
def test_a_sink_is_created_overwritten_and_left_alone_by_a_failed_check(folder, catalog, kind):
    sink = place(catalog) if kind == "rest" else {"type": "file", "path": "table", "format": "iceberg"}

    def rows():
        table = (
            catalog.tables.load_table("sales.t")
            if kind == "rest"
            else StaticTable.from_metadata(str(folder.root / "table"))
        )
        found = table.scan().to_arrow().sort_by("id").to_pylist()
        assert found == read(folder, sink if kind == "rest" else "table")
        return found

    pq.write_table(TYPED, folder.root / "in.parquet")
    folder.run("in.parquet", sink)
    folder.write("in.csv", "id,other\n7,x\n")
    folder.run("in.csv", sink, checks=[{"type": "row_count", "min": 2}], code=1)
    assert rows() == TYPED.to_pylist()
    folder.run("in.csv", sink)
    folder.run("in.csv", sink | {"mode": "append"})
    assert rows() == [{"id": 7, "other": "x"}] * 2
