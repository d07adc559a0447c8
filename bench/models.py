"""A model of two sources, beside DuckDB SQL that keeps the same tables."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import duckdb
from deltalake import DeltaTable

from bench.data import Inputs
from bench.timing import Times, timed

SLOTS = ("2026-01-01T00:00:00+00:00", "2026-01-02T00:00:00+00:00")
KEYS = {"crm": "id", "erp": "client_no", "regions": "code"}

CUSTOMER = {
    "name": "customer",
    "business_key": ["no"],
    "attributes": {
        "no": "integer",
        "name": "string",
        "email": {"type": "string", "prefer": ["erp"]},
        "points": "integer",
        "region_code": "string",
        "credit": "integer",
    },
    "relationships": {"region": {"model": "region", "attributes": ["region_code"]}},
    "mappings": [
        {
            "entity": "crm",
            "where": "status <> 'test'",
            "valid_from": "updated_at",
            "attributes": {"no": "id", "name": "first || ' ' || last", "email": "lower(email)", "points": "amount"},
        },
        {
            "entity": "erp",
            "attributes": {"no": "client_no", "email": "mail", "region_code": "region", "credit": "credit"},
        },
    ],
}
REGION = {
    "name": "region",
    "business_key": ["code"],
    "attributes": {"code": "string"},
    "mappings": [{"entity": "regions", "attributes": {"code": "code"}}],
}
COMPARED = {
    "base/customer": "customer_key, no",
    "base/customer__crm": "customer_key, no, name, email, points, __valid_from, __change",
    "base/customer__erp": "customer_key, no, email, region_key, credit, __valid_from, __change",
    "base/customer__region_link": "customer_key, region_key",
    "stage/customer__crm": "customer_key, name, __valid_from",
    "stage/customer__erp": "customer_key, email, __valid_from",
    "core/customer": "*columns(*)",
    "core/customer_history": "*columns(*)",
    "core/customer_sources": "*columns(*)",
}


@dataclass(frozen=True)
class ModelJob:
    name: str
    target: float
    #: The version of silver that is timed. The one before it is built first.
    version: int


MODEL_JOBS = [ModelJob("model-first", 1, 0), ModelJob("model-next", 2, 1)]


def load_silver(inputs: Inputs, folder: Path, binary: Path, version: int) -> None:
    files = {name: inputs.path(f"{name}{'_next' * (version > 0 and name != 'regions')}.csv") for name in KEYS}
    sources = [{"name": name, "type": "local", "config": {"path": str(path)}} for name, path in files.items()]
    entities = [
        {"name": name, "source": {"name": name}, "settings": {"keys": [key], "archive": "none"}}
        for name, key in KEYS.items()
    ]
    project = {"name": "bench", "sources": sources, "entities": entities, "models": [CUSTOMER, REGION]}
    (folder / "headwater.yaml").write_text(json.dumps(project))
    command = [str(binary), "run", "--at", SLOTS[version], "--only", *KEYS, "region"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def compare(folder: Path) -> float:
    """The ratio of the tables' sizes, if their rows are the same."""
    sizes = [0, 0]
    for table, columns in COMPARED.items():
        both = [DeltaTable(folder / "lake" / table).file_uris(), list(map(str, (folder / "peer" / table).iterdir()))]
        ours, theirs = (
            duckdb.read_parquet(files).aggregate(f"count(*), sum(hash({columns}))").fetchall() for files in both
        )
        if ours != theirs:
            raise SystemExit(f"{table}: the results of Headwater and DuckDB differ")
        sizes = [
            size + sum(Path(file).stat().st_size for file in files) for size, files in zip(sizes, both, strict=True)
        ]
    return sizes[0] / sizes[1]


def run_model_job(
    job: ModelJob, inputs: Inputs, scratch: Path, binary: Path, runs: int
) -> tuple[Times, Times, float | None]:
    start, folder = scratch / "start", scratch / job.name
    start.mkdir()
    contenders = [Times("headwater"), Times("duckdb")]

    def command(who: Times, version: int) -> list[str]:
        peer = [sys.executable, str(Path(__file__).with_name("model_peer.py")), str(version), SLOTS[version]]
        return [str(binary), "run", "--only", "customer"] if who.name == "headwater" else peer

    for version in range(job.version + 1):
        load_silver(inputs, start, binary, version)
        for who in contenders if version < job.version else []:
            timed(command(who, version), [], start)
    for _ in range(runs):
        shutil.rmtree(folder, ignore_errors=True)
        subprocess.run(["cp", "--archive", "--link", start, folder], check=True)
        for who in contenders:
            read = [
                "lake/silver",
                *(["lake/base", "lake/core", "lake/system"] if who.name == "headwater" else ["peer"]),
            ]
            files = [path for name in read for path in (folder / name).rglob("*") if path.is_file()]
            who.add(timed(command(who, job.version), files, folder))
    size = compare(folder)
    shutil.rmtree(folder)
    shutil.rmtree(start)
    return contenders[0], contenders[1], size
