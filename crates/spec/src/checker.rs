//! Checks a YAML tree against the JSON Schema of the Rust types, reporting every problem at once,
//! and turns it into JSON that those types deserialise from.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json};

use crate::{
    DataType, Error, Result, Tolerance, Variables, names,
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
        "retention" => text.parse::<crate::Retention>().map(drop),
        "tolerance" => text.parse::<Tolerance>().map(drop),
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
            Value::Null => return keywords(schema).contains(&("null", "null")).then(|| "null".into()),
            _ if schema["x-any"] == true => self.any(node),
            _ if node.items().is_empty() && schema["minItems"] == 1 => {
                Err(Error::definition(format!("`{key}` is empty")))
            }
            _ if allows(schema, "array") => {
                let items = node.items().iter().filter_map(|item| self.item(item, &schema["items"], key));
                Ok(Json::Array(items.collect()))
            }
            Value::Map(_) if tag(schema).is_some() => match self.variant(node, schema) {
                Ok(variant) => return self.object(node, variant),
                Err(problem) => Err(problem),
            },
            Value::Map(_) if allows(schema, "object") => return self.object(node, schema),
            Value::Scalar(written) if !allows(schema, "object") => self.scalar(written, schema, key),
            _ if allows(schema, "object") => Err(Error::definition(format!("`{key}` must hold `key: value` pairs"))
                .remedy("put an ordinary space after each colon, and check the indentation")),
            _ => Err(Error::definition(format!("`{key}` must be a single value"))
                .remedy("put quotes around text that starts with [ or {")),
        };
        let locate = |problem: Error| if problem.place.file.is_some() { problem } else { node.locate(problem) };
        checked.map_err(|problem| self.problems.push(self.variables.scrub(locate(problem)))).ok()
    }

    /// Where no schema says what a scalar is, one without quotes is a number or a boolean if JSON spells it just so.
    fn any(&self, node: &Node) -> Result<Json> {
        match &node.value {
            Value::Null => Ok(Json::Null),
            Value::List(items) => items.iter().map(|item| self.any(item)).collect(),
            Value::Map(entries) => entries.iter().map(|(key, value)| Ok((key.text(), self.any(value)?))).collect(),
            Value::Scalar(written) => {
                let text = self.variables.expand(written).map_err(|problem| node.locate(problem))?;
                let spelt = if matches!(&*text, "True" | "False") { text.to_lowercase() } else { text.clone() };
                let is_literal =
                    |value: &Json| value.is_boolean() || value.is_i64() || (value.is_f64() && text.contains('.'));
                Ok(spelt.parse().ok().filter(|value| node.is_plain && is_literal(value)).unwrap_or(text.clone().into()))
            }
        }
    }

    /// The schema of the variant that a mapping's tag names.
    fn variant<'s>(&self, node: &Node, schema: &'s Json) -> Result<&'s Json> {
        let (tag, variants) = tag(schema).unwrap_or_default();
        let name = |variant: &'_ Json| variant["properties"][tag]["const"].as_str().unwrap_or("").to_owned();
        let known: Vec<String> = variants.iter().map(name).collect();
        let suggest = |word| names::suggest(word, known.iter().map(String::as_str));
        let written =
            node.get(tag).ok_or_else(|| Error::definition(format!("`{tag}` is missing")).remedy(suggest("")))?;
        let wanted = self.variables.expand(written.text())?;
        let variant = variants.iter().find(|variant| name(variant).eq_ignore_ascii_case(wanted.trim()));
        variant.ok_or_else(|| match wanted.as_str() {
            "chunk" | "embed" | "vector_store" => written
                .error(format!("`{wanted}` cannot be run, by Headwater or in a QuickETL pipeline"))
                .remedy("do that step in another tool, on a file or a table that the pipeline writes"),
            _ => written.error(format!("`{}` is not a value of `{tag}`", written.text())).remedy(suggest(&wanted)),
        })
    }

    /// Fails only where a required key was already reported, unless the checker has missed something.
    pub fn deserialize<T: DeserializeOwned>(&mut self, node: &Node, json: Json) -> Option<T> {
        let report = |cause| {
            if self.problems.is_empty() {
                self.problems.push(node.error(cause));
            }
        };
        serde_json::from_value(json).map_err(report).ok()
    }

    fn item(&mut self, node: &Node, schema: &Json, key: &str) -> Option<Json> {
        if matches!(node.value, Value::Null) && !allows(schema, "null") {
            let problem = node.error(format!("`{key}` has an empty item"));
            self.problems.push(problem.remedy("remove it, or put quotes around a word such as NULL"));
        }
        self.check(node, schema, key)
    }

    fn object(&mut self, node: &Node, schema: &Json) -> Option<Json> {
        let no_properties = Map::new();
        let properties = schema["properties"].as_object().unwrap_or(&no_properties);
        let mut object = Map::new();
        let mut suggested = Vec::new();
        for (key, value) in node.entries() {
            let name = key.text();
            let any_key = Some(&schema["additionalProperties"]).filter(|schema| schema.is_object());
            let named =
                properties.iter().find(|(own, property)| *own == name || aliases(property).any(|alias| alias == name));
            let Some((own_name, property)) =
                named.map(|(own, property)| (own.as_str(), property)).or(any_key.map(|any| (name, any)))
            else {
                let known = || properties.keys().map(String::as_str);
                suggested.extend(names::closest(name, known()));
                let problem = key.error(format!("unknown key `{}`", name.escape_debug()));
                self.problems.push(problem.remedy(names::suggest(name, known())));
                continue;
            };
            let stored_as = property["x-same-as"].as_str().unwrap_or(own_name);
            if let Some(json) = self.check(value, property, name)
                && object.insert(stored_as.to_owned(), json).is_some()
            {
                self.problems.push(key.error(format!("`{stored_as}` is set twice, under both its spellings")));
            }
        }
        for required in schema["required"].as_array().into_iter().flatten().filter_map(Json::as_str) {
            let mut spellings = aliases(&properties[required]).chain([required]).filter_map(|name| node.get(name));
            let written = spellings.any(|value| !matches!(value.value, Value::Null));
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
            let keyword = keywords.iter().find(|(spelling, _)| spelling.eq_ignore_ascii_case(text.trim()));
            return keyword.map(|(_, keyword)| Json::from(*keyword)).ok_or_else(|| {
                Error::definition(format!("`{written}` is not a value of `{key}`"))
                    .remedy(names::suggest(&text, keywords.iter().map(|(spelling, _)| *spelling)))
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
            let high =
                schema["maximum"].as_f64().unwrap_or(if schema["format"] == "uint64" { 1e15 } else { i32::MAX.into() });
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
    (kind == "object" && tag(schema).is_some())
        || schema["type"] == kind
        || schema["type"].as_array().is_some_and(|kinds| kinds.iter().any(|each| each == kind))
}

/// The branch of an `anyOf` that has the node's shape.
fn alternative_for<'a>(node: &Node, schema: &'a Json) -> &'a Json {
    let Some(alternatives) = schema["anyOf"].as_array() else { return schema };
    let is_map = matches!(node.value, Value::Map(_));
    let mut real = alternatives.iter().filter(|each| each["type"] != "null").map(|each| alternative_for(node, each));
    real.clone().find(|each| allows(each, "object") == is_map).or(real.next()).unwrap_or(schema)
}

fn aliases(schema: &Json) -> impl Iterator<Item = &str> {
    schema["x-aliases"].as_array().into_iter().flatten().filter_map(Json::as_str)
}

/// The key that tells a schema's variants apart, and the variants.
fn tag(schema: &Json) -> Option<(&str, &[Json])> {
    let variants = schema["oneOf"].as_array()?;
    let (tag, _) = variants.first()?["properties"].as_object()?.iter().find(|(_, key)| key["const"].is_string())?;
    Some((tag, variants))
}

/// Each spelling of a choice, with the keyword that it stands for.
fn keywords(schema: &Json) -> Vec<(&str, &str)> {
    let listed = schema["enum"].as_array().into_iter().flatten().chain([&schema["const"]]).filter_map(Json::as_str);
    let aliases = aliases(schema).filter_map(|alias| Some((alias, schema["const"].as_str()?)));
    let nested = schema["oneOf"].as_array().into_iter().flatten().flat_map(keywords);
    listed.map(|keyword| (keyword, keyword)).chain(aliases).chain(nested).collect()
}
