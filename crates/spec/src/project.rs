use std::{path::PathBuf, str::FromStr};

use chrono_tz::Tz;
use globset::{GlobBuilder, GlobMatcher};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Check, Error, Family, Model, OutputFormat, Result, Retention, Schedule, Secret, Secrets, Settings, SourceConfig,
    SourceKind, Times, Variables,
    checker::text_type,
    names,
    pipeline::{Engine, Origin, Pipeline},
    surroundings::Environment,
};

/// A Headwater project.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Headwater project")]
pub(crate) struct ProjectFile<M, P> {
    /// The project's name. SQL knows bronze as `10_<name>` and silver as `20_<name>`.
    pub name: Name,
    /// A folder, relative to this file; or s3://bucket/prefix or az://container/prefix. Default: HEADWATER_LAKE, else lake.
    pub lake: Option<String>,
    /// For a lake at a URL: endpoint, region, keys and so on. Default: the usual variables of AWS and Azure.
    #[serde(default)]
    pub storage_options: IndexMap<String, Secret>,
    /// How long `maintain` keeps old versions and changes, like "90 days". Default: for ever.
    pub retention: Option<Retention>,
    /// The time zone of times that name none, like Europe/Stockholm. Default: UTC.
    pub timezone: Option<TimeZone>,
    /// More files of `sources`, `entities`, `models` and `pipelines`, as paths or globs.
    #[serde(default)]
    #[expect(dead_code, reason = "read before the rest, so that problems in included files are reported too")]
    pub include: Vec<Glob>,
    /// Other names for the lake's folders.
    #[serde(default)]
    pub zones: Zones,
    /// How many entities, models and pipelines run at once. Default: the number of cores, at most 4.
    #[schemars(range(min = 1, max = 256))]
    pub max_workers: Option<usize>,
    /// A URL that is sent JSON when an entity, model or pipeline starts to fail, and when it recovers.
    pub webhook: Option<Secret>,
    /// Where `target_format: iceberg` registers its tables, in a namespace with the project's name. Default: their folders.
    pub iceberg_catalog: Option<crate::IcebergCatalog>,
    /// Defaults for every entity.
    #[serde(default)]
    #[expect(dead_code, reason = "laid under each entity's settings before they are deserialised")]
    pub settings: Settings,
    /// The systems that data comes from.
    #[serde(default)]
    #[expect(dead_code, reason = "gathered from every file before they are deserialised")]
    pub sources: Vec<SourceEntry>,
    /// The tables to load.
    #[serde(default)]
    #[expect(dead_code, reason = "gathered from every file before they are deserialised")]
    pub entities: Vec<EntityEntry>,
    /// The business entities of the warehouse.
    #[expect(dead_code, reason = "gathered from every file before they are deserialised")]
    pub models: Option<Vec<M>>,
    /// They run after whatever writes the tables and files that they read.
    #[expect(dead_code, reason = "gathered from every file before they are deserialised")]
    pub pipelines: Option<Vec<PathOr<P>>>,
    /// For the pipelines that name none.
    pub engine: Option<Engine>,
    #[serde(default)]
    #[expect(dead_code, reason = "read before the rest")]
    pub engines: crate::pipeline::Engines,
    /// What `--env` chooses from.
    #[serde(default)]
    #[expect(dead_code, reason = "read before the rest")]
    pub environments: IndexMap<String, Environment>,
    /// Connection settings, for `--profile` and for the `profile` of a pipeline's source or sink.
    #[serde(default)]
    #[expect(dead_code, reason = "read before the rest")]
    pub profiles: IndexMap<String, IndexMap<String, serde_json::Value>>,
    #[serde(default)]
    #[expect(dead_code, reason = "read before the rest")]
    pub secrets: Secrets,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum PathOr<T> {
    /// A file or a glob, relative to the project file.
    Path(#[expect(dead_code, reason = "it only describes the file")] String),
    Inline(T),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SourceEntry {
    pub name: Name,
    #[serde(rename = "type")]
    pub kind: SourceKind,
    /// Defaults for the source's entities.
    #[serde(default)]
    pub config: SourceConfig,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct EntityEntry {
    /// The name of the entity's tables.
    pub name: Name,
    pub description: Option<String>,
    pub source: SourceUse,
    /// When `serve` and `run --due` load the entity: never, hourly, daily, monthly, or the details.
    pub schedule: Option<Schedule>,
    #[serde(default)]
    pub settings: Settings,
    /// A batch that fails one is rejected.
    #[serde(default)]
    pub checks: Vec<Check>,
    /// The path of an Open Data Contract Standard file, which gives keys, fields and checks.
    #[expect(dead_code, reason = "read before the entity is deserialised")]
    pub contract: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SourceUse {
    /// The name of one of the `sources`.
    #[expect(dead_code, reason = "looked up before the entity is deserialised")]
    pub name: String,
    /// Laid over the source's `config`.
    #[serde(default)]
    pub config: SourceConfig,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Zones {
    pub landing: Option<Name>,
    pub raw: Option<Name>,
    pub bronze: Option<Name>,
    pub silver: Option<Name>,
    pub quarantine: Option<Name>,
    pub system: Option<Name>,
    pub gold: Option<Name>,
    pub stage: Option<Name>,
    pub base: Option<Name>,
    pub core: Option<Name>,
    pub profile: Option<Name>,
}

impl Zones {
    /// The folder of what `target_format` writes.
    pub const PUBLISHED: &str = "published";

    /// Each zone's own name with the name of its folder.
    pub fn folders(&self) -> [(&'static str, &str); 11] {
        [
            ("landing", &self.landing),
            ("raw", &self.raw),
            ("bronze", &self.bronze),
            ("silver", &self.silver),
            ("quarantine", &self.quarantine),
            ("system", &self.system),
            ("gold", &self.gold),
            ("stage", &self.stage),
            ("base", &self.base),
            ("core", &self.core),
            ("profile", &self.profile),
        ]
        .map(|(zone, folder)| (zone, folder.as_ref().map_or(zone, |name| name.0.as_str())))
    }
}

/// A name that is safe as a folder and in SQL.
#[derive(Clone, Debug)]
pub struct Name(pub String);

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let valid = (1..=100).contains(&text.len())
            && text.starts_with(char::is_alphanumeric)
            && text.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'));
        valid.then(|| Self(text.to_owned())).ok_or_else(|| {
            Error::definition(format!("`{text}` cannot be a name"))
                .remedy("use up to 100 letters, digits, `_` and `-`, starting with a letter or a digit")
        })
    }
}
text_type!(Name, "name");

pub(crate) struct TimeZone(pub Tz);

impl FromStr for TimeZone {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let zones = || chrono_tz::TZ_VARIANTS.iter();
        zones().find(|zone| zone.name().eq_ignore_ascii_case(text)).map(|zone| Self(*zone)).ok_or_else(|| {
            let remedy = match names::closest(text, zones().map(|zone| zone.name())) {
                Some(name) => format!("did you mean `{name}`?"),
                None => "use an IANA name, such as Europe/Stockholm".to_owned(),
            };
            Error::definition(format!("unknown time zone `{text}`")).remedy(remedy)
        })
    }
}
text_type!(TimeZone, "time-zone");

/// A pattern for paths, in any letter case. Without `*`, it is a part of the name.
#[derive(Clone, Debug)]
pub struct Glob {
    pub text: String,
    matcher: Option<GlobMatcher>,
}

impl Glob {
    pub fn matches(&self, path: &str) -> bool {
        match &self.matcher {
            Some(matcher) => matcher.is_match(path),
            None => path.to_lowercase().contains(&self.text.to_lowercase()),
        }
    }

    /// How many folder levels a match can span.
    pub fn depth(&self) -> usize {
        if self.text.contains("**") { usize::MAX } else { self.text.split('/').count() }
    }
}

impl FromStr for Glob {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let build = || GlobBuilder::new(text).literal_separator(true).case_insensitive(true).build();
        // One with time tokens is built once they are filled in.
        let glob = (text.contains('*') && !text.contains("[__")).then(build).transpose().map_err(Error::definition)?;
        Ok(Self { text: text.to_owned(), matcher: glob.map(|glob| glob.compile_matcher()) })
    }
}
text_type!(Glob, "glob");

/// A project with its includes, variables and defaults worked in.
#[derive(Clone)]
pub struct Project {
    pub name: String,
    /// The folder of the project file.
    pub root: PathBuf,
    pub lake: PathBuf,
    pub storage_options: IndexMap<String, Secret>,
    pub retention: Option<Retention>,
    pub timezone: Tz,
    pub zones: Zones,
    pub max_workers: Option<usize>,
    pub sources: Vec<Source>,
    pub entities: Vec<Entity>,
    pub models: Vec<Model>,
    pub pipelines: Vec<Pipeline>,
    pub variables: Variables,
    pub webhook: Option<Secret>,
    pub iceberg_catalog: Option<crate::IcebergCatalog>,
    pub files: crate::Files,
}

impl Project {
    /// The model that `name` or `core.name` is, or is a table of.
    pub fn model(&self, name: &str) -> Option<&Model> {
        let (zone, table) = name.split_once('.').unwrap_or(("core", name));
        let tables = |model: &Model| match zone.to_lowercase().as_str() {
            "core" => model.core_tables(),
            "base" | "stage" => model.base_tables(),
            _ => Vec::new(),
        };
        self.models.iter().find(|model| tables(model).iter().any(|own| own.to_lowercase() == table.to_lowercase()))
    }

    /// Finds an entity by name, in any letter case.
    pub fn entity(&self, name: &str) -> Result<&Entity> {
        self.entities.iter().find(|entity| entity.name.to_lowercase() == name.to_lowercase()).ok_or_else(|| {
            Error::definition(format!("the project has no entity `{name}`"))
                .remedy(names::suggest(name, self.entities.iter().map(|entity| entity.name.as_str())))
        })
    }
}

#[derive(Clone, Debug)]
pub struct Source {
    pub name: String,
    pub kind: SourceKind,
    /// For files: its folder.
    pub root: PathBuf,
    pub config: SourceConfig,
}

#[derive(Clone, Debug)]
pub struct Entity {
    pub name: String,
    pub description: Option<String>,
    pub source: String,
    pub kind: SourceKind,
    /// The source's folder.
    pub source_root: PathBuf,
    /// The entity's folder or file, or its path at the source's URL.
    pub path: PathBuf,
    pub config: SourceConfig,
    pub settings: Settings,
    pub schedule: Option<Schedule>,
    pub checks: Vec<Check>,
    pub origin: Origin,
    /// Whether `--full` may delete what the source no longer has. An `append` that the user chose is history.
    pub mirrors_source: bool,
    /// The user chose `snapshot` or `replace`, so a Singer tap is given no state.
    pub reads_everything: bool,
}

impl Entity {
    /// Whether a read gives only some of the current rows.
    pub fn is_partial(&self) -> bool {
        self.config.is_partial() || self.kind.family() == Family::Queue
    }

    /// Whether each slot reads a period of its own, so that none may be left out.
    pub fn reads_periods(&self) -> bool {
        self.config.has_window() || self.config.has_dated_location()
    }

    /// Whether the archive gets rows that Headwater has written, rather than files as they came.
    pub fn makes_extracts(&self) -> bool {
        !matches!(self.kind.family(), Family::Files | Family::Queue)
            || self.config.cdc
            || self.config.output_format.is_some_and(|format| format != OutputFormat::Binary)
    }

    /// With its time tokens filled in.
    pub fn at(&self, times: &Times) -> Result<Self> {
        let format = self.config.token_format(self.kind);
        let path = times.render(&self.path.to_string_lossy(), &format)?.into();
        // A dated folder may not exist yet, but the one that holds it must.
        let source_root = self
            .source_root
            .components()
            .take_while(|part| !part.as_os_str().to_string_lossy().contains("[__"))
            .collect();
        Ok(Self {
            path,
            source_root,
            config: self.config.at(times, self.kind).map_err(|(_, error)| error)?,
            ..self.clone()
        })
    }
}
