//! Rules that span several keys of a project.

use crate::{
    Batching, DataType, Entity, Error, Family, Mask, Normalization, OutputFormat, Schedule, SilverType, Times,
    names::{self, SEPARATOR, is_within, reference},
    pipeline::{Mode, Pipeline, Sink},
    project::ProjectFile,
    yaml::Node,
};

pub(crate) fn check_project(file: &ProjectFile<(), ()>, node: &Node, entities: &[(Entity, &Node)]) -> Vec<Error> {
    let mut problems = Vec::new();
    let publishes = entities.iter().any(|(entity, _)| entity.settings.target_format != crate::TargetFormat::Delta);
    let published = publishes.then_some(("`target_format`", crate::Zones::PUBLISHED));
    let folders = Vec::from_iter(published.into_iter().chain(file.zones.folders()));
    for (index, (zone, folder)) in folders.iter().enumerate() {
        if let Some((other, _)) = folders[..index].iter().find(|(_, taken)| taken.eq_ignore_ascii_case(folder)) {
            problems
                .push(node.nearest(&["zones", zone]).error(format!("{zone} and {other} share the folder `{folder}`")));
        }
    }
    problems
}

/// No entity may have a name that another's child table could take.
pub(crate) fn check_table_names(entities: &[(Entity, &Node)]) -> Vec<Error> {
    let parents = entities.iter().filter(|(entity, _)| entity.settings.normalization != Normalization::Single);
    let clashes = parents.flat_map(|(parent, _)| {
        let prefix = format!("{}{SEPARATOR}", parent.name.to_lowercase());
        entities.iter().filter(move |(entity, _)| entity.name.to_lowercase().starts_with(&prefix)).map(
            |(entity, node)| {
                let message = format!("`{}` could also be a child table of `{}`", entity.name, parent.name);
                node.nearest(&["name"]).error(message).remedy("use a single underscore")
            },
        )
    });
    clashes.collect()
}

/// What one entity consumes, no other can count on reading.
pub(crate) fn check_shared_inputs(entities: &[(Entity, &Node)]) -> Vec<Error> {
    let consumes = |entity: &Entity| {
        let config = &entity.config;
        config.delete || (entity.kind.family() == Family::Queue && (config.stream.is_none() || config.group.is_some()))
    };
    let place = |Entity { source, kind, path, config, .. }: &Entity| {
        let url = config.url.as_ref().map(|url| url.expose().to_owned());
        let source = Some(source.clone()).filter(|_| url.is_none() && !kind.is_local());
        (*kind, source, url, path.clone(), [&config.queue, &config.stream, &config.group].map(Clone::clone))
    };
    let overlap = |a: &Entity, b: &Entity| {
        let patterns = a.config.file_name.as_ref().zip(b.config.file_name.as_ref());
        place(a) == place(b) && patterns.is_none_or(|(a, b)| a.text == b.text)
    };
    let problem = |(entity, node): &(Entity, &Node)| {
        let (other, _) = entities.iter().find(|(other, _)| other.name != entity.name && overlap(entity, other))?;
        let message = format!("`{}` would take away what `{}` is to read", entity.name, other.name);
        Some(
            node.nearest(&["source"])
                .error(message)
                .remedy("give each its own input, or load it once and add a pipeline"),
        )
    };
    entities.iter().filter(|(entity, _)| consumes(entity)).filter_map(problem).collect()
}

/// `--only` must be able to tell pipelines apart, and none may overwrite what another writes.
pub(crate) fn check_pipelines(pipelines: &[Pipeline], entities: &[(Entity, &Node)]) -> Vec<Error> {
    let table = |pipeline: &Pipeline| match &pipeline.sink {
        Some(sink @ Sink::Table(table)) => Some((table.name().to_lowercase(), sink.mode())),
        _ => None,
    };
    let problem = |(position, pipeline): (usize, &Pipeline)| {
        let earlier = &pipelines[..position];
        let mut taken = earlier.iter().map(|other| &other.name).chain(entities.iter().map(|(entity, _)| &entity.name));
        let overwrites = |other: &&Pipeline| {
            let both = table(other).zip(table(pipeline));
            both.is_some_and(|((theirs, _), (own, mode))| {
                theirs == own && matches!(mode, Mode::Replace | Mode::Truncate)
            })
        };
        let (key, message, remedy) = match earlier.iter().find(overwrites) {
            _ if pipeline.sink.is_none() => ("name", "the pipeline has no `sink`".to_owned(), "add one"),
            _ if taken.any(|name| name.to_lowercase() == pipeline.name.to_lowercase()) => {
                ("name", format!("the name `{}` is taken", pipeline.name), "give the pipeline a name of its own")
            }
            Some(other) => {
                ("sink", format!("this would overwrite what `{}` writes", other.name), "append, or use another table")
            }
            None => return None,
        };
        Some(pipeline.origin.locate(&[key], Error::definition(message).remedy(remedy)))
    };
    pipelines.iter().enumerate().filter_map(problem).collect()
}

