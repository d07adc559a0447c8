"""An API, a queue and many small objects, each served on loopback."""

import json
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import boto3
import duckdb
import polars as pl
import redis
from deltalake import DeltaTable

from bench import servers
from bench.data import Inputs
from bench.timing import Times, timed

PAGES, PAGE_ROWS = 500, 200
MESSAGES = 1_000_000
FILES, FILE_ROWS = 2000, 500
KEY = "o_orderkey"


@dataclass(frozen=True)
class SourceJob:
    name: str
    peer: str
    target: float = 2


SOURCE_JOBS = [
    SourceJob("rest", "dlt"),
    SourceJob("redis-stream", "redis-py"),
    SourceJob("redis-list", "redis-py"),
    SourceJob("s3-files", "polars"),
]


@dataclass
class Served:
    url: str
    #: Headwater's source, and its entity's settings.
    source: dict[str, Any]
    settings: dict[str, Any]
    #: Called before each run.
    refill: Callable[[], None] = lambda: None


@contextmanager
def api(orders: pl.DataFrame) -> Iterator[Served]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            page = pages[int(self.path.partition("=")[2] or 0)]
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(page)))
            self.end_headers()
            self.wfile.write(page)

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url, parts = (
            f"http://127.0.0.1:{server.server_port}",
            list(orders.head(PAGES * PAGE_ROWS).iter_slices(PAGE_ROWS)),
        )
        links = [*(f"{url}/orders?page={number}" for number in range(1, len(parts))), None]
        pages = [
            f'{{"data":{rows.write_json()},"next":{json.dumps(link)}}}'.encode()
            for rows, link in zip(parts, links, strict=True)
        ]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        config = {"url": url, "path": "orders", "pagination": {"type": "next_url"}}
        yield Served(url, {"type": "rest", "config": config}, {"keys": [KEY]})
        server.shutdown()


@contextmanager
def queue(orders: pl.DataFrame, is_stream: bool) -> Iterator[Served]:
    bodies = orders.head(MESSAGES).write_ndjson().splitlines()
    with servers.redis() as url:
        client: Any = redis.Redis.from_url(url)
        for start in range(0, len(bodies), 10_000):
            pipeline = client.pipeline(transaction=False)
            for body in bodies[start : start + 10_000]:
                pipeline.xadd("kept", {"data": body}) if is_stream else pipeline.rpush("kept", body)
            pipeline.execute()

        def refill() -> None:
            client.delete("events")
            client.copy("kept", "events")

        config = {"url": url, "stream" if is_stream else "queue": "events"}
        yield Served(url, {"type": "redis", "config": config}, {}, refill)


@contextmanager
def objects(orders: pl.DataFrame) -> Iterator[Served]:
    with servers.minio() as variables:
        os.environ.update(variables, AWS_ALLOW_HTTP="true")
        client = boto3.client("s3")

        def put(number: int, rows: pl.DataFrame) -> None:
            client.put_object(Bucket="lake", Key=f"in/{number:04}.csv", Body=rows.write_csv().encode())

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(put, range(FILES), orders.head(FILES * FILE_ROWS).iter_slices(FILE_ROWS)))
        yield Served("s3://lake/in", {"type": "s3", "config": {"url": "s3://lake/in"}}, {"keys": [KEY]})


def silver_files(lake: Path) -> list[str]:
    return DeltaTable(lake / "silver/data").file_uris()


def digest(lake: Path) -> object:
    values = f"{KEY}, o_totalprice::double, o_orderdate::date, trim(o_comment)"
    return duckdb.read_parquet(silver_files(lake)).aggregate(f"count(*), sum(hash({values}))").fetchall()


def run_source_job(
    job: SourceJob, inputs: Inputs, scratch: Path, binary: Path, runs: int
) -> tuple[Times, Times, float | None]:
    orders, folder = pl.read_csv(inputs.path("orders.csv")), scratch / job.name
    serve = {"rest": api, "s3-files": objects}.get(job.name, lambda rows: queue(rows, job.name == "redis-stream"))
    ours, peer = Times("headwater"), Times(job.peer)
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    with serve(orders) as served:
        entity = {"name": "data", "source": {"name": "in"}, "settings": served.settings}
        project = {
            "name": "bench",
            "lake": ours.name,
            "sources": [{"name": "in", **served.source}],
            "entities": [entity],
        }
        script = [
            sys.executable,
            str(Path(__file__).with_name("source_peer.py")),
            job.name,
            served.url,
            str(folder / peer.name),
        ]
        for _ in range(runs):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            (folder / "headwater.yaml").write_text(json.dumps(project))
            for times, command in [(ours, [str(binary), "run"]), (peer, script)]:
                served.refill()
                times.add(timed(command, [], folder))
    if digest(folder / ours.name) != digest(folder / peer.name):
        raise SystemExit(f"{job.name}: the results of Headwater and {peer.name} differ")
    sizes = [sum(Path(file).stat().st_size for file in silver_files(folder / each.name)) for each in (ours, peer)]
    shutil.rmtree(folder)
    return ours, peer, sizes[0] / sizes[1]
