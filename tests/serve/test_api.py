import csv
import io
import json

import pytest
from openapi_spec_validator import validate
from prometheus_client.parser import text_string_to_metric_families

from tests.serve.conftest import DEFINITION, PEOPLE


def test_every_documented_route_needs_a_token_and_answers(served):
    served.load(PEOPLE)
    document = served.api("/openapi.json")
    validate(document)
    served.ask("/healthz", token=None)
    names = {
        "tables": "silver.people",
        "models": "person",
        "entities": "people",
        "jobs": str(served.api("/jobs")["jobs"][-1]["id"]),
    }
    for template, methods in document["paths"].items():
        path = template.replace("{name}", names.get(f"{template}/".split("/")[2], ""))
        if "get" in methods and path != "/healthz":
            served.ask(path, token=None, code=401)
            served.ask(path + ("?version=0" if path.endswith("changes") else ""), token=1)
        if "post" in methods:
            served.ask(path, {}, token=None, code=401)
            served.ask(path, {}, token=1, code=400 if path == "/api/sql" else 403)
    for page in ("/", "/runs", "/assets/main.js", "/?token=wrong"):
        assert "Sign in" in served.ask(page, token=None, code=401).text
    served.ask("/api/nothing", code=404)
    served.ask("/api/tables/nothing", code=404)


def test_given_tokens_are_used_and_never_printed(serve):
    served = serve(HEADWATER_TOKEN="writer-7", HEADWATER_READ_TOKEN="reader-7")
    assert "er-7" not in served.greeting
    served.tokens = ["writer-7", "reader-7", "writer-8", ""]
    assert [served.api("/project", token=token)["can_write"] for token in (0, 1)] == [True, False]
    for token in (2, 3):
        served.ask("/api/status", token=token, code=401)


