"""Every transform and check gives the same rows and types on DuckDB and Spark as on the built-in engine."""

import json

import duckdb
import pytest

from tests.pipelines.test_expressions import AGGREGATES, ROWS, SCALARS, expressions
from tests.pipelines.test_quicketl import CASES, definition, derive, op, rows, summary, write_inputs

#: What an engine must refuse, of all that is tried here.
REFUSED_BY_BOTH = expressions("""
aggregate by two; ordered parquet
ln(abs(i) + 1); s similar to 'Ada.*'; reverse(s); lpad(s, 14, '*'); split_part(s, ' ', 2); string_split(s || '.', 'a')[1]
regexp_matches(s, '[0-9]+'); regexp_full_match(s, '[A-Za-z ]+'); regexp_extract(s, '[0-9]+'); regexp_extract(s, '(x)?([a-z]+)-', 2)
regexp_replace(s, '[aeiou]', '_'); regexp_replace(s, '[aeiou]', '_', 'g'); dayname(d); monthname(t); epoch(t)
strftime(t, '%Y/%m/%d %H:%M:%S.%f'); strftime(d, '%d %b %Y %H'); try_strptime(s, '%Y'); '2024-01-02'::date + i
(m % 2)::double; quantile_cont(i, 0.25); list(i); any_value(s); corr(i, m)
""")
DOUBLES_AS_TEXT = ["cast(f as varchar)", "ordered cast to text", "hash_key md5", "hash_key sha1", "hash_key sha256"]
REFUSED = {"duckdb": REFUSED_BY_BOTH, "spark": REFUSED_BY_BOTH + DOUBLES_AS_TEXT}
MORE_SCALARS = r"""
f / i; 0 / 0; f::decimal(38,2); m::double; m * m * m; round(m); round(f, 1); floor(m); i::varchar; b::int; i::boolean; -m
substr(s, 0, 3); substr(s, i); substr(s, -3, 2); left(s, -2); right(s, -2); left(s, i); trim(s); upper(s || 'ß'); strlen(s || 'å')
s || '\''$${x}'; s like '%\_%'; s like '_d%'; replace(s, '', 'x'); nullif(s, ''); coalesce(i, f); i in (7, null); i not in (7, null)
'2024-01-02'::date + i; (d || ' 01:02:03.5')::timestamp; ('1' || abs(i))::int; (i || '.5')::double; t::timestamptz::varchar
rank() over (order by b); ntile(2) over (order by i); sum(i) over (order by i rows 1 preceding); sum(i) over (order by b)
percent_rank() over (order by i); lag(s, 1, 'x') over (order by i desc); nth_value(i, 2) over (order by i); (m % 2)::double
"""
QUERIES = [
    "select distinct region from input order by 1 desc",
    "select id from input order by price desc, id limit 4 offset 3",
    "select id from input where qty not in (select qty from input where id < 3 and qty is not null) order by id",
    "select id from input where qty not in (select qty from input) order by id",
    "select id from input where price > (select avg(price) from input) or qty in (select id from input where id < 3) order by id",
    "select a.id, b.id as b from input a join input b on a.qty < b.qty and a.id = b.id + 1 order by 1",
    "select region from input where id < 9 intersect select region from input where id > 55 order by 1",
    "select region from input except all select region from input where id > 9 order by 1",
    "select rank() over (order by (qty - 3) / (qty - 3)) as r, count(*) over (partition by round((qty - 3) / 99)) as n from input order by id",
    "select count(*) as n from input",
    "select region, sum(qty) as total from input where false group by region",
    "select * from (values (1, 'a'), (2, null)) v(n, t) order by n",
]
OWN_CASES = {
    **{f"ordered {query}": [op("sql", query=query)] for query in QUERIES},
    "ordered semi and anti": [
        op("join", right={"type": "file", "path": "more.csv"}, on=["qty"], how="semi"),
        op("join", right={"type": "file", "path": "shops.jsonl"}, on=["region"], how="anti"),
    ],
    "first and last": [
        op("aggregate", group_by=["paid"], aggs={"a": "first(note)", "z": "last(qty)", "all": "string_agg(note)"})
    ],
    "ordered dedup last": [op("dedup", columns=["region"], keep="last", order_by=["qty"])],
    "ordered keys with nulls and separators": [
        op("hash_key", name=algorithm, columns=["note", "qty", "paid", "seen"], algorithm=algorithm, separator=", ")
        for algorithm in ("md5", "sha1", "sha256")
    ],
}


def outcome(folder, pipeline, engine, is_ordered=True):
    """`None` if the engine refuses it."""
    folder.write("p.yml", {**pipeline, "sink": {"type": "file", "path": f"{engine}.parquet"}})
    report = json.loads(folder.command("run", "p.yml", "--json", "--engine", engine, code=None).stdout)
    if "with the same result" in (report["error"] or ""):
        return None
    assert report["metadata"]["engine"] == engine
    assert report["status"] == "success" or report["check_results"], report["error"]
    table = folder.output(f"{engine}.parquet") if report["status"] == "success" else None
    return summary(report), table and (table.schema, repr(rows(table, is_ordered)))


@pytest.mark.parametrize("name", [*CASES, *OWN_CASES])
def test_pipelines(folder, engine, name):
    write_inputs(folder.root)
    pipeline = (
        definition(name, "") if name in CASES else {**definition("ordered copy", ""), "transforms": OWN_CASES[name]}
    )
    is_ordered = name.startswith("ordered")
    expected = None if name in REFUSED[engine] else outcome(folder, pipeline, "datafusion", is_ordered)
    assert outcome(folder, pipeline, engine, is_ordered) == expected


@pytest.mark.parametrize("step", ["derive_column", "aggregate"])
def test_expressions(folder, engine, step):
    duckdb.sql(ROWS).write_parquet(str(folder.root / "in.parquet"))

    def pipeline(texts):
        named = {f"e{number}": text for number, text in enumerate(texts)}
        transforms = derive(**named) if step == "derive_column" else [op(step, aggs=named)]
        return {"name": "p", "source": {"type": "file", "path": "in.parquet"}, "transforms": transforms}

    def columns(engine):
        table = folder.output(f"{engine}.parquet")
        picked = {text: table.select([f"e{number}"]) for number, text in enumerate(accepted)}
        return {text: (own.schema, repr(rows(own, True))) for text, own in picked.items()}

    every = expressions(SCALARS) + expressions(MORE_SCALARS) if step == "derive_column" else expressions(AGGREGATES)
    accepted = [text for text in every if text not in REFUSED[engine]]
    assert [text for text in every if text not in accepted and outcome(folder, pipeline([text]), engine)] == []
    assert outcome(folder, pipeline(accepted), "datafusion") and outcome(folder, pipeline(accepted), engine)
    own, expected = columns(engine), columns("datafusion")
    assert {text: (own[text], expected[text]) for text in accepted if own[text] != expected[text]} == {}


@pytest.mark.parametrize(
    "text", ["9223372036854775807 + n", "n // 0", "n % 0", "(n || '.5')::int", "(n * 1e30)::bigint"]
)
def test_what_fails_here_fails_there(folder, engine, text):
    folder.write("in.csv", "n\n1\n")
    for name in ("datafusion", engine):
        folder.run("in.csv", "out.csv", "--engine", name, transforms=derive(x=text), code=1)
    assert not (folder.root / "out.csv").exists()
