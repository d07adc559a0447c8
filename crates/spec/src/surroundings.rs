//! What surrounds a definition: the command line, environments, profiles and the store of secrets.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Error, Problems, Result, SubstitutionKind, Variables,
    checker::Checker,
    files::{PROJECT_FILES, find_upwards, read_yaml},
    load::{overlay, schema_of},
    names,
    pipeline::{Engine, Engines, Pipeline},
    settings::keywords,
    yaml::{Node, Value},
};

/// What the command line says about how definitions are read.
#[derive(Clone, Default, serde::Serialize, Deserialize)]
pub struct Invocation {
    /// Values for `${NAME}`.
    pub variables: Vec<(String, String)>,
    /// One of the `environments`.
    pub env: Option<String>,
    /// One of the `profiles`, whose keys become the variables `PROFILE_<KEY>`.
    pub profile: Option<String>,
    /// It wins over every other choice of engine.
    pub engine: Option<Engine>,
    /// What is taken from here and not from the disk.
    pub files: crate::Files,
}

/// The parts of loading that take a SQL engine or a network.
#[derive(Clone, Copy)]
pub struct Services {
    pub check_substitution: fn(SubstitutionKind, &str) -> Result<()>,
    pub check_pipeline: fn(&Pipeline) -> Problems,
    pub check_model: fn(&crate::Model) -> Problems,
    pub check_checks: fn(&[crate::Check], &crate::pipeline::Origin) -> Problems,
    pub fetch_secret: FetchSecret,
}

/// Gives `None` if the store has no such secret.
pub type FetchSecret = fn(&Secrets, &str) -> Result<Option<String>>;

/// Where `${secret:path}` is looked up.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Secrets {
    pub provider: SecretProvider,
    /// env: goes before the path in the variable's name.
    pub prefix: Option<String>,
    /// file: the folder, such as /run/secrets.
    pub path: Option<PathBuf>,
    /// aws. Default: AWS_REGION.
    #[schemars(extend("x-aliases" = ["region"]))]
    pub region_name: Option<String>,
    /// aws: a profile with keys in the shared credentials file. Default: AWS_PROFILE.
    pub profile_name: Option<String>,
    /// aws. Default: AWS_ENDPOINT_URL, or else the region's.
    pub endpoint_url: Option<String>,
    /// azure: like https://name.vault.azure.net.
    pub vault_url: Option<String>,
}

keywords!(SecretProvider:
    /// A variable named like the path.
    Env,
    /// A file named like the path.
    File,
    /// AWS Secrets Manager.
    Aws,
    /// Azure Key Vault.
    Azure,
);

/// What `--env` chooses.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Environment {
    /// Another environment, which this one is laid over.
    extends: Option<String>,
    engine: Option<Engine>,
    /// Values for `${NAME}`. `--var` wins over them.
    variables: IndexMap<String, String>,
    /// Laid over the project's `secrets`.
    secrets: Secrets,
}

/// The keys that are read before the rest of a file, and only as far as they are chosen.
pub(crate) const CONTEXT_KEYS: [&str; 4] = ["engines", "environments", "profiles", "secrets"];
const QUICKETL_FILES: [&str; 2] = ["quicketl.yml", "quicketl.yaml"];

#[derive(Clone)]
pub struct Surroundings {
    pub(crate) variables: Variables,
    pub(crate) engine: Option<Engine>,
    pub(crate) engines: Engines,
    pub(crate) profiles: Option<Node>,
    pub(crate) services: Services,
}

impl Surroundings {
    /// For a pipeline or workflow file that is run by itself. Its settings are in the nearest
    /// `quicketl.yml` or `headwater.yaml`, from the working folder or else from the file's own.
    pub fn around(file: &Path, invocation: &Invocation, services: Services) -> Result<Self, Problems> {
        let names = [&QUICKETL_FILES[..], &PROJECT_FILES].concat();
        let path = find_upwards(Path::new(""), &names).or_else(|| find_upwards(file.parent()?, &names));
        let settings = path.as_deref().map(read_yaml).transpose().map_err(|problem| vec![problem])?;
        let is_strict = path.as_ref().is_some_and(|path| !QUICKETL_FILES.iter().any(|name| path.ends_with(name)));
        let root = path.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        let variables = Variables::new(invocation.variables.clone()).keeping_empty_values();
        let variables = variables.with_dot_env(root).and_then(|variables| variables.with_dot_env(Path::new("")));
        Self::read(
            settings.as_ref(),
            is_strict,
            root,
            variables.map_err(|problem| vec![problem])?,
            invocation,
            services,
        )
    }

