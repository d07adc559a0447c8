"""The benchmark's model as an engineer would script it: python model_peer.py VERSION SLOT

It keeps folders of Parquet files with no Delta log, and knows that each source has one row for each key.
"""

import json
import sys
from pathlib import Path

import duckdb

SOURCES = {
    "crm": ("id", "first || ' ' || last as name, lower(email) as email, amount as points", "status <> 'test'"),
    "erp": ("client_no", "mail as email, region as region_code, credit, key(region) as region_key", "true"),
}
VALUES = "no, name, email, points, region_code, credit, region_key"

VERSIONS = f"""
with events as (
    select customer_key, __valid_from from crm_rows union select customer_key, __valid_from from erp_rows
), states as (
    select e.customer_key, e.__valid_from, coalesce(c.no, r.no) as no, c.name, coalesce(r.email, c.email) as email,
        c.points, r.region_code, r.credit, r.region_key,
        coalesce(c.__change <> 'delete' or r.__change <> 'delete', false) as live,
        case when r.email is not null then 'erp' when c.email is not null then 'crm' end as email_source
    from events e
    asof left join crm_rows c on c.customer_key = e.customer_key and c.__valid_from <= e.__valid_from
    asof left join erp_rows r on r.customer_key = e.customer_key and r.__valid_from <= e.__valid_from
), changes as (
    from states
    qualify hash(live, {VALUES}) is distinct from lag(hash(live, {VALUES})) over (partition by customer_key order by __valid_from)
)
select *, lead(__valid_from) over (partition by customer_key order by __valid_from) as __valid_to
from changes qualify live"""

# With no earlier rows, a key has at most two versions, and one join finds them.
FIRST_VERSIONS = """
with pairs as materialized (
    select customer_key, coalesce(c.no, r.no) as no, c.name, c.email as crm_email, r.email as erp_email, c.points,
        r.region_code, r.credit, r.region_key, c.__valid_from as crm_from, r.__valid_from as erp_from
    from crm c full join erp r using (customer_key)
)
select customer_key, no, name, coalesce(erp_email, crm_email) as email, points, region_code, credit, region_key,
    greatest(crm_from, erp_from) as __valid_from, null::timestamptz as __valid_to,
    case when erp_email is not null then 'erp' when crm_email is not null then 'crm' end as email_source
from pairs
union all by name
select customer_key, no, name, crm_email as email, points, crm_from as __valid_from, erp_from as __valid_to
from pairs where crm_from < erp_from"""

WINNERS = """customer_key, no, if(name is null, null, 'crm') as name, email_source as email,
    if(points is null, null, 'crm') as points, if(region_code is null, null, 'erp') as region_code,
    if(credit is null, null, 'erp') as credit"""


def feed(entity: str, version: int) -> str:
    table = Path("lake/silver", entity)
    actions = [json.loads(line) for line in (table / f"_delta_log/{version:020}.json").read_text().splitlines()]
    kind = "cdc" if version else "add"
    files = [str(table / action[kind]["path"]) for action in actions if kind in action]
    return f"""(select *{"" if version else ", 'insert' as _change_type"} from read_parquet({files}))"""


def stored(table: str) -> str:
    return f"read_parquet('peer/{table}/*.parquet')"


def write(table: str, query: str, version: int, replaces: bool = False) -> None:
    folder = Path("peer", table)
    folder.mkdir(parents=True, exist_ok=True)
    old = list(folder.iterdir()) if replaces else []
    duckdb.execute(f"copy ({query}) to '{folder}/{version}.tmp' (format parquet)")
    (folder / f"{version}.tmp").rename(folder / f"{version}.parquet")
    for path in old:
        path.unlink()


def stage(name: str, version: int, slot: str) -> None:
    key, values, condition = SOURCES[name]
    time = "updated_at" if name == "crm" else f"timestamptz '{slot}'"
    rows = f"from {feed(name, version)} where {condition} and _change_type"
    query = f"""select key({key}) as customer_key, {key} as no, {values}, {time} as __valid_from, 'replace' as __change
        {rows} in ('insert', 'update_postimage')"""
    if version:
        query += f""" union all by name
            select key({key}) as customer_key, {key} as no, timestamptz '{slot}' as __valid_from, 'delete' as __change
            {rows} = 'delete'"""
    duckdb.execute(f"create table {name} as select *, {version} as __version, now() as __loaded_at from ({query})")
    write(f"stage/customer__{name}", f"from {name}", version, replaces=True)
    Path(f"peer/base/customer__{name}").mkdir(parents=True, exist_ok=True)
    Path(f"peer/base/customer__{name}/{version}.parquet").hardlink_to(f"peer/stage/customer__{name}/{version}.parquet")


def main(version: int, slot: str) -> None:
    duckdb.execute("set preserve_insertion_order = false")
    duckdb.execute("create macro key(part) as md5(strlen(part::varchar) || ':' || part::varchar)")
    for name in SOURCES:
        stage(name, version, slot)
    duckdb.execute("""create table touched as
        select customer_key, no, 'crm' as __source, __loaded_at from crm
        union all select customer_key, no, 'erp', __loaded_at from erp anti join crm using (no)""")
    links = "select customer_key, region_key, 'erp' as __source, __loaded_at from erp where region_key is not null"
    if version:
        for name in SOURCES:
            duckdb.execute(
                f"create table {name}_rows as from {stored(f'base/customer__{name}')} semi join touched using (no)"
            )
        known = "(select no from crm_rows where __version = 0 union all select no from erp_rows where __version = 0)"
        write("base/customer", f"from touched anti join {known} using (no)", version)
        old_links = "(from erp_rows where __version = 0)"
        write(
            "base/customer__region_link",
            f"from ({links}) anti join {old_links} using (customer_key, region_key)",
            version,
        )
    else:
        write("base/customer", "from touched", version)
        write("base/customer__region_link", links, version)
    duckdb.execute(f"create table versions as {VERSIONS if version else FIRST_VERSIONS}")
    for table, query in {
        "customer_history": f"select customer_key, {VALUES}, __valid_from, __valid_to from versions",
        "customer": f"select customer_key, {VALUES} from versions where __valid_to is null",
        "customer_sources": f"select {WINNERS} from versions where __valid_to is null",
    }.items():
        kept = f"from {stored(f'core/{table}')} anti join touched using (no) union all " * version
        write(f"core/{table}", kept + query, version, replaces=True)
    regions = "read_parquet('lake/core/region/*.parquet') as regions"
    print(
        duckdb.execute(
            f"select count(region_key) from {stored('core/customer')} anti join {regions} using (region_key)"
        ).fetchall()
    )


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
