"""Writes the inputs. Scale 1 is 6.0 million TPC-H line items."""

import subprocess
import sys
from pathlib import Path
from xml.sax.saxutils import escape

import duckdb
import openpyxl

WORDS = "['amber','basalt','cedar','dune','ember','fjord','glacier','heath','islet','juniper','karst','lagoon']"

EVENTS = """
select o_orderkey as id, strftime(o_orderdate, '%Y-%m-%dT12:00:00Z') as created_at,
    struct_pack(id := o_custkey, clerk := o_clerk,
        geo := struct_pack(lat := o_custkey % 18000 / 100 - 90, lon := o_custkey % 36000 / 100 - 180)) as actor,
    struct_pack(status := o_orderstatus, priority := o_orderpriority, total := o_totalprice,
        rush := o_orderkey % 7 = 0, note := o_comment) as payload
from {orders}"""

BASKETS = """
select l_orderkey as id, min(l_shipdate) as shipped,
    list(struct_pack(part := l_partkey, quantity := l_quantity, price := l_extendedprice, mode := l_shipmode)
        order by l_linenumber) as items
from {lineitem} where l_orderkey % 2 = 0 group by all order by id"""


# Five million customers: 80% are in each system.
CRM = """
select i as id, {words}[(hash(i, 1) % 12)::int + 1] as first, 'Name' || hash(i, 2) % 90000 as last,
    if(hash(i, 3) % 10 = 0, null, 'User.' || hash(i, 4) % 100000000 || '@example.com') as email,
    if(hash(i, 5) % 100 = 0, 'test', 'active') as status, (hash(i, 6) % 500)::int as amount,
    timestamptz '2025-01-01 00:00:00Z' + to_seconds((hash(i, 7) % 30000000)::int) as updated_at
from range({rows}) as t(i) where i % 5 <> 0"""

ERP = """
select i as client_no, if(hash(i, 8) % 3 = 0, null, 'billing' || hash(i, 9) % 100000000 || '@example.com') as mail,
    'R' || hash(i, 10) % 200 as region, (hash(i, 11) % 90000)::int as credit
from range({rows}) as t(i) where i % 5 <> 1"""


def shape_query(shape: str, scale: float) -> str:
    """Tables unlike TPC-H's. Each has the key `id` and a number `amount`."""

    def word(seed: object) -> str:
        return f"{WORDS}[(hash(i, {seed}) % 12)::int + 1]"

    def column(n: int) -> str:
        die = f"hash(i, {n})"
        day = f"date '2020-01-01' + ({die} % 2000)::int"
        return [f"({die} % 100000)::int", f"round({die} % 1000000 / 1000, 3)", word(n), day, f"{die} % 2 = 0"][n % 5]

    rows, columns = {
        "wide": (200_000, ["i as id", *(f"{column(n)} as c{n}" for n in range(300))]),
        "text_keys": (
            3_000_000,
            [
                "md5(i::varchar)::uuid::varchar as id",
                f"{word(1)} || '.' || i || '@example.com' as email",
                "timestamp '2024-01-01' + to_seconds((hash(i) % 31000000)::int) as seen_at",
                "hash(i, 2) / 2e19 as score",
            ],
        ),
        "sparse": (
            2_000_000,
            ["i as id", *(f"if(hash({n}, i, 1) % 10 = 0, {column(n)}, null) as c{n}" for n in range(60))],
        ),
        "long_text": (
            400_000,
            [
                "i as id",
                f"""array_to_string([{word("k")} || [' ', ', ', ' "so" ', chr(10), ' '][(hash(k, i) % 5)::int + 1]
                    || hash(k, i, 1) % 1000 for k in range(20 + i % 120)], ' ') as body""",
            ],
        ),
    }[shape]
    return f"select {', '.join(columns)}, (hash(i, -1) % 500)::int as amount from range({int(rows * scale)}) as t(i)"


