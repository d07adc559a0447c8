import json
import os
import signal
import socket
import subprocess
import threading
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.pipelines.test_quicketl import derive, op

ENDLESS = [op("sql", query="select max(md5(a.n || '' || b.n || c.n)) as most from input a, input b, input c")]
on_spark = pytest.mark.parametrize("engine", ["spark"], indirect=True)


def test_the_example_project(project, engine):
    (project.root / "headwater.yaml").unlink()
    project.command("init")
    project.run()
    expected = project.rows("gold/revenue")
    for arguments in (["--dry-run"], []):
        report = json.loads(project.command("run", "--json", "--engine", engine, *arguments).stdout)
        assert report["pipelines"][0]["metadata"]["engine"] == engine
    assert project.rows("gold/revenue") == expected and project.table("gold/revenue").version() == 1
    assert not [path for path in (project.root / "lake/landing").rglob("*") if path.is_file()]


def test_silver_is_read_in_place_through_schema_changes(project, engine):
    source, sink = {"type": "table", "table": "silver.e"}, {"type": "table", "table": "gold.g"}
    project.options = {
        "pipelines": [
            {"name": "p", "engine": engine, "source": source, "transforms": derive(twice="n * 2"), "sink": sink}
        ]
    }
    project.define(keys=["id"], silver_type="upsert")
    for name, text in [
        ("a", "id,n,Day\n1,1,2024-01-02\n2,2,\n"),
        ("b", "id,n,Day,new\n3,2.5,2024-01-02T03:04:05Z,x\n"),
        ("c", "id,n,empty\n4,4,\n"),
    ]:
        project.staged(f"{name}.csv").write_text(text)
        project.run()
        expected = [row | {"twice": row["n"] * 2} for row in project.rows()]
        assert sorted(project.rows("gold/g"), key=str) == sorted(expected, key=str)


def test_a_large_sort_keeps_its_order(folder, engine):
    numbers = [number * 7919 % 300_007 for number in range(300_000)]
    pq.write_table(pa.table({"n": numbers}), folder.root / "in.parquet")
    folder.run(
        "in.parquet",
        "out.parquet",
        "--engine",
        engine,
        transforms=[op("sql", query="select n from input order by n desc")],
    )
    assert folder.output()["n"].to_pylist() == sorted(numbers, reverse=True)


def start_endless(folder, engine):
    pq.write_table(pa.table({"n": range(5000)}), folder.root / "in.parquet")
    source, sink = ({"type": "file", "path": path} for path in ("in.parquet", "out.csv"))
    folder.write("p.yml", {"name": "p", "engine": engine, "source": source, "transforms": ENDLESS, "sink": sink})
    run = subprocess.Popen(
        [os.environ["HEADWATER_BINARY"], "run", "p.yml"], cwd=folder.root, stderr=subprocess.PIPE, text=True
    )
    time.sleep(5)
    return run


def assert_is_free(folder, engine):
    """The job would keep every executor for hours."""
    assert not (folder.root / "out.csv").exists()
    folder.write("in.csv", "n\n1\n")
    folder.run("in.csv", "small.csv", "--engine", engine)


def test_ctrl_c_cancels_the_job(folder, engine):
    run = start_endless(folder, engine)
    run.send_signal(signal.SIGINT)
    assert "interrupted" in run.communicate()[1] and run.returncode == 130
    assert_is_free(folder, engine)


@on_spark
def test_a_lost_connection_commits_nothing(folder, engine, spark, monkeypatch):
    port = spark.split(":")[2].split("/")[0]
    with socket.create_server(("127.0.0.1", 0)) as relay, monkeypatch.context() as patch:
        ends = []

        def pass_on(source, target):
            while chunk := source.recv(1 << 16):
                target.sendall(chunk)

        def connect():
            ends.extend([relay.accept()[0], socket.create_connection(("127.0.0.1", int(port)))])
            for pair in (ends, ends[::-1]):
                threading.Thread(target=pass_on, args=pair, daemon=True).start()

        threading.Thread(target=connect, daemon=True).start()
        patch.setenv("SPARK_REMOTE", spark.replace(port, str(relay.getsockname()[1])))
        run = start_endless(folder, engine)
        for end in ends:
            end.shutdown(socket.SHUT_RDWR)
    assert "no answer from Spark" in run.communicate()[1] and run.returncode == 1
    assert_is_free(folder, engine)


@on_spark
def test_a_wrong_token_is_refused_and_not_shown(folder, engine, spark):
    folder.write("in.csv", "n\n1\n")
    folder.environment = {"SPARK_REMOTE": f"{spark}-wrong"}
    error = folder.run("in.csv", "out.csv", "--engine", engine, code=1)["error"]
    assert "token" in error and "-wrong" not in error


def test_an_absent_engine_is_stood_in_for_unless_it_is_demanded(folder):
    folder.write("in.csv", "n\n1\n")
    for name in ("duckdb", "polars", "pandas"):
        assert folder.run("in.csv", engine=name)["metadata"]["requested_engine"] == name
        assert name in folder.command("run", "p.yml", "--engine", name, code=2).stderr
    assert "SPARK_REMOTE" in folder.command("validate", "p.yml", "--engine", "spark", code=2).stderr
    assert "duckdb v" not in folder.command("info").stdout
    folder.environment = {"HEADWATER_DUCKDB": os.environ["HEADWATER_TEST_DUCKDB"]}
    assert "duckdb v1" in folder.command("info").stdout
