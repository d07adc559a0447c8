"""Pipelines and queries, each beside the same work written by hand."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import psycopg

from bench import servers
from bench.data import Inputs
from bench.timing import Times, timed

Step = dict[str, object]


@dataclass(frozen=True)
class TransformJob:
    name: str
    inputs: tuple[str, ...]
    steps: list[Step]
    target: float = 1
    engines: tuple[str, ...] = ("duckdb", "polars")
    checks: list[Step] = field(default_factory=list)
    #: Run by `headwater sql` on the inputs as silver tables, in place of the steps.
    query: str | None = None


REVENUE: list[Step] = [
    {"op": "filter", "predicate": "l_quantity > 10"},
    {"op": "derive_column", "name": "rebate", "expr": "l_extendedprice * l_discount"},
    {"op": "rename", "mapping": {"l_orderkey": "o_orderkey"}},
    {"op": "join", "right": "orders", "on": ["o_orderkey"]},
    {"op": "aggregate", "group_by": ["o_custkey", "l_shipmode"], "aggs": {"given": "sum(rebate)", "lines": "count(*)"}},
]
KEY_CHECKS: list[Step] = [
    {"type": "not_null", "columns": ["o_custkey"]},
    {"type": "unique", "columns": ["o_custkey", "l_shipmode"]},
]
RUNNING = {
    "name": "spent",
    "func": "sum",
    "column": "o_totalprice",
    "partition_by": ["o_custkey"],
    "order_by": ["o_orderkey"],
}
BOTH = ("lineitem", "orders")

TRANSFORM_JOBS = [
    TransformJob("revenue", BOTH, REVENUE, 1.5, checks=KEY_CHECKS),
    TransformJob("revenue-quicketl", BOTH, REVENUE, 8, ("quicketl",), KEY_CHECKS),
    TransformJob("convert", ("lineitem",), []),
    TransformJob("sort", ("lineitem",), [{"op": "sort", "by": ["l_shipdate", "l_partkey"]}]),
    TransformJob(
        "dedup",
        ("lineitem",),
        [{"op": "dedup", "columns": ["l_partkey", "l_suppkey"], "order_by": ["l_orderkey", "l_linenumber"]}],
    ),
    TransformJob("window", ("orders",), [{"op": "window", "columns": [RUNNING]}]),
    TransformJob("postgres-sink", ("orders",), [], engines=("polars",)),
    TransformJob(
        "sql-summary",
        ("lineitem",),
        [],
        engines=("duckdb",),
        query="""select l_returnflag, l_linestatus, sum(l_quantity) as quantity, avg(l_discount) as discount, count(*) as n
            from lineitem where l_shipdate <= date '1998-09-02' group by all""",
    ),
    TransformJob(
        "sql-join",
        BOTH,
        [],
        engines=("duckdb",),
        query="""select o_orderpriority, year(o_orderdate) as year, count(*) as n, max(l_extendedprice) as top
            from lineitem join orders on l_orderkey = o_orderkey where l_shipmode in ('MAIL', 'SHIP') group by all""",
    ),
    TransformJob(
        "sql-lookup", ("lineitem",), [], engines=("duckdb",), query="from lineitem where l_orderkey = 1000001"
    ),
]


@contextmanager
def surroundings(job: TransformJob, files: dict[str, Path], folder: Path, binary: Path) -> Iterator[str]:
    """What the job needs and is not timed. It gives the URL of a database, if there is one."""
    if job.query:
        sources = [{"name": name, "type": "local", "config": {"path": str(path)}} for name, path in files.items()]
        entities = [{"name": name, "source": {"name": name}, "settings": {"archive": "none"}} for name in files]
        (folder / "headwater.yaml").write_text(json.dumps({"name": "bench", "sources": sources, "entities": entities}))
        subprocess.run([binary, "run"], cwd=folder, check=True, capture_output=True)
    if job.name == "postgres-sink":
        with servers.postgres() as (url, _):
            yield f"{url}/postgres"
    else:
        yield ""


def command(job: TransformJob, who: str, files: dict[str, Path], folder: Path, binary: Path, url: str) -> list[str]:
    if who not in ("headwater", "quicketl"):
        peer = str(Path(__file__).with_name("transform_peer.py"))
        return [sys.executable, peer, job.name, who, url or job.query or "", *map(str, files.values())]
    if job.query:
        return [str(binary), "sql", job.query, "-o", f"{who}.parquet"]
    sources = {name: {"type": "file", "path": str(path), "format": "csv"} for name, path in files.items()}
    table = {"type": "database", "connection": url, "table": who, "mode": "replace"}
    sink = table if url else {"type": "file", "path": f"{who}.parquet", "format": "parquet"}
    pipeline = {"name": job.name, "sources": sources, "transforms": job.steps, "checks": job.checks, "sink": sink}
    (folder / f"{who}.yml").write_text(json.dumps(pipeline))
    program = binary if who == "headwater" else Path(os.environ["HEADWATER_PEER_PYTHON"]).with_name("quicketl")
    return [str(program), "run", f"{who}.yml"]


def digest(who: str, folder: Path, url: str) -> object:
    """The count and a hash of the rows. Sums of doubles depend on their order, so doubles are summed and rounded."""
    if url:
        with psycopg.connect(url) as connection:
            return connection.execute(f"select count(*), sum(hashtext(t::text)) from {who} t").fetchall()
    rows = duckdb.read_parquet(str(folder / f"{who}.parquet"))
    kinds = dict(zip(rows.columns, map(str, rows.types), strict=True))
    inexact = [name for name, kind in kinds.items() if kind == "DOUBLE" or name == "quantity"]
    exact = ", ".join(f"{name}::varchar" for name in kinds if name not in inexact)
    sums = "".join(f", printf('%.9g', sum({name})::double)" for name in inexact)
    return rows.aggregate(f"count(*), sum(hash({exact})){sums}").fetchall()


def run_transform_job(
    job: TransformJob, inputs: Inputs, scratch: Path, binary: Path, runs: int
) -> tuple[Times, Times, float | None]:
    """Headwater's times, the fastest peer's, and the ratio of their files' sizes."""
    files, folder = {name: inputs.path(f"{name}.csv") for name in job.inputs}, scratch / job.name
    folder.mkdir()
    contenders = [Times(who) for who in ("headwater", *job.engines)]
    with surroundings(job, files, folder, binary) as url:
        read = list(folder.glob("lake/silver/*/*.parquet")) or list(files.values())
        for _ in range(runs):
            for each in contenders:
                each.add(timed(command(job, each.name, files, folder, binary, url), read, folder))
        ours, best = contenders[0], min(contenders[1:], key=lambda peer: peer.median)
        if digest(ours.name, folder, url) != digest(best.name, folder, url):
            raise SystemExit(f"{job.name}: the results of Headwater and {best.name} differ")
    sizes = [(folder / f"{each.name}.parquet").stat().st_size for each in (ours, best) if not (url or job.query)]
    shutil.rmtree(folder)
    return ours, best, sizes[0] / sizes[1] if sizes else None
