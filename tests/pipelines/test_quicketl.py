"""The same pipeline files on Headwater and on the real QuickETL. The faults where they differ are in
crates/cli/tests/cases/pipeline_faults.txt."""

import csv
import datetime
import json
import numbers
import random
import sqlite3
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.pipelines.conftest import Folder

SOURCES = {
    "sales": {"type": "file", "path": "sales.csv", "format": "csv"},
    "more": {"type": "file", "path": "more.csv", "format": "csv"},
    "shops": {"type": "file", "path": "shops.jsonl", "format": "json"},
    "typed": {"type": "file", "path": "typed.parquet"},
}


def op(name, /, **keys):
    return {"op": name, **keys}


def derive(**expressions):
    return [{"op": "derive_column", "name": name, "expr": text} for name, text in expressions.items()]


def window(*entries, **shared):
    return [op("window", columns=[{"name": f"w{n}", **shared, **entry} for n, entry in enumerate(entries)])]


def contract(**columns):
    return {"type": "contract", "contract_schema": {"name": "c", "columns": columns}}


PREDICATES = [
    "qty > 5",
    "price <= 20.5",
    "region == 'north'",
    'region = "south"',
    "region != 'north'",
    "region <> 'east'",
    "day >= 2025-02-01",
    "day < '2025-02-10'",
    "note IS NULL",
    "note is not null",
    "region IN ('north', 'west')",
    "qty NOT IN (1, 2, 3)",
    "note LIKE '%a%'",
    "paid",
    "NOT paid",
    "paid = true",
    "Shop Name = 'b'",
]
AGGREGATES = "sum avg mean min max count count_distinct nunique stddev std variance var median"
BY_DAY = {"partition_by": ["region"], "order_by": [{"column": "day", "descending": True}, "id"]}