    /// Unless `is_strict`, the keys that QuickETL accepts and ignores are passed over.
    pub(crate) fn read(
        settings: Option<&Node>,
        is_strict: bool,
        root: &Path,
        mut variables: Variables,
        invocation: &Invocation,
        services: Services,
    ) -> Result<Self, Problems> {
        let section = |key| settings.and_then(|settings| settings.get(key));
        let schema = schema_of::<Environment>();
        let mut checker = Checker { variables: &variables, problems: Vec::new() };
        let mut json = serde_json::json!({});
        if let Some(secrets) = section("secrets") {
            json["secrets"] =
                checker.check(&secrets.lifting("config"), &schema["properties"]["secrets"], "secrets").into();
        }
        let chain = invocation.env.as_ref().map(|name| lineage(section("environments"), name)).transpose();
        for node in chain.map_err(|problem| vec![problem])?.into_iter().flatten().rev() {
            let mut node = node.keeping(|key| is_strict || schema["properties"].get(key).is_some());
            node.update("secrets", |secrets| secrets.lifting("config"));
            json = overlay(&json, &checker.check(&node, &schema, "the environment").into());
        }
        if !checker.problems.is_empty() {
            return Err(checker.problems);
        }
        let mut environment: Environment =
            serde_json::from_value(json).map_err(|cause| vec![Error::definition(cause)])?;
        environment.secrets.path = Some(root.join(environment.secrets.path.unwrap_or_default()));
        variables = variables.under(environment.variables).with_secrets(
            environment.secrets,
            services.fetch_secret,
            &invocation.files,
        );
        let profiles = section("profiles").cloned();
        if let Some(name) = &invocation.profile {
            let profile = chosen(profiles.as_ref(), "profile", name).map_err(|problem| vec![problem])?;
            let scalars = profile.entries().iter().filter(|(_, value)| matches!(value.value, Value::Scalar(_)));
            let variable = |(key, value): &(Node, Node)| {
                let text = variables.expand(value.text()).map_err(|problem| vec![value.locate(problem)])?;
                Ok((format!("PROFILE_{}", key.text().to_uppercase()), text))
            };
            let given: Vec<_> = scalars.map(variable).collect::<Result<_, Problems>>()?;
            variables = variables.over(given);
        }
        let mut checker = Checker { variables: &variables, problems: Vec::new() };
        let engines = section("engines").filter(|_| is_strict).and_then(|node| {
            let json = checker.check(node, &schema_of::<Engines>(), "engines")?;
            checker.deserialize(node, json)
        });
        if !checker.problems.is_empty() {
            return Err(checker.problems);
        }
        let mut engines = Engines { is_forced: invocation.engine.is_some(), ..engines.unwrap_or_default() };
        let variable = |name| variables.get(name).filter(|value| !value.is_empty());
        let beside = |path: String| if path.contains("://") { path } else { root.join(path).display().to_string() };
        engines.spark.url = engines.spark.url.or(variable("SPARK_REMOTE").map(|url| url.as_str().into()));
        engines.spark.staging = engines.spark.staging.map(beside);
        engines.duckdb.library = engines.duckdb.library.map(beside).or(variable("HEADWATER_DUCKDB"));
        Ok(Self { variables, engine: invocation.engine.or(environment.engine), engines, profiles, services })
    }
}

/// The entry of `environments` or `profiles` that has this name.
pub(crate) fn chosen<'a>(section: Option<&'a Node>, what: &str, name: &str) -> Result<&'a Node> {
    section.and_then(|section| section.get(name)).ok_or_else(|| {
        let problem = Error::definition(format!("there is no {what} `{name}`"));
        match section {
            Some(section) => problem.remedy(names::suggest(name, section.entries().iter().map(|(key, _)| key.text()))),
            None => problem.remedy(format!("define it under `{what}s` in headwater.yaml or quicketl.yml")),
        }
    })
}

/// An environment, and those that it extends.
fn lineage<'a>(environments: Option<&'a Node>, name: &'a str) -> Result<Vec<&'a Node>> {
    let (mut names, mut nodes) = (vec![name], vec![chosen(environments, "environment", name)?]);
    while let Some(parent) = nodes.last().and_then(|node| node.get("extends")).filter(|name| !name.text().is_empty()) {
        if names.contains(&parent.text()) {
            return Err(parent.locate(crate::graph::cycle_error(names.iter().copied())));
        }
        names.push(parent.text());
        nodes.push(chosen(environments, "environment", parent.text()).map_err(|problem| parent.locate(problem))?);
    }
    Ok(nodes)
}
