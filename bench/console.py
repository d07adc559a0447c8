"""How long each page of the console waits for its data, in a large project, at rest and during a large load."""

import json
import os
import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import requests

from bench.data import Inputs

ENTITIES, MODELS, ROUNDS, COLUMNS = 500, 50, 20, 20
TOKEN = "bench"
# Each page asks for /project first. Calls that a browser makes at once are made one after the other here.
PAGES = {
    "overview": ["health", "jobs"],
    "lineage": ["lineage?columns=false", "health"],
    "column lineage": ["lineage?name=silver.e7", "lineage?name=silver.e7.c1", "health"],
    "table": ["tables/silver.e7"],
    "rows": ["tables/silver.e7", "tables/silver.e7/rows"],
    "profile": ["tables/silver.e7", "tables/silver.e7/profiles"],
    "changes": ["tables/silver.e7", "tables/silver.e7/history", "tables/silver.e7/changes?version=5"],
    "runs": ["jobs", "runs"],
    "coverage": ["coverage"],
    "mapping editor": ["models/m7/mappings", "tables/silver.e7"],
    "governance": ["governance"],
}


@contextmanager
def serving(
    binary: str | Path, folder: Path, *options: str, **variables: str
) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """`headwater serve` on a free port, and the three lines that it prints. Its log is `serve.log`."""
    with (folder / "serve.log").open("a") as log:
        command = [str(binary), "serve", "--listen", "127.0.0.1:0", *options]
        server = subprocess.Popen(
            command, cwd=folder, env=os.environ | variables, stdout=subprocess.PIPE, stderr=log, text=True
        )
    with server:
        try:
            assert server.stdout
            lines = 2 if "HEADWATER_TOKEN" in variables and "HEADWATER_READ_TOKEN" not in variables else 3
            yield server, "".join(server.stdout.readline() for _ in range(lines))
        finally:
            server.terminate()


def make_project(folder: Path, large: Path, binary: Path) -> None:
    names = [f"c{column}" for column in range(COLUMNS)]
    source = {"name": "in", "config": {"path": "small"}}
    entities = [{"name": f"e{number}", "source": source, "settings": {"keys": ["c0"]}} for number in range(ENTITIES)]
    models = [
        {
            "name": f"m{number}",
            "business_key": ["c0"],
            "attributes": dict.fromkeys(names, "integer"),
            "mappings": [{"entity": f"e{number}", "attributes": {name: name for name in names}}],
        }
        for number in range(MODELS)
    ]
    sources = [{"name": "in", "type": "staging"}, {"name": "large", "type": "local", "config": {"path": str(large)}}]
    project = {"name": "bench", "sources": sources, "entities": entities, "models": models}
    (folder / "staging/small").mkdir(parents=True)
    (folder / "headwater.yaml").write_text(json.dumps(project))
    for round_ in range(ROUNDS):
        rows = [",".join([str(row), *[str(row * round_ % 7)] * (COLUMNS - 1)]) for row in range(100)]
        (folder / "staging/small/a.csv").write_text("\n".join([",".join(names), *rows]))
        subprocess.run([binary, "run"], cwd=folder, check=True, capture_output=True)
    entities.append({"name": "large", "source": {"name": "large"}})
    (folder / "headwater.yaml").write_text(json.dumps(project))


def report(inputs: Inputs, folder: Path, binary: Path) -> bool:
    make_project(folder, inputs.path("lineitem.csv"), binary)
    with serving(binary, folder, HEADWATER_TOKEN=TOKEN) as (_, greeting), requests.Session() as client:
        api = f"{re.findall(r'http://[0-9.:]+', greeting)[0]}/api"
        client.headers["Authorization"] = f"Bearer {TOKEN}"

        def milliseconds(paths: list[str], is_loading: bool) -> float:
            time.sleep(0.5)
            if is_loading and sum(job["state"] == "running" for job in client.get(f"{api}/jobs").json()["jobs"]) < 2:
                # The second waits for the first, so one is always loading.
                for _ in range(2):
                    client.post(f"{api}/runs", json={"only": ["large"]}).raise_for_status()
                time.sleep(0.1)
            started = time.perf_counter()
            for path in ["project", *paths]:
                client.get(f"{api}/{path}").raise_for_status()
            return (time.perf_counter() - started) * 1000

        times = [
            [[milliseconds(paths, state) for _ in range(3)] for paths in PAGES.values()] for state in (False, True)
        ]
    print("| Page | At rest, median (worst) | During a load |\n|---|---|---|")
    for page, *both in zip(PAGES, *times, strict=True):
        print(f"| {page} | {' | '.join(f'{statistics.median(own):.0f} ({max(own):.0f}) ms' for own in both)} |")
    return max(map(max, times[0])) <= 300
