"""SQL that DuckDB users type gives DuckDB's answers."""

import datetime
import decimal

import duckdb
import pytest

ROWS = """
select * from (values
    (7, 2.5::double, 19.99::decimal(10,2), 'Ada Lovelace', date '2024-02-29', timestamp '2024-12-31 23:59:58.25', true),
    (-7, -0.125, -0.05, ' pad-12 ', date '1969-12-28', timestamp '2025-03-02 00:00:00', false),
    (0, 1e21, 2.50, '', date '2025-01-05', timestamp '2025-01-05 12:00:00', true),
    (null, null, null, null, null, null, null)
) as t(i, f, m, s, d, t, b)"""

SCALARS = """
i / 2; i // 2; i % 3; i ** 2; i ^ 2; -i + 2 * (i - 1); m * 1.25; m / 3; m + i; f * i
abs(i); sign(f); round(f, 2); round(m, 1); floor(f); ceil(f); sqrt(abs(i)); power(i, 2); ln(abs(i) + 1); log10(100)
greatest(i, 3); least(i, f); isnan(f); isfinite(f); cast(least(f, 9) + 0.2 as integer); cast(m as bigint); i::double
cast(f as varchar); cast(t as varchar); d::varchar; m::varchar; b::varchar; try_cast(s as integer); '12'::int + i
i between -7 and 0; i not between 1 and 9; i in (0, 7); i is distinct from 7; not b or i > 0; b and s <> ''
case when i > 0 then 'up' when i < 0 then 'down' else 'flat' end; case i when 7 then f end; if(b, i, -i); ifnull(i, 0)
s || '!' || i; s ilike 'ADA%'; s not like '%-%'; s similar to 'Ada.*'; upper(s); len(s); length(s); reverse(s)
substr(s, 2, 3); substring(s from 2 for 3); left(s, 3); right(s, 2); replace(s, 'a', 'o'); lpad(s, 14, '*'); repeat(s, 2)
ltrim(s); rtrim(s); split_part(s, ' ', 2); strpos(s, 'a'); position('a' in s); contains(s, 'Love'); starts_with(s, 'A')
ends_with(s, 'e'); concat_ws('-', s, 'x'); md5(s); sha1(s); sha256(s); string_split(s || '.', 'a')[1]; ascii('a') + i
regexp_matches(s, '[0-9]+'); regexp_full_match(s, '[A-Za-z ]+'); regexp_extract(s, '[0-9]+'); regexp_extract(s, '(x)?([a-z]+)-', 2)
regexp_replace(s, '[aeiou]', '_'); regexp_replace(s, '[aeiou]', '_', 'g')
year(d); quarter(d); month(t); week(d); day(d); dayofweek(d); isodow(d); dayofyear(d); hour(t); minute(t); second(t)
extract(year from d); date_part('month', d); dayname(d); monthname(t); last_day(d); epoch(t); epoch_ms(t); epoch_ms(i)
date_trunc('month', t); date_trunc('week', d)::date; t::date; d + 3; d - date '2024-01-01'; t + interval 90 minute
(d + interval 1 month)::date; (d - interval '1 year')::date; date_add(t, interval 2 day); make_date(2024, 1, abs(i) + 1)
date_diff('day', d, t); date_diff('month', d, t); datediff('year', d, t); date_diff('hour', d, t); date_diff('week', d, t)
strftime(t, '%Y/%m/%d %H:%M:%S.%f'); strftime(d, '%d %b %Y %H'); strptime('03/02/2024', '%d/%m/%Y'); try_strptime(s, '%Y')
d < current_date; t > '2025-01-01'; d = '2025-01-05'; i > '3'; sum(i) over (); row_number() over (order by i nulls last)
"""
AGGREGATES = """
sum(i); sum(m); sum(b::int); avg(i); avg(m); median(i); median(m); count(distinct b); count_if(i > 0); min(s); max(d)
sum(i) / count(*); sum(case when b then m else 0 end); sum(i) filter (where b); max(m) - min(m); round(avg(m), 1)
stddev(i); stddev_pop(i); var_pop(i); bool_and(b); bool_or(b); arg_max(s, i); min_by(s, m); quantile_cont(i, 0.25)
string_agg(s, '|'); list(i); any_value(s); corr(i, m)
"""


def expressions(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split("; ")]


def plain(value):
    if isinstance(value, float | decimal.Decimal | int) and not isinstance(value, bool):
        return float(f"{value:.12g}")
    return value.replace(tzinfo=None) if isinstance(value, datetime.datetime) else value


@pytest.mark.parametrize(
    ("step", "text"),
    [("derive_column", SCALARS), ("aggregate", AGGREGATES), ("sql", SCALARS)],
    ids=["scalar", "aggregate", "sql"],
)
def test_expressions_give_what_duckdb_gives(folder, step, text):
    duckdb.sql(ROWS).write_parquet(str(folder.root / "in.parquet"))
    every = {f"e{number}": each for number, each in enumerate(expressions(text)) if step != "sql" or "**" not in each}
    listed = ", ".join(f"{each} as {name}" for name, each in every.items())
    order = "" if step == "aggregate" else "order by i nulls last"
    transforms = {
        "derive_column": [
            *({"op": step, "name": name, "expr": each} for name, each in every.items()),
            {"op": "sort", "by": "i"},
        ],
        "aggregate": [{"op": step, "aggs": every}],
        "sql": [{"op": step, "query": f"select {listed} from input {order}"}],
    }
    folder.run("in.parquet", transforms=transforms[step])
    ours, theirs = folder.output(), duckdb.sql(f"select {listed} from ({ROWS}) {order}").to_arrow_table()

    def values(table):
        return {each: [plain(value) for value in table[name].to_pylist()] for name, each in every.items()}

    own, other = values(ours), values(theirs)
    assert {each: (own[each], other[each]) for each in own if own[each] != other[each]} == {}
