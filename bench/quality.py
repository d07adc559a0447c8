"""Profiles beside DuckDB's SUMMARIZE, and checks beside one scan of their table."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from bench.data import Inputs
from bench.timing import Times, timed


@dataclass(frozen=True)
class QualityJob:
    name: str
    target: float


QUALITY_JOBS = [QualityJob("profile", 3), QualityJob("profile-csv", 3), QualityJob("checks", 0.7)]
NUMBERS = ("orderkey", "partkey", "suppkey", "linenumber", "quantity", "extendedprice", "discount", "tax")
OTHERS = ("returnflag", "linestatus", "shipdate", "commitdate", "receiptdate", "shipinstruct", "shipmode", "comment")
CHECKS: list[object] = [
    *({"type": "range", "column": f"l_{name}", "min": 0} for name in NUMBERS),
    *({"type": "not_null", "column": f"l_{name}"} for name in ("orderkey", "commitdate", "shipinstruct", "comment")),
    {"type": "unique", "columns": ["l_orderkey", "l_linenumber"]},
    {"type": "accepted_values", "column": "l_returnflag", "values": ["A", "N", "R"]},
    {"type": "accepted_values", "column": "l_linestatus", "values": ["F", "O"]},
    {"type": "expression", "expr": "l_shipdate < l_receiptdate"},
    {"type": "expression", "expr": "l_discount + l_tax < 1"},
    {"type": "pattern", "column": "l_shipmode", "regex": "[A-Z ]+"},
    {"type": "freshness", "column": "l_shipdate", "max_age": "9999 weeks"},
    {"type": "row_count", "min": 1},
]
SUMMARIZE = "import duckdb, sys; print(duckdb.execute(f\"summarize from '{sys.argv[1]}'\").fetchall())"


def run_quality_job(
    job: QualityJob, inputs: Inputs, scratch: Path, binary: Path, runs: int
) -> tuple[Times, Times, None]:
    source, folder = inputs.path("lineitem.csv"), scratch / job.name
    folder.mkdir()
    entity = {"name": "lineitem", "source": {"name": "in"}, "settings": {"archive": "none"}, "checks": CHECKS}
    sources = [{"name": "in", "type": "local", "config": {"path": str(source)}}]
    (folder / "headwater.yaml").write_text(json.dumps({"name": "bench", "sources": sources, "entities": [entity]}))
    if job.name != "profile-csv":
        subprocess.run([binary, "run"], cwd=folder, check=True, capture_output=True)
    scan = f"select {', '.join(f'max(l_{name})' for name in NUMBERS + OTHERS)} from lineitem where l_orderkey + 1 > 0"
    summarize = [sys.executable, "-c", SUMMARIZE]
    ours, peer, theirs = {
        "profile": (["profile", "lineitem"], "duckdb", [*summarize, "lake/silver/lineitem/*.parquet"]),
        "profile-csv": (["profile", str(source)], "duckdb", [*summarize, str(source)]),
        "checks": (["check"], "one scan", [str(binary), "sql", scan]),
    }[job.name]
    times, read = (Times("headwater"), Times(peer)), list(folder.glob("lake/silver/*/*.parquet")) or [source]
    for _ in range(runs):
        times[0].add(timed([binary, *ours], read, folder))
        times[1].add(timed(theirs, read, folder))
    shutil.rmtree(folder)
    return *times, None
