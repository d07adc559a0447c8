"""The server on the real clock. The timetable's own tests, on a controlled one, are in the `server` crate."""

import json
import sys

from tests.connectors.web import Web
from tests.serve.conftest import DEFINITION, PEOPLE, eventually

SCHEDULED = DEFINITION.replace("source: {name: drop}", "source: {name: drop}\n    schedule: daily")


def health(served, name):
    return next(item for item in served.api("/health")["items"] if item["name"] == name)


def test_edits_are_picked_up_and_a_broken_one_stops_nothing(served):
    served.load(PEOPLE)
    file = served.root / "headwater.yaml"
    file.write_text(SCHEDULED + "include: ['more/*.yaml']\n")
    eventually(lambda: health(served, "towns")["next_slot"])
    (served.root / "more").mkdir()
    (served.root / "more/a.yaml").write_text("entities: [{name: extra, sorce: {name: drop}}]\n")
    problems = eventually(lambda: served.api("/project")["problems"])
    assert (problems[0]["file"], problems[0]["line"]) == ("more/a.yaml", 1)
    assert served.load(PEOPLE + "3,Cy,Ume,1\n")["ok"]
    assert served.rows("select count(*) from core.person") == [["3"]]
    assert "mended first" in served.refusal("/edits", {"entity": "people", "fields": {}})
    (served.root / "more/a.yaml").write_text(
        "entities: [{name: extra, source: {name: drop, config: {path: towns}}, schedule: hourly}]"
    )
    eventually(lambda: not served.api("/project")["problems"])
    eventually(lambda: health(served, "extra")["rows"] == 1)
    assert (served.root / "serve.log").read_text().count("sorce") == 1


def test_a_model_follows_its_entity(served):
    served.api("/entities/people/uploads?file=a.csv", data=PEOPLE.encode())
    served.run(only=["people"])
    eventually(lambda: health(served, "person")["rows"] == 2)


def test_the_webhook_hears_once_of_a_failure_and_once_of_the_recovery(serve, tmp_path):
    with Web(lambda _: {}) as hook:
        (tmp_path / "headwater.yaml").write_text(f"{SCHEDULED}webhook: {hook.url}/hook\n")
        (tmp_path / "staging/towns/a.csv").write_text('town,n\n"Lund,1\n')
        served = serve()
        eventually(lambda: hook.asked)
        served.process.terminate()
        served.process.wait()
        served = serve()
        assert not served.run(only=["towns"])["ok"]
        (tmp_path / "staging/towns/a.csv").write_text("town\nLund\n")
        assert served.run(only=["towns"])["ok"] and served.run(only=["towns"])["ok"]
        assert [(own.json["event"], own.json["name"]) for own in hook.asked] == [
            ("failed", "towns"),
            ("recovered", "towns"),
        ]
        assert hook.asked[0].json["errors"][0]["line"] == 2


def test_a_shutdown_lets_the_load_in_hand_finish(project, serve):
    program = "import pathlib, time; pathlib.Path('started').touch(); time.sleep(1.5); print('{\"id\": 1}')"
    source = {"name": "in", "type": "command", "config": {"command": [sys.executable, "-c", program]}}
    entity = {"name": "e", "source": {"name": "in"}, "schedule": "daily"}
    (project.root / "headwater.yaml").write_text(json.dumps({"name": "t", "sources": [source], "entities": [entity]}))
    served = serve()
    eventually((project.root / "started").exists)
    served.process.terminate()
    assert served.process.wait() == 0
    assert project.rows() == [{"id": 1}]
