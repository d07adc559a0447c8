"""delta-rs, Polars and DuckDB read the same rows as were delivered, with filters too."""

import operator
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from deltalake import write_deltalake

OPERATORS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def record(generator, number, day):
    def moment():
        return datetime(2024, 1, day) + timedelta(microseconds=generator.randrange(10**10))

    row = {
        "whole": generator.randrange(2**62 // 9 * day),
        "double": generator.random() * day - 1,
        "money": Decimal(generator.randrange(10**6 * day)) / 100,
        "long_decimal": Decimal(f"{day}{generator.randrange(10**19):019}.5"),
        "day": date(1960, 1, 1) + timedelta(days=generator.randrange(9000 * day)),
        "local": moment(),
        "instant": moment().replace(tzinfo=UTC),
        "text": f"{day}{'é' * 40}{generator.randrange(1000)}",
        "kind": generator.choice("abc") * day,
        "flag": day > 2,
    }
    return {"id": number} | {name: None if generator.random() < 0.1 else value for name, value in row.items()}


def write_csv(path, rows):
    lines = [",".join("" if value is None else str(value) for value in row.values()) for row in rows]
    path.write_text("\n".join([",".join(rows[0]), *lines]))


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


@pytest.fixture
def loaded(project):
    """Silver's expected rows after three batches, which leave it with several files."""
    project.define(keys=["id"], silver_type="upsert", fields={"money": {"type": "decimal(9,2)"}})
    generator, expected = random.Random(1), {}
    for day in (1, 2, 3):
        rows = [record(generator, number, day) for number in [*range(300 * day, 300 * day + 300), 300]]
        rows = {row["id"]: row for row in rows}
        write_csv(project.staged(f"{day}.csv"), list(rows.values()))
        expected |= rows
    project.run()
    assert len(project.table().file_uris()) > 1
    return by_id(expected.values())


def test_every_reader_gets_every_row(project, loaded):
    assert by_id(project.rows()) == loaded
    assert by_id(pl.read_delta(project.root / "lake/silver/e").to_dicts()) == loaded
    assert by_id(duckdb.read_parquet(project.table().file_uris()).to_arrow_table().to_pylist()) == loaded
    assert len(project.rows("bronze/e")) == len(pl.read_delta(project.root / "lake/bronze/e")) == 902


def test_filters_lose_no_row_to_the_file_statistics(project, loaded):
    table, frame = project.table(), pl.scan_delta(project.root / "lake/silver/e")
    for column, kind in frame.collect_schema().items():
        values = [row[column] for row in loaded if row[column] is not None]
        # The bounds of each file are where a rounded statistic would show.
        for part in (values[:250], values[300:500], values[-250:]):
            for sign, bound in [("<=", min(part)), (">=", max(part)), ("=", max(part)), (">", min(part))]:
                compare = OPERATORS[sign]
                expected = sum(compare(value, bound) for value in values)
                assert table.to_pyarrow_table(filters=[(column, sign, bound)]).num_rows == expected, (column, sign)
                assert len(frame.filter(compare(pl.col(column), pl.lit(bound, kind))).collect()) == expected, column
        assert len(frame.filter(pl.col(column).is_null()).collect()) == len(loaded) - len(values)


def test_the_feed_replays_to_every_version(project, loaded):
    feed = pa.table(project.table().load_cdf(starting_version=0).read_all()).to_pylist()
    replayed = {}
    for version in range(3):
        changes = [row for row in feed if row["_commit_version"] == version]
        for change in sorted(changes, key=lambda row: row["_change_type"] != "update_preimage"):
            row = {name: value for name, value in change.items() if not name.startswith("_")}
            if change["_change_type"] == "update_preimage":
                assert replayed.pop(row["id"]) == row
            else:
                assert replayed.setdefault(row["id"], row) is row
        assert by_id(replayed.values()) == by_id(project.table(version=version).to_pyarrow_table().to_pylist())
    assert by_id(replayed.values()) == loaded


def test_readers_follow_new_empty_and_widened_columns(project):
    project.define(keys=["id"], silver_type="upsert")
    days = ["id,n,day,later\n1,1,2024-01-01,", "id,n,day,later,new\n2,2.5,2024-01-02 10:00,,x", "id,later\n3,7"]
    for number, text in enumerate(days):
        project.staged(f"{number}.csv").write_text(text)
        project.run()
        for zone in ("bronze", "silver"):
            rows = project.rows(f"{zone}/e")
            assert by_id(pl.read_delta(project.root / f"lake/{zone}/e").to_dicts()) == by_id(rows)
    expected = [
        {"id": 1, "n": 1.0, "day": datetime(2024, 1, 1), "later": None, "new": None},
        {"id": 2, "n": 2.5, "day": datetime(2024, 1, 2, 10), "later": None, "new": "x"},
        {"id": 3, "n": None, "day": None, "later": 7, "new": None},
    ]
    assert by_id(project.rows()) == expected
    assert project.table().to_pyarrow_table(filters=[("later", "=", 7)]).num_rows == 1
    feed = pa.table(project.table().load_cdf(starting_version=0).read_all())
    assert by_id(feed.select(list(expected[0])).to_pylist()) == expected


def test_special_doubles_are_not_filtered_away(project):
    project.staged("a.csv").write_text("v\n1.5\nNaN\n-inf\n")
    project.run()
    frame = pl.scan_delta(project.root / "lake/silver/e")
    assert len(frame.filter(pl.col("v") > 2).collect()) == len(frame.filter(pl.col("v") < 0).collect()) == 1
    assert project.table().to_pyarrow_table(filters=[("v", "<", 0.0)]).num_rows == 1


def test_a_checkpointed_log_reads_and_keeps_its_feed(project):
    project.define(keys=["id"], config={"batch": "per_file"})
    for day in range(25):
        project.staged(f"{day}.csv").write_text(f"id,v\n1,{day}\n")
    project.run()
    assert list((project.root / "lake/silver/e/_delta_log").glob("*.checkpoint.parquet"))
    assert project.rows() == pl.read_delta(project.root / "lake/silver/e").to_dicts() == [{"id": 1, "v": 24}]
    assert project.table().load_cdf(starting_version=0).read_all().num_rows == 49


def test_a_load_follows_another_writers_changes(project):
    project.define(keys=["id"])
    project.staged("a.csv").write_text("id,v\n1,a\n2,b\n3,c\n")
    project.run()
    project.table().delete("id = 1")
    write_deltalake(project.table(), pa.table({"id": [9], "v": ["z"]}), mode="append")
    project.table().optimize.compact()
    report = project.run()
    assert (report["inserted"], report["updated"], report["deleted"]) == (1, 0, 1)
    assert [row["id"] for row in by_id(project.rows())] == [1, 2, 3]
