//! Reads pipeline and workflow files.

use std::{path::Path, sync::Arc};

use serde::de::DeserializeOwned;

use crate::{
    Error, Problems, Result, Surroundings, Workflow,
    checker::Checker,
    files::read_yaml,
    load::schema_of,
    pipeline::{Origin, Pipeline},
    surroundings::chosen,
    workflow::Step,
    yaml::Node,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Project,
    Pipeline,
    Workflow,
}

impl FileKind {
    /// Told by the top-level keys. A project's `sources` are a list, and a pipeline's have names.
    pub fn of(path: &Path) -> Result<Self> {
        let node = read_yaml(path)?;
        let has = |keys: &[&str]| keys.iter().any(|key| node.get(key).is_some());
        let names_sources = node.get("sources").is_some_and(|sources| !sources.entries().is_empty());
        Ok(match () {
            _ if has(&["entities", "models", "pipelines", "include", "lake"]) && !has(&["stages"]) => Self::Project,
            _ if has(&["stages"]) => Self::Workflow,
            _ if has(&["source", "transforms", "checks", "sink"]) || names_sources => Self::Pipeline,
            _ => Self::Project,
        })
    }
}

impl Surroundings {
    pub(crate) fn origin(&self, node: &Node, root: &Path) -> Origin {
        Origin {
            root: root.to_owned(),
            node: Some(Arc::new(node.clone())),
            variables: self.variables.clone(),
            engines: self.engines.clone(),
        }
    }

    /// The value, if its required parts are there, and the problems so far.
    pub(crate) fn typed<T: DeserializeOwned + schemars::JsonSchema>(
        &self,
        node: &Node,
        what: &str,
    ) -> (Option<T>, Problems) {
        let mut checker = Checker { variables: &self.variables, problems: Vec::new() };
        let json = checker.check(node, &schema_of::<T>(), what);
        (json.and_then(|json| checker.deserialize(node, json)), checker.problems)
    }

    /// Paths in it are relative to the working folder.
    pub fn load_pipeline(&self, path: &Path) -> Result<Pipeline, Problems> {
        self.pipeline(&read_yaml(path).map_err(|problem| vec![problem])?, Path::new(""))
    }

    pub(crate) fn pipeline(&self, node: &Node, root: &Path) -> Result<Pipeline, Problems> {
        let (mut node, mut unknown_profiles) = (node.clone(), Vec::new());
        let mut with_profile = |endpoint: &Node| {
            self.with_profile(endpoint).map_err(|problem| unknown_profiles.push(problem)).unwrap_or(endpoint.clone())
        };
        node.update("source", &mut with_profile);
        node.update("sink", &mut with_profile);
        node.update("sources", |sources| sources.map_values(&mut with_profile));
        if !unknown_profiles.is_empty() {
            return Err(unknown_profiles);
        }
        let (pipeline, mut problems) = self.typed::<Pipeline>(&node, "a pipeline");
        let Some(mut pipeline) = pipeline.filter(|_| problems.is_empty()) else { return Err(problems) };
        pipeline.origin = self.origin(&node, root);
        pipeline.engine = self.engine.or(pipeline.engine);
        problems.extend((self.services.check_pipeline)(&pipeline));
        if problems.is_empty() { Ok(pipeline) } else { Err(problems) }
    }

    /// A source or a sink, laid over what its `profile` says of connections and files.
    fn with_profile(&self, endpoint: &Node) -> Result<Node> {
        let Some(name) = endpoint.get("profile") else { return Ok(endpoint.clone()) };
        let profile =
            self.variables.expand(name.text()).and_then(|name| chosen(self.profiles.as_ref(), "profile", &name));
        let keys = ["type", "connection", "table", "path", "format", "options", "storage_options"];
        let profile = profile.map_err(|problem| name.locate(problem))?.keeping(|key| keys.contains(&key));
        Ok(endpoint.keeping(|key| key != "profile").over(&profile))
    }

    /// It checks that the pipeline files exist, and reads none.
    pub fn load_workflow(&self, path: &Path) -> Result<Workflow, Problems> {
        let node = read_yaml(path).map_err(|problem| vec![problem])?;
        let mut inner = self.clone();
        // Each may use those before it. One that cannot be filled in is reported with the other problems.
        for (name, value) in node.get("variables").map_or(&[][..], Node::entries) {
            let value = inner.variables.expand(value.text()).ok();
            inner.variables = inner.variables.under(value.map(|value| (name.text().to_owned(), value)));
        }
        let (workflow, problems) = inner.typed::<Workflow>(&node, "a workflow");
        let Some(mut workflow) = workflow.filter(|_| problems.is_empty()) else { return Err(problems) };
        workflow.origin = inner.origin(&node, path.parent().unwrap_or(path));
        let problems = workflow.problems();
        if problems.is_empty() { Ok(workflow) } else { Err(problems) }
    }

    /// The pipeline of one of a workflow's steps.
    pub fn load_step(&self, workflow: &Workflow, step: &Step) -> Result<Pipeline, Problems> {
        let variables = workflow.origin.variables.clone().over(workflow.entry(step).variables.clone());
        let mut pipeline = Self { variables, ..self.clone() }.load_pipeline(&workflow.path(step))?;
        pipeline.engine = pipeline.engine.or(workflow.engine);
        let problem = Error::definition("the pipeline has no `sink`").remedy("add one: a workflow runs it to write");
        if pipeline.sink.is_some() { Ok(pipeline) } else { Err(vec![pipeline.origin.locate(&[], problem)]) }
    }
}
