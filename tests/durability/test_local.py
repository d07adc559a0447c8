"""What may befall a run on one machine."""

import os
import signal
import subprocess
import tarfile
import time
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tests.durability.conftest import deliver, start, totals


def data_files(project):
    return sorted(path for path in project.root.glob("lake/**/*") if path.is_file() and "system" not in path.parts)


def start_long_run(project):
    """Gives a run that has begun to read a large file, and what the lake held before."""
    project.define(keys=["id"])
    deliver(project, 1)
    project.run()
    before = data_files(project)
    deliver(project, 1, rows=3_000_000)
    run = start(project, "run")
    while not any(path not in before for path in project.root.glob("lake/raw/**/*.csv")):
        assert run.poll() is None
    return run, before


def test_ctrl_c_stops_a_run_promptly_and_leaves_nothing(project):
    run, before = start_long_run(project)
    run.send_signal(signal.SIGINT)
    sent = time.monotonic()
    assert run.wait() == 130
    # After three seconds it would have given up without clearing anything away.
    assert data_files(project) == before, time.monotonic() - sent
    assert "interrupted" in run.stderr.read()


@pytest.mark.parametrize(
    "change", [lambda file: file.truncate(20_000_000), lambda file: file.write(b"id,value\n9,9\n")]
)
def test_a_file_that_changes_while_it_is_read_is_not_loaded(project, change):
    run, _ = start_long_run(project)
    run.send_signal(signal.SIGSTOP)
    with project.staged("all.csv").open("r+b") as file:
        change(file)
    run.send_signal(signal.SIGCONT)
    assert run.wait() == 1
    assert "changed while" in run.stderr.read()
    assert len(project.rows()) == len(project.rows("bronze/e")) == 200


def test_a_read_only_lake_is_named_and_can_be_queried(project):
    deliver(project, 1)
    project.run()
    before = totals(project)
    deliver(project, 2)
    subprocess.run(["chmod", "-R", "a-w", project.root / "lake"], check=True)
    without_privilege = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    run = start(project, "run", before=without_privilege)
    assert run.wait() == 1
    assert f"cannot write to the lake at {project.root}/lake: Permission denied" in run.stderr.read()
    assert start(project, "sql", "from e", before=without_privilege).wait() == 0
    assert totals(project) == before


def test_the_key_index_follows_another_writer(project):
    project.define(keys=["id"])
    deliver(project, 1)
    project.run()
    project.table().update({"value": "100"}, predicate="id <= 3")
    project.table().delete("id = 10")
    write_deltalake(project.table(), pa.table({"id": [999], "value": [0]}), mode="append")
    project.table().optimize.compact()
    report = project.run()
    assert [report[count] for count in ("inserted", "updated", "deleted")] == [1, 3, 1]
    assert sorted((row["id"], row["value"]) for row in project.rows()) == [(n, n % 7) for n in range(1, 201)]


def test_a_lake_of_format_1_opens_whole_and_is_carried_on(project):
    with tarfile.open(Path(__file__).with_name("format-1.tar.gz")) as frozen:
        frozen.extractall(project.root, filter="data")

    def rows(query):
        return project.command("sql", "--format", "csv", query).stdout.splitlines()[1:]

    assert "verified" in project.command("maintain", "--verify").stdout
    assert "nothing to do" in project.command("run", "--at", "2026-01-02").stdout
    history = "select id, city, __valid_to is null as open from core.person_history order by id, __valid_from"
    assert rows(history) == ["1,Oslo,false", "1,Rome,true", "2,Lima,false", "3,Pune,true"]
    project.staged("people.jsonl").write_text(
        '{"id": 1, "mail": "a@example.com", "city": "Rome", "tags": ["x"], "born": "1990-01-31", "paid": 1.5}\n'
        '{"id": 3, "mail": "c@example.com", "city": "Kobe", "tags": [], "born": null, "paid": 3}\n'
    )
    report = project.run("--at", "2026-01-03")
    assert [report[count] for count in ("inserted", "updated", "deleted")] == [0, 1, 0]
    expected = ["1,Oslo,false", "1,Rome,true", "2,Lima,false", "3,Pune,false", "3,Kobe,true"]
    assert rows(history) == expected
    assert rows("select count(*) from gold.cities") == ["6"]
    project.command("rebuild", "e")
    assert rows(history) == expected
    assert rows("select count(distinct mail), count(*) from bronze.e") == ["3,6"]
