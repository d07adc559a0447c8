//! Changes mappings and fields in a project's files. Nothing else in them can be reached from here.

use std::{fs, io::Write, path::Path};

use headwater_spec::{
    Context, Error, Invocation, Model, Problems, Project, Result, edit::Change, names, pipeline::Origin,
};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const MAPPING_KEYS: [&str; 2] = ["where", "valid_from"];
const FIELD_KEYS: [&str; 9] =
    ["type", "alias", "required", "mask", "sensitive", "domain", "description", "track_changes", "profile"];
const MAX_CHANGES: usize = 1000;

/// Only what is named changes, and null removes it.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "give `model`, `mapping` and `attributes` or `settings`; or `entity` and `fields`")]
pub enum Edit {
    Mapping {
        model: String,
        mapping: String,
        /// A SQL expression for each attribute.
        #[serde(default)]
        attributes: IndexMap<String, Option<String>>,
        /// `where` and `valid_from`.
        #[serde(default)]
        settings: IndexMap<String, Option<String>>,
    },
    Fields {
        entity: String,
        /// For each field: type, alias, required, mask, sensitive, domain, description, track_changes or profile.
        fields: IndexMap<String, IndexMap<String, Value>>,
    },
}

#[derive(Debug, Serialize)]
pub struct Edited {
    pub file: String,
    pub has_changed: bool,
    pub warnings: Problems,
}

fn model<'a>(project: &'a Project, name: &str) -> Result<&'a Model> {
    project.model(name).ok_or_else(|| {
        Error::definition(format!("the project has no model `{name}`"))
            .remedy(names::suggest(name, project.models.iter().map(|model| model.name.as_str())))
    })
}

/// A model's attributes, and its mappings as they are written.
pub fn mappings(project: &Project, name: &str) -> Result<Value> {
    let model = model(project, name)?;
    let attributes = model.attributes.iter().map(|(name, own)| {
        json!({"name": name, "type": own.data_type.to_string(), "is_key": model.business_key.contains(name)})
    });
    let mappings = model.mappings.iter().enumerate().map(|(position, own)| {
        let written = |key| model.origin.written(&["mappings", &position.to_string(), key]);
        let settings = Value::from_iter(MAPPING_KEYS.map(|key| (key, written(key))));
        json!({"name": own.name, "entity": own.entity, "attributes": written("attributes"), "settings": settings})
    });
    Ok(json!({"model": model.name, "attributes": Value::from_iter(attributes), "mappings": Value::from_iter(mappings)}))
}

/// An entity's own `fields`, as they are written.
pub fn fields(project: &Project, entity: &str) -> Result<Value> {
    let written = project.entity(entity)?.origin.written(&["settings", "fields"]);
    Ok(json!({"fields": written.as_object().cloned().unwrap_or_default()}))
}

fn allowed<'a>(key: &'a str, keys: &[&str]) -> Result<&'a str> {
    let refusal = || {
        Error::definition(format!("`{key}` cannot be edited here")).remedy(names::suggest(key, keys.iter().copied()))
    };
    keys.contains(&key).then_some(key).ok_or_else(refusal)
}

/// The key as the file spells it, if it has one for the same name.
fn spelling(origin: &Origin, path: &[&str], name: &str) -> String {
    let written = origin.written(path);
    let mut keys = written.as_object().into_iter().flat_map(|keys| keys.keys());
    keys.find(|key| names::reference(key) == names::reference(name)).map_or(name, String::as_str).to_owned()
}

