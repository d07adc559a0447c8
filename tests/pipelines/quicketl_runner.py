"""Runs pipeline files on QuickETL, and writes each result beside its file."""

import json
import sys
from pathlib import Path

import duckdb
from quicketl import Pipeline

# Its hash_key calls this by the name that it had before DuckDB 2.
duckdb.DuckDBPyConnection.fetch_arrow_table = duckdb.DuckDBPyConnection.to_arrow_table

for path in map(Path, sys.argv[1:]):
    path.with_suffix(".json").write_text(json.dumps(Pipeline.from_yaml(path).run().to_dict(), default=str))
