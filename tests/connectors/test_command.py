"""The `command` source, with programs of our own and a Singer tap from PyPI."""

import json
import os
import sys

import psycopg
import pytest

from bench import servers
from tests.connectors.conftest import column, failure
from tests.durability.conftest import start


def define(project, program, config=None, **settings):
    project.source = {"type": "command", "config": {"command": [sys.executable, "-c", program]}}
    project.define(config=config, **settings)


def test_no_shell_reads_the_arguments_and_the_key_is_withheld(project):
    program = "import json, os, sys; print(json.dumps({'all': sys.argv[1], 'config': open(sys.argv[3]).read(), 'key': 'HEADWATER_KEY' in os.environ}))"
    project.source = {"type": "command", "config": {"command": [sys.executable, "-c", program, "$(touch x); *"]}}
    project.define(config={"properties": {"port": 5, "day": "[__SCHEDULEDTIME_AS_DATE__]"}})
    start(project, "run", "--at", "2026-08-13", HEADWATER_KEY="set").communicate()
    assert project.rows() == [{"all": "$(touch x); *", "config": '{"port":5,"day":"2026-08-13"}', "key": False}]


SCHEMA = {"type": "SCHEMA", "stream": "a", "schema": {}}
FAULTS = {
    "failed with exit status: 3": ("print('{\"id\": 9}'); exit(3)", {}, 1),
    "did not end in time": ("import time; print('{\"id\": 9}', flush=True); time.sleep(60)", {"timeout_seconds": 1}, 1),
    "line 2: invalid JSON": ("print('{\"id\": 9}'); print('done')", {}, 1),
    "line 2 of the tap's output": (f"print({json.dumps(SCHEMA)!r}); print('done')", {}, 1),
    "line 1 of the tap's output": (f"print('Starting'); print({json.dumps(SCHEMA)!r})", {}, 1),
    "several streams": (f"print({json.dumps(SCHEMA)!r}); print({json.dumps(SCHEMA | {'stream': 'b'})!r})", {}, 2),
    "did you mean `a`": (f"print({json.dumps(SCHEMA)!r})", {"stream": "aa"}, 2),
    "write it as a list": ("", {"command": "python export.py"}, 1),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_program_that_fails_loads_nothing(project, message):
    program, config, code = FAULTS[message]
    define(project, program, config)
    assert message in failure(project, code=code)
    assert not list(project.root.glob("lake/bronze/e/*"))


TAP = """
import json, sys
since = json.load(open(sys.argv[2]))["last"] if "--state" in sys.argv else 0
for n in range(since, since + 3):
    print(json.dumps({"type": "RECORD", "stream": "a", "record": {"n": n, "id": n % 2}}))
print(json.dumps({"type": "STATE", "value": {"last": since + 2}}), flush=True)
sys.exit(open("ending").read() or 0)
"""


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, [0, 1, 2, 3, 4]), ({"keys": ["id"]}, [3, 4]), ({"silver_type": "replace"}, [0, 1, 2])],
)
def test_state_is_kept_with_its_batch(project, settings, expected):
    define(project, TAP, **settings)
    for ending, arguments in [("", []), ("failed", []), ("", ["--dry-run"]), ("", [])]:
        (project.root / "ending").write_text(ending)
        project.command("run", *arguments, code=int(bool(ending)))
    assert column(project, "n") == expected
    project.command("rebuild", "e")
    assert column(project, "n") == expected


def test_the_state_of_a_private_entity_is_stored_encrypted(project):
    program = """
import json, sys
print('{"type": "state", "value": null}')
print(json.dumps({"type": "record", "stream": "a", "record": {"mail": "anna@x.se", "resumed": "--state" in sys.argv and "anna" in open(sys.argv[2]).read()}}))
print('{"type": "STATE", "value": {"last": "anna@x.se"}}')
"""
    define(project, program, silver_type="append")
    project.run()
    define(project, program, silver_type="append", fields={"mail": {"mask": "hash"}})
    project.command("rebuild", "e", "--purge")
    project.run()
    assert column(project, "resumed") == [False, True]
    assert not [path for path in project.root.glob("lake/**/*") if path.is_file() and b"anna@" in path.read_bytes()]


def test_a_real_tap(project):
    with servers.postgres() as (url, _), psycopg.connect(f"{url}/postgres", autocommit=True) as db:
        db.execute(
            "create table items (id int primary key, price numeric(12, 2), changed int); create table other (id int)"
        )
        db.execute(
            "insert into items select n, n * 1.25, n from generate_series(1, 50) n; insert into other values (1)"
        )
        properties = {"sqlalchemy_url": f"{url}/postgres", "filter_schemas": ["public"]}
        (project.root / "tap.json").write_text(json.dumps(properties))
        tap = os.environ["HEADWATER_TEST_TAP"]
        catalog = json.loads(os.popen(f"{tap} --config {project.root}/tap.json --discover").read())
        for stream in catalog["streams"]:
            stream["metadata"][-1]["metadata"]["selected"] = True
            if stream["tap_stream_id"] == "public-items":
                stream |= {"replication_method": "INCREMENTAL", "replication_key": "changed"}
        (project.root / "catalog.json").write_text(json.dumps(catalog))
        project.source = {
            "type": "command",
            "config": {"command": [tap, "--catalog", "catalog.json"], "properties": properties},
        }
        project.define(config={"stream": "public-items"}, keys=["id"])
        assert project.run()["inserted"] == 50

        db.execute("update items set price = 0.5, changed = 51 where id = 1; insert into items values (51, 1, 52)")
        report = project.run()
        assert [report[key] for key in ("read", "inserted", "updated", "deleted")] == [3, 1, 1, 0]
        db.execute("delete from items where id = 2")
        assert project.run("--full")["deleted"] == 1
        assert sum(column(project, "price")) == db.execute("select sum(price) from items").fetchone()[0]
    assert servers.PASSWORD not in project.output
