"""DuckDB files, and the ADBC drivers of PostgreSQL and SQLite."""

import datetime
import decimal
import os
from importlib.resources import files

import duckdb
import pytest

from tests.databases.conftest import only
from tests.pipelines.conftest import Folder


@pytest.fixture
def duck(project, monkeypatch):
    """Runs SQL in `shop.duckdb`, which is the project's source, and gives the rows."""
    monkeypatch.setenv("HEADWATER_DUCKDB", os.environ["HEADWATER_TEST_DUCKDB"])
    project.source = {"type": "duckdb", "config": {"url": "shop.duckdb"}}

    def execute(sql):
        with duckdb.connect(
            project.root / "shop.duckdb", config={"storage_compatibility_version": "v1.0.0"}
        ) as connection:
            return connection.execute(sql).fetchall()

    return execute


def test_a_duckdb_table_keeps_its_values_and_follows_a_watermark(project, duck):
    duck("""create type mood as enum ('glad');
        create table Orders (id int primary key, big hugeint, exact decimal(9,2), single float, items int[], place struct(city text),
            mood mood, code uuid, clock time, updated_at timestamptz);
        insert into Orders values (1, 1e30, 1.5, 0.1, [1], {city: 'Lund'}, 'glad', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '03:04:05',
            '2024-01-02 00:00:00+00'), (2, null, null, null, null, null, null, null, null, '2024-03-02 00:00:00+00')""")
    project.define(config={"table": "orders", "watermark": "updated_at"}, keys=["id"])
    project.run()
    first = min(project.rows(), key=lambda row: row["id"])
    assert list(first.values()) == [
        *(
            1,
            duck("select big from orders where id = 1")[0][0],
            decimal.Decimal("1.50"),
            0.1,
            "[1]",
            '{"city":"Lund"}',
            "glad",
        ),
        *("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "03:04:05", datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC)),
    ]
    duck("insert into orders (id, updated_at) values (3, '2024-04-02 00:00:00+00')")
    assert project.run()["read"] == 2 and len(project.rows()) == 3
    duck("create table other (a int, b int, primary key (b, a))")
    assert "keys: [b, a]" in project.command("discover", "in").stdout


def test_a_duckdb_sink_has_every_mode_and_can_write_what_it_reads(project, duck):
    folder, table = Folder(project.root), {"type": "database", "connection": "shop.duckdb", "table": "t"}
    duck("select 1")
    for mode, text, code, expected in [
        ("upsert", "id,v\n1,a\n", 0, [(1, "a")]),
        ("append", "v,id\nb,2\n", 0, [(1, "a"), (2, "b")]),
        ("upsert", "id,v\n2,c\n3,d\n", 0, [(1, "a"), (2, "c"), (3, "d")]),
        ("truncate", "id,v\n4.5,e\n", 1, [(1, "a"), (2, "c"), (3, "d")]),
        ("truncate", "id\n4\n", 0, [(4, None)]),
        ("replace", "id,w\n5,1.5\n", 0, [(5, 1.5)]),
    ]:
        folder.write("in.csv", text)
        folder.run("in.csv", table | {"mode": mode, "upsert_keys": ["id"]}, code=code)
        assert duck("select * from t order by id") == expected
    folder.run(table, table | {"mode": "append"}, transforms=[{"op": "derive_column", "name": "id", "expr": "id + 1"}])
    assert duck("select * from t order by id") == [(5, 1.5), (6, 1.5)]


def test_duckdb_values_that_arrow_cannot_hold_become_text(project, duck):
    values = {
        "date": "infinity",
        "timestamp": "-infinity",
        "hugeint": str(2**127 - 1),
        "timetz": "10:00:00+02",
        "bit": "101",
    }
    duck("create table t as select " + ", ".join(f"'{text}'::{kind} as a_{kind}" for kind, text in values.items()))
    project.define(config={"table": "t"})
    project.run()
    assert [list(row.values()) for row in project.rows()] == [list(values.values())]


def test_a_duckdb_sink_rounds_nothing(project, duck):
    folder, table = Folder(project.root), {"type": "database", "connection": "shop.duckdb", "table": "t"}
    duck("create table t (amount decimal(10, 2), seen timestamp_s)")
    for row, code in [
        ("1.255,2026-01-01 10:00:00", 1),
        ("1.25,2026-01-01 10:00:00.7", 1),
        ("1.25,2026-01-01 10:00:00", 0),
    ]:
        folder.write("in.csv", f"amount,seen\n{row}\n")
        folder.run("in.csv", table, code=code)
    assert duck("from t") == [(decimal.Decimal("1.25"), datetime.datetime(2026, 1, 1, 10))]


def link(database):
    name = {"postgres": "postgresql"}.get(database.kind, database.kind)
    return {"driver": str(files(f"adbc_driver_{name}") / f"libadbc_driver_{name}.so"), "url": database.url}


@only("postgres", "sqlite")
def test_an_adbc_entity(project, database):
    database.execute(
        "create table t (id integer, v text, hidden text)", "insert into t values (1, 'a', 'x'), (2, null, 'y')"
    )
    project.source = {"type": "adbc", "config": link(database)}
    project.define(config={"table": "t"}, keys=["id"], exclude=["hidden"])
    project.run()
    database.execute("delete from t where id = 1", "insert into t values (3, 'c', 'z')")
    project.run()
    assert sorted(project.rows(), key=str) == [{"id": 2, "v": None}, {"id": 3, "v": "c"}]


@only("postgres", "sqlite")
def test_an_adbc_sink_writes_all_or_nothing(project, database):
    folder, table = Folder(project.root), {"type": "adbc", **link(database), "table": "t"}
    for mode, text, least, expected in [
        ("append", "id,v\n1,a\n", 1, "id,v\n1,a\n"),
        ("append", "v,id\nb,2\n", 1, "id,v\n1,a\n2,b\n"),
        ("truncate", "id,v\n3,c\n", 2, "id,v\n1,a\n2,b\n"),
        ("truncate", "id,v\n3,c\n", 1, "id,v\n3,c\n"),
        ("replace", "id,w\n4,1.5\n", 1, "id,w\n4,1.5\n"),
    ]:
        folder.write("in.csv", text)
        folder.run("in.csv", table | {"mode": mode}, checks=[{"type": "row_count", "min": least}], code=least - 1)
        folder.run(table, "out.csv")
        assert (folder.root / "out.csv").read_text() == expected


@only("postgres")
def test_an_adbc_sink_converts_to_the_stored_types_and_hides_its_password(project, database):
    database.execute("create table t (small integer, whole bigint, ratio double precision)")
    folder, table = Folder(project.root), {"type": "adbc", **link(database), "table": "t"}
    folder.write("in.csv", "small,whole,ratio\n1,2,3\n")
    folder.run("in.csv", table)
    folder.write("in.csv", "whole\n2.5\n")
    assert "does not fit" in folder.run("in.csv", table, code=1)["error"]
    assert database.execute("select * from t") == [{"small": 1, "whole": 2, "ratio": 3}]
    assert "hunter" not in folder.run("in.csv", table | {"url": database.url.replace("@", "%hunter@")}, code=1)["error"]
    assert "cannot load" in folder.run("in.csv", table | {"driver": "./none.so"}, code=2)["error"]
