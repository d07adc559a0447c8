//! Drafts entities from what a source holds.

use std::{collections::HashSet, fmt::Write};

use headwater_connectors::{
    database::{self, TableDescription},
    files,
};
use headwater_spec::edit::scalar;
use headwater_spec::{Error, Family, Project, ReadOptions, Result, Source, SourceKind, names};
use serde::Serialize;

use crate::intake;

#[derive(Debug, Serialize)]
pub struct Discovered {
    pub source: String,
    pub entities: Vec<DiscoveredEntity>,
    /// How many were left out because the project reads them already.
    pub already_defined: usize,
}

#[derive(Debug, Default, Serialize)]
pub struct DiscoveredEntity {
    pub name: String,
    pub table: Option<String>,
    pub path: Option<String>,
    /// Its files lie in folders like `year=2026`.
    pub find_partitions: bool,
    pub keys: Vec<String>,
    pub suggested_watermark: Option<String>,
    /// Each column's name, and its type in the database.
    pub columns: Vec<(String, String)>,
}

/// Connects to a source, and lists its tables, or for files its folders and files.
pub fn discover(project: &Project, source: &str) -> Result<Discovered> {
    let source =
        project.sources.iter().find(|each| each.name.to_lowercase() == source.to_lowercase()).ok_or_else(|| {
            let remedy = names::suggest(source, project.sources.iter().map(|each| each.name.as_str()));
            Error::definition(format!("the project has no source `{source}`")).remedy(remedy)
        })?;
    let found = match source.kind.family() {
        Family::Database => tables(&database::discover(source, &project.root, project.timezone)?),
        Family::Files if source.kind != SourceKind::Manual => {
            folders(project, source).map_err(|error| project.variables.scrub(error))?
        }
        _ => {
            return Err(Error::definition(format!("a {} source does not list what it has", source.kind))
                .remedy("add an entity, and test the connection with `headwater run --dry-run`"));
        }
    };
    let is_defined = |found: &DiscoveredEntity| {
        let mut own = project.entities.iter().filter(|entity| entity.source == source.name);
        own.any(|entity| match (&found.table, &entity.config.table) {
            (Some(found), Some(table)) => {
                format!(".{}", found.to_lowercase()).ends_with(&format!(".{}", table.to_lowercase()))
            }
            _ => found.path.as_ref().is_some_and(|path| entity.path == source.root.join(path)),
        })
    };
    let (defined, mut entities): (Vec<_>, Vec<_>) = found.into_iter().partition(is_defined);
    let mut taken: HashSet<String> = project.entities.iter().map(|entity| entity.name.to_lowercase()).collect();
    for entity in &mut entities {
        let name = entity_name(&entity.name);
        let candidates = std::iter::once(name.clone()).chain((2..).map(|number| format!("{name}_{number}")));
        entity.name = candidates.into_iter().find(|name| taken.insert(name.to_lowercase())).unwrap_or_default();
    }
    Ok(Discovered { source: source.name.clone(), entities, already_defined: defined.len() })
}

/// Letters and digits, with one underscore for whatever lies between them.
fn entity_name(text: &str) -> String {
    let words: Vec<&str> = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let name = if words.is_empty() { "table".to_owned() } else { words.join("_") };
    name[..name.floor_char_boundary(90)].to_owned()
}

fn tables(tables: &[TableDescription]) -> Vec<DiscoveredEntity> {
    let describe = |table: &TableDescription| {
        let is_shared =
            tables.iter().any(|other| other.schema != table.schema && other.name.eq_ignore_ascii_case(&table.name));
        DiscoveredEntity {
            name: if is_shared { table.reference() } else { table.name.clone() },
            table: Some(table.reference()),
            path: None,
            find_partitions: false,
            keys: table.keys.clone(),
            suggested_watermark: table.likely_watermark().map(str::to_owned),
            columns: table.columns.clone(),
        }
    };
    tables.iter().map(describe).collect()
}

fn folders(project: &Project, source: &Source) -> Result<Vec<DiscoveredEntity>> {
    let tokens = intake::tokens_folder(&headwater_lake::Lake::open(project)?);
    let folder = files::open(intake::connection(project, source.kind, &source.config, &tokens))?;
    let root = folder
        .find(&source.root)?
        .ok_or_else(|| Error::system(format!("{} does not exist", folder.show(&source.root))))?;
    let mut found = Vec::new();
    for entry in folder.below(&root, 1)? {
        let (name, is_folder) = (entry.name.clone(), entry.is_folder);
        let inside = if is_folder { folder.below(&entry, 2)? } else { Vec::new() };
        let is_data = source.kind != SourceKind::Staging
            && headwater_formats::file_type(&name, &ReadOptions::default()).is_some();
        if is_folder || is_data {
            found.push(DiscoveredEntity {
                name: name.split('.').next().unwrap_or("").to_owned(),
                path: Some(name),
                find_partitions: inside.iter().any(|own| {
                    own.name.split('/').next().is_some_and(|first| first.contains('=')) && own.name.contains('/')
                }),
                ..DiscoveredEntity::default()
            });
        }
    }
    found.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(found)
}

impl Discovered {
    /// An `entities:` document, to append to the project file or to include.
    pub fn to_yaml(&self) -> String {
        // The first line end keeps it apart from a file that has none at its end.
        let mut yaml = format!("\nentities:{}\n", if self.entities.is_empty() { " []" } else { "" });
        for entity in &self.entities {
            entity.write(&self.source, &mut yaml).expect("writing to a string cannot fail");
        }
        yaml
    }
}

impl DiscoveredEntity {
    fn write(&self, source: &str, yaml: &mut String) -> std::fmt::Result {
        writeln!(yaml, "  - name: {}\n    source:\n      name: {}\n      config:", scalar(&self.name), scalar(source))?;
        for (key, value) in [("table", &self.table), ("path", &self.path), ("# watermark", &self.suggested_watermark)] {
            value.iter().try_for_each(|value| writeln!(yaml, "        {key}: {}", scalar(value)))?;
        }
        if self.find_partitions {
            writeln!(yaml, "        find_partitions: true")?;
        }
        if self.keys.is_empty() {
            writeln!(yaml, "    # No key is known. With `settings: {{keys: [...]}}`, a changed row is an update.")?;
        } else {
            writeln!(
                yaml,
                "    settings:\n      keys: [{}]",
                self.keys.iter().map(|key| scalar(key)).collect::<Vec<_>>().join(", ")
            )?;
        }
        let columns: Vec<String> = self
            .columns
            .iter()
            .map(|(name, kind)| format!("{name} {kind}").trim_end().replace(char::is_control, " "))
            .collect();
        columns.chunks(4).try_for_each(|some| writeln!(yaml, "    # {}", some.join(", ")))
    }
}