def test_other_hosts_and_origins_are_refused(serve):
    served = serve("--host", "lake.test")
    for headers in (
        {"Host": "other.test"},
        {"Origin": "http://other.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
    ):
        served.ask("/api/status", headers=headers, code=403)
    for headers in ({"Host": "localhost:1"}, {"Host": "lake.test", "Origin": "https://lake.test"}):
        served.ask("/api/status", headers=headers)


def test_status_is_that_of_the_command(served, project):
    (served.root / "headwater.yaml").write_text(DEFINITION)
    served.load(PEOPLE)
    assert served.api("/status") == json.loads(project.command("status", "--json").stdout) | {"problems": []}


def test_metrics_are_what_prometheus_reads(served):
    served.load(PEOPLE)
    served.load("id,name,town,card\n-1,Ada,Lund,1\n")
    families = text_string_to_metric_families(served.ask("/metrics").text)
    samples = {(own.name, own.labels.get("name")): own.value for family in families for own in family.samples}
    assert samples["headwater_rows", "people"] == 2
    assert [samples["headwater_last_run_success", name] for name in ("people", "towns")] == [0, 1]


@pytest.mark.parametrize(
    "query",
    [
        "select * from '{root}/staging/towns/a.csv'",
        'select * from "staging/towns/a.csv"',
        "select * from read_csv('staging/towns/a.csv')",
        "create external table t stored as csv location 'staging/towns/a.csv'",
        "copy (select 1) to '{root}/out.csv'",
        "explain analyze copy (select 1) to '{root}/out.csv'",
        "delete from silver.people",
        "insert into silver.towns values ('x')",
        "select 1; drop table silver.people",
    ],
)
def test_sql_only_reads_the_lake(served, query):
    served.load(PEOPLE)
    assert "Lund" not in served.refusal("/sql", {"query": query.format(root=served.root)})
    assert not (served.root / "out.csv").exists()
    assert served.rows("select count(*) from people, towns") == [["2"]]


def test_sql_stops_at_its_limits_and_the_server_goes_on(serve):
    served = serve("--query-seconds", "1")
    result = served.api("/sql", {"query": "select * from range(1000000000000)", "limit": 99999})
    assert (len(result["rows"]), result["has_more"]) == (10_000, True)
    assert "more than 1 s" in served.refusal("/sql", {"query": "select sum(value % 7) from range(1000000000000)"})
    served = serve()
    assert "memory" in served.refusal(
        "/sql", {"query": "select max(repeat('xxxxxxxxxx', 20000 + value)) from range(8000)"}
    )
    assert "at most" in served.refusal("/sql", {"query": "select * from range(1000001)", "format": "csv"})
    assert served.rows("select 9007199254740993, null, ''") == [["9007199254740993", None, ""]]


def test_a_download_carries_no_formula(served):
    query = """select '=1+1' as "@a", ' +1' as b, '-x' as c, -1.5 as d, 'a"b,c' as e, chr(9) as f, null as g"""
    text = served.ask("/api/sql", {"query": query, "format": "csv"}).text
    assert list(csv.reader(io.StringIO(text))) == [
        ["'@a", *"bcdefg"],
        ["'=1+1", "' +1", "'-x", "-1.5", 'a"b,c', "'\t", ""],
    ]


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_preview_is_masked_and_leaves_the_lake_alone(served):
    served.load(PEOPLE)
    served.api("/entities/people/uploads?file=waiting.csv", data=b"id,name,town,card\n9,Zed,Ume,1\n")
    before = files_in(served.root / "lake")
    answer = served.ask("/api/entities/people/preview?file=a.csv", data=PEOPLE.replace("Bo,", "Bob,").encode())
    assert [row[1] for row in answer.json()["changes"]["rows"]] == ["Bo", "Bob"]
    assert (answer.json()["read"], answer.json()["updated"], "41112222" in answer.text) == (2, 1, False)
    failed = served.api("/entities/people/preview?file=a.csv", data=(PEOPLE + "2,Cy,Ume,1\n").encode())
    assert failed["errors"][0]["file"] == "a.csv"
    assert files_in(served.root / "lake") == before


def test_uploads_are_limited_and_stay_in_the_lake(serve):
    served = serve("--max-upload", "1kB")
    for data in (b"x" * 1001, iter([b"id\n", b"1\n" * 600])):
        served.ask("/api/entities/people/uploads?file=a.csv", data=data, code=413)
    assert "manual" in served.api("/entities/towns/uploads?file=a.csv", data=b"a\n1\n", code=400)["errors"][0]["remedy"]
    assert served.run(only=["people"])["entities"][0]["status"] == "nothing_new"
    assert served.api("/entities/people/uploads?file=../../../out.csv", data=PEOPLE.encode())["files"] == ["out.csv"]
    assert not list(served.root.parent.rglob("out.csv"))
    assert not any(b"41112222" in content for content in files_in(served.root / "lake").values())


def test_edits_keep_the_rest_of_the_file(served):
    served.load(PEOPLE)
    mapping = {"model": "person", "mapping": "people", "attributes": {"name": "upper(name)", "town": "town"}}
    served.api("/edits?dry_run=true", mapping)
    assert (served.root / "headwater.yaml").read_text() == DEFINITION
    served.api("/edits", mapping)
    fields = {"CARD": {"domain": "pay"}, "town": {"required": True}}
    assert not served.api("/edits", {"entity": "people", "fields": fields})["warnings"]
    [warning] = served.api("/edits?dry_run=true", {"entity": "people", "fields": {"town": {"mask": "hash"}}})[
        "warnings"
    ]
    assert "rebuild --purge" in warning["remedy"]
    expected = DEFINITION.replace("name   # as typed", '"upper(name)"   # as typed\n          town: town')
    expected = expected.replace("last4}", "last4, domain: pay}\n        town: {required: true}")
    assert (served.root / "headwater.yaml").read_text() == expected
    served.run()
    assert served.rows("select name, town from core.person order by id") == [["ADA", "Lund"], ["BO", "Ume"]]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"model": "person", "mapping": "people", "attributes": {"name": "nmae"}}, "nmae"),
        ({"model": "person", "mapping": "people", "attributes": {"id": None}}, "id"),
        ({"model": "person", "mapping": "people", "attributes": {"name": "'${HEADWATER_KEY}'"}}, "`${`"),
        ({"model": "person", "mapping": "people", "settings": {"entity": "towns"}}, "cannot be edited"),
        ({"entity": "people", "fields": {"id": {"type": "integr"}}}, "integr"),
        ({"entity": "people", "fields": {"id": {"description": {"a": "${HOME}"}}}}, "single value"),
        ({"entity": "people", "source": {"name": "drop"}}, "invalid request"),
    ],
)
def test_edits_that_are_wrong_or_reach_further_change_nothing(served, edit, message):
    served.load(PEOPLE)
    assert message in served.refusal("/edits", edit)
    assert (served.root / "headwater.yaml").read_text() == DEFINITION


def test_mistaken_requests_start_nothing(served):
    assert "peple" in served.refusal("/runs", {"only": ["peple"]})
    assert "onyl" in served.refusal("/runs", {"onyl": ["people"]})
    assert "dry_run" in served.refusal("/runs?dry_run=true", {})
    assert "ends before" in served.refusal("/runs", {"from": "2026-02-02", "to": "2026-02-01"})
    assert "request" not in [job["trigger"] for job in served.api("/jobs")["jobs"]]
