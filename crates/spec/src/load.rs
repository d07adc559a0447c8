//! Reads a project file and its includes into a [`Project`].

use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use crate::{
    Check, Entity, Error, Family, FileKind, Files, Invocation, Model, OnBadRow, Project, Result, Services, SilverType,
    Source, SourceKind, Surroundings, Variables, Workflow,
    checker::Checker,
    names,
    pipeline::{Origin, Pipeline},
    project::{EntityEntry, Glob, ProjectFile, SourceEntry},
    rules,
    surroundings::CONTEXT_KEYS,
    yaml::{Node, Value},
};

/// The lists that included files may add to.
const LISTS: [&str; 4] = ["sources", "entities", "models", "pipelines"];
/// These are checked one by one, against a schema that a project without any need not make.
const CHECKED_APART: [&str; 2] = ["models", "pipelines"];

/// Everything that is wrong with a project, in file order.
pub type Problems = Vec<Error>;

pub(crate) fn schema_of<T: schemars::JsonSchema>() -> Json {
    // Each variant gets the keys that all share, so that it too can refuse unknown ones.
    let close = |schema: &mut schemars::Schema| {
        let Some(shared) = schema.get("properties").map(|keys| serde_json::json!({"properties": keys})) else { return };
        if let Some(Json::Array(variants)) = schema.get_mut("oneOf") {
            variants.iter_mut().for_each(|variant| *variant = overlay(variant, &shared));
        } else {
            schema.insert("additionalProperties".to_owned(), false.into());
        }
    };
    let settings = schemars::generate::SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let settings = settings.with_transform(schemars::transform::RecursiveTransform(close));
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// The JSON Schema of a kind of file.
pub fn json_schema(kind: FileKind) -> Json {
    match kind {
        FileKind::Project => schema_of::<ProjectFile<Model, Pipeline>>(),
        FileKind::Pipeline => schema_of::<Pipeline>(),
        FileKind::Workflow => schema_of::<Workflow>(),
    }
}

/// Loads and validates a project. It touches no source.
pub fn load(path: &Path, invocation: &Invocation, services: Services) -> Result<Project, Problems> {
    let mut files = invocation.files.starting_at(path);
    let root = files.root().to_owned();
    let variables =
        Variables::new(invocation.variables.clone()).with_dot_env(&root).map_err(|problem| vec![problem])?;
    let main = files.read(path).map_err(|problem| vec![problem])?;
    let surroundings = Surroundings::read(Some(&main), true, &root, variables, invocation, services)?;
    let mut loader = Loader {
        checker: Checker { variables: &surroundings.variables, problems: Vec::new() },
        schema: schema_of::<ProjectFile<(), ()>>(),
        surroundings: &surroundings,
        files,
    };
    let project = loader.project(&main, path, root);
    let mut problems = loader.checker.problems;
    problems.sort_by(|a, b| (&a.place.file, a.place.line).cmp(&(&b.place.file, b.place.line)));
    let mut seen = std::collections::HashSet::new();
    problems.retain(|problem| seen.insert(problem.to_string()));
    project.filter(|_| problems.is_empty()).ok_or(problems)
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
    surroundings: &'a Surroundings,
    files: Files,
}

impl Loader<'_> {
    fn project(&mut self, main: &Node, path: &Path, root: PathBuf) -> Option<Project> {
        let mut json = self.checker.check(
            &main.keeping(|key| !CHECKED_APART.contains(&key) && !CONTEXT_KEYS.contains(&key)),
            &self.schema,
            "the project file",
        )?;
        let patterns: Vec<Glob> = serde_json::from_value(json["include"].clone()).unwrap_or_default();
        let included = self.includes(main, path, &patterns);
        let files: Vec<&Node> = std::iter::once(main).chain(&included).collect();
        let sources = self.items(&files, "sources");
        let entities = self.items(&files, "entities");
        let entities: Vec<(Entity, &Node)> = entities
            .into_iter()
            .filter_map(|item| Some((self.entity(&item, &sources, (main, &json["settings"]), &root)?, item.node)))
            .collect();
        self.checker.problems.extend(rules::check_table_names(&entities));
        self.checker.problems.extend(rules::check_shared_inputs(&entities));

        let models = self.models(&files, &entities, &root);
        let mut pipelines = self.pipelines(&files, &root);
        self.checker.problems.extend(rules::check_pipelines(&pipelines, &entities));

        let sources = sources.iter().filter_map(|item| self.source(item, &root)).collect();
        json.as_object_mut()?.retain(|key, _| !LISTS.contains(&key.as_str()));
        let file: ProjectFile<(), ()> = self.checker.deserialize(main, json)?;
        self.checker.problems.extend(rules::check_project(&file, main, &entities));
        let lake = file.lake.or_else(|| self.checker.variables.get("HEADWATER_LAKE")).unwrap_or("lake".to_owned());
        let lake = if lake.contains("://") { lake.into() } else { root.join(lake) };
        for pipeline in &mut pipelines {
            pipeline.engine = pipeline.engine.or(file.engine);
            let landing = || lake.join(file.zones.folders()[0].1).join("_spark").display().to_string();
            pipeline.origin.engines.spark.staging.get_or_insert_with(landing);
        }
        self.files.secrets = self.checker.variables.known_secrets();
        Some(Project {
            files: std::mem::take(&mut self.files),
            webhook: file.webhook,
            iceberg_catalog: file.iceberg_catalog,
            name: file.name.0,
            lake,
            storage_options: file.storage_options,
            retention: file.retention,
            root,
            timezone: file.timezone.map_or(chrono_tz::UTC, |zone| zone.0),
            zones: file.zones,
            max_workers: file.max_workers,
            sources,
            entities: entities.into_iter().map(|(entity, _)| entity).collect(),
            models,
            pipelines,
            variables: self.checker.variables.clone(),
        })
    }

    fn includes(&mut self, main: &Node, main_path: &Path, patterns: &[Glob]) -> Vec<Node> {
        let mut paths = Vec::new();
        for pattern in patterns {
            paths.extend(self.files.matching(pattern).into_iter().filter(|path| path != main_path));
        }
        paths.sort();
        paths.dedup();
        let mut schema = self.schema.clone();
        schema["required"] = Json::Null;
        if let Some(properties) = schema["properties"].as_object_mut() {
            properties.retain(|key, _| LISTS.contains(&key.as_str()));
        }
        let mut nodes = Vec::new();
        for path in paths {
            match self.files.read_named(&path, main.nearest(&["include"])) {
                Ok(node) => nodes.extend(
                    self.checker
                        .check(&node.keeping(|key| !CHECKED_APART.contains(&key)), &schema, "an included file")
                        .map(|_| node),
                ),
                Err(problem) => self.checker.problems.push(problem),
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
        let (agreed, agreed_checks) = self.contract(item, root)?;
        json["settings"] = overlay(&overlay(defaults.1, &agreed), &json["settings"]);
        json["checks"] = json["checks"].as_array().into_iter().flatten().cloned().chain(agreed_checks).collect();
        json["source"]["config"] = overlay(&source.json["config"], &json["source"]["config"]);
        let chooses_on_bad_row = json["settings"].get("on_bad_row").is_some();
        let mut entry: EntityEntry = self.checker.deserialize(item.node, json)?;
        let source = self.source(source, root)?;
        self.check_config_keys(source.kind, item.node.nearest(&["source"]));

        // Only on this machine can an entity's path leave its source's.
        let is_below = !source.kind.is_local() && source.root != Path::new("");
        let own_path = own_path.map(|path| if is_below { path.trim_start_matches('/') } else { path });
        let default_path = (source.kind == SourceKind::Staging).then_some(entry.name.0.as_str());
        let (config, settings) = (&mut entry.source.config, &mut entry.settings);
        config.settle_format(source.kind);
        let is_queue = source.kind.family() == Family::Queue;
        if is_queue && !chooses_on_bad_row {
            settings.on_bad_row = OnBadRow::Quarantine;
        }
        let chosen_type = settings.silver_type;
        if config.is_partial() || is_queue {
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
            let problem = (self.surroundings.services.check_substitution)(each.kind, &each.replace).err();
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
            reads_everything: matches!(chosen_type, Some(SilverType::Snapshot | SilverType::Replace)),
            config: entry.source.config,
            settings: entry.settings,
            schedule: entry.schedule,
            checks: entry.checks,
            origin: self.surroundings.origin(item.node, root),
        };
        self.checker.problems.extend(rules::check_entity(&entity, item.node));
        self.check_checks(&entity.checks, &entity.origin);
        Some(entity)
    }

    /// The settings and the checks that an entity's `contract` gives.
    fn contract(&mut self, item: &Item, root: &Path) -> Option<(Json, Vec<Json>)> {
        let Some(path) = item.json["contract"].as_str().map(|path| root.join(path)) else {
            return Some(Default::default());
        };
        let translated = self.files.read(&path).and_then(|contract| crate::odcs::translate(&contract, item.name()));
        translated.map_err(|problem| self.checker.problems.push(problem)).ok()
    }

    fn check_checks(&mut self, checks: &[Check], origin: &Origin) {
        self.checker.problems.extend(crate::checks::problems(checks, origin));
        self.checker.problems.extend((self.surroundings.services.check_checks)(checks, origin));
    }

    fn source(&mut self, item: &Item, root: &Path) -> Option<Source> {
        let SourceEntry { name, kind, config } = self.checker.deserialize(item.node, item.json.clone())?;
        self.check_config_keys(kind, item.node);
        let root = if kind.is_local() { root } else { Path::new("") };
        let root =
            root.join(config.path.as_deref().unwrap_or(if kind == SourceKind::Staging { "staging" } else { "" }));
        Some(Source { name: name.0, kind, root, config })
    }

    fn check_config_keys(&mut self, kind: SourceKind, source: &Node) {
        let schema = &self.schema["properties"]["sources"]["items"]["properties"]["config"];
        self.checker.problems.extend(crate::source::rules::check_config_keys(kind, source.get("config"), schema));
    }

    fn models(&mut self, files: &[&Node], entities: &[(Entity, &Node)], root: &Path) -> Vec<Model> {
        let mut models = Vec::new();
        for node in files.iter().filter_map(|file| file.get("models")).flat_map(Node::items) {
            let (model, problems) = self.surroundings.typed::<Model>(node, "a model");
            self.checker.problems.extend(problems);
            models.extend(model.map(|model| Model { origin: self.surroundings.origin(node, root), ..model }));
        }
        let entities: Vec<&Entity> = entities.iter().map(|(entity, _)| entity).collect();
        self.checker.problems.extend(crate::model::rules::resolve(&mut models, &entities));
        self.checker.problems.extend(models.iter().flat_map(self.surroundings.services.check_model));
        models.iter().for_each(|model| self.check_checks(&model.checks, &model.origin));
        models
    }

    /// Each entry is a pipeline, or a path or glob of pipeline files.
    fn pipelines(&mut self, files: &[&Node], root: &Path) -> Vec<Pipeline> {
        let mut nodes = Vec::new();
        for entry in files.iter().filter_map(|file| file.get("pipelines")).flat_map(Node::items) {
            let Value::Scalar(text) = &entry.value else {
                nodes.push(Ok(entry.clone()));
                continue;
            };
            match self.checker.variables.expand(text).and_then(|text| text.parse()) {
                Ok(pattern) => {
                    nodes.extend(self.files.matching(&pattern).iter().map(|path| self.files.read_named(path, entry)))
                }
                Err(problem) => nodes.push(Err(entry.locate(problem))),
            }
        }
        let load = |node: Result<Node>| self.surroundings.pipeline(&node.map_err(|problem| vec![problem])?, root);
        let loaded = nodes.into_iter().map(load);
        loaded.filter_map(|loaded| loaded.map_err(|problems| self.checker.problems.extend(problems)).ok()).collect()
    }
}

/// `over` laid on `base`: mappings merge key by key, and anything else replaces.
pub(crate) fn overlay(base: &Json, over: &Json) -> Json {
    match (base, over) {
        (Json::Object(base), Json::Object(over)) => {
            let mut merged = base.clone();
            for (key, value) in over {
                merged.insert(key.clone(), base.get(key).map_or_else(|| value.clone(), |base| overlay(base, value)));
            }
            Json::Object(merged)
        }
        (Json::Null, Json::Null) => Json::Object(Default::default()),
        (base, Json::Null) => base.clone(),
        (_, over) => over.clone(),
    }
}
