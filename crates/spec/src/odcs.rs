//! An Open Data Contract Standard file (version 3), as an entity's keys, fields and checks.

use serde_json::{Map, Value as Json, json};

use crate::{DataType, Result, names, yaml::Node};

const PRIVATE: [&str; 6] = ["restricted", "confidential", "sensitive", "private", "pii", "secret"];
/// Each operator, with the SQL that holds when a value meets it.
const OPERATORS: [(&str, &str); 8] = [
    ("mustBe", "="),
    ("mustNotBe", "<>"),
    ("mustBeGreaterThan", ">"),
    ("mustBeGreaterOrEqualTo", ">="),
    ("mustBeLessThan", "<"),
    ("mustBeLessOrEqualTo", "<="),
    ("mustBeBetween", "between"),
    ("mustNotBeBetween", "not between"),
];

fn text<'a>(node: &'a Node, key: &str) -> Option<&'a str> {
    node.get(key).map(Node::text).filter(|text| !text.is_empty())
}

fn items<'a>(node: &'a Node, key: &str) -> &'a [Node] {
    node.get(key).map_or(&[], Node::items)
}

fn is_set(node: &Node, key: &str) -> bool {
    text(node, key).is_some_and(|flag| flag.eq_ignore_ascii_case("true"))
}

fn name(node: &Node) -> &str {
    text(node, "physicalName").or(text(node, "name")).unwrap_or("")
}

