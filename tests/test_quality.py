"""Signals on the example project, and profiles and checks beside DuckDB."""

import json
import xml.etree.ElementTree as ET

import duckdb
import pytest
from deltalake import DeltaTable

from tests.conftest import Project
from tests.connectors.web import Web


@pytest.fixture
def shop(tmp_path):
    """The example, after four steady days."""
    project = Project(tmp_path)
    (tmp_path / "headwater.yaml").unlink()
    project.command("init")
    for day in range(1, 5):
        (tmp_path / f"staging/orders/day-{day}.jsonl").write_text(order(200 + day, 2) + order(300 + day, 3))
        assert "warning" not in project.command("run", "--at", f"2026-01-0{day}").stderr
    assert findings(project) == []
    return project


def order(number, customer):
    item = {"sku": "TEA", "quantity": 1, "price": 4.5}
    fields = {"customer_id": customer, "placed_at": "2026-01-01T09:30:00Z", "ship_to": {"city": "Oslo"}}
    return json.dumps({"order_id": number, **fields, "items": [item]}) + "\n"


def findings(project, at="2026-01-05"):
    tables = json.loads(project.command("check", "--json", "--at", at).stdout)["tables"]
    return [(table["table"], each["name"]) for table in tables for each in table["checks"] if not each["passed"]]


def edit(project, name, change):
    (project.root / name).write_text(change((project.root / name).read_text()))


def test_a_halved_delivery_is_reported_at_its_origin_and_not_where_keys_go_missing(shop):
    extra = "".join(f"{n},Firm {n},11122,4111111111111111,2024-01-01\n" for n in (4, 5, 6))
    edit(shop, "staging/customers/customers.csv", lambda text: text + extra)
    (shop.root / "staging/orders/late.jsonl").write_text(order(900, 6))
    shop.command("rebuild", "customers", "--restart")
    shop.command("run", "--at", "2026-01-05")
    edit(shop, "staging/customers/customers.csv", lambda text: text.removesuffix(extra))
    assert shop.command("run", "--at", "2026-01-06").stderr.count("warning") == 1
    assert findings(shop, "2026-01-06") == [("silver.customers", "row_count")]


def test_a_column_gone_null(shop):
    edit(shop, "staging/products/products.csv", lambda text: text.replace("Groceries", "").replace("Kitchen", ""))
    assert shop.command("run", "--at", "2026-01-05").stderr.count("warning") == 1
    assert findings(shop) == [("silver.products", "null_rate(category)")]


def test_an_orphan_key(shop):
    (shop.root / "staging/orders/late.jsonl").write_text(order(900, 99))
    shop.command("run", "--at", "2026-01-05")
    assert findings(shop) == [("core.purchase", "unresolved(customer)")]
    assert json.loads(shop.command("status", "--json").stdout)["models"][2]["score"] == 90


def test_a_stale_feed(shop):
    assert shop.command("run", "--at", "2026-01-09").stderr.count("nothing new has come for 5 days") == 1
    assert findings(shop, "2026-01-09") == [("silver.orders", "stale")]


def test_a_sensitive_field_mapped_into_gold(shop):
    onward = "  - {name: top, source: {type: table, table: gold.revenue}, sink: {type: table, table: gold.top}}\n"
    edit(shop, "warehouse.yaml", lambda text: text + onward)
    edit(shop, "headwater.yaml", lambda text: text.replace("card: {", "company: {sensitive: true}\n        card: {"))
    assert findings(shop) == [("gold.revenue", "sensitive(name)")]
    assert shop.command("run", "--at", "2026-01-05").stderr.count("warning") == 1
    assert findings(shop) == [("gold.revenue", "sensitive(name)")]
    assert "Harbour" not in shop.command("profile", "gold.top").stdout
    reached = json.loads(shop.command("lineage", "--governance", "--json").stdout)["sensitive"]
    assert {each["place"] for each in reached["silver.customers.company"]} >= {
        "bronze.customers.company",
        "base.customer__customers.name",
        "core.customer_history.name",
        "gold.top.name",
    }


def test_rows_that_another_writer_removed_do_not_reconcile(shop):
    DeltaTable(shop.root / "lake/bronze/products").delete("sku = 'TEA'")
    assert findings(shop) == [("silver.products", "reconciliation")]


@pytest.mark.parametrize("is_dated", [True, False])
def test_the_sp500_snapshots_raise_no_alarm(project, shared, is_dated):
    project.define(keys=["Symbol"])
    paths = sorted((shared / "data/snapshots-sp500").glob("*.csv"))
    for path in paths:
        project.staged("constituents.csv").write_bytes(path.read_bytes())
        report = project.run(*(["--at", path.stem[3:]] if is_dated else []))
        assert report["checks"] == []
        assert json.loads(project.command("status", "--json").stdout)["score"] == 100
    assert len(paths) == 20


ROWS = """select i as id, (hash(i) % 50000)::bigint - 100 as wide, (i % 7)::bigint as narrow,
    (hash(i, 1) % 100000) / 7.0::double as real, ((hash(i, 2) % 99999) / 100)::decimal(9, 2) as price,
    case when i % 10 > 0 then 'ö' || repeat('x', (i % 9)::int) || hash(i, 3) % 120000 end as name,
    ['new', 'paid', 'paid', 'lost'][i % 4 + 1] as state, date '2020-01-01' + (i % 900)::int as day, i % 3 = 0 as flag
    from range(400000) as t(i)"""


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("loaded"))
    duckdb.sql(ROWS).write_parquet(str(project.staged("a.parquet")))
    project.run()
    return project


