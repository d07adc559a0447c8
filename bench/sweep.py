"""Times each command on inputs of odd shapes, and runs and queries through each interface."""

import json
import os
import re
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import headwater
import requests

from bench.console import TOKEN, serving
from bench.timing import timed

#: Entities, files for each, rows in each file, columns, and characters in a value.
SHAPES = {
    "10 rows": (1, 1, 10, 5, 0),
    "1,000 columns": (1, 1, 20_000, 1000, 0),
    "10,000 files": (1, 10_000, 20, 5, 0),
    "500 entities": (500, 1, 100, 10, 0),
    "long text": (1, 1, 2000, 3, 50_000),
    "2 million rows": (1, 1, 2_000_000, 8, 0),
}
QUERY = "select * from e0 limit 1000"
COMMANDS = ["validate", "status", "history e0", "check", "profile e0", "lineage", "maintain", "rebuild e0"]


def deliver(folder: Path, shape: tuple[int, ...], day: int) -> None:
    """Every row differs from that of the day before."""
    _, files, rows, columns, length = shape
    header = ",".join(["id", *(f"c{column}" for column in range(1, columns))])
    filler = os.urandom(length // 2).hex()
    tails = [
        ",".join(f"{filler}{(row * 31 + column * 17 + day) % 1009}" for column in range(1, columns))
        for row in range(min(rows, 1009))
    ]
    for file in range(files):
        lines = (f"{file * rows + row},{tails[row % 1009]}\n" for row in range(rows))
        (folder / f"staging/{file}.csv").write_text(f"{header}\n{''.join(lines)}")
    os.sync()


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def measure(folder: Path, shape: tuple[int, ...], binary: Path) -> dict[str, float]:
    (folder / "staging").mkdir(parents=True)
    source = {"name": "in", "config": {"path": ".", "batch": "together"}}
    entities = [{"name": f"e{number}", "source": source, "settings": {"keys": ["id"]}} for number in range(shape[0])]
    project = {"name": "sweep", "sources": [{"name": "in", "type": "staging"}], "entities": entities}
    (folder / "headwater.yaml").write_text(json.dumps(project))

    def command(*arguments: str) -> float:
        return timed([binary, *arguments], [], folder)[0]

    deliver(folder, shape, 0)
    times = {"first `run`": command("run")}
    deliver(folder, shape, 1)
    times["`run`, all rows changed"] = command("run")
    times["`sql`, 1,000 rows"] = command("sql", "--format=arrow", QUERY)
    times |= {f"`{own.split()[0]}`": command(*own.split()) for own in COMMANDS}
    deliver(folder, shape, 2)
    times["Python: run"] = seconds(lambda: headwater.run(folder))
    times["Python: query"] = seconds(lambda: headwater.sql(QUERY, folder))
    deliver(folder, shape, 3)
    with serving(binary, folder, HEADWATER_TOKEN=TOKEN) as (_, greeting), requests.Session() as client:
        api = f"{re.findall(r'http://[0-9.:]+', greeting)[0]}/api"
        client.headers["Authorization"] = f"Bearer {TOKEN}"

        def run() -> None:
            job = client.post(f"{api}/runs").json()
            while (job := client.get(f"{api}/jobs/{job['id']}").json())["state"] == "running":
                time.sleep(0.005)
            if job["state"] != "succeeded":
                raise RuntimeError(job)

        times["HTTP: run"] = seconds(run)
        times["HTTP: query"] = seconds(lambda: client.post(f"{api}/sql", json={"query": QUERY}).raise_for_status())
    shutil.rmtree(folder)
    return times


def report(folder: Path, binary: Path) -> None:
    os.environ["HEADWATER_BINARY"] = str(binary)
    columns = [measure(folder, shape, binary) for shape in SHAPES.values()]
    print(f"| Seconds | {' | '.join(SHAPES)} |\n|{'---|' * (len(SHAPES) + 1)}")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(f'{times[name]:.2f}' for times in columns)} |")