fn identifier(name: &str) -> String {
    format!("\"{}\"", names::clean(name).replace('"', "\"\""))
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The entity's `settings` and its `checks`.
pub(crate) fn translate(contract: &Node, entity: &str) -> Result<(Json, Vec<Json>)> {
    let objects = items(contract, "schema");
    let is_its = |object: &&Node| {
        ["name", "physicalName"].iter().any(|key| text(object, key).is_some_and(|own| own.eq_ignore_ascii_case(entity)))
    };
    let object = objects.iter().find(is_its).or(objects.first().filter(|_| objects.len() == 1)).ok_or_else(|| {
        let problem =
            contract.nearest(&["schema"]).error(format!("the contract's `schema` has no object named `{entity}`"));
        problem.remedy(names::suggest(entity, objects.iter().map(name)))
    })?;
    let (mut fields, mut keys, mut checks) = (Map::new(), Vec::new(), Vec::new());
    let mut open: Vec<(String, &Node)> =
        items(object, "properties").iter().rev().map(|own| (name(own).to_owned(), own)).collect();
    while let Some((path, property)) = open.pop() {
        if property.get("properties").is_some() {
            open.extend(
                items(property, "properties")
                    .iter()
                    .rev()
                    .map(|own| (format!("{path}{}{}", names::SEPARATOR, name(own)), own)),
            );
            continue;
        }
        fields.insert(path.clone(), given(field(property)));
        if is_set(property, "primaryKey") {
            keys.push((
                text(property, "primaryKeyPosition").and_then(|position| position.parse::<i32>().ok()),
                path.clone(),
            ));
        }
        checks.extend(constraints(property, &path));
        checks.extend(
            items(property, "quality")
                .iter()
                .filter_map(|rule| quality(rule, Some(&path)).transpose())
                .collect::<Result<Vec<_>>>()?,
        );
    }
    checks.extend(
        items(object, "quality")
            .iter()
            .filter_map(|rule| quality(rule, None).transpose())
            .collect::<Result<Vec<_>>>()?,
    );
    keys.sort_by_key(|(position, _)| *position);
    let keys = Some(Vec::from_iter(keys.into_iter().map(|(_, key)| key))).filter(|keys| !keys.is_empty());
    Ok((given(json!({"fields": fields, "keys": keys})), checks.into_iter().map(given).collect()))
}

/// Without the keys that are null or false, so that they override nothing.
fn given(mut object: Json) -> Json {
    object
        .as_object_mut()
        .into_iter()
        .for_each(|keys| keys.retain(|_, value| !matches!(value, Json::Null | Json::Bool(false))));
    object
}

fn field(property: &Node) -> Json {
    let physical = text(property, "physicalType")
        .filter(|own| matches!(own.parse(), Ok(DataType::Decimal { .. })) && own.contains('('));
    // Version 3.0 has only `date` for any moment, and a number may be of any kind, so those are told from the values.
    let logical = text(property, "logicalType")
        .filter(|own| matches!(*own, "string" | "integer" | "boolean" | "timestamp" | "time"));
    let is_private = text(property, "classification").is_some_and(|class| PRIVATE.contains(&&*class.to_lowercase()));
    json!({"type": physical.or(logical), "required": is_set(property, "required"), "sensitive": is_private, "description": text(property, "description")})
}

fn constraints(property: &Node, column: &str) -> Vec<Json> {
    let mut checks = Vec::from_iter(is_set(property, "unique").then(|| json!({"type": "unique", "columns": [column]})));
    let Some(options) = property.get("logicalTypeOptions") else { return checks };
    let [min, max] = ["minimum", "maximum"].map(|key| text(options, key));
    checks.extend(min.or(max).map(|_| json!({"type": "range", "column": column, "min": min, "max": max})));
    checks.extend(
        text(options, "pattern")
            .map(|own| json!({"type": "pattern", "column": column, "regex": format!("(?s:.*?)(?:{own})(?s:.*)")})),
    );
    let length = format!("length({})", identifier(column));
    let limits = [
        ("minLength", &length, ">=", None),
        ("maxLength", &length, "<=", None),
        ("exclusiveMinimum", &identifier(column), ">", min),
        ("exclusiveMaximum", &identifier(column), "<", max),
    ];
    for (key, value, sign, bound) in limits {
        // In version 3.0 an exclusive limit is a flag on the plain one.
        let limit = if is_set(options, key) {
            bound
        } else {
            text(options, key).filter(|own| !own.eq_ignore_ascii_case("false"))
        };
        let limit =
            limit.map(|own| if own.parse::<f64>().is_ok_and(f64::is_finite) { own.to_owned() } else { literal(own) });
        checks.extend(limit.map(|limit| json!({"type": "expression", "expr": format!("{value} {sign} {limit}")})));
    }
    checks
}

/// `None` for a rule that is only described, or is another tool's.
fn quality(rule: &Node, column: Option<&str>) -> Result<Option<Json>> {
    let metric = text(rule, "metric").or(text(rule, "rule"));
    let measured = match (text(rule, "type").unwrap_or("library"), text(rule, "query")) {
        ("sql", Some(query)) => {
            let fill = |query: String, (name, value): (&str, String)| {
                query.replace(&format!("${{{name}}}"), &value).replace(&format!("{{{name}}}"), &value)
            };
            let own = column.map(identifier).unwrap_or_default();
            let names = [
                ("object", "input".to_owned()),
                ("table", "input".to_owned()),
                ("property", own.clone()),
                ("column", own),
            ];
            names.into_iter().fold(query.trim().trim_end_matches(';').to_owned(), fill)
        }
        ("library", _) if metric.is_some() => {
            let count = count(rule, metric.unwrap_or(""), column)?;
            let is_share = text(rule, "unit") == Some("percent");
            format!(
                "select {} from input",
                if is_share { format!("100.0 * ({count}) / greatest(count(*), 1)") } else { count }
            )
        }
        _ => return Ok(None),
    };
    let mut conditions = Vec::new();
    for (key, sign, given) in OPERATORS.iter().filter_map(|(key, sign)| Some((key, sign, rule.get(key)?))) {
        let numbers: Vec<&str> = given.items().iter().map(Node::text).collect();
        if numbers.len() != 1 + usize::from(sign.ends_with("between"))
            || !numbers.iter().all(|own| own.parse::<f64>().is_ok_and(f64::is_finite))
        {
            return Err(given.error(format!(
                "`{key}` needs {}",
                if sign.ends_with("between") { "two numbers" } else { "a number" }
            )));
        }
        conditions.push(format!("measured {sign} {}", numbers.join(" and ")));
    }
    let condition = if conditions.is_empty() { "measured = 0".to_owned() } else { conditions.join(" and ") };
    let name =
        [column, text(rule, "name").or(metric).or(Some("query"))].into_iter().flatten().collect::<Vec<_>>().join(": ");
    Ok(Some(json!({
        "type": "sql",
        "name": format!("{name} ({})", condition.replace("measured ", "")),
        "query": format!("select * from ({measured}\n) as result(measured) where ({condition}) is not true"),
        "severity": if matches!(text(rule, "severity"), Some("info" | "warn" | "warning")) { "warn" } else { "error" },
    })))
}

/// A metric as a SQL aggregate.
fn count(rule: &Node, metric: &str, column: Option<&str>) -> Result<String> {
    let (arguments, own) = (rule.get("arguments").unwrap_or(rule), column.map(identifier));
    let listed = |key| {
        Vec::from_iter(
            items(arguments, key)
                .iter()
                .filter(|item| !matches!(item.value, crate::yaml::Value::Null))
                .map(|item| literal(item.text())),
        )
    };
    let rows_where = |condition: String| format!("count(*) filter (where {condition})");
    Ok(match (metric, own) {
        ("rowCount", _) => "count(*)".to_owned(),
        ("nullValues", Some(own)) => rows_where(format!("{own} is null")),
        ("missingValues", Some(own)) => {
            let missing =
                Some(listed("missingValues")).filter(|values| !values.is_empty()).unwrap_or(vec![literal("")]);
            rows_where(format!("{own} is null or cast({own} as varchar) in ({})", missing.join(", ")))
        }
        ("invalidValues" | "validValues", Some(own))
            if arguments.get("validValues").or(arguments.get("pattern")).is_some() =>
        {
            let valid = Some(listed("validValues"))
                .filter(|values| !values.is_empty())
                .map(|values| format!("{own} not in ({})", values.join(", ")));
            let pattern = text(arguments, "pattern")
                .map(|pattern| format!("not regexp_like(cast({own} as varchar), {})", literal(pattern)));
            rows_where(valid.into_iter().chain(pattern).collect::<Vec<_>>().join(" or "))
        }
        ("duplicateValues" | "duplicateCount", Some(own)) => format!("count({own}) - count(distinct {own})"),
        ("duplicateValues" | "duplicateCount", None) if !items(arguments, "properties").is_empty() => {
            let columns: Vec<String> =
                items(arguments, "properties").iter().map(|own| identifier(own.text())).collect();
            format!("count(*) - count(distinct struct({}))", columns.join(", "))
        }
        _ => {
            let remedy = "use rowCount, or with their property and `arguments` nullValues, missingValues, invalidValues or duplicateValues";
            return Err(rule.error(format!("the metric `{metric}` cannot be measured here")).remedy(remedy));
        }
    })
}
