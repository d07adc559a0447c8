"""A pipeline or a query as an engineer would script it: python transform_peer.py JOB ENGINE URL_OR_QUERY FILE…"""

import sys
from pathlib import Path

DUCKDB = {
    "revenue": """select o_custkey, l_shipmode, sum(l_extendedprice * l_discount) as given, count(*) as lines
        from '{0}' join '{1}' on l_orderkey = o_orderkey where l_quantity > 10 group by all""",
    "convert": "from '{0}'",
    "sort": "from '{0}' order by l_shipdate, l_partkey",
    "dedup": "select distinct on (l_partkey, l_suppkey) * from '{0}' order by l_orderkey, l_linenumber",
    "window": """select *, sum(o_totalprice) over (partition by o_custkey order by o_orderkey rows unbounded preceding)
        as spent from '{0}'""",
}


def with_duckdb(job: str, query: str, files: tuple[str, ...]) -> None:
    import duckdb

    # The tables have one version, so their Parquet files are read with no help from Delta.
    for name in (Path(file).stem for file in files if query):
        duckdb.execute(f"create view {name} as from 'lake/silver/{name}/*.parquet'")
    duckdb.execute(f"copy ({query or DUCKDB[job].format(*files)}) to 'duckdb.parquet'")


def with_polars(job: str, url: str, files: tuple[str, ...]) -> None:
    import polars as pl

    rows = pl.scan_csv(files[0], try_parse_dates=job != "revenue")
    match job:
        case "revenue":
            rows = rows.filter(pl.col("l_quantity") > 10)
            rows = rows.join(pl.scan_csv(files[1]), left_on="l_orderkey", right_on="o_orderkey")
            rebate = pl.col("l_extendedprice") * pl.col("l_discount")
            rows = rows.group_by("o_custkey", "l_shipmode").agg(given=rebate.sum(), lines=pl.len())
        case "sort":
            rows = rows.sort("l_shipdate", "l_partkey")
        case "dedup":
            rows = rows.sort("l_orderkey", "l_linenumber").unique(["l_partkey", "l_suppkey"], keep="first")
        case "window":
            rows = rows.with_columns(spent=pl.col("o_totalprice").cum_sum().over("o_custkey", order_by="o_orderkey"))
    if url:
        rows.collect(engine="streaming").write_database("polars", url, if_table_exists="replace", engine="adbc")
    else:
        rows.sink_parquet("polars.parquet")


def main(job: str, engine: str, detail: str, *files: str) -> None:
    (with_duckdb if engine == "duckdb" else with_polars)(job, detail, files)


if __name__ == "__main__":
    main(*sys.argv[1:])
