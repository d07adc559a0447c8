"""Batches, acknowledgements and leases."""

import itertools
import json
import os
import signal
import time

import pytest

from tests.conftest import STRIDE
from tests.connectors.conftest import QUEUES, column, failure, on, raw_names
from tests.durability.conftest import start


def events(ids, **more):
    return [{"id": n, "text": "x" * 30, **more} for n in ids]


@on(*QUEUES, "sqs_fifo")
def test_a_run_drains_within_its_bounds(project, system):
    assert project.run()["reason"] == "the queue is empty"
    assert not list(project.root.glob("lake/raw/*")) + list(project.root.glob("lake/bronze/*"))
    system.deliver(events(range(100, 140)))
    system.define({"max_batch_bytes": 500, "max_batches_per_run": 2, "suffix": "[__SCHEDULEDTIME_AS_DATECOMPACT__]"})
    assert (project.run("--at", "2026-08-13")["read"], system.waiting()) == (20, 20)
    assert raw_names(project) == ["e_20260813_batch000001.txt", "e_20260813_batch000002.txt"]
    system.define()
    project.run()
    assert (column(project), system.waiting()) == (list(range(100, 140)), 0)


@on(*QUEUES)
def test_a_malformed_message_is_kept_with_its_body(project, system):
    malformed = ['not\n"json"', "[1, 2]", "{}", '{"id": 1} {"id": 2}', '{"a":' * 200 + "1" + "}" * 200]
    system.send(malformed[:1])
    assert project.run()["rejected"] == 1
    system.send([*malformed[1:], '{\r\n "id": 1\n}'])
    assert (project.run()["rejected"], column(project), system.waiting()) == (4, [1], 0)
    project.command("rebuild", "e")
    kept = [json.loads(record) for record in column(project, "record", "quarantine/e")]
    assert sorted(record["__rawBody"] for record in kept) == sorted(malformed)
    assert all(record["__parseError"] for record in kept)
    assert sum(path.read_text().count("__parseError") for path in project.root.glob("lake/raw/**/*.txt")) == 5


@on(*QUEUES, "sqs_fifo")
def test_the_last_message_of_a_key_wins(project, system):
    system.define(keys=["id"])
    system.deliver([{"id": n % 2, "n": n} for n in range(24)])
    project.run()
    assert column(project, "n") == [22, 23]
    project.command("rebuild", "e")
    assert column(project, "n") == [22, 23]


@on(*QUEUES)
def test_a_batch_that_fails_leaves_its_messages_in_order(project, system):
    system.define({"max_batch_bytes": 200}, on_bad_row="fail")
    system.deliver(events([0]))
    system.send(["broken"])
    system.deliver(events(range(1, 12)))
    assert "invalid JSON" in failure(project)
    assert system.waiting() == 13
    system.define()
    project.run()
    assert [row["id"] for row in project.rows()] == list(range(12))


@on(*QUEUES)
def test_a_kill_at_any_point_loses_and_doubles_nothing(project, system):
    """Known failures: messages are deleted before they are delivered, and a failed state write duplicates."""
    system.define({"max_batch_bytes": 100})
    # A lease of SQS takes seconds to end, so only some points are tried.
    for rounds, point in enumerate(itertools.count(1, STRIDE * (3 if system.source["type"] == "sqs" else 1)), 1):
        system.deliver(events(range(rounds * 4 - 4, rounds * 4)))
        killed = start(project, "run", HEADWATER_FAIL=f"kill:{point}")
        killed.communicate()
        system.expire()
        project.run()
        assert (column(project), system.waiting()) == (list(range(rounds * 4)), 0), point
        if killed.returncode == 0:
            break
    assert point > 20


@on("sqs", "service_bus")
def test_leases_are_renewed_while_a_batch_loads(project, system):
    """The load waits on a pipe in silver's log, for longer than a lease."""
    system.deliver(events([0]))
    project.run()
    system.deliver(events(range(1, 6)))
    log = project.root / "lake/silver/e/_delta_log/_last_checkpoint"
    os.mkfifo(log)
    running = start(project, "run")
    time.sleep(8 if system.source["type"] == "sqs" else 5)
    assert running.poll() is None
    held = (
        system.counts()[1]
        if system.source["type"] == "sqs"
        else sum(each["until"] > time.time() for each in system.messages.values())
    )
    running.send_signal(signal.SIGKILL)
    running.communicate()
    assert held == 5


@on("redis_list")
@pytest.mark.parametrize("end", ["left", "right"])
def test_either_end_of_a_list_and_many_messages(project, system, end):
    """Known failure: batches overwrite one output file."""
    (system.client.rpush if end == "left" else system.client.lpush)(
        "events", *(f'{{"id": {n % 7}, "n": {n}}}' for n in range(70_000))
    )
    system.define({"read_from": end, "max_batch_bytes": 500_000}, keys=["id"])
    assert project.run("--dry-run")["read"] == project.run()["read"] == 70_000
    assert (column(project, "n"), len(project.rows("bronze/e"))) == (list(range(69_993, 70_000)), 70_000)
    assert system.client.keys() == []


@on("redis_stream")
def test_the_fields_of_an_entry_are_its_columns(project, system):
    system.client.xadd("events", {"id": 1, "zip": "00501", "price": "1.10", "at": '{"x": 2}', "note": "12e3"})
    project.run()
    assert {name: str(value) for name, value in project.rows()[0].items()} | {
        "price": float(project.rows()[0]["price"])
    } == {
        "id": "1",
        "zip": "00501",
        "price": 1.1,
        "at__x": "2",
        "note": "12e3",
    }
    system.config = {"queue": "events"}
    system.define()
    assert "a stream as `stream`" in failure(project)


@on("redis_list")
def test_a_message_is_judged_alone(project, system):
    system.define(keys=["id"], substitutions=[{"column": "v", "replace": "cast(value as int)"}])
    system.deliver([{"id": 1, "v": "1", "b": 1}, {"id": 2, "v": "x"}, {f"k{n}": n for n in range(10_050)}])
    assert project.run()["rejected"] == 2
    system.deliver([{"id": 1, "v": "2"}])
    assert (project.run()["warnings"], project.rows()) == ([], [{"id": 1, "v": 2, "b": None}])


@on("redis_list")
def test_two_entities_cannot_share_a_list(project, system):
    path = project.root / "headwater.yaml"
    definition = json.loads(path.read_text())
    definition["entities"].append(definition["entities"][0] | {"name": "other"})
    path.write_text(json.dumps(definition))
    assert "would take away what" in failure(project, code=2)