pub(crate) fn check_entity(entity: &Entity, node: &Node) -> Vec<Error> {
    let mut rules = Rules { entity, node, problems: Vec::new() };
    rules.source();
    rules.read_options();
    rules.export();
    rules.silver_type();
    rules.identifying_columns();
    rules.fields();
    rules.problems
}

pub(crate) struct Rules<'a> {
    pub entity: &'a Entity,
    pub node: &'a Node,
    pub problems: Vec<Error>,
}

impl Rules<'_> {
    pub fn report(&mut self, path: &[&str], message: impl std::fmt::Display, remedy: impl std::fmt::Display) {
        self.problems.push(self.node.nearest(path).error(message).remedy(remedy));
    }

    fn export(&mut self) {
        let (config, settings) = (&self.entity.config, &self.entity.settings);
        let at = |key| ["source", "config", key];
        if let Err((key, problem)) = config.at(&Times::any(), self.entity.kind) {
            self.problems.push(self.node.nearest(&at(key)).locate(problem));
        }
        if let Some(problem) = self.entity.schedule.as_ref().and_then(Schedule::problem) {
            self.report(
                &["schedule"],
                problem,
                "write it like {cycle: hourly, interval: 2, not_before: \"02:00\"} or {cron: \"0 2 * * *\"}",
            );
        }
        let silver_type = settings.silver_type();
        if config.has_dated_location() && settings.silver_type.is_none() {
            let remedy =
                "set `silver_type`: snapshot or replace if it holds all rows, upsert or append if only new ones";
            self.report(&at("path"), "what a time token chooses may hold all rows or only that period's", remedy);
        }
        if self.entity.is_partial() && matches!(silver_type, SilverType::Snapshot | SilverType::Replace) {
            let message = format!(
                "a watermark, a window, a time token or a queue reads only some rows, so {silver_type} would delete the rest"
            );
            self.report(
                &["settings", "silver_type"],
                message,
                "use upsert, append or scd2; `run --full` reconciles deletes",
            );
        }
        if config.cdc && (self.entity.is_partial() || !matches!(silver_type, SilverType::Snapshot | SilverType::Scd2)) {
            self.report(
                &at("cdc"),
                "`cdc` compares whole reads by key",
                "add `keys`, and use no watermark, time window, upsert or append",
            );
        }
        let is_converted = config.cdc || config.output_format.is_some_and(|format| format != OutputFormat::Binary);
        if settings.normalization != Normalization::Single && is_converted {
            self.report(
                &at("output_format"),
                "child tables are archived as their records came, so `cdc` and `output_format` do not apply",
                "remove them",
            );
        }
        if config.output_format == Some(OutputFormat::Binary)
            && (self.entity.kind.family() != Family::Files || config.cdc)
        {
            self.report(
                &at("output_format"),
                "`binary` passes files on untouched, with no rows to compare",
                "use parquet, json or csv",
            );
        }
        if config.column_delimiter.is_some_and(|delimiter| matches!(delimiter.0, None | Some(b'"'))) {
            self.report(&at("column_delimiter"), "`column_delimiter` is empty or a quote", "choose another character");
        }
    }

    fn read_options(&mut self) {
        let read = &self.entity.config.read;
        let at = |key| ["source", "config", "read", key];
        if read.decimal_separator.is_some_and(|mark| !matches!(mark.0, Some(b'.' | b','))) {
            self.report(&at("decimal_separator"), "`decimal_separator` is not valid", "write \".\" or \",\"");
        }
        let quote = read.quote.map_or(Some(b'"'), |quote| quote.0);
        if read.delimiter.is_some_and(|delimiter| delimiter.0.is_none() || delimiter.0 == quote) {
            self.report(&at("delimiter"), "`delimiter` is empty or the same as the quote", "choose another character");
        }
    }

    fn silver_type(&mut self) {
        let settings = &self.entity.settings;
        let silver_type = settings.silver_type();
        if settings.keys.is_empty() && !matches!(silver_type, SilverType::Append | SilverType::Replace) {
            let message = format!("silver_type {silver_type} needs `keys`");
            self.report(&["settings", "silver_type"], message, "add `keys`, or use append or replace");
        }
        if settings.valid_from.is_some() && (settings.keys.is_empty() || silver_type == SilverType::Append) {
            let remedy = "add `keys` and use a silver_type other than append, or remove it";
            self.report(&["settings", "valid_from"], "`valid_from` has no rows of one key to choose between", remedy);
        }
        if self.entity.config.batch == Some(Batching::Together) && !silver_type.is_whole() {
            let message = format!("{silver_type} takes new files one by one, not together");
            self.report(&["source", "config", "batch"], message, "remove `batch`, or use a snapshot");
        }
        for (path, child) in &settings.children {
            if settings.normalization == Normalization::Single {
                self.report(&["settings", "children"], "there are no child tables", "set `normalization: lists`");
            } else if child.valid_from.is_some() && child.keys.is_empty() {
                self.report(&["settings", "children", path], "`valid_from` needs `keys`", "add the child's `keys`");
            }
        }
    }

    /// Keys and `valid_from` must reach the table, and still tell rows apart.
    fn identifying_columns(&mut self) {
        let settings = &self.entity.settings;
        let keys = settings.keys.iter().map(|key| ("keys", key.clone()));
        let of_children = settings.children.iter().flat_map(|(path, child)| {
            child.keys.iter().map(move |key| ("children", format!("{path}{SEPARATOR}{key}")))
        });
        for (setting, name) in
            keys.chain(of_children).chain(settings.valid_from.iter().map(|name| ("valid_from", name.clone())))
        {
            let is_alias =
                |alias: &Option<String>| alias.as_ref().is_some_and(|alias| reference(alias) == reference(&name));
            let aliased = settings.fields.iter().find(|(_, field)| is_alias(&field.alias)).map(|(source, _)| source);
            let derived = settings.substitutions.iter().find(|each| is_alias(&each.alias)).map(|each| &each.column);
            let spellings = [reference(&name), reference(aliased.or(derived).unwrap_or(&name))];
            let covers = |listed: &String| spellings.iter().any(|path| is_within(path, &reference(listed)));
            let at = ["settings", setting];
            if settings.exclude.iter().any(covers) {
                self.report(&at, format!("`{name}` is in `{setting}` but is excluded"), "take it out of `exclude`");
            } else if !settings.select.is_empty() && !settings.select.iter().any(covers) {
                self.report(&at, format!("`{name}` is in `{setting}` but is not selected"), "add it to `select`");
            }
            let mask = settings.fields.iter().find_map(|(path, field)| field.mask.filter(|_| covers(path)));
            let is_untracked =
                settings.fields.iter().any(|(path, field)| field.track_changes == Some(false) && covers(path));
            if is_untracked && setting == "valid_from" {
                let message = format!("`{name}` is not tracked, so a late, older row could overwrite a newer one");
                self.report(&at, message, "remove its `track_changes`, or remove `valid_from`");
            } else if mask.is_some() && setting == "valid_from" {
                self.report(&at, format!("`{name}` is masked, so it cannot order rows"), "remove its mask");
            } else if mask.is_some_and(|mask| mask != Mask::Hash) {
                let message = format!("the mask on the key `{name}` would make different rows look the same");
                self.report(&at, message, "use `mask: hash`, which still tells them apart");
            }
        }
    }

    fn fields(&mut self) {
        let settings = &self.entity.settings;
        let mut paths = std::collections::HashSet::new();
        for (name, field) in &settings.fields {
            let at = ["settings", "fields", name];
            if !paths.insert(reference(name)) {
                self.report(&at, format!("`{name}` is in `fields` twice"), "join the two; letter case is ignored");
            }
            if field.alias.as_ref().is_some_and(|alias| names::clean(alias).is_empty()) {
                self.report(&at, "`alias` is blank", "give a name, or remove it");
            }
            if field.data_type == Some(DataType::Json) && field.alias.is_some() {
                self.report(&at, "a json field becomes several columns", "put `alias` on those, as in `cell__a`");
            }
        }
    }
}
