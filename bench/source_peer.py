"""A source as an engineer would script it: python source_peer.py JOB URL LAKE"""

import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

MESSAGES_AT_ONCE = 10_000
MESSAGES_IN_BATCH = 250_000


def write(lake: str, rows: Any, name: str) -> None:
    import polars as pl
    from deltalake import write_deltalake

    now = datetime.now(UTC)
    provenance: dict[str, object] = {"__sdp_file_name": name, "__sdp_ingest_timestamp": now}
    provenance["__sdp_ingest_unix_timestamp"] = int(now.timestamp())
    bronze = rows.with_columns(**{column: pl.lit(value) for column, value in provenance.items()})
    write_deltalake(f"{lake}/bronze/data", bronze, mode="append")
    write_deltalake(f"{lake}/silver/data", rows, mode="append", configuration={"delta.enableChangeDataFeed": "true"})


def with_dlt(url: str, lake: str) -> None:
    import dlt
    from dlt.sources.rest_api import rest_api_source

    endpoint = {"path": "orders", "data_selector": "data", "paginator": {"type": "json_link", "next_url_path": "next"}}
    config: Any = {"client": {"base_url": url}, "resources": [{"name": "data", "endpoint": endpoint}]}
    destination = dlt.destinations.filesystem(lake)
    pipeline = dlt.pipeline("bench", destination=destination, dataset_name="silver", pipelines_dir=f"{lake}/dlt")
    pipeline.run(rest_api_source(config), table_format="delta")


def from_list(client: Any) -> Iterator[list[bytes]]:
    """It reads first and trims later, so it loses nothing as long as it is the only consumer."""
    while True:
        pipeline = client.pipeline(transaction=False)
        for start in range(0, MESSAGES_IN_BATCH, MESSAGES_AT_ONCE):
            pipeline.lrange("events", start, start + MESSAGES_AT_ONCE - 1)
        if not (bodies := [body for some in pipeline.execute() for body in some]):
            return
        yield bodies
        client.ltrim("events", len(bodies), -1)


def from_stream(client: Any) -> Iterator[list[bytes]]:
    client.xgroup_create("events", "peer", "0")
    while True:
        pipeline = client.pipeline(transaction=False)
        for _ in range(0, MESSAGES_IN_BATCH, MESSAGES_AT_ONCE):
            pipeline.xreadgroup("peer", "one", {"events": ">"}, count=MESSAGES_AT_ONCE)
        if not (reads := [entries for answer in pipeline.execute() for _, entries in answer]):
            return
        yield [fields[b"data"] for entries in reads for _, fields in entries]
        for entries in reads:
            pipeline.xack("events", "peer", *(entry for entry, _ in entries))
        pipeline.execute()


def main(job: str, url: str, lake: str) -> None:
    if job == "rest":
        return with_dlt(url, lake)
    import polars as pl

    if job == "s3-files":
        rows = pl.scan_csv(f"{url}/*.csv", try_parse_dates=True).with_columns(pl.col(pl.String).str.strip_chars())
        return write(lake, rows.collect(), url)
    import gc

    import redis

    gc.disable()
    for bodies in (from_list if job == "redis-list" else from_stream)(redis.Redis.from_url(url, protocol=2)):
        write(lake, pl.read_ndjson(b"\n".join(bodies)), "events")


if __name__ == "__main__":
    main(*sys.argv[1:])
