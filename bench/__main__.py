"""Runs Headwater and each peer in turn, as whole processes, and prints how they compare."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from bench.compare import check_same, parquet_bytes
from bench.data import Inputs
from bench.databases import holding
from bench.jobs import JOBS, MASKED, Job
from bench.models import MODEL_JOBS, ModelJob, run_model_job
from bench.quality import QUALITY_JOBS, QualityJob, run_quality_job
from bench.sources import SOURCE_JOBS, SourceJob, run_source_job
from bench.timing import Times, timed
from bench.transforms import TRANSFORM_JOBS, TransformJob, run_transform_job

EVERY_JOB: list[Job | SourceJob | TransformJob | ModelJob | QualityJob] = [
    *JOBS,
    *SOURCE_JOBS,
    *TRANSFORM_JOBS,
    *MODEL_JOBS,
    *QUALITY_JOBS,
]
SLOTS = ("2026-01-01T00:00:00+00:00", "2026-01-02T00:00:00+00:00")


@dataclass(kw_only=True)
class Contender(Times):
    """Headwater, or a peer's engine, with a lake of its own."""

    job: Job
    folder: Path
    binary: Path
    database_url: str | None

    @property
    def lake(self) -> Path:
        return self.folder / "lake"

    def command(self, source: Path, slot: str) -> list[str]:
        if self.name != "headwater":
            arguments = [
                self.job.task,
                self.name,
                self.database_url or str(source),
                str(self.lake),
                ",".join(self.job.keys),
                slot,
                MASKED,
            ]
            return [sys.executable, str(Path(__file__).with_name("peer.py")), *arguments]
        read = {"name": "in", "config": {"table": "data"}} if self.database_url else {"name": "in"}
        entity = {"name": "data", "source": read, "settings": {"keys": self.job.keys, **self.job.settings}}
        config = {"url": self.database_url} if self.database_url else {"path": str(source)}
        sources = [{"name": "in", "type": self.job.database or "local", "config": config}]
        project = self.folder / "headwater.yaml"
        project.write_text(json.dumps({"name": "bench", "sources": sources, "entities": [entity]}))
        subprocess.run([self.binary, "init", self.folder], check=True, capture_output=True)
        return [str(self.binary), "run", str(project), "--at", slot]

    def load(self, source: Path, slot: str) -> tuple[float, float]:
        return timed(self.command(source, slot), [source])

    def time(self, inputs: Inputs) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        if self.job.before:
            self.load(inputs.path(self.job.before), SLOTS[0])
        self.add(self.load(inputs.path(self.job.input), SLOTS[1]))


def run_job(job: Job, inputs: Inputs, scratch: Path, binary: Path, runs: int) -> tuple[Times, Times, float | None]:
    source = holding(job.database, inputs.path(job.input), job.keys, scratch) if job.database else nullcontext()
    with source as url:
        contenders = [
            Contender(name, job=job, folder=scratch / name, binary=binary, database_url=url)
            for name in ("headwater", *job.engines)
        ]
        for _ in range(runs):
            for contender in contenders:
                contender.time(inputs)
    ours, *peers = contenders
    best = min(peers, key=lambda peer: peer.median)
    check_same(ours.lake, best.lake, MASKED if job.task == "mask" else None)
    size = parquet_bytes(ours.lake) / parquet_bytes(best.lake)
    for contender in contenders:
        shutil.rmtree(contender.folder)
    return ours, best, size


def table_row(name: str, target: float, ours: Times, best: Times, size: float | None) -> str:
    ratio = best.median / ours.median
    cells = [
        name,
        f"{ours.median:.3f} s, {ours.megabytes:.0f} MB",
        f"{best.name}: {best.median:.3f} s, {best.megabytes:.0f} MB",
        f"{ratio:.1f}×",
        f"{target:g}×{'' if ratio >= target else ' (missed)'}",
        f"{size:.0%}" if size else "",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"default: all of {', '.join(job.name for job in EVERY_JOB)}")
    parser.add_argument("--binary", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--scale", type=float, default=1, help="1 is 6 million line items (default)")
    parser.add_argument("--runs", type=int, default=3, help="the median of this many is shown (default: 3)")
    parser.add_argument("--data", type=Path, help="keeps the inputs in this folder for another time")
    options = parser.parse_args()
    if unknown := set(options.jobs) - {job.name for job in EVERY_JOB}:
        parser.error(f"unknown jobs: {', '.join(sorted(unknown))}")

    print(
        "| Job | Headwater | Fastest peer | Faster by | Target | Parquet size |\n|---|---|---|---|---|---|", flush=True
    )
    with tempfile.TemporaryDirectory(prefix="headwater-bench-") as scratch:
        inputs = Inputs((options.data or Path(scratch)).resolve() / f"scale-{options.scale:g}", options.scale)
        for job in EVERY_JOB:
            if job.name in options.jobs or not options.jobs:
                setting = (inputs, Path(scratch), options.binary.resolve(), options.runs)
                match job:
                    case Job():
                        result = run_job(job, *setting)
                    case SourceJob():
                        result = run_source_job(job, *setting)
                    case TransformJob():
                        result = run_transform_job(job, *setting)
                    case ModelJob():
                        result = run_model_job(job, *setting)
                    case QualityJob():
                        result = run_quality_job(job, *setting)
                print(table_row(job.name, job.target, *result), flush=True)


if __name__ == "__main__":
    main()
