"""Finds the binary, and calls it."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import Any

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Problem:
    """What went wrong, where, and what to do about it."""

    message: str
    file: str | None = None
    line: int | None = None
    column: str | None = None
    remedy: str | None = None

    @classmethod
    def of(cls, reported: Mapping[str, Any]) -> "Problem":
        return cls(**{key: value for key, value in reported.items() if key in cls.__dataclass_fields__})


class HeadwaterError(Exception):
    """Its text is what the command printed. `report` is what `--json` gave, if anything."""

    def __init__(self, text: str, report: Mapping[str, Any] | None = None) -> None:
        super().__init__(text)
        self.report = report or {}


@cache
def installed() -> str:
    """The wheel's own, even if its environment is not on the PATH."""
    try:
        files = metadata.files("headwater") or []
    except metadata.PackageNotFoundError:
        files = []
    return next((str(file.locate()) for file in files if file.name == "headwater"), "headwater")


def options(variables: Mapping[str, object] | None, **named: object) -> list[str]:
    """Each value is joined to its option, so that none can be taken for another option."""
    words = [f"--var={name}={value}" for name, value in (variables or {}).items()]
    for name, value in named.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words.extend(f"{flag}={each}" for each in (value if isinstance(value, list) else [value]))
    return words


def call(arguments: Sequence[str], cwd: PathLike | None) -> subprocess.CompletedProcess[bytes]:
    command = [os.environ.get("HEADWATER_BINARY") or installed(), *arguments]
    with subprocess.Popen(
        command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        try:
            output, messages = process.communicate()
        except BaseException:
            # A scheduler's timeout, or Ctrl-C: the run clears away what it has begun.
            process.terminate()
            process.communicate()
            raise
    return subprocess.CompletedProcess(command, process.returncode, output, messages)


def failure(done: subprocess.CompletedProcess[bytes], report: Mapping[str, Any] | None = None) -> HeadwaterError:
    return HeadwaterError(done.stderr.decode(errors="replace").strip() or f"exit code {done.returncode}", report)
