//! Each step of a build as a query that `headwater sql` can run. The build gets the same rows without a plan.

use headwater_spec::{DataType, Model, model::key_column};
use serde::Serialize;

use crate::{
    key,
    layout::{Composite, Layout, NAMESPACE, Value},
    source::Source,
};

#[derive(Clone, Debug, Serialize)]
pub struct Step {
    /// With its zone.
    pub table: String,
    /// What is done with the query's rows.
    pub action: &'static str,
    pub sql: String,
}

fn name(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

fn text(value: &str) -> String {
    format!("'{}'", value.replace('\'', "''"))
}

fn list(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    items.into_iter().collect::<Vec<_>>().join(separator)
}

fn columns<'a>(values: impl IntoIterator<Item = &'a Value>, layout: &Layout) -> String {
    list(
        [&layout.key].into_iter().chain(values.into_iter().map(|value| &value.field)).map(|field| name(field.name())),
        ", ",
    )
}

pub fn steps(layout: &Layout, sources: &[Option<Source>], first_unread: impl Fn(&Source) -> u64) -> Vec<Step> {
    let (model, mut steps) = (layout.model, Vec::new());
    let mut add = |zone, table: &str, action, sql| steps.push(Step { table: format!("{zone}.{table}"), action, sql });
    for source in sources.iter().flatten() {
        let table = model.source_table(source.mapping);
        let action =
            "each version's rows are counted and ordered by key, and a key whose last row left gets a tombstone";
        add("stage", &table, action, stage(model, source, first_unread(source)));
        add("base", &table, "appended", format!("select * from stage.{}", name(&table)));
    }
    add("base", &model.name, "those that it lacks are appended", first_seen(layout, layout.identifying().collect()));
    for (relationship, link) in model.relationships.keys().zip(layout.links()) {
        add(
            "base",
            &model.link_table(relationship),
            "those that it lacks are appended",
            first_seen(layout, vec![link]),
        );
    }
    let changed = "merged, for the keys that changed";
    add("core", &model.history_table(), changed, history(layout));
    let current = format!(
        "select {}\nfrom core.{} where __valid_to is null",
        columns(&layout.values, layout),
        name(&model.history_table())
    );
    add("core", &model.name, changed, current);
    model.winners_table().into_iter().for_each(|table| add("core", &table, changed, winners(layout)));
    steps
}

/// The key of some values, after the `prefix` of any namespace.
fn key_after(prefix: Option<String>, parts: &[String]) -> String {
    let spelt = |part: &String| format!("coalesce(strlen({part}::varchar) || ':' || {part}::varchar, '-')");
    let has_part = list(parts.iter().map(|part| format!("{part} is not null")), " or ");
    format!("case when {has_part} then md5({}) end", list(prefix.into_iter().chain(parts.iter().map(spelt)), " || "))
}

fn key_of(attributes: &[String], namespace: Option<&String>) -> String {
    key_after(
        namespace.map(|namespace| text(&key::prefix(Some(namespace)))),
        &Vec::from_iter(attributes.iter().map(|own| name(own))),
    )
}

fn stage(model: &Model, Source { mapping, plan, .. }: &Source, first: u64) -> String {
    let typed = plan.attributes.iter().map(|(own, formula)| {
        let data_type = match model.attributes[own].data_type {
            DataType::String | DataType::Time => "varchar".to_owned(),
            DataType::Integer => "bigint".to_owned(),
            DataType::Timestamp => "timestamptz".to_owned(),
            DataType::TimestampNtz => "timestamp".to_owned(),
            DataType::Binary => "bytea".to_owned(),
            other => other.to_string(),
        };
        format!("cast({} as {data_type}) as {}", formula.sql, name(own))
    });
    let time = plan.valid_from.iter().map(|formula| format!("{} as __valid_from", formula.sql));
    let namespace = mapping.namespace.iter().map(|namespace| format!("{} as {NAMESPACE}", text(namespace)));
    let links = model.relationships.iter().filter(|(_, relationship)| mapping.maps(relationship));
    let links = links.map(|(own, relationship)| (own, key_of(&relationship.attributes, mapping.namespaces.get(own))));
    let keys = [(&model.name, key_of(&model.business_key, mapping.namespace.as_ref()))].into_iter().chain(links);
    format!(
        "select {},\n  *\nfrom (\n  select {},\n    _change_type, _commit_version as __version\n  from table_changes({}, {first}){}\n)",
        list(keys.map(|(own, key)| format!("{key} as {}", name(&key_column(own)))), ",\n  "),
        list(typed.chain(time).chain(namespace), ",\n    "),
        text(&format!("silver.{}", mapping.entity)),
        plan.filter.as_ref().map_or(String::new(), |filter| format!("\n  where {}", filter.sql)),
    )
}

fn base(model: &Model, source: usize) -> String {
    format!("base.{}", name(&model.source_table(&model.mappings[source])))
}

