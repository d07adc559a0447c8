"""File and Delta sinks, as other people's readers see them, and inputs too large for one chunk or for memory."""

import concurrent.futures
import gzip
import json
import os

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from bench.timing import timed
from tests.conftest import DEBUG_MEGABYTES

AWKWARD = "id,place,day\n1,a/b c,2025-01-01\n2,,2025-01-01\n3,50%=x,2025-01-02\n4,Åre,2025-01-02\n5,..,2025-01-02\n"
FAILS = [{"type": "row_count", "min": 1000}]


def sink(path, **keys):
    return {"type": "file", "path": path, **keys}


def by_id(table):
    return sorted(table.to_pylist(), key=lambda row: row["id"])


def snapshot(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*") if path.name != "p.yml"}


def test_partitions_are_hive_folders_that_every_reader_gives_back_whole(folder):
    folder.write("in.csv", AWKWARD)
    folder.run("in.csv")
    expected = by_id(folder.output())
    folder.run("in.csv", sink("parts", partition_by=["place"]))
    root = folder.root / "parts"
    folder.run("parts", "again.parquet")
    assert by_id(folder.output("again.parquet")) == expected
    assert by_id(pyarrow.dataset.dataset(root, partitioning="hive").to_table()) == expected
    assert by_id(pl.scan_parquet(root, hive_partitioning=True).collect().to_arrow()) == expected
    assert by_id(duckdb.sql(f"from '{root}/*/*.parquet'").to_arrow_table()) == expected


@pytest.mark.parametrize("kind", ["parquet", "csv", "json"])
def test_only_the_partitions_that_get_rows_are_replaced_or_added_to(folder, kind):
    def write(text, mode):
        folder.write("in.csv", f"id,day\n{text}")
        folder.run("in.csv", sink("parts", partition_by=["day"], format=kind, mode=mode))
        folder.run("parts")
        return [(row["id"], row["day"].day) for row in by_id(folder.output())]

    assert write("1,2025-01-01\n2,2025-01-02\n", "overwrite") == [(1, 1), (2, 2)]
    assert write("3,2025-01-02\n", "append") == [(1, 1), (2, 2), (3, 2)]
    assert write("4,2025-01-02\n", "overwrite") == [(1, 1), (4, 2)]


@pytest.mark.parametrize("name", ["out.parquet", "out.csv.gz", "out.jsonl.zst"])
def test_appends_at_the_same_time_lose_nothing(folder, name):
    folder.write("in.csv", "id,size\n" + "".join(f"{n},{n / 2}\n" for n in range(2000)))
    folder.run("in.csv", sink(name, mode="append"))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: folder.command("run", "p.yml"), range(4)))
    assert duckdb.sql(f"select count(*), sum(size) from '{folder.root / name}'").fetchall() == [(10_000, 5 * 999_500)]


def test_a_parquet_append_takes_the_files_types_or_refuses(folder):
    stored = pa.table({"size": pa.array([1.5], pa.float32()), "id": pa.array([1], pa.int16())})
    pq.write_table(stored, folder.root / "out.parquet")
    folder.write("in.csv", "id,size\n2,3\n")
    folder.run("in.csv", sink("out.parquet", mode="append"))
    assert folder.output().to_pylist() == [{"size": 1.5, "id": 1}, {"size": 3.0, "id": 2}]
    folder.write("in.csv", "id,size\n2.5,3\n")
    assert "`2.5` does not fit" in folder.run("in.csv", sink("out.parquet", mode="append"), code=1)["error"]
    assert (folder.output().num_rows, folder.output().schema.types) == (2, stored.schema.types)


def test_sink_options_are_honoured(folder):
    folder.write("in.csv", "id,name\n1,a\n2,b\n3,c\n")
    folder.run("in.csv", sink("out.parquet", options={"compression": "snappy", "row_group_size": 2}))
    metadata = pq.read_metadata(folder.root / "out.parquet")
    assert (metadata.num_row_groups, metadata.row_group(0).column(0).compression) == (2, "SNAPPY")
    folder.run("in.csv", sink("out.csv.gz", options={"delimiter": ";", "header": False}))
    assert gzip.decompress((folder.root / "out.csv.gz").read_bytes()) == b"1;a\n2;b\n3;c\n"


@pytest.mark.parametrize(
    "keys",
    [
        {"path": "new/folder/out.csv"},
        {"path": "out.parquet", "mode": "append"},
        {"path": "parts", "partition_by": ["day"]},
        {"path": "table", "format": "delta"},
        {"path": "table", "format": "delta", "mode": "upsert", "upsert_keys": ["id"]},
    ],
    ids=str,
)
def test_a_failed_check_leaves_no_trace(folder, keys):
    folder.write("in.csv", AWKWARD)
    for _ in ("missing", "present"):
        before = snapshot(folder.root)
        folder.run("in.csv", sink(**keys), checks=FAILS, code=1)
        assert snapshot(folder.root) == before
        folder.run("in.csv", sink(**keys))


def test_a_delta_table_is_overwritten_appended_to_and_upserted(folder):
    def write(text, **keys):
        folder.write("in.csv", text)
        folder.run("in.csv", sink("table", format="delta", **keys))
        folder.run("table")
        found = by_id(DeltaTable(folder.root / "table").to_pyarrow_table())
        assert found == by_id(folder.output()) == by_id(pl.read_delta(str(folder.root / "table")).to_arrow())
        return [tuple(row.values()) for row in found]

    assert write("id,other\n9,x\n") == [(9, "x")]
    assert write("id,name,size\n1,a,1.5\n2,b,2\n") == [(1, "a", 1.5), (2, "b", 2)]
    assert write("size,id\n3,3\n", mode="append") == [(1, "a", 1.5), (2, "b", 2), (3, None, 3)]
    upsert = {"mode": "merge", "merge_keys": ["id"]}
    assert write("id,size\n2,7\n4,8\n", **upsert) == [(1, "a", 1.5), (2, "b", 7), (3, None, 3), (4, None, 8)]
    write("id,size\n2,7\n", **upsert)
    assert DeltaTable(folder.root / "table").version() == 3
    assert len(write(AWKWARD, partition_by=["place", "day"])) == 5
    assert len(write(AWKWARD, mode="append")) == 10
    assert len(write(AWKWARD)) == 5


