//! Checks a YAML tree against the JSON Schema of the Rust types, reporting every problem at once,
//! and turns it into JSON that those types deserialise from.

use serde_json::{Map, Value as Json};

use crate::{
    DataType, Error, Result, Variables, names,
    project::{Glob, Name, TimeZone},
    read_options::{CellRange, Character, Charset, FileType, TimeFormat},
    schedule::{ClockTime, Cron},
    settings::{Archive, Compression},
    source::{LineEnd, Lookback},
    tokens::TokenFormat,
    yaml::{Node, Value},
};

/// Declares a type that YAML spells as text and `FromStr` checks. `parse_format` must list it.
macro_rules! text_type {
    ($type:ty, $format:literal) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                $format.into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string", "format": $format})
            }
        }
    };
}
pub(crate) use text_type;

fn parse_format(format: &str, text: &str) -> Result<()> {
    match format {
        "cell-range" => text.parse::<CellRange>().map(drop),
        "character" => text.parse::<Character>().map(drop),
        "charset" => text.parse::<Charset>().map(drop),
        "clock-time" => text.parse::<ClockTime>().map(drop),
        "cron" => text.parse::<Cron>().map(drop),
        "line-end" => text.parse::<LineEnd>().map(drop),
        "lookback" => text.parse::<Lookback>().map(drop),
        "token-format" => text.parse::<TokenFormat>().map(drop),
        "compression" => text.parse::<Compression>().map(drop),
        "data-type" => text.parse::<DataType>().map(drop),
        "file-type" => text.parse::<FileType>().map(drop),
        "glob" => text.parse::<Glob>().map(drop),
        "name" => text.parse::<Name>().map(drop),
        "no-archive" => Archive::parse_none(text).map(drop),
        "time-format" => text.parse::<TimeFormat>().map(drop),
        "time-zone" => text.parse::<TimeZone>().map(drop),
        _ => Ok(()),
    }
}

pub struct Checker<'a> {
    pub variables: &'a Variables,
    pub problems: Vec<Error>,
}

