"""Runs Headwater and each peer in turn, as whole processes, and prints how they compare."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from bench.compare import check_same, parquet_bytes
from bench.data import Inputs
from bench.databases import holding
from bench.jobs import JOBS, MASKED, Job

SLOTS = ("2026-01-01T00:00:00+00:00", "2026-01-02T00:00:00+00:00")

# A child's peak memory counts from that of the process that started it, so a small one does the starting.
STOPWATCH = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - started, usage.ru_maxrss)
sys.exit(status != 0)
"""


@dataclass
class Contender:
    """Headwater, or a peer's engine, with a lake of its own."""

    name: str
    job: Job
    folder: Path
    binary: Path
    database_url: str | None
    seconds: list[float] = field(default_factory=list)
    megabytes: float = 0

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
        command = self.command(source, slot)
        # Nobody pays for what an earlier process left unwritten, and everybody finds the input in the cache.
        os.sync()
        with source.open("rb") as file:
            while file.read(1 << 24):
                pass
        done = subprocess.run(
            [sys.executable, "-S", "-c", STOPWATCH, *command], capture_output=True, text=True, check=False
        )
        if done.returncode != 0:
            raise SystemExit(f"{self.name} failed in {self.job.name}:\n{done.stderr}")
        seconds, kilobytes = done.stdout.split()[-2:]
        return float(seconds), int(kilobytes) * 1024 / 1e6

    def time(self, inputs: Inputs) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        if self.job.before:
            self.load(inputs.path(self.job.before), SLOTS[0])
        seconds, megabytes = self.load(inputs.path(self.job.input), SLOTS[1])
        self.seconds.append(seconds)
        self.megabytes = max(self.megabytes, megabytes)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def run_job(job: Job, inputs: Inputs, scratch: Path, binary: Path, runs: int) -> str:
    source = holding(job.database, inputs.path(job.input), job.keys, scratch) if job.database else nullcontext()
    with source as url:
        contenders = [Contender(name, job, scratch / name, binary, url) for name in ("headwater", *job.engines)]
        for _ in range(runs):
            for contender in contenders:
                contender.time(inputs)
    ours, *peers = contenders
    best = min(peers, key=lambda peer: peer.median)
    check_same(ours.lake, best.lake, MASKED if job.task == "mask" else None)
    ratio, size = best.median / ours.median, parquet_bytes(ours.lake) / parquet_bytes(best.lake)
    for contender in contenders:
        shutil.rmtree(contender.folder)
    cells = [
        job.name,
        f"{ours.median:.3f} s, {ours.megabytes:.0f} MB",
        f"{best.name}: {best.median:.3f} s, {best.megabytes:.0f} MB",
        f"{ratio:.1f}×",
        f"{job.target:g}×{'' if ratio >= job.target else ' (missed)'}",
        f"{size:.0%}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"default: all of {', '.join(job.name for job in JOBS)}")
    parser.add_argument("--binary", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--scale", type=float, default=1, help="1 is 6 million line items (default)")
    parser.add_argument("--runs", type=int, default=3, help="the median of this many is shown (default: 3)")
    parser.add_argument("--data", type=Path, help="keeps the inputs in this folder for another time")
    options = parser.parse_args()
    if unknown := set(options.jobs) - {job.name for job in JOBS}:
        parser.error(f"unknown jobs: {', '.join(sorted(unknown))}")

    print(
        "| Job | Headwater | Fastest peer | Faster by | Target | Parquet size |\n|---|---|---|---|---|---|", flush=True
    )
    with tempfile.TemporaryDirectory(prefix="headwater-bench-") as scratch:
        inputs = Inputs((options.data or Path(scratch)).resolve() / f"scale-{options.scale:g}", options.scale)
        for job in JOBS:
            if job.name in options.jobs or not options.jobs:
                print(run_job(job, inputs, Path(scratch), options.binary.resolve(), options.runs), flush=True)


if __name__ == "__main__":
    main()
