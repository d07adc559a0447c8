//! Rules that span several keys of a pipeline.

use super::{
    Engine, FileFormat, Input, Mode, Pipeline, Sink, Transform,
    transform::{Join, Right, WindowFunction},
};
use crate::{Error, Problems, SourceKind, names, project::Name};

struct Rules<'a> {
    pipeline: &'a Pipeline,
    problems: Problems,
}

impl Pipeline {
    /// What is wrong with it, as far as can be told without its data or a SQL engine.
    pub fn problems(&self) -> Problems {
        let mut rules = Rules { pipeline: self, problems: Vec::new() };
        match (&self.source, self.sources.is_empty()) {
            (None, true) => rules.report(&[], "the pipeline has no source", "add `source`, or `sources` for several"),
            (Some(input), true) => rules.input(&["source"], input),
            _ => self.sources.iter().for_each(|(name, input)| rules.input(&["sources", name], input)),
        }
        match self.engine {
            Some(Engine::Spark) if self.origin.engines.spark.url.is_none() => {
                rules.report(
                    &["engine"],
                    "Spark has no address",
                    "set `engines.spark.url` or SPARK_REMOTE, or pass --engine datafusion",
                );
            }
            None | Some(Engine::Datafusion | Engine::Duckdb | Engine::Spark) => {}
            Some(absent) if self.origin.engines.is_forced => {
                rules.report(&["engine"], format!("there is no {absent} engine"), "use datafusion, duckdb or spark");
            }
            Some(_) => {}
        }
        for (position, transform) in self.transforms.iter().enumerate() {
            rules.transform(&["transforms", &position.to_string()], transform);
        }
        rules.problems.extend(crate::checks::problems(&self.checks, &self.origin));
        self.sink.iter().for_each(|sink| rules.sink(sink));
        rules.problems
    }
}