impl Checker<'_> {
    /// The JSON for `node`, less the parts that are empty or were reported as problems.
    pub fn check(&mut self, node: &Node, schema: &Json, key: &str) -> Option<Json> {
        let schema = alternative_for(node, schema);
        let checked = match &node.value {
            // `type: null` is a keyword of substitutions.
            Value::Null => return keywords(schema).contains(&"null").then(|| "null".into()),
            _ if allows(schema, "array") => {
                let items = node.items().iter().filter_map(|item| self.item(item, &schema["items"], key));
                Ok(Json::Array(items.collect()))
            }
            Value::Map(entries) if allows(schema, "object") => return self.object(node, entries, schema),
            Value::Scalar(written) if !allows(schema, "object") => self.scalar(written, schema, key),
            _ if allows(schema, "object") => Err(Error::definition(format!("`{key}` must hold `key: value` pairs"))
                .remedy("put an ordinary space after each colon, and check the indentation")),
            _ => Err(Error::definition(format!("`{key}` must be a single value"))
                .remedy("put quotes around text that starts with [ or {")),
        };
        checked.map_err(|problem| self.problems.push(node.locate(problem))).ok()
    }

    fn item(&mut self, node: &Node, schema: &Json, key: &str) -> Option<Json> {
        if matches!(node.value, Value::Null) {
            let problem = node.error(format!("`{key}` has an empty item"));
            self.problems.push(problem.remedy("remove it, or put quotes around a word such as NULL"));
        }
        self.check(node, schema, key)
    }

    fn object(&mut self, node: &Node, entries: &[(Node, Node)], schema: &Json) -> Option<Json> {
        let no_properties = Map::new();
        let properties = schema["properties"].as_object().unwrap_or(&no_properties);
        let mut object = Map::new();
        let mut suggested = Vec::new();
        for (key, value) in entries {
            let name = key.text();
            let any_key = Some(&schema["additionalProperties"]).filter(|schema| schema.is_object());
            let Some(property) = properties.get(name).or(any_key) else {
                let known = || properties.keys().map(String::as_str);
                suggested.extend(names::closest(name, known()));
                let problem = key.error(format!("unknown key `{}`", name.escape_debug()));
                self.problems.push(problem.remedy(names::suggest(name, known())));
                continue;
            };
            let stored_as = property["x-same-as"].as_str().unwrap_or(name);
            if let Some(json) = self.check(value, property, name)
                && object.insert(stored_as.to_owned(), json).is_some()
            {
                self.problems.push(key.error(format!("`{stored_as}` is set twice, under both its spellings")));
            }
        }
        for required in schema["required"].as_array().into_iter().flatten().filter_map(Json::as_str) {
            let written = node.get(required).is_some_and(|value| !matches!(value.value, Value::Null));
            if !written && !object.contains_key(required) && !suggested.contains(&required) {
                self.problems.push(node.nearest(&[required]).error(format!("`{required}` is missing or empty")));
            }
        }
        Some(Json::Object(object))
    }

    fn scalar(&self, written: &str, schema: &Json, key: &str) -> Result<Json> {
        let text = self.variables.expand(written)?;
        // Messages quote what was written, since a variable's value may be a secret.
        let invalid = |expected: &str| Error::definition(format!("`{key}` must be {expected}, not `{written}`"));
        let keywords = keywords(schema);
        if !keywords.is_empty() {
            let keyword = keywords.iter().find(|keyword| keyword.eq_ignore_ascii_case(text.trim()));
            return keyword.map(|keyword| Json::from(*keyword)).ok_or_else(|| {
                Error::definition(format!("`{written}` is not a value of `{key}`"))
                    .remedy(names::suggest(&text, keywords.iter().copied()))
            });
        }
        if allows(schema, "boolean") {
            return match text.trim().to_lowercase().as_str() {
                "true" | "yes" | "on" => Ok(true.into()),
                "false" | "no" | "off" => Ok(false.into()),
                _ => Err(invalid("true or false")),
            };
        }
        if allows(schema, "integer") || allows(schema, "number") {
            let low = schema["minimum"].as_f64().unwrap_or(i32::MIN.into());
            let high = schema["maximum"].as_f64().unwrap_or(i32::MAX.into());
            let number = text.trim().parse::<f64>().ok().filter(|number| (low..=high).contains(number));
            return match number {
                Some(number) if allows(schema, "number") => Ok(number.into()),
                Some(number) if number.fract() == 0.0 => Ok((number as i64).into()),
                _ if allows(schema, "number") => Err(invalid(&format!("a number from {low} to {high}"))),
                _ => Err(invalid(&format!("a whole number from {low} to {high}"))),
            };
        }
        parse_format(schema["format"].as_str().unwrap_or(""), &text).map_err(|mut problem| {
            if text != written && !text.is_empty() {
                problem.message = problem.message.replace(&text, written);
            }
            problem
        })?;
        Ok(text.into())
    }
}

fn allows(schema: &Json, kind: &str) -> bool {
    schema["type"] == kind || schema["type"].as_array().is_some_and(|kinds| kinds.iter().any(|each| each == kind))
}

/// The branch of an `anyOf` that has the node's shape.
fn alternative_for<'a>(node: &Node, schema: &'a Json) -> &'a Json {
    let Some(alternatives) = schema["anyOf"].as_array() else { return schema };
    let is_map = matches!(node.value, Value::Map(_));
    let mut real = alternatives.iter().filter(|each| each["type"] != "null").map(|each| alternative_for(node, each));
    real.clone().find(|each| allows(each, "object") == is_map).or(real.next()).unwrap_or(schema)
}

fn keywords(schema: &Json) -> Vec<&str> {
    let listed = schema["enum"].as_array().into_iter().flatten().chain([&schema["const"]]).filter_map(Json::as_str);
    listed.chain(schema["oneOf"].as_array().into_iter().flatten().flat_map(keywords)).collect()
}