#: Cases whose name starts with `ordered` must also agree on the order of their rows.
CASES = {
    "ordered copy": {},
    "ordered select": {"transforms": [op("select", columns=["price", "id", "Shop Name"])]},
    "ordered rename": {"transforms": [op("rename", mapping={"id": "Key", "qty": "how many"})]},
    "ordered swap": {"transforms": [op("rename", mapping={"id": "qty", "qty": "id"})]},
    **{f"ordered filter {text}": {"transforms": [op("filter", predicate=text)]} for text in PREDICATES},
    "ordered arithmetic": {"transforms": derive(a="qty * price", b="qty / 4", c="qty - 1", d="id + qty", e="7 / qty")},
    "ordered text": {
        "transforms": derive(a="upper(note)", b="lower(note)", c="trim(note)", d="length(note)", e="region + note")
    },
    "ordered concat": {"transforms": derive(a="concat(region, '-', note)", b='concat(region, "_x")')},
    "ordered nulls": {"transforms": derive(a="coalesce(note, region, 'none')", b="nullif(qty, 3)", c="abs(price)")},
    "ordered round": {"transforms": derive(a="round(price)", b="round(price, 1)", c="round(price, 0)")},
    "ordered constants": {"transforms": derive(a="1", b="2.5", c="'text'", d='"text"', e="true", f="qty")},
    "ordered replace in place": {"transforms": derive(qty="qty * 2")},
    "ordered cast": {
        "transforms": [op("cast", columns={"id": "string", "qty": "float", "price": "int", "day": "timestamp"})]
    },
    "ordered cast more": {
        "transforms": [
            op("cast", columns={"qty": "int32", "price": "decimal(10,2)", "seen": "date"}),
            op("cast", columns={"day": "STR"}),
        ]
    },
    "ordered cast to text": {
        "transforms": [*derive(x="price * 3"), op("cast", columns={"x": "str", "qty": "str", "paid": "str"})]
    },
    "ordered fill_null": {
        "transforms": [op("fill_null", columns={"qty": 0, "note": "n/a", "paid": False, "price": 1})]
    },
    "dedup": {"transforms": [op("select", columns=["region", "paid"]), op("dedup")]},
    "dedup by key": {"transforms": [op("select", columns=["id", "day", "Shop Name"]), op("dedup", columns=["day"])]},
    "ordered sort": {"transforms": [op("sort", by=["qty", "id"])]},
    "ordered sort descending": {"transforms": [op("sort", by=["region", "price", "id"], descending=True)]},
    "ordered limit": {"transforms": [op("limit", n=7)]},
    "ordered top": {
        "transforms": [op("sort", by=["price", "id"], descending=True), op("limit", n=5), op("select", columns=["id"])]
    },
    **{
        f"join {how}": {"with": ["shops"], "transforms": [op("join", right="shops", on=["region"], how=how)]}
        for how in ("inner", "left", "right", "outer")
    },
    "join on two": {"with": ["more"], "transforms": [op("join", right="more", on=["region", "qty"])]},
    "union": {"with": ["more"], "transforms": [op("union", sources=["more", "sales"])]},
    "aggregate": {
        "transforms": [
            op(
                "aggregate",
                group_by=["region"],
                aggs={f"{f}_{c}": f"{f}({c})" for f in AGGREGATES.split() for c in ("qty", "price")},
            )
        ]
    },
    "aggregate by two": {
        "transforms": [
            op(
                "aggregate",
                group_by=["paid", "region"],
                aggs={"n": "count(*)", "a": "first(note)", "z": "last(qty)", "l": "collect(qty)"},
            )
        ]
    },
    "window ranks": {
        "transforms": window(
            {"func": "row_number", "order_by": ["qty", "id"]},
            {"func": "rank"},
            {"func": "dense_rank"},
            order_by=["qty"],
        )
    },
    "window offsets": {
        "transforms": window({"func": "lag"}, {"func": "lead", "offset": 2, "default": -1}, column="qty", **BY_DAY)
    },
    "window running": {
        "transforms": window(*({"func": f} for f in ("sum", "avg", "min", "max")), column="qty", **BY_DAY)
    },
    "window unordered": {"transforms": window({"func": "sum", "column": "qty"})},
    "window whole": {
        "transforms": window(
            {"func": "count"}, *({"func": f, "column": "note"} for f in ("count", "first", "last")), **BY_DAY
        )
    },
    **{
        f"pivot {function}": {
            "transforms": [op("pivot", index=["region"], columns="Shop Name", values="qty", aggfunc=function)]
        }
        for function in ("sum", "mean", "count", "max", "first")
    },
    "unpivot": {"transforms": [op("unpivot", id_vars=["id"], value_vars=["qty", "price"])]},
    "unpivot named": {
        "transforms": [
            op("unpivot", id_vars=["id", "day"], value_vars=["region", "note"], var_name="k", value_name="v")
        ]
    },
    **{
        f"hash_key {algorithm}": {
            "transforms": [
                op("filter", predicate="price > -100"),
                op("hash_key", name="key", columns=["id", "day", "seen", "price"], algorithm=algorithm, separator="~"),
            ]
        }
        for algorithm in ("md5", "sha1", "sha256")
    },
    "ordered coalesce": {"transforms": [op("coalesce", name="label", columns=["note", "region"], default="none")]},
    "ordered parquet": {"source": SOURCES["typed"]},
    "parquet aggregate": {
        "source": SOURCES["typed"],
        "transforms": [op("aggregate", group_by=["small"], aggs={"total": "sum(exact)", "top": "max(single)"})],
    },
    "ordered json": {"source": SOURCES["shops"]},
    "glob": {"source": {"type": "file", "path": "*s.csv", "format": "csv"}},
    "ordered options": {
        "source": {
            "type": "file",
            "path": "odd.txt",
            "format": "csv",
            "options": {"delim": ";", "skip": 1, "nullstr": "NA"},
        }
    },
    "ordered no header": {
        "source": {"type": "file", "path": "odd.txt", "format": "csv", "options": {"header": False, "skip": 2}}
    },
    "ordered database": {
        "source": {"type": "database", "connection": "shop.db", "query": "select * from t order by id desc"}
    },
    "database table": {"source": {"type": "database", "connection": "sqlite://shop.db", "table": "t"}},
    "ordered csv sink": {"format": "csv"},
    "checks that pass": {
        "checks": [
            {"type": "not_null", "columns": ["id", "day"]},
            {"type": "unique", "columns": ["id", "note"]},
            {"type": "row_count", "min": 60, "max": 60},
            {"type": "accepted_values", "column": "region", "values": ["north", "south", "east", "west"]},
            {"type": "expression", "expr": "qty >= 1"},
            contract(id={"dtype": "int64", "nullable": False, "unique": True, "checks": ["ge(1)", "between(0, 60)"]}),
            contract(
                region={
                    "checks": ["str_length(4, 5)", "str_matches('[nsew]')", "isin(['north','south','east','west'])"]
                }
            ),
        ]
    },
    "checks that fail": {
        "checks": [
            {"type": "not_null", "columns": ["id", "qty"]},
            {"type": "not_null", "columns": ["missing"]},
            {"type": "unique", "columns": ["region"]},
            {"type": "row_count", "min": 61},
            {"type": "row_count", "max": 59},
            {"type": "accepted_values", "column": "qty", "values": [1, 2, 3]},
            {"type": "expression", "expr": "price > 0"},
            contract(id="string"),
            contract(missing="int64"),
            contract(price={"dtype": "float64", "checks": ["lt(10)"]}),
            contract(region={"nullable": False}),
            {**contract(id="int64"), "strict": True},
        ]
    },
}


