"""What is timed."""

from dataclasses import dataclass, field
from typing import Literal

Task = Literal["load", "snapshot", "upsert", "scd2", "children", "mask"]


@dataclass(frozen=True)
class Job:
    name: str
    task: Task
    input: str
    keys: tuple[str, ...]
    #: How many times faster than the fastest peer Headwater is meant to be.
    target: float
    #: Loaded first, and not timed.
    before: str | None = None
    engines: tuple[str, ...] = ("duckdb", "polars")
    settings: dict[str, object] = field(default_factory=dict)
    #: The kind of database that the input is read from, if any.
    database: str | None = None


LINE = ("l_orderkey", "l_linenumber")
SHAPES = ("wide", "text_keys", "sparse", "long_text")
#: The column that the `mask` task hashes.
MASKED = "o_clerk"

JOBS = [
    Job("first-load", "load", "lineitem.csv", LINE, 2.5),
    Job("next-snapshot", "snapshot", "lineitem_next.csv", LINE, 4, before="lineitem.csv"),
    Job("upsert", "upsert", "lineitem_few.csv", LINE, 3, before="lineitem.csv", settings={"silver_type": "upsert"}),
    Job("100-rows", "load", "lineitem_100.csv", LINE, 5),
    *(Job(f"{shape}-load", "load", f"{shape}.csv", ("id",), 2) for shape in SHAPES),
    *(Job(f"{shape}-next", "snapshot", f"{shape}_next.csv", ("id",), 2, before=f"{shape}.csv") for shape in SHAPES),
    Job("nested-json", "load", "events.ndjson", ("id",), 2),
    Job("child-tables", "children", "baskets.ndjson", ("id",), 1, settings={"normalization": "lists"}),
    Job("gzip", "load", "orders.csv.gz", ("o_orderkey",), 1),
    Job("parquet", "load", "lineitem.parquet", LINE, 1),
    Job("xlsx", "load", "orders.xlsx", ("o_orderkey",), 1, engines=("polars",)),
    Job("xml", "load", "orders.xml", ("o_orderkey",), 1, engines=("lxml",)),
    Job("masking", "mask", "orders.csv", ("o_orderkey",), 1, None, ("duckdb",), {"fields": {MASKED: {"mask": "hash"}}}),
    Job("scd2", "scd2", "orders_next.csv", ("o_orderkey",), 1, "orders.csv", settings={"silver_type": "scd2"}),
    Job("postgres", "load", "lineitem.csv", LINE, 2.5, engines=("connectorx",), database="postgres"),
    Job("mysql", "load", "orders.csv", ("o_orderkey",), 1, engines=("connectorx",), database="mysql"),
    Job("sqlite", "load", "orders.csv", ("o_orderkey",), 1, engines=("connectorx",), database="sqlite"),
]
