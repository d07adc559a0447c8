"""What every database source must do."""

import contextlib
import json
import socket
import threading
from datetime import datetime
from decimal import Decimal
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bench.servers import PASSWORD
from tests.databases.conftest import only

SERVERS = ("postgres", "mysql", "oracle", "sqlserver")


def create(database, *rows):
    """The table `t`, with rows of (id, mark, label)."""
    columns = "id numeric(9) primary key, mark numeric(9), label varchar(200), secret varchar(20)"
    database.execute(f"create table t ({columns})", *(insert(*row) for row in rows))


def insert(key, mark, label="a"):
    return f"insert into t values ({key}, {'null' if mark is None else mark}, '{label}', 'hidden-{key}')"


def values(project, *columns, table="silver/e"):
    rows = [{name.lower(): value for name, value in row.items()} for row in project.rows(table)]
    found = [tuple(row[column] for column in columns) if len(columns) > 1 else row[columns[0]] for row in rows]
    return sorted(found, key=str)


def counts(report):
    return report["inserted"], report["updated"], report["deleted"]


def extracts(project, pattern="*.parquet"):
    return sorted((project.root / "lake/raw").rglob(pattern))


def test_a_table_is_mirrored_and_the_feed_holds_exactly_its_changes(project, database):
    create(database, (1, 1), (2, 1), (3, None, " it''s å "))
    project.define(config={"table": "T", "service": "erp"}, keys=["id"])
    assert counts(project.run("--at", "2026-01-01")) == (3, 0, 0)
    database.execute("update t set label = 'b' where id = 1", "delete from t where id = 2", insert(4, 1))
    assert counts(project.run()) == (1, 1, 1)
    assert values(project, "id", "label") == [(1, "b"), (3, " it's å "), (4, "a")]
    assert project.table().load_cdf(starting_version=1).read_all().num_rows == 4

    first = pq.read_table(extracts(project)[0]).to_pylist()[0]
    assert list(first)[4:] == ["__service", "__scheduledAt", "__exportedAt", "__checksum"]
    assert (first["__service"], first["__scheduledAt"].isoformat()) == ("erp", "2026-01-01T00:00:00+00:00")
    assert len(set(values(project, "__checksum", table="bronze/e"))) == 5
    assert list(project.root.glob("lake/landing/*")) == []


def test_common_types_arrive_exactly(project, database):
    database.execute(
        f"create table t (id numeric(9), rate numeric(12,6), seen {database.timestamp_type})",
        f"insert into t values (1, 0.01233, {database.time('2024-02-29 13:45:00.123456')})",
        "insert into t values (2, null, null)",
    )
    project.define(config={"table": "t"})
    project.run()
    assert values(project, "rate", "seen") == [
        (Decimal("0.012330"), datetime(2024, 2, 29, 13, 45, 0, 123456)),
        (None, None),
    ]


def test_columns_where_and_query_choose_what_is_read(project, database):
    create(database, (1, 5), (2, 6), (3, 7))
    config = {"table": "t", "columns": ["ID", "mark * 2 as twice"], "where": "WHERE id = 1 or id = 2 -- two rows"}
    project.define(config=config)
    project.run()
    assert values(project, "id", "twice") == [(1, 10), (2, 12)]
    project.define(config={"query": "select id, mark * 2 as twice from t where id <> 1;"})
    assert counts(project.run()) == (1, 0, 1)


@only("postgres", "mysql", "sqlite")
def test_excluded_columns_never_leave_the_database(project, database):
    # Reading the column fails, so the run passes only if the database is never asked for it.
    create(database, (1, 1), (2, 2))
    trap = "abs(-9223372036854775807 - id)" if database.kind == "sqlite" else "(select id from t)"
    database.execute(f"create view trapped as select id, {trap} as secret from t")
    project.define(config={"table": "trapped"})
    assert "the read failed" in project.command("run", code=1).stderr
    for config in (
        {"table": "trapped"},
        {"table": "trapped", "columns": ["*", "id + 1 as n"]},
        {"query": "select * from trapped"},
    ):
        project.define(config=config, exclude=["SECRET"])
        assert not any("exclude" in warning["message"] for warning in project.run()["warnings"])
        assert values(project, "id") == [1, 2]


@pytest.mark.parametrize(
    "config",
    [{"table": "t"}, {"query": "select * from t"}, {"query": "select * from t where t.mark > [__WATERMARK__]"}],
)
def test_ties_and_nulls_lose_no_row(project, database, config):
    create(database, (1, 100), (2, 5000))
    project.define(config={**config, "watermark": "mark"}, keys=["id"])
    project.run()
    database.execute(insert(3, 5000), insert(4, None), "update t set mark = 9000, label = 'b' where id = 2")
    report = project.run()
    assert (report["read"], *counts(report)) == (3, 2, 1, 0)
    report = project.run()
    assert (report["read"], *counts(report)) == (2, 0, 0, 0)
    assert values(project, "id", "label") == [(1, "a"), (2, "b"), (3, "a"), (4, "a")]
    assert json.loads(project.command("status", "--json").stdout)["entities"][0]["watermark"] == "9000"