def write_inputs(root):
    dice = random.Random(7)

    def maybe(*values):
        return None if dice.random() < 0.15 else dice.choice(values)

    for name, ids in (("sales", range(1, 61)), ("more", range(100, 120))):
        with (root / f"{name}.csv").open("w", newline="") as file:
            rows = csv.writer(file)
            rows.writerow(["id", "region", "qty", "price", "day", "seen", "paid", "note", "Shop Name"])
            for number in ids:
                day = datetime.datetime(2025, 1, 20) + datetime.timedelta(days=dice.randrange(30))
                seen = day + datetime.timedelta(seconds=dice.randrange(86400), milliseconds=dice.choice([0, 250]))
                prices, notes = (-3.5, 0.5, 2.5, 19.99, 20.5, 100, 1 / 3), ("a, b", " pad\t", 'Åsa "A"', "plain")
                region = maybe("north", "south", "east", "west")
                values = [maybe(*range(1, 10)), maybe(*prices), day.date(), seen, maybe("true", "false"), maybe(*notes)]
                rows.writerow([number, region, *values, dice.choice("abc")])
    shops = [
        ("north", 1, "2020-01-01"),
        ("north", 2, None),
        ("south", 3, "2021-06-30"),
        ("far", 4, None),
        (None, 5, None),
    ]
    lines = (json.dumps({"region": region, "id": number, "opened": opened}) for region, number, opened in shops)
    (root / "shops.jsonl").write_text("\n".join(lines))
    (root / "odd.txt").write_text("a title\nid;size\n1;NA\n2;3.5\n")
    typed = {
        "small": pa.array([1, 2, 1, None], pa.int16()),
        "single": pa.array([0.5, None, 2.25, 1], pa.float32()),
        "exact": pa.array([1, 2, None, 4]).cast(pa.decimal128(22, 2)),
        "items": [[1, 2], [], None, [3]],
        "place": [{"city": "Lund"}, None, {"city": None}, {"city": "Umeå"}],
    }
    pq.write_table(pa.table(typed), root / "typed.parquet")
    with sqlite3.connect(root / "shop.db") as db:
        db.executescript(
            "create table t (id integer, name text, w real); insert into t values (1, ' a', 1.5), (2, null, 2)"
        )


def definition(name, who):
    case = dict(CASES[name])
    sources = {source: SOURCES[source] for source in ["sales", *case.pop("with", [])]}
    inputs = {} if "source" in case else {"sources": sources} if len(sources) > 1 else {"source": sources["sales"]}
    kind = case.pop("format", "parquet")
    sink = {"type": "file", "path": f"{who}-{list(CASES).index(name)}.out", "format": kind}
    return {"name": "case", **inputs, **case, "sink": sink}


@pytest.fixture(scope="module")
def place(tmp_path_factory, peer_python):
    """The inputs, and what QuickETL made of every case."""
    place = Folder(tmp_path_factory.mktemp("quicketl"))
    write_inputs(place.root)
    files = [f"theirs-{number}.yml" for number in range(len(CASES))]
    for file, name in zip(files, CASES, strict=True):
        place.write(file, definition(name, "theirs"))
    command = [peer_python, Path(__file__).with_name("quicketl_runner.py"), *files]
    done = subprocess.run(command, cwd=place.root, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return place


def kind(data_type, has_sums):
    """QuickETL gives a constant a narrow or a decimal type, and a sum of integers the type double."""
    is_fraction = pa.types.is_floating(data_type) or pa.types.is_decimal(data_type)
    if is_fraction or pa.types.is_integer(data_type):
        return "fraction" if is_fraction or has_sums else "integer"
    return str(data_type).replace("item", "element")


def rows(table, is_ordered):
    def plain(value):
        return float(f"{value:.12g}") if isinstance(value, numbers.Number) and not isinstance(value, bool) else value

    found = [[plain(value) for value in row.values()] for row in table.to_pylist()]
    return found if is_ordered else sorted(found, key=repr)


def summary(result):
    checks = result["check_results"]
    steps = [(step["step_name"], step["step_type"], step["status"]) for step in result["step_results"]]
    outcomes = checks and (
        [(each["type"], each["passed"]) for each in checks["results"]],
        checks["passed"],
        checks["all_passed"],
    )
    return result["status"], result["rows_processed"], result["rows_written"], steps, outcomes


@pytest.mark.parametrize("name", CASES)
def test_the_same_file_gives_the_same_result(place, name):
    number = list(CASES).index(name)
    theirs = json.loads((place.root / f"theirs-{number}.json").read_text())
    assert (theirs["status"] == "success") == (name != "checks that fail"), theirs["error"]
    place.write("ours.yml", definition(name, "ours"))
    ours = json.loads(place.command("run", "ours.yml", "-j", code=int(name == "checks that fail")).stdout)
    assert summary(ours) == summary(theirs)
    assert set(theirs) <= set(ours) and set(theirs["metadata"]) <= set(ours["metadata"])

    own, other = (place.root / f"{who}-{number}.out" for who in ("ours", "theirs"))
    if name == "checks that fail":
        assert not own.exists() and ours["check_results"]["passed"] == 0
    elif name.endswith("csv sink"):
        assert own.read_text() == other.read_text()
    else:
        own, other = pq.read_table(own), pq.read_table(other)
        if name.startswith("pivot"):
            other = other.select(own.column_names) if set(other.column_names) == set(own.column_names) else other
        kinds = [[(f.name, kind(f.type, "sum" in str(CASES[name]))) for f in table.schema] for table in (own, other)]
        assert kinds[0] == kinds[1]
        assert own.num_rows > 0
        for own_row, other_row in zip(
            *(rows(table, name.startswith("ordered")) for table in (own, other)), strict=True
        ):
            assert own_row == other_row
