"""A pipeline that is built in code. It becomes the same definition as its YAML file would be."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from headwater._binary import PathLike
from headwater._calls import Result, run

#: The keys of a source or a sink, or just a file's path.
Endpoint = Mapping[str, Any] | PathLike


def spelt(endpoint: Endpoint) -> Mapping[str, Any]:
    return endpoint if isinstance(endpoint, Mapping) else {"type": "file", "path": os.fspath(endpoint)}


class Pipeline:
    """Each method adds to it, and gives it back. `others` are the sources that a join, a union or SQL can name."""

    def __init__(self, name: str, source: Endpoint, **others: Endpoint) -> None:
        named = {key: spelt(own) for key, own in others.items()}
        inputs = {"sources": {"source": spelt(source), **named}} if named else {"source": spelt(source)}
        self.definition: dict[str, Any] = {"name": name, **inputs, "transforms": [], "checks": []}

    def transform(self, op: str, /, **keys: object) -> "Pipeline":
        """Any transform, with the keys that it has in YAML."""
        self.definition["transforms"].append({"op": op, **keys})
        return self

    def select(self, *columns: str) -> "Pipeline":
        return self.transform("select", columns=columns)

    def filter(self, predicate: str) -> "Pipeline":
        return self.transform("filter", predicate=predicate)

    def derive(self, name: str, expr: str) -> "Pipeline":
        return self.transform("derive_column", name=name, expr=expr)

    def join(self, right: str, on: str | Sequence[str], how: str = "inner") -> "Pipeline":
        return self.transform("join", right=right, on=on, how=how)

    def aggregate(self, group_by: str | Sequence[str], /, **aggs: str) -> "Pipeline":
        return self.transform("aggregate", group_by=group_by, aggs=aggs)

    def sort(self, *by: str) -> "Pipeline":
        return self.transform("sort", by=by)

    def check(self, kind: str, /, **keys: object) -> "Pipeline":
        """Any check, with the keys that it has in YAML."""
        self.definition["checks"].append({"type": kind, **keys})
        return self

    def sink(self, sink: Endpoint, /, **keys: object) -> "Pipeline":
        self.definition["sink"] = {**spelt(sink), **keys}
        return self

    def run(self, **options: Any) -> Result:
        """`options` are those of `headwater.run`. Paths are relative to the working folder."""
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "pipeline.yml"
            file.write_text(json.dumps(self.definition, ensure_ascii=False, indent=1, default=str), encoding="utf-8")
            return run(file, **options)