@only(*SERVERS)
def test_a_transaction_that_commits_late_loses_no_row(project, database):
    create(database, (1, 1))
    project.define(config={"table": "t", "watermark": "mark"}, keys=["id"])
    project.run()
    # Where open transactions can be seen, no overlap is wide enough to pass by luck.
    gap = 10**6 if database.kind in ("postgres", "mysql") else 1
    late = database.connect()
    late.cursor().execute(insert(2, 10))
    database.execute(insert(3, 10 + gap))
    for _ in range(2):
        project.run()
    assert values(project, "id") == [1, 3]
    late.commit()
    assert counts(project.run()) == (1, 0, 0)
    assert project.run()["read"] == (1 if gap > 1 else 3)


def test_a_time_watermark_ignores_values_in_the_future(project, database):
    def row(key, time):
        return f"insert into t values ({key}, {database.time(time)})"

    database.execute(f"create table t (id numeric(9), seen {database.timestamp_type})")
    database.execute(row(1, "2020-01-01 00:00:00"), row(2, "2021-01-01 10:00:00.5"), row(3, "2999-01-01 00:00:00"))
    project.define(config={"table": "t", "watermark": "seen"}, keys=["id"])
    project.run()
    database.execute(row(4, "2021-01-01 10:00:00.5"), row(5, "2022-01-01 00:00:00"))
    report = project.run()
    assert (report["read"], report["inserted"]) == (4, 2)


def test_without_keys_rows_read_again_are_not_doubled_and_full_reconciles(project, database):
    database.execute("create table t (mark numeric(9), label varchar(9))", *["insert into t values (1, 'a')"] * 2)
    project.define(config={"table": "t", "watermark": "mark"})
    project.run()
    database.execute("insert into t values (1, 'a')", "insert into t values (5000, 'b')")
    assert [project.run()["inserted"] for _ in range(2)] == [2, 0]
    database.execute("delete from t where mark = 5000")
    assert counts(project.run()) == (0, 0, 0)
    assert counts(project.run("--full")) == (0, 0, 1)
    project.command("rebuild", "e")
    assert values(project, "label") == ["a"] * 3


def test_a_failed_batch_or_a_trial_moves_no_watermark_and_deletes_nothing(project, database):
    create(database, (1, 1), (2, 2), (3, 3))
    config = {"table": "t", "watermark": "mark", "lookback": 0}
    project.define(config={**config, "stop_at_row": 2}, keys=["id"])
    assert project.run()["read"] == 2
    project.define(config=config, keys=["id"], fields={"label": {"required": True}})
    assert project.run()["read"] == 3
    database.execute("insert into t (id, mark) values (4, 4)", insert(5, 5))
    assert "a required value is missing" in project.command("run", code=1).stderr
    project.define(config=config, keys=["id"])
    assert counts(project.run()) == (2, 0, 0)
    project.define(config={"table": "t", "stop_at_row": 1}, keys=["id"])
    assert counts(project.run()) == (0, 0, 0)


def test_a_changed_condition_or_a_new_column_reads_everything_again(project, database):
    create(database, (1, 1), (2, 5000))
    project.define(config={"table": "t", "watermark": "mark", "where": "id > 1"}, keys=["id"])
    project.run()
    project.define(config={"table": "t", "watermark": "mark"}, keys=["id"])
    assert counts(project.run()) == (1, 0, 0)
    database.execute("alter table t add added varchar(5)", "update t set added = 'x'")
    assert counts(project.run()) == (0, 2, 0)


def test_an_emptied_table_is_guarded_but_an_empty_one_loads(project, database):
    create(database)
    project.define(config={"table": "t"}, keys=["id"])
    assert project.run()["version"] == 0
    database.execute(*(insert(key, 1) for key in range(53)))
    project.run()
    database.execute("delete from t")
    assert "would delete all 53 rows" in project.command("run", code=1).stderr
    project.command("rebuild", "e")
    assert len(project.rows()) == 53


def test_a_window_of_time_tokens_never_deletes(project, database):
    database.execute(f"create table t (id numeric(9), seen {database.timestamp_type})")
    database.execute(
        *(f"insert into t values ({day}, {database.time(f'2026-01-0{day} 12:00:00')})" for day in (1, 2, 4))
    )
    window = f"seen >= {database.time('[__LASTEXECUTION__]')} and seen < {database.time('[__SCHEDULEDTIME__]')}"
    project.define(config={"table": "t", "where": window}, keys=["id"])
    assert [project.run("--at", f"2026-01-0{day}")["read"] for day in (2, 3, 4, 5)] == [1, 1, 0, 1]
    assert values(project, "id") == [1, 2, 4]


