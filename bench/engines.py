"""Times the same pipelines on each engine."""

import json
import os
import statistics
from pathlib import Path

import pyarrow.parquet as pq

from bench import servers
from bench.data import Inputs
from bench.timing import timed

ENGINES = ("datafusion", "duckdb", "spark")
QUERIES = {
    "Sum by supplier": "select l_suppkey, sum(l_extendedprice) as total from input group by 1",
    "Derive a column, keep every row": "select *, l_extendedprice * (1 - l_discount) as net from input",
}
RUNS = 3


def report(inputs: Inputs, folder: Path, binary: Path) -> None:
    source = inputs.path("lineitem.parquet")
    rows = pq.ParquetFile(source).metadata.num_rows
    folder.mkdir()
    print(f"| {rows:,} rows | {' | '.join(ENGINES)} |\n|{'---|' * (len(ENGINES) + 1)}")
    with servers.spark() as url:
        os.environ["SPARK_REMOTE"], os.environ["HEADWATER_SPARK_STAGING"] = url, str(folder / "staging")
        os.environ["HEADWATER_DUCKDB"] = os.environ["HEADWATER_TEST_DUCKDB"]
        for name, query in QUERIES.items():
            pipeline = {
                "name": "timed",
                "source": {"type": "file", "path": str(source)},
                "transforms": [{"op": "sql", "query": query}],
                "sink": {"type": "file", "path": "out.parquet"},
            }
            (folder / "p.yml").write_text(json.dumps(pipeline))
            cells, counts = [], set()
            for engine in ENGINES:
                # The first run warms the cluster up.
                runs = [timed([binary, "run", "p.yml", "--engine", engine], [source], folder) for _ in range(RUNS + 1)]
                cells.append(f"{statistics.median(seconds for seconds, _ in runs[1:]):.2f} s")
                counts.add(pq.ParquetFile(folder / "out.parquet").metadata.num_rows)
            if len(counts) != 1:
                raise RuntimeError(f"the engines wrote different numbers of rows: {counts}")
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
