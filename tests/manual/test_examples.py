"""Runs every example in the README and the docs. Those in Rust are doctests of the library."""

import datetime
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from bench.console import serving
from scripts.reference import reference
from tests.conftest import REPOSITORY, Project

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
BLOCKS = [
    (page.stem, *block)
    for page in PAGES
    for block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
]


def examples(language):
    return pytest.mark.parametrize(
        ("page", "text"), [pytest.param(page, text, id=page) for page, own, text in BLOCKS if own == language]
    )


def shell(script, folder, *flags, **variables):
    path = f"{Path(os.environ['HEADWATER_BINARY']).parent}:{os.environ['PATH']}"
    variables = os.environ | {"PATH": path} | variables
    return subprocess.run(
        ["bash", *flags, "-c", script],
        cwd=folder,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )


@pytest.fixture
def example(project):
    (project.root / "headwater.yaml").unlink()
    project.command("init")
    project.run()
    return project


def test_no_example_is_left_out_and_no_link_is_broken():
    assert {language for _, language, _ in BLOCKS} == {"console", "python", "rust", "sh", "sql", "yaml"}
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else []
            assert file.exists() and (
                not anchor or anchor in [re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings]
            ), (page, target, anchor)


def test_the_list_of_keys_is_current():
    assert (REPOSITORY / "docs/reference.md").read_text() == reference(os.environ["HEADWATER_BINARY"])


def test_the_schema_that_init_links_accepts_its_project(example):
    text = (example.root / "headwater.yaml").read_text()
    schema = json.loads((example.root / text.splitlines()[0].partition("$schema=")[2]).read_text())
    whole = yaml.safe_load(text) | yaml.safe_load((example.root / "warehouse.yaml").read_text())
    jsonschema.validate(whole, schema)
    assert not jsonschema.Draft7Validator(schema).is_valid(whole | {"entitys": []})


def without_times(text):
    return re.sub(r"\d+\.\d\d s\b", "T s", text)


def test_the_tutorial_prints_what_it_shows(tmp_path):
    shown = "".join(text for _, language, text in BLOCKS if language == "console")
    commands = re.findall(r"^\$ (.*)", shown, re.MULTILINE)
    script = "".join(f"cat <<'END'\n$ {command}\nEND\n{command}\n" for command in commands)
    assert without_times(shell(script, tmp_path).stdout) == without_times(shown)


def in_a_project(given):
    """A whole file that holds a part of one."""
    if "stages" in given or "sink" in given:
        return given
    entity = {"name": "e", "source": {"name": "in", "config": {}}, "settings": {}}
    source = (
        {"name": "in", "type": "sqlite", "config": {"url": "a.db", "table": "t"}}
        if "where" in given
        else {"name": "in", "type": "staging"}
    )
    places = {
        "where": entity["source"]["config"],
        "window": entity["source"]["config"],
        "substitutions": entity["settings"],
        "schedule": entity,
        "checks": entity,
    }
    for key in places.keys() & given.keys():
        places[key][key] = given.pop(key)
    mapped = [own["entity"] for model in given.get("models", []) for own in model["mappings"]]
    if mapped:
        given["models"].append(
            {
                "name": "region",
                "business_key": ["code"],
                "attributes": {"code": "string"},
                "mappings": [{"entity": "e", "attributes": {"code": "code"}}],
            }
        )
    entities = [entity, *({**entity, "name": name} for name in mapped)]
    return {"name": "docs", **({} if "sources" in given else {"sources": [source], "entities": entities}), **given}


@examples("yaml")
def test_yaml_is_valid(tmp_path, monkeypatch, minio, page, text):
    for name, value in minio.items():
        monkeypatch.setenv(name, value)
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, "https://example.com")
    for name in re.findall(r"path: (\w+\.yml)", text):
        (tmp_path / name).write_text("{name: p, source: {type: file, path: a.csv}, sink: {type: file, path: b.csv}}")
    # A key that is shown several ways is several examples.
    for part in text.splitlines() if text.count("\nschedule:") else [text]:
        given = yaml.load(part, yaml.BaseLoader)
        (tmp_path / "example.yaml").write_text(json.dumps(in_a_project(given)))
        done = shell("headwater validate example.yaml", tmp_path)
        assert done.returncode == 0, done.stdout


@examples("sh")
def test_commands_succeed(example, page, text):
    if "scripts/test" in text:
        # They build or test the checkout, which is what is running now.
        assert all(os.access(REPOSITORY / name, os.X_OK) for name in re.findall(r"^scripts/\w+", text, re.MULTILINE))
        return
    with sqlite3.connect(example.root / "erp.db") as database:
        database.execute("create table t (id integer primary key)")
    more = "sources: [{name: erp, type: sqlite, config: {url: erp.db}}, {name: desk, type: manual}]\nentities: [{name: budget, source: {name: desk}}]"
    (example.root / "more.yaml").write_text(more)
    (example.root / "budget.csv").write_text("account\n1\n")
    file = example.root / "headwater.yaml"
    file.write_text(file.read_text().replace("[warehouse.yaml", "[more.yaml, warehouse.yaml"))
    with serving(os.environ["HEADWATER_BINARY"], example.root, HEADWATER_TOKEN="docs") as (_, greeting):
        script = text.replace("localhost:4350", re.findall(r"http://([0-9.:]+)", greeting)[0])
        done = shell(script, example.root, "-e", "-o", "pipefail", HEADWATER_TOKEN="docs")
    assert done.returncode == 0, done.stdout


@examples("sql")
def test_queries_run(tmp_path, page, text):
    project = Project(tmp_path)
    for version in range(6):
        project.staged("a.csv").write_text(f"id\n{version}\n")
        project.run()
    now = datetime.datetime.now(datetime.timezone.utc).isoformat()
    for query in text.replace(".orders", ".e").replace("as of '2026-08-01", f"as of '{now}").splitlines():
        assert project.command("sql", "--format", "csv", query).stdout.count("\n") > 1


@examples("python")
def test_python_runs(example, page, text):
    uses_airflow = "airflow" in text
    (example.root / "dags").mkdir()
    (example.root / "dags/example.py").write_text(text)
    shutil.rmtree(example.root / "lake")
    airflow = Path(os.environ["HEADWATER_PEER_PYTHON"]).with_name("airflow")
    trial = f"{airflow} dags test shop 2026-01-02"
    script = f"{airflow} db migrate && {trial} && {trial}" if uses_airflow else f"{sys.executable} dags/example.py"
    variables = {
        "PYTHONPATH": str(REPOSITORY / "python"),
        "AIRFLOW_HOME": str(example.root),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
    }
    done = shell(script, example.root, **variables)
    assert done.returncode == 0, done.stdout[-3000:]
    batches = json.loads(example.command("history", "customers", "--json").stdout)["batches"]
    assert len(batches) == 1 and (not uses_airflow or batches[0]["slot"] == "2026-01-02T00:00:00Z")