class Inputs:
    """Makes each input when it is first asked for."""

    def __init__(self, folder: Path, scale: float) -> None:
        self.folder, self.scale = folder, scale
        self.db = duckdb.connect(config={"temp_directory": str(folder / "spill")})
        folder.mkdir(parents=True, exist_ok=True)

    def path(self, name: str) -> Path:
        path = self.folder / name
        if not path.exists():
            self.write(name, path)
        return path

    def table(self, name: str) -> str:
        return f"read_csv('{self.path(name + '.csv')}')"

    def write(self, name: str, path: Path) -> None:
        stem, extension = name.split(".", 1)
        if name in ("lineitem.csv", "orders.csv"):
            generator = Path(sys.executable).with_name("tpchgen-cli")
            command = [str(generator), "csv", "-s", str(self.scale), f"--tables={stem}", "-o", str(self.folder)]
            subprocess.run(command, check=True, capture_output=True)
        elif extension == "xlsx":
            self.write_workbook(path)
        elif extension == "xml":
            self.write_xml(path)
        else:
            self.db.execute(f"copy ({self.query(stem)}) to '{path}'")

    def query(self, stem: str) -> str:
        match stem:
            case "lineitem" | "orders":
                return f"from {self.table(stem)}"
            case "lineitem_100":
                return f"from {self.table('lineitem')} limit 100"
            case "lineitem_few":
                every = max(1, round(600 * self.scale))
                return f"""select * replace (l_quantity + 2 as l_quantity) from {self.table("lineitem")}
                    where hash(l_linenumber, l_orderkey) % {every} = 0"""
            case "lineitem_next":
                return self.next_snapshot("lineitem", "l_orderkey, l_linenumber", "l_quantity", "l_linenumber + 10")
            case "orders_next":
                return self.next_snapshot("orders", "o_orderkey", "o_shippriority", "o_orderkey * -1")
            case "text_keys_next":
                return f"from ({self.next_snapshot('text_keys', 'id', 'amount', 'id || 0')}) order by hash(id, 7)"
            case "crm" | "erp":
                return (CRM if stem == "crm" else ERP).format(words=WORDS, rows=int(5_000_000 * self.scale))
            case "crm_next":
                changed = (
                    "if(hash(id) % 200 < 2 or id < 0, timestamptz '2026-01-01 12:00:00Z', updated_at) as updated_at"
                )
                return f"select * replace ({changed}) from ({self.next_snapshot('crm', 'id', 'amount', 'id * -1 - 1')})"
            case "erp_next":
                return self.next_snapshot("erp", "client_no", "credit", "client_no * -1 - 1")
            case "regions":
                return "select 'R' || i as code from range(199) as t(i)"
            case "events":
                return EVENTS.format(orders=self.table("orders"))
            case "baskets":
                return BASKETS.format(lineitem=self.table("lineitem"))
            case _ if stem.endswith("_next"):
                return self.next_snapshot(stem.removesuffix("_next"), "id", "amount", "id * -1 - 1")
            case _:
                return shape_query(stem, self.scale)

    def next_snapshot(self, name: str, key: str, number: str, new_key: str) -> str:
        """1% of the rows updated, 0.5% deleted and 0.5% new, scattered."""
        table, lot = self.table(name), f"hash({key}) % 200"
        return f"""
            select * replace ({number} + ({lot} < 2)::int as {number}) from {table} where {lot} <> 2
            union all
            select * replace ({new_key} as {new_key.split()[0]}) from {table} where {lot} = 3"""

    def some_orders(self, rows: int) -> tuple[list[str], list[tuple[object, ...]]]:
        orders = self.db.sql(f"from {self.table('orders')} limit {int(rows * self.scale)}")
        return orders.columns, orders.fetchall()

    def write_workbook(self, path: Path) -> None:
        names, rows = self.some_orders(200_000)
        workbook = openpyxl.Workbook(write_only=True)
        sheet = workbook.create_sheet()
        for row in [names, *rows]:
            sheet.append(row)
        workbook.save(path)

    def write_xml(self, path: Path) -> None:
        names, rows = self.some_orders(500_000)
        with path.open("w") as out:
            out.write("<orders>\n")
            for row in rows:
                fields = (f"<{name}>{escape(str(value))}</{name}>" for name, value in zip(names, row, strict=True))
                out.write(f"<order>{''.join(fields)}</order>\n")
            out.write("</orders>\n")