def test_discover_prints_entities_that_can_be_appended(project, database):
    create(database, (1, 1))
    database.execute(
        f"create table other (a numeric(9), b numeric(9), updated_at {database.timestamp_type}, primary key (b, a))"
    )
    source = json.dumps([{"name": "in", **project.source}])
    (project.root / "headwater.yaml").write_text(f"name: test\nsources: {source}\nentities: []")
    document = project.command("discover", "in").stdout
    assert "# watermark: updated_at" in document.lower()
    assert "keys: [b, a]" in document.lower()
    with (project.root / "headwater.yaml").open("a") as file:
        file.write(document)
    project.command("run", "--only", "t", "other")
    assert project.command("sql", "--format", "csv", "select id from silver.t").stdout.lower() == "id\n1\n"
    assert "new entities: 0" in project.command("discover", "in").stderr


def relay(listener, target, limit):
    """Passes one connection on, and cuts it once the server has sent `limit` bytes."""

    def pump(source, sink, left):
        with contextlib.suppress(OSError):
            while left > 0 and (data := source.recv(min(left, 65536))):
                sink.sendall(data)
                left -= len(data)
            sink.shutdown(socket.SHUT_RDWR)

    with listener.accept()[0] as client, socket.create_connection(target) as server:
        threading.Thread(target=pump, args=(client, server, limit), daemon=True).start()
        pump(server, client, limit)


@only(*SERVERS)
def test_a_dropped_connection_fails_the_batch(project, database):
    create(database, *((key, 1, "x" * 200) for key in range(50)))
    query = "select a.id * 100 + b.id as id, a.label, b.label as other from t a, t b"
    project.define(config={"query": query}, keys=["id"], max_delete_percent=100)
    assert project.run()["inserted"] == 2500
    url = urlsplit(database.url)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, args=(listener, (url.hostname, url.port), 300_000), daemon=True).start()
        through = database.url.replace(f"{url.hostname}:{url.port}", f"127.0.0.1:{listener.getsockname()[1]}")
        project.define(config={"query": query, "url": through}, keys=["id"], max_delete_percent=100)
        assert "the read failed" in project.command("run", code=1).stderr
    assert (len(project.rows()), len(project.rows("bronze/e")), len(extracts(project))) == (2500, 2500, 1)


@only(*SERVERS)
def test_passwords_appear_nowhere(project, database):
    create(database, (1, 1))
    project.define(config={"table": "t"})
    project.run()
    password = urlsplit(database.url).password
    wrong = database.url.replace(password, f"{PASSWORD}-wrong")
    for url, code in [(wrong, 1), (wrong.replace("-wrong", "/#"), 2), (f"{database.url}?sslmod=x", 2)]:
        project.define(config={"table": "t", "url": url})
        project.command("run", "--json", code=code)
    project.define(config={"table": "missing"})
    project.command("run", code=1)
    project.command("status")
    stored = b"".join(path.read_bytes() for path in (project.root / "lake").rglob("*") if path.is_file())
    assert not any(
        secret in text for secret in (password, PASSWORD) for text in (project.output, stored.decode("latin-1"))
    )


def test_a_changed_substitution_is_never_applied_on_top_of_the_old_one(project, database):
    create(database, (1, 1), (2, 5000))
    for factor in (2, 3):
        substitutions = [{"column": "mark", "replace": f"value * {factor}"}]
        project.define(config={"table": "t", "watermark": "mark"}, keys=["id"], substitutions=substitutions)
        project.run()
        assert values(project, "id", "mark") == [(1, factor), (2, 5000 * factor)]
    assert "--restart" in project.command("rebuild", "e", code=None).stderr
    project.command("rebuild", "e", "--restart")
    assert counts(project.run()) == (2, 0, 0)
    project.command("rebuild", "e")
    assert values(project, "id", "mark") == [(1, 3), (2, 15000)]


def test_an_append_with_keys_does_not_read_old_rows_again_in_another_form(project, database):
    create(database, (1, 1), (2, 5000))
    definition = {"config": {"table": "t", "watermark": "mark"}, "keys": ["id"], "silver_type": "append"}
    project.define(**definition)
    project.run()
    project.define(**definition, substitutions=[{"column": "label", "replace": "upper(value)"}])
    project.run()
    assert values(project, "id").count(1) == 1


def test_a_source_that_falls_below_its_watermark_is_pointed_out(project, database):
    create(database, (1, 5000))
    project.define(config={"table": "t", "watermark": "mark"}, keys=["id"])
    assert "--full" not in project.command("run").stderr + project.command("run").stderr
    database.execute("delete from t", insert(2, 1))
    assert "--full" in project.command("run").stderr


def test_extracts_are_masked_before_they_land_and_not_again_by_a_rebuild(project, database):
    create(database, (1, 1))
    settings = {
        "fields": {"secret": {"mask": "hash"}},
        "substitutions": [{"column": "label", "replace": "value || '!'"}],
    }
    project.define(config={"table": "t"}, keys=["id"], **settings)
    project.run()
    before = project.rows()
    assert "hidden" not in str(pa.concat_tables(map(pq.read_table, extracts(project))).to_pylist())
    project.command("rebuild", "e")
    assert project.rows() == before
    assert counts(project.run()) == (0, 0, 0)
