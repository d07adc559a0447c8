"""Kills, many batches, and data larger than memory. Each check fails if the lake is wrong or a bound is passed."""

import argparse
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from deltalake import DeltaTable

from bench.console import report as report_console
from bench.data import Inputs
from bench.engines import report as report_engines
from bench.sweep import report as report_sweep
from bench.timing import timed

KILLS = 500
DAYS_OF_ONE_LAKE = 30
ROWS = 5000
KILLED_PROJECT = """
name: killed
sources: [{name: in, type: staging}]
entities: [{name: e, source: {name: in}, settings: {keys: [id], normalization: lists}}]
models:
  - {name: m, business_key: id, attributes: {id: integer, v: integer}, mappings: [{entity: e, attributes: {id: id, v: v}}]}
pipelines:
  - {name: a, source: {type: table, table: core.m}, sink: {type: table, table: gold.a, mode: append}}
  - {name: u, source: {type: table, table: e}, sink: {type: table, table: gold.u, mode: upsert, upsert_keys: [id]}}
"""
COMPARED = ("bronze/e", "bronze/e__tags", "silver/e", "silver/e__tags", "core/m", "core/m_history", "gold/a", "gold/u")
COLUMNS = ("id", "v", "value", "__valid_from", "__valid_to")


def slot(number: int) -> str:
    return (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=number)).isoformat()


def new_project(folder: Path, text: str) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "staging/e").mkdir(parents=True)
    (folder / "headwater.yaml").write_text(text)
    return folder


def execute(binary: Path, folder: Path, *arguments: str) -> float:
    started = time.perf_counter()
    done = subprocess.run([binary, *arguments], cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{arguments} failed:\n{done.stderr}")
    return time.perf_counter() - started


def contents(folder: Path) -> list[object]:
    """As delta-rs reads them, with the number of archived files."""
    tables = [DeltaTable(folder / "lake" / name).to_pyarrow_table() for name in COMPARED]
    narrow = [table.select([name for name in COLUMNS if name in table.column_names]) for table in tables]
    ordered = [table.sort_by([(name, "ascending") for name in table.column_names]) for table in narrow]
    return [*ordered, len(list(folder.glob("lake/raw/**/*.jsonl")))]


def kills(binary: Path, scratch: Path, _: float) -> bool:
    chance, count, day = random.Random(1), 0, 0
    while count < KILLS:
        if day % DAYS_OF_ONE_LAKE == 0:
            steady, killed = (new_project(scratch / name, KILLED_PROJECT) for name in ("steady", "killed"))
        rows = ({"id": n, "v": n * day % 97 // 90, "tags": [n % (day + 1) % 3]} for n in range(day, day + ROWS))
        text = "".join(f"{json.dumps(row)}\n" for row in rows)
        for folder in (steady, killed):
            (folder / "staging/e/a.jsonl").write_text(text)
        upkeep = {3: [["maintain"]], 7: [["rebuild", "e"]]}.get(day % 10, [])
        for command in [["run", "--at", slot(day)], *upkeep]:
            usual = execute(binary, steady, *command)
            with subprocess.Popen([binary, *command], cwd=killed, stdout=subprocess.DEVNULL) as run:
                time.sleep(chance.random() * usual)
                run.kill()
            count += run.returncode != 0
            execute(binary, killed, *command)
            if contents(killed) != contents(steady):
                sys.exit(f"after kill {count}, of {command}, the lake differs")
        day += 1
    print(f"{count} kills, and after each next run the lake equalled one that was never interrupted")
    return True


def batches(binary: Path, scratch: Path, _: float) -> bool:
    entity = {"name": "e", "source": {"name": "in"}, "settings": {"keys": ["id"], "silver_type": "upsert"}}
    project = json.dumps({"name": "batches", "sources": [{"name": "in", "type": "staging"}], "entities": [entity]})
    queries = {zone: ("sql", f"select count(*), sum(v) from {zone}.e") for zone in ("silver", "bronze")}

    def load(folder: Path, number: int) -> float:
        """100 rows, half of them new."""
        rows = "".join(f"{n},{number}\n" for n in range(50 * number, 50 * number + 100))
        (folder / "staging/e/a.csv").write_text(f"id,v\n{rows}")
        return execute(binary, folder, "run", "--at", slot(number))

    lakes = {age: new_project(scratch / str(age), project) for age in (20, 2000)}
    for age, folder in lakes.items():
        for number in range(age):
            load(folder, number)
    # Checkpoints and compaction come round every so many batches, so the mean of a whole round is taken.
    times: dict[str, dict[int, list[float]]] = {}
    for step in range(20):
        for age, folder in lakes.items():
            times.setdefault("a batch", {}).setdefault(age, []).append(load(folder, age + step))
            for zone, query in queries.items():
                times.setdefault(f"a query of {zone}", {}).setdefault(age, []).append(execute(binary, folder, *query))
    means = {name: [statistics.mean(each) for each in by_age.values()] for name, by_age in times.items()}
    for name, (young, old) in means.items():
        print(f"{name}: {young * 1000:.1f} ms after 20 batches, {old * 1000:.1f} ms after 2,000: {old / young:.2f}×")
    return all(old <= 2 * young for young, old in means.values())


def scale(binary: Path, scratch: Path, large: float) -> bool:
    entity = {"name": "e", "source": {"name": "in"}, "settings": {"keys": ["l_orderkey", "l_linenumber"]}}
    project = json.dumps({"name": "scale", "sources": [{"name": "in", "type": "staging"}], "entities": [entity]})
    results = []
    for size in (1, large):
        inputs, folder = Inputs(scratch / f"scale-{size:g}", size), new_project(scratch / "project", project)
        for number, path in enumerate([inputs.path("lineitem.csv"), inputs.path("lineitem_next.csv")]):
            staged = path.rename(folder / "staging/e/a.csv")
            results.append(timed([binary, "run", "--at", slot(number), "--memory-limit=1GB"], [staged], folder))
            job = "next snapshot" if number else "first load"
            print(f"scale {size:g}, {job}: {results[-1][0]:.2f} s, {results[-1][1]:.0f} MB", flush=True)
    pairs = zip(results[:2], results[2:], strict=True)
    return all(megabytes < 1500 and seconds <= 1.2 * large * small for (small, _), (seconds, megabytes) in pairs)


def console(binary: Path, scratch: Path, _: float) -> bool:
    return report_console(Inputs(scratch / "inputs", 1), scratch / "project", binary)


def sweep(binary: Path, scratch: Path, _: float) -> bool:
    report_sweep(scratch / "project", binary)
    return True


def engines(binary: Path, scratch: Path, _: float) -> bool:
    report_engines(Inputs(scratch / "inputs", 1), scratch / "project", binary)
    return True


def main() -> None:
    checks = {check.__name__: check for check in (kills, batches, scale, console, sweep, engines)}
    parser = argparse.ArgumentParser(prog="scripts/stress", description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--binary", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--scale", type=float, default=10, help="10 (default) needs 35 GB in the temporary folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="headwater-stress-") as scratch:
        sys.exit(not checks[options.check](options.binary.resolve(), Path(scratch), options.scale))


if __name__ == "__main__":
    main()