@pytest.mark.parametrize("way", ["load", "table", "file"])
def test_profiles_agree_with_duckdb(loaded, way):
    if way == "load":
        profile = json.loads(next(loaded.root.glob("lake/profile/e/*.json")).read_text())["profiles"][0]
    else:
        name = "e" if way == "table" else "staging/e/a.parquet"
        profile = json.loads(loaded.command("profile", name, "--json").stdout)
    rows = duckdb.read_parquet(str(loaded.staged("a.parquet")))
    assert (profile["rows"], [column["name"] for column in profile["columns"]]) == (400_000, rows.columns)
    for column in profile["columns"]:
        name, is_text = column["name"], column["type"] == "string"
        measure = f"length({name})" if is_text else f"try_cast({name} as double)"
        figures = f"count({name}), count(distinct {name}), min({name})::text, max({name})::text, avg({measure})"
        values, distinct, low, high, mean = rows.aggregate(figures).fetchall()[0]
        assert (column["nulls"], column["min"], column["max"]) == (400_000 - values, low, high), name
        assert column["distinct"] == pytest.approx(distinct, rel=0 if column["is_exact"] else 0.02), name
        if column["type"] not in ("date", "boolean"):
            assert column["mean_length" if is_text else "mean"] == pytest.approx(mean), name
        assert sum(count for _, count in column["histogram"]) == values, name
        counts = dict(rows.aggregate(f"{name}::text, count(*)", name).fetchall())
        assert all(counts[value] == count for value, count in column["frequent"]), name
    assert profile["columns"][6]["frequent"][0] == ["paid", 200_000]


CHECKS = [
    ({"type": "not_null", "column": "name"}, "count(*) - count(name)"),
    ({"type": "unique", "column": "wide"}, "count(*) - count(distinct wide)"),
    ({"type": "accepted_values", "column": "state", "values": ["new", "paid"]}, "count_if(state = 'lost')"),
    ({"type": "expression", "expr": "length(name) < 12"}, "count_if(length(name) >= 12)"),
    ({"type": "range", "column": "price", "min": 0.5, "max": 900}, "count_if(price not between 0.5 and 900)"),
    ({"type": "range", "column": "day", "max": "2021-01-01"}, "count_if(day > '2021-01-01')"),
    ({"type": "pattern", "column": "name", "regex": r".x+\d+"}, r"count_if(not regexp_full_match(name, '.x+\d+'))"),
    ({"type": "references", "column": "wide", "table": "e", "to": "id"}, "count_if(wide < 0)"),
    ({"type": "sql", "query": "from input where real > price"}, "count_if(real > price)"),
]


def test_check_counts_agree_with_duckdb_and_go_into_junit(loaded):
    definition = json.loads((loaded.root / "headwater.yaml").read_text())
    definition["entities"][0]["checks"] = [check for check, _ in CHECKS]
    (loaded.root / "checked.yaml").write_text(json.dumps(definition))
    report = json.loads(loaded.command("check", "checked.yaml", "--json", "--junit", "out.xml", code=1).stdout)
    expected = duckdb.read_parquet(str(loaded.staged("a.parquet"))).aggregate(", ".join(sql for _, sql in CHECKS))
    assert [each["failed_rows"] for each in report["tables"][0]["checks"]] == list(expected.fetchall()[0])
    suite = ET.parse(loaded.root / "out.xml").find("testsuite")
    assert (suite.get("failures"), len(suite.findall("testcase/failure"))) == ("9", 9)


def test_suggested_checks_can_be_pasted_and_pass(loaded):
    drafted = loaded.command("profile", "e", "--suggest").stdout
    assert "{type: unique, columns: [id]}" in drafted
    assert "values: [paid, lost, new]" in drafted
    indented = "".join(f"    {line}\n" for line in drafted.splitlines())
    entity = f"entities:\n  - name: e\n    source: {{name: in}}\n{indented}"
    (loaded.root / "drafted.yaml").write_text(f"name: test\nsources: [{{name: in, type: staging}}]\n{entity}")
    assert f"{len(drafted.splitlines()) - 1} passed, 0 failed" in loaded.command("check", "drafted.yaml").stdout


def test_lineage_events_and_a_trace_are_sent(shop):
    with Web(lambda _: {}) as web:
        variables = [f"--var={name}={web.url}" for name in ("OPENLINEAGE_URL", "OTEL_EXPORTER_OTLP_ENDPOINT")]
        shop.command("run", "--only", "products", "revenue", *variables)
    *events, trace = web.asked
    assert [(each.path, each.json["job"]["name"], each.json["eventType"]) for each in events] == [
        ("/api/v1/lineage", job, kind)
        for job in ("entity.products", "pipeline.revenue")
        for kind in ("START", "COMPLETE")
    ]
    columns = events[-1].json["outputs"][0]["facets"]["columnLineage"]["fields"]
    assert columns["revenue"]["inputFields"] == [{"namespace": "shop", "name": "core.purchase_line", "field": "amount"}]
    root, *spans = trace.json["resourceSpans"][0]["scopeSpans"][0]["spans"]
    assert [(span["name"], span["parentSpanId"]) for span in spans] == [
        (name, root["spanId"]) for name in ("products", "revenue")
    ]
    assert "nothing more was sent to OpenLineage" in shop.command("run", *variables).stderr
