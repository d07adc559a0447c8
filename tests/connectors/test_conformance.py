"""What every connector does alike."""

from datetime import date

from bench.servers import PASSWORD
from tests.connectors.conftest import APIS, QUEUES, STORES, column, failure, on
from tests.connectors.web import SECRET
from tests.test_privacy import MARKER, places_with_marker

EVERY = [*STORES, "manual", *APIS, *QUEUES]
AWKWARD = ['Åsa "Q", 東京', "two\nlines", "=1+1", "'; drop table e; --", "x"]


def people(*ids, **more):
    return [
        {"id": n, "name": AWKWARD[n % 5], "zip": f"{n:05}", "big": 2**53 + n, "note": None, "day": "2026-02-03", **more}
        for n in ids
    ]


def counts(report):
    return [report[key] for key in ("read", "inserted", "updated", "deleted")]


def silver(project):
    return sorted(project.rows(), key=lambda row: row["id"])


@on(*EVERY)
def test_values_arrive_unchanged_and_changes_are_found(project, system):
    system.define({"service": "crm"}, keys=["id"])
    system.deliver(people(*range(1, 10)))
    assert counts(project.run("--dry-run")) == counts(project.run()) == [9, 9, 0, 0]
    assert silver(project) == people(*range(1, 10), day=date(2026, 2, 3))
    bronze = project.rows("bronze/e")[0]
    assert bronze["__service"] == "crm"
    assert ("__scheduledAt" in bronze and "__exportedAt" in bronze) == (system.family in ("api", "queue"))

    system.deliver(people(*range(2, 9)) + people(9, 10, name="new"))
    assert counts(project.run()) == [9, 1, 1, 0 if hasattr(system, "is_partial") else 1]
    before = silver(project)
    project.command("maintain", "--verify")
    project.command("rebuild", "e")
    assert (silver(project), list(silver(project)[0])) == (before, list(before[0]))
    assert not [path for path in project.root.glob("lake/landing/**/*") if path.is_file()]


@on(*(kind for kind in EVERY if kind != "manual"))
def test_a_failure_changes_nothing_and_shows_no_secret(project, system):
    system.define(keys=["id"])
    system.deliver(people(1, 2, 3))
    project.run()
    system.deliver(people(4))
    system.break_down()
    system.define(keys=["id"])
    assert failure(project)
    assert column(project, table="bronze/e") == [1, 2, 3]
    stored = b"".join(path.read_bytes() for path in project.root.glob("lake/**/*") if path.is_file())
    said = project.output + project.command("status", "--json").stdout + stored.decode(errors="replace")
    assert [secret for secret in (SECRET, PASSWORD, "token-0", "token-1") if secret in said] == []


@on(*EVERY)
def test_a_masked_value_is_nowhere_in_clear(project, system):
    system.define(keys=["id"], fields={"name": {"mask": "hash"}, "id": {"type": "integer"}}, on_bad_row="quarantine")
    system.deliver(people(1, 2, name=MARKER) + people(3, name=MARKER, id="three"))
    assert places_with_marker(project) == []
    assert project.run()["rejected"] == 1
    assert places_with_marker(project) == []


@on(*EVERY)
def test_a_trial_consumes_nothing(project, system):
    system.define({"stop_at_row": 3} | ({"delete": True} if system.family == "files" else {}), keys=["id"])
    system.deliver(people(*range(1, 8)))
    assert project.run()["read"] == 3
    system.define(keys=["id"])
    assert counts(project.run()) == [7, 4, 0, 0]
