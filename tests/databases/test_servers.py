"""What is particular to each database."""

import json
import re
import subprocess
import threading
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.databases.conftest import only

INSTANT = datetime(2024, 2, 29, 12, 45, 0, 123456, UTC)
LONG = "1" * 45 + ".5"

# A type, a value of it in SQL, and what the lake must hold.
TYPES = {
    "postgres": [
        ("bigint", "-9223372036854775808", -(2**63)),
        ("smallint", "-1", -1),
        ("boolean", "true", True),
        ("real", "0.1", 0.1),
        ("float8", "'Infinity'", float("inf")),
        (
            "numeric(38,10)",
            "-1234567890123456789012345678.0000000001",
            Decimal("-1234567890123456789012345678.0000000001"),
        ),
        ("numeric(7,5)", "0.00001", Decimal("0.00001")),
        ("numeric(3,-2)", "12300", Decimal(12300)),
        ("numeric", "10000.000120", Decimal("10000.00012")),
        ("numeric", LONG, LONG),
        ("numeric(50,1)", LONG, LONG),
        ("numeric(5,2)", "'NaN'", "NaN"),
        ("money", "12.34", Decimal("12.34")),
        ("date", "'0001-01-01'", date(1, 1, 1)),
        ("date", "'infinity'", "infinity"),
        ("date", "'0044-03-15 BC'", "-0043-03-15"),
        ("timestamp", "'-infinity'", "-infinity"),
        ("timestamptz", "'2024-02-29 13:45:00.123456+01'", INSTANT),
        ("time", "'24:00'", "24:00:00"),
        ("timetz", "'13:45+01'", "13:45:00+01"),
        ("interval", "'1 month 2 days 00:00:03.5'", "1 mon 2 days 00:00:03.5"),
        ("uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        ("jsonb", "'{\"a\": 1.10}'", '{"a": 1.10}'),
        ("int[]", "'{{1,NULL},{3,4}}'", "[[1,null],[3,4]]"),
        ("mood", "'glad'", "glad"),
        ("positive", "7", 7),
        ("bytea", "'\\x00ff20'", b"\x00\xff "),
        ("char(5)", "'ab'", "ab"),
        ("text", "''", ""),
        ("text", "' 007 '", " 007 "),
        ("inet", "'192.0.2.1'", "192.0.2.1"),
        ("int4range", "'[1,3]'", "[1,4)"),
    ],
    "mysql": [
        ("bigint unsigned", "18446744073709551615", Decimal(2**64 - 1)),
        ("int unsigned", "4294967295", 2**32 - 1),
        ("tinyint(1)", "5", 5),
        ("bit(10)", "b'1000000001'", 513),
        ("bit(64)", "18446744073709551615", Decimal(2**64 - 1)),
        ("year", "2024", 2024),
        ("float", "1234567", 1234567.0),
        ("float", "0.1", 0.1),
        ("decimal(12,6) unsigned", "0.01233", Decimal("0.01233")),
        ("decimal(38,0)", "9" * 38, Decimal("9" * 38)),
        ("decimal(65,1)", LONG, LONG),
        ("date", "'0000-00-00'", "0000-00-00"),
        ("datetime", "'0000-12-19 01:02:03'", "0000-12-19 01:02:03"),
        ("datetime(6)", "'2024-02-29 12:45:00.123456'", INSTANT.replace(tzinfo=None)),
        ("timestamp(6) null", "from_unixtime(1709210700.123456)", INSTANT),
        ("time(1)", "'-838:59:58.5'", "-838:59:58.500000"),
        ("enum('sad', 'glad')", "'glad'", "glad"),
        ("set('a', 'b')", "'a,b'", "a,b"),
        ("json", "'{\"a\": 1}'", '{"a": 1}'),
        ("varbinary(5)", "x'00ff20'", b"\x00\xff "),
        ("varchar(9) character set latin1", "'café '", "café "),
        ("text", "'😀'", "😀"),
    ],
    "sqlite": [
        ("integer", "-9223372036854775808", -(2**63)),
        ("integer", "'abc'", "abc"),
        ("integer", "1.5", 1.5),
        ("numeric(10,2)", "0.99", Decimal("0.99")),
        ("numeric(10,2)", "0.125", Decimal("0.125")),
        ("boolean", "5", 5),
        ("text", "'007'", "007"),
        ("", "'12'", "12"),
        ("", "0.1", 0.1),
        ("date", "'2024-02-29'", date(2024, 2, 29)),
        ("datetime", "'2024-02-29T13:45:00.123456+01:00'", INSTANT),
        ("blob", "x'00ff20'", b"\x00\xff "),
    ],
    "oracle": [
        ("number(12,6)", "0.01233", Decimal("0.01233")),
        ("number", "-12345.678901234567890123", Decimal("-12345.678901234567890123")),
        ("number(9)", "7", 7),
        ("date", "to_date('2024-02-29 13:45', 'YYYY-MM-DD HH24:MI')", datetime(2024, 2, 29, 13, 45)),
        ("timestamp with time zone", "timestamp '2024-02-29 13:45:00.123456 +01:00'", INSTANT),
        ("binary_double", "0.1", 0.1),
        ("char(5)", "'ab'", "ab"),
        ("raw(3)", "hextoraw('00ff20')", b"\x00\xff "),
        ("clob", "'text'", "text"),
    ],
    "sqlserver": [
        ("money", "922337203685477.5807", Decimal("922337203685477.5807")),
        ("decimal(38,10)", "-0.0000000001", Decimal("-0.0000000001")),
        ("datetimeoffset(7)", "'2024-02-29 13:45:00.1234567 +01:00'", INSTANT),
        ("datetime", "'2024-02-29T13:45:00.997'", datetime(2024, 2, 29, 13, 45, 0, 997000)),
        ("uniqueidentifier", "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        ("bit", "1", True),
        ("hierarchyid", "'/1/'", "/1/"),
    ],
}


@pytest.mark.parametrize("output_format", ["parquet", "csv", "json"])
def test_every_type_is_exact_and_survives_its_extract(project, database, output_format):
    cases = TYPES[database.kind]
    if database.kind == "postgres":
        database.execute("create type mood as enum ('sad', 'glad')", "create domain positive as int check (value > 0)")
    database.execute(
        f"create table t (id int, {', '.join(f'c{n} {kind}' for n, (kind, _, _) in enumerate(cases))})",
        f"insert into t values (1, {', '.join(value for _, value, _ in cases)})",
        "insert into t (id) values (2)",
    )
    project.options = {"timezone": "Asia/Kolkata"}
    project.define(config={"table": "t", "output_format": output_format, "column_delimiter": ";"}, keys=["id"])
    expected = [[(type(value), value) for _, _, value in cases], [(type(None), None)] * len(cases)]
    for command in (["run"], ["rebuild", "e"]):
        project.command(*command)
        assert [[(type(value), value) for value in row.values()][1:] for row in project.rows()] == expected
    assert project.run()["version"] is None


@only("postgres", "mysql")
def test_a_value_that_a_stored_type_cannot_hold_is_a_named_bad_row(project, database):
    odd = "infinity" if database.kind == "postgres" else "0000-00-00"
    database.execute("create table t (id int, day date)", "insert into t values (1, '2024-01-01'), (2, '2024-01-02')")
    project.define(config={"table": "t"}, keys=["id"])
    project.run()
    database.execute(f"update t set day = '{odd}' where id = 2")
    assert f"column day: `{odd}` does not fit the type date" in project.command("run", code=1).stderr
    project.define(config={"table": "t"}, keys=["id"], on_bad_row="quarantine")
    assert project.run()["rejected"] == 1
    project.command("rebuild", "e")
    assert (len(project.rows()), [row["value"] for row in project.rows("quarantine/e")]) == (2, [odd])
    project.define(config={"table": "t"}, read={"null_values": [odd]}, keys=["id"])
    assert project.run()["updated"] == 1


def discover_chinook(project, database, shared):
    script = (
        shared / f"data/chinook/Chinook_{'PostgreSql' if database.kind == 'postgres' else 'MySql'}.sql"
    ).read_text()
    connection = database.connect()
    cursor = connection.cursor()
    cursor.execute(re.sub(r"^(DROP DATABASE|CREATE DATABASE|USE|\\c) .*$", "", script, flags=re.MULTILINE).strip())
    while cursor.nextset():
        pass
    connection.commit()
    sources = json.dumps([{"name": "shop", **project.source}])
    (project.root / "headwater.yaml").write_text(f"name: test\nsources: {sources}\n")
    (project.root / "tables.yaml").write_text(project.command("discover", "shop").stdout)
    (project.root / "headwater.yaml").write_text(f"name: test\nsources: {sources}\ninclude: [tables.yaml]\n")


@only("postgres")
def test_chinook_is_modelled_and_its_totals_reconcile(project, database, shared):
    discover_chinook(project, database, shared)
    project.run()
    # A draft has a relationship to each earlier model whose key it holds.
    tables = [
        "artist",
        "album",
        "genre",
        "media_type",
        "track",
        "playlist",
        "playlist_track",
        "employee",
        "customer",
        "invoice",
        "invoice_line",
    ]
    for table in tables:
        draft = project.command("discover", table).stdout
        with (project.root / "tables.yaml").open("a") as file:
            file.write(draft)
    query = """select a.name as artist, c.country, count(*) as lines, sum(l.unit_price * l.quantity) as sales
        from {0}invoice_line l join {0}invoice i on i.invoice_{1} = l.invoice_{1}
        join {0}customer c on c.customer_{1} = i.customer_{1} join {0}track t on t.track_{1} = l.track_{1}
        join {0}album b on b.album_{1} = t.album_{1} join {0}artist a on a.artist_{1} = b.artist_{1} group by 1, 2"""

    def reconcile():
        models = json.loads(project.command("run", "--json").stdout)["models"]
        project.command("sql", query.format("core.", "key"), "-o", "totals.parquet")
        totals = pq.read_table(project.root / "totals.parquet").to_pylist()
        assert sorted(tuple(row.values()) for row in totals) == sorted(
            tuple(row.values()) for row in database.execute(query.format("", "id"))
        )
        for table in tables:
            assert len(project.rows(f"core/{table}")) == database.execute(f"select count(*) as n from {table}")[0]["n"]
        assert [rows for model in models for rows in model["unresolved"].values()] == [0] * 9
        return sum(row["sales"] for row in totals)

    assert reconcile() == Decimal("2328.60")
    database.execute(
        "delete from invoice_line where invoice_id = 1",
        "update customer set country = 'Sweden' where customer_id < 9",
        "update track set album_id = 1 where track_id % 50 = 0",
    )
    assert reconcile() == Decimal("2326.62")


@only("postgres", "mysql")
def test_chinook_is_discovered_and_mirrored(project, database, shared):
    discover_chinook(project, database, shared)

    def mirror():
        reports = json.loads(project.command("run", "--json").stdout)["entities"]
        for name in (report["name"] for report in reports):
            loaded, stored = project.rows(f"silver/{name}"), database.execute(f"select * from {name}")
            assert sorted(map(repr, loaded)) == sorted(map(repr, stored)), name
        return {report["name"]: report for report in reports}

    reports = mirror()
    assert (len(reports), sum(report["inserted"] for report in reports.values())) == (11, 15607)
    names = (
        ["track", "track_id", "playlist_track"]
        if database.kind == "postgres"
        else ["Track", "TrackId", "PlaylistTrack"]
    )
    track, key, listed = names
    gone = database.execute(f"select * from {listed} where {key} = 3")
    database.execute(
        f"update {track} set composer = null where {key} in (1, 3)", f"delete from {listed} where {key} = 3"
    )
    assert {name for name, report in mirror().items() if report["version"]} == {track, listed}
    feeds = [pa.table(project.table(f"silver/{name}").load_cdf(1).read_all()).to_pylist() for name in (track, listed)]
    assert sorted((row[key], row["_change_type"]) for row in feeds[0]) == [
        (n, f"update_{when}image") for n in (1, 3) for when in ("post", "pre")
    ]
    assert sorted(tuple(row.values())[:3] for row in feeds[1]) == sorted((*row.values(), "delete") for row in gone)


@only("postgres")
def test_parallel_connections_share_one_snapshot(project, database):
    database.execute(
        "create table t (id int primary key, balance int, pad text) with (fillfactor = 10)",
        "insert into t select n, 0, repeat('x', 100) from generate_series(1, 80000) n",
    )
    assert database.execute("select pg_relation_size('t') > 3 * 4096 * 8192 as divided") == [{"divided": True}]
    stop, writer = threading.Event(), database.connect()

    def transfer():
        while not stop.is_set():
            writer.execute("update t set balance = balance + case id when 1 then 1 else -1 end where id in (1, 45000)")
            writer.commit()

    thread = threading.Thread(target=transfer)
    thread.start()
    try:
        project.define(config={"table": "t", "connections": 3}, keys=["id"])
        project.run()
    finally:
        stop.set()
        thread.join()
    balances = project.table().to_pyarrow_table()["balance"].to_pylist()
    assert (len(balances), sum(balances)) == (80000, 0) and max(balances) > 0


@only("postgres")
def test_an_open_transaction_counts_before_its_first_write_and_without_privileges(project, database):
    reader = f"reader_{database.url.rsplit('_', 1)[1]}"
    database.execute("create table t (id int, seen timestamptz default now())", "insert into t values (1)")
    database.execute(f"create user {reader} password 'secret'", f"grant select on t to {reader}")
    late = database.connect()
    late.execute("select 1")
    database.execute("insert into t values (3)")
    url = re.sub("//.*@", f"//{reader}:secret@", database.url)
    project.define(config={"table": "t", "watermark": "seen", "url": url}, keys=["id"])
    project.run()
    late.execute("insert into t values (2)")
    late.commit()
    assert [project.run()[count] for count in ("inserted", "read")] == [1, 1]


@only("mysql")
def test_without_the_privilege_to_see_transactions_a_lookback_applies(project, database):
    name = database.url.rsplit("/", 1)[1]
    database.execute("create table t (id int)", "insert into t values (1), (5000)")
    database.execute(f"grant select on {name}.* to {name}@'%' identified by 'secret'")
    url = re.sub("//.*@", f"//{name}:secret@", database.url)
    project.define(config={"table": "t", "watermark": "id", "url": url}, keys=["id"])
    project.run()
    database.execute("insert into t values (4999)")
    report = project.run()
    assert (report["read"], report["inserted"]) == (2, 1)


@only("postgres", "mysql")
def test_views_functions_and_procedures(project, database):
    database.execute(
        "create view `Odd View` as select 1 as n".replace("`", '"' if database.kind == "postgres" else "`")
    )
    if database.kind == "postgres":
        database.execute("create function f(k int) returns table (n int) language sql as 'select k'")
        database.execute("create procedure p(inout n int default 3) language sql as 'select n'")
    else:
        database.execute("create procedure f(k int) select k as n", "create procedure p() select 3 as n")
    for table, expected in [("odd view", 1), ("f(2)", 2), ("p", 3)]:
        project.define(config={"table": table})
        project.run()
        assert project.rows() == [{"n": expected}]


@only("postgres", "mysql")
def test_tls_modes(project, database, request):
    _, authority = request.getfixturevalue(f"{database.kind}_server")
    query = {
        "postgres": "select ssl as encrypted from pg_stat_ssl where pid = pg_backend_pid()",
        "mysql": "select variable_value <> '' as encrypted from information_schema.session_status where variable_name = 'ssl_cipher'",
    }[database.kind]
    by_name = database.url.replace("127.0.0.1", "localhost")
    cases = [
        (database.url, False),
        (f"{database.url}?sslmode=require", True),
        (f"{by_name}?sslrootcert={authority}", True),
        # The MySQL driver checks the name in any case.
        (f"{database.url}?sslmode=verify-ca&sslrootcert={authority}", database.kind == "postgres" or None),
        (f"{database.url}?sslmode=verify-full&sslrootcert={authority}", None),
        (f"{by_name}?sslmode=verify-full", None),
    ]
    for url, encrypted in cases:
        project.define(config={"query": query, "url": url})
        done = project.command("run", code=1 if encrypted is None else 0)
        assert "certificate" in done.stderr if encrypted is None else project.rows() == [{"encrypted": encrypted}], url


@only("postgres")
def test_a_json_column_becomes_child_tables_that_can_be_rebuilt(project, database):
    database.execute(
        "create table t (id int, doc jsonb, raw bytea)", """insert into t values (1, '{"tags": [1, 2]}', 'a')"""
    )
    project.define(config={"table": "t"}, keys=["id"], normalization="lists", fields={"doc": {"type": "json"}})
    for command in (["run"], ["rebuild", "e"]):
        project.command(*command)
        assert project.rows() == [{"id": 1, "raw": b"a"}]
        assert [row["value"] for row in project.rows("silver/e__doc__tags")] == [1, 2]


@only("mysql")
def test_invisible_columns_and_zero_date_watermarks_are_read(project, database):
    database.execute("set sql_mode = ''", "create table t (id int invisible, seen datetime)")
    database.execute("insert into t (id, seen) values (1, '2020-01-01')")
    fields = {"seen": {"type": "string"}}
    project.define(config={"table": "t", "watermark": "seen"}, keys=["id"], fields=fields)
    project.run()
    database.execute("insert into t (id, seen) values (2, '0000-00-00')")
    project.run()
    assert sorted(row["id"] for row in project.rows()) == [1, 2]


@only("postgres")
def test_pinning_a_type_brings_back_a_quarantined_row_below_the_watermark(project, database):
    database.execute("create table t (id int, day date)", "insert into t values (1, '2020-01-01')")
    definition = {"config": {"table": "t", "watermark": "id"}, "keys": ["id"], "on_bad_row": "quarantine"}
    project.define(**definition)
    project.run()
    database.execute("insert into t values (2, 'infinity'), (3, '2020-01-01')")
    assert project.run()["rejected"] == 1
    project.define(**definition, fields={"day": {"type": "string"}})
    project.command("rebuild", "e")
    project.run()
    assert {row["id"]: row["day"] for row in project.rows()} == {1: "2020-01-01", 2: "infinity", 3: "2020-01-01"}


@only("postgres")
def test_a_servers_error_does_not_show_a_masked_value(project, database):
    database.execute("create table t (id int, email text)", "insert into t values (1, 'marker')")
    project.define(config={"table": "t", "columns": ["id", "email::int as email"]}, fields={"email": {"mask": "hash"}})
    assert "invalid input syntax" in project.command("run", code=1).stderr
    project.command("status")
    assert "marker" not in project.output


def test_sql_server_over_the_wire_of_its_stand_in(project):
    """The stand-in answers only statements that it knows to the letter, so this also pins the SQL."""

    def result(columns, *rows):
        return {"columns": [column.split() for column in columns.split(", ")], "rows": rows}

    def describing(sql):
        source = f"sys.dm_exec_describe_first_result_set(N'{sql}', NULL, 0)"
        return f"SELECT name, coalesce(system_type_name, user_type_name), error_message FROM {source} ORDER BY column_ordinal"

    table = "[dbo].[Order Lines]"
    select = f"SELECT [Id], [Name], CAST([Price] AS decimal(19,4)) AS [Price] FROM {table}"
    since = "([Id] >= 4000 OR [Id] IS NULL)"
    columns = [
        ["Id", "bigint", None],
        ["Name", "nvarchar(max)", None],
        ["Price", "money", None],
        ["Secret", "int", None],
    ]
    rows = "Id int, Name text, Price text"
    results = {
        "SELECT SCHEMA_NAME(schema_id), name, CASE WHEN type IN ('P', 'PC') THEN N'procedure' WHEN type IN ('U', 'V') THEN N'table'"
        " ELSE N'function' END FROM sys.objects WHERE type IN ('U', 'V', 'P', 'PC', 'IF', 'TF', 'FT')"
        " AND lower(name) = lower(N'order lines')": result("a text, b text, c text", ["dbo", "Order Lines", "table"]),
        describing(f"SELECT * FROM {table}"): result("a text, b text, c text", *columns),
        describing(select): result("a text, b text, c text", *columns[:3]),
        f"SELECT TOP 1 [Id] FROM {table} WHERE [Id] IS NOT NULL": result("a int", [1]),
        f"SELECT MAX([Id]) FROM {table}": result("a int", [5000]),
        select: result(rows, [1, "Åsa 😀", "19.9900"], [5000, None, None]),
        f"{select} WHERE {since}": result(rows, [4999, "late", "1.0000"], [5000, None, None]),
    }
    manifest = Path(__file__).with_name("sqlserver-stand-in") / "Cargo.toml"
    command = ["cargo", "run", "--quiet", "--locked", "--manifest-path", manifest]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        try:
            json.dump(results, server.stdin)
            server.stdin.close()
            project.source = {
                "type": "sqlserver",
                "config": {"url": f"sqlserver://sa:secret@127.0.0.1:{int(server.stdout.readline())}/shop"},
            }
            project.define(config={"table": "DBO.[order lines]", "watermark": "id"}, keys=["id"], exclude=["secret"])
            assert [project.run()["inserted"] for _ in range(2)] == [2, 1]
            project.define(config={"query": "UPDATE t SET a = 1"})
            assert "gives no result set" in project.command("run", code=2).stderr
        finally:
            server.kill()
    assert min(project.rows(), key=lambda row: row["Id"]) == {"Id": 1, "Name": "Åsa 😀", "Price": Decimal("19.9900")}
