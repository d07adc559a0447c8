"""Models on public and on large data, read back with DuckDB, Polars and delta-rs."""

import json
import os
import shutil

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from bench.timing import timed
from tests.conftest import DEBUG_MEGABYTES


def model(name, entity, attributes, **more):
    """Its first attribute is its key. Each attribute is a type and an expression."""
    return {
        "name": name,
        "business_key": [next(iter(attributes))],
        "attributes": {own: kind for own, (kind, _) in attributes.items()},
        "mappings": [{"entity": entity, "attributes": {own: sql for own, (_, sql) in attributes.items()}}],
        **more,
    }


def test_jaffle_shop_reconciles_once_its_customers_have_arrived(warehouse, shared):
    folder = shared / "data/jaffle-shop"
    customer = {"customer_id": ("integer", "id"), "name": ("string", "first_name || ' ' || last_name")}
    order = {"order_id": ("integer", "id"), "customer_id": ("integer", "user_id"), "day": ("date", "order_date")}
    payment = {"id": ("integer", "id"), "order_id": ("integer", "order_id"), "paid": ("decimal(8,2)", "amount / 100")}
    warehouse.declare(
        {name: {"keys": ["id"]} for name in ("customers", "orders", "payments")},
        [
            model("customer", "customers", customer),
            model(
                "order", "orders", order, relationships={"buyer": {"model": "customer", "attributes": "customer_id"}}
            ),
            model(
                "payment", "payments", payment, relationships={"order": {"model": "order", "attributes": "order_id"}}
            ),
        ],
    )
    for names, unresolved in ((["orders", "payments"], 99), (["customers"], 0)):
        for name in names:
            (warehouse.root / "staging" / name).mkdir(parents=True)
            shutil.copy(folder / f"raw_{name}.csv", warehouse.root / "staging" / name)
        reports = warehouse.build()
        assert (reports["order"]["unresolved"], reports["payment"]["unresolved"]) == (
            {"buyer": unresolved},
            {"order": 0},
        )
    assert reports["order"]["status"] == "nothing_new"

    core = {name: pl.read_delta(warehouse.root / "lake/core" / name) for name in ("customer", "order", "payment")}
    joined = core["payment"].join(core["order"], on="order_key")
    joined = joined.join(core["customer"], left_on="buyer_key", right_on="customer_key")
    totals = joined.group_by("customer_id", "name").agg(pl.col("paid").sum() * 100, pl.col("day").max())
    expected = duckdb.sql(f"""
        select c.id, first_name || ' ' || last_name, sum(amount), max(order_date) from '{folder}/raw_payments.csv' p
        join '{folder}/raw_orders.csv' o on o.id = order_id join '{folder}/raw_customers.csv' c on c.id = user_id
        group by all""").fetchall()
    assert len(expected) == 62 and sorted(totals.rows()) == sorted(expected)


def test_the_printed_stage_query_gives_the_staged_keys_and_values(warehouse):
    attributes = {
        "day": ("date", "day"),
        "at": ("timestamp", "at"),
        "amount": ("decimal(6,2)", "amount"),
        "flag": ("boolean", "amount > 1"),
        "name": ("string", "upper(name)"),
    }
    defined = model("m", "e", attributes, business_key=list(attributes))
    defined["mappings"][0] |= {"namespace": "o'å", "where": "name is distinct from 'skip'"}
    warehouse.declare({"e": {}}, [defined])
    names = ["åsa", None, "skip"]
    warehouse.deliver(
        "e",
        "a.csv",
        [{"day": "2026-01-02", "at": "2026-01-02T03:04:05.5Z", "amount": 1.5, "name": name} for name in names],
    )
    query = warehouse.build("--dry-run")["m"]["steps"][0]["sql"]
    warehouse.build()
    printed, staged = (
        sorted(
            warehouse.command(
                "sql", "--json", f"select m_key, day, at, amount, flag, name from ({sql})"
            ).stdout.splitlines()
        )
        for sql in (query, "from stage.m__e")
    )
    assert len(staged) == 2 and printed == staged


def test_another_writers_changes_to_silver_reach_the_model(warehouse):
    warehouse.declare({"e": {"keys": ["id"]}}, [model("m", "e", {"id": ("integer", "id"), "v": ("string", "v")})])
    warehouse.deliver("e", "a.csv", [{"id": 1, "v": "a"}, {"id": 2, "v": "b"}])
    warehouse.build()
    warehouse.table().update(new_values={"v": "c"}, predicate="id = 1")
    warehouse.table().delete("id = 2")
    write_deltalake(warehouse.root / "lake/silver/e", pa.table({"id": [3], "v": ["d"]}), mode="append")
    warehouse.table().optimize.compact()
    warehouse.build("--only", "m")
    history = sorted((row["id"], row["v"], row["__valid_to"] is None) for row in warehouse.rows("core/m_history"))
    assert history == [(1, "a", False), (1, "c", True), (2, "b", False), (3, "d", True)]


@pytest.mark.long
def test_a_model_far_larger_than_the_memory_limit_stays_within_it(warehouse):
    limit, rows = 250, 400_000
    warehouse.declare({"e": {"keys": ["id"]}}, [model("m", "e", {"id": ("integer", "id"), "v": ("string", "v")})])
    for day, changed in ((1, "false"), (2, "id % 50 = 0")):
        text = f"md5((id + ({changed})::int)::varchar) || repeat('x', 2000)"
        duckdb.sql(f"copy (select id, {text} as v from range({rows}) t(id)) to '{warehouse.staged('a.parquet')}'")
        warehouse.build("--only", "e", "--at", f"2026-01-0{day}")
        command = [os.environ["HEADWATER_BINARY"], "run", "--only=m", f"--memory-limit={limit}MB"]
        assert timed(command, [], warehouse.root)[1] < limit + DEBUG_MEGABYTES
    counts = "count(*) as n, count(__valid_to) as ended, count_if(left(v, 32) = md5(id::varchar)) as first"
    found = json.loads(warehouse.command("sql", "--json", f"select {counts} from core.m_history").stdout)
    assert found == {"n": rows + rows // 50, "ended": rows // 50, "first": rows}