impl Edit {
    /// The item, the list that it is in, and what changes in it.
    fn changes<'a>(&self, project: &'a Project) -> Result<(&'a Origin, &'static str, Vec<Change>)> {
        let mut changes = Vec::new();
        let mut set =
            |path: &[&str], value: Value| changes.push((path.iter().map(|key| key.to_string()).collect(), value));
        let (origin, list) = match self {
            Self::Mapping { model: name, mapping, attributes, settings } => {
                let model = model(project, name)?;
                let known = || model.mappings.iter().map(|own| own.name.as_str());
                let position =
                    known().position(|own| own.to_lowercase() == mapping.to_lowercase()).ok_or_else(|| {
                        Error::definition(format!("{name} has no mapping `{mapping}`"))
                            .remedy(names::suggest(mapping, known()))
                    })?;
                let path = ["mappings", &position.to_string(), "attributes"];
                for (attribute, sql) in attributes {
                    set(&[path[0], path[1], path[2], &spelling(&model.origin, &path, attribute)], json!(sql));
                }
                for (key, sql) in settings {
                    set(&[path[0], path[1], allowed(key, &MAPPING_KEYS)?], json!(sql));
                }
                (&model.origin, "models")
            }
            Self::Fields { entity, fields } => {
                let origin = &project.entity(entity)?.origin;
                for (field, (key, value)) in
                    fields.iter().flat_map(|(field, own)| own.iter().map(move |own| (field, own)))
                {
                    let field = spelling(origin, &["settings", "fields"], field);
                    if value.is_array() || value.is_object() {
                        return Err(Error::definition(format!("`{key}` must be a single value")));
                    }
                    set(&["settings", "fields", &field, allowed(key, &FIELD_KEYS)?], value.clone());
                }
                (origin, "entities")
            }
        };
        if changes.len() > MAX_CHANGES {
            return Err(Error::definition(format!("an edit sets at most {MAX_CHANGES} values")));
        }
        Ok((origin, list, changes))
    }

    /// Validates the project as the edit would leave it, and then saves the file unless this is a `dry_run`.
    pub fn apply(&self, project: &Project, invocation: &Invocation, dry_run: bool) -> Result<Edited, Problems> {
        let edited =
            self.changes(project).and_then(|(origin, list, changes)| origin.edit(&project.files, list, &changes));
        let (path, text) = edited.map_err(|problem| vec![problem])?;
        let mut files = project.files.clone();
        let has_changed = files.texts.insert(path.clone(), text.clone()).as_ref() != Some(&text);
        let changed = crate::open(Some(&project.files.main), &Invocation { files, ..invocation.clone() })?;
        // A mapping that was wrong already must not stand in the way of mending another.
        let known = crate::check_mappings(project).err().unwrap_or_default();
        let mut problems = crate::check_mappings(&changed).err().unwrap_or_default();
        problems.retain(|problem| !known.iter().any(|old| old.message == problem.message));
        if !project.files.are_current() {
            problems.push(Error::definition("the project's files have changed meanwhile").remedy("try again"));
        }
        if problems.is_empty() && has_changed && !dry_run {
            problems.extend(save(&path, &text).context(format_args!("write {}", path.display())).err());
        }
        let warnings = self.rebuild_needed(project, &changed).into_iter().collect();
        if problems.is_empty() {
            Ok(Edited { file: path.display().to_string(), has_changed, warnings })
        } else {
            Err(problems)
        }
    }

    /// A mask, an alias or a type does not reach the rows that are loaded already.
    fn rebuild_needed(&self, before: &Project, after: &Project) -> Option<Error> {
        let Self::Fields { entity, fields: edited } = self else { return None };
        let [before_fields, after_fields] = [before, after].map(|project| fields(project, entity).unwrap_or_default());
        let origin = &before.entity(entity).ok()?.origin;
        let names = Vec::from_iter(edited.keys().map(|name| spelling(origin, &["settings", "fields"], name)));
        let differs = |key: &&str| {
            names.iter().any(|name| before_fields["fields"][name][key] != after_fields["fields"][name][key])
        };
        let key = ["mask", "alias", "type"].into_iter().find(differs)?;
        crate::history(before, entity, 1).ok()?.first()?;
        let command = if key == "mask" { "rebuild --purge" } else { "rebuild" };
        let warning = Error::definition(format!(
            "the rows in the lake do not get the new `{key}`, and loads may stop until they do"
        ));
        Some(warning.remedy(format!("run `headwater {command}` for {entity}")))
    }
}

/// The file is replaced whole, and keeps its permissions and the links to it.
fn save(path: &Path, text: &str) -> std::io::Result<()> {
    let path = path.canonicalize()?;
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().set_permissions(fs::metadata(&path)?.permissions())?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(&path).map(drop)?)
}
