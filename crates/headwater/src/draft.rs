//! Drafts a model from an entity's silver table.

use headwater_engine::{Catalog, is_sensitive};
use headwater_formats::data_type_of;
use headwater_lake::{Lake, Zone};
use headwater_spec::{DataType, Model, Project, Result, model::key_column, names};
use serde::Serialize;

use crate::yaml_scalar as scalar;

#[derive(Debug, Serialize)]
pub struct DraftModel {
    pub name: String,
    pub entity: String,
    pub business_key: Vec<String>,
    /// The entity has no keys, so the first column stands for them.
    pub is_key_guessed: bool,
    pub attributes: Vec<DraftAttribute>,
    /// The project's models whose business keys are among the attributes, with those attributes.
    pub relationships: Vec<(String, Vec<String>)>,
    pub valid_from: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct DraftAttribute {
    pub name: String,
    pub column: String,
    #[serde(rename = "type")]
    pub data_type: DataType,
    pub sensitive: bool,
}

/// `table` is an entity or a child table that has been loaded.
pub fn draft_model(project: &Project, table: &str) -> Result<DraftModel> {
    let lake = Lake::open(project)?;
    let table = Catalog { project, lake: &lake }
        .find(Zone::Silver, &table.trim_start_matches("silver.").replace('.', names::SEPARATOR))?;
    let entity = crate::status::owner(project, &table)?;
    let name = names::unique(&table.replace(names::SEPARATOR, "_"), |name| project.model(name).is_some());
    let mut attributes: Vec<DraftAttribute> = Vec::new();
    for field in lake.table(Zone::Silver, &table)?.layout().unwrap_or_default().0 {
        let plain = field.name().trim_start_matches('_').replace(names::SEPARATOR, "_").to_lowercase();
        let is_taken = |wanted: &str| {
            wanted == names::fold(&key_column(&name)) || attributes.iter().any(|each| each.name == wanted)
        };
        let (name, data_type) = (names::unique(&plain, is_taken), data_type_of(field.data_type()));
        if !["__valid_from", "__valid_to"].contains(&field.name().as_str()) {
            attributes.push(DraftAttribute {
                name,
                column: field.name().clone(),
                data_type,
                sensitive: is_sensitive(&field),
            });
        }
    }
    let settings = &entity.settings;
    let of_field = |name: &String| {
        let alias = settings
            .fields
            .iter()
            .find(|(own, _)| names::reference(own) == names::reference(name))
            .and_then(|(_, field)| field.alias.as_ref());
        attributes.iter().find(|each| names::reference(&each.column) == names::reference(alias.unwrap_or(name)))
    };
    let places = attributes.iter().filter(|each| each.column.ends_with("__index") || each.column == "__row_id");
    let keys = settings.keys.iter().filter_map(of_field).chain(places);
    let mut business_key: Vec<String> = keys.map(|each| each.name.clone()).collect();
    let is_key_guessed = business_key.is_empty();
    business_key.extend(attributes.first().filter(|_| is_key_guessed).map(|first| first.name.clone()));
    let relationship = |model: &Model| {
        let part = |key: &String| {
            let is_it = |each: &&DraftAttribute| {
                each.name == names::fold(key) && each.data_type == model.attributes[key].data_type
            };
            attributes.iter().find(is_it).map(|each| each.name.clone())
        };
        let parts: Vec<String> = model.business_key.iter().map(part).collect::<Option<_>>()?;
        let is_free = attributes.iter().all(|each| each.name != names::fold(&key_column(&model.name)));
        (parts != business_key && is_free && !model.has_namespaces()).then(|| (model.name.clone(), parts))
    };
    let relationships = project.models.iter().filter_map(relationship).collect();
    let is_time = |each: &&DraftAttribute| {
        matches!(each.data_type, DataType::Date | DataType::Timestamp | DataType::TimestampNtz)
    };
    let valid_from = settings.valid_from.iter().chain(&entity.config.watermark).filter_map(of_field).find(is_time);
    let valid_from = valid_from.map(|each| each.column.clone());
    Ok(DraftModel { name, entity: table, business_key, is_key_guessed, attributes, relationships, valid_from })
}

/// A column's name as SQL, in YAML.
fn expression(column: &str) -> String {
    let is_plain = !column.starts_with(char::is_numeric) && column.chars().all(|c| c.is_alphanumeric() || c == '_');
    scalar(&if is_plain { column.to_owned() } else { format!("\"{}\"", column.replace('"', "\"\"")) })
}

impl DraftModel {
    /// A `models:` document, to append to the project file or to include.
    pub fn to_yaml(&self) -> String {
        let list = |names: &[String]| names.iter().map(|name| scalar(name)).collect::<Vec<_>>().join(", ");
        let doubt = if self.is_key_guessed { "    # a guess: the entity has no keys" } else { "" };
        let mut lines = vec![
            format!("\nmodels:\n  - name: {}", scalar(&self.name)),
            format!("    business_key: [{}]{doubt}\n    attributes:", list(&self.business_key)),
        ];
        lines.extend(self.attributes.iter().map(|each| {
            let flag = if each.sensitive { ", sensitive: true" } else { "" };
            format!("      {}: {{type: {}{flag}}}", scalar(&each.name), scalar(&each.data_type.to_string()))
        }));
        lines.extend((!self.relationships.is_empty()).then(|| "    relationships:".to_owned()));
        let relationships = self.relationships.iter();
        lines.extend(
            relationships
                .map(|(model, own)| format!("      {0}: {{model: {0}, attributes: [{1}]}}", scalar(model), list(own))),
        );
        lines.push(format!("    mappings:\n      - entity: {}", scalar(&self.entity)));
        lines.extend(self.valid_from.iter().map(|column| format!("        valid_from: {}", expression(column))));
        lines.push("        attributes:".to_owned());
        lines.extend(
            self.attributes
                .iter()
                .map(|each| format!("          {}: {}", scalar(&each.name), expression(&each.column))),
        );
        lines.join("\n") + "\n"
    }
}
