//! Reads a project file and its includes into a [`Project`].

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::{
    Entity, Error, Project, Result, SilverType, Source, SourceKind, SubstitutionKind, Variables,
    check::Checker,
    names,
    project::{EntityEntry, Glob, ProjectFile, SourceEntry},
    rules,
    yaml::{self, Node},
};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Everything that is wrong with a project, in file order.
pub type Problems = Vec<Error>;

/// The JSON Schema of the project file.
pub fn json_schema() -> Json {
    let settings = schemars::generate::SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<ProjectFile>().to_value()
}

/// `given`, or else the nearest `headwater.yaml` in the working folder or above it.
pub fn find_project_file(given: Option<&Path>) -> Result<PathBuf> {
    let in_folder = |folder: &Path| {
        ["headwater.yaml", "headwater.yml"].iter().map(|name| folder.join(name)).find(|path| path.is_file())
    };
    let found = match given {
        Some(folder) if folder.is_dir() => in_folder(folder),
        Some(file) => Some(file.to_owned()),
        None => in_folder(Path::new("")).or_else(|| std::env::current_dir().ok()?.ancestors().find_map(in_folder)),
    };
    found.ok_or_else(|| {
        Error::definition("no headwater.yaml was found")
            .remedy("name the project file, or start one with `headwater init`")
    })
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let failed = |cause: &dyn std::fmt::Display| Error::definition(cause).in_file(path.display());
    if fs::metadata(path).map_err(|cause| failed(&cause))?.len() > MAX_FILE_BYTES {
        return Err(failed(&format!("the file is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let bytes = fs::read(path).map_err(|cause| failed(&cause))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(failed(&"the file is not UTF-8").remedy("save it as UTF-8")),
    }
}

/// Checks the `replace` of a substitution, which takes a SQL engine.
pub type CheckExpression<'a> = &'a dyn Fn(SubstitutionKind, &str) -> Result<()>;

/// Loads and validates a project. It touches no source.
pub fn load(path: &Path, variables: Variables, check_expression: CheckExpression) -> Result<Project, Problems> {
    let root = path.parent().unwrap_or(Path::new("")).to_owned();
    let variables = variables.with_dot_env(&root).map_err(|problem| vec![problem])?;
    let main = read_yaml(path).map_err(|problem| vec![problem])?;
    let mut loader = Loader {
        checker: Checker { variables: &variables, problems: Vec::new() },
        schema: json_schema(),
        check_expression,
    };
    let project = loader.project(&main, path, root);
    let mut problems = loader.checker.problems;
    problems.sort_by(|a, b| (&a.place.file, a.place.line).cmp(&(&b.place.file, b.place.line)));
    let mut seen = std::collections::HashSet::new();
    problems.retain(|problem| seen.insert(problem.to_string()));
    project.filter(|_| problems.is_empty()).ok_or(problems)
}

fn read_yaml(path: &Path) -> Result<Node> {
    yaml::parse(&read_text(path)?, &path.display().to_string())
}

/// A source or an entity, as written and as checked.
struct Item<'a> {
    node: &'a Node,
    json: Json,
}

impl Item<'_> {
    fn name(&self) -> &str {
        self.json["name"].as_str().unwrap_or("")
    }
}

struct Loader<'a> {
    checker: Checker<'a>,
    schema: Json,
    check_expression: CheckExpression<'a>,
}