/// Each distinct key with `values`, and the source that first had it.
fn first_seen(layout: &Layout, values: Vec<&Value>) -> String {
    let own = columns(values.iter().copied(), layout);
    let present = values
        .iter()
        .filter(|value| !value.identifies)
        .map(|value| format!(" and {} is not null", name(value.field.name())));
    let present = list(present, "");
    let observed = values[0].sources.iter().map(|&(source, _)| {
        let (mapping, table) = (text(&layout.model.mappings[source].name), base(layout.model, source));
        format!("select {own}, {mapping} as __source, __loaded_at, {source} as __order\n  from {table} where __change in ('replace', 'add'){present}")
    });
    let all = list(observed, "\n  union all\n  ");
    format!(
        "select distinct on ({own}) {own}, __source, __loaded_at\nfrom (\n  {all}\n)\norder by {own}, __loaded_at, __order"
    )
}

/// Names `times` all times at which a key can change, and `s0`, `s1`, … the row that each source held at each.
fn held(layout: &Layout) -> (String, String) {
    let (key, sources) = (name(layout.key.name()), 0..layout.given.len());
    let times = sources.clone().flat_map(|source| {
        ["__valid_from", "__seen_at"]
            .map(|time| format!("select {key}, {time} as __time from {}", base(layout.model, source)))
    });
    let held = sources.clone().map(|source| {
        let table = base(layout.model, source);
        format!(
            "s{source} as (
  select distinct on (t.{key}, t.__time) t.__time, v.*
  from times t
  join {table} v on v.{key} = t.{key} and v.__valid_from <= t.__time and v.__change in ('replace', 'add')
  left join {table} e on e.{key} = v.{key} and e.__seen_at <= t.__time and (
    e.__change = 'remove' and e.__sequence = v.__sequence and e.__rows = 0
    or e.__change = 'delete' and (e.__sequence > v.__sequence or e.__seen_at >= v.__valid_from and t.__time < v.__seen_at))
  where e.{key} is null
  order by t.{key}, t.__time, v.__valid_from desc, v.__sequence desc
)"
        )
    });
    let joins = sources
        .map(|source| format!("left join s{source} on s{source}.{key} = t.{key} and s{source}.__time = t.__time"));
    let with = format!("with times as (\n  {}\n),\n{}", list(times, "\n  union "), list(held, ",\n"));
    (with, format!("from times t\n  {}", list(joins, "\n  ")))
}

/// `result` of the source that wins a value.
fn surviving(value: &Value, result: impl Fn(usize) -> String) -> String {
    let column = name(value.field.name());
    let case = |(position, &(source, _)): (usize, &(usize, usize))| {
        let rivals = value.sources[position + 1..].iter().filter(|_| position >= value.ranked);
        let beats = rivals.map(|(other, _)| {
            format!(" and (s{other}.{column} is null or s{other}.__valid_from <= s{source}.__valid_from)")
        });
        format!("when s{source}.{column} is not null{} then {}", list(beats, ""), result(source))
    };
    let cases = list(value.sources.iter().enumerate().map(case), " ");
    if cases.is_empty() { "null".to_owned() } else { format!("(case {cases} end)") }
}

fn surviving_value(value: &Value, layout: &Layout) -> String {
    let Some(Composite { parts, namespaces }) = &value.composite else {
        return surviving(value, |source| format!("s{source}.{}", name(value.field.name())));
    };
    let parts = || parts.iter().map(|&part| &layout.values[part]);
    let prefixes = parts()
        .filter(|part| !part.identifies)
        .chain(parts())
        .map(|part| surviving(part, |source| text(&key::prefix(namespaces[source].as_deref()))));
    key_after(
        Some(format!("coalesce({})", list(prefixes, ", "))),
        &Vec::from_iter(parts().map(|part| surviving_value(part, layout))),
    )
}

fn named(sql: String, value: &Value) -> String {
    format!("{sql} as {}", name(value.field.name()))
}

fn is_live(layout: &Layout) -> String {
    list((0..layout.given.len()).map(|source| format!("s{source}.__time is not null")), " or ")
}

fn history(layout: &Layout) -> String {
    let ((with, from), key) = (held(layout), name(layout.key.name()));
    let window = format!("over (partition by {key} order by __valid_from)");
    let compared = ["__live".to_owned()].into_iter().chain(layout.values.iter().map(|value| name(value.field.name())));
    format!(
        "{with},
states as (
  select t.{key}, t.__time as __valid_from, {} as __live,
    {}
  {from}
),
changes as (
  select *, {} as __differs
  from states
)
select {}, __valid_from, __valid_to
from (select *, lead(__valid_from) {window} as __valid_to from changes where __differs)
where __live",
        is_live(layout),
        list(layout.values.iter().map(|value| named(surviving_value(value, layout), value)), ",\n    "),
        list(compared.map(|column| format!("({column} is distinct from lag({column}) {window})")), "\n    or "),
        columns(&layout.values, layout),
    )
}

fn winners(layout: &Layout) -> String {
    let ((with, from), key) = (held(layout), name(layout.key.name()));
    let names = layout
        .contested()
        .map(|(_, value)| named(surviving(value, |source| text(&layout.model.mappings[source].name)), value));
    let last = format!(
        "join (select {key}, max(__time) as __time from times group by {key}) l on l.{key} = t.{key} and l.__time = t.__time"
    );
    let values =
        list(layout.identifying().map(|value| named(surviving_value(value, layout), value)).chain(names), ",\n  ");
    format!("{with}\nselect t.{key},\n  {values}\n{from}\n  {last}\nwhere {}", is_live(layout))
}
