"""Times a whole process."""

import os
import statistics
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

# A child's peak memory counts from that of the process that started it, so a small one does the starting.
STOPWATCH = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - started, usage.ru_maxrss)
sys.exit(status != 0)
"""


def timed(command: Sequence[str | Path], inputs: Iterable[Path], folder: Path | None = None) -> tuple[float, float]:
    """Its seconds and its peak megabytes."""
    # Nobody pays for what an earlier process left unwritten, and everybody finds the input in the cache.
    os.sync()
    for path in inputs:
        with path.open("rb") as file:
            while file.read(1 << 24):
                pass
    watched = [sys.executable, "-S", "-c", STOPWATCH, *command]
    done = subprocess.run(watched, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"{command} failed:\n{done.stderr}")
    seconds, kilobytes = done.stdout.split()[-2:]
    return float(seconds), int(kilobytes) * 1024 / 1e6


@dataclass
class Times:
    """The runs of Headwater or of one peer."""

    name: str
    seconds: list[float] = field(default_factory=list)
    megabytes: float = 0

    def add(self, run: tuple[float, float]) -> None:
        self.seconds.append(run[0])
        self.megabytes = max(self.megabytes, run[1])

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)
