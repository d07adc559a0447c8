"""Runs and queries."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import TYPE_CHECKING, Any

from headwater._binary import PathLike, Problem, call, failure, options

if TYPE_CHECKING:
    import pyarrow

log = logging.getLogger("headwater")


@dataclass(frozen=True)
class Item:
    """What a run did for one entity, model or pipeline. A pipeline's written rows count as `inserted`."""

    name: str
    status: str
    read: int
    inserted: int
    updated: int
    deleted: int
    rejected: int
    warnings: list[Problem]
    errors: list[Problem]

    @classmethod
    def of(cls, own: Mapping[str, Any]) -> "Item":
        return cls(
            name=own.get("name") or own["pipeline_name"],
            status=own["status"],
            read=own.get("read", own.get("rows_processed", 0)),
            inserted=own.get("inserted", own.get("rows_written", 0)),
            updated=own.get("updated", 0),
            deleted=own.get("deleted", 0),
            rejected=own.get("rejected", 0),
            warnings=[Problem.of(each) for each in own["warnings"]],
            errors=[Problem.of(each) for each in own["errors"]],
        )


@dataclass(frozen=True)
class Result:
    ok: bool
    items: list[Item]
    #: All that `run --json` printed.
    report: dict[str, Any] = field(repr=False)

    def __getitem__(self, name: str) -> Item:
        return {item.name: item for item in reversed(self.items)}[name]


def run(
    file: PathLike | None = None,
    *,
    only: str | Sequence[str] | None = None,
    at: date | str | None = None,
    variables: Mapping[str, object] | None = None,
    env: str | None = None,
    profile: str | None = None,
    engine: str | None = None,
    workers: int | None = None,
    memory_limit: str | None = None,
    due: bool = False,
    dry_run: bool = False,
    full: bool = False,
    allow_deletes: bool = False,
    no_fail_on_checks: bool = False,
    cwd: PathLike | None = None,
    check: bool = True,
) -> Result:
    """Runs a project, a pipeline file or a workflow file, as `headwater run` does.

    A failure raises `HeadwaterError`. Without `check`, only one that stops the run from starting does.
    """
    if only is not None and not only:
        raise ValueError("`only` names nothing; leave it out to run everything")
    names = [only] if isinstance(only, str) else list(only or ())
    words = options(variables, file=file and os.fspath(file), only=names, at=at, env=env, profile=profile)
    words += options(None, engine=engine, workers=workers, memory_limit=memory_limit, due=due, dry_run=dry_run)
    words += options(None, full=full, allow_deletes=allow_deletes, no_fail_on_checks=no_fail_on_checks)
    done = call(["run", "--json", *words], cwd)
    report = json.loads(done.stdout or "{}")
    listed = [own for key in ("entities", "models", "pipelines") for own in report.get(key, [])]
    listed += [own for stage in report.get("stage_results", []) for own in stage["pipeline_results"]]
    listed += [report] if "pipeline_name" in report else []
    if done.returncode and (check or not listed):
        raise failure(done, report)
    if done.stderr:
        log.warning("%s", done.stderr.decode(errors="replace").strip())
    return Result(ok=done.returncode == 0, items=[Item.of(own) for own in listed], report=report)


def sql(
    query: str,
    project: PathLike | None = None,
    *,
    variables: Mapping[str, object] | None = None,
    env: str | None = None,
    memory_limit: str | None = None,
    cwd: PathLike | None = None,
) -> "pyarrow.Table":
    """Queries the lake of a project, or of the nearest one."""
    # It takes longer to import than a small run takes.
    import pyarrow

    words = options(variables, file=project and os.fspath(project), env=env, memory_limit=memory_limit)
    done = call(["sql", "--format=arrow", *words, "--", query], cwd)
    if done.returncode:
        raise failure(done)
    return pyarrow.ipc.open_stream(done.stdout).read_all()