impl Rules<'_> {
    fn report(&mut self, path: &[&str], message: impl std::fmt::Display, remedy: impl std::fmt::Display) {
        self.add(path, Some(Error::definition(message).remedy(remedy)));
    }

    fn add(&mut self, path: &[&str], problem: Option<Error>) {
        self.problems.extend(problem.map(|problem| self.pipeline.origin.locate(path, problem)));
    }

    fn path(&mut self, at: &[&str], path: &str) {
        let store = SourceKind::of_path(path);
        let has_password =
            path.split('/').nth(2).and_then(|host| host.rsplit_once('@')).is_some_and(|(user, _)| user.contains(':'));
        if store.is_err() {
            self.add(at, store.err());
        } else if has_password && store == Ok(Some(SourceKind::Sftp)) {
            self.report(
                at,
                "`path` is shown in reports, so it cannot hold a password",
                "give it as `password` under `storage_options`",
            );
        } else if path.starts_with("~/") {
            self.report(at, "`~` stands for the home folder only in a shell", "write ${HOME}");
        } else if path.trim().is_empty() {
            self.report(at, "`path` is empty", "give a path");
        }
    }

    fn input(&mut self, at: &[&str], input: &Input) {
        match input {
            Input::File(file) => self.path(at, &file.path),
            Input::Iceberg(input) => self.iceberg(at, &input.place),
            Input::Database(database) | Input::Adbc(database) => {
                self.database(at, &database.link, input.kind());
                if database.query.is_none() && database.table.is_none() {
                    self.report(at, "a database source reads a `table` or a `query`", "set one of them");
                }
            }
            Input::Table(_) => {}
        }
    }

    fn database(&mut self, at: &[&str], link: &crate::DatabaseLink, kind: &str) {
        match link.kind() {
            _ if kind == "adbc" && link.driver.is_none() => {
                self.report(at, "`driver` is missing", "give the path of the driver's library")
            }
            Ok(own) if own != SourceKind::Adbc && !link.options.is_empty() => {
                self.report(at, "`options` are for an ADBC driver", "put them in `connection`");
            }
            other => self.add(at, other.err()),
        }
    }

    fn iceberg(&mut self, at: &[&str], place: &super::IcebergTable) {
        if !place.table.contains('.') {
            self.report(at, "`table` has no namespace", format!("write it like sales.{}", place.table));
        }
    }

    fn source_name(&mut self, at: &[&str], name: &str) {
        let known = &self.pipeline.sources;
        if !known.contains_key(name) {
            let remedy = match known.is_empty() {
                true => "list every input under `sources`, the main one first".to_owned(),
                false => names::suggest(name, known.keys().map(String::as_str)),
            };
            self.report(at, format!("no source is named `{name}`"), remedy);
        }
    }

    fn transform(&mut self, at: &[&str], transform: &Transform) {
        match transform {
            Transform::Join(Join { right: Right::Name(name), .. }) => self.source_name(at, name),
            Transform::Join(Join { right: Right::Inline(input), .. }) => self.input(at, input),
            Transform::Union(union) => union.sources.iter().for_each(|name| self.source_name(at, name)),
            Transform::Sort(sort) if sort.descending.len() > 1 && sort.descending.len() != sort.by.len() => {
                self.report(at, "`descending` and `by` differ in length", "give one direction, or one for each column");
            }
            Transform::Window(window) => {
                use WindowFunction::{Count, DenseRank, Rank, RowNumber};
                for entry in &window.columns {
                    if entry.column.is_none() && !matches!(entry.func, RowNumber | Rank | DenseRank | Count) {
                        self.report(at, format!("`{}` has no `column`", entry.name), "name the column that it reads");
                    }
                }
            }
            _ => {}
        }
    }

    fn sink(&mut self, sink: &Sink) {
        let (at, upserts) = (&["sink"], sink.mode() == Mode::Upsert);
        if upserts && matches!(sink, Sink::Iceberg(_)) {
            self.report(at, "an Iceberg table cannot be upserted", "overwrite it, or append");
        } else if upserts && sink.upsert_keys().is_empty() {
            self.report(at, "an upsert needs `upsert_keys`", "list the columns that identify a row");
        }
        if !sink.upsert_keys().is_empty() && sink.chosen().0.is_none() {
            self.report(at, "`upsert_keys` is given, but no `mode`", "add `mode: upsert`, or remove the keys");
        }
        match sink {
            Sink::File(file) => {
                self.path(at, &file.path);
                if matches!(file.format, Some(FileFormat::Xml | FileFormat::Xlsx)) {
                    self.report(
                        &["sink", "format"],
                        "this format can only be read",
                        "use parquet, csv, json, delta or iceberg",
                    );
                }
                if matches!(file.format, Some(FileFormat::Delta | FileFormat::Iceberg))
                    && file.path.starts_with("sftp://")
                {
                    self.report(&["sink", "format"], "a table cannot be committed safely over SFTP", "use parquet");
                }
                if upserts && (file.format != Some(FileFormat::Delta) || !file.partition_by.is_empty()) {
                    let message = "of files, only a Delta table without partitions can be upserted";
                    self.report(&["sink", "mode"], message, "use `format: delta`, or overwrite or append");
                }
                if file.options.delimiter.is_some_and(|delimiter| matches!(delimiter.0, None | Some(b'"'))) {
                    self.report(&["sink", "options"], "`delimiter` is empty or a quote", "choose another character");
                }
            }
            Sink::Database(database) | Sink::Adbc(database) => {
                self.database(at, &database.link, sink.kind());
                if upserts && database.link.kind() == Ok(SourceKind::Adbc) {
                    self.report(
                        &["sink", "mode"],
                        "ADBC has no upsert",
                        "append to another table, and merge from there",
                    );
                }
            }
            Sink::Iceberg(sink) => self.iceberg(at, &sink.place),
            Sink::Table(table) => {
                self.add(&["sink", "table"], table.name().parse::<Name>().err());
                if table.table.split_once('.').is_some_and(|(zone, _)| !zone.eq_ignore_ascii_case("gold")) {
                    let remedy = format!("write gold.{}", table.name());
                    self.report(&["sink", "table"], "a pipeline writes only to the gold zone", remedy);
                }
            }
        }
    }
}