impl Loader<'_> {
    fn project(&mut self, main: &Node, path: &Path, root: PathBuf) -> Option<Project> {
        let mut json = self.checker.check(main, &self.schema, "the project file")?;
        let patterns: Vec<Glob> = serde_json::from_value(json["include"].clone()).unwrap_or_default();
        let included = self.includes(main, path, &root, &patterns);
        let files: Vec<&Node> = std::iter::once(main).chain(&included).collect();
        let sources = self.items(&files, "sources");
        let entities = self.items(&files, "entities");
        let entities: Vec<(Entity, &Node)> = entities
            .into_iter()
            .filter_map(|item| Some((self.entity(&item, &sources, (main, &json["settings"]), &root)?, item.node)))
            .collect();
        self.checker.problems.extend(rules::check_table_names(&entities));

        let sources = sources.iter().filter_map(|item| self.source(item, &root)).collect();
        json.as_object_mut()?.retain(|key, _| key != "sources" && key != "entities");
        let file: ProjectFile = self.deserialize(main, json)?;
        self.checker.problems.extend(rules::check_project(&file, main));
        Some(Project {
            name: file.name.0,
            lake: root.join(file.lake.as_deref().unwrap_or("lake")),
            root,
            timezone: file.timezone.map_or(chrono_tz::UTC, |zone| zone.0),
            zones: file.zones,
            max_workers: file.max_workers,
            sources,
            entities: entities.into_iter().map(|(entity, _)| entity).collect(),
            variables: self.checker.variables.clone(),
        })
    }

    fn includes(&mut self, main: &Node, main_path: &Path, root: &Path, patterns: &[Glob]) -> Vec<Node> {
        let mut paths = Vec::new();
        for pattern in patterns {
            paths.extend(expand(root, pattern).into_iter().filter(|path| path != main_path));
        }
        paths.sort();
        paths.dedup();
        let mut schema = self.schema.clone();
        schema["required"] = Json::Null;
        if let Some(properties) = schema["properties"].as_object_mut() {
            properties.retain(|key, _| key == "sources" || key == "entities");
        }
        let mut nodes = Vec::new();
        for path in paths {
            match read_yaml(&path) {
                Ok(node) => nodes.extend(self.checker.check(&node, &schema, "an included file").map(|_| node)),
                Err(problem) if path.exists() => self.checker.problems.push(problem),
                Err(_) => {
                    let problem = main.nearest(&["include"]).error(format!("{} does not exist", path.display()));
                    self.checker.problems.push(problem);
                }
            }
        }
        nodes
    }

    /// The entries of one list across all files. Their problems repeat those of their file, and are merged later.
    fn items<'n>(&mut self, files: &[&'n Node], key: &str) -> Vec<Item<'n>> {
        let mut items: Vec<Item> = Vec::new();
        for node in files.iter().filter_map(|file| file.get(key)).flat_map(Node::items) {
            let Some(json) = self.checker.check(node, &self.schema["properties"][key]["items"], key) else { continue };
            let item = Item { node, json };
            let name = item.name().to_lowercase();
            if !name.is_empty() && items.iter().any(|other| other.name().to_lowercase() == name) {
                let problem = node.nearest(&["name"]).error(format!("two {key} are named `{}`", item.name()));
                self.checker.problems.push(problem.remedy("rename one; letter case does not tell them apart"));
            }
            items.push(item);
        }
        items
    }

    fn entity(&mut self, item: &Item, sources: &[Item], defaults: (&Node, &Json), root: &Path) -> Option<Entity> {
        let wanted = item.json["source"]["name"].as_str()?;
        let Some(source) = sources.iter().find(|source| source.name().to_lowercase() == wanted.to_lowercase()) else {
            let problem = item.node.nearest(&["source", "name"]).error(format!("no source is named `{wanted}`"));
            self.checker.problems.push(problem.remedy(names::suggest(wanted, sources.iter().map(Item::name))));
            return None;
        };
        let own_path = item.json["source"]["config"]["path"].as_str();
        let mut json = item.json.clone();
        json["settings"] = overlay(defaults.1, &json["settings"]);
        json["source"]["config"] = overlay(&source.json["config"], &json["source"]["config"]);
        let mut entry: EntityEntry = self.deserialize(item.node, json)?;
        let source = self.source(source, root)?;
        self.checker.problems.extend(rules::check_config_keys(source.kind, item.node.nearest(&["source", "config"])));

        let default_path = (source.kind == SourceKind::Staging).then_some(entry.name.0.as_str());
        let (config, settings) = (&entry.source.config, &mut entry.settings);
        let chosen_type = settings.silver_type;
        if config.is_partial() {
            settings.silver_type.get_or_insert(if settings.keys.is_empty() {
                SilverType::Append
            } else {
                SilverType::Upsert
            });
        }
        settings.trim.get_or_insert(!source.kind.is_database());
        let substitutions =
            [item.node, defaults.0].into_iter().find_map(|node| node.get("settings")?.get("substitutions"));
        for (each, node) in entry.settings.substitutions.iter().zip(substitutions.into_iter().flat_map(Node::items)) {
            let problem = (self.check_expression)(each.kind, &each.replace).err();
            self.checker.problems.extend(problem.map(|problem| node.nearest(&["replace"]).locate(problem)));
        }
        let entity = Entity {
            path: own_path.or(default_path).map_or(source.root.clone(), |path| source.root.join(path)),
            source_root: source.root,
            name: entry.name.0,
            description: entry.description,
            source: source.name,
            kind: source.kind,
            mirrors_source: chosen_type != Some(SilverType::Append) && !entry.source.config.has_window(),
            config: entry.source.config,
            settings: entry.settings,
            schedule: entry.schedule,
        };
        self.checker.problems.extend(rules::check_entity(&entity, item.node));
        Some(entity)
    }

    fn source(&mut self, item: &Item, root: &Path) -> Option<Source> {
        let SourceEntry { name, kind, config } = self.deserialize(item.node, item.json.clone())?;
        self.checker.problems.extend(rules::check_config_keys(kind, item.node.nearest(&["config"])));
        let root =
            root.join(config.path.as_deref().unwrap_or(if kind == SourceKind::Staging { "staging" } else { "" }));
        Some(Source { name: name.0, kind, root, config })
    }

    /// Fails only where a required key was already reported, unless the checker has missed something.
    fn deserialize<T: DeserializeOwned>(&mut self, node: &Node, json: Json) -> Option<T> {
        let report = |cause| {
            if self.checker.problems.is_empty() {
                self.checker.problems.push(node.error(cause));
            }
        };
        serde_json::from_value(json).map_err(report).ok()
    }
}

/// `over` laid on `base`: mappings merge key by key, and anything else replaces.
fn overlay(base: &Json, over: &Json) -> Json {
    match (base, over) {
        (Json::Object(base), Json::Object(over)) => {
            let mut merged = base.clone();
            for (key, value) in over {
                merged.insert(key.clone(), overlay(base.get(key).unwrap_or(&Json::Null), value));
            }
            Json::Object(merged)
        }
        (Json::Null, Json::Null) => Json::Object(Default::default()),
        (base, Json::Null) => base.clone(),
        (_, over) => over.clone(),
    }
}

/// The files that an `include` entry names.
fn expand(root: &Path, pattern: &Glob) -> Vec<PathBuf> {
    let Some(star) = pattern.text.find('*') else { return vec![root.join(&pattern.text)] };
    let fixed = &pattern.text[..pattern.text[..star].rfind('/').map_or(0, |slash| slash + 1)];
    let folder = Path::new(".").join(root).join(fixed);
    let entries = walkdir::WalkDir::new(&folder).max_depth(pattern.depth()).into_iter().flatten();
    let names =
        entries.filter_map(|entry| Some(format!("{fixed}{}", entry.path().strip_prefix(&folder).ok()?.display())));
    names.filter(|name| pattern.matches(name)).map(|name| root.join(name)).filter(|path| path.is_file()).collect()
}
