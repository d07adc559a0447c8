"""A pipeline's database sources and sinks."""

import datetime
import decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.databases.conftest import only
from tests.pipelines.conftest import Folder

SERVERS = ("postgres", "mysql", "sqlite", "sqlserver")


@pytest.fixture
def folder(project, database):
    database.connect()
    folder = Folder(project.root)
    folder.write("headwater.yaml", {"name": "test", "sources": [{"name": "in", **project.source}]})
    return folder


def table(database, name="t", **keys):
    return {"type": "database", "connection": database.url, "table": name, **keys}


def write(folder, database, text, mode, code=0, **keys):
    folder.write("in.csv", text)
    return folder.run("in.csv", table(database, mode=mode, upsert_keys=["id"]), code=code, **keys)["error"]


def rows(database, columns="*"):
    return [tuple(row.values()) for row in database.execute(f"select {columns} from t order by id")]


def test_the_four_modes_write_by_column_name(folder, database):
    database.execute("create table t (id integer primary key, name varchar(20), kept varchar(20) default 'default')")
    write(folder, database, 'NAME,id\n"it\'s \\ ""a""",1\n,2\n', "append")
    assert rows(database) == [(1, 'it\'s \\ "a"', "default"), (2, None, "default")]
    database.execute("update t set kept = 'mine'")
    write(folder, database, "id,name\n2,b\n3,c\n", "upsert")
    assert rows(database)[1:] == [(2, "b", "mine"), (3, "c", "default")]
    write(folder, database, "id,name\n4,d\n", "truncate")
    assert rows(database) == [(4, "d", "default")]
    if database.kind != "oracle":
        write(folder, database, "id,size\n5,1.5\n", "replace")
        assert rows(database) == [(5, 1.5)]


@pytest.mark.parametrize("mode", ["append", "truncate", "replace", "upsert"])
@only(*SERVERS)
def test_a_failed_check_or_a_refused_row_leaves_the_table_as_it_was(folder, database, mode):
    fails = {"checks": [{"type": "row_count", "max": 1}]}
    many = "id,name\n" + "".join(f"{n},{'x' * 15}\n" for n in range(2, 90_000))
    write(folder, database, many, mode, code=1, **fails)
    assert folder.command("discover", "in", "--json").stdout.count('"table"') == 0
    database.execute("create table t (id integer, name varchar(20) not null)", "insert into t values (1, 'a')")
    write(folder, database, many, mode, code=1, **fails)
    if mode != "replace":
        assert "cannot write to" in write(folder, database, many + "1,\n", mode, code=1)
    assert rows(database) == [(1, "a")]
    assert folder.command("discover", "in", "--json").stdout.count('"table"') == 1


@only(*SERVERS)
def test_what_would_be_silently_wrong_is_refused(folder, database):
    database.execute("create table t (id integer, name varchar(20))")
    assert "`id` is repeated in 1 of 2 rows, such as id = `1`" in write(
        folder, database, "id,name\n1,a\n1,b\n", "upsert", code=1
    )
    assert "no column `nmae`" in write(folder, database, "id,nmae\n1,a\n", "append", code=1)
    assert "`1.5` does not fit" in write(folder, database, "id\n1.5\n", "append", code=1)
    assert rows(database) == []


@only(*SERVERS)
def test_an_upsert_creates_its_table_and_matches_null_and_cased_keys(folder, database):
    for value in (1, 2):
        folder.write("in.csv", f"id,part,value\na,,{value}\nA,,{value}\na,x,{value}\n")
        folder.run("in.csv", table(database, mode="merge", merge_keys=["id", "part"]))
    assert rows(database, "value") == [(2,)] * 3


@only("postgres")
def test_a_schema_before_the_name_is_a_schema(folder, database):
    database.execute("create schema mart")
    folder.write("in.csv", "Order Id\n1\n")
    for mode in ("append", "replace"):
        folder.run("in.csv", table(database, "mart.Order Lines", mode=mode))
    assert database.execute('select * from mart."Order Lines"') == [{"Order Id": 1}]


@only(*SERVERS)
def test_values_come_back_as_they_went(folder, database):
    moment = datetime.datetime(2024, 2, 29, 23, 59, 58, 123456)
    values = {
        "id": [1, 2, 3],
        "whole": [2**63 - 1, -(2**63), None],
        "fraction": [0.1, 1e-300, None],
        "exact": pa.array([decimal.Decimal("12345678.91"), decimal.Decimal("-0.01"), None], pa.decimal128(12, 2)),
        "text": ["\\.", "", " 😀 '\"\n,\\N"],
        "day": [moment.date(), datetime.date(1900, 1, 1), None],
        "moment": [moment, None, None],
        "bytes": [b"\x00\xff'", b"", None],
    }
    pq.write_table(pa.table(values), folder.root / "in.parquet")
    folder.run("in.parquet", table(database))
    folder.run(table(database), transforms=[{"op": "sort", "by": ["id"]}])
    assert folder.output().to_pylist() == pa.table(values).to_pylist()


@pytest.mark.parametrize("mode", ["truncate", "replace", "upsert"])
@only(*SERVERS)
def test_a_pipeline_can_write_the_table_that_it_reads(folder, database, mode):
    write(folder, database, "id,value\n" + "".join(f"{n},{'x' * 40}\n" for n in range(100_000)), "upsert")
    step = {"op": "derive_column", "name": "value", "expr": "upper(value)"}
    folder.run(table(database), table(database, mode=mode, upsert_keys=["id"]), transforms=[step])
    assert database.execute("select count(*) as n, max(value) as top from t") == [{"n": 100_000, "top": "X" * 40}]


@only("postgres")
def test_only_the_needed_columns_leave_the_database(folder, database):
    database.execute("create view t as select n as id, 1 / (2000000 - n) as fails from generate_series(1, 2000000) n")
    folder.run(table(database), transforms=[{"op": "aggregate", "aggs": {"top": "max(id)"}}])
    assert folder.output().to_pylist() == [{"top": 2_000_000}]


@only("postgres", "mysql")
def test_a_password_is_never_shown(folder, database):
    database.url = database.url.replace("@", "wrong-hunter2@", 1)
    folder.write("in.csv", "id\n1\n")
    assert "hunter2" not in str(folder.run("in.csv", table(database), code=1))
    assert "hunter2" not in folder.command("validate", "p.yml", "-V").stdout


@only("postgres", "mysql")
def test_what_the_table_would_round_is_refused(folder, database):
    moment = "timestamp(0)" if "postgres" in database.url else "datetime"
    database.execute(f"create table t (id integer, amount decimal(10, 2), seen {moment})")
    header = "id,amount,seen\n"
    assert "`1.255` does not fit" in write(folder, database, header + "1,1.255,2026-01-01 10:00:00\n", "append", 1)
    assert "0 decimals of a second" in write(folder, database, header + "1,1.25,2026-01-01 10:00:00.7\n", "append", 1)
    as_text = {"type": "file", "path": "in.csv", "format": "csv", "options": {"types": {"id": "string"}}}
    folder.write("in.csv", "id\n1.5\n")
    assert "does not fit" in folder.run(as_text, table(database), code=1)["error"]
    write(folder, database, header + "1,19.99,2026-01-01 10:00:00\n", "append")
    assert rows(database) == [(1, decimal.Decimal("19.99"), datetime.datetime(2026, 1, 1, 10))]