def test_another_writers_delta_table_keeps_its_types_and_rules(folder):
    stored = pa.table({"id": pa.array([1], pa.int32()), "part": ["a"]})
    write_deltalake(folder.root / "table", stored, partition_by=["part"])
    folder.write("in.csv", "part,id\nb,2\n")
    folder.run("in.csv", sink("table", mode="append"))
    table = DeltaTable(folder.root / "table")
    assert by_id(table.to_pyarrow_table()) == [{"id": 1, "part": "a"}, {"id": 2, "part": "b"}]
    table.alter.add_constraint({"positive": "id > 0"})
    assert "constraints" in folder.run("in.csv", sink("table", mode="append"), code=2)["error"]


@pytest.fixture(scope="module")
def long_csv(tmp_path_factory):
    """Its last row is the first to show that `size` has fractions, `code` is text and `day` is month-first."""
    path = tmp_path_factory.mktemp("long") / "long.csv"
    rows = "".join(f"{n},{n % 7},{n},01/02/2024,\n" for n in range(300_000))
    path.write_text(f"id,size,code,day,late\n{rows}300000,0.5,007,01/31/2024,5\n")
    return str(path)


def test_rows_keep_their_order_and_late_values_set_the_types(folder, long_csv):
    report = folder.run(long_csv, transforms=[{"op": "filter", "predicate": "id % 3 <> 1"}])
    table = folder.output()
    assert table["id"].to_pylist() == [n for n in range(300_001) if n % 3 != 1]
    assert report["rows_written"] == table.num_rows
    first = json.loads(json.dumps(table.slice(0, 1).to_pylist(), default=str))
    assert first == [{"id": 0, "size": 0.0, "code": "0", "day": "2024-01-02", "late": None}]


def test_a_limit_does_not_guess_at_dates_that_later_rows_settle(folder, long_csv):
    folder.run(long_csv, transforms=[{"op": "limit", "n": 2}, {"op": "select", "columns": ["id", "day"]}])
    assert [(row["id"], str(row["day"])) for row in folder.output().to_pylist()] == [
        (0, "2024-01-02"),
        (1, "2024-01-02"),
    ]


def test_a_field_first_seen_in_the_last_record_can_be_used(folder):
    folder.write("in.jsonl", '{"id": 1}\n' * 100_000 + '{"id": 2, "late": "x"}\n')
    folder.run("in.jsonl", transforms=[{"op": "filter", "predicate": "late = 'x'"}])
    assert folder.output().to_pylist() == [{"id": 2, "late": "x"}]


def test_first_and_last_go_by_the_order_of_the_file_across_chunks(folder, long_csv):
    folder.run(long_csv, transforms=[{"op": "dedup", "columns": ["size"], "keep": "last"}])
    assert sorted(folder.output()["id"].to_pylist()) == list(range(299_993, 300_001))
    folder.run(long_csv, transforms=[{"op": "aggregate", "group_by": ["size"], "aggs": {"id": "first(id)"}}])
    assert sorted(folder.output()["id"].to_pylist()) == [*range(7), 300_000]


LIMIT_MEGABYTES = 250


@pytest.fixture(scope="module")
def large_files(tmp_path_factory):
    """Each is over three times the limit."""
    root = tmp_path_factory.mktemp("large")
    for name, seed in (("left", 1), ("right", 2)):
        text = f"md5((i * {seed})::varchar) || repeat('{name}', 800 // {len(name)}) as {name}_text"
        duckdb.sql(f"copy (select i * 7919 % 1000003 as id, {text} from range(1000000) t(i)) to '{root / name}.csv'")
        assert (root / f"{name}.csv").stat().st_size > 3 * LIMIT_MEGABYTES * 1e6
    yield root
    for path in root.iterdir():
        path.unlink()


@pytest.mark.parametrize(
    "step", [{"op": "sort", "by": ["left_text"]}, {"op": "join", "right": "right", "on": ["id"]}], ids=["sort", "join"]
)
@pytest.mark.long
def test_a_sort_and_a_join_far_larger_than_the_memory_limit_stay_within_it(folder, large_files, step):
    sources = {name: sink(str(large_files / f"{name}.csv")) for name in ("left", "right")}
    checks = [{"type": "unique", "columns": ["id"]}]
    folder.write(
        "p.yml", {"name": "p", "sources": sources, "transforms": [step], "checks": checks, "sink": sink("out.parquet")}
    )
    command = [os.environ["HEADWATER_BINARY"], "run", "p.yml", f"--memory-limit={LIMIT_MEGABYTES}MB"]
    assert timed(command, [], folder.root)[1] < LIMIT_MEGABYTES + DEBUG_MEGABYTES
    out = duckdb.read_parquet(str(folder.root / "out.parquet"))
    if step["op"] == "sort":
        starts = out.select("left_text[:32]").fetchall()
        assert len(starts) == 1_000_000 and starts == sorted(starts)
    else:
        matches = "count_if(left_text[:32] = md5(i::varchar) and right_text[:32] = md5((2 * i)::varchar))"
        found = duckdb.sql(f"select count(*), {matches} from out join range(1000000) t(i) on id = i * 7919 % 1000003")
        assert found.fetchall() == [(1_000_000, 1_000_000)]
